"""The analysis that imputations must suit, and whether some chains already do."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from logitree.arrays import Floats, Ints
from logitree.data.table import Table
from logitree.errors import DataError, LogitreeError
from logitree.formula.deparse import quoted
from logitree.formula.terms import GroupTerm
from logitree.imputation.features import Feature
from logitree.imputation.plan import Plan
from logitree.inference.fitted import FittedModel
from logitree.inference.observed import Observed
from logitree.refitting.refit import refit
from logitree.spec.prior import Prior

# A term is linear in some columns if they leave less than this share of its variance.
_LINEAR = 1e-8


@dataclass(frozen=True, eq=False)
class Analysis:
    """A `model` that was fitted to one completed data set, and the `columns` that it used.

    Those that are `drawn` under the model have a value for every donor, so any other completed
    set can be taken from them. The model `lacks_groups` if it cannot have the imputation's.
    """

    model: FittedModel
    columns: dict[str, Any]
    drawn: list[Feature]
    lacks_groups: bool

    @classmethod
    def of(cls, model: FittedModel, completed: pd.DataFrame, plan: Plan) -> Analysis:
        """The model gains a term for each of the imputation's groups, and for sampling weights.

        It is then about the sample, as the chains' other models are, and not the population.
        """
        unfilled = left_unfilled(model, plan)
        table = Table(with_gaps(completed, unfilled))
        table.adopt_attached(model.training_table(), model.spec.columns)
        encoding = model.structure.encoding
        used = (*encoding.source_columns, *encoding.group_columns)
        added = [n for n in plan.groups if n not in used and not len(plan.features[n].gaps)]
        model = _with_weights_term(model, table)
        lacks_groups = False
        if added:
            try:
                model = _with_terms(model, [f"(1 | {quoted(name)})" for name in added], table)
            except LogitreeError:
                lacks_groups = True
        columns = {name: table.series(name).array for name in model.account.columns}
        drawn = [feature for feature in imputed_columns(model, plan) if feature not in unfilled]
        for feature in drawn:
            every_donor = np.arange(len(feature.values))
            columns[feature.name] = feature.take(table.series(feature.name), every_donor).array
        return cls(model, columns, drawn, lacks_groups)

    @cached_property
    def outcome(self) -> list[str]:
        return self.model.spec.terms.outcome_columns

    @cached_property
    def covariates(self) -> list[str]:
        encoding = self.model.structure.encoding
        return list(dict.fromkeys([*encoding.source_columns, *encoding.group_columns]))

    def table(self, sources: Mapping[str, Ints], rows: Ints) -> Table:
        """Some rows, in which each column of `sources` has the values of those rows instead."""
        columns = {name: each.take(sources.get(name, rows)) for name, each in self.columns.items()}
        return Table(pd.DataFrame(columns, copy=False))

    def lacks(self, other: FittedModel) -> list[str]:
        """The parts of another model that this one does not have."""
        ours = _parts(self.model)
        return [part for part in _parts(other) if part not in ours]


def _with_terms(model: FittedModel, terms: Sequence[str], table: Table) -> FittedModel:
    """The model with more terms in every stage."""
    spec = model.spec
    text = "".join(f" + {term}" for term in terms)
    by_stage = {stage: given + text for stage, given in (spec.stage_formulas or {}).items()}
    spec = replace(
        spec,
        explicit_formula=spec.explicit_formula + text,
        parsed=None,
        stage_formulas=by_stage or None,
    )
    try:
        return refit(model, spec, table)
    except LogitreeError:
        # Beliefs, and priors that are listed by coefficient, have no place for another term.
        return refit(model, replace(spec.without_priors(), prior=Prior()), table)


def _with_weights_term(model: FittedModel, table: Table) -> FittedModel:
    weights = _sampling_weights(model)
    if np.ptp(weights[weights > 0]) == 0:
        return model
    term = f"sqrt({quoted(str(model.spec.sampling_weights))})"
    try:
        return _with_terms(model, [term], table)
    except LogitreeError as error:
        raise DataError(
            f"To allow for the sampling weights, values are drawn from the model with {term} as "
            f"a further term, and that cannot be fitted. {error} Simplify the model, or pool your "
            "own fits to the completed data with lt.pool."
        ) from error


def _group_terms(model: FittedModel) -> dict[str, GroupTerm]:
    """By their text, those of the formula and of the stages' own."""
    spec = model.spec
    formulas = [spec.terms, *map(spec.stage_terms, (spec.stage_formulas or {}).values())]
    terms = (term for formula in formulas for term in formula.groups)
    return {f"({term.effects.right_side()} | {':'.join(term.columns)})": term for term in terms}


def _parts(model: FittedModel) -> list[str]:
    labels = [term.label for term in model.structure.encoding.terms]
    return [f"the outcome {model.account.outcome}", *labels, *_group_terms(model), *_options(model)]


def _sampling_weights(model: FittedModel) -> Floats:
    weights = model.rule.read_response(model.spec, model.training_table()).sampling_weights
    return np.ones(1) if weights is None else weights[np.isfinite(weights)]


def _options(model: FittedModel) -> Iterator[str]:
    """Its parts, beside the formula, that linear models of the columns know nothing of."""
    family = model.rule.stages[0].family
    if family and not model.rule.gives_probabilities and family.link.name != "identity":
        yield f"the {family.link.name} link"
    if model.spec.offset:
        yield "the offset"
    if np.ptp(_sampling_weights(model)) > 0:
        yield "the sampling weights"


def left_unfilled(model: FittedModel, plan: Plan) -> list[Feature]:
    """The columns with gaps that a model cannot draw: its groups, and an outcome not of one row."""
    outcome = model.spec.terms.outcome_columns
    groups = model.structure.encoding.group_columns
    return [
        feature
        for name, feature in plan.features.items()
        if len(feature.gaps)
        and (name in groups or (name in outcome and (len(outcome) > 1 or feature.grouping)))
    ]


def with_gaps(completed: pd.DataFrame, features: Sequence[Feature]) -> pd.DataFrame:
    """A completed data set, with the gaps of some columns put back."""
    names = Table(completed).names
    result = completed.copy()
    for feature in features:
        place = names.index(feature.name)
        column: Any = completed.iloc[:, place].mask(feature.missing)
        result.isetitem(place, column)
    return result


def imputed_columns(model: FittedModel, plan: Plan) -> list[Feature]:
    """The columns of a model's formula whose gaps were filled by a model."""
    encoding = model.structure.encoding
    used = {*model.spec.terms.outcome_columns, *encoding.source_columns, *encoding.group_columns}
    return [feature for feature in plan.incomplete if feature.name in used]


def unreflected(model: FittedModel, plan: Plan, design: Floats) -> list[str]:
    """The parts of a model that are not linear in what each of its imputed columns was drawn from.

    `design` is the chains' own, for the data set that the model was fitted to.
    """
    observed = Observed.of(model)
    rows = observed.new.complete
    encoding = model.structure.encoding
    # A term lies among some columns if a random mixture of its own does.
    mixtures = np.random.default_rng(0).uniform(1, 2, (encoding.starts[-1], 1))
    weights = mixtures * (encoding.term_of_column[:, None] == np.arange(1, len(encoding.terms)))
    outcomes = observed.response.outcomes(rows)
    labels = [term.label for term in encoding.terms[1:]] + [model.account.outcome] * len(outcomes)
    parts = np.vstack([observed.new.encode(rows).x.times(weights).T, outcomes])
    parts = parts - parts.mean(axis=1, keepdims=True)
    parts = parts / np.maximum(np.linalg.norm(parts, axis=1, keepdims=True), 1e-300)
    is_left = np.zeros(len(parts), dtype=bool)
    spans = {
        tuple(sorted([*plan.predictors[feature.name].columns, *feature.columns]))
        for feature in imputed_columns(model, plan)
    }
    for span in spans:
        x = design[np.ix_(span, rows)]
        coef = np.linalg.lstsq(x @ x.T, x @ parts.T)[0]
        is_left |= ((parts - coef.T @ x) ** 2).sum(axis=1) > _LINEAR
    found = [label for label, left in zip(labels, is_left, strict=True) if left]
    for text, term in _group_terms(model).items():
        if term.effects.terms or ":".join(term.columns) not in plan.groups:
            found.append(text)
    return list(dict.fromkeys([*found, *_options(model)]))


def beyond_columns(model: FittedModel, plan: Plan) -> list[str]:
    """The terms of a model that are not simply one of the data's columns."""
    return [
        term.label
        for term in model.spec.terms.terms
        if term.variables[1:]
        or term.variables[0].code
        or term.variables[0].inputs[0] not in plan.features
    ]
