"""R code that recomputes stages' predictions and likelihood from the estimates made in Python."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from logitree.model.group_terms import GroupTerm
from logitree.r.export import r_text as r
from logitree.r.export.stage_code import NO_TWIN, StageCode
from logitree.spec.link import Robit, Robust

_INTEGRATION = "R also finds the group effects, and integrates over them."


def tail_code(link: Any) -> str:
    parameter = []
    if isinstance(link, Robit | Robust):
        parameter = [r.literal(link.df if isinstance(link, Robit) else link.eps)]
    return r.call("log_tail", [r.string(link.name), *parameter])


def recorded_stage(code: StageCode, function: str, *arguments: str) -> list[str]:
    """Code that describes a stage, and evaluates its block if it is the last of that.

    The design is already in `x`. `arguments` follow it and the coefficients.
    """
    arguments = ("x", f"{code.recorded}$coef", *arguments)
    lines = [r.assign(f"stage{code.position + 1}", function, arguments), *_varying_columns(code)]
    return lines + (_evaluation(code) if code.position == code.block.stages[-1] else [])


def _varying_columns(code: StageCode) -> Iterator[str]:
    """Code that leaves a matrix for each of the stage's group terms in a list."""
    if not code.formula.groups:
        return
    target = f"varying{code.position + 1}"
    yield f"{target} <- list()"
    for number, group in enumerate(code.formula.groups, 1):
        yield from code.varying_columns(group.effects, f"{target}[[{number}]]")


def _evaluation(code: StageCode) -> list[str]:
    exported = code.exported
    block = code.block
    has_twin = code.has_clm_twin or exported.has_multinom_twin
    # A twin has the likelihood, which leaves only the predictions to find.
    nodes = 1 if has_twin else block.nodes
    lines = [r.comment("The predictions at Python's estimates." if has_twin else NO_TWIN)]
    arguments = [f"list({', '.join(f'stage{position + 1}' for position in block.stages)})"]
    if block.terms:
        lines += [r.comment(_INTEGRATION)] * (not has_twin)
        lines.append("groups <- list()")
        lines += [
            r.assign(f"groups[[{number}]]", "group_term", _term_arguments(code, term))
            for number, term in enumerate(block.terms, 1)
        ]
        arguments += ["groups", f"nodes = {nodes or 'NA'}"]
        arguments += r.named(held=block.held_terms or None)
        arguments += ["moved = TRUE"] * exported.has_group_beliefs
    if exported.rule.couples_stages:
        lines.append(r.assign("inclusive", "inclusive_values", _inclusive_arguments(code)))
        arguments.append("inclusive = inclusive")
    lines.append(r.assign("found", "at_recorded", arguments))
    if gain := exported.account.stages[block.stages[0]].crossing_gain:
        lines.append(r.comment("From Python: crossed terms' curvature, averaged over the nodes."))
        lines.append(f"found[[1]]$loglik <- found[[1]]$loglik + {r.literal(gain)}")
    return [
        *lines,
        *(f"results{p + 1} <- found[[{place}]]" for place, p in enumerate(block.stages, 1)),
    ]


def _term_arguments(code: StageCode, term: GroupTerm) -> list[str]:
    exported = code.exported
    structure = exported.structure
    columns = structure.encoding.groupings[term.grouping].columns
    matrices = []
    places: dict[int, int] = {}
    for position in code.block.stages:
        groups = StageCode(exported, position).formula.groups
        for moved in range(exported.rule.stages[position].moved):
            places[exported.rule.spans[position].start + moved] = len(places) + 1
            matrices += [
                f"varying{position + 1}[[{number}]]"
                for number, group in enumerate(groups, 1)
                if group.columns == columns
            ]
    number = [other is term for other in structure.groups].index(True) + 1
    return [
        f"python$groups[[{number}]]",
        f"by = d[{r.literal(columns)}]",
        f"z = {r.call('cbind', matrices)}",
        f"predictors = {r.literal(places[predictor] for predictor in term.predictors)}",
        *["row = d$.row"] * (exported.is_for_categories and exported.weighted),
    ]


def _inclusive_arguments(code: StageCode) -> list[str]:
    exported = code.exported
    children = (
        r.literal(0 if child is None else child + 1 for child in pair)
        for pair in exported.rule.whole.children
    )
    arguments = ["python$inclusive", f"children = {r.call('list', children)}"]
    if exported.rule.available:
        offers = (
            StageCode(exported, position).offers(every=True) for position in code.block.stages
        )
        arguments.append(f"offered = {r.call('list', (r.call('cbind', pair) for pair in offers))}")
    return arguments
