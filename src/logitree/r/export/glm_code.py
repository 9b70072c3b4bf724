"""R code for a generalised linear model, or for one yes/no stage."""

from __future__ import annotations

from logitree.arrays import Floats
from logitree.model.priors import CoefPrior
from logitree.model.problem import PseudoRows
from logitree.r.export import r_text as r
from logitree.r.export.exported_fit import ExportedFit
from logitree.r.export.joint_code import has_pooled_twin, is_integrated_here, joint_stage_code
from logitree.r.export.stage_code import OPTIMISER, StageCode, compact, family_code
from logitree.spec.family import Family
from logitree.spec.labels import spell
from logitree.spec.link import Robust
from logitree.spec.prior import DEFAULT_SCALE, Prior

_BALANCING = (
    "arm scales its priors without the weights. A row of no weight, and scales adjusted "
    "to match, give the fit to one row for each observation."
)


def binary_stage_code(code: StageCode) -> list[str]:
    family = code.stage.family
    first = code.labels(code.stage.branches[0])
    lines = [code.rows()]
    if code.is_joint or _has_no_refit(code, family):
        lines += joint_stage_code(
            code, family, f".y %in% {first}", "d$.w" if code.has_weights else None
        )
        if has_pooled_twin(code.exported) or is_integrated_here(code, family):
            return lines
    elif _needs_matrix(code, family):
        weights = "d$.w[rows]" if code.has_weights else None
        lines += [*code.design(), f"y <- as.numeric(d$.y[rows] %in% {first})"]
        lines += _matrix_fit(code, family, "rows", weights)
    else:
        lines += _formula_fit(code, family, f".y %in% {first}", "d[rows, ]", None)
    return [*lines, f"{code.results}$p <- cbind({code.results}$p, 1 - {code.results}$p)"]


def bayesglm_code(exported: ExportedFit) -> str:
    rule = exported.rule
    family = exported.rule.stages[0].family
    code = StageCode(exported, 0)
    response = exported.main.response_code
    weights = r.column(exported.weights) if exported.weights else None
    if code.is_joint or _has_no_refit(code, family):
        if rule.categories:
            response = f"as_label({response}) == {r.string(spell(rule.categories[1]))}"
        lines = ["rows <- rep(TRUE, nrow(d))", *joint_stage_code(code, family, response, weights)]
        if family.is_binomial and is_integrated_here(code, family):
            lines.append("results1$p <- results1$p[, 1, drop = FALSE]")
        return "\n".join(lines)
    if not _needs_matrix(code, family):
        return "\n".join(_formula_fit(code, family, response, "d", weights))
    lines = [*code.design(), f"y <- with(d, {response})"]
    if rule.categories:
        lines.append(f"y <- as.numeric(as_label(y) == {r.string(spell(rule.categories[1]))})")
    return "\n".join(lines + _matrix_fit(code, family, None, weights))


def _has_no_refit(code: StageCode, family: Family) -> bool:
    if not code.exported.stage_terms[code.position]:
        return True
    return code.account.pseudo is not None and family.link.needs_step_control


def _needs_matrix(code: StageCode, family: Family) -> bool:
    """Whether an ordinary call with a formula would fit some other model, or fail."""
    account = code.account
    nested = code.exported.has_stages
    degrees = [len(term.variables) for term in code.formula.terms]
    return bool(
        account.notes
        or account.remarks
        or account.centres is not None
        or account.restarted
        or account.pseudo is not None
        or account.weight_boost != 1
        or isinstance(family.link, Robust)
        or code.has_offset
        or (nested and code.has_weights)
        or code.exported.learns(code.formula)
        or any(code.contrasts())
        or _is_standardised(code, family)
        # predict() scrambles the columns of a bayesglm that has an interaction out of turn.
        or degrees != sorted(degrees)
    )


def _is_standardised(code: StageCode, family: Family) -> bool:
    """arm 1.14 ignores the units of a Gaussian model's columns, so it is given them in none."""
    return family.name == "gaussian" and code.account.scaled is True and bool(code.account.prior)


def _prior_arguments(code: StageCode, family: Family, scale: str | None = None) -> list[str]:
    """Those that differ from arm's defaults. `scale` is code to multiply the slopes' scales by."""
    prior = code.account.stated_prior
    intercept = code.formula.intercept
    if prior is None:
        return r.named(prior_scale="Inf", prior_scale_for_intercept="Inf")
    factor = family.link.prior_factor
    first = slice(0, int(intercept))
    slopes = slice(int(intercept), None)
    scales = compact(prior.scale[slopes], None if scale else DEFAULT_SCALE * factor)
    means = compact(prior.mean[slopes], 0)
    if means and _is_standardised(code, family):
        means += " * units" + "[-1]" * intercept
    return r.named(
        prior_mean=means,
        prior_scale=scales and (f"{scales} * {scale}" if scale else scales),
        prior_df=compact(prior.df[slopes], 1),
        prior_mean_for_intercept=compact(prior.mean[first], 0),
        prior_scale_for_intercept=compact(prior.scale[first], Prior.intercept_scale * factor),
        prior_df_for_intercept=compact(prior.df[first], 1),
        scaled=None if code.account.scaled else "FALSE",
    )


def _formula_fit(
    code: StageCode, family: Family, response: str, data: str, weights: str | None
) -> list[str]:
    arguments = [f"{response} ~ {code.formula.right_side()}"]
    arguments += r.named(family=family_code(family), data=data, weights=weights)
    function = (
        "glm" if code.account.stated_prior is None and not family.has_dispersion else "bayesglm"
    )
    if function == "bayesglm":
        arguments += _prior_arguments(code, family)
    predicted = f'predict.glm({code.fit}, d, type = "response")'
    return [
        r.assign(code.fit, function, [*arguments, "maxit = 1000"]),
        r.assign(code.results, "glm_results", [code.fit, predicted, *_tolerance(code)]),
    ]


def _matrix_fit(
    code: StageCode, family: Family, rows: str | None, weights: str | None
) -> list[str]:
    account = code.account
    lines = []
    x, shift = (f"x[{rows}, , drop = FALSE]", f"shift[{rows}]") if rows else ("x", "shift")
    offset = shift if code.has_offset else None
    y = "y"
    if account.centres is not None:
        lines += [
            r.comment(
                "Measure the columns from where the intercept's prior applies, or arm is precise."
            ),
            f"centres <- {r.literal(account.centres)}",
            "x <- sweep(x, 2, centres)",
        ]
    if _is_standardised(code, family):
        lines += [
            r.comment("On standardised columns, every version of arm scales the priors alike."),
            "units <- spread(x)",
            'x <- sweep(x, 2, units, "/")',
        ]
    eta = f"x %*% coef({code.fit})" + " + shift" * code.has_offset
    if isinstance(family.link, Robust):
        return lines + _robust_check(code, family.link, x, offset, weights, eta)
    if account.weight_boost != 1:
        lines.append(
            r.comment(
                "Small weights derail arm's dispersion; their size does not affect the model."
            )
        )
        weights = f"{r.literal(account.weight_boost)} * {weights or 'rep(1, nrow(x))'}"
    start = None
    scale = None
    if account.pseudo is not None or (rows and weights):
        arguments = [x, "y", *r.named(weights=weights, offset=offset)]
        if account.pseudo is not None:
            lines += _belief_rows(account.pseudo, account.centres)
            arguments += ["beliefs = beliefs", *r.named(repeats=None if rows else "FALSE")]
        lines += [r.comment(_BALANCING), r.assign("s", "balanced", arguments)]
        x = "s$x"
        y = "s$y"
        weights = "s$weights"
        offset = offset and "s$offset"
        start = "(s$y + 0.5) / 2" if rows or account.restarted else "s$start"
        if account.scaled and account.stated_prior is not None:
            scale = "s$adjustment[-1]" if code.formula.intercept else "s$adjustment"
    elif account.restarted and family.is_binomial:
        shares = "y" if code.exported.main.count_names is None else "y[, 1] / rowSums(y)"
        start = f"({shares} + 0.5) / 2"
    arguments = r.named(
        family=family_code(family),
        weights=weights,
        offset=offset,
        mustart=start,
        intercept=None if code.formula.intercept else "FALSE",
    )
    arguments += [
        *_prior_arguments(code, family, scale),
        "min.prior.scale = 0",
        "control = list(maxit = 1000)",
    ]
    extra = r.named(
        centres=None if account.centres is None else "centres",
        units="units" if _is_standardised(code, family) else None,
        boost=None if account.weight_boost == 1 else r.literal(account.weight_boost),
        trials="rowSums(y)" if not rows and code.exported.main.count_names else None,
        frequencies="TRUE" if rows and weights else None,
        observed=None if account.pseudo is None else "s$observed",
    )
    predicted = f"{code.fit}$family$linkinv({eta})"
    return [
        *lines,
        r.assign(code.fit, "bayesglm.fit", [x, y, *arguments]),
        r.assign(code.results, "glm_results", [code.fit, predicted, *extra, *_tolerance(code)]),
    ]


def _belief_rows(pseudo: PseudoRows, centres: Floats | None) -> list[str]:
    x = ", ".join(map(r.literal, pseudo.x if centres is None else pseudo.x - centres))
    parts = {name: r.literal(getattr(pseudo, name)) for name in ("y", "weights", "offset")}
    return [
        r.comment("The beliefs, as weighted rows of the design matrix."),
        r.assign("beliefs", "list", r.named(x=f"rbind({x})", **parts)),
    ]


def _tolerance(code: StageCode) -> list[str]:
    """Controlled steps are not R's, so they stop at a slightly different place."""
    return r.named(tolerance=r.literal(50 * OPTIMISER) if code.account.controlled else None)


def _robust_check(
    code: StageCode, link: Robust, x: str, offset: str | None, weights: str | None, eta: str
) -> list[str]:
    width = len(code.exported.stage_terms[code.position])
    prior = code.account.prior or CoefPrior.flat(width)
    arguments = r.named(
        eps=r.literal(link.eps),
        weights=weights,
        offset=offset,
        mean=compact(prior.mean),
        scale=compact(prior.scale),
        df=compact(prior.df),
    )
    arguments += [
        f"at_means = {r.literal(prior.at_means)}",
        f"repeats = {r.literal(code.exported.has_stages)}",
    ]
    inverse = f"{r.literal(link.eps)} + {r.literal(1 - 2 * link.eps)} * plogis({eta})"
    centres = r.named(centres=None if code.account.centres is None else "centres")
    return [
        r.comment(
            "No R package fits the robust link with these priors, so this stage is refitted "
            "by optim(), with the prior scales that Python worked out."
        ),
        r.assign(code.fit, "robust_logit", [x, "y", *arguments]),
        r.assign(code.results, "own_results", [code.fit, inverse, *centres]),
    ]
