"""The order in which effects are placed, and what each set's data say given the earlier ones."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Floats, Ints
from logitree.estimate.sampling import few_groups
from logitree.estimate.sampling.density import Density, Grouping
from logitree.estimate.sampling.effects import Effects
from logitree.estimate.sampling.few_groups import FewGroups

# The smaller groupings' effects are whitened with the coefficients, up to this many in all.
_MOST_WHITENED = 1_200
# A matrix with a larger share of its entries filled is faster when dense.
_DENSE_FROM = 0.05


class Placing:
    """The `sets` of effects: pooled slopes, groupings with few groups, and the rest by size.

    They are worked out from the last to the first, each with the later ones integrated out of
    a normal approximation, which has this `gradient` and `information` at `x`. The coefficients
    among the `candidates` that compete with a few groups are placed with those.

    With the leading coordinates there are `size` in all, of which the first `whitened` may be
    strongly correlated. `replaced` are the leading ones that are now standard scores.
    """

    def __init__(
        self, density: Density, x: Floats, gradient: Floats, information: Any, candidates: Ints
    ) -> None:
        self._x = x
        self._gradient = gradient
        self._information = information
        self._is_earlier = np.ones(density.size)
        few = few_groups.having_few_groups(density.groupings)
        many = sorted((each for each in density.groupings if each not in few), key=_scores)
        stops = density.leading + np.cumsum([sum(map(_scores, few)), *map(_scores, many)])
        self.size = int(stops[-1])
        self.whitened = int(max([stops[0], *stops[:-1][stops[:-1] <= _MOST_WHITENED]]))
        self.replaced = np.arange(0)
        self.sets = list[Effects | FewGroups]()
        for grouping, stop in zip(many[::-1], stops[::-1].tolist(), strict=False):
            self._add_grouping(grouping, slice(stop - _scores(grouping), stop))
        if few:
            self._add_few(few, np.arange(density.leading, stops[0]), candidates)
        # Pooled slopes come first, and follow nothing.
        self._is_earlier[:] = 0
        for name, penalty in density.block.learned.items():
            scale = np.array([density.learned[name]])
            at = penalty.at
            self.sets.append(Effects(at, at, scale, np.ones((1, 1, 1)), *self._by_group(at, 1)))
            self.replaced = np.append(self.replaced, at)
        self.sets.reverse()

    def _coupling(self, at: Ints) -> Any:
        """To what is placed before these, without the empty columns at its end."""
        self._is_earlier[at] = 0
        matrix = sp.csr_array(self._information[at] @ sp.diags_array(self._is_earlier))
        matrix.eliminate_zeros()
        return matrix[:, : matrix.indices.max(initial=0) + 1]

    def _by_group(self, at: Ints, each: int) -> tuple[Floats, Floats, Any]:
        """The information, pull and coupling of `Effects`, of which a group has so many `each`."""
        places = at.reshape(each, -1).T
        rows, columns = np.broadcast_arrays(places[:, :, None], places[:, None])
        blocks = np.asarray(self._information[rows.ravel(), columns.ravel()]).reshape(rows.shape)
        values, vectors = np.linalg.eigh(blocks)
        blocks = ((vectors * np.maximum(values, 0)[:, None]) @ vectors.mT).swapaxes(0, 1).copy()
        coupling = self._coupling(at)
        pull = (self._gradient[at] + coupling @ self._x[: coupling.shape[1]]).reshape(each, -1, 1)
        pull += np.einsum("egf,fgc->egc", blocks, self._x[at].reshape(pull.shape))
        is_dense = coupling.nnz > _DENSE_FROM * np.prod(coupling.shape)
        return blocks, pull, coupling.toarray() if is_dense else coupling

    def _add_grouping(self, grouping: Grouping, scores: slice) -> None:
        shape = grouping.factor.shape
        at = np.arange(grouping.effects.start, grouping.effects.stop)
        parts = self._by_group(at, len(shape.columns))
        basis = shape.root(np.eye(shape.size))
        effects = Effects(grouping.effects, scores, grouping.entries, basis, *parts)
        self.sets.append(effects)
        blocks = [[sp.diags_array(each) for each in row] for row in effects.covariance(self._x)]
        coupling = self._coupling(at)
        lost = sp.csr_array(coupling.T @ (sp.block_array(blocks) @ coupling))
        lost.resize(self._information.shape)
        self._information = sp.csr_array(self._information - lost)

    def _add_few(self, groupings: list[Grouping], scores: Ints, candidates: Ints) -> None:
        chosen = few_groups.competing(groupings, self._information, candidates)
        effects = [np.arange(each.effects.start, each.effects.stop) for each in groupings]
        at = np.concatenate([chosen, *effects])
        information = self._information[at][:, at].toarray()
        # Scaled first, since the coefficients' units may be far from the effects'.
        sizes = np.sqrt(np.maximum(np.abs(information.diagonal()), 1e-200))
        values, vectors = np.linalg.eigh(information / np.outer(sizes, sizes))
        vectors *= sizes[:, None]
        information = (vectors * np.maximum(values, 1e-12)) @ vectors.T
        coupling = self._coupling(at).toarray()
        pull = self._gradient[at] + information @ self._x[at]
        self.replaced = chosen
        self.sets.append(
            FewGroups(
                at,
                np.append(chosen, scores),
                np.concatenate([each.entries for each in groupings]),
                few_groups.root_basis(groupings, len(chosen)),
                np.repeat([0.0, 1.0], [len(chosen), len(scores)]),
                information,
                pull + coupling @ self._x[: coupling.shape[1]],
                coupling,
            )
        )


def _scores(grouping: Grouping) -> int:
    """How many standard normals lie behind its effects."""
    return grouping.factor.count * grouping.factor.shape.width
