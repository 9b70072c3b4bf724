"""Chains of sweeps through the incomplete columns, run in batches."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.imputation.analysis import Analysis
from logitree.imputation.compatible import Compatible, CompatibleTarget
from logitree.imputation.covariates import CovariateTarget, FactorTarget
from logitree.imputation.features import Feature
from logitree.imputation.filled import Filled
from logitree.imputation.models import Memory, Target
from logitree.imputation.outcomes import OutcomeTarget
from logitree.imputation.plan import Plan
from logitree.parallel import check_cancelled, single_threaded_blas

# Beyond this many cells in all its chains, a batch saves no more of NumPy's overhead.
_BATCH_CELLS = 200_000
_MOST_CHAINS = 25


@dataclass
class Chains:
    """A batch of chains, with all that it needs to go on.

    Attributes:
        donors: By column, chains by gaps.
        traces: By column and sweep, chains by statistics.
    """

    count: int
    memory: Memory
    donors: dict[str, Ints]
    traces: dict[str, list[Floats]] = field(default_factory=dict)

    @classmethod
    def start(cls, plan: Plan, count: int, rng: np.random.Generator) -> list[Chains]:
        """Batches whose sizes depend only on the data, with each gap filled at random."""
        size = int(
            np.clip(_BATCH_CELLS // (plan.rows * (len(plan.modelled) or 1)), 1, _MOST_CHAINS)
        )
        sizes = [min(size, count - first) for first in range(0, count, size)]
        constants = [f for f in plan.features.values() if f.column and not f.is_modelled]
        batches = []
        for chains, batch_rng in zip(sizes, rng.spawn(len(sizes)), strict=True):
            donors = {f.name: np.full((chains, len(f.gaps)), f.observed[0]) for f in constants}
            for feature in plan.incomplete:
                donors[feature.name] = batch_rng.choice(
                    feature.observed, (chains, len(feature.gaps))
                )
            batches.append(cls(chains, Memory(batch_rng), donors))
        return batches

    def one_by_one(self, plan: Plan) -> list[Chains]:
        """Each chain by itself, with its values but nothing else of its past.

        A tail value that this plan does not have is replaced, until the next sweep.
        """
        donors = {}
        for name, each in self.donors.items():
            feature = plan.features[name]
            if name in plan.groups:
                continue
            donors[name] = np.where(each < len(feature.values), each, feature.observed[0])
        return [
            Chains(1, Memory(rng), {name: each[[chain]] for name, each in donors.items()})
            for chain, rng in enumerate(copy.deepcopy(self.memory.rng).spawn(self.count))
        ]

    def sources(self, feature: Feature) -> Ints:
        """Chains by rows: the row that each one's value comes from."""
        rows = np.tile(np.arange(len(feature.missing)), (self.count, 1))
        if feature.name in self.donors:
            rows[:, feature.gaps] = self.donors[feature.name]
        return rows

    def filled(self, plan: Plan) -> Filled:
        values = {feature.name: feature.values[self.sources(feature)] for feature in plan.modelled}
        return Filled(plan, values, {feature.name: feature.missing for feature in plan.modelled})


def advance(plan: Plan, analysis: Analysis | None, sweeps: int, before: Chains) -> Chains:
    """The batch after more sweeps. Under an `analysis`, it must be of one chain."""
    chains = copy.deepcopy(before)
    if not plan.incomplete:
        return chains
    filled = chains.filled(plan)
    compatible = None
    if analysis is not None:
        sources = {feature.name: chains.sources(feature)[0] for feature in analysis.drawn}
        compatible = Compatible(plan, analysis, sources)
    targets = _targets(plan, compatible)
    with single_threaded_blas:
        for _ in range(sweeps):
            filled.begin_sweep()
            if compatible:
                compatible.draw_model(chains.memory)
            for target in targets:
                check_cancelled()
                feature = target.feature
                units = target.units
                by_unit = np.tile(units.leaders, (chains.count, 1))
                by_unit[:, units.unknown] = target.visit(filled, chains.memory)
                donors = by_unit[:, units.of_row[feature.gaps]]
                donors = filled.within_thresholds(feature, feature.gaps, donors)
                filled.put(feature, feature.gaps, donors)
                chains.donors[feature.name] = donors
                chains.traces.setdefault(feature.name, []).append(_statistics(feature, donors))
                if compatible and feature.name in compatible.sources:
                    compatible.sources[feature.name][feature.gaps] = donors[0]
    return chains


def _targets(plan: Plan, compatible: Compatible | None) -> list[Target | CompatibleTarget]:
    # An outcome that the analysis was fitted without must be drawn before anything depends on it.
    first = compatible.outcome if compatible else []
    order = [*first, *(feature for feature in plan.incomplete if feature not in first)]
    return [
        _compatible_target(compatible, feature)
        if compatible and feature.name in compatible.sources
        else Target(plan, feature, {later.name for later in order[place + 1 :]})
        for place, feature in enumerate(order)
    ]


def _compatible_target(chain: Compatible, feature: Feature) -> CompatibleTarget:
    if feature in chain.outcome:
        return OutcomeTarget(chain, feature)
    if feature.splits and not feature.grouping and len(chain.auxiliary[feature.name]):
        return FactorTarget(chain, feature)
    return CovariateTarget(chain, feature)


def _statistics(feature: Feature, donors: Ints) -> Floats:
    """The imputed values' mean and standard deviation, or each category's share of them."""
    values = feature.values[donors]
    if feature.leaves is None:
        return np.stack([values.mean(axis=1), values.std(axis=1)], axis=1)
    count = feature.state_count
    cells = values + count * np.arange(len(values))[:, None]
    totals = np.bincount(cells.ravel(), minlength=count * len(values))
    return totals.reshape(-1, count) / len(feature.gaps)
