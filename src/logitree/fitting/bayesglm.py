"""`lt.bayesglm`: generalised linear models with arm's weakly informative priors."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.data.collapse import find_patterns
from logitree.data.response import read_glm_response
from logitree.data.table import Table
from logitree.data.training import Training, prepare
from logitree.errors import DataError, SpecError
from logitree.estimate.dispatch import choose_engine, r_lacks
from logitree.estimate.problem import GlmProblem
from logitree.fitting.baseline import Crowd, refuse_slope_alone
from logitree.fitting.beliefs import joint_need
from logitree.fitting.inputs import Inputs
from logitree.fitting.job import Job, StageJob
from logitree.fitting.layout import Layout, total_offset, varying_terms
from logitree.fitting.priors import (
    by_term,
    link_factor,
    require_known_terms,
    slope_arguments,
    spell_out,
)
from logitree.formula.terms import Formula, parse_formula
from logitree.model.account import CoefPrior
from logitree.model.rules import MeanRule
from logitree.model.stages import BinaryStage
from logitree.spec.family import Family, log_binomial_coefficients
from logitree.spec.link import ProbabilityLink
from logitree.spec.prior import INTERCEPT_FIELDS, Prior

_WHERE = "the model"


def bayesglm_job(inputs: Inputs) -> Job:
    family = Family.read(
        inputs.get("family", "gaussian"), inputs.get("link"), inputs.get("variance")
    )
    table, formula, texts, slope = inputs.table, inputs.formula, {}, None
    response = read_glm_response(formula, table, family)
    weights = inputs.weights() * (1.0 if response.trials is None else response.trials)
    observations = np.where(np.isnan(response.y), np.nan, weights)
    if inputs.arguments.keys() & {"baseline", "beliefs"} and not (
        family.name == "binomial" and isinstance(family.link, ProbabilityLink)
    ):
        raise SpecError(
            "beliefs= and baseline= are about probabilities: they need family='binomial' with a "
            "link such as the logit."
        )
    if "baseline" in inputs.arguments:
        assert isinstance(family.link, ProbabilityLink)
        crowd = Crowd({0: inputs.get("baseline")}, {})
        observations = np.where(
            crowd.check(table, ("success", "failure"), None), observations, np.nan
        )
        texts[""], slope = crowd.add_to("~ .", BinaryStage("", ((0,), (1,)), family.link), inputs)
        formula = parse_formula(texts[""], (), parent=inputs.explicit_formula, keep_order=True)
    else:
        refuse_slope_alone(inputs)
    if offset := inputs.get("offset"):
        formula = formula.with_offset(offset)
    training = prepare([formula], table, observations, as_repeats=False, like=inputs.like)
    rows, (side,) = training.rows, training.sides
    _check_response(response.y, rows, family, inputs.formula, table)
    if (factors := inputs.sampling_factors(observations, rows)) is not None:
        weights = weights * factors
    prior, scaled = _prior(inputs, training, link_factor(family.link), slope)
    layout = Layout()
    layout.add(
        "", [training.encoding.names[column] for column in side.columns], side.columns, side.offsets
    )
    layout.add_groups(side, training, rows)
    record = layout.record(
        training, MeanRule(inputs.formula.response_label, family, 1.0, response.categories)
    )
    flat = bool(np.isinf(prior.scale).all())
    lacks = r_lacks(family, grouped=bool(side.varying), flat=flat, weights=weights[rows])
    engine = choose_engine(
        inputs.get("engine", "auto"),
        _WHERE,
        r_lacks=joint_need(inputs.get("beliefs"), record) or lacks,
    )
    constant = 0.0
    if family.name == "binomial":
        trials = weights if response.trials is None else response.trials
        mixed = rows[(response.y[rows] > 0) & (response.y[rows] < 1)]
        constant = float(
            weights[mixed]
            / trials[mixed]
            @ log_binomial_coefficients(response.y[mixed], trials[mixed])
        )
    problem = partial(_problem, training, response.y, weights, family, prior, scaled, engine)
    stage = StageJob(_WHERE, engine, problem, size=0, constant=constant)
    return Job(inputs, inputs.call(), training, record, [stage], len(rows), texts)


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
    inputs: Inputs, training: Training, factor: float, baseline_slope: str | None
) -> tuple[CoefPrior, bool]:
    """The prior, and whether it is scaled.

    As in arm, the probit's `factor` spares any scale that is given by R's own arguments.
    """
    encoding, columns = training.encoding, training.sides[0].columns
    given = slope_arguments(inputs.arguments, encoding, columns)
    for field in ("mean", "scale", "df"):
        if (value := inputs.get(f"prior_{field}_for_intercept")) is not None:
            given[f"intercept_{field}"] = value
    given |= {"scaled": inputs.get("scaled")} if "scaled" in inputs.arguments else {}
    prior = inputs.get("prior", Prior(**given))
    if not isinstance(prior, Prior) or ("prior" in inputs.arguments and given):
        raise SpecError(
            "Give the prior either as prior=lt.Prior(...) or by R's arguments, not both."
        )
    require_known_terms("The prior", prior.terms, encoding, columns)
    if (
        columns[0]
        and np.isfinite(prior.intercept_scale)
        and prior.changed().keys() & {*INTERCEPT_FIELDS, "centre"}
    ):
        raise SpecError("A prior is given for the intercept, but the formula has none.")
    spelt, scale = (
        spell_out(prior, encoding, columns, baseline_slope=baseline_slope),
        given.get("scale"),
    )
    stated = (
        dict.fromkeys(scale, 1.0)
        if isinstance(scale, Mapping)
        else factor
        if scale is None
        else 1.0
    )
    factors = by_term(stated, factor, encoding, columns)
    factors[columns == 0] = 1.0 if "intercept_scale" in given else factor
    return replace(spelt, scale=spelt.scale * factors), prior.scaled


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
