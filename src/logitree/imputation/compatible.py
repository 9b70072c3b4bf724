"""Values that are compatible with the analysis (Bartlett, Seaman, White and Carpenter, 2015).

The columns' joint distribution is taken as that of the covariates, times the analysis model for
the outcome, times a model for every other column given both. A gap gets candidates from
its own factor, and one of them is chosen in proportion to the later factors. The value that it
has now is among the candidates, so that their number changes only how fast the chain mixes.
All of this is for one chain at a time.
"""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.data.matrix import as_slice
from logitree.data.table import Table
from logitree.errors import LogitreeError, LogitreeWarning
from logitree.imputation.analysis import Analysis
from logitree.imputation.donors import AtRandom, Recipients, choose
from logitree.imputation.features import Feature
from logitree.imputation.filled import Filled, Units
from logitree.imputation.models import ColumnModel, Memory
from logitree.imputation.plan import Plan
from logitree.imputation.selection import Predictors
from logitree.inference.fitted import FittedModel
from logitree.inference.frequencies import are_categories, are_frequencies
from logitree.inference.observed import Observed
from logitree.inference.residuals import residuals
from logitree.model.rows import NewRows
from logitree.refitting.refit import refit

CANDIDATES = 30


def quietly() -> warnings.catch_warnings[None]:
    """A candidate may well be one that a formula warns of, as in log(x - z)."""
    return warnings.catch_warnings(action="ignore", category=LogitreeWarning)


@dataclass(frozen=True)
class Reading:
    """What the model makes of some rows, with NaN for those that it cannot read."""

    eta: Floats
    predictions: Floats
    log_likelihood: Floats


class Compatible:
    """One chain's analysis model, as last drawn. `sources` are the chain's donors in every row."""

    def __init__(self, plan: Plan, analysis: Analysis, sources: dict[str, Ints]) -> None:
        self.plan = plan
        self.analysis = analysis
        self.sources = sources
        self.everyone = np.arange(plan.rows)
        self.fitted_rows = self.everyone
        self.centre = analysis.model
        self.model: FittedModel | None = None
        self.outcome = [f for f in analysis.drawn if f.name in analysis.outcome]
        names = [*analysis.outcome, *analysis.covariates]
        self.inside = Predictors.of([f.columns for f in plan.modelled if f.name in names]).columns
        # By column, its predictors that the analysis leaves out.
        self.auxiliary = {
            feature.name: plan.without(plan.predictors[feature.name].columns, names)[1:]
            for feature in plan.incomplete
            if feature.name in names
        }

    def predictors_without(self, names: Sequence[str], *others: Ints) -> Ints:
        """The design's rows for the analysis's columns but these, and then some `others`."""
        return np.concatenate([self.plan.without(self.inside, names), *others])

    def table(self, rows: Ints, replaced: dict[str, Ints] | None = None) -> Table:
        sources = {name: donors[rows] for name, donors in self.sources.items()}
        return self.analysis.table(sources | (replaced or {}), rows)

    def _fit(self) -> FittedModel | None:
        """The analysis of the data as they are now, or None if it has no estimate."""
        choices = [self.everyone]
        for feature in self.outcome:
            # Imputed outcomes only slow the chain, unless other columns say something about them.
            # They can also be ones that the model refuses, until it has drawn them itself.
            choices = [self.everyone] * bool(len(self.auxiliary[feature.name])) + [feature.observed]
        first = self.analysis.model
        for rows in choices:
            self.fitted_rows = rows
            with suppress(LogitreeError):
                return refit(first, first.spec, self.table(rows))
        return None

    def draw_model(self, memory: Memory) -> None:
        """Fit the analysis, and draw its parameters."""
        self.model = model = self._fit()
        if model is None:
            return
        drawn, centre = model.draw_params(2, memory.rng).T
        # As in a regression's `Draw`, residuals are from the estimates and other group effects.
        count = len(model.structure.labels)
        self.centre = replace(model, params=np.append(model.params[:count], centre[count:]))
        dispersion = model.rule.dispersion
        if dispersion != 1:
            df = max(model.df_residual, 2)
            dispersion = max(dispersion * df / memory.rng.chisquare(df), 1e-100)
        else:
            dispersion = self._overdispersion(model)
        structure = replace(model.structure, rule=model.rule.with_dispersion(dispersion))
        self.model = replace(model, structure=structure, params=drawn)

    def _overdispersion(self, model: FittedModel) -> float:
        """Counts that vary more than their model allows say less about a covariate."""
        if model.spec.model != "bayesglm" or model.rule.stages[0].family is None:
            return 1.0
        if are_categories(model, self.outcomes(self.fitted_rows)[0]):
            return 1.0
        squares = np.asarray(residuals(Observed.of(model), "pearson")) ** 2
        return max(float(np.nansum(squares)) / max(model.df_residual, 2), 1.0)

    def outcomes(self, rows: Ints) -> tuple[Floats, Floats]:
        """Outputs by rows, NaN outside `rows`; and how many observations each row holds."""
        model = self.analysis.model
        response = model.rule.read_response(model.spec, self.table(rows))
        usable = np.flatnonzero(response.frequencies > 0)
        found = response.outcomes(usable)
        outcomes = np.full((len(found), self.plan.rows), np.nan)
        outcomes[:, as_slice(rows[usable])] = found
        trials = np.ones(self.plan.rows)
        # A frequency says how much a row counts. Only trials and precisions say more about it.
        if not are_frequencies(model, found):
            trials[rows[usable]] = response.frequencies[usable]
            if model.spec.weights and len(rows) < self.plan.rows:
                given = np.asarray(self.analysis.columns[model.spec.weights], dtype=float)
                trials = np.where(given > 0, given, 1.0)
        return outcomes, trials

    def read(
        self, table: Table, outcomes: Floats | None = None, *, at_centre: bool = False
    ) -> Reading:
        """Given `outcomes` it has their log-likelihood, and otherwise predictions."""
        model = self.centre if at_centre else self.model
        assert model is not None
        eta = np.full((len(model.structure.predictors), len(table)), np.nan)
        predictions = np.full((len(model.rule.outputs), len(table)), np.nan)
        log_likelihood = np.full(len(table), np.nan)
        with quietly():
            new = NewRows.read(model.structure, table, refuse_new_levels=False)
        for block in new.blocks():
            rows = new.encode(block)
            at = as_slice(block)
            eta[:, at] = found = model.linear_predictors(rows)
            context = model.structure.context(rows, model.params)
            if outcomes is None:
                predictions[:, at] = model.rule.predict(found, context)
                continue
            known = np.nan_to_num(outcomes[:, at], nan=1.0)
            log_likelihood[at] = model.rule.log_likelihood(found, context, known)
        return Reading(eta, predictions, log_likelihood)


class CompatibleTarget(ABC):
    """The turn, in a sweep, of a column that the analysis uses."""

    def __init__(self, chain: Compatible, feature: Feature) -> None:
        self.chain = chain
        self.feature = feature
        self.units = Units(chain.plan, feature)
        self.rows, self.places = self.units.rows_of(self.units.unknown)
        self.others = chain.auxiliary[feature.name]

    @abstractmethod
    def candidates(self, filled: Filled, current: Ints, memory: Memory) -> tuple[Ints, Floats]:
        """Candidates by the units that lack a value, and their log weights."""

    def regression(self, predictors: Ints, role: str = "auxiliary") -> ColumnModel:
        return ColumnModel(self.feature, self.units, predictors, role)

    def visit(self, filled: Filled, memory: Memory) -> Ints:
        """Donors for the units that lack a value: one chain by units."""
        feature = self.feature
        unknown = self.units.unknown
        current = self.chain.sources[feature.name][self.units.leaders[unknown]]
        if not len(unknown):
            return current[None]
        candidates = current[None]
        log_weights: Floats = np.zeros(candidates.shape)
        try:
            if self.chain.model is None:
                raise FloatingPointError
            with np.errstate(all="ignore"):
                candidates, log_weights = self.candidates(filled, current, memory)
        except (LogitreeError, np.linalg.LinAlgError, FloatingPointError):
            memory.failures[feature.name] += 1
        log_weights = np.where(np.isfinite(log_weights), log_weights, -1e300)
        allowed = self.units.allowed(filled, feature, unknown)
        columns = np.arange(len(unknown))
        if allowed is not None:
            # The last resort, if the rules allow no other candidate.
            recipients = Recipients(np.empty((1, 0, len(unknown))), {}, allowed)
            candidates = np.vstack([candidates, AtRandom(feature).donors(recipients, memory.rng)])
            log_weights = np.vstack([log_weights, np.full(len(unknown), -1e301)])
            log_weights[~allowed[0, feature.states(feature.values[candidates]), columns]] = -np.inf
        weights = np.exp(log_weights - log_weights.max(axis=0))
        return candidates[choose(weights, None, memory.rng), columns][None]
