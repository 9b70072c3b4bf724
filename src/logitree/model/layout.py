"""Numbering the parameters of a model's stages."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from logitree.arrays import Ints
from logitree.data.design import Design, RightSide, VaryingSide
from logitree.model.rules.base import Rule
from logitree.model.stages.base import Role
from logitree.model.structure import GroupTerm, Predictor, Structure


def is_lone(role: Role) -> bool:
    """Whether a predictor is one parameter, the same in every row."""
    return role in ("cutpoint", "constant")


def role_columns(role: Role) -> slice:
    """Which of a stage's columns a predictor uses, any intercept being the first."""
    return {"linear": slice(None), "score": slice(1, None)}.get(role, slice(1))


def group_slots(design: Design, side: VaryingSide, rows: Ints) -> Ints:
    """Each group's place among those that occur in `rows`, or -1."""
    count = len(design.encoding.groupings[side.grouping])
    occurs = np.bincount(design.groups[side.grouping][rows], minlength=count) > 0
    return np.where(occurs, np.cumsum(occurs) - 1, -1)


def lay_out(
    design: Design, rule: Rule, sides: Sequence[RightSide], rows_of: Callable[[int], Ints]
) -> Structure:
    """`sides` are the stages' own, and `rows_of` gives the table rows that reach a stage."""
    predictors = []
    labels = list[tuple[str, str]]()
    none = np.arange(0)
    for stage, side in zip(rule.stages, sides, strict=True):
        names = stage.predictor_names(rule.categories)
        for position, (role, name) in enumerate(zip(stage.roles, names, strict=True)):
            columns = np.arange(1) if is_lone(role) else side.columns[role_columns(role)]
            params = len(labels) + np.arange(len(columns))
            predictors.append(Predictor(columns, params, none if position else side.offsets))
            if is_lone(role):
                labels.append((stage.name, name))
            else:
                labels += [(name or stage.name, design.encoding.names[j]) for j in columns]

    groups = []
    taken = len(labels)

    def take(*shape: int) -> Ints:
        nonlocal taken
        taken += math.prod(shape)
        return np.arange(taken - math.prod(shape), taken).reshape(shape)

    for position, (span, side) in enumerate(zip(rule.spans, sides, strict=True)):
        roots = [take(len(varying.columns), len(varying.columns)) for varying in side.varying]
        for varying, root in zip(side.varying, roots, strict=True):
            slots = group_slots(design, varying, rows_of(position))
            effects = take(len(varying.columns), int(slots.max()) + 1)
            blocks = tuple(map(len, varying.blocks))
            groups.append(
                GroupTerm(
                    span.start, varying.grouping, varying.columns, blocks, root, effects, slots
                )
            )
    return Structure(design.encoding, rule, tuple(predictors), tuple(labels), tuple(groups))
