"""The fitted rows with their outcomes, for whatever compares a model with its data."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.data.outcome import Outcome
from logitree.data.response import read_glm_response
from logitree.data.table import Table
from logitree.data.weights import row_weights, sampling_factors
from logitree.formula.terms import Formula, parse_formula
from logitree.inference.rows import NewRows
from logitree.model.account import Account
from logitree.model.record import Record
from logitree.model.rules import MeanRule
from logitree.spec.labels import spell


@dataclass(frozen=True)
class Observed:
    """Arrays cover every row of the table; `new.complete` are the fitted ones.

    `frequencies` count each row's observations. `factors` are its sampling weights,
    scaled to average one. The outcome is a category's `codes`, or else `shares`:
    predicted quantities by rows, on the scale of the predictions.
    """

    new: NewRows
    formula: Formula
    frequencies: Floats
    factors: Floats | None
    codes: Ints | None
    shares: Floats | None

    @classmethod
    def of(cls, record: Record, account: Account, table: Table, groups: str = "fitted") -> Observed:
        # Parsing again puts the formula of a loaded file through the allow-list.
        formula = parse_formula(
            account.call.explicit_formula, (), keep_order=account.kind == "bayesglm"
        )
        arguments, rule = account.call.arguments, record.rule
        weights, codes, shares = row_weights(table, arguments), None, None
        if isinstance(rule, MeanRule):
            response = read_glm_response(formula, table, rule.family, rule.categories)
            frequencies = np.where(
                np.isnan(response.y),
                np.nan,
                weights * (1 if response.trials is None else response.trials),
            )
            shares = response.y[None]
        else:
            outcome = Outcome.read(formula, table, weights)
            frequencies = outcome.observations()
            place = {spell(label): position for position, label in enumerate(rule.categories)}
            lookup = np.array([place.get(spell(label), -1) for label in outcome.labels] + [-1])
            if outcome.counts is None:
                codes = lookup[outcome.codes]
                frequencies = np.where(codes < 0, np.nan, frequencies)
            else:
                shares = (outcome.counts.T / np.maximum(outcome.counts.sum(axis=1), 1e-300))[
                    lookup[:-1] >= 0
                ]
        frequencies = frequencies / account.imputations
        fitted = frequencies > 0
        for grouping in record.encoding.groupings:
            fitted &= grouping.read(table) >= 0
        new = NewRows.read(record, table, groups, among=fitted)
        return cls(
            new,
            formula,
            frequencies,
            sampling_factors(table, arguments, frequencies, new.complete),
            codes,
            shares,
        )

    @property
    def weights(self) -> Floats:
        """How much each row counts in the likelihood."""
        return self.frequencies if self.factors is None else self.frequencies * self.factors

    def fingerprint(self) -> str:
        """A hash of which rows were fitted, and of their outcomes and weights."""
        rows = self.new.complete
        outcome = self.outcomes(rows) if self.codes is None else self.codes[rows]
        return hashlib.sha256(outcome.tobytes() + self.weights[rows].tobytes()).hexdigest()

    def outcomes(self, positions: Ints) -> Floats:
        """Predicted quantities by rows: each category's share of the row, or its response."""
        if self.shares is not None:
            return self.shares[:, positions]
        assert self.codes is not None
        own = self.codes[positions] == np.arange(len(self.new.record.rule.categories))[:, None]
        return np.asarray(own, dtype=np.float64)
