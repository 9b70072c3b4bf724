"""The package's frozen records as JSON and arrays, and back.

The names of these classes and of their fields are the file format. A new field
needs a default; any other change needs a new format version and a migration.
"""

from __future__ import annotations

import datetime
import math
from collections.abc import Callable, Sequence
from dataclasses import fields
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse as sp

from logitree.data import columns, encoding, grouping, variables
from logitree.errors import FileError
from logitree.formula import terms as formula
from logitree.model import account, combinations, record, rules, stages
from logitree.spec import belief, family, link, prior, tree
from logitree.spec.labels import plain

_RECORDS: dict[str, Any] = {
    cls.__name__: cls
    for cls in (
        *(account.Account, account.Call, account.CoefPrior, account.StageAccount),
        *(account.PoolingAccount, account.PoolingScale, record.GroupEffects, grouping.Grouping),
        *(account.BeliefAccount, account.PseudoRows, belief.Belief),
        *(combinations.CodeRule, combinations.MixtureRule),
        *(record.Predictor, record.Record, record.Source, rules.MeanRule, rules.TreeRule),
        *(stages.BinaryStage, stages.CumulativeStage, stages.SoftmaxStage),
        *(encoding.Encoding, encoding.Term, encoding.Variable),
        *(columns.Column, formula.Expression, variables.Input),
        *(family.Family, prior.Prior, tree.Stage, tree.Tree),
        *(link.Logit, link.Probit, link.Cloglog, link.Loglog, link.Cauchit),
        *(link.Robit, link.Robust, link.Log, link.Power),
    )
}
# Labels that JSON has no type for, each read back from its own text. Subclasses come first.
_FROM_TEXT: dict[str, tuple[type, Callable[[str], Any]]] = {
    "float": (float, float),
    "decimal": (Decimal, Decimal),
    "timestamp": (datetime.datetime, pd.Timestamp),
    "date": (datetime.date, datetime.date.fromisoformat),
    "timedelta": (pd.Timedelta, pd.Timedelta),
    "period": (pd.Period, pd.Period),
}


def encode(value: Any, arrays: list[NDArray[Any]]) -> Any:
    """Strict JSON, in which each array is replaced by its place in `arrays`."""
    value = plain(value)
    if (
        value is None
        or isinstance(value, str | int)
        or (isinstance(value, float) and math.isfinite(value))
    ):
        return value
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if isinstance(value, sp.csr_array):
        return {"sparse": encode((value.data, value.indices, value.indptr, value.shape), arrays)}
    if isinstance(value, tuple):
        return [encode(item, arrays) for item in value]
    if isinstance(value, list):
        return {"list": encode(tuple(value), arrays)}
    if isinstance(value, dict):
        return {"dict": encode(tuple(value.items()), arrays)}
    if isinstance(value, pd.DataFrame):
        return {"frame": encode(_pack(value), arrays)}
    if isinstance(value, pd.Interval):
        return {"interval": encode((value.left, value.right, value.closed), arrays)}
    if _RECORDS.get(name := type(value).__name__) is type(value):
        return {name: {f.name: encode(getattr(value, f.name), arrays) for f in fields(value)}}
    for tag, (kind, _) in _FROM_TEXT.items():
        if isinstance(value, kind):
            return {tag: str(value)}
    raise FileError(f"Cannot save the label {value!r}. Use text or numbers as labels.")


def decode(value: Any, arrays: Sequence[NDArray[Any]]) -> Any:
    if isinstance(value, list):
        return tuple(decode(item, arrays) for item in value)
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag in _RECORDS:
        return _RECORDS[tag](**{name: decode(item, arrays) for name, item in content.items()})
    if tag in _FROM_TEXT:
        return _FROM_TEXT[tag][1](content)
    makers: dict[str, Callable[[Any], Any]] = {
        "array": arrays.__getitem__,
        "sparse": _sparse,
        "frame": lambda parts: _unpack(*parts),
        "list": list,
        "dict": dict,
        "interval": lambda ends: pd.Interval(*ends),
    }
    return makers[tag](decode(content, arrays))


def _sparse(parts: tuple[Any, ...]) -> sp.csr_array:
    matrix = sp.csr_array(parts[:3], shape=parts[3])
    # SciPy's compiled code trusts these indices.
    matrix.check_format(full_check=True)
    return matrix


def _pack(frame: pd.DataFrame) -> tuple[Any, ...]:
    packed = {
        name: series.to_numpy() if _is_plain(series) else columns.read_column(series, str(name))
        for name, series in frame.items()
    }
    levels = (frame.index.get_level_values(i) for i in range(frame.index.nlevels))
    index = tuple(level.to_numpy() if _is_plain(level) else tuple(level) for level in levels)
    return packed, index, tuple(frame.index.names)


def _is_plain(values: Any) -> bool:
    return isinstance(values.dtype, np.dtype) and values.dtype.kind != "O"


def _unpack(
    packed: dict[str, Any], levels: tuple[Any, ...], names: tuple[Any, ...]
) -> pd.DataFrame:
    index: pd.Index[Any] = (
        pd.MultiIndex.from_arrays(levels, names=names)
        if levels[1:]
        else pd.Index(levels[0], name=names[0])
    )
    values = {
        name: own.to_pandas() if isinstance(own, columns.Column) else own
        for name, own in packed.items()
    }
    return pd.DataFrame(values, index)
