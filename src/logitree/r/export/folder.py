"""Writing the exported folder: the data, Python's results, the script and its helpers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from logitree.data.table import Table
from logitree.errors import FileError, RError, SpecError
from logitree.io.atomic import replacing
from logitree.model.account import Account
from logitree.model.record import Record, Rows
from logitree.model.rules import MeanRule
from logitree.r.bridge.pool import call_r, scripts_folder
from logitree.r.export.script import write_script
from logitree.r.export.setting import Setting

SCRIPT = "refit.R"
_FILES = (SCRIPT, "helpers.R", "data.rds", "python.rds")


def export(record: Record, account: Account, table: Table, folder: Path, overwrite: bool) -> Path:
    if account.imputations > 1:
        raise SpecError(
            "A pool has no one data set to refit. Export, or verify, the fit to each completed one."
        )
    folder = folder.expanduser()
    taken = [name for name in _FILES if (folder / name).exists()]
    if taken and not overwrite:
        raise FileError(
            f"{folder} already holds {taken[0]}. Choose another folder, or ask to overwrite it."
        )
    setting = Setting.of(record, account, table)
    script, results = write_script(setting), _recorded_results(setting)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as files:
            paths = [files.enter_context(replacing(folder / name)) for name in _FILES]
            paths[0].write_text(script, encoding="utf-8")
            paths[1].write_text(_helpers(), encoding="utf-8")
            call_r("write_table", columns=setting.data_for_r(), path=str(paths[2]))
            call_r("saveRDS", object=results, file=str(paths[3]), version=2)
    except (OSError, RError) as error:
        raise FileError(f"Cannot write into {folder}: {error}.") from error
    return folder / SCRIPT


def _helpers() -> str:
    parts = (path.read_text("utf-8") for path in sorted(scripts_folder().glob("export/*.R")))
    return "\n".join(["# Helpers for refit.R. They use base R alone.\n", *parts])


def _recorded_results(setting: Setting) -> dict[str, Any]:
    record, account, new = setting.record, setting.account, setting.new
    rule, coef, se = record.rule, record.coefficients(), record.standard_errors()

    def branches(rows: Rows) -> Any:
        if isinstance(rule, MeanRule):
            return record.predict(rows)
        return np.exp(np.concatenate(rule.all_log_branches(record.eta(rows), record.context(rows))))

    def on_fitted_rows(compute: Any) -> Any:
        return np.concatenate(new.map(lambda positions: compute(new.encode(positions)).T))

    stages = []
    parts = zip(
        account.stages, record.stage_coefficients(), setting.stage_terms, rule.spans, strict=True
    )
    for stage, positions, terms, span in parts:
        stages.append(
            {
                "name": stage.name or account.outcome,
                # R names a frozen variable after its knots, so those are matched by position.
                "terms": None if setting.freezes(setting.formula_of(stage.name)) else terms,
                "coef": coef[positions],
                "se": se[positions],
                "loglik": np.array([stage.loglik]),
                "sandwich": account.has_sandwich,
                "groups": list(_covariances(record, span.start)) or None,
            }
        )
    return {
        "stages": stages,
        "predictions": on_fitted_rows(record.predict),
        "stage_predictions": on_fitted_rows(branches),
        "versions": account.versions,
    }


def _covariances(record: Record, predictor: int) -> Iterator[dict[str, Any]]:
    """Each group term's covariance, relative to the dispersion as lme4 has it."""
    dispersion = record.rule.dispersion if isinstance(record.rule, MeanRule) else 1.0
    for varying in record.predictors[predictor].varying:
        root, columns = (
            record.params[varying.root],
            record.encoding.groupings[varying.grouping].columns,
        )
        for low, high in pairwise([0, *accumulate(varying.blocks)]):
            yield {
                "columns": list(columns),
                "covariance": (root @ root.T)[low:high, low:high] / dispersion,
            }
