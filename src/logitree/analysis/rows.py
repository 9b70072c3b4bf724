"""New rows, encoded block by block, with results put back in their places."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from logitree.arrays import Bools, Floats, Ints
from logitree.design.columns import Column
from logitree.design.outcome import check_offers, read_availability
from logitree.design.table import Table
from logitree.model.record import Record, Rows
from logitree.model.rules import TreeRule
from logitree.parallel import single_threaded_blas, thread_map

Result = TypeVar("Result")

# Values in a block's largest arrays: enough to repay NumPy's overhead, few enough for the cache.
_BLOCK_VALUES = 400_000


@dataclass(frozen=True)
class NewRows:
    """`complete` are the positions, in `table`, of the rows with no missing value."""

    record: Record
    table: Table
    variables: Sequence[Column]
    available: Bools | None
    complete: Ints

    @classmethod
    def read(cls, record: Record, table: Table, among: Bools | None = None) -> NewRows:
        variables, complete = record.encoding.read(table, among)
        rule, available = record.rule, None
        if isinstance(rule, TreeRule) and rule.available:
            available, known = read_availability(rule.available, len(rule.categories), table)
            complete &= known
            assert available is not None
            check_offers([(s.name, s.branches) for s in rule.stages], available, complete, table)
        return cls(record, table, variables, available, np.flatnonzero(complete))

    def encode(self, positions: Ints) -> Rows:
        available = None if self.available is None else self.available[:, positions]
        return Rows(self.record.encoding.matrix(self.variables, positions), available)

    def map(self, task: Callable[[Ints], Result], cost: int = 1) -> list[Result]:
        """Run `task` on blocks of positions. `cost` is about how many values it makes per row."""
        size = max(_BLOCK_VALUES // (self.record.encoding.dense_width + cost), 16)
        if len(self.complete) <= size:
            with single_threaded_blas:
                return [task(self.complete)] if len(self.complete) else []
        blocks = [
            self.complete[start : start + size] for start in range(0, len(self.complete), size)
        ]
        return thread_map(task, blocks, threaded=True, label="Predicting")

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

        self.map(store, max(cost, int(np.prod(shape))))
        return result
