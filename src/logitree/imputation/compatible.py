"""Values that are compatible with the analysis (Bartlett, Seaman, White and Carpenter, 2015).

The columns' joint distribution is taken as that of the covariates, times the analysis model for
the outcome, times a linear model for every other column given both. A gap gets candidates from
its own factor, and one of them is chosen in proportion to the later factors. The value that it
has now is among the candidates, so that their number changes only how fast the chain mixes.
All of this is for one chain at a time.
"""

from __future__ import annotations

import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.data.table import Table
from logitree.errors import LogitreeError, LogitreeWarning
from logitree.imputation.analysis import Analysis
from logitree.imputation.donors import AtRandom, Recipients, Source, Support, choose
from logitree.imputation.features import Feature
from logitree.imputation.filled import Filled, Units
from logitree.imputation.models import ColumnModel, Memory
from logitree.imputation.plan import Plan
from logitree.imputation.selection import Predictors
from logitree.inference.fitted import FittedModel
from logitree.model.rows import NewRows
from logitree.refitting.refit import refit

_CANDIDATES = 30
# Added to the variance of standardised columns, so that no linear model is exact.
_RIDGE = 1e-4
_LEAST_VARIANCE = 1e-200


def _quietly() -> warnings.catch_warnings[None]:
    """A candidate may well be one that a formula warns of, as in log(x - z)."""
    return warnings.catch_warnings(action="ignore", category=LogitreeWarning)


@dataclass(frozen=True)
class _Reading:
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
            df = max(model.account.nobs - model.account.parameters, 2)
            dispersion = max(dispersion * df / memory.rng.chisquare(df), 1e-100)
        structure = replace(model.structure, rule=model.rule.with_dispersion(dispersion))
        self.model = replace(model, structure=structure, params=drawn)

    def outcomes(self, rows: Ints) -> tuple[Floats, Floats]:
        """Outputs by rows, NaN outside `rows`; and how many observations each row holds."""
        model = self.analysis.model
        response = model.rule.read_response(model.spec, self.table(rows))
        usable = np.flatnonzero(response.frequencies > 0)
        found = response.outcomes(usable)
        outcomes = np.full((len(found), self.plan.rows), np.nan)
        outcomes[:, rows[usable]] = found
        trials = np.ones(self.plan.rows)
        # A frequency says how much a row counts. Only trials and precisions say more about it.
        is_share = model.rule.gives_probabilities and (found % 1 > 0).any()
        if is_share or model.rule.dispersion != 1:
            trials[rows[usable]] = response.frequencies[usable]
            if model.spec.weights and len(rows) < self.plan.rows:
                given = np.asarray(self.analysis.columns[model.spec.weights], dtype=float)
                trials = np.where(given > 0, given, 1.0)
        return outcomes, trials

    def spreads(self, means: Floats, trials: Floats) -> Floats:
        """Outcomes' standard deviations, up to a constant."""
        family = self.analysis.model.rule.stages[0].family
        variances = family.variance.of(means) if family else np.ones_like(means)
        return np.sqrt(np.maximum(variances, _LEAST_VARIANCE) / trials)

    def read(
        self, table: Table, outcomes: Floats | None = None, *, at_centre: bool = False
    ) -> _Reading:
        """Given `outcomes` it has their log-likelihood, and otherwise predictions."""
        model = self.centre if at_centre else self.model
        assert model is not None
        eta = np.full((len(model.structure.predictors), len(table)), np.nan)
        predictions = np.full((len(model.rule.outputs), len(table)), np.nan)
        log_likelihood = np.full(len(table), np.nan)
        with _quietly():
            new = NewRows.read(model.structure, table, refuse_new_levels=False)
        for block in new.blocks():
            rows = new.encode(block)
            eta[:, block] = found = model.linear_predictors(rows)
            context = model.structure.context(rows, model.params)
            if outcomes is None:
                predictions[:, block] = model.rule.predict(found, context)
                continue
            known = np.nan_to_num(outcomes[:, block], nan=1.0)
            log_likelihood[block] = model.rule.log_likelihood(found, context, known)
        return _Reading(eta, predictions, log_likelihood)


class CompatibleTarget:
    """The turn, in a sweep, of a column that the analysis uses."""

    def __init__(self, chain: Compatible, feature: Feature) -> None:
        self.chain = chain
        self.feature = feature
        self.units = Units(chain.plan, feature)
        self.rows, self.places = self.units.rows_of(self.units.unknown)

    @cached_property
    def _covariate_model(self) -> ColumnModel:
        chain = self.chain
        predictors = chain.plan.without(chain.inside, [self.feature.name, *chain.analysis.outcome])
        return ColumnModel(self.feature, self.units, predictors, "covariate", local_residuals=True)

    def visit(self, filled: Filled, memory: Memory) -> Ints:
        """Donors for the units that lack a value: one chain by units."""
        feature = self.feature
        unknown = self.units.unknown
        current = self.chain.sources[feature.name][self.units.leaders[unknown]]
        if not len(unknown):
            return current[None]
        draw = self._outcome if feature in self.chain.outcome else self._covariate
        candidates = current[None]
        log_weights: Floats = np.zeros(candidates.shape)
        try:
            if self.chain.model is None:
                raise FloatingPointError
            with np.errstate(all="ignore"):
                candidates, log_weights = draw(filled, current, memory)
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

    def _covariate(self, filled: Filled, current: Ints, memory: Memory) -> tuple[Ints, Floats]:
        """Candidates by units, and their log weights."""
        chain = self.chain
        units = self.units
        model = self._covariate_model
        # Being missing may depend on the outcome, so the observed rows alone would mislead.
        everyone = np.arange(len(units.leaders))
        source = model.fit(
            filled, everyone, chain.sources[self.feature.name][units.leaders], memory
        )
        drawn = model.draw(source, filled, units.unknown, memory.rng, _CANDIDATES)[0]
        candidates, log_chances = self._with_tails(
            np.vstack([current, drawn]), source, filled, memory.rng
        )
        by_row = candidates[:, self.places]
        rows = np.tile(self.rows, len(candidates))
        outcomes, trials = chain.outcomes(chain.everyone)
        table = chain.table(rows, {self.feature.name: by_row.ravel()})
        reading = chain.read(table, outcomes[:, rows])
        log_weights: Floats = reading.log_likelihood.reshape(by_row.shape) * trials[self.rows]
        # A row that the analysis leaves out says nothing about the candidates.
        is_used = np.isfinite(log_weights).any(axis=0) & ~np.isnan(outcomes[0, self.rows])
        log_weights = np.where(is_used, log_weights, 0)
        if len(chain.auxiliary[self.feature.name]):
            eta = chain.read(chain.table(chain.everyone)).eta
            varied = reading.eta.reshape(-1, *by_row.shape)
            by_others = self._auxiliary(filled, by_row, eta, varied, outcomes, memory.rng)
            # A group's rows are no separate evidence about the group.
            log_weights += by_others / np.bincount(self.places)[self.places]
        if units.is_grouped:
            log_weights = units.totals(log_weights, self.rows)[:, units.unknown]
        return candidates, log_weights + log_chances

    def _with_tails(
        self, drawn: Ints, source: Source, filled: Filled, rng: np.random.Generator
    ) -> tuple[Ints, Floats]:
        """Candidates, and their log chances. Tail values are too rare to draw, so all are tried.

        `drawn` has the current values first.
        """
        feature = self.feature
        if not feature.tails:
            return drawn, np.zeros(drawn.shape)
        # One in a tail will be tried anyway, and a fresh candidate takes its place.
        inside = np.vstack(
            [np.where(drawn[0] >= len(feature.missing), drawn[1], drawn[0]), drawn[2:]]
        )
        is_covered = np.any([tail.covers(feature.values[inside]) for tail in feature.tails], axis=0)
        completed = filled.values[feature.name][0]
        weights = rng.dirichlet(np.ones(len(completed)))
        chances = np.concatenate([tail.chances(completed, weights) for tail in feature.tails])
        leanings = self._covariate_model.tail_leanings(source, filled, self.units.unknown)
        candidates = np.vstack(
            [inside, np.broadcast_to(feature.tail_donors[:, None], leanings.shape)]
        )
        log_chances = np.where(is_covered, -np.inf, -np.log(len(inside)))
        return candidates, np.vstack([log_chances, np.log(chances)[:, None] + leanings])

    def _outcome(self, filled: Filled, current: Ints, memory: Memory) -> tuple[Ints, Floats]:
        """The same, with candidates from the analysis model itself."""
        chain = self.chain
        rng = memory.rng
        rule = chain.analysis.model.rule
        has_others = bool(len(chain.auxiliary[self.feature.name]))
        count = _CANDIDATES if has_others or self.feature.name in chain.plan.rules else 1
        table = chain.table(chain.everyone)
        reading = chain.read(table)
        outcomes, trials = chain.outcomes(chain.fitted_rows)
        is_readable = np.isfinite(reading.predictions.sum(axis=0))
        is_known = ~np.isnan(outcomes[0])
        seen = np.flatnonzero(is_known & ~self.feature.missing)
        by_donor = outcomes
        predictions = np.nan_to_num(reading.predictions[:, self.rows], nan=1.0)
        if rule.gives_probabilities and not (outcomes[:, seen] % 1).any():
            support = Support.of(rule.probabilities(outcomes[:, seen]).argmax(axis=0) + 0.0, seen)
            chances = np.repeat(rule.probabilities(predictions)[None], count, axis=0)
            drawn = support.nearest(choose(chances, None, rng) + 0.0, rng)
        else:
            pool = is_known & is_readable
            wanted = np.repeat(predictions, count, axis=0)
            y = outcomes[0, pool]
            by_donor = np.hstack([outcomes, self._tail_outcomes(seen[0])])
            donors = np.append(seen, self.feature.tail_donors)
            donors = donors[np.isfinite(by_donor[0, donors])]
            support = Support.of(by_donor[0, donors], donors)
            # Residuals from the drawn means would undo the draw.
            means = chain.read(table, at_centre=True).predictions[0, pool]
            residuals = (y - means) / chain.spreads(means, trials[pool])
            spreads = chain.spreads(wanted, trials[self.rows])
            drawn = support.about(wanted, means, residuals - residuals.mean(), rng, spreads)
        candidates = np.vstack([current, np.where(is_readable[self.rows], drawn, current)])
        log_weights = np.zeros(candidates.shape)
        is_current_valid = has_others and len(chain.fitted_rows) == len(chain.everyone)
        if is_current_valid:
            varied = by_donor[:, candidates]
            varied[:, 0] = outcomes[:, self.rows]
            return candidates, self._auxiliary(
                filled, candidates, outcomes, varied, reading.eta, rng
            )
        log_weights[0] = -np.inf
        return candidates, log_weights

    def _tail_outcomes(self, row: int) -> Floats:
        """What the formula makes of the column's tail values; NaN if the model cannot have them."""
        donors = self.feature.tail_donors
        model = self.chain.analysis.model
        table = self.chain.table(np.full(len(donors), row), {self.feature.name: donors})
        if len(donors):
            with suppress(LogitreeError), _quietly():
                return model.rule.read_response(model.spec, table).outcomes(np.arange(len(donors)))
        return np.full((len(model.rule.outputs), len(donors)), np.nan)

    def _auxiliary(
        self,
        filled: Filled,
        candidates: Ints,
        now: Floats,
        varied: Floats,
        fixed: Floats,
        rng: np.random.Generator,
    ) -> Floats:
        """The log-likelihood of the other columns at each candidate, up to a constant by row.

        They are normal, and linear in the analysis's columns, its linear predictors and its
        outcomes. Of those last two, the one that is `now` becomes `varied`; the other is `fixed`.
        """
        feature = self.feature
        design = filled.design[0]
        rest = self.chain.plan.without(self.chain.inside, [feature.name])
        now, varied = _standardised(now, varied)
        moving = np.vstack([design[feature.span], now])
        x = np.vstack([moving, design[rest], _standardised(fixed, fixed)[0]])
        y = design[self.chain.auxiliary[feature.name]]
        # The Bayesian bootstrap draws the regression's parameters.
        weights = rng.dirichlet(np.ones(x.shape[1]))
        ridge = np.eye(len(x)) * (_RIDGE + 0.1 / x.shape[1])
        coef = np.linalg.solve((x * weights) @ x.T + ridge, (x * weights) @ y.T)
        residuals = y - coef.T @ x
        covariance = (residuals * weights) @ residuals.T * x.shape[1] / max(x.shape[1] - len(x), 1)
        slopes = coef[: len(moving)]
        pulls = np.linalg.solve(covariance + _RIDGE * np.eye(len(y)), slopes.T).T
        encoded = feature.encode(feature.values[candidates]).swapaxes(0, 1)
        shifts = np.concatenate([encoded, varied]) - moving[:, None, self.rows]
        towards = (pulls @ residuals[:, self.rows])[:, None]
        away = np.tensordot(pulls @ slopes.T, shifts, axes=1) / 2
        return np.asarray((shifts * (towards - away)).sum(axis=0))


def _standardised(values: Floats, others: Floats) -> tuple[Floats, Floats]:
    """Quantities by rows on a scale like the design's, and `others` likewise. NaN becomes zero."""
    known = values[:, np.isfinite(values).all(axis=0)]
    # A constant, such as a cutpoint, must stay zero whatever its rounding.
    units = np.where(np.ptp(known, axis=1) > 0, 2 * known.std(axis=1), np.inf)

    def scaled(array: Floats) -> Floats:
        centred: Floats = (array.T - known.mean(axis=1)) / units
        return np.nan_to_num(centred.T, posinf=0, neginf=0)

    return scaled(values), scaled(others)
