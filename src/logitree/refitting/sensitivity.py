"""The Cameron-Heckman critique: refitting with an unobserved trait that a row's stages share."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from logitree.arrays import Floats, Ints
from logitree.errors import ConvergenceError, SpecError
from logitree.estimate.solver import Point, solve
from logitree.inference.effects import effects
from logitree.inference.likelihood import expand, prior_share, whole_factor
from logitree.inference.observed import Observed
from logitree.inference.predict import INTERVAL_COLUMNS
from logitree.inference.tables import tidy
from logitree.model.account import Account
from logitree.model.record import Record, Source
from logitree.model.rules import Context, TreeRule, binary_tree


@dataclass(frozen=True)
class TraitRule(TreeRule):
    """A normal trait of this `sd` is added to every stage's predictor, and averaged over."""

    sd: float = 0.0

    def _nodes(self) -> Iterator[tuple[float, float]]:
        # Steps of at most 0.9 in eta integrate a logistic to about 1e-9.
        nodes = np.linspace(-6, 6, 1 + math.ceil(12 / min(0.75, 0.9 / self.sd)))
        density = np.exp(-(nodes**2) / 2)
        return zip(self.sd * nodes, density / density.sum(), strict=True)

    def log_probabilities(self, eta: Floats, context: Context) -> Floats:
        given = super().log_probabilities
        with np.errstate(divide="ignore"):
            return np.log(
                sum(w * np.exp(given(eta + shift, context)) for shift, w in self._nodes())
            )

    def log_slopes(self, eta: Floats, context: Context) -> Iterator[Floats]:
        total = np.zeros((1 + len(eta), len(self.categories), *eta.shape[1:]))
        for shift, weight in self._nodes():
            p = weight * np.exp(super().log_probabilities(eta + shift, context))
            total[0] += p
            total[1:] += p * np.stack(list(super().log_slopes(eta + shift, context)))
        yield from total[1:] / (total[0] + 1e-300)


def sensitivity(observed: Observed, account: Account, sds: Any, level: float) -> pd.DataFrame:
    record = observed.new.record
    rule = binary_tree(record.rule, "Sensitivity to a shared trait")
    if record.encoding.groupings or account.has_sandwich or not account.is_one_model:
        raise SpecError(
            "sensitivity() needs a single fit without group terms, sampling weights or clusters."
        )
    sds = [sds] if isinstance(sds, Real) else list(sds)
    if not sds or not all(isinstance(sd, Real) and 0 <= float(sd) <= 10 for sd in sds):
        raise SpecError(
            f"sd must be numbers from 0 to 10, on the scale of the linear predictor; got {sds!r}."
        )
    parts = []
    for sd in sds:
        own = (
            _refit(
                observed,
                replace(
                    record,
                    rule=TraitRule(rule.categories, rule.stages, rule.ordered, rule.available, sd),
                ),
            )
            if sd
            else record
        )
        tables = {"coefficient": tidy(own, account, level)}
        if record.encoding.variables:
            tables["effect"] = effects(
                replace(observed, new=replace(observed.new, record=own)), None, None, None, level
            )
        parts += [
            table.assign(sd=float(sd), quantity=quantity) for quantity, table in tables.items()
        ]
    columns = ["sd", "quantity", "stage", "term", "contrast", "category", *INTERVAL_COLUMNS]
    return pd.concat(parts, ignore_index=True).reindex(columns=columns)


@dataclass(frozen=True)
class _TraitPoint:
    deviance: float
    gradient: Floats
    precision: Floats

    def information(self) -> Floats:
        values, vectors = np.linalg.eigh(self.precision)
        # A mixture's likelihood need not be concave far from its optimum.
        information: Floats = (vectors * np.abs(values)) @ vectors.T
        return information


class _TraitLikelihood:
    """In the coordinates that whiten the plain fit, whose priors are held as they ended."""

    dispersion = 1.0

    def __init__(self, observed: Observed, record: Record) -> None:
        self.observed, self.record, self.factor = observed, record, whole_factor(record)
        plain = expand(observed.new.record, observed)
        root = prior_share(self.factor, plain.information)
        self.stiffness, self.pull = root @ root.T, -plain.gradient @ self.factor

    def at(self, coef: Floats) -> _TraitPoint:
        observed, record, rule = self.observed, self.record, self.record.rule
        assert isinstance(rule, TreeRule)
        params = record.params + self.factor @ coef

        def loglik(positions: Ints) -> tuple[Floats]:
            rows = observed.new.encode(positions)
            logs = np.maximum(
                rule.log_probabilities(record.eta(rows, params), record.context(rows)), -700
            )
            return (logs * observed.outcomes(positions) @ observed.weights[positions],)

        own = expand(record, observed, params)
        log_prior = self.pull @ coef - coef @ self.stiffness @ coef / 2
        return _TraitPoint(
            -2 * float(observed.new.total(loglik)[0].sum() + log_prior),
            own.gradient @ self.factor + self.pull - self.stiffness @ coef,
            self.factor.T @ own.information @ self.factor + self.stiffness,
        )

    def update(self, before: Point, after: Point, factor: Floats) -> None:
        """There is no dispersion."""


def _refit(observed: Observed, record: Record) -> Record:
    likelihood = _TraitLikelihood(observed, record)
    solution = solve(
        likelihood, [], np.zeros(likelihood.factor.shape[1]), controlled=True, tolerance=1e-11
    )
    if solution is None:
        raise ConvergenceError("The refit with a shared trait did not converge. Try a smaller sd.")
    source = Source(np.arange(len(record.params)), likelihood.factor @ solution.factor)
    return replace(
        record, params=record.params + likelihood.factor @ solution.coef, sources=(source,)
    )
