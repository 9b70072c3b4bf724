"""The fitting functions, as far as the rest of the package needs to tell them apart."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Model:
    """One fitting function.

    Attributes:
        title: The heading of its summary.
        options: The fields of `Spec` that it takes.
        part: What its coefficients are indexed by, besides their term.
        is_reduction: Whether it combines yes/no models that overlap in their rows.
    """

    title: str
    options: tuple[str, ...]
    part: str | None = None
    is_reduction: bool = False


_SURVEY = ("sampling_weights", "cluster", "strata", "fpc", "replicates")
_ARMS_PRIOR = ("prior_mean", "prior_scale", "prior_df", "scaled")
_BASELINE = ("baseline", "baseline_slope")
_EVERY = ("weights", "contrasts", "engine")
_SINGLE = (*_EVERY, *_SURVEY, "beliefs", "quadrature")


def _reduction(title: str, *options: str) -> Model:
    return Model(title, (*_EVERY, "prior", "link", "n_jobs", *options), "stage", is_reduction=True)


MODELS = {
    "nested": Model(
        "Nested dichotomies",
        (
            *(*_SINGLE, *_BASELINE, "tree", "stage_formulas", "prior", "link", "available"),
            *("pooling", "inclusive", "nominal", "across_stages"),
        ),
        "stage",
    ),
    "bayesglm": Model(
        "Generalised linear model",
        (
            *(*_SINGLE, *_BASELINE, *_ARMS_PRIOR),
            *(f"prior_{part}_for_intercept" for part in ("mean", "scale", "df")),
            *("family", "link", "variance", "offset", "prior", "keep_order", "maxit", "reml"),
        ),
    ),
    "polr": Model("Ordered regression", (*_SINGLE, "method", "nominal")),
    "bayespolr": Model(
        "Ordered regression", (*_SINGLE, *_ARMS_PRIOR, "method", "nominal", "prior_counts_for_bins")
    ),
    "multinom": Model(
        "Multinomial logit", (*_SINGLE, "prior", "available", "across_stages"), "category"
    ),
    "ensemble": _reduction("Ensemble of trees", "trees", "weighting", "available", "seed"),
    "one_vs_rest": _reduction("One against the rest", "available"),
    "pairwise": _reduction("Coupled pairs", "pairs", "available"),
    "output_codes": _reduction("Output codes", "code", "seed"),
}
