"""`logitree average` and `logitree effects`: averages of a saved fit's predictions."""

from __future__ import annotations

import csv
from pathlib import Path
from typing import Any

import click
import pandas as pd

from logitree.cli.options import (
    EXISTING_FILE,
    NEW_FILE,
    Command,
    format_option,
    read_for_model,
    reader_options,
    split_pair,
)
from logitree.cli.output import protect_inputs, show
from logitree.cli.use import data_option, training_rows
from logitree.data.table import is_attached
from logitree.errors import listing
from logitree.results.fit import Fit, load
from logitree.results.printing import folded, screen_width
from logitree.spec.aliases import Groups
from logitree.spec.arguments import DEFAULT_LEVEL
from logitree.spec.labels import spell

by_option = click.option(
    "--by", multiple=True, metavar="COLUMN", help="Average within these columns' groups."
)
level_option = click.option(
    "--level", type=float, default=DEFAULT_LEVEL, show_default=True, help="Of the intervals."
)
groups_option = click.option(
    "--groups",
    type=click.Choice(["fitted", "zero", "average"]),
    help="Each row's own group, a typical group, or the population of groups.",
)
out_option = click.option(
    "--out", type=NEW_FILE, help="Write to this file, as CSV unless it ends in .json."
)


def quantity_options(command: Command) -> Command:
    """Adds the options that say what to average, and with what weights."""
    for option in (
        click.option(
            "--score", multiple=True, metavar="CATEGORY=NUMBER", help="For an expected score."
        ),
        click.option(
            "--category",
            multiple=True,
            metavar="[NAME=]A,B",
            help="Show this category, or a sum of some.",
        ),
        click.option("--weights", metavar="COLUMN", help="How much each row counts."),
    ):
        command = option(command)
    return command


@click.command("average")
@click.argument("model", type=EXISTING_FILE)
@click.argument("rows", type=EXISTING_FILE, required=False)
@by_option
@quantity_options
@click.option(
    "--versus",
    multiple=True,
    metavar="[COLUMN=]VALUE",
    help="Subtract this cell from the others; or 'pairs'.",
)
@level_option
@groups_option
@out_option
@format_option
@reader_options
def average_command(
    model: Path,
    rows: Path | None,
    by: tuple[str, ...],
    weights: str | None,
    category: tuple[str, ...],
    score: tuple[str, ...],
    versus: tuple[str, ...],
    level: float,
    groups: Groups | None,
    out: Path | None,
    output_format: str | None,
    reading: dict[str, Any],
) -> None:
    """Average the predictions of the saved fit MODEL over the file ROWS, or over its own rows.

    \b
    logitree average poll.fit census.csv --by state --weights people
    """
    protect_inputs(out, model, *filter(None, [rows]))
    fit = load(model)
    groups = groups or "fitted"
    if rows is None and not fit.has_rows:
        raise click.UsageError(f"{model} holds no training rows. Give a file of ROWS.")
    result = fit.average(
        None if rows is None else _population(fit, rows, groups, by, weights, reading),
        by=list(by) or None,
        weights=weights,
        categories=_categories(fit, category),
        scores=_scores(score),
        versus=_versus(versus, by),
        groups=groups,
        level=level,
    )
    _show(result, output_format, out)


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
@quantity_options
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
    weights: str | None,
    category: tuple[str, ...],
    score: tuple[str, ...],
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
        settings = _population(fit, over, groups, by, weights, reading)
    if over is not None:
        training = training_rows(fit, model, data, reading)
    else:
        training = training_rows(fit, model, data, reading, by, [weights] if weights else [])
    result = fit.effects(
        asked or None,
        at=settings,
        by=list(by) or None,
        weights=weights,
        categories=_categories(fit, category),
        scores=_scores(score),
        level=level,
        groups=groups,
        data=training,
    )
    _show(result, output_format, out)


def _population(
    fit: Fit,
    path: Path,
    groups: str | None,
    by: tuple[str, ...],
    weights: str | None,
    reading: dict[str, Any],
) -> pd.DataFrame:
    """Rows to average over, with whichever of the fit's weights and groups the file holds."""
    structure = fit.structure
    spec = fit.spec
    names = [*structure.source_columns, *filter(None, [weights])]
    counted: list[str] = []
    if weights is None:
        counted += filter(None, (spec.weights, spec.sampling_weights))
        if spec.terms.count_names:
            counted += spec.terms.outcome_columns
    group_columns = structure.encoding.group_columns if groups in (None, "fitted") else ()
    names += group_columns if groups else ()
    # A column that splits the rows may be a weight or a group too, and is then typed as one.
    names += [name for name in (*counted, *group_columns) if name in by and name not in names]
    rows = read_for_model(fit, path, names, reading, by, [*counted, *group_columns])
    absent = [name for name in counted if name not in rows]
    if any(map(is_attached, absent)):
        raise click.UsageError(
            f"The fit's weights were given as an array, which {path} cannot hold. Give --weights."
        )
    if counted and absent == counted:
        click.echo(
            f"Note: each row of {path} counts once, as it lacks {listing(absent)} and there is "
            "no --weights.",
            err=True,
        )
    return rows


def _categories(fit: Fit, given: tuple[str, ...]) -> dict[str, list[str]] | None:
    known = [spell(label) for label in fit.rule.categories]
    sums = {}
    for text in given:
        if text in known:
            sums[text] = [text]
        else:
            name, listed = split_pair(text, "agree=4,5") if "=" in text else (text, text)
            sums[name] = _words(listed)
    return sums or None


def _scores(given: tuple[str, ...]) -> dict[Any, float] | None:
    pairs = [text.rpartition("=") for text in given]
    try:
        return {category: float(number) for category, _, number in pairs} or None
    except ValueError:
        raise click.BadParameter("each should look like agree=1.", param_hint="--score") from None


def _versus(given: tuple[str, ...], by: tuple[str, ...]) -> Any:
    if given and all(text.partition("=")[0] in by and "=" in text for text in given):
        return dict(split_pair(text, "state=Ohio") for text in given)
    return given[0] if len(given) == 1 else given or None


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
