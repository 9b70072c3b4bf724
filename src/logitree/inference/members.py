"""The trees of an ensemble, and how far they disagree."""

from __future__ import annotations

import numpy as np
import pandas as pd

from logitree.arrays import Floats
from logitree.errors import SpecError
from logitree.inference.predict import long_table, outputs
from logitree.inference.rows import NewRows
from logitree.model.account import Account
from logitree.model.combinations import MixtureRule
from logitree.model.record import Record, Rows


def _mixture(record: Record) -> MixtureRule:
    if not isinstance(record.rule, MixtureRule):
        raise SpecError("This is for lt.ensemble, which fits several trees.")
    return record.rule


def members(record: Record, account: Account) -> pd.DataFrame:
    weights = _mixture(record).weights
    trees = [tree.to_list() for tree in account.call.arguments["trees"]]
    return pd.DataFrame({"tree": trees, "weight": weights}).sort_values(
        "weight", ascending=False, kind="stable"
    )


def tree_sensitivity(new: NewRows) -> pd.DataFrame:
    record, rule = new.record, _mixture(new.record)

    def spread(rows: Rows) -> Floats:
        each = rule.by_tree(record.eta(rows), record.context(rows))
        return np.stack(
            [
                np.tensordot(rule.weights, each, 1),
                each.std(axis=0),
                each.min(axis=0),
                each.max(axis=0),
            ]
        )

    values = new.fill((4, len(rule.categories)), spread)
    return long_table(new, outputs(rule), ("estimate", "sd", "lowest", "highest"), values)
