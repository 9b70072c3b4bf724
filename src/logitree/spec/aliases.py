"""What the public functions accept, under names that an editor can show."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from logitree.spec.link import Link
from logitree.spec.prior import Prior
from logitree.spec.tree import Ordered, Split, Tree


class OtherFrame(Protocol):
    """A data frame of another library, such as polars or pyarrow."""

    @property
    def columns(self) -> Any: ...


# A data frame, or a dict of columns or of single values.
DataLike: TypeAlias = pd.DataFrame | OtherFrame | Mapping[str, Any]
# A column's name, or a value for each row.
ColumnLike: TypeAlias = str | ArrayLike
# One column, or the names of several.
ColumnsLike: TypeAlias = ColumnLike | Sequence[str]
ByCategory: TypeAlias = Mapping[Any, ColumnLike]
TreeLike: TypeAlias = Tree | Split | Ordered | Sequence[Any] | Literal["frequency"]
LinkLike: TypeAlias = str | Link
PriorLike: TypeAlias = Prior | Mapping[str, Prior]
# One number for all slopes, one for each, or some by term.
BySlope: TypeAlias = float | Sequence[float] | Mapping[str, float]
PoolingScaleLike: TypeAlias = Literal["none", "complete", "partial", "common"] | float
PoolingLike: TypeAlias = PoolingScaleLike | Mapping[str, PoolingScaleLike]
# For each factor, the name of a coding or a matrix with a row for each level.
ContrastsLike: TypeAlias = Mapping[str, str | ArrayLike]
ScoresLike: TypeAlias = Mapping[Hashable, float] | Sequence[float]
Engine: TypeAlias = Literal["auto", "r", "numpy"]
Groups: TypeAlias = Literal["fitted", "zero", "average"]
Seed: TypeAlias = int | np.random.Generator | None


# Some columns; or for each, the two values to compare.
Variables: TypeAlias = str | Sequence[str] | Mapping[str, Sequence[Any] | None]
# A term, a (stage, term) pair, or weights by those.
Hypothesis: TypeAlias = str | tuple[Any, str] | Mapping[Any, float]
Hypotheses: TypeAlias = Hypothesis | list[Hypothesis] | ArrayLike


AcrossStages: TypeAlias = Literal["correlated", "shared", "independent"]
