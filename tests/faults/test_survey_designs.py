"""Survey designs against closed forms and plain refits."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import special, stats

import logitree as lt
from logitree.cli import main
from tests.support import surveys
from tests.support.compare import assert_close
from tests.support.surveys import DESIGN, FAY, logit, sample

FLAT = lt.Prior.flat()
EITHER = pytest.mark.parametrize("design", [DESIGN, FAY], ids=["strata", "replicates"])
MODELS = {
    "nested": (lt.nested, "o ~ x + g", {"prior": FLAT}),
    "ordered stage": (lt.nested, "o ~ x + g", {"prior": FLAT, "tree": lt.Ordered("low", "mid", "high")}),
    "shared slopes": (lt.nested, "o ~ x + offset(z / 3)", {"prior": FLAT, "pooling": "complete"}),
    "choice sets": (lt.nested, "o ~ x", {"prior": FLAT, "available": {"high": "offered"}}),
    "inclusive": (lt.nested, "o ~ x", {"prior": FLAT, "inclusive": 1, "available": {"high": "offered"},
                                       "tree": ["low", "mid", "high"], "stage_formulas": {"mid vs high": "~ . + z"}}),
    "counts": (lt.nested, "cbind(a, b, y) ~ x", {"prior": FLAT, "tree": ["a", "b", "y"]}),
    "binomial": (lt.bayesglm, "y ~ x + g", {"prior": FLAT, "family": "binomial", "link": "cloglog"}),
    "trials": (lt.bayesglm, "cbind(a, b) ~ x", {"prior": FLAT, "family": "binomial"}),
    "poisson": (lt.bayesglm, "a ~ x + offset(log(b))", {"prior": FLAT, "family": "poisson"}),
    "gaussian": (lt.bayesglm, "z ~ 0 + x + g", {"prior": FLAT, "weights": "b"}),
    "far from zero": (lt.bayesglm, "y ~ I(x + 1e7)", {"prior": FLAT, "family": "binomial"}),
    "polr": (lt.polr, "o ~ x + g", {"weights": "b"}),
    "nominal": (lt.polr, "o ~ x", {"nominal": "~ y"}),
    "cutpoints alone": (lt.polr, "o ~ 1", {}),
    "multinom": (lt.multinom, "o ~ x + g", {"available": {"high": "offered"}}),
    "repeated rows": (lt.multinom, "o ~ g", {}),
}  # fmt: skip


@pytest.fixture
def rows():
    return sample()


def fit_of(name, rows, **design):
    function, formula, options = MODELS[name]
    return function(formula, rows, engine="numpy", **options, **design)


def degrees(table):
    return special.stdtridf(0.975, (table.conf_high - table.estimate) / table.std_error)


@pytest.mark.parametrize(("each", "rho"), [(50, 0.5), (8, 0.0)], ids=["near", "far"])
@pytest.mark.parametrize("name", MODELS)
def test_replicates_are_plain_refits(name, each, rho):
    """The small half-samples move the estimates far enough that some need controlled steps."""
    rows = sample(each, rho)
    refits = np.array([fit_of(name, rows, sampling_weights=f"rep{k}").coef for k in range(1, 17)])
    replicates = lt.Replicates("rep*", "fay", rho=rho)
    fit = fit_of(name, rows, sampling_weights="w", replicates=replicates)
    # The refits stop by R's rule, which leaves this much under a link that is not canonical.
    assert_close(fit.se, refits.std(axis=0) / (1 - rho), 0, 1e-4)


def test_balanced_replicates_of_a_mean_give_its_linearised_error(rows):
    """They are equal where the estimate is linear, as when every cluster has one total weight."""
    rows = surveys.with_half_samples(surveys.stratified().assign(w=2.0), 0.5)
    fits = [lt.bayesglm("x ~ 1", rows, prior=FLAT, engine="numpy", **d) for d in (DESIGN, FAY)]
    means = rows.groupby(["stratum", "psu"]).x.mean().unstack()
    expected = np.sqrt(((means[1] - means[2]) ** 2).sum()) / 24
    assert_close([fit.se.item() for fit in fits], [expected] * 2)


def test_so_does_the_paired_jackknife():
    rows = surveys.stratified().assign(w=2.0)
    moved = {
        f"rep{h}": rows.w * np.where(rows.stratum == h, 2 * (rows.psu == 1), 1) for h in range(12)
    }
    paired = FAY | {"replicates": lt.Replicates("rep*", "jk2", mse=True)}
    fits = [
        lt.bayesglm("x ~ 1", rows.assign(**moved), prior=FLAT, engine="numpy", **design)
        for design in (paired, DESIGN)
    ]
    assert_close(fits[0].se, fits[1].se)


@pytest.mark.filterwarnings("ignore::logitree.BeliefWarning")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"prior": lt.Prior(scale=0.1, df=np.inf)},
        {"pooling": "partial"},
        {"inclusive": "estimate", "tree": ["low", "mid", "high"]},
        {"beliefs": [lt.Belief({"x": 0, "g": "p"}, {"low": 0.4}, n=200)]},
        {"beliefs": [lt.Belief({"x": 0, "g": "p"}, {"mid": 0.3}, sd=0.02)]},
    ],
    ids=["default", "tight", "pooled", "inclusive", "pseudo-data", "belief"],
)
def test_under_priors_the_jackknife_is_near_the_sandwich(options):
    rows = surveys.stratified(strata=40, each=15).assign(unit=lambda d: 2 * d.stratum + d.psu)
    left_out = {f"rep{k}": rows.w * (rows.unit != k) * 80 / 79 for k in range(1, 81)}
    rows = rows.join(pd.DataFrame(left_out))
    jackknife, sandwich = (
        lt.nested("o ~ x + g", rows, sampling_weights="w", engine="numpy", **options, **design)
        for design in ({"replicates": lt.Replicates("rep*", "jackknife")}, {"cluster": "unit"})
    )
    assert_close(jackknife.coef, sandwich.coef)
    assert_close(jackknife.se, sandwich.se, 0, 0.05)


def test_a_separated_replicate_is_fitted_under_the_true_prior():
    """Only the first cluster has exceptions. Far out, a Cauchy prior is like no normal."""
    rows = sample(each=8, rho=0.0)
    rows["y"] = (rows.x > 0) != (rows.index < 8)
    options = {"prior": lt.Prior(), "engine": "numpy"}
    refits = [
        lt.multinom("y ~ x", rows, weights=rows[name] / rows.w.mean(), **options).coef
        for name in rows.filter(like="rep")
    ]
    replicates = lt.Replicates("rep*", "brr")
    fit = lt.multinom("y ~ x", rows, sampling_weights="w", replicates=replicates, **options)
    assert_close(fit.se.iloc[1], np.std(refits, axis=0)[1], 0, 0.01)


@EITHER
def test_what_only_the_prior_determines_keeps_its_doubt(rows, design):
    with pytest.warns(lt.IdentificationWarning, match="rests on the prior"):
        fit = logit(rows.assign(nothing=0.0), "y ~ x + nothing", **design)
    assert fit.se["nothing"] == pytest.approx(2.5, abs=0.01)


@pytest.mark.parametrize(("design", "df"), [(DESIGN, 12), (FAY, 12), ({"strata": "stratum"}, 468)])
def test_every_table_has_the_designs_degrees_of_freedom(rows, design, df):
    fit = lt.nested("o ~ x + g", rows, engine="numpy", **design)
    for table in (fit.tidy(), fit.effects("x")):
        assert_close(degrees(table), df, 1e-4)
    table = fit.tidy()
    assert_close(table.p_value, 2 * stats.t.sf(table.statistic.abs(), df))
    test = fit.wald("g").iloc[0]
    assert_close(test.p_value, stats.f.sf(test.statistic * (df - 3) / (4 * df), 4, df - 3))
    raw = fit.proportions().iloc[0]
    size = raw.estimate * (1 - raw.estimate) / raw.std_error**2
    score = (raw.conf_high - raw.estimate) / np.sqrt(raw.conf_high * (1 - raw.conf_high) / size)
    assert_close(score, stats.t.ppf(0.975, df))
    assert f"The design has {df} degrees of freedom." in str(fit.summary())


@EITHER
@pytest.mark.parametrize("prior", [FLAT, None], ids=["flat", "default"])
def test_a_joint_test_needs_as_many_degrees_of_freedom(rows, design, prior):
    fit = logit(rows.assign(f=rows.index % 14), "y ~ factor(f)", prior=prior, **design)
    with pytest.raises(lt.SpecError, match=r"13 restrictions needs .* replicates give 12"):
        fit.wald("factor(f)")


@pytest.mark.parametrize("design", [{}, {"cluster": "psu"}], ids=["observations", "clusters"])
def test_rows_weights_and_counts_agree(rows, design):
    """With a stratum's population of 400, and some rows outside the subpopulation."""
    rows = rows.assign(w=1.0 + rows.stratum % 3, size=400).assign(w=lambda d: d.w * (d.g != "r"))
    keys = ["stratum", "psu", "g", "w", "size"]
    weighted = rows.groupby([*keys, "y"]).size().reset_index(name="n")
    counts = rows.groupby(keys).y.agg(yes="sum", n="size").reset_index().eval("no = n - yes")
    design = design | {"sampling_weights": "w", "strata": "stratum", "fpc": "size", "prior": FLAT}
    expected = logit(rows, "y ~ g", **design)
    for fit in (
        logit(weighted, "y ~ g", weights="n", **design),
        logit(counts, "cbind(yes, no) ~ g", **design),
        logit(counts, "I(yes / n) ~ g", weights="n", **design),
        lt.nested("cbind(yes, no) ~ g", counts, tree=["yes", "no"], engine="numpy", **design),
        lt.nested("y ~ g", weighted, tree=[1, 0], weights="n", engine="numpy", **design),
    ):
        # Each shape starts its steps elsewhere, and stops by R's rule.
        assert_close(fit.tidy().conf_high, expected.tidy().conf_high.to_numpy(), 1e-4)
        assert_close(fit.proportions().std_error[0], expected.proportions().std_error[0])


@EITHER
def test_the_weights_scale_and_the_rows_order_change_nothing(rows, design):
    changed = rows.sample(frac=1, random_state=0).assign(w=lambda d: d.w / 1000)
    assert_close(logit(changed, **design).vcov, logit(rows, **design).vcov)


def test_fpc_is_a_size_a_fraction_or_one_number(rows):
    plain = logit(rows, prior=FLAT, **DESIGN)
    for fpc in (8, 0.25, np.full(len(rows), 8), np.full(len(rows), 0.25)):
        assert_close(logit(rows, prior=FLAT, fpc=fpc, **DESIGN).vcov, 0.75 * plain.vcov)


def test_a_stratum_that_was_sampled_whole_adds_no_variance(rows):
    fpc = (rows.stratum == 0) * 1.0
    two, one = (
        logit(each, prior=FLAT, fpc=fpc, **DESIGN)
        for each in (rows, rows.assign(psu=rows.psu.where(rows.stratum > 0, 1)))
    )
    assert_close(one.se, two.se)
    assert (two.se < logit(rows, prior=FLAT, **DESIGN).se).all()


@EITHER
def test_a_gap_and_a_weight_of_zero_both_keep_the_design(rows, design):
    """Stratum 0 has one cluster in the subpopulation, and stratum 1 none."""
    inside = (rows.stratum > 1) | ((rows.stratum == 0) & (rows.psu == 1))
    by_gap = logit(rows.assign(x=rows.x.where(inside)), **design)
    by_weight = logit(rows, **design | {"sampling_weights": rows.w * inside})
    assert_close(by_gap.tidy().conf_high, by_weight.tidy().conf_high)
    assert_close(by_gap.proportions().conf_high, by_weight.proportions().conf_high)
    cell = logit(rows, **design).proportions(inside).iloc[-1]
    assert_close(cell.std_error, by_gap.proportions().std_error.item())


def test_a_row_with_no_stratum_is_dropped_and_counted(rows):
    fit = logit(rows.assign(stratum=rows.stratum.mask(rows.index < 3)), **DESIGN)
    assert "3 rows with missing values" in str(fit.summary())
    assert_close(fit.se, logit(rows[3:], **DESIGN).se)


@EITHER
def test_a_cell_within_one_cluster_is_about_that_cluster(rows, design):
    table = logit(rows, **design).proportions(["stratum", "psu"])
    first = rows[:20]
    gaps = first.w * (first.y - np.average(first.y, weights=first.w)) / first.w.sum()
    assert_close(table.std_error[0], np.sqrt(gaps @ gaps))


@EITHER
def test_an_imputed_subpopulation_keeps_the_design(rows, design):
    gaps = rows.assign(x=rows.x.mask(rows.index % 5 == 0))
    imputations = lt.impute(gaps, m=3, iterations=1, predictors=["x", "y", "z"], seed=0)

    def among_high(formula, completed):
        weights = completed.w * (completed.x > 0)
        return logit(completed, formula, **design | {"sampling_weights": weights})

    pooled = imputations.fit("y ~ z", among_high)
    fits = [among_high("y ~ z", completed) for completed in imputations]
    for question in (lt.Fit.tidy, lt.Fit.proportions):
        estimates, errors = np.transpose([question(f)[["estimate", "std_error"]] for f in fits])
        total = (errors**2).mean(axis=1) + 4 / 3 * estimates.var(axis=1, ddof=1)
        assert_close(question(pooled).std_error, np.sqrt(total))
    assert (pooled.tidy().df < 12).all()


def test_only_a_slope_between_clusters_has_fewer_degrees_of_freedom(rows):
    """Two of 24 clusters are treated, so their mean is known to about one degree of freedom."""
    rows = rows.assign(unit=2 * rows.stratum + rows.psu, treated=rows.stratum == 0)
    fit = lt.bayesglm("z ~ x + treated", rows, cluster="unit", prior=FLAT, engine="numpy")
    assert_close(degrees(fit.tidy())[:2], 23, 1e-4)
    assert 1 < degrees(fit.tidy())[2] < 2
    assert_close(fit.wald("treated").p_value.item(), fit.tidy().p_value[2])
    assert "slopes between clusters have fewer" in str(fit.summary())


# Other questions, files and the command line


@EITHER
def test_a_saved_fit_keeps_its_design(rows, design, tmp_path):
    fit = lt.nested("o ~ x + g", rows, engine="numpy", **design)
    fit.save(tmp_path / "fit", data=True)
    loaded = lt.load(tmp_path / "fit")
    for question in (lt.Fit.tidy, lt.Fit.anova, lt.Fit.proportions):
        assert question(loaded).equals(question(fit))
    smaller = lt.nested("o ~ x", rows, engine="numpy", **design)
    assert_close(loaded.update(". ~ . - g").se, smaller.se)
    assert_close(loaded.anova(smaller).p_value, fit.wald("g").p_value)


@EITHER
def test_a_dot_leaves_out_the_design(rows, design):
    columns = ["stratum", "psu"] if "strata" in design else list(rows.filter(like="rep"))
    fit = logit(rows[["y", "x", "w", *columns]], "y ~ .", **design)
    assert list(fit.coef.index) == ["(Intercept)", "x"]


@pytest.mark.parametrize(
    "other",
    [DESIGN | {"strata": np.arange(480) // 80}, DESIGN | {"fpc": 0.5}, FAY],
    ids=["strata", "fpc", "replicates"],
)
def test_fits_under_different_designs_are_not_nested(rows, other):
    with pytest.raises(lt.SpecError, match="survey designs"):
        logit(rows, **DESIGN).anova(logit(rows, "y ~ 1", **other))


def run_fit(rows, folder, options):
    rows.to_csv(folder / "sample.csv", index=False)
    words = f"'y ~ x' --model bayesglm --family binomial --engine numpy --format json {options}"
    return CliRunner().invoke(main, ["fit", str(folder / "sample.csv"), *shlex.split(words)])


@pytest.mark.parametrize(
    ("options", "design"),
    [
        ("--strata stratum --cluster psu --fpc size", DESIGN | {"fpc": "size"}),
        ("--replicates 'rep*' --replicate-method Fay --replicate-rho 0.5", FAY),
        (
            "--replicates 'rep?' --replicate-method brr --replicate-scale 0.3 --replicate-df 5 "
            "--replicate-mse",
            FAY | {"replicates": lt.Replicates("rep?", "brr", scale=0.3, df=5, mse=True)},
        ),
    ],
)
def test_the_command_line_takes_a_design(rows, tmp_path, options, design):
    rows = rows.assign(size=10)
    result = run_fit(rows, tmp_path, f"--sampling-weights w {options}")
    table = pd.DataFrame(json.loads(result.stdout)["coefficients"])
    assert_close(table.conf_high, logit(rows, **design).tidy().conf_high)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--replicates 'rep*'", "--replicates needs --replicate-method"),
        ("--replicate-rho 0", "--replicate-rho needs --replicates"),
        ("--sampling-weights w --replicates 'wt*' --replicate-method brr", "matches no column"),
    ],
)
def test_the_command_line_refuses_half_a_design(rows, tmp_path, options, words):
    result = run_fit(rows, tmp_path, options)
    assert result.exit_code
    assert words in result.stderr
