"""Effects that span stages or categories: against lme4 and plain integration."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import logitree as lt
from tests.support.compare import assert_close, assert_same_fit
from tests.support.groups import chain, covariance_of, grid, multinomial, sample, two_stages

FLAT = lt.Prior.flat()
STACKED = """
s <- rbind(transform(d, stage = "1", stops = y == "a"), transform(d[d$y != "a", ], stage = "2", stops = y == "b"))
control <- lme4::glmerControl('bobyqa', tolPwrss = 1e-12, optCtrl = list(rhoend = 1e-8))
fit <- lme4::glmer(stops ~ 0 + stage + stage:x + {bars}, s, binomial, control = control, nAGQ = {nodes})
order <- c(1, 3, 2, 4)
list(coef = unname(lme4::fixef(fit))[order], se = unname(sqrt(diag(as.matrix(vcov(fit)))))[order],
     scales = I(as.data.frame(lme4::VarCorr(fit))$sdcor), loglik = c(logLik(fit)))
"""


@pytest.mark.parametrize(
    ("across", "ours", "theirs", "nodes"),
    [
        ("correlated", "(1 | g)", "(0 + stage | g)", 1),
        ("correlated", "(1 | g) + (1 | school)", "(0 + stage | g) + (0 + stage | school)", 1),
        ("shared", "(1 | g)", "(1 | g)", 25),
        ("shared", "(1 | g) + (1 | item)", "(1 | g) + (1 | item)", 1),
    ],
)
def test_tied_stages_are_glmer_on_the_stacked_rows(r, across, ours, theirs, nodes):
    rows = sample(160, 10, seed=4)
    expected = r(STACKED.format(bars=theirs, nodes=nodes), d=rows)
    fit = lt.nested(
        f"y ~ x + {ours}",
        rows,
        tree=list("abc"),
        prior=FLAT,
        across_stages=across,
        quadrature=nodes,
    )
    assert_close(fit.coef.to_numpy(), expected["coef"], 2e-4)
    assert_close(fit.se.to_numpy(), expected["se"], 2e-4)
    assert_close(fit.scales.estimate.to_numpy(), expected["scales"], 1e-3)
    assert_close(fit.loglik, expected["loglik"], 1e-4)


@pytest.mark.parametrize("probabilities", [chain, multinomial])
def test_population_averages_integrate_over_the_effects_jointly(probabilities):
    rows = sample(correlation=0.9, sd=2.0)
    fit = two_stages(rows) if probabilities is chain else lt.multinom("y ~ x + (1 | g)", rows)
    points, weights = grid(2, 60)
    eta = fit.coef.to_numpy().reshape(2, 2) @ [1, 0.7]
    expected = weights @ probabilities(
        eta + points @ np.linalg.cholesky(covariance_of(fit.scales.estimate)).T
    )
    assert_close(fit.predict({"x": 0.7}, groups="average").iloc[0].to_numpy(), expected, 1e-4)
    assert_close(fit.predict({"x": 0.7, "g": -1}).iloc[0].to_numpy(), expected, 1e-4)
    if probabilities is chain:
        stages = fit.predict_stages({"x": 0.7}, groups="average").iloc[0].to_numpy()
        assert_close(stages, [expected[0], expected[1] / expected[1:].sum()], 1e-4)
        parts = fit.decompose("x", scores=[0, 1, 3], at={"x": 0.7}).contribution.sum()
        ends = fit.predict(pd.DataFrame({"x": [0.699, 0.701]}), groups="average") @ [0, 1, 3]
        assert_close(parts, ends.diff().iloc[1] / 0.002, 1e-5)


@pytest.mark.parametrize("stages", [4, 12])
def test_averages_over_many_stages_match_simulated_groups(stages):
    rows = sample(60, 25, stages)
    fit = lt.nested("y ~ x + (1 | g)", rows, tree=list(rows.y.cat.categories))
    (term,) = fit.structure.groups
    root = fit.params[term.root]
    effects = np.random.default_rng(0).normal(size=(500_000, root.shape[1])) @ root.T
    expected = chain(fit.coef.to_numpy()[::2] + effects).mean(axis=0)
    assert_close(fit.predict({"x": 0.0}, groups="average").iloc[0].to_numpy(), expected, 2e-3)
    correlations = fit.scales[fit.scales.term.str.startswith("cor(")]
    assert len(correlations) == stages * (stages - 1) / 2
    assert 0.2 < correlations.estimate.mean() < 0.6
    assert ("one common factor" in str(fit.summary())) == (stages > 10)


def test_the_default_and_its_names():
    rows = sample()
    fit = two_stages(rows)
    assert fit.scales[["stage", "term"]].to_numpy().tolist() == [
        ["a vs b+c", "(Intercept)"],
        ["b vs c", "(Intercept)"],
        ["a vs b+c & b vs c", "cor((Intercept), (Intercept))"],
    ]
    assert_same_fit(fit, two_stages(rows, across_stages="correlated"), 0)
    assert two_stages(rows, across_stages="shared").scales.stage.tolist() == ["all"]
    assert two_stages(rows, prior=FLAT, engine="numpy").spec.across_stages == "independent"
    assert len(fit.update(". ~ . - (1 | g)", engine="numpy").scales) == 0
    assert len(fit.update(prior=FLAT, engine="numpy").scales) == 2


def test_a_shared_effect_points_one_way_in_yes_no_and_ordered_stages():
    rows = sample(100, 10, stages=3, correlation=0.999)
    first, *rest = rows.y.cat.categories
    fit = lt.nested(
        "y ~ x + (1 | g)", rows, tree=[first, lt.Ordered(*rest)], across_stages="shared"
    )
    new = pd.DataFrame({"x": 0.0, "g": range(100)})
    assert fit.predict_stages(new).iloc[:, :2].corr("spearman").iloc[0, 1] > 0.999
    assert fit.scales.estimate.item() > 1


@pytest.mark.parametrize("model", [lt.nested, lt.multinom, lt.bayespolr])
def test_rows_counts_order_and_units_agree(model):
    rows = sample(40, 12).assign(x=lambda d: np.sign(d.x) * (1 + (d.z > 0)))
    options = {"tree": list("abc")} if model is lt.nested else {}
    fit = model("y ~ x + (1 | g)", rows, **options)
    counts = pd.get_dummies(rows.y).groupby([rows.g, rows.x]).sum().reset_index()
    assert_close(
        model("cbind(a, b, c) ~ x + (1 | g)", counts, **options).predict(rows),
        fit.predict(rows),
        1e-6,
    )
    moved = rows.iloc[::-1].assign(x=lambda d: d.x * 1e8, g=lambda d: 1000 - d.g)
    assert_close(
        model("y ~ x + (1 | g)", moved, **options).predict(moved).sort_index(),
        fit.predict(rows),
        1e-6,
    )


HARD = {
    "one group": lambda d: d.assign(g=1),
    "groups of one row": lambda d: d.assign(g=range(len(d))),
    "groups with one outcome": lambda d: d.assign(y=d.y.groupby(d.g).transform("first")),
    "a correlation of one": lambda d: sample(300, 10, correlation=1.0, sd=4.0),
    "a correlation of minus one": lambda d: sample(300, 10, correlation=-1.0, sd=4.0),
    "a huge predictor": lambda d: d.assign(x=d.x * 1e100 + 1e103),
    "a tiny predictor": lambda d: d.assign(x=d.x * 1e-100),
}
MODELS = {
    "nested": lt.nested,
    "ordered": lambda formula, d: lt.nested(formula, d.assign(y=d.y.cat.as_ordered())),
    "inclusive": lambda formula, d: lt.nested(formula, d, inclusive="estimate"),
    "bayespolr": lt.bayespolr,
    "multinom": lt.multinom,
}


@pytest.mark.filterwarnings("ignore::logitree.IdentificationWarning")
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("case", HARD)
def test_hard_groups_fit_under_the_default_prior(case, model):
    rows = HARD[case](sample(40, 5))
    fit = MODELS[model]("y ~ x + (1 + x | g)" if "predictor" in case else "y ~ x + (1 | g)", rows)
    assert np.isfinite(fit.tidy().select_dtypes("number")).all(axis=None)
    assert np.isfinite(fit.scales.select_dtypes("number")).all(axis=None)
    assert_close(fit.predict(rows.head(), groups="average").sum(axis=1), 1, 1e-12)
    assert np.isfinite(fit.predict_interval(rows.head().assign(g=-1)).iloc[:, 2:]).all(axis=None)
    assert ("vary rests on the prior" in " ".join(fit.notes)) == (
        case in ("one group", "groups of one row")
    )


def test_counts_are_simulated_with_a_new_group_sharing_its_effects():
    fit = two_stages(sample())
    new = pd.DataFrame({"x": 0.0, "g": [-1, -1, -2, None], "n": [30, 30, 30, 5]})
    counts = fit.simulate(new, 3000, trials="n", seed=0)
    assert counts.columns.names == ["draw", "category"]
    assert counts[0].sum(axis=1, skipna=False).tolist()[:3] == [30, 30, 30]
    assert counts.iloc[3].isna().all()
    assert fit.simulate(new.head(2), trials=7, seed=0).sum(axis=1).tolist() == [7, 7]
    shares = counts.iloc[:3].T.groupby(level="category").mean().T / 30
    assert_close(shares.to_numpy(), fit.predict(new.head(3)).to_numpy(), 0.025)
    together = counts.xs("a", axis=1, level="category").T.corr().iloc[0]
    assert together[1] > 0.8
    assert abs(together[2]) < 0.1


def test_likelihood_ratios_of_tied_stages_are_those_of_refits():
    rows = sample()
    options = {"tree": list("abc"), "prior": FLAT, "across_stages": "correlated", "quadrature": 5}
    fit = lt.nested("y ~ x + z + (1 | g)", rows, **options)
    table = fit.anova(test="lr").query("term == 'z'").set_index("stage").statistic
    for stage, smaller in {
        "all": lt.nested("y ~ x + (1 | g)", rows, **options),
        "b vs c": lt.nested(
            "y ~ x + z + (1 | g)", rows, stage_formulas={"b vs c": "~ . - z"}, **options
        ),
    }.items():
        assert_close(table[stage], 2 * (fit.loglik - smaller.loglik), 1e-6)
    apart = fit.update(across_stages="independent", engine="numpy")
    test = fit.anova(apart).iloc[0]
    assert (test.df, test.test) == (1, "likelihood ratio")
    assert_close(test.statistic, 2 * (fit.loglik - apart.loglik), 1e-6)
    with pytest.raises(lt.SpecError, match="Neither fit is nested"):
        apart.anova(fit.update(across_stages="shared"))


@pytest.mark.parametrize(
    ("right", "options", "error", "message"),
    [
        ("x", {"across_stages": "shared"}, lt.SpecError, "across_stages= needs a group term"),
        ("x", {"quadrature": 5}, lt.SpecError, "quadrature= needs a group term"),
        ("(1 | g)", {"across_stages": "corelated"}, lt.SpecError, "across_stages must be one of"),
        ("(1 | g)", {"quadrature": 0}, lt.SpecError, "quadrature must be"),
        ("(1 | g)", {"quadrature": 101}, lt.LimitError, "at most 100 nodes"),
        ("(x | g)", {"quadrature": 20}, lt.LimitError, "160,000 nodes"),
        ("(1 | g) + (1 | item)", {"quadrature": 3}, lt.SpecError, "needs one grouping factor"),
        ("(1 | g)", {"sampling_weights": "item"}, lt.SpecError, "whatever decided the weights"),
        (
            "(1 | g)",
            {"across_stages": "shared", "stage_formulas": {"b vs c": "~ (x | g)"}},
            lt.SpecError,
            "cannot share their effects of 'g'",
        ),
    ],
)
def test_refusals(right, options, error, message):
    with pytest.raises(error, match=message):
        lt.nested(f"y ~ {right}", sample(), tree=list("abc"), **options)


def test_two_fits_are_compared_under_one_approximation():
    rows = sample(400, 3, sd=2.5)
    larger, rough = (lt.polr("y ~ x + z + (1 | g)", rows, quadrature=n) for n in (None, 1))
    smaller = rough.update(". ~ . - z")
    assert larger.loglik - rough.loglik > 3
    assert_close(larger.anova(smaller).statistic, 2 * (rough.loglik - smaller.loglik), 1e-6)
    crossed = lt.polr("y ~ x + z + (1 | g) + (1 | item)", rows)
    assert_close(crossed.anova(larger).statistic, 2 * (crossed.loglik - larger.loglik), 1e-6)
    by_item = crossed.update(". ~ . - (1 | g)")
    rough = by_item.update(quadrature=1)
    assert_close(crossed.anova(by_item).statistic, 2 * (crossed.loglik - rough.loglik), 1e-6)


def test_effects_over_many_rows_are_the_mean_differences_of_predictions():
    rows = sample(150, 8, stages=3)
    fit = lt.nested("y ~ x + (1 | g)", rows)
    found = fit.effects("x")
    step = 1e-4
    high, low = (fit.predict(rows.assign(x=rows.x + s), groups="average") for s in (step, -step))
    assert_close(found.estimate, (high - low).mean().to_numpy() / (2 * step), 1e-4)
    shuffled = fit.effects("x", at=rows.drop(columns="g").sample(frac=1, random_state=0))
    doubled = fit.effects("x", at=pd.concat([rows, rows]).drop(columns="g"))
    for other in (shuffled, doubled):
        assert_close(other[["estimate", "std_error"]], found[["estimate", "std_error"]], 1e-9)


def test_a_correlation_that_prints_as_perfect_is_noted():
    rng = np.random.default_rng(47)
    g = np.repeat(np.arange(400), 8)
    x = rng.normal(size=len(g))
    effects = np.outer(rng.normal(0, 1, 400)[g], rng.choice([0, 0.1, 1.5], 2))
    stops = rng.random(effects.shape) < expit(np.outer(x, [0.5, -0.3]) + effects)
    y = np.where(stops[:, 0], "a", np.where(stops[:, 1], "b", "c"))
    rows = pd.DataFrame({"x": x, "g": g, "y": y})
    with pytest.warns(lt.LogitreeWarning, match="correlation as perfect"):
        fit = two_stages(rows, prior=FLAT, across_stages="correlated")
    assert fit.scales.estimate.iloc[-1] > 0.9995
