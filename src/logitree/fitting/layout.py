"""Where each stage's columns, groups and parameters go."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.data.matrix import Matrix
from logitree.data.training import RightSide, Training, VaryingSide
from logitree.estimate.problem import Estimate, Varying
from logitree.model.record import GroupEffects, Predictor, Record, Source
from logitree.model.rules import MeanRule, Rule


def total_offset(x: Matrix, side: RightSide) -> Floats | None:
    return x.columns(side.offsets).times(np.ones(len(side.offsets))) if len(side.offsets) else None


def varying_terms(
    training: Training, side: RightSide, x: Matrix, rows: Ints
) -> tuple[Varying, ...]:
    """The group terms of the design `x`, whose rows are the table's `rows`."""
    terms = []
    for own in side.varying:
        groups = training.groups[own.grouping][rows]
        name = training.encoding.groupings[own.grouping].name
        z = x.columns(own.columns).to_array()
        terms.append(
            Varying(name, _slots(training, own, rows)[groups], z, tuple(map(len, own.blocks)))
        )
    return tuple(terms)


def _slots(training: Training, side: VaryingSide, rows: Ints) -> Ints:
    """Each group's place among those that occur in `rows`, or -1."""
    count = len(training.encoding.groupings[side.grouping])
    occurs = np.bincount(training.groups[side.grouping][rows], minlength=count) > 0
    return np.where(occurs, np.cumsum(occurs) - 1, -1)


class Layout:
    """Collects linear predictors. Coefficients are numbered first, then groups' parameters."""

    def __init__(self) -> None:
        self.labels: list[tuple[str, str]] = []
        self._predictors: list[Predictor] = []
        self.group_params = 0

    def add(self, part: str, terms: Sequence[str], columns: Ints, offsets: Ints) -> None:
        params = len(self.labels) + np.arange(len(columns))
        self._predictors.append(Predictor(columns, params, offsets))
        self.labels += [(part, term) for term in terms]

    def add_groups(self, side: RightSide, training: Training, rows: Ints) -> None:
        """Give the last predictor the groups that occur in `rows`."""
        roots = [self._take(len(own.columns), len(own.columns)) for own in side.varying]
        varying = []
        for own, root in zip(side.varying, roots, strict=True):
            slots = _slots(training, own, rows)
            effects = self._take(len(own.columns), int(slots.max()) + 1)
            varying.append(
                GroupEffects(
                    own.grouping, own.columns, tuple(map(len, own.blocks)), root, effects, slots
                )
            )
        self._predictors[-1] = replace(self._predictors[-1], varying=tuple(varying))

    def _take(self, *shape: int) -> Ints:
        self.group_params += math.prod(shape)
        return np.arange(self.group_params - math.prod(shape), self.group_params).reshape(shape)

    def record(self, training: Training, rule: Rule) -> Record:
        """A record whose parameters are all zero, and certain."""
        shift = len(self.labels)
        predictors = tuple(
            replace(
                own,
                varying=tuple(
                    replace(v, root=v.root + shift, effects=v.effects + shift) for v in own.varying
                ),
            )
            for own in self._predictors
        )
        return Record(
            training.encoding,
            rule,
            predictors,
            np.zeros(shift + self.group_params),
            tuple(self.labels),
            (),
        )


def filled(record: Record, estimates: Sequence[Estimate], *, joint: bool) -> Record:
    """The record with its stages' estimates. `joint` ones share the columns of their factors."""
    params, main, conditional = record.params.copy(), [], []
    start, group_start = 0, len(record.labels)
    for estimate in estimates:
        at, values, factor = (
            start + np.arange(len(estimate.params)),
            estimate.params,
            estimate.factor,
        )
        start += len(at)
        if groups := estimate.groups:
            at = np.concatenate([at, group_start + np.arange(len(groups.params))])
            values, factor = (
                np.concatenate([values, groups.params]),
                np.vstack([factor, groups.factor]),
            )
            conditional += [Source(group_start + own, part) for own, part in groups.conditional]
            group_start += len(groups.params)
        params[at] = values
        main.append((at, factor))
    if joint:
        main = [(np.concatenate([at for at, _ in main]), np.vstack([factor for _, factor in main]))]
    sources = (*(Source(at, factor) for at, factor in main), *conditional)
    rule = record.rule
    if isinstance(rule, MeanRule):
        rule = replace(rule, dispersion=estimates[0].dispersion)
    return replace(
        record,
        rule=rule,
        params=params,
        sources=sources,
        df=min(estimate.df for estimate in estimates),
    )
