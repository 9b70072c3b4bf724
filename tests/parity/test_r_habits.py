"""The small things that R users reach for, against stock R or closed forms."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from scipy.special import logit

import logitree as lt
from tests.support import data
from tests.support.compare import OPTIMISER, assert_close, assert_same_fit

FLAT = lt.Prior.flat()
# Each function, with the options and the outcome that suit it.
FUNCTIONS = {
    "nested": (lt.nested, {}, "o"),
    "ordered stage": (lt.nested, {"tree": lt.Ordered("low", "mid", "high")}, "o"),
    "bayesglm": (lt.bayesglm, {"family": "binomial"}, "y"),
    "polr": (lt.polr, {}, "o"),
    "bayespolr": (lt.bayespolr, {}, "o"),
    "multinom": (lt.multinom, {}, "o"),
    "ensemble": (lt.ensemble, {}, "o"),
    "one_vs_rest": (lt.one_vs_rest, {}, "o"),
    "pairwise": (lt.pairwise, {}, "o"),
    "output_codes": (lt.output_codes, {}, "o"),
}
CATEGORIES = [name for name in FUNCTIONS if name != "bayesglm"]


@pytest.fixture
def rows():
    frame, rng = data.toy(120), np.random.default_rng(1)
    return frame.assign(
        n=rng.integers(1, 4, 120),
        k=rng.poisson(np.exp(1 + frame.x / 2)),
        amount=rng.gamma(3, np.exp(frame.x / 3)),
    ).set_axis(pd.Index([f"r{i}" for i in range(120)], name="person"))


def fitted(name, right, rows, **options):
    function, fixed, outcome = FUNCTIONS[name]
    return function(f"{outcome} ~ {right}", rows, **fixed | options)


# update


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize(
    ("change", "right"),
    [(". ~ . + z", "x + g + z"), ("~ . - g", "x"), ("~ z", "z"), (None, "x + g")],
)
def test_update_changes_the_formula_and_keeps_the_options(rows, name, change, right):
    updated = fitted(name, "x + g", rows, weights="n").update(change, data=rows)
    assert_same_fit(updated, fitted(name, right, rows, weights="n"))


@pytest.mark.parametrize(
    "change", [". ~ . * z", ". ~ . - x + log(amount)", "k ~ .", "log(.) ~ . - 1"]
)
def test_update_reads_dots_as_r_does(r, rows, change):
    updated = lt.bayesglm("amount ~ x + g", rows, prior=FLAT).update(change, data=rows)
    assert_close(
        updated.coef, r(f"coef(update(glm(amount ~ x + g, data = d), {change}))", d=rows), 1e-6
    )


@pytest.mark.parametrize("name", FUNCTIONS)
def test_update_uses_the_fits_own_rows_unless_given_others(rows, name):
    fit = fitted(name, "x + g", rows)
    before = fit.coef
    assert_same_fit(fit.update("~ . - g"), fitted(name, "x", rows))
    assert_same_fit(fit.update(data=rows.tail(90)), fitted(name, "x + g", rows.tail(90)))
    assert fit.coef.equals(before)


def test_update_on_other_rows_finds_its_knots_afresh(rows):
    updated = fitted("bayesglm", "ns(x, 3)", rows).update(data=rows.tail(60))
    assert_same_fit(updated, fitted("bayesglm", "ns(x, 3)", rows.tail(60)))


@pytest.mark.parametrize(
    ("name", "first", "changes"),
    [
        ("nested", {"link": "probit"}, {"prior": FLAT}),
        ("nested", {}, {"pooling": "complete"}),
        ("nested", {"weights": "n"}, {"weights": None}),
        ("nested", {}, {"tree": ["high", "mid", "low"]}),
        # The default scale follows the link, so it must not be kept from the first fit.
        ("bayesglm", {}, {"link": "probit"}),
        ("bayesglm", {"prior_df": 7}, {"prior_scale": 0.5}),
        ("polr", {}, {"method": "probit"}),
        ("multinom", {}, {"engine": "numpy"}),
    ],
)
def test_update_changes_options(rows, name, first, changes):
    updated, expected = (
        fitted(name, "x", rows, **first).update(**changes),
        fitted(name, "x", rows, **first | changes),
    )
    assert_same_fit(updated, expected)
    assert updated.engine == expected.engine


def test_update_refuses_an_option_that_the_function_lacks(rows):
    with pytest.raises(lt.SpecError, match="pooling"):
        fitted("polr", "x", rows).update(pooling="partial")


def test_a_saved_fit_is_updated_once_it_has_rows(rows, tmp_path):
    fitted("nested", "x", rows, link="probit").save(tmp_path / "model.fit")
    loaded = lt.load(tmp_path / "model.fit")
    with pytest.raises(lt.DataError, match="saved without"):
        loaded.update("~ 1")
    assert_same_fit(
        loaded.update("~ . + z", data=rows), fitted("nested", "x + z", rows, link="probit")
    )


# Residuals, deviances and the linear predictor

GLMS = pytest.mark.parametrize(
    ("formula", "family", "link", "weights"),
    [
        ("y ~ x + g", "binomial", "logit", None),
        ("y ~ x", "binomial", "probit", "n"),
        ("cbind(k, n) ~ x", "binomial", "logit", None),
        ("k ~ x + offset(log(n))", "poisson", "log", None),
        ("k ~ 0 + x + z", "poisson", "log", None),
        ("k ~ x", "quasipoisson", "log", None),
        ("amount ~ x + g", "gaussian", "identity", "n"),
        ("amount ~ x", "Gamma", "log", None),
    ],
)


def both_fits(r, rows, formula, family, link, weights, in_r, *, flat, engine):
    """Our fit, and `in_r` of R's `fit`. arm's Gaussian prior is the one with scaled="outcome"."""
    options = {"prior": FLAT} if flat else {"scaled": "outcome"} if family == "gaussian" else {}
    fit = lt.bayesglm(
        formula, rows, family=family, link=link, weights=weights, engine=engine, **options
    )
    call = f"({formula}, {family}('{link}'), d, weights = {weights or 'NULL'}"
    call = f"glm{call}, epsilon = 1e-14)" if flat else f"arm::bayesglm{call})"
    return fit, r(f"fit <- {call}\n{in_r}", d=rows)


@GLMS
def test_residuals_and_the_linear_predictor_are_arms(
    r, rows, engine, formula, family, link, weights
):
    kinds = ["deviance", "pearson", "response", "working"]
    # The working residuals that arm stores lag a step behind its coefficients.
    in_r = """link <- unname(fit$linear.predictors)
    of <- function(kind) unname(residuals(fit, kind))
    list(deviance = of("deviance"), pearson = of("pearson"), response = of("response"),
         working = of("response") / fit$family$mu.eta(link), link = link, total = deviance(fit))"""
    fit, expected = both_fits(
        r, rows, formula, family, link, weights, in_r, flat=False, engine=engine
    )
    for kind in kinds:
        pd.testing.assert_index_equal(fit.residuals(kind).index, rows.index)
        assert_close(fit.residuals(kind).to_numpy(), expected[kind], 1e-6)
    pd.testing.assert_series_equal(fit.residuals(), fit.residuals("deviance"))
    assert_close(fit.deviance, expected["total"], 1e-6)
    assert_close(
        fit.predict_link(rows.tail(9)), pd.Series(expected["link"], rows.index).tail(9), 1e-6
    )


@GLMS
def test_the_deviances_are_glms(r, rows, engine, formula, family, link, weights):
    in_r = "c(deviance(fit), fit$null.deviance, df.residual(fit), summary(fit)$dispersion)"
    fit, expected = both_fits(
        r, rows, formula, family, link, weights, in_r, flat=True, engine=engine
    )
    assert_close([fit.deviance, fit.null_deviance, fit.df_residual], expected[:3], 1e-5)
    # It comes from the last step's weights, which lag behind the coefficients.
    assert_close(fit.dispersion, expected[3], 0, 1e-3)


@pytest.mark.parametrize("name", CATEGORIES)
def test_residuals_of_categories(rows, name):
    fit = fitted(name, "x + g", rows)
    p, chosen = fit.predict(), pd.get_dummies(rows.o).to_numpy(float)
    assert_close(fit.residuals("response"), chosen - p)
    assert_close(fit.residuals("pearson"), (chosen - p) / np.sqrt(p * (1 - p)))
    assert_close(fit.residuals() ** 2, -2 * np.log((p * chosen).sum(axis=1)))
    for kind in ("response", "pearson", "deviance"):
        pd.testing.assert_index_equal(fit.residuals(kind).index, rows.index)
    with pytest.raises(lt.SpecError, match="working"):
        fit.residuals("working")


@pytest.mark.parametrize("name", ["nested", "ordered stage", "polr", "bayespolr", "multinom"])
def test_the_deviances_of_categories(rows, name):
    fit = fitted(name, "x + g", rows, weights="n")
    totals = rows.groupby("o", observed=True).n.sum()
    assert_close([fit.deviance, (fit.residuals() ** 2).sum()], -2 * fit.loglik, 1e-6)
    assert_close(fit.null_deviance, -2 * totals @ np.log(totals / totals.sum()), 1e-6)
    assert fit.dispersion == 1


def test_polr_has_the_deviance_degrees_of_freedom_and_linear_predictor_of_mass(r, rows):
    fit = lt.polr("o ~ x + g + offset(z / 2)", rows, weights="n")
    expected = r(
        """fit <- MASS::polr(o ~ x + g + offset(z / 2), d, n, control = list(reltol = 1e-15))
        list(facts = c(deviance(fit), df.residual(fit)), link = unname(fit$lp))""",
        d=rows,
    )
    assert_close([fit.deviance, fit.df_residual], expected["facts"], 1e-6)
    assert_close(fit.predict_link(rows), pd.Series(expected["link"], rows.index), OPTIMISER)


@pytest.mark.parametrize("name", ["bayesglm", "nested"])
def test_an_unknown_kind_of_residual_is_refused(rows, name):
    with pytest.raises(lt.SpecError, match="'pearson'"):
        fitted(name, "x", rows).residuals("studentised")


@pytest.mark.parametrize("right", ["x + g + offset(z)", "x + (1 | g)"])
def test_a_trees_linear_predictors_are_its_stages_log_odds(rows, right):
    fit = lt.nested(f"o ~ {right}", rows)
    pd.testing.assert_frame_equal(
        fit.predict_link(rows.head()), logit(fit.predict_stages(rows.head())), check_names=False
    )


def test_multinoms_linear_predictors_are_log_odds_against_the_baseline(rows):
    fit = lt.multinom("o ~ x + g", rows)
    p = fit.predict(rows.head())
    assert_close(fit.predict_link(rows.head()), np.log(p[["mid", "high"]].div(p.low, axis=0)))


@pytest.mark.parametrize("name", ["bayesglm", "polr", "nested", "multinom"])
def test_a_row_with_a_gap_has_no_linear_predictor(rows, name):
    link = fitted(name, "x", rows).predict_link({"x": [0.5, np.nan]})
    assert pd.DataFrame(link).isna().all(axis=1).tolist() == [False, True]


def points_on(ax):
    """Everything that is drawn with a marker, as rows of x and y."""
    scattered = [
        each.get_offsets() for each in ax.collections if type(each).__name__ == "PathCollection"
    ]
    marked = [line.get_xydata() for line in ax.lines if line.get_marker() not in ("None", "", "_")]
    plt.close(ax.figure)
    return np.vstack([*scattered, *marked]).astype(float)


@pytest.mark.parametrize("by", [None, "x"])
@pytest.mark.parametrize("name", ["bayesglm", "nested", "polr"])
def test_binned_residuals_are_mean_residuals_against_the_bins_means(name, by):
    # With four values, equally common, there is only one way to bin them.
    rows = data.toy(400).assign(x=lambda d: pd.qcut(d.x, 4, labels=False) ** 2.0)
    fit = fitted(name, "x", rows)
    p = pd.DataFrame(fit.predict()).to_numpy()
    residuals = (rows[["y"]] if name == "bayesglm" else pd.get_dummies(rows.o)).to_numpy(float) - p
    places = np.broadcast_to(rows[["x"]].to_numpy(), p.shape) if by else p
    expected = np.column_stack(
        [
            pd.DataFrame(each).groupby(rows.x).mean().to_numpy().ravel()
            for each in (places, residuals)
        ]
    )
    drawn = points_on(fit.plot.binned_residuals(by=by))
    assert_close(drawn[np.argsort(drawn[:, 1])], expected[np.argsort(expected[:, 1])], 1e-6)


def test_binned_residuals_draw_on_the_given_axes_and_refuse_an_unknown_column(rows):
    fit = fitted("bayesglm", "x", rows)
    figure, ax = plt.subplots()
    assert fit.plot.binned_residuals(ax=ax) is ax
    with pytest.raises((lt.SpecError, lt.DataError), match="'height'"):
        fit.plot.binned_residuals("height", ax=ax)
    plt.close(figure)


# keep_order, contrasts, maxit and offsets


@pytest.mark.parametrize("keep", [True, False])
def test_keep_order_is_arms(r, rows, engine, keep):
    # A prior for each slope goes by position, so the order changes the estimates too.
    expected = r(
        f"coef(arm::bayesglm(y ~ x * z + g, binomial, d, keep.order = {str(keep).upper()}, prior.scale = c(1, 2, 0.1, 3, 4)))",
        d=rows,
    )
    fit = fitted(
        "bayesglm", "x * z + g", rows, keep_order=keep, prior_scale=[1, 2, 0.1, 3, 4], engine=engine
    )
    assert fit.coef.index.tolist() == expected.index.tolist()
    assert_close(fit.coef, expected)


CONTRASTS = pytest.mark.parametrize(
    ("ours", "in_r"),
    [
        *((name, f"'contr.{name}'") for name in ("sum", "helmert", "poly", "treatment", "SAS")),
        ("contr.sum", "'contr.sum'"),
        (np.array([[1, 0], [-0.5, 1], [-0.5, -1]]), "cbind(c(1, -0.5, -0.5), c(0, 1, -1))"),
    ],
    ids=["sum", "helmert", "poly", "treatment", "SAS", "contr.sum", "matrix"],
)


@CONTRASTS
def test_contrasts_are_arms(r, rows, engine, ours, in_r):
    expected = r(
        f"""fit <- arm::bayesglm(y ~ x + g + x:g, binomial, d, contrasts = list(g = {in_r}))
        list(coef = coef(fit), se = sqrt(diag(vcov(fit))), p = unname(fitted(fit)))""",
        d=rows,
    )
    fit = fitted("bayesglm", "x + g + x:g", rows, contrasts={"g": ours}, engine=engine)
    assert_close(fit.coef, expected["coef"])
    assert_close(fit.se, expected["se"])
    # New rows with only one of the levels are coded as the training rows were.
    assert_close(fit.predict(rows[rows.g == "r"]).to_numpy(), expected["p"][rows.g == "r"])


@CONTRASTS
def test_contrasts_are_polrs(r, rows, ours, in_r):
    expected = r(
        f"""contrasts(d$g) <- {in_r}
        fit <- MASS::polr(o ~ x + g, d, control = list(reltol = 1e-15))
        c(coef(fit), fit$zeta)""",
        d=rows,
    )
    assert_close(fitted("polr", "x + g", rows, contrasts={"g": ours}).coef, expected, OPTIMISER)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_function_takes_contrasts_and_saves_them(rows, tmp_path, name):
    rows = rows.assign(
        g1=(rows.g == "p") * 1.0 - (rows.g == "r"), g2=(rows.g == "q") * 1.0 - (rows.g == "r")
    )
    fit, by_hand = (
        fitted(name, "x + g", rows, contrasts={"g": "sum"}),
        fitted(name, "x + g1 + g2", rows),
    )
    assert_same_fit(fit, by_hand, OPTIMISER)
    fit.save(tmp_path / "model.fit")
    assert_close(lt.load(tmp_path / "model.fit").predict(rows), by_hand.predict(), OPTIMISER)


@pytest.mark.parametrize(
    ("contrasts", "words"),
    [
        ({"g": "summ"}, "'summ'"),
        ({"h": "sum"}, "'h'"),
        ({"x": "sum"}, "'x'"),
        ({"g": np.eye(2)}, "'g'"),
        ("sum", "contrasts"),
    ],
    ids=["name", "unknown column", "number", "shape", "not a dict"],
)
def test_contrasts_that_cannot_apply_are_refused(rows, contrasts, words):
    with pytest.raises(lt.SpecError, match=words):
        fitted("bayesglm", "x + g", rows, contrasts=contrasts)


def test_maxit_limits_the_steps_and_changes_no_estimate(rows, engine):
    plain = fitted("bayesglm", "x + g", rows, engine=engine)
    assert_same_fit(fitted("bayesglm", "x + g", rows, engine=engine, maxit=50), plain)
    with pytest.raises(lt.ConvergenceError, match="converge"):
        fitted("bayesglm", "x + g", rows, engine=engine, maxit=2)


@pytest.mark.parametrize("maxit", [0, -1, 2.5, "many"])
def test_maxit_is_a_positive_whole_number(rows, maxit):
    with pytest.raises(lt.SpecError, match="maxit"):
        fitted("bayesglm", "x", rows, maxit=maxit)


@pytest.mark.parametrize(
    "container", [np.asarray, list, pd.Series], ids=["array", "list", "Series"]
)
def test_an_offset_may_be_an_array(r, rows, engine, container):
    gaps = rows.assign(x=rows.x.mask(rows.z > 1))
    expected = r(
        """fit <- arm::bayesglm(k ~ x + offset(z / 4), poisson, d, offset = log(n))
        list(coef = coef(fit), mean = unname(fitted(fit)))""",
        d=gaps.dropna(),
    )
    fit = lt.bayesglm(
        "k ~ x + offset(z / 4)",
        gaps,
        family="poisson",
        offset=container(np.log(rows.n)),
        engine=engine,
    )
    assert_close(fit.coef, expected["coef"])
    assert_close(fit.predict().dropna().to_numpy(), expected["mean"])


def test_an_offset_array_fits_only_its_own_rows(rows):
    with pytest.raises(lt.DataError, match="offset"):
        lt.bayesglm("k ~ x", rows, family="poisson", offset=np.zeros(7))
    fit = lt.bayesglm("k ~ x", rows, family="poisson", offset=np.log(rows.n.to_numpy()))
    with pytest.raises((lt.SpecError, lt.DataError), match="offset"):
        fit.predict(rows.head())
