"""Imputation models learned on some rows, for filling the gaps in others."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from logitree.data.table import Table
from logitree.data.variables import require_numbers
from logitree.imputation.chains import Chains, advance
from logitree.imputation.donors import Source
from logitree.imputation.features import Feature, read_values
from logitree.imputation.filled import Filled
from logitree.imputation.models import Target
from logitree.imputation.plan import Choices, Plan
from logitree.spec.arguments import positive_count


@dataclass(frozen=True)
class FittedImputer:
    """It holds the training columns, since imputed values are copied from them.

    `targets` pair each modelled column with a draw of each of its models.
    """

    plan: Plan
    training: pd.DataFrame
    targets: list[tuple[Target, list[Source]]]
    sweeps: int
    seed: int

    @classmethod
    def of(cls, table: Table, trees: object, sweeps: int, seed: int) -> FittedImputer:
        # A column that is complete here may have gaps later, so each gets a model.
        plan = Plan.of(table, Choices.of(table, None, None, trees), for_new_rows=True)
        sweeps = positive_count("iterations", sweeps)
        (start,) = Chains.start(plan, 1, np.random.default_rng(seed))
        chain = advance(plan, None, sweeps, start)
        names = [feature.name for feature in plan.modelled]
        targets = []
        if names:
            filled = chain.filled(plan)
            for place, feature in enumerate(plan.modelled):
                target = Target(plan, feature, names[place + 1 :])
                targets.append(
                    (target, [target.fit(m, filled, chain.memory) for m in target.models])
                )
        return cls(plan, table.snapshot(table.names).to_frame(), targets, sweeps, seed)

    def fill(self, frame: pd.DataFrame) -> pd.DataFrame:
        table = Table(frame)
        rng = np.random.default_rng(self.seed)
        values = {}
        unknown = {}
        gaps = {}
        donors = {}
        for name, feature in self.plan.features.items():
            if feature.column is None:
                continue
            gaps[name] = np.flatnonzero(table.series(name).isna())
            donors[name] = rng.choice(feature.observed, len(frame))
            if feature.is_modelled:
                seen = _as_in_training(table, feature)
                unknown[name] = np.isnan(seen)
                start = np.where(unknown[name], feature.values[donors[name]], seen)
                values[name] = start.astype(feature.values.dtype)[None]
        if values:
            filled = Filled(self.plan, values, unknown)
        for _ in range(self.sweeps if values else 0):
            filled.begin_sweep()
            for target, sources in self.targets:
                name = target.feature.name
                shares = target.shares(filled, gaps[name])
                for model, source, places in zip(target.models, sources, shares, strict=True):
                    if len(rows := gaps[name][places]):
                        drawn = model.draw(source, filled, rows, rng)[:, 0]
                        drawn = filled.within_thresholds(target.feature, rows, drawn)
                        filled.put(target.feature, rows, drawn)
                        donors[name][rows] = drawn[0]
        result = frame.copy()
        for name, rows in gaps.items():
            if len(rows):
                order = np.arange(len(frame))
                order[rows] = len(frame) + np.arange(len(rows))
                both = pd.concat([frame[name], self.training[name].iloc[donors[name][rows]]])
                result[name] = both.iloc[order].set_axis(frame.index)
        return result


def _as_in_training(table: Table, feature: Feature) -> np.ndarray:
    """A column's numbers or codes. A level that training never saw is NaN, and tells nothing."""
    known = feature.column
    assert known is not None
    column = read_values(table, feature.name)
    if not known.labels:
        return require_numbers(column, feature.name).values
    codes = column.recode(known.labels).values
    # Ranks count from one.
    return np.where(codes < 0, np.nan, codes + known.is_number)
