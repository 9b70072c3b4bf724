"""The likeliest group effects, given everything else."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logitree.arrays import Floats
from logitree.estimate.groups.design import left_times
from logitree.estimate.groups.nested import GroupSystem
from logitree.estimate.groups.rows import Blocks, GroupedRows, Piece
from logitree.model.stages.row_terms import RowTerms
from logitree.parallel import check_cancelled

_TOLERANCE = 1e-9
_MOST_STEPS = 100
# From this deviance for each observation, the way back is too long to be worth taking.
_HOPELESS = 1e8
# A costly system is kept for as long as each step is this much shorter than the last.
_GOOD_PROGRESS = 0.2


@dataclass(frozen=True)
class Given:
    """All but the groups' normals: each piece's predictors `eta`, and each factor's root.

    Attributes:
        precision: What the rows' weights are multiplied by, for a Gaussian.
        factorise: Makes the system from its blocks.
        is_costly: Whether that takes much longer than a pass over the rows.
        tilt: A slope that is added to the normals' log density, as in `choice`.
    """

    rows: GroupedRows
    eta: list[Floats]
    roots: list[Floats]
    precision: float
    factorise: Callable[[Blocks], GroupSystem]
    is_costly: bool
    tilt: Floats

    def weighted(self, by_piece: Iterator[Floats]) -> Iterator[Floats]:
        for piece, values in zip(self.rows.pieces, by_piece, strict=True):
            yield piece.weighted(values if self.precision == 1 else values * self.precision)

    def curved(self, curvatures: Iterator[Floats]) -> Curved:
        """From each piece's curvature in its moved predictors."""
        information = self.rows.information(self.weighted(curvatures))
        return Curved(
            information, self.factorise(sandwiched(information, [r.T for r in self.roots]))
        )


@dataclass(frozen=True)
class Curved:
    """The rows' `information` about the effects, and the `system` of the normals that follows."""

    information: Blocks
    system: GroupSystem


@dataclass(frozen=True)
class Mode:
    """The likeliest normals `u`, with each piece's `terms` there.

    Attributes:
        loss: The rows' deviance plus the normals' sum of squares.
        scores: For each factor, the rows' derivatives by its effects.
        residual: What is left of the derivatives by `u`, with the tilt.
        newton: The true curvature.
    """

    given: Given
    u: Floats
    loss: float
    terms: list[RowTerms]
    scores: list[Floats]
    residual: Floats
    newton: Curved

    @cached_property
    def settled(self) -> Floats:
        """`u` after one more step."""
        return self.u + self.newton.system.solve(self.residual)

    @cached_property
    def logs(self) -> Floats:
        """For each group that nodes can be given to, the log density that Laplace starts from."""
        rows = self.given.rows
        logs, *outer = (-(u**2).sum(axis=0) / 2 for u in rows.design.split(self.u))
        for piece, terms in zip(rows.pieces, self.terms, strict=True):
            if 0 in piece.links:
                piece.cells[0, 0].add(logs, piece.weighted(terms.log_likelihood))
        if rows.parents is None:
            return np.asarray(logs)
        return np.asarray(outer[0] + np.bincount(rows.parents, logs))

    @cached_property
    def held_eta(self) -> list[Floats]:
        """Each piece's predictors, with the effects of any factors that cannot have nodes."""
        given = self.given
        if not given.rows.is_crossed:
            return given.eta
        effects = given.rows.design.effects(given.roots, self.u)
        effects = [each * (f >= given.rows.depth) for f, each in enumerate(effects)]
        held = [eta.copy() for eta in given.eta]
        for eta, shift in zip(held, given.rows.shifts(effects), strict=True):
            eta[: len(shift)] += shift
        return held

    def typical_information(self, factor: int) -> float:
        """A group's, about each predictor's first effect, on the logit's scale."""
        rows = self.given.rows
        firsts = np.unique(rows.design.shapes[factor].predictors, return_index=True)[1]
        information = self.laplace.information[factor, factor][firsts, firsts]
        return float(information.mean() / rows.pieces[0].problem.stage.prior_factor ** 2)

    @cached_property
    def laplace(self) -> Curved:
        """The curvature in Laplace's determinant."""
        if all(terms.expected_curvature() is None for terms in self.terms):
            return self.newton
        return self.given.curved(terms.determinant_curvature() for terms in self.terms)


def sandwiched(blocks: Blocks, maps: Sequence[Floats]) -> Blocks:
    """M @ blocks @ M.T, for a matrix M with one of `maps` for each group of each factor."""
    return {
        (f, g): right_times(left_times(maps[f], block), maps[g]) for (f, g), block in blocks.items()
    }


def right_times(blocks: Floats, matrix: Floats) -> Floats:
    """Each block times the transpose of a matrix."""
    return np.asarray(matrix[0, 0] * blocks if matrix.size == 1 else matrix @ blocks)


def find_mode(given: Given, u: Floats, nearby: GroupSystem | None) -> Mode | None:
    """Newton's method from `u`. A `nearby` system is good enough for the first step."""
    rows = given.rows
    design = rows.design
    total = given.precision * sum(float(piece.problem.weights.sum()) for piece in rows.pieces)
    family = rows.pieces[0].problem.stage.family
    best = math.inf if family and not family.is_binomial else _HOPELESS * total
    step: Floats = np.zeros(len(u))
    last_size = math.inf
    was_small = False
    for _ in range(_MOST_STEPS):
        check_cancelled()
        trial = u + step
        shifts = rows.shifts(design.effects(given.roots, trial))
        terms = list(map(Piece.terms, rows.pieces, given.eta, shifts))
        logliks = (
            p.problem.weights @ t.log_likelihood for p, t in zip(rows.pieces, terms, strict=True)
        )
        loss = float(trial @ trial - 2 * given.precision * sum(logliks))
        tilted = loss - 2 * float(given.tilt @ trial)
        # Near the mode, rounding hides the gain.
        if not (math.isfinite(loss) and tilted <= best + 1e-11 * (abs(best) + total)):
            if not step.any():
                return None
            step = step / 2
            continue
        u = trial
        best = tilted
        scores = rows.totals(list(given.weighted(each.score for each in terms)))
        residual = design.to_normals(given.roots, scores) - u + given.tilt
        if nearby is not None:
            step = nearby.solve(residual)
            size = float(np.abs(step).max())
            if _TOLERANCE < size < _GOOD_PROGRESS * last_size:
                last_size = size
                nearby = nearby if given.is_costly else None
                continue
        newton = newton_system(given, [each.curvature() for each in terms])
        step = newton.system.solve(residual)
        if not math.isfinite(last_size := float(np.abs(step).max())):
            return None
        if last_size < _TOLERANCE:
            # Where effects are multiplied by large values, a small step is still worth one more.
            if was_small or last_size * max(np.abs(r).max() for r in given.roots) < 10 * _TOLERANCE:
                return Mode(given, u, loss, terms, scores, residual, newton)
            was_small = True
        nearby = newton.system if given.is_costly else None
    return None


def newton_system(given: Given, curvatures: list[Floats]) -> Curved:
    """Under heavy tails rows can curve the wrong way. They are straightened just enough."""
    for share in (0, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3):
        with suppress(np.linalg.LinAlgError):
            curved = given.curved(_straightened(each, share) for each in curvatures)
            if math.isfinite(curved.system.log_determinant):
                return curved
    return given.curved(_straightened(each, 1) for each in curvatures)


def _straightened(curvature: Floats, share: float) -> Floats:
    if not share:
        return curvature
    # Raising the diagonal by this much makes it dominate the rest.
    diagonal = curvature.diagonal().T
    shortfall = np.abs(curvature).sum(axis=1) - np.abs(diagonal) - diagonal
    return np.asarray(
        curvature + share * np.maximum(shortfall, 0) * np.eye(len(curvature))[..., None]
    )
