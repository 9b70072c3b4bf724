"""The shape of a model: which parameters, on which columns, make each linear predictor."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Bools, Floats, Ints
from logitree.data.encoding import Encoding, needed_rows
from logitree.data.matrix import Matrix, by_row
from logitree.model.group_terms import GroupTerm
from logitree.model.rules.base import Context, Rule
from logitree.model.unknown_groups import UnknownEffects, by_root_parameters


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

    def slots(self, term: GroupTerm) -> Ints:
        """Each row's place among the term's groups; -1 if it knows nothing about the row's."""
        return (
            term.slots_in(self.groups[term.grouping]) if self.groups else np.full(len(self.x), -1)
        )

    def multipliers(self, term: GroupTerm) -> Floats:
        """The term's effects by rows: the values that they multiply."""
        columns, places = np.unique(term.columns, return_inverse=True)
        return self.x.columns(columns).to_array().T[places]


@dataclass(frozen=True)
class Predictor:
    """One linear predictor: `params` times design `columns`, plus the columns `offsets`."""

    columns: Ints
    params: Ints
    offsets: Ints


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
        """For each stage whose cutpoints are the same in every row, their predictors."""
        found = (
            span.start + np.flatnonzero([role == "cutpoint" for role in stage.roles])
            for stage, span in zip(self.rule.stages, self.rule.spans, strict=True)
            if stage.is_lone(-1)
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
        return [term for term in self.groups if span.start in term.predictors]

    @property
    def estimated_columns(self) -> list[str]:
        """The data's columns that have some coefficient: not those that are only in an offset."""
        used = np.concatenate([self.coefficient_columns, *(term.columns for term in self.groups)])
        variables = self.encoding.variables_of(used)
        return list({name: None for variable in variables for name in variable.expression.inputs})

    def needed_rows(self, available: Bools) -> dict[str, Bools] | None:
        """By label, the rows in which each variable matters, given what they were offered."""
        if self.rule.couples_stages:
            return None
        by_stage = []
        for position, span in enumerate(self.rule.spans):
            parts = [part for p in self.predictors[span] for part in (p.columns, p.offsets)]
            parts += [t.columns[t.predictors == span.start] for t in self.groups_in(position)]
            by_stage.append({v.label for v in self.encoding.variables_of(np.concatenate(parts))})
        labels = [variable.label for variable in self.encoding.variables]
        return needed_rows(labels, by_stage, self.rule.reached_offers(available))

    def as_tree(self, what: str) -> Structure:
        return replace(self, rule=self.rule.as_tree(what))

    def weights_on_columns(self, params: Floats) -> Floats:
        """Design columns by predictors, and then by draws if `params` has a column for each."""
        weights = np.zeros((self.encoding.starts[-1], len(self.predictors), *params.shape[1:]))
        coefficients, sources, offsets = self._places_of_weights
        weights[coefficients] = params[sources]
        weights[offsets] = 1.0
        return weights

    @cached_property
    def _places_of_weights(self) -> tuple[tuple[Ints, Ints], Ints, tuple[Ints, Ints]]:
        """The coefficients' columns and predictors, their parameters, and the offsets' places."""

        def places(columns: list[Ints]) -> tuple[Ints, Ints]:
            predictors = np.repeat(np.arange(len(columns)), list(map(len, columns)))
            return np.concatenate(columns).astype(np.intp), predictors

        return (
            places([predictor.columns for predictor in self.predictors]),
            np.concatenate([predictor.params for predictor in self.predictors]).astype(np.intp),
            places([predictor.offsets for predictor in self.predictors]),
        )

    def eta(self, rows: Rows, params: Floats) -> Floats:
        """Linear predictors by rows; or by draws by rows, for a matrix of `params`."""
        weights = self.weights_on_columns(params)
        product = rows.x.times(weights.reshape(len(weights), -1))
        eta = np.ascontiguousarray(product.T).reshape(*weights.shape[1:], len(rows.x))
        for term in self.groups if rows.groups else ():
            slots = rows.slots(term)
            z = rows.multipliers(term) * (slots >= 0)
            for predictor, values, effects in zip(term.predictors, z, term.effects, strict=True):
                eta[predictor] += params[effects[slots]].T * values
        return eta

    @cached_property
    def related_groups(self) -> list[list[GroupTerm]]:
        """The group terms, in sets that have no stage in common."""
        stages = [{self.stage_of(predictor) for predictor in t.predictors} for t in self.groups]
        if self.rule.couples_stages or any(len(own) > 1 for own in stages):
            return [list(self.groups)] * bool(self.groups)
        by_stage = defaultdict(list)
        for term, (stage,) in zip(self.groups, stages, strict=True):
            by_stage[stage].append(term)
        return list(by_stage.values())

    @cached_property
    def has_joint_effects(self) -> bool:
        """Whether some group's effects reach beyond one yes/no stage or one mean."""
        return any(
            self.rule.couples_stages
            or np.ptp(t.predictors)
            or not self.rule.stages[self.stage_of(t.predictors[0])].family
            for t in self.groups
        )

    @cached_property
    def averaging_cost(self) -> int:
        """About how many values it takes, for each row, to average over unknown groups."""
        return len(self.rule.outputs) * sum(term.root.size for term in self.groups)

    def context(self, rows: Rows, params: Floats) -> Context:
        """For one vector of `params`."""
        if not (rows.averaged and any((rows.slots(term) < 0).any() for term in self.groups)):
            return Context(rows.available)
        unknown = (
            UnknownEffects.of(
                [(t, rows.multipliers(t) * (rows.slots(t) < 0)) for t in terms], params
            )
            for terms in self.related_groups
        )
        return Context(rows.available, tuple(unknown))

    def predict(self, rows: Rows, params: Floats) -> Floats:
        """The rule's outputs by rows, for one vector of `params`."""
        return self.rule.predict(self.eta(rows, params), self.context(rows, params))

    def group_gradients(self, rows: Rows) -> dict[int, sp.csr_array]:
        """For each predictor with groups, its derivatives by their effects: rows by parameters."""
        entries: dict[int, list[tuple[Ints, Floats]]] = defaultdict(list)
        for term in self.groups:
            slots = rows.slots(term)
            z = rows.multipliers(term) * (slots >= 0)
            for predictor, effects, values in zip(term.predictors, term.effects, z, strict=True):
                entries[predictor].append((effects[slots], values))
        return {position: by_row(parts, self.size) for position, parts in entries.items()}

    def root_slopes(
        self, rows: Rows, params: Floats, slopes: Sequence[Floats]
    ) -> Iterator[tuple[Ints, Floats]]:
        """From a rule's `slopes`, the derivatives by unknown groups' roots, with their places."""
        if by_entry := slopes[len(self.predictors) :]:
            yield from by_root_parameters(self.context(rows, params).unknown, by_entry)

    def gradient(self, rows: Rows, params: Floats, slopes: Sequence[Floats]) -> Floats:
        """Sums by parameters, given each sum's derivatives in each row, laid out as a rule's."""
        gradient = np.zeros((len(slopes[0]), self.size))
        for predictor, slope in zip(self.predictors, slopes, strict=False):
            gradient[:, predictor.params] += rows.x.transposed_times(slope.T)[predictor.columns].T
        for position, by_groups in self.group_gradients(rows).items() if rows.groups else ():
            gradient += slopes[position] @ by_groups
        for places, by_root in self.root_slopes(rows, params, slopes):
            gradient[:, places] += by_root.sum(axis=2).T
        return gradient
