"""R code for stages with group effects, or that were fitted together with the others."""

from __future__ import annotations

from logitree.r.export import r_text as r
from logitree.r.export.exported_fit import ExportedFit
from logitree.r.export.recorded_code import recorded_stage, tail_code
from logitree.r.export.stage_code import NO_TWIN, StageCode, family_code
from logitree.spec.family import Family


def has_pooled_twin(exported: ExportedFit) -> bool:
    """Complete pooling with no prior is one glm, fitted to the stages' rows stacked."""
    account = exported.account
    return bool(
        account.pooling
        and not account.pooling.scale.any()
        and not account.beliefs
        and not exported.structure.encoding.groupings
        and all(stage.prior is None for stage in account.stages)
        and not exported.has_robust_link
        and not exported.rule.couples_stages
    )


def pooled_twin_code(exported: ExportedFit, family: Family) -> str:
    assert exported.account.pooling
    shared = [
        exported.structure.encoding.names[column] for column in exported.account.pooling.columns
    ]
    count = len(exported.account.stages)
    stages = ", ".join(f"stage{number + 1}" for number in range(count))
    places = [
        r.literal([position + 1 for position, term in enumerate(terms) if term == name][:1] or [0])
        for terms in exported.stage_terms
        for name in shared
    ]
    return "\n".join(
        [
            r.comment(
                "Equal slopes are one fit to all the stages' rows, with separate intercepts."
            ),
            f"shared <- matrix(c({', '.join(places)}), ncol = {count}) # Each slope's column, by "
            "stage.",
            f"s <- stacked(list({stages}), shared)",
            r.assign(
                "fit",
                "glm",
                [
                    "y ~ 0 + z",
                    family_code(family),
                    "s$data",
                    "weights = w",
                    "offset = shift",
                    "epsilon = 1e-14",
                    "maxit = 1000",
                ],
            ),
            *(f"results{n} <- stacked_results(fit, s, {n})" for n in range(1, count + 1)),
        ]
    )


def joint_stage_code(
    code: StageCode, family: Family, response: str, weights: str | None
) -> list[str]:
    """`rows` is already set. `response` is code to evaluate in the data frame."""
    exported = code.exported
    lines = code.design()
    if is_integrated_here(code, family):
        arguments = r.named(weights=weights, offset="shift" if code.has_offset else None)
        y = f"with(d, {response})"
        if family.name == "poisson":
            return lines + recorded_stage(code, "poisson_stage", y, *arguments)
        arguments += ["frequencies = TRUE"] * exported.has_stages
        tail = tail_code(family.link)
        return lines + recorded_stage(code, "yes_no_stage", y, "rows", tail, *arguments)
    shift = "shift" if code.has_offset else "double(nrow(x))"
    lines += [f"d$.shift <- {shift}", f"d$.weight <- {weights or 1}"]
    if has_pooled_twin(exported):
        return [
            *lines,
            f"stage{code.position + 1} <- list(x = x, d = d, rows = rows, y = with(d, {response}))",
        ]
    if code.formula.groups and exported.is_lme4_model(code.position):
        return lines + _lme4_fit(code, family, response)
    recorded = code.recorded
    lines += [r.comment(NO_TWIN), f"d$.shift <- d$.shift + drop(x %*% {recorded}$coef)"]
    if not code.formula.groups:
        arguments = [f"with(d, {response})", "d", "rows"]
        arguments += [family_code(family), *code.frequencies]
        return [*lines, r.assign(code.results, "recorded_results", arguments)]
    before, bars = code.group_terms()
    formula = f"{response} ~ 0 + {bars}"
    start = f"start = recorded_scales({formula}, d[rows, ], {recorded})"
    arguments = [formula, *_lme4_arguments(code, family), start, "control = held_lmer()"]
    moved = ["moved = TRUE"] * exported.has_group_beliefs
    return [
        *lines,
        *before,
        r.assign(code.fit, "lmer", arguments),
        r.assign(code.results, "held_results", [code.fit, "rows", *moved]),
    ]


def is_integrated_here(code: StageCode, family: Family) -> bool:
    """Whether the script's own helpers compute its likelihood, with the rest of its block's."""
    exported = code.exported
    if exported.rule.couples_stages:
        return True
    has_groups = bool(code.formula.groups) and family.name != "gaussian"
    return has_groups and not exported.is_lme4_model(code.position)


def _lme4_arguments(code: StageCode, family: Family) -> list[str]:
    reml = f"REML = {r.literal(bool(code.exported.spec.reml))}"
    kind = reml if family.name == "gaussian" else family_code(family)
    return ["d[rows, ]", kind, "weights = .weight", "offset = .shift"]


def _lme4_fit(code: StageCode, family: Family, response: str) -> list[str]:
    function = "lmer" if family.name == "gaussian" else "glmer"
    nodes = code.block.twin_nodes
    before, bars = code.group_terms()
    arguments = [f"{response} ~ 0 + .z + {bars}", *_lme4_arguments(code, family)]
    arguments += r.named(nAGQ=None if nodes == 1 else nodes, control=f"precise({function}Control)")
    return [
        *before,
        r.comment("lme4 converges only on well-scaled columns."),
        "rotation <- whitening(x[rows, , drop = FALSE])",
        "d$.z <- x %*% rotation",
        r.assign(code.fit, function, arguments),
        r.assign(
            code.results, "multilevel_results", [code.fit, "rotation", "rows", *code.chosen_nodes]
        ),
    ]
