"""What all the rules that give probabilities of categories have in common."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from logitree.arrays import Bools, Floats, Ints
from logitree.data.availability import offered_branches
from logitree.data.matrix import as_slice
from logitree.data.response import CategoryResponse
from logitree.data.table import Table
from logitree.errors import DataError, SpecError
from logitree.model.rules.base import Context, Errors, Rule
from logitree.model.stages.base import CategoryStage
from logitree.spec.spec import Spec

_TINY = 1e-300


@dataclass(frozen=True, kw_only=True)
class CategoryRule(Rule):
    """Probabilities of categories, from stages whose branches hold positions in `categories`."""

    stages: tuple[CategoryStage, ...]

    @cached_property
    def outputs(self) -> pd.Index[Any]:
        return pd.Index(self.categories)

    def read_response(self, spec: Spec, table: Table) -> CategoryResponse:
        return CategoryResponse.read(spec, table, self.categories)

    @abstractmethod
    def log_probabilities(self, eta: Floats, context: Context) -> Floats:
        """Categories by rows."""

    @abstractmethod
    def log_slopes(self, eta: Floats, context: Context) -> Iterator[Floats]:
        """As `slopes`, for the log-probabilities of rows with no unknown effects."""

    def log_branches(self, position: int, eta: Floats, context: Context) -> Floats:
        """One stage's branches by rows, among those on offer. `eta` is that stage's alone."""
        stage = self.stages[position]
        logs = stage.log_branches(eta)
        if context.available is None:
            return logs
        offered = offered_branches(stage.branches, context.available)
        total = np.logaddexp.reduce(np.where(offered, logs, -np.inf), axis=0)
        return np.where(offered, logs - np.where(offered.all(axis=0), 0, total), -np.inf)

    def stage_predictors(self, eta: Floats, context: Context) -> Floats:
        """The predictors as the stages take them."""
        return eta

    def all_log_branches(self, eta: Floats, context: Context) -> list[Floats]:
        eta = self.stage_predictors(eta, context)
        return [self.log_branches(s, eta[span], context) for s, span in enumerate(self.spans)]

    def stage_log_slopes(
        self, position: int, eta: Floats, context: Context, shares: Floats | None = None
    ) -> Floats:
        """Of one stage's `log_branches`, whose `shares` may be known: predictors by branches."""
        stage = self.stages[position]
        if context.available is None:
            slopes = stage.log_slopes(eta) if shares is None else stage.share_slopes(eta, shares)
            return slopes.swapaxes(0, 1)
        offered = offered_branches(stage.branches, context.available)
        slopes = stage.log_slopes(eta).swapaxes(0, 1)
        typical = (np.exp(self.log_branches(position, eta, context)) * slopes).sum(axis=1)
        return np.asarray((slopes - typical[:, None] * ~offered.all(axis=0)) * offered)

    def branch_log_slopes(self, eta: Floats, context: Context) -> Iterator[Floats]:
        """For each linear predictor, the derivative of the log of each category's own branch."""
        for position, span in enumerate(self.spans):
            by_branch = self.stage_log_slopes(position, eta[span], context)
            categories, branches = self._branches_of_categories[position]
            by_category = np.zeros((len(by_branch), len(self.categories), *eta.shape[1:]))
            by_category[:, categories] = by_branch[:, branches]
            yield from by_category

    @cached_property
    def _branches_of_categories(self) -> list[tuple[Ints | slice, Ints | slice]]:
        """For each stage, its categories and the branch that each is in."""
        found = []
        for stage in self.stages:
            sizes = list(map(len, stage.branches))
            branches = np.repeat(np.arange(len(sizes)), sizes)
            found.append((as_slice(np.concatenate(stage.branches)), as_slice(branches)))
        return found

    def predict(self, eta: Floats, context: Context) -> Floats:
        return np.exp(self.log_probabilities(eta, context))

    def slopes(self, eta: Floats, context: Context) -> list[Floats]:
        return self.predict_with_slopes(eta, context)[1]

    def predict_with_slopes(self, eta: Floats, context: Context) -> tuple[Floats, list[Floats]]:
        logs, slopes = self.logs_and_slopes(eta, context)
        probabilities = np.exp(logs)
        return probabilities, [probabilities * slope for slope in slopes]

    def logs_and_slopes(self, eta: Floats, context: Context) -> tuple[Floats, list[Floats]]:
        return self.log_probabilities(eta, context), list(self.log_slopes(eta, context))

    def interval(self, eta: Floats, context: Context, errors: Errors) -> Floats:
        log_p, slopes = self.logs_and_slopes(eta, context)
        return logit_interval(log_p, *errors(slopes))

    def branch_probabilities(self, eta: Floats, context: Context) -> list[Floats]:
        return [np.exp(logs) for logs in self.all_log_branches(eta, context)]

    def stage_columns(self) -> Sequence[Sequence[str]]:
        return [
            [stage.name]
            if stage.is_yes_no
            else [f"{stage.name}: {branch}" for branch in stage.branch_names(self.categories)]
            for stage in self.stages
        ]

    def labelled(self, values: Floats, index: pd.Index[Any]) -> pd.DataFrame:
        return pd.DataFrame(values.T, index=index, columns=self.outputs.copy(), copy=False)

    def simulate(
        self, eta: Floats, context: Context, trials: Ints | None, rng: np.random.Generator
    ) -> Floats:
        """A category of probability zero is never drawn. With `trials`, each one's count is."""
        if trials is not None:
            p = np.moveaxis(self.predict(eta, context), 0, -1)
            counts = rng.multinomial(trials, p / p.sum(axis=-1, keepdims=True))
            return np.moveaxis(counts, -1, 0).astype(np.float64)
        cumulative = np.cumsum(self.predict(eta, context), axis=0)
        passed = cumulative <= rng.random(cumulative.shape[1:]) * cumulative[-1]
        return np.asarray(passed.sum(axis=0), dtype=np.float64)

    def log_likelihood(self, eta: Floats, context: Context, outcomes: Floats) -> Floats:
        logs = np.maximum(self.log_probabilities(eta, context), -1e300)
        return np.asarray((logs * outcomes).sum(axis=0))

    def scores(self, eta: Floats, context: Context, outcomes: Floats) -> Floats:
        return np.stack([(slope * outcomes).sum(axis=0) for slope in self.log_slopes(eta, context)])

    def residuals(self, kind: str, eta: Floats, context: Context, outcomes: Floats) -> Floats:
        if kind == "working":
            raise SpecError(
                "Only lt.bayesglm has working residuals. Use 'response', 'pearson' or 'deviance'."
            )
        if kind == "deviance":
            return np.sqrt(np.maximum(-2 * self.log_likelihood(eta, context, outcomes), 0))[None]
        p = self.predict(eta, context)
        return (outcomes - p) / (np.sqrt(p * (1 - p) + _TINY) if kind == "pearson" else 1.0)

    def reached_offers(self, available: Bools) -> list[Bools]:
        return [offered_branches(stage.branches, available) for stage in self.stages]

    def check_offers(self, available: Bools, rows: Bools, table: Table) -> None:
        offers = self.reached_offers(available)
        if (nothing := rows & ~np.concatenate(offers).any(axis=0)).any():
            raise DataError(f"No category is available in {table.describe_rows(nothing)}.")
        for stage, offered in zip(self.stages, offers, strict=True):
            partial = rows & (offered.sum(axis=0) > 1) & ~offered.all(axis=0)
            if partial.any() and not stage.takes_partial_offers:
                raise DataError(
                    f"Only some categories of the ordered stage {stage.name!r} are available in "
                    f"{table.describe_rows(partial)}. Write that stage as a chain, which can skip "
                    "one."
                )


def logit_interval(log_p: Floats, log_error: Floats, log_margin: Floats) -> Floats:
    """As `interval`: Wald's for the logit of each probability, which keeps it inside [0, 1]."""
    p = np.exp(log_p)
    rest = np.maximum(-np.expm1(log_p), _TINY)
    logit = log_p - np.log(rest)
    margin = np.minimum(log_margin, 1e6) / rest
    low = special.expit(logit - margin)
    high = special.expit(logit + margin)
    return np.stack([p, probability_error(p * log_error, p, rest), low, high])


def probability_error(by_delta_method: Floats, p: Floats, rest: Floats) -> Floats:
    """No probability with mean p varies by more than sqrt(p (1 - p)), whatever its slope says."""
    return np.minimum(by_delta_method, np.sqrt(np.maximum(p * rest, 0)))
