"""Rules turn the stages' linear predictors into predictions: probabilities, or a mean."""

from __future__ import annotations

from logitree.model.rules.base import Rule
from logitree.model.rules.combinations import CodeRule, MixtureRule
from logitree.model.rules.inclusive import InclusiveRule
from logitree.model.rules.mean import MeanRule
from logitree.model.rules.tree import TreeRule

RULE_TYPES: tuple[type[Rule], ...] = (TreeRule, InclusiveRule, MixtureRule, CodeRule, MeanRule)


__all__ = ["RULE_TYPES", "CodeRule", "MeanRule", "MixtureRule", "Rule", "TreeRule"]
