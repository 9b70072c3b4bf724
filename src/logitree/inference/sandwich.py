"""Errors for surveys: a sandwich covariance, computed jointly over the stages."""

from __future__ import annotations

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Floats, Ints
from logitree.data.grouping import group_labels
from logitree.data.matrix import as_slice
from logitree.errors import DataError
from logitree.inference.estimand import CovarianceFactor
from logitree.inference.observed import Observed
from logitree.inference.uncertainty import Uncertainty
from logitree.model.rules.base import Context
from logitree.model.structure import Rows, Structure

# From this share of the precision in some direction, a prior counts there in full.
_STRONG_SHARE = 0.2


def sandwich(observed: Observed, prior_share: Floats) -> Uncertainty:
    """V (S'S + P) V for the model's covariance V, where S are the sampling units' scores.

    P is the priors' precision, so that what only a prior determines keeps its doubt.
    `prior_share` is P in the coordinates that the model's factors whiten.
    """
    model = observed.model
    size = model.structure.size
    df = model.uncertainty.df
    clusters = None
    if not size:
        return model.uncertainty
    factor = np.hstack([part.whole(size) for part in model.uncertainty.factors])
    if (codes := cluster_codes(observed)) is not None:
        clusters = len(np.unique(codes[observed.new.complete]))
        meat = _clustered_meat(observed, factor, codes)
        df = min(df, clusters - 1)
    else:
        meat = _independent_meat(observed, factor)
    if (clusters or model.account.nobs) < 2:
        raise DataError(
            f"A sandwich needs at least two {'clusters' if clusters else 'observations'}."
        )
    units = sampled_units(observed)

    def with_share(share: Floats) -> tuple[CovarianceFactor, ...]:
        values, vectors = np.linalg.eigh(meat * units / (units - 1) + share)
        return (CovarianceFactor(np.arange(size), factor @ (vectors * np.sqrt(values.clip(0)))),)

    # A few clusters give some directions next to no variance, which Hotelling's F allows for.
    # Even a faint prior would fill those in, so joint tests keep only a prior that matters.
    shares, axes = np.linalg.eigh(prior_share)
    strong = (axes * shares * np.clip(shares / _STRONG_SHARE, 0, 1) ** 2) @ axes.T
    for_tests = with_share(strong) if clusters else ()
    return Uncertainty(
        factors=with_share(prior_share), df=df, clusters=clusters, for_joint_tests=for_tests
    )


def cluster_codes(observed: Observed) -> Ints | None:
    name = observed.model.spec.cluster
    return group_labels(observed.new.table, name).values if name else None


def sampled_units(observed: Observed) -> float:
    """How many clusters, or observations, were sampled. Those of no sampling weight still were."""
    spec = observed.model.spec
    table = observed.new.table
    given = observed.response.sampling_weights
    repeats = table.amounts(spec.weights, "Weights") if spec.weights else np.ones(len(table))
    left_out = np.flatnonzero(np.zeros(0) if given is None else (given == 0) & (repeats > 0))
    if (codes := cluster_codes(observed)) is None:
        extra = repeats[left_out].sum() if spec.family is None else len(left_out)
        return float(observed.model.account.nobs + extra / observed.model.uncertainty.imputations)
    sampled = codes[np.concatenate([observed.new.complete, left_out])]
    return len(np.unique(sampled[sampled >= 0]))


def _whitened(structure: Structure, rows: Rows, by_predictor: Floats, factor: Floats) -> Floats:
    """The rows' scores for the parameters: rows by the factor's columns."""
    total = np.zeros((len(rows.x), factor.shape[1]))
    for predictor, score in zip(structure.predictors, by_predictor, strict=True):
        if len(predictor.params):
            used = as_slice(np.flatnonzero(factor[predictor.params].any(axis=0)))
            moves = rows.x.columns(predictor.columns).times(factor[predictor.params][:, used])
            total[:, used] += moves * score[:, None]
    return total


def _clustered_meat(observed: Observed, factor: Floats, codes: Ints) -> Floats:
    model = observed.model
    totals = np.zeros((codes.max() + 1, factor.shape[1]))
    for positions in observed.new.blocks(factor.shape[1]):
        rows = observed.new.encode(positions)
        outcomes = observed.response.outcomes(positions)
        scores = model.rule.scores(model.linear_predictors(rows), Context(rows.available), outcomes)
        clusters, places = np.unique(codes[positions], return_inverse=True)
        membership = sp.csr_array(
            (observed.weights[positions], (places, np.arange(len(positions))))
        )
        totals[clusters] += membership @ _whitened(model.structure, rows, scores, factor)
    return totals.T @ totals


def _independent_meat(observed: Observed, factor: Floats) -> Floats:
    """Each observation is its own unit, even where a row counts several."""
    model = observed.model
    assert observed.factors is not None
    squares = observed.frequencies * observed.factors**2

    def block(positions: Ints) -> tuple[Floats]:
        rows = observed.new.encode(positions)
        meat = np.zeros((factor.shape[1],) * 2)
        eta = model.linear_predictors(rows)
        context = Context(rows.available)
        for outcomes, share in observed.response.single_outcomes(positions):
            scores = model.rule.scores(eta, context, outcomes) * np.sqrt(share * squares[positions])
            part = _whitened(model.structure, rows, scores, factor)
            meat += part.T @ part
        return (meat,)

    return observed.new.total(block, factor.shape[1])[0]
