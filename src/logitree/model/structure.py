"""The shape of a model: which parameters, on which columns, make each linear predictor."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Bools, Floats, Ints
from logitree.data.encoding import Encoding, needed_rows
from logitree.data.matrix import Matrix, by_row
from logitree.model.quadrature import variance_as_shift
from logitree.model.rules.base import Context, Rule


@dataclass(frozen=True)
class Rows:
    """Encoded rows with no missing value. `available` is categories by rows.

    `groups` holds each grouping's codes. Without them, group effects are taken as
    zero or, if `averaged`, averaged over.
    """

    x: Matrix
    available: Bools | None = None
    groups: tuple[Ints, ...] = ()
    averaged: bool = True

    def take(self, rows: Ints | slice) -> Rows:
        available = None if self.available is None else self.available[:, rows]
        groups = tuple(codes[rows] for codes in self.groups)
        return Rows(self.x.rows(rows), available, groups, self.averaged)


@dataclass(frozen=True)
class Predictor:
    """One linear predictor: `params` times design `columns`, plus the columns `offsets`."""

    columns: Ints
    params: Ints
    offsets: Ints


@dataclass(frozen=True)
class GroupTerm:
    """Coefficients of design `columns` that vary by one grouping, in one linear `predictor`.

    They are correlated within `blocks`. Their covariance is R @ R.T, where the matrix `root`
    holds the positions of R among the parameters. `effects` holds theirs: columns by the groups
    that reached the stage. `slots` gives each group's place among those, or -1.
    """

    predictor: int
    grouping: int
    columns: Ints
    blocks: tuple[int, ...]
    root: Ints
    effects: Ints
    slots: Ints

    def slots_of(self, rows: Rows) -> Ints:
        """-1 for a row whose group this term knows nothing about."""
        if not rows.groups:
            return np.full(len(rows.x), -1)
        return self.slots_in(rows.groups[self.grouping])

    def slots_in(self, groups: Ints) -> Ints:
        return np.where(groups < len(self.slots), self.slots.take(groups, mode="clip"), -1)

    def design(self, rows: Rows) -> Floats:
        """Columns by rows."""
        return rows.x.columns(self.columns).to_array().T


@dataclass(frozen=True)
class Structure:
    """Everything needed to predict, apart from the parameters' values.

    The parameters are the coefficients, which `labels` name as (stage or category, term),
    and then the roots and effects of the `groups`.
    """

    encoding: Encoding
    rule: Rule
    predictors: tuple[Predictor, ...]
    labels: tuple[tuple[str, str], ...]
    groups: tuple[GroupTerm, ...] = ()

    @cached_property
    def size(self) -> int:
        """The number of parameters."""
        return len(self.labels) + sum(term.root.size + term.effects.size for term in self.groups)

    @property
    def source_columns(self) -> list[str]:
        """The DataFrame columns that a prediction needs, apart from the groups'."""
        return list(dict.fromkeys([*self.encoding.source_columns, *self.rule.available.values()]))

    @cached_property
    def stage_coefficients(self) -> list[Ints]:
        """For each stage, the positions of its coefficients."""
        return [
            np.concatenate([predictor.params for predictor in self.predictors[span]])
            for span in self.rule.spans
        ]

    @cached_property
    def coefficient_columns(self) -> Ints:
        """Each coefficient's design column; 0, the intercept's, for a cutpoint too."""
        return np.concatenate([predictor.columns for predictor in self.predictors])

    @property
    def coefficient_terms(self) -> Ints:
        return self.encoding.term_of_column[self.coefficient_columns]

    @cached_property
    def cutpoint_predictors(self) -> list[Ints]:
        """For each stage that has cutpoints, the linear predictors that are those."""
        found = (
            span.start + np.flatnonzero([role == "cutpoint" for role in stage.roles])
            for stage, span in zip(self.rule.stages, self.rule.spans, strict=True)
        )
        return [run for run in found if len(run)]

    @property
    def cutpoints(self) -> list[Ints]:
        """The runs of parameters that must increase."""
        return [
            np.concatenate([self.predictors[position].params for position in run])
            for run in self.cutpoint_predictors
        ]

    def stage_of(self, predictor: int) -> int:
        return next(s for s, span in enumerate(self.rule.spans) if predictor < span.stop)

    def groups_in(self, stage: int) -> list[GroupTerm]:
        span = self.rule.spans[stage]
        return [term for term in self.groups if span.start <= term.predictor < span.stop]

    @property
    def estimated_columns(self) -> list[str]:
        """The data's columns that have some coefficient: not those that are only in an offset."""
        used = np.concatenate([self.coefficient_columns, *(term.columns for term in self.groups)])
        variables = self.encoding.variables_of(used)
        return list({name: None for variable in variables for name in variable.expression.inputs})

    def needed_rows(self, available: Bools) -> dict[str, Bools] | None:
        """By label, the rows in which each variable matters, given what they were offered."""
        by_stage = []
        for position, span in enumerate(self.rule.spans):
            parts = [part for p in self.predictors[span] for part in (p.columns, p.offsets)]
            parts += [term.columns for term in self.groups_in(position)]
            by_stage.append({v.label for v in self.encoding.variables_of(np.concatenate(parts))})
        labels = [variable.label for variable in self.encoding.variables]
        return needed_rows(labels, by_stage, self.rule.reached_offers(available))

    def as_tree(self, what: str) -> Structure:
        return replace(self, rule=self.rule.as_tree(what))

    def weights_on_columns(self, params: Floats) -> Floats:
        """Design columns by predictors, and then by draws if `params` has a column for each."""
        weights = np.zeros((self.encoding.starts[-1], len(self.predictors), *params.shape[1:]))
        for position, predictor in enumerate(self.predictors):
            weights[predictor.columns, position] = params[predictor.params]
            weights[predictor.offsets, position] = 1.0
        return weights

    def eta(self, rows: Rows, params: Floats) -> Floats:
        """Linear predictors by rows; or by draws by rows, for a matrix of `params`."""
        weights = self.weights_on_columns(params)
        product = rows.x.times(weights.reshape(len(weights), -1))
        eta = np.ascontiguousarray(product.T).reshape(*weights.shape[1:], len(rows.x))
        for term in self.groups if rows.groups else ():
            slots = term.slots_of(rows)
            for z, effects in zip(term.design(rows), term.effects, strict=True):
                eta[term.predictor] += params[effects[slots]].T * (z * (slots >= 0))
        return eta

    def context(self, rows: Rows, params: Floats) -> Context:
        """For one vector of `params`."""
        if not self.groups:
            return Context(rows.available)
        variance = np.zeros((len(self.predictors), len(rows.x)))
        for term in self.groups if rows.averaged else ():
            among_groups = ((params[term.root].T @ term.design(rows)) ** 2).sum(axis=0)
            variance[term.predictor] += among_groups * (term.slots_of(rows) < 0)
        return Context(rows.available, np.sqrt(variance))

    def predict(self, rows: Rows, params: Floats) -> Floats:
        """The rule's outputs by rows, for one vector of `params`."""
        return self.rule.predict(self.eta(rows, params), self.context(rows, params))

    def group_gradients(self, rows: Rows, params: Floats) -> dict[int, sp.csr_array]:
        """For each predictor with groups, its derivatives by their parameters: rows by all.

        A known group's effects move it directly. For an unknown group, a change in
        their covariance is given as the shift that would move the average as much.
        """
        entries: dict[int, list[tuple[Ints, Floats]]] = defaultdict(list)
        spread = self.context(rows, params).spread
        eta = self.eta(rows, params) if spread is not None and spread.any() else None
        for term in self.groups:
            slots = term.slots_of(rows)
            z = term.design(rows)
            position = term.predictor
            entries[position] += zip(term.effects[:, slots], z * (slots >= 0), strict=True)
            if spread is None or eta is None or not spread[position].any():
                continue
            family = self.rule.stages[self.stage_of(position)].family
            assert family is not None
            shift = variance_as_shift(family.link, eta[position], spread[position]) * (slots < 0)
            loadings = 2 * shift * (params[term.root].T @ z)
            for (j, k), place in np.ndenumerate(term.root):
                entries[position].append((np.full(len(slots), place), z[j] * loadings[k]))
        return {position: by_row(parts, self.size) for position, parts in entries.items()}

    def gradient(self, rows: Rows, params: Floats, slopes: Sequence[Floats]) -> Floats:
        """Sums by parameters, given each sum's derivatives by each linear predictor in each row."""
        gradient = np.zeros((len(slopes[0]), self.size))
        for predictor, slope in zip(self.predictors, slopes, strict=True):
            gradient[:, predictor.params] += rows.x.transposed_times(slope.T)[predictor.columns].T
        for position, by_groups in self.group_gradients(rows, params).items():
            gradient += slopes[position] @ by_groups
        return gradient
