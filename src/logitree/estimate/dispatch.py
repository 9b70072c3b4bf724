"""Which engine fits a problem, and by which route."""

from __future__ import annotations

from typing import Any

import numpy as np

from logitree.arrays import Floats
from logitree.errors import SpecError, require_choice
from logitree.estimate.glm import fit_glm
from logitree.estimate.joint import fit_jointly
from logitree.estimate.multinomial import MultinomialProblem, fit_multinomial
from logitree.estimate.ordered import OrderedProblem, fit_ordered
from logitree.estimate.problem import Estimate, GlmProblem, Problem
from logitree.spec.family import Family
from logitree.spec.link import Robust


def r_lacks(family: Family, *, grouped: bool, flat: bool, weights: Floats) -> str | None:
    """What keeps R from having exactly this model, if anything does."""
    if isinstance(family.link, Robust):
        return "step control, which lt.Robust needs"
    if grouped and not flat:
        return "these priors for a multilevel model"
    if grouped and family.name == "binomial" and not np.array_equal(weights, np.round(weights)):
        return "fractional weights for a multilevel model"
    return None


def fit_alone(problem: Problem, engine: str) -> Estimate:
    if isinstance(problem, OrderedProblem):
        return fit_ordered(problem)
    if isinstance(problem, MultinomialProblem):
        return fit_multinomial(problem)
    assert isinstance(problem, GlmProblem)
    return fit_jointly([problem], engine).stages[0] if problem.varying else fit_glm(problem, engine)


def choose_engine(
    engine: Any, where: str, *, r_lacks: str | None = None, numpy_lacks: str | None = None
) -> str:
    """R wherever it has exactly the model, unless the user insists. There is no fallback."""
    require_choice("engine", engine, ("auto", "r", "numpy"))
    chosen: str = ("numpy" if r_lacks else "r") if engine == "auto" else engine
    lacks, other_lacks = (r_lacks, numpy_lacks) if chosen == "r" else (numpy_lacks, r_lacks)
    if lacks and other_lacks:
        raise SpecError(
            f"Cannot fit {where}: R lacks {r_lacks}, and the NumPy engine lacks {numpy_lacks}."
        )
    if lacks:
        raise SpecError(
            f"engine={engine!r} cannot fit {where}, because it lacks {lacks}. Use engine='auto'."
        )
    return chosen
