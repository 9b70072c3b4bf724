"""R's values as arrays, and R's rules for turning one kind into another."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from logitree.arrays import Bools, Floats, Ints
from logitree.errors import FormulaError
from logitree.formula.deparse import number_text

VectorKind: TypeAlias = Literal["null", "logical", "integer", "number", "text", "factor", "list"]

# The level that factor(x, exclude = NULL) gives to missing values.
MISSING_LEVEL = "<NA>"
# Mixing kinds gives the latest of them.
_COERCION_ORDER: tuple[VectorKind, ...] = ("null", "logical", "integer", "number", "text")


@dataclass(frozen=True)
class Vector:
    """The value of an expression: a constant, or something with an entry `per_row` of the data.

    Logicals and numbers are doubles, with NaN for missing; a matrix has a row for each row of the
    data. Text and factors are codes into `labels`, with -1 for missing. A list holds `items`.
    """

    kind: VectorKind
    values: NDArray[Any]
    per_row: bool = False
    labels: tuple[str, ...] = ()
    ordered: bool = False
    column_names: tuple[str, ...] = ()
    items: tuple[Vector, ...] = ()
    # What the value was called as an argument of cbind() or list().
    tag: str = ""
    # What R would have warned of while computing it.
    warning: str = ""

    @property
    def is_coded(self) -> bool:
        return self.kind in ("text", "factor")

    @property
    def is_matrix(self) -> bool:
        return self.values.ndim == 2

    def missing(self) -> Bools:
        return self.values < 0 if self.is_coded else np.isnan(self.values)

    def texts(self) -> list[str | None]:
        text = as_text(self)
        return [text.labels[code] if code >= 0 else None for code in text.values.tolist()]


def constant(values: ArrayLike, kind: VectorKind = "number") -> Vector:
    return Vector(kind, np.atleast_1d(np.asarray(values, dtype=np.float64)))


def text_constant(texts: Sequence[str | None]) -> Vector:
    return relabelled(Vector("text", np.arange(len(texts))), texts)


def make_list(parts: Sequence[Vector] = ()) -> Vector:
    per_row = any(part.per_row for part in parts)
    return Vector("list", np.empty(0), per_row, items=tuple(parts))


def depends_on_other_rows() -> FormulaError:
    return FormulaError(
        "a row's value depends on the other rows or on its place among them. To compare a "
        "column with several values, write x %in% c(...)."
    )


def not_frozen() -> FormulaError:
    return FormulaError("what it learned from the training rows was not kept. Fit the model again.")


def numbers(vector: Vector) -> Floats:
    if vector.is_coded or vector.kind == "list":
        held = {"text": "text", "factor": "categories", "list": "a list"}[vector.kind]
        raise FormulaError(f"non-numeric argument: it is given {held} where it needs numbers.")
    return vector.values


def one_column(vector: Vector) -> Vector:
    """The vector itself, or the only column of a matrix."""
    if vector.kind == "list" or (vector.is_matrix and vector.values.shape[1] > 1):
        raise FormulaError("it is given several columns where it needs one.")
    return replace(vector, values=vector.values.ravel(), column_names=())


def setting(vector: Vector, name: str) -> Vector:
    """An argument that must be the same for every row."""
    if vector.per_row:
        raise FormulaError(f"{name} must be a constant, and not a column.")
    return vector


def single_number(vector: Vector | None, name: str, default: float = np.nan) -> float:
    if vector is None:
        return default
    values = setting(vector, name).values
    if vector.is_coded or len(values) != 1 or not np.isfinite(values[0]):
        raise FormulaError(f"{name} must be a single number.")
    return float(values[0])


def flag(vector: Vector | None, name: str, default: bool = False) -> bool:
    if vector is None:
        return default
    if vector.per_row or vector.is_coded or len(vector.values) != 1 or vector.missing()[0]:
        raise FormulaError(f"{name} must be TRUE or FALSE.")
    return bool(vector.values[0])


def single_text(vector: Vector | None, name: str, default: str = "") -> str:
    if vector is None:
        return default
    texts = setting(vector, name).texts()
    if vector.kind != "text" or len(texts) != 1 or texts[0] is None:
        raise FormulaError(f"{name} must be a single piece of text.")
    return texts[0]


def look_up(table: ArrayLike, codes: Ints, missing: float) -> NDArray[Any]:
    """Each code's entry in `table`, and `missing` for the code -1."""
    return np.array([*np.asarray(table).tolist(), missing])[codes]


def relabelled(vector: Vector, labels: Sequence[str | None]) -> Vector:
    """The same codes under new labels. Equal labels merge, and None is missing."""
    distinct = tuple(label for label in dict.fromkeys(labels) if label is not None)
    if len(distinct) == len(labels):
        return replace(vector, labels=distinct)
    return replace(vector, values=_codes_among(labels, distinct, vector.values), labels=distinct)


def recoded(vector: Vector, labels: Sequence[str]) -> Vector:
    """The same values as codes into `labels`. Values that are not among them become missing."""
    if vector.labels == tuple(labels):
        return vector
    codes = _codes_among(vector.labels, labels, vector.values)
    return replace(vector, values=codes, labels=tuple(labels))


def _codes_among(old: Sequence[str | None], new: Sequence[str], codes: Ints) -> Ints:
    places: dict[str | None, int] = {label: place for place, label in enumerate(new)}
    return look_up([places.get(label, -1) for label in old], codes, -1)


def used_labels(vector: Vector) -> list[str]:
    counts = np.bincount(vector.values + 1, minlength=len(vector.labels) + 1)[1:]
    return [label for label, count in zip(vector.labels, counts.tolist(), strict=True) if count]


def as_text(vector: Vector) -> Vector:
    """Text. The labels of numbers and logicals come in increasing order of value."""
    vector = one_column(vector)
    if vector.is_coded:
        return replace(vector, kind="text", ordered=False)
    codes, distinct = pd.factorize(vector.values, sort=True)
    if vector.kind == "logical":
        labels = ["TRUE" if value else "FALSE" for value in distinct.tolist()]
    elif vector.kind == "integer":
        labels = [str(int(value)) for value in distinct.tolist()]
    else:
        labels = [number_text(value) for value in distinct.tolist()]
    return relabelled(Vector("text", codes, vector.per_row), labels)


def as_factor(x: Vector) -> Vector:
    """A factor as it is, or else one whose levels are the values in order; text by code point."""
    if x.kind == "factor":
        return x
    text = recoded(x, sorted(used_labels(x))) if x.kind == "text" else as_text(x)
    return replace(text, kind="factor")


def factor_codes(vector: Vector) -> Vector:
    """A factor as the numbers of its levels, which is all that most R functions see of it."""
    if vector.kind != "factor":
        return vector
    codes = look_up(np.arange(1.0, len(vector.labels) + 1), vector.values, np.nan)
    return Vector("integer", codes, vector.per_row)


def in_common_kind(vectors: Iterable[Vector]) -> list[Vector]:
    """The vectors coerced to one kind. Text then has one set of labels, in sorted order."""
    vectors = list(vectors)
    if any(vector.is_coded for vector in vectors):
        texts = [as_text(vector) for vector in vectors]
        labels = sorted({label for text in texts for label in text.labels})
        return [recoded(text, labels) for text in texts]
    kind = _COERCION_ORDER[0]
    for vector in vectors:
        numbers(vector)
        kind = max(kind, vector.kind, key=_COERCION_ORDER.index)
    return [replace(vector, kind=kind) for vector in vectors]


def aligned(vectors: Sequence[Vector]) -> list[NDArray[Any]]:
    """The values, shaped so that NumPy pairs their entries as R does."""
    if not any(vector.per_row for vector in vectors):
        lengths = [len(vector.values) for vector in vectors]
        return [np.resize(vector.values, max(lengths) if all(lengths) else 0) for vector in vectors]
    if any(not vector.per_row and len(vector.values) != 1 for vector in vectors):
        raise depends_on_other_rows()
    widths = {vector.values.shape[1] for vector in vectors if vector.is_matrix}
    if len(widths) > 1:
        raise FormulaError("it combines matrices that have different numbers of columns.")
    if not widths:
        return [vector.values for vector in vectors]
    return [vector.values if vector.is_matrix else vector.values[:, None] for vector in vectors]


def result_of(vectors: Sequence[Vector], kind: VectorKind, values: NDArray[Any]) -> Vector:
    """The result of a function that works entry by entry on `vectors`."""
    names = next((vector.column_names for vector in vectors if vector.column_names), ())
    per_row = any(vector.per_row for vector in vectors)
    return Vector(kind, values, per_row, column_names=names)
