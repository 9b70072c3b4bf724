"""The fitted record: plain arrays and labels, from which everything else is computed."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Bools, Floats, Ints
from logitree.data.encoding import Encoding
from logitree.data.matrix import Matrix, by_row
from logitree.model.rules import CategoryRule, Context, Rule
from logitree.model.stages import CumulativeStage


@dataclass(frozen=True)
class GroupEffects:
    """Coefficients of design `columns` that vary by one grouping, correlated within `blocks`.

    Their covariance is R @ R.T, where the matrix `root` holds the positions of R among
    the parameters. `effects` holds theirs: columns by the groups that reached this
    stage. `slots` gives each group's place among those, or -1.
    """

    grouping: int
    columns: Ints
    blocks: tuple[int, ...]
    root: Ints
    effects: Ints
    slots: Ints

    def slots_of(self, rows: Rows) -> Ints:
        """-1 for a row whose group this stage knows nothing about."""
        return (
            self.slots_in(rows.groups[self.grouping]) if rows.groups else np.full(len(rows.x), -1)
        )

    def slots_in(self, groups: Ints) -> Ints:
        return np.where(groups < len(self.slots), self.slots.take(groups, mode="clip"), -1)

    def design(self, rows: Rows) -> Floats:
        """Columns by rows."""
        return rows.x.columns(self.columns).to_array().T


@dataclass(frozen=True)
class Predictor:
    """One linear predictor: `params` times design `columns`, plus `offsets` and group effects."""

    columns: Ints
    params: Ints
    offsets: Ints
    varying: tuple[GroupEffects, ...] = ()


@dataclass(frozen=True)
class Source:
    """One independent source of uncertainty: it moves `params` by `factor @ z`, z ~ N(0, I).

    The covariance is the sum of `factor @ factor.T` over all sources. It stays
    factored because a predictor far from zero cancels twice as many digits in the
    covariance as in its factor.
    """

    params: Ints
    factor: Floats | sp.csr_array


@dataclass(frozen=True)
class Rows:
    """Encoded rows with no missing value. `available` is categories by rows.

    `groups` holds each grouping's codes. Without them, group effects are taken as
    zero or, if `averaged`, averaged over.
    """

    x: Matrix
    available: Bools | None = None
    groups: tuple[Ints, ...] = ()
    averaged: bool = True

    def take(self, rows: Ints | slice) -> Rows:
        available = None if self.available is None else self.available[:, rows]
        return Rows(
            self.x.rows(rows), available, tuple(own[rows] for own in self.groups), self.averaged
        )


@dataclass(frozen=True)
class Record:
    """`labels` name the coefficients, as (stage or category, term).

    `df` is finite where a dispersion was estimated, and makes the uncertainty a t. A pool of
    several `imputations` has the variation between them as its last source, and
    `complete_df` degrees of freedom in each.
    """

    encoding: Encoding
    rule: Rule
    predictors: tuple[Predictor, ...]
    params: Floats
    labels: tuple[tuple[str, str], ...]
    sources: tuple[Source, ...]
    df: float = math.inf
    imputations: int = 1
    complete_df: float = math.inf

    @property
    def source_columns(self) -> list[str]:
        """The DataFrame columns that a prediction needs, apart from the groups'."""
        offers = self.rule.available.values() if isinstance(self.rule, CategoryRule) else ()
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
        eta = np.ascontiguousarray(product.T).reshape(*weights.shape[1:], len(rows.x))
        values = self.params if params is None else params
        for position, varying in self.varying() if rows.groups else ():
            slots = varying.slots_of(rows)
            for z, effects in zip(varying.design(rows), varying.effects, strict=True):
                eta[position] += values[effects[slots]].T * (z * (slots >= 0))
        return eta

    def context(self, rows: Rows, params: Floats | None = None) -> Context:
        """For one vector of `params`."""
        variance = (
            np.zeros((len(self.predictors), len(rows.x))) if self.encoding.groupings else None
        )
        for position, varying in self.varying() if rows.averaged else ():
            assert variance is not None
            root = (self.params if params is None else params)[varying.root]
            own = ((root.T @ varying.design(rows)) ** 2).sum(axis=0)
            variance[position] += own * (varying.slots_of(rows) < 0)
        return Context(rows.available, None if variance is None else np.sqrt(variance))

    def predict(self, rows: Rows, params: Floats | None = None) -> Floats:
        """Category probabilities by rows, or one row of means, for one vector of `params`."""
        return self.rule.predict(self.eta(rows, params), self.context(rows, params))

    def varying(self) -> Iterator[tuple[int, GroupEffects]]:
        for position, predictor in enumerate(self.predictors):
            yield from ((position, varying) for varying in predictor.varying)

    def group_gradients(self, rows: Rows, params: Floats | None = None) -> dict[int, sp.csr_array]:
        """For each predictor with groups, its derivatives by their parameters: rows by all.

        A known group's effects move it directly. For an unknown group, a change in
        their covariance is given as the shift that would move the average as much.
        """
        values = self.params if params is None else params
        entries: dict[int, list[tuple[Ints, Floats]]] = defaultdict(list)
        spread = self.context(rows, params).spread
        for position, varying in self.varying():
            slots, z = varying.slots_of(rows), varying.design(rows)
            entries[position] += zip(varying.effects[:, slots], z * (slots >= 0), strict=True)
            if spread is not None and spread[position].any():
                eta = self.eta(rows, params)[position]
                shift = self.rule.spread_as_shift(position, eta, spread[position]) * (slots < 0)
                loadings = 2 * shift * (values[varying.root].T @ z)
                for (j, k), place in np.ndenumerate(varying.root):
                    entries[position].append((np.full(len(slots), place), z[j] * loadings[k]))
        return {position: by_row(own, len(values)) for position, own in entries.items()}

    def gradient(
        self, rows: Rows, slopes: Sequence[Floats], params: Floats | None = None
    ) -> Floats:
        """Sums by parameters, given each sum's derivatives by each linear predictor in each row."""
        gradient = np.zeros((len(slopes[0]), len(self.params)))
        for predictor, own in zip(self.predictors, slopes, strict=True):
            gradient[:, predictor.params] += rows.x.transposed_times(own.T)[predictor.columns].T
        for position, by_groups in self.group_gradients(rows, params).items():
            gradient += slopes[position] @ by_groups
        return gradient

    def variances(self, gradient: Floats) -> Floats:
        """The delta method, for quantities with these derivatives by the parameters."""
        moves = (gradient[:, source.params] @ source.factor for source in self.sources)
        return sum(((move**2).sum(axis=1) for move in moves), np.zeros(len(gradient)))

    def stage_coefficients(self) -> list[Ints]:
        """For each stage, the positions of its coefficients."""
        by_stage = (self.predictors[span] for span in self.rule.spans)
        return [np.concatenate([predictor.params for predictor in own]) for own in by_stage]

    def cutpoints(self) -> Iterator[Ints]:
        """For each cumulative stage, the positions of its cutpoints' parameters."""
        if isinstance(self.rule, CategoryRule):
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

    def sources_of(self, wanted: Ints) -> Iterator[tuple[Ints, Any]]:
        """For each source that moves any of `wanted`: which of them, and its rows for those."""
        place = np.full(len(self.params), -1)
        for source in self.sources:
            place[source.params] = np.arange(len(source.params))
            at = place[wanted]
            place[source.params] = -1
            if (moved := np.flatnonzero(at >= 0)).size:
                yield moved, source.factor[at[moved]]

    def errors_of(self, wanted: Ints) -> Floats:
        """The standard errors of some parameters."""
        variances = np.zeros(len(wanted))
        for moved, factor in self.sources_of(wanted):
            variances[moved] += (factor * factor).sum(axis=1)
        return np.sqrt(variances)

    def coefficient_factors(self) -> Iterator[tuple[Ints, Floats]]:
        """The sources of uncertainty in `coefficients`, by the delta method."""
        return self.as_reported().sources_of(np.arange(len(self.labels)))

    def as_reported(self) -> Record:
        """With cutpoints among its parameters. It cannot predict until `from_reported`."""
        params = np.concatenate([self.coefficients(), self.params[len(self.labels) :]])
        return self._with_cutpoints(
            params, lambda moves, steps: np.cumsum(moves * steps, axis=0), self.params
        )

    def from_reported(self) -> Record:
        params = self.params.copy()
        for cuts in self.cutpoints():
            params[cuts] = np.append(-params[cuts[0]], np.log(np.diff(params[cuts])))
        return self._with_cutpoints(
            params, lambda moves, steps: np.diff(moves, axis=0, prepend=0) / steps, params
        )

    def _with_cutpoints(
        self, params: Floats, convert: Callable[[Floats, Floats], Floats], gaps: Floats
    ) -> Record:
        sources = list(self.sources)
        for cuts in self.cutpoints():
            steps = np.append(-1.0, np.exp(gaps[cuts[1:]]))[:, None]
            for position, source in enumerate(sources):
                if (at := np.isin(source.params, cuts)).any():
                    factor = np.array(source.factor)
                    factor[at] = convert(factor[at], steps)
                    sources[position] = Source(source.params, factor)
        return replace(self, params=params, sources=tuple(sources))

    def between(self) -> Record:
        """With only the uncertainty that comes from the missing data."""
        return replace(self, sources=self.sources[-1:] * (self.imputations > 1))

    def degrees(self, total: Any, between: Any) -> Any:
        """Of freedom, given a quantity's variances: Barnard and Rubin's (1999), if pooled."""
        if self.imputations == 1:
            return float(self.df)
        share = between / np.maximum(total, 1e-300)
        observed = (self.complete_df + 1) / (self.complete_df + 3) * self.complete_df * (1 - share)
        return 1 / (share**2 / (self.imputations - 1) + 1 / np.maximum(observed, 1e-3))

    def standard_errors(self) -> Floats:
        variances = np.zeros(len(self.labels))
        for params, factor in self.coefficient_factors():
            variances[params] += (factor**2).sum(axis=1)
        return np.sqrt(variances)

    def covariance(self) -> Floats:
        covariance = np.zeros((len(self.labels), len(self.labels)))
        for params, factor in self.coefficient_factors():
            covariance[np.ix_(params, params)] += factor @ factor.T
        return covariance

    def draw(self, count: int, rng: np.random.Generator, *, with_groups: bool = True) -> Floats:
        """Parameters by draws; only the coefficients, unless `with_groups`."""
        size = len(self.params) if with_groups else len(self.labels)
        noise = np.zeros((size, count))
        for moved, factor in self.sources_of(np.arange(size)):
            noise[moved] += factor @ rng.standard_normal((factor.shape[1], count))
        if math.isfinite(self.df):
            noise *= np.sqrt(self.df / rng.chisquare(self.df, count))
        return self.params[:size, None] + noise
