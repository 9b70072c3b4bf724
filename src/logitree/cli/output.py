"""Tables on the terminal, in pipes and in files."""

from __future__ import annotations

import json
import math
import re
from pathlib import Path
from typing import Any

import click
import pandas as pd

from logitree.document import table_as_text
from logitree.io.atomic import replacing
from logitree.spec.labels import plain

# A spreadsheet would run a cell that starts like this, unless it is a number or only signs.
_LOOKS_LIKE_A_FORMULA = re.compile(
    r"(?!([-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)|[-+]+)\Z)\s*[-=+@]|[\t\r]"
)


def is_guarded(cell: Any) -> bool:
    """Whether CSV gets an apostrophe before this cell, so that a spreadsheet will not run it."""
    return isinstance(cell, str) and bool(_LOOKS_LIKE_A_FORMULA.match(cell))


def _inert(cell: Any) -> Any:
    return f"'{cell}" if is_guarded(cell) else cell


def as_csv(table: pd.DataFrame, gap: str = "") -> str:
    safe = table.copy()
    for place, dtype in enumerate(table.dtypes):
        if dtype.kind in "OU":
            column = table.iloc[:, place].astype(object)
            # Mapping would infer a type, and turn integers beside a gap into doubles.
            safe.isetitem(place, pd.Series(map(_inert, column), table.index, object).array)
    return str(safe.rename(columns=_inert).to_csv(index=False, lineterminator="\n", na_rep=gap))


def as_json(value: Any) -> str:
    """Tables become lists of records, at full precision, with null for anything not finite."""

    def ready(item: Any) -> Any:
        if isinstance(item, pd.DataFrame):
            return ready(item.to_dict("records"))
        if isinstance(item, dict):
            return {str(key): ready(entry) for key, entry in item.items()}
        if isinstance(item, list | tuple):
            return list(map(ready, item))
        item = plain(item)
        is_gap = item is pd.NA or item is pd.NaT
        return None if is_gap or (isinstance(item, float) and not math.isfinite(item)) else item

    return json.dumps(ready(value), default=str, ensure_ascii=False) + "\n"


def chosen_format(output_format: str | None, out: Path | None) -> str:
    if output_format is not None:
        return output_format
    return "table" if out is None else "json" if out.suffix.lower() == ".json" else "csv"


def show(
    table: pd.DataFrame,
    output_format: str | None,
    *,
    text: object = None,
    document: Any = None,
    out: Path | None = None,
    gap: str = "",
) -> None:
    """`text` and `document`, if given, stand for the table in its readable and JSON forms.

    `gap` is what CSV has for a missing value.
    """
    output_format = chosen_format(output_format, out)
    if output_format == "csv":
        content = as_csv(table, gap)
    elif output_format == "json":
        content = as_json(table if document is None else document)
    else:
        content = f"{table_as_text(table) if text is None else text}\n"
    if out is None:
        click.echo(content, nl=False)
        return
    with replacing(out) as scratch:
        # Excel reads accents rightly only after a byte-order mark.
        marked = output_format == "csv" and not content.isascii()
        scratch.write_text(content, encoding="utf-8-sig" if marked else "utf-8", newline="")


def protect_inputs(out: Path | None, *inputs: Path) -> None:
    if out is not None and out.exists() and any(out.samefile(path) for path in inputs):
        raise click.BadParameter(
            f"{out} is one of the inputs, which would be lost.", param_hint="--out"
        )
