"""`logitree impute` and `logitree compare`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import click

from logitree.api import FITTING_FUNCTIONS
from logitree.cli.fit import model_arguments
from logitree.cli.long_format import write_long
from logitree.cli.options import (
    EXISTING_FILE,
    NEW_FILE,
    format_option,
    parse_tree,
    reader_options,
    split_pair,
)
from logitree.cli.output import chosen_format, protect_inputs, show
from logitree.cli.use import data_option, training_rows
from logitree.formula.terms import columns_named
from logitree.imputation.imputations import impute
from logitree.io.readers.files import read_contents
from logitree.io.readers.request import Request
from logitree.refitting.comparison import compare
from logitree.results.fit import load
from logitree.spec.models import MODELS

_ONE_MODEL = [name for name, kind in MODELS.items() if not kind.is_reduction]
seed_option = click.option("--seed", type=click.IntRange(0), help="Makes the result repeatable.")
jobs_option = click.option("--jobs", type=int, help="How many processes to use; -1 for all cores.")


@click.command("impute")
@click.argument("data", type=EXISTING_FILE)
@click.option("-m", "m", type=int, default=5, show_default=True, help="The number of imputations.")
@click.option("--formula", help="The analysis that the imputations must suit.")
@click.option("--model", type=click.Choice(_ONE_MODEL), help="Its model.  [default: nested]")
@click.option("--family", help="Its family, for bayesglm.")
@click.option("--iterations", type=int, default=10, show_default=True, help="Sweeps in each chain.")
@click.option(
    "--groups", multiple=True, metavar="COLUMN", help="Let intercepts vary by this column."
)
@click.option("--predictor", multiple=True, metavar="COLUMN", help="Predict from these alone.")
@click.option("--tree", multiple=True, metavar="COLUMN=TREE", help="One column's own tree.")
@click.option("--out", type=NEW_FILE, help="Write to this file, as CSV unless it ends in .json.")
@seed_option
@jobs_option
@format_option
@reader_options
def impute_command(
    data: Path,
    m: int,
    formula: str | None,
    model: str | None,
    family: str | None,
    iterations: int,
    groups: tuple[str, ...],
    predictor: tuple[str, ...],
    tree: tuple[str, ...],
    out: Path | None,
    seed: int | None,
    jobs: int | None,
    output_format: str | None,
    reading: dict[str, Any],
) -> None:
    """Fill the gaps in the file DATA several times.

    The output is the long format that mice::as.mids reads: the data with .imp = 0, and
    then each completed copy. A summary goes to standard error.
    """
    protect_inputs(out, data)
    trees = {
        name: parse_tree(text) for name, text in (split_pair(given, "size=s,m,l") for given in tree)
    }
    if formula is None and (model or family):
        raise click.UsageError("--model and --family need --formula.")
    model = model or "nested"
    arguments = model_arguments(model, {"family": family})
    wanted = [*groups, *predictor, *trees, *(columns_named(formula)[0] if formula else ())]
    contents = read_contents(
        Request(path=data, wanted=wanted, everything=True, copying=True, **reading)
    )
    result = impute(
        contents.values,
        formula=formula,
        model=partial(FITTING_FUNCTIONS[model], **arguments) if formula else None,
        m=m,
        iterations=iterations,
        groups=groups,
        predictors=predictor or None,
        trees=trees,
        seed=seed,
        n_jobs=jobs,
    )
    write_long(result, contents, chosen_format(output_format or (None if out else "csv"), out), out)
    click.echo(result.summary(), err=True)


@click.command("compare")
@click.argument("models", type=EXISTING_FILE, nargs=-1, required=True)
@data_option
@click.option("--folds", default="5", show_default=True, help="A number; or loo, for sampled fits.")
@click.option("--groups", metavar="COLUMN", help="Keep each of these groups in one fold.")
@seed_option
@jobs_option
@format_option
@reader_options
def compare_command(
    models: tuple[Path, ...],
    data: Path | None,
    folds: str,
    groups: str | None,
    seed: int | None,
    jobs: int | None,
    output_format: str | None,
    reading: dict[str, Any],
) -> None:
    """Cross-validate the saved fits MODELS on the same folds."""
    fits = {}
    for path in models:
        fit = load(path)
        rows = training_rows(fit, path, data, reading, [groups] if groups else [])
        fits[str(path)] = fit if rows is None else fit.with_data(rows)
    how: Any = folds if folds == "loo" else click.INT(folds)
    show(compare(fits, folds=how, groups=groups, seed=seed, n_jobs=jobs), output_format)
