"""A stage's likelihood under many sets of weights at once, near the full sample's estimate."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse as sp

from logitree.arrays import Bools, Floats, Ints
from logitree.data.collapse import find_patterns
from logitree.data.conditioning import condition
from logitree.data.matrix import Matrix, as_slice
from logitree.data.response import CategoryResponse
from logitree.inference.observed import Observed
from logitree.model.stages.base import Expansion, Stage
from logitree.model.stages.glm_terms import GuardedTerms
from logitree.parallel import check_cancelled

# A block's arrays, of rows by sets of weights, stay in a core's cache.
_BLOCK_VALUES = 24_000


@dataclass(frozen=True, kw_only=True)
class ReweightedStage:
    """One stage's rows. Changes to the estimate are whitened, with a row for each set of weights.

    Attributes:
        z: The stage's columns, centred where that is safer, with any intercept first.
        eta: Predictors by rows, at the full sample's estimate.
        maps: For each predictor, from a whitened change to the change in the coefficients of `z`.
            That of a lone parameter, such as a cutpoint, has only the intercept's row.
        weights: Sets by rows, over the dispersion. The last set is the full sample's.
    """

    stage: Stage
    z: Matrix
    y: Floats
    offered: Bools | None
    eta: Floats
    maps: list[Floats]
    weights: Floats

    def _expand(self, eta: Floats, rows: slice = slice(None)) -> Expansion:
        """At predictors by sets by rows, with the last two flattened."""
        sets = eta.shape[1]
        offered = None if self.offered is None else np.tile(self.offered[:, rows], sets)
        return self.stage.expand(eta.reshape(len(eta), -1), np.tile(self.y[rows], sets), offered)

    def _moved(self, coefficients: Sequence[Floats], z: Matrix, rows: slice) -> Floats:
        """Predictors by sets by rows, given each predictor's changes as columns by sets."""
        eta = np.empty((len(self.maps), coefficients[0].shape[1], len(z)))
        for moved, start, change in zip(eta, self.eta[:, rows], coefficients, strict=True):
            np.add(start, z.times(change).T if len(change) == z.width else change.T, out=moved)
        return eta

    def _summed(self, position: int, z: Matrix, values: Floats) -> Floats:
        """Columns by sets: the products of a predictor's columns with `values`, sets by rows."""
        if len(self.maps[position]) == z.width:
            return z.transposed_times(values.T)
        return np.asarray(values.sum(axis=1)[None])

    @cached_property
    def at_estimate(self) -> Expansion:
        return self._expand(self.eta[:, None])

    def expand_at(self, change: Floats) -> Expansion:
        coefficients = [matrix @ change[:, None] for matrix in self.maps]
        return self._expand(self._moved(coefficients, self.z, slice(None)))

    def gradients_from(self, expansion: Expansion, sets: Ints) -> Floats:
        """For several sets at one point."""
        weights = self.weights[as_slice(sets)]
        total = np.zeros((len(sets), self.maps[0].shape[1]))
        for position, score in enumerate(expansion.score):
            total += self._summed(position, self.z, weights * score).T @ self.maps[position]
        return total

    def informations_from(self, expansion: Expansion, sets: Ints) -> Floats:
        """For several sets at one point."""
        weights = self.weights[as_slice(sets)]
        size = self.maps[0].shape[1]
        total = np.zeros((len(sets), size, size))
        for (a, b), values in expansion.information.items():
            narrow, wide = sorted((a, b), key=lambda position: len(self.maps[position]))
            if len(self.maps[narrow]) == self.z.width:
                sums = self.z.grams(weights * values)
            else:
                sums = self._summed(wide, self.z, weights * values).T[:, None]
            part = self.maps[narrow].T @ sums @ self.maps[wide]
            total += part if a == b else part + part.swapaxes(1, 2)
        return total

    def gradients_at(self, changes: Floats, sets: Ints) -> Floats:
        """For several sets, each at its own point."""
        coefficients = [matrix @ changes.T for matrix in self.maps]
        sums = [np.zeros_like(change) for change in coefficients]
        step = max(_BLOCK_VALUES // (len(sets) * len(self.maps)), 64)
        chosen = as_slice(sets)
        for start in range(0, len(self.z), step):
            check_cancelled()
            rows = slice(start, start + step)
            z = self.z.rows(rows)
            eta = self._moved(coefficients, z, rows)
            scores = self._scores(eta, rows, self.weights[chosen, rows])
            for position, score in enumerate(scores):
                sums[position] += self._summed(position, z, score)
        return np.asarray(sum(s.T @ matrix for s, matrix in zip(sums, self.maps, strict=True)))

    def _scores(self, eta: Floats, rows: slice, weights: Floats) -> Floats:
        if (family := self.stage.family) is None:
            return self._expand(eta, rows).score.reshape(eta.shape) * weights
        # A family's score can be had without its log-likelihood, which costs more than the rest.
        return GuardedTerms(family, self.y[rows], eta[0]).score * weights


def reweighted_stages(
    observed: Observed, ratios: Floats, factor: Floats
) -> Iterator[ReweightedStage]:
    """`ratios` are sets by fitted rows, and multiply their weights. `factor` whitens."""
    model = observed.model
    structure = model.structure
    positions, outcomes, weights = _distinct_rows(observed, ratios)
    rows = observed.new.encode(positions)
    eta = model.linear_predictors(rows)
    for stage, span in model.rule.regressions:
        predictors = structure.predictors[span]
        columns = np.unique(np.concatenate([predictor.columns for predictor in predictors]))
        kept, y, offered = stage.decided_rows(outcomes, rows.available)
        if not len(columns):
            continue
        basis = condition(rows.x.columns(columns).rows(kept), None, columns[0] == 0)[1]
        maps = []
        for predictor in predictors:
            matrix = np.zeros((len(columns), factor.shape[1]))
            matrix[np.searchsorted(columns, predictor.columns)] = factor[predictor.params]
            is_lone = predictor.columns.tolist() == [0]
            maps.append(matrix[:1] if is_lone else basis.from_original(matrix))
        yield ReweightedStage(
            stage=stage,
            z=basis.z,
            y=y,
            offered=offered,
            eta=eta[span][:, kept],
            maps=maps,
            weights=weights[:, kept] if isinstance(kept, slice) else weights.take(kept, axis=1),
        )


def _distinct_rows(observed: Observed, ratios: Floats) -> tuple[Ints, Floats | Ints, Floats]:
    """Each one's position in the table, its category or number, and its weight in every set."""
    response = observed.response
    new = observed.new
    outcomes: Floats | Ints
    if isinstance(response, CategoryResponse):
        choices = response.choices(new.complete)
        positions, outcomes, full = choices.rows, choices.category, choices.weights
    else:
        positions = new.complete
        outcomes = response.outcomes(positions)[0]
        full = observed.weights[positions]
    full = full / observed.model.rule.dispersion
    keys = [column.values for column in new.variables]
    keys += [] if new.available is None else [new.available.T]
    patterns = find_patterns([*((key, positions) for key in keys), (outcomes, None)], len(full))
    examples = patterns.examples if patterns else np.arange(len(full))
    # In the order of the tree's leaves a stage's rows are one slice, and its weights no copy.
    order = np.arange(len(examples))
    if isinstance(response, CategoryResponse) and (tree := observed.model.rule.single_tree):
        places = np.zeros(len(response.labels), dtype=np.uint8)
        places[list(tree.leaves)] = np.arange(len(tree.leaves))
        order = np.argsort(places[np.asarray(outcomes[examples], dtype=np.intp)], kind="stable")
    entries = (
        patterns.of_row if patterns else examples,
        np.searchsorted(new.complete, positions),
    )
    by_row = sp.csr_array((full, entries), shape=(len(examples), len(new.complete)))[order]
    weights = np.empty((len(ratios) + 1, len(examples)))
    for position, ratio in enumerate(ratios):
        weights[position] = by_row @ ratio
    weights[-1] = by_row.sum(axis=1)
    return positions[examples[order]], outcomes[examples[order]], weights
