"""Arguments that many functions take: their defaults, and checks on them."""

from __future__ import annotations

from numbers import Integral

import numpy as np

from logitree.errors import SpecError
from logitree.spec.aliases import Seed

DEFAULT_LEVEL = 0.95
DEFAULT_LINK = "logit"
DEFAULT_FAMILY = "gaussian"
# Imputation's sweeps over the columns.
DEFAULT_ITERATIONS = 10


def generator(seed: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise SpecError(
            f"seed must be a whole number that is not negative, or a NumPy Generator; got {seed!r}."
        ) from None


def positive_count(name: str, value: object) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < 1:
        raise SpecError(f"{name} must be a positive whole number; got {value!r}.")
    return int(value)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise SpecError(f"{name} must be True or False; got {value!r}.")
    return bool(value)
