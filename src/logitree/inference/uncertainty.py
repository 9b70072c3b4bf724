"""How uncertain a fit's parameters are, and so any estimand: intervals, tests and draws."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from logitree.arrays import Floats
from logitree.errors import SpecError
from logitree.inference.estimand import (
    CovarianceFactor,
    Estimand,
    Factors,
    Linear,
    Parameters,
    rows_for,
)

INTERVAL_COLUMNS = ("estimate", "std_error", "conf_low", "conf_high")
TEST_COLUMNS = ("statistic", "df", "p_value", "test")
_TINY = 1e-300


def critical_value(level: object, df: Any = math.inf) -> Any:
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise SpecError(f"level must be between 0 and 1, such as 0.95; got {level!r}.")
    tail = (1 + float(level)) / 2
    return special.ndtri(tail) if np.isinf(df).all() else special.stdtrit(df, tail)


@dataclass(frozen=True)
class Summary:
    """An estimand's values, with their standard errors and degrees of freedom."""

    estimate: Floats
    std_error: Floats
    df: Floats | float

    def margin(self, level: float) -> Floats:
        return np.asarray(critical_value(level, self.df) * self.std_error)

    def limits(self, level: float) -> tuple[Floats, Floats]:
        margin = self.margin(level)
        return self.estimate - margin, self.estimate + margin

    def p_values(self, null: Floats) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            below = -abs((self.estimate - null) / self.std_error)
        df = self.df
        return 2 * (special.ndtr(below) if np.isinf(df).all() else special.stdtr(df, below))

    def tests(self, null: Floats) -> dict[str, Floats]:
        """The `statistic` and `p_value` of each quantity's two-sided test against `null`."""
        with np.errstate(divide="ignore", invalid="ignore"):
            statistic = (self.estimate - null) / self.std_error
        return {"statistic": statistic, "p_value": self.p_values(null)}

    def table(self, keys: dict[str, Any], level: float) -> pd.DataFrame:
        numbers = (self.estimate, self.std_error, *self.limits(level))
        return pd.DataFrame(keys | dict(zip(INTERVAL_COLUMNS, numbers, strict=True)))


@dataclass(frozen=True)
class Test:
    """A chi-squared statistic.

    With finite `residual_df`, `scale` times it over `df` is referred to the F distribution.
    Each variance that is zero `at_boundary` takes away its degree of freedom half the time.
    """

    statistic: float
    df: float
    name: str
    residual_df: float = math.inf
    scale: float = 1.0
    at_boundary: int = 0

    @property
    def p_value(self) -> float:
        scaled = max(self.statistic, 0.0) * self.scale
        if self.df <= 0:
            return math.nan
        if self.at_boundary > 0:
            lost = np.arange(self.at_boundary + 1)
            tails = np.where(
                self.df > lost, special.chdtrc(np.maximum(self.df - lost, 1), scaled), scaled < 1e-6
            )
            return float(special.binom(self.at_boundary, lost) @ tails / 2**self.at_boundary)
        return float(upper_tail(scaled, self.df, self.residual_df))

    def line(self) -> tuple[float, float, float, str]:
        """Its values for `TEST_COLUMNS`."""
        return max(self.statistic, 0.0), max(self.df, 0), self.p_value, self.name


@dataclass(frozen=True)
class EstimatedVariance:
    """A part of a covariance that scales with a variance of only `df` degrees of freedom."""

    factors: tuple[CovarianceFactor, ...]
    df: float


@dataclass(frozen=True, kw_only=True)
class Uncertainty:
    """A normal approximation, from the model or from a survey's design.

    Attributes:
        factors: Of the covariance.
        df: Finite where a dispersion or a sandwich was estimated, which makes it a t.
        clusters: How many hold a fitted row, if a sandwich has any.
        design_df: A survey's degrees of freedom: its sampling units less its strata.
        for_joint_tests: With clusters or replicates, the factors for several quantities at once.
        estimated_variances: By name, the parts of the covariance that rest on a few groups.
            Under a design they overlap: each is all that moves with one slope between clusters.
    """

    factors: tuple[CovarianceFactor, ...]
    df: float = math.inf
    clusters: int | None = None
    design_df: float | None = None
    for_joint_tests: tuple[CovarianceFactor, ...] = ()
    estimated_variances: dict[str, EstimatedVariance] = field(default_factory=dict)

    @property
    def imputations(self) -> int:
        return 1

    @property
    def all_factors(self) -> Factors:
        return self.factors

    def variance(self, estimand: Estimand) -> Floats:
        return estimand.variance(self.all_factors)

    def covariance(self, size: int) -> Floats:
        """Of the first so many parameters."""
        covariance = np.zeros((size, size))
        for moved, rows in rows_for(self.all_factors, np.arange(size)):
            covariance[np.ix_(moved, moved)] += rows @ rows.T
        return covariance

    def summarise(self, estimand: Estimand, new_groups: dict[str, Floats] | None = None) -> Summary:
        """`new_groups` is any further variance, by grouping, of groups that were not fitted."""
        further = new_groups or {}
        variance = self.variance(estimand)
        df = self._degrees(estimand, variance, further)
        return Summary(estimand.value, np.sqrt(sum(further.values(), variance)), df)

    def _degrees(
        self, estimand: Estimand, variance: Floats, new_groups: dict[str, Floats]
    ) -> Floats | float:
        """Satterthwaite's, from each part's share of the variance."""
        if not self.estimated_variances:
            return self.df
        parts = [
            (estimand.variance(part.factors), part.df) for part in self.estimated_variances.values()
        ]
        if self.design_df is not None:
            doubts = [(part / np.maximum(variance, _TINY)) ** 2 / df for part, df in parts]
            return np.asarray(1 / np.maximum(np.max(doubts, axis=0), 1 / self.df))
        for grouping, further in new_groups.items():
            variance = variance + further
            # The names are "stage: grouping". A grouping of many groups has none.
            names = enumerate(self.estimated_variances)
            if places := [i for i, name in names if name.endswith(f": {grouping}")]:
                fewest = min(places, key=lambda place: parts[place][1])
                parts[fewest] = parts[fewest][0] + further, parts[fewest][1]
        total = np.maximum(np.maximum(variance, sum(part for part, _ in parts)), _TINY)
        rest = 1 - sum(part for part, _ in parts) / total
        doubt = sum((part / total) ** 2 / df for part, df in parts) + rest**2 / self.df
        return np.asarray(1 / np.maximum(doubt, 1e-12))

    def more_columns(self, estimand: Estimand, df: Floats | float) -> dict[str, Any]:
        """What a table of coefficients shows besides their intervals and tests."""
        return {}

    def test(self, whitened: Linear) -> Test:
        """The Wald test that some quantities, which are independent with variance one, are zero."""
        count = len(whitened.value)
        residual_df, scale = self._reference(whitened)
        weighted = whitened.value
        if self.for_joint_tests and count > 1:
            moves = whitened.moves(self.for_joint_tests)
            weighted = np.linalg.pinv(moves @ moves.T, hermitian=True) @ weighted
        return Test(float(whitened.value @ weighted), count, "Wald", residual_df, scale)

    def require_testable(self, restrictions: int) -> None:
        if self.design_df is not None and restrictions > self.design_df:
            raise SpecError(
                f"A joint test of {restrictions} restrictions needs as many degrees of freedom, "
                f"but the design's clusters or replicates give {self.design_df:g}. Test fewer at "
                "a time, with wald()."
            )

    def _reference(self, whitened: Linear) -> tuple[float, float]:
        """For one data set, the F's second df and its scale: under a design, Hotelling's."""
        count = len(whitened.value)
        self.require_testable(count)
        df = self.df
        if self.estimated_variances and count:
            each = Uncertainty._degrees(self, whitened, whitened.variance(self.factors), {})
            df = _joint_degrees(np.asarray(each))
        if self.design_df is None:
            return df, 1.0
        left = self.design_df + 1 - max(count, 1)
        return min(left, df), left / self.design_df

    def draw(self, size: int, coefficients: int, count: int, rng: np.random.Generator) -> Floats:
        """Deviations of the first `size` parameters, by draws. The first few are `coefficients`."""
        parts = list(rows_for(self.all_factors, np.arange(size)))
        normals: list[Floats] = [rng.standard_normal((rows.shape[1], count)) for _, rows in parts]
        df = self.summarise(Parameters(np.zeros(coefficients), np.arange(coefficients))).df
        if isinstance(df, np.ndarray) and coefficients:
            _give_t_tails(parts, normals, df, rng)
        noise = np.zeros((size, count))
        for (moved, rows), normal in zip(parts, normals, strict=True):
            noise[moved] += rows @ normal
        if not isinstance(df, np.ndarray) and math.isfinite(df):
            noise *= np.sqrt(df / rng.chisquare(df, count))
        return noise


@dataclass(frozen=True, kw_only=True)
class RubinsRules(Uncertainty):
    """The uncertainty of an average of `count` fits, to imputed data sets.

    The inherited fields describe a typical one of those fits, and `between` how they vary.
    """

    between: CovarianceFactor
    count: int

    @property
    def imputations(self) -> int:
        return self.count

    @property
    def all_factors(self) -> Factors:
        return (*self.factors, self.between)

    def more_columns(self, estimand: Estimand, df: Floats | float) -> dict[str, Any]:
        share = estimand.variance([self.between]) / np.maximum(self.variance(estimand), _TINY)
        return {"df": df, "fraction_missing": share + (1 - share) * 2 / (df + 3)}

    def _degrees(
        self, estimand: Estimand, variance: Floats, new_groups: dict[str, Floats]
    ) -> Floats:
        between = estimand.variance([self.between])
        complete = super()._degrees(estimand, variance - between, new_groups)
        total = sum(new_groups.values(), variance)
        return barnard_rubin(between / np.maximum(total, _TINY), self.count - 1, complete)

    def test(self, whitened: Linear) -> Test:
        """Li, Raghunathan and Rubin's (1991), since a few imputations estimate `between` poorly."""
        count = len(whitened.value)
        complete, scale = self._reference(whitened)
        if count < 2:
            df = self.summarise(whitened).df if count else math.inf
            return Test(float(whitened.value @ whitened.value), count, "Wald", float(np.min(df)))
        within = whitened.moves(self.for_joint_tests or self.factors)
        between = whitened.moves([self.between])
        precision = np.linalg.pinv(within @ within.T, hermitian=True)
        increase = max(float(np.trace(between.T @ precision @ between)) / count, 1e-12)
        total = count * (self.count - 1)
        if total > 4:
            df = 4 + (total - 4) * (1 + (1 - 2 / total) / increase) ** 2
        else:
            df = total * (1 + 1 / count) * (1 + 1 / increase) ** 2 / 2
        observed = barnard_rubin(np.array(increase / (1 + increase)), math.inf, complete)
        statistic = float(whitened.value @ precision @ whitened.value) / (1 + increase)
        return Test(statistic, count, "Wald", 1 / (1 / df + 1 / float(observed)), scale)


def barnard_rubin(missing_share: Floats, between_df: float, complete_df: Any) -> Floats:
    """Barnard and Rubin's (1999) degrees of freedom."""
    observed = (1 - 2 / (complete_df + 3)) * complete_df * (1 - missing_share)
    return np.asarray(1 / (missing_share**2 / between_df + 1 / np.maximum(observed, 1e-3)))


def _joint_degrees(each: Floats) -> float:
    """Those of the F that has the mean of several independent t's squares (Fai and Cornelius)."""
    if each.min() <= 2:
        return float(each.min())
    excess = float((2 / (each - 2)).sum())
    return 2 + 2 * len(each) / excess


def _give_t_tails(
    parts: list[tuple[Any, Any]], normals: list[Floats], df: Floats, rng: np.random.Generator
) -> None:
    """Stretch the normal draws, so that each coefficient's are a t with about its own `df`.

    Stretching the coefficients themselves would undo the cancellation between correlated ones,
    so it is done to the independent directions that are nearest to them.
    """
    size = len(df)
    used = [i for i, (moved, _) in enumerate(parts) if moved[0] < size]
    whole = np.hstack([CovarianceFactor(*parts[i]).whole(size) for i in used])
    whole /= np.maximum(np.linalg.norm(whole, axis=1, keepdims=True), _TINY)
    left, spreads, right = np.linalg.svd(whole, full_matrices=False)
    directions = left[:, spreads > 1e-9] @ right[spreads > 1e-9]
    stacked = np.vstack([normals[i] for i in used])
    capped = np.minimum(df, 1e6)[:, None]
    # The quantile function is slow, so it is interpolated from a grid of normal scores.
    grid = np.linspace(-6, 6, 241)
    scores = rng.standard_normal(stacked.shape[1])
    logs = np.log(capped / special.chdtri(capped, special.ndtr(grid))) / 2
    stretch = np.exp([np.interp(scores, grid, row) for row in logs])
    stacked += directions.T @ ((stretch - 1) * (directions @ stacked))
    stops = np.cumsum([len(normals[i]) for i in used])
    for i, part in zip(used, np.split(stacked, stops[:-1]), strict=True):
        normals[i] = part


def upper_tail(statistic: Any, df: Any, residual_df: Any) -> Floats:
    """The p-value of a chi-squared statistic; or, with finite `residual_df`, of it as an F."""
    if np.isinf(residual_df).all():
        return np.asarray(special.chdtrc(df, statistic))
    return np.asarray(special.fdtrc(df, residual_df, statistic / np.where(df > 0, df, 1)))
