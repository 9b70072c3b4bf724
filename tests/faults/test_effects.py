"""`effects()` and the curves say what the model's own predictions say."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from scipy.special import expit

import logitree as lt
from tests.faults.kinds import FLAT, KINDS, ONE_MODEL, WITH_GROUPS, average_prediction
from tests.support.compare import assert_close

# A central difference with a step of 1e-4 is good to about its square.
DIFFERENCE = 1e-6


def test_a_two_valued_predictor_among_other_numbers_gets_the_difference_in_rates():
    cells = [(t, z, i < yes) for t, yes in [(0, 1), (1, 19)] for z in range(3) for i in range(20)]
    frame = pd.DataFrame(cells, columns=["t", "z", "y"])
    table = lt.bayesglm("y ~ t + z", frame, family="binomial", prior=FLAT).effects()
    assert table.query("term == 't'").estimate.item() == pytest.approx(19 / 20 - 1 / 20)


@pytest.mark.parametrize(("low", "high"), [(0, 1), (3, 7)])
@pytest.mark.parametrize("kind", KINDS)
def test_a_two_valued_predictor_gets_a_contrast(rows, kind, low, high):
    # More numbers than any of these fits has linear predictors.
    others = pd.DataFrame(np.random.default_rng(1).normal(size=(len(rows), 5))).add_prefix("u")
    rows = rows.join(others).assign(t=np.where(rows.x > 0, high, low))
    fit = KINDS[kind](" + ".join(["t", "z", "w", *others]), rows)
    table = fit.effects().query("term == 't'")
    assert set(table.contrast) == {f"{high} - {low}"}
    expected = average_prediction(fit, rows, t=high) - average_prediction(fit, rows, t=low)
    assert_close(table.estimate.to_numpy(), expected)


@pytest.mark.parametrize(
    ("kind", "argument"),
    [(kind, "weights") for kind in KINDS] + [(kind, "sampling_weights") for kind in ONE_MODEL],
)
def test_effects_at_the_training_rows_keep_their_weights(rows, kind, argument):
    rows["n"] = np.where(rows.x > 1, 20, 1)
    fit = KINDS[kind]("x", rows, **{argument: "n"})
    columns = ["estimate", "std_error"]
    assert_close(fit.effects(at=rows)[columns], fit.effects()[columns])


# Each term, with a value of x on each of its steps.
STEPPED = {
    "I(x > 0)": [-1, 1],
    "as.numeric(x > 0)": [-1, 1],
    "ifelse(x > 0.5, 2, 0)": [-1, 1],
    "sign(x)": [-1, 1],
    "cut(x, c(-Inf, -0.5, 0.5, Inf))": [-1, 0, 1],
    "floor(x)": np.arange(-4.5, 5),
    "ceiling(x)": np.arange(-4.5, 5),
    "round(x)": np.arange(-4, 5),
    "I(x %/% 1)": np.arange(-4.5, 5),
}


@pytest.mark.parametrize(
    ("kind", "term"),
    [("binomial", term) for term in STEPPED]
    + [(kind, "floor(x)") for kind in KINDS if kind != "binomial"],
)
def test_a_predictor_used_in_steps_gets_contrasts_between_its_steps(rows, kind, term):
    # Some rows sit on the very edge of a step, where a slope is enormous.
    rows.loc[:29, "x"] = np.tile([1e-9, 0.5, 1.0], 10)
    fit = KINDS[kind](f"{term} + z", rows)
    table = fit.effects().query("term == 'x'")
    assert len(table)
    assert "slope" not in set(table.contrast)
    steps = [average_prediction(fit, rows, x=float(value)) for value in STEPPED[term]]
    differences = [high - low for low, high in permutations(steps, 2)]
    for _, contrast in table.groupby("contrast"):
        assert any(np.allclose(contrast.estimate, each, atol=1e-8) for each in differences)


@pytest.mark.parametrize("kind", KINDS)
def test_one_cut_term_leaves_the_other_slopes(rows, kind):
    fit = KINDS[kind]("cut(z, c(-Inf, 0, 1, Inf)) + x", rows)
    table = fit.effects()
    assert set(table.term) == {"x", "z"}
    high, low = (average_prediction(fit, rows, x=rows.x + step) for step in (1e-4, -1e-4))
    assert_close(table.query("term == 'x'").estimate.to_numpy(), (high - low) / 2e-4, DIFFERENCE)


@pytest.mark.parametrize("term", ["abs(x)", "pmax(x, 0)"])
def test_a_predictor_with_a_kink_and_no_step_keeps_its_slope(rows, term):
    assert KINDS["binomial"](term, rows).effects().contrast.tolist() == ["slope"]


@pytest.mark.parametrize("kind", WITH_GROUPS)
def test_effects_average_over_the_population_of_groups(rows, kind):
    fit = KINDS[kind]("x + (1 | g)", rows)
    high, low = (
        np.atleast_1d(fit.predict(rows.assign(x=rows.x + step), groups="average").mean(axis=0))
        for step in (1e-4, -1e-4)
    )
    assert_close(fit.effects().estimate.to_numpy(), (high - low) / 2e-4, DIFFERENCE)


@pytest.mark.parametrize("named", [{"by": "g"}, {"at": {"g": 3}}], ids=["by", "at"])
@pytest.mark.parametrize("kind", ["nested", "binomial"])
def test_effects_that_name_the_grouping_are_about_those_groups(rows, kind, named):
    fit = KINDS[kind]("x + (1 | g)", rows)
    inside = rows.query("g == 3") if "by" in named else rows.assign(g=3)
    high, low = (average_prediction(fit, inside, x=inside.x + step) for step in (1e-4, -1e-4))
    table = fit.effects("x", **named).query("g == 3")
    assert_close(table.estimate.to_numpy(), (high - low) / 2e-4, DIFFERENCE)


@pytest.mark.parametrize("kind", ["binomial", "nested", "multinom"])
def test_the_curves_of_a_true_model_pass_through_the_raw_fractions(kind):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.uniform(-2, 2, 30_000), "z": rng.normal(size=30_000)})
    frame["y"] = frame["o"] = rng.random(30_000) < expit(frame.x + 3 * frame.z)
    ax = KINDS[kind]("x + z", frame).plot.curves("x")
    curve = next(line for line in ax.lines if line.get_linestyle() != "None")
    raw = next(line for line in ax.lines if line.get_linestyle() == "None")
    plt.close(ax.figure)
    # A sixth of the rows gives a fraction to within 0.007. At z = 0, the curve is 0.17 away.
    assert_close(raw.get_ydata(), np.interp(raw.get_xdata(), *curve.get_data()), 0.03)


def test_a_step_far_from_the_quartiles_is_crossed(rows):
    rows = rows.assign(late=(rows.x > 1.5) & (rows.z > 0))
    rows["v"] = rows.z / 10 + 3 * rows.late
    fit = lt.bayesglm("v ~ I(x > 1.5 & z > 0)", rows, engine="numpy")
    assert fit.effects("x").estimate.item() == pytest.approx(fit.coef.iloc[1] * (rows.z > 0).mean())


def test_whole_numbers_with_one_step_get_one_contrast_with_distinct_labels(rows):
    rows = rows.assign(day=20240101 + np.arange(len(rows)) % 30)
    fit = lt.bayesglm("z ~ I(day > 20240115)", rows, engine="numpy")
    (line,) = fit.effects().itertuples()
    assert line.estimate == pytest.approx(fit.coef.iloc[1])
    assert len(set(line.contrast.split(" - "))) == 2


@pytest.mark.parametrize("size", [8, 11])
def test_the_slope_through_a_log_is_right_at_zero_and_near_it(rows, size):
    rows = rows.assign(pay=np.exp(size + rows.x) * (rows.z > -1), wide=np.exp(4 * rows.z))
    fit = lt.bayesglm("x ~ log1p(pay) + log(wide)", rows, engine="numpy")
    exact = fit.coef.iloc[1:].to_numpy() * [(1 / (1 + rows.pay)).mean(), (1 / rows.wide).mean()]
    assert_close(fit.effects().estimate.to_numpy(), exact, 0, 1e-5)
