"""Weighted averages of predictions within cells, as estimands."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Floats, Ints
from logitree.errors import DataError
from logitree.inference.cells import Cells, with_values
from logitree.inference.dealing import deal_for
from logitree.inference.estimand import Linear
from logitree.inference.fitted import FittedModel
from logitree.inference.new_groups import POINTS, POINTS_ALONE, NewGroups
from logitree.inference.quantities import Quantities
from logitree.inference.tree_sums import has_tree_sums, tree_sums
from logitree.model.rows import NewRows
from logitree.model.rules.base import Context
from logitree.model.structure import Rows, Structure
from logitree.model.unknown_groups import Deal

# Some entries of a sparse matrix: their rows, columns and values.
Entries = tuple[Ints, Ints, Floats]
# This makes blocks of a few thousand rows, each of which takes a moment at every draw.
_COST_BY_DRAW = 100
# Cells with this many rows, on average, are worth summing one at a time.
_LARGE_CELL = 100


@dataclass(frozen=True)
class Averages(Linear):
    """Cells by quantities, flattened. The gradient is sparse, as a cell has few of the groups.

    `departures` has a column for each of some equally likely sets of effects of new groups: how
    far the averages would then be from their `value`. It is sparse too, and laid out as
    `NewGroups.columns` says. A sampled fit has no gradient, and a dense column for each draw.
    """

    departures: Any

    @classmethod
    def stacked(cls, parts: Sequence[Averages]) -> Averages:
        """The lines of each in turn."""
        return cls(
            np.concatenate([part.value for part in parts]),
            sp.vstack([part.gradient for part in parts], format="csr"),
            sp.vstack([part.departures for part in parts], format="csr"),
        )

    def combined(self, weights: Any) -> Averages:
        return Averages(weights @ self.value, weights @ self.gradient, weights @ self.departures)

    def plus(self, other: Averages, times: float = 1.0) -> Averages:
        return Averages(
            self.value + times * other.value,
            self.gradient + times * other.gradient,
            self.departures + times * other.departures,
        )


@dataclass(frozen=True)
class Averager:
    """Averages a model's predictions for `new`, or some `quantities` of them, within `cells`.

    If it `may_deal`, thousands of rows share out the nodes of an average over groups.
    """

    model: FittedModel
    new: NewRows
    weights: Floats
    cells: Cells
    quantities: Quantities | None = None
    may_deal: bool = False

    @cached_property
    def rows(self) -> NewRows:
        """Those that are in a cell, cell by cell, so that a block of them meets few cells."""
        inside = self.new.complete[self.cells.codes[self.new.complete] >= 0]
        return replace(self.new, complete=inside[self.cells.codes[inside].argsort(kind="stable")])

    @cached_property
    def shares(self) -> Floats:
        """Each row's part in its cell's average."""
        inside = self.rows.complete
        codes = self.cells.codes[inside]
        # Scaling first keeps the sum of huge weights finite.
        weights = self.weights[inside] / self.weights[inside].max()
        shares = np.zeros(len(self.weights))
        shares[inside] = weights / np.bincount(codes, weights)[codes]
        return shares

    @cached_property
    def deal(self) -> Deal | None:
        if not self.may_deal:
            return None
        return deal_for(self.rows, self.model.params, self.cells, self.shares)

    def __call__(
        self, values: Mapping[str, Any], factors: Floats | float = 1.0, shift: Any = 0.0
    ) -> Averages:
        """The averages, after some changes.

        Some columns are set to `values`, the linear predictors are moved by `shift`, and each
        row's prediction is multiplied by `factors`.
        """
        new = self._with(values) if values else self.rows
        structure = self.model.structure
        params = self.model.params
        quantities = self.quantities or Quantities.of(structure.rule)
        count = len(quantities)
        shares = self.shares * factors
        new_groups = NewGroups.of(new, params)
        if self.model.sampled:
            return self._by_draw(new, shares, quantities, new_groups)
        if has_tree_sums(structure) and len(new.complete) >= _LARGE_CELL * len(self.cells):
            return self._by_branch(new, shares, quantities, shift)
        if deal := self.deal:
            # A block then meets few hands.
            order = np.lexsort((deal.hands[new.complete], self.cells.codes[new.complete]))
            new = replace(new, complete=new.complete[order])
        expected = np.empty((count, len(new.table) if new_groups else 0))

        def block(positions: Ints) -> tuple[Entries, Entries]:
            rows = new.encode(positions)
            eta = structure.eta(rows, params) + shift
            predicted, slopes = _expand(structure, rows, params, eta, deal and deal.take(positions))
            predicted = quantities.values(predicted)
            if new_groups:
                expected[:, positions] = predicted
            weighted = [quantities.changes(slope) * shares[positions] for slope in slopes]
            sums = _Sums(self.cells.codes[positions], count)
            totals = sums.of((predicted * shares[positions])[:, None])
            return sums.entries(totals), sums.gradient(structure, rows, params, weighted)

        def departures(positions: Ints) -> Entries:
            assert new_groups is not None
            rows = new.encode(positions)
            eta = (structure.eta(rows, params) + shift)[:, None] + new_groups.shifts(rows)
            predicted = structure.rule.predict(eta, Context(rows.available).for_draws())
            gaps = quantities.values(predicted) - expected[:, None, positions]
            sums = _Sums(self.cells.codes[positions], count)
            return sums.entries(sums.of(gaps * shares[positions]), new_groups.columns)

        size = len(self.cells) * count
        totals, gradients = zip(*new.map(block, len(structure.predictors) * count), strict=True)
        drawn = []
        if new_groups:
            among = replace(new, complete=new_groups.positions)
            drawn = among.map(departures, len(new_groups.columns) * len(structure.rule.outputs))
        return Averages(
            _summed(totals, (size, 1)).toarray()[:, 0],
            _summed(gradients, (size, structure.size)),
            _summed(drawn, (size, POINTS + POINTS_ALONE * len(structure.encoding.groupings))),
        )

    def _by_branch(
        self, new: NewRows, shares: Floats, quantities: Quantities, shift: Any
    ) -> Averages:
        structure = self.model.structure
        params = self.model.params
        count = len(quantities)

        def block(positions: Ints) -> tuple[Entries, Entries]:
            sums = _Sums(self.cells.codes[positions], count)
            totals = []
            gradients = []
            for cell in np.split(positions, sums.starts[1:]):
                rows = new.encode(cell)
                eta = structure.eta(rows, params) + shift
                total, gradient = tree_sums(structure, rows, params, eta, shares[cell])
                totals.append(quantities.changes(total) + quantities.offset * shares[cell].sum())
                gradients.append(quantities.changes(gradient))
            return sums.entries(np.concatenate(totals)[:, None]), sums.entries(np.vstack(gradients))

        size = len(self.cells) * count
        totals, gradients = zip(*new.map(block), strict=True)
        return Averages(
            _summed(totals, (size, 1)).toarray()[:, 0],
            _summed(gradients, (size, structure.size)),
            _summed([], (size, POINTS)),
        )

    def _by_draw(
        self, new: NewRows, shares: Floats, quantities: Quantities, new_groups: NewGroups | None
    ) -> Averages:
        model = self.model
        draws = model.require_draws("This")
        draws.require_room(len(self.cells) * max(len(quantities), len(model.rule.outputs)))

        def block(positions: Ints) -> tuple[Ints, Floats]:
            present = np.unique(self.cells.codes[positions])
            members = self.cells.membership(positions, shares[positions])[present]
            rows = new.encode(positions)
            sums = model.by_draw.sums(rows, members, self.shares[positions], new_groups)
            offsets = np.outer(members.sum(axis=1), quantities.offset)
            return present, quantities.matrix @ sums + offsets[..., None]

        totals = np.zeros((len(self.cells), len(quantities), draws.total))
        for present, sums in new.map(block, _COST_BY_DRAW):
            totals[present] += sums
        by_line = totals.reshape(-1, draws.total)
        value = (np.median if model.by_draw.needs_medians else np.mean)(by_line, axis=1)
        return Averages(value, sp.csr_array((len(value), 0)), by_line - value[:, None])

    def _with(self, values: Mapping[str, Any]) -> NewRows:
        new = self.rows
        among = np.zeros(len(new.table), dtype=bool)
        among[new.complete] = True
        changed = NewRows.read(
            new.structure, with_values(new.table, values), new.groups_mode, among
        )
        if len(changed.complete) < len(new.complete):
            raise DataError(
                f"The formula gives no value in some rows when {', '.join(values)} is changed. "
                "Compare two values that it accepts, as in variables={name: (low, high)}."
            )
        return replace(changed, complete=new.complete)


def _expand(
    structure: Structure, rows: Rows, params: Floats, eta: Floats, deal: Deal | None
) -> tuple[Floats, list[Floats]]:
    """The predictions and their slopes. Averaging over groups is slow, so like rows share it."""
    context = structure.context(rows, params)
    if not context.unknown:
        return structure.rule.predict_with_slopes(eta, context)
    parts: list[Any] = [eta, *(z for effects in context.unknown for _, z in effects.parts)]
    parts += [deal.hands] if deal else []
    keys = np.vstack(parts if rows.available is None else [*parts, rows.available]).T.copy()
    as_bytes = keys.view(f"V{keys.strides[0]}")[:, 0]
    _, examples, places = np.unique(as_bytes, return_index=True, return_inverse=True)
    context = structure.context(rows.take(examples), params)
    if deal:
        unknown = (replace(effects, deal=deal.take(examples)) for effects in context.unknown)
        context = replace(context, unknown=tuple(unknown))
    predicted, slopes = structure.rule.predict_with_slopes(eta[:, examples], context)
    return predicted[:, places], [slope[:, places] for slope in slopes]


class _Sums:
    """Sums within the cells of one block of rows, whose `codes` are in order.

    Their lines are those cells by `count` quantities.
    """

    def __init__(self, codes: Ints, count: int) -> None:
        is_first = np.diff(codes, prepend=-1) > 0
        self.starts = np.flatnonzero(is_first)
        self.lines = (codes[self.starts, None] * count + np.arange(count)).ravel()
        self.is_first = is_first
        self.count = count

    def of(self, values: Floats) -> Floats:
        """Lines by columns, from quantities by columns by rows."""
        sums = np.add.reduceat(values, self.starts, axis=2)
        return sums.transpose(2, 0, 1).reshape(len(self.lines), -1)

    def entries(self, sums: Any, columns: Ints | None = None) -> Entries:
        """Those of a dense or sparse matrix of lines by `columns`."""
        found = sp.coo_array(sums)
        return (
            self.lines[found.row],
            found.col if columns is None else columns[found.col],
            found.data,
        )

    def gradient(
        self, structure: Structure, rows: Rows, params: Floats, slopes: list[Floats]
    ) -> Entries:
        """`Structure.gradient`, for each cell."""
        if len(self.starts) == 1:
            return self.entries(structure.gradient(rows, params, slopes))
        lines = (np.cumsum(self.is_first)[:, None] - 1) * self.count + np.arange(self.count)
        layout = (lines.ravel(), np.arange(0, lines.size + 1, self.count))
        by_groups = structure.group_gradients(rows) if rows.groups else {}
        parts = []
        for position, (predictor, slope) in enumerate(
            zip(structure.predictors, slopes, strict=False)
        ):
            summing = sp.csc_array(
                (slope.T.ravel(), *layout), (len(self.lines), len(lines))
            ).tocsr()
            x = rows.x.columns(predictor.columns)
            parts.append(self.entries(summing @ x.dense, predictor.params[x.dense_at]))
            if x.sparse is not None:
                parts.append(self.entries(summing @ x.sparse, predictor.params[x.sparse_at]))
            if position in by_groups:
                parts.append(self.entries(summing @ by_groups[position]))
        for places, by_root in structure.root_slopes(rows, params, slopes):
            parts.append(self.entries(self.of(by_root.swapaxes(0, 1)), places))
        return _joined(parts)


def _joined(parts: Sequence[Entries]) -> Entries:
    nothing = (np.arange(0), np.arange(0), np.empty(0))
    lines, columns, values = map(np.concatenate, zip(nothing, *parts, strict=True))
    return lines, columns, values


def _summed(parts: Sequence[Entries], shape: tuple[int, int]) -> sp.csr_array:
    lines, columns, values = _joined(parts)
    return sp.csr_array((values, (lines, columns)), shape)
