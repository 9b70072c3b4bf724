"""The fitted rows with their outcomes, for whatever compares a model with its data."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from logitree.arrays import Floats, Ints
from logitree.data.response import Response
from logitree.data.table import Table
from logitree.inference.fitted import FittedModel
from logitree.model.rows import NewRows


@dataclass(frozen=True)
class Observed:
    """A model, its rows and their outcomes. Arrays cover every row of the table.

    `new.complete` are the fitted rows. `frequencies` count each row's observations, and
    `factors` are its sampling weights, scaled to average one.
    """

    model: FittedModel
    new: NewRows
    response: Response
    frequencies: Floats
    factors: Floats | None

    @classmethod
    def of(cls, model: FittedModel, table: Table | None = None, groups: str = "fitted") -> Observed:
        table = model.training_table() if table is None else table
        response = model.rule.read_response(model.spec, table)
        fitted = response.frequencies > 0
        for grouping in model.structure.encoding.groupings:
            fitted &= grouping.read(table) >= 0
        new = NewRows.read(model.structure, table, groups, among=fitted)
        frequencies = response.frequencies / model.uncertainty.imputations
        return cls(model, new, response, frequencies, response.sampling_factors(new.complete))

    @cached_property
    def weights(self) -> Floats:
        """How much each row counts in the likelihood."""
        return self.frequencies if self.factors is None else self.frequencies * self.factors

    @property
    def imputation(self) -> Ints:
        """For each row, which of a pool's data sets it is from; all zero for any other fit."""
        if self.model.uncertainty.imputations == 1:
            return np.zeros(len(self.new.table), dtype=np.intp)
        return pd.factorize(self.new.table.index.get_level_values(0))[0]

    def among(self, rows: Ints) -> Observed:
        """Only some of the fitted rows."""
        return replace(self, new=replace(self.new, complete=rows))
