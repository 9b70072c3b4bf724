"""The result of a check against R."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

from logitree.document import Block, Document, Heading, Paragraph

# The quantity of a line that stands for everything in its stage.
WHOLE_STAGE = "all"


@dataclass(frozen=True)
class Line:
    """The comparison of one quantity. One that was not checked has no tolerance."""

    quantity: str
    difference: float
    tolerance: float
    note: str = ""

    @classmethod
    def unchecked(cls, quantity: str, why: str) -> Line:
        return cls(quantity, math.nan, math.nan, f"not checked: {why}")

    @property
    def ok(self) -> bool | None:
        return None if math.isnan(self.tolerance) else bool(self.difference <= self.tolerance)


def as_table(lines: Iterable[tuple[str, Line]]) -> pd.DataFrame:
    """`Verification.table`, from lines and the names of their stages."""
    rows = [
        (stage, line.quantity, line.difference, line.tolerance, line.ok, line.note)
        for stage, line in lines
    ]
    columns = ["stage", "quantity", "difference", "tolerance", "ok", "note"]
    return pd.DataFrame(rows, columns=columns).astype({"ok": "boolean"})


@dataclass(frozen=True, eq=False, repr=False)
class Verification:
    """The result of `verify`, which is true if it is `ok`.

    Attributes:
        table: The largest difference, and its tolerance, by stage and quantity.
            Its column `ok` is missing where the quantity was not checked.
        versions: The software that made the fit, and the R that checked it.
        causes: Likely reasons for a mismatch.
        other_models: How far some different models are from this one. Never a failure.
    """

    table: pd.DataFrame
    versions: dict[str, dict[str, str]]
    causes: tuple[str, ...] = ()
    other_models: pd.DataFrame | None = None

    @property
    def ok(self) -> bool:
        """Whether something was checked, and nothing that was checked differs."""
        checked = self.table["ok"].dropna()
        return bool(len(checked) and checked.all())

    @property
    def complete(self) -> bool:
        """Whether everything was checked, whatever the result."""
        return bool(self.table["ok"].notna().all())

    @property
    def heading(self) -> str:
        """What differs, what agrees and what was not checked."""
        ok = self.table["ok"]
        results = {"differ in": ~ok.fillna(True), "agree on": ok.fillna(False)}
        clauses = [
            f"{words} {_name_quantities(self.table, chosen)}"
            for words, chosen in results.items()
            if chosen.any()
        ] or ["were not compared"]
        if not self.complete:
            clauses.append(f"not checked: {_name_quantities(self.table, ok.isna())}")
        return "R and Python " + "; ".join(clauses)

    def __bool__(self) -> bool:
        return self.ok

    def summary(self) -> Document:
        shown = self.table.assign(
            difference=self.table["difference"].map("{:.1e}".format).replace("nan", ""),
            tolerance=self.table["tolerance"].map("{:.1e}".format).replace("nan", ""),
            ok=self.table["ok"].map({True: "yes", False: "NO"}).fillna("-"),
        )
        blocks: list[Block] = [
            Heading(self.heading),
            _without_empty_notes(shown),
        ]
        if self.causes:
            blocks.append(Paragraph("\n".join(f"Likely cause: {cause}" for cause in self.causes)))
        if self.other_models is not None:
            blocks += [
                Heading("Different models, for comparison only", level=2),
                _without_empty_notes(self.other_models),
            ]
        lines = (
            f"{side.capitalize()}: "
            + ", ".join(f"{name} {version}" for name, version in software.items())
            for side, software in self.versions.items()
        )
        return Document((*blocks, Paragraph("\n".join(lines))))

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().to_html()


def _without_empty_notes(table: pd.DataFrame) -> pd.DataFrame:
    return table if (table["note"] != "").any() else table.drop(columns="note")


def _name_quantities(table: pd.DataFrame, chosen: pd.Series[bool]) -> str:
    """The quantities in the `chosen` rows, with their stages where only some stages are chosen."""
    parts = []
    for quantity in table.loc[chosen, "quantity"].unique():
        rows = table["quantity"] == quantity
        stages = ", ".join(f"'{stage}'" for stage in table.loc[rows & chosen, "stage"])
        if quantity == WHOLE_STAGE:
            parts.append(f"stage {stages}")
        else:
            parts.append(quantity if chosen[rows].all() else f"{quantity} (stage {stages})")
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
