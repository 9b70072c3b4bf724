"""`baseline=`: someone else's probabilities, written into each stage's formula as an offset."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from logitree.arrays import Bools
from logitree.data.table import Table
from logitree.errors import DataError, SpecError, listing
from logitree.fitting.inputs import Inputs
from logitree.formula.terms import parse_formula, quoted
from logitree.model.stages import BinaryStage, CumulativeStage
from logitree.spec.labels import Label
from logitree.spec.link import Robit

_QUANTILES = {
    "probit": "qnorm({p})",
    "cloglog": "log(-log1p(-{p}))",
    "cauchit": "qt({p}, 1)",
    "robit": "qt({p}, {df!r})",
}
# A bookmaker's probabilities add up to a little over one, and only their ratios matter.
_SUM_RANGE = (0.9, 1.3)


def refuse_slope_alone(inputs: Inputs) -> None:
    if inputs.get("baseline_slope"):
        raise SpecError("baseline_slope=True needs a baseline=.")


@dataclass(frozen=True)
class Crowd:
    """The columns of probabilities and of availability, by category. One may be left to remain."""

    columns: dict[int, str]
    available: dict[int, str]

    def check(self, table: Table, labels: Sequence[Label], offered: Bools | None) -> Bools:
        """Refuse what cannot be probabilities; return the rows where none is missing."""
        absent = [label for position, label in enumerate(labels) if position not in self.columns]
        if absent[1:]:
            raise SpecError(
                f"baseline has no column for {listing(absent)}. Only one may be left out."
            )
        total = np.zeros(len(table))
        for position, name in self.columns.items():
            values = table.amounts(name, "Baseline probabilities")
            counted = np.ones(len(table), dtype=bool) if offered is None else offered[position]
            if (wrong := counted & ((values <= 0) | (values >= 1))).any():
                raise DataError(
                    "Baseline probabilities must lie strictly between 0 and 1, but "
                    f"{name!r} is {values[wrong][0]:g} in {table.describe_rows(wrong)}."
                )
            total += values * counted
        low, high = (-1, 1 - 1e-12) if absent else _SUM_RANGE
        if (wrong := (total > high) | ((total < low) & (offered is None))).any():
            raise DataError(
                f"The baseline probabilities add up to {total[wrong][0]:.3g} in "
                f"{table.describe_rows(wrong)}"
                + (
                    f", which leaves nothing for {absent[0]!r}."
                    if absent
                    else ", and not to about one."
                )
            )
        return ~np.isnan(total)

    def add_to(
        self, right: str, stage: BinaryStage | CumulativeStage, inputs: Inputs
    ) -> tuple[str, str | None]:
        """The stage's right side with the baseline in it, and the name of any slope on that."""
        if not isinstance(stage, BinaryStage):
            raise SpecError(
                f"A baseline is an offset for yes/no stages, which {stage.name!r} is not."
            )
        first, second = (self._total(branch) for branch in stage.branches)
        code = _QUANTILES.get(stage.link.name, "log({first}/{second})").format(
            first=first, second=second, p=f"{first}/({first} + {second})",
            df=float(stage.link.df) if isinstance(stage.link, Robit) else None,
        )  # fmt: skip
        if self.available:
            code = f"ifelse({first} > 0 & {second} > 0, {code}, 0)"
        if not inputs.get("baseline_slope"):
            return f"{right} + offset({code})", None
        (term,) = parse_formula(f"~ {code}", (), parent=inputs.explicit_formula).terms
        return f"{right} + {code}", term.label

    def _total(self, branch: tuple[int, ...]) -> str:
        rest = f"(1 - {' - '.join(map(quoted, self.columns.values()))})"
        parts = [quoted(self.columns[c]) if c in self.columns else rest for c in branch]
        parts = [
            f"{part} * {quoted(self.available[c])}" if c in self.available else part
            for c, part in zip(branch, parts, strict=True)
        ]
        return (
            parts[0]
            if len(parts) == 1 and branch[0] not in self.available
            else f"({' + '.join(parts)})"
        )
