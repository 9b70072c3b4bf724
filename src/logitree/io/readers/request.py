"""What the caller wants from a data file, and what it has said about the file."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from logitree.errors import FileError, suggestion


def fold(text: object) -> str:
    """A name or label without the differences that people do not see, or do not mean."""
    plain = " ".join(unicodedata.normalize("NFKC", str(text)).split()).casefold()
    return plain.strip(".,;*\0\u200b\ufeff") or plain


@dataclass(frozen=True, kw_only=True)
class Request:
    """`wanted` columns are found whatever their case; the others are read only if `everything`.

    `text` columns are categories even if they look like numbers, and `numbers` the
    reverse. `levels` gives some columns' categories, in order. `missing` lists the
    words for a missing value, or is None if the user has not said. When `predicting`,
    `levels` are the model's, and settle which words are categories.
    """

    path: Path
    wanted: Sequence[str]
    everything: bool = False
    text: Sequence[str] = ()
    numbers: Sequence[str] = ()
    levels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    verbatim: Sequence[str] = ()
    missing: Sequence[str] | None = None
    predicting: bool = False
    separator: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    sheet: str | None = None

    def refusal(self, reason: str) -> FileError:
        return FileError(f"Cannot read {self.path}: {reason}")

    def hits(self, cells: Iterable[object]) -> int:
        """How many of the wanted names a row holds."""
        return len(set(map(fold, self.wanted)) & set(map(fold, cells)))

    def select(self, header: Sequence[object]) -> dict[int, str]:
        """The positions of the columns to read, and the names to give them."""
        names = [str(cell).strip() for cell in header]
        chosen = {}
        for name in dict.fromkeys(
            [*self.wanted, *self.verbatim, *self.text, *self.numbers, *self.levels]
        ):
            places = [i for i, header in enumerate(names) if header == name]
            places = places or [i for i, header in enumerate(names) if fold(header) == fold(name)]
            if not places:
                raise self.refusal(
                    f"it has no column {name!r}. {suggestion(name, [*filter(None, names)])}"
                )
            if places[1:]:
                raise self.refusal(
                    f"{len(places)} of its columns are called {name!r}. Rename all but one."
                )
            chosen[places[0]] = name
        if self.everything:
            # A column with no name holds row numbers, or nothing.
            chosen = {i: chosen.get(i, name) for i, name in enumerate(names) if name}
        return chosen
