"""What is averaged: each output, a sum of some categories, or an expected score."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias, cast

import numpy as np
import pandas as pd

from logitree.arrays import Floats
from logitree.errors import SpecError, suggestion
from logitree.inference.decompose import read_scores
from logitree.model.rules.base import Rule
from logitree.model.rules.tree import TreeRule
from logitree.spec.labels import Label, spell

# Some categories; or by name, those to add up.
CategoriesLike: TypeAlias = Hashable | Sequence[Any] | Mapping[Any, Any]
EXPECTED_SCORE = "expected score"


@dataclass(frozen=True)
class Quantities:
    """Linear functions of a rule's outputs: `offset` plus `matrix` times them.

    `bounds` holds each one's lowest and highest possible value.
    """

    labels: list[Label]
    matrix: Floats
    offset: Floats
    bounds: Floats

    @classmethod
    def of(cls, rule: Rule, categories: Any = None, scores: Any = None) -> Quantities:
        count = len(rule.outputs)
        if categories is None and scores is None:
            bounds = np.tile(rule.stages[0].mean_range, (count, 1))
            return cls(list(rule.outputs), np.eye(count), np.zeros(count), bounds)
        if not rule.categories:
            raise SpecError(
                "categories= and scores= need a fit to categories, or to a yes/no outcome; "
                "this one predicts a mean."
            )
        rows = [] if categories is None else _sums(rule, categories)
        if scores is not None:
            rows.append((EXPECTED_SCORE, read_scores(cast("TreeRule", rule), scores)))
        weights = np.array([row for _, row in rows])
        if not np.isfinite(weights).all():
            raise SpecError(f"scores= must be finite numbers; got {scores!r}.")
        # A yes/no outcome has two categories, but one output.
        at_zero = rule.probabilities(np.zeros((count, 1)))
        matrix = weights @ (rule.probabilities(np.eye(count)) - at_zero)
        bounds = np.column_stack([weights.min(axis=1), weights.max(axis=1)])
        return cls([label for label, _ in rows], matrix, (weights @ at_zero)[:, 0], bounds)

    def __len__(self) -> int:
        return len(self.labels)

    def values(self, outputs: Floats) -> Floats:
        """From outputs along the first axis."""
        return self.changes(outputs) + self.offset.reshape(-1, *[1] * (outputs.ndim - 1))

    def changes(self, outputs: Floats) -> Floats:
        """From changes in the outputs, or their derivatives."""
        return outputs if self._are_outputs else np.tensordot(self.matrix, outputs, 1)

    @cached_property
    def _are_outputs(self) -> bool:
        return np.array_equal(self.matrix, np.eye(self.matrix.shape[1]))


def _sums(rule: Rule, given: Any) -> list[tuple[Label, Floats]]:
    """Each sum's label, and a 0 or 1 for each category."""
    known = [spell(label) for label in rule.categories]

    def listed(members: Any) -> list[Any]:
        return list(members) if pd.api.types.is_list_like(members) else [members]

    def place(label: Label) -> int:
        if spell(label) not in known:
            raise SpecError(f"There is no category {label!r}. {suggestion(label, rule.categories)}")
        return known.index(spell(label))

    if not isinstance(given, Mapping):
        given = {rule.categories[place(label)]: [label] for label in listed(given)}
    if not given:
        raise SpecError("categories= is empty. Give some, or sums such as {'agree': [4, 5]}.")
    sums = list[tuple[Label, Floats]]()
    for name, members in given.items():
        places = [place(label) for label in listed(members)]
        if not places or len(set(places)) < len(places):
            raise SpecError(f"List each category of {name!r} once; got {members!r}.")
        sums.append((name, np.bincount(places, minlength=len(known)).astype(np.float64)))
    return sums
