"""Rubin's rules: one fitted model from the fits to several completed data sets."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse as sp

from logitree.arrays import Ints
from logitree.data.table import Snapshot, Table
from logitree.errors import SpecError
from logitree.inference.estimand import CovarianceFactor, Factors
from logitree.inference.fitted import FittedModel
from logitree.inference.uncertainty import EstimatedVariance, RubinsRules
from logitree.model.account import Account
from logitree.model.structure import Structure

_ONE_MODEL = "lt.nested, lt.bayesglm, lt.polr, lt.bayespolr or lt.multinom"


def pool_models(models: Sequence[FittedModel]) -> FittedModel:
    if len(models) < 2 or not all(isinstance(m, FittedModel) and m.is_one_model for m in models):
        raise SpecError(f"pool needs two or more fits, of {_ONE_MODEL}.")
    if any(model.sampled for model in models):
        raise SpecError("Pool the fits first, and then call sample(), which mixes their draws.")
    first = models[0]
    count = len(models)
    for number, model in enumerate(models[1:], 2):
        if difference := _difference(first, model):
            raise SpecError(
                f"Fits 1 and {number} cannot be pooled: they have different {difference}. "
                "The .fit() method of lt.impute's result fits every data set alike."
            )
    merged = _with_every_group(models)
    account = pooled_account(models)
    estimates = np.zeros((merged.size, count))
    within = list[CovarianceFactor]()
    for_tests = list[CovarianceFactor]()
    estimated: dict[str, list[EstimatedVariance]] = defaultdict(list)
    for position, model in enumerate(models):
        places = places_in(model.structure, merged)
        estimates[places, position] = model.params
        within += [
            *_share_of(model.uncertainty.factors, places, count),
            *_unseen(model, merged, count),
        ]
        for_tests += _share_of(model.uncertainty.for_joint_tests, places, count)
        for name, part in model.uncertainty.estimated_variances.items():
            estimated[name].append(replace(part, factors=_share_of(part.factors, places, count)))
    mean = estimates.mean(axis=1)
    # A subpopulation that is itself imputed can reach more clusters in one data set than another.
    fewest = min((model.uncertainty for model in models), key=lambda each: each.df)
    df = fewest.df
    between = (estimates - mean[:, None]) * math.sqrt((1 + 1 / count) / (count - 1))
    uncertainty = RubinsRules(
        factors=tuple(within),
        df=df if math.isfinite(df) else max(account.nobs - first.account.parameters, 1),
        clusters=fewest.clusters,
        design_df=fewest.design_df,
        for_joint_tests=tuple(for_tests),
        estimated_variances={
            name: EstimatedVariance(
                sum((p.factors for p in parts), ()), float(np.mean([p.df for p in parts]))
            )
            for name, parts in estimated.items()
        },
        between=CovarianceFactor(np.arange(len(mean)), between),
        count=count,
    )
    dispersion = float(np.mean([model.rule.dispersion for model in models]))
    return FittedModel(
        spec=first.spec,
        structure=replace(merged, rule=merged.rule.with_dispersion(dispersion)),
        params=mean,
        uncertainty=uncertainty,
        account=account,
        training=_stacked_rows(models),
    )


def _difference(one: FittedModel, other: FittedModel) -> str | None:
    def parts(model: FittedModel) -> dict[str, object]:
        structure = model.structure
        encoding = model.structure.encoding
        return {
            "models": model.spec.model,
            "trees": model.spec.tree,
            "links or categories": (model.rule.with_dispersion(1.0).stages, model.rule.categories),
            "outcomes": model.account.outcome,
            "terms": (
                structure.labels,
                [(term.columns.tolist(), term.blocks.tolist()) for term in structure.groups],
                [predictor.offsets.tolist() for predictor in structure.predictors],
            ),
            "baseline levels, knots or centres": [
                (v.expression, v.levels) for v in encoding.variables
            ],
            "groups": encoding.groupings,
        }

    for (name, ours), theirs in zip(parts(one).items(), parts(other).values(), strict=True):
        if ours != theirs:
            return name
    # These have been compared by what they lead to, however they were spelt.
    compared = ("link", "method", "family", "variance", "stage_formulas")
    options = [name for name in one.spec.differences(other.spec) if name not in compared]
    return ", ".join(f"{name}=" for name in options) or None


def pooled_account(models: Sequence[FittedModel]) -> Account:
    nobs = float(np.mean([model.account.nobs for model in models]))
    stages = tuple(
        replace(
            same[0],
            loglik=math.nan,
            counts=tuple(np.mean([stage.counts for stage in same], axis=0).tolist()),
            notes=tuple(dict.fromkeys(note for stage in same for note in stage.notes)),
            remarks=tuple(dict.fromkeys(remark for stage in same for remark in stage.remarks)),
        )
        for same in zip(*(model.account.stages for model in models), strict=True)
    )
    nobs = int(nobs) if nobs.is_integer() else nobs
    return replace(models[0].account, stages=stages, nobs=nobs, loglik=math.nan)


def _stacked_rows(models: Sequence[FittedModel]) -> Snapshot | str:
    snapshots = [model.training for model in models if isinstance(model.training, Snapshot)]
    if len(snapshots) < len(models):
        return "unknown: the fits were saved without their rows"

    def stacked(frames: list[pd.DataFrame]) -> pd.DataFrame:
        return pd.concat(frames, keys=range(1, len(models) + 1), names=["imputation"])

    rows = Table(stacked([each.to_frame() for each in snapshots])).snapshot(
        models[0].account.columns
    )
    others = [each.others for each in snapshots if each.others is not None]
    if len(others) == len(models) and all(
        each.columns.equals(others[0].columns) for each in others
    ):
        return replace(rows, others=stacked(others))
    return rows


def _share_of(factors: Factors, places: Ints, count: int) -> tuple[CovarianceFactor, ...]:
    """One fit's share in the average of `count` covariances."""
    return tuple(CovarianceFactor(places[f.params], f.source * count**-0.5) for f in factors)


def _with_every_group(models: Sequence[FittedModel]) -> Structure:
    """A structure with an effect for each group that reached a stage in any of the data sets."""
    first = models[0].structure
    terms = []
    size = len(first.labels)
    for position, term in enumerate(first.groups):
        reached = np.any([model.structure.groups[position].slots >= 0 for model in models], axis=0)
        width = len(term.columns)
        count = term.root.size + width * int(reached.sum())
        root, effects = np.split(size + np.arange(count), [term.root.size])
        slots = np.where(reached, np.cumsum(reached) - 1, -1)
        terms.append(
            replace(
                term, root=root.reshape(width, -1), effects=effects.reshape(width, -1), slots=slots
            )
        )
        size += count
    return replace(first, groups=tuple(terms))


def places_in(structure: Structure, merged: Structure) -> Ints:
    places = np.arange(structure.size)
    for term, joint in zip(structure.groups, merged.groups, strict=True):
        places[term.root] = joint.root
        places[term.effects] = joint.effects[:, joint.slots[term.slots >= 0]]
    return places


def _unseen(model: FittedModel, merged: Structure, count: int) -> Iterator[CovarianceFactor]:
    """Where one fit has no effect for a group, it knows only how groups vary."""
    for term, joint in zip(model.structure.groups, merged.groups, strict=True):
        if len(unseen := joint.slots[(joint.slots >= 0) & (term.slots < 0)]):
            root = model.params[term.root] / math.sqrt(count)
            matrix = sp.csr_array(sp.kron(root, sp.eye_array(len(unseen))))
            yield CovarianceFactor(joint.effects[:, unseen].ravel(), matrix)
