"""Headings, paragraphs and tables that show as plain text and as HTML."""

from __future__ import annotations

import html
import unicodedata
from dataclasses import dataclass
from typing import Any

import pandas as pd


@dataclass(frozen=True)
class Heading:
    """A title, of level 1 or 2."""

    text: str
    level: int = 1


@dataclass(frozen=True)
class Paragraph:
    """Text whose line breaks are kept."""

    text: str


@dataclass(frozen=True)
class Listing:
    """Text whose spacing matters."""

    text: str


Block = Heading | Paragraph | Listing | pd.DataFrame


@dataclass(frozen=True, repr=False, eq=False)
class Document:
    """Print it, or leave it as the last line of a notebook's cell."""

    blocks: tuple[Block, ...]

    def __repr__(self) -> str:
        pieces = []
        for block in self.blocks:
            if isinstance(block, pd.DataFrame):
                pieces.append(table_as_text(block) + "\n")
            elif isinstance(block, Heading):
                rule = "=-"[block.level - 1] * min(len(block.text), 79)
                pieces.append(f"{visible(block.text)}\n{rule}")
            else:
                pieces.append("".join(visible(line) + "\n" for line in block.text.split("\n")))
        return "\n".join(pieces).rstrip()

    def to_html(self) -> str:
        pieces = []
        for block in self.blocks:
            if isinstance(block, pd.DataFrame):
                pieces.append(_formatted(block).to_html(index=False, border=0))
                continue
            text = html.escape(block.text)
            if isinstance(block, Heading):
                pieces.append(f"<h{block.level + 2}>{text}</h{block.level + 2}>")
            elif isinstance(block, Listing):
                pieces.append(f"<pre>{text}</pre>")
            else:
                pieces.append("<p>" + text.replace("\n", "<br>") + "</p>")
        return as_plain_html(pieces)

    _repr_html_ = to_html


def as_plain_html(pieces: list[str]) -> str:
    """Some HTML, within which a notebook will not read a label's dollar signs as mathematics."""
    return '<div class="tex2jax_ignore mathjax_ignore">\n' + "\n".join(pieces) + "\n</div>"


def format_count(value: float) -> str:
    return f"{value:,.0f}" if float(value).is_integer() else f"{value:,.2f}"


def format_number(value: Any) -> str:
    """Four decimals, unless that would hide a small number or stretch a large one."""
    if pd.isna(value):
        return ""
    return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e6 else f"{value:.2e}"


def visible(text: str) -> str:
    """Control characters spelt out, so that a label cannot break a table or steer a terminal."""
    if text.isprintable():
        return text
    # Python counts no-break spaces as unprintable too.
    return "".join(
        c if c.isprintable() or unicodedata.category(c) == "Zs" else repr(c)[1:-1] for c in text
    )


def _formatted(table: pd.DataFrame) -> pd.DataFrame:
    return table.astype(object).map(
        lambda value: (
            format_number(value) if isinstance(value, float) or value is pd.NA else str(value)
        )
    )


def table_as_text(table: pd.DataFrame, gap: int = 2) -> str:
    """Numbers align to the right, and everything else to the left."""
    cells = _formatted(table).map(visible)
    columns = []
    for position, name in enumerate(table.columns):
        texts = [visible(str(name)), *cells.iloc[:, position]]
        justify = str.rjust if table.dtypes.iloc[position].kind in "fiu" else str.ljust
        width = max(map(len, texts))
        columns.append([justify(text, width) for text in texts])
    return "\n".join((" " * gap).join(row).rstrip() for row in zip(*columns, strict=True))
