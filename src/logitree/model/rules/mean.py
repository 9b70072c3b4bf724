"""The mean of a numeric outcome, or the probability of a yes/no one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from logitree.arrays import Floats, Ints
from logitree.data.response import NumericResponse
from logitree.data.table import Table
from logitree.errors import SpecError
from logitree.model.quadrature import normal_mean
from logitree.model.rules.base import Context, Errors, Nodes, Rule
from logitree.model.rules.category import probability_error
from logitree.model.rules.tree import TreeRule
from logitree.model.stages.base import MeanStage
from logitree.model.stages.binary import BinaryStage
from logitree.spec.link import ProbabilityLink
from logitree.spec.spec import Spec


@dataclass(frozen=True, kw_only=True)
class MeanRule(Rule):
    """One stage, for the `outcome` of that name. A yes/no one has categories: failure, success."""

    kind = "mean"

    stages: tuple[MeanStage, ...]
    outcome: str

    @property
    def stage(self) -> MeanStage:
        return self.stages[0]

    @cached_property
    def outputs(self) -> pd.Index[Any]:
        return pd.Index([self.outcome])

    def read_response(self, spec: Spec, table: Table) -> NumericResponse:
        return NumericResponse.read(
            spec, table, is_share=self.stage.is_share, known=self.categories
        )

    def predict(self, eta: Floats, context: Context) -> Floats:
        return self._mean(eta[:1], context.unknown[0].root[0] if context.unknown else None)

    def _mean(self, eta: Floats, sd: Floats | None) -> Floats:
        """Averaged over a normal shift of this `sd`."""
        link = self.stage.link
        with np.errstate(all="ignore"):
            if sd is None:
                return link.mean(eta)
            if link.name == "log":
                return np.exp(eta + sd**2 / 2)
            return normal_mean(link.mean, eta, sd)

    def slopes(self, eta: Floats, context: Context) -> list[Floats]:
        link = self.stage.link
        first = eta[:1]
        with np.errstate(all="ignore"):
            if not context.unknown:
                return [link.slope(first, link.mean(first)), *np.zeros_like(eta[1:, None])]
            (effects,) = context.unknown
            if link.name == "log":
                mean = self.predict(eta, context)
                return [mean, mean * effects.root[0]]
            moments = np.empty((2, *first.shape))
            for rows, values, weights in effects.nodes(eta, slice(0, 1)):
                moments[:, 0, rows] = (link.slope(values[0], link.mean(values[0])) @ weights).T
            return list(moments)

    def interval(self, eta: Floats, context: Context, errors: Errors) -> Floats:
        """A Wald interval for the linear predictor, carried through the link."""
        first = eta[:1]
        slope, *others = self.slopes(eta, context)
        # Any other change counts as the shift that would move the mean as much.
        shifts = [
            np.divide(each, slope, out=np.zeros_like(each), where=each != 0) for each in others
        ]
        error, margin = errors([np.ones_like(first), *shifts])
        ends = np.stack([first - margin, first + margin])
        if self.stage.link.name in ("sqrt", "inverse", "1/mu^2"):
            # These links turn back, or jump, at zero.
            ends = np.where(ends * first > 0, ends, np.copysign(0.0, first))
        limits = np.sort([self.predict(end, context) for end in ends], axis=0)
        mean = self.predict(eta, context)
        error = np.abs(slope) * error
        if self.stage.is_share:
            error = probability_error(error, mean, np.maximum(1 - mean, 0))
        return np.stack([mean, error, *limits.clip(*self.stage.mean_range)])

    def average(self, nodes: Iterator[Nodes], context: Context) -> Floats:
        link = self.stage.link
        if link.name in ("inverse", "1/mu^2"):
            raise SpecError(
                f"Under the {link} link a prediction has no mean, since the linear predictor may "
                "be zero. Use average=False, or fit with link='log'."
            )
        ((_, eta, weights),) = nodes
        centre = weights @ eta[0]
        sd = np.sqrt(weights @ (eta[0] - centre) ** 2)
        return self._mean(centre[None], sd[None])

    def branch_probabilities(self, eta: Floats, context: Context) -> list[Floats]:
        return [self.predict(eta, context)]

    def labelled(self, values: Floats, index: pd.Index[Any]) -> pd.Series[float]:
        return pd.Series(values[0], index=index, name=self.outcome, copy=False)

    def simulate(
        self, eta: Floats, context: Context, trials: Ints | None, rng: np.random.Generator
    ) -> Floats:
        sizes = np.ones(eta.shape[-1], dtype=np.int64) if trials is None else trials
        return self.stage.simulate(eta, sizes, rng)

    def log_likelihood(self, eta: Floats, context: Context, outcomes: Floats) -> Floats:
        return self.stage.expand(eta, outcomes[0]).log_likelihood / self.dispersion

    def scores(self, eta: Floats, context: Context, outcomes: Floats) -> Floats:
        return self.stage.expand(eta, outcomes[0]).score / self.dispersion

    def residuals(self, kind: str, eta: Floats, context: Context, outcomes: Floats) -> Floats:
        gaps = outcomes - self.predict(eta, context)
        if kind == "deviance":
            return np.sign(gaps) * np.sqrt(np.maximum(self.stage.deviances(eta, outcomes[0]), 0))
        if kind == "pearson":
            return gaps / np.sqrt(self.stage.variances(eta))
        return gaps / self.slopes(eta, context)[0] if kind == "working" else gaps

    @property
    def gives_probabilities(self) -> bool:
        return self.stage.is_share

    def probabilities(self, values: Floats) -> Floats:
        return np.concatenate([1 - values, values])

    @property
    def count_distribution(self) -> Literal["multinomial", "poisson"] | None:
        family = self.stage.family
        if family is None or family.has_dispersion:
            return None
        return "multinomial" if family.is_binomial else "poisson"

    @property
    def dispersion(self) -> float:
        return self.stage.dispersion

    def with_dispersion(self, dispersion: float) -> Self:
        return replace(self, stages=(self.stage.with_dispersion(dispersion),))

    def as_tree(self, what: str) -> TreeRule:
        link = self.stage.link
        if self.count_distribution != "multinomial" or not isinstance(link, ProbabilityLink):
            raise SpecError(
                f"{what} is about probabilities: it needs family='binomial' with a link such as "
                "the logit."
            )
        stage = BinaryStage(name=self.outcome, branches=((1,), (0,)), link=link)
        return TreeRule(stages=(stage,), categories=self.categories or (0, 1))
