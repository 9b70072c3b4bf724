"""Files that know their columns' types: Parquet, Stata, SPSS and R's own."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pandas as pd

from logitree.datasets import frame_from_r
from logitree.errors import listing
from logitree.io.readers.cells import Cells
from logitree.io.readers.request import Request
from logitree.r.bridge.pool import call_r
from logitree.spec.labels import spell


def read_parquet(request: Request) -> pd.DataFrame:
    frame = pd.read_parquet(request.path)
    named = any(name is not None for name in frame.index.names)
    return _as_asked(_selected(frame.reset_index(drop=not named), request), request)


def read_rds(request: Request) -> pd.DataFrame:
    frame = frame_from_r(call_r("read_table", path=str(request.path.resolve())).value)
    return _as_asked(_selected(frame, request), request)


def read_labelled(request: Request) -> pd.DataFrame:
    """Stata or SPSS. Value labels become categories, in the order of their codes."""
    import pyreadstat

    read: Any = (
        pyreadstat.read_dta if request.path.suffix.lower() == ".dta" else pyreadstat.read_sav
    )
    whole, about = read(str(request.path))
    frame = _selected(whole, request)
    for position, name in request.select(whole.columns.tolist()).items():
        column = whole.columns[position]
        if frame[name].dtype.kind == "O":
            # Both programs write missing text as empty text.
            frame[name] = frame[name].mask(frame[name] == "")
        if column in about.variable_value_labels and name not in request.numbers:
            ordered = about.variable_measure.get(column) == "ordinal"
            frame[name] = _with_labels(
                frame[name], about.variable_value_labels[column], ordered, request
            )
    return _as_asked(frame, request)


def _with_labels(
    codes: pd.Series[Any], labels: Mapping[Any, str], ordered: bool, request: Request
) -> Any:
    missing = set(request.missing or ())
    name = codes.name
    codes = codes.mask(
        codes.map(lambda code: spell(code) in missing or labels.get(code) in missing)
    )
    used = sorted(codes.dropna().unique())
    labelled = [f"{spell(code)} = {labels[code]}" for code in used if code in labels]
    if not labelled:
        return codes
    if len(labelled) < len(used) and name not in (*request.text, *request.levels):
        raise request.refusal(
            f"only some values of {name!r} have labels ({listing(labelled, most=4)}). Pass --na "
            f"with any that mean missing, and --number {name} or --text {name} to say what it "
            "holds."
        )
    names = {code: labels.get(code, spell(code)) for code in used}
    return pd.Categorical(codes.map(names), list(dict.fromkeys(names.values())), ordered)


def _selected(frame: pd.DataFrame, request: Request) -> pd.DataFrame:
    names = request.select(frame.columns.tolist())
    chosen = frame.iloc[:, list(names)].set_axis(list(names.values()), axis=1)
    return chosen.set_axis(pd.RangeIndex(1, len(frame) + 1))


def _as_asked(frame: pd.DataFrame, request: Request) -> pd.DataFrame:
    """The file's own types stand, except where the user, or the model, says otherwise."""
    for name in frame.columns.difference(pd.Index(request.verbatim)):
        column = frame[name]
        if request.missing:
            marked = [cell for cell in column.dropna().unique() if spell(cell) in request.missing]
            frame[name] = column = column.mask(column.isin(marked))
            if isinstance(column.dtype, pd.CategoricalDtype):
                frame[name] = column.cat.remove_categories(marked)
        is_factor = isinstance(column.dtype, pd.CategoricalDtype)
        retyped = name in request.text and not is_factor
        if (
            retyped
            or name in request.levels
            or (name in request.numbers and column.dtype.kind == "O")
        ):
            frame[name] = Cells(name, column.astype(object), request).read(None)
    return frame
