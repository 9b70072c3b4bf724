"""The group terms of some stages, standardised, and their covariances as a parameter vector."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from logitree.arrays import Floats, Ints
from logitree.data.conditioning import condition
from logitree.data.matrix import Matrix
from logitree.model.group_terms import Member, Shape
from logitree.model.problem import Problem, Varying

# The covariance of the standardised effects has a Wishart prior with two more degrees of
# freedom than it has rows (Chung, Gelman, Rabe-Hesketh, Liu and Dorie, 2015), whose
# mode has this standard deviation.
PRIOR_SD = 2.5
# Where stages follow one order, their effects' departures from a shared one have this typical sd,
# in a prior whose tails are so heavy that a few groups can overrule it.
DEPARTURE_SD = 0.4
_MANY_EFFECTS = 2_000
_STARTING_SD = 0.7
_STARTING_LOADING = 0.4


@dataclass(frozen=True)
class Factor:
    """One grouping's effects, in all the stages.

    Attributes:
        place: Its position in the order of the formula.
        groups: The groups that occur, in the numbering of the problems.
        terms: Its terms, each with its problem's position and its span of the effects.
        to_original: The map from the standardised effects to those of the columns themselves.
        departures: Those of its shape that the prior shrinks towards a shared effect.
    """

    name: str
    place: int
    shape: Shape
    groups: Ints
    terms: list[tuple[int, Varying, slice]]
    to_original: Floats
    departures: list[tuple[Floats, int]]

    @classmethod
    def of(
        cls, place: int, terms: list[tuple[int, Varying]], problems: Sequence[Problem]
    ) -> Factor:
        firsts = [0, *accumulate(problem.stage.moved for problem in problems)]
        members = [
            Member(firsts[at] + term.predictor, term.blocks, problems[at].stage.direction)
            for at, term in terms
        ]
        name = terms[0][1].name
        # Stages that have the same term measure it alike, so that they can share its effects.
        maps: dict[object, Floats] = {}
        for at, term in terms:
            if term.blocks not in maps:
                maps[term.blocks] = _standardising(term, problems[at])
        spans = pairwise([0, *accumulate(term.z.shape[1] for _, term in terms)])
        integration = problems[0].integration
        shape = Shape.of(members, integration.across, name)
        return cls(
            name,
            place,
            shape,
            np.flatnonzero(np.bincount(np.concatenate([term.groups for _, term in terms]))),
            [(at, term, slice(*span)) for (at, term), span in zip(terms, spans, strict=True)],
            block_diag(*(maps[term.blocks] for _, term in terms)),
            list(shape.departures()) if integration.leans_to_shared else [],
        )

    def lean(self, values: Floats) -> tuple[Any, Floats]:
        """The log of the prior's lean to a shared effect, and its gradient, for each column."""
        total = 0.0
        gradient = np.zeros_like(values)
        for form, df in self.departures:
            pull = form @ values
            spread = DEPARTURE_SD**2 + (values * pull).sum(axis=0)
            total -= df * np.log(spread)
            gradient -= 2 * df * pull / spread
        return total, gradient

    @property
    def count(self) -> int:
        return len(self.groups)

    @cached_property
    def codes(self) -> Ints:
        """For each of the problems' groups, its place among those that occur."""
        codes = np.zeros(self.groups[-1] + 1, dtype=np.intp)
        codes[self.groups] = np.arange(self.count)
        return codes


class GroupDesign:
    """The `factors`, largest first. In the vector u, each normal's groups are in a run."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        by_name = defaultdict(list)
        for position, problem in enumerate(problems):
            for term in problem.varying:
                by_name[term.name].append((position, term))
        factors = [Factor.of(i, terms, problems) for i, terms in enumerate(by_name.values())]
        # The first gets any nodes, which the smallest groups need most. It is also the cheap one.
        is_large = sum(each.count * each.shape.width for each in factors) > _MANY_EFFECTS
        self.factors = sorted(factors, key=lambda f: (-f.count * f.shape.width**is_large, f.name))
        self.shapes = [factor.shape for factor in self.factors]
        self.counts = [factor.count for factor in self.factors]
        self.widths = [shape.width for shape in self.shapes]
        self.starts = [0, *accumulate(np.multiply(self.counts, self.widths).tolist())]
        stops = accumulate(shape.size for shape in self.shapes)
        self.spans = [slice(*span) for span in pairwise([0, *stops])]
        self.scales = np.concatenate([shape.scales for shape in self.shapes])
        self.in_formula_order = np.argsort([factor.place for factor in self.factors]).tolist()

    @cached_property
    def units(self) -> Floats:
        """For each free parameter, a change that moves the predictors by about one, or less.

        A slope with no intercept to be correlated with is not centred, and can lie far from zero.
        """
        units = []
        for factor in self.factors:
            columns = (term.z @ factor.to_original[span, span] for _, term, span in factor.terms)
            sizes = np.concatenate([np.sqrt((z * z).mean(axis=0)) for z in columns])
            units.append(1 / np.maximum(sizes[factor.shape.entries[0][: factor.shape.size]], 1))
        return np.concatenate(units)

    def starting_values(self) -> Floats:
        loadings = np.concatenate([shape.loadings for shape in self.shapes])
        return np.asarray(self.units * (_STARTING_SD * self.scales + _STARTING_LOADING * loadings))

    def roots(self, values: Floats) -> list[Floats]:
        return [
            shape.root(values[span]) for shape, span in zip(self.shapes, self.spans, strict=True)
        ]

    def gradient(self, by_roots: Sequence[Floats]) -> Floats:
        pairs = zip(self.shapes, by_roots, strict=True)
        return np.concatenate([shape.gradient(by_root) for shape, by_root in pairs])

    def original_roots(self, values: Floats) -> Floats:
        """Each factor's R for the columns' own effects, flattened, in the order of the formula."""
        pairs = zip(self.factors, self.roots(values), strict=True)
        roots = [np.tensordot(factor.to_original, root, 1) for factor, root in pairs]
        return np.concatenate(
            [roots[i].reshape(-1, *values.shape[1:]) for i in self.in_formula_order]
        )

    def split(self, u: Floats) -> list[Floats]:
        """For each factor, normals by groups. Any further axes stay."""
        return [
            u[start:stop].reshape(width, count, *u.shape[1:])
            for (start, stop), width, count in zip(
                pairwise(self.starts), self.widths, self.counts, strict=True
            )
        ]

    def effects(self, roots: Sequence[Floats], u: Floats) -> list[Floats]:
        """For each factor, effects by groups."""
        return [left_times(root, part) for root, part in zip(roots, self.split(u), strict=True)]

    @staticmethod
    def to_normals(roots: Sequence[Floats], by_effect: Sequence[Floats]) -> Floats:
        """Derivatives by u, from those by the effects."""
        parts = (left_times(root.T, part) for root, part in zip(roots, by_effect, strict=True))
        return np.concatenate([part.reshape(-1, *part.shape[2:]) for part in parts])

    def log_prior(self, values: Floats) -> tuple[float, Floats]:
        """With its gradient. The scales must be positive."""
        scales = values[self.scales]
        gradient = -values / PRIOR_SD**2
        gradient[self.scales] += 1 / scales
        total = float(np.log(scales).sum() - values @ values / PRIOR_SD**2 / 2)
        for factor, span in zip(self.factors, self.spans, strict=True):
            lean, pull = factor.lean(values[span])
            total += float(lean)
            gradient[span] += pull
        return total, gradient

    def prior_precision(self, values: Floats) -> Floats:
        """One that is safe to step by."""
        precision = np.diag(1 / PRIOR_SD**2 + self.scales / np.where(self.scales, values, 1.0) ** 2)
        for factor, span in zip(self.factors, self.spans, strict=True):
            for form, df in factor.departures:
                spread = DEPARTURE_SD**2 + values[span] @ form @ values[span]
                precision[span, span] += 2 * df * form / spread
        return precision


def left_times(matrix: Floats, array: Floats) -> Floats:
    """A matrix times the first axis of an array."""
    if matrix.size == 1:
        return np.asarray(matrix[0, 0] * array)
    rest = array.shape[1:]
    return (matrix @ array.reshape(len(array), int(np.prod(rest)))).reshape(len(matrix), *rest)


def _standardising(varying: Varying, problem: Problem) -> Floats:
    """Scale each column by its spread, and centre those that are correlated with an intercept."""
    if (varying.z == 1).all():
        return np.ones((1, 1))
    moments, _ = condition(Matrix.of(varying.z), problem.repeats, intercept=False)
    is_intercept = moments.constant & (moments.means == 1)
    back = np.diag(1 / moments.spread)
    for low, high in pairwise([0, *accumulate(map(len, varying.blocks))]):
        if is_intercept[low]:
            back[low, low + 1 : high] = -(moments.means / moments.spread)[low + 1 : high]
    return back
