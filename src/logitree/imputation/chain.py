"""One chain of sweeps through the incomplete columns."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.estimate.result import Estimate
from logitree.imputation.models import Target
from logitree.imputation.plan import Feature, Plan
from logitree.parallel import single_threaded_blas


@dataclass
class Chain:
    """All that is needed to go on. `donors` and `traces` are by column."""

    rng: np.random.Generator
    donors: dict[str, Ints] = field(default_factory=dict)
    warm: dict[str, list[Estimate]] = field(default_factory=dict)
    traces: dict[str, list[Floats]] = field(default_factory=dict)

    @classmethod
    def start(cls, plan: Plan, seed: np.random.SeedSequence) -> Chain:
        chain = cls(np.random.default_rng(seed))
        for feature in plan.features:
            if feature.column is not None:
                chain.donors[feature.name] = chain.rng.choice(
                    np.flatnonzero(~feature.missing), feature.missing.sum()
                )
        return chain

    def sources(self, feature: Feature) -> Ints:
        """For every row, the row that its value comes from."""
        rows = np.arange(len(feature.missing))
        if feature.name in self.donors:
            rows[feature.missing] = self.donors[feature.name]
        return rows

    def design(self, plan: Plan) -> Floats:
        values = {
            f.name: f.column.values[self.sources(f)] for f in plan.features if f.column is not None
        }
        return plan.design(values, len(plan.features[0].missing))


def advance(plan: Plan, sweeps: int, before: Chain) -> Chain:
    chain = copy.deepcopy(before)
    design = chain.design(plan)
    targets = [
        Target(plan, feature)
        for feature in plan.features
        if feature.columns and feature.missing.any()
    ]
    gaps = [np.flatnonzero(target.feature.missing) for target in targets]
    with single_threaded_blas:
        for _ in range(sweeps):
            for target, rows in zip(targets, gaps, strict=True):
                feature = target.feature
                name = target.feature.name
                assert feature.column is not None
                target.warm = chain.warm.get(name, [])
                groups = {grouping: codes[rows] for grouping, codes in plan.groups.items()}
                donors = target.draw(design, chain.rng).donors(
                    design.take(rows, axis=1), groups, chain.rng
                )
                values = feature.column.values[donors]
                design[feature.columns, rows] = feature.encode(values)
                chain.donors[name] = donors
                chain.warm[name] = target.warm
                chain.traces.setdefault(name, []).append(_statistics(feature, values))
    return chain


def _statistics(feature: Feature, values: Floats | Ints) -> Floats:
    """The imputed values' mean and standard deviation, or each category's share of them."""
    assert feature.column is not None
    if feature.column.is_number:
        return np.array([values.mean(), values.std()])
    return np.bincount(values.astype(np.intp), minlength=len(feature.column.labels)) / len(values)
