"""The group terms of one stage, standardised, and their covariances as a parameter vector."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
from scipy.linalg import block_diag

from logitree.arrays import Floats, Ints
from logitree.data.conditioning import condition
from logitree.data.matrix import Matrix
from logitree.estimate.group_algebra import GroupStructure
from logitree.model.problem import Problem, Varying

# The covariance of the standardised effects has a Wishart prior with two more degrees of
# freedom than it has rows (Chung, Gelman, Rabe-Hesketh, Liu and Dorie, 2015), whose
# mode has this standard deviation.
PRIOR_SD = 2.5
_STARTING_SD = 0.7


@dataclass(frozen=True)
class GroupDesign:
    """Effects are R @ u with u standard normal, for a lower triangular R with `entries` free.

    `z` (slots by rows) is standardised, and `to_original` maps its effects to the columns'
    own. Factors stand in `order`, largest first; `spans` are their slots.
    """

    structure: GroupStructure
    order: list[int]
    spans: list[slice]
    blocks: list[tuple[int, slice]]
    z: Floats
    to_original: Floats
    entries: tuple[Ints, Ints]

    @classmethod
    def of(cls, problem: Problem) -> GroupDesign:
        sizes = [(term.groups.max() + 1) * sum(term.blocks) for term in problem.varying]
        order = sorted(range(len(sizes)), key=lambda i: -sizes[i])
        factors = [problem.varying[i] for i in order]
        widths = [sum(term.blocks) for term in factors]
        starts = [0, *accumulate(widths)]
        blocks = [
            (position, slice(starts[position] + low, starts[position] + high))
            for position, term in enumerate(factors)
            for low, high in pairwise([0, *accumulate(term.blocks)])
        ]
        standardised = [_standardise(term, problem) for term in factors]
        free = block_diag(*(np.tri(span.stop - span.start) for _, span in blocks))
        down, across = np.nonzero(free)
        return cls(
            GroupStructure([term.groups for term in factors], widths, problem.where),
            order,
            [slice(*span) for span in pairwise(starts)],
            blocks,
            np.vstack([z for z, _ in standardised]),
            block_diag(*(back for _, back in standardised)),
            (down, across),
        )

    @property
    def on_diagonal(self) -> Floats:
        return np.equal(*self.entries).astype(np.float64)

    def starting_values(self) -> Floats:
        return _STARTING_SD * self.on_diagonal

    def root(self, values: Floats) -> Floats:
        """R, or one for each column of `values` along a last axis."""
        root = np.zeros((len(self.z), len(self.z), *values.shape[1:]))
        root[self.entries] = values
        return root

    def original_roots(self, values: Floats) -> Floats:
        """Each factor's R for the columns' own effects, flattened, in the problem's order."""
        root = np.tensordot(self.to_original, self.root(values), 1)
        parts = [root[span, span].reshape(-1, *values.shape[1:]) for span in self.spans]
        return np.concatenate([parts[self.order.index(i)] for i in range(len(parts))])

    def minus_twice_log_prior(self, values: Floats) -> tuple[float, Floats] | None:
        """With its gradient; None outside its support."""
        diagonal = self.on_diagonal > 0
        if (values[diagonal] <= 0).any():
            return None
        gradient = 2 * values / PRIOR_SD**2
        gradient[diagonal] -= 2 / values[diagonal]
        return float(values @ values / PRIOR_SD**2 - 2 * np.log(values[diagonal]).sum()), gradient


def _standardise(varying: Varying, problem: Problem) -> tuple[Floats, Floats]:
    """Scale each column by its spread, and centre those that are correlated with an intercept."""
    moments, _ = condition(Matrix.of(varying.z), problem.repeats, intercept=False)
    is_intercept = moments.constant & (moments.means == 1)
    back = np.diag(1 / moments.spread)
    for low, high in pairwise([0, *accumulate(varying.blocks)]):
        if is_intercept[low]:
            back[low, low + 1 : high] = -(moments.means / moments.spread)[low + 1 : high]
    return back.T @ varying.z.T, back
