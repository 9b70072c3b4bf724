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
from logitree.data.table import fingerprint
from logitree.formula.terms import parse_formula
from logitree.model.rules import CategoryRule, MeanRule
from logitree.model.stages import BinaryStage, CumulativeStage
from logitree.r.export.folder import export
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
    record = fit.record
    account = fit.account
    coef = fit.coef.to_numpy()
    covariance = fit.vcov.to_numpy()
    factors = {
        variable.label: Coding(
            variable.levels, "contr.treatment" if variable.contrasts is None else "contr.poly"
        )
        for variable in record.encoding.variables
        if variable.levels
    }
    labeller = Labeller(list(factors))
    additions = {
        "beliefs": account.beliefs,
        "pooling": account.pooling,
        "pooled imputations": account.imputations > 1,
    }
    counts_rows = isinstance(record.rule, MeanRule)
    names = stage_names(fit)
    for position, places in enumerate(record.stage_coefficients()):
        stage = account.stages[position]
        prior = stage.prior
        shape, link, branches = _form(fit, position)
        categories = () if shape == "glm" else tuple(branch[0] for branch in branches)
        keys = labeller.keys([record.labels[place][1] for place in places], shape, categories)
        scales = list(_scales(fit, names[position], labeller))
        yield Stage(
            name=names[position],
            function=account.kind,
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
            reml=False,
            scales={key: estimate for key, estimate, _ in scales},
            scale_errors={key: error for key, _, error in scales},
            notes=stage.notes,
            sandwich=account.has_sandwich,
            sampling_weights="sampling_weights" in account.call.arguments,
            additions=tuple(name for name, present in additions.items() if present),
        )


def _scaling(scaled: bool, link: str) -> Scaling:
    if not scaled:
        return "nothing"
    return "outcome" if link.startswith("gaussian") else "predictors"


def _form(fit: Fit, position: int) -> tuple[Shape, str, list[tuple[str, ...]]]:
    """A stage's shape, its family and link, and the categories down each branch."""
    rule = fit.record.rule
    if isinstance(rule, MeanRule):
        return "glm", f"{rule.family.name} {rule.family.link.name}", []
    stage = rule.stages[position]
    branches = [tuple(spell(rule.categories[k]) for k in branch) for branch in stage.branches]
    if isinstance(stage, BinaryStage):
        return "glm", f"binomial {stage.link.name}", branches
    if isinstance(stage, CumulativeStage):
        return "polr", stage.link.name, branches
    return "multinom", "", branches


def _scales(fit: Fit, stage: str, labeller: Labeller) -> Iterator[tuple[ScaleKey, float, float]]:
    """Each scale of a stage's group terms, with its estimate and standard error."""
    scales = fit.scales
    scales = scales[scales["stage"] == stage]
    pairs = {f"cor({a}, {b})": (a, b) for a, b in combinations(scales["term"], 2)}
    for group, term, estimate, error in scales[
        ["group", "term", "estimate", "std_error"]
    ].to_numpy():
        yield labeller.scale_key(group, pairs.get(term, [term])), estimate, error
    rule = fit.record.rule
    if len(scales) and isinstance(rule, MeanRule) and rule.family.name == "gaussian":
        residual_sd = math.sqrt(rule.dispersion)
        yield RESIDUAL, residual_sd, residual_sd / math.sqrt(2 * fit.nobs)


def _errors_given_scales(fit: Fit, places: Ints) -> Floats:
    """What is left of some coefficients' errors once the group scales are held fixed."""
    roots = [varying.root.ravel() for _, varying in fit.record.varying()]
    if not roots:
        return fit.se.to_numpy()[places]
    wanted = np.concatenate([places, *roots])
    covariance = np.zeros((len(wanted), len(wanted)))
    for moved, factor in fit.record.sources_of(wanted):
        covariance[np.ix_(moved, moved)] += factor @ factor.T
    count = len(places)
    cross = covariance[:count, count:]
    explained = cross @ np.linalg.pinv(covariance[count:, count:], hermitian=True) @ cross.T
    return np.sqrt((covariance[:count, :count] - explained).diagonal())


def taken_from_python(fit: Fit) -> list[str]:
    """Estimates, other than the stages', that the exported script uses without checking."""
    return ["tree weights"] if fit.account.kind == "ensemble" else []


def export_script(fit: Fit, data: Any, folder: Path) -> Path:
    """As `fit.to_r`, but `data` may differ from the rows that were fitted."""
    table = fit.training_table(data, check=False)
    return export(fit.record, fit.account, table, folder, overwrite=False)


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
    rule = fit.record.rule
    account = fit.account
    if not isinstance(rule, CategoryRule):
        return None
    frame = fit.training_table(data, check=False).snapshot(account.columns).to_frame()
    if account.outcome in frame and frame[account.outcome].dtype.kind == "O":
        dtype = pd.CategoricalDtype(pd.Index(rule.categories), rule.ordered)
        frame[account.outcome] = frame[account.outcome].astype(object).astype(dtype)
    main = parse_formula(account.call.explicit_formula, ())
    return CategoryProblem(
        function=account.kind,
        formula=f"{main.response_code} ~ {replace(main, groups=()).right_side()}",
        frame=frame,
        weights=account.call.arguments.get("weights"),
        ordered=rule.ordered and len(rule.categories) > 2,
    )
