"""The value of a syntax tree on some rows of data."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from logitree.errors import FormulaError
from logitree.formula.deparse import deparse
from logitree.formula.functions.catalogue import DOTS, FUNCTIONS, function_name, match_arguments
from logitree.formula.functions.operators import INFIX_OPERATORS, PREFIX_OPERATORS
from logitree.formula.tree import Call, Chain, Constant, Name, Node, Texts
from logitree.formula.vectors import Vector, constant, flag, not_frozen, text_constant

# These only tell values apart, so they can keep integers that are too long for a double.
_COMPARE_LABELS = frozenset(
    ("==", "!=", "%in%", "as.character", "relevel", "known_levels")
) | frozenset(name for name, function in FUNCTIONS.items() if function.role == "factor")
_PASS_LABELS_ON = ("(", "I", "c", "list")


class ColumnReader(Protocol):
    """What gives an expression the data's columns."""

    def __call__(self, name: str, as_labels: bool) -> Vector:
        """A column. With `as_labels`, integers too long for a double come as a factor."""


class Evaluator:
    """Evaluates frozen trees, in which no row's value depends on another row."""

    def __init__(self, read: ColumnReader) -> None:
        self.read = read
        # An ordered set.
        self.warnings: dict[str, None] = {}

    def value(self, node: Node, as_labels: bool = False) -> Vector:
        if isinstance(node, Name):
            return self.read(node.text, as_labels)
        if as_labels and _is_long_integer(node):
            return text_constant([deparse(node)])
        if isinstance(node, Constant):
            return _constant(node)
        if isinstance(node, Texts):
            return text_constant(node.values)
        result = self._chain(node) if isinstance(node, Chain) else self._call(node, as_labels)
        if result.warning:
            self.warnings[result.warning] = None
        return replace(result, warning="") if result.warning else result

    def _chain(self, chain: Chain) -> Vector:
        result = self.value(chain.operands[0], chain.operators[0] in _COMPARE_LABELS)
        for operator, operand in zip(chain.operators, chain.operands[1:], strict=True):
            right = self.value(operand, operator in _COMPARE_LABELS)
            _refuse_list(result)
            _refuse_list(right)
            result = INFIX_OPERATORS[operator](result, right)
        return result

    def _call(self, call: Call, as_labels: bool) -> Vector:
        name = function_name(call)
        as_labels = as_labels and name in _PASS_LABELS_ON
        if name in PREFIX_OPERATORS:
            return PREFIX_OPERATORS[name](self.value(call.operands[0], as_labels))
        values = self.operands(call, as_labels)
        if FUNCTIONS[name].role == "summary":
            if any(value.per_row for value in values):
                raise not_frozen()
            return summarise(call, values)
        return FUNCTIONS[name].apply(**arguments_of(call, values))

    def operands(self, call: Call, as_labels: bool = False) -> list[Vector]:
        as_labels = as_labels or function_name(call) in _COMPARE_LABELS
        return [self.value(operand, as_labels) for operand in call.operands]


def arguments_of(call: Call, values: list[Vector]) -> dict[str, Any]:
    """The values of a call's operands, as keyword arguments of the function that applies it."""
    arguments: dict[str, Any] = {}
    signature = FUNCTIONS[function_name(call)].signature.split()
    for place, (parameter, value) in enumerate(zip(match_arguments(call), values, strict=True)):
        if parameter != "coefs" and call.function not in ("list", "interaction"):
            _refuse_list(value)
        if parameter == DOTS:
            operand = call.operands[place]
            tag = call.tags[place] or (operand.text if isinstance(operand, Name) else "")
            arguments.setdefault("parts", []).append(replace(value, tag=tag))
        # NULL asks for the default, except that exclude = NULL excludes nothing.
        elif value.kind != "null" or parameter in (*signature, "exclude"):
            arguments[parameter.lower().replace(".", "_")] = value
    return arguments


def summarise(call: Call, values: list[Vector]) -> Vector:
    """Apply a summary. Missing values are left out whatever na.rm says, and names are not kept."""
    arguments = arguments_of(call, values)
    flag(arguments.pop("na_rm", None), "na.rm")
    flag(arguments.pop("names", None), "names")
    result = FUNCTIONS[call.function].apply(**arguments)
    if not np.isfinite(result.values).all():
        raise FormulaError(f"{deparse(call)} is not a finite number on the training rows.")
    return result


def _refuse_list(value: Vector) -> None:
    if value.kind == "list":
        raise FormulaError("list() is only for interaction(), and for the coefs of poly().")


def _is_long_integer(node: Node) -> bool:
    if isinstance(node, Call) and node.function == "-":
        return isinstance(node.operands[0], Constant) and _is_long_integer(node.operands[0])
    return isinstance(node, Constant) and node.kind == "number" and isinstance(node.value, int)


def _constant(node: Constant) -> Vector:
    if isinstance(node.value, str) or node.kind == "text":
        return text_constant([None if node.value is None else str(node.value)])
    if node.kind == "null":
        return constant([], "null")
    return constant(np.nan if node.value is None else float(node.value), node.kind)
