"""Files that know their columns' types: Parquet, Stata, SPSS and R's own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from logitree.datasets import columns_from_r
from logitree.errors import listing
from logitree.io.readers.cells import Cells
from logitree.io.readers.missing import MissingCodes
from logitree.io.readers.numbers import in_numpy_types, without_decimals
from logitree.io.readers.request import Contents, Request
from logitree.r.bridge.pool import call_r
from logitree.spec.labels import spell


@dataclass(frozen=True)
class _Stored:
    """One column of a file, with the `labels` of its codes and whether those are `ordered`."""

    values: pd.Series[Any]
    labels: Mapping[Any, str] = field(default_factory=dict)
    ordered: bool = False


def read_parquet(source: Path, request: Request) -> Contents:
    # Integers with gaps must not pass through doubles.
    exact = pd.read_parquet(source, dtype_backend="numpy_nullable")
    is_named = any(name is not None for name in exact.index.names)
    frame = exact.reset_index(drop=not is_named)
    request = request.matched(frame.columns.tolist())
    columns = {str(name): _Stored(values) for name, values in request.selected(frame).items()}
    row_names = frame.iloc[:, :0] if is_named else exact.index.to_frame(index=False)
    return _contents(columns, row_names, request)


def read_rds(source: Path, request: Request) -> Contents:
    encoding = request.layout.encoding or request.usual.encoding
    table = call_r("read_table", path=str(source.resolve()), encoding=encoding).value
    if table is None:
        raise request.refusal(
            f"some of its text is not {encoding or 'UTF-8'}. Name its encoding, as in "
            "--encoding latin1."
        )
    found = columns_from_r(table)
    request = request.matched([column.name for column in found])
    columns = {}
    for place, name in request.places.items():
        values = found[place].values
        if values is None:
            raise request.refusal(f"its column {name!r} is not numbers, text, dates or a factor.")
        columns[name] = _Stored(values, found[place].labels)
    row_names = pd.DataFrame(index=range(int(table["rows"][0])))
    if table["row_names"]:
        row_names[0] = table["row_names"]
    return _contents(columns, row_names, request)


def read_labelled(source: Path, request: Request) -> Contents:
    """Stata or SPSS, without the values that the file declares to be missing."""
    import pyreadstat

    read: Any = pyreadstat.read_dta if source.suffix.lower() == ".dta" else pyreadstat.read_sav
    options = {"encoding": request.layout.encoding}
    _, about = read(str(source), metadataonly=True, **options)
    request = request.matched(about.column_names)
    stored_names = {name: about.column_names[place] for place, name in request.places.items()}
    try:
        frame, _ = read(str(source), usecols=list(stored_names.values()) or None, **options)
    except OverflowError:
        raise request.refusal(
            "it has a date outside the years 1 to 9999. Correct it, or give its column a "
            "numeric format."
        ) from None
    columns = {}
    for name, stored in stored_names.items():
        values = frame[stored]
        storage = about.readstat_variable_types[stored]
        if storage == "string":
            # Both programs write missing text as empty text.
            values = values.mask(values == "")
        elif pd.api.types.infer_dtype(values) in ("floating", "integer", "empty"):
            values = values.astype(np.float32 if storage == "float" else float)
        labels = about.variable_value_labels.get(stored, {})
        columns[name] = _Stored(values, labels, about.variable_measure.get(stored) == "ordinal")
    return _contents(columns, frame.iloc[:, :0], request)


def _contents(columns: dict[str, _Stored], row_names: pd.DataFrame, request: Request) -> Contents:
    rows = pd.RangeIndex(1, len(row_names) + 1)
    missing = MissingCodes(request)
    values = {
        name: _as_asked(name, _Stored(c.values.set_axis(rows), c.labels, c.ordered), missing)
        for name, c in columns.items()
    }
    missing.report_unmatched()
    written = {name: without_decimals(each) for name, each in values.items() if request.copying}
    return Contents(
        pd.DataFrame(values, rows), pd.DataFrame(written, rows), row_names.set_axis(rows)
    )


def _as_asked(name: str, column: _Stored, missing: MissingCodes) -> pd.Series[Any]:
    """The file's own types stand, except where the user, or the model, says otherwise."""
    request = missing.request
    if name in request.verbatim:
        values = without_decimals(column.values)
        return values.astype(object).replace(dict(column.labels)) if column.labels else values
    values = missing.masked(name, column.values, column.labels)
    if column.labels and name not in request.numbers:
        values = _with_labels(name, _Stored(values, column.labels, column.ordered), request)
    is_factor = isinstance(values.dtype, pd.CategoricalDtype)
    if (
        name in request.levels
        or (name in request.text and not is_factor)
        or (name in request.numbers and values.dtype.kind == "O")
    ):
        cells = Cells(name, values.astype(object), missing)
        meanings = cells.meanings(None)
        return cells.spread(meanings.values, meanings.dtype)
    return in_numpy_types(values)


def _with_labels(name: str, column: _Stored, request: Request) -> pd.Series[Any]:
    """Labelled codes as categories, in the order of their codes."""
    codes = column.values
    used = sorted(codes.dropna().unique().tolist())
    labelled = [f"{spell(code)} = {column.labels[code]}" for code in used if code in column.labels]
    if not labelled:
        return codes
    if len(labelled) < len(used) and not request.is_text(name):
        raise request.refusal(
            f"only some values of {name!r} have labels ({listing(labelled, most=4)}). Pass --na "
            f"with any that mean missing, and --number {name} or --text {name} to say what it "
            "holds."
        )
    labels = {code: column.labels.get(code, spell(code)) for code in used}
    names = _told_apart(name, labels, request)
    dtype = pd.CategoricalDtype(list(dict.fromkeys(names.values())), column.ordered)
    return codes.astype(object).map(names).astype(dtype)


def _told_apart(name: str, labels: Mapping[Any, str], request: Request) -> dict[Any, str]:
    """Codes that share a label get their numbers after it, unless `levels` list the bare label."""
    levels = request.levels.get(name, ())
    counts = Counter(labels.values())
    names = {}
    for code, label in labels.items():
        numbered = f"{label} ({spell(code)})"
        is_apart = numbered in levels or (counts[label] > 1 and label not in levels)
        names[code] = numbered if is_apart else label
    shared = [names[code] for code, label in labels.items() if counts[label] > 1]
    if shared and not levels:
        request.remark(
            f"codes of {name!r} that share a label are kept apart, as {listing(shared)}. To merge "
            "them, list the label once in --levels."
        )
    return names
