"""Choosing a column's predictors when there are too many to use them all."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.imputation.features import Feature

# A model has at most this many slopes in all, and this many for each of its stages.
_MOST_SLOPES = 240
_MOST_COLUMNS = 100
_ALWAYS_ROOM_FOR = 12
# A predictor is chosen if it beats noise by this many of noise's standard deviations.
_CLEARLY = 2.0
# The categories of a large factor by which its predictors are judged.
_MOST_OUTCOMES = 50


@dataclass(frozen=True)
class Predictors:
    """Rows of the design, the intercept first, and a `note` if they are not all of them."""

    columns: Ints
    note: str = ""

    @classmethod
    def of(cls, spans: Sequence[Ints], note: str = "") -> Predictors:
        return cls(np.concatenate([[0], *spans]).astype(np.intp), note)


@dataclass(frozen=True)
class Selector:
    """The modelled `features` of a design that has `width` rows."""

    features: Sequence[Feature]
    width: int

    def choose(self, target: Feature, observations: int) -> Predictors:
        """All the others if there is room; then with scores for dummies; and then the best."""
        others = [feature for feature in self.features if feature is not target]
        room = np.clip(_MOST_SLOPES // max(len(target.splits), 1), _ALWAYS_ROOM_FOR, _MOST_COLUMNS)
        room = min(room, max(observations // 2, _ALWAYS_ROOM_FOR))
        if sum(len(feature.columns) for feature in others) <= room:
            return Predictors.of([feature.columns for feature in others])
        notes = ["ordered predictors enter as scores"] * any(f.has_score for f in others)
        candidates = np.concatenate([feature.compact for feature in others])
        if len(candidates) > room:
            chosen = self._forward(target, candidates, room, observations)
            notes.append(f"{len(chosen)} of {len(candidates):,} predictors chosen")
            candidates = chosen
        return Predictors.of([candidates], "; ".join(notes))

    @cached_property
    def _products(self) -> Floats:
        """The design's cross-products, with every gap at its column's mean."""
        design = np.zeros((self.width, len(self.features[0].missing)))
        for feature in self.features:
            design[feature.span, feature.observed] = feature.encode(
                feature.values[feature.observed]
            )
        return design @ design.T

    def _forward(self, target: Feature, candidates: Ints, room: int, observations: int) -> Ints:
        """Forward selection, in the linear regression of the target's own design rows."""
        products = self._products
        outcomes = target.compact[:_MOST_OUTCOMES]
        unexplained = products[np.ix_(outcomes, outcomes)]
        # The ridge leaves something to divide by when a predictor explains everything.
        unexplained += 1e-6 * np.diag(unexplained.diagonal())
        shared = products[np.ix_(candidates, outcomes)]
        sizes = products.diagonal()[candidates]
        left = sizes.copy()
        needed = len(outcomes) + _CLEARLY * np.sqrt(2 * len(outcomes))
        directions = np.zeros((room, len(candidates)))
        chosen = list[int]()
        while len(chosen) < room:
            explained = (shared @ np.linalg.inv(unexplained) * shared).sum(axis=1)
            gains = observations * explained / np.where(left > 1e-6 * sizes, left, np.inf)
            best = int(gains.argmax())
            if gains[best] < needed:
                break
            root = np.sqrt(left[best])
            direction = products[candidates[best], candidates] - directions[:, best] @ directions
            directions[len(chosen)] = direction / root
            along = shared[best] / root
            shared -= np.outer(directions[len(chosen)], along)
            unexplained -= np.outer(along, along)
            left -= directions[len(chosen)] ** 2
            chosen.append(best)
        return np.sort(candidates[chosen])
