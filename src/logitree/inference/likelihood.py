"""The log-likelihood of any record on its rows, with its scores and its curvature."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.inference.observed import Observed
from logitree.model.record import Record, Rows
from logitree.model.rules import Context, MeanRule, Rule

_STEP = 1e-4


def scores(rule: Rule, eta: Floats, context: Context, outcomes: Floats) -> Floats:
    """Linear predictors by rows: the derivatives of one observation's log-likelihood."""
    if isinstance(rule, MeanRule):
        mean = rule.family.link.mean(eta)
        return (
            rule.family.score_and_weights(outcomes, eta, mean, np.ones_like(eta))[0]
            / rule.dispersion
        )
    return np.stack([(slopes * outcomes).sum(axis=0) for slopes in rule.log_slopes(eta, context)])


@dataclass(frozen=True)
class Expansion:
    """The gradient of the log-likelihood by the parameters, and the observed information."""

    gradient: Floats
    information: Floats


def expand(record: Record, observed: Observed, params: Floats | None = None) -> Expansion:
    """For a record without groups. The curvature is a difference of scores, row by row."""
    rule, weights, predictors = record.rule, observed.weights, record.predictors

    def block(positions: Ints) -> tuple[Floats, Floats]:
        rows, outcomes = observed.new.encode(positions), observed.outcomes(positions)
        eta, context = record.eta(rows, params), record.context(rows)
        own, information = scores(rule, eta, context, outcomes), np.zeros((len(record.params),) * 2)
        bends = [
            (
                scores(rule, eta - step, context, outcomes)
                - scores(rule, eta + step, context, outcomes)
            )
            / (2 * _STEP)
            for step in np.eye(len(eta))[:, :, None] * _STEP
        ]
        for a, b in combinations_with_replacement(range(len(eta)), 2):
            if bends[a][b].any():
                part = _signed_gram(rows, bends[a][b] * weights[positions])[
                    np.ix_(predictors[a].columns, predictors[b].columns)
                ]
                information[np.ix_(predictors[a].params, predictors[b].params)] = part
                information[np.ix_(predictors[b].params, predictors[a].params)] = part.T
        return record.gradient(rows, list(own[:, None] * weights[positions]))[0], information

    gradient, information = observed.new.total(
        block, len(predictors) * (len(rule.categories) + len(predictors))
    )
    return Expansion(gradient, information)


def _signed_gram(rows: Rows, weights: Floats) -> Floats:
    gram = rows.x.gram(np.maximum(weights, 0))
    return gram - rows.x.gram(np.maximum(-weights, 0)) if weights.min() < 0 else gram


def whole_factor(record: Record) -> Floats:
    """One factor of the covariance of all the parameters, for a record without groups."""
    factor = np.zeros(
        (len(record.params), sum(source.factor.shape[1] for source in record.sources))
    )
    start = 0
    for source in record.sources:
        factor[source.params, start : start + source.factor.shape[1]] = source.factor
        start += source.factor.shape[1]
    return factor


def prior_share(factor: Floats, information: Floats) -> Floats:
    """A root of the priors' part of the precision, in the coordinates that `factor` whitens."""
    values, vectors = np.linalg.eigh(np.eye(factor.shape[1]) - factor.T @ information @ factor)
    root: Floats = vectors * np.sqrt(values.clip(0, 1))
    return root
