"""A sheet as plain text, HTML, Markdown and LaTeX. In each, a label is shown and never obeyed."""

from __future__ import annotations

import html
import re
import textwrap
from collections.abc import Iterator
from functools import cache
from typing import Any

from logitree.document import as_plain_html
from logitree.errors import warn
from logitree.results.tables.sheet import GAP, Line, Sheet

# About how many characters fit across a page with margins of an inch, at ten points.
PAGE_WIDTH = 95
# About how many lines of a table fit down it, under a caption.
_PAGE_LINES = 50
# On a page, longer labels are wrapped.
LABEL_WIDTH = 32
_FLOAT = (r"\begin{table}[htbp]", r"\centering")


def as_text(sheet: Sheet, width: int) -> str:
    label_width = min(sheet.label_width, width // 2)
    panels = ["\n".join(_text_lines(p, label_width)) for p in sheet.panels(width, label_width)]
    caption = textwrap.wrap(sheet.caption or "", width)
    return "\n".join([*caption, "\n\n".join(panels), *textwrap.wrap(" ".join(sheet.notes), width)])


def _text_lines(sheet: Sheet, label_width: int) -> Iterator[str]:
    widths = sheet.widths()
    rooms = [sum(widths[column] + GAP for column in span) - GAP for _, span in sheet.spans]
    rule = "-" * (label_width + sum(widths) + GAP * len(widths))

    def row(label: str, cells: Any, sizes: list[int]) -> str:
        centred = (cell.center(size) for cell, size in zip(cells, sizes, strict=True))
        return (" " * GAP).join([label.ljust(label_width), *centred]).rstrip()

    def heading(blocks: list[list[str]], sizes: list[int]) -> Iterator[str]:
        height = max(map(len, blocks))
        lowered = [[""] * (height - len(block)) + block for block in blocks]
        return (row("", cells, sizes) for cells in zip(*lowered, strict=True))

    yield rule
    yield from heading([sheet.model_heading(*span) for span in sheet.spans], rooms)
    if any(sheet.stages):
        staged = (bool(sheet.stages[span[0]]) for _, span in sheet.spans)
        yield row("", ["-" * room * has for room, has in zip(rooms, staged, strict=True)], rooms)
        yield from heading([sheet.stage_heading(column) for column in range(len(widths))], widths)
    for section in sheet.sections:
        yield rule
        columns = zip(*(line.cells for line in section), widths, strict=True)
        aligned = zip(*(_on_points(cells, size) for *cells, size in columns), strict=True)
        for line, cells in zip(section, aligned, strict=True):
            *above, label = textwrap.wrap(line.label, max(label_width, 1)) or [""]
            yield from above
            yield row(label, cells, widths)
    yield rule


def _on_points(cells: list[Any], width: int) -> list[str]:
    """Single numbers padded so that, once centred, their decimal points line up."""
    parts = [re.fullmatch(r"(\(?-?[\d,]+)(\S*)", cell) for cell in cells]
    before = max((len(part[1]) for part in parts if part), default=0)
    after = max((len(part[2]) for part in parts if part), default=0)
    return [
        part[1].rjust(before) + part[2].ljust(after) if part and before + after <= width else cell
        for part, cell in zip(parts, cells, strict=True)
    ]


def as_html(sheet: Sheet) -> str:
    rule = "border-top: 1px solid; "

    def cell(tag: str, text: str, style: str, more: str = "") -> str:
        return f'<{tag}{more} style="{style}; padding: 0.1em 0.7em">{html.escape(text)}</{tag}>'

    def row(line: Line, top: str) -> str:
        label = cell(
            "th", line.label, f"{top}text-align: left; font-weight: normal", ' scope="row"'
        )
        style = f"{top}text-align: center; white-space: nowrap"
        return f"<tr>{label}{''.join(cell('td', text, style) for text in line.cells)}</tr>"

    centred = "text-align: center"
    models = (cell("th", name, centred, f' colspan="{len(span)}"') for name, span in sheet.spans)
    stages = (cell("th", stage, rule * bool(stage) + centred) for stage in sheet.stages)
    headings = [models, stages] if any(sheet.stages) else [models]
    notes = cell(
        "td",
        " ".join(sheet.notes),
        f"{rule}text-align: left",
        f' colspan="{len(sheet.models) + 1}"',
    )
    pieces = [
        f'<table style="{rule}border-collapse: collapse">',
        *([f"<caption>{html.escape(sheet.caption)}</caption>"] if sheet.caption else []),
        "<thead>",
        *(f"<tr><td></td>{''.join(cells)}</tr>" for cells in headings),
        "</thead><tbody>",
        *(row(line, rule * (not k)) for lines in sheet.sections for k, line in enumerate(lines)),
        f"</tbody><tfoot><tr>{notes}</tr></tfoot></table>",
    ]
    return as_plain_html(pieces)


def as_markdown(sheet: Sheet) -> str:
    """Markdown has one row of headings, so each holds its model and its stage."""
    from tabulate import tabulate

    headings = (
        f"{model}: {stage}" if stage else model
        for model, stage in zip(sheet.models, sheet.stages, strict=True)
    )
    table = tabulate(
        [
            [_markdown(line.label), *(cell.replace("*", r"\*") for cell in line.cells)]
            for line in sheet.lines
        ],
        ["", *map(_markdown, headings)],
        tablefmt="pipe",
        disable_numparse=True,
        colalign=["left", *["center"] * len(sheet.models)],
    )
    caption = f"Table: {_markdown(sheet.caption)}" if sheet.caption else ""
    return "\n\n".join(filter(None, [caption, table, _markdown(" ".join(sheet.notes))])) + "\n"


def _markdown(text: str) -> str:
    # Every dialect takes a backslash before the first set, but only some before the second.
    escaped = re.sub(r"[][\\`*_{}]", r"\\\g<0>", text)
    return re.sub(r"[|$~^@]", lambda match: f"&#{ord(match[0])};", html.escape(escaped, False))


def as_latex(sheet: Sheet, label: str | None, longtable: bool) -> str:
    label_width = min(sheet.label_width, LABEL_WIDTH)
    panels = list(sheet.panels(PAGE_WIDTH, label_width))
    caption = sheet.caption and rf"\caption{{{_latex(sheet.caption)}}}"
    if caption and label:
        caption += rf"\label{{{label}}}"
    # The wider gap leaves room for the signs and stars that hang outside their cells.
    spacing = r"\setlength{\tabcolsep}{8pt}"
    lines = [spacing]
    heights = list(map(_height, panels))
    if max(heights) > _PAGE_LINES and not longtable:
        warn(f"This table has {max(heights)} lines, and may run off its page. Pass longtable=True.")
    used = 0
    for position, panel in enumerate(panels):
        used += heights[position]
        # A float cannot break, and LaTeX would let its last panels fall off the page.
        if position and used > _PAGE_LINES and caption and not longtable:
            continued = r"\tablename~\thetable\ (continued)"
            lines += [r"\end{table}", *_FLOAT, spacing, continued]
            used = heights[position]
        wraps = panel.label_width > LABEL_WIDTH
        columns = (rf"p{{{LABEL_WIDTH / 2:g}em}}" if wraps else "l") + "c" * len(panel.models)
        kind = "longtable" if longtable else "tabular"
        heading = list(_latex_heading(panel))
        lines += [r"\par\medskip"] * bool(position) + [rf"\begin{{{kind}}}{{{columns}}}"]
        if longtable and caption and not position:
            lines += [rf"{caption} \\", *heading, r"\endfirsthead"]
        lines += [*heading, *[r"\endhead"] * longtable]
        lines += [*_latex_body(panel, longtable), r"\bottomrule", rf"\end{{{kind}}}"]
    if sheet.notes:
        lines.append(rf"\par\smallskip{{\footnotesize {_latex(' '.join(sheet.notes))}\par}}")
    if caption and not longtable:
        lines = [*_FLOAT, caption, r"\smallskip", *lines, r"\end{table}"]
    else:
        lines = [r"\begin{center}", *lines, r"\end{center}"]
    return "\n".join(lines) + "\n"


def _height(panel: Sheet) -> int:
    """Its lines on a page, with its headings, and two for the rules."""
    models = max(len(panel.model_heading(*span)) for span in panel.spans)
    stages = max(len(panel.stage_heading(column)) for column in range(len(panel.stages)))
    body = sum(len(textwrap.wrap(line.label, LABEL_WIDTH)) or 1 for line in panel.lines)
    return models + stages + body + 2


def _latex_heading(sheet: Sheet) -> Iterator[str]:
    def stacked(lines: list[str]) -> str:
        if len(lines) == 1:
            return _latex(lines[0])
        rows = r" \\ ".join(f"{{{_latex(line)}}}" for line in lines)
        return rf"\begin{{tabular}}[b]{{@{{}}c@{{}}}}{rows}\end{{tabular}}"

    models = (
        rf"\multicolumn{{{len(span)}}}{{c}}{{{stacked(sheet.model_heading(model, span))}}}"
        for model, span in sheet.spans
    )
    yield r"\toprule"
    yield " & ".join(["", *models]) + r" \\"
    if any(sheet.stages):
        staged = (span for _, span in sheet.spans if sheet.stages[span[0]])
        yield " ".join(rf"\cmidrule(lr){{{span[0] + 2}-{span[-1] + 2}}}" for span in staged)
        stages = (stacked(sheet.stage_heading(column)) for column in range(len(sheet.stages)))
        yield " & ".join(["", *stages]) + r" \\"
    yield r"\midrule"


def _latex_body(sheet: Sheet, longtable: bool) -> Iterator[str]:
    for position, section in enumerate(sheet.sections):
        yield from [r"\midrule"] * bool(position)
        for line, following in zip(section, [*section[1:], None], strict=True):
            # The star keeps an estimate on the same page as its error.
            end = r" \\*" if longtable and following and following.continues else r" \\"
            # The braces keep a leading [ or * from being read as part of the line break above.
            yield " & ".join([f"{{{_latex(line.label)}}}", *map(_latex_number, line.cells)]) + end


def _latex_number(cell: str) -> str:
    """A leading sign and any stars hang outside the cell, so that centred numbers line up."""
    cell = re.sub(r"e([-+]\d+)", lambda power: rf"\times 10^{{{int(power[1])}}}", cell)
    cell = re.sub(r",(?=\d)", "{,}", cell)
    cell = re.sub(r"^-", r"\\llap{$-$}", cell)
    cell = re.sub(r"\*+", r"\\rlap{$^{\g<0>}$}", cell)
    return cell and f"${cell}$"


def _latex(text: str) -> str:
    return str(_latex_encoder().unicode_to_latex(text))


@cache
def _latex_encoder() -> Any:
    from pylatexenc import latexencode

    exceptions = [
        (re.compile(r"\|"), r"\\textbar{}"),
        (re.compile("`"), r"\\textasciigrave{}"),
        (re.compile("'"), r"\\textquotesingle{}"),
        # Two of these together would be joined into one sign.
        (re.compile(r"([-,])(?=\1)"), r"\1{}"),
        # Every engine that can set Cyrillic reads it as it is, but only some know its commands.
        (re.compile("[\u0400-\u052f]"), r"\g<0>"),
    ]
    rule = latexencode.UnicodeToLatexConversionRule(latexencode.RULE_REGEX, exceptions)
    return latexencode.UnicodeToLatexEncoder(
        conversion_rules=[rule, "defaults"], unknown_char_warning=False
    )
