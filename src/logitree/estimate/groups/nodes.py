"""Adaptive quadrature: each group's integral, at nodes that Laplace's normal is made to fit.

A group's normals are u = mode + F @ t, for the nodes t of a standard normal and the factor F of
its system. Inner groups are integrated at each node of their outer group. With no such nesting,
the first factor's groups are both inner and outer. Any further factors stay at the mode.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from logitree.arrays import Floats
from logitree.estimate.groups.design import left_times
from logitree.estimate.groups.mode import Mode
from logitree.estimate.groups.patches import Patch
from logitree.estimate.groups.rules import Nodes
from logitree.model.stages.row_terms import Mean, RowTerms
from logitree.parallel import check_cancelled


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


def log_sum(logs: Floats) -> tuple[Floats, Floats]:
    """Along the last axis, the log of the exponentials' sum; and each one's share of it."""
    top = logs.max(axis=-1, keepdims=True)
    shares = np.exp(logs - top)
    total = shares.sum(axis=-1, keepdims=True)
    return (top + np.log(total))[..., 0], shares / total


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


def row_means(patch: Patch, weights: Floats) -> Iterator[Mean]:
    """For each share of a patch, how to average its rows over the nodes."""
    for share in patch.shares:
        yield partial(np.vecdot, weights.take(share.links[0].codes, axis=0))
