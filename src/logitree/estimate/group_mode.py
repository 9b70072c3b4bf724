"""The likeliest group effects, given everything else."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logitree.arrays import Floats
from logitree.estimate.group_algebra import GroupStructure, GroupSystem
from logitree.estimate.row_terms import RowTerms, row_terms
from logitree.parallel import check_cancelled
from logitree.spec.family import Family

_TOLERANCE = 1e-9
_MOST_STEPS = 100
# From this deviance for each observation, the way back is too long to be worth taking.
_HOPELESS = 1e8


@dataclass(frozen=True)
class Mode:
    """The likeliest standardised effects `u`, the `rows` there, and the system of Newton's steps.

    `loss` is the rows' deviance plus the effects' sum of squares.
    """

    u: Floats
    loss: float
    rows: RowTerms
    newton: GroupSystem

    @cached_property
    def system(self) -> GroupSystem:
        """With Fisher's weights, which Laplace's determinant has, as it does in lme4."""
        if self.rows.weights is self.rows.observed:
            return self.newton
        return GroupSystem(self.newton.structure, self.newton.v, self.rows.weights)


def find_mode(
    family: Family,
    y: Floats,
    weights: Floats,
    fixed: Floats,
    structure: GroupStructure,
    v: Floats,
    start: Floats | Mode,
) -> Mode | None:
    """Newton's method for the predictors `fixed` + V u, from some effects or from a nearby mode."""
    u, nearby = (start.u, start.newton) if isinstance(start, Mode) else (start, None)
    is_small = False
    largest = max(v.max(), -v.min())
    step: Floats = np.zeros(structure.size)
    best = _HOPELESS * weights.sum() if family.is_binomial else math.inf
    for _ in range(_MOST_STEPS):
        check_cancelled()
        trial = u + step
        rows = row_terms(family, y, fixed + structure.times(v, trial), weights)
        loss = rows.deviance + float(trial @ trial)
        # Near the mode, rounding hides the gain.
        if not (math.isfinite(loss) and loss <= best + 1e-11 * (best + weights.sum())):
            if not step.any():
                return None
            step = step / 2
            continue
        # A nearby system is good enough for the first step, which saves factorising.
        system = nearby or _newton_system(structure, v, rows.observed)
        u = trial
        best = loss
        step = system.solve(structure.totals(v, rows.score) - u)
        if not np.isfinite(step).all():
            return None
        # Where effects are multiplied by large values, a small step is still worth one more.
        was_small, is_small = is_small, nearby is None and np.abs(step).max() < _TOLERANCE
        if is_small and (was_small or np.abs(step).max() * largest < 10 * _TOLERANCE):
            # Under large weights even this last step changes the scores, and so the gradient.
            score = rows.score - rows.observed * structure.times(v, step)
            return Mode(u + step, loss, rows._replace(score=score), system)
        nearby = None
    return None


def _newton_system(structure: GroupStructure, v: Floats, observed: Floats) -> GroupSystem:
    """Under heavy tails rows can curve the wrong way. They are straightened just enough."""
    for share in (0, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3):
        with suppress(np.linalg.LinAlgError):
            weights = observed - share * np.minimum(observed, 0) if share else observed
            if math.isfinite((system := GroupSystem(structure, v, weights)).log_determinant):
                return system
    return GroupSystem(structure, v, np.maximum(observed, 0))
