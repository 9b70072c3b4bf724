"""Answers that the data show to stop at a number's threshold, as if only adults were asked."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from logitree.arrays import Bools, Floats, Ints
from logitree.imputation.features import MATCHING, MOST_LEAVES, Feature
from logitree.imputation.impossible import Rule, has_spike

# Some states stop at a threshold if none lies beyond it, and the rows on its two sides would be
# so unlike with less than this chance. Only the nearest count, so a state that fades has none.
_CHANCE = 1e-7
# Fewer rows on a side could not show that.
_FEWEST_ROWS = 13
_NEAREST_ROWS = 50


@dataclass(frozen=True)
class Threshold:
    """For each state of a `column`, the `lowest` and `highest` values of a `number`."""

    column: str
    number: str
    lowest: Floats
    highest: Floats

    def allows(self, values: Floats) -> Bools:
        """Whether each state, along a new last axis, can go with these values."""
        return (values[..., None] >= self.lowest) & (values[..., None] <= self.highest)


def find_thresholds(
    features: Sequence[Feature], rules: Mapping[str, list[Rule]]
) -> list[Threshold]:
    """Those between columns that vary by row, and that have no rule about zero already."""
    features = [feature for feature in features if not feature.grouping]
    states = {
        feature: np.where(
            feature.missing, -1, feature.states(feature.values[: len(feature.missing)])
        )
        for feature in features
        if feature.state_count <= MOST_LEAVES and (feature.method != MATCHING or has_spike(feature))
    }
    found = []
    for number in features:
        if number.method != MATCHING:
            continue
        ruled = {number.name, *(rule.other for rule in rules.get(number.name, ()))}
        order = number.observed[np.argsort(number.values[number.observed])]
        ranked = number.values[order]
        for column, by_row in states.items():
            if column.name in ruled:
                continue
            in_order = by_row[order]
            values = ranked[in_order >= 0]
            in_order = in_order[in_order >= 0]
            lowest = _lowest(values, in_order, column.state_count)
            highest = -_lowest(-values[::-1], in_order[::-1], column.state_count)
            if np.isfinite([lowest, highest]).any():
                found.append(Threshold(column.name, number.name, lowest, highest))
    return found


def _lowest(values: Floats, states: Ints, count: int) -> Floats:
    """Each state's threshold among some sorted values, or minus infinity."""
    lowest = np.full(count, -np.inf)
    first = np.full(count, len(values))
    np.minimum.at(first, states, np.arange(len(values)))
    is_seen = first < len(values)
    first[is_seen] = np.searchsorted(values, values[first[is_seen]])
    last_edge = 0
    for edge in np.unique(first[is_seen & (first >= _FEWEST_ROWS)]):
        width = min(edge - last_edge, _NEAREST_ROWS, len(values) - edge)
        end = np.searchsorted(values, values[edge + width - 1], "right")
        is_later = is_seen & (first >= edge)
        inside = round(width * is_later[states[edge:end]].mean())
        if math.comb(width, inside) / math.comb(2 * width, inside) < _CHANCE:
            lowest[is_later] = values[edge]
            last_edge = edge
    return lowest
