"""Values as strict JSON and a list of arrays, and back.

What JSON has no type for is an object with one key, which starts with a dollar sign.
"""

from __future__ import annotations

import datetime
import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse as sp

from logitree.data.columns import Column, read_column
from logitree.errors import FileError
from logitree.spec.belief import Belief
from logitree.spec.labels import plain
from logitree.spec.link import LINKS, Link, Robit, Robust
from logitree.spec.prior import INTERCEPT_FIELDS, SLOPE_FIELDS, Prior
from logitree.spec.replicates import Replicates
from logitree.spec.tree import Node, Tree

# Labels that are read back from their own text. Subclasses come first.
FROM_TEXT: dict[str, tuple[type, Callable[[str], Any]]] = {
    "float": (float, float),
    "decimal": (Decimal, Decimal),
    "timestamp": (datetime.datetime, pd.Timestamp),
    "date": (datetime.date, datetime.date.fromisoformat),
    "timedelta": (pd.Timedelta, pd.Timedelta),
    "period": (pd.Period, pd.Period),
}


def _named(*names: str) -> Callable[[Any], dict[str, Any]]:
    return lambda value: {name: getattr(value, name) for name in names}


def sparse_matrix(parts: Sequence[Any]) -> sp.csr_array:
    matrix = sp.csr_array(tuple(parts[:3]), shape=tuple(parts[3]))
    # SciPy's compiled code trusts these indices.
    matrix.check_format(full_check=True)
    return matrix


def _pack(frame: pd.DataFrame) -> list[Any]:
    def is_plain(values: Any) -> bool:
        return isinstance(values.dtype, np.dtype) and values.dtype.kind != "O"

    columns = {
        name: series.to_numpy() if is_plain(series) else read_column(series, str(name))
        for name, series in frame.items()
    }
    levels = map(frame.index.get_level_values, range(frame.index.nlevels))
    index = [level.to_numpy() if is_plain(level) else list(level) for level in levels]
    return [columns, index, list(frame.index.names)]


def unpack(parts: Sequence[Any]) -> pd.DataFrame:
    columns, levels, names = parts
    index = (
        pd.MultiIndex.from_arrays(levels, names=names)
        if levels[1:]
        else pd.Index(levels[0], name=names[0])
    )
    values = {name: c.to_pandas() if isinstance(c, Column) else c for name, c in columns.items()}
    return pd.DataFrame(values, index)


# For each tag: the type, how to take a value of it apart, and how to put it together again.
_COMPOUND: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "tuple": (tuple, list, tuple),
    "mapping": (dict, lambda d: [list(pair) for pair in d.items()], dict),
    "sparse": (sp.csr_array, lambda m: [m.data, m.indices, m.indptr, list(m.shape)], sparse_matrix),
    "frame": (pd.DataFrame, _pack, unpack),
    "column": (Column, _named("kind", "values", "labels", "ordered"), lambda c: Column(**c)),
    "interval": (pd.Interval, _named("left", "right", "closed"), lambda c: pd.Interval(**c)),
    "robit": (Robit, lambda link: link.df, Robit),
    "robust": (Robust, lambda link: link.eps, Robust),
    "link": (Link, lambda link: link.name, LINKS.__getitem__),
    "prior": (
        Prior,
        _named(*SLOPE_FIELDS, *INTERCEPT_FIELDS, "scaled", "centre"),
        lambda c: Prior(**c),
    ),
    "belief": (Belief, _named("at", "probability", "sd", "logit_sd", "n"), lambda c: Belief(**c)),
    "replicates": (
        Replicates,
        _named("columns", "method", "rho", "scale", "df", "mse"),
        lambda c: Replicates(**c),
    ),
    "tree": (
        Tree,
        lambda tree: [_named("name", "branches")(node) for node in tree.stages],
        lambda nodes: Tree(tuple(Node(**node) for node in nodes)),
    ),
}


def encode(value: Any, arrays: list[NDArray[Any]]) -> Any:
    """JSON in which each array is replaced by its place in `arrays`, to which it is added."""
    value = plain(value)
    if (
        value is None
        or isinstance(value, str | int)
        or (isinstance(value, float) and math.isfinite(value))
    ):
        return value
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"$array": len(arrays) - 1}
    if isinstance(value, list):
        return [encode(item, arrays) for item in value]
    if isinstance(value, dict) and all(isinstance(key, str) and key[:1] != "$" for key in value):
        return {key: encode(item, arrays) for key, item in value.items()}
    for tag, (kind, take_apart, _) in _COMPOUND.items():
        if isinstance(value, kind):
            return {f"${tag}": encode(take_apart(value), arrays)}
    for tag, (kind, _) in FROM_TEXT.items():
        if isinstance(value, kind):
            return {f"${tag}": str(value)}
    raise FileError(f"Cannot save the label {value!r}. Use text or numbers as labels.")


def decode(value: Any, arrays: Sequence[NDArray[Any]]) -> Any:
    if isinstance(value, list):
        return [decode(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    if not any(key.startswith("$") for key in value):
        return {key: decode(item, arrays) for key, item in value.items()}
    ((key, content),) = value.items()
    if (tag := key[1:]) == "array":
        return arrays[content]
    return (
        FROM_TEXT[tag][1](content)
        if tag in FROM_TEXT
        else _COMPOUND[tag][2](decode(content, arrays))
    )
