"""Fitting a reduction's yes/no models, and then what they share: their data, and their weights."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.estimate.dispatch import fit_alone
from logitree.estimate.learned_scale import fit_with_learned_scale, learn_scale
from logitree.estimate.problem import Estimate, GlmProblem
from logitree.fitting.job import Job, StageJob
from logitree.fitting.layout import filled
from logitree.fitting.stages import StageData
from logitree.model.combinations import MixtureRule
from logitree.model.record import Record, Rows, Source
from logitree.model.rules import CategoryRule, Context
from logitree.model.stages import BinaryStage
from logitree.parallel import process_map

_BLOCK_VALUES = 2_000_000
# Stacking adds this many observations, spread over the trees, in favour of equal weights.
_STACKING_PRIOR = 2.0
_MOST_PILOT_PARAMETERS = 600


def fit_reduction(job: Job) -> tuple[Record, list[Estimate], float]:
    """The record, its yes/no models, and the log-likelihood of their combination."""
    assert isinstance(job.data, StageData)
    around = _common_scale(job.pilots) if job.pilots else None
    threaded = job.stages[0].size >= 50_000
    estimates = process_map(
        partial(_fit, around), job.stages, job.inputs.get("n_jobs"), "Fitting", threaded=threaded
    )
    record = filled(job.record, estimates, joint=False)
    if isinstance(record.rule, MixtureRule) and job.inputs.get("weighting", "stacked") == "stacked":
        record = replace(
            record,
            rule=replace(record.rule, weights=_stacked_weights(record, record.rule, job.data)),
        )
    return (
        replace(record, sources=(_joint_source(record, job.data),)),
        estimates,
        _loglik(record, job.data),
    )


def _binary(stage: StageJob) -> GlmProblem:
    problem = stage.problem()
    assert isinstance(problem, GlmProblem)
    return problem


def _common_scale(pilots: list[StageJob]) -> float:
    problems = list(map(_binary, pilots))
    if sum(own.x.width for own in problems) <= _MOST_PILOT_PARAMETERS:
        return learn_scale(problems)[0]
    # With this many slopes, each model can say enough about the scale alone.
    return float(np.sqrt(np.mean([learn_scale([own])[0] ** 2 for own in problems])))


def _fit(around: float | None, stage: StageJob) -> Estimate:
    return (
        fit_alone(stage.problem(), stage.engine)
        if around is None
        else fit_with_learned_scale(_binary(stage), around)
    )


def _blocks(data: StageData, cost: int) -> list[tuple[slice, Rows]]:
    size, rows = max(_BLOCK_VALUES // cost, 64), Rows(data.x, data.available)
    spans = (slice(start, start + size) for start in range(0, len(data.x), size))
    return [(span, rows.take(span)) for span in spans]


def _scores(record: Record, data: StageData, span: slice | Ints, rows: Rows, eta: Floats) -> Floats:
    """Models by rows: the derivative of each one's own log-likelihood, for one observation."""
    assert isinstance(record.rule, CategoryRule)
    chosen = data.choices.category[span], np.arange(len(rows.x))
    return np.stack(
        [own[chosen] for own in record.rule.branch_log_slopes(eta, Context(rows.available))]
    )


def _side_by_side(record: Record) -> Floats:
    return np.hstack([np.asarray(source.factor) for source in record.sources])


def _joint_source(record: Record, data: StageData) -> Source:
    """Each model keeps its own covariance, and they correlate as their scores do."""
    assert isinstance(record.rule, CategoryRule)
    size, columns = len(record.params), record.predictors[0].columns
    products, x = np.zeros((size, size)), data.x.columns(columns)
    every_factor, every_row = _side_by_side(record), Rows(data.x, data.available)
    for category in np.unique(data.choices.category):
        # Only the models that hold a row's category have a score in it.
        live = [
            i
            for i, stage in enumerate(record.rule.stages)
            if any(category in b for b in stage.branches)
        ]
        params = np.concatenate([record.sources[i].params for i in live])
        factors, own = every_factor[:, params], np.zeros((len(params), len(params)))
        chosen = np.flatnonzero(data.choices.category == category)
        for block in np.array_split(chosen, 1 + len(chosen) * len(params) // _BLOCK_VALUES):
            rows = every_row.take(block)
            scores = _scores(record, data, block, rows, record.eta(rows))[live]
            whitened = x.rows(block).times(factors).reshape(len(block), len(live), -1)
            flat = (
                whitened * (scores * np.sqrt(data.choices.weights[block])).T[..., None]
            ).reshape(len(block), -1)
            own += flat.T @ flat
        products[np.ix_(params, params)] += own
    products += 1e-8 * np.eye(size)
    factor = np.linalg.cholesky(products)
    for source in record.sources:
        values, vectors = np.linalg.eigh(products[np.ix_(source.params, source.params)])
        factor[source.params] = source.factor @ (
            (vectors / np.sqrt(values)) @ vectors.T @ factor[source.params]
        )
    return Source(np.arange(size), factor)


def _stacked_weights(record: Record, rule: MixtureRule, data: StageData) -> tuple[float, ...]:
    """The weights that best predict each observation from fits without it, a Newton step away."""
    columns, stage = record.predictors[0].columns, rule.stages[0]
    assert isinstance(stage, BinaryStage)
    factors, parts = _side_by_side(record), []
    for span, rows in _blocks(data, len(record.params) + len(rule.trees) * len(rule.categories)):
        eta = record.eta(rows)
        moves = rows.x.columns(columns).times(factors).reshape(len(rows.x), len(eta), -1)
        variances, scores = (
            np.einsum("nlr,nlr->ln", moves, moves),
            _scores(record, data, span, rows, eta),
        )
        information = np.exp(2 * stage.link.log_pdf(eta) - sum(stage.link.log_tails(eta)))
        # One of a row's observations is left out, or all of it if it weighs less than one.
        variances *= np.minimum(data.choices.weights[span], 1)
        left_out = eta - variances * scores / np.maximum(1 - information * variances, 0.05)
        parts.append(
            rule.by_tree(left_out, Context(rows.available))[
                :, data.choices.category[span], np.arange(len(rows.x))
            ]
        )
    return tuple(_best_mixture(np.hstack(parts) + 1e-300, data.choices.weights).tolist())


def _best_mixture(likelihoods: Floats, counts: Floats) -> Floats:
    """Newton's method for the mixture's weights; the prior keeps them off zero."""
    trees = len(likelihoods)
    weights, prior, total = (
        np.full(trees, 1 / trees),
        _STACKING_PRIOR / trees,
        counts.sum() + _STACKING_PRIOR,
    )
    for _ in range(200):
        shares = likelihoods * weights[:, None] / (weights @ likelihoods)
        gradient = shares @ counts + prior - total * weights
        step = np.linalg.solve((shares * counts) @ shares.T + prior * np.eye(trees), gradient)
        weights = weights * (1 + step / max(1.0, -1.25 * step.min()))
        if step @ gradient < 1e-14 * total:
            break
    return np.asarray(weights / weights.sum())


def _loglik(record: Record, data: StageData) -> float:
    rule, total = record.rule, 0.0
    assert isinstance(rule, CategoryRule)
    for span, rows in _blocks(data, rule.cost):
        logs = rule.log_probabilities(record.eta(rows), Context(rows.available))
        total += float(
            data.choices.weights[span] @ logs[data.choices.category[span], np.arange(len(rows.x))]
        )
    return total
