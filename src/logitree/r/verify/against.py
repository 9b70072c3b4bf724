"""Comparing a fit, stage by stage and by label, with the models in an .rds file."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from logitree.errors import SpecError, listing
from logitree.r.bridge.versions import r_versions
from logitree.r.verify.agreement import Agreement
from logitree.r.verify.causes import likely_causes
from logitree.r.verify.description import SavedModel, Stage
from logitree.r.verify.from_fit import describe_stages
from logitree.r.verify.from_r import read_models
from logitree.r.verify.report import WHOLE_STAGE, Line, Verification, as_table
from logitree.results.fit import Fit


def verify_against(fit: Fit, path: Path) -> Verification:
    saved = read_models(path)
    stages = list(describe_stages(fit))
    lines: list[tuple[str, Line]] = []
    causes: list[str] = []
    for theirs in saved:
        ours = _counterpart(theirs, stages, path)
        if ours is None:
            first, second = (listing(sorted(side)) for side in theirs.sides)
            lines.append(
                ("all", Line("tree", np.inf, 0.0, f"no stage splits {first} from {second}"))
            )
            causes.append(
                f"different tree: R splits {first} from {second}, and no stage here does."
            )
            continue
        if theirs.sides and theirs.sides == ours.sides[::-1]:
            # A dichotomy is the same logit model whichever of its sides is called a success.
            theirs = replace(theirs, coef=-theirs.coef)
        plain_links = {side.link.removeprefix("quasi") for side in (ours, theirs)}
        if theirs.by_design and len(plain_links) == 1:
            # Under a design the dispersion cancels, so a quasi family is the same model.
            theirs = replace(theirs, link=ours.link)
        agreement = Agreement(ours, theirs)
        lines += [(ours.name, line) for line in agreement.lines]
        if agreement.differs:
            where = f"in stage {ours.name!r}, " if len(stages) > 1 else ""
            causes += [where + cause for cause in likely_causes(agreement)]
    compared = {name for name, _ in lines}
    absent = Line.unchecked(WHOLE_STAGE, "not in the file")
    lines += [(stage.name, absent) for stage in stages if stage.name not in compared]
    versions = {"fitted": fit.provenance["versions"], "checked": r_versions()}
    return Verification(as_table(lines), versions, tuple(causes))


def _counterpart(theirs: SavedModel, stages: list[Stage], path: Path) -> Stage | None:
    """The stage to compare with; None for a dichotomy that the tree lacks."""
    alike = [stage for stage in stages if stage.shape == theirs.shape]
    if not alike:
        twin = {"glm": "bayesglm", "polr": "bayespolr" if theirs.has_prior else "polr"}
        raise SpecError(
            f"{path} holds a {'nestedLogit' if theirs.sides else theirs.function} fit, which is a "
            "different model from any stage of this one. Its twin is "
            f"lt.{'nested' if theirs.sides else twin.get(theirs.shape, theirs.shape)}."
        )
    if theirs.sides:
        return next((stage for stage in alike if set(stage.sides) == set(theirs.sides)), None)
    return min(alike, key=lambda stage: _dissimilarity(stage, theirs))


def _dissimilarity(ours: Stage, theirs: SavedModel) -> tuple[float, float]:
    """How unlike a stage an unlabelled model is, even with its outcome flipped."""
    gaps = np.abs(np.abs(theirs.in_order_of(ours, theirs.coef)) - np.abs(ours.coef))
    rows = abs(np.log(ours.observations / theirs.observations_like(ours)))
    return round(float(rows), 1), float(np.nan_to_num(gaps, nan=1.0).mean())
