"""The likely reasons why a stage differs from a model saved in R."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from logitree.errors import listing
from logitree.r.verify.agreement import Agreement
from logitree.r.verify.description import RESIDUAL, SavedModel, Stage

# With this many nodes, more seldom change anything.
_ENOUGH_NODES = 25


def likely_causes(agreement: Agreement) -> list[str]:
    ours = agreement.ours
    theirs = agreement.theirs
    causes = list(_coding_causes(ours, theirs)) or list(_term_causes(ours, theirs))
    causes += _outcome_causes(ours, theirs)
    causes += _row_causes(ours, theirs)
    if ours.has_prior != theirs.has_prior:
        sides = "this fit has a prior and R" if ours.has_prior else "R has a prior and this fit"
        causes.append(f"different prior: {sides} has none.")
    causes += (f"this fit has {addition}, which R's has not." for addition in ours.additions)
    # Priors' scales follow the rows and columns, so they say something new only if all else agrees.
    prior_causes = [
        f"different prior: {figure} is {here:.4g} here, and {there:.4g} in R."
        for figure, here, there in agreement.prior_differences
        if not causes
    ]
    defaults = differing_defaults(ours, theirs, priors_differ=bool(prior_causes))
    causes += [*defaults, *prior_causes[:1]]
    causes += _group_causes(ours, theirs)
    if not theirs.converged:
        causes.append("R's fit did not converge.")
    return causes or [_last_resort(agreement)]


def differing_defaults(ours: Stage, theirs: SavedModel, *, priors_differ: bool) -> Iterator[str]:
    """Choices on which logitree and R may part by default, each with the option that matches R."""
    if priors_differ and theirs.function == "bayespolr" and ours.scaling != "nothing":
        yield (
            "different prior: its scales are divided by the predictors' spread here, while "
            "arm 1.14's bayespolr scales nothing. Use scaled=False."
        )
    if priors_differ and theirs.function == "bayesglm" and ours.scaling == "both":
        yield (
            "different prior: its scales follow the outcome and the predictors here, while "
            'arm 1.14\'s Gaussian prior follows the outcome alone. Use scaled="outcome".'
        )
    if ours.scales and theirs.scales and ours.reml != theirs.reml:
        here, there = ("REML", "ML") if ours.reml else ("ML", "REML")
        yield (
            f"different criterion: {here} here, and {there} in R. Use reml={theirs.reml}, "
            f"or refit in R with REML = {str(ours.reml).upper()}."
        )


def _group_causes(ours: Stage, theirs: SavedModel) -> Iterator[str]:
    if not (ours.scales and theirs.scales):
        return
    if theirs.lone_intercept and theirs.link in ("cloglog", "loglog"):
        yield (
            "clmm (in ordinal 2025.12-29) exchanges the cloglog and loglog links when it has one "
            "random intercept. Refit in R with control = clmm.control(useMatrix = TRUE)."
        )
    if ours.across_stages != "independent":
        relation = "shared by the" if ours.across_stages == "shared" else "correlated across"
        yield (
            f"different model for the groups: their effects are {relation} stages here, while "
            "R fitted this stage alone. Use across_stages='independent'."
        )
    is_as_exact = theirs.nodes >= _ENOUGH_NODES and (ours.nodes or math.inf) >= _ENOUGH_NODES
    if ours.nodes == theirs.nodes or is_as_exact:
        return
    here = (
        "adaptive quadrature" if ours.nodes is None else _approximation(ours.nodes, "quadrature=")
    )
    remedies = [f"use quadrature={theirs.nodes}"] * (theirs.nodes >= 1)
    # R has quadrature only for one effect.
    if ours.nodes == 1 or len(ours.scales) == 1:
        remedies.append(f"refit in R with nAGQ = {ours.nodes or _ENOUGH_NODES}")
    remedy = ", or ".join(remedies) or "use quadrature=1, and refit in R with nAGQ = 1"
    yield (
        f"different approximation: {here} here, and {_approximation(theirs.nodes, 'nAGQ = ')} "
        f"in R. {remedy[0].upper()}{remedy[1:]}."
    )


def _approximation(nodes: int, option: str) -> str:
    return "Laplace's" if nodes == 1 else f"{option}{nodes}"


def _coding_causes(ours: Stage, theirs: SavedModel) -> Iterator[str]:
    for name, there in theirs.factors.items():
        here = ours.factors.get(name, there)
        if here.contrasts != there.contrasts:
            advice = (
                f" Use contrasts={{{name!r}: {there.contrasts!r}}}."
                * there.contrasts.startswith("contr.")
            )
            if there.contrasts == "contr.poly":
                advice = f" Write ordered({name}) in the formula."
            yield (
                f"different contrasts for {name}: {here.contrasts} here, and "
                f"{there.contrasts} in R.{advice}"
            )
        elif here.contrasts == "contr.poly" and here.levels != there.levels:
            yield (
                f"different order of the levels of {name}: {listing(here.levels)} here, and "
                f"{listing(there.levels)} in R."
            )
        elif here.levels[0] != there.levels[0]:
            yield (
                f"different baseline level of {name}: {here.levels[0]!r} here, and "
                f"{there.levels[0]!r} in R."
            )


def _term_causes(ours: Stage, theirs: SavedModel) -> Iterator[str]:
    terms = {key.term for key in ours.keys} ^ {key.term for key in theirs.keys}
    if terms and ours.categories == theirs.categories:
        yield f"different terms: only one side has {listing(sorted(terms))}."
    if scales := (ours.scales.keys() ^ theirs.scales.keys()) - {RESIDUAL}:
        yield f"different group terms: only one side has {listing(sorted(map(str, scales)))}."


def _outcome_causes(ours: Stage, theirs: SavedModel) -> Iterator[str]:
    if ours.categories != theirs.categories:
        if set(ours.categories) != set(theirs.categories):
            what = "different categories"
        elif ours.shape == "multinom":
            what = "different baseline category"
        elif ours.categories == theirs.categories[::-1]:
            what = "flipped response"
        else:
            what = "categories in a different order"
        if ours.shape != "multinom" or set(ours.keys) != set(theirs.keys):
            yield f"{what}: {listing(ours.categories)} here, and {listing(theirs.categories)} in R."
    if ours.link.startswith(("binomial", "quasibinomial")):
        coef = theirs.in_order_of(ours, theirs.coef)
        gap_if_flipped = np.nansum(((coef + ours.coef) / ours.errors) ** 2)
        if gap_if_flipped < np.nansum(((coef - ours.coef) / ours.errors) ** 2) / 10:
            yield "flipped response: the signs are reversed, so R models the other outcome."
    if ours.link != theirs.link:
        yield f"different family or link: {ours.link} here, and {theirs.link} in R."


def _row_causes(ours: Stage, theirs: SavedModel) -> Iterator[str]:
    observations = theirs.observations_like(ours)
    if not math.isclose(ours.observations, observations, rel_tol=0, abs_tol=1e-6):
        yield (
            f"different rows: {ours.observations:,.10g} observations here, and "
            f"{observations:,.10g} in R. Look at subsets, weights and missing values."
        )


def _last_resort(agreement: Agreement) -> str:
    failed = {line.quantity for line in agreement.lines if line.ok is False}
    checked_loglik = any(line.quantity == "log-likelihood" and line.ok for line in agreement.lines)
    if "coefficients" in failed and agreement.stopped_short and checked_loglik:
        return (
            f"R stopped short of the optimum of the same model, by {agreement.gap:.2g} standard "
            "errors. Refit in R with a smaller tolerance, such as reltol = 1e-12."
        )
    if agreement.ours.notes and not agreement.ours.has_prior:
        notes = " ".join(agreement.ours.notes)
        return f"the data do not determine the estimates, so each side stops elsewhere. {notes}"
    if agreement.theirs.by_design:
        if failed == {"errors"}:
            return (
                "different design: the estimates agree, so compare the clusters, strata, fpc and "
                "replicates, and see that a subpopulation keeps its other rows here."
            )
        return "the terms and numbers of rows agree, so the sampling weights or the data differ."
    if failed == {"errors"}:
        return (
            "the estimates agree, so R's errors are probably inexact, as they are for predictors "
            "far from zero or in large units, and when glmer's or clmm's Hessian is poor."
        )
    return (
        "the terms, priors and numbers of rows agree, so some values in the data differ; "
        "or R stopped early, as it can on unscaled predictors or large weights."
    )
