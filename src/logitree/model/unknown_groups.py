"""The effects of groups that a fit has not seen, which its predictions average over."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.data.matrix import as_slice
from logitree.model.group_terms import GroupTerm
from logitree.model.quadrature import averaging_nodes, hand_of_nodes
from logitree.parallel import check_cancelled

# Rows times nodes at a time: few enough for the cache.
_BLOCK_VALUES = 24_000


@dataclass(frozen=True)
class Deal:
    """Rows that each use only one of `count` equal `hands` of the nodes."""

    hands: Ints
    count: int

    def take(self, rows: Ints) -> Deal:
        return Deal(self.hands[rows], self.count)


@dataclass(frozen=True)
class UnknownEffects:
    """Normal shifts of some `predictors`, independent of those of any others.

    In each row they are `loadings` (predictors by latent normals by rows) times standard normals.
    `parts` are the group terms behind them, each with its effects' multipliers in every row.
    """

    predictors: Ints
    loadings: Floats
    parts: Sequence[tuple[GroupTerm, Floats]] = ()
    deal: Deal | None = None

    @classmethod
    def of(cls, parts: Sequence[tuple[GroupTerm, Floats]], params: Floats) -> UnknownEffects:
        predictors = np.unique(np.concatenate([term.predictors for term, _ in parts]))
        loadings = []
        for term, z in parts:
            spread = (term.predictors == predictors[:, None])[:, None] * params[term.root].T
            loadings.append(spread @ z)
        return cls(predictors, np.concatenate(loadings, axis=1), parts)

    @classmethod
    def none(cls, predictor: int, rows: int) -> UnknownEffects:
        return cls(np.array([predictor]), np.zeros((1, 0, rows)))

    @property
    def reach(self) -> range:
        return range(self.predictors[0], self.predictors[-1] + 1)

    @property
    def axes(self) -> int:
        """How many normals it takes to give the shifts."""
        return int(min(self.loadings.shape[:2]))

    @property
    def covariance(self) -> Floats:
        """Predictors by predictors by rows."""
        return np.asarray(np.einsum("adn,bdn->abn", self.loadings, self.loadings))

    @cached_property
    def _reduced(self) -> tuple[Floats, Floats | None]:
        """A `root` with no more normals than predictors, and the latent normals' part in each."""
        loadings = self.loadings
        if loadings.shape[1] <= len(loadings):
            return loadings, None
        if len(loadings) == 1:
            root = np.sqrt((loadings**2).sum(axis=1, keepdims=True))
            return root, loadings / np.maximum(root, 1e-300)
        count = loadings.shape[2]
        is_constant = (loadings == loadings[..., :1]).all()
        rotation, upper = np.linalg.qr((loadings[..., :1] if is_constant else loadings).T)
        # With a positive diagonal the root is Cholesky's, which varies smoothly.
        signs = np.where(upper.diagonal(axis1=1, axis2=2) < 0, -1.0, 1.0)
        pair = (upper * signs[..., None]).T, (rotation * signs[:, None]).T
        root, rotation = (np.broadcast_to(part, (*part.shape[:2], count)) for part in pair)
        return root, rotation

    @property
    def root(self) -> Floats:
        """Predictors by axes by rows."""
        return self._reduced[0]

    def nodes(self, eta: Floats, span: slice) -> Iterator[tuple[Ints | slice, Floats, Floats]]:
        """Blocks of rows, a `span` of their predictors (by rows by nodes), and the nodes' weights.

        After the weights themselves come their products with each axis.
        """
        is_shifted = self.loadings.any(axis=(0, 1))
        if len(known := np.flatnonzero(~is_shifted)):
            yield as_slice(known), eta[span, as_slice(known), None], np.eye(1, 1 + self.axes)
        if not len(shifted := np.flatnonzero(is_shifted)):
            return
        for holders, points, weights in self._rules(shifted):
            moments = np.column_stack([weights, (weights * points).T])
            size = max(_BLOCK_VALUES // len(weights), 8)
            for start in range(0, len(holders), size):
                check_cancelled()
                rows = as_slice(holders[start : start + size])
                values = np.repeat(eta[span, rows, None], len(weights), axis=2)
                for predictor, root in zip(self.predictors, self.root[..., rows], strict=True):
                    values[predictor - span.start] += root.T @ points
                yield rows, values, moments

    def _rules(self, rows: Ints) -> Iterator[tuple[Ints, Floats, Floats]]:
        """Some of the rows, with their nodes and the nodes' weights."""
        if self.deal is None or self.axes < 3:
            yield rows, *averaging_nodes(self.axes)
            return
        hands = self.deal.hands[rows]
        for hand in np.unique(hands):
            yield rows[hands == hand], *hand_of_nodes(self.axes, hand, self.deal.count)

    def by_parameters(self, by_root: Sequence[Floats]) -> Iterator[tuple[Ints, Floats]]:
        """From derivatives by each entry of `root`, those by the terms' roots, with places."""
        by_latent = np.reshape(by_root, (len(self.predictors), self.axes, *by_root[0].shape))
        if (rotation := self._reduced[1]) is not None:
            by_latent = np.einsum("prkn,rdn->pdkn", by_latent, rotation)
        start = 0
        for term, z in self.parts:
            stop = start + term.root.shape[1]
            part = by_latent[np.searchsorted(self.predictors, term.predictors), start:stop]
            by_entry = part * z[:, None, None]
            yield term.root.ravel(), by_entry.reshape(term.root.size, *by_root[0].shape)
            start = stop


def by_root_parameters(
    unknown: Sequence[UnknownEffects], by_entry: Sequence[Floats]
) -> Iterator[tuple[Ints, Floats]]:
    """`by_parameters` for some effects, whose derivatives follow one another."""
    start = 0
    for effects in unknown:
        stop = start + len(effects.predictors) * effects.axes
        yield from effects.by_parameters(by_entry[start:stop])
        start = stop
