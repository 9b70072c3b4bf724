"""The means over the groups' nodes that make up the likelihood's gradient."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from logitree.arrays import Floats
from logitree.estimate.groups.design import left_times
from logitree.estimate.groups.mode import Mode
from logitree.estimate.groups.nested import times
from logitree.estimate.groups.nodes import AtNodes, node_chances, posterior_weights, row_means
from logitree.estimate.groups.rows import Blocks
from logitree.estimate.groups.rules import Nodes


class Bend(NamedTuple):
    """A further term in the log-likelihood, which is a mean over one patch's nodes.

    Attributes:
        values: Groups by nodes.
        slopes: For each share, their derivatives: predictors by rows by nodes.
    """

    values: Floats
    slopes: list[Floats]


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
