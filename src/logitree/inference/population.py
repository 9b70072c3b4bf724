"""The rows that an average is over, their weights, and the cells that they fall into."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from logitree.arrays import Bools, Floats
from logitree.data.response import frequency_weights
from logitree.data.table import Table, is_attached
from logitree.errors import DataError
from logitree.inference.cells import Cells
from logitree.inference.fitted import FittedModel
from logitree.inference.matching import adopt_arrays
from logitree.inference.named_groups import check_rows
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
    def of(
        cls,
        model: FittedModel,
        table: Table,
        groups: str,
        by: Any,
        weights: Any,
        training: Table | None = None,
    ) -> Population:
        """Other rows. With `weights` they are a census, which must have no gaps.

        `training` are the rows of the fit, in case it was saved without them.
        """
        if training is not None or model.has_rows:
            adopt_arrays(model, table, model.training_table() if training is None else training)
        if weights is None:
            amounts = _weights_as_fitted(model, table)
        else:
            amounts = _read_weights(table, weights, np.ones(len(table), dtype=bool))
        new = NewRows.read(model.structure, table, groups, amounts > 0)
        check_rows(new)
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
    for given in filter(None, (spec.weights, spec.sampling_weights)):
        if is_attached(given) and given not in table and len(table) > 1:
            raise DataError(
                f"The fit's {given[1:-1]} were given as an array, which cannot be matched to the "
                f"rows of {table.argument}. Pass weights=, as a column's name or a value for each "
                "row; ones count the rows alike."
            )
    held: dict[str, Any] = {
        option: name if (name := getattr(spec, option)) and name in table else None
        for option in ("weights", "sampling_weights")
    }
    spec = replace(spec.without_design(), **held, available=None)
    counts = spec.terms.outcome_columns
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
