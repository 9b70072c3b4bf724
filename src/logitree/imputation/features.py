"""What each column is, and so how it is imputed and how it predicts the others."""

from __future__ import annotations

import datetime
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from logitree.arrays import Bools, Floats, Ints
from logitree.data.columns import Column
from logitree.data.conditioning import condition
from logitree.data.design import looks_like_identifier
from logitree.data.labelled import refuse_labelled_numbers
from logitree.data.matrix import Matrix
from logitree.data.table import Table
from logitree.data.variables import complete_rows
from logitree.errors import SpecError, listing
from logitree.imputation.tails import Tail, find_tails
from logitree.limits import MAX_CATEGORIES
from logitree.model.priors import scale_divisors
from logitree.spec.labels import spell
from logitree.spec.tree import Tree

NOT_USED = "not used"
CONSTANT = "constant"
MATCHING = "predictive mean matching"
TWO_PARTS = "one logit for zero, then matching"
ONE_LOGIT = "one logit"
TREE = "tree of logits"
POOLED_TREE = "tree of logits, pooled slopes"
DISCRIMINANT = "linear discriminant"

# A tree's cost grows as the square of its categories.
MOST_LEAVES = 15
_MOST_CATEGORIES = 2_000
# Fewer rows than this could count up by chance.
_COUNTER_FROM = 20


@dataclass(frozen=True, eq=False)
class Feature:
    """One column of the data.

    Attributes:
        column: Its values, unless it is not used.
        leaves: For categories, their codes in the order of the model's leaves.
        splits: The branches of its tree's stages, as positions among those leaves.
        grouping: The grouping that it belongs to, if it is constant within those groups.
        is_float: Whether its type can hold any number.
        columns: Its rows of the design: a number and any dummy for zero, or a factor's dummies.
        compact: Those to use when there are many predictors: an ordered factor's one score.
    """

    name: str
    method: str
    missing: Bools
    column: Column | None = None
    note: str = ""
    leaves: Ints | None = None
    splits: tuple[tuple[tuple[int, ...], ...], ...] = ()
    grouping: str | None = None
    is_float: bool = False
    columns: Ints = field(default_factory=lambda: np.arange(0))
    compact: Ints = field(default_factory=lambda: np.arange(0))

    @property
    def is_modelled(self) -> bool:
        return self.method not in (NOT_USED, CONSTANT)

    @cached_property
    def tails(self) -> list[Tail]:
        assert self.column is not None
        is_open = self.is_float and self.method == MATCHING and not self.grouping
        return find_tails(self.column.values[self.observed]) if is_open else []

    @cached_property
    def values(self) -> Any:
        """Numbers, or codes, by donor. Those of its `tails` come after the last row's."""
        assert self.column is not None
        return np.concatenate([self.column.values, *(tail.values for tail in self.tails)])

    @property
    def tail_donors(self) -> Ints:
        return np.arange(len(self.missing), len(self.values))

    def take(self, series: pd.Series[Any], donors: Ints) -> pd.Series[Any]:
        """The donors' cells of this column, as the user has it."""
        if donors.max(initial=0) >= len(series):
            series = pd.concat(
                [series, pd.Series(self.values[self.tail_donors]).astype(series.dtype)]
            )
        return series.take(donors)

    @property
    def has_score(self) -> bool:
        """Whether it is a factor whose order is used."""
        return self.method == POOLED_TREE

    @cached_property
    def observed(self) -> Ints:
        return np.flatnonzero(~self.missing)

    @cached_property
    def gaps(self) -> Ints:
        return np.flatnonzero(self.missing)

    @property
    def state_count(self) -> int:
        """How many states it has: its categories; or, for a number, zero and anything else."""
        return 2 if self.leaves is None else len(self.leaves)

    @cached_property
    def _leaf_of_code(self) -> Ints:
        assert self.leaves is not None
        return np.argsort(self.leaves)

    def states(self, values: Any) -> Ints:
        if self.leaves is None:
            return np.asarray(values != 0, dtype=np.intp)
        return np.asarray(self._leaf_of_code[values])

    def state_names(self) -> list[str]:
        assert self.column is not None
        if self.leaves is None:
            return ["0", "not 0"]
        return [self.column.levels[code] for code in self.leaves]

    @cached_property
    def examples(self) -> Ints:
        """For each state, a row in which it was seen."""
        _, first = np.unique(self.states(self.values[self.observed]), return_index=True)
        return self.observed[first]

    def _raw(self, values: Any) -> Floats:
        if self.leaves is None:
            return np.array([values, values == 0] if self.method == TWO_PARTS else [values], float)
        states = self.states(values)
        # Rarer categories than the limit allows count as the commonest.
        dummies = np.equal.outer(np.arange(1, min(self.state_count, MAX_CATEGORIES)), states)
        return np.concatenate([dummies, states[None][: self.has_score]], dtype=float)

    @cached_property
    def _scaling(self) -> tuple[Floats, Floats]:
        """Each design row's mean; and what the default prior's scale is divided by."""
        seen = self._raw(self.values[self.observed])
        units = np.ones(len(seen))
        if self.leaves is None or self.has_score:
            place = 0 if self.leaves is None else -1
            # Squares of very large numbers would overflow.
            size = np.abs(seen[place]).max()
            moments, _ = condition(Matrix.of(seen[place, :, None] / size), None, intercept=False)
            units[place] = size * scale_divisors(True, moments.spread)[0]
        return seen.mean(axis=1), units

    @property
    def width(self) -> int:
        return len(self._scaling[0]) if self.is_modelled else 0

    @cached_property
    def span(self) -> slice:
        """All its rows of the design."""
        return slice(self.columns[0], self.columns[0] + self.width)

    def encode(self, values: Any) -> Floats:
        """Its design rows, which go before the last axis of `values`."""
        centres, units = self._scaling
        raw = np.moveaxis(self._raw(values), 0, -2)
        return np.asarray((raw - centres[:, None]) / units[:, None])


def read_values(table: Table, name: str) -> Column:
    """As any column is read, except that dates and times count as seconds."""
    series = table.series(name)
    present = series.dropna()
    if not len(present):
        return Column("number", np.full(len(series), np.nan))
    if not _holds_times(present):
        return table.column(name)
    codes, moments = pd.factorize(series)
    return Column("number", np.array([*map(_seconds, moments), np.nan])[codes])


def _holds_times(present: pd.Series[Any]) -> bool:
    kinds = ("date", "datetime", "datetime64", "period", "time")
    return pd.api.types.infer_dtype(present) in kinds


def _seconds(moment: Any) -> float:
    if isinstance(moment, datetime.time):
        moment = datetime.datetime.combine(datetime.date(1970, 1, 1), moment)
    if isinstance(moment, pd.Period):
        return float(moment.asfreq("s", "start").ordinal)
    return float(pd.Timestamp(moment).timestamp())


def read_feature(table: Table, name: str, tree: Any) -> Feature:
    column = read_values(table, name)
    complete_rows([(name, column)], table)  # Refuses infinite values.
    missing = column.missing()
    seen = column.values[~missing]
    distinct = len(pd.unique(seen))
    if not distinct:
        return Feature(name, NOT_USED, missing, note="it is missing in every row")
    if distinct == 1:
        return Feature(name, CONSTANT, missing, column, "it has one value")
    if column.is_number and tree is None and distinct > 2:
        if len(seen) == len(missing) >= _COUNTER_FROM and (np.diff(seen) == 1).all():
            return Feature(name, NOT_USED, missing, note="it numbers the rows")
        series = table.series(name)
        is_time = series.dtype.kind not in "fiu" and _holds_times(series.dropna())
        note = "times are matched as numbers" * is_time
        return Feature(name, MATCHING, missing, column, note, is_float=series.dtype.kind == "f")
    refuse_labelled_numbers(column, name)
    column = column.as_categories()
    column = column.recode(list(compress(column.labels, column.used())))
    totals = np.bincount(column.values[~missing])
    is_free_text = distinct > MAX_CATEGORIES and np.median(totals) == 1
    if looks_like_identifier(distinct, len(seen)) or is_free_text:
        note = f"with {distinct:,} different values, it is an identifier or free text"
        return Feature(name, NOT_USED, missing, note=note)
    if distinct > _MOST_CATEGORIES:
        note = f"it has {distinct:,} categories, and the limit is {_MOST_CATEGORIES:,}"
        return Feature(name, NOT_USED, missing, note=note)
    return _categories(name, column, totals, tree)


def _categories(name: str, column: Column, totals: Ints, given: Any) -> Feature:
    labels = column.labels
    missing = column.missing()
    is_ordered = column.ordered and len(labels) > 2
    notes = []
    if once := list(compress(labels, totals == 1)):
        notes.append(f"{listing(once)} seen once")
    in_order = f"taken as ordered, from {labels[0]!r} to {labels[-1]!r}"
    if given is None and len(labels) > MOST_LEAVES:
        if is_ordered:
            ranks = Column("number", np.where(missing, np.nan, column.values + 1), labels)
            return Feature(name, MATCHING, missing, ranks, f"{in_order}, and matched by rank")
        leaves = np.lexsort([np.array(column.levels), -totals])
        return Feature(name, DISCRIMINANT, missing, column, "; ".join(notes), leaves)
    if given is None and is_ordered:
        tree = Tree.parse(labels, labels)
    elif given is None or (isinstance(given, str) and given == "frequency"):
        tree = Tree.by_frequency(labels, totals)
    else:
        tree = _given_tree(name, given, column)
    order = [labels.index(label) for label in tree.categories]
    method = ONE_LOGIT if len(labels) == 2 else TREE
    if is_ordered and order in (sorted(order), sorted(order, reverse=True)):
        method = POOLED_TREE
        notes.insert(0, in_order)
    splits = tuple(
        tuple(tuple(map(tree.categories.index, branch)) for branch in stage.branches)
        for stage in tree.stages
    )
    return Feature(name, method, missing, column, "; ".join(notes), np.array(order), splits)


def _given_tree(name: str, given: Any, column: Column) -> Tree:
    try:
        tree = Tree.parse(given, column.labels)
    except SpecError as error:
        raise SpecError(f"In the tree for {name!r}: {error}") from None
    listed = set(map(spell, tree.categories))
    if left_out := [label for label in column.labels if spell(label) not in listed]:
        raise SpecError(f"The tree for {name!r} leaves out {listing(left_out)}.")
    if any(stage.ordered for stage in tree.stages):
        raise SpecError(
            f"The tree for {name!r} has an lt.Ordered stage, which imputation does not take. "
            "Write it as a chain."
        )
    return tree
