"""A large text file is read by other means than a small one, and must come out the same."""

import warnings

import pandas as pd
import pytest

from logitree.errors import FileError
from logitree.io.readers import cells, delimited, plain_text
from logitree.io.readers.files import read_data
from logitree.io.readers.request import Request

ODD_CELLS = [
    *("", "NA", "nan", "NaN", ".", "inf", "-Inf", "1e400", "1e3", "+5", "-0", "007", "5.", ".5"),
    *(
        "0x1A",
        "1_000",
        "1d3",
        " 5",
        "5 ",
        "5\t",
        '"5"',
        '""',
        '"1,5"',
        '"1,234"',
        "5%",
        "five",
        "é",
    ),
    *("TRUE", "2024-01-31", "9007199254740993", "123456789012345678901234", '"a\nb"', 'a"b'),
    *('"open', "1,2", "x"),
]
ODD_LINES = ["", ",,", "y,x,n", "a,1", "Total,1,2", "NA,NA,NA", "a footnote", " a,1,2"]
LINES = [f"{'ab'[row % 2]},{row / 8},{row % 5}" for row in range(120)]


def read(path, **options):
    with warnings.catch_warnings(record=True, action="always") as said:
        try:
            frame = read_data(Request(path=path, wanted=["y"], everything=True, **options))
        except FileError as error:
            return None, str(error)
    return frame, [str(each.message) for each in said]


def assert_read_alike(path, monkeypatch, **options):
    small, said = read(path, **options)
    monkeypatch.setattr(delimited, "_LARGE_FROM_BYTES", 1)
    monkeypatch.setattr(plain_text, "_FIRST_BYTES", 100)
    monkeypatch.setattr(cells, "_LONG_FROM_ROWS", 1)
    large, said_of_large = read(path, **options)
    assert said_of_large == said
    if small is not None:
        # Whole numbers may be held as integers or as doubles.
        pd.testing.assert_frame_equal(large, small, check_dtype=False, check_exact=True)
        assert [d.kind in "fiu" for d in large.dtypes] == [d.kind in "fiu" for d in small.dtypes]


@pytest.mark.parametrize("line", [*(f"a,{c},1" for c in ODD_CELLS), *ODD_LINES])
def test_an_odd_line_is_read_alike(line, tmp_path, monkeypatch):
    (path := tmp_path / "rows.csv").write_text("\n".join(["y,x,n", *LINES, line, ""]), "utf-8")
    assert_read_alike(path, monkeypatch)


@pytest.mark.parametrize("cell", ODD_CELLS)
def test_an_odd_cell_among_integers_is_read_alike(cell, tmp_path, monkeypatch):
    lines = ["Título", "y,x,n", *LINES[:110], f"a,1,{cell}", *LINES[110:]]
    (path := tmp_path / "rows.csv").write_bytes("\r\n".join(lines).encode())
    assert_read_alike(path, monkeypatch)


@pytest.mark.parametrize(
    "options", [{"text": ["n"]}, {"missing": [("", "4"), ("x", "0.125")]}, {"copying": True}]
)
def test_options_apply_alike(options, tmp_path, monkeypatch):
    (path := tmp_path / "rows.csv").write_text("\n".join(["y,x,n", *LINES, "a,NA,"]))
    assert_read_alike(path, monkeypatch, **options)


def test_regular_rows_are_read_by_arrow():
    frame = plain_text.read_regular_rows(b'y,x\n"a b",0.5\nc,\n', 4, ",", 2, ())
    assert frame.astype(object).fillna("gap").to_numpy().tolist() == [["a b", 0.5], ["c", "gap"]]
