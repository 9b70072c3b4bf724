"""Writing the exported folder: the data, Python's results, the script and its helpers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from logitree.arrays import Floats
from logitree.data.table import Table
from logitree.errors import FileError, RError, SpecError
from logitree.inference.fitted import FittedModel
from logitree.io.atomic import replacing
from logitree.model.group_terms import GroupTerm
from logitree.model.structure import Rows
from logitree.r.bridge.pool import call_r, scripts_folder
from logitree.r.bridge.versions import r_versions
from logitree.r.export.exported_fit import ExportedFit
from logitree.r.export.script import write_script

SCRIPT = "refit.R"
_FILES = (SCRIPT, "helpers.R", "data.rds", "python.rds")


def export(model: FittedModel, table: Table, folder: Path, overwrite: bool) -> Path:
    if model.uncertainty.imputations > 1:
        raise SpecError(
            "A pool has no one data set to refit. Export, or verify, the fit to each completed one."
        )
    folder = folder.expanduser()
    taken = [name for name in _FILES if (folder / name).exists()]
    if taken and not overwrite:
        raise FileError(
            f"{folder} already holds {taken[0]}. Choose another folder, or ask to overwrite it."
        )
    exported = ExportedFit.of(model, table)
    script = write_script(exported)
    results = _recorded_results(exported)
    r_versions()  # With no R to write the data, this refuses before a folder is made.
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as files:
            paths = [files.enter_context(replacing(folder / name)) for name in _FILES]
            paths[0].write_text(script, encoding="utf-8")
            paths[1].write_text(_helpers(), encoding="utf-8")
            call_r("write_table", columns=exported.data_for_r(), path=str(paths[2]))
            call_r("write_object", object=results, path=str(paths[3]))
    except (OSError, RError) as error:
        raise FileError(f"Cannot write into {folder}: {error}.") from error
    return folder / SCRIPT


def _helpers() -> str:
    parts = (path.read_text("utf-8") for path in sorted(scripts_folder().glob("export/*.R")))
    return "\n".join(
        ["# Helpers for refit.R. They use only the packages that come with R.\n", *parts]
    )


def _recorded_results(exported: ExportedFit) -> dict[str, Any]:
    model = exported.observed.model
    new = exported.new
    structure = model.structure
    account = model.account

    def branches(rows: Rows) -> Any:
        context = structure.context(rows, model.params)
        return np.concatenate(
            model.rule.branch_probabilities(model.linear_predictors(rows), context)
        )

    def on_fitted_rows(compute: Any) -> Any:
        return np.concatenate(new.map(lambda positions: compute(new.encode(positions)).T))

    stages = []
    for position, (stage, places) in enumerate(
        zip(account.stages, structure.stage_coefficients, strict=True)
    ):
        # R names a frozen variable after its knots, so those are matched by position.
        has_names = len(places) and not exported.freezes(exported.formula_of(stage.name))
        stages.append(
            {
                "name": stage.name or account.outcome,
                "terms": exported.stage_terms[position] if has_names else None,
                "coef": model.params[places],
                "se": model.standard_errors[places],
                "loglik": np.array([stage.loglik]),
                "other_errors": _other_errors(model),
                "groups": list(_covariances(model, position)) or None,
            }
        )
    return {
        "stages": stages,
        "loglik": np.array([account.loglik]),
        "tied": model.rule.couples_stages or any(len(b.stages) > 1 for b in exported.blocks),
        "inclusive": _inclusive(model),
        "groups": [_effects(exported, term) for term in structure.groups] or None,
        "predictions": on_fitted_rows(model.predictions),
        "stage_predictions": on_fitted_rows(branches),
        "versions": account.versions,
    }


def _inclusive(model: FittedModel) -> Floats | None:
    """The coefficient of the inclusive values."""
    if not model.rule.couples_stages:
        return None
    if model.spec.inclusive == "estimate":
        return model.params[model.structure.predictors[-1].params]
    return np.array([model.spec.inclusive], dtype=np.float64)


def _effects(exported: ExportedFit, term: GroupTerm) -> dict[str, Floats]:
    """A group term's estimates, and the place of each row's group among them, counting from one."""
    params = exported.observed.model.params
    slots = exported.encoded.slots(term)
    return {
        "root": params[term.root],
        "effects": params[term.effects],
        "slots": np.where(slots < 0, np.nan, slots + 1.0),
    }


def _other_errors(model: FittedModel) -> str | None:
    """Why the errors are not those of R's fits to the stages, if they are not."""
    # The pull of learned scales is one direction in which all the coefficients move.
    pull = (model.structure.size, 1)
    is_ensemble = model.spec.model == "ensemble"
    if is_ensemble and any(f.matrix.shape == pull for f in model.uncertainty.factors[1:]):
        return "they allow for the learned scales"
    return "they are sandwich errors" if model.spec.has_survey_design else None


def _covariances(model: FittedModel, stage: int) -> Iterator[dict[str, Any]]:
    """Each group term's covariance, relative to the dispersion as lme4 has it."""
    for term in model.structure.groups_in(stage):
        root = model.params[term.root]
        grouping = model.structure.encoding.groupings[term.grouping]
        for block in np.unique(term.blocks):
            own = np.ix_(*[term.blocks == block] * 2)
            yield {
                "columns": list(grouping.columns),
                "covariance": (root @ root.T)[own] / model.rule.dispersion,
            }
