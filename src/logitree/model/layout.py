"""Numbering the parameters of a model's stages."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from logitree.arrays import Ints
from logitree.data.design import Design, RightSide
from logitree.model.group_terms import GroupTerm, Member, Shape, tied_stages
from logitree.model.problem import Integration
from logitree.model.rules.base import Rule
from logitree.model.structure import Predictor, Structure

# The label of an estimated inclusive value's coefficient, which belongs to no one stage.
INCLUSIVE_LABEL = ("all", "(Inclusive value)")


def lay_out(
    design: Design,
    rule: Rule,
    sides: Sequence[RightSide],
    rows_of: Callable[[int], Ints],
    across: str = Integration.across,
) -> Structure:
    """`sides` are the stages' own, and `rows_of` gives the table rows that reach a stage."""
    predictors = []
    labels = list[tuple[str, str]]()
    none = np.arange(0)
    column_names = design.encoding.names
    for stage, side in zip(rule.stages, sides, strict=True):
        names = stage.predictor_names(rule.categories)
        for position, (role, name) in enumerate(zip(stage.roles, names, strict=True)):
            columns = (
                np.arange(1) if stage.is_lone(position) else side.columns[stage.columns[position]]
            )
            params = len(labels) + np.arange(len(columns))
            predictors.append(Predictor(columns, params, none if position else side.offsets))
            if role in ("cutpoint", "constant"):
                labels += [
                    (stage.name, f"{name}.{column_names[j]}" if j else name) for j in columns
                ]
            else:
                labels += [(name or stage.name, column_names[j]) for j in columns.tolist()]
    if len(rule.roles) > len(predictors):
        predictors.append(Predictor(np.arange(1), np.array([len(labels)]), none))
        labels.append(INCLUSIVE_LABEL)

    groups = []
    taken = len(labels)

    def take(*shape: int) -> Ints:
        nonlocal taken
        taken += math.prod(shape)
        return np.arange(taken - math.prod(shape), taken).reshape(shape)

    sets = tied_stages([[term.grouping for term in side.varying] for side in sides], across)
    if sets and rule.couples_stages:
        sets = [list(range(len(sides)))]
    for stages in sets:
        members = _members(rule, sides, stages)
        shapes = {
            grouping: Shape.of(found, across, design.encoding.groupings[grouping].name)
            for grouping, found in members.items()
        }
        roots = [take(len(shape.columns), shape.width) for shape in shapes.values()]
        for (grouping, shape), root in zip(shapes.items(), roots, strict=True):
            occurs = np.zeros(len(design.encoding.groupings[grouping]), dtype=bool)
            for position in stages:
                if rule.couples_stages:
                    occurs[:] = True
                elif any(term.grouping == grouping for term in sides[position].varying):
                    occurs[design.groups[grouping][rows_of(position)]] = True
            effects = take(len(shape.columns), int(occurs.sum()))
            slots = np.where(occurs, np.cumsum(occurs) - 1, -1)
            groups.append(
                GroupTerm(
                    grouping,
                    across,
                    shape.predictors,
                    shape.columns,
                    shape.blocks,
                    root,
                    effects,
                    slots,
                )
            )
    return Structure(design.encoding, rule, tuple(predictors), tuple(labels), tuple(groups))


def _members(rule: Rule, sides: Sequence[RightSide], stages: list[int]) -> dict[int, list[Member]]:
    members: dict[int, list[Member]] = defaultdict(list)
    for position in stages:
        stage = rule.stages[position]
        for place in range(stage.moved):
            for term in sides[position].varying:
                predictor = rule.spans[position].start + place
                members[term.grouping].append(Member(predictor, term.layout, stage.direction))
    return members
