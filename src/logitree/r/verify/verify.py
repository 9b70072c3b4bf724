"""`lt.verify`: run the exported script in a separate Rscript, and read its verdict."""

from __future__ import annotations

import shutil
import subprocess
import tempfile
import warnings
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from logitree.data.table import Table, fingerprint
from logitree.errors import LogitreeError, LogitreeWarning, RError, RuntimeSetupError, SpecError
from logitree.formula.terms import parse_formula
from logitree.model.rules import CategoryRule
from logitree.parallel import Progress
from logitree.r.bridge.runtime import current_runtime, foreign_environment
from logitree.r.export.folder import export
from logitree.r.verify.report import TABLE_COLUMNS, Verification
from logitree.r.verify.saved import verify_against
from logitree.regression import multinom, polr
from logitree.results.fit import Fit

# Rows times coefficients, past which the side comparison would take far longer than the check.
_MOST_WORK_FOR_OTHERS = 2e7


def verify(
    fit: Fit,
    *,
    against: str | PathLike[str] | None = None,
    rscript: str | PathLike[str] | None = None,
    data: Any = None,
) -> Verification:
    """Check a fit against native R.

    Args:
        fit: Any fit.
        against: An .rds file that holds a `bayesglm`, `glm`, `polr` or `multinom`
            object, or a list of them, to compare with by label. Without it, the model
            is refitted by the script that `fit.to_r` writes.
        rscript: The Rscript to run that script with, if not logitree's own.
        data: The training rows, for a fit that was saved without them.
    """
    if not isinstance(fit, Fit):
        raise SpecError(f"verify needs a fit; got {type(fit).__name__}. Use lt.load for a file.")
    if against is not None:
        if rscript is not None or data is not None:
            raise SpecError("against= compares two finished fits, so takes no rscript= or data=.")
        return verify_against(fit, Path(against))
    table = fit.training_table(data, check=False)
    with tempfile.TemporaryDirectory() as name, Progress("Refitting in R", None):
        folder = Path(name)
        _run(export(fit.record, fit.account, table, folder, overwrite=False), rscript)
        found = pd.read_csv(folder / "table.csv", keep_default_na=False, na_values=["NA", "NaN"])
        lines = (folder / "versions.txt").read_text().splitlines()
    names = ["all", *(stage.name or fit.account.outcome for stage in fit.account.stages)]
    found = found.assign(stage=[names[number] for number in found["stage"]])[TABLE_COLUMNS]
    causes = []
    if (
        data is not None
        and fingerprint(table, fit.account.columns) != fit.provenance["data_fingerprint"]
    ):
        causes.append("these data differ, in their values or order, from those that were fitted.")
    return Verification(
        found,
        {"fitted": dict(fit.account.versions), "checked": dict(line.split() for line in lines)},
        () if found["ok"].all() else tuple(causes),
        _other_models(fit, table),
    )


def _run(script: Path, rscript: str | PathLike[str] | None) -> None:
    if rscript is None:
        runtime = current_runtime()
        program, environment = str(runtime.rscript), runtime.environment
    elif found := shutil.which(Path(rscript).expanduser()):
        program, environment = found, foreign_environment()
    else:
        raise RuntimeSetupError(
            f"There is no program {str(rscript)!r}. Give the path of an Rscript."
        )
    done = subprocess.run(
        [program, "--no-init-file", script],
        env=environment | {"LOGITREE_REPORT": str(script.parent)},
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if not (script.parent / "versions.txt").exists():
        raise RError(f"{program} could not run the exported script:\n{done.stderr.strip()[-1500:]}")


def _other_models(fit: Fit, table: Table) -> pd.DataFrame | None:
    """The usual models for categories, fitted to the same rows with the main fixed terms."""
    rule, account = fit.record.rule, fit.account
    if not isinstance(rule, CategoryRule):
        return None
    models: dict[str, Any] = {"nnet::multinom": multinom}
    if rule.ordered and len(rule.categories) > 2:
        models["MASS::polr"] = polr
    frame = table.snapshot(account.columns).to_frame()
    ours = fit.predict(frame)
    frame, ours = (part[ours.notna().all(axis=1).to_numpy()] for part in (frame, ours))
    if account.outcome in frame and frame[account.outcome].dtype.kind == "O":
        dtype = pd.CategoricalDtype(pd.Index(rule.categories), rule.ordered)
        frame[account.outcome] = frame[account.outcome].astype(object).astype(dtype)
    main = parse_formula(account.call.explicit_formula, ())
    formula = f"{main.response_code} ~ {replace(main, groups=()).right_side()}"
    rows = []
    for name, model in models.items():
        if model.__name__ == account.kind:
            continue
        distance, loglik, note = np.nan, np.nan, "not fitted: it would take too long"
        if len(frame) * len(fit.record.labels) <= _MOST_WORK_FOR_OTHERS:
            try:
                with warnings.catch_warnings(action="ignore", category=LogitreeWarning):
                    weights = account.call.arguments.get("weights")
                    other = model(formula, frame, weights=weights)
                    distance = np.nanmax(np.abs(other.predict().to_numpy() - ours.to_numpy()))
                loglik, note = other.loglik - fit.loglik, ""
            except LogitreeError as error:
                note = f"not fitted: {error}"
        rows.append((name, distance, loglik, note))
    columns = ["model", "largest_probability_difference", "loglik_minus_ours", "note"]
    return pd.DataFrame(rows, columns=columns) if rows else None
