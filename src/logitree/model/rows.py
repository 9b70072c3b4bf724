"""New rows, encoded block by block, with results put back in their places."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from logitree.arrays import Bools, Floats, Ints
from logitree.data.availability import read_availability
from logitree.data.columns import Column
from logitree.data.table import Table
from logitree.errors import DataError, SpecError, require_choice
from logitree.model.structure import Rows, Structure
from logitree.parallel import check_cancelled, thread_map

Result = TypeVar("Result")

# Values in a block's largest arrays: enough to repay NumPy's overhead, few enough for the cache.
_BLOCK_VALUES = 400_000
# A fixed number of partial sums makes a total independent of the number of threads.
_SHARES = 8
# The column that an offset becomes when it is given as an array.
ARRAY_OFFSET = "(offset)"


def block_rows(values_per_row: int) -> int:
    return max(_BLOCK_VALUES // values_per_row, 16)


@dataclass(frozen=True)
class NewRows:
    """A table's rows as one model reads them. `complete` are those with no missing value."""

    structure: Structure
    table: Table
    variables: Sequence[Column]
    available: Bools | None
    complete: Ints
    groups: tuple[Ints, ...] = ()
    averaged: bool = True

    @classmethod
    def read(
        cls,
        structure: Structure,
        table: Table,
        groups: str = "fitted",
        among: Bools | None = None,
        *,
        refuse_new_levels: bool = True,
    ) -> NewRows:
        encoding = structure.encoding
        rule = structure.rule
        require_choice("groups", groups, ("fitted", "zero", "average"))
        if groups != "fitted" and not encoding.groupings:
            raise SpecError(f"groups={groups!r} needs a fit with a group term, such as (1 | g).")
        if ARRAY_OFFSET not in table and ARRAY_OFFSET in encoding.source_columns:
            raise DataError(
                f"The fit's offset was given as an array, so {table.argument} must hold its own, "
                f"in a column called {ARRAY_OFFSET!r}."
            )
        available, known = read_availability(rule.available, len(rule.categories), table)
        needed = None if available is None else structure.needed_rows(available)
        variables, complete = encoding.read(
            table, among, needed, refuse_new_levels=refuse_new_levels
        )
        if groups == "fitted" and (absent := [n for n in encoding.group_columns if n not in table]):
            raise DataError(
                f"There is no column {absent[0]!r} in {table.argument}. Add it, or use "
                "groups='average' for the population, or groups='zero' for a typical group."
            )
        codes = tuple(each.read(table) for each in encoding.groupings if groups == "fitted")
        for group_codes in codes:
            complete &= group_codes >= 0
        if available is not None:
            complete &= known
            rule.check_offers(available, complete, table)
        rows = np.flatnonzero(complete)
        return cls(structure, table, variables, available, rows, codes, groups != "zero")

    @property
    def groups_mode(self) -> str:
        """The `groups` that these rows were read with."""
        if self.groups or not self.structure.encoding.groupings:
            return "fitted"
        return "average" if self.averaged else "zero"

    @cached_property
    def meets_unknown_groups(self) -> bool:
        """Whether some row's group effects are averaged over."""
        return self.averaged and any(
            not self.groups or (term.slots_in(self.groups[term.grouping][self.complete]) < 0).any()
            for term in self.structure.groups
        )

    def encode(self, positions: Ints) -> Rows:
        return Rows(
            self.structure.encoding.matrix(self.variables, positions),
            None if self.available is None else self.available[:, positions],
            tuple(codes[positions] for codes in self.groups),
            self.averaged,
        )

    def blocks(self, cost: int = 1) -> list[Ints]:
        """The complete rows' positions. `cost` is about how many values a task makes per row."""
        structure = self.structure
        cost = max(cost, structure.rule.cost, structure.averaging_cost * self.meets_unknown_groups)
        size = block_rows(structure.encoding.dense_width + cost)
        return [self.complete[start : start + size] for start in range(0, len(self.complete), size)]

    def map(self, task: Callable[[Ints], Result], cost: int = 1) -> list[Result]:
        return thread_map(task, self.blocks(cost), threaded=True, label="Computing")

    def total(self, task: Callable[[Ints], Sequence[Floats]], cost: int = 1) -> list[Floats]:
        """The sums of `task`'s arrays over the blocks, of which few are held at once."""
        blocks = self.blocks(cost)

        def share(part: list[Ints]) -> list[Floats]:
            sums = list(task(part[0]))
            for block in part[1:]:
                check_cancelled()
                sums = [so_far + more for so_far, more in zip(sums, task(block), strict=True)]
            return sums

        shares = [blocks[start::_SHARES] for start in range(min(_SHARES, len(blocks)))]
        parts = thread_map(share, shares, threaded=True, label="Computing")
        return [sum(sums[1:], sums[0]) for sums in zip(*parts, strict=True)]

    def fill(
        self, shape: tuple[int, ...], compute: Callable[[Rows], Floats], cost: int = 1
    ) -> Floats:
        """An array of `shape` by rows, with NaN for each row that has a missing value."""
        whole = len(self.complete) == len(self.table)
        result = np.empty((*shape, len(self.table)))
        if not whole:
            result.fill(np.nan)

        def store(positions: Ints) -> None:
            place = slice(positions[0], positions[-1] + 1) if whole else positions
            result[..., place] = compute(self.encode(positions))

        self.map(store, max(cost, math.prod(shape)))
        return result
