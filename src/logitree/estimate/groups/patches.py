"""Groups and their rows, in batches that are evaluated at their nodes together."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Floats, Ints
from logitree.estimate.groups.rows import GroupedRows, Link

# Rows times nodes times predictors in one stage's share of a patch: few enough for the cache.
_PATCH_VALUES = 50_000


@dataclass(frozen=True)
class _Share:
    """A patch's `rows` in one piece. `membership` sums them, with their weights, by inner group."""

    piece: int
    rows: Ints
    links: dict[int, Link]
    membership: sp.csr_array


@dataclass(frozen=True)
class Patch:
    """Some `outer` groups, and their `inner` ones, each `within` one of those; in that order."""

    outer: Ints
    inner: Ints
    within: Ints
    shares: list[_Share]

    @cached_property
    def starts(self) -> Ints:
        """Each outer group's first inner one."""
        return np.flatnonzero(np.diff(self.within, prepend=-1))

    def by_outer(self, values: Floats, axis: int = 0) -> Floats:
        """Sums over each outer group's inner ones."""
        is_single = len(self.inner) == len(self.outer)
        return values if is_single else np.add.reduceat(values, self.starts, axis=axis)


class Patches:
    """Cuts some rows' groups into patches of a convenient size."""

    def __init__(self, rows: GroupedRows) -> None:
        self.rows = rows
        count = rows.design.counts[0]
        self.parent_of = np.arange(count) if rows.parents is None else rows.parents
        codes = [p.links[0].codes if 0 in p.links else np.arange(0) for p in rows.pieces]
        self.sizes = [np.bincount(each, minlength=count) for each in codes]
        stages = len({piece.span.start for piece in rows.pieces})
        moved = rows.pieces[0].problem.stage.moved
        self.costs = np.bincount(self.parent_of, np.sum(self.sizes, axis=0)) * moved / stages**0.5

    def of(self, outer: Ints, nodes: int) -> Iterator[Patch]:
        batches = (np.cumsum(self.costs[outer]) * nodes // _PATCH_VALUES).astype(np.intp)
        place = np.full(len(self.costs), -1)
        place[outer] = np.arange(len(outer))
        inner = np.flatnonzero(place[self.parent_of] >= 0)
        inner = inner[np.argsort(place[self.parent_of[inner]], kind="stable")]
        within = place[self.parent_of[inner]]
        firsts = [np.cumsum(sizes) - sizes for sizes in self.sizes]
        for batch in np.split(np.arange(len(outer)), 1 + np.flatnonzero(np.diff(batches))):
            span = slice(*np.searchsorted(within, [batch[0], batch[-1] + 1]))
            shares = list(self._shares(inner[span], firsts))
            yield Patch(outer[batch], inner[span], within[span] - batch[0], shares)

    def _shares(self, inner: Ints, firsts: list[Ints]) -> Iterator[_Share]:
        for position, piece in enumerate(self.rows.pieces):
            sizes = self.sizes[position][inner]
            stops = np.cumsum(sizes)
            if not stops[-1]:
                continue
            codes = np.repeat(np.arange(len(inner)), sizes)
            rows = np.arange(stops[-1]) + (firsts[position][inner] - stops + sizes)[codes]
            parts = piece.problem.weights[rows], np.arange(len(rows)), np.append(0, stops)
            links = {
                f: link.take(rows, codes) for f, link in piece.links.items() if f < self.rows.depth
            }
            yield _Share(position, rows, links, sp.csr_array(parts, shape=(len(inner), len(rows))))
