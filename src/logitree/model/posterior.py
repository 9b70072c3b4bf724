"""A model together with its data: everything that an engine needs."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from logitree.model.beliefs import Beliefs
from logitree.model.group_terms import tied_stages
from logitree.model.pooling import Pooling
from logitree.model.problem import MAX_STEPS, BatchProblem, Coupling, Integration, Problem
from logitree.model.stage_rows import CategoryRows, StagePlan, StageRows
from logitree.model.structure import Structure
from logitree.spec.spec import Spec

# Weights this small silence the data.
_SILENT = 1e-12
# These stand in for flat priors, which alone predict nothing.
_VAGUE_SCALE = 100.0
_VAGUE_COUNT = 1e-3


@dataclass(frozen=True, kw_only=True)
class Posterior:
    """The stages' likelihoods and priors, and whatever ties the stages together.

    Attributes:
        spec: The request, with its tree settled.
        stage_formulas: The right sides that differ from the formula's, with any baseline in them.
        pilots: For an ensemble that learns its prior's scale, the stages that it is learned from.
        quiet: Whether nobody will read the fit's remarks.
        silenced: Whether the data count for nothing, though their rows still scale the priors.
    """

    spec: Spec
    structure: Structure
    plans: list[StagePlan]
    rows: StageRows
    nobs: float
    stage_formulas: dict[str, str] = field(default_factory=dict)
    pooling: Pooling | None = None
    beliefs: Beliefs | None = None
    pilots: list[StagePlan] = field(default_factory=list)
    quiet: bool = False
    silenced: bool = False

    @cached_property
    def joined_by(self) -> str | None:
        """What makes the stages one block, to be fitted together; None if each is its own."""
        if self.pooling is not None:
            return "pooling across stages"
        if self.structure.rule.couples_stages:
            return "inclusive values"
        if self.ties_groups:
            return "group effects that are related across stages"
        if self.beliefs is not None and not self.beliefs.are_rows:
            return "beliefs, other than pseudo-data for yes/no stages"
        return None

    @cached_property
    def ties_groups(self) -> bool:
        if not self.structure.groups:
            return False
        groupings = [[term.grouping for term in plan.side.varying] for plan in self.plans]
        return any(len(stages) > 1 for stages in tied_stages(groupings, self.integration.across))

    @cached_property
    def integration(self) -> Integration:
        spec = self.spec
        across = spec.across_stages or Integration.across
        is_glm = spec.as_glmer and all(
            plan.stage.family and plan.prior.is_flat for plan in self.plans
        )
        has_correlations = across == "correlated" and self.plans[0].stage.moved > 1
        return Integration(
            across,
            spec.quadrature,
            as_glmer=is_glm and (across == "independent" or len(self.plans) == 1),
            keeps_prior=has_correlations and spec.prior is None,
            leans_to_shared=across == "correlated" and self.structure.rule.stages_follow_order,
        )

    @property
    def coupling(self) -> Coupling | None:
        rule: Any = self.structure.rule
        if not rule.couples_stages:
            return None
        assert isinstance(self.rows, CategoryRows)
        # The rule's own positions leave out any category that the tree does.
        splits = tuple(plan.stage.branches for plan in self.plans)
        coupling = self.rows.coupling(replace(rule.whole, splits=splits), self.plans)
        problem = replace(coupling.problem, integration=self.integration)
        return replace(coupling, problem=_silenced(problem) if self.silenced else problem)

    def problem(self, plan: StagePlan) -> Problem:
        """One stage's likelihood and prior, with any beliefs that are just more rows."""
        problem = self.rows.problem(plan, **self._options)
        if self.silenced:
            problem = _silenced(problem)
        if self.beliefs is None or self.joined_by:
            return problem
        position = [other is plan for other in self.plans].index(True)
        return problem.with_pseudo_rows(self.beliefs.pseudo_rows(position))

    def batch(self, plans: list[StagePlan]) -> BatchProblem:
        """Yes/no stages that have the same columns, link and prior."""
        assert isinstance(self.rows, CategoryRows)
        return self.rows.batch(plans, **self._options)

    @property
    def _options(self) -> dict[str, Any]:
        """The fields that are the same in every stage's problem."""
        spec = self.spec
        return {
            "reml": bool(spec.reml),
            "integration": self.integration,
            "sandwich": spec.has_survey_design,
            "explains": not (self.quiet or self.silenced or spec.model == "ensemble"),
            "max_steps": spec.maxit or MAX_STEPS,
        }


def _silenced(problem: Problem) -> Problem:
    bins = problem.prior.bin_counts
    prior = replace(
        problem.prior,
        scale=np.minimum(problem.prior.scale, _VAGUE_SCALE),
        bin_counts=None if bins is None else np.maximum(bins, _VAGUE_COUNT),
    )
    repeats = np.ones(len(problem.x)) if problem.repeats is None else problem.repeats
    weights = problem.weights * _SILENT
    return replace(problem, weights=weights, repeats=repeats, row_weights=1.0, prior=prior)
