"""The fitted record: plain arrays and labels, from which everything else is computed."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logitree.arrays import Bools, Floats, Ints
from logitree.design.encoding import Encoding
from logitree.design.matrix import Matrix
from logitree.model.rules import Rule, TreeRule
from logitree.model.stages import CumulativeStage


@dataclass(frozen=True)
class Predictor:
    """One linear predictor: `params` times design `columns`, plus the `offsets` columns."""

    columns: Ints
    params: Ints
    offsets: Ints


@dataclass(frozen=True)
class Source:
    """One independent source of uncertainty: it moves `params` by `factor @ z`, z ~ N(0, I).

    The covariance is the sum of `factor @ factor.T` over all sources. It stays
    factored because a predictor far from zero cancels twice as many digits in the
    covariance as in its factor.
    """

    params: Ints
    factor: Floats


@dataclass(frozen=True)
class Rows:
    """Encoded rows with no missing value. `available` is categories by rows."""

    x: Matrix
    available: Bools | None = None


@dataclass(frozen=True)
class Record:
    """`labels` name the coefficients, as (stage or category, term).

    `df` is finite where a dispersion was estimated, and makes the uncertainty a t.
    """

    encoding: Encoding
    rule: Rule
    predictors: tuple[Predictor, ...]
    params: Floats
    labels: tuple[tuple[str, str], ...]
    sources: tuple[Source, ...]
    df: float = math.inf

    @property
    def source_columns(self) -> list[str]:
        """The DataFrame columns that a prediction needs."""
        offers = self.rule.available.values() if isinstance(self.rule, TreeRule) else ()
        return list(dict.fromkeys([*self.encoding.source_columns, *offers]))

    def weights_on_columns(self, params: Floats) -> Floats:
        """Design columns by predictors, and then by draws if `params` has a column for each."""
        weights = np.zeros((self.encoding.starts[-1], len(self.predictors), *params.shape[1:]))
        for position, predictor in enumerate(self.predictors):
            weights[predictor.columns, position] = params[predictor.params]
            weights[predictor.offsets, position] = 1.0
        return weights

    @cached_property
    def _own_weights(self) -> Floats:
        return self.weights_on_columns(self.params)

    def eta(self, rows: Rows, params: Floats | None = None) -> Floats:
        """Linear predictors by rows; or by draws by rows, for a matrix of `params`."""
        weights = self._own_weights if params is None else self.weights_on_columns(params)
        product = rows.x.times(weights.reshape(len(weights), -1))
        return np.ascontiguousarray(product.T).reshape(*weights.shape[1:], len(rows.x))

    def predict(self, rows: Rows, params: Floats | None = None) -> Floats:
        """Category probabilities, or one mean, laid out as `eta` is."""
        return self.rule.predict(self.eta(rows, params), rows.available)

    def stage_coefficients(self) -> list[Ints]:
        """For each stage, the positions of its coefficients."""
        spans = self.rule.spans if isinstance(self.rule, TreeRule) else [slice(None)]
        params = (np.concatenate([own.params for own in self.predictors[span]]) for span in spans)
        return [own[own < len(self.labels)] for own in params]

    def cutpoints(self) -> Iterator[Ints]:
        """For each cumulative stage, the positions of its cutpoints' parameters."""
        if isinstance(self.rule, TreeRule):
            for stage, span in zip(self.rule.stages, self.rule.spans, strict=True):
                if isinstance(stage, CumulativeStage):
                    yield np.array([predictor.params[-1] for predictor in self.predictors[span]])

    def coefficients(self, params: Floats | None = None) -> Floats:
        """Parameters as R reports them: cutpoints in place of an intercept and log-gaps."""
        coef = np.array((self.params if params is None else params)[: len(self.labels)])
        for cuts in self.cutpoints():
            coef[cuts] = np.cumsum(
                np.concatenate([-coef[cuts[:1]], np.exp(coef[cuts[1:]])]), axis=0
            )
        return coef

    def coefficient_sources(self) -> Iterator[Source]:
        """The uncertainty of `coefficients`, by the delta method."""
        for source in self.sources:
            reported = source.params < len(self.labels)
            params, factor = source.params[reported], source.factor[reported]
            for cuts in self.cutpoints():
                at = np.flatnonzero(np.isin(params, cuts))
                if len(at):
                    steps = np.concatenate([[-1.0], np.exp(self.params[cuts[1:]])])
                    factor[at] = np.cumsum(factor[at] * steps[:, None], axis=0)
            yield Source(params, factor)

    def standard_errors(self) -> Floats:
        variances = np.zeros(len(self.labels))
        for source in self.coefficient_sources():
            variances[source.params] += (source.factor**2).sum(axis=1)
        return np.sqrt(variances)

    def covariance(self) -> Floats:
        covariance = np.zeros((len(self.labels), len(self.labels)))
        for source in self.coefficient_sources():
            covariance[np.ix_(source.params, source.params)] += source.factor @ source.factor.T
        return covariance

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Parameters by draws."""
        noise = np.zeros((len(self.params), count))
        for source in self.sources:
            noise[source.params] += source.factor @ rng.standard_normal(
                (source.factor.shape[1], count)
            )
        if math.isfinite(self.df):
            noise *= np.sqrt(self.df / rng.chisquare(self.df, count))
        return self.params[:, None] + noise
