"""A fit's errors under its survey design: by linearisation, or from replicate weights."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from logitree.arrays import Floats
from logitree.data.replicate_weights import ReplicateWeights
from logitree.data.sample_design import SampleDesign
from logitree.errors import DesignWarning, warn
from logitree.estimate.replication import Fitter, replicate_estimates
from logitree.inference.cluster_level import cluster_level_variances
from logitree.inference.fitted import FittedModel
from logitree.inference.observed import Observed
from logitree.inference.sandwich import linearised_meat, model_factor, sandwich
from logitree.inference.uncertainty import Uncertainty
from logitree.spec.spec import Spec

_FEW_CLUSTERS = 8


def with_design_errors(model: FittedModel, prior_share: Floats, fit: Fitter) -> FittedModel:
    """`prior_share` is the priors' precision, in the coordinates that the model's factors whiten.

    `fit` fits a replicate afresh. Doubts about the design become warnings, and remarks.
    """
    if not model.structure.size:
        return model
    by_design = partial(_replicated, fit=fit) if model.spec.replicates else _linearised
    uncertainty, doubts = by_design(Observed.of(model), model_factor(model), prior_share)
    for doubt in doubts:
        warn(doubt, DesignWarning)
    first, *others = model.account.stages
    stages = (replace(first, remarks=first.remarks + doubts), *others)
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
        return uncertainty, ()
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
    return sandwich(factor, meat, prior_share, df, few_units=True), weights.doubts()
