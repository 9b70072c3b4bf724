"""One stage's rows, design and prior, ready for an engine."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from logitree.arrays import Bools, Floats, Ints
from logitree.data.conditioning import Basis, Moments, condition
from logitree.data.matrix import Matrix
from logitree.model.priors import CoefPrior, scale_divisors
from logitree.model.stages.base import Stage
from logitree.records import amended
from logitree.spec.family import Family
from logitree.spec.prior import Scaling

MAX_STEPS = 1_000


@dataclass(frozen=True)
class Varying:
    """Columns `z` whose coefficients, in one of a stage's predictors, vary by `groups`.

    `blocks` name the runs of those columns whose effects are correlated.
    """

    name: str
    groups: Ints
    z: Floats
    blocks: tuple[tuple[int, ...], ...]
    predictor: int = 0


@dataclass(frozen=True)
class Integration:
    """How group effects are modelled and integrated out.

    Attributes:
        across: As in `across_stages=`.
        nodes: For each effect; None is as many as each group needs.
        as_glmer: Whether None means quadrature only where `glmer` has it: for one effect a group.
        keeps_prior: Whether their covariance has its weak prior even if the coefficients have none.
        leans_to_shared: Whether that prior also draws correlated effects towards a shared one.
    """

    across: str = "independent"
    nodes: int | None = 1
    as_glmer: bool = False
    keeps_prior: bool = False
    leans_to_shared: bool = False


@dataclass(frozen=True)
class PseudoRows:
    """Beliefs as weighted rows of one stage, which count in nothing but the estimates."""

    x: Floats
    y: Floats
    weights: Floats
    offset: Floats


@dataclass(frozen=True, kw_only=True)
class Problem:
    """The regression of `y` on the columns of `x`, which have the given `names`.

    Attributes:
        where: What messages call it.
        weights: How much each row counts in the likelihood.
        repeats: How many observations it stands for when priors are scaled; None for one each.
        row_weights: The weights before any rows were merged, which R's starting means use.
        prior: As the user stated it, before any scaling.
        offset: Of the first predictor; or predictors by rows.
        offered: Branches by rows, if some rows were offered only some.
        pseudo: Beliefs, already added as the last rows.
        reml: Whether a Gaussian's variances are to maximise the restricted likelihood.
        sandwich: Whether the estimate is to say how much of its precision is the prior's.
        explains: Whether it is to remark on separation that the prior has made up for.
    """

    stage: Stage
    where: str
    x: Matrix
    names: list[str]
    intercept: bool
    y: Floats
    weights: Floats
    prior: CoefPrior
    scaled: Scaling
    repeats: Floats | None = None
    row_weights: Floats | float = 1.0
    offset: Floats | None = None
    offered: Bools | None = None
    varying: tuple[Varying, ...] = ()
    integration: Integration = Integration()
    pseudo: PseudoRows | None = None
    reml: bool = False
    sandwich: bool = False
    explains: bool = False
    max_steps: int = MAX_STEPS

    @property
    def flat(self) -> bool:
        return self.prior.is_flat

    @property
    def family(self) -> Family:
        """For the engines of generalised linear models."""
        family = self.stage.family
        assert family is not None
        return family

    @cached_property
    def measured(self) -> tuple[Moments, Basis]:
        """The columns' statistics, and a basis for them that is safe to compute in."""
        return self._measure(None)

    def _measure(self, gram: Floats | None) -> tuple[Moments, Basis]:
        with np.errstate(over="ignore", invalid="ignore"):
            return condition(self.x, self.repeats, self.intercept, gram)

    def with_gram(self, gram: Floats) -> Problem:
        """The same, measured from the known cross-product of its columns."""
        return amended(self, measured=self._measure(gram))

    def with_prior(self, prior: CoefPrior) -> Problem:
        """The same rows, which need not be measured again."""
        changed = replace(self, prior=prior)
        vars(changed)["measured"] = self.measured
        return changed

    @property
    def observed(self) -> slice:
        """The rows that are data, and not beliefs."""
        return slice(None if self.pseudo is None else -len(self.pseudo.y))

    def eta(self, coef: Floats) -> Floats:
        """The linear predictor, for a stage that has just one."""
        eta = self.x.times(coef)
        return eta if self.offset is None else eta + self.offset

    def loglik(self, eta: Floats) -> float:
        """For a generalised linear model, without any binomial coefficients."""
        rows = self.observed
        return self.family.loglik(self.y[rows], eta[rows], self.weights[rows])

    @property
    def outcome_variance(self) -> Any:
        return float(self.y.var(ddof=1))

    @property
    def starting_dispersion(self) -> float:
        """arm starts from next to no noise, so that its first step all but ignores the prior."""
        family = self.stage.family
        return self.outcome_variance / 1e4 if family and family.has_dispersion else 1.0

    def prior_divisors(self, spread: Floats, scaled: Scaling | None = None) -> Floats:
        family = self.stage.family
        sd = np.sqrt(self.outcome_variance) if family and family.name == "gaussian" else None
        return scale_divisors(self.scaled if scaled is None else scaled, spread, sd)

    def with_columns(self, kept: Ints) -> Problem:
        return replace(
            self,
            x=self.x.columns(kept),
            names=[self.names[j] for j in kept],
            prior=self.prior.take(kept),
        )

    def with_rows(self, rows: Ints) -> Problem:
        """Some rows' outcomes and groups. Their columns are left as they are."""
        return replace(
            self,
            y=self.y[rows],
            weights=self.weights[rows],
            offset=None if self.offset is None else self.offset[..., rows],
            offered=None if self.offered is None else self.offered[:, rows],
            varying=tuple(replace(v, groups=v.groups[rows], z=v.z[rows]) for v in self.varying),
        )

    def with_pseudo_rows(self, pseudo: PseudoRows) -> Problem:
        count = len(self.x)
        zeros = np.zeros(len(pseudo.y))
        weights = np.append(self.weights, pseudo.weights)
        repeats = np.append(np.ones(count) if self.repeats is None else self.repeats, zeros)
        return replace(
            self,
            x=self.x.stacked_on(Matrix.of(pseudo.x)),
            y=np.append(self.y, pseudo.y),
            weights=weights,
            # With no prior to scale, the added rows may help to tell the columns apart.
            repeats=weights if self.flat else repeats,
            offset=None if self.offset is None else np.append(self.offset, pseudo.offset),
            row_weights=np.append(np.broadcast_to(self.row_weights, count), zeros + 1),
            pseudo=pseudo,
        )


@dataclass(frozen=True, kw_only=True)
class BatchProblem(Problem):
    """Problems with the same `x`, whose `y` is members by rows.

    So are `weights`, `row_weights` and `offset`, unless all members share them. `repeats` is zero
    in the rows that a member lacks, as its weights are.
    """

    @cached_property
    def counts(self) -> Floats:
        """Each member's number of observations."""
        everything = np.full(len(self.y), float(len(self.x)))
        return everything if self.repeats is None else self.repeats.sum(axis=1)

    @cached_property
    def outcome_variance(self) -> Floats:
        present = True if self.repeats is None else self.repeats > 0
        return np.asarray(self.y.var(axis=1, ddof=1, keepdims=True, where=present))

    def eta(self, coef: Floats) -> Floats:
        eta = self.x.times_each(coef)
        return eta if self.offset is None else eta + self.offset

    def take(self, members: Ints) -> BatchProblem:
        names = ("y", "weights", "row_weights", "offset", "repeats")
        return replace(self, **{name: _of(getattr(self, name), members) for name in names})


def _of(values: Any, members: Ints) -> Any:
    """Some members' rows; or else whatever all members share."""
    return values[members] if np.ndim(values) == 2 else values


@dataclass(frozen=True)
class Coupling:
    """A tree's stages as one `problem`, by their inclusive values. Each has some `columns`."""

    problem: Problem
    columns: list[Ints]
