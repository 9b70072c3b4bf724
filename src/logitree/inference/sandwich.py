"""Errors for surveys: a sandwich covariance, computed jointly over the stages."""

from __future__ import annotations

import numpy as np
import pandas as pd

from logitree.arrays import Floats, Ints
from logitree.data.matrix import as_slice, summing
from logitree.data.sample_design import SampleDesign
from logitree.inference.estimand import CovarianceFactor
from logitree.inference.fitted import FittedModel
from logitree.inference.observed import Observed
from logitree.inference.uncertainty import Uncertainty
from logitree.model.rules.base import Context
from logitree.model.structure import Rows, Structure

# From this share of the precision in some direction, a prior counts there in full.
_STRONG_SHARE = 0.2
# A direction with no variance keeps this trace of the largest. Without one, a test would take it
# for a restriction that the model imposes, and not count it against the design's few units.
_TRACE = 1e-14


def model_factor(model: FittedModel) -> Floats:
    """A factor F of the model's own covariance. In *whitened* coordinates u, a change is F u."""
    return np.hstack([part.whole(model.structure.size) for part in model.uncertainty.factors])


def sandwich(
    factor: Floats, meat: Floats, prior_share: Floats, design_df: float, *, few_units: bool
) -> Uncertainty:
    """F (M + P) F', for the design's covariance M of the estimate, in whitened coordinates.

    P, the `prior_share`, is the priors' precision there, so that what only a prior determines
    keeps its doubt. `few_units` says whether M rests on clusters or replicates.
    """

    def with_share(share: Floats) -> tuple[CovarianceFactor, ...]:
        values, vectors = np.linalg.eigh(meat + share)
        spreads = np.sqrt(values.clip(_TRACE * max(values[-1], 0)))
        return (CovarianceFactor(np.arange(len(factor)), factor @ (vectors * spreads)),)

    # A few clusters give some directions next to no variance, which Hotelling's F allows for.
    # Even a faint prior would fill those in, so joint tests keep only a prior that matters.
    shares, axes = np.linalg.eigh(prior_share)
    strong = (axes * shares * np.clip(shares / _STRONG_SHARE, 0, 1) ** 2) @ axes.T
    return Uncertainty(
        factors=with_share(prior_share),
        df=design_df,
        design_df=design_df,
        for_joint_tests=with_share(strong) if few_units else (),
    )


def linearised_meat(observed: Observed, design: SampleDesign, factor: Floats) -> Floats:
    """The design's covariance of the total score, in whitened coordinates."""
    if design.clusters is None:
        squares, totals = _observations_scores(observed, design, factor)
    else:
        squares, totals = _clusters_scores(observed, design, factor)
    # Centring each stratum counts the units that have no fitted row, whose scores are zero.
    return squares - (totals.T * (design.factors / np.maximum(design.units, 1))) @ totals


def _whitened(structure: Structure, rows: Rows, by_predictor: Floats, factor: Floats) -> Floats:
    """The rows' scores for the parameters: rows by the factor's columns."""
    total = np.zeros((len(rows.x), factor.shape[1]))
    for predictor, score in zip(structure.predictors, by_predictor, strict=True):
        if len(predictor.params):
            used = as_slice(np.flatnonzero(factor[predictor.params].any(axis=0)))
            moves = rows.x.columns(predictor.columns).times(factor[predictor.params][:, used])
            total[:, used] += moves * score[:, None]
    return total


def _add_by_code(totals: Floats, codes: Ints, weights: Floats, values: Floats) -> None:
    """Add each row of `values`, times its weight, to the row of `totals` that its code gives."""
    places, found = pd.factorize(codes)
    totals[found] += summing(places, len(found), weights) @ values


def _clusters_scores(
    observed: Observed, design: SampleDesign, factor: Floats
) -> tuple[Floats, Floats]:
    """The cross-product of the clusters' scores, with their strata's factors; and strata's sums."""
    model = observed.model
    codes = design.clusters
    assert codes is not None
    totals = np.zeros((codes.max() + 1, factor.shape[1]))
    strata = np.zeros(len(totals), dtype=np.intp)
    for positions in observed.new.blocks(factor.shape[1]):
        rows = observed.new.encode(positions)
        outcomes = observed.response.outcomes(positions)
        scores = model.rule.scores(model.linear_predictors(rows), Context(rows.available), outcomes)
        whitened = _whitened(model.structure, rows, scores, factor)
        _add_by_code(totals, codes[positions], observed.weights[positions], whitened)
        strata[codes[positions]] = design.strata[positions]
    by_stratum = np.zeros((len(design.units), factor.shape[1]))
    _add_by_code(by_stratum, strata, np.ones(len(totals)), totals)
    return (totals.T * design.factors[strata]) @ totals, by_stratum


def _observations_scores(
    observed: Observed, design: SampleDesign, factor: Floats
) -> tuple[Floats, Floats]:
    """The same where each observation is its own unit, even if a row counts several."""
    model = observed.model

    def block(positions: Ints) -> tuple[Floats, Floats]:
        squares = np.zeros((factor.shape[1],) * 2)
        by_stratum = np.zeros((len(design.units), factor.shape[1]))
        rows = observed.new.encode(positions)
        eta = model.linear_predictors(rows)
        context = Context(rows.available)
        strata = design.strata[positions]
        counts = design.observations[positions]
        weight_of_one = observed.weights[positions] / counts
        for outcomes, share in observed.response.single_outcomes(positions):
            scores = model.rule.scores(eta, context, outcomes) * weight_of_one
            whitened = _whitened(model.structure, rows, scores, factor)
            _add_by_code(by_stratum, strata, counts * share, whitened)
            whitened *= np.sqrt(counts * share * design.factors[strata])[:, None]
            squares += whitened.T @ whitened
        return squares, by_stratum

    squares, by_stratum = observed.new.total(block, factor.shape[1])
    return squares, by_stratum
