"""Tying a call's arguments to its data: arrays become columns, and a dot becomes terms."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from logitree.data.table import Table
from logitree.errors import SpecError, suggestion
from logitree.formula.terms import Formula, parse_formula
from logitree.spec.labels import plain, spell
from logitree.spec.models import MODELS
from logitree.spec.spec import Spec

_ONE_COLUMN = ("weights", "sampling_weights", "cluster", "offset")
_KEYS = {
    "available": "category",
    "baseline": "category",
    "stage_formulas": "stage",
    "contrasts": "factor",
}


def read_spec(
    model: str,
    formula: str | Formula,
    table: Table,
    options: Mapping[str, Any],
    stated: tuple[str, ...],
) -> Spec:
    """The spec of a call with all these `options`. Arrays among them are added to `table`."""
    accepted = MODELS[model].options
    for name in options.keys() - set(accepted):
        raise SpecError(f"lt.{model} takes no {name}=. {suggestion(name, accepted)}")
    read = {name: _read_option(model, name, value, table) for name, value in options.items()}
    spec = Spec(model=model, formula="", explicit_formula="", stated=stated, **read)
    if isinstance(formula, Formula):
        text = _written_out(formula)
        return replace(spec, formula=text, explicit_formula=text, parsed=formula)
    taken = spec.columns
    others = tuple(name for name in table.names if name not in taken)
    parsed = parse_formula(formula, others, keep_order=spec.keeps_order)
    explicit = _written_out(parsed) if "." in formula else formula
    return replace(spec, formula=formula, explicit_formula=explicit, parsed=parsed)


def _written_out(formula: Formula) -> str:
    return f"{formula.response_code} ~ {formula.right_side()}"


def _read_option(model: str, name: str, value: Any, table: Table) -> Any:
    if value is None or name == "tree":
        return value
    if name in _ONE_COLUMN or (name, model) == ("baseline", "bayesglm"):
        return table.attach(name, value)
    if name in _KEYS and not isinstance(value, Mapping):
        raise SpecError(f"{name} must be a dict by {_KEYS[name]}; got {type(value).__name__}.")
    if _KEYS.get(name) == "category":
        return {
            plain(category): table.attach(f"{name}: {spell(category)}", column)
            for category, column in value.items()
        }
    if name == "trees":
        return list(value) if isinstance(value, list | tuple) else plain(value)
    return _private_copy(value)


def _private_copy(value: Any) -> Any:
    """A copy that later changes to the argument cannot reach, and that can be saved."""
    if hasattr(value, "items"):
        return {plain(key): _private_copy(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | list | tuple):
        return list(map(_private_copy, value))
    return plain(value)
