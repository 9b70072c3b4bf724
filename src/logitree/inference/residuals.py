"""Residuals, singly and in bins."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from logitree.arrays import Floats, Ints
from logitree.errors import SpecError, require_choice
from logitree.inference.cells import Cells, bins_of
from logitree.inference.fitted import FittedModel
from logitree.inference.observed import Observed
from logitree.model.rules.base import Context
from logitree.model.structure import Rows

KINDS = ("deviance", "pearson", "response", "working")


def residuals(observed: Observed, kind: str) -> pd.DataFrame | pd.Series[float]:
    """A row that was not fitted has none."""
    require_choice("kind", kind, KINDS)
    values = _residuals(observed, kind)
    index = observed.new.table.index
    if kind == "deviance":
        return pd.Series(values[0], index=index, name=observed.model.account.outcome)
    return observed.model.rule.labelled(values, index)


def _residuals(observed: Observed, kind: str) -> Floats:
    model = observed.model
    new = observed.new
    width = 1 if kind == "deviance" else len(model.rule.outputs)
    values = np.full((width, len(new.table)), np.nan)

    def store(positions: Ints) -> None:
        rows = new.encode(positions)
        outcomes = observed.response.outcomes(positions)
        with np.errstate(all="ignore"):  # A null model can have impossible means.
            found = _at_rows(model, rows, kind, outcomes)
        is_weighted = kind in ("deviance", "pearson")
        values[:, positions] = (
            found * np.sqrt(observed.weights[positions]) if is_weighted else found
        )

    new.map(store)
    return values


def _at_rows(model: FittedModel, rows: Rows, kind: str, outcomes: Floats) -> Floats:
    """For a sampled fit, posterior means; a deviance residual's square is that of its own."""
    if not model.sampled:
        return model.expected(rows, partial(model.rule.residuals, kind, outcomes=outcomes))

    def moments(eta: Floats, context: Context) -> Floats:
        found = model.rule.residuals(kind, eta, context, outcomes[:, None])
        return np.concatenate([found, found**2])

    means, squares = np.split(model.by_draw.mean(rows, moments), 2)
    return np.asarray(np.copysign(np.sqrt(squares), means) if kind == "deviance" else means)


def deviance(observed: Observed) -> float:
    """The sum of the squared deviance residuals."""
    if observed.model.uncertainty.imputations > 1:
        raise SpecError("A pool of imputations has no likelihood, and so no deviance.")
    return float(np.sum(_residuals(observed, "deviance")[:, observed.new.complete] ** 2))


def binned_residuals(observed: Observed, by: str | None, bins: int | None) -> pd.DataFrame:
    """Average response residuals in bins of a column, or of each output's own prediction.

    `band` is two standard errors of such an average, were the model true.
    """
    model = observed.model
    new = observed.new
    rows = new.complete
    weights = observed.weights
    gaps = _residuals(observed, "response")
    predicted = new.fill((len(gaps),), model.predictions)
    if model.rule.count_distribution is None:
        variances: Floats = gaps**2 * observed.response.frequencies
    else:
        variances = model.rule.count_variances(predicted)
    count = bins or int(np.clip(np.sqrt(observed.frequencies[rows].sum()), 2, 40))
    column = None if by is None else new.table.column(by)
    parts = []
    for output, label in enumerate(model.rule.outputs):
        along: Any = predicted[output] if column is None else column.values
        if column is None or column.is_number:
            cells = bins_of(along, observed.frequencies, rows[~np.isnan(along[rows])], count)
        else:
            cells = Cells.of(new.table, by, rows)
        membership = cells.membership(rows, weights[rows])
        totals = membership.sum(axis=1)
        squares = weights[rows] ** 2 / observed.frequencies[rows]
        spread = cells.membership(rows, squares) @ variances[output, rows]
        is_binned = cells.keys.shape[1] == 0
        part = {
            "category": label,
            "place": membership @ np.nan_to_num(along[rows]) / totals
            if is_binned
            else cells.keys[by],
            "residual": membership @ gaps[output, rows] / totals,
            "band": 2 * np.sqrt(spread) / totals,
        }
        parts.append(pd.DataFrame(part))
    return pd.concat(parts, ignore_index=True)
