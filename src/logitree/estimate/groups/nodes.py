"""Adaptive quadrature: each group's integral, at nodes that Laplace's normal is made to fit.

A group's normals are u = mode + F @ t, for the nodes t of a standard normal and the factor F of
its system. Inner groups are integrated at each node of their outer group. With no such nesting,
the first factor's groups are both inner and outer. Any further factors stay at the mode.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Floats, Ints
from logitree.estimate.groups.design import left_times
from logitree.estimate.groups.mode import Mode
from logitree.estimate.groups.nested import times
from logitree.estimate.groups.rows import Blocks, GroupedRows, Link
from logitree.estimate.groups.rules import Nodes
from logitree.model.stages.row_terms import Mean, RowTerms
from logitree.parallel import check_cancelled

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


class AtNodes:
    """One patch at its nodes.

    Attributes:
        inner_logs: Inner groups by outer nodes by inner nodes: the logs of their densities.
        outer_logs: Outer groups by their nodes: the logs of their own normals' densities.
    """

    def __init__(self, mode: Mode, patch: Patch, inner: Floats, outer: Floats) -> None:
        check_cancelled()
        given = mode.given
        system = mode.laplace.system.local
        self.mode = mode
        self.patch = patch
        first, *second = given.rows.design.split(mode.u)
        count = len(patch.inner)
        spread = system.block_factors[..., patch.inner].transpose(0, 2, 1) @ inner
        u = (first[:, patch.inner, None] + spread)[:, :, None]
        self.outer_logs = np.zeros((len(patch.outer), 1))
        self.normals = []
        if len(outer):
            moves = system.outer[..., patch.outer].transpose(0, 2, 1) @ outer
            answers = np.einsum(
                "ijg,jgk->igk", system.response[..., patch.inner], moves[:, patch.within]
            )
            u = u - answers[..., None]
            self.outer_u = second[0][:, patch.outer, None] + moves
            self.outer_logs = -(self.outer_u**2).sum(axis=0) / 2
            self.normals = [np.repeat(self.outer_u[:, patch.within], inner.shape[1], axis=2)]
        self.normals.insert(0, u.reshape(len(u), count, -1))
        effects = [left_times(root, u) for root, u in zip(given.roots, self.normals, strict=False)]
        if given.rows.is_folded:
            effects[0] += effects[1]
        logs = -np.einsum("igk,igk->gk", self.normals[0], self.normals[0]) / 2
        self.terms = list[RowTerms]()
        self._shifts = list[Floats]()
        for share in patch.shares:
            problem = given.rows.pieces[share.piece].problem
            shift, *more = (
                link.to_predictors(effects[f][link.span].take(link.codes, axis=1))
                for f, link in share.links.items()
            )
            offered = None if problem.offered is None else problem.offered[:, share.rows, None]
            eta = mode.held_eta[share.piece].take(share.rows, axis=1)[..., None]
            shift = sum(more, shift)
            self._shifts.append(shift)
            terms = problem.stage.row_terms(eta, problem.y[share.rows, None], offered, shift)
            logs += share.membership @ terms.log_likelihood
            self.terms.append(terms)
        self.inner_logs = logs.reshape(count, outer.shape[1], inner.shape[1])

    @cached_property
    def unrolled(self) -> list[RowTerms]:
        """The `terms`, with a row for each row's every node, as higher derivatives need."""
        unrolled = []
        for share, shift in zip(self.patch.shares, self._shifts, strict=True):
            problem = self.mode.given.rows.pieces[share.piece].problem
            rows = share.rows.repeat(shift.shape[2])
            eta = self.mode.held_eta[share.piece].take(rows, axis=1)
            offered = None if problem.offered is None else problem.offered[:, rows]
            flat = shift.reshape(len(shift), -1)
            unrolled.append(problem.stage.row_terms(eta, problem.y[rows], offered, flat))
        return unrolled

    @cached_property
    def curvatures(self) -> list[Floats]:
        """For each share, the determinant's: moved predictors by those by rows by nodes."""
        pairs = zip(self.unrolled, self._shifts, strict=True)
        return [t.determinant_curvature().reshape(len(shift), *shift.shape) for t, shift in pairs]

    def scores(self, by_share: list[Floats] | None = None) -> list[Floats]:
        """For each factor with nodes, effects by inner groups by nodes.

        They are the sums of the rows' scores, or of other derivatives `by_share`.
        """
        roots = self.mode.given.roots[: len(self.normals)]
        totals: list[Floats] = [np.zeros((len(root), *self.normals[0].shape[1:])) for root in roots]
        by_share = by_share or [terms.score for terms in self.terms]
        for share, by_row in zip(self.patch.shares, by_share, strict=True):
            for f, link in share.links.items():
                for total, values in zip(
                    totals[f][link.span], link.to_effects(by_row[: link.moved]), strict=True
                ):
                    total += share.membership @ values
        if self.mode.given.rows.is_folded:
            totals[1][:] = totals[0]
        return totals


class Bend(NamedTuple):
    """A further term in the log-likelihood, which is a mean over one patch's nodes.

    Attributes:
        values: Groups by nodes.
        slopes: For each share, their derivatives: predictors by rows by nodes.
    """

    values: Floats
    slopes: list[Floats]


def log_sum(logs: Floats) -> tuple[Floats, Floats]:
    """Along the last axis, the log of the exponentials' sum; and each one's share of it."""
    top = logs.max(axis=-1, keepdims=True)
    shares = np.exp(logs - top)
    total = shares.sum(axis=-1, keepdims=True)
    return (top + np.log(total))[..., 0], shares / total


class Average:
    """What the gradient needs of the groups' posteriors. It starts as Laplace's method has it.

    Attributes:
        gain: The log-likelihood that quadrature adds.
        row_scores: For each piece, the mean derivatives by its rows' predictors.
        by_roots: For each factor, the mean derivatives by its root, with u held fixed.
        by_mode: The derivatives by the point that the nodes are centred on.
        pulls: The same, without those of any `Bend`.
        middle: Those by their spread, as `GroupSystem.around` takes them; None with no nodes.
        moments: For each factor with nodes, the mean of t @ t.T for each group.
    """

    def __init__(self, mode: Mode) -> None:
        self.mode = mode
        self.gain = 0.0
        self.row_scores = [terms.scores() for terms in mode.terms]
        self._normals = mode.given.rows.design.split(mode.u)
        self.by_roots = [score @ u.T for score, u in zip(mode.scores, self._normals, strict=True)]
        self.by_mode = self.pulls = mode.residual - mode.given.tilt
        self.middle: Blocks | None = None
        self.moments = list[Floats]()

    def _begin(self) -> Blocks:
        """On the first patch."""
        if self.middle is not None:
            return self.middle
        system = self.mode.laplace.system.local
        self.row_scores = [scores.copy() for scores in self.row_scores]
        self.middle = {(0, 0): _identities(system.block_factors)}
        if self.mode.given.rows.parents is not None:
            self.middle |= {
                (0, 1): np.zeros_like(system.response),
                (1, 1): _identities(system.outer),
            }
        self.moments = [block.copy() for (f, g), block in self.middle.items() if f == g]
        return self.middle

    def pass_to_crossed(self) -> None:
        """After the last patch. Factors that stay at the mode feel the nodes through the rows."""
        mode = self.mode
        given = mode.given
        if self.middle is None or not given.rows.is_crossed:
            return
        totals = given.rows.totals(list(given.weighted(iter(self.row_scores))))
        by_mode = given.rows.design.split(self.by_mode)
        for f in range(given.rows.depth, len(totals)):
            change = totals[f] - mode.scores[f]
            self.by_roots[f] += change @ self._normals[f].T
            by_mode[f] += given.roots[f].T @ change

    def multiply_changes(self, weight: float) -> None:
        """Let each group that has been added stand for so many."""
        if self.middle is None:
            return
        laplace = Average(self.mode)
        middle = laplace._begin()
        self.gain *= weight
        for now, before in zip(
            [*self.row_scores, *self.by_roots, self.by_mode, *self.middle.values()],
            [*laplace.row_scores, *laplace.by_roots, laplace.by_mode, *middle.values()],
            strict=True,
        ):
            now += (weight - 1) * (now - before)

    def add(self, at: AtNodes, inner: Nodes, outer: Nodes, bend: Bend | None = None) -> None:
        """Replace Laplace's values for one patch. Only the derivatives have those of a `bend`."""
        patch = at.patch
        system = self.mode.laplace.system.local
        middle = self._begin()
        total, weights = posterior_weights(at, inner, outer)
        self.gain += total - float(self.mode.logs[patch.outer].sum())
        by_node = weights.reshape(at.inner_logs.shape)
        self.moments[0][..., patch.inner] = _about_zero(inner.points, by_node.sum(axis=1))
        plain = weights
        outer_chances = by_node[patch.starts].sum(axis=2)
        if bend:
            weights = plain * (1 + _surprises(at, inner, outer, bend.values))
        for share, terms, mean in zip(
            patch.shares, at.terms, row_means(patch, weights), strict=True
        ):
            self.row_scores[share.piece][:, share.rows] = terms.scores(mean)
        by_effects = [scores * weights for scores in at.scores()]
        if bend:
            for scores, more in zip(by_effects, at.scores(bend.slopes), strict=True):
                scores += more * plain
            for share, slopes, mean in zip(
                patch.shares, bend.slopes, row_means(patch, plain), strict=True
            ):
                self.row_scores[share.piece][:, share.rows] += mean(slopes)
        by_mode = self.mode.given.rows.design.split(self.by_mode)
        pulls = []
        for f, (scores, u) in enumerate(zip(by_effects, at.normals, strict=True)):
            groups = patch.outer if f else patch.inner
            self.by_roots[f] += scores.reshape(len(scores), -1) @ u.reshape(len(u), -1).T
            self.by_roots[f] -= self.mode.scores[f][:, groups] @ self._normals[f][:, groups].T
            pulls.append(left_times(self.mode.given.roots[f].T, scores))
        own = (pulls[0] - at.normals[0] * weights).reshape(len(pulls[0]), *at.inner_logs.shape)
        by_outer_node = own.sum(axis=3)
        by_mode[0][:, patch.inner] = by_outer_node.sum(axis=2)
        whiten = partial(times, system.block_factors[..., patch.inner].swapaxes(0, 1))
        middle[0, 0][..., patch.inner] = _symmetric(
            whiten((own.sum(axis=2) @ inner.points.T).transpose(0, 2, 1))
        )
        if not pulls[1:]:
            return
        points = outer.points
        self.moments[1][..., patch.outer] = _about_zero(points, outer_chances)
        chances = weights.reshape(by_node.shape)[patch.starts].sum(axis=2)
        pull = (
            patch.by_outer(pulls[1].reshape(-1, *at.inner_logs.shape).sum(axis=3), axis=1)
            - at.outer_u * chances
        )
        by_mode[1][:, patch.outer] = pull.sum(axis=2)
        if not points.any():
            return
        middle[0, 1][..., patch.inner] = whiten((by_outer_node @ points.T).transpose(0, 2, 1))
        pull -= patch.by_outer(
            np.einsum("ijg,igk->jgk", system.response[..., patch.inner], by_outer_node), axis=1
        )
        pull = np.einsum("ijg,igk->jgk", system.outer[..., patch.outer], pull)
        middle[1, 1][..., patch.outer] = _symmetric((pull @ points.T).transpose(0, 2, 1))


def node_chances(at: AtNodes, inner: Nodes, outer: Nodes) -> tuple[float, Floats, Floats]:
    """The sum of the logs of a patch's integrals, and the posterior's weights.

    Those are the inner nodes', given each outer node; and the outer nodes'.
    """
    given_outer, shares = log_sum(at.inner_logs + inner.logs)
    totals, chances = log_sum(at.patch.by_outer(given_outer) + at.outer_logs + outer.logs)
    return float(totals.sum()), shares, chances


def posterior_weights(at: AtNodes, inner: Nodes, outer: Nodes) -> tuple[float, Floats]:
    """That sum, and each inner group's weight at each node."""
    total, shares, chances = node_chances(at, inner, outer)
    weights = shares * chances[at.patch.within, :, None]
    return total, weights.reshape(len(weights), -1)


def _surprises(at: AtNodes, inner: Nodes, outer: Nodes, values: Floats) -> Floats:
    """Given each inner group's node, the mean total of its outer group's `values`, less their mean.

    That is how a mean moves as the nodes' weights do.
    """
    _, shares, chances = node_chances(at, inner, outer)
    values = values.reshape(shares.shape)
    own = np.vecdot(shares, values)
    totals = at.patch.by_outer(own)
    totals = totals - np.vecdot(chances, totals)[:, None]
    return np.asarray(values + (totals[at.patch.within] - own)[..., None]).reshape(len(values), -1)


def row_means(patch: Patch, weights: Floats) -> Iterator[Mean]:
    """For each share of a patch, how to average its rows over the nodes."""
    for share in patch.shares:
        yield partial(np.vecdot, weights.take(share.links[0].codes, axis=0))


def _symmetric(moments: Floats) -> Floats:
    """The identity plus the upper triangles, mirrored: only these move with a triangular factor."""
    size = len(moments)
    is_upper = np.tri(size, dtype=bool).T[..., None]
    return np.asarray(np.where(is_upper, moments, moments.swapaxes(0, 1)) + np.eye(size)[..., None])


def _about_zero(points: Floats, weights: Floats) -> Floats:
    """Axes by axes by groups: second moments, from the groups' `weights` at some nodes.

    Along an axis that has a single node, the spread is the normal's own.
    """
    moments = (points[:, None] * points) @ weights.T
    return np.asarray(moments + np.diag(~points.any(axis=1))[..., None])


def _identities(like: Floats) -> Floats:
    return np.asarray(np.eye(len(like))[..., None] + np.zeros_like(like))
