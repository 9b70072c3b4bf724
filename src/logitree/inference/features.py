"""What scikit-learn asks of a fit with no groups: log-probabilities, and its columns' sizes."""

from __future__ import annotations

from typing import Any

import numpy as np

from logitree.arrays import Floats
from logitree.data.conditioning import condition
from logitree.data.table import Table
from logitree.inference.by_draw import Compute
from logitree.inference.fitted import FittedModel
from logitree.inference.observed import Observed
from logitree.model.rows import NewRows, block_rows
from logitree.model.rules.base import Context
from logitree.model.structure import Rows
from logitree.parallel import thread_map


def log_probabilities(model: FittedModel, table: Table) -> Floats:
    """Categories by rows."""
    rule: Any = model.rule

    def logs(rows: Rows) -> Any:
        return rule.log_probabilities(model.linear_predictors(rows), Context(rows.available))

    return NewRows.read(model.structure, table).fill((len(rule.categories),), logs)


def predictions_at(
    model: FittedModel, x: Floats, intercepts: Floats, slopes: Floats, compute: Compute
) -> Floats:
    """A function of the linear predictors. `x` is the design's columns after the intercept."""

    def of_block(rows: slice) -> Floats:
        eta = slopes @ x[rows].T
        eta += intercepts[:, None]
        return compute(eta, Context(None))

    size = block_rows(x.shape[1] + model.rule.cost)
    if len(x) <= size:
        return of_block(slice(None))
    blocks = [slice(start, start + size) for start in range(0, len(x), size)]
    return np.hstack(thread_map(of_block, blocks, threaded=True, label="Computing"))


def spreads_by_column(model: FittedModel) -> dict[str, float]:
    """For an additive formula, the standard deviation of each column's part in a predictor.

    It is over the fitted rows, with their weights, and the root mean square over the predictors.
    """
    structure = model.structure
    encoding = structure.encoding
    observed = Observed.of(model)
    fitted = observed.new.complete
    moments, basis = condition(observed.new.encode(fitted).x, observed.weights[fitted], True)
    means = moments.means - basis.centres
    covariance = basis.gram / moments.total - np.outer(means, means)
    has_slopes = [role in ("linear", "score") for role in model.rule.roles]
    weights = structure.weights_on_columns(model.params)[:, has_slopes]
    spreads = {}
    for position, term in enumerate(encoding.terms[1:], start=1):
        at = np.flatnonzero(encoding.term_of_column == position)
        variances = (covariance[np.ix_(at, at)] @ weights[at] * weights[at]).sum(axis=0)
        (variable,) = term.variables
        spreads[encoding.variables[variable].name] = float(np.sqrt(max(variances.mean(), 0.0)))
    return spreads
