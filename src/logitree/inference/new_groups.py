"""Equally likely effects for named groups that a fit has not seen.

All the rows of such a group share its effects, so they do not average out within it.
"""

from __future__ import annotations

import json
import zlib
from dataclasses import dataclass

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.data.grouping import group_labels
from logitree.model.quadrature import normal_nodes
from logitree.model.rows import NewRows
from logitree.model.structure import Rows
from logitree.spec.labels import spell

POINTS = 512
# So many of them, with one grouping's effects alone, tell roughly its share of the variance.
POINTS_ALONE = 64


@dataclass(frozen=True)
class NewGroups:
    """Every group takes the same quasi-random points, in an order of its own.

    Its label sets that order. So groups are independent, a group has the same effects in every
    average, and no result depends on a seed or on the order of the rows.

    Attributes:
        positions: The rows that are in some new group.
        effects: For each group term, its effects by points.
        groups: For each grouping, its new groups' codes.
        orders: For each grouping, those groups by points.
    """

    new: NewRows
    positions: Ints
    effects: list[Floats]
    groups: list[Ints]
    orders: list[Ints]

    @classmethod
    def of(cls, new: NewRows, params: Floats) -> NewGroups | None:
        """None unless some row names a group for which a term has no effects."""
        if not (new.groups and new.meets_unknown_groups):
            return None
        terms = new.structure.groups
        effects: list[Floats] = [np.empty(0)] * len(terms)
        is_new = np.zeros(len(new.complete), dtype=bool)
        groups = []
        orders = []
        for grouping, codes in enumerate(new.groups):
            members = [place for place, term in enumerate(terms) if term.grouping == grouping]
            found = codes[new.complete]
            unseen = np.any([terms[place].slots_in(found) < 0 for place in members], axis=0)
            is_new |= unseen
            widths = [terms[place].root.shape[1] for place in members]
            points, _ = normal_nodes(max(sum(widths), 2), POINTS)
            for place, normals in zip(members, np.split(points, np.cumsum(widths)), strict=False):
                effects[place] = params[terms[place].root] @ normals
            distinct, first = np.unique(found[unseen], return_index=True)
            groups.append(distinct)
            orders.append(_orders(new, grouping, new.complete[unseen][first]))
        return cls(new, new.complete[is_new], effects, groups, orders)

    @property
    def columns(self) -> Ints:
        """The places of the points of `shifts`, among all that there could be.

        Those are `POINTS` with every effect, and then `POINTS_ALONE` for each grouping.
        """
        has_new = np.repeat([len(groups) > 0 for groups in self.groups], POINTS_ALONE)
        return np.append(np.arange(POINTS), POINTS + np.flatnonzero(has_new))

    def shifts(self, rows: Rows) -> Floats:
        """What the new groups add to the linear predictors: those by points by rows."""
        structure = self.new.structure
        columns = self.columns
        shifts = np.zeros((len(structure.predictors), len(columns), len(rows.x)))
        for term, effects in zip(structure.groups, self.effects, strict=True):
            if not len(self.groups[term.grouping]):
                continue
            start = int(np.searchsorted(columns, POINTS + POINTS_ALONE * term.grouping))
            unseen = np.flatnonzero(rows.slots(term) < 0)
            places = np.searchsorted(self.groups[term.grouping], rows.groups[term.grouping][unseen])
            order = self.orders[term.grouping][places].T
            multipliers = rows.multipliers(term)[:, unseen]
            for predictor, values, z in zip(term.predictors, effects, multipliers, strict=True):
                added = values[order] * z
                shifts[predictor][:POINTS, unseen] += added
                shifts[predictor][start : start + POINTS_ALONE, unseen] += added[:POINTS_ALONE]
        return shifts


def _orders(new: NewRows, grouping: int, examples: Ints) -> Ints:
    """A shuffle of the points for the group of each of the rows `examples`."""
    names = new.structure.encoding.groupings[grouping].columns
    columns = [group_labels(new.table, name) for name in names]
    orders = np.empty((len(examples), POINTS), dtype=np.intp)
    for order, row in zip(orders, examples, strict=True):
        key = json.dumps([names, [spell(column.labels[column.values[row]]) for column in columns]])
        order[:] = np.random.default_rng(zlib.crc32(key.encode())).permutation(POINTS)
    return orders
