"""Raw counts and fractions in each cell, beside the model's average there."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from logitree.arrays import Floats, Ints
from logitree.errors import DataError, SpecError
from logitree.inference.cells import Cells
from logitree.inference.observed import Observed
from logitree.inference.predict import critical_value, outputs
from logitree.model.rules import MeanRule


def proportions(observed: Observed, by: Any, level: float) -> pd.DataFrame:
    """Intervals are Wilson's, on Kish's effective size where there are sampling weights."""
    new, rule = observed.new, observed.new.record.rule
    if isinstance(rule, MeanRule) and not rule.family.is_binomial:
        raise SpecError(f"A {rule.family.name} outcome has no proportions.")
    cells, labels, weights = Cells.of(new.table, by, new.complete), outputs(rule), observed.weights
    if not len(cells):
        raise DataError("by= is missing in every fitted row.")

    def block(positions: Ints) -> tuple[Floats, ...]:
        plain, weighted = (
            cells.membership(positions, own[positions]) for own in (observed.frequencies, weights)
        )
        outcomes, ones = observed.outcomes(positions).T, np.ones((len(positions), 1))
        factors = ones if observed.factors is None else observed.factors[positions, None]
        predicted = new.record.predict(new.encode(positions)).T
        return (
            plain @ outcomes,
            plain @ ones,
            *(weighted @ own for own in (outcomes, predicted, ones, factors)),
        )

    count, rows, chosen, expected, total, squares = new.total(block, len(labels))
    share, size, z = chosen / total, total**2 / squares, critical_value(level)
    error = np.sqrt(share * np.maximum(1 - share, 0) / size)
    middle, half = share + z**2 / (2 * size), z * np.sqrt(error**2 + (z / (2 * size)) ** 2)
    columns = {
        "count": count,
        "total": rows + 0 * count,
        "estimate": share,
        "std_error": error,
        "conf_low": ((middle - half) / (1 + z**2 / size)).clip(0, share),
        "conf_high": ((middle + half) / (1 + z**2 / size)).clip(share, 1),
        "model": expected / total,
    }
    table = pd.DataFrame(
        {"category": list(labels) * len(cells)} | {k: v.ravel() for k, v in columns.items()}
    )
    return cells.labelled(table)
