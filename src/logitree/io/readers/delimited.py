"""Delimited text, such as CSV."""

from __future__ import annotations

import csv
import io
import math
import re
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

import pandas as pd

from logitree.io.readers.grids import Header, read_grid, rows_to_search
from logitree.io.readers.request import Contents, Request

_LINE = re.compile(r".*\n|.+")
_SEPARATORS = "\t;,|"
_BYTES_TO_SEARCH = 2_000_000
_LARGE_FROM_BYTES = 500_000


@dataclass(frozen=True)
class _Start:
    """The top of a file under one separator. `lines` counts those up to the header's end."""

    separator: str
    header: Header
    lines: int


def read_delimited(source: Path, request: Request) -> Contents:
    data = _as_utf8(source, request)
    top = data[:_BYTES_TO_SEARCH].decode(errors="ignore")
    try:
        start = _find_start(top, request)
        above = "".join(line[0] for line in islice(_LINE.finditer(top), start.lines))
        header = start.header.names(request)
        if _has_row_names(start, top[len(above) :]):
            header = ["", *header]
        request = request.matched(header)
        mark = request.layout.decimal or request.usual.decimal
        # Only beside a comma or a tab is 1.234 unlikely to be a thousand and more.
        has_points = start.separator in ",\t " and mark != ","
        as_text = [
            str(place)
            for place, name in request.places.items()
            if not has_points or request.is_text(name) or name in request.verbatim
        ]
        if request.copying:
            as_text = list(map(str, range(len(header) + 1)))
        read = partial(_read_rows, data, len(above.encode()), start.separator, len(header))
        frame = read(as_text)
        wanted = frame[list(map(str, request.places))]
        floats = [name for name, dtype in wanted.dtypes.items() if dtype.kind == "f"]
        if mark is None and floats and _has_comma_numbers(wanted, r"\d+"):
            # The file may have decimal commas after all, which only the cells' spelling can show.
            frame = read([*as_text, *map(str, floats)])
    except (csv.Error, pd.errors.ParserError) as error:
        raise request.refusal(
            f"its rows do not line up under the header ({str(error).strip()})."
        ) from None
    first_row = start.header.position + 2
    if not frame.index.equals(pd.RangeIndex(len(frame))) or frame.iloc[:, -1].notna().any():
        raise request.refusal(
            f"row {first_row + int(frame.iloc[:, -1].notna().argmax())} has more cells than the "
            f"header. Put quotes around any cell that holds {start.separator!r}; or, if each row "
            "starts with its name, start the header with that separator."
        )
    frame = frame.set_axis(pd.RangeIndex(first_row, first_row + len(frame)))
    if mark is None and has_points and not _has_comma_numbers(frame, r"\d{3}"):
        mark = "."
    return read_grid(frame, header, request, mark)


def _read_rows(
    data: bytes, start: int, separator: str, width: int, as_text: list[str]
) -> pd.DataFrame:
    """Those from byte `start`, with a column past the header's `width` for any row's extra cell."""
    if len(data) - start >= _LARGE_FROM_BYTES:
        from logitree.io.readers.plain_text import read_regular_rows

        if (regular := read_regular_rows(data, start, separator, width, as_text)) is not None:
            return regular.assign(**{str(width): math.nan})
    numbered = separator.join(map(str, range(width + 1)))
    return pd.read_csv(
        io.BytesIO(f"{numbered}\n".encode() + data[start:]),
        sep=separator,
        dtype=dict.fromkeys(as_text, str),
        dtype_backend="numpy_nullable",
        keep_default_na=False,
        na_values=[""],
        skip_blank_lines=False,
        skipinitialspace=True,
        low_memory=False,
    )


def _as_utf8(source: Path, request: Request) -> bytes:
    """The file's text, with plain line endings."""
    data = source.read_bytes()
    given = request.layout.encoding
    if not given and data.isascii() and b"\r" not in data and b"\0" not in data:
        return data
    encodings = [given] if given else ["utf-8", *filter(None, [request.usual.encoding])]
    for encoding in encodings:
        try:
            text = io.TextIOWrapper(io.BytesIO(data), encoding).read()
            recoded = text.removeprefix("\ufeff").encode()
        except UnicodeError:
            continue
        except LookupError:
            raise request.refusal(f"there is no encoding called {encoding!r}.") from None
        # pandas would end a cell at a NUL, of which UTF-16 is full.
        if "\0" not in text.rstrip("\0"):
            return recoded
    raise request.refusal(
        f"it is not {encodings[0].upper()} text. Save it as CSV UTF-8, or name its encoding, as "
        "in --encoding cp1252 or --encoding utf-16."
    )


def _find_start(top: str, request: Request) -> _Start:
    # R's write.table puts spaces between quoted names.
    by_spaces = " " if '" "' in top.partition("\n")[0] else ""
    usual = request.usual.separator or ""
    starts = [
        _start_with(separator, top, request)
        for separator in request.layout.separator or usual + _SEPARATORS + by_spaces
    ]
    return max(starts, key=lambda start: (start.header.hits, start.header.width))


def _start_with(separator: str, text: str, request: Request) -> _Start:
    reader = csv.reader(
        (line[0] for line in _LINE.finditer(text)), delimiter=separator, skipinitialspace=True
    )
    rows = []
    ends = []
    for row in islice(reader, rows_to_search(request)):
        rows.append(row)
        ends.append(reader.line_num)
    header = Header.find(rows, request)
    if not (header.hits or request.layout.header) and header.position and len(rows[0]) > 1:
        # Above rows that have names, R's quoted header is the narrowest row of all.
        at_top = _Start(separator, replace(header, position=0), ends[0])
        if text.startswith('"') and _has_row_names(at_top, text.partition("\n")[2]):
            return at_top
    return _Start(separator, header, ends[header.position] if header.width else 0)


def _has_row_names(start: _Start, body: str) -> bool:
    """Whether each row starts with a name that has no cell in the header, as R writes them."""
    header, *below = start.header.rows[start.header.position :]
    rows = [row for row in below if row]
    return (
        # Between commas, an unquoted decimal comma makes the same shape.
        (body.startswith('"') or start.separator != ",")
        and all(len(row) == len(header) + 1 for row in rows)
        and any(row[-1] for row in rows)
        and len({row[0] for row in rows}) == len(rows)
    )


def _has_comma_numbers(frame: pd.DataFrame, decimals: str) -> bool:
    """Whether some cell is a number with digits of the pattern `decimals` after a comma."""
    texts = (
        frame[name].dropna().head(1000).astype(str)
        for name in frame
        if frame[name].dtype.kind == "O"
    )
    return any(each.str.fullmatch(rf"-?\d+,{decimals}").any() for each in texts)
