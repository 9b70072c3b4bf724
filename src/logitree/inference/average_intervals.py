"""Intervals for averages, which keep within their bounds and allow for groups that are new."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from logitree.arrays import Floats, Ints
from logitree.inference.averager import Averages
from logitree.inference.draws import DrawnSummary, Draws
from logitree.inference.fitted import FittedModel
from logitree.inference.new_groups import POINTS, POINTS_ALONE
from logitree.inference.uncertainty import critical_value

_LINES_AT_ONCE = 2_000


def interval_table(
    model: FittedModel,
    averages: Averages,
    keys: dict[str, Any],
    level: float,
    bounds: Floats | None = None,
) -> pd.DataFrame:
    """Wald intervals, on a scale that has no `bounds`: a lowest and highest value for each line.

    New groups' effects can be large, so their part is not linearised. A line that has any takes
    its limits from their equally likely values, each with some of the parameters' own noise.
    """
    if isinstance(model.uncertainty, Draws):
        draws = averages.value[:, None] + averages.departures
        estimate = None if model.by_draw.needs_medians else averages.value
        return DrawnSummary.of(draws, estimate).table(keys, level)
    among_groups = np.zeros(len(averages.value))
    names = [grouping.name for grouping in model.structure.encoding.groupings]
    parts: Floats = np.zeros((len(names), len(among_groups)))
    for lines, departures in _with_new_groups(averages):
        among_groups[lines] = departures[:, :POINTS].var(axis=1)
        alone = departures[:, POINTS:].reshape(len(lines), -1, POINTS_ALONE).var(axis=2).T + 1e-300
        parts[:, lines] = among_groups[lines] * (alone / alone.sum(axis=0))
    by_grouping = dict(zip(names, parts, strict=True)) if among_groups.any() else None
    summary = model.uncertainty.summarise(averages, by_grouping)
    table = summary.table(keys, level)
    if bounds is None and not among_groups.any():
        return table
    if bounds is None:
        bounds = np.tile([-np.inf, np.inf], (len(table), 1))

    value = averages.value[:, None]
    scale = _Scale(value, bounds)
    limits = scale.back(scale.forth(value) + scale.slope * np.outer(summary.margin(level), (-1, 1)))
    own_error = np.sqrt(np.maximum(summary.std_error**2 - among_groups, 0))[:, None]
    stretch = np.broadcast_to(critical_value(level, summary.df) / critical_value(level), len(table))
    for lines, departures in _with_new_groups(averages):
        scale = _Scale(value[lines], bounds[lines])
        points = scale.forth(value[lines] + np.sort(departures[:, :POINTS], axis=1))
        points += scale.slope * own_error[lines] * _spread_normals()
        low, middle, high = np.quantile(
            points, [(1 - level) / 2, 0.5, (1 + level) / 2], axis=1, method="hazen"
        )
        ends = middle + stretch[lines] * np.array([low - middle, high - middle])
        limits[lines] = scale.back(ends.T)
    return table.assign(
        conf_low=np.minimum(limits[:, 0], averages.value),
        conf_high=np.maximum(limits[:, 1], averages.value),
    )


def _with_new_groups(averages: Averages) -> Iterator[tuple[Ints, Floats]]:
    """Blocks of the lines that new groups move, with their departures."""
    moved = np.flatnonzero(np.diff(averages.departures.indptr))
    for start in range(0, len(moved), _LINES_AT_ONCE):
        lines = moved[start : start + _LINES_AT_ONCE]
        yield lines, averages.departures[lines].toarray()


@cache
def _spread_normals() -> Floats:
    """Normal scores in van der Corput's order, so that each run of them covers the whole range."""
    bits = (POINTS - 1).bit_length()
    ranks = np.array([int(f"{place:0{bits}b}"[::-1], 2) for place in range(POINTS)])
    scores = special.ndtri((ranks + 0.5) / POINTS)
    return np.asarray(scores / scores.std())


class _Scale:
    """For each line, the logit between two bounds, the log above one, or else the value itself.

    `value` is a column, and `slope` is the scale's there.
    """

    def __init__(self, value: Floats, bounds: Floats) -> None:
        self.bounds = bounds[:, :1], bounds[:, 1:]
        low, high = self.bounds
        self.has_floor = np.isfinite(low) & (low < value) & (value < high)
        self.has_both = self.has_floor & np.isfinite(high)
        self.low = np.where(self.has_floor, low, 0.0)
        self.width = np.where(self.has_both, high - self.low, 1.0)
        share = self._share(value)
        rate = np.where(self.has_both, share * (1 - share), share) * self.width
        self.slope = 1 / np.where(self.has_floor, rate, 1.0)

    def _share(self, values: Floats) -> Floats:
        ceiling = np.where(self.has_both, 1 - 1e-16, np.inf)
        return np.clip((values - self.low) / self.width, 1e-150, ceiling)

    def forth(self, values: Floats) -> Floats:
        share = self._share(values)
        logs = np.log(share) - np.log1p(-share * self.has_both)
        return np.where(self.has_floor, logs, values)

    def back(self, values: Floats) -> Floats:
        shares = np.where(self.has_both, special.expit(values), np.exp(np.minimum(values, 700)))
        return np.where(self.has_floor, self.low + self.width * shares, values).clip(*self.bounds)
