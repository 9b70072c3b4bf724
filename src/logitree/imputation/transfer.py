"""Imputation models learned on some rows, for filling the gaps in others."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from logitree.data.table import Table
from logitree.data.variables import require_numbers
from logitree.imputation.chain import Chain, advance
from logitree.imputation.models import Categories, Matches, Target
from logitree.imputation.plan import Plan, read_values
from logitree.spec.arguments import positive_count


@dataclass(frozen=True)
class FittedImputer:
    """It holds the training columns, since imputed values are copied from them."""

    plan: Plan
    training: pd.DataFrame
    models: dict[str, Categories | Matches]
    sweeps: int
    seed: int

    @classmethod
    def of(cls, table: Table, trees: object, sweeps: int, seed: int) -> FittedImputer:
        plan = Plan.of(table, None, None, trees)
        sweeps = positive_count("iterations", sweeps)
        chain = advance(plan, sweeps, Chain.start(plan, np.random.SeedSequence(seed)))
        # A column that is complete here may have gaps later, so each gets a model.
        design = chain.design(plan)
        models = {
            feature.name: Target(plan, feature).draw(design, chain.rng)
            for feature in plan.features
            if feature.columns
        }
        return cls(plan, table.snapshot(table.names).to_frame(), models, sweeps, seed)

    def fill(self, frame: pd.DataFrame) -> pd.DataFrame:
        table = Table(frame)
        rng = np.random.default_rng(self.seed)
        values = {}
        gaps = {}
        donors = {}
        features = [feature for feature in self.plan.features if feature.column is not None]
        for feature in features:
            name = feature.name
            known = feature.column
            assert known is not None
            column = read_values(table, name)
            gaps[name] = np.flatnonzero(column.missing())
            # A level that training never saw is left as it is, and tells the models nothing.
            column = (
                require_numbers(column, name)
                if known.is_number and feature.columns
                else column.recode(known.labels)
            )
            unknown = column.missing()
            values[name] = column.values.astype(known.values.dtype)
            sources = rng.choice(np.flatnonzero(~feature.missing), len(frame))
            values[name][unknown] = known.values[sources[unknown]]
            donors[name] = sources[gaps[name]]
        design = self.plan.design(values, len(frame))
        for _ in range(self.sweeps):
            for feature in features:
                if feature.columns and feature.column and len(rows := gaps[feature.name]):
                    donors[feature.name] = self.models[feature.name].donors(
                        design.take(rows, axis=1), {}, rng
                    )
                    design[feature.columns, rows] = feature.encode(
                        feature.column.values[donors[feature.name]]
                    )
        filled = frame.copy()
        for name, rows in gaps.items():
            if len(rows):
                order = np.arange(len(frame))
                order[rows] = len(frame) + np.arange(len(rows))
                both = pd.concat([frame[name], self.training[name].iloc[donors[name]]])
                filled[name] = both.iloc[order].set_axis(frame.index)
        return filled
