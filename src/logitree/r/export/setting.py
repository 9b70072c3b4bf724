"""What the exported script needs to know: the fitted rows, and each stage's formula."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.data.columns import Column
from logitree.data.table import Table
from logitree.data.training import read_response
from logitree.data.variables import column_for_r
from logitree.formula.terms import Expression, Formula, parse_formula
from logitree.inference.observed import Observed
from logitree.inference.rows import NewRows
from logitree.model.account import Account
from logitree.model.record import Record
from logitree.model.rules import MeanRule
from logitree.spec.link import Robust

# Up to this many observations, the script simply repeats each row by its weight.
_MOST_REPEATED_ROWS = 1_000_000
_LEARNING = re.compile(
    r"\b(scale|poly|ns|bs|mean|median|sd|var|min|max|range|sum|quantile|relevel)\(|.\b(factor|ordered|interaction)\("
)


@dataclass(frozen=True)
class Setting:
    """`new` holds the fitted rows alone, and `observations` how many each stands for."""

    record: Record
    account: Account
    main: Formula
    new: NewRows
    observations: Floats
    weights: str | None

    @classmethod
    def of(cls, record: Record, account: Account, table: Table) -> Setting:
        observed = Observed.of(record, account, table)
        weights = account.call.arguments.get("weights")
        if observed.factors is not None:
            own = observed.factors * (table.amounts(weights, "Weights") if weights else 1.0)
            weights = table.attach("total weight", own)
        rows = observed.new.complete
        return cls(record, account, observed.formula, observed.new, observed.weights[rows], weights)

    @property
    def weighted(self) -> bool:
        return bool(self.weights) or self.main.count_names is not None

    @cached_property
    def repeats_rows(self) -> bool:
        """Whether the script makes one row for each observation, which needs no weights at all."""
        if not self.account.has_stages or not self.weighted:
            return False
        parts = read_response(self.main, self.new.table) if self.main.count_names else []
        amounts = [part.as_numbers().values[self.new.complete] for part in parts]
        whole = all((values == np.round(values)).all() for values in [self.observations, *amounts])
        if self.weights:
            given = self.new.table.amounts(self.weights, "Weights")[self.new.complete]
            whole = whole and bool((given == np.round(given)).all())
        return whole and self.observations.sum() <= _MOST_REPEATED_ROWS

    @cached_property
    def learns_alike(self) -> bool:
        """Whether R, given the script's rows, learns the same knots and centres as we did."""
        if self.account.has_sandwich:
            return False
        if self.account.has_stages:
            return self.repeats_rows or not self.weighted
        whole = len(self.new.complete) == len(self.new.table)
        return whole and (self.main.count_names is None or isinstance(self.record.rule, MeanRule))

    def formula_of(self, stage: str) -> Formula:
        own, parent = self.account.stage_formulas.get(stage), self.account.call.explicit_formula
        keep_order = self.account.kind == "bayesglm"
        return (
            self.main
            if own is None
            else parse_formula(own, (), parent=parent, keep_order=keep_order)
        )

    @property
    def is_joint(self) -> bool:
        return self.account.joint

    @property
    def has_robust_link(self) -> bool:
        rule = self.record.rule
        links = (
            [rule.family.link]
            if isinstance(rule, MeanRule)
            else [getattr(s, "link", None) for s in rule.stages]
        )
        return any(isinstance(link, Robust) for link in links)

    def is_lme4_model(self, position: int) -> bool:
        plain = not (self.is_joint or self.has_robust_link)
        return plain and self.account.stages[position].prior is None and self._whole_weights

    @property
    def _whole_weights(self) -> bool:
        rule = self.record.rule
        binomial = not isinstance(rule, MeanRule) or rule.family.is_binomial
        return not binomial or np.array_equal(self.observations, np.round(self.observations))

    @cached_property
    def stage_terms(self) -> list[list[str]]:
        return [[self.record.labels[i][1] for i in own] for own in self.record.stage_coefficients()]

    def learns(self, formula: Formula) -> bool:
        varying = (e for group in formula.groups for e in group.effects.predictors)
        return any(_LEARNING.search(e.label) for e in (*formula.predictors, *varying) if e.code)

    def freezes(self, formula: Formula) -> bool:
        """lme4 would learn a group term's knots and centres from the stage's rows alone."""
        return self.learns(formula) and (bool(formula.groups) or not self.learns_alike)

    def right_side(self, formula: Formula, *, with_groups: bool = True) -> str:
        freezes = self.freezes(formula)
        formula = formula if with_groups else replace(formula, groups=())
        if not freezes:
            return formula.right_side()
        frozen = {
            variable.label: variable.expression.code for variable in self.record.encoding.variables
        }

        def spelt(expression: Expression) -> str:
            if expression.code is None:
                return expression.label
            code = (
                f"offset({frozen[expression.label]})"
                if expression in formula.offsets
                else frozen[expression.label]
            )
            parsed = parse_formula(f"~ {code}", (), parent=self.account.call.explicit_formula)
            (checked,) = parsed.predictors
            exact = str(checked.code).replace("known_levels(", "factor(")
            return f"offset({exact})" if parsed.offsets else exact

        return formula.right_side(spelt)

    def data_for_r(self) -> list[dict[str, Any]]:
        rows: Ints = self.new.complete
        return [
            column_for_r(name, self._column(name).take(rows))
            for name in dict.fromkeys([*self.account.columns, *filter(None, [self.weights])])
        ]

    def _column(self, name: str) -> Column:
        """A column with the levels that it had in training, whatever dtype it has now."""
        encoding, rule, column = self.record.encoding, self.record.rule, self.new.table.column(name)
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
