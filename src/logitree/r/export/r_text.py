"""Python values as R source. Whatever a label holds, it stays text."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np

from logitree.formula.terms import quoted

_ESCAPES = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "\t": "\\t", "\r": "\\r"}
_WIDTH = 92


def string(text: object) -> str:
    escaped = (
        _ESCAPES.get(char) or (char if char.isprintable() else f"\\U{{{ord(char):x}}}")
        for char in str(text)
    )
    return '"' + "".join(escaped) + '"'


def literal(value: Any) -> str:
    """A string, boolean or number, or a vector of them."""
    if isinstance(value, str):
        return string(value)
    if isinstance(value, bool | np.bool_):
        return "TRUE" if value else "FALSE"
    if isinstance(value, Iterable):
        items = [literal(item) for item in value]
        return items[0] if len(items) == 1 else f"c({', '.join(items)})"
    number = float(value)
    return (
        repr(number).removesuffix(".0")
        if math.isfinite(number)
        else "-Inf"
        if number < 0
        else "Inf"
    )


def column(name: str) -> str:
    """A column of the data frame `d`."""
    return f"d${name}" if quoted(name) == name else f"d[[{string(name)}]]"


def comment(text: str) -> str:
    printable = "".join(char if char.isprintable() else " " for char in text)
    return textwrap.fill(printable, _WIDTH, initial_indent="# ", subsequent_indent="# ")


def assign(target: str, function: str, arguments: Iterable[str]) -> str:
    return call(f"{target} <- {function}", arguments)


def call(function: str, arguments: Iterable[str]) -> str:
    """A call on one line if it fits, and otherwise with its arguments packed below."""
    arguments = list(arguments)
    line = f"{function}({', '.join(arguments)})"
    if len(line) <= _WIDTH:
        return line
    rows = [arguments[0]]
    for argument in arguments[1:]:
        if len(rows[-1]) + len(argument) + 5 <= _WIDTH:
            rows[-1] += f", {argument}"
        else:
            rows.append(argument)
    return f"{function}(\n  " + ",\n  ".join(rows) + "\n)"


def named(**arguments: Any) -> list[str]:
    """Arguments as `name = code`, with underscores as R's dots. None leaves one out."""
    return [
        f"{name.replace('_', '.')} = {code}" for name, code in arguments.items() if code is not None
    ]
