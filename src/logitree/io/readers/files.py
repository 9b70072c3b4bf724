"""Choosing a reader by a file's ending."""

from __future__ import annotations

from collections.abc import Callable

import pandas as pd

from logitree.errors import FileError, RuntimeSetupError
from logitree.io.readers.grids import read_delimited, read_spreadsheet
from logitree.io.readers.request import Request
from logitree.io.readers.typed import read_labelled, read_parquet, read_rds

_READERS: dict[str, tuple[str, Callable[[Request], pd.DataFrame]]] = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), ("a spreadsheet", read_spreadsheet)),
    **dict.fromkeys((".parquet", ".pq"), ("Parquet", read_parquet)),
    **dict.fromkeys((".sav", ".zsav"), ("an SPSS file", read_labelled)),
    ".dta": ("a Stata file", read_labelled),
    ".rds": ("an R data frame", read_rds),
}


def read_data(request: Request) -> pd.DataFrame:
    """A DataFrame whose index holds the rows' numbers in the file. Any other ending is text."""
    kind, reader = _READERS.get(request.path.suffix.lower(), ("delimited text", read_delimited))
    given = {
        "--sheet": request.sheet and reader is not read_spreadsheet,
        "--sep": request.separator and reader is not read_delimited,
        "--encoding": request.encoding != Request.encoding and reader is not read_delimited,
        "--decimal": request.decimal and reader not in (read_delimited, read_spreadsheet),
    }
    for option, misplaced in given.items():
        if misplaced:
            raise request.refusal(f"{option} does not apply to {kind}.")
    try:
        return reader(request)
    except FileError:
        raise
    except OSError as error:
        raise request.refusal(f"{error.strerror or error}.") from error
    except Exception as error:
        # Each library has its own errors for a damaged file. Text has no such excuse.
        if reader is read_delimited or isinstance(error, RuntimeSetupError):
            raise
        raise request.refusal(f"it is damaged, or is not {kind} ({error}).") from error
