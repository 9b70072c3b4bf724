"""The fitting functions that users call. Their signatures hold every default."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from logitree.data.request import read_spec
from logitree.data.table import Table
from logitree.estimate.driver import fit_model
from logitree.results.fit import Fit
from logitree.spec.aliases import (
    AcrossStages,
    ByCategory,
    BySlope,
    ColumnLike,
    ContrastsLike,
    DataLike,
    Engine,
    LinkLike,
    PoolingLike,
    PriorLike,
    Seed,
    TreeLike,
)
from logitree.spec.arguments import DEFAULT_FAMILY, DEFAULT_LINK
from logitree.spec.belief import Belief
from logitree.spec.labels import Label
from logitree.spec.prior import DEFAULT_SCALE, Prior, Scaling
from logitree.spec.replicates import Replicates
from logitree.spec.spec import Spec


def request(
    function: Callable[..., Fit], formula: str, data: DataLike, **options: Any
) -> tuple[Spec, Table]:
    """A call to `function`, as a spec and the table that it refers to."""
    stated = tuple(
        name
        for name, default in (function.__kwdefaults__ or {}).items()
        if not (type(options[name]) is type(default) and options[name] == default)
    )
    table = Table(data)
    return read_spec(function.__name__, formula, table, options, stated), table


def nested(
    formula: str,
    data: DataLike,
    *,
    tree: TreeLike | None = None,
    stage_formulas: Mapping[str, str] | None = None,
    prior: PriorLike | None = None,
    link: LinkLike | Mapping[str, LinkLike] = DEFAULT_LINK,
    weights: ColumnLike | None = None,
    sampling_weights: ColumnLike | None = None,
    cluster: ColumnLike | None = None,
    strata: ColumnLike | None = None,
    fpc: ColumnLike | float | None = None,
    replicates: Replicates | None = None,
    available: ByCategory | None = None,
    pooling: PoolingLike = "none",
    inclusive: float | Literal["estimate"] = 0,
    nominal: str | None = None,
    across_stages: AcrossStages | None = None,
    quadrature: int | None = None,
    beliefs: Sequence[Belief] | None = None,
    baseline: ByCategory | None = None,
    baseline_slope: bool = False,
    contrasts: ContrastsLike | None = None,
    engine: Engine = "auto",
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
            sandwich errors, computed jointly over the stages. To fit a subpopulation, give
            the other rows a weight of zero.
        cluster: The sampling unit of each row, for errors that allow for it.
        strata: The stratum of each row. Clusters are nested in strata.
        fpc: For a finite population correction: the number of sampling units in the
            population of each row's stratum, or the fraction of them that were sampled.
        replicates: A survey's `Replicates`, in place of its clusters, strata and fpc.
        available: For each category that not every row was offered, a boolean column
            (a name or an array). A stage with an unavailable branch is skipped.
        pooling: How far the stages share their slopes: "none", "complete", "partial" (as far
            as the data suggest, term by term), "common" (likewise, with one scale for all
            terms), a scale for the deviations, or a dict of these by term.
        inclusive: The coefficient of the branches' inclusive values. 0 is the plain tree, 1 is
            the multinomial logit whatever the tree, and "estimate" lets the data choose.
        nominal: For `Ordered` stages, as in `polr`.
        across_stages: How a group's effects in different stages are related: "correlated",
            "shared" (one for all) or "independent". The default is the first or, under a flat
            prior, the last, which is `glmer` on each stage.
        quadrature: Nodes for each group effect; 1 is Laplace's approximation. By default, as
            many as each group needs.
        beliefs: Priors on predicted probabilities, each a `Belief`.
        baseline: For each category, a column of someone else's probabilities. They enter
            as offsets, so that coefficients of zero mean that they are right.
        baseline_slope: Whether to estimate a slope on those offsets. Its prior is centred
            on one, and so are its tests.
        contrasts: For some factors, a coding other than dummies against the first level:
            "sum", "helmert", "poly", "SAS", or a matrix with a row for each level.
        engine: "auto" uses R wherever R has the model; "r" or "numpy" insists.
    """
    spec, table = request(nested, **locals())
    return Fit.of(fit_model(spec, table))


def bayesglm(
    formula: str,
    data: DataLike,
    *,
    family: str = DEFAULT_FAMILY,
    link: LinkLike | None = None,
    variance: str | None = None,
    weights: ColumnLike | None = None,
    sampling_weights: ColumnLike | None = None,
    cluster: ColumnLike | None = None,
    strata: ColumnLike | None = None,
    fpc: ColumnLike | float | None = None,
    replicates: Replicates | None = None,
    offset: ColumnLike | None = None,
    prior: Prior | None = None,
    prior_mean: BySlope = Prior.mean,
    prior_scale: BySlope | None = None,
    prior_df: BySlope = Prior.df,
    prior_mean_for_intercept: float = Prior.intercept_mean,
    prior_scale_for_intercept: float | None = None,
    prior_df_for_intercept: float = Prior.intercept_df,
    scaled: Scaling = Prior.scaled,
    beliefs: Sequence[Belief] | None = None,
    baseline: ColumnLike | None = None,
    baseline_slope: bool = False,
    contrasts: ContrastsLike | None = None,
    keep_order: bool | None = None,
    maxit: int | None = None,
    quadrature: int | None = None,
    reml: bool | None = None,
    engine: Engine = "auto",
) -> Fit:
    """`arm::bayesglm`, with R's argument names.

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
        strata: As in `nested`.
        fpc: As in `nested`.
        replicates: As in `nested`.
        offset: A column to add to the linear predictor, as `offset()` does. If it is given as
            an array, new rows need theirs in a column called "(offset)".
        prior: A `Prior`, in place of the arguments that follow.
        prior_mean: For the slopes. Like the next two, a number, a sequence with one
            for each slope, or a dict by term.
        prior_scale: 2.5 by default, or 4 for the probit; `math.inf` for no prior.
        prior_df: 1 is the Cauchy, and `math.inf` the normal.
        prior_mean_for_intercept: With `scaled`, for the linear predictor at the means.
        prior_scale_for_intercept: 10 by default, or 16 for the probit.
        prior_df_for_intercept: As `prior_df`.
        scaled: Whether to divide each scale by its column's spread and, for the Gaussian, to
            multiply it by twice the outcome's standard deviation. "outcome" does only the
            latter, as arm 1.14 does.
        beliefs: For the binomial family, as in `nested`.
        baseline: For the binomial family, a column of someone else's probabilities.
        baseline_slope: As in `nested`.
        contrasts: As in `nested`.
        keep_order: Whether terms stay in the order written, which also decides how interactions
            are coded. By default they do, as in arm; under a flat prior they do not, as in glm.
        maxit: The most steps to take, by default 1,000. Running out of them is an error.
        quadrature: As in `nested`.
        reml: For the Gaussian family with group terms: restricted maximum likelihood, which is
            the default, or else plain.
        engine: "auto" uses R wherever R has the model; "r" or "numpy" insists.
    """
    spec, table = request(bayesglm, **locals())
    return Fit.of(fit_model(spec, table))


def polr(
    formula: str,
    data: DataLike,
    *,
    method: str = "logistic",
    nominal: str | None = None,
    quadrature: int | None = None,
    weights: ColumnLike | None = None,
    sampling_weights: ColumnLike | None = None,
    cluster: ColumnLike | None = None,
    strata: ColumnLike | None = None,
    fpc: ColumnLike | float | None = None,
    replicates: Replicates | None = None,
    beliefs: Sequence[Belief] | None = None,
    contrasts: ContrastsLike | None = None,
    engine: Engine = "auto",
) -> Fit:
    """`MASS::polr`: ordered regression by maximum likelihood.

    P(outcome <= k) = F(cutpoint k - x'b), where `method` ("logistic", "probit",
    "loglog", "cloglog" or "cauchit") names F. The outcome is a Categorical, numbers
    or `cbind()` counts, lowest first. With group terms, it is `ordinal::clmm`.

    `nominal` is a right side, such as "~ x", whose terms have a coefficient in each cutpoint
    in place of one slope, as in `ordinal::clm`. The other arguments are as in `nested`.
    """
    spec, table = request(polr, **locals())
    return Fit.of(fit_model(spec, table))


def bayespolr(
    formula: str,
    data: DataLike,
    *,
    method: str = "logistic",
    nominal: str | None = None,
    quadrature: int | None = None,
    weights: ColumnLike | None = None,
    sampling_weights: ColumnLike | None = None,
    cluster: ColumnLike | None = None,
    strata: ColumnLike | None = None,
    fpc: ColumnLike | float | None = None,
    replicates: Replicates | None = None,
    prior_mean: BySlope = Prior.mean,
    prior_scale: BySlope = DEFAULT_SCALE,
    prior_df: BySlope = Prior.df,
    prior_counts_for_bins: float | Sequence[float] | None = None,
    scaled: Scaling = Prior.scaled,
    beliefs: Sequence[Belief] | None = None,
    contrasts: ContrastsLike | None = None,
    engine: Engine = "auto",
) -> Fit:
    """`arm::bayespolr`: `polr` with t priors on the slopes.

    Each prior argument is a number, a sequence with one for each slope, or a dict by
    term; scales are multiplied by 1.6 for the probit. `prior_counts_for_bins` adds
    so many observations of each category at the weighted means (by default, one in
    all). `scaled` divides each scale by its column's spread, as `bayesglm` does;
    `scaled=False` is what arm 1.14 does whatever it is told.
    """
    spec, table = request(bayespolr, **locals())
    return Fit.of(fit_model(spec, table))


def multinom(
    formula: str,
    data: DataLike,
    *,
    prior: Prior | None = None,
    weights: ColumnLike | None = None,
    sampling_weights: ColumnLike | None = None,
    cluster: ColumnLike | None = None,
    strata: ColumnLike | None = None,
    fpc: ColumnLike | float | None = None,
    replicates: Replicates | None = None,
    available: ByCategory | None = None,
    across_stages: AcrossStages | None = None,
    quadrature: int | None = None,
    beliefs: Sequence[Belief] | None = None,
    contrasts: ContrastsLike | None = None,
    engine: Engine = "auto",
) -> Fit:
    """`nnet::multinom`: the multinomial logit, against the first category.

    By default it is maximum likelihood. A `prior` applies to each other category's
    coefficients, and the estimate is then the posterior mode. With `available`, each row
    chooses among the categories that it was offered. A group has an effect on each other
    category, and these are correlated, under a weak prior unless `prior` is `Prior.flat()`.
    The other arguments are as in `nested`.
    """
    spec, table = request(multinom, **locals())
    return Fit.of(fit_model(spec, table))


def ensemble(
    formula: str,
    data: DataLike,
    *,
    trees: int | Literal["all"] | Sequence[TreeLike] = 20,
    weighting: Literal["stacked", "equal"] = "stacked",
    prior: Prior | None = None,
    link: LinkLike = DEFAULT_LINK,
    weights: ColumnLike | None = None,
    available: ByCategory | None = None,
    contrasts: ContrastsLike | None = None,
    engine: Engine = "auto",
    seed: Seed = None,
    n_jobs: int | None = None,
) -> Fit:
    """Average over trees, so that no one tree decides. A split that trees share is fitted once.

    Args:
        formula: As in `nested`, without group terms.
        data: A DataFrame.
        trees: A list of trees; "all"; or a number to sample, which gives all if they are fewer.
        weighting: "stacked" weights the trees by how well they predict left-out
            observations, and "equal" does not.
        prior: For every split. By default its scale is learned from the data.
        link: As in `nested`, except that it must be symmetric.
        weights: Frequency weights.
        available: As in `nested`.
        contrasts: As in `nested`.
        engine: As in `nested`. R cannot learn the scale.
        seed: For sampling the trees.
        n_jobs: How many splits to fit at once, as in joblib.
    """
    spec, table = request(ensemble, **locals())
    return Fit.of(fit_model(spec, table))


def one_vs_rest(
    formula: str,
    data: DataLike,
    *,
    prior: Prior | None = None,
    link: LinkLike = DEFAULT_LINK,
    weights: ColumnLike | None = None,
    available: ByCategory | None = None,
    contrasts: ContrastsLike | None = None,
    engine: Engine = "auto",
    n_jobs: int | None = None,
) -> Fit:
    """Fit each category against all the others, and rescale the probabilities to sum to one.

    `predict_stages` gives the raw probabilities, and the summary how far their sums were from one.
    """
    spec, table = request(one_vs_rest, **locals())
    return Fit.of(fit_model(spec, table))


def pairwise(
    formula: str,
    data: DataLike,
    *,
    pairs: Sequence[Sequence[Label]] | None = None,
    prior: Prior | None = None,
    link: LinkLike = DEFAULT_LINK,
    weights: ColumnLike | None = None,
    available: ByCategory | None = None,
    contrasts: ContrastsLike | None = None,
    engine: Engine = "auto",
    n_jobs: int | None = None,
) -> Fit:
    """Fit each pair of categories, and couple them by the Bradley-Terry model.

    `pairs` may leave some out, as long as the rest connect all the categories. With
    `available`, each row's probabilities come from the pairs in its own choice set.
    """
    spec, table = request(pairwise, **locals())
    return Fit.of(fit_model(spec, table))


def output_codes(
    formula: str,
    data: DataLike,
    *,
    code: int | Mapping[Label, Sequence[int]] | None = None,
    prior: Prior | None = None,
    link: LinkLike = DEFAULT_LINK,
    weights: ColumnLike | None = None,
    contrasts: ContrastsLike | None = None,
    engine: Engine = "auto",
    seed: Seed = None,
    n_jobs: int | None = None,
) -> Fit:
    """Fit an error-correcting code of splits, and couple them as `pairwise` does.

    `code` is a number of splits to choose with `seed`, or a dict that gives each
    category its word of 1, -1 and 0 (left out). Up to five categories get every split.
    """
    spec, table = request(output_codes, **locals())
    return Fit.of(fit_model(spec, table))


FITTING_FUNCTIONS: dict[str, Callable[..., Fit]] = {
    function.__name__: function
    for function in (
        *(nested, bayesglm, polr, bayespolr, multinom),
        *(ensemble, one_vs_rest, pairwise, output_codes),
    )
}
