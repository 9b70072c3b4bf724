"""The rows of each stage, cut from one design matrix."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from logitree.arrays import Bools, Floats, Ints
from logitree.data.availability import offered_branches
from logitree.data.collapse import find_patterns
from logitree.data.design import Design, RightSide
from logitree.data.matrix import Matrix, as_slice
from logitree.data.response import CategoryResponse, Choices, NumericResponse
from logitree.errors import DataError
from logitree.model.priors import CoefPrior
from logitree.model.problem import BatchProblem, Coupling, Problem, Varying
from logitree.model.stages.base import Stage
from logitree.parallel import thread_map
from logitree.spec.family import Family, log_binomial_coefficients
from logitree.spec.prior import Scaling

# Rows times columns squared, from which it pays for stages to share their cross-products.
_SHARED_FROM_WORK = 10_000_000
# But no more values than this are held for them.
_MOST_SHARED = 4_000_000


@dataclass(frozen=True)
class StagePlan:
    """A stage, its formula's columns and its prior. `where` is what messages call it."""

    stage: Any
    where: str
    side: RightSide
    prior: CoefPrior
    scaled: Scaling


@dataclass(frozen=True)
class StageRows(ABC):
    """The data of all a model's stages, from which each one's are cut when it is fitted."""

    design: Design

    @property
    @abstractmethod
    def weights(self) -> Floats:
        """Of all the fitted rows."""

    @abstractmethod
    def problem(self, plan: StagePlan, **options: Any) -> Problem:
        """`options` are further fields of the problem."""

    def shared_by(self, plans: Sequence[StagePlan]) -> StageRows:
        """The same rows, with whatever work these stages would each repeat done once."""
        return self

    def counts(self, stage: Any) -> tuple[float, ...]:
        """The observations down each branch."""
        return ()

    def loglik_constant(self, stage: Stage) -> float:
        """What belongs in the stage's log-likelihood but depends on no parameter."""
        return 0.0

    def _fields(self, plan: StagePlan, x: Matrix, rows: Ints) -> dict[str, Any]:
        """Those of a problem that follow from the design `x`, whose rows are the table's `rows`."""
        side = plan.side
        names = self.design.encoding.names
        return {
            "stage": plan.stage,
            "where": plan.where,
            "x": x.columns(side.columns),
            "names": [names[column] for column in side.columns.tolist()],
            "intercept": side.intercept,
            "offset": _offset(x, side) if len(side.offsets) else None,
            "prior": plan.prior,
            "scaled": plan.scaled,
            "varying": self._varying([side] * plan.stage.moved, x, rows),
        }

    def _varying(self, sides: Sequence[RightSide], x: Matrix, rows: Ints) -> tuple[Varying, ...]:
        """`sides` are those of a stage's predictors."""
        design = self.design
        return tuple(
            Varying(
                design.encoding.groupings[term.grouping].name,
                design.groups[term.grouping][rows],
                x.columns(term.columns).to_array(),
                term.layout,
                predictor,
            )
            for predictor, side in enumerate(sides)
            for term in side.varying
        )


@dataclass(frozen=True)
class CategoryRows(StageRows):
    """Choices in the order of the tree's leaves, so that a stage's rows are one slice of `x`.

    `bounds` give the span of each category's rows, and any `grams` their cross-products.
    """

    x: Matrix
    choices: Choices
    available: Bools | None
    bounds: dict[int, tuple[int, int]]
    grams: dict[int, Floats] | None = None

    @classmethod
    def of(
        cls, design: Design, response: CategoryResponse, leaves: tuple[int, ...]
    ) -> CategoryRows:
        choices = response.choices(design.rows)
        available = response.available
        keys = design.keys + ([] if available is None else [available.T])
        keyed = [*((key, choices.rows) for key in keys), (choices.category, None)]
        if patterns := find_patterns(keyed, len(choices.rows)):
            choices = replace(
                choices.take(patterns.examples), weights=patterns.total(choices.weights)
            )
        place = np.zeros(len(response.labels), dtype=np.uint8)
        place[list(leaves)] = np.arange(len(leaves))
        places = place[choices.category]
        choices = choices.take(np.argsort(places, kind="stable"))
        stops = np.cumsum(np.bincount(places, minlength=len(leaves))).tolist()
        return cls(
            design,
            design.matrix(choices.rows),
            choices,
            None if available is None else available[:, choices.rows],
            dict(zip(leaves, zip([0, *stops], stops, strict=False), strict=True)),
        )

    @property
    def weights(self) -> Floats:
        return self.choices.weights

    def shared_by(self, plans: Sequence[StagePlan]) -> CategoryRows:
        """A stage's cross-product is the sum of its categories'."""
        size = self.x.width**2
        is_large = len(self.x) * size >= _SHARED_FROM_WORK and self.x.sparse is None
        if not is_large or self.available is not None or len(self.bounds) * size > _MOST_SHARED:
            return self
        if sum(map(self._has_all_columns, plans)) < 2:
            return self

        def gram(bounds: tuple[int, int]) -> Floats:
            rows = slice(*bounds)
            with np.errstate(over="ignore", invalid="ignore"):
                return self.x.rows(rows).gram(_as_repeats(self.weights[rows]))

        grams = thread_map(gram, list(self.bounds.values()), threaded=True)
        return replace(self, grams=dict(zip(self.bounds, grams, strict=True)))

    def _has_all_columns(self, plan: StagePlan) -> bool:
        return np.array_equal(plan.side.columns, self.x.dense_at)

    @cached_property
    def _totals(self) -> list[float]:
        return np.bincount(self.choices.category, self.choices.weights).tolist()  # type: ignore[no-any-return]

    def counts(self, stage: Any) -> tuple[float, ...]:
        totals = self._totals
        return tuple([math.fsum([totals[k] for k in branch]) for branch in stage.branches])

    def decided_by(self, stage: Any) -> tuple[Ints | slice, Ints]:
        """The choices that a stage decides, and the branch that each one took."""
        spans = sorted(
            (*self.bounds[k], place) for place, branch in enumerate(stage.branches) for k in branch
        )
        starts, stops, places = zip(*spans, strict=True)
        taken = np.array(places).repeat([stop - start for start, stop, _ in spans])
        if self.available is None and starts[1:] == stops[:-1]:
            return slice(starts[0], stops[-1]), taken
        reach = np.concatenate(list(map(np.arange, starts, stops)))
        if self.available is None:
            return reach, taken
        decided = offered_branches(stage.branches, self.available[:, reach]).sum(axis=0) > 1
        return as_slice(reach[decided]), taken[decided]

    def problem(self, plan: StagePlan, **options: Any) -> Problem:
        stage = plan.stage
        offered = None
        rows, taken = self.decided_by(stage)
        fewest = np.bincount(taken, minlength=len(stage.branches)).min()
        if not len(taken) or not (stage.is_yes_no or fewest):
            raise DataError(
                f"Cannot fit {plan.where}: too few of the rows that reach it were offered all its "
                "branches. Choose a tree whose stages compare categories offered together."
            )
        if self.available is not None and stage.takes_partial_offers:
            offered = offered_branches(stage.branches, self.available[:, rows])
        weights = self.choices.weights[rows]
        problem = Problem(
            **self._fields(plan, self.x.rows(rows), self.choices.rows[rows]),
            **options,
            y=stage.outcome(taken),
            weights=weights,
            repeats=_as_repeats(weights),
            offered=offered,
        )
        if self.grams is None or not self._has_all_columns(plan):
            return problem
        with np.errstate(over="ignore", invalid="ignore"):
            first, *others = (self.grams[k] for branch in stage.branches for k in branch)
            return problem.with_gram(sum(others, first))

    def batch(self, plans: Sequence[StagePlan], **options: Any) -> BatchProblem:
        """All the choices, with no weight in each yes/no stage on those that it does not decide."""
        y, weights = np.zeros((2, len(plans), len(self.x)))
        for member, plan in enumerate(plans):
            rows, taken = self.decided_by(plan.stage)
            y[member, rows] = plan.stage.outcome(taken)
            weights[member, rows] = self.choices.weights[rows]
        fields = self._fields(plans[0], self.x, self.choices.rows)
        return BatchProblem(**fields, **options, y=y, weights=weights, repeats=weights)

    def coupling(self, stage: Stage, plans: Sequence[StagePlan]) -> Coupling:
        """All the choices, for a `stage` that has a predictor for each of these plans."""
        sides = [plan.side for plan in plans]
        columns = np.unique(np.concatenate([side.columns for side in sides]))
        weights = self.choices.weights
        whole = StagePlan(
            stage, "the tree", RightSide(columns, np.arange(0)), CoefPrior.flat(len(columns)), False
        )
        problem = Problem(
            **self._fields(whole, self.x, self.choices.rows),
            y=self.choices.category.astype(np.float64),
            weights=weights,
            repeats=_as_repeats(weights),
            offered=self.available,
        )
        problem = replace(problem, varying=self._varying(sides, self.x, self.choices.rows))
        if any(len(side.offsets) for side in sides):
            problem = replace(problem, offset=np.stack([_offset(self.x, side) for side in sides]))
        return Coupling(problem, [np.searchsorted(columns, side.columns) for side in sides])


@dataclass(frozen=True)
class NumericRows(StageRows):
    """The rows of a model with one stage and a numeric outcome."""

    response: NumericResponse

    @cached_property
    def _all_weights(self) -> Floats:
        return self.response.weights(self.design.rows)

    @property
    def weights(self) -> Floats:
        return self._all_weights[self.design.rows]

    def loglik_constant(self, stage: Stage) -> float:
        if stage.family is None or stage.family.name != "binomial":
            return 0.0
        y = self.response.y
        rows = self.design.rows
        weights = self._all_weights
        mixed = rows[(y[rows] > 0) & (y[rows] < 1)]
        trials = (weights if self.response.trials is None else self.response.trials)[mixed]
        return float(weights[mixed] / trials @ log_binomial_coefficients(y[mixed], trials))

    def problem(self, plan: StagePlan, **options: Any) -> Problem:
        rows = self.design.rows
        y = self.response.y
        weights = self._all_weights
        repeats = None
        family = plan.stage.family
        if family is None or _rows_can_merge(family):
            keys = [(key, rows) for key in (*self.design.keys, y, weights)]
            if patterns := find_patterns(keys, len(rows)):
                rows = rows[patterns.examples]
                repeats = patterns.total(None)
        return Problem(
            **self._fields(plan, self.design.matrix(rows), rows),
            **options,
            y=y[rows],
            weights=weights[rows] if repeats is None else weights[rows] * repeats,
            row_weights=weights[rows],
            repeats=repeats,
        )


def _as_repeats(weights: Floats) -> Floats | None:
    return None if (weights == 1).all() else weights


def _offset(x: Matrix, side: RightSide) -> Floats:
    return x.columns(side.offsets).times(np.ones(len(side.offsets)))


def _rows_can_merge(family: Family) -> bool:
    """Not if a dispersion counts them; nor if the row that then balances arm's column means,
    which lies far out, could have an impossible mean."""
    is_safe = family.is_yes_no if family.is_binomial else family.link.name == "log"
    return is_safe and not family.has_dispersion
