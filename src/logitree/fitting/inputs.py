"""What every fitting function does first: tie its arguments to the data, and read the formula."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.data.encoding import Encoding
from logitree.data.table import Table
from logitree.data.weights import row_weights, sampling_factors
from logitree.errors import SpecError
from logitree.formula.terms import Formula, parse_formula
from logitree.model.account import Call, FitKind
from logitree.spec.labels import plain, spell

_ONE_COLUMN = ("weights", "sampling_weights", "cluster", "offset")


@dataclass(frozen=True)
class Inputs:
    """In `arguments`, arrays have become names of columns of `table`; `columns` lists them all."""

    kind: FitKind
    text: str
    table: Table
    formula: Formula
    arguments: dict[str, Any]
    columns: list[str]
    like: Encoding | None = None
    needs_r: bool = True

    @classmethod
    def read(
        cls,
        kind: FitKind,
        text: str | Formula,
        data: Any,
        given: dict[str, Any],
        like: Encoding | None,
    ) -> Inputs:
        table, arguments, columns = Table(data), dict(given), []
        if not isinstance(given.get("offset", ""), str):
            raise SpecError("offset must be a column's name, so that new rows can have theirs too.")
        for name, value in given.items():
            if name in _ONE_COLUMN or (name, kind) == ("baseline", "bayesglm"):
                arguments[name] = table.attach(name, value)
                columns.append(arguments[name])
            elif name in ("available", "baseline"):
                by_category = as_dict(name, value, "category").items()
                arguments[name] = {
                    plain(c): table.attach(f"{name}: {spell(c)}", own) for c, own in by_category
                }
                columns += arguments[name].values()
            elif name not in ("tree", "trees"):
                arguments[name] = _own_copy(value)
        if isinstance(text, Formula):
            return cls(
                kind,
                f"{text.response_code} ~ {text.right_side()}",
                table,
                text,
                arguments,
                columns,
                like,
                False,
            )
        dot = tuple(name for name in table.names if name not in columns)
        formula = parse_formula(text, dot, keep_order=kind == "bayesglm")
        return cls(kind, text, table, formula, arguments, columns, like)

    def get(self, name: str, default: Any = None) -> Any:
        return self.arguments.get(name, default)

    @property
    def explicit_formula(self) -> str:
        formula = self.formula
        return (
            f"{formula.response_code} ~ {formula.right_side()}" if "." in self.text else self.text
        )

    def call(self, **settled: Any) -> Call:
        arguments = {
            name: value for name, value in (self.arguments | settled).items() if value is not None
        }
        return Call(self.kind, self.text, self.explicit_formula, arguments)

    def weights(self) -> Floats:
        """Zero where a sampling weight is; NaN where that, or the cluster, is missing."""
        return row_weights(self.table, self.arguments)

    def sampling_factors(self, observations: Floats, rows: Ints) -> Floats | None:
        return sampling_factors(self.table, self.arguments, observations, rows)


def as_dict(name: str, given: Any, key: str) -> dict[Any, Any]:
    if not isinstance(given, Mapping):
        raise SpecError(f"{name} must be a dict by {key}; got {type(given).__name__}.")
    return dict(given)


def _own_copy(value: Any) -> Any:
    """One that later changes to the argument cannot reach, and that can be saved."""
    if hasattr(value, "items"):
        return {plain(key): _own_copy(item) for key, item in value.items()}
    return (
        list(map(_own_copy, value))
        if isinstance(value, np.ndarray | list | tuple)
        else plain(value)
    )
