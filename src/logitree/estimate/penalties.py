"""Priors, as penalties for the solver."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Bools, Floats, Ints
from logitree.estimate.objective import Likelihood, Penalty, Point
from logitree.linear import times
from logitree.model.beliefs import Statements
from logitree.model.priors import CoefPrior, revision_weights

# The maps below are close to the identity, which pays off only when they are large.
_SPARSE_FROM = 100
# Curvature comes from differences of a gradient, over at most this distance in eta.
_DIFFERENCE = 1e-5
# For each observation; it lets cutpoints cross by about its reciprocal.
STIFFNESS = 1e5


def _rows_of(matrix: Floats, rows: Bools | slice) -> Floats | sp.csr_array:
    if matrix.ndim > 2:
        return matrix[:, rows]
    chosen = matrix[rows]
    width = matrix.shape[1]
    if width < _SPARSE_FROM:
        return chosen
    # Each pair of entries in a sparse row costs about fifty of a dense product's terms.
    down, across = np.divmod(np.flatnonzero(chosen != 0), width)
    counts = np.bincount(down, minlength=len(chosen))
    if 50 * (counts**2).sum() >= chosen.size * width:
        return chosen
    starts = np.append(0, counts.cumsum())
    return sp.csr_array((chosen[down, across], across, starts), shape=chosen.shape)


def _sparse_precision(target: sp.csr_array, each: Floats) -> Floats:
    """target.T @ diag(each) @ target."""
    width = target.shape[1]
    first = target.indptr[1]
    if (np.diff(target.indptr[1:]) != 1).any():
        return np.asarray(((target.T * each) @ target).toarray())
    # As is usual, every row but the intercept's picks out one coefficient.
    row = np.bincount(target.indices[:first], target.data[:first], width)
    precision = np.outer(each[0] * row, row)
    picked = np.bincount(target.indices[first:], each[1:] * target.data[first:] ** 2, width)
    precision.flat[:: width + 1] += picked
    return np.asarray(precision, np.float64)


class _Student(Penalty):
    """Independent t priors on `target @ coef`, each treated as a normal of some variance.

    For a batch, the prior's scales and `target` have a leading axis.
    """

    def __init__(self, prior: CoefPrior, target: Floats) -> None:
        self.prior = prior
        self.proper = np.isfinite(prior.scale if prior.scale.ndim == 1 else prior.scale[0])
        # A slice copies nothing.
        self.kept = (
            slice(None) if np.count_nonzero(self.proper) == self.proper.size else self.proper
        )
        self.mean = prior.mean[..., self.kept]
        scale = prior.scale[..., self.kept]
        self.variance = scale**2
        self.floor, self.share = revision_weights(scale, prior.df[..., self.kept])
        self.target: Any = _rows_of(target, self.kept)

    def _gaps(self, coef: Floats) -> Floats:
        if self.target.ndim > 2:
            return np.asarray(times(self.target, coef) - self.mean)
        return np.asarray((self.target @ coef).T - self.mean)

    def _precision(self, each: Floats) -> Floats:
        if isinstance(self.target, np.ndarray):
            return np.asarray((self.target.T * each) @ self.target)
        return _sparse_precision(self.target, each)


class StudentByEM(_Student):
    """The approximate EM of Gelman et al. (2008), which revises the variances after every step.

    arm revises the intercept's from the intercept itself, though the prior applies at the
    column means; so the revision looks at `watched @ coef`.
    """

    def __init__(
        self, prior: CoefPrior, target: Floats, watched: Floats, first_scale: Floats | None = None
    ) -> None:
        super().__init__(prior, target)
        self.watched: Any = _rows_of(watched, self.kept)
        if first_scale is not None:
            self.variance = first_scale[..., self.proper] ** 2
        self._stated = prior, target, watched

    @classmethod
    def merged(cls, penalties: Sequence[Penalty]) -> list[Penalty]:
        """The same, with all those of this type as one, which costs no more than each of them."""
        stated = [each._stated for each in penalties if isinstance(each, cls)]
        if len(stated) < 2:
            return list(penalties)
        priors, targets, watched = zip(*stated, strict=True)
        mean, scale, df = np.hstack([(prior.mean, prior.scale, prior.df) for prior in priors])
        whole = cls(CoefPrior(mean, scale, df), np.vstack(targets), np.vstack(watched))
        return [whole, *(each for each in penalties if not isinstance(each, cls))]

    @classmethod
    def stacked(cls, members: Sequence[Sequence[Penalty]], width: int) -> Self:
        """A batch, of members that each have one or none, padded with priors that touch nothing."""
        found = [
            (place, each)
            for place, penalties in enumerate(members)
            for each in penalties
            if isinstance(each, cls)
        ]
        rows = max((len(each.mean) for _, each in found), default=0)
        mean = np.zeros((len(members), rows))
        scale, df = np.ones((2, len(members), rows))
        targets, watched = np.zeros((2, len(members), rows, width))
        for place, each in found:
            prior, *maps = each._stated
            count = len(each.mean)
            for whole, part in ((mean, prior.mean), (scale, prior.scale), (df, prior.df)):
                whole[place, :count] = part[each.proper]
            for whole, part in zip((targets, watched), maps, strict=True):
                whole[place, :count, : part.shape[1]] = part[each.proper]
        return cls(CoefPrior(mean, scale, df), targets, watched)

    def take(self, members: Ints) -> Self:
        """Of a batch, some of its members."""
        some = copy.copy(self)
        for name in ("variance", "floor", "target", "watched"):
            setattr(some, name, getattr(self, name)[members])
        return some

    def value(self, coef: Floats) -> float:
        return float((self._gaps(coef) ** 2 / self.variance).sum())

    def expand(self, coef: Floats) -> tuple[Floats, Floats]:
        if isinstance(self.target, np.ndarray):
            weighted = (self.target / self.variance[..., None]).mT
            return times(weighted, self.mean - times(self.target, coef)), weighted @ self.target
        pull = self.target.T @ -(self._gaps(coef) / self.variance)
        return pull, self._precision(1 / self.variance)

    def update(self, coef: Floats, factor: Floats) -> None:
        spread = self.watched @ factor
        self.doubt = np.vecdot(spread, spread)
        squares = (times(self.watched, coef) - self.mean) ** 2 + self.doubt
        self.variance = self.floor + self.share * squares

    def sway(self, factor: Floats) -> float:
        """The most that a coefficient would move if the last update's doubt doubled, as a share."""
        spread = self.target @ factor
        shrinkage = np.vecdot(spread, spread) / self.variance
        return float((shrinkage * self.share * self.doubt / self.variance).max(initial=0))


class StudentDensity(_Student):
    """The t densities themselves, whose maximum is the exact posterior mode."""

    def value(self, coef: Floats) -> float:
        return float(self.values(coef))

    def values(self, coef: Floats) -> Floats:
        """The `value` at each column of `coef`."""
        squares = self._gaps(coef) ** 2 / self.floor
        is_normal = self.share == 0
        share = np.where(is_normal, 1.0, self.share)
        losses = np.where(is_normal, squares, np.log1p(share * squares) / share)
        return np.asarray(losses.sum(axis=-1))

    def gradients(self, coef: Floats) -> Floats:
        """Of the log density, at each column of `coef`."""
        return np.asarray(self.target.T @ self._derivatives(coef)[0].T)

    def _derivatives(self, coef: Floats) -> tuple[Floats, Floats, Floats]:
        """The pulls, the precisions of the normals with those pulls, and the true curvatures."""
        gaps = self._gaps(coef)
        excess = self.share * gaps**2
        weights = 1 / (self.floor + excess)
        return -gaps * weights, weights, (self.floor - excess) * weights * weights

    def expand(self, coef: Floats) -> tuple[Floats, Floats]:
        pulls, weights, curvatures = self._derivatives(coef)
        # In the tails the curvature is negative, and steps need it positive.
        return pulls @ self.target, self._precision(np.maximum(curvatures, weights / 100))

    def curvature(self, coef: Floats) -> Floats:
        return self._precision(self._derivatives(coef)[2])


class AddedObservations(Penalty):
    """A prior that is the `likelihood` of a few imagined rows, at `matrix @ coef`."""

    def __init__(self, likelihood: Likelihood, matrix: Floats) -> None:
        self.likelihood = likelihood
        self.matrix = matrix
        self._last: tuple[bytes, Point | None] = (b"", None)

    def _at(self, coef: Floats) -> Point:
        if self._last[0] != coef.tobytes():
            self._last = coef.tobytes(), self.likelihood.at(self.matrix @ coef)
        if self._last[1] is None:
            raise np.linalg.LinAlgError
        return self._last[1]

    def value(self, coef: Floats) -> float:
        try:
            return self._at(coef).deviance
        except np.linalg.LinAlgError:
            return np.inf

    def expand(self, coef: Floats) -> tuple[Floats, Floats]:
        point = self._at(coef)
        return point.gradient @ self.matrix, self.matrix.T @ point.information() @ self.matrix

    def curvature(self, coef: Floats) -> Floats:
        return self.matrix.T @ self._at(coef).exact_information() @ self.matrix


class NoCrossing(Penalty):
    """Keeps cutpoints in order in every fitted row, where nominal terms could make them cross.

    Otherwise a category that some rows lack would get a negative share of them, and the rest
    more than all. Each gap between cutpoints is `x` @ one of `gaps` @ the parameters.
    """

    def __init__(self, x: Floats, weights: Floats, gaps: Floats) -> None:
        self.x = x
        self.stiffness = STIFFNESS * weights
        self.gaps = gaps
        self.crossed = np.zeros((len(gaps), len(x)), dtype=bool)

    def _sizes(self, coef: Floats) -> Floats:
        return np.asarray(self.gaps @ coef @ self.x.T)

    def value(self, coef: Floats) -> float:
        return float((np.minimum(self._sizes(coef), 0) ** 2 @ self.stiffness).sum())

    def expand(self, coef: Floats) -> tuple[Floats, Floats]:
        precision = np.zeros((len(coef), len(coef)))
        for gap, rows in zip(self.gaps, self.crossed, strict=True):
            precision += gap.T @ (self.x[rows].T * self.stiffness[rows]) @ self.x[rows] @ gap
        return -precision @ coef, precision

    def update(self, coef: Floats, factor: Floats) -> None:
        """The solver shows where its step would end, so a crossing is met before it is made."""
        self.crossed = self._sizes(coef) < 0


class BeliefPenalty(Penalty):
    """Priors on predicted probabilities. The parameters at `places` are `base + matrix @ coef`."""

    def __init__(self, statements: Statements, base: Floats, places: Ints, matrix: Floats) -> None:
        self.statements = statements
        self.base = base
        self.places = places
        self.matrix = matrix
        self._known: dict[bytes, tuple[float, Floats, Floats]] = {}

    def value(self, coef: Floats) -> float:
        return self._at(coef)[0]

    def expand(self, coef: Floats) -> tuple[Floats, Floats]:
        return self._at(coef)[1:]

    def curvature(self, coef: Floats) -> Floats:
        """Of the same kind as the data's: Fisher's for a family, and otherwise the observed."""
        structure = self.statements.structure
        x = self.statements.rows.x
        if structure.groups or all(stage.family for stage in structure.rule.stages):
            return self.expand(coef)[1]
        sizes = np.abs(x.to_array()).max(axis=0)[structure.coefficient_columns[self.places]]
        steps = _DIFFERENCE / np.maximum(sizes @ np.abs(self.matrix), 1e-100)
        differences = [
            self.expand(coef - step)[0] - self.expand(coef + step)[0] for step in np.diag(steps)
        ]
        curvature = np.array(differences) / (2 * steps[:, None])
        return np.asarray((curvature + curvature.T) / 2)

    def _at(self, coef: Floats) -> tuple[float, Floats, Floats]:
        if (key := coef.tobytes()) not in self._known:
            params = self.base.copy()
            params[self.places] += self.matrix @ coef
            implied, gradient = self.statements.implied(params)
            log_prior, pulls, precisions = self.statements.log_prior(implied)
            gradient = gradient[:, self.places] @ self.matrix
            found = -2 * log_prior, pulls @ gradient, (gradient.T * precisions) @ gradient
            # The solver asks about the point that it is at, and the one that it is trying.
            self._known = dict(list(self._known.items())[-1:]) | {key: found}
        return self._known[key]
