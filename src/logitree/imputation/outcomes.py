"""Drawing an analysis's outcome from its own model."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.data.table import Table
from logitree.errors import LogitreeError
from logitree.imputation.auxiliary import Adjustment
from logitree.imputation.compatible import CANDIDATES, CompatibleTarget, Reading, quietly
from logitree.imputation.donors import Support, choose
from logitree.imputation.filled import Filled
from logitree.imputation.models import Memory
from logitree.inference.frequencies import are_categories
from logitree.model.rows import NewRows

_LEAST_VARIANCE = 1e-200
_MOST_CURVED = 20


class OutcomeTarget(CompatibleTarget):
    """The outcome's turn. It has several candidates only if a rule may bar some."""

    def candidates(self, filled: Filled, current: Ints, memory: Memory) -> tuple[Ints, Floats]:
        chain = self.chain
        count = CANDIDATES if chain.plan.is_ruled(self.feature.name) else 1
        table = chain.table(chain.everyone)
        reading = chain.read(table)
        outcomes, trials = chain.outcomes(chain.fitted_rows)
        is_readable = np.isfinite(reading.predictions.sum(axis=0))
        seen = np.flatnonzero(~np.isnan(outcomes[0]) & ~self.feature.missing)
        pool = seen[is_readable[seen]]
        adjustment = None
        if len(self.others) or chain.analysis.lacks_groups:
            predictors = chain.predictors_without([self.feature.name], self.others)
            derived = np.vstack([reading.eta, self._curved_columns(table)])
            adjustment = Adjustment.of(self.regression(predictors), filled, derived, pool)
        if are_categories(chain.analysis.model, outcomes[:, seen]):
            rule = chain.analysis.model.rule
            states = rule.probabilities(outcomes).argmax(axis=0)
            chances = rule.probabilities(np.nan_to_num(reading.predictions, nan=1.0))
            if adjustment:
                chances = adjustment.chances(np.log(chances), states, memory)
            chosen = choose(np.repeat(chances[None, :, self.rows], count, axis=0), None, memory.rng)
            drawn = Support.of(states[seen] + 0.0, seen).nearest(chosen + 0.0, memory.rng)
        else:
            means, residuals, wanted, spreads = self._means(
                reading, outcomes[0], trials, pool, adjustment, memory
            )
            support = self._support(outcomes[0], seen)
            drawn = support.about(
                np.tile(wanted, (count, 1)), means, residuals, memory.rng, spreads
            )
        candidates = np.vstack([current, np.where(is_readable[self.rows], drawn, current)])
        log_weights = np.zeros(candidates.shape)
        log_weights[0] = -np.inf
        return candidates, log_weights

    def _curved_columns(self, table: Table) -> Floats:
        """By rows, the analysis's first few columns for interactions and curves.

        Given the auxiliary columns, these terms can be far stronger than the analysis has them.
        """
        structure = self.chain.analysis.model.structure
        encoding = structure.encoding
        curved = [
            place
            for place, term in enumerate(encoding.terms)
            if term.variables[1:]
            or any(encoding.variables[v].expression.code for v in term.variables)
        ]
        columns = np.flatnonzero(np.isin(encoding.term_of_column, curved))[:_MOST_CURVED]
        found = np.full((len(columns), len(table)), np.nan)
        if len(columns):
            with quietly():
                new = NewRows.read(structure, table, refuse_new_levels=False)
            for block in new.blocks():
                found[:, block] = new.encode(block).x.columns(columns).to_array().T
        return found

    def _means(
        self,
        reading: Reading,
        y: Floats,
        trials: Floats,
        pool: Ints,
        adjustment: Adjustment | None,
        memory: Memory,
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """The means and scaled residuals of the `pool`, and the means and spreads of the gaps."""
        chain = self.chain
        means = np.nan_to_num(reading.predictions[0], nan=1.0)
        spreads = self._spreads(means, trials)
        if adjustment:
            residuals = ((y - means) / spreads)[pool]
            adjustment = adjustment.curved(residuals, means, spreads)
            fitted, residuals, shifts = adjustment.shifts(residuals, memory)
            wanted = means + spreads * shifts
            means = means[pool] + spreads[pool] * fitted
        else:
            wanted = means
            # Residuals from the drawn means would undo the draw.
            means = chain.read(chain.table(pool), at_centre=True).predictions[0]
            residuals = (y[pool] - means) / self._spreads(means, trials[pool])
        return means, residuals - residuals.mean(), wanted[self.rows], spreads[self.rows]

    def _spreads(self, means: Floats, trials: Floats) -> Floats:
        """Outcomes' standard deviations, up to a constant."""
        family = self.chain.analysis.model.rule.stages[0].family
        variances = family.variance.of(means) if family else np.ones_like(means)
        return np.sqrt(np.maximum(variances, _LEAST_VARIANCE) / trials)

    def _support(self, y: Floats, seen: Ints) -> Support:
        """The outcomes that were seen, and those of the column's tails that the model can have."""
        tails = self.feature.tail_donors
        in_tails = np.full(len(tails), np.nan)
        if len(tails):
            model = self.chain.analysis.model
            table = self.chain.table(np.full(len(tails), seen[0]), {self.feature.name: tails})
            with suppress(LogitreeError), quietly():
                response = model.rule.read_response(model.spec, table)
                in_tails = response.outcomes(np.arange(len(tails)))[0]
        values = np.append(y[seen], in_tails)
        is_possible = np.isfinite(values)
        return Support.of(values[is_possible], np.append(seen, tails)[is_possible])
