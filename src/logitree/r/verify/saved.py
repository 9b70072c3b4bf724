"""Comparing a fit, by label, with a model that someone saved in R, and explaining a mismatch."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from logitree.arrays import Floats
from logitree.errors import FileError, RError, SpecError, listing
from logitree.model.account import StageAccount
from logitree.model.rules import MeanRule
from logitree.model.stages import BinaryStage, CumulativeStage
from logitree.r.bridge.pool import call_r
from logitree.r.bridge.versions import r_versions
from logitree.r.verify.report import TABLE_COLUMNS, Verification
from logitree.results.fit import Fit
from logitree.spec.labels import spell

# How near to its optimum each kind of R fit ends at R's default settings.
_TOLERANCES = {"glm": 1e-5, "polr": 5e-4, "multinom": 2e-3}
# A covariance lags a step behind its coefficients, or comes from a numerical Hessian.
_ERROR_TOLERANCE = 2e-3
Key = tuple[str, tuple[str, ...]]


@dataclass(frozen=True)
class _Model:
    """One of our stages or one of R's models, in the same terms."""

    shape: str
    keys: list[Key]
    coef: Floats
    se: Floats | None
    observations: float
    link: str
    categories: tuple[str, ...]

    def on(self, keys: list[Key], values: Floats) -> Floats:
        by_key = dict(zip(self.keys, values, strict=True))
        return np.array([by_key.get(key, np.nan) for key in keys])


def verify_against(fit: Fit, path: Path) -> Verification:
    if not path.expanduser().is_file():
        raise FileError(f"There is no file {path}.")
    try:
        saved = call_r("read_models", path=str(path.expanduser().resolve())).value
    except RError as error:
        raise FileError(f"Cannot compare with {path}: {error}. Write it with saveRDS().") from None
    stages = list(zip(fit.account.stages, _our_stages(fit), strict=True))
    rows, causes, compared = [], [], set()
    for facts in saved:
        theirs = _their_model(facts, fit)
        alike = [pair for pair in stages if pair[1].shape == theirs.shape]
        if not alike:
            (kind,) = facts["kind"]
            raise SpecError(
                f"{path} holds a {kind} fit, which is a different model from any stage of this "
                f"one. Its twin is lt.{'bayesglm' if kind == 'glm' else kind}."
            )
        account, ours = min(alike, key=lambda pair: _distance(pair[1], theirs))
        name = account.name or fit.account.outcome
        own = [(name, *line) for line in _comparisons(ours, theirs)]
        rows += own
        compared.add(account.name)
        if not all(line[4] for line in own):
            where = f"in stage {name!r}, " if len(stages) > 1 else ""
            causes += [where + cause for cause in _causes(fit, account, ours, theirs, facts)]
    for account, _ in stages:
        if account.name not in compared:
            rows.append((account.name, "all", np.nan, np.nan, True, "not checked: not in the file"))
    versions = {"fitted": dict(fit.account.versions), "checked": r_versions()}
    return Verification(pd.DataFrame(rows, columns=TABLE_COLUMNS), versions, tuple(causes))


def _keys(terms: list[str], categories: tuple[str, ...], shape: str) -> list[Key]:
    """A multinomial coefficient belongs to a category; and a:b is the same term as b:a."""
    each = len(terms) // max(len(categories) - 1, 1)
    owners = [categories[1 + i // each] if shape == "multinom" else "" for i in range(len(terms))]
    return [
        (owner, tuple(sorted(term.split(":")))) for owner, term in zip(owners, terms, strict=True)
    ]


def _our_stages(fit: Fit) -> Iterator[_Model]:
    record, rule = fit.record, fit.record.rule
    coef, se = record.coefficients(), record.standard_errors()
    for position, own in enumerate(record.stage_coefficients()):
        categories: tuple[str, ...] = ()
        if isinstance(rule, MeanRule):
            shape, link, observations = (
                "glm",
                f"{rule.family.name} {rule.family.link.name}",
                fit.nobs,
            )
        else:
            stage, observations = rule.stages[position], sum(fit.account.stages[position].counts)
            if isinstance(stage, BinaryStage):
                shape, link = "glm", f"binomial {stage.link.name}"
            else:
                ordered = isinstance(stage, CumulativeStage)
                shape = "polr" if ordered else "multinom"
                link = stage.link.name if isinstance(stage, CumulativeStage) else ""
                categories = tuple(spell(rule.categories[branch[0]]) for branch in stage.branches)
        keys = _keys([record.labels[i][1] for i in own], categories, shape)
        yield _Model(shape, keys, coef[own], se[own], observations, link, categories)


def _their_model(facts: dict[str, Any], fit: Fit) -> _Model:
    (kind,) = facts["kind"]
    shape, link = kind.removeprefix("bayes"), "".join(facts.get("link", ()))
    if shape == "glm":
        link = f"{facts['family'][0]} {link}"
    elif (kind, link) == ("bayespolr", "cloglog"):
        link = "loglog"
    counted = "rows" if fit.account.kind == "bayesglm" and shape == "glm" else "observations"
    categories = tuple(facts.get("categories", ()))
    keys = _keys(facts["terms"], categories, shape)
    link = link.replace("logistic", "logit")
    return _Model(
        shape, keys, facts["coef"], facts["se"], float(facts[counted][0]), link, categories
    )


def _distance(ours: _Model, theirs: _Model) -> tuple[float, float]:
    """Which stage a saved model most resembles, even with its outcome flipped."""
    gaps = np.abs(np.abs(theirs.on(ours.keys, theirs.coef)) - np.abs(ours.coef))
    rows = abs(np.log(ours.observations / theirs.observations))
    return round(float(rows), 1), float(np.nan_to_num(gaps, nan=1.0).mean())


def _comparisons(ours: _Model, theirs: _Model) -> Iterator[tuple[str, float, float, bool, str]]:
    assert ours.se is not None
    same_terms = set(ours.keys) == set(theirs.keys) and ours.link == theirs.link
    for quantity, own, other, tolerance in (
        ("coefficients", ours.coef, theirs.coef, _TOLERANCES[ours.shape]),
        ("errors", ours.se, theirs.se, _ERROR_TOLERANCE),
    ):
        if other is None:
            yield quantity, np.nan, tolerance, True, "not checked: saved without Hess = TRUE"
            continue
        # A coefficient in very small units must not pass merely for being small.
        size = (
            ours.se if quantity == "errors" else np.maximum(ours.se, np.minimum(1, 100 * ours.se))
        )
        gap = (
            float(np.max(np.abs(theirs.on(ours.keys, other) - own) / size))
            if same_terms
            else np.inf
        )
        yield quantity, gap, tolerance, gap <= tolerance, ""
    gap = abs(ours.observations - theirs.observations)
    yield "observations", gap, 1e-6, gap <= 1e-6, ""


def _causes(
    fit: Fit, account: StageAccount, ours: _Model, theirs: _Model, facts: dict[str, Any]
) -> list[str]:
    causes = list(_coding_causes(fit, facts))
    unshared = {key[1] for key in ours.keys} ^ {key[1] for key in theirs.keys}
    if unshared and not causes and ours.categories == theirs.categories:
        terms = listing(sorted(map(":".join, unshared)))
        causes.append(f"different terms: only one side has {terms}.")
    if ours.categories != theirs.categories:
        what = (
            "different baseline category"
            if ours.shape == "multinom"
            else "categories in a different order"
        )
        flipped = ours.shape == "polr" and ours.categories == theirs.categories[::-1]
        causes.append(
            f"{'flipped response' if flipped else what}: {listing(ours.categories)} here, "
            f"and {listing(theirs.categories)} in R."
        )
    other = theirs.on(ours.keys, theirs.coef)
    if ours.link.startswith(("binomial", "quasibinomial")):
        assert ours.se is not None
        against, along = (
            np.nansum(((other + sign * ours.coef) / ours.se) ** 2) for sign in (1, -1)
        )
        if against < along / 10:
            causes.append(
                "flipped response: the signs are reversed, so R models the other outcome."
            )
    if ours.link != theirs.link:
        causes.append(f"different family or link: {ours.link} here, and {theirs.link} in R.")
    if abs(ours.observations - theirs.observations) > 1e-6:
        causes.append(
            f"different rows: {ours.observations:,.10g} observations here, and "
            f"{theirs.observations:,.10g} in R. Look at subsets, weights and missing values."
        )
    causes += _prior_causes(account, ours, theirs, facts, compare_scales=not causes)
    if not facts["converged"][0]:
        causes.append("R's fit did not converge.")
    return causes or [
        "the terms, priors and numbers of rows agree, so some values in the data differ; "
        "or R stopped early, as it can on unscaled predictors or large weights."
    ]


def _coding_causes(fit: Fit, facts: dict[str, Any]) -> Iterator[str]:
    ours = {v.label.strip("`"): v for v in fit.record.encoding.variables if v.levels}
    for name, levels in zip(facts["factors"], facts["levels"] or (), strict=True):
        if name in ours and levels[0] != ours[name].levels[0]:
            yield (
                f"different baseline level of {name}: {ours[name].levels[0]!r} here, and "
                f"{levels[0]!r} in R."
            )
    for name, contrasts in zip(facts["coded"], facts["contrasts"], strict=True):
        if name in ours and ours[name].contrasts is None and contrasts != "contr.treatment":
            advice = f" Write ordered({name}) in the formula." * (contrasts == "contr.poly")
            yield f"different contrasts for {name}: dummies here, and {contrasts} in R.{advice}"


def _prior_causes(
    account: StageAccount,
    ours: _Model,
    theirs: _Model,
    facts: dict[str, Any],
    *,
    compare_scales: bool,
) -> Iterator[str]:
    """Scales follow the rows and columns, so they say something new only if all else agrees."""
    prior, stated = account.prior, facts["prior"]
    has_prior = stated["scale"] is not None and bool(np.isfinite(stated["scale"]).any())
    if has_prior != (prior is not None):
        sides = ("R has a prior and this fit", "this fit has a prior and R")[prior is not None]
        yield f"different prior: {sides} has none."
    elif prior is not None and compare_scales:
        place = {key: position for position, key in enumerate(theirs.keys)}
        for part in ("mean", "scale", "df"):
            own = getattr(prior, part)
            other = np.resize(stated[part], len(own))[[place[key] for key in ours.keys[: len(own)]]]
            if (differs := ~np.isclose(own, other, rtol=1e-6, atol=0)).any():
                first = int(differs.argmax())
                yield (
                    f"different prior: the {part} for {':'.join(ours.keys[first][1])} is "
                    f"{own[first]:.4g} here, and {other[first]:.4g} in R."
                )
