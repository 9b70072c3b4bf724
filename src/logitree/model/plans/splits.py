"""The yes/no splits that a reduction's arguments ask for."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from logitree.data.response import CategoryResponse
from logitree.errors import LimitError, SpecError, listing
from logitree.limits import MAX_COMBINED_PARAMETERS, MAX_TREES
from logitree.spec import codes
from logitree.spec.arguments import generator, positive_count
from logitree.spec.codes import Branches
from logitree.spec.labels import Label
from logitree.spec.spec import Spec
from logitree.spec.tree import Tree


def require_room(count: int, width: int, *, at_least: bool = False) -> None:
    """Refuse too many yes/no models, of `width` coefficients each."""
    if count * width > MAX_COMBINED_PARAMETERS:
        raise LimitError(
            f"{'At least ' * at_least}{count:,} yes/no models of {width:,} coefficients pass the "
            f"limit of {MAX_COMBINED_PARAMETERS:,} in all. Use fewer trees, pairs or terms."
        )


def trees(spec: Spec, labels: tuple[Label, ...]) -> Iterator[Tree]:
    """Those that are listed, or else a sample. Each is made only when it is asked for."""
    given = spec.trees
    possible = codes.count_trees(len(labels))
    if isinstance(given, list):
        count = len(given)
    elif isinstance(given, Integral):
        count = min(positive_count("trees", given), possible)
    elif isinstance(given, str) and given == "all":
        count = possible
    else:
        raise SpecError(f"trees must be a number, 'all' or a list of trees; got {given!r}.")
    if not 0 < count <= MAX_TREES:
        raise LimitError(
            f"An ensemble holds from 1 to {MAX_TREES:,} trees; this one would have {count:,}."
        )
    if isinstance(given, list):
        return (Tree.parse(tree, labels) for tree in given)
    sampled = codes.sample_trees(len(labels), count, generator(spec.seed))
    return (Tree.parse(_labelled(tree, labels), labels) for tree in sampled)


def _labelled(item: Any, labels: Sequence[Label]) -> Any:
    return [_labelled(part, labels) for part in item] if isinstance(item, list) else labels[item]


def splits_of(
    ensemble: Iterator[Tree], labels: tuple[Label, ...], width: int
) -> tuple[list[Tree], list[Branches], tuple[tuple[int, ...], ...]]:
    """The trees, their different splits, and the positions of each tree's among those."""
    listed = []
    places: dict[Branches, int] = {}
    members = []
    for tree in ensemble:
        if len(tree.categories) < len(labels) or any(node.ordered for node in tree.stages):
            raise SpecError(
                f"Each tree must hold every category, in yes/no stages; {tree.to_list()!r} does "
                "not."
            )
        splits = (
            codes.in_order(tuple(tuple(map(labels.index, branch)) for branch in node.branches))
            for node in tree.stages
        )
        members.append(tuple(places.setdefault(split, len(places)) for split in splits))
        listed.append(tree)
        require_room(len(places), width, at_least=True)
    return listed, list(places), tuple(members)


def pairs(spec: Spec, response: CategoryResponse) -> list[Branches]:
    """Those asked for, or else all that were ever offered together to a row that chose one."""
    from scipy.sparse.csgraph import connected_components

    labels = response.labels
    count = len(response.labels)
    if spec.pairs is None:
        met = np.ones((count, count), dtype=bool)
        if response.available is not None:
            choices = response.choices(np.flatnonzero(response.frequencies > 0))
            choosers = (choices.rows[choices.category == k] for k in range(count))
            met = np.array([response.available[:, rows].any(axis=1) for rows in choosers])
        found = [(a, b) for a, b in codes.all_pairs(count) if met[a, b] or met[b, a]]
    elif all(np.ndim(pair) == 1 and len(set(pair)) == len(pair) == 2 for pair in spec.pairs):
        written = (tuple((response.position(label),) for label in pair) for pair in spec.pairs)
        found = [(a, b) for a, b in {codes.in_order(pair): pair for pair in written}.values()]
    else:
        raise SpecError("pairs must be a list of pairs of different categories.")
    links = np.zeros((count, count))
    for first, second in found:
        links[first, second] = 1
    _, parts = connected_components(links, directed=False)
    if parts.any():
        apart = [label for label, part in zip(labels, parts, strict=True) if part]
        raise SpecError(f"No chain of pairs connects {listing(apart)} with {labels[0]!r}.")
    return list(found)


def code(
    spec: Spec, response: CategoryResponse, width: int
) -> tuple[dict[Label, list[int]], list[Branches]]:
    """Each category's word, and the split at each position in the words."""
    count = len(response.labels)
    words: Any = max(15, math.ceil(10 * math.log2(count))) if spec.code is None else spec.code
    if isinstance(words, Integral):
        length = min(positive_count("code", words), 2 ** (count - 1) - 1)
        require_room(length, width)
        words = codes.error_correcting(count, length, generator(spec.seed))
    elif isinstance(words, Mapping):
        by_place = {response.position(label): word for label, word in words.items()}
        words = [by_place.get(place, ()) for place in range(count)]
    is_regular = (
        isinstance(words, list | np.ndarray)
        and len(words) == count
        and len({np.shape(word) for word in words}) == 1
    )
    matrix = np.asarray(words if is_regular else [])
    if (
        matrix.ndim != 2
        or not np.isin(matrix, (-1, 0, 1)).all()
        or not ((matrix.max(axis=0) > 0) & (matrix.min(axis=0) < 0)).all()
    ):
        raise SpecError(
            "code must be a length, or a word of 1, -1 and 0 for each category, with both signs "
            "in every position."
        )
    if (
        np.linalg.matrix_rank(np.column_stack([matrix, np.ones(count)])) < count
        or len(np.unique(matrix, axis=1).T) < matrix.shape[1]
    ):
        raise SpecError(
            "The code cannot tell all the categories' probabilities apart, or repeats a split. "
            "Make it longer."
        )
    splits: list[Branches] = [
        tuple(tuple(np.flatnonzero(column == sign).tolist()) for sign in (1, -1))
        for column in matrix.T
    ]
    return dict(zip(response.labels, matrix.astype(int).tolist(), strict=True)), splits
