"""Leave-one-out cross-validation from a sampled fit, by Pareto-smoothed importance sampling."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from logitree.arrays import Floats, Ints
from logitree.document import Document, Heading, Paragraph
from logitree.errors import SamplingWarning, SpecError, warn
from logitree.inference.densities import outcome_terms, precision_terms
from logitree.inference.draws import DISPERSION, Draws
from logitree.inference.observed import Observed
from logitree.model.rules.base import Context

# Vehtari, Simpson, Gelman, Yao and Gabry (2024).
_WORST_SHAPE = 0.7


@dataclass(frozen=True, eq=False, repr=False)
class Loo:
    """How well a model predicts each observation from all the others.

    `elpd` is the sum of their log predictive densities, and `parameters` is how far that falls
    short of the fit to the same data: an effective number of parameters. `pointwise` has a
    line for each row and outcome, which stands for `count` observations. Where its `pareto_k`
    is above 0.7, its `elpd` cannot be trusted.
    """

    elpd: float
    std_error: float
    parameters: float
    pointwise: pd.DataFrame

    def summary(self) -> Document:
        lines = [
            f"Expected log predictive density {self.elpd:,.1f} (error {self.std_error:,.1f}), "
            f"with {self.parameters:,.1f} effective parameters.",
            complaint(self.pointwise["pareto_k"].to_numpy(), "this fit")
            or f"Every Pareto k is below {_WORST_SHAPE}.",
        ]
        return Document((Heading("Leave-one-out cross-validation"), Paragraph("\n".join(lines))))

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().to_html()


def complaint(shapes: Floats, whose: str) -> str | None:
    if not (count := int((shapes > _WORST_SHAPE).sum())):
        return None
    return (
        f"In {whose}, {count:,} of {len(shapes):,} Pareto k values are above {_WORST_SHAPE}: those "
        "observations have too much influence for their leave-one-out scores to be trusted. "
        "lt.compare with a number of folds refits instead."
    )


@dataclass(frozen=True)
class Lines:
    """Distinct observations: each one's table row, its category if it has one, and its count."""

    observed: Observed
    draws: Draws
    rows: Ints
    categories: Ints | None
    counts: Floats

    @classmethod
    def of(cls, observed: Observed, what: str) -> Lines:
        model = observed.model
        draws = model.require_draws(what)
        if draws.count > 1:
            raise SpecError(f"{what} is for a fit to one data set, and not to imputations.")
        rows = observed.new.complete
        counts = observed.frequencies[rows]
        if model.rule.gives_probabilities:
            shares = model.rule.probabilities(observed.response.outcomes(rows))
            by_category = np.round(shares * counts, 9).T
            places, categories = np.nonzero(by_category)
            return cls(observed, draws, rows[places], categories, by_category[places, categories])
        if model.rule.stages[0].family is None:
            raise SpecError(f"{what} is for categories, or for one of R's families.")
        # Where there is a dispersion, a weight is a precision, and a row is one observation.
        is_precision = DISPERSION in draws.others
        return cls(observed, draws, rows, None, np.ones(len(rows)) if is_precision else counts)

    def blocks(self) -> list[slice]:
        size = max(400_000 // (self.draws.total * len(self.observed.model.rule.outputs)), 1)
        return [slice(start, start + size) for start in range(0, len(self.rows), size)]

    def densities(self, some: slice) -> tuple[Floats, Floats | None]:
        """Some lines' log densities by draws; and any probabilities, by category first."""
        observed = self.observed
        model = observed.model
        positions = self.rows[some]
        rows = observed.new.encode(positions)
        if self.categories is not None:
            p = model.rule.probabilities(model.by_draw.each(rows)).swapaxes(1, 2)
            chosen = p[self.categories[some], np.arange(len(positions))]
            return np.log(np.maximum(chosen, 1e-300)), p
        stage = model.rule.stages[0]
        family = stage.family
        assert family is not None
        (y,) = observed.response.outcomes(positions)

        def from_a_perfect_fit(eta: Floats, context: Context) -> Floats:
            return stage.expand(eta, y).log_likelihood[None]

        (logs,) = model.by_draw.each(rows, from_a_perfect_fit)
        if family.has_dispersion:
            precision = observed.frequencies[positions] / self.draws.other(DISPERSION)[:, None]
            logs = logs * precision + precision_terms(family, precision)[0]
        return (logs + outcome_terms(family, y)).T, None

    def left_out(self, some: slice, logs: Floats) -> tuple[Floats, Floats]:
        """The draws' log weights without one of each line's observations, and Pareto's shapes."""
        from arviz_stats.base.array import array_stats

        statistics: Any = array_stats
        removed = logs * np.minimum(self.counts[some], 1)[:, None]
        weights = -removed - special.logsumexp(-removed, axis=1, keepdims=True)
        shapes = np.zeros(len(logs))
        # Where an outcome is all but certain, the weights are equal and have no tail to smooth.
        if (varies := np.ptp(removed, axis=1) > 1e-8).any():
            weights[varies], shapes[varies] = statistics.psislw(removed[varies])
        return weights, shapes


def loo(observed: Observed) -> Loo:
    lines = Lines.of(observed, "loo()")
    parts = []
    for some in lines.blocks():
        logs, _ = lines.densities(some)
        weights, shapes = lines.left_out(some, logs)
        fitted = special.logsumexp(logs, axis=1) - math.log(logs.shape[1])
        parts.append([special.logsumexp(logs + weights, axis=1), fitted, shapes])
    scores, fitted, shapes = np.hstack(parts)
    if message := complaint(shapes, "this fit"):
        warn(message, SamplingWarning)
    counts = lines.counts
    keys: dict[str, Any] = {"row": observed.new.table.index.to_flat_index()[lines.rows]}
    if lines.categories is not None:
        labels = observed.model.rule.categories or ("failure", "success")
        keys["category"] = pd.Index(labels)[lines.categories]
    elpd = float(counts @ scores)
    return Loo(
        elpd,
        math.sqrt(counts @ (scores - elpd / counts.sum()) ** 2),
        float(counts @ (fitted - scores)),
        pd.DataFrame(keys | {"count": counts, "elpd": scores, "pareto_k": shapes}),
    )


def left_out_probabilities(lines: Lines) -> tuple[Floats, Floats]:
    """Lines by categories, each without one of its own observations; and Pareto's shapes."""
    parts = []
    for some in lines.blocks():
        logs, p = lines.densities(some)
        assert p is not None
        weights, shapes = lines.left_out(some, logs)
        parts.append(np.vstack([(p * np.exp(weights)).sum(axis=2), shapes]))
    found = np.hstack(parts)
    return found[:-1].T, found[-1]
