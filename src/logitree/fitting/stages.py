"""The rows of each stage, cut from one design matrix, as problems for the engines."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from logitree.arrays import Bools, Floats, Ints
from logitree.data.matrix import Matrix, as_slice
from logitree.data.outcome import Choices, offered_branches
from logitree.data.training import RightSide, Training
from logitree.errors import DataError, FormulaError
from logitree.estimate.multinomial import MultinomialProblem
from logitree.estimate.ordered import OrderedProblem
from logitree.estimate.problem import GlmProblem
from logitree.fitting.job import StageJob
from logitree.fitting.layout import Layout, total_offset, varying_terms
from logitree.model.account import CoefPrior
from logitree.model.rules import CategoryRule, TreeRule
from logitree.model.stages import AnyStage, BinaryStage, CumulativeStage
from logitree.spec.family import Family
from logitree.spec.labels import spell


@dataclass(frozen=True)
class StagePlan:
    """How to fit one stage. `bin_counts` are for a cumulative one."""

    stage: AnyStage
    where: str
    side: RightSide
    prior: CoefPrior
    scaled: bool
    engine: str = "r"
    bin_counts: Floats | None = None


@dataclass(frozen=True)
class StageData:
    """Choices in the order of the tree's leaves, so that a stage's rows are one slice of `x`."""

    training: Training
    x: Matrix
    choices: Choices
    available: Bools | None
    bounds: dict[int, tuple[int, int]]

    @classmethod
    def of(
        cls, training: Training, choices: Choices, rule: CategoryRule, available: Bools | None
    ) -> StageData:
        leaves = (
            sum(rule.stages[0].branches, ())
            if isinstance(rule, TreeRule)
            else tuple(range(len(rule.categories)))
        )
        place = np.zeros(len(rule.categories), dtype=np.uint8)
        place[list(leaves)] = np.arange(len(leaves))
        choices = choices.collapse(training, available)
        places = place[choices.category]
        choices = choices.take(np.argsort(places, kind="stable"))
        stops = np.cumsum(np.bincount(places, minlength=len(leaves))).tolist()
        return cls(
            training,
            training.encoding.matrix(training.variables, choices.rows),
            choices,
            None if available is None else available[:, choices.rows],
            dict(zip(leaves, zip([0, *stops], stops, strict=False), strict=True)),
        )

    def rows(self, stage: AnyStage) -> tuple[Ints | slice, Ints]:
        """The choices that `stage` decides, and the branch that each one took."""
        spans = sorted(
            (*self.bounds[k], place) for place, own in enumerate(stage.branches) for k in own
        )
        starts, stops, places = np.array(spans).T
        taken = np.repeat(places, stops - starts)
        if self.available is None and (starts[1:] == stops[:-1]).all():
            return slice(starts[0], stops[-1]), taken
        reach = np.concatenate(list(map(np.arange, starts, stops)))
        if self.available is None:
            return reach, taken
        decided = offered_branches(stage.branches, self.available[:, reach]).all(axis=0)
        return as_slice(reach[decided]), taken[decided]

    def jobs(self, plans: Sequence[StagePlan]) -> list[StageJob]:
        totals = np.bincount(self.choices.category, self.choices.weights)

        def job(plan: StagePlan) -> StageJob:
            counts = tuple(float(totals[list(own)].sum()) for own in plan.stage.branches)
            # lme4 is slow enough to be worth a second R at any size.
            size = (
                len(self.x)
                * self.x.width
                * (1000 if plan.side.varying and plan.engine == "r" else 1)
            )
            return StageJob(
                plan.where, plan.engine, partial(stage_problem, plan, self), size, counts
            )

        return list(map(job, plans))


def stage_problem(
    plan: StagePlan, data: StageData
) -> GlmProblem | OrderedProblem | MultinomialProblem:
    stage, side = plan.stage, plan.side
    rows, taken = data.rows(stage)
    if not len(taken) or (
        len(stage.branches) > 2 and not np.bincount(taken, minlength=len(stage.branches)).all()
    ):
        raise DataError(
            f"Cannot fit {plan.where}: too few of the rows that reach it were offered all its "
            "branches. Choose a tree whose stages compare categories that were offered together."
        )
    x, weights = data.x.rows(rows), data.choices.weights[rows]
    shared: dict[str, Any] = {
        "name": stage.name,
        "where": plan.where,
        "x": x.columns(side.columns),
        "names": [data.training.encoding.names[column] for column in side.columns],
        "intercept": side.intercept,
        "weights": weights,
        "repeats": None if (weights == 1).all() else weights,
        "offset": total_offset(x, side),
        "prior": plan.prior,
        "scaled": plan.scaled,
    }
    if isinstance(stage, BinaryStage):
        varying = varying_terms(data.training, side, x, data.choices.rows[rows])
        return GlmProblem(
            **shared, y=1.0 - taken, family=Family.binomial(stage.link), varying=varying
        )
    if side.varying:
        raise FormulaError(
            f"Group terms are for yes/no stages, which {plan.where} is not. "
            "Fit the categories as a chain with lt.nested."
        )
    if isinstance(stage, CumulativeStage):
        if not side.intercept:
            raise FormulaError(
                f"The cutpoints of {plan.where} are its intercepts, so its formula cannot drop "
                "the intercept. Remove the '- 1' or '0 +'."
            )
        assert plan.bin_counts is not None
        return OrderedProblem(**shared, y=taken, link=stage.link, bin_counts=plan.bin_counts)
    if len(side.offsets):
        raise FormulaError("lt.multinom takes no offset. lt.nested takes one for each stage.")
    return MultinomialProblem(**shared, y=taken)


def lay_out(plans: list[StagePlan], rule: CategoryRule, data: StageData) -> Layout:
    layout, none, training = Layout(), np.arange(0), data.training
    for plan in plans:
        stage, columns, offsets = plan.stage, plan.side.columns, plan.side.offsets
        terms = [training.encoding.names[column] for column in columns]
        firsts = [spell(rule.categories[branch[0]]) for branch in stage.branches]
        if isinstance(stage, BinaryStage):
            layout.add(stage.name, terms, columns, offsets)
            if plan.side.varying:
                layout.add_groups(plan.side, training, data.choices.rows[data.rows(stage)[0]])
        elif isinstance(stage, CumulativeStage):
            cuts = [f"{low}|{high}" for low, high in itertools.pairwise(firsts)]
            layout.add(stage.name, [*terms[1:], cuts[0]], np.roll(columns, -1), offsets)
            for cut in cuts[1:]:
                layout.add(stage.name, [cut], columns[:1], none)
        else:
            for category in firsts[1:]:
                layout.add(category, terms, columns, none)
    return layout
