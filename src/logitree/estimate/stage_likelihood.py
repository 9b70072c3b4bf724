"""The likelihood of any stage, from its rows' derivatives by its linear predictors."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from logitree.arrays import Floats
from logitree.data.matrix import Matrix
from logitree.estimate.objective import Likelihood, Point
from logitree.linear import positive_definite
from logitree.model.problem import Problem
from logitree.parallel import check_cancelled

# A block's arrays, of about this many values for each predictor, stay in a core's cache.
_BLOCK_ROWS = 16_384


@dataclass(frozen=True)
class StagePoint(Point):
    """`pairs` hold, for each block of rows, their information by pair of predictors."""

    likelihood: StageLikelihood
    deviance: float
    gradient: Floats
    pairs: list[dict[tuple[int, int], Floats]]

    @cached_property
    def _observed(self) -> Floats:
        return self.likelihood.information(self.pairs)

    def exact_information(self) -> Floats:
        return self._observed

    def information(self) -> Floats:
        return positive_definite(self._observed)


class StageLikelihood(Likelihood):
    """Its parameters are each predictor's in turn: coefficients of `z`, or one lone value."""

    def __init__(self, problem: Problem, z: Matrix) -> None:
        self.problem = problem
        self.z = z
        self.roles = problem.stage.roles
        self.columns = problem.stage.columns
        sizes = [len(range(z.width)[columns]) for columns in self.columns]
        self.spans = [slice(*span) for span in pairwise([0, *accumulate(sizes)])]
        self.size = sum(sizes)
        self.lone = [p for p in range(len(self.roles)) if problem.stage.is_lone(p)]
        self.on_columns = [p for p in range(len(self.roles)) if p not in self.lone]
        spans = (slice(start, start + _BLOCK_ROWS) for start in range(0, len(z), _BLOCK_ROWS))
        self.blocks = [(rows, z.rows(rows)) for rows in spans]
        self.is_weighted = bool((problem.weights != 1).any())

    def eta(self, coef: Floats, z: Matrix) -> Floats:
        """Predictors by the rows of `z`, without any offset."""
        weights = np.zeros((z.width, len(self.on_columns)))
        for place, position in enumerate(self.on_columns):
            weights[self.columns[position], place] = coef[self.spans[position]]
        eta = np.empty((len(self.roles), len(z)))
        eta[self.on_columns] = z.times(weights).T
        for position in self.lone:
            eta[position] = coef[self.spans[position]]
        return eta

    def predictors(
        self, coef: Floats, rows: slice = slice(None), z: Matrix | None = None
    ) -> Floats:
        """With any offset: for all rows, or for some `rows` whose columns are `z`."""
        eta = self.eta(coef, z or self.z)
        if (offset := self.problem.offset) is not None:
            offsets = np.atleast_2d(offset)
            eta[: len(offsets)] += offsets[:, rows]
        return eta

    def gradient(self, score: Floats, z: Matrix) -> Floats:
        """From derivatives by the predictors, in the rows of `z`."""
        gradient = np.empty(self.size)
        sums = z.transposed_times(score[self.on_columns].T)
        for place, position in enumerate(self.on_columns):
            gradient[self.spans[position]] = sums[self.columns[position], place]
        for position in self.lone:
            gradient[self.spans[position]] = score[position].sum()
        return gradient

    def at(self, coef: Floats) -> StagePoint | None:
        problem = self.problem
        loglik = 0.0
        gradient = np.zeros(self.size)
        pairs = []
        for rows, z in self.blocks:
            check_cancelled()
            eta = self.predictors(coef, rows, z)
            weights = problem.weights[rows]
            offered = None if problem.offered is None else problem.offered[:, rows]
            with np.errstate(all="ignore"):
                expansion = problem.stage.expand(eta, problem.y[rows], offered)
                loglik += float(weights @ expansion.log_likelihood)
            if not math.isfinite(loglik):
                return None
            score = expansion.score * weights if self.is_weighted else expansion.score
            gradient += self.gradient(score, z)
            pairs.append(expansion.information)
        return StagePoint(self, -2 * loglik, gradient, pairs)

    def information_of(self, pairs: dict[tuple[int, int], Floats]) -> Floats:
        """From all the rows' at once."""
        return self.information([{k: v[rows] for k, v in pairs.items()} for rows, _ in self.blocks])

    def information(self, by_block: list[dict[tuple[int, int], Floats]]) -> Floats:
        sums: dict[tuple[int, int], Floats | float] = defaultdict(float)
        for (rows, z), pairs in zip(self.blocks, by_block, strict=True):
            weights = self.problem.weights[rows]
            full = []
            for (a, b), values in pairs.items():
                if a in self.lone and b in self.lone:
                    sums[a, b] += float(weights @ values)
                elif a in self.lone or b in self.lone:
                    column = z.transposed_times(values * weights if self.is_weighted else values)
                    sums[a, b] += column[None] if a in self.lone else column[:, None]
                else:
                    full.append((a, b))
            stacked = np.stack([pairs[pair] for pair in full])
            grams = z.grams(stacked * weights if self.is_weighted else stacked)
            for pair, gram in zip(full, grams, strict=True):
                sums[pair] += gram
        information = np.zeros((self.size, self.size))
        for (a, b), total in sums.items():
            block = np.atleast_2d(total)[self.columns[a], self.columns[b]]
            information[self.spans[a], self.spans[b]] = block
            information[self.spans[b], self.spans[a]] = block.T
        return information

    def by_predictor(self, matrix: Floats) -> Floats:
        """A map of the columns' coefficients, as one of all the parameters.

        A score has no intercept, so whatever the map would add to that, or to a nominal term,
        comes off its cutpoints.
        """
        whole = np.eye(self.size)
        for position in self.on_columns:
            span = self.spans[position]
            columns = self.columns[position]
            whole[span, span] = matrix[columns, columns]
        for span, role, columns in zip(self.spans, self.roles, self.columns, strict=True):
            if role == "cutpoint":
                whole[span, self.spans[0]] = -matrix[columns, self.columns[0]]
        return whole
