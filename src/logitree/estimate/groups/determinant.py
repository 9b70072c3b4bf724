"""Laplace's determinant for the factors that have no nodes, once the others' groups are integrated.

At a small group's mode its rows can carry far less information than they do on average, which
would make those factors' scales seem to cost too little. So each row's curvature is averaged
over its group's nodes.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from logitree.arrays import Floats
from logitree.estimate.groups.average import Bend
from logitree.estimate.groups.mode import Mode, newton_system, sandwiched
from logitree.estimate.groups.nodes import AtNodes, posterior_weights, row_means
from logitree.estimate.groups.rows import Blocks
from logitree.estimate.groups.rules import Nodes


@dataclass(frozen=True)
class AveragedDeterminant:
    """Its value, and what its derivatives need.

    Attributes:
        gain: What it adds to the log-likelihood, in place of the determinant at the mode.
        information: The rows' about the effects, on average.
        inverse: The normals' covariance under that, less that of the factors with nodes alone.
        spreads: For each piece, the covariances of its rows' shifts that follow.
        at_mode: The same, but zero in the rows that have nodes.
    """

    gain: float
    information: Blocks
    inverse: Blocks
    spreads: list[Floats]
    at_mode: list[Floats]

    @classmethod
    def of(cls, mode: Mode, patches: Iterable[tuple[AtNodes, Nodes, Nodes]]) -> AveragedDeterminant:
        given = mode.given
        curvatures = [terms.determinant_curvature().copy() for terms in mode.terms]
        lack_nodes = [np.ones(each.shape[2]) for each in curvatures]
        for at, inner, outer in patches:
            means = row_means(at.patch, posterior_weights(at, inner, outer)[1])
            for share, found, mean in zip(at.patch.shares, at.curvatures, means, strict=True):
                curvatures[share.piece][..., share.rows] = mean(found)
                lack_nodes[share.piece][share.rows] = 0
        curved = newton_system(given, curvatures)
        system = curved.system
        inverse = system.rest_inverse()
        spreads = list(given.rows.covariances(sandwiched(inverse, given.roots)))
        return cls(
            (mode.laplace.system.rest_log_determinant - system.rest_log_determinant) / 2,
            curved.information,
            inverse,
            spreads,
            [spread * lacks for spread, lacks in zip(spreads, lack_nodes, strict=True)],
        )

    def bend(self, at: AtNodes) -> Bend:
        """How it depends on one patch's rows."""
        values = np.zeros(at.normals[0].shape[1:])
        slopes = []
        for share, terms, found in zip(at.patch.shares, at.unrolled, at.curvatures, strict=True):
            spread = -0.5 * self.spreads[share.piece][..., share.rows]
            values += share.membership @ np.einsum("ijr,ijrk->rk", spread, found)
            slope = terms.steepening(spread.repeat(found.shape[-1], axis=2))
            slopes.append(slope.reshape(len(slope), *found.shape[2:]))
        return Bend(values, slopes)
