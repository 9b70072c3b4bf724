"""Running the exported script in a separate Rscript, and reading its verdict."""

from __future__ import annotations

import tempfile
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from logitree.errors import RError
from logitree.parallel import Progress
from logitree.r.bridge.runtime import run_script
from logitree.r.verify import from_fit
from logitree.r.verify.other_models import other_models
from logitree.r.verify.report import Line, Verification, as_table
from logitree.results.fit import Fit


def verify_by_refitting(fit: Fit, rscript: str | PathLike[str] | None, data: Any) -> Verification:
    with tempfile.TemporaryDirectory() as name, Progress("Refitting in R", None):
        folder = Path(name)
        _run(from_fit.export_script(fit, data, folder), rscript)
        found = pd.read_csv(folder / "table.csv", keep_default_na=False, na_values=["NA", "NaN"])
        r_versions = dict(map(str.split, (folder / "versions.txt").read_text().splitlines()))
    names = ["all", *from_fit.stage_names(fit)]
    lines = [
        (
            names[row["stage"]],
            Line(row["quantity"], row["difference"], row["tolerance"], row["note"]),
        )
        for row in found.to_dict("records")
    ]
    lines += [
        ("all", Line.unchecked(quantity, "R takes them from Python"))
        for quantity in from_fit.taken_from_python(fit)
    ]
    causes = []
    differs = any(line.ok is False for _, line in lines)
    if differs and data is not None and not from_fit.are_training_rows(fit, data):
        causes.append("these data differ, in their values or order, from those that were fitted.")
    versions = {"fitted": fit.provenance["versions"], "checked": r_versions}
    return Verification(as_table(lines), versions, tuple(causes), other_models(fit, data))


def _run(script: Path, rscript: str | PathLike[str] | None) -> None:
    done = run_script(script, rscript, {"LOGITREE_REPORT": str(script.parent)})
    if not (script.parent / "versions.txt").exists():
        raise RError(
            f"{done.args[0]} could not run the exported script:\n{done.stderr.strip()[-1500:]}"
        )
