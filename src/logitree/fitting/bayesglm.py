"""`lt.bayesglm`: generalised linear models with arm's weakly informative priors."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.design.collapse import find_patterns
from logitree.design.columns import Column
from logitree.design.formula import Formula, parse_formula
from logitree.design.table import Table
from logitree.design.training import Training, prepare, read_response
from logitree.engines.dispatch import choose_engine, fit_alone, r_lacks
from logitree.engines.problem import GlmProblem
from logitree.errors import DataError, FormulaError, SpecError, listing
from logitree.fit import Fit
from logitree.fitting.assemble import assemble, dot_columns, record_call
from logitree.fitting.layout import Layout, total_offset, varying_terms
from logitree.fitting.priors import (
    by_term,
    from_r_argument,
    link_factor,
    require_known_terms,
    spell_out,
)
from logitree.model.account import CoefPrior
from logitree.model.rules import MeanRule
from logitree.parallel import Progress, single_threaded_blas
from logitree.spec.family import Family, log_binomial_coefficients
from logitree.spec.labels import Label
from logitree.spec.link import ProbabilityLink
from logitree.spec.prior import INTERCEPT_FIELDS, Prior

_WHERE = "the model"


@dataclass(frozen=True)
class _Response:
    """`y` is a share of `trials` where the response is `cbind(successes, failures)`."""

    y: Floats
    trials: Floats | None = None
    categories: tuple[Label, ...] = ()


def bayesglm(
    formula: str,
    data: Any,
    *,
    family: str = "gaussian",
    link: Any = None,
    variance: str | None = None,
    weights: Any = None,
    offset: Any = None,
    prior_mean: Any = 0.0,
    prior_scale: Any = None,
    prior_df: Any = 1.0,
    prior_mean_for_intercept: float = 0.0,
    prior_scale_for_intercept: float | None = None,
    prior_df_for_intercept: float = 1.0,
    scaled: bool = True,
    engine: str = "auto",
) -> Fit:
    """`arm::bayesglm`, with R's argument names and defaults.

    Args:
        formula: An R formula. A binomial outcome is 0/1, boolean, two categories (the
            second is modelled), a share with `weights`, or `cbind(successes, failures)`.
        data: A DataFrame. Rows with a missing value are dropped.
        family: "gaussian", "binomial", "poisson", "Gamma", "inverse.gaussian",
            "quasibinomial", "quasipoisson" or "quasi".
        link: One of the family's links, by R's name; or a `Robit` or a `Robust`.
        variance: For "quasi": "constant", "mu(1-mu)", "mu", "mu^2" or "mu^3".
        weights: Prior weights, as a column's name or an array. As in arm, priors are
            scaled on the rows as given, whatever their weights.
        offset: The name of a column to add to the linear predictor, as `offset()` does.
        prior_mean: For the slopes. Like the next two, a number, a sequence with one
            for each slope, or a dict by term.
        prior_scale: 2.5 by default, or 4 for the probit; `math.inf` for no prior.
        prior_df: 1 is the Cauchy, and `math.inf` the normal.
        prior_mean_for_intercept: With `scaled`, for the linear predictor at the means.
        prior_scale_for_intercept: 10 by default, or 16 for the probit.
        prior_df_for_intercept: As `prior_df`.
        scaled: Whether to divide each scale by its column's spread or, for the
            Gaussian, to multiply it by twice the response's standard deviation.
        engine: "auto" uses R wherever R has the model; "r" or "numpy" insists.
    """
    chosen_family = Family.read(family, link, variance)
    table = Table(data)
    weights_column = table.attach("weights", weights)
    parsed = parse_formula(
        formula, dot_columns(table, [weights_column, _offset_name(offset)]), keep_order=True
    )
    call = record_call(
        bayesglm,
        formula,
        parsed,
        family=chosen_family.name,
        link=link,
        variance=variance,
        weights=weights_column,
        offset=offset,
        prior_mean=prior_mean,
        prior_scale=prior_scale,
        prior_df=prior_df,
        prior_mean_for_intercept=prior_mean_for_intercept,
        prior_scale_for_intercept=prior_scale_for_intercept,
        prior_df_for_intercept=prior_df_for_intercept,
        scaled=scaled,
        engine=engine,
    )
    parsed = parsed.with_offset(offset) if offset is not None else parsed
    response = _read_response(parsed, table, chosen_family)
    given = table.amounts(weights_column, "Weights") if weights_column else np.ones(len(table))
    row_weights = given if response.trials is None else given * response.trials
    training = prepare(
        [parsed], table, np.where(np.isnan(response.y), np.nan, row_weights), as_repeats=False
    )
    prior = _prior(
        training,
        link_factor(chosen_family.link),
        {"mean": prior_mean, "scale": prior_scale, "df": prior_df},
        (prior_mean_for_intercept, prior_scale_for_intercept, prior_df_for_intercept),
        scaled,
    )
    rows, (side,) = training.rows, training.sides
    _check_response(response.y, rows, chosen_family, parsed, table)
    flat = bool(np.isinf(prior.scale).all())
    lacks = r_lacks(chosen_family, grouped=bool(side.varying), flat=flat, weights=row_weights[rows])
    chosen_engine = choose_engine(engine, _WHERE, r_lacks=lacks)
    problem = _problem(
        training, response.y, row_weights, chosen_family, prior, scaled, chosen_engine
    )
    with single_threaded_blas, Progress("Fitting bayesglm", None):
        estimate = fit_alone(problem, chosen_engine)
    if chosen_family.name == "binomial":
        trials = row_weights if response.trials is None else response.trials
        mixed = rows[(response.y[rows] > 0) & (response.y[rows] < 1)]
        ways = (
            row_weights[mixed]
            / trials[mixed]
            @ log_binomial_coefficients(response.y[mixed], trials[mixed])
        )
        estimate = replace(
            estimate,
            account=replace(estimate.account, loglik=estimate.account.loglik + float(ways)),
        )
    layout = Layout()
    layout.add("", problem.names, side.columns, side.offsets)
    layout.add_groups(side, training, rows)
    return assemble(
        call,
        table,
        parsed,
        training,
        MeanRule(parsed.response_label, chosen_family, estimate.dispersion, response.categories),
        layout,
        [(_WHERE, estimate)],
        [weights_column],
        nobs=len(rows),
    )


def _offset_name(offset: Any) -> str | None:
    if offset is not None and not isinstance(offset, str):
        raise SpecError("offset must be a column's name, so that new rows can have theirs too.")
    return offset


def _read_response(formula: Formula, table: Table, family: Family) -> _Response:
    columns, name = read_response(formula, table), formula.response_label
    if formula.count_names is not None:
        if not family.is_binomial or len(columns) != 2:
            raise FormulaError(
                f"{name} must be cbind(successes, failures), with family='binomial' or "
                "'quasibinomial'. For counts of more categories, use lt.nested."
            )
        yes, no = (
            table.amounts(n, "Counts", c) for n, c in zip(formula.count_names, columns, strict=True)
        )
        return _Response(yes / np.where(yes + no == 0, 1, yes + no), trials=yes + no)
    (column,) = columns
    if column.kind in ("text", "factor"):
        return _two_categories(column, name, family)
    y = column.as_numbers().values
    if not family.is_binomial or ((y > 0) & (y < 1)).any():
        return _Response(y)
    return _Response(y, categories=column.labels or (0, 1))


def _two_categories(column: Column, name: str, family: Family) -> _Response:
    if not family.is_binomial:
        raise DataError(
            f"The outcome {name!r} holds categories ({listing(column.labels, most=4)}), but the "
            f"{family.name} family needs numbers. Use family='binomial', or lt.nested."
        )
    if len(column.labels) > 2:
        column = column.recode(
            [label for label, used in zip(column.labels, column.used(), strict=True) if used]
        )
    if len(column.labels) != 2:
        advice = "Use lt.nested" if column.labels[2:] else "Use 0 and 1, or a Categorical of both"
        raise DataError(
            f"A binomial outcome needs two categories, but {name!r} has {listing(column.labels)}. "
            f"{advice}."
        )
    return _Response(np.where(column.values < 0, np.nan, column.values), categories=column.labels)


def _check_response(y: Floats, rows: Ints, family: Family, formula: Formula, table: Table) -> None:
    impossible, needed = family.impossible(y[rows])
    wrong = np.zeros(len(y), dtype=bool)
    wrong[rows] = impossible | np.isinf(y[rows])
    if wrong.any():
        raise DataError(
            f"With the {family.name} family and {family.link} link, {formula.response_label!r} "
            f"must be {needed}, but it is {y[wrong][0]:g} in {table.describe_rows(wrong)}."
        )


def _prior(
    training: Training,
    factor: float,
    slopes: dict[str, Any],
    intercept: tuple[Any, ...],
    scaled: bool,
) -> CoefPrior:
    """As in arm, the probit's `factor` applies to the default scales alone."""
    encoding, columns = training.encoding, training.sides[0].columns
    given = {
        name: from_r_argument(f"prior_{name}", v, encoding, columns) for name, v in slopes.items()
    }
    given |= dict(zip(INTERCEPT_FIELDS, intercept, strict=True))
    prior = Prior(
        **{name: value for name, value in given.items() if value is not None}, scaled=scaled
    )
    require_known_terms("The prior", prior.terms, encoding, columns)
    if (
        columns[0]
        and np.isfinite(prior.intercept_scale)
        and prior.changed().keys() & set(INTERCEPT_FIELDS)
    ):
        raise SpecError("A prior is given for the intercept, but the formula has none.")
    spelt = spell_out(prior, encoding, columns)
    scale = given["scale"]
    stated = dict.fromkeys(prior.scale, 1.0) if isinstance(prior.scale, Mapping) else None
    factors = by_term(stated or (factor if scale is None else 1.0), factor, encoding, columns)
    factors[columns == 0] = factor if given["intercept_scale"] is None else 1.0
    return replace(spelt, scale=spelt.scale * factors)


def _problem(
    training: Training,
    y: Floats,
    weights: Floats,
    family: Family,
    prior: CoefPrior,
    scaled: bool,
    engine: str,
) -> GlmProblem:
    rows, (side,), repeats = training.rows, training.sides, None
    # A dispersion counts rows; and R's way to merge them needs a link that cannot overflow.
    if not family.has_dispersion and (
        engine == "numpy" or isinstance(family.link, ProbabilityLink)
    ):
        keys = [*training.keys, y, weights]
        if patterns := find_patterns([(key, rows) for key in keys], len(rows)):
            rows, repeats = rows[patterns.examples], patterns.total(None)
    x = training.encoding.matrix(training.variables, rows)
    return GlmProblem(
        name="",
        where=_WHERE,
        x=x.columns(side.columns),
        names=[training.encoding.names[column] for column in side.columns],
        intercept=side.intercept,
        y=y[rows],
        weights=weights[rows] if repeats is None else weights[rows] * repeats,
        row_weights=weights[rows],
        repeats=repeats,
        offset=total_offset(x, side),
        varying=varying_terms(training, side, x, rows),
        family=family,
        prior=prior,
        scaled=scaled,
    )
