"""Drawing an analysis's covariates, in proportion to its likelihood."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import log_softmax

from logitree.arrays import Floats, Ints
from logitree.imputation.auxiliary import Adjustment, normal_log_likelihood, standardised
from logitree.imputation.compatible import CANDIDATES, CompatibleTarget, Reading
from logitree.imputation.donors import Source
from logitree.imputation.filled import Filled
from logitree.imputation.models import ColumnModel, Memory
from logitree.inference.frequencies import are_categories

# Log odds beyond this are all alike.
_SURE = 10.0
# Each kind of evidence is weighed afresh for each pair of categories, if there are no more than
# this many, and if there are this many rows for each of those weights.
_MOST_WEIGHED = 6
_ROWS_FOR_A_WEIGHT = 20


@dataclass(frozen=True)
class _Evidence:
    """Log-likelihoods by candidates and rows: of the outcome, and of the auxiliary columns.

    Attributes:
        outcomes: Outputs by all the rows.
        varied: The analysis's reading of each candidate's rows in turn, and
        now: of all the rows as they are, if there are auxiliary columns.
    """

    by_outcome: Floats
    by_others: Floats
    outcomes: Floats
    varied: Reading
    now: Reading | None = None


class CovariateTarget(CompatibleTarget):
    """A covariate's turn, with candidates from its regression on the other covariates."""

    @cached_property
    def _covariate_model(self) -> ColumnModel:
        chain = self.chain
        predictors = chain.predictors_without([self.feature.name, *chain.analysis.outcome])
        return ColumnModel(self.feature, self.units, predictors, "covariate", local_residuals=True)

    def candidates(self, filled: Filled, current: Ints, memory: Memory) -> tuple[Ints, Floats]:
        units = self.units
        model = self._covariate_model
        # Being missing may depend on the outcome, so the observed rows alone would mislead.
        everyone = np.arange(len(units.leaders))
        source = model.fit(
            filled, everyone, self.chain.sources[self.feature.name][units.leaders], memory
        )
        drawn = model.draw(source, filled, units.unknown, memory.rng, CANDIDATES)[0]
        candidates, log_chances = self._with_tails(
            np.vstack([current, drawn]), source, filled, memory.rng
        )
        evidence = self._evidence(filled, candidates[:, self.places], self.rows, memory.rng)
        # A group's rows are no separate evidence about the group.
        by_others = evidence.by_others / np.bincount(self.places)[self.places]
        log_weights: Floats = evidence.by_outcome + by_others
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

    def _evidence(
        self, filled: Filled, candidates: Ints, rows: Ints, rng: np.random.Generator
    ) -> _Evidence:
        """What the other columns of some rows say about their candidates."""
        chain = self.chain
        feature = self.feature
        repeated = np.tile(rows, len(candidates))
        outcomes, trials = chain.outcomes(chain.everyone)
        table = chain.table(repeated, {feature.name: candidates.ravel()})
        varied = chain.read(table, outcomes.take(repeated, axis=1))
        by_outcome = varied.log_likelihood.reshape(candidates.shape) * trials[rows]
        # A row that the analysis leaves out says nothing about the candidates.
        is_used = np.isfinite(by_outcome).any(axis=0) & ~np.isnan(outcomes[0, rows])
        by_outcome = np.where(is_used, by_outcome, 0)
        if not len(self.others):
            return _Evidence(by_outcome, np.zeros(candidates.shape), outcomes, varied)
        now = chain.read(chain.table(chain.everyone))
        design = filled.design[0]
        rest = design[chain.predictors_without([feature.name])]
        fixed = np.vstack([rest, standardised(outcomes, outcomes)])
        moving = np.vstack([design[feature.span], standardised(now.eta, now.eta)])
        encoded = feature.encode(feature.values[candidates]).swapaxes(0, 1)
        eta = standardised(varied.eta, now.eta).reshape(-1, *candidates.shape)
        shifts = np.concatenate([encoded, eta])
        shifts -= moving.take(rows, axis=1)[:, None]
        by_others = normal_log_likelihood(design[self.others], fixed, moving, shifts, rows, rng)
        return _Evidence(by_outcome, by_others, outcomes, varied, now)


class FactorTarget(CovariateTarget):
    """The turn of a factor that has auxiliary columns. Each of its categories is a candidate."""

    def candidates(self, filled: Filled, current: Ints, memory: Memory) -> tuple[Ints, Floats]:
        chain = self.chain
        feature = self.feature
        candidates = np.repeat(feature.examples[:, None], len(chain.everyone), axis=1)
        evidence = self._evidence(filled, candidates, chain.everyone, memory.rng)
        # Outside the analysis's rows, the outcome may follow another law.
        seen = np.flatnonzero(evidence.by_outcome.any(axis=0) & ~feature.missing)
        seen = seen if len(seen) else feature.observed
        odds = self._odds(filled, evidence, len(seen), memory)
        predictors = chain.predictors_without([feature.name], self.others)
        adjustment = Adjustment.of(self.regression(predictors), filled, odds, seen)
        log_weights = np.nan_to_num(evidence.by_outcome + evidence.by_others, nan=-np.inf)
        states = feature.states(filled.values[feature.name][0])
        chances = adjustment.chances(log_weights, states, memory)
        return candidates[:, self.rows], np.log(chances[:, self.rows])

    def _odds(self, filled: Filled, evidence: _Evidence, seen: int, memory: Memory) -> Floats:
        """By rows, each kind of evidence's log odds of each category against the first.

        How much each counts depends on whether the auxiliary columns are causes or effects.
        """
        kinds = [evidence.by_outcome, evidence.by_others]
        count = self.feature.state_count
        if count > _MOST_WEIGHED or seen < _ROWS_FOR_A_WEIGHT * 3 * (count - 1) ** 2:
            return np.empty((0, self.chain.plan.rows))
        if are_categories(self.chain.analysis.model, evidence.outcomes):
            kinds.append(self._given_others(filled, evidence, memory))
        odds = np.vstack([kind[1:] - kind[0] for kind in kinds])
        return np.asarray(np.clip(np.nan_to_num(odds), -_SURE, _SURE))

    def _given_others(self, filled: Filled, evidence: _Evidence, memory: Memory) -> Floats:
        """Categories by rows: the outcome's log-likelihood, given the auxiliary columns as well."""
        assert evidence.now is not None
        chain = self.chain
        feature = self.feature
        model = chain.model
        assert model is not None
        eta = evidence.now.eta
        states = model.rule.probabilities(evidence.outcomes).argmax(axis=0)
        logs = np.log(model.rule.probabilities(evidence.now.predictions))
        known = np.flatnonzero(~np.isnan(evidence.outcomes[0] + logs[0]))
        predictors = chain.predictors_without(chain.analysis.outcome, self.others)
        adjustment = Adjustment.of(self.regression(predictors, "outcome"), filled, eta, known)
        equation = adjustment.category_shifts(logs, states, memory)
        design = filled.design[0].copy()
        groups = self.units.groups_of(chain.everyone)
        found = []
        for example in feature.examples:
            donors = np.full(len(chain.everyone), example)
            reading = chain.read(chain.table(chain.everyone, {feature.name: donors}))
            design[feature.span] = feature.encode(feature.values[donors])
            x = np.vstack([design[predictors], standardised(reading.eta, eta)])
            logs = np.log(model.rule.probabilities(reading.predictions))
            logs[1:] += equation.at(x[None], groups)[0]
            found.append(log_softmax(logs, axis=0)[states, chain.everyone])
        return np.array(found)
