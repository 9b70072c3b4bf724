"""What `verify` needs from a `Fit`. No other module of this package looks inside one."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from logitree.arrays import Floats, Ints
from logitree.data.encoding import Variable
from logitree.data.table import fingerprint
from logitree.errors import SpecError
from logitree.inference.estimand import rows_for
from logitree.r.export.folder import export
from logitree.r.export.integration import blocks_of
from logitree.r.verify.description import (
    RESIDUAL,
    Coding,
    Labeller,
    ScaleKey,
    Scaling,
    Shape,
    Stage,
    bare_name,
    nonzero_counts,
    proper_priors,
)
from logitree.results.fit import Fit
from logitree.spec.labels import spell


def stage_names(fit: Fit) -> list[str]:
    return [stage.name or fit.account.outcome for stage in fit.account.stages]


def describe_stages(fit: Fit) -> Iterator[Stage]:
    structure = fit.structure
    account = fit.account
    coef = fit.coef.to_numpy()
    covariance = fit.vcov.to_numpy()
    factors = {
        variable.label: Coding(variable.levels, _coding(fit, variable))
        for variable in structure.encoding.variables
        if variable.levels
    }
    labeller = Labeller(list(factors))
    additions = {
        "beliefs": account.beliefs,
        "pooling": account.pooling,
        "inclusive values": fit.rule.couples_stages,
        "group terms": fit.spec.model == "multinom" and structure.groups,
        "pooled imputations": fit.uncertainty.imputations > 1,
    }
    counts_rows = fit.spec.model == "bayesglm"
    names = stage_names(fit)
    blocks = blocks_of(fit)
    for position, places in enumerate(structure.stage_coefficients):
        stage = account.stages[position]
        prior = stage.prior
        shape, link, branches = _form(fit, position)
        categories = () if shape == "glm" else tuple(branch[0] for branch in branches)
        keys = labeller.keys([structure.labels[place][1] for place in places], shape, categories)
        block = blocks[position]
        is_tied = len(block.stages) > 1
        across = block.terms[0].across if is_tied and block.terms else "independent"
        scales = list(_scales(fit, "all" if across == "shared" else names[position], labeller))
        yield Stage(
            name=names[position],
            function=fit.spec.model,
            shape=shape,
            link=link,
            keys=keys,
            coef=coef[places],
            covariance=covariance[np.ix_(places, places)],
            errors_given_scales=_errors_given_scales(fit, places),
            loglik=stage.loglik,
            observations=fit.nobs if counts_rows else sum(stage.counts),
            counts_rows=counts_rows,
            categories=categories,
            sides=tuple(map(frozenset, reversed(branches))) if shape == "glm" else (),
            factors={bare_name(label): coding for label, coding in factors.items()},
            priors=proper_priors(keys, prior.mean, prior.scale, prior.df) if prior else {},
            bin_counts=nonzero_counts(prior.bin_counts if prior else None),
            scaling=_scaling(stage.scaled, link),
            reml=bool(fit.spec.reml),
            scales={key: estimate for key, estimate, _ in scales},
            scale_errors={key: error for key, _, error in scales},
            notes=stage.notes,
            sandwich=fit.spec.has_survey_design,
            sampling_weights=bool(fit.spec.sampling_weights),
            additions=tuple(name for name, present in additions.items() if present),
            nodes=block.nodes,
            across_stages=across,
            is_tied=is_tied,
        )


def _coding(fit: Fit, variable: Variable) -> str:
    """R's name for a factor's contrasts."""
    given = (fit.spec.contrasts or {}).get(variable.name)
    if given is None:
        return "contr.treatment" if variable.contrasts is None else "contr.poly"
    return "contr." + given.removeprefix("contr.") if isinstance(given, str) else "a matrix"


def _scaling(scaled: bool | str, link: str) -> Scaling:
    if scaled is True:
        return "both" if link.startswith("gaussian") else "predictors"
    return "outcome" if scaled else "nothing"


def _form(fit: Fit, position: int) -> tuple[Shape, str, list[tuple[str, ...]]]:
    """A stage's shape, its family and link, and the categories down each branch."""
    stage: Any = fit.rule.stages[position]
    if stage.r_twin is None:
        raise SpecError(f"logitree cannot compare the {stage.kind} model with R's.")
    branches = [
        tuple(spell(fit.rule.categories[k]) for k in branch)
        for branch in getattr(stage, "branches", ())
    ]
    link = "" if stage.r_twin == "multinom" else stage.link.name
    return stage.r_twin, f"{stage.family.name} {link}" if stage.family else link, branches


def _scales(fit: Fit, stage: str, labeller: Labeller) -> Iterator[tuple[ScaleKey, float, float]]:
    """Each scale of a stage's group terms, with its estimate and standard error."""
    scales = fit.scales
    groupings = [grouping.name for grouping in fit.structure.encoding.groupings]
    scales = scales[(scales["stage"] == stage) & scales["group"].isin(groupings)]
    pairs = {f"cor({a}, {b})": (a, b) for a, b in combinations(scales["term"], 2)}
    for group, term, estimate, error in scales[
        ["group", "term", "estimate", "std_error"]
    ].to_numpy():
        yield labeller.scale_key(group, pairs.get(term, [term])), estimate, error
    if len(scales) and fit.spec.reml is not None:
        residual_sd = math.sqrt(fit.dispersion)
        yield RESIDUAL, residual_sd, residual_sd / math.sqrt(2 * fit.nobs)


def _errors_given_scales(fit: Fit, places: Ints) -> Floats:
    """What is left of some coefficients' errors once the group scales are held fixed."""
    roots = [term.root.ravel() for term in fit.structure.groups]
    if not roots:
        return fit.se.to_numpy()[places]
    wanted = np.concatenate([places, *roots])
    covariance = np.zeros((len(wanted), len(wanted)))
    for moved, factor in rows_for(fit.uncertainty.all_factors, wanted):
        covariance[np.ix_(moved, moved)] += factor @ factor.T
    count = len(places)
    cross = covariance[:count, count:]
    explained = cross @ np.linalg.pinv(covariance[count:, count:], hermitian=True) @ cross.T
    return np.sqrt((covariance[:count, :count] - explained).diagonal())


def taken_from_python(fit: Fit) -> list[str]:
    """Estimates, other than the stages', that the exported script uses without checking."""
    return ["tree weights"] if fit.spec.model == "ensemble" else []


def export_script(fit: Fit, data: Any, folder: Path) -> Path:
    """As `fit.to_r`, but `data` may differ from the rows that were fitted."""
    table = fit.training_table(data, check=False)
    return export(fit, table, folder, overwrite=False)


def are_training_rows(fit: Fit, data: Any) -> bool:
    found = fingerprint(fit.training_table(data, check=False), fit.account.columns)
    return bool(found == fit.provenance["data_fingerprint"])


@dataclass(frozen=True)
class CategoryProblem:
    """A fit's rows and main fixed terms, ready for another model of the same categories."""

    function: str
    formula: str
    frame: pd.DataFrame
    weights: str | None
    ordered: bool


def category_problem(fit: Fit, data: Any) -> CategoryProblem | None:
    """None for a fit that predicts a mean."""
    rule = fit.rule
    account = fit.account
    if len(rule.outputs) == 1:
        return None
    frame = fit.training_table(data, check=False).snapshot(account.columns).to_frame()
    if account.outcome in frame and frame[account.outcome].dtype.kind == "O":
        dtype = pd.CategoricalDtype(pd.Index(rule.categories), rule.ordered)
        frame[account.outcome] = frame[account.outcome].astype(object).astype(dtype)
    main = fit.spec.terms
    return CategoryProblem(
        function=fit.spec.model,
        formula=f"{main.response_code} ~ {replace(main, groups=()).right_side()}",
        frame=frame,
        weights=fit.spec.weights,
        ordered=rule.ordered and len(rule.categories) > 2,
    )
