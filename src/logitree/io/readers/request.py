"""What the caller wants from a data file, and what it has said about the file."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

import pandas as pd

from logitree.errors import FileError, suggestion, warn

# In place of a column's name: every column.
EVERY_COLUMN = ""


def fold(text: object) -> str:
    """A name or label without the differences that people do not see, or do not mean."""
    plain = " ".join(unicodedata.normalize("NFKC", str(text)).split()).casefold()
    return plain.strip(".,;*\0\u200b\ufeff") or plain


@dataclass(frozen=True, kw_only=True)
class Layout:
    """How a table is laid out in its file. None is for whatever has not been said."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    header: int | None = None


@dataclass(frozen=True)
class Contents:
    """A file's table, indexed by the rows' numbers in the file.

    Attributes:
        values: The columns, typed.
        written: The same cells as the file has them, if the request is `copying`.
        row_names: The columns without a name that come before the first named one.
    """

    values: pd.DataFrame
    written: pd.DataFrame
    row_names: pd.DataFrame


@dataclass(frozen=True, kw_only=True)
class Request:
    """One reading of a data file.

    Attributes:
        wanted: Columns, which are found whatever their case.
        optional: Those of them that the file may lack.
        patterns: Wildcards for the names of further columns that are wanted.
        everything: Whether the others are read too.
        copying: Whether the cells will be written out again. Dates are then read as dates.
        text: Columns that are categories even if they look like numbers.
        numbers: The reverse.
        levels: Some columns' categories, in order.
        verbatim: Columns that are only passed through.
        missing: Pairs of a column, or `EVERY_COLUMN`, and a code that means missing in it.
        predicting: Whether `levels` are a model's, and so settle which words are categories.
        layout: What the user said of this file.
        usual: What was said of the model's own file. It settles what this one leaves open.
        places: The name to give the column at each position, once `matched`.
    """

    path: Path
    wanted: Sequence[str]
    optional: Sequence[str] = ()
    patterns: Sequence[str] = ()
    everything: bool = False
    copying: bool = False
    text: Sequence[str] = ()
    numbers: Sequence[str] = ()
    levels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    verbatim: Sequence[str] = ()
    missing: Sequence[tuple[str, str]] = ()
    predicting: bool = False
    layout: Layout = field(default_factory=Layout)
    usual: Layout = field(default_factory=Layout)
    places: Mapping[int, str] = field(default_factory=dict)

    def refusal(self, reason: str) -> FileError:
        return FileError(f"Cannot read {self.path}: {reason}")

    def remark(self, words: str) -> None:
        warn(f"In {self.path}, {words}")

    def hits(self, cells: Iterable[object]) -> int:
        """How many of the wanted names a row holds."""
        return len(set(map(fold, self.wanted)) & set(map(fold, cells)))

    def is_text(self, name: str) -> bool:
        return name in self.text or name in self.levels

    def matched(self, header: Sequence[object]) -> Request:
        """This request with its columns found, and with one spelling of each one's name."""
        names = [str(cell).strip() for cell in header]
        present = set(map(fold, names))
        if absent := {name for name in self.optional if fold(name) not in present}:
            return self._without(absent).matched(header)
        like = [name for name in names if any(fnmatchcase(name, p) for p in self.patterns)]
        places = {self._place(name, names): name for name in (*like, *self.verbatim, *self.wanted)}

        def settled(name: str) -> str:
            place = self._place(name, names)
            return places.setdefault(place, names[place])

        text = list(map(settled, self.text))
        numbers = list(map(settled, self.numbers))
        levels = {settled(name): given for name, given in self.levels.items()}
        missing = [(name and settled(name), code) for name, code in self.missing]
        if self.everything:
            places = {self._place(name, names): name for name in filter(None, names)} | places
        return replace(
            self, text=text, numbers=numbers, levels=levels, missing=missing, places=places
        )

    def _without(self, absent: set[str]) -> Request:
        return replace(
            self,
            wanted=[name for name in self.wanted if name not in absent],
            optional=(),
            text=[name for name in self.text if name not in absent],
            numbers=[name for name in self.numbers if name not in absent],
            levels={name: given for name, given in self.levels.items() if name not in absent},
            missing=[(name, code) for name, code in self.missing if name not in absent],
        )

    def _place(self, name: str, names: Sequence[str]) -> int:
        places = [i for i, other in enumerate(names) if other == name]
        places = places or [i for i, other in enumerate(names) if fold(other) == fold(name)]
        if not places:
            raise self.refusal(
                f"it has no column {name!r}. {suggestion(name, [*filter(None, names)])}"
            )
        if places[1:]:
            raise self.refusal(
                f"{len(places)} of its columns are called {name!r}. Rename all but one."
            )
        return places[0]

    def selected(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame.iloc[:, list(self.places)].set_axis(list(self.places.values()), axis=1)
