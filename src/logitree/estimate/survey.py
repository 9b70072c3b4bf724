"""A fit's errors under its survey design: by linearisation, or from replicate weights."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special

from logitree.arrays import Floats
from logitree.data.replicate_weights import ReplicateWeights
from logitree.data.sample_design import SampleDesign
from logitree.errors import DesignWarning, warn
from logitree.estimate.counted_rows import check_frequencies, check_trials, trials_remark
from logitree.estimate.replication import Fitter, replicate_estimates
from logitree.inference.cluster_level import cluster_level_variances
from logitree.inference.fitted import FittedModel
from logitree.inference.observed import Observed
from logitree.inference.sandwich import linearised_meat, model_factor, sandwich
from logitree.inference.uncertainty import Uncertainty
from logitree.spec.spec import Spec

_FEW_CLUSTERS = 8
# In standard errors, how far bias or a lack of balance may move the replicates' centre.
_PLAUSIBLE_SHIFT = 1.5
# How often chance may move the centre of random replicates further than is allowed for.
_FALSE_ALARMS = 1e-4


def with_design_errors(model: FittedModel, prior_share: Floats, fit: Fitter) -> FittedModel:
    """`prior_share` is the priors' precision, in the coordinates that the model's factors whiten.

    `fit` fits a replicate afresh. Doubts about the design become warnings, and remarks.
    """
    if not model.structure.size:
        return model
    by_design = partial(_replicated, fit=fit) if model.spec.replicates else _linearised
    observed = Observed.of(model)
    doubts = check_frequencies(observed)
    uncertainty, more = by_design(observed, model_factor(model), prior_share)
    doubts += more
    for doubt in doubts:
        warn(doubt, DesignWarning)
    first, *others = model.account.stages
    stages = (replace(first, remarks=first.remarks + doubts + trials_remark(observed)), *others)
    return replace(model, uncertainty=uncertainty, account=replace(model.account, stages=stages))


def _linearised(
    observed: Observed, factor: Floats, prior_share: Floats
) -> tuple[Uncertainty, tuple[str, ...]]:
    spec = observed.model.spec
    rows = observed.new.complete
    design = SampleDesign.read(spec, observed.new.table, observed.response, rows)
    meat = linearised_meat(observed, design, factor)
    uncertainty = sandwich(factor, meat, prior_share, design.df(rows), few_units=bool(spec.cluster))
    if design.clusters is None:
        return uncertainty, check_trials(observed, design, factor, meat)
    variances = cluster_level_variances(observed, design.clusters, uncertainty)
    count = int(design.units_in(rows))
    uncertainty = replace(uncertainty, clusters=count, estimated_variances=variances)
    return uncertainty, _few_clusters(spec, count)


def _few_clusters(spec: Spec, count: int) -> tuple[str, ...]:
    if count >= _FEW_CLUSTERS:
        return ()
    note = f"The errors rest on only {count} clusters of {spec.cluster!r}, so they are rough."
    if not spec.strata:
        note += (
            " If the survey numbers its clusters afresh in each stratum, give strata= as well: "
            "without it, clusters of different strata are taken for one."
        )
    return (note,)


def _replicated(
    observed: Observed, factor: Floats, prior_share: Floats, fit: Fitter
) -> tuple[Uncertainty, tuple[str, ...]]:
    weights = ReplicateWeights.read(observed.model.spec, observed.new.table, observed.new.complete)
    df = weights.df
    changes = replicate_estimates(observed, weights, factor, prior_share, fit)
    deviations = weights.deviations(changes, 0)
    meat = deviations.T @ deviations
    doubts = weights.doubts() + _off_centre(observed.model, changes, factor, prior_share)
    return sandwich(factor, meat, prior_share, df, few_units=True), doubts


def _off_centre(
    model: FittedModel, changes: Floats, factor: Floats, prior_share: Floats
) -> tuple[str, ...]:
    """A note, if the replicates' estimates lie around some other value than the full sample's."""
    assert model.spec.replicates is not None
    scales = model.spec.replicates.scales
    moves = changes[scales > 0] @ factor.T
    centre = moves.mean(axis=0)
    variance = scales[scales > 0] @ (moves - centre) ** 2
    # The trace of the model's variance keeps rounding from counting where no replicate varies.
    variance += np.abs(np.vecdot(factor @ prior_share, factor)) + 1e-4 * np.vecdot(factor, factor)
    shift = float((np.abs(centre) / np.sqrt(np.maximum(variance, 1e-300))).max())
    count = len(moves)
    chance = special.stdtrit(count - 1, 1 - _FALSE_ALARMS / len(factor)) / np.sqrt(count)
    if not shift > _PLAUSIBLE_SHIFT + chance:
        return ()
    return (
        f"The replicates' estimates centre {shift:.2g} standard errors from the full sample's, so "
        f"they seem to belong to another weight than {model.spec.sampling_weights!r}. Use the "
        "replicate weights that were published with it.",
    )
