"""Tables of results that print every column, where pandas would drop the middle ones."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from itertools import product
from typing import Any

import pandas as pd

from logitree.document import table_as_text, visible
from logitree.spec.labels import spell


class ResultFrame(pd.DataFrame):
    """A DataFrame in all but how it prints when it is wider than the screen."""

    @property
    def _constructor(self) -> type[ResultFrame]:
        return ResultFrame

    def __reduce__(self) -> tuple[Any, ...]:
        """It is pickled as a plain DataFrame, which opens without logitree."""
        return pd.DataFrame, (pd.DataFrame(self),)

    def __repr__(self) -> str:
        width = screen_width()
        most = pd.get_option("display.max_rows")
        least = pd.get_option("display.min_rows")
        options = {"max_rows": most, "min_rows": least, "show_dimensions": "truncate"}
        whole: str = pd.DataFrame(self).to_string(**options)
        if _widest(whole) <= width:
            return whole
        if self.index.nlevels == self.columns.nlevels == 1:
            shown = self.head(least or most) if most and len(self) > most else self
            if (text := folded(shown, width, index=True)) is not None:
                rest = f"\n...\n\n[{len(self)} rows x {self.shape[1]} columns]"
                return text + rest * (len(shown) < len(self))
        return str(self.to_string(**options, line_width=width))


def screen_width() -> int:
    return max(shutil.get_terminal_size().columns, pd.get_option("display.width") or 0)


def folded(table: pd.DataFrame, width: int, *, index: bool = False) -> str | None:
    """The table within `width`, with as few leading columns as need be turned into subheadings.

    None if that is not enough.
    """
    for gap, count in product((2, 1), range(max(_label_count(table), 1))):
        kept = table.iloc[:, count:]
        if index:
            kept = kept.copy()
            kept.insert(0, "", table.index.map(str), allow_duplicates=True)
        heading, *lines = table_as_text(kept, gap).split("\n")
        if _widest("\n".join([heading, *lines])) <= width:
            return "\n".join([heading, *_under_headings(table.iloc[:, :count], lines, width)])
    return None


def _under_headings(keys: pd.DataFrame, lines: list[str], width: int) -> Iterator[str]:
    previous: list[str] = []
    for position, line in enumerate(lines):
        parts = [visible(f"{name}: {spell(key)}") for name, key in keys.iloc[position].items()]
        if parts != previous:
            joined = ", ".join(parts)
            yield from [joined] if len(joined) <= width else parts
        previous = parts
        yield line


def _label_count(table: pd.DataFrame) -> int:
    """How many leading columns say what a row is about."""
    is_number = [dtype.kind == "f" for dtype in table.dtypes]
    names = list(table.columns)
    stop = names.index("estimate") if "estimate" in names else [*is_number, True].index(True)
    return max((place + 1 for place in range(stop) if not is_number[place]), default=0)


def _widest(text: str) -> int:
    return max(map(len, text.split("\n")))
