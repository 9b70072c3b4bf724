"""`logitree effects`: averages of a saved fit's predictions."""

from __future__ import annotations

import csv
from pathlib import Path
from typing import Any

import click
import pandas as pd

from logitree.cli.options import (
    EXISTING_FILE,
    NEW_FILE,
    format_option,
    read_for_model,
    reader_options,
    split_pair,
)
from logitree.cli.output import protect_inputs, show
from logitree.cli.use import data_option, training_rows
from logitree.results.fit import Fit, load
from logitree.results.printing import folded, screen_width
from logitree.spec.aliases import Groups

by_option = click.option(
    "--by", multiple=True, metavar="COLUMN", help="Average within these columns' groups."
)
level_option = click.option(
    "--level", type=float, default=0.95, show_default=True, help="Of the intervals."
)
groups_option = click.option(
    "--groups",
    type=click.Choice(["fitted", "zero", "average"]),
    help="Each row's own group, a typical group, or the population of groups.",
)
out_option = click.option(
    "--out", type=NEW_FILE, help="Write to this file, as CSV unless it ends in .json."
)


@click.command("effects")
@click.argument("model", type=EXISTING_FILE)
@data_option
@click.option(
    "--variable",
    "variables",
    multiple=True,
    metavar="COLUMN[=FROM,TO]",
    help="A predictor, with any two values to compare.  [default: all]",
)
@click.option(
    "--at", multiple=True, metavar="COLUMN=A,B", help="Set a column to each value in turn."
)
@click.option("--over", type=EXISTING_FILE, help="Average over this file's rows instead.")
@by_option
@level_option
@groups_option
@out_option
@format_option
@reader_options
def effects_command(
    model: Path,
    data: Path | None,
    variables: tuple[str, ...],
    at: tuple[str, ...],
    over: Path | None,
    by: tuple[str, ...],
    level: float,
    groups: Groups | None,
    out: Path | None,
    output_format: str | None,
    reading: dict[str, Any],
) -> None:
    """Show how the predictions of the saved fit MODEL differ with each predictor, on average.

    \b
    logitree effects women.fit --data women.csv --variable hincome=10,20 --by children
    """
    if at and over:
        raise click.UsageError("Choose one of --at and --over.")
    protect_inputs(out, model, *filter(None, [data, over]))
    fit = load(model)
    used = [*fit.structure.source_columns, *fit.structure.encoding.group_columns]
    asked = dict(
        (text, None) if text in used or "=" not in text else _values(fit, text, "age=20,40")
        for text in variables
    )
    settings: Any = dict(_values(fit, text, "age=20,40") for text in at) or None
    if over is not None:
        settings = read_for_model(fit, over, [*fit.structure.source_columns, *by], reading)
    result = fit.effects(
        asked or None,
        at=settings,
        by=list(by) or None,
        level=level,
        groups=groups,
        data=training_rows(fit, model, data, reading, () if over else by),
    )
    _show(result, output_format, out)


def _values(fit: Fit, text: str, example: str) -> tuple[str, list[Any]]:
    """A column's name and some of its values, which are numbers if the column's were."""
    name, listed = split_pair(text, example)
    words = _words(listed)
    encoding = fit.structure.encoding
    numeric = [v.name for v in encoding.variables if not v.levels and not v.expression.code]
    numeric += [known.name for known in encoding.inputs if known.kind == "number"]
    if name not in numeric:
        return name, words
    try:
        return name, [float(word) for word in words]
    except ValueError:
        raise click.BadParameter(f"{name!r} holds numbers; got {listed!r}.") from None


def _words(listed: str) -> list[Any]:
    """What commas separate. A word that holds one is put in double quotes."""
    return next(csv.reader([listed], skipinitialspace=True))


def _show(result: pd.DataFrame, output_format: str | None, out: Path | None) -> None:
    is_readable = output_format == "table" or (output_format is None and out is None)
    text = folded(result, screen_width()) if is_readable else None
    show(result, output_format, text=text, out=out)
