"""Posterior means of predictions, by quadrature over each row's linear predictors."""

from __future__ import annotations

import numpy as np

from logitree.arrays import Floats
from logitree.inference.rows import NewRows
from logitree.inference.spread import Spread
from logitree.model.quadrature import normal_nodes
from logitree.model.record import Record, Rows
from logitree.model.rules import Context, MeanRule, TreeRule


def average_predictions(new: NewRows, width: int) -> Floats:
    record, spread = new.record, Spread(new.record)
    nodes = max(normal_nodes(len(group))[0].shape[1] for group in spread.sets)
    return new.fill(
        (width,),
        lambda rows: _average(record, spread, rows),
        max(
            spread.cost,
            nodes
            * (4 if isinstance(record.rule, TreeRule) else getattr(record.rule, "cost", 4) // 8),
        ),
    )


def _average(record: Record, spread: Spread, rows: Rows) -> Floats:
    rule, eta = record.rule, record.eta(rows)
    covariances = spread.covariances(rows, with_unknown_groups=True)
    if isinstance(rule, MeanRule):
        return rule.predict(eta, Context(spread=np.sqrt(covariances[0][0])))
    # Independent groups of stages are independent factors of every probability.
    result = np.ones((len(rule.categories), len(rows.x)))
    for group, covariance in zip(spread.sets, covariances, strict=True):
        nodes, weights = normal_nodes(len(group))
        values, vectors = np.linalg.eigh(covariance.transpose(2, 0, 1))
        # The symmetric root varies smoothly from row to row, and exists even when singular.
        root = (vectors * np.sqrt(np.maximum(values, 0))[:, None]) @ vectors.transpose(0, 2, 1)
        varied = eta[group][:, None] + (root @ nodes).transpose(1, 2, 0)
        if not isinstance(rule, TreeRule):
            return np.asarray(
                weights
                @ rule.predict(
                    varied, Context(None if rows.available is None else rows.available[:, None])
                )
            )
        result *= _group_factor(rule, dict(zip(group.tolist(), varied, strict=True)), weights, rows)
    return result


def _group_factor(rule: TreeRule, eta: dict[int, Floats], weights: Floats, rows: Rows) -> Floats:
    """The mean, for each category, of the product of its branches among some stages."""
    context = Context(None if rows.available is None else rows.available[:, None])
    paths: list[tuple[int, ...]] = [()] * len(rule.categories)
    logs: dict[tuple[int, ...], Floats | float] = {(): 0.0}
    for position, (stage, span) in enumerate(zip(rule.stages, rule.spans, strict=True)):
        if span.start not in eta:
            continue
        own = np.stack([eta[predictor] for predictor in range(span.start, span.stop)])
        reached = paths[stage.branches[0][0]]
        for number, log in enumerate(rule.log_branches(position, own, context)):
            path = (*reached, position, number)
            logs[path] = logs[reached] + log
            for category in stage.branches[number]:
                paths[category] = path
    means = {
        path: weights @ np.exp(logs[path]) if path else np.ones(len(rows.x)) for path in set(paths)
    }
    return np.stack([means[path] for path in paths])
