"""Functions that make factors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, product

import numpy as np

from logitree.arrays import Floats
from logitree.errors import DataError, FormulaError, LimitError, suggestion
from logitree.formula.vectors import (
    MISSING_LEVEL,
    Vector,
    as_factor,
    as_text,
    flag,
    numbers,
    one_column,
    recoded,
    relabelled,
    setting,
    single_number,
    single_text,
    used_labels,
)
from logitree.limits import MAX_TERMS

# Most combinations of levels may never occur, so there can be more of them than of columns.
MAX_COMBINATIONS = 200 * MAX_TERMS
_MOST_DIGITS_IN_A_BREAK = 12


def factor(
    x: Vector,
    levels: Vector | None = None,
    labels: Vector | None = None,
    exclude: Vector | None = None,
    ordered: Vector | None = None,
) -> Vector:
    is_ordered = flag(ordered, "ordered", x.ordered)
    if levels is not None and {x.kind, levels.kind} == {"integer", "number"}:
        # Otherwise 100000 would be spelt in two ways.
        x = replace(x, kind=levels.kind) if x.kind == "integer" else x
        levels = replace(levels, kind="number")
    x = as_factor(x)
    wanted: list[str | None]
    if levels is None:
        wanted = [*used_labels(x), *[None] * bool(x.missing().any())]
    else:
        wanted = setting(levels, "levels").texts()
    left_out = {None} if exclude is None else {*setting(exclude, "exclude").texts()}
    kept = [MISSING_LEVEL if level is None else level for level in wanted if level not in left_out]
    if len({*kept}) < len(kept):
        raise FormulaError("one of its levels is listed twice.")
    if None in wanted and None not in left_out:
        codes = np.where(x.missing(), len(x.labels), x.values)
        x = relabelled(replace(x, values=codes), [*x.labels, MISSING_LEVEL])
    x = replace(recoded(x, kept), ordered=is_ordered)
    if labels is None:
        return x
    names = setting(labels, "labels").texts()
    if len(names) == 1 and len(kept) != 1:
        names = [f"{names[0]}{place + 1}" for place in range(len(kept))]
    return _named_levels(x, names)


def _named_levels(x: Vector, names: Sequence[str | None]) -> Vector:
    if len(names) != len(x.labels):
        raise FormulaError(f"it has {len(names)} labels for {len(x.labels)} levels.")
    return relabelled(x, names)


def ordered_factor(
    x: Vector,
    levels: Vector | None = None,
    labels: Vector | None = None,
    exclude: Vector | None = None,
) -> Vector:
    return replace(factor(x, levels, labels, exclude), ordered=True)


def as_ordered(x: Vector) -> Vector:
    return x if x.ordered else ordered_factor(x)


def known_levels(x: Vector, levels: Vector) -> Vector:
    """Frozen code's factor(x, levels), in which a new level is refused and not made missing."""
    texts = setting(levels, "levels").texts()
    known = list({MISSING_LEVEL if level is None else level: None for level in texts})
    text = as_text(x)
    if unseen := sorted({*used_labels(text)} - {*known}):
        raise DataError(
            f"the level {unseen[0]!r} was not in the training data. {suggestion(unseen[0], known)}"
        )
    return replace(recoded(text, known), kind="factor", ordered=x.ordered)


def relevel(x: Vector, ref: Vector) -> Vector:
    """Unlike R's, it also takes text, numbers and ordered factors."""
    x = replace(as_factor(x), ordered=False)
    if ref.kind == "text":
        first = single_text(ref, "ref")
        if first not in x.labels:
            raise FormulaError(f"{first!r} is not a level. {suggestion(first, x.labels)}")
    else:
        position = int(single_number(ref, "ref"))
        if not 1 <= position <= len(x.labels):
            raise FormulaError(
                f"a number as ref is a level's position, from 1 to {len(x.labels)}. "
                "Put the level itself in quotes."
            )
        first = x.labels[position - 1]
    return recoded(x, [first, *(level for level in x.labels if level != first)])


def interaction(
    parts: Sequence[Vector],
    drop: Vector | None = None,
    sep: Vector | None = None,
    lex_order: Vector | None = None,
) -> Vector:
    if len(parts) == 1 and parts[0].items:
        parts = parts[0].items
    if not all(part.per_row for part in parts):
        raise FormulaError("interaction() must be given columns.")
    factors = [as_factor(part) for part in parts]
    if math.prod(len(part.labels) for part in factors) > MAX_COMBINATIONS:
        raise LimitError(f"it has more than {MAX_COMBINATIONS:,} combinations of levels.")
    # The first factor varies fastest, unless the order is lexical.
    direction = 1 if flag(lex_order, "lex.order") else -1
    slowest_first = factors[::direction]
    codes = np.zeros(len(factors[0].values), dtype=np.intp)
    for part in slowest_first:
        codes = np.where((codes < 0) | part.missing(), -1, codes * len(part.labels) + part.values)
    separator = single_text(sep, "sep", ".")
    cells = product(*(part.labels for part in slowest_first))
    labels = [separator.join(cell[::direction]) for cell in cells]
    result = relabelled(Vector("factor", codes, per_row=True), labels)
    return factor(result) if flag(drop, "drop") else result


def cut(
    x: Vector,
    breaks: Vector,
    labels: Vector | None = None,
    include_lowest: Vector | None = None,
    right: Vector | None = None,
    dig_lab: Vector | None = None,
    ordered_result: Vector | None = None,
) -> Vector:
    values = numbers(one_column(x))
    edges = np.sort(numbers(setting(breaks, "breaks")))
    edges = edges[~np.isnan(edges)]
    if len(edges) < 2:
        raise FormulaError(
            "the breaks would move with the data; list them, as in cut(x, c(0, 10, 20))."
        )
    if (edges[1:] == edges[:-1]).any():
        raise FormulaError("two of its breaks are equal.")
    closed_right = flag(right, "right", True)
    closed_end = flag(include_lowest, "include.lowest")
    intervals = len(edges) - 1
    codes = np.searchsorted(edges, values, side="left" if closed_right else "right") - 1
    codes[codes == intervals] = -1
    if closed_end:
        end = 0 if closed_right else -1
        codes[values == edges[end]] = end % intervals
    if labels is not None and labels.kind == "logical" and not flag(labels, "labels"):
        return Vector("integer", np.where(codes < 0, np.nan, codes + 1), x.per_row)
    digits = int(single_number(dig_lab, "dig.lab", 3))
    names = _interval_names(edges, digits, closed_right, closed_end)
    result = Vector("factor", codes, x.per_row, names, flag(ordered_result, "ordered_result"))
    return result if labels is None else _named_levels(result, setting(labels, "labels").texts())


def _interval_names(
    edges: Floats, digits: int, closed_right: bool, closed_end: bool
) -> tuple[str, ...]:
    """Names such as (0,10], with the fewest digits, from `digits` on, that tell breaks apart."""
    if not 1 <= digits <= 50:
        raise FormulaError("dig.lab must be from 1 to 50.")
    # R pads Inf to the width of -Inf.
    infinities = {"-inf": "-Inf", "inf": " Inf" if edges[0] == -np.inf else "Inf"}
    for precision in range(digits, max(digits, _MOST_DIGITS_IN_A_BREAK) + 1):
        texts = [f"{edge + 0.0:.{precision}g}" for edge in edges.tolist()]
        if len({*texts}) == len(texts):
            break
    else:
        return tuple(f"Range_{place}" for place in range(1, len(edges)))
    opening, closing = "(]" if closed_right else "[)"
    spans = pairwise(infinities.get(text, text) for text in texts)
    names = [f"{opening}{low},{high}{closing}" for low, high in spans]
    if closed_end:
        end = 0 if closed_right else -1
        names[end] = f"[{names[end][1:-1]}]"
    return tuple(names)
