"""Choosing a reader by a file's ending."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from logitree.errors import FileError, RuntimeSetupError
from logitree.io.readers.compressed import unpacked
from logitree.io.readers.delimited import read_delimited
from logitree.io.readers.request import Contents, Request
from logitree.io.readers.spreadsheets import read_spreadsheet
from logitree.io.readers.typed import read_labelled, read_parquet, read_rds


@dataclass(frozen=True)
class _Format:
    """A kind of file, its reader, and the parts of a `Layout` that apply to it."""

    name: str
    read: Callable[[Path, Request], Contents]
    layout: tuple[str, ...] = ()


_TEXT = _Format("delimited text", read_delimited, ("separator", "decimal", "encoding", "header"))
_SPREADSHEET = _Format("a spreadsheet", read_spreadsheet, ("sheet", "decimal", "header"))
_FORMATS = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), _SPREADSHEET),
    **dict.fromkeys((".parquet", ".pq"), _Format("Parquet", read_parquet)),
    **dict.fromkeys((".sav", ".zsav"), _Format("an SPSS file", read_labelled, ("encoding",))),
    ".dta": _Format("a Stata file", read_labelled, ("encoding",)),
    ".rds": _Format("an R data frame", read_rds, ("encoding",)),
}


def read_data(request: Request) -> pd.DataFrame:
    """A DataFrame whose index holds the rows' numbers in the file."""
    return read_contents(request).values


def read_contents(request: Request) -> Contents:
    with unpacked(request) as source:
        kind = _FORMATS.get(source.suffix.lower(), _TEXT)
        for part, given in vars(request.layout).items():
            if given is not None and part not in kind.layout:
                option = "sep" if part == "separator" else part
                raise request.refusal(f"--{option} does not apply to {kind.name}.")
        try:
            return kind.read(source, request)
        except (FileError, RuntimeSetupError, Warning):
            raise
        except OSError as error:
            raise request.refusal(f"{error.strerror or error}.") from error
        except Exception as error:
            # Each library has its own errors for a damaged file. Text has no such excuse.
            if kind is _TEXT:
                raise
            raise request.refusal(f"it is damaged, or is not {kind.name} ({error}).") from error
