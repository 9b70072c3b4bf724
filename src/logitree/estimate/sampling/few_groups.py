"""The effects of groupings that have few groups, with the coefficients that compete with them.

With three groups, an intercept is known only as well as the groups' standard deviation allows,
and that may be small or large. So these are placed together, by the same change of variables as
in `effects.py`, but as if they were all one group.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from logitree.arrays import Floats, Ints
from logitree.estimate.sampling.density import Grouping
from logitree.linear import inverse_factor, positive_definite

_MOST_GROUPS = 15
# A dense matrix of this size is factorised for each chain at each step.
_MOST_EFFECTS = 64
_MOST_COEFFICIENTS = 32
# A coefficient joins them if the groups make its variance this many times larger.
_LEAST_INFLATION = 1.5


def having_few_groups(groupings: Sequence[Grouping]) -> list[Grouping]:
    chosen = []
    size = 0
    for grouping in sorted(groupings, key=lambda each: each.factor.count):
        size += grouping.factor.count * grouping.factor.shape.width
        if grouping.factor.count <= _MOST_GROUPS and size <= _MOST_EFFECTS:
            chosen.append(grouping)
    return chosen


def root_basis(groupings: Sequence[Grouping], coefficients: int) -> Floats:
    """The map from the coefficients and the normals to the coefficients and the effects.

    It is the first of these matrices, plus the others times the roots' free entries.
    """
    blocks: list[Floats] = [np.eye(coefficients)[None]]
    for grouping in groupings:
        shape = grouping.factor.shape
        by_entry = shape.root(np.eye(shape.size)).transpose(2, 0, 1)
        blocks.append(np.kron(by_entry, np.eye(grouping.factor.count)))
    basis = np.zeros(np.sum([block.shape for block in blocks], axis=0))
    corner = np.zeros(3, dtype=np.intp)
    for block in blocks:
        basis[tuple(map(slice, corner, corner + block.shape))] = block
        corner += block.shape
    return basis


def competing(groupings: Sequence[Grouping], information: Any, candidates: Ints) -> Ints:
    """Those coefficients that would be known much better if the groups did not vary."""
    effects = [np.arange(each.effects.start, each.effects.stop) for each in groupings]
    at = np.concatenate([candidates, *effects])
    count = len(candidates)
    precision = information[at][:, at].toarray()
    without = np.linalg.inv(positive_definite(precision[:count, :count]))
    precision += block_diag(np.zeros((count, count)), np.eye(len(at) - count))
    widened = np.linalg.inv(positive_definite(precision))[:count, :count]
    chosen = list[int]()
    inflation = widened.diagonal() / without.diagonal()
    # Each is judged with those before it held still, which the variances `without` leave aside.
    while count and inflation.max() > _LEAST_INFLATION and len(chosen) < _MOST_COEFFICIENTS:
        chosen.append(best := int(inflation.argmax()))
        widened = widened - np.outer(widened[best], widened[best]) / widened[best, best]
        inflation = widened.diagonal() / without.diagonal()
    return np.asarray(candidates[chosen])


@dataclass(frozen=True)
class FewGroups:
    """As `Effects`, with the chains along the first axis of its matrices.

    `is_effect` marks the coordinates that have a standard normal prior.
    """

    at: Ints
    scores: Ints
    entries: Ints
    root_basis: Floats
    is_effect: Floats
    information: Floats
    pull: Floats
    coupling: Floats

    def place(self, w: Floats, x: Floats, total: Floats | None) -> Callable[[Floats, Floats], None]:
        chains = w.shape[1]
        size = len(self.is_effect)
        flat_basis = self.root_basis.reshape(len(self.root_basis), -1)
        root = (flat_basis[0] + x[self.entries].T @ flat_basis[1:]).reshape(chains, -1, size)
        pull = (self.pull - self.coupling @ x[: self.coupling.shape[1]]).T[..., None]
        weighted = self.information @ root
        inverse = np.stack(
            [_whitening(each) for each in root.mT @ weighted + np.diag(self.is_effect)]
        )
        mean = inverse @ (root.mT @ pull)
        white = mean + w[self.scores].T[..., None]
        u = inverse.mT @ white
        x[self.at] = (root @ u)[..., 0].T
        normals = u * self.is_effect[:, None]
        if total is not None:
            total += np.log(inverse.diagonal(axis1=1, axis2=2)).sum(axis=1)
            total -= (normals**2).sum(axis=(1, 2)) / 2

        def back(by_x: Floats, by_w: Floats) -> None:
            by_placed = by_x[self.at].T[..., None]
            by_white = inverse @ (root.mT @ by_placed - normals)
            by_w[self.scores] = by_white[..., 0].T
            by_target = inverse.mT @ by_white
            inner = white @ by_white.mT + by_white @ mean.mT + np.eye(size)
            falls = inverse.mT @ (inner * (np.tri(size) - np.eye(size) / 2)) @ inverse
            by_root = by_placed @ u.mT + pull @ by_target.mT - weighted @ (falls + falls.mT)
            by_x[self.entries] += flat_basis[1:] @ by_root.reshape(chains, -1).T
            by_x[: self.coupling.shape[1]] -= self.coupling.T @ (root @ by_target)[..., 0].T

        return back


def _whitening(precision: Floats) -> Floats:
    """The inverse of its Cholesky factor; NaN for a chain that has overflowed."""
    factor = inverse_factor(precision)
    return np.full(precision.shape, np.nan) if factor is None else factor.T
