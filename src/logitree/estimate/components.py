"""The independent factors of a joint likelihood: lone stages, and stages that are tied together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from logitree.arrays import Floats
from logitree.data.conditioning import Basis
from logitree.estimate import separation
from logitree.estimate.groups.checks import (
    boundary_notes,
    check_groups,
    integration_remarks,
    laplace_notes,
)
from logitree.estimate.groups.effects import group_estimate
from logitree.estimate.groups.lme4 import fit_by_lme4
from logitree.estimate.groups.marginal import MarginalLikelihood
from logitree.estimate.groups.point import MarginalPoint
from logitree.estimate.objective import Likelihood, Penalty, Point
from logitree.estimate.parts import Part, require_joint_room
from logitree.estimate.penalties import StudentDensity
from logitree.estimate.r_categories import RFit
from logitree.estimate.result import Estimate, InclusiveEstimate
from logitree.estimate.setup import BY_NUMPY
from logitree.estimate.stage_likelihood import StageLikelihood
from logitree.model.group_terms import tied_stages
from logitree.model.priors import CoefPrior
from logitree.model.problem import Coupling, Problem
from logitree.model.stages import inclusive
from logitree.spec.prior import DEFAULT_SCALE


def components_of(parts: Sequence[Part], coupling: Coupling | None) -> list[Component]:
    """In the order of their first stages."""
    if coupling is not None:
        found: Component = Coupled(dict(enumerate(parts)), coupling)
        return [Multilevel(found) if coupling.problem.varying else found]
    groupings = [[term.name for term in part.problem.varying] for part in parts]
    tied = {
        stages[0]: stages for stages in tied_stages(groupings, parts[0].problem.integration.across)
    }
    return [
        Multilevel(Component({s: parts[s] for s in tied[first]}))
        if first in tied
        else Component({first: part})
        for first, part in enumerate(parts)
        if first in tied or not groupings[first]
    ]


class Component:
    """Its parameters are those of its `parts`, which are by stage, and then some `extra` ones.

    `matrix` maps them to those of its likelihood. As it stands, it is one stage with no groups.
    """

    extra = 0

    def __init__(self, parts: dict[int, Part]) -> None:
        self.parts = parts
        self.first = next(iter(parts.values()))
        self.width = sum(part.size for part in parts.values())

    @property
    def likelihood(self) -> Likelihood:
        return self.first.likelihood

    @property
    def matrix(self) -> Floats:
        return np.eye(self.width + self.extra)

    @property
    def regressions(self) -> list[tuple[Problem, Basis]]:
        """Those whose coefficients are its likelihood's."""
        return [(part.problem, part.basis) for part in self.parts.values()]

    @property
    def r_needs_start(self) -> bool:
        """Whether R is to start from the NumPy solver's estimate."""
        return self.first.r_needs_start

    def penalties(self, extra: Floats) -> list[Penalty]:
        """On the extra parameters, which are `extra` @ the free ones."""
        return []

    def start(self, warm: Sequence[Estimate] | None) -> Floats:
        return np.concatenate(
            [part.start(warm[s] if warm else None) for s, part in self.parts.items()]
        )

    def extra_to_original(self, values: Floats) -> Floats:
        """From the extra parameters, those of the model: any inclusive value's, and any roots."""
        return values

    def check_solution(self, point: Point | None, step: Floats | None) -> None:
        """Refuse infinite estimates, given the solver's last point and step if it converged."""
        self.first.check_solution(point, step)

    def fit_in_r(self, start: Floats) -> RFit:
        return self.first.fit_in_r(start)

    def loglik(self, point: Point, params: Floats) -> float:
        return self.first.loglik(point, params)

    def estimates(
        self, point: Point, params: Floats, factor: Floats, **account: Any
    ) -> dict[int, Estimate]:
        """The first has the whole log-likelihood, and whatever else belongs to no one stage."""
        estimates = {}
        start = 0
        loglik = self.loglik(point, params)
        for stage, part in self.parts.items():
            own = slice(start, start + part.size)
            estimates[stage] = part.estimate(
                params[own], factor[own], loglik=0.0 if start else loglik, **account
            )
            start += part.size
        return estimates


class Coupled(Component):
    """A tree's stages, tied by their inclusive values. Their coefficient may be estimated."""

    def __init__(self, parts: dict[int, Part], coupling: Coupling) -> None:
        super().__init__(parts)
        problem = coupling.problem
        require_joint_room(len(parts) * problem.x.width, "the stages with inclusive=")
        self.coupling = coupling
        moments, centred = problem.measured
        self.basis = centred.whitened(problem.repeats, (moments.spread / DEFAULT_SCALE) ** 2)
        self.extra = len(problem.stage.roles) - len(parts)
        self._likelihood = StageLikelihood(problem, self.basis.z)

    @property
    def likelihood(self) -> Likelihood:
        return self._likelihood

    @property
    def matrix(self) -> Floats:
        unit = np.eye(self.coupling.problem.x.width)
        pairs = zip(self.parts.values(), self.coupling.columns, strict=True)
        maps = (
            self.basis.from_original(unit[:, columns] @ part.basis.as_matrix())
            for part, columns in pairs
        )
        return block_diag(*maps, np.eye(self.extra))

    @property
    def regressions(self) -> list[tuple[Problem, Basis]]:
        return [(self.coupling.problem, self.basis)]

    def penalties(self, extra: Floats) -> list[Penalty]:
        mean, scale, df = np.array([[inclusive.PRIOR_MEAN], [inclusive.PRIOR_SD], [np.inf]])
        return [StudentDensity(CoefPrior(mean, scale, df), extra[:1])] if self.extra else []

    def start(self, warm: Sequence[Estimate] | None) -> Floats:
        known = warm[0].inclusive if warm else None
        value = [known.value if known else inclusive.PRIOR_MEAN] * self.extra
        return np.append(super().start(warm), value)

    def check_solution(self, point: Point | None, step: Floats | None) -> None:
        if step is None or not separation.is_settled(self._likelihood, self.matrix @ step):
            for part in self.parts.values():
                separation.refuse_separation(part.setup)

    def loglik(self, point: Point, params: Floats) -> float:
        return -point.deviance / 2

    def estimates(
        self, point: Point, params: Floats, factor: Floats, **account: Any
    ) -> dict[int, Estimate]:
        return self.with_inclusive(
            super().estimates(point, params, factor, **account), params, factor
        )

    def with_inclusive(
        self, estimates: dict[int, Estimate], params: Floats, factor: Floats
    ) -> dict[int, Estimate]:
        if self.extra:
            found = InclusiveEstimate(float(params[self.width]), factor[self.width])
            estimates[0] = replace(estimates[0], inclusive=found)
        return estimates


class Multilevel(Component):
    """Another component with group effects, which are integrated out. Their scales come last."""

    def __init__(self, plain: Component) -> None:
        super().__init__(plain.parts)
        self.plain = plain
        problems = [problem for problem, _ in plain.regressions]
        flat = all(part.problem.flat for part in self.parts.values())
        where = problems[0].where if len(problems) == 1 else "the stages together"
        self.notes = check_groups(
            problems, where, flat=flat and not problems[0].integration.keeps_prior
        )
        priors = self.first.penalties(np.eye(self.width)) if problems[0].reml else []
        stiffness = sum(prior.curvature(np.zeros(self.width)) for prior in priors)
        self.marginal = MarginalLikelihood(plain.regressions, flat=flat, prior_precision=stiffness)
        self.scales = len(self.marginal.starting_scales())
        self.extra = plain.extra + self.scales

    @property
    def likelihood(self) -> Likelihood:
        return self.marginal

    @property
    def matrix(self) -> Floats:
        return block_diag(self.plain.matrix, np.eye(self.scales))

    @property
    def r_needs_start(self) -> bool:
        return False

    def penalties(self, extra: Floats) -> list[Penalty]:
        return self.plain.penalties(extra)

    def start(self, warm: Sequence[Estimate] | None) -> Floats:
        known = warm[min(self.parts)].groups if warm else None
        scales = self.marginal.starting_scales() if known is None else known.scales
        if warm:
            return np.append(self.plain.start(warm), scales)
        # Fitting the stages with no groups also refuses separation, where there is no prior.
        alone = [part.fit_alone() for part in self.parts.values()]
        return np.concatenate([*alone, [0.0] * self.plain.extra, scales])

    def extra_to_original(self, values: Floats) -> Floats:
        design = self.marginal.design
        roots = design.original_roots(values[self.plain.extra :][: len(design.scales)])
        return np.concatenate([values[: self.plain.extra], self.marginal.unit * roots])

    def check_solution(self, point: Point | None, step: Floats | None) -> None:
        """Its start has been checked."""

    def fit_in_r(self, start: Floats) -> RFit:
        found = fit_by_lme4(self.marginal)
        self.marginal.choose_nodes_at(found[0])
        return found

    def loglik(self, point: Point, params: Floats) -> float:
        assert isinstance(point, MarginalPoint)
        return self.marginal.loglik(point)

    def estimates(
        self, point: Point, params: Floats, factor: Floats, **account: Any
    ) -> dict[int, Estimate]:
        assert isinstance(point, MarginalPoint)
        marginal = self.marginal
        nodes = marginal.quadrature.most_nodes
        chooser = marginal.chooser
        without_nodes = marginal.design.factors[marginal.rows.depth :] if chooser else []
        how = f"adaptive quadrature, up to {nodes:,} nodes" if nodes > 1 else "Laplace"
        estimates = super().estimates(
            point,
            params,
            factor,
            method=f"{BY_NUMPY} ({'REML' if marginal.reml else how})",
            nodes=chooser.nodes if chooser else 1,
            without_nodes=tuple(factor.name for factor in without_nodes),
            crossing_gain=point.crossing_gain,
        )
        if isinstance(self.plain, Coupled):
            estimates = self.plain.with_inclusive(estimates, params, factor)
        first = estimates[min(estimates)]
        estimates[min(estimates)] = replace(
            first,
            account=replace(
                first.account,
                notes=self.notes
                + first.account.notes
                + boundary_notes(point)
                + laplace_notes(point),
                remarks=(*first.account.remarks, *integration_remarks(point)),
            ),
            dispersion=marginal.residual_variance(point.params),
            df=point.residual_df,
            groups=group_estimate(point, self.matrix @ factor),
        )
        return estimates
