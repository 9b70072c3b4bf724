"""Group terms: which coefficients vary by a grouping, and how their effects are related."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from logitree.arrays import Bools, Floats, Ints
from logitree.errors import LimitError, SpecError
from logitree.limits import MAX_JOINT_EFFECTS

# Up to this many correlated effects, every correlation is free.
MOST_FREE_EFFECTS = 10


@dataclass(frozen=True)
class GroupTerm:
    """The effects of one grouping, in one or more linear predictors.

    Attributes:
        across: How those of different predictors are related, as in `across_stages=`.
        predictors: For each effect, the predictor that it is in.
        columns: The design column that it multiplies.
        blocks: A number that it shares with the effects that it is correlated with.
        root: The positions among the parameters of R, whose R @ R.T is their covariance.
        effects: The positions of the effects, by the groups that were fitted.
        slots: Each group's place among those, or -1.
    """

    grouping: int
    across: str
    predictors: Ints
    columns: Ints
    blocks: Ints
    root: Ints
    effects: Ints
    slots: Ints

    def slots_in(self, groups: Ints) -> Ints:
        return np.where(groups < len(self.slots), self.slots.take(groups, mode="clip"), -1)

    @property
    def distinct(self) -> Ints:
        """The effects, less those that only repeat another stage's."""
        is_repeat = (self.predictors != self.predictors[0]) & (self.across == "shared")
        return np.flatnonzero(~is_repeat)


class Member(NamedTuple):
    """One predictor's `blocks` of correlated columns. A shared effect enters with this `sign`."""

    predictor: int
    blocks: tuple[tuple[int, ...], ...]
    sign: float


@dataclass(frozen=True)
class Shape:
    """A group term's effects, as in `GroupTerm`, and the free parameters of its root R.

    R has `width` columns. Its `entries` are the parameters `owners`, times their `signs`.
    Those that are `scales` lie on a diagonal, and those that are `loadings` on a common factor.
    `directions` are the signs with which the effects would enter, were they shared.
    """

    predictors: Ints
    columns: Ints
    blocks: Ints
    directions: Floats
    width: int
    entries: tuple[Ints, Ints]
    owners: Ints
    signs: Floats
    scales: Bools
    loadings: Bools

    @classmethod
    def of(cls, members: Sequence[Member], across: str, name: str) -> Shape:
        """For the grouping called `name`."""
        effects = [(m, block, column) for m in members for block in m.blocks for column in block]
        if len(effects) > MAX_JOINT_EFFECTS:
            raise LimitError(
                f"Each group of {name!r} has {len(effects):,} effects to estimate together; the "
                f"limit is {MAX_JOINT_EFFECTS}. Let fewer coefficients vary, or use lt.nested with "
                "across_stages='independent'."
            )
        predictors = np.array([member.predictor for member, _, _ in effects])
        columns = np.array([column for _, _, column in effects])
        within = _numbered([(member.predictor, block) for member, block, _ in effects])
        blocks = _numbered([min(block) for _, block, _ in effects])
        if across == "independent":
            blocks = within
        sizes = np.bincount(blocks)[blocks]
        is_large = (sizes > MOST_FREE_EFFECTS) & (sizes > np.bincount(within)[within])
        together = np.where(is_large, -1 - within, blocks)
        free = np.tril(together[:, None] == together)
        directions = np.array([member.sign * members[0].sign for member, _, _ in effects])
        signs = np.ones(len(effects))
        if across == "shared":
            free = _shared(members, within, name)
            signs = directions
        elif is_large.any():
            # Each column gets one common factor, which comes first, in place of free correlations.
            common = np.unique(columns[is_large])
            free = np.hstack([(columns[:, None] == common) & is_large[:, None], free])
        down, along = np.nonzero(free)
        first = free.shape[1] - len(effects)
        if across == "shared":
            down_in_first = down % free.shape[1]
            owners = _numbered(list(zip(down_in_first.tolist(), along.tolist(), strict=True)))
            scales = down_in_first == along
        else:
            owners = np.arange(len(down))
            scales = down == along - first
        own = slice(int(owners.max()) + 1)
        return cls(
            *(
                predictors,
                columns,
                blocks,
                directions,
                free.shape[1],
                (down, along),
                owners,
                signs[down],
            ),
            scales=scales[own],
            loadings=along[own] < first,
        )

    @property
    def size(self) -> int:
        """The number of free parameters."""
        return len(self.scales)

    def root(self, values: Floats) -> Floats:
        """R, or one for each column of `values` along a last axis."""
        root = np.zeros((len(self.predictors), self.width, *values.shape[1:]))
        root[self.entries] = (values[self.owners].T * self.signs).T
        return root

    def departures(self) -> Iterator[tuple[Floats, int]]:
        """For each column that varies in several predictors, how far its effects are from shared.

        That is their variance about their own mean, as a quadratic form in the free parameters;
        with its degrees of freedom.
        """
        units = self.root(np.eye(self.size)) * self.directions[:, None, None]
        for column in np.unique(self.columns):
            own = units[self.columns == column]
            if (df := len(own) - 1) > 0:
                gaps = (own - own.mean(axis=0)).reshape(-1, self.size)
                yield gaps.T @ gaps / df, df

    def gradient(self, by_root: Floats) -> Floats:
        """Derivatives by the free parameters, from those by R."""
        return np.asarray(np.bincount(self.owners, by_root[self.entries] * self.signs), np.float64)


def _shared(members: Sequence[Member], within: Ints, name: str) -> Bools:
    if len({member.blocks for member in members}) > 1:
        raise SpecError(
            f"The stages cannot share their effects of {name!r}, since their group terms differ. "
            "Give them the same term, or use across_stages='correlated'."
        )
    first = within[: len(within) // len(members)]
    return np.tile(np.tril(first[:, None] == first), (len(members), 1))


def _numbered(keys: Sequence[Hashable]) -> Ints:
    places = {key: place for place, key in enumerate(dict.fromkeys(keys))}
    return np.array([places[key] for key in keys])


def tied_stages(groupings: Sequence[Collection[Hashable]], across: str) -> list[list[int]]:
    """Given each stage's groupings, the sets of stages whose effects are estimated together."""
    grouped = [position for position, own in enumerate(groupings) if own]
    if not grouped:
        return []
    uses = Counter(grouping for own in groupings for grouping in set(own))
    if across != "independent" and max(uses.values(), default=0) > 1:
        return [grouped]
    return [[position] for position in grouped]
