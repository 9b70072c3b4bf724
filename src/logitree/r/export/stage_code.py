"""Pieces of R code that every kind of stage needs."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logitree.arrays import Floats
from logitree.formula.terms import Formula
from logitree.model.account import StageAccount
from logitree.model.rules import CategoryRule
from logitree.r.export import r_text as r
from logitree.r.export.setting import Setting
from logitree.spec.family import Family
from logitree.spec.labels import spell
from logitree.spec.link import Robit, Robust

# Each side's optimiser stops on its own, about this close to the optimum.
OPTIMISER = 2e-5


@dataclass(frozen=True)
class StageCode:
    setting: Setting
    position: int

    @property
    def account(self) -> StageAccount:
        return self.setting.account.stages[self.position]

    @property
    def fit(self) -> str:
        return f"fit{self.position + 1}"

    @property
    def results(self) -> str:
        return f"results{self.position + 1}"

    @cached_property
    def formula(self) -> Formula:
        return self.setting.formula_of(self.account.name)

    @property
    def has_weights(self) -> bool:
        """Whether `d$.w` holds frequency weights that the stage must use."""
        return self.setting.weighted and not self.setting.repeats_rows

    @property
    def is_joint(self) -> bool:
        return bool(self.formula.groups) or self.setting.is_joint

    @property
    def frequencies(self) -> list[str]:
        """An argument to say that weights are repeats, which have no binomial coefficient."""
        return ["frequencies = TRUE"] * (self.setting.account.has_stages and self.has_weights)

    @property
    def _rule(self) -> CategoryRule:
        assert isinstance(self.setting.record.rule, CategoryRule)
        return self.setting.record.rule

    def labels(self, categories: tuple[int, ...] | None = None) -> str:
        """Some categories, or all that reach this stage, as an R vector."""
        own = (
            sum(self._rule.stages[self.position].branches, ()) if categories is None else categories
        )
        return r.literal(spell(self._rule.categories[category]) for category in own)

    def offers(self, every: bool = False) -> list[str]:
        """For each branch that may be unavailable (or for `every` one), whether it was offered."""
        available, codes = self._rule.available, []
        for branch in self._rule.stages[self.position].branches:
            if all(category in available for category in branch):
                columns = (r.column(available[category]) for category in branch)
                codes.append(f"({' + '.join(columns)} > 0)")
            elif every:
                codes.append("TRUE")
        return codes

    def rows(self) -> str:
        return "rows <- " + " & ".join([f"d$.y %in% {self.labels()}", *self.offers()])

    def design(self) -> list[str]:
        """Code that leaves the design matrix of all rows in `x`, and any offset in `shift`."""
        right, keep_order = (
            self.setting.right_side(self.formula, with_groups=False),
            self.setting.account.kind == "bayesglm",
        )
        formula = f"terms(~ {right}, keep.order = TRUE)" if keep_order else f"~ {right}"
        lines = [r.assign("frame", "model.frame", [formula, "d", "drop.unused.levels = TRUE"])]
        if self.has_polynomial_contrasts:
            lines.append(
                'for (v in grep("^ordered[(]", names(frame))) contrasts(frame[[v]]) <- "contr.poly"'
            )
        lines.append("x <- model.matrix(terms(frame), frame)")
        extra = self.setting.account.call.arguments.get("offset")
        offsets = ["model.offset(frame)"] * bool(self.formula.offsets) + (
            [r.column(extra)] if extra else []
        )
        return lines + ([f"shift <- {' + '.join(offsets)}"] if offsets else [])

    @property
    def has_polynomial_contrasts(self) -> bool:
        return any(e.label.startswith("ordered(") for e in self.formula.predictors)

    @property
    def has_offset(self) -> bool:
        return bool(self.formula.offsets or self.setting.account.call.arguments.get("offset"))


def compact(values: Floats, default: float | None = None) -> str | None:
    """A vector as one number if it is constant, and as nothing if that is R's own default."""
    if not len(values) or (values == default).all():
        return None
    return r.literal(values if len(np.unique(values)) > 1 else values[0])


def family_code(family: Family) -> str:
    link = r.string(family.link.name)
    if isinstance(family.link, Robit):
        link = f"robit({r.literal(family.link.df)})"
    if isinstance(family.link, Robust):
        link = f"robust({r.literal(family.link.eps)})"
    if family.name == "quasi":
        return f"quasi({link}, {r.string(family.variance_name)})"
    return f"{Family.read(family.name).name}({link})"
