"""A table whose cells are already text, which every format is written from."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

# A heading is wrapped to the width of the numbers beneath it, or to this many characters.
_HEADING_WIDTH = 18
GAP = 2


@dataclass(frozen=True)
class Line:
    """A label, and a cell for each column. One that `continues` qualifies the line above."""

    label: str
    cells: tuple[str, ...]
    continues: bool = False


@dataclass(frozen=True)
class Sheet:
    """Lines of numbers under two rows of headings. Labels are plain, with nothing escaped.

    Attributes:
        models: Each column's model.
        stages: Each column's stage or category; "" for a model that has one column.
        sections: Runs of lines, with a rule between one and the next.
    """

    models: tuple[str, ...]
    stages: tuple[str, ...]
    sections: tuple[tuple[Line, ...], ...]
    notes: tuple[str, ...]
    caption: str | None

    @property
    def lines(self) -> list[Line]:
        return [line for section in self.sections for line in section]

    @property
    def spans(self) -> list[tuple[str, range]]:
        """Each model, with the positions of its columns."""
        runs = groupby(range(len(self.models)), self.models.__getitem__)
        places = ((model, list(run)) for model, run in runs)
        return [(model, range(run[0], run[-1] + 1)) for model, run in places]

    @property
    def label_width(self) -> int:
        return max(len(line.label) for line in self.lines)

    def stage_heading(self, column: int) -> list[str]:
        """Its lines. They break at "vs" and after "+", where they can."""
        width = max(self._cell_width(column), _HEADING_WIDTH)
        stage = self.stages[column]
        if len(stage) <= width:
            return [stage]
        first, versus, second = stage.partition(" vs ")
        halves = [f"{first} vs", second] if versus else [stage]
        # A tab, which no label holds, marks each place where a line may break without a space.
        wrapper = textwrap.TextWrapper(width + 1, expand_tabs=False, replace_whitespace=False)
        wrapped = (line for half in halves for line in wrapper.wrap(half.replace("+", "+\t")))
        return [line.replace("\t", "") for line in wrapped]

    def model_heading(self, model: str, span: range) -> list[str]:
        room = sum(self._own_width(column) + GAP for column in span) - GAP
        return textwrap.wrap(model, max(room, _HEADING_WIDTH)) or [""]

    def widths(self) -> list[int]:
        """The characters that each column needs, with its share of its model's heading."""
        widths = [self._own_width(column) for column in range(len(self.models))]
        for model, span in self.spans:
            room = sum(widths[column] + GAP for column in span) - GAP
            widths[span[-1]] += max(max(map(len, self.model_heading(model, span))) - room, 0)
        return widths

    def panels(self, width: int, label_width: int) -> Iterator[Sheet]:
        """The table in parts of at most `width` characters. A model is split only if need be."""
        widths = [each + GAP for each in self.widths()]
        room = width - label_width
        chosen: list[int] = []
        for _, span in self.spans:
            fits_alone = sum(widths[column] for column in span) <= room
            for piece in [list(span)] if fits_alone else [[column] for column in span]:
                if chosen and sum(widths[column] for column in chosen + piece) > room:
                    yield self._with_columns(chosen)
                    chosen = []
                chosen += piece
        yield self._with_columns(chosen)

    def _cell_width(self, column: int) -> int:
        return max(len(line.cells[column]) for line in self.lines)

    def _own_width(self, column: int) -> int:
        return max(self._cell_width(column), *map(len, self.stage_heading(column)))

    def _with_columns(self, columns: list[int]) -> Sheet:
        def chosen(cells: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(cells[column] for column in columns)

        narrowed = (
            (replace(line, cells=chosen(line.cells)) for line in section)
            for section in self.sections
        )
        filled = (tuple(line for line in section if any(line.cells)) for section in narrowed)
        return replace(
            self,
            models=chosen(self.models),
            stages=chosen(self.stages),
            sections=tuple(filter(None, filled)),
        )
