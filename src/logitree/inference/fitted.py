"""A fitted model, as plain data."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from logitree.arrays import Floats
from logitree.data.table import Snapshot, Table, fingerprint
from logitree.errors import DataError, SpecError, listing
from logitree.inference.by_draw import ByDraw, Compute
from logitree.inference.draws import DISPERSION, Draws
from logitree.inference.estimand import Parameters
from logitree.inference.uncertainty import Uncertainty
from logitree.model.account import Account
from logitree.model.quadrature import moved_in_order
from logitree.model.rules.base import Rule
from logitree.model.structure import Rows, Structure
from logitree.spec.aliases import DataLike
from logitree.spec.spec import Spec


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FittedModel:
    """What was asked for, the model's shape, its estimates, and how far they can be trusted.

    `training` holds the rows that it was fitted to or, if it was saved without them, their
    fingerprint.
    """

    spec: Spec
    structure: Structure
    params: Floats
    uncertainty: Uncertainty
    account: Account
    training: Snapshot | str

    @property
    def rule(self) -> Rule:
        return self.structure.rule

    @property
    def is_one_model(self) -> bool:
        """False for what averages or pools several fits."""
        return self.uncertainty.imputations == 1 and not self.spec.kind.is_reduction

    @property
    def sampled(self) -> Draws | None:
        """The draws, if it came from `sample`. Its `params` are then their means."""
        return self.uncertainty if isinstance(self.uncertainty, Draws) else None

    def require_draws(self, what: str) -> Draws:
        if self.sampled is None:
            raise SpecError(f"{what} needs draws from the posterior. Call sample() first.")
        return self.sampled

    def require_mode(self, what: str) -> None:
        if self.sampled:
            raise SpecError(
                f"{what} works from the posterior's mode, so it cannot use a sampled fit's draws. "
                "Use the fit from before sample(), which update() gives back."
            )

    @property
    def by_draw(self) -> ByDraw:
        return ByDraw(self.structure, self.require_draws("This").params)

    @property
    def coefficients(self) -> Parameters:
        count = len(self.structure.labels)
        return Parameters(self.params[:count].copy(), np.arange(count))

    @cached_property
    def standard_errors(self) -> Floats:
        return np.sqrt(self.uncertainty.variance(self.coefficients))

    @cached_property
    def null_values(self) -> Floats:
        """What each coefficient is tested against: 1 for the slope on a baseline, otherwise 0."""
        spec = self.spec
        structure = self.structure
        if not spec.baseline_slope:
            return np.zeros(len(structure.labels))
        written = [spec.terms, *map(spec.stage_terms, (spec.stage_formulas or {}).values())]
        labels = {term.label for formula in written for term in formula.terms}
        terms = [structure.encoding.terms[term] for term in structure.coefficient_terms]
        return np.array([bool(t.variables) and t.label not in labels for t in terms], np.float64)

    def linear_predictors(self, rows: Rows) -> Floats:
        return self.structure.eta(rows, self.params)

    def predictions(self, rows: Rows) -> Floats:
        """The rule's outputs by rows: for a sampled fit, typical of the draws."""
        return self.expected(rows, self.rule.predict)

    def expected(self, rows: Rows, compute: Compute) -> Floats:
        """A function of the linear predictors, at the estimates; or typical of any draws."""
        if self.sampled:
            return self.by_draw.typical(rows, compute)
        return compute(self.linear_predictors(rows), self.structure.context(rows, self.params))

    def draw_params(self, count: int, rng: np.random.Generator, *, groups: bool = True) -> Floats:
        """Parameters by draws: the coefficients and, with `groups`, the rest."""
        coefficients = len(self.structure.labels)
        size = self.structure.size if groups else coefficients
        if self.sampled:
            return self.sampled.values[:size, self.sampled.pick(count, rng)]
        noise = self.uncertainty.draw(size, coefficients, count, rng)
        drawn = self.params[:size, None] + noise
        for run in self.structure.cutpoints:
            drawn[run] = moved_in_order(self.params[run, None], noise[run])
        return drawn

    def draw_with_rule(self, count: int, rng: np.random.Generator) -> tuple[Floats, Rule]:
        """With a rule to simulate by, which has each draw's own dispersion if that was sampled."""
        draws = self.sampled
        if draws is None or DISPERSION not in draws.others:
            return self.draw_params(count, rng), self.rule
        picked = draws.pick(count, rng)
        dispersions: Any = draws.other(DISPERSION)[picked, None]
        return draws.params[:, picked], self.rule.with_dispersion(dispersions)

    @property
    def has_rows(self) -> bool:
        return not isinstance(self.training, str)

    @property
    def df_residual(self) -> float:
        """The observations less the parameters, not counting a dispersion or a shape."""
        families = [stage.family for stage in self.rule.stages]
        shapes = sum(stage.roles.count("constant") for stage in self.rule.stages)
        return (
            self.account.nobs
            - self.account.parameters
            + shapes
            + sum(f.has_dispersion for f in families if f)
        )

    @property
    def data_fingerprint(self) -> str:
        return self.training if isinstance(self.training, str) else self.training.fingerprint

    def training_table(self, data: DataLike | None = None, *, check: bool = True) -> Table:
        """The training rows: the fit's own, or `data` once it is seen to be the same."""
        if data is None:
            if not self.has_rows:
                raise DataError(
                    "This fit was saved without its training rows. Pass the rows to use "
                    "(as new= or data=), call .with_data(rows) first, or save it with data=True."
                )
            return Table(self.training)
        table = Table(data)
        if check and fingerprint(table, self.account.columns) != self.data_fingerprint:
            raise DataError(
                "These are not the data that the model was fitted on: in one of the columns "
                f"{listing(self.account.columns)}, the values or the order of the rows differ. "
                "A column of numbers that was fitted as categories must be given as such again."
            )
        return table
