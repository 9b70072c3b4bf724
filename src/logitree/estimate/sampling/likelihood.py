"""One regression's log-likelihood and its gradient, for many chains at once."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Bools, Floats
from logitree.estimate.stage_likelihood import StageLikelihood
from logitree.inference.densities import precision_terms
from logitree.model.stages.glm_terms import GuardedTerms
from logitree.model.stages.row_terms import Pairs
from logitree.parallel import check_cancelled

# Rows at a time: with all their chains, few enough for the cache.
_BLOCK_ROWS = 1_024
# With more observations than this, single precision would blur the pull of a rare outcome.
_MOST_IN_SINGLE_PRECISION = 2e6


@dataclass(frozen=True)
class LinearMap:
    """From the parameters to linear predictors by rows.

    Each predictor has some `dense` columns, whose coefficients are its one of `maps` times the
    first few parameters. `sparse` holds the rest, with the predictors one under another.
    """

    dense: list[Any]
    maps: list[Floats]
    sparse: Any

    @classmethod
    def of(cls, likelihood: StageLikelihood, matrix: Floats, groups: Any) -> LinearMap:
        """`matrix` gives the likelihood's coefficients, and `groups` the shifts of its rows."""
        z = likelihood.z
        dense = list[Floats]()
        maps = []
        blocks = []
        for position, span in enumerate(likelihood.spans):
            block: Any = sp.csr_array((len(z), matrix.shape[1]))
            if position in likelihood.lone:
                dense.append(np.ones((len(z), 1)))
                maps.append(matrix[span])
            else:
                columns = z.columns(np.arange(z.width)[likelihood.columns[position]])
                dense.append(columns.dense)
                maps.append(matrix[span][columns.dense_at])
                if columns.sparse is not None:
                    block = columns.sparse @ sp.csr_array(matrix[span][columns.sparse_at])
            blocks.append(block)
        sparse = sp.csr_array(sp.vstack(blocks))
        sparse.resize(groups.shape)
        return cls(dense, maps, sparse + groups)

    def scaled(self, by_row: Floats, dtype: type) -> LinearMap:
        """For a map with one predictor."""
        dense = (self.dense[0] * by_row[:, None]).astype(dtype)
        sparse = sp.csr_array(sp.diags_array(by_row) @ self.sparse).astype(dtype)
        return LinearMap([dense], self.maps, sparse)

    def __post_init__(self) -> None:
        # SciPy takes longer to transpose a small matrix than to multiply by it.
        vars(self)["_transposed"] = self.sparse.T

    def times(self, x: Floats) -> Floats:
        dtype = self.sparse.dtype
        eta = np.empty((len(self.dense), len(self.dense[0]), x.shape[1]), dtype)
        for dense, matrix, out in zip(self.dense, self.maps, eta, strict=True):
            np.dot(dense, (matrix @ x[: matrix.shape[1]]).astype(dtype), out=out)
        if self.sparse.nnz:
            eta += (self.sparse @ x.astype(dtype, copy=False)).reshape(eta.shape)
        return eta

    def add_gradient(self, gradient: Floats, scores: Floats) -> None:
        """From derivatives by the predictors."""
        for dense, matrix, score in zip(self.dense, self.maps, scores, strict=True):
            gradient[: matrix.shape[1]] += matrix.T @ (dense.T @ score)
        if self.sparse.nnz:
            gradient += vars(self)["_transposed"] @ scores.reshape(-1, scores.shape[2])

    def whole(self, predictor: int) -> Any:
        """One predictor's rows by all the parameters."""
        dense: Any = sp.csr_array(self.dense[predictor]) @ sp.csr_array(self.maps[predictor])
        rows = dense.shape[0]
        dense.resize((rows, self.sparse.shape[1]))
        return dense + self.sparse[predictor * rows : (predictor + 1) * rows]


@dataclass(frozen=True)
class Dispersion:
    """Its square root is `unit` times the exponential of the parameter at `position`."""

    position: int
    unit: float

    def at(self, x: Floats) -> Floats:
        return np.asarray(self.unit**2 * np.exp(2 * x[self.position]))


class Regression:
    """The stages' own row terms do the work: each chain's copy of a row is one more row."""

    def __init__(
        self, likelihood: StageLikelihood, linear: LinearMap, dispersion: Dispersion | None
    ) -> None:
        problem = likelihood.problem
        self.problem = problem
        self.linear = linear
        self.dispersion = dispersion
        family = problem.stage.family
        self.has_row_terms = bool(problem.stage.moved) and (
            family is None or family.is_canonical or family.is_yes_no
        )
        # Under a link such as the identity, some predictors give impossible means.
        self.is_bounded = bool(
            family
            and not self.has_row_terms
            and family.name != "gaussian"
            and (family.is_binomial or family.link.name != "log")
        )
        self.offset = None if problem.offset is None else np.atleast_2d(problem.offset)[..., None]
        self.blocks = [slice(at, at + _BLOCK_ROWS) for at in range(0, len(problem.y), _BLOCK_ROWS)]
        self._outcomes: dict[int, list[tuple[Floats, Bools | None]]] = {}
        self._weights = problem.weights[:, None] if likelihood.is_weighted else None
        self._distinct_weights = np.unique(problem.weights, return_counts=True)
        is_logit = family is not None and family.is_binomial and family.is_canonical
        self._quick = _QuickScore(self) if is_logit else None

    def _eta(self, x: Floats) -> Floats:
        eta = self.linear.times(x)
        if self.offset is not None:
            eta[: len(self.offset)] += self.offset
        return eta

    def _repeated(self, chains: int) -> list[tuple[Floats, Bools | None]]:
        """For each block, its rows' outcomes and offers, once for each chain."""
        if chains not in self._outcomes:
            y = self.problem.y
            offered = self.problem.offered
            self._outcomes[chains] = [
                (
                    y[rows].repeat(chains),
                    None if offered is None else offered[:, rows].repeat(chains, axis=1),
                )
                for rows in self.blocks
            ]
        return self._outcomes[chains]

    def add(self, x: Floats, total: Floats | None, gradient: Floats, *, precise: bool) -> None:
        """Add the log-likelihood to any `total`. Unless `precise`, the gradient may be rounded."""
        quick = None if precise else self._quick
        if quick:
            quick.add_gradient(x, gradient)
            if total is None:
                return
        stage = self.problem.stage
        chains = x.shape[1]
        # Each block's scores take the place of its predictors.
        eta = self._eta(x)
        loglik = np.zeros(chains)
        for rows, (y, offered) in zip(self.blocks, self._repeated(chains), strict=True):
            check_cancelled()
            flat = eta[:, rows].reshape(len(eta), -1)
            if self.has_row_terms:
                terms = stage.row_terms(flat, y, offered)
                by_row = terms.log_likelihood
                score = terms.scores()
            else:
                by_row, score, _ = stage.expand(flat, y, offered)
            loglik += self.problem.weights[rows] @ by_row.reshape(-1, chains)
            if not quick:
                eta[:, rows] = score.reshape(len(eta), -1, chains)
        if self.dispersion:
            precision = 1 / self.dispersion.at(x)
            weights, counts = self._distinct_weights
            constants, slopes = precision_terms(self.problem.family, weights[:, None] * precision)
            loglik *= precision
            eta *= precision
            gradient[self.dispersion.position] -= 2 * (loglik + counts @ slopes)
            loglik += counts @ constants
        if not quick:
            self.linear.add_gradient(
                gradient, eta if self._weights is None else eta * self._weights
            )
        if total is not None:
            total += loglik

    def information(self, x: Floats) -> Any:
        """About all the parameters but a dispersion, at one column `x`, as a sparse matrix."""
        problem = self.problem
        pairs: Pairs = problem.stage.expand(self._eta(x)[..., 0], problem.y, problem.offered)[2]
        weights = problem.weights / (self.dispersion.at(x) if self.dispersion else 1.0)
        designs = [self.linear.whole(position) for position in range(len(self.linear.dense))]
        total = sp.csr_array((len(x), len(x)))
        for (a, b), values in pairs.items():
            part = designs[a].T @ (sp.diags_array(values * weights) @ designs[b])
            total = total + (part if a == b else part + part.T)
        return total


class _QuickScore:
    """The logit's score in single precision.

    It only steers the paths. Whether a path's end is accepted rests on double precision.
    """

    def __init__(self, regression: Regression) -> None:
        problem = regression.problem
        weights = problem.weights
        dtype = np.float32 if weights.sum() < _MOST_IN_SINGLE_PRECISION else np.float64
        self.family = problem.family
        self.y: Any = problem.y.astype(dtype)[:, None]
        self.linear = regression.linear.scaled(np.ones(len(weights)), dtype)
        self.weighted = regression.linear.scaled(weights, dtype)
        offset: Any = regression.offset
        self.offset = None if offset is None else offset.astype(dtype)

    def add_gradient(self, x: Floats, gradient: Floats) -> None:
        eta = self.linear.times(x)
        if self.offset is not None:
            eta += self.offset
        self.weighted.add_gradient(gradient, GuardedTerms(self.family, self.y, eta[0]).score)
