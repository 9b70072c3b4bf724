"""Imputations written out with the cells of the file that they came from."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from logitree.cli.output import is_guarded, show
from logitree.errors import listing, warn
from logitree.imputation.imputations import Imputations
from logitree.io.readers.numbers import without_decimals
from logitree.io.readers.request import Contents


def write_long(
    result: Imputations, contents: Contents, output_format: str, out: Path | None
) -> None:
    """An imputed value that is another row's is written as the file had that one."""
    cells = _json_cells(contents) if output_format == "json" else contents.written
    long = replace(result, data=cells).to_long()
    for place, names in enumerate(_row_names(contents)):
        label = f".row{place + 1 if place else ''}"
        long.insert(2 + place, label, np.tile(names, len(result) + 1), allow_duplicates=True)
    show(long, output_format, out=out, gap=_gap(cells) if output_format == "csv" else "")


def _json_cells(contents: Contents) -> pd.DataFrame:
    """Numbers and booleans as such, except codes whose leading zeros that would lose."""
    cells = contents.written.copy()
    for name, values in contents.values.items():
        if values.dtype.kind in "fiub" and not cells[name].astype(str).str.match(r"0\d").any():
            cells[name] = without_decimals(values)
    return cells


def _row_names(contents: Contents) -> list[np.ndarray]:
    """The columns of row names that say more than `.id` does."""
    rows = len(contents.values)
    countings = [list(map(str, range(first, first + rows))) for first in (0, 1)]
    return [
        names.to_numpy(dtype=object)
        for _, names in contents.row_names.items()
        if list(map(str, names)) not in countings
    ]


def _gap(cells: pd.DataFrame) -> str:
    """NA, which R's read.csv takes for a gap in any column; and warnings of what CSV changes."""
    distinct = {name: column.dropna().unique().tolist() for name, column in cells.items()}
    if guarded := [name for name, found in distinct.items() if any(map(is_guarded, found))]:
        warn(
            f"Cells of {listing(guarded)} that a spreadsheet would run as formulas are written "
            "after an apostrophe. --format json leaves them as they are."
        )
    if clashing := [name for name, found in distinct.items() if "NA" in found]:
        warn(
            f"NA is a category of {listing(clashing)}, so gaps are written as empty cells. In R, "
            'pass na.strings = "" to read.csv.'
        )
    return "" if clashing else "NA"
