"""Finding other rows among the fitted ones, to give them what the fit was given as arrays."""

from __future__ import annotations

import numpy as np
import pandas as pd

from logitree.arrays import Ints
from logitree.data.table import Table, is_attached
from logitree.inference.fitted import FittedModel


def adopt_arrays(model: FittedModel, table: Table, training: Table) -> None:
    """Add the fit's arrays, such as weights, to `table`, if its rows are surely training rows."""
    names = [name for name in model.spec.columns if is_attached(name) and name not in table]
    if names and (places := _places(model, table, training)) is not None:
        for name in names:
            table.put(name, pd.Series(training.series(name).array.take(places), table.index))


def _places(model: FittedModel, table: Table, training: Table) -> Ints | None:
    """Each row's position in `training`.

    Labels alone prove nothing, since any frame may be numbered from zero. The values must agree
    too, apart from predictors that have been set to one value throughout.
    """
    fitted = [name for name in model.account.columns if not is_attached(name)]
    if table.index.equals(training.index):
        places = np.arange(len(table))
    elif (
        training.index.is_unique
        and table.index.nlevels == training.index.nlevels
        # A few rows of predictors could agree by chance.
        and all(name in table for name in fitted)
    ):
        places = training.index.get_indexer(table.index)
    else:
        return None
    if (places < 0).any():
        return None
    structure = model.structure
    predictors = {*structure.source_columns, *structure.encoding.group_columns}
    shared = set(table.distinct_names) & set(training.distinct_names)
    changed = {
        name
        for name in shared
        if not table.series(name).array.equals(training.series(name).array.take(places))
    }
    if any(name not in predictors or table.series(name).nunique() > 1 for name in changed):
        return None
    if changed and not any(table.series(name).nunique() > 1 for name in shared & set(fitted)):
        return None
    return places if shared else None
