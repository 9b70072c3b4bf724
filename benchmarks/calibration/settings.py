"""The rows of the table: every kind of fit, each with a true model for it."""

from dataclasses import replace

from scipy.special import logit, ndtr

import logitree as lt
from benchmarks.calibration import designs, groups, outcomes, poststratification, surveys
from benchmarks.calibration.designs import believing, fitting, fitting_each
from benchmarks.calibration.outputs import BASELINE
from benchmarks.calibration.simulation import Setting
from benchmarks.calibration.worlds import INTERCEPT, World

# What a fit can be asked

INTERVALS = ("tidy", "draws", "predict", "effects")
TESTS = ("p_value", "anova", "wald")
ANY_FIT = (*INTERVALS, *TESTS, "anova(other)")
CATEGORIES = (*ANY_FIT, "proportions", "check")
TREE = (*CATEGORIES, "equal_slopes")
# For a variant of a fit that has a row of its own, without what it leaves as it was.
VARIANT = (*INTERVALS, *TESTS)
GROUPS = (*VARIANT, "new group", "average group", "scales", "group_effects")
REDUCTION = (*INTERVALS, "p_value", "wald", "check")

# Exceptions: an estimate that is sparse, or shrunk towards the truth, may err on the safe side.

FEWER_ALARMS = (0.0, 0.08)
MORE_COVERAGE = (0.92, 1.0)
SHRUNKEN = dict.fromkeys(INTERVALS, MORE_COVERAGE) | dict.fromkeys(
    ("p_value", "wald"), FEWER_ALARMS
)

# True models

TWO_STAGES = {INTERCEPT: (-0.8, -0.2), "x": (0.8, -0.5), "z": (0, 0), "t": (0.4, 0.4)}
ONE_STAGE = {INTERCEPT: (-0.3,), "x": (0.8,), "z": (0,), "t": (0.4,)}
LOG_MEAN = {INTERCEPT: (0.7,), "x": (0.3,), "z": (0,), "t": (0.2,)}

CHAIN = World(outcome=outcomes.Chain(), coef=TWO_STAGES)
PARALLEL = replace(CHAIN, coef=TWO_STAGES | {"x": (0.6, 0.6)})
SOFTMAX = World(outcome=outcomes.Softmax(), coef=TWO_STAGES | {INTERCEPT: (-0.3, -0.2)})
# With one two-valued predictor, every split of the categories is a true logit.
SATURATED = replace(SOFTMAX, coef={INTERCEPT: (-0.3, 0.2), "z": (0, 0), "t": (0.8, -0.5)})
EIGHT_WITHOUT_SLOPES = replace(SOFTMAX, coef=dict.fromkeys(TWO_STAGES, (0,) * 7))
EIGHT = replace(SOFTMAX, coef=EIGHT_WITHOUT_SLOPES.coef | {"x": (-1, -0.6, -0.3, 0, 0.3, 0.6, 1)})
ORDERED = World(
    outcome=outcomes.Cumulative((-0.6, 0.8)), coef={"x": (0.8,), "z": (0,), "t": (0.4,)}
)
# The second stage has cutpoints in place of an intercept.
THEN_ORDERED = World(
    outcome=outcomes.FirstThenCumulative((-0.6, 0.8)), coef=TWO_STAGES | {INTERCEPT: (-0.8, 0)}
)
BINOMIAL = World(outcome=outcomes.BINOMIAL, coef=ONE_STAGE)
GAUSSIAN = World(outcome=outcomes.GAUSSIAN, coef=ONE_STAGE)
POISSON = World(outcome=outcomes.POISSON, coef=LOG_MEAN)
WITH_BASELINE = replace(CHAIN, predictors=designs.with_baseline, offset=designs.baseline_log_odds)
OVERCONFIDENT = replace(WITH_BASELINE, offset=lambda rows: designs.baseline_log_odds(rows) / 2)
MANY = {f"x{j}": (0.4 * (-1) ** j,) * 4 for j in range(1, 6)}
FIVE_CATEGORIES = World(
    outcome=outcomes.Chain(),
    coef={INTERCEPT: (-1.4, -1.1, -0.7, 0), "z": (0.7,) * 4} | MANY,
    predictors=designs.with_many,
)
ONE_SLOPE_DIFFERS = replace(FIVE_CATEGORIES, coef=FIVE_CATEGORIES.coef | {"z": (0.7, 0.7, 0.7, 0)})
SIX_TERMS = "y ~ z + x1 + x2 + x3 + x4 + x5"
BY_GROUP = "y ~ x + z + t + (1 | g)"


def grouped(world, rows_each, sd, **slope_sd):
    return replace(
        world, groups=lambda rows: rows // rows_each, group_sd={INTERCEPT: sd, **slope_sd}
    )


def clustered(world, rows_each=10):
    return replace(world, groups=lambda rows: rows // rows_each, correlation=0.3)


def in_thousandths(world):
    """A slope of about three standard errors in 100 rows, which an unscaled prior can suppress."""
    slope = 600 * world.outcome.noise
    return replace(world, coef=world.coef | {"x": (slope,)}, predictors=designs.in_thousandths)


def rates(first, second):
    """A yes/no outcome with one rate for each value of `t`."""
    return replace(
        BINOMIAL, coef={INTERCEPT: (logit(first),), "t": (logit(second) - logit(first),)}
    )


def few_clusters(count, **options):
    """Tests with 10 degrees of freedom (`f` in both stages) and 9 (all the slopes are equal)."""
    slopes = {name: values[:2] for name, values in MANY.items() if name != "x5"}
    world = replace(CHAIN, coef={INTERCEPT: (-0.7, 0)} | slopes, predictors=designs.with_many)
    return Setting(
        f"nested, {count} clusters, 9 or 10 df",
        clustered(world, 40),
        fitting(lt.nested, cluster="g"),
        ("anova", "wald", "all slopes equal"),
        formula="y ~ f + x1 + x2 + x3 + x4",
        sizes=(40 * count,),
        tested="f",
        **options,
    )


def five_groups(family, world):
    world = replace(world, coef={INTERCEPT: (0,), "x": (0.5,), "v": (0,)})
    return Setting(
        f"{family}, a group-level slope, 5 groups",
        grouped(world, 40, 1.0),
        fitting(lt.bayesglm, family=family),
        ("group-level slope", *TESTS),
        formula="y ~ x + v + (1 | g)",
        sizes=(200,),
        tested="v",
        alternative=grouped(replace(world, coef=world.coef | {"v": (1.5,)}), 40, 1.0),
    )


nested = fitting(lt.nested)
logistic = fitting(lt.bayesglm, family="binomial")
gaussian = fitting(lt.bayesglm)
poisson = fitting(lt.bayesglm, family="poisson")
partial = fitting(lt.nested, pooling="partial")

# A setting reads best in few lines.
# fmt: off
SETTINGS = (
    # Trees
    Setting("nested", CHAIN, nested, TREE),
    Setting("nested, flat", CHAIN, fitting(lt.nested, prior=lt.Prior.flat()), TREE),
    Setting("nested, probit", replace(CHAIN, outcome=outcomes.Chain(ndtr)),
            fitting(lt.nested, link="probit"), VARIANT, sizes=(300,)),
    Setting("nested, an Ordered stage", THEN_ORDERED,
            fitting(lt.nested, tree=["a", lt.Ordered("b", "c", "d")]), (*VARIANT, "check")),
    Setting("nested, weights",
            replace(CHAIN, predictors=designs.rounded, record=designs.as_weights),
            fitting(lt.nested, weights="n"), (*VARIANT, "proportions", "check"), sizes=(150,)),
    Setting("nested, counts", replace(CHAIN, predictors=designs.rounded, record=designs.as_counts),
            fitting(lt.nested, tree=list("abc")), (*VARIANT, "proportions", "check"),
            formula="cbind(a, b, c) ~ x + z + t", sizes=(1000,)),
    Setting("nested, available", replace(CHAIN, predictors=designs.with_offers),
            fitting(lt.nested, available={"c": "offered"}), (*VARIANT, "equal_slopes", "check")),
    Setting("nested, baseline", WITH_BASELINE,
            fitting(lt.nested, baseline=designs.BASELINE_COLUMNS),
            (*VARIANT, "check"), sizes=(300,)),
    Setting("nested, baseline_slope against 1", WITH_BASELINE,
            fitting(lt.nested, baseline=designs.BASELINE_COLUMNS, baseline_slope=True), VARIANT,
            tested=BASELINE, alternative=OVERCONFIDENT),
    Setting("nested, a belief with n", CHAIN, believing(lt.nested, n=50), (*VARIANT, "belief")),
    Setting("nested, a belief with sd", CHAIN, believing(lt.nested, sd=0.05),
            (*INTERVALS, "belief")),
    Setting("nested, a belief with logit_sd", CHAIN, believing(lt.nested, logit_sd=0.3),
            (*INTERVALS, "belief"), sizes=(150,)),

    # Pooling
    Setting("nested, complete pooling", PARALLEL, fitting(lt.nested, pooling="complete"),
            (*ANY_FIT, "check")),
    Setting("nested, partial pooling", replace(CHAIN, coef=TWO_STAGES | {"x": (0.8, 0.5)}), partial,
            (*VARIANT, "equal_slopes", "check"), bands=SHRUNKEN),
    Setting("nested, common pooling", PARALLEL, fitting(lt.nested, pooling="common"), VARIANT,
            sizes=(300,), bands=SHRUNKEN),
    Setting("nested, partial pooling, one slope differs", ONE_SLOPE_DIFFERS, partial,
            ("tidy", "differing slope"), formula=SIX_TERMS, sizes=(400, 2000),
            bands={"tidy": MORE_COVERAGE, ("differing slope", 400): (0.80, 0.98)}),
    Setting("nested, partial pooling, equal slopes", FIVE_CATEGORIES, partial, ("equal_slopes",),
            formula=SIX_TERMS, sizes=(400,), alternative=ONE_SLOPE_DIFFERS,
            least_power={"equal_slopes": 0.45}),

    # Groups
    Setting("nested, groups of 15", grouped(CHAIN, 15, 0.8), nested,
            (*GROUPS, "equal_slopes", "check"), formula=BY_GROUP, sizes=(225, 900)),
    Setting("nested, groups of 15, partial pooling", grouped(PARALLEL, 15, 0.8), partial,
            (*INTERVALS, "scales"), formula=BY_GROUP, sizes=(450,), bands=SHRUNKEN),
    Setting("binomial, 300 groups of 5, sd 1", grouped(BINOMIAL, 5, 1.0), logistic,
            ("tidy", "scales", "check"), formula=BY_GROUP, sizes=(1500,)),
    Setting("binomial, 300 pairs, sd 1", grouped(BINOMIAL, 2, 1.0), logistic,
            ("tidy", "scales", "check"), formula=BY_GROUP, sizes=(600,)),
    Setting("binomial, groups of 4, sd 2", grouped(BINOMIAL, 4, 2.0), logistic,
            ("tidy", "effects", "average group", "scales"), formula=BY_GROUP, sizes=(1600,)),
    five_groups("binomial", BINOMIAL),
    five_groups("gaussian", GAUSSIAN),
    Setting("gaussian, groups of 10", grouped(GAUSSIAN, 10, 0.8), gaussian,
            (*GROUPS, "anova(other)"), formula=BY_GROUP, sizes=(100, 600)),
    Setting("gaussian, varying slopes", grouped(GAUSSIAN, 10, 0.8, x=0.5), gaussian, GROUPS,
            formula="y ~ x + z + t + (1 + x | g)", sizes=(300,)),
    Setting("poisson, groups of 10", grouped(POISSON, 10, 0.5), poisson, (*GROUPS, "check"),
            formula=BY_GROUP, sizes=(300,)),
    *groups.settings(CHAIN, ORDERED, SOFTMAX, BINOMIAL),
    *poststratification.SETTINGS,

    # Surveys
    Setting("nested, sampling weights", replace(CHAIN, gather=designs.by_outcome),
            fitting(lt.nested, sampling_weights="w"), (*VARIANT, "proportions", "equal_slopes"),
            sizes=(250, 1500)),
    Setting("nested, clusters of 10", clustered(CHAIN), fitting(lt.nested, cluster="g"),
            (*ANY_FIT, "proportions", "equal_slopes")),
    few_clusters(8, refused=dict.fromkeys(("anova", "wald", "all slopes equal"), "clusters")),
    few_clusters(15),
    few_clusters(30),
    replace(five_groups("gaussian", GAUSSIAN), name="gaussian, a cluster-level slope, 5 clusters",
            fit=fitting(lt.bayesglm, cluster="g"), formula="y ~ x + v", outputs=("p_value",)),
    Setting("binomial, weights and clusters",
            replace(clustered(BINOMIAL), gather=designs.by_outcome),
            fitting(lt.bayesglm, family="binomial", sampling_weights="w", cluster="g"),
            (*VARIANT, "proportions"), sizes=(500,)),
    Setting("polr, clusters of 10", clustered(ORDERED), fitting(lt.polr, cluster="g"),
            (*VARIANT, "proportions"), sizes=(300,)),
    *surveys.settings(CHAIN, ORDERED, BINOMIAL, GAUSSIAN),

    # bayesglm
    Setting("binomial", BINOMIAL, logistic, CATEGORIES, sizes=(100, 1000)),
    Setting("binomial, 5% against 0.5%", rates(0.05, 0.05), logistic, ("anova",), formula="y ~ t",
            sizes=(200,), tested="t", alternative=rates(0.05, 0.005), least_power={"anova": 0.5}),
    Setting("binomial, 2% in both groups", rates(0.02, 0.02), logistic, ("anova", "p_value"),
            formula="y ~ t", sizes=(200,), tested="t", alternative=rates(0.02, 0.1),
            bands=dict.fromkeys(("anova", "p_value"), FEWER_ALARMS)),
    Setting("gaussian", GAUSSIAN, gaussian, ANY_FIT, sizes=(30, 1000)),
    Setting("gaussian, x / 1000", in_thousandths(GAUSSIAN), gaussian, (*INTERVALS, "slope of x"),
            sizes=(100,)),
    Setting("poisson", POISSON, poisson, (*ANY_FIT, "check"), sizes=(50, 1000)),
    Setting("quasipoisson", replace(POISSON, outcome=outcomes.OVERDISPERSED),
            fitting(lt.bayesglm, family="quasipoisson"), VARIANT, sizes=(50, 1000)),
    Setting("Gamma", replace(POISSON, outcome=outcomes.GAMMA),
            fitting(lt.bayesglm, family="Gamma", link="log"), VARIANT, sizes=(50, 1000)),

    # Ordered and multinomial models
    Setting("polr", ORDERED, fitting(lt.polr), CATEGORIES, sizes=(100, 1000)),
    Setting("bayespolr", ORDERED, fitting(lt.bayespolr), CATEGORIES, sizes=(100, 1000)),
    Setting("bayespolr, x / 1000", in_thousandths(ORDERED), fitting(lt.bayespolr),
            (*INTERVALS, "slope of x"), sizes=(100,)),
    Setting("multinom", SOFTMAX, fitting(lt.multinom), CATEGORIES),
    Setting("multinom, a prior", SOFTMAX, fitting(lt.multinom, prior=lt.Prior()),
            (*VARIANT, "check")),

    Setting("polr, a belief with sd", ORDERED, believing(lt.polr, sd=0.05), INTERVALS,
            sizes=(150,)),
    # Diagnostics
    Setting("binomial, no variation by group", grouped(BINOMIAL, 10, 0.0), logistic,
            ("group term",), formula=BY_GROUP, sizes=(150, 1000),
            alternative=grouped(BINOMIAL, 10, 0.7)),
    Setting("nested, binned residuals", CHAIN, nested, ("binned",)),
    # Overlapping splits
    Setting("ensemble", SATURATED, fitting(lt.ensemble), REDUCTION, formula="y ~ z + t",
            overlapping=True, bands=SHRUNKEN),
    Setting("one_vs_rest", SATURATED, fitting(lt.one_vs_rest), REDUCTION, formula="y ~ z + t",
            overlapping=True),
    Setting("pairwise", SOFTMAX, fitting(lt.pairwise), REDUCTION, overlapping=True),
    Setting("output_codes", SATURATED, fitting(lt.output_codes), REDUCTION, formula="y ~ z + t",
            overlapping=True, sizes=(300,)),
    *(Setting(f"{model.__name__}, 8 categories, {name}", world, fitting(model), ("wald",),
              sizes=(800,), overlapping=True, bands={"wald": FEWER_ALARMS})
      for model in (lt.ensemble, lt.one_vs_rest, lt.pairwise, lt.output_codes)
      for name, world in (("no slopes", EIGHT_WITHOUT_SLOPES), ("some slopes", EIGHT))),

    # Workflows
    Setting("nested, imputed", replace(CHAIN, record=designs.imputed), fitting_each(lt.nested),
            (*VARIANT, "equal_slopes", "proportions")),
    Setting("gaussian, imputed", replace(GAUSSIAN, record=designs.imputed),
            fitting_each(lt.bayesglm),
            ANY_FIT, sizes=(150,)),
    Setting("compare", CHAIN, nested, ("compare",)),
)
# fmt: on
