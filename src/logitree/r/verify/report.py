"""The result of a check against R."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from logitree.document import Block, Document, Heading, Paragraph

TABLE_COLUMNS = ["stage", "quantity", "difference", "tolerance", "ok", "note"]


@dataclass(frozen=True, eq=False, repr=False)
class Verification:
    """True if R and Python agree.

    Attributes:
        table: The largest difference, and its tolerance, by stage and quantity.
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
        return bool(self.table["ok"].all())

    def __bool__(self) -> bool:
        return self.ok

    def summary(self) -> Document:
        shown = self.table.assign(
            difference=self.table["difference"].map("{:.1e}".format).replace("nan", ""),
            tolerance=self.table["tolerance"].map("{:.0e}".format).replace("nan", ""),
            ok=self.table["ok"].map({True: "yes", False: "NO"}),
        )
        blocks: list[Block] = [
            Heading("R and Python agree" if self.ok else "R and Python differ"),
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
            + ", ".join(f"{name} {version}" for name, version in own.items())
            for side, own in self.versions.items()
        )
        return Document((*blocks, Paragraph("\n".join(lines))))

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().to_html()


def _without_empty_notes(table: pd.DataFrame) -> pd.DataFrame:
    return table if (table["note"] != "").any() else table.drop(columns="note")
