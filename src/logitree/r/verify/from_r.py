"""Reading the models in an .rds file."""

from __future__ import annotations

import math
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from logitree.errors import FileError, RError
from logitree.r.bridge.pool import call_r
from logitree.r.verify.description import (
    RESIDUAL,
    Coding,
    Key,
    Labeller,
    SavedModel,
    ScaleKey,
    Shape,
    TPrior,
    bare_name,
    nonzero_counts,
    proper_priors,
)

_SHAPES: dict[str, Shape] = {
    "polr": "polr",
    "bayespolr": "polr",
    "clm": "polr",
    "clmm": "polr",
    "svyolr": "polr",
    "multinom": "multinom",
}


def read_models(path: Path) -> list[SavedModel]:
    if not path.expanduser().is_file():
        raise FileError(f"There is no file {path}.")
    try:
        saved = call_r("read_models", path=str(path.expanduser().resolve())).value
    except RError as error:
        raise FileError(f"Cannot compare with {path}: {error}. Write it with saveRDS().") from None
    return [_describe(facts) for facts in saved]


def _describe(facts: dict[str, Any]) -> SavedModel:
    def number(name: str, default: float) -> float:
        return default if facts.get(name) is None else float(facts[name][0])

    (function,) = facts["kind"]
    shape = _SHAPES.get(function, "glm")
    categories = tuple(facts.get("categories", ()))
    labeller = Labeller(facts["factors"])
    keys = labeller.keys(facts["terms"], shape, categories)
    contrasts = dict(zip(map(bare_name, facts["coded"]), facts["contrasts"], strict=True))
    levels = zip(map(bare_name, facts["factors"]), facts["levels"] or (), strict=True)
    return SavedModel(
        function=function,
        shape=shape,
        link=_link(facts),
        keys=keys,
        coef=facts["coef"],
        errors=facts["se"],
        by_design=bool(number("by_design", 0)),
        scales_known=bool(number("scales_known", 0)),
        loglik=number("loglik", math.nan),
        log_orderings=number("orderings", 0),
        objective=number("objective", 0),
        rows=number("rows", math.nan),
        total_weight=number("observations", math.nan),
        categories=categories,
        sides=tuple(map(frozenset, facts.get("sides", ()))),
        factors={
            name: Coding(tuple(labels), contrasts.get(name, "contr.treatment"))
            for name, labels in levels
        },
        priors=_priors(facts["prior"], keys[: len(keys) - len(categories[1:])]),
        bin_counts=nonzero_counts(facts["bin_counts"]),
        scales=_scales(facts, labeller),
        reml=bool(number("reml", 0)),
        nodes=int(number("nodes", 1)),
        lone_intercept=bool(number("lone_intercept", 0)),
        converged=bool(number("converged", 1)),
    )


def _link(facts: dict[str, Any]) -> str:
    link = " ".join([*facts.get("family", ()), *facts.get("link", ())])
    # arm gives this name to the log-log link.
    if (facts["kind"][0], link) == ("bayespolr", "cloglog"):
        return "loglog"
    return link.replace("logistic", "logit")


def _priors(stated: dict[str, Any], keys: list[Key]) -> dict[Key, TPrior]:
    if stated["scale"] is None:
        return {}
    return proper_priors(keys, *(np.resize(stated[part], len(keys)) for part in TPrior._fields))


def _scales(facts: dict[str, Any], labeller: Labeller) -> dict[ScaleKey, float]:
    """A correlation is NaN where one of its standard deviations is zero."""
    scales = {}
    for group_term in facts.get("groups", ()):
        (group,) = group_term["group"]
        terms = group_term["terms"]
        covariance = group_term["covariance"]
        sds = np.sqrt(covariance.diagonal())
        for term, sd in zip(terms, sds, strict=True):
            scales[labeller.scale_key(group, [term])] = sd
        for j, k in combinations(range(len(terms)), 2):
            correlation = covariance[j, k] / (sds[j] * sds[k] or math.nan)
            scales[labeller.scale_key(group, [terms[j], terms[k]])] = correlation
    if facts.get("residual_sd") is not None:
        scales[RESIDUAL] = facts["residual_sd"][0]
    return scales
