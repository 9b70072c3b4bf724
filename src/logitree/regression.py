"""The fitting functions that users call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from logitree.results.fit import Fit, fit_call
from logitree.spec.belief import Belief
from logitree.spec.prior import Prior


def nested(
    formula: str,
    data: Any,
    *,
    tree: Any = None,
    stage_formulas: Mapping[str, str] | None = None,
    prior: Prior | Mapping[str, Prior] | None = None,
    link: Any = "logit",
    weights: Any = None,
    sampling_weights: Any = None,
    cluster: Any = None,
    available: Mapping[Any, Any] | None = None,
    pooling: Any = "none",
    beliefs: Sequence[Belief] | None = None,
    baseline: Any = None,
    baseline_slope: bool = False,
    engine: str = "auto",
) -> Fit:
    """Fit a tree of yes/no stages; a category's probability is the product along its path.

    Args:
        formula: An R formula. The outcome is a column of categories, or `cbind(a, b, c)`
            with a column of counts for each. Group terms are lme4's, such as `(1 | g)`.
        data: A DataFrame. Rows with a missing value are dropped, once for all stages.
        tree: A sequence is a chain over its items, and an item is a category, another
            sequence, a `Split` or an `Ordered`. Each stage models its first branch.
            By default an ordered or numeric outcome is chained in its order, and any
            other by decreasing frequency, which "frequency" asks for outright.
        stage_formulas: Right sides, such as "~ . + x", for the stages that differ.
        prior: A `Prior`, or a dict of them by stage.
        link: "logit", "probit", "cloglog", "cauchit", a `Robit` or a `Robust`; or a
            dict of them by stage.
        weights: Frequency weights, as a column's name or an array.
        sampling_weights: Survey weights, whose scale is irrelevant. Errors are then
            sandwich errors, computed jointly over the stages.
        cluster: The sampling unit of each row, for errors that allow for it.
        available: For each category that not every row was offered, a boolean column
            (a name or an array). A stage with an unavailable branch is skipped.
        pooling: How far the stages share their slopes: "none", "complete", "partial"
            (as far as the data suggest), a scale for the deviations, or a dict by term.
        beliefs: Priors on predicted probabilities, each a `Belief`.
        baseline: For each category, a column of someone else's probabilities. They enter
            as offsets, so that coefficients of zero mean that they are right.
        baseline_slope: Whether to estimate a slope on those offsets, centred on one.
        engine: "auto" uses R wherever R has the model; "r" or "numpy" insists.
    """
    return fit_call(nested, locals())


def bayesglm(
    formula: str,
    data: Any,
    *,
    family: str = "gaussian",
    link: Any = None,
    variance: str | None = None,
    weights: Any = None,
    sampling_weights: Any = None,
    cluster: Any = None,
    offset: Any = None,
    prior: Prior | None = None,
    prior_mean: Any = 0.0,
    prior_scale: Any = None,
    prior_df: Any = 1.0,
    prior_mean_for_intercept: float = 0.0,
    prior_scale_for_intercept: float | None = None,
    prior_df_for_intercept: float = 1.0,
    scaled: bool = True,
    beliefs: Sequence[Belief] | None = None,
    baseline: Any = None,
    baseline_slope: bool = False,
    engine: str = "auto",
) -> Fit:
    """`arm::bayesglm`, with R's argument names and defaults.

    Args:
        formula: An R formula. A binomial outcome is 0/1, boolean, two categories (the
            second is modelled), a share with `weights`, or `cbind(successes, failures)`.
        data: A DataFrame. Rows with a missing value are dropped.
        family: "gaussian", "binomial", "poisson", "Gamma", "inverse.gaussian",
            "quasibinomial", "quasipoisson" or "quasi".
        link: One of the family's links, by R's name; or a `Robit` or a `Robust`.
        variance: For "quasi": "constant", "mu(1-mu)", "mu", "mu^2" or "mu^3".
        weights: Prior weights, as a column's name or an array. As in arm, priors are
            scaled on the rows as given, whatever their weights.
        sampling_weights: As in `nested`.
        cluster: As in `nested`.
        offset: The name of a column to add to the linear predictor, as `offset()` does.
        prior: A `Prior`, in place of the arguments that follow.
        prior_mean: For the slopes. Like the next two, a number, a sequence with one
            for each slope, or a dict by term.
        prior_scale: 2.5 by default, or 4 for the probit; `math.inf` for no prior.
        prior_df: 1 is the Cauchy, and `math.inf` the normal.
        prior_mean_for_intercept: With `scaled`, for the linear predictor at the means.
        prior_scale_for_intercept: 10 by default, or 16 for the probit.
        prior_df_for_intercept: As `prior_df`.
        scaled: Whether to divide each scale by its column's spread or, for the
            Gaussian, to multiply it by twice the response's standard deviation.
        beliefs: For the binomial family, as in `nested`.
        baseline: For the binomial family, a column of someone else's probabilities.
        baseline_slope: As in `nested`.
        engine: "auto" uses R wherever R has the model; "r" or "numpy" insists.
    """
    return fit_call(bayesglm, locals())


def polr(
    formula: str,
    data: Any,
    *,
    method: str = "logistic",
    weights: Any = None,
    sampling_weights: Any = None,
    cluster: Any = None,
) -> Fit:
    """`MASS::polr`: ordered regression by maximum likelihood.

    P(outcome <= k) = F(cutpoint k - x'b), where `method` ("logistic", "probit",
    "loglog", "cloglog" or "cauchit") names F. The outcome is a Categorical, numbers
    or `cbind()` counts, lowest first. `weights` are frequency weights.
    """
    return fit_call(polr, locals())


def bayespolr(
    formula: str,
    data: Any,
    *,
    method: str = "logistic",
    weights: Any = None,
    sampling_weights: Any = None,
    cluster: Any = None,
    prior_mean: Any = 0.0,
    prior_scale: Any = 2.5,
    prior_df: Any = 1.0,
    prior_counts_for_bins: Any = None,
    scaled: bool = False,
) -> Fit:
    """`arm::bayespolr`: `polr` with t priors on the slopes.

    Each prior argument is a number, a sequence with one for each slope, or a dict by
    term; scales are multiplied by 1.6 for the probit. `prior_counts_for_bins` adds
    so many observations of each category at the weighted means (by default, one in
    all). `scaled=False` is what arm does whatever it is told; `scaled=True` divides
    each scale by its column's spread, as `bayesglm` does.
    """
    return fit_call(bayespolr, locals())


def multinom(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    sampling_weights: Any = None,
    cluster: Any = None,
) -> Fit:
    """`nnet::multinom`: the multinomial logit by maximum likelihood.

    The first category is the baseline. `weights` are frequency weights.
    """
    return fit_call(multinom, locals())
