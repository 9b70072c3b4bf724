"""The rows that an average is over, their weights, and the cells that they fall into."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from logitree.arrays import Bools, Floats
from logitree.data.grouping import group_labels
from logitree.data.response import frequency_weights
from logitree.data.table import Table
from logitree.errors import DataError, listing, warn
from logitree.inference.cells import Cells
from logitree.inference.fitted import FittedModel
from logitree.inference.observed import Observed
from logitree.model.rows import NewRows


@dataclass(frozen=True)
class Population:
    """Rows to average over. `new.complete` are those that count, and arrays cover every row."""

    new: NewRows
    weights: Floats
    cells: Cells

    @classmethod
    def fitted(cls, observed: Observed, by: Any, weights: Any) -> Population:
        """The rows of the fit, which count as they did there unless `weights` says otherwise."""
        new = observed.new
        if weights is None:
            return cls._in_cells(new, observed.weights, by)
        among = np.zeros(len(new.table), dtype=bool)
        among[new.complete] = True
        amounts = _read_weights(new.table, weights, among)
        return cls._in_cells(replace(new, complete=np.flatnonzero(amounts > 0)), amounts, by)

    @classmethod
    def of(cls, model: FittedModel, table: Table, groups: str, by: Any, weights: Any) -> Population:
        """Other rows. With `weights` they are a census, which must have no gaps."""
        if weights is None:
            amounts = _weights_as_fitted(model, table)
        else:
            amounts = _read_weights(table, weights, np.ones(len(table), dtype=bool))
        new = NewRows.read(model.structure, table, groups, amounts > 0)
        _check_group_labels(new)
        if weights is not None:
            _refuse_gaps(new, Cells.of(table, by, new.complete), amounts > 0)
        return cls._in_cells(new, amounts, by)

    @classmethod
    def _in_cells(cls, new: NewRows, weights: Floats, by: Any) -> Population:
        cells = Cells.of(new.table, by, new.complete)
        inside = new.complete[cells.codes[new.complete] >= 0]
        if not len(inside):
            raise DataError("No complete rows are left to average over.")
        return cls(replace(new, complete=inside), weights, cells)


def _read_weights(table: Table, given: Any, among: Bools) -> Floats:
    """Zero for the rows that are not `among` those in question."""
    name = str(table.attach("weights", given))
    amounts = table.amounts(name, "Weights")
    if (missing := np.isnan(amounts) & among).any():
        raise DataError(
            f"The weights, {name!r}, are missing in {table.describe_rows(missing)}. "
            "Fill them in, with 0 for a cell that is empty."
        )
    if not amounts[among].any():
        raise DataError(f"No row has a positive weight in {name!r}, so there is no average.")
    return np.where(among, amounts, 0.0)


def _weights_as_fitted(model: FittedModel, table: Table) -> Floats:
    """Other rows count as the fitted ones do, by whichever weights and counts they hold."""
    spec = model.spec
    if model.has_rows:
        table.adopt_attached(model.training_table(), spec.columns)
    held: dict[str, Any] = {
        option: name if (name := getattr(spec, option)) and name in table else None
        for option in ("weights", "sampling_weights")
    }
    spec = replace(spec.without_design(), **held, available=None)
    counts = [name for part in spec.terms.response for name in part.inputs]
    if spec.terms.count_names and all(name in table for name in counts):
        weights = model.rule.read_response(spec, table).frequencies
    else:
        weights = frequency_weights(spec, table)
    name = spec.sampling_weights
    return weights * table.amounts(name, "Sampling weights") if name else weights


def _refuse_gaps(new: NewRows, cells: Cells, counted: Bools) -> None:
    """To leave out a row of a census would quietly change the population."""
    lost = counted & (cells.codes < 0)
    if not lost.any():
        return
    table = new.table
    names = [*new.structure.source_columns, *map(str, cells.keys)]
    names += new.structure.encoding.group_columns if new.groups else []
    cause = "The formula or by= gives no value"
    for name in names:
        if name in table and (gaps := lost & table.series(name).isna().to_numpy()).any():
            cause = f"{name!r} is missing"
            lost = gaps
            break
    raise DataError(
        f"{cause} in {table.describe_rows(lost)} of {table.argument}, which has a positive "
        "weight. Fill the gaps, or drop those rows."
    )


def _check_group_labels(new: NewRows) -> None:
    """A label that the fit has not seen is a new group, unless it looks like a mistake."""
    known: dict[str, set[str]] = {}
    for grouping in new.structure.encoding.groupings if new.groups else ():
        for name, keys in zip(grouping.columns, grouping.keys, strict=True):
            known.setdefault(name, set()).update(keys)
    for name, fitted in known.items():
        column = group_labels(new.table, name)
        found = {column.levels[code] for code in np.unique(column.values[new.complete])}
        unseen = sorted(found - fitted)
        absent = sorted(fitted - found)
        by_spelling = {_loosely(label): label for label in absent} if unseen else {}
        for label in unseen:
            if match := by_spelling.get(_loosely(label)):
                raise DataError(
                    f"{name!r} has the value {label!r} in {new.table.argument}, but {match!r} in "
                    "the fit. Spell them alike, or it would be taken for a new group."
                )
        if unseen and absent and len(found) > 1:
            warn(
                f"In {new.table.argument}, {name!r} lacks the fitted groups {listing(absent, 4)}, "
                f"and has {listing(unseen, 4)}, which are taken as new groups. If they are the "
                "same groups under other labels, recode them."
            )


def _loosely(label: str) -> str:
    """Without case, outer spaces or the zeros that pad a code."""
    bare = label.strip().casefold()
    return (bare.lstrip("0") or "0") if bare.isdigit() else bare
