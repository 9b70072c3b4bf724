"""Ensembles of trees, and code matrices: many yes/no models on one design, combined by a rule."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from logitree.data.encoding import Encoding
from logitree.data.response import CategoryResponse
from logitree.data.table import Table
from logitree.errors import FormulaError, require_choice
from logitree.model.plans import splits as chosen
from logitree.model.plans.categories import category_posterior, design_of
from logitree.model.posterior import Posterior
from logitree.model.priors import require_usable, spell_out
from logitree.model.rules.category import CategoryRule
from logitree.model.rules.combinations import CodeRule, MixtureRule
from logitree.model.stage_rows import StagePlan
from logitree.model.stages.binary import BinaryStage
from logitree.spec import codes
from logitree.spec.link import BINARY_LINKS, read_probability_link
from logitree.spec.prior import Prior
from logitree.spec.spec import Spec
from logitree.spec.tree import default_name

# An ensemble takes no notice of which branch is first, which only a symmetric link allows.
_SYMMETRIC_LINKS = tuple(name for name in BINARY_LINKS if name != "cloglog")


def plan(spec: Spec, table: Table, like: Encoding | None) -> Posterior:
    function = f"lt.{spec.model}"
    is_ensemble = spec.model == "ensemble"
    if spec.terms.groups:
        raise FormulaError(
            f"Group terms are for one model, such as lt.nested, and not for {function}."
        )
    if spec.terms.offsets:
        raise FormulaError(
            f"{function} takes no offset, since its splits point in arbitrary directions. "
            "Make it an ordinary term, or use lt.nested."
        )
    response = CategoryResponse.read(spec, table)
    design = design_of(spec, [spec.terms], table, response.frequencies, like)
    (side,) = design.sides
    width = len(side.columns)
    labels = response.labels
    totals = response.totals(response.choices(design.rows))
    response.require_observed(totals, labels, "Call .cat.remove_unused_categories().")
    allowed = _SYMMETRIC_LINKS if is_ensemble else BINARY_LINKS
    link = read_probability_link(spec.link, allowed, function)
    given = Prior() if spec.prior is None else spec.prior
    prior = require_usable(given, "the yes/no models", design.encoding, side.columns)
    spelt = spell_out(prior, design.encoding, side.columns, link.prior_factor)

    def stage_plan(branches: codes.Branches) -> StagePlan:
        name = default_name(tuple(tuple(labels[k] for k in branch) for branch in branches))
        stage = BinaryStage(name=name, branches=branches, link=link)
        return StagePlan(stage, f"stage {name!r}", side, spelt, prior.scaled)

    # The spec keeps the trees or the code themselves, so that any refit uses the same ones.
    if is_ensemble:
        require_choice("weighting", spec.weighting, ("stacked", "equal"))
        trees, splits, members = chosen.splits_of(chosen.trees(spec, labels), labels, width)
        spec = replace(spec, trees=trees, seed=None)
    elif spec.model == "output_codes":
        words, splits = chosen.code(spec, response, width)
        spec = replace(spec, code=words, seed=None)
    elif spec.model == "pairwise":
        splits = chosen.pairs(spec, response)
    else:
        splits = codes.one_vs_rest(len(labels))
    chosen.require_room(len(splits), width)
    plans = list(map(stage_plan, splits))
    common: dict[str, Any] = {
        "stages": tuple(each.stage for each in plans),
        "categories": labels,
        "ordered": response.ordered,
        "available": response.offers,
    }
    rule: CategoryRule
    if is_ensemble:
        rule = MixtureRule(**common, trees=members, weights=(1 / len(members),) * len(members))
    else:
        sizes = tuple(float(totals[np.concatenate(split)].sum()) for split in splits)
        decoder: Any = "normalise" if spec.model == "one_vs_rest" else "couple"
        rule = CodeRule(**common, decoder=decoder, sizes=sizes)
    learns = is_ensemble and spec.prior is None and side.intercept and len(side.columns) > 1
    # One-against-the-rest models give the common scale, so no choice of trees affects it.
    pilots = list(map(stage_plan, codes.one_vs_rest(len(labels)))) if learns else []
    return category_posterior(spec, table, response, design, rule, plans, pilots=pilots)
