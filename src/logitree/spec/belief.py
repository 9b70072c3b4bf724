"""A prior on a predicted probability."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

import pandas as pd

from logitree.errors import SpecError
from logitree.spec.labels import Label, plain, spell

_SPREADS = ("sd", "logit_sd", "n")


@dataclass(frozen=True, repr=False, eq=False)
class Belief:
    """ "For someone like this, about 30%, give or take 5."

    Attributes:
        at: A dict of predictor values; or a DataFrame, for a belief about its average.
        probability: `{category: p}`, where a key may be a tuple of categories; or a
            number, for `bayesglm`.
        sd: The standard deviation of a normal prior on each probability.
        logit_sd: The same, on each probability's logit.
        n: How many observations the belief is worth.
    """

    at: Any
    probability: Any
    _: KW_ONLY
    sd: float | None = None
    logit_sd: float | None = None
    n: float | None = None

    def __post_init__(self) -> None:
        if isinstance(self.at, pd.DataFrame) and len(self.at):
            object.__setattr__(self, "at", self.at.copy())
        elif isinstance(self.at, Mapping | pd.Series) and all(
            pd.api.types.is_scalar(v) or isinstance(v, pd.Interval) for _, v in self.at.items()
        ):
            object.__setattr__(
                self, "at", {str(name): plain(value) for name, value in self.at.items()}
            )
        elif self.at is not None:  # None stands for rows that were not saved.
            raise SpecError(
                "A belief is at a dict of single values, or at a DataFrame with some rows."
            )
        if hasattr(self.probability, "items"):
            object.__setattr__(
                self, "probability", {plain(k): plain(p) for k, p in self.probability.items()}
            )
        given = [name for name in _SPREADS if getattr(self, name) is not None]
        if len(given) != 1:
            raise self.refusal(f"give exactly one of sd, logit_sd and n, not {len(given)}")
        if not (isinstance(self.spread, Real) and 0 < self.spread < math.inf):
            raise self.refusal(f"{given[0]} must be positive and finite")
        if not self.statements:
            raise self.refusal("it states no probability")
        for _, p in self.statements:
            if not (isinstance(p, Real) and 0 < float(p) < 1):
                raise self.refusal(
                    f"a probability must lie strictly between 0 and 1, and {p!r} does not"
                )
            if self.sd is not None and self.sd**2 >= p * (1 - p):
                raise self.refusal(
                    f"no probability with mean {p:g} has an sd of {self.sd:g}; "
                    f"the most is {math.sqrt(p * (1 - p)):.3g}"
                )
        if sum(p for _, p in self.statements) > 1 + 1e-9:
            raise self.refusal("its probabilities add up to more than one")
        named = [spell(label) for labels, _ in self.statements for label in labels]
        if len(set(named)) < len(named):
            raise self.refusal("it names a category twice")

    @property
    def form(self) -> str:
        return next(name for name in _SPREADS if getattr(self, name) is not None)

    @property
    def spread(self) -> float:
        spread: float = getattr(self, self.form)
        return spread

    @property
    def statements(self) -> list[tuple[tuple[Label, ...], float]]:
        """Categories and their probability. A bare number has no categories."""
        if not isinstance(self.probability, dict):
            return [((), self.probability)]
        return [
            (key if isinstance(key, tuple) else (key,), p) for key, p in self.probability.items()
        ]

    @property
    def place(self) -> str:
        if isinstance(self.at, dict):
            return ", ".join(f"{name} = {spell(value)}" for name, value in self.at.items())
        if self.at is not None and len(self.at) == 1:
            return "the given row"
        return "the average of " + ("some rows" if self.at is None else f"{len(self.at):,} rows")

    def refusal(self, reason: str) -> SpecError:
        return SpecError(f"Cannot use {self!r}: {reason}.")

    def __repr__(self) -> str:
        at = repr(self.at) if isinstance(self.at, dict) else f"<{self.place}>"
        spreads = "".join(
            f", {name}={getattr(self, name)!r}"
            for name in _SPREADS
            if getattr(self, name) is not None
        )
        return f"Belief({at}, {self.probability!r}{spreads})"
