"""Terms that differ by cutpoint, against closed forms; and cutpoints that would cross."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import logitree as lt
from tests.support.compare import assert_close


def table(*counts):
    return pd.DataFrame(counts, columns=list("abcd")).assign(f=list("pqr")[: len(counts)])


def sample(rows=600, spread=0.0):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, rows))
    score = x + z / 2 + rng.logistic(size=rows) * np.exp(spread * x)
    y = pd.cut(score, [-np.inf, -1, 0, 1, np.inf], labels=list("abcd"))
    return pd.DataFrame({"y": y, "x": x, "z": z, "g": np.arange(rows) % 30, "w": 1 + (z > 0)})


def test_a_nominal_factor_reproduces_its_table():
    counts = table([10, 6, 4, 9], [5, 5, 10, 2], [1, 8, 3, 7])
    fit = lt.polr("cbind(a, b, c, d) ~ 1", counts, nominal="~ f")
    shares = counts[list("abcd")].div(counts[list("abcd")].sum(axis=1), axis=0)
    assert_close(fit.predict(counts).to_numpy(), shares.to_numpy(), 1e-7)
    assert fit.coef.index[:4].tolist() == ["a|b", "a|b.fq", "a|b.fr", "b|c"]
    assert_close(expit(fit.coef["a|b"] + fit.coef["a|b.fq"]), 5 / 22, 1e-7)
    assert_close(fit.predict_interval(counts).std_error[0], np.sqrt(10 * 19 / 29**3), 1e-7)


@pytest.mark.parametrize("model", [lt.polr, lt.bayespolr])
def test_an_empty_cell_gets_no_share_and_takes_none_from_the_others(model):
    counts = table([100, 60, 40, 90], [50, 50, 0, 100])
    with pytest.warns(lt.IdentificationWarning, match="two cutpoints meet for 200 of the"):
        fit = model("cbind(a, b, c, d) ~ f", counts, nominal="~ f")
    # bayespolr adds one observation to these 200, and its slopes' priors weigh about as much.
    assert_close(
        fit.predict(counts).iloc[1].to_numpy(),
        [0.25, 0.25, 0, 0.5],
        1e-4 if model is lt.polr else 1 / 200,
    )


@pytest.mark.filterwarnings("ignore::logitree.IdentificationWarning")
@pytest.mark.parametrize("groups", ["", " + (1 | g)"])
def test_cutpoints_that_cross_in_new_rows_give_no_negative_probability(groups):
    fit = lt.bayespolr(f"y ~ z{groups}", sample(spread=0.6), nominal="~ x")
    new = pd.DataFrame({"x": np.linspace(-60, 60, 41), "z": 0.0, "g": -1})
    cutpoints = fit.coef.to_numpy()[1:].reshape(3, 2) @ [np.ones(41), new.x]
    assert (np.diff(cutpoints, axis=0) < 0).any()
    with pytest.warns(lt.IdentificationWarning, match="make cutpoints cross in"):
        fit.predict(new)
    for predicted in (fit.predict(new), fit.predict(new, average=True)):
        assert (predicted >= 0).all(axis=None)
        assert_close(predicted.sum(axis=1), 1, 1e-12)
    assert fit.predict_interval(new).iloc[:, 2:].stack().between(0, 1 + 1e-12).all()
    assert fit.simulate(new, 5, seed=0).notna().all(axis=None)


def test_a_term_may_be_in_the_formula_too_and_units_do_not_matter():
    rows = sample()
    fit = lt.bayespolr("y ~ z", rows, nominal="~ x")
    assert_close(lt.bayespolr("y ~ x + z", rows, nominal="~ x").coef, fit.coef, 1e-9)
    moved = rows.assign(x=rows.x * 1e6 + 1e9)
    assert_close(
        lt.bayespolr("y ~ z", moved, nominal="~ x").predict(moved), fit.predict(rows), 1e-6
    )
    stage = lt.nested("y ~ z", rows, tree=lt.Ordered(*"abcd"), nominal="~ x")
    assert_close(stage.coef.to_numpy(), fit.coef.to_numpy(), 1e-9)


@pytest.mark.parametrize("options", [{}, {"sampling_weights": "w"}, {"quadrature": 5}])
@pytest.mark.filterwarnings("ignore::logitree.IdentificationWarning")
def test_proportional_odds_are_tested_against_the_nominal_fit(options):
    formula = "y ~ x + z" + " + (1 | g)" * ("quadrature" in options)
    fit = lt.polr(formula, sample(spread=0.35), engine="numpy", **options)
    tests = fit.equal_slopes().set_index("term")
    assert tests.df.to_dict() == {"x": 2, "z": 2, "all": 4}
    assert tests.p_value["x"] < 1e-3 < tests.p_value["z"]
    direct = fit.anova(fit.update(nominal="~ x + z")).iloc[0]
    assert (direct.df, direct.test) == (4, tests.test["all"])
    assert_close(direct.statistic, tests.statistic["all"], 1e-6)


@pytest.mark.parametrize(
    ("nominal", "message"),
    [
        ("x", "must be a right side"),
        ("~ 1", "must name some terms"),
        ("~ x + (1 | g)", "cannot have a group term"),
        ("~ xx", "Did you mean 'x'"),
    ],
)
def test_refusals(nominal, message):
    with pytest.raises(lt.LogitreeError, match=message):
        lt.polr("y ~ z", sample(), nominal=nominal)


def test_a_tree_needs_an_ordered_stage():
    with pytest.raises(lt.SpecError, match=r"for a tree with an lt\.Ordered stage"):
        lt.nested("y ~ z", sample(), nominal="~ x")
