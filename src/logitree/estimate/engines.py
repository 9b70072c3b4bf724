"""Which engine fits a stage, and by which route."""

from __future__ import annotations

import os
from dataclasses import replace

import numpy as np

from logitree.errors import ConvergenceError, SpecError, require_choice
from logitree.estimate.glm import fit_glm
from logitree.estimate.joint import fit_jointly
from logitree.estimate.result import Estimate
from logitree.estimate.setup import BY_NUMPY
from logitree.model.account import StageAccount
from logitree.model.posterior import Posterior
from logitree.model.problem import Problem
from logitree.model.stage_rows import StagePlan
from logitree.spec.spec import ENGINES

# R if it has exactly the model and converges, and otherwise NumPy.
_R_IF_POSSIBLE = "auto"


def choose_engine(posterior: Posterior, plan: StagePlan) -> str:
    """The engine that the user insists on, or NumPy if R lacks the model; otherwise "auto"."""
    asked = posterior.spec.engine
    lacks = _r_lacks(posterior, plan)
    if asked == "r" and lacks:
        raise SpecError(
            f"engine='r' cannot fit {plan.where}, because it lacks {lacks}. Use engine='auto'."
        )
    if asked != "auto":
        return str(asked)
    preferred = os.environ.get("LOGITREE_ENGINE") or "auto"
    require_choice("LOGITREE_ENGINE", preferred, ENGINES)
    return "numpy" if lacks or preferred == "numpy" else _R_IF_POSSIBLE


def _r_lacks(posterior: Posterior, plan: StagePlan) -> str | None:
    """What keeps R from having exactly this model, if anything does."""
    stage = plan.stage
    flat = plan.prior.is_flat
    if posterior.pilots:
        return "a learned prior scale"
    if lacks := posterior.joined_by or stage.r_lacks(flat=flat):
        return str(lacks)
    if posterior.spec.available and stage.takes_partial_offers:
        return "choice sets for a multinomial logit"
    if not plan.side.varying:
        return None
    if stage.family is None:
        return f"group terms for the {stage.kind} model"
    effects = sum(len(term.columns) for term in plan.side.varying)
    if effects > 1 and (posterior.spec.quadrature or 1) > 1 and not stage.family.has_dispersion:
        return "quadrature for more than one effect"
    if not (flat and posterior.integration.as_glmer):
        return "these priors for a multilevel model"
    if stage.family.name == "binomial" and (posterior.rows.weights % 1).any():
        return "fractional weights for a multilevel model"
    return None


def fit_stage(posterior: Posterior, stage: tuple[StagePlan, str]) -> Estimate:
    """One stage on its own, by its chosen engine."""
    plan, chosen = stage
    problem = posterior.problem(plan)
    remarks = tuple[str, ...]()
    if not problem.x.width:
        return _without_coefficients(problem)
    for engine in ("r", "numpy") if chosen == _R_IF_POSSIBLE else (chosen,):
        try:
            if problem.stage.family and not problem.varying:
                estimate = fit_glm(problem, engine)
            else:
                (estimate,) = fit_jointly([problem], engine).stages
            break
        except ConvergenceError:
            if engine in (chosen, "numpy"):
                raise
            remarks = (f"R did not converge on {plan.where}, so {BY_NUMPY} fitted the same model.",)
    account = replace(estimate.account, remarks=estimate.account.remarks + remarks)
    return replace(estimate, account=account) if remarks else estimate


def _without_coefficients(problem: Problem) -> Estimate:
    """A stage that its offset alone determines."""
    if problem.family.has_dispersion:
        raise SpecError(f"With no coefficients, the {problem.family.name} family is not supported.")
    loglik = problem.loglik(problem.eta(np.empty(0)))
    account = StageAccount(problem.stage.name, "numpy", "its offset alone", loglik)
    empty = np.empty((0, 0))
    return Estimate(params=np.empty(0), factor=empty, account=account, prior_share=empty)
