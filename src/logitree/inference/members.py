"""The trees of an ensemble, and how far they disagree."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from logitree.arrays import Floats
from logitree.inference.fitted import FittedModel
from logitree.inference.predict import long_table
from logitree.model.rows import NewRows
from logitree.model.rules.base import Context
from logitree.model.structure import Rows


def members(model: FittedModel) -> pd.DataFrame:
    weights = model.rule.as_mixture().weights
    trees: Any = model.spec.trees
    table = pd.DataFrame({"tree": [tree.to_list() for tree in trees], "weight": weights})
    return table.sort_values("weight", ascending=False, kind="stable")


def tree_sensitivity(model: FittedModel, new: NewRows) -> pd.DataFrame:
    rule = model.rule.as_mixture()

    def spread(rows: Rows) -> Floats:
        each = rule.by_tree(model.linear_predictors(rows), Context(rows.available))
        mean = np.tensordot(rule.weights, each, 1)
        return np.stack([mean, each.std(axis=0), each.min(axis=0), each.max(axis=0)])

    values = new.fill((4, len(rule.categories)), spread)
    return long_table(new, ("estimate", "sd", "lowest", "highest"), values)
