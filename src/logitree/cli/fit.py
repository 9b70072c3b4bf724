"""`logitree fit`."""

from __future__ import annotations

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click
import pandas as pd

from logitree.api import FITTING_FUNCTIONS
from logitree.cli.options import (
    EXISTING_FILE,
    NEW_FILE,
    format_option,
    parse_tree,
    reader_options,
    split_pair,
    with_reading,
)
from logitree.cli.output import protect_inputs, show
from logitree.cli.stacked import pooled_fit
from logitree.data.stacked import LAYOUTS, copy_column
from logitree.data.table import Table
from logitree.formula.terms import columns_named
from logitree.io.readers.files import read_data
from logitree.io.readers.request import Request
from logitree.results.fit import Fit
from logitree.spec.belief import Belief
from logitree.spec.link import Robit, Robust
from logitree.spec.models import MODELS
from logitree.spec.prior import Prior
from logitree.spec.replicates import METHODS, Replicates

_BELIEF = '{"at": {"x": 1}, "probability": {"a": 0.3}, "sd": 0.05}'


@click.command("fit")
@click.argument("data", type=EXISTING_FILE)
@click.argument("formula")
@click.option("--model", type=click.Choice(list(MODELS)), default="nested", show_default=True)
@click.option("--tree", help="Such as 'a, [b, c]' or 'none, low < mid < high'; or 'frequency'.")
@click.option(
    "--stage-formula", multiple=True, metavar="STAGE=~...", help="One stage's own right side."
)
@click.option("--family", help="For bayesglm: gaussian, binomial, poisson, Gamma and so on.")
@click.option(
    "--link", help="logit, probit, cloglog, cauchit, robit:DF, robust:EPS, or a family's."
)
@click.option("--weights", metavar="COLUMN", help="Frequency weights.")
@click.option(
    "--available", multiple=True, metavar="CATEGORY=COLUMN", help="Where a category was on offer."
)
@click.option(
    "--pooling",
    multiple=True,
    help="none, complete, partial, common or a scale; or TERM=one of these.",
)
@click.option("--inclusive", help="estimate, or a number: 0 is the plain tree, 1 the multinomial.")
@click.option("--nominal", metavar="~TERMS", help="Terms that differ by cutpoint.")
@click.option(
    "--across-stages",
    type=click.Choice(["correlated", "shared", "independent"]),
    help="How a group's effects in different stages are related.",
)
@click.option("--quadrature", type=int, help="Nodes for each group effect; 1 is Laplace.")
@click.option("--sampling-weights", metavar="COLUMN", help="Survey weights, with sandwich errors.")
@click.option("--cluster", metavar="COLUMN", help="Sampling units, for sandwich errors.")
@click.option("--strata", metavar="COLUMN", help="Strata, in which the clusters are nested.")
@click.option("--fpc", metavar="COLUMN", help="Each stratum's population size, or sampled share.")
@click.option("--replicates", metavar="PATTERN", help="Replicate weights, such as 'repwt*'.")
@click.option("--replicate-method", type=click.Choice(METHODS, case_sensitive=False))
@click.option("--replicate-rho", type=float, help="For Fay's method.")
@click.option(
    "--replicate-scale", type=float, multiple=True, help="In place of the method's; or one each."
)
@click.option("--replicate-df", type=float, help="The design's degrees of freedom.")
@click.option("--replicate-mse", is_flag=True, help="Centre on the full sample's estimate.")
@click.option(
    "--baseline",
    multiple=True,
    metavar="CATEGORY=COLUMN",
    help="Someone else's probabilities; for bayesglm, a COLUMN.",
)
@click.option("--baseline-slope", is_flag=True, help="Estimate how far to trust the baseline.")
@click.option("--belief", multiple=True, metavar="JSON", help=f"Such as '{_BELIEF}'.")
@click.option("--trees", type=int, help="For an ensemble: how many trees.  [default: 20]")
@click.option("--sample", is_flag=True, help="Draw from the exact posterior.")
@click.option("--draws", type=int, help="With --sample: how many.  [default: 4000]")
@click.option("--seed", type=click.IntRange(0), help="For --sample, or for random trees or codes.")
@click.option("--flat", is_flag=True, help="No prior: maximum likelihood.")
@click.option("--prior-scale", type=float, help="Of the slopes' prior.  [default: 2.5]")
@click.option("--prior-df", type=float, help="1 is the Cauchy, and inf the normal.  [default: 1]")
@click.option("--contrast", multiple=True, metavar="FACTOR=NAME", help="sum, helmert, poly or SAS.")
@click.option("--engine", type=click.Choice(["auto", "r", "numpy"]))
@click.option("--out", type=NEW_FILE, metavar="MODEL", help="Save the fit to this file.")
@click.option("--keep-data", is_flag=True, help="Save the training rows with it.")
@format_option
@reader_options
def fit_command(
    data: Path,
    formula: str,
    model: str,
    out: Path | None,
    keep_data: bool,
    sample: bool,
    draws: int | None,
    output_format: str | None,
    reading: dict[str, Any],
    **options: Any,
) -> None:
    """Fit FORMULA to the file DATA, and show the summary.

    DATA is CSV, TSV, xlsx, Parquet, Stata, SPSS or RDS. If it holds several
    imputations, as from `logitree impute`, each is fitted and the fits are pooled.

    \b
    logitree fit women.csv "partic ~ hincome + children" --out women.fit
    """
    protect_inputs(out, data)
    if keep_data and out is None:
        raise click.UsageError("--keep-data needs --out.")
    if draws is not None and not sample:
        raise click.UsageError("--draws needs --sample.")
    seed = options.pop("seed") if sample else None
    arguments = model_arguments(model, options)
    fit = _fit_rows(model, formula, read_for_fit(data, formula, arguments, reading), arguments)
    if sample:
        fit = fit.sample(seed=seed) if draws is None else fit.sample(draws, seed=seed)
    if out is not None:
        with_reading(fit, reading).save(out, data=keep_data)
    table = fit.tidy()
    # Its provenance hashes all the rows, which only JSON needs.
    document = _as_document(fit, table) if output_format == "json" else None
    show(table, output_format, text=fit.summary(), document=document)


def _as_document(fit: Fit, table: pd.DataFrame) -> dict[str, Any]:
    document: dict[str, Any] = {
        "coefficients": table,
        "scales": fit.scales,
        **fit.glance().iloc[0],
        "notes": fit.notes,
        **fit.provenance,
    }
    if fit.sampled:
        document["diagnostics"] = fit.diagnostics.reset_index()
    return document


def _fit_rows(model: str, formula: str, rows: pd.DataFrame, arguments: dict[str, Any]) -> Fit:
    fit_to = partial(FITTING_FUNCTIONS[model], formula, **arguments)
    column = copy_column(Table(rows))
    if column is None:
        return fit_to(rows)
    if MODELS[model].is_reduction:
        raise click.UsageError(
            f"{column!r} numbers several imputations, whose fits cannot be pooled for --model "
            f"{model}. Choose a single model, such as nested or multinom."
        )
    # A dot in the formula must not take in the rows' labels.
    named = {*columns_named(formula)[0], *map(str, arguments.values())}
    labels = [name for name in LAYOUTS[column] if name in rows and name not in named]
    return pooled_fit(fit_to, rows.drop(columns=labels), column)


def read_for_fit(
    path: Path, formula: str, arguments: dict[str, Any], reading: dict[str, Any]
) -> pd.DataFrame:
    wanted, has_dot = columns_named(formula)
    for text in arguments.get("stage_formulas", {}).values():
        wanted += columns_named(text, parent=formula)[0]
    if "nominal" in arguments:
        wanted += columns_named(arguments["nominal"], parent=formula)[0]
    design = ("sampling_weights", "cluster", "strata", "fpc")
    for name in ("weights", *design, "available", "baseline"):
        given = arguments.get(name, {})
        wanted += [given] if isinstance(given, str) else given.values()
    patterns = list(LAYOUTS)
    if "replicates" in arguments:
        patterns.append(arguments["replicates"].columns)
    return read_data(
        Request(path=path, wanted=wanted, patterns=patterns, everything=has_dot, **reading)
    )


def model_arguments(model: str, options: dict[str, Any]) -> dict[str, Any]:
    """The options that were given, as arguments of the fitting function."""
    given = {
        name: value
        for name, value in options.items()
        if value not in (None, ()) and value is not False
    }
    if "flat" in given and given.keys() & {"prior_scale", "prior_df"}:
        raise click.UsageError(
            "--flat leaves no prior for --prior-scale or --prior-df to describe."
        )
    given = _with_replicates(given)
    accepted = set(MODELS[model].options)
    arguments = dict[str, Any]()
    for option, value in given.items():
        converted = _as_arguments(model, option, value, arguments)
        if not converted.keys() <= accepted:
            raise click.UsageError(
                f"--{option.replace('_', '-')} does not apply to --model {model}."
            )
        arguments |= converted
    return arguments


def _with_replicates(given: dict[str, Any]) -> dict[str, Any]:
    """The options, with those that describe the replicates gathered into one."""
    others = {name: value for name, value in given.items() if not name.startswith("replicate_")}
    details = {name.removeprefix("replicate_"): given[name] for name in given.keys() - others}
    if "replicates" not in given:
        if details:
            raise click.UsageError(f"--replicate-{min(details)} needs --replicates.")
        return given
    if "method" not in details:
        raise click.UsageError("--replicates needs --replicate-method.")
    if len(details.get("scale", ())) == 1:
        (details["scale"],) = details["scale"]
    return others | {"replicates": Replicates(given["replicates"], **details)}


def _as_arguments(model: str, option: str, value: Any, so_far: dict[str, Any]) -> dict[str, Any]:
    match option:
        case "tree":
            return {"tree": parse_tree(value)}
        case "stage_formula":
            return {"stage_formulas": dict(split_pair(text, "'a vs b=~ x'") for text in value)}
        case "contrast":
            return {"contrasts": dict(split_pair(text, "region=sum") for text in value)}
        case "belief":
            return {"beliefs": list(map(_belief, value))}
        case "baseline" if model == "bayesglm" and len(value) == 1:
            return {"baseline": value[0]}
        case "available" | "baseline":
            return {option: dict(split_pair(text, "bus=has_bus") for text in value)}
        case "pooling":
            by_term = {
                term: _word_or_number(scale)
                for term, _, scale in (text.rpartition("=") for text in value)
            }
            return {"pooling": by_term[""] if list(by_term) == [""] else by_term}
        case "inclusive":
            return {"inclusive": _word_or_number(value)}
        case "link" if model.endswith("polr"):
            return {"method": "logistic" if value == "logit" else value}
        case "link":
            return {"link": _link(value)}
        case "flat":
            return {"prior": Prior.flat()}
        case "prior_scale" | "prior_df" if not model.startswith("bayes"):
            return {
                "prior": replace(
                    so_far.get("prior", Prior()), **{option.removeprefix("prior_"): value}
                )
            }
    return {option: value}


def _link(text: str) -> Any:
    name, _, number = text.partition(":")
    if name not in ("robit", "robust"):
        return text
    make = Robit if name == "robit" else Robust
    return make(click.FLOAT(number)) if number else make()


def _word_or_number(text: str) -> str | float:
    return text if text.isalpha() else click.FLOAT(text)


def _belief(text: str) -> Belief:
    try:
        return Belief(**json.loads(text))
    except (json.JSONDecodeError, TypeError):
        raise click.BadParameter(
            f"{text} should look like {_BELIEF}", param_hint="--belief"
        ) from None
