"""Codings of a factor other than dummies against its first level."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from logitree.arrays import Floats
from logitree.data.variables import polynomial_contrasts
from logitree.errors import SpecError, require_choice
from logitree.spec.labels import spell

_NAMES = ("treatment", "sum", "helmert", "poly", "SAS")


def contrast_matrix(
    given: Any, factor: str, levels: tuple[str, ...]
) -> tuple[tuple[str, ...], Floats | None]:
    """The columns' suffixes, and a matrix with a row for each level: None for plain dummies."""
    count = len(levels)
    if not isinstance(given, str):
        return _from_matrix(given, factor, levels)
    name = given.removeprefix("contr.")
    require_choice(f"The contrasts for {factor!r}", name, _NAMES)
    if name == "treatment":
        return ("",), None
    if name == "poly":
        return polynomial_contrasts(count)
    dummies = np.eye(count, count - 1)
    if name == "SAS":
        return levels[:-1], dummies
    if name == "sum":
        dummies[-1] = -1
        return _numbered(count - 1), dummies
    earlier = np.triu(np.ones((count, count - 1)))
    return _numbered(count - 1), np.eye(count, count - 1, k=-1) * np.arange(1, count) - earlier


def _from_matrix(
    given: Any, factor: str, levels: tuple[str, ...]
) -> tuple[tuple[str, ...], Floats]:
    count = len(levels)
    names = _numbered(count - 1)
    try:
        if isinstance(given, Mapping):  # A DataFrame, or a dict of named columns.
            frame = pd.DataFrame(given).rename(index=spell)
            names = tuple(map(str, frame.columns))
            by_level = set(frame.index) == set(levels) and any(
                isinstance(c, Mapping) for c in given.values()
            )
            is_numbered = list(frame.index) == list(map(str, range(count)))
            given = frame.loc[list(levels)] if by_level else frame if is_numbered else ()
        matrix = np.array(given, dtype=np.float64, ndmin=2)
    except (TypeError, ValueError):
        matrix = np.empty((0, 0))
    if (
        matrix.shape != (count, count - 1)
        or not np.isfinite(matrix).all()
        or np.linalg.matrix_rank(np.column_stack([np.ones(count), matrix])) < count
    ):
        raise SpecError(
            f"The contrasts for {factor!r} must be a name such as 'sum', or an array with a row "
            f"for each of its {count} levels and {count - 1} independent columns."
        )
    return names, matrix


def _numbered(count: int) -> tuple[str, ...]:
    return tuple(str(number + 1) for number in range(count))
