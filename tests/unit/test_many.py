"""`lt.bayesglm_many` gives what a loop over `lt.bayesglm` does, whatever the outcomes' shape."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse as sp

import logitree as lt
from logitree.many import outcomes as storage
from logitree.many.model import SharedModel
from tests.support.many import FORMULA, predictors, simulate

DATA = predictors(120)
DATA = DATA.assign(
    far=1e9 + 60 * DATA.o,
    year=2000 + DATA.x,
    twin=DATA.x + 1e-4 * DATA.o,
    small=DATA.w / 1e4,
    site=[f"s{row % 40:02}" for row in range(120)],
    holes=DATA.o.mask(DATA.index % 7 == 0),
    some=DATA.w - 1,
)


def alone(formula, data, y, **options):
    return lt.bayesglm(f"y {formula}", data.assign(y=y), engine="numpy", **options)


def assert_like_the_loop(fits, formula, data, outcomes, **options):
    assert len(fits)
    for name in fits:
        expected = alone(formula, data, outcomes[name], **options).tidy().set_index("term")
        coef, se = (table.loc[name].dropna() for table in (fits.coef, fits.se))
        assert list(coef.index) == list(expected.index)
        np.testing.assert_allclose((coef - expected.estimate) / se, 0, atol=1e-8)
        np.testing.assert_allclose(se, expected.std_error, rtol=1e-8)


@pytest.mark.parametrize("gaps", [0, 0.1])
@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        (FORMULA, "binomial", {}),
        (FORMULA, "binomial", {"link": "probit", "weights": "some"}),
        (FORMULA, "binomial", {"link": lt.Robit(4), "scaled": False}),
        (FORMULA, "binomial", {"prior": lt.Prior.flat()}),
        (FORMULA, "binomial", {"prior_scale": {"x": np.inf}, "prior_mean": 0.2, "prior_df": 7}),
        (FORMULA, "poisson", {"offset": "o", "contrasts": {"g": "sum"}}),
        (FORMULA, "quasipoisson", {}),
        (FORMULA, "gaussian", {"weights": "small"}),
        (FORMULA, "gaussian", {"scaled": "outcome"}),
        (FORMULA, "gaussian", {"prior": lt.Prior.flat()}),
        (FORMULA, "Gamma", {"link": "log"}),
        ("~ 1", "binomial", {}),
        ("~ 0 + g + x", "poisson", {}),
        ("~ poly(x, 3) * g + holes + offset(o)", "gaussian", {}),
        ("~ year + far", "binomial", {}),
        ("~ x + twin", "gaussian", {}),
    ],
)
def test_the_batch_itself_equals_single_fits(formula, family, options, gaps, monkeypatch):
    outcomes = simulate(DATA, family, 6, gaps)
    monkeypatch.delattr(SharedModel, "_fit_alone")

    fits = lt.bayesglm_many(formula, DATA, outcomes, family=family, **options)

    assert len(fits) == 6
    assert_like_the_loop(fits, formula, DATA, outcomes, family=family, **options)


@pytest.mark.parametrize(
    ("formula", "options"),
    [("~ x + site", {}), (FORMULA, {"link": lt.Robust()}), (FORMULA, {"weights": DATA.w * 500})],
)
def test_large_factors_and_hard_steps_equal_single_fits(formula, options):
    outcomes = simulate(DATA, "binomial", 8, gaps=0.1)
    fits = lt.bayesglm_many(formula, DATA, outcomes, family="binomial", **options)
    assert fits.problems.empty
    assert_like_the_loop(fits, formula, DATA, outcomes, family="binomial", **options)


def test_gaps_that_change_what_a_column_is():
    outcomes = simulate(DATA, "binomial", 7)
    outcomes.loc[DATA.g == "c", "y0"] = np.nan
    outcomes.loc[DATA.w == 2, "y1"] = np.nan
    outcomes.loc[DATA.z == 0, "y2"] = np.nan
    outcomes.loc[DATA.g == "a", "y3"] = np.nan
    outcomes["y4"] = 0.0
    outcomes["y5"] = 1.0 * (DATA.x > 0)
    formula = FORMULA + " + w"

    with pytest.warns(lt.IdentificationWarning, match="redundant for 'y2'.*'z' does not vary"):
        fits = lt.bayesglm_many(formula, DATA, outcomes, family="binomial")

    assert fits.problems.outcome.tolist() == ["y3"]
    assert "no row in which 'g' is 'a'" in fits.problems.message[0]
    assert fits.anova("g").df.tolist() == [1, 2, 2, 0, 2, 2, 2]
    with pytest.warns(lt.IdentificationWarning):
        assert_like_the_loop(fits, formula, DATA, outcomes, family="binomial")


def test_an_outcome_that_cannot_be_fitted_is_listed_and_counts_in_no_rate():
    outcomes = simulate(DATA, "binomial", 3)
    bad = {"split": 1.0 * (DATA.x > 0), "empty": np.nan, "two": 2.0, "text": "a", "wild": np.inf}
    options = {"family": "binomial", "prior": lt.Prior.flat()}

    fits = lt.bayesglm_many(FORMULA, DATA, outcomes.assign(**bad), **options)

    problems = fits.problems.set_index("outcome")
    assert problems.error.to_dict() == dict.fromkeys(bad, "DataError") | {
        "split": "SeparationError"
    }
    words = ["separates", "No rows are left", "between 0 and 1", "not a column of numbers", "inf"]
    assert all(word in message for word, message in zip(words, problems.message, strict=True))
    assert fits.coef.loc[list(bad)].isna().all(axis=None)
    assert "5 more could not be fitted" in repr(fits)
    clean = lt.bayesglm_many(FORMULA, DATA, outcomes, **options)
    pd.testing.assert_frame_equal(fits.anova("x").head(3), clean.anova("x"))
    pd.testing.assert_frame_equal(fits.tidy().dropna(), clean.tidy())
    with pytest.raises(lt.SeparationError, match="separates"):
        fits["split"]


@pytest.mark.parametrize("family", ["gaussian", "Gamma", "quasipoisson"])
def test_outcomes_too_large_or_small_to_square_do_not_end_the_run(family):
    outcomes = simulate(DATA, "Gamma", 1)
    extreme = outcomes.assign(huge=outcomes.y0 * 1e200, tiny=outcomes.y0 * 1e-200)
    fits = lt.bayesglm_many("~ x", DATA, extreme, family=family)
    assert fits.problems.set_index("outcome").error["huge"] == "ConvergenceError"
    expected = alone("~ x", DATA, outcomes.y0, family=family).coef
    np.testing.assert_allclose(fits.coef.loc["y0"], expected, atol=1e-10)


def test_gaussian_outcomes_with_no_residuals_and_too_few_steps_are_listed():
    outcomes = simulate(DATA, "gaussian", 1).assign(flat=0.1, few=DATA.x.where(DATA.index < 2))
    messages = lt.bayesglm_many("~ x", DATA, outcomes).problems.message
    assert "same in every row" in messages[0]
    assert "2 rows leave no residuals" in messages[1]
    hurried = lt.bayesglm_many("~ x", DATA, outcomes[["y0"]], maxit=1)
    assert hurried.problems.error.tolist() == ["ConvergenceError"]
    assert hurried.tidy().q_value.isna().all()


@pytest.mark.parametrize(
    ("family", "test"), [("binomial", "auto"), ("poisson", "wald"), ("gaussian", "auto")]
)
def test_tables_equal_those_of_each_fit(family, test):
    outcomes = simulate(DATA, family, 3, gaps=0.1)
    outcomes.loc[DATA.g == "c", "y2"] = np.nan
    fits = lt.bayesglm_many("~ x * g + z", DATA, outcomes, family=family)
    options = {"level": 0.9, "exponentiate": family != "gaussian"}
    tests = {term: fits.anova(term, test=test).set_index("outcome") for term in ("x", "g", "x:g")}
    for name in fits:
        fit = fits[name]
        assert (fit.account.outcome, fit.nobs) == (name, fits.nobs[name])
        ours = fits.tidy(**options).query("outcome == @name").dropna().reset_index(drop=True)
        pd.testing.assert_frame_equal(ours.iloc[:, 1:-1], fit.tidy(**options), rtol=1e-7)
        expected = fit.anova(test=test).set_index("term")
        for term, table in tests.items():
            assert table.test[name] == expected.test[term]
            for column in ("statistic", "df", "p_value"):
                assert table.loc[name, column] == pytest.approx(expected.loc[term, column], 1e-7)


def test_weights_and_offsets_may_differ_by_outcome():
    rng = np.random.default_rng(0)
    trials = pd.DataFrame(rng.poisson(3, (120, 4))).add_prefix("y")
    shares = rng.binomial(trials, 0.4) / trials
    offsets = rng.normal(size=trials.shape)
    offsets[5, 1] = np.nan
    trials.loc[0, "y3"] = -1
    formula = "~ x + offset(o)"

    fits = lt.bayesglm_many(
        formula, DATA, shares, family="binomial", weights=trials.iloc[::-1, ::-1], offset=offsets
    )

    assert "not negative" in fits.problems.set_index("outcome").message["y3"]
    for place, name in enumerate(fits):
        options = {"weights": trials[name], "offset": offsets[:, place]}
        expected = alone(formula, DATA, shares[name], family="binomial", **options).coef
        np.testing.assert_allclose(fits.coef.loc[name], expected, atol=1e-10)
        np.testing.assert_allclose(fits[name].coef, expected, atol=1e-10)
        assert "weights='(weights)'" in fits[name].account.call


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame.to_numpy(np.float32),
        lambda frame: np.ma.masked_equal(frame.fillna(9).to_numpy(int), 9),
        lambda frame: sp.coo_matrix(frame.to_numpy()),
        lambda frame: sp.csc_array(frame.to_numpy()),
        lambda frame: frame.astype(pd.SparseDtype(float, 0)),
        lambda frame: frame.astype("boolean").iloc[::-1],
        lambda frame: pl.from_pandas(frame),
        lambda frame: list(frame),
    ],
)
def test_every_shape_of_outcomes_gives_the_same(convert, monkeypatch):
    outcomes = simulate(DATA, "binomial", 20, gaps=0.05)
    expected = lt.bayesglm_many(FORMULA, DATA, outcomes, family="binomial").coef
    monkeypatch.setattr(storage, "_MOST_IN_CHUNK", 8)

    fits = lt.bayesglm_many(FORMULA, DATA.join(outcomes), convert(outcomes), family="binomial")

    np.testing.assert_allclose(fits.coef, expected, atol=1e-12)
    np.testing.assert_allclose(fits[list(fits)[17]].coef, expected.iloc[17], atol=1e-10)


def test_a_dot_leaves_out_the_outcomes_and_later_changes_reach_nothing():
    data = DATA[["x", "g"]].join(simulate(DATA, "gaussian", 2))
    fits = lt.bayesglm_many("~ .", data, ["y0", "y1"])
    data.loc[:, ["x", "y0"]] = 0.0
    assert list(fits.coef) == ["(Intercept)", "x", "gb", "gc"]
    np.testing.assert_allclose(pickle.loads(pickle.dumps(fits))["y0"].coef, fits.coef.loc["y0"])


def test_a_sparse_matrix_is_never_made_dense():
    data = predictors(4000)
    outcomes = sp.random_array((4000, 1500), density=0.02, format="csr", rng=0) > 0
    lt.bayesglm_many("~ x", data, outcomes[:, :2], family="binomial")
    tracemalloc.start()
    fits = lt.bayesglm_many("~ x", data, outcomes, family="binomial")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(fits) == 1500
    assert peak < 8 * 4000 * 1500 / 2


def test_a_dask_cluster_gives_the_serial_numbers(monkeypatch):
    import joblib
    from distributed import Client

    monkeypatch.setattr(storage, "_MOST_IN_CHUNK", 8)
    outcomes = simulate(DATA, "poisson", 20, gaps=0.1).assign(y9=-1.0)
    serial = lt.bayesglm_many(FORMULA, DATA, outcomes, family="poisson")
    cluster = {"processes": False, "threads_per_worker": 2, "dashboard_address": None}
    with Client(n_workers=1, **cluster), joblib.parallel_config(backend="dask"):
        spread = lt.bayesglm_many(FORMULA, DATA, outcomes, family="poisson", n_jobs=-1)
        pd.testing.assert_frame_equal(spread.anova("g"), serial.anova("g"), check_exact=True)
    pd.testing.assert_frame_equal(spread.coef, serial.coef, check_exact=True)
    assert spread.problems.outcome.tolist() == ["y9"]


Y = simulate(DATA, "gaussian", 3)


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"formula": "y ~ x"}, lt.FormulaError, "must be a right side"),
        ({"formula": "~ x + (1 | g)"}, lt.SpecError, "no group terms"),
        ({"formula": "~ 0 + offset(o)"}, lt.SpecError, "no coefficients"),
        ({"outcomes": Y.to_numpy().T}, lt.DataError, "Transpose it"),
        ({"outcomes": Y.y0}, lt.DataError, "a column for each outcome; got Series"),
        ({"outcomes": Y[["y0", "y0"]]}, lt.DataError, "are called 'y0'"),
        ({"outcomes": Y.set_axis(Y.index + 1)}, lt.DataError, "index differs"),
        ({"outcomes": Y.to_numpy(str)}, lt.DataError, "must hold numbers"),
        ({"outcomes": ["nope"]}, lt.DataError, "no column 'nope'"),
        ({"weights": Y[["y0"]]}, lt.DataError, "weights has no column for 'y1', 'y2'"),
        ({"offset": np.ones((120, 2))}, lt.DataError, "2 columns for 3 outcomes"),
        ({"n_jobs": 0}, lt.SpecError, "n_jobs must be"),
        ({"formula": "~ x + year", "prior": lt.Prior.flat()}, lt.CollinearityError, "collinear"),
    ],
)
def test_what_is_wrong_for_all_the_outcomes_is_refused(change, error, words):
    with pytest.raises(error, match=words):
        lt.bayesglm_many(**{"formula": "~ x", "data": DATA, "outcomes": Y} | change)


@pytest.mark.parametrize(
    ("ask", "words"),
    [
        (lambda fits: fits["y9"], "no outcome 'y9'"),
        (lambda fits: fits.anova("xx"), "no term 'xx'. Did you mean 'x'"),
        (lambda fits: fits.anova("x", test="lr"), "dispersion is estimated"),
        (lambda fits: fits.tidy(fdr="holm"), "fdr must be one of"),
        (lambda fits: fits.tidy(exponentiate=True), "not a ratio of anything"),
        (lambda fits: lt.verify(fits, outcomes=["y9"]), "must name fitted outcomes"),
        (lambda fits: lt.verify(fits, data=DATA), "no against= or data="),
        (lambda fits: lt.verify(fits["y0"], outcomes=2), "for the result of lt.bayesglm_many"),
    ],
)
def test_questions_that_make_no_sense_are_refused(ask, words):
    with pytest.raises(lt.SpecError, match=words):
        ask(lt.bayesglm_many("~ x", DATA, Y))
