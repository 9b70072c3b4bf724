"""The stages' rows, sorted by group: from effects to rows, and from rows' derivatives to sums."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, combinations_with_replacement
from typing import TypeAlias

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.data.matrix import Matrix, as_slice
from logitree.estimate.groups.design import GroupDesign, left_times
from logitree.estimate.stage_likelihood import StageLikelihood
from logitree.model.problem import Problem
from logitree.model.stages.row_terms import RowTerms

# A symmetric matrix over all effects. For each pair of factors it has a small matrix in each cell:
# a group of one factor, or two groups of different factors that meet in some row.
Blocks: TypeAlias = dict[tuple[int, int], Floats]

# Rows times pairs of effects in one piece.
_PIECE_VALUES = 250_000
# Runs of fewer rows than this are summed faster one row at a time.
_SHORT_RUN = 12
# Observations in a large group; and effects in a group and one of its inner groups.
_LARGE_GROUP = 30
_FEW_AXES = 6


class Cells:
    """Sums over the rows that share a code."""

    def __init__(self, codes: Ints) -> None:
        self.codes = codes
        steps = np.diff(codes, prepend=-1)
        self._starts = np.flatnonzero(steps) if steps.min() >= 0 else None
        used = np.flatnonzero(np.bincount(codes)) if self._starts is None else codes[self._starts]
        self.used = as_slice(used)
        self._count = int(used[-1]) + 1

    def add(self, totals: Floats, values: Floats) -> None:
        """Both have the rows, or the cells, along their last axis."""
        is_scattered = self._count <= values.size == len(self.codes) < _SHORT_RUN * self._count
        if self._starts is None or is_scattered:
            for place in np.ndindex(values.shape[:-1]):
                totals[place][: self._count] += np.bincount(self.codes, values[place])
        elif len(self._starts) == len(self.codes):
            totals[..., self.used] += values
        else:
            totals[..., self.used] += np.add.reduceat(values, self._starts, axis=-1)


@dataclass(frozen=True)
class Link:
    """How a `span` of one factor's effects enters some rows, whose groups are `codes`.

    Each effect multiplies its row of `z`, in one of the `predictors`. If each predictor has just
    an intercept, `z` is None.
    """

    span: slice
    predictors: Ints
    z: Floats | None
    codes: Ints
    moved: int

    @cached_property
    def gather(self) -> Floats:
        """Predictors by effects: one where the effect is in the predictor."""
        return np.asarray(np.arange(self.moved)[:, None] == self.predictors, np.float64)

    def to_predictors(self, values: Floats) -> Floats:
        """From effects by rows (by anything else), their sums in each predictor."""
        if self.z is None:
            return values
        values = values * self.z.reshape(*self.z.shape, *[1] * (values.ndim - 2))
        return left_times(self.gather, values)

    def to_effects(self, values: Floats) -> Floats:
        """The transpose of that."""
        if self.z is None:
            return values
        each = values if self.moved == 1 else values[self.predictors]
        return np.asarray(each * self.z.reshape(*self.z.shape, *[1] * (values.ndim - 2)))

    def is_like(self, other: Link) -> bool:
        """Whether their effects multiply the same values in the same predictors."""
        if self.span != other.span or not np.array_equal(self.predictors, other.predictors):
            return False
        if self.z is None or other.z is None:
            return self.z is other.z
        return np.array_equal(self.z, other.z)

    def take(self, rows: Ints, codes: Ints) -> Link:
        z = None if self.z is None else self.z[:, rows]
        return Link(self.span, self.predictors, z, codes, self.moved)


@dataclass(frozen=True)
class Piece:
    """Some rows of one stage, whose coefficients are a `span` of all. `links` are by factor."""

    likelihood: StageLikelihood
    span: slice
    links: dict[int, Link]
    cells: dict[tuple[int, int], Cells]

    @property
    def problem(self) -> Problem:
        return self.likelihood.problem

    def weighted(self, values: Floats) -> Floats:
        return values * self.problem.weights if self.likelihood.is_weighted else values

    def shift(self, effects: Sequence[Floats]) -> Floats:
        """Moved predictors by rows."""
        first, *others = (
            link.to_predictors(effects[factor][link.span].take(link.codes, axis=1))
            for factor, link in self.links.items()
        )
        return sum(others, first)

    def terms(self, eta: Floats, shift: Floats) -> RowTerms:
        problem = self.problem
        return problem.stage.row_terms(eta, problem.y, problem.offered, shift)

    @cached_property
    def _products(self) -> dict[tuple[int, int], Floats | None]:
        """For each pair of factors, effects by effects by rows: their multipliers' products."""
        z = {
            f: np.ones((link.moved, 1)) if link.z is None else link.z
            for f, link in self.links.items()
        }
        return {
            (f, g): None
            if self.links[f].z is None and self.links[g].z is None
            else z[f][:, None] * z[g]
            for f, g in self.cells
        }

    def between_effects(self, curvature: Floats, pair: tuple[int, int]) -> Floats:
        """Each row's information about two factors' effects, from that about its predictors."""
        if (products := self._products[pair]) is None:
            return curvature
        if len(curvature) > 1:
            curvature = curvature[np.ix_(*(self.links[f].predictors for f in pair))]
        return np.asarray(curvature * products)

    def covariance(self, blocks: Blocks) -> Floats:
        """Of each row's shift, given that of the effects."""
        parts = []
        for (f, g), cells in self.cells.items():
            first = self.links[f]
            second = self.links[g]
            own = blocks[f, g][first.span, second.span].take(cells.codes, axis=2)
            if (products := self._products[f, g]) is not None:
                own = second.gather @ left_times(first.gather, own * products)
            parts.append(own if f == g else own + own.swapaxes(0, 1))
        return sum(parts[1:], parts[0])


class GroupedRows:
    """All the stages' `pieces`.

    Attributes:
        pairs: The two groups of each cell, by pair of factors.
        have_large_groups: For each factor, whether it has.
        parents: If the first factor is nested in the second, and both can have nodes, each of its
            groups' own.
        depth: How many factors can have nodes: the first, and any such second.
        is_crossed: Whether there are further factors.
        is_folded: Whether there are just two, nested and with the same terms. The rows then meet
            only the inner groups, to whose effects the outer ones are added.
    """

    def __init__(
        self, design: GroupDesign, stages: Sequence[tuple[Problem, Matrix]], unit: float
    ) -> None:
        """Each stage comes with its columns in their basis. Effects are measured in `unit`."""
        self.design = design
        linked = [dict(_links(design, at, problem, unit)) for at, (problem, _) in enumerate(stages)]
        self.pairs: dict[tuple[int, int], tuple[Ints, Ints]] = {}
        codes: list[dict[tuple[int, int], Ints]] = [{} for _ in stages]
        for f, g in combinations_with_replacement(range(len(design.factors)), 2):
            both = [
                (own, links)
                for own, links in zip(codes, linked, strict=True)
                if f in links and g in links
            ]
            if f == g:
                self.pairs[f, f] = (np.arange(design.counts[f]),) * 2
                for own, links in both:
                    own[f, f] = links[f].codes
            elif both:
                keys = [links[f].codes * design.counts[g] + links[g].codes for _, links in both]
                distinct, places = np.unique(np.concatenate(keys), return_inverse=True)
                self.pairs[f, g] = np.divmod(distinct, design.counts[g])
                stops = list(accumulate(map(len, keys)))
                for (own, _), part in zip(both, np.split(places, stops[:-1]), strict=True):
                    own[f, g] = part
        observations = max(problem.weights.sum() for problem, _ in stages)
        self.have_large_groups = [observations > _LARGE_GROUP * count for count in design.counts]
        self.parents = self._parents(linked)
        self.depth = 1 if self.parents is None else 2
        self.is_crossed = len(design.factors) > self.depth
        self.by_parent = None if self.parents is None else Cells(self.parents)
        is_nested = self.depth == 2 and not self.is_crossed
        self.is_folded = is_nested and all(links[0].is_like(links[1]) for links in linked)
        if self.is_folded:
            linked = [{0: links[0]} for links in linked]
            codes = [{(0, 0): own[0, 0]} for own in codes]
        self.pieces = list[Piece]()
        self.width = 0
        for (problem, z), links, own in zip(stages, linked, codes, strict=True):
            order = _in_order(own.get((0, 1), own[min(own)]))
            most = max(link.span.stop - link.span.start for link in links.values())
            for rows in np.array_split(order, 1 + len(order) // max(_PIECE_VALUES // most**2, 256)):
                likelihood = StageLikelihood(problem.with_rows(rows), z.rows(rows))
                self.pieces.append(
                    Piece(
                        likelihood,
                        slice(self.width, self.width + likelihood.size),
                        {f: link.take(rows, link.codes[rows]) for f, link in links.items()},
                        {pair: Cells(cell[rows]) for pair, cell in own.items()},
                    )
                )
            self.width += likelihood.size
        self._sizes = [len(shape.columns) for shape in design.shapes]

    def _parents(self, linked: list[dict[int, Link]]) -> Ints | None:
        design = self.design
        if not all(0 in links and 1 in links for links in linked):
            return None
        # Beside further factors, the second level's nodes are dear, and large groups need none.
        is_large = self.have_large_groups[1]
        if len(design.factors) > 2 and (is_large or sum(design.widths[:2]) > _FEW_AXES):
            return None
        inner, outer = self.pairs[0, 1]
        return outer if np.array_equal(inner, np.arange(design.counts[0])) else None

    def shifts(self, effects: Sequence[Floats]) -> Iterator[Floats]:
        """For each piece, moved predictors by rows."""
        if self.is_folded:
            effects = [effects[0] + self._by_inner(effects[1])]
        return (piece.shift(effects) for piece in self.pieces)

    def covariances(self, blocks: Blocks) -> Iterator[Floats]:
        """For each piece, those of its rows' shifts, given that of the effects."""
        if self.is_folded:
            across = blocks[0, 1] + blocks[0, 1].swapaxes(0, 1)
            blocks = {(0, 0): blocks[0, 0] + across + self._by_inner(blocks[1, 1])}
        return (piece.covariance(blocks) for piece in self.pieces)

    def _by_inner(self, by_outer: Floats) -> Floats:
        return by_outer.take(self.pairs[0, 1][1], axis=-1)

    def unfold(self, totals: Sequence[Floats]) -> None:
        """Complete each factor's sums over the pieces. They have the groups along a last axis."""
        if self.is_folded:
            assert self.by_parent is not None
            self.by_parent.add(totals[1], totals[0])

    def totals(self, by_piece: Sequence[Floats]) -> list[Floats]:
        """For each factor, effects by groups: sums of derivatives by the rows' moved predictors."""
        totals: list[Floats] = [
            np.zeros(shape) for shape in zip(self._sizes, self.design.counts, strict=True)
        ]
        for piece, values in zip(self.pieces, by_piece, strict=True):
            for f, link in piece.links.items():
                piece.cells[f, f].add(totals[f][link.span], link.to_effects(values[: link.moved]))
        self.unfold(totals)
        return totals

    def information(self, curvatures: Iterator[Floats]) -> Blocks:
        """That of the effects, from each piece's among its moved predictors."""
        blocks: Blocks = {
            (f, g): np.zeros((self._sizes[f], self._sizes[g], len(cells)))
            for (f, g), (cells, _) in self.pairs.items()
        }
        for piece, curvature in zip(self.pieces, curvatures, strict=True):
            for (f, g), cells in piece.cells.items():
                own = blocks[f, g][piece.links[f].span, piece.links[g].span]
                cells.add(own, piece.between_effects(curvature, (f, g)))
        if self.is_folded:
            blocks[0, 1] = blocks[0, 0]
            self.unfold([blocks[0, 0], blocks[1, 1]])
        return blocks


def _in_order(codes: Ints) -> Ints:
    # NumPy has a much faster sort for short integers.
    return np.argsort(codes.astype(np.min_scalar_type(int(codes.max()))), kind="stable")


def _links(
    design: GroupDesign, position: int, problem: Problem, unit: float
) -> Iterator[tuple[int, Link]]:
    moved = problem.stage.moved
    for place, factor in enumerate(design.factors):
        if not (terms := [(term, span) for at, term, span in factor.terms if at == position]):
            continue
        z = np.vstack([unit * factor.to_original[span, span].T @ term.z.T for term, span in terms])
        predictors = np.concatenate([np.full(term.z.shape[1], term.predictor) for term, _ in terms])
        is_plain = np.array_equal(predictors, np.arange(moved)) and (z == 1).all()
        span = slice(terms[0][1].start, terms[-1][1].stop)
        codes = factor.codes[terms[0][0].groups]
        yield place, Link(span, predictors, None if is_plain else z, codes, moved)
