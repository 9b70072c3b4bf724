"""The information in a marginal likelihood, as far as it follows from the rows' own curvature."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from logitree.arrays import Floats
from logitree.data.matrix import by_row
from logitree.estimate.groups.chosen import Quadrature
from logitree.estimate.groups.crossed import Pattern
from logitree.estimate.groups.mode import Curved, Mode
from logitree.estimate.groups.nodes import posterior_weights, row_means
from logitree.linear import inverse_factor
from logitree.model.stages.row_terms import Pairs, as_matrices


class NormalModel:
    """The linear mixed model in whose rows the predictors have the information `pairs`.

    Attributes:
        across: For each factor, effects by groups by coefficients: the information between them.
        response: Normals by coefficients: how far the former fall as the latter rise.
        information: That of the coefficients, with the effects free to adjust.
    """

    def __init__(self, mode: Mode, pairs: Sequence[Pairs], curved: Curved) -> None:
        given = mode.given
        rows = given.rows
        design = rows.design
        self.mode = mode
        self.curved = curved
        self.across = [np.zeros((*scores.shape, rows.width)) for scores in mode.scores]
        alone = np.zeros((rows.width, rows.width))
        for piece, own in zip(rows.pieces, pairs, strict=True):
            likelihood = piece.likelihood
            alone[piece.span, piece.span] += given.precision * likelihood.information_of(own)
            matrices = as_matrices(own, len(likelihood.roles), piece.problem.stage.moved)
            for predictor, values in enumerate(piece.weighted(given.precision * matrices)):
                span = likelihood.spans[predictor]
                for f, link in piece.links.items():
                    totals = self.across[f][link.span, :, piece.span][..., span]
                    by_effect = link.to_effects(values)
                    if predictor in likelihood.lone:
                        piece.cells[f, f].add(totals[..., 0], by_effect)
                        continue
                    count = design.counts[f]
                    entries = [(link.codes + e * count, each) for e, each in enumerate(by_effect)]
                    # Each of the columns is summed much faster if the rows are listed by group.
                    by_group = by_row(entries, len(entries) * count).tocsc()
                    sums = likelihood.z.transposed_times_sparse(by_group)
                    totals += sums[likelihood.columns[predictor]].T.reshape(totals.shape)
        rows.unfold([each.swapaxes(1, 2) for each in self.across])
        with_normals = design.to_normals(given.roots, self.across)
        self.response = curved.system.solve(with_normals)
        self.information = alone - with_normals.T @ self.response

    @classmethod
    def of(cls, mode: Mode, quadrature: Quadrature) -> NormalModel:
        """Where a group has nodes, its rows' information is averaged over them."""
        pairs = [terms.expected_information() for terms in mode.terms]
        if not quadrature.bins:
            return cls(mode, pairs, mode.laplace)
        pairs = [{key: values.copy() for key, values in own.items()} for own in pairs]
        for at, inner, outer in quadrature.at_nodes(mode):
            means = row_means(at.patch, posterior_weights(at, inner, outer)[1])
            for share, terms, mean in zip(at.patch.shares, at.terms, means, strict=True):
                for key, values in terms.information(mean).items():
                    pairs[share.piece][key][share.rows] = values
        moved = [piece.problem.stage.moved for piece in mode.given.rows.pieces]
        return cls(mode, pairs, mode.given.curved(map(as_matrices, pairs, moved, moved)))

    @cached_property
    def _matrices(self) -> dict[tuple[int, int], Floats]:
        rows = self.mode.given.rows
        sizes = [len(shape.columns) for shape in rows.design.shapes]
        return {
            (f, g): Pattern(rows, sizes, range(f, f + 1), range(g, g + 1)).matrix(
                self.curved.information, dense=False
            )
            for f, g in rows.pairs
            if f != g
        }

    def times_information(self, effects: Sequence[Floats]) -> list[Floats]:
        """The information times some `effects`: for each factor, effects by groups by columns."""
        blocks = self.curved.information
        products: list[Floats] = [
            (blocks[f, f].T @ own.swapaxes(0, 1)).swapaxes(0, 1) for f, own in enumerate(effects)
        ]
        flat = [own.reshape(-1, own.shape[2]) for own in effects]
        for (f, g), matrix in self._matrices.items():
            products[f] += (matrix @ flat[g]).reshape(effects[f].shape)
            products[g] += (matrix.T @ flat[f]).reshape(effects[g].shape)
        return products

    def scale_columns(self, by_roots: Sequence[Floats]) -> Floats:
        """The information's columns for the roots' parameters, roughly, given the roots' gradients.

        It is the average information of Gilmour, Thompson and Cullis (1995), and what the roots'
        own curvature adds, which is all that is left near a boundary.
        """
        mode = self.mode
        design = mode.given.rows.design
        roots = mode.given.roots
        size = len(design.scales)
        moves = []
        bend = np.zeros((size, size))
        for f, (shape, span, u) in enumerate(
            zip(design.shapes, design.spans, design.split(mode.u), strict=True)
        ):
            units = shape.root(np.eye(shape.size))
            moves.append(np.zeros((*mode.scores[f].shape, size)))
            moves[f][..., span] = u.T @ units + np.tensordot(
                roots[f], np.tensordot(mode.scores[f], units, (0, 0)), (1, 1)
            )
            by_covariance = by_roots[f] @ np.linalg.pinv(roots[f])
            bend[span, span] = -np.tensordot(
                units, np.tensordot(by_covariance, units, 1), ((0, 1), (0, 1))
            )
        # Where a scale is far too small the bend is negative, and would cancel the rest.
        values, vectors = np.linalg.eigh((bend + bend.T) / 2)
        bend = (vectors * np.maximum(values, 0)) @ vectors.T
        pulls = design.to_normals(roots, self.times_information(moves))
        answers = design.effects(roots, self.curved.system.solve(pulls))
        left = [move - answer for move, answer in zip(moves, answers, strict=True)]

        def products(others: Sequence[Floats]) -> Floats:
            pairs = zip(others, left, strict=True)
            return np.sum([np.tensordot(a, b, ((0, 1), (0, 1))) for a, b in pairs], axis=0)  # type: ignore[no-any-return]

        return np.vstack(
            [products(self.across), products(self.times_information(moves)) / 2 + bend]
        )

    def restriction(
        self, prior_precision: Floats | float
    ) -> tuple[Floats, list[Floats], float] | None:
        """For REML: the covariance's factor, and its log-determinant's derivatives.

        Those are by each root, and by the log of the residual standard deviation.
        """
        if (factor := inverse_factor(self.information + prior_precision)) is None:
            return None
        design = self.mode.given.rows.design
        answers = self.response @ factor
        explained = self.times_information(design.effects(self.mode.given.roots, answers))
        by_roots = [
            np.tensordot(across @ factor - part, normals, ((1, 2), (1, 2)))
            for across, part, normals in zip(
                self.across, explained, design.split(answers), strict=True
            )
        ]
        return (
            factor,
            by_roots,
            float(((self.information @ factor) * factor).sum() - (answers**2).sum()),
        )
