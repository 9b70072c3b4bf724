"""Frequency weights, sampling weights and clusters, from the columns that a call names."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.data.grouping import group_labels
from logitree.data.table import Table


def row_weights(table: Table, arguments: Mapping[str, Any]) -> Floats:
    """Frequency weights: 0 where a sampling weight is, NaN where that or a cluster is missing."""
    name = arguments.get("weights")
    weights = table.amounts(name, "Weights") if name else np.ones(len(table))
    if name := arguments.get("sampling_weights"):
        weights = weights * np.sign(table.amounts(name, "Sampling weights"))
    if name := arguments.get("cluster"):
        weights = np.where(group_labels(table, name).missing(), np.nan, weights)
    return weights


def sampling_factors(
    table: Table, arguments: Mapping[str, Any], observations: Floats, rows: Ints
) -> Floats | None:
    """The sampling weights, scaled to average one over the observations in `rows`."""
    if not (name := arguments.get("sampling_weights")):
        return None
    given = table.amounts(name, "Sampling weights")
    return given * float(observations[rows].sum() / (observations[rows] @ given[rows]))
