"""Beliefs, tied to one model's columns and categories."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from logitree.arrays import Bools, Floats, Ints
from logitree.data.matrix import Matrix
from logitree.data.table import Table
from logitree.errors import DataError, SpecError, suggestion
from logitree.estimate.belief_penalty import BeliefPenalty, Statements
from logitree.estimate.problem import GlmProblem
from logitree.fitting.job import StageJob
from logitree.inference.rows import NewRows
from logitree.model.account import BeliefAccount, PseudoRows
from logitree.model.record import Record, Rows
from logitree.model.rules import MeanRule, Rule
from logitree.model.stages import BinaryStage
from logitree.spec.belief import Belief
from logitree.spec.labels import spell


def as_beliefs(given: Any) -> list[Belief]:
    beliefs = [given] if isinstance(given, Belief) else given
    if not (isinstance(beliefs, list | tuple) and all(isinstance(own, Belief) for own in beliefs)):
        raise SpecError(f"beliefs must be a list of lt.Belief; got {given!r}.")
    return list(beliefs)


def joint_need(given: Any, record: Record) -> str | None:
    """What R lacks to fit these beliefs, unless they are plain rows of pseudo-data."""
    if not given:
        return None
    rule = record.rule
    binary = isinstance(rule, MeanRule) or all(
        isinstance(stage, BinaryStage) for stage in rule.stages
    )
    plain = (
        binary
        and not record.encoding.groupings
        and all(_is_rows(b, rule) for b in as_beliefs(given))
    )
    return None if plain else "beliefs, other than pseudo-data for yes/no stages"


def _is_rows(belief: Belief, rule: Rule) -> bool:
    one_point = isinstance(belief.at, dict) or (belief.at is not None and len(belief.at) == 1)
    return (
        belief.n is not None
        and one_point
        and bool((_cells(belief, rule)[0].sum(axis=1) == 1).all())
    )


def _cells(belief: Belief, rule: Rule) -> tuple[Bools, Floats, int]:
    """Sets of categories that exhaust them all, their probabilities, and how many were stated.

    A yes/no outcome has the categories success and failure, in that order.
    """
    labels = rule.categories[::-1] if isinstance(rule, MeanRule) else rule.categories
    spelt, masks = [spell(label) for label in labels], []
    for categories, _ in belief.statements:
        if not categories and not isinstance(rule, MeanRule):
            raise belief.refusal("say which category it is about, as in {category: probability}")
        for label in categories:
            if spell(label) not in spelt:
                raise belief.refusal(
                    f"the outcome has no category {label!r}. {suggestion(label, labels)}".rstrip(
                        "."
                    )
                )
        masks.append(
            np.isin(spelt, list(map(spell, categories))) if categories else np.array([True, False])
        )
    stated, left = [p for _, p in belief.statements], ~np.any(masks, axis=0)
    if left.any() == (sum(stated) > 1 - 1e-9):
        raise belief.refusal(
            "it leaves no probability for the other categories"
            if left.any()
            else "it covers every category, yet does not add up to one"
        )
    if left.any():
        return np.array([*masks, left]), np.array([*stated, 1 - sum(stated)]), len(stated)
    return np.array(masks), np.array(stated), len(stated)


@dataclass(frozen=True)
class EncodedBeliefs:
    """A statement is one probability of one belief, its `owner`; `stated` ones are the user's."""

    beliefs: list[Belief]
    record: Record
    statements: Statements
    owners: Ints
    stated: Bools

    @classmethod
    def of(cls, given: Any, record: Record) -> EncodedBeliefs:
        beliefs = as_beliefs(given)
        rows, sizes = _encode(beliefs, record)
        cells = [_cells(belief, record.rule) for belief in beliefs]
        stated = np.concatenate([np.arange(len(own)) < count for _, own, count in cells])
        owners = np.repeat(np.arange(len(beliefs)), [len(own) for _, own, _ in cells])
        forms = np.array([belief.form for belief in beliefs])[owners]
        kept = stated | (forms == "n")
        owners = owners[kept]
        statements = Statements(
            rows=rows,
            shares=(np.repeat(np.arange(len(beliefs)), sizes) == owners[:, None])
            / sizes[owners, None],
            masks=np.vstack([masks for masks, _, _ in cells])[kept].astype(np.float64),
            probabilities=np.concatenate([own for _, own, _ in cells])[kept],
            forms=forms[kept],
            spreads=np.array([belief.spread for belief in beliefs], dtype=np.float64)[owners],
        )
        impossible = statements.evaluate(record, record.params)[0] <= 0
        if impossible.any():
            raise beliefs[owners[impossible][0]].refusal(
                "it gives a probability to what is not available"
            )
        return cls(beliefs, record, statements, owners, stated[kept])

    @property
    def are_rows(self) -> bool:
        return joint_need(self.beliefs, self.record) is None

    @property
    def trimmed(self) -> list[Belief]:
        """The beliefs without any columns that the model does not use."""
        used = self.record.source_columns
        return [
            b if isinstance(b.at, dict) else replace(b, at=b.at.filter(used)) for b in self.beliefs
        ]

    def penalty(self, maps: list[Floats]) -> BeliefPenalty:
        return BeliefPenalty(self.statements, self.record, maps)

    def added_to(self, stage: StageJob, position: int) -> StageJob:
        """The stage with a weighted row for each belief and branch."""
        record, statements = self.record, self.statements
        rule, predictor = record.rule, record.predictors[position]
        branches = ((0,), (1,)) if isinstance(rule, MeanRule) else rule.stages[position].branches
        by_category = (
            statements.shares.T * (statements.probabilities * statements.spreads)
        ) @ statements.masks
        weights = np.concatenate([by_category[:, list(branch)].sum(axis=1) for branch in branches])
        x = statements.rows.x
        pseudo = PseudoRows(
            x=np.tile(x.columns(predictor.columns).to_array(), (2, 1)),
            y=np.repeat([1.0, 0.0], len(x)),
            weights=weights,
            offset=np.tile(x.columns(predictor.offsets).to_array().sum(axis=1), 2),
        )
        return replace(stage, problem=lambda: _with_rows(stage.problem(), pseudo))

    def accounts(self, record: Record, without: Record | None) -> tuple[BeliefAccount, ...]:
        """Each statement beside the fit, and beside the fit `without` the beliefs."""
        statements, p = self.statements, self.statements.probabilities
        fitted = statements.evaluate(record, record.params)[0]
        alone, distance = np.full((2, len(p)), np.nan)
        if without is not None:
            alone, gradient = statements.evaluate(without, without.params)
            inside = np.clip(alone, 1e-12, 1 - 1e-12)
            variance = without.variances(gradient) / (inside * (1 - inside)) ** 2
            own = statements.probability_sds() / (p * (1 - p))
            distance = (special.logit(p) - special.logit(inside)) / np.sqrt(variance + own**2)
        categories = [labels for belief in self.beliefs for labels, _ in belief.statements]
        return tuple(
            BeliefAccount(
                at=(belief := self.beliefs[self.owners[i]]).place,
                category="+".join(map(spell, labels)) or "success",
                probability=float(p[i]),
                spread=f"{belief.form} = {belief.spread:g}",
                fitted=float(fitted[i]),
                without_beliefs=float(alone[i]),
                p_value=math.erfc(abs(distance[i]) / math.sqrt(2)),
            )
            for i, labels in zip(np.flatnonzero(self.stated), categories, strict=True)
        )


def _encode(beliefs: Sequence[Belief], record: Record) -> tuple[Rows, Ints]:
    """All the beliefs' rows, and how many each has."""
    needed, offers = record.encoding.source_columns, getattr(record.rule, "available", {}).values()
    columns: dict[str, list[Any]] = {name: [] for name in record.source_columns}
    sizes = np.array([1 if b.at is None or isinstance(b.at, dict) else len(b.at) for b in beliefs])
    for belief, size in zip(beliefs, sizes, strict=True):
        if belief.at is None:
            raise belief.refusal("its rows were left out when the fit was saved without data")
        if absent := [name for name in needed if name not in belief.at]:
            raise belief.refusal(f"it gives no value for {absent[0]!r}")
        if isinstance(belief.at, dict):
            for name in belief.at.keys() - columns.keys():
                reason = (
                    "beliefs are about the population of groups"
                    if name in record.encoding.group_columns
                    else "the model does not use it"
                )
                raise belief.refusal(f"leave out {name!r}, since {reason}")
        for name, values in columns.items():
            if name in belief.at:
                values += (
                    [belief.at[name]] if isinstance(belief.at, dict) else belief.at[name].tolist()
                )
            else:
                assert name in offers
                values += [True] * size
    groups = "average" if record.encoding.groupings else "fitted"
    frame = pd.DataFrame(columns, index=np.repeat(np.arange(len(beliefs)), sizes))
    try:
        new = NewRows.read(record, Table(frame, "the beliefs"), groups)
    except DataError as error:
        if beliefs[1:]:  # Find which belief is at fault.
            for belief in beliefs:
                _encode([belief], record)
        raise beliefs[0].refusal(str(error).rstrip(".")) from None
    if len(new.complete) < len(frame):
        raise beliefs[frame.index[np.setdiff1d(np.arange(len(frame)), new.complete)[0]]].refusal(
            "a value is missing"
        )
    return new.encode(new.complete), sizes


def _with_rows(problem: Any, pseudo: PseudoRows) -> GlmProblem:
    assert isinstance(problem, GlmProblem)
    count, zeros = len(problem.x), np.zeros(len(pseudo.y))
    weights = np.append(problem.weights, pseudo.weights)
    repeats = np.append(np.ones(count) if problem.repeats is None else problem.repeats, zeros)
    return replace(
        problem,
        x=problem.x.stacked_on(Matrix.of(pseudo.x)),
        y=np.append(problem.y, pseudo.y),
        weights=weights,
        # With no prior to scale, the added rows may help to tell the columns apart.
        repeats=weights if problem.flat else repeats,
        offset=None if problem.offset is None else np.append(problem.offset, pseudo.offset),
        row_weights=np.append(np.broadcast_to(problem.row_weights, count), zeros + 1),
        pseudo=pseudo,
    )
