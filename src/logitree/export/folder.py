"""Writing the exported folder: the data, Python's results, the script and its helpers."""

from __future__ import annotations

import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from logitree.bridge.pool import call_r, scripts_folder
from logitree.design.table import Table
from logitree.errors import FileError, RError
from logitree.export.script import write_script
from logitree.export.setting import Setting
from logitree.model.account import Account
from logitree.model.record import Record, Rows
from logitree.model.rules import MeanRule
from logitree.storage.atomic import replacing

SCRIPT = "refit.R"
_FILES = (SCRIPT, "helpers.R", "data.rds", "python.rds")


def export(record: Record, account: Account, table: Table, folder: Path, overwrite: bool) -> Path:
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
            shutil.copyfile(scripts_folder() / "export" / "helpers.R", paths[1])
            call_r("write_table", columns=setting.data_for_r(), path=str(paths[2]))
            call_r("saveRDS", object=results, file=str(paths[3]), version=2)
    except (OSError, RError) as error:
        raise FileError(f"Cannot write into {folder}: {error}.") from error
    return folder / SCRIPT


def _recorded_results(setting: Setting) -> dict[str, Any]:
    record, account, new = setting.record, setting.account, setting.new
    rule, coef, se = record.rule, record.coefficients(), record.standard_errors()

    def branches(rows: Rows) -> Any:
        if isinstance(rule, MeanRule):
            return record.predict(rows)
        return np.exp(np.concatenate(rule.all_log_branches(record.eta(rows), rows.available)))

    def on_fitted_rows(compute: Any) -> Any:
        return np.concatenate(new.map(lambda positions: compute(new.encode(positions)).T))

    stages = []
    for stage, positions in zip(account.stages, record.stage_coefficients(), strict=True):
        terms = [record.labels[position][1] for position in positions]
        stages.append(
            {
                "name": stage.name or account.outcome,
                # R names a frozen variable after its knots, so those are matched by position.
                "terms": None if setting.freezes(setting.formula_of(stage.name)) else terms,
                "coef": coef[positions],
                "se": se[positions],
                "loglik": np.array([stage.loglik]),
            }
        )
    return {
        "stages": stages,
        "predictions": on_fitted_rows(record.predict),
        "stage_predictions": on_fitted_rows(branches),
        "versions": account.versions,
    }
