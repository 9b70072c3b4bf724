"""R code for an ordered stage, or for a multinomial logit."""

from __future__ import annotations

import numpy as np

from logitree.r.export import r_text as r
from logitree.r.export.stage_code import NO_TWIN, StageCode, compact

_STANDARDISE = "R's optimiser, and its errors, are accurate only on standardised columns."
_CONTROL = "tight_control(s)"


def _standardised(code: StageCode, function: str, *more: str) -> list[str]:
    arguments = ["x[rows, , drop = FALSE]", f"factor(d$.y[rows], {code.labels()})"]
    arguments += r.named(
        weights="d$.w[rows]" if code.has_weights else None,
        offset="shift[rows]" if code.has_offset else None,
    )
    return [
        code.rows(),
        *code.design(),
        r.comment(_STANDARDISE),
        r.assign("s", function, [*arguments, *more]),
    ]


def _recorded(code: StageCode, probabilities: str) -> list[str]:
    """For a stage that R cannot fit. `probabilities` is code for the branches', by row."""
    weights = ["d$.w"] * code.has_weights
    arguments = [code.recorded, probabilities, f"match(d$.y, {code.labels()})", "rows", *weights]
    results = r.assign(code.results, "recorded_choices", arguments)
    return [code.rows(), *code.design(), r.comment(NO_TWIN), results]


def _has_twin(code: StageCode) -> bool:
    return not (code.is_joint or code.stage.r_lacks(flat=code.account.prior is None))


def cumulative_code(code: StageCode) -> list[str]:
    prior = code.account.stated_prior
    link = code.stage.link.name
    if not _has_twin(code):
        arguments = ["x", f"{code.recorded}$coef", r.string(link), *["shift"] * code.has_offset]
        return _recorded(code, r.call("ordered_probabilities", arguments))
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
    results = [code.fit, "s", "x", "rows", r.string(link)]
    results += r.named(offset="shift" if code.has_offset else None)
    return [
        *lines,
        r.assign(code.fit, "bayespolr" if with_priors else "polr", arguments),
        r.assign(code.results, "ordered_results", results),
    ]


def multinomial_code(code: StageCode) -> list[str]:
    if code.offers() or not _has_twin(code):
        offers = [f"cbind({', '.join(code.offers(every=True))})"] * bool(code.offers())
        return _recorded(
            code, r.call("softmax_probabilities", ["x", f"{code.recorded}$coef", *offers])
        )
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
    separated = r.named(separated="TRUE" if code.account.notes else None)
    return [
        *_standardised(code, "whitened"),
        r.assign(code.fit, "multinom", [*arguments, "Hess = TRUE"]),
        r.assign(code.results, "multinom_results", [code.fit, "s", "x", *separated]),
    ]
