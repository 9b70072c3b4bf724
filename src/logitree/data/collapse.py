"""Finding repeated rows, so that each distinct one is fitted once, with a weight."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from logitree.arrays import Floats, Ints

_FEWEST_ROWS = 1_000
_PRIME_STRIDE = 2_147_483_647


@dataclass(frozen=True)
class Patterns:
    """`examples` holds one position for each distinct row, and `of_row` each row's pattern."""

    examples: Ints
    of_row: Ints

    def total(self, values: Floats | None) -> Floats:
        """The sum of `values` over each pattern's rows, or their number."""
        return np.bincount(self.of_row, values).astype(np.float64)


def find_patterns(keys: Sequence[tuple[NDArray[Any], Ints | None]], count: int) -> Patterns | None:
    """Group `count` rows by their values in `keys`, unless too few of them repeat.

    Each key is an array, and the positions in it of the rows (None for all, in order).
    """
    if count < _FEWEST_ROWS:
        return None
    # If rows repeat twice on average, a sample of this size holds about 16 repeats.
    size = int(6 * math.sqrt(count))
    sample = np.arange(size) * _PRIME_STRIDE % count
    # One measurement usually tells the sample's rows apart by itself.
    key, rows = next((pair for pair in keys if pair[0].dtype.kind == "f"), keys[0])
    values = key.take(sample if rows is None else rows[sample], axis=0).reshape(size, -1)[:, 0]
    values.sort()
    if np.count_nonzero(values[1:] == values[:-1]) < 10:
        return None
    sampled = [(key, sample if rows is None else rows[sample]) for key, rows in keys]
    if _pattern_codes(sampled, size, most=size - 10) is None:
        return None
    codes = _pattern_codes(keys, count, most=count * 2 // 3)
    if codes is None:
        return None
    examples = np.empty(codes.max() + 1, dtype=np.intp)
    examples[codes] = np.arange(count)
    return Patterns(examples, codes)


def _pattern_codes(
    keys: Sequence[tuple[NDArray[Any], Ints | None]], count: int, most: int
) -> Ints | None:
    """A code from zero for each row's pattern; None as soon as there are more than `most`."""
    codes = np.zeros(count, dtype=np.int64)
    possible = 1
    for key, rows in keys:
        for values in np.atleast_2d((key if rows is None else key.take(rows, axis=0)).T):
            numbered = pd.factorize(values)[0] if values.dtype.kind == "f" else values
            levels = int(numbered.max()) + 1
            codes *= levels
            codes += numbered
            possible *= levels
            if possible > most:
                codes, distinct = pd.factorize(codes)
                possible = len(distinct)
                if possible > most:
                    return None
    occurs = np.bincount(codes) > 0
    return (np.cumsum(occurs) - 1)[codes]
