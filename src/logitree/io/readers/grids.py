"""Delimited text and spreadsheets: finding the table among titles, blank rows and notes."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

import pandas as pd

from logitree.errors import listing, suggestion
from logitree.io.readers.cells import read_cells
from logitree.io.readers.request import Request

_SEPARATORS = ("\t", ";", ",", "|")
_ROWS_TO_SEARCH = 100
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
Grid = Sequence[Sequence[Any]]


def _filled(row: Sequence[Any]) -> int:
    return sum(bool(str(cell).strip()) for cell in row)


def _header(rows: Grid, request: Request) -> tuple[tuple[int, int], int]:
    """The row with the most wanted names, or else the most cells: its score, and its position."""
    scores = [(request.hits(row), _filled(row)) for row in rows[:_ROWS_TO_SEARCH]] or [(0, 0)]
    return max(scores), scores.index(max(scores))


def read_delimited(request: Request) -> pd.DataFrame:
    try:
        text = request.path.read_text(encoding=request.encoding)
    except UnicodeError:
        raise request.refusal(
            f"it is not {request.encoding.removesuffix('-sig').upper()} text. Save it as CSV "
            "UTF-8, or name its encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from None
    except LookupError:
        raise request.refusal(f"there is no encoding called {request.encoding!r}.") from None
    try:
        separator, position, header, lines_before = _find_layout(text, request)
        names = request.select(header)
        # Only beside a comma or a tab is 1.234 sure not to be a thousand and more.
        points = separator in ",\t" and request.decimal != ","
        as_text = (*request.text, *request.levels, *request.verbatim)
        body = text.split("\n", lines_before)[lines_before:] or [""]
        frame = pd.read_csv(
            io.StringIO(separator.join(map(str, range(len(header) + 1))) + "\n" + body[0]),
            sep=separator,
            dtype={str(i): str for i, name in names.items() if name in as_text or not points},
            keep_default_na=False,
            na_values=[""],
            skip_blank_lines=False,
            skipinitialspace=True,
            low_memory=False,
        )
    except (csv.Error, pd.errors.ParserError) as error:
        raise request.refusal(
            f"its rows do not line up under the header ({str(error).strip()})."
        ) from None
    if not isinstance(frame.index, pd.RangeIndex) or frame.iloc[:, -1].notna().any():
        row = position + 2 + int(frame.iloc[:, -1].notna().argmax())
        raise request.refusal(
            f"row {row} has more cells than the header. Put quotes around any cell that holds "
            f"{separator!r}."
        )
    frame.index += position + 2
    return _table(
        frame, header, names, request, "." if points and not _has_comma_numbers(frame) else None
    )


def _has_comma_numbers(frame: pd.DataFrame) -> bool:
    texts = (
        frame[name].dropna().head(1000).astype(str)
        for name in frame
        if frame[name].dtype.kind == "O"
    )
    return any(each.str.fullmatch(r"-?\d+,\d{3}").any() for each in texts)


def _find_layout(text: str, request: Request) -> tuple[str, int, list[str], int]:
    """The separator; and the header's position, its cells and the lines up to its end."""
    layouts = []
    for separator in request.separator or _SEPARATORS:
        reader = csv.reader(
            io.StringIO(text[:2_000_000]), delimiter=separator, skipinitialspace=True
        )
        rows = []
        ends = []
        for row in islice(reader, _ROWS_TO_SEARCH):
            rows.append(row)
            ends.append(reader.line_num)
        score, position = _header(rows, request)
        if score[1]:
            layouts.append((score, (separator, position, rows[position], ends[position])))
    if not layouts:
        raise request.refusal("it is empty.")
    return max(layouts, key=lambda layout: layout[0])[1]


def read_spreadsheet(request: Request) -> pd.DataFrame:
    sheets = pd.read_excel(
        request.path, None, header=None, dtype=object, na_filter=False, engine="calamine"
    )
    if request.sheet is not None:
        if request.sheet not in sheets:
            raise request.refusal(
                f"it has no sheet {request.sheet!r}. {suggestion(request.sheet, sheets)}"
            )
        sheets = {request.sheet: sheets[request.sheet]}
    headers = {
        name: _header(sheet.head(_ROWS_TO_SEARCH).to_numpy().tolist(), request)
        for name, sheet in sheets.items()
    }
    best = max(headers, key=headers.__getitem__)
    (hits, filled), position = headers[best]
    rivals = [name for name, ((found, _), _) in headers.items() if found == hits]
    if not filled:
        raise request.refusal("it is empty.")
    if hits and rivals[1:]:
        raise request.refusal(
            f"the sheets {listing(rivals)} all have these columns. Choose one with --sheet."
        )
    header = sheets[best].iloc[position].tolist()
    frame = sheets[best].iloc[position + 1 :]
    frame = frame.mask(frame == "").set_axis(frame.index + 1)
    return _table(frame, header, request.select(header), request, None)


def _table(
    frame: pd.DataFrame,
    header: Sequence[Any],
    names: dict[int, str],
    request: Request,
    usual_mark: str | None,
) -> pd.DataFrame:
    """The wanted columns of the rows under a header, whose index is the file's row numbers."""
    words = [name for name in frame if frame[name].dtype.kind == "O"]
    filled = frame.notna()
    for name in words:
        filled[name] &= ~frame[name].isin(
            [c for c in frame[name].dropna().unique() if not str(c).strip()]
        )
    frame = frame[filled.any(axis=1)]
    if not len(frame):
        raise request.refusal("it has a header but no rows.")
    last = frame.iloc[-1].dropna()
    text = str(last.iloc[0]).strip()
    column = frame[last.index[0]]
    # Elsewhere a row that is all but empty is dropped; an imputation would fill it in.
    lone = request.everything and len(last) == 1 < frame.shape[1] and column.duplicated().any()
    if (_TOTAL.fullmatch(text) or (lone and column.dtype.kind == "O")) and (
        column == last.iloc[0]
    ).sum() == 1:
        kind = "total" if _TOTAL.fullmatch(text) else "footnote"
        raise request.refusal(
            f"row {frame.index[-1]} looks like a {kind}, not an observation. Delete it."
        )
    frame = frame.iloc[:, list(names)].set_axis(list(names.values()), axis=1)
    repeated = frame.isin({name: [header[i]] for i, name in names.items()}).all(axis=1)
    if len(names) > 1 and repeated.any():
        raise request.refusal(f"row {repeated.idxmax()} repeats the header. Delete it.")
    return read_cells(frame, request, usual_mark)
