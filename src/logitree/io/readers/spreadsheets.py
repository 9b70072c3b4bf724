"""Workbooks: choosing the sheet, and what merged cells and errors stand for."""

from __future__ import annotations

import re
import zipfile
from pathlib import Path
from typing import Any

import pandas as pd

from logitree.errors import listing, suggestion
from logitree.io.readers.grids import Header, read_grid
from logitree.io.readers.request import Contents, Request

# The first and last cells of a merged range, each as a row and a column.
_Range = tuple[tuple[int, int], tuple[int, int]]
_ROWS_SPANNED = re.compile(rb'number-rows-spanned="(?!1")')


def read_spreadsheet(source: Path, request: Request) -> Contents:
    sheets = _load(source, request)
    headers = {name: Header.find(rows, request) for name, (rows, _) in sheets.items()}
    chosen = _choose(headers, request)
    header = headers[chosen]
    names = header.names(request)
    rows, merged = sheets[chosen]
    top = header.position + 1
    for (first, left), (last, right) in merged:
        # A line across the whole table is a heading or a note, and no row's value.
        if first >= top and 0 < right - left < sum(name != "" for name in names) - 1:
            for row in rows[first : last + 1]:
                row[left : right + 1] = row[left : left + 1] * len(row[left : right + 1])
    body = pd.DataFrame(rows[top:], range(top + 1, len(rows) + 1), dtype=object)
    return read_grid(body.mask(body == ""), names, request.matched(names), request.usual.decimal)


def _load(source: Path, request: Request) -> dict[str, tuple[list[list[Any]], list[_Range]]]:
    """Each sheet's cells, with merged ones repeated downwards, and its merged ranges."""
    import python_calamine as calamine

    is_open_document = source.suffix.lower() == ".ods"
    if is_open_document:
        # calamine cannot tell where these are, so all but one of their rows would be gaps.
        with zipfile.ZipFile(source) as archive:
            if _ROWS_SPANNED.search(archive.read("content.xml")):
                raise request.refusal("it has cells merged across rows. Save it as .xlsx.")
    sheets = {}
    with calamine.load_workbook(source) as book:
        names = [s.name for s in book.sheets_metadata if s.typ == calamine.SheetTypeEnum.WorkSheet]
        asked = request.layout.sheet
        if asked is not None and asked not in names:
            raise request.refusal(f"it has no sheet {asked!r}. {suggestion(asked, names)}")
        for name in names if asked is None else [asked]:
            sheet = book.get_sheet_by_name(name, load_merged_cells=not is_open_document)
            cells = sheet.to_python(skip_empty_area=False, preserve_errors=True)
            rows = [
                [
                    cell.value if isinstance(cell, calamine.CellError) else _plain(cell)
                    for cell in row
                ]
                for row in cells
            ]
            merged = [] if is_open_document else sheet.merged_cell_ranges
            for (first, left), (last, _) in merged:
                for row in rows[first + 1 : last + 1]:
                    row[left : left + 1] = rows[first][left : left + 1]
            sheets[name] = rows, merged
    return sheets


def _plain(cell: Any) -> Any:
    if isinstance(cell, bool):
        # Python would take it for the same cell as 0 or 1.
        return str(cell).upper()
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e18 else cell


def _choose(headers: dict[str, Header], request: Request) -> str:
    used = [name for name, header in headers.items() if header.width] or list(headers)[:1]
    if not used:
        raise request.refusal("it is empty.")
    most = max(headers[name].hits for name in used)
    rivals = [name for name in used if headers[name].hits == most]
    if request.usual.sheet in rivals:
        rivals = [request.usual.sheet]
    if rivals[1:]:
        holding = "these columns" if most else "cells in use"
        raise request.refusal(
            f"the sheets {listing(rivals)} all have {holding}. Choose one with --sheet."
        )
    if used[1:]:
        request.remark(
            f"the sheet {rivals[0]!r} is read, out of {listing(used)}. --sheet chooses another."
        )
    return rivals[0]
