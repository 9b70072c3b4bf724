"""A sheet as a Word document, ruled as journals rule their tables."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import docx
from docx.enum.table import WD_ALIGN_VERTICAL, WD_TABLE_ALIGNMENT
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Inches, Pt

from logitree.results.tables.markup import LABEL_WIDTH, PAGE_WIDTH
from logitree.results.tables.sheet import GAP, Sheet

_TEXT_INCHES = 6.5
_CHARACTER_INCHES = 0.09


def write(sheet: Sheet, path: Path) -> None:
    document = docx.Document()
    # The library's template names itself as the author.
    document.core_properties.author = ""
    document.core_properties.comments = ""
    page = document.sections[0]
    page.left_margin = Inches(1)
    page.right_margin = Inches(1)
    normal: Any = document.styles["Normal"]
    normal.font.name = "Times New Roman"
    normal.font.size = Pt(10)
    normal.paragraph_format.space_after = Pt(1)
    normal.paragraph_format.line_spacing = 1
    if sheet.caption:
        caption = document.add_paragraph()
        caption.add_run(sheet.caption).bold = True
        caption.paragraph_format.keep_with_next = True
        caption.paragraph_format.space_after = Pt(6)
    label_width = min(sheet.label_width, LABEL_WIDTH)
    for position, panel in enumerate(sheet.panels(PAGE_WIDTH, label_width)):
        if position:
            document.add_paragraph()
        _add_table(document, panel, label_width)
    notes = document.add_paragraph()
    notes.add_run(" ".join(sheet.notes)).font.size = Pt(9)
    notes.paragraph_format.space_before = Pt(4)
    document.save(str(path))


def _add_table(document: Any, sheet: Sheet, label_width: int) -> None:
    # Letters are narrower than digits, on average.
    characters = [0.85 * label_width + GAP, *(width + GAP + 1 for width in sheet.widths())]
    inches = min(_TEXT_INCHES / sum(characters), _CHARACTER_INCHES)
    table = document.add_table(0, len(characters))
    table.alignment = WD_TABLE_ALIGNMENT.CENTER
    for column, count in zip(table.columns, characters, strict=True):
        column.width = Inches(inches * count)

    models = _add_heading(table).cells
    for name, span in sheet.spans:
        _fill(models[span[0] + 1].merge(models[span[-1] + 1]), name)
    _rule(table.rows[0].cells, "top")
    if any(sheet.stages):
        stages = _add_heading(table).cells[1:]
        for column, cell in enumerate(stages):
            _rule([cell] if sheet.stages[column] else [], "top")
            _fill(cell, "\n".join(sheet.stage_heading(column)))

    for section in sheet.sections:
        for position, line in enumerate(section):
            label, *cells = table.add_row().cells
            label.text = line.label
            # An estimate stays on the same page as its error.
            is_continued = any(below.continues for below in section[position + 1 : position + 2])
            label.paragraphs[0].paragraph_format.keep_with_next = is_continued
            if not position:
                _rule([label, *cells], "top")
            if line is sheet.sections[-1][-1]:
                _rule([label, *cells], "bottom")
            for cell, text in zip(cells, line.cells, strict=True):
                _fill(cell, text.replace("-", "\N{MINUS SIGN}").replace(" ", "\N{NO-BREAK SPACE}"))


def _add_heading(table: Any) -> Any:
    """A row that is repeated on each page."""
    row = table.add_row()
    row._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))
    return row


def _fill(cell: Any, text: str) -> None:
    cell.text = text
    cell.paragraphs[0].alignment = WD_ALIGN_PARAGRAPH.CENTER
    cell.vertical_alignment = WD_ALIGN_VERTICAL.BOTTOM


def _rule(cells: Any, side: str) -> None:
    """python-docx has no call for borders. A merged cell is listed once for each column."""
    for element in dict.fromkeys(cell._tc for cell in cells):
        properties = element.get_or_add_tcPr()
        borders = properties.find(qn("w:tcBorders"))
        if borders is None:
            borders = OxmlElement("w:tcBorders")
            # Word insists on the schema's order.
            properties.insert_element_before(borders, "w:vAlign")
        borders.append(OxmlElement(f"w:{side}", {qn("w:val"): "single", qn("w:sz"): "6"}))
