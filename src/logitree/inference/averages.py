"""Averages of predictions over a population, their differences, and draws of them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse as sp

from logitree.arrays import Floats, Ints
from logitree.errors import LimitError, SpecError, listing, suggestion
from logitree.inference.average_intervals import interval_table
from logitree.inference.averager import Averager
from logitree.inference.cells import Cells
from logitree.inference.fitted import FittedModel
from logitree.inference.population import Population
from logitree.inference.quantities import Quantities
from logitree.inference.simulate import UnknownGroups
from logitree.inference.uncertainty import critical_value
from logitree.limits import MAX_DRAWN_VALUES, MAX_PAIRED_CELLS
from logitree.model.rows import NewRows
from logitree.model.rules.base import Context
from logitree.model.structure import Rows
from logitree.spec.labels import spell


def average(
    model: FittedModel, population: Population, quantities: Quantities, versus: Any, level: float
) -> pd.DataFrame:
    critical_value(level)
    cells = population.cells
    pairs = None if versus is None else _pairs(cells.keys, versus)
    averages = Averager(model, population.new, population.weights, cells, quantities)({})
    if pairs is None:
        keys = {"category": quantities.labels * len(cells)}
        bounds = np.tile(quantities.bounds, (len(cells), 1))
        return cells.labelled(interval_table(model, averages, keys, level, bounds))
    compared, references = pairs
    if model.sampled:
        model.sampled.require_room(len(compared) * len(quantities))
    each = sp.eye_array(len(cells), format="csr")
    differences = sp.kron(each[compared] - each[references], sp.eye_array(len(quantities)), "csr")
    table = interval_table(
        model,
        averages.combined(differences),
        {
            "versus": cell_names(cells.keys).array[references.repeat(len(quantities))],
            "category": quantities.labels * len(compared),
        },
        level,
    )
    return Cells(cells.keys.iloc[compared].reset_index(drop=True), cells.codes).labelled(table)


def cell_names(keys: pd.DataFrame) -> pd.Series[Any]:
    """Each cell's value of its one column, or its several values as text."""
    if keys.shape[1] == 1:
        return keys.iloc[:, 0]
    return pd.Series([", ".join(key) for key in _spelt(keys)], keys.index)


def _spelt(keys: pd.DataFrame) -> list[tuple[str, ...]]:
    return [tuple(map(spell, key)) for key in keys.itertuples(index=False)]


def _pairs(keys: pd.DataFrame, versus: Any) -> tuple[Ints, Ints]:
    """The cells to compare, and the cell to subtract from each."""
    names = list(map(str, keys))
    if not names:
        raise SpecError("versus= compares the cells of by=, so it needs by= too.")
    if len(keys) < 2:
        raise SpecError(f"versus= needs two cells or more, but by= gives only {_spelt(keys)[0]}.")
    if isinstance(versus, str) and versus == "pairs":
        if len(keys) > MAX_PAIRED_CELLS:
            raise LimitError(
                f"versus='pairs' takes at most {MAX_PAIRED_CELLS} cells; there are {len(keys):,}. "
                "Name one cell to compare with, or use predict_draws()."
            )
        earlier, later = np.triu_indices(len(keys), 1)
        return later, earlier
    reference = _reference(keys, versus)
    cells = _spelt(keys)
    places = {cell: place for place, cell in enumerate(cells)}
    references = np.empty(len(cells), dtype=np.intp)
    for place, cell in enumerate(cells):
        wanted = tuple(reference.get(name, part) for name, part in zip(names, cell, strict=True))
        if wanted not in places:
            missing = ", ".join(f"{n} = {part}" for n, part in zip(names, wanted, strict=True))
            raise SpecError(f"versus= needs the cell {missing}, which has no rows or no weight.")
        references[place] = places[wanted]
    compared = np.flatnonzero(references != np.arange(len(cells)))
    if not len(compared):
        raise SpecError(f"versus={versus!r} holds for every cell, so there is nothing to compare.")
    return compared, references[compared]


def _reference(keys: pd.DataFrame, versus: Any) -> dict[str, str]:
    """The values that `versus` gives to some of the columns of `by`."""
    names = list(map(str, keys))
    if not isinstance(versus, Mapping):
        values = list(versus) if isinstance(versus, list | tuple) else [versus]
        if len(values) != len(names):
            raise SpecError(
                f"versus= needs a value for each of {listing(names)}, or a dict of some of them, "
                f"or 'pairs'; got {versus!r}."
            )
        versus = dict(zip(names, values, strict=True))
    for name, value in versus.items():
        if name not in names:
            raise SpecError(
                f"versus= names {name!r}, which is not in by=. {suggestion(name, names)}"
            )
        known = [spell(label) for label in keys[name].unique()]
        if spell(value) not in known:
            raise SpecError(
                f"versus= names no cell: {name!r} is never {value!r}. {suggestion(value, known)}"
            )
    return {name: spell(value) for name, value in versus.items()}


class _Drawn:
    """Predictions under `count` draws of the parameters and of any new groups' effects."""

    def __init__(
        self, model: FittedModel, new: NewRows, lines: int, count: int, rng: np.random.Generator
    ) -> None:
        values = count * max(lines * len(model.rule.outputs), model.structure.size)
        if values > MAX_DRAWN_VALUES:
            raise LimitError(
                f"That would take {values:,} values; the limit is {MAX_DRAWN_VALUES:,}. Ask for "
                "fewer draws, or for averages with by=."
            )
        self.structure = model.structure
        self.params = model.draw_params(count, rng)
        self.rng = rng
        self.unknown = UnknownGroups(new, self.params, rng)
        self.cost = count * (len(model.structure.predictors) + 1)
        self.is_population = new.groups_mode == "average"

    def __call__(self, rows: Rows) -> Floats:
        """Outputs by draws by rows."""
        if self.is_population:
            return np.stack([self.structure.predict(rows, each) for each in self.params.T], axis=1)
        eta = self.unknown.eta(rows, self.rng)
        return self.structure.rule.predict(eta, Context(rows.available).for_draws())


def row_draws(
    model: FittedModel, new: NewRows, count: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Draws by (row, category)."""
    drawn = _Drawn(model, new, len(new.table), count, rng)
    outputs = len(model.rule.outputs)
    # In the table's own order, so that it need not be copied.
    values = np.full((count, len(new.table), outputs), np.nan).transpose(2, 0, 1)

    def store(positions: Ints) -> None:
        values[..., positions] = drawn(new.encode(positions))

    new.map(store, max(drawn.cost, outputs * count))
    return _draws_table(model, values, pd.DataFrame({"row": new.table.index.to_flat_index()}))


def cell_draws(
    model: FittedModel, population: Population, count: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Draws by (each column of `by`, category)."""
    cells = population.cells
    drawn = _Drawn(model, population.new, len(cells), count, rng)
    averager = Averager(model, population.new, population.weights, cells)
    new = averager.rows
    shares = averager.shares

    def block(positions: Ints) -> tuple[Ints, Floats]:
        present, starts = np.unique(cells.codes[positions], return_index=True)
        weighted = drawn(new.encode(positions)) * shares[positions]
        return present, np.add.reduceat(weighted, starts, axis=2)

    values = np.zeros((len(model.rule.outputs), count, len(cells)))
    for present, sums in new.map(block, drawn.cost):
        values[..., present] += sums
    return _draws_table(model, values, cells.keys)


def _draws_table(model: FittedModel, values: Floats, keys: pd.DataFrame) -> pd.DataFrame:
    """From outputs by draws by the rows of `keys`."""
    outputs = model.rule.outputs
    columns = pd.Index(outputs, name="category")
    if keys.shape[1]:
        categories = pd.DataFrame(
            {"category": outputs[np.tile(np.arange(len(outputs)), len(keys))]}
        )
        labels = Cells(keys, np.arange(0)).labelled(categories)
        # Levels in the order of the columns keep pandas from warning about an unsorted index.
        codes, levels = zip(*(pd.factorize(labels[name]) for name in labels), strict=True)
        columns = pd.MultiIndex(levels, codes, names=list(labels), verify_integrity=False)
    table = values.transpose(1, 2, 0).reshape(values.shape[1], -1)
    return pd.DataFrame(table, pd.RangeIndex(len(table), name="draw"), columns, copy=False)
