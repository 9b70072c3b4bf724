"""What the exported script needs to know: the fitted rows, and each stage's formula."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from logitree.arrays import Bools, Floats, Ints
from logitree.data.availability import offered_branches
from logitree.data.columns import Column
from logitree.data.table import Table
from logitree.data.variables import column_for_r
from logitree.formula.terms import Expression, Formula, frozen_r_code, learns_from_rows
from logitree.inference.fitted import FittedModel
from logitree.inference.observed import Observed
from logitree.model.account import Account
from logitree.model.rows import NewRows
from logitree.model.structure import Rows, Structure
from logitree.r.export.integration import Block, blocks_of
from logitree.spec.spec import Spec

# Up to this many observations, the script simply repeats each row by its weight.
_MOST_REPEATED_ROWS = 1_000_000


@dataclass(frozen=True)
class ExportedFit:
    """A fit with its rows. `weights` names the column that holds each row's whole weight."""

    observed: Observed
    weights: str | None

    @classmethod
    def of(cls, model: FittedModel, table: Table) -> ExportedFit:
        observed = Observed.of(model, table)
        weights = model.spec.weights
        if observed.factors is not None:
            total = observed.factors * (table.amounts(weights, "Weights") if weights else 1.0)
            weights = table.attach("total weight", total)
        return cls(observed, weights)

    @property
    def spec(self) -> Spec:
        return self.observed.model.spec

    @property
    def structure(self) -> Structure:
        return self.observed.model.structure

    @property
    def rule(self) -> Any:
        return self.structure.rule

    @property
    def account(self) -> Account:
        return self.observed.model.account

    @property
    def new(self) -> NewRows:
        return self.observed.new

    @property
    def main(self) -> Formula:
        return self.spec.terms

    @property
    def has_stages(self) -> bool:
        """Whether it is made of yes/no or ordered stages, whose weights count as repeats."""
        return self.spec.kind.part == "stage"

    @property
    def is_for_categories(self) -> bool:
        return len(self.rule.outputs) > 1

    @cached_property
    def _observations(self) -> Floats:
        return self.observed.weights[self.new.complete]

    @property
    def weighted(self) -> bool:
        return bool(self.weights) or self.main.count_names is not None

    @cached_property
    def repeats_rows(self) -> bool:
        """Whether the script makes one row for each observation, which needs no weights at all."""
        if not self.has_stages or not self.weighted:
            return False
        rows = self.new.complete
        amounts = [self._observations, self.observed.response.outcomes(rows) * self._observations]
        if self.weights:
            amounts.append(self.new.table.amounts(self.weights, "Weights")[rows])
        whole = all(np.allclose(values, np.round(values), 0, 1e-9) for values in amounts)
        return whole and self._observations.sum() <= _MOST_REPEATED_ROWS

    @cached_property
    def learns_alike(self) -> bool:
        """Whether R, given the script's rows, learns the same knots and centres as we did."""
        if self.spec.has_survey_design:
            return False
        if self.has_stages:
            return self.repeats_rows or not self.weighted
        whole = len(self.new.complete) == len(self.new.table)
        return whole and (self.main.count_names is None or not self.is_for_categories)

    def formula_of(self, stage: str) -> Formula:
        right_side = self.account.stage_formulas.get(stage)
        return self.main if right_side is None else self.spec.stage_terms(right_side)

    @property
    def has_robust_link(self) -> bool:
        return any(s.family and s.family.link.needs_step_control for s in self.rule.stages)

    @property
    def has_group_beliefs(self) -> bool:
        """Whether some belief names a group, and so has moved that group's effects."""
        columns = set(self.structure.encoding.group_columns)
        return any(
            belief.at is None or columns & set(belief.at) for belief in self.spec.beliefs or ()
        ) and bool(columns)

    @cached_property
    def blocks(self) -> list[Block]:
        """Each stage's."""
        return blocks_of(self.observed.model)

    @cached_property
    def encoded(self) -> Rows:
        """The rows of the data file."""
        return self.new.encode(self.new.complete)

    def _reaching(self, position: int) -> Bools:
        """Which of the data file's rows a stage was fitted to."""
        if not self.is_for_categories:
            return np.ones(len(self.new.complete), dtype=bool)
        stage = self.rule.stages[position]
        outcomes = self.observed.response.outcomes(self.new.complete)
        reaches: Bools = outcomes[list(stage.categories)].sum(axis=0) > 0
        available = self.encoded.available
        if available is None or stage.takes_partial_offers or self.rule.couples_stages:
            return reaches
        return reaches & offered_branches(stage.branches, available).all(axis=0)

    def is_lme4_model(self, position: int) -> bool:
        if self.account.joint or self.has_robust_link or self.account.stages[position].prior:
            return False
        if self.blocks[position].twin_nodes is None:
            return False
        return not (self.rule.gives_probabilities and (self._observations % 1).any())

    @property
    def has_multinom_twin(self) -> bool:
        """Whether it is a tree that its inclusive values make the plain multinomial logit."""
        account = self.account
        return bool(
            self.spec.inclusive == 1
            and all(stage.prior is None and not stage.notes for stage in account.stages)
            and not (account.pooling or account.beliefs or account.stage_formulas)
            and not (self.main.groups or self.main.offsets or self.rule.available)
        )

    @cached_property
    def stage_terms(self) -> list[list[str]]:
        labels = self.structure.labels
        return [[labels[i][1] for i in places] for places in self.structure.stage_coefficients]

    def learns(self, formula: Formula) -> bool:
        varying = (e for group in formula.groups for e in group.effects.predictors)
        return any(map(learns_from_rows, (*formula.predictors, *varying)))

    def freezes(self, formula: Formula) -> bool:
        """lme4 would learn a group term's knots and centres from the stage's rows alone."""
        return self.learns(formula) and (bool(formula.groups) or not self.learns_alike)

    def code_of(self, expression: Expression, formula: Formula) -> str:
        """One of the variables of `formula`, as the script writes it."""
        if not self.freezes(formula):
            return expression.label
        (variable,) = (v for v in self.structure.encoding.variables if v.label == expression.label)
        code = frozen_r_code(variable.expression)
        return f"offset({code})" if expression in formula.offsets else code

    def right_side(self, formula: Formula, **left_out: Any) -> str:
        """`left_out` are changes to the formula, which leave its variables' code as it is."""
        return replace(formula, **left_out).right_side(lambda e: self.code_of(e, formula))

    def data_for_r(self) -> list[dict[str, Any]]:
        rows: Ints = self.new.complete
        return [
            column_for_r(name, self._column(name).take(rows))
            for name in dict.fromkeys([*self.account.columns, *filter(None, [self.weights])])
        ]

    def _column(self, name: str) -> Column:
        """A column with the levels that it had in training, whatever dtype it has now."""
        encoding = self.structure.encoding
        rule = self.rule
        column = self.new.table.column(name)
        for known in encoding.inputs:
            if known.name == name:
                return known.conform(column)
        if column.kind not in ("text", "factor"):
            return column
        levels = {
            v.expression.inputs[0]: v.levels for v in encoding.variables if not v.expression.code
        }
        if self.main.response[0].code is None:
            levels[self.main.response[0].inputs[0]] = rule.categories
        if name not in levels:
            return column
        return replace(column.recode(levels[name]), kind="factor", ordered=False)
