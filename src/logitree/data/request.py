"""Tying a call's arguments to its data: arrays become columns, and a dot becomes terms."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from numbers import Real
from typing import Any

import numpy as np

from logitree.data.stacked import refuse_stacked
from logitree.data.table import Table
from logitree.errors import DataError, SpecError, listing, suggestion
from logitree.formula.terms import Formula, parse_formula
from logitree.records import amended
from logitree.spec.labels import plain, spell
from logitree.spec.models import MODELS
from logitree.spec.replicates import Replicates
from logitree.spec.spec import Spec

_ONE_COLUMN = ("weights", "sampling_weights", "cluster", "strata", "fpc", "offset")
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
    read: dict[str, Any] = {
        name: None if value is None else _read_option(model, name, value, table)
        for name, value in options.items()
    }
    if read.get("replicates") is not None:
        read["replicates"] = _read_replicates(read, table)
    spec = Spec(model=model, formula="", explicit_formula="", stated=stated, **read)
    refuse_stacked(table, "Fit each copy, and combine the fits with lt.pool.", spec.columns)
    if isinstance(formula, Formula):
        text = formula.written_out
        return amended(spec, formula=text, explicit_formula=text, parsed=formula)
    taken = spec.columns
    others = tuple([name for name in table.names if name not in taken])
    parsed = parse_formula(formula, others, keep_order=spec.keeps_order)
    explicit = parsed.written_out if "." in formula else formula
    return amended(spec, formula=formula, explicit_formula=explicit, parsed=parsed)


def _read_option(model: str, name: str, value: Any, table: Table) -> Any:
    if name in ("tree", "replicates"):
        return value
    if name == "fpc" and isinstance(value, Real):
        value = np.full(len(table), value)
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


def _read_replicates(options: Mapping[str, Any], table: Table) -> Replicates:
    """The replicates, with any pattern replaced by the names that it matches."""
    replicates = options["replicates"]
    full = options["sampling_weights"]
    if not isinstance(replicates, Replicates):
        raise SpecError(
            f"replicates must be lt.Replicates(columns, method); got {type(replicates).__name__}."
        )
    if full is None:
        raise SpecError("replicates= needs sampling_weights=, the weights of the full sample.")
    if others := [f"{name}=" for name in ("cluster", "strata", "fpc") if options[name]]:
        raise SpecError(
            f"Replicate weights already hold the design. Leave out {' and '.join(others)}, or "
            "else replicates=."
        )
    if isinstance(pattern := replicates.columns, str):
        names = [name for name in table.names if fnmatchcase(name, pattern)]
        if len(names) < 2:
            raise DataError(
                f"The replicates' pattern {pattern!r} matches {listing(names) or 'no column'}, "
                "but two or more are needed. In a pattern, * stands for any text."
            )
        replicates = replace(replicates, columns=names)
    for name in replicates.columns:
        table.series(name)
    if full in replicates.columns:
        raise SpecError(
            f"{full!r} holds the full sample's weights, so it cannot be among the replicates. "
            "A pattern such as 'wt[1-9]*' leaves out 'wt' and 'wt0'."
        )
    return replicates


def _private_copy(value: Any) -> Any:
    """A copy that later changes to the argument cannot reach, and that can be saved."""
    if hasattr(value, "items"):
        return {plain(key): _private_copy(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | list | tuple):
        return list(map(_private_copy, value))
    return plain(value)
