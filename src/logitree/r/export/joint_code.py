"""R code for stages with group effects, or that were fitted together with the others."""

from __future__ import annotations

from logitree.r.export import r_text as r
from logitree.r.export.exported_fit import ExportedFit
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
    shift = "shift" if code.has_offset else "double(nrow(x))"
    lines += [f"d$.shift <- {shift}", f"d$.weight <- {weights or 1}"]
    if has_pooled_twin(exported):
        return [
            *lines,
            f"stage{code.position + 1} <- list(x = x, d = d, rows = rows, y = with(d, {response}))",
        ]
    recorded = code.recorded
    bars = exported.right_side(code.formula, terms=(), offsets=(), intercept=False)
    gaussian = family.name == "gaussian"
    arguments = [
        "d[rows, ]",
        f"REML = {r.literal(bool(exported.spec.reml))}" if gaussian else family_code(family),
        "weights = .weight",
        "offset = .shift",
    ]
    function = "lmer" if gaussian else "glmer"
    if code.formula.groups and exported.is_lme4_model(code.position):
        formula = f"{response} ~ .z + {bars}"
        return [
            *lines,
            r.comment("lme4 converges only on well-scaled columns."),
            "rotation <- whitening(x[rows, , drop = FALSE])",
            "d$.z <- x %*% rotation",
            r.assign(
                code.fit, function, [formula, *arguments, f"control = precise({function}Control)"]
            ),
            r.assign(code.results, "multilevel_results", [code.fit, "rotation", "rows"]),
        ]
    lines += [
        r.comment(NO_TWIN),
        f"d$.shift <- d$.shift + drop(x %*% {recorded}$coef)",
    ]
    if not code.formula.groups:
        arguments = [
            recorded,
            "colnames(x)",
            f"with(d, {response})",
            "d",
            "rows",
            family_code(family),
        ]
        return [*lines, r.assign(code.results, "recorded_results", [*arguments, *code.frequencies])]
    formula = f"{response} ~ {bars}"
    start = f"start = recorded_scales({formula}, d[rows, ], {recorded})"
    return [
        *lines,
        r.assign(
            code.fit, function, [formula, *arguments, start, f"control = held({function}Control)"]
        ),
        r.assign(
            code.results,
            "held_results",
            [
                code.fit,
                recorded,
                "rows",
                *r.named(moved="TRUE" if exported.has_group_beliefs else None),
            ],
        ),
    ]
