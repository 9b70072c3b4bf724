"""Trees that split an outcome's categories into stages."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, TypeVar

from logitree.errors import LimitError, SpecError, listing, suggestion
from logitree.limits import MAX_CATEGORIES
from logitree.spec.labels import Label, plain, spell

Value = TypeVar("Value")


@dataclass(frozen=True)
class Split:
    """One yes/no stage, which models the probability of `first`.

    Each branch is a category, a sequence (a chain), a `Split` or an `Ordered`.
    """

    first: Any
    second: Any
    name: str | None = None


@dataclass(frozen=True, init=False)
class Ordered:
    """Three or more categories, lowest first, fitted as one cumulative stage."""

    categories: tuple[Label, ...]
    name: str | None

    def __init__(self, *categories: Label, name: str | None = None) -> None:
        if any(_is_sequence(item) or isinstance(item, Split | Ordered) for item in categories):
            raise SpecError(
                "lt.Ordered takes categories one by one, as in lt.Ordered('low', 'mid', 'high'); "
                "it cannot hold a list or another stage."
            )
        if len(categories) < 3:
            raise SpecError(
                f"lt.Ordered needs three or more categories; got {listing(categories)}. "
                "Write two as a plain pair, [first, second]."
            )
        object.__setattr__(self, "categories", tuple(map(plain, categories)))
        object.__setattr__(self, "name", name)

    def __repr__(self) -> str:
        name = [f"name={self.name!r}"] if self.name else []
        return f"Ordered({', '.join([*map(repr, self.categories), *name])})"


@dataclass(frozen=True)
class Node:
    """A stage in the user's labels: a question with two branches or, if it is ordered, more."""

    name: str
    branches: tuple[tuple[Label, ...], ...]

    @property
    def ordered(self) -> bool:
        return len(self.branches) > 2

    @property
    def categories(self) -> tuple[Label, ...]:
        return sum(self.branches, ())


@dataclass(frozen=True, repr=False)
class Tree:
    """A checked tree, as its stages in depth-first order. Accepted wherever `tree=` is."""

    stages: tuple[Node, ...]

    @classmethod
    def parse(cls, tree: Any, categories: Sequence[Label]) -> Tree:
        """Read a user's tree, whose leaves must each be one of `categories`."""
        if isinstance(tree, Tree):
            tree = tree.to_list()
        if not (_is_sequence(tree) or isinstance(tree, Split | Ordered)):
            raise SpecError(
                "tree must be a list of categories such as ['a', ['b', 'c']], an lt.Split, "
                f"an lt.Ordered or 'frequency'; got {tree!r}."
            )
        stages, _ = _Reader(categories).read(tree, depth=0)
        if not stages:
            raise SpecError("A tree needs at least two categories.")
        repeated = [name for name, n in Counter(stage.name for stage in stages).items() if n > 1]
        if repeated:
            raise SpecError(
                f"Two stages are called {repeated[0]!r}. "
                "Give each its own name with lt.Split(first, second, name=...)."
            )
        return cls(tuple(stages))

    @staticmethod
    def chain(labels: Sequence[Label]) -> Tree:
        """Each of these categories against all those that follow it."""
        return _chain(tuple(map(spell, labels)), *labels)

    @classmethod
    def by_frequency(cls, labels: Sequence[Label], totals: Any) -> Tree:
        """A chain from the commonest category to the rarest; ties go by label."""
        # Rounding keeps a tie a tie, in whatever order the weights were added up.
        shares = dict(zip(labels, (totals / totals.sum()).round(12).tolist(), strict=True))
        return cls.chain(sorted(labels, key=lambda label: (-shares[label], spell(label))))

    @property
    def categories(self) -> tuple[Label, ...]:
        """The leaves from left to right."""
        return self.stages[0].categories

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(stage.name for stage in self.stages)

    def stage_of(self, branch: tuple[Label, ...]) -> Node | None:
        """The stage that splits `branch` further, unless that is a single category."""
        if len(branch) == 1:
            return None
        return next((stage for stage in self.stages if stage.categories == branch), None)

    def to_list(self) -> list[Any]:
        """The tree as a user would write it."""
        item = self._item(self.categories)
        return item if isinstance(item, list) else [item]

    @cached_property
    def text(self) -> str:
        """`to_list`, as Python."""
        return repr(self.to_list())

    def _item(self, branch: tuple[Label, ...]) -> Any:
        stage = self.stage_of(branch)
        if stage is None:
            return branch[0]
        name = None if stage.name == default_name(stage.branches) else stage.name
        if stage.ordered:
            return Ordered(*branch, name=name)
        first, second = map(self._item, stage.branches)
        if name:
            return Split(first, second, name)
        return [first, *second] if isinstance(second, list) else [first, second]

    def by_stage(self, what: str, given: Any, default: Value) -> list[Value]:
        """One value for each stage, from a single value or from a dict by stage name."""
        if not isinstance(given, Mapping):
            return [default if given is None else given] * len(self.stages)
        for name in given:
            if name not in self.names:
                raise SpecError(
                    f"{what} names the stage {name!r}, which is not in the tree. "
                    f"{suggestion(name, self.names)}"
                )
        return [given.get(name, default) for name in self.names]

    def __repr__(self) -> str:
        return f"Tree({self.text})"


@lru_cache(maxsize=32, typed=True)
def _chain(spelt: tuple[str, ...], *labels: Label) -> Tree:
    """Equal labels, such as 1 and True, can differ in type or in how they are `spelt`."""
    return Tree.parse(labels, labels)


def default_name(branches: tuple[tuple[Label, ...], ...]) -> str:
    sides = ["+".join(map(spell, branch)) for branch in branches]
    return (" < " if len(sides) > 2 else " vs ").join(sides)


def _is_sequence(item: object) -> bool:
    return not isinstance(item, (str, bytes)) and isinstance(item, Iterable)


class _Reader:
    """Walks a user's tree, checking each leaf as it goes."""

    def __init__(self, categories: Sequence[Label]) -> None:
        self.known = {spell(label): label for label in categories}
        self.seen: set[str] = set()

    def read(self, item: Any, depth: int) -> tuple[list[Node], tuple[Label, ...]]:
        """The stages inside `item`, and its leaves."""
        if depth > MAX_CATEGORIES:
            raise LimitError(f"The tree is nested more than {MAX_CATEGORIES} deep.")
        if isinstance(item, (str, int)):
            return [], (self._leaf(item),)
        if isinstance(item, Ordered):
            leaves = tuple(map(self._leaf, item.categories))
            return [_stage(item.name, tuple((leaf,) for leaf in leaves))], leaves
        if isinstance(item, Split):
            return self._chain([item.first, item.second], item.name, depth)
        if isinstance(item, Set | Mapping):
            raise SpecError(f"The order of a tree matters: write {item!r} as a list.")
        if _is_sequence(item):
            return self._chain(list(item), None, depth)
        return [], (self._leaf(item),)

    def _chain(
        self, items: list[Any], name: str | None, depth: int
    ) -> tuple[list[Node], tuple[Label, ...]]:
        if not items:
            raise SpecError("The tree holds an empty list. Every branch needs a category.")
        parts = [self.read(item, depth + 1) for item in items]
        stages, leaves = parts.pop()
        for first_stages, first in reversed(parts):
            stages = [_stage(name, (first, leaves)), *first_stages, *stages]
            leaves = first + leaves
        return stages, leaves

    def _leaf(self, label: Label) -> Label:
        label, key = plain(label), spell(label)
        if key not in self.known:
            raise SpecError(
                f"The tree lists {label!r}, which is not a category of the outcome. "
                f"{suggestion(label, list(self.known.values()))}"
            )
        if key in self.seen:
            raise SpecError(f"The tree lists {label!r} twice. List each category once.")
        self.seen.add(key)
        return self.known[key]


def _stage(name: str | None, branches: tuple[tuple[Label, ...], ...]) -> Node:
    if name is not None and not (isinstance(name, str) and name):
        raise SpecError(f"A stage's name must be some text; got {name!r}.")
    return Node(name or default_name(branches), branches)


def leaves_of(tree: Any, depth: int = 0) -> list[Label]:
    """The categories that a user's tree names, for when there is no outcome to ask."""
    if isinstance(tree, Tree | Ordered):
        return list(tree.categories)
    if depth > MAX_CATEGORIES or not (isinstance(tree, Split) or _is_sequence(tree)):
        return [plain(tree)]
    items = (tree.first, tree.second) if isinstance(tree, Split) else tree
    return [leaf for item in items for leaf in leaves_of(item, depth + 1)]
