"""R code for an ordered stage, or for a multinomial logit."""

from __future__ import annotations

import numpy as np

from logitree.model.plans.nominal import nominal_terms
from logitree.r.export import r_text as r
from logitree.r.export.exported_fit import ExportedFit
from logitree.r.export.recorded_code import recorded_stage, tail_code
from logitree.r.export.stage_code import OPTIMISER, StageCode, compact

_STANDARDISE = "R's optimiser, and its errors, are accurate only on standardised columns."
_CONTROL = "tight_control(s)"


def _standardised(code: StageCode, function: str, *more: str) -> list[str]:
    """`rows` and `x` are already set."""
    arguments = ["x[rows, , drop = FALSE]", f"factor(d$.y[rows], {code.labels()})"]
    arguments += r.named(
        weights="d$.w[rows]" if code.has_weights else None,
        offset="shift[rows]" if code.has_offset else None,
    )
    return [r.comment(_STANDARDISE), r.assign("s", function, [*arguments, *more])]


def _recorded(code: StageCode, function: str, *more: str) -> list[str]:
    arguments = [f"match(d$.y, {code.labels()})", "rows", *more]
    arguments += r.named(
        weights="d$.w" if code.has_weights else None, offset="shift" if code.has_offset else None
    )
    return recorded_stage(code, function, *arguments)


def _nominal(code: StageCode) -> list[str]:
    """An argument that says which columns of `x` are in the cutpoints."""
    if not code.stage.nominal:
        return []
    named = [{v.label for v in term.variables} for term in nominal_terms(code.exported.spec).terms]
    places = [
        place
        for place, term in enumerate(code.formula.terms, 1)
        if {v.label for v in term.variables} in named
    ]
    return [f'nominal = attr(x, "assign") %in% {r.literal(places)}']


def _ordinal_fit(code: StageCode) -> list[str]:
    """By `clm`, for nominal terms, or by `clmm`, for group terms."""
    lines = _standardised(code, "ordinal_data", *_nominal(code))
    score = code.exported.structure.predictors[code.exported.rule.spans[code.position].start]
    summands = ["z"] * bool(len(score.columns)) + ["offset(shift)"] * code.has_offset
    link = f"link = {r.string(code.stage.link.name)}"
    if code.stage.nominal:
        arguments = [f"y ~ {' + '.join(summands) or 1}", "nominal = ~nominal", "data = s$data"]
        lines.append(r.assign(code.fit, "clm", [*arguments, "weights = w", link, "gradTol = 1e-9"]))
        twin = r.call("ordinal_results", [code.fit, "s", r.literal(OPTIMISER)])
    else:
        summands = [".z" if each == "z" else "offset(.shift)" for each in summands]
        before, bars = code.group_terms(as_factors=True)
        nodes = code.block.twin_nodes
        arguments = [f".outcome ~ {' + '.join(['1', *summands, bars])}"]
        arguments += ["data = beside(d[rows, ], s)", "weights = .weight", link]
        arguments += [f"nAGQ = {nodes}", f"control = precise_clmm({nodes})"]
        lines += [*before, r.assign(code.fit, "clmm", arguments)]
        on_boundary = ["on_boundary = TRUE"] * bool(code.account.notes)
        twin = r.call("clmm_results", [code.fit, "s", *on_boundary, *code.chosen_nodes])
    return [*lines, r.assign(code.results, "with_twin", [code.results, twin])]


def _has_twin(code: StageCode) -> bool:
    return not (code.is_joint or code.stage.r_lacks(flat=code.account.prior is None))


def cumulative_code(code: StageCode) -> list[str]:
    lines = [code.rows(), *code.design()]
    if _has_twin(code):
        return lines + _polr_fit(code)
    lines += _recorded(code, "ordered_stage", tail_code(code.stage.link), *_nominal(code))
    return lines + (_ordinal_fit(code) if code.has_clm_twin else [])


def _polr_fit(code: StageCode) -> list[str]:
    prior = code.account.stated_prior
    link = code.stage.link.name
    method = "logistic" if link == "logit" else link
    bins = None if code.account.prior is None else code.account.prior.bin_counts
    with_priors = prior is not None and len(prior.scale) > 1
    mirrored = with_priors and link == "cloglog"
    lines = _standardised(
        code,
        "standardised" if with_priors else "whitened",
        *r.named(
            counts=None if bins is None else compact(bins, 0), reverse="TRUE" if mirrored else None
        ),
    )
    formula = "y ~ " + ("z + " if code.formula.terms else "") + "offset(shift)"
    arguments = [formula, "s$data", "weights = w", "Hess = TRUE"]
    if with_priors:
        assert prior is not None
        if link in ("cloglog", "loglog"):
            lines.append(
                r.comment("What bayespolr calls cloglog is the log-log link, its mirror image.")
            )
            method = "cloglog"
        # bayespolr multiplies every probit scale by 1.6, and takes no infinite one.
        scale = np.minimum(prior.scale[1:] / code.stage.prior_factor, 1e100)
        means = compact(prior.mean[1:], 0)
        arguments += r.named(
            prior_mean=means and f"{means} * s$unit",
            prior_scale=f"{compact(scale)} * s$unit" + " / s$spread" * bool(code.account.scaled),
            prior_df=compact(prior.df[1:], 1),
            prior_counts_for_bins="0",
            start="starting_values(s, log_gaps = TRUE)",
        )
    else:
        arguments.append("start = starting_values(s)")
    arguments += r.named(method=r.string(method), control=_CONTROL)
    results = [code.fit, "s", "x", "rows", tail_code(code.stage.link)]
    results += r.named(offset="shift" if code.has_offset else None)
    return [
        *lines,
        r.assign(code.fit, "bayespolr" if with_priors else "polr", arguments),
        r.assign(code.results, "ordered_results", results),
    ]


def multinomial_code(code: StageCode) -> list[str]:
    lines = [code.rows(), *code.design()]
    if code.offers() or not _has_twin(code):
        offers = [f"offered = cbind({', '.join(code.offers(every=True))})"] * bool(code.offers())
        return lines + _recorded(code, "multinomial_stage", *offers)
    separated = r.named(separated="TRUE" if code.account.notes else None)
    results = r.assign(code.results, "multinom_results", [code.fit, "s", "x", *separated])
    return [*lines, *_multinom_fit(code), results]


def multinom_twin_code(exported: ExportedFit) -> str:
    """For a tree whose inclusive values have a coefficient of one."""
    root = StageCode(exported, 0)
    lines = [
        r.comment(
            "The tree is the multinomial logit. A stage's coefficients are the difference "
            "between those of its branches' last categories."
        ),
        root.rows(),
        *_multinom_fit(root),
    ]
    for position, stage in enumerate(exported.rule.stages):
        code = StageCode(exported, position)
        last = code.labels(tuple(branch[-1] for branch in stage.branches))
        twin = r.call(
            "multinom_contrast", [root.fit, "s", "x", last, *["first = TRUE"] * (not position)]
        )
        lines.append(r.assign(code.results, "with_twin", [code.results, twin]))
    return "\n".join(lines)


def _multinom_fit(code: StageCode) -> list[str]:
    arguments = [
        "y ~ z" if code.formula.intercept else "y ~ 0 + z",
        "s$data",
        "weights = w / mean(w)",
    ]
    if not code.formula.terms:
        arguments[0] = "y ~ 1"
    arguments += [
        "maxit = 100000",
        "reltol = 1e-16",
        "abstol = 0",
        "MaxNWts = Inf",
        "trace = FALSE",
    ]
    return [
        *_standardised(code, "whitened"),
        r.assign(code.fit, "multinom", [*arguments, "Hess = TRUE"]),
    ]
