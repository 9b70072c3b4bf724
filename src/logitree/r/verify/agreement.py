"""Whether a stage and a saved model agree, allowing for where R's optimiser stops.

The gap between two sets of coefficients is measured in the metric of our covariance: it is the
most that any combination of them differs by, in standard errors. A point at a gap of d from the
maximum has a log-likelihood lower by d^2 / 2. So R has merely stopped short if the gap is one that
its stopping rule allows, and its log-likelihood is lower by just that much. Other data move the
log-likelihood in proportion to d, which is far more; and priors are compared directly.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logitree.r.verify.description import RESIDUAL, Key, SavedModel, ScaleKey, Stage, TPrior
from logitree.r.verify.report import Line

# A gap, in standard errors, that needs no explanation.
_NEGLIGIBLE_GAP = 1e-4
# However R stopped, a larger gap than this could change what a reader concludes.
_LARGEST_GAP = 0.25
# optim, nnet and glm stop when a step gains less than 1e-8 of the objective. A slow search may
# then be a hundred such steps from the optimum.
_RELATIVE_SHORTFALL = 100 * 1e-8
# Fits that stop by another rule. lm is exact, and we take the same steps as bayesglm.
_ALLOWED_GAPS = {"lm": _NEGLIGIBLE_GAP, "bayesglm": 1e-3, "lmer": 0.02, "glmer": 0.02, "clmm": 0.02}
# glmer also stops its inner search, for the group effects, early. At the default tolPwrss, that
# leaves its log-likelihood and errors inexact by up to these fractions.
_GLMER_LOGLIK_ERROR = 5e-6
_GLMER_ERROR_TOLERANCE = 0.02
# A covariance lags a step behind its coefficients, or comes from a numerical Hessian.
_ERROR_TOLERANCE = 2e-3
_ROUNDING = 1e-6
# Quadrature with as many nodes as are needed leaves up to this share of the log-likelihood.
_QUADRATURE_ERROR = 2e-5


@dataclass(frozen=True)
class Agreement:
    """The comparison of one of our stages with one of R's models."""

    ours: Stage
    theirs: SavedModel

    @cached_property
    def lines(self) -> list[Line]:
        return list(self._lines())

    @property
    def differs(self) -> bool:
        return any(line.ok is False for line in self.lines)

    @cached_property
    def gap(self) -> float:
        """The distance between the coefficients, in standard errors."""
        ours = self.ours
        if set(ours.keys) != set(self.theirs.keys) or ours.link != self.theirs.link:
            return math.inf
        moves = (self.theirs.in_order_of(ours, self.theirs.coef) - ours.coef) / ours.errors
        if ours.sandwich:
            # With few clusters the covariance is singular.
            return float(np.abs(moves).max())
        variances, axes = np.linalg.eigh(ours.covariance / np.outer(ours.errors, ours.errors))
        return math.sqrt(((moves @ axes) ** 2 / np.maximum(variances, 1e-15)).sum())

    @property
    def stopped_short(self) -> bool:
        """Whether all the evidence is of one model, whose optimum R did not quite reach."""
        evidence = (self._loglik(), self._observations(), self._prior())
        is_same_model = not self.ours.is_tied and all(line.ok is not False for line in evidence)
        return is_same_model and _NEGLIGIBLE_GAP < self.gap < math.inf

    @property
    def prior_differences(self) -> Iterator[tuple[str, float, float]]:
        """Each figure of the priors that differs: its name, our value and R's."""
        flat = TPrior(0.0, math.inf, math.inf)
        figures = []
        for key in self.ours.priors | self.theirs.priors:
            ours = self.ours.priors.get(key, flat)
            theirs = self.theirs.priors.get(key, flat)
            names = (f"the {part} for {key.term}" for part in TPrior._fields)
            figures += list(zip(names, ours, theirs, strict=True))
        none = (0.0,) * len(self.ours.categories)
        counts = zip(self.ours.bin_counts or none, self.theirs.bin_counts or none, strict=False)
        figures += [("one of the counts for bins", *pair) for pair in counts]
        return (figure for figure in figures if _relative_gap(*figure[1:]) > _ROUNDING)

    def _lines(self) -> Iterator[Line]:
        yield self._coefficients()
        yield self._errors()
        if self.ours.scales or self.theirs.scales:
            yield self._scales()
        yield self._loglik()
        yield self._observations()
        if self.ours.has_prior or self.theirs.has_prior:
            yield self._prior()

    @property
    def _allowed_gap(self) -> float:
        by_objective = math.sqrt(2 * _RELATIVE_SHORTFALL * abs(self.theirs.objective))
        allowed = _ALLOWED_GAPS.get(self.theirs.function, by_objective)
        return min(max(allowed, _NEGLIGIBLE_GAP), _LARGEST_GAP)

    def _coefficients(self) -> Line:
        if not self.stopped_short or self.gap > self._allowed_gap:
            tolerance = self._allowed_gap if self.stopped_short else _NEGLIGIBLE_GAP
            return Line("coefficients", self.gap, tolerance)
        note = "R stopped short of the optimum, within its tolerance"
        return Line("coefficients", self.gap, self._allowed_gap, note)

    def _errors(self) -> Line:
        if self.ours.sandwich and not self.theirs.by_design:
            return Line.unchecked("errors", "they are sandwich errors")
        if self.theirs.errors is None:
            option = "qr" if self.theirs.shape == "glm" else "Hess"
            return Line.unchecked("errors", f"saved without {option} = TRUE")
        known = self.theirs.scales_known
        ours = self.ours.errors_given_scales if known else self.ours.errors
        ratios = self.theirs.in_order_of(self.ours, self.theirs.errors) / ours
        difference = float(np.abs(ratios - 1).max()) if math.isfinite(self.gap) else math.inf
        tolerance = _GLMER_ERROR_TOLERANCE if self.theirs.function == "glmer" else _ERROR_TOLERANCE
        # R's errors are those of the point where it stopped.
        tolerance += min(self.gap, self._allowed_gap)
        if known and RESIDUAL in self.ours.scales:
            # Ours still allow for estimating the residual variance, which matters as 1 / n.
            tolerance += 1 / self.ours.observations
        return Line("errors", difference, tolerance, "with the group scales as known" * known)

    def _scales(self) -> Line:
        if self.ours.scales.keys() != self.theirs.scales.keys():
            return Line("group scales", math.inf, self._allowed_gap)
        gaps = [self._scale_gap(key) for key in self.ours.scales]
        return Line("group scales", float(np.max(gaps)), self._allowed_gap)

    def _scale_gap(self, key: ScaleKey) -> float:
        ours = self.ours
        gap = abs(self.theirs.scales[key] - ours.scales[key]) / _scale_unit(ours, key)
        if len(key.terms) == 1:
            return gap
        # A correlation means less and less as either standard deviation nears zero.
        sds = (ScaleKey(key.group, (term,)) for term in key.terms)
        meaning = min(1.0, *(ours.scales[sd] / _scale_unit(ours, sd) for sd in sds))
        return 0.0 if math.isnan(self.theirs.scales[key]) else gap * meaning

    def _loglik(self) -> Line:
        ours = self.ours
        difference = self.theirs.loglik_like(ours) - ours.loglik
        if ours.sampling_weights:
            return Line.unchecked("log-likelihood", "sampling weights have no scale")
        if math.isnan(ours.loglik) and "quasi" not in ours.link:
            return Line.unchecked("log-likelihood", "this stage has none of its own")
        if math.isnan(difference):
            why = "a quasi family has none" if "quasi" in ours.link else "R did not keep it"
            return Line.unchecked("log-likelihood", why)
        precision = _GLMER_LOGLIK_ERROR if self.theirs.function == "glmer" else 1e-10
        if ours.nodes is None and self.theirs.nodes > 1:
            precision += _QUADRATURE_ERROR
        tolerance = _ROUNDING + precision * abs(ours.loglik)
        if math.isinf(self.gap):
            return Line("log-likelihood", abs(difference), tolerance)
        if ours.sandwich or ours.scales:
            # The gap is not in the likelihood's metric, or leaves out the scales.
            return Line("log-likelihood", abs(difference), tolerance + self._allowed_gap**2 / 2)
        # Further out, the tolerance would be so wide that other data might meet it by chance.
        reach = self._allowed_gap if ours.has_prior else 1.0
        gap = self.gap if self.gap <= reach else 0.0
        shortfall = gap**2 / 2
        tolerance += shortfall / 4
        if ours.has_prior:
            tolerance += shortfall + gap * _pull_of_prior(ours)
        note = "beyond what the coefficients' gap explains" * (gap > _NEGLIGIBLE_GAP)
        return Line("log-likelihood", abs(difference + shortfall), tolerance, note)

    def _observations(self) -> Line:
        if self.ours.sampling_weights and not self.ours.counts_rows:
            return Line.unchecked("observations", "sampling weights have no scale")
        difference = abs(self.ours.observations - self.theirs.observations_like(self.ours))
        return Line("observations", difference, _ROUNDING)

    def _prior(self) -> Line:
        gaps = (_relative_gap(ours, theirs) for _, ours, theirs in self.prior_differences)
        return Line("prior", max(gaps, default=0.0), _ROUNDING)


def _relative_gap(ours: float, theirs: float) -> float:
    if ours == theirs:
        return 0.0
    size = max(abs(ours), abs(theirs))
    return abs(ours - theirs) / size if math.isfinite(size) else math.inf


def _scale_unit(stage: Stage, key: ScaleKey) -> float:
    """A scale's standard error, with a floor: that vanishes on the edge of the scale's range."""
    if len(key.terms) == 2:
        floor = stage.observations**-0.5
    else:
        fixed_errors = {fixed.term: e for fixed, e in zip(stage.keys, stage.errors, strict=True)}
        floor = fixed_errors.get(key.terms[0], stage.errors.min() * (key != RESIDUAL))
    return float(np.fmax(stage.scale_errors[key], floor))


def _pull_of_prior(stage: Stage) -> float:
    """About the most that the log-likelihood changes, at the mode, for each standard error moved.

    It is not level there: its slope balances the prior's. The pull of the counts for bins grows
    as the root of their number, until they outnumber the data.
    """

    def slope(key: Key, estimate: float) -> float:
        if key not in stage.priors:
            return 0.0
        mean, scale, df = stage.priors[key]
        return (1 + 1 / df) * (estimate - mean) / (scale**2 + (estimate - mean) ** 2 / df)

    slopes = np.array(list(map(slope, stage.keys, stage.coef)))
    by_counts = math.sqrt(min(sum(stage.bin_counts), stage.observations))
    return math.sqrt(abs(slopes @ stage.covariance @ slopes)) + by_counts
