"""A prior on a predicted probability."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

import pandas as pd

from logitree.errors import SpecError
from logitree.frames import as_pandas
from logitree.spec.labels import Label, plain, spell

_SPREADS = ("sd", "logit_sd", "n")


@dataclass(frozen=True, repr=False, eq=False)
class Belief:
    """A prior on a probability: "for someone like this, about 30%, give or take 5".

    Attributes:
        at: A dict of predictor values; or a DataFrame, for a belief about its average.
            If it gives a grouping column, the belief is about that group.
        probability: `{category: p}`, where a key may be a tuple of categories; or a
            number, for `bayesglm`.
        sd: The standard deviation of a normal prior on each probability.
        logit_sd: The same, on each probability's logit.
        n: How many observations the belief is worth.
    """

    at: Mapping[str, Any] | pd.DataFrame | None
    probability: Mapping[Any, float] | float
    _: KW_ONLY
    sd: float | None = None
    logit_sd: float | None = None
    n: float | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "at", as_pandas(self.at, "A belief's rows"))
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

    @staticmethod
    def listed(given: Any) -> list[Belief]:
        """One belief, or a sequence of them, as a list."""
        beliefs = [given] if isinstance(given, Belief) else given
        if not (isinstance(beliefs, list | tuple) and all(isinstance(b, Belief) for b in beliefs)):
            raise SpecError(f"beliefs must be a list of lt.Belief; got {given!r}.")
        return list(beliefs)

    @property
    def rows(self) -> dict[str, list[Any]]:
        """The values that it is about, by column."""
        if self.at is None:
            raise self.refusal("its rows were left out when the fit was saved without data")
        if isinstance(self.at, pd.DataFrame):
            return {str(name): column.tolist() for name, column in self.at.items()}
        return {name: [value] for name, value in self.at.items()}

    @property
    def size(self) -> int:
        """How many rows it is about."""
        return len(self.at) if isinstance(self.at, pd.DataFrame) else 1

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
        if not isinstance(self.probability, Mapping):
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

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Belief) or repr(self) != repr(other):
            return False
        return self.at is None or self.rows == other.rows

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        at = repr(self.at) if isinstance(self.at, dict) else f"<{self.place}>"
        spreads = "".join(
            f", {name}={getattr(self, name)!r}"
            for name in _SPREADS
            if getattr(self, name) is not None
        )
        return f"Belief({at}, {self.probability!r}{spreads})"
