"""Ensembles of trees, and code matrices: many yes/no models on one design, combined by a rule."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from logitree.arrays import Bools, Floats
from logitree.data.outcome import Outcome
from logitree.data.training import prepare
from logitree.errors import FormulaError, LimitError, SpecError, listing, require_choice
from logitree.estimate.dispatch import choose_engine, r_lacks
from logitree.fitting.inputs import Inputs
from logitree.fitting.job import Job
from logitree.fitting.nested import check_availability, position_of, read_offers
from logitree.fitting.priors import link_factor, require_known_terms, spell_out
from logitree.fitting.stages import StageData, StagePlan, lay_out
from logitree.inference.simulate import generator, positive_count
from logitree.limits import MAX_JOINT_PARAMETERS, MAX_TREES
from logitree.model.combinations import CodeRule, MixtureRule
from logitree.model.rules import CategoryRule
from logitree.model.stages import BinaryStage
from logitree.spec import codes
from logitree.spec.codes import Branches
from logitree.spec.family import Family
from logitree.spec.link import BINARY_LINKS, ProbabilityLink, read_link
from logitree.spec.prior import Prior
from logitree.spec.tree import Tree, default_name

# An ensemble takes no notice of which branch is first, which only a symmetric link allows.
_SYMMETRIC_LINKS = tuple(name for name in BINARY_LINKS if name != "cloglog")


def reduction_job(inputs: Inputs) -> Job:
    table, kind = inputs.table, inputs.kind
    if inputs.formula.groups:
        raise FormulaError(f"Group terms are for lt.nested and lt.bayesglm, and not for lt.{kind}.")
    outcome = Outcome.read(inputs.formula, table, inputs.weights())
    offers, offered, observations = read_offers(inputs, outcome)
    training = prepare([inputs.formula], table, observations, as_repeats=True, like=inputs.like)
    choices, (side,) = outcome.choices(training.rows), training.sides
    if len(side.offsets):
        raise FormulaError(
            f"lt.{kind} takes no offset, since its splits point in arbitrary directions. "
            "Make it an ordinary term, or use lt.nested."
        )
    totals = outcome.totals(choices)
    outcome.require_observed(totals, outcome.labels, "Call .cat.remove_unused_categories().")
    link = read_link(
        inputs.get("link", "logit"),
        _SYMMETRIC_LINKS if kind == "ensemble" else BINARY_LINKS,
        f"lt.{kind}",
    )
    assert isinstance(link, ProbabilityLink)
    if kind == "ensemble":
        splits, make_rule, settled = _trees(inputs, outcome)
    else:
        splits, make_rule, settled = _code(inputs, outcome, offered, observations)
    if len(splits) * len(side.columns) > MAX_JOINT_PARAMETERS:
        raise LimitError(
            f"{len(splits):,} yes/no models of {len(side.columns):,} coefficients pass the limit "
            f"of {MAX_JOINT_PARAMETERS:,} in all. Use fewer trees, pairs or terms."
        )
    names = [
        default_name(tuple(tuple(outcome.labels[k] for k in branch) for branch in own))
        for own in splits
    ]
    stages = tuple(BinaryStage(name, own, link) for name, own in zip(names, splits, strict=True))
    rule: CategoryRule = make_rule(outcome.labels, stages, outcome.ordered, offers)
    if isinstance(rule, CodeRule):
        rule = replace(rule, sizes=tuple((np.abs(rule.code) @ totals).tolist()))
    if offered is not None:
        check_availability(rule, offered, choices, table)
    prior = inputs.get("prior", Prior())
    if not isinstance(prior, Prior):
        raise SpecError(f"prior must be one lt.Prior, for all the yes/no models; got {prior!r}.")
    require_known_terms("The prior", prior.terms, training.encoding, side.columns)
    learns = (
        kind == "ensemble"
        and "prior" not in inputs.arguments
        and side.intercept
        and len(side.columns) > 1
    )
    lacks = (
        "a learned prior scale"
        if learns
        else r_lacks(Family.binomial(link), grouped=False, flat=False, weights=totals)
    )
    engine = choose_engine(inputs.get("engine", "auto"), f"lt.{kind}", r_lacks=lacks)
    spelt = spell_out(prior, training.encoding, side.columns, link_factor(link))

    def plan(stage: BinaryStage) -> StagePlan:
        return StagePlan(stage, f"stage {stage.name!r}", side, spelt, prior.scaled, engine)

    plans, data = list(map(plan, stages)), StageData.of(training, choices, rule, offered)
    # One-against-the-rest models give the common scale, so no choice of trees affects it.
    pilots = (
        [plan(BinaryStage("pilot", own, link)) for own in codes.one_vs_rest(len(totals))]
        if learns
        else []
    )
    record = lay_out(plans, rule, data).record(training, rule)
    nobs = float(observations[training.rows].sum())
    return Job(
        inputs,
        inputs.call(**settled),
        training,
        record,
        data.jobs(plans),
        nobs,
        pilots=data.jobs(pilots),
        data=data,
    )


def _trees(inputs: Inputs, outcome: Outcome) -> tuple[list[Branches], Any, dict[str, Any]]:
    labels, given = outcome.labels, inputs.get("trees", 20)
    require_choice("weighting", inputs.get("weighting", "stacked"), ("stacked", "equal"))
    count = codes.count_trees(len(labels)) if isinstance(given, str) and given == "all" else given
    if not isinstance(count, Integral | list):
        raise SpecError(f"trees must be a number, 'all' or a list of trees; got {given!r}.")
    wanted = (
        len(count)
        if isinstance(count, list)
        else min(positive_count("trees", count), codes.count_trees(len(labels)))
    )
    if not 0 < wanted <= MAX_TREES:
        raise LimitError(
            f"An ensemble holds from 1 to {MAX_TREES:,} trees; this one would have {wanted:,}."
        )
    if isinstance(count, list):
        trees = [Tree.parse(own, labels) for own in count]
    else:
        sampled = codes.sample_trees(len(labels), wanted, generator(inputs.get("seed")))
        trees = [Tree.parse(_labelled(own, labels), labels) for own in sampled]
    places: dict[Branches, int] = {}
    members = []
    for tree in trees:
        if len(tree.categories) < len(labels) or any(stage.ordered for stage in tree.stages):
            raise SpecError(
                f"Each tree must hold every category, in yes/no stages; {tree.to_list()!r} does "
                "not."
            )
        own = (
            codes.in_order(tuple(tuple(map(labels.index, b)) for b in stage.branches))
            for stage in tree.stages
        )
        members.append(tuple(places.setdefault(split, len(places)) for split in own))

    def make_rule(*parts: Any) -> MixtureRule:
        return replace(
            MixtureRule(*parts), trees=tuple(members), weights=(1 / len(members),) * len(members)
        )

    # The call keeps the trees themselves, so that any refit averages over the same ones.
    return list(places), make_rule, {"trees": trees, "seed": None}


def _labelled(item: Any, labels: Sequence[Any]) -> Any:
    return [_labelled(own, labels) for own in item] if isinstance(item, list) else labels[item]


def _code(
    inputs: Inputs, outcome: Outcome, offered: Bools | None, observations: Floats
) -> tuple[list[Branches], Any, dict[str, Any]]:
    count, settled = len(outcome.labels), {}
    if inputs.kind == "one_vs_rest":
        splits = codes.one_vs_rest(count)
    elif inputs.kind == "pairwise":
        splits = _pairs(inputs, outcome, offered, observations)
    else:
        matrix = _code_matrix(
            inputs.get("code", max(15, math.ceil(10 * math.log2(count)))),
            outcome,
            inputs.get("seed"),
        )
        splits = [
            tuple(tuple(np.flatnonzero(column == sign).tolist()) for sign in (1, -1))
            for column in matrix.T
        ]
        settled = {"code": dict(zip(outcome.labels, matrix.tolist(), strict=True)), "seed": None}
    decoder: Any = "normalise" if inputs.kind == "one_vs_rest" else "couple"
    return splits, lambda *parts: replace(CodeRule(*parts), decoder=decoder), settled


def _pairs(
    inputs: Inputs, outcome: Outcome, offered: Bools | None, observations: Floats
) -> list[Branches]:
    """Those asked for, or else all that were ever offered together to a row that chose one."""
    count, given = len(outcome.labels), inputs.get("pairs")
    if given is None:
        met = np.ones((count, count), dtype=bool)
        if offered is not None:
            chosen = outcome.choices(np.flatnonzero(observations > 0))
            met = np.array(
                [offered[:, chosen.rows[chosen.category == k]].any(axis=1) for k in range(count)]
            )
        pairs = [
            own for own in codes.all_pairs(count) if met[own[0], own[1]] or met[own[1], own[0]]
        ]
    elif all(np.ndim(pair) == 1 and len(set(pair)) == len(pair) == 2 for pair in given):
        pairs = list(
            {
                codes.in_order(own): own
                for pair in given
                for own in [tuple((position_of(outcome, c),) for c in pair)]
            }.values()
        )
    else:
        raise SpecError("pairs must be a list of pairs of different categories.")
    links = np.zeros((count, count))
    for first, second in pairs:
        links[first, second] = 1
    _, parts = connected_components(links, directed=False)
    if parts.any():
        apart = [label for label, part in zip(outcome.labels, parts, strict=True) if part]
        raise SpecError(f"No chain of pairs connects {listing(apart)} with {outcome.labels[0]!r}.")
    return pairs


def _code_matrix(given: Any, outcome: Outcome, seed: Any) -> Any:
    count = len(outcome.labels)
    if isinstance(given, Integral):
        given = codes.error_correcting(
            count, min(positive_count("code", given), MAX_JOINT_PARAMETERS), generator(seed)
        )
    elif isinstance(given, dict):
        by_place = {position_of(outcome, label): word for label, word in given.items()}
        given = [by_place.get(place, ()) for place in range(count)]
    regular = (
        isinstance(given, list | np.ndarray)
        and len(given) == count
        and len({np.shape(word) for word in given}) == 1
    )
    matrix = np.asarray(given if regular else [])
    if (
        matrix.ndim != 2
        or not np.isin(matrix, (-1, 0, 1)).all()
        or not ((matrix.max(axis=0) > 0) & (matrix.min(axis=0) < 0)).all()
    ):
        raise SpecError(
            "code must be a length, or a word of 1, -1 and 0 for each category, with both signs "
            "in every position."
        )
    if (
        np.linalg.matrix_rank(np.column_stack([matrix, np.ones(count)])) < count
        or len(np.unique(matrix, axis=1).T) < matrix.shape[1]
    ):
        raise SpecError(
            "The code cannot tell all the categories' probabilities apart, or repeats a split. "
            "Make it longer."
        )
    return matrix.astype(int)
