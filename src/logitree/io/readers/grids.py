"""A grid of typed-in cells: finding the table among titles, blank rows and notes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from logitree.io.readers.cells import read_cells
from logitree.io.readers.missing import MissingCodes
from logitree.io.readers.numbers import as_number
from logitree.io.readers.request import Contents, Request

_ROWS_TO_SEARCH = 100
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
Grid = Sequence[Sequence[Any]]


def _filled(row: Sequence[Any]) -> list[int]:
    """The positions of a row's cells that hold something."""
    return [place for place, cell in enumerate(row) if str(cell).strip()]


def _width(row: Sequence[Any]) -> int:
    """How many columns a row would name. Those before its first name hold the rows' names."""
    filled = _filled(row)
    return len(filled) + min(filled[0], len(filled)) if filled else 0


def rows_to_search(request: Request) -> int:
    return _ROWS_TO_SEARCH + (request.layout.header or 0)


@dataclass(frozen=True)
class Header:
    """The row of a grid that names the columns: the one with most wanted names, or the widest."""

    rows: Grid
    position: int
    hits: int
    width: int

    @classmethod
    def find(cls, rows: Grid, request: Request) -> Header:
        rows = rows[: rows_to_search(request)]
        scores = [(request.hits(row), _width(row)) for row in rows] or [(0, 0)]
        position = scores.index(max(scores))
        if request.layout.header is not None:
            position = request.layout.header - 1
        return cls(rows, position, *(scores[position] if position < len(scores) else (0, 0)))

    def names(self, request: Request) -> list[Any]:
        """Its cells, unless it may as well be a row of data."""
        if not self.width:
            given = request.layout.header
            raise request.refusal(f"its row {given} is empty." if given else "it is empty.")
        cells = list(self.rows[self.position])
        if self.hits or request.layout.header or not request.everything:
            return cells
        row = self.position + 1
        if self.position and len(_filled(self.rows[self.position - 1])) > max(self.width / 2, 1):
            raise request.refusal(
                f"either row {row - 1} or row {row} could name the columns. Pass --header with "
                "the number of the one that does."
            )
        if any(isinstance(as_number(cell, mark), float) for cell in cells for mark in ".,") or all(
            as_number(cells[place], ".") is not None for place in _filled(cells)
        ):
            raise request.refusal(
                f"row {row} holds numbers where the columns' names should be. Add a row of "
                f"names, or pass --header {row} if these are the names."
            )
        return cells


def read_grid(
    body: pd.DataFrame, header: Sequence[Any], request: Request, usual_mark: str | None
) -> Contents:
    """The table under a header. `body` is indexed by the file's row numbers."""
    filled = body.notna()
    for name in body:
        if body[name].dtype.kind == "O":
            blanks = [cell for cell in body[name].dropna().unique() if not str(cell).strip()]
            filled[name] &= ~body[name].isin(blanks)
    has_cells = filled.any(axis=1)
    body = body if has_cells.all() else body[has_cells]
    if not len(body):
        raise request.refusal("it has a header but no rows.")
    _refuse_a_closing_line(body, request)
    frame = request.selected(body)
    _refuse_a_repeated_header(frame, header, request)
    named = _filled(header)
    nameless = [i for i, used in enumerate(filled.any()) if used and i not in named]
    for place in nameless:
        if request.everything and place > named[0]:
            request.remark(f"column {place + 1} has no name, so it is left out.")
    missing = MissingCodes(request)
    values, written = read_cells(frame, missing, usual_mark)
    missing.report_unmatched()
    return Contents(values, written, body.iloc[:, [i for i in nameless if i < named[0]]])


def _refuse_a_repeated_header(frame: pd.DataFrame, header: Sequence[Any], request: Request) -> None:
    if len(request.places) < 2:
        return
    for place, name in request.places.items():
        if isinstance(header[place], str) and frame[name].dtype.kind in "fiu":
            return
        frame = frame[frame[name].isin([header[place]])]
    if len(frame):
        raise request.refusal(f"row {frame.index[0]} repeats the header. Delete it.")


def _refuse_a_closing_line(body: pd.DataFrame, request: Request) -> None:
    last = body.iloc[-1].dropna()
    column = body[last.index[0]]
    if (column == last.iloc[0]).sum() > 1:
        return
    cell = last.iloc[0]
    if not isinstance(cell, str) or any(as_number(cell, mark) is not None for mark in ".,"):
        return
    row = body.index[-1]
    is_lone = len(last) == 1 < body.shape[1]
    if _TOTAL.fullmatch(cell.strip()):
        raise request.refusal(f"row {row} looks like a total, not an observation. Delete it.")
    # A fit drops a row that is all but empty, but an imputation would fill it in.
    if is_lone and request.everything and column.duplicated().any():
        raise request.refusal(f"row {row} looks like a footnote, not an observation. Delete it.")
    if is_lone and request.predicting:
        request.remark(f"row {row} holds only {cell!r}, and may be a footnote. It counts as a row.")
