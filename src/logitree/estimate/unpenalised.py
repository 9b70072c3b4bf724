"""Whether the data determine those of a pooled fit's parameters that have no prior."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from logitree.arrays import Floats
from logitree.data.matrix import Matrix
from logitree.estimate.glm import fit_glm
from logitree.estimate.parts import Part
from logitree.model.priors import CoefPrior
from logitree.model.problem import Problem


def check_unpenalised(parts: Sequence[Part], maps: Sequence[Floats], stiffness: Floats) -> None:
    """Refuse separation or collinearity among the free parameters whose prior `stiffness` is zero.

    Each part's parameters are its one of `maps` @ the free ones.
    """
    pairs = [
        (part, matrix[: part.problem.x.width]) for part, matrix in zip(parts, maps, strict=True)
    ]
    free = np.flatnonzero((stiffness == 0) & np.vstack([matrix for _, matrix in pairs]).any(axis=0))
    if not len(free):
        return
    names = {}
    for part, matrix in pairs:
        for column, position in zip(*np.nonzero(matrix[:, free]), strict=True):
            name = part.problem.names[column]
            names[position] = name if position in names else f"{name} in {part.problem.where}"
    x = np.vstack([part.basis.z.times(matrix[:, free]) for part, matrix in pairs])
    weights = np.concatenate([part.problem.weights for part in parts])
    stacked = Problem(
        stage=parts[0].problem.stage,
        where="the pooled stages",
        x=Matrix.of(np.asfortranarray(x)),
        names=[names[position] for position in range(len(free))],
        intercept=False,
        y=np.concatenate([part.problem.y for part in parts]),
        weights=weights,
        repeats=weights,
        prior=CoefPrior.flat(len(free)),
        scaled=False,
    )
    fit_glm(stacked, "numpy")
