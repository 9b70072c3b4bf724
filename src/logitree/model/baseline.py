"""`baseline=`: someone else's probabilities, written into each stage's formula as an offset."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from logitree.arrays import Bools
from logitree.data.table import Table
from logitree.errors import DataError, SpecError, listing
from logitree.formula.terms import quoted
from logitree.model.stages.base import CategoryStage
from logitree.spec.labels import Label
from logitree.spec.link import ProbabilityLink
from logitree.spec.spec import Spec

# A bookmaker's probabilities add up to a little over one, and only their ratios matter.
_SUM_RANGE = (0.9, 1.3)


@dataclass(frozen=True)
class Baseline:
    """The columns of probabilities and of availability, by category. One may be left to remain."""

    columns: dict[int, str]
    available: dict[int, str]

    def check(self, table: Table, labels: Sequence[Label], offered: Bools | None) -> Bools:
        """Refuse what cannot be probabilities; return the rows that have all that they need."""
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
            total += np.where(counted, values, 0)
        low, high = (-1, 1 - 1e-12) if absent else _SUM_RANGE
        if (wrong := (total > high) | ((total < low) & (offered is None))).any():
            fault = f"which leaves nothing for {absent[0]!r}" if absent else "and not to about one"
            raise DataError(
                f"The baseline probabilities add up to {total[wrong][0]:.3g} in "
                f"{table.describe_rows(wrong)}, {fault}."
            )
        return ~np.isnan(total)

    def added_to(self, right: str, stage: CategoryStage, spec: Spec) -> tuple[str, str | None]:
        """The stage's right side with the baseline in it, and the name of any slope on that."""
        link = stage.family and stage.family.link
        if not isinstance(link, ProbabilityLink):
            raise SpecError(
                f"A baseline is an offset for yes/no stages, which {stage.name!r} is not."
            )
        first, second = map(self._total, stage.branches)
        code = link.in_formula(first, second)
        if self.available:
            code = f"ifelse({first} > 0 & {second} > 0, {code}, 0)"
        if not spec.baseline_slope:
            return f"{right} + offset({code})", None
        (term,) = spec.stage_terms(f"~ {code}").terms
        return f"{right} + {code}", term.label

    def _total(self, branch: tuple[int, ...]) -> str:
        parts = list(map(self._if_offered, branch))
        return parts[0] if len(parts) == 1 else f"({' + '.join(parts)})"

    def _if_offered(self, category: int) -> str:
        if category in self.columns:
            probability = quoted(self.columns[category])
        else:
            probability = f"(1 - {' - '.join(map(self._or_zero, self.columns))})"
        if category not in self.available:
            return probability
        return f"ifelse({quoted(self.available[category])} > 0, {probability}, 0)"

    def _or_zero(self, category: int) -> str:
        """An option that was not on offer may have no probability at all."""
        name = quoted(self.columns[category])
        return f"ifelse(is.na({name}), 0, {name})" if category in self.available else name
