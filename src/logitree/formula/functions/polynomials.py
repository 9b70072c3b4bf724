"""`poly`, `scale`, and the polynomial contrasts of an ordered factor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, product

import numpy as np

from logitree.arrays import Floats
from logitree.errors import FormulaError, LimitError
from logitree.formula.functions.summaries import accurate_mean
from logitree.formula.vectors import (
    Vector,
    constant,
    flag,
    make_list,
    not_frozen,
    numbers,
    setting,
    single_number,
)
from logitree.limits import MAX_BASIS_COLUMNS

# R's contr.poly refuses more.
MAX_ORDERED_LEVELS = 95


def check_basis_size(columns: float) -> None:
    if columns > MAX_BASIS_COLUMNS:
        raise LimitError(f"a basis is limited to {MAX_BASIS_COLUMNS} columns. Simplify it.")


def basis_size(given: Vector | None, name: str, default: int) -> int:
    size = single_number(given, name, default)
    check_basis_size(size)
    if size < 1 or size != int(size):
        raise FormulaError(f"{name} must be a whole number, at least 1.")
    return int(size)


def columns_of(x: Vector) -> list[Floats]:
    if not x.per_row:
        raise FormulaError("it must be given a column, and not a constant.")
    return list(np.atleast_2d(numbers(x).T))


@dataclass(frozen=True)
class Recurrence:
    """Orthogonal polynomials p, where p[j+1] = (x - alpha[j]) p[j] - norm2[j+1]/norm2[j] p[j-1].

    `norm2` holds 1, and then each polynomial's sum of squares on the training rows, as in R.
    """

    alpha: Floats
    norm2: Floats

    @classmethod
    def learn(cls, x: Floats, degree: int) -> Recurrence:
        # The first rows nearly always settle it, without a sort of them all.
        if all(len(np.unique(rows)) <= degree for rows in (x[:1000], x)):
            raise FormulaError(
                f"a polynomial of degree {degree} needs more than {degree} different values."
            )
        centre = accurate_mean(x)
        x = x - centre
        alpha = []
        norm2 = [1.0, float(len(x))]
        previous = np.zeros(len(x))
        current = np.ones(len(x))
        for _ in range(degree):
            alpha.append((x * current) @ current / norm2[-1])
            following = (x - alpha[-1]) * current - np.divide(norm2[-1], norm2[-2]) * previous
            previous = current
            current = following
            norm2.append(current @ current)
        if not (np.isfinite(norm2).all() and min(norm2) > 0):
            raise FormulaError("its powers overflow or vanish. Rescale the column.")
        return cls(np.array(alpha) + centre, np.array(norm2))

    @classmethod
    def from_list(cls, coefs: Vector, degree: int) -> Recurrence:
        parts = {item.tag: numbers(item) for item in coefs.items}
        if len(parts.get("alpha", ())) < degree or len(parts.get("norm2", ())) < degree + 2:
            raise FormulaError("coefs must be a list of alpha and norm2, as poly() makes it.")
        return cls(parts["alpha"][:degree], parts["norm2"][: degree + 2])

    def to_list(self) -> Vector:
        parts = {"alpha": self.alpha, "norm2": self.norm2}
        return make_list([replace(constant(values), tag=tag) for tag, values in parts.items()])

    def at(self, x: Floats) -> Floats:
        """A row for each degree from 1 on, scaled to length one on the training rows."""
        basis = np.empty((len(self.alpha), len(x)))
        for j, alpha in enumerate(self.alpha):
            np.subtract(x, alpha, out=basis[j])
            if j > 0:
                basis[j] *= basis[j - 1]
                basis[j] -= self.norm2[j + 1] / self.norm2[j] * (basis[j - 2] if j > 1 else 1)
        basis /= np.sqrt(self.norm2[2:, None])
        return basis


def poly_inputs(
    x: Vector, parts: Sequence[Vector], degree: Vector | None
) -> tuple[list[Vector], int]:
    """The variables of a call to poly(), and its degree, which may stand second and unnamed."""
    if len(parts) == 1 and not parts[0].per_row:
        if degree is not None:
            raise FormulaError("it is given two degrees.")
        degree = parts[0]
        parts = ()
    if not all(part.per_row for part in parts):
        raise FormulaError("with several columns, name the degree, as in poly(x, z, degree = 2).")
    power = basis_size(degree, "the degree", 1)
    variables = [x, *parts]
    check_basis_size((power + 1) ** sum(len(columns_of(part)) for part in variables) - 1)
    return variables, power


def poly(
    x: Vector,
    parts: Sequence[Vector] = (),
    degree: Vector | None = None,
    coefs: Vector | None = None,
    raw: Vector | None = None,
    simple: Vector | None = None,
) -> Vector:
    # In R, simple only leaves attributes off the result.
    flag(simple, "simple")
    variables, power = poly_inputs(x, parts, degree)
    columns = [column for variable in variables for column in columns_of(variable)]
    if flag(raw, "raw"):
        bases = [np.array([*accumulate([column] * power, np.multiply)]) for column in columns]
    elif coefs is None:
        raise not_frozen()
    else:
        is_nested = bool(setting(coefs, "coefs").items) and coefs.items[0].kind == "list"
        lists = coefs.items if is_nested else (coefs,)
        if len(lists) != len(columns):
            raise FormulaError("coefs must have one entry for each column.")
        bases = [
            Recurrence.from_list(entry, power).at(column)
            for entry, column in zip(lists, columns, strict=True)
        ]
    # The first column's power varies fastest.
    every = (powers[::-1] for powers in product(range(power + 1), repeat=len(bases)))
    kept = [powers for powers in every if 0 < sum(powers) <= power]
    values = bases[0] if len(bases) == 1 else np.array([_product(bases, row) for row in kept])
    names = tuple(".".join(map(str, powers)) for powers in kept)
    return Vector("number", values.T, per_row=True, column_names=names)


def _product(bases: Sequence[Floats], powers: Sequence[int]) -> Floats:
    factors = [basis[power - 1] for basis, power in zip(bases, powers, strict=True) if power]
    return np.asarray(np.prod(factors, axis=0))


def is_learned(argument: Vector | None, name: str) -> bool:
    """Whether the `center` or `scale` of scale() is to come from the data."""
    return argument is None or (argument.kind == "logical" and flag(argument, name))


def per_column(argument: Vector | None, name: str, columns: int, neutral: float) -> Floats:
    """The `center` or `scale` of scale() as numbers, which are `neutral` if it is FALSE."""
    if argument is None or is_learned(argument, name):
        raise not_frozen()
    if argument.kind == "logical":
        return np.full(columns, neutral)
    values = numbers(setting(argument, name))
    if len(values) != columns:
        raise FormulaError(f"{name} must be TRUE, FALSE, or one number for each column.")
    return values


def scale(x: Vector, center: Vector | None = None, scale: Vector | None = None) -> Vector:
    width = len(columns_of(x))
    values = x.values.reshape(-1, width) - per_column(center, "center", width, 0.0)
    values /= per_column(scale, "scale", width, 1.0)
    return Vector("number", values, per_row=True, column_names=x.column_names)


def polynomial_contrasts(levels: int) -> tuple[tuple[str, ...], Floats]:
    """The suffixes and the matrix of R's `contr.poly`."""
    if levels > MAX_ORDERED_LEVELS:
        raise LimitError(
            f"An ordered factor has {levels:,} levels; the limit for polynomial contrasts is "
            f"{MAX_ORDERED_LEVELS}. Write factor(), or merge some levels."
        )
    scores = np.arange(levels) - (levels - 1) / 2
    basis = np.full((levels, 1), levels**-0.5)
    for _ in range(levels - 1):
        column = scores * basis[:, -1]
        # One projection leaves rounding errors that grow with the degree; two do not.
        for _ in range(2):
            column -= basis @ (basis.T @ column)
        basis = np.column_stack([basis, column / np.linalg.norm(column)])
    suffixes = (".L", ".Q", ".C", *(f"^{degree}" for degree in range(4, levels)))
    return suffixes[: levels - 1], basis[:, 1:]
