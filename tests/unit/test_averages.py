"""average, predict_draws and the weights of effects: closed forms, new groups and bad input."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure
from scipy import special, stats

import logitree as lt
from logitree.cli import main
from tests.support import data
from tests.support.compare import assert_close

FLAT = {"prior": lt.Prior.flat(), "engine": "numpy"}
COUNTS = np.array([[10, 6, 4], [5, 15, 20]])
SHARES = COUNTS / COUNTS.sum(axis=1, keepdims=True)
CELLS = pd.DataFrame({"x": [0, 1], "people": [3.0, 1.0]})
NUMBERS = ["estimate", "std_error", "conf_low", "conf_high"]
# A flat fit stops within about this of its maximum, and R's errors are those of the step before.
ATOL = 2e-5


def saturated(function=lt.nested):
    return function("y ~ x", data.table_t(*COUNTS), **FLAT)


def moments(scores):
    """In each cell, the mean score and that mean's variance."""
    mean = SHARES @ scores
    return mean, (SHARES @ np.square(scores) - mean**2) / COUNTS.sum(axis=1)


@cache
def towns():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=1500), "town": rng.integers(0, 150, 1500)})
    score = frame.x + rng.normal(size=150)[frame.town]
    return frame.assign(
        town="t" + frame.town.astype(str),
        z=score + rng.normal(size=1500),
        o=pd.cut(score + rng.logistic(size=1500), [-np.inf, -1, 1, np.inf], labels=list("abc")),
    )


@cache
def multilevel(outcome="z"):
    function = lt.bayesglm if outcome == "z" else lt.polr
    return function(f"{outcome} ~ x + (1 | town)", towns(), engine="numpy")


@pytest.mark.parametrize("function", [lt.nested, lt.multinom])
@pytest.mark.parametrize(
    ("options", "scores"),
    [
        ({"categories": "b"}, [0, 1, 0]),
        ({"categories": {"ends": ["a", "c"]}}, [1, 0, 1]),
        ({"scores": {"a": -1, "b": 2, "c": 7}}, [-1, 2, 7]),
    ],
)
def test_a_saturated_model_gives_the_stratified_estimate(function, options, scores):
    fit = saturated(function)
    mean, variance = moments(np.array(scores))
    shares = np.array([0.75, 0.25])
    found = fit.average(CELLS, weights="people", **options)[NUMBERS[:2]].to_numpy()
    assert_close(found[0], [shares @ mean, np.sqrt(shares**2 @ variance)], ATOL * 7)
    difference, error = mean[1] - mean[0], np.sqrt(variance.sum())
    expected = [difference, error, *(difference + stats.norm.ppf([0.025, 0.975]) * error)]
    for table in (fit.average(by="x", versus=0, **options), fit.effects("x", **options)):
        assert_close(table[NUMBERS].to_numpy()[0], expected, ATOL * 14)


def test_one_row_has_the_interval_of_its_prediction():
    counts = lt.bayesglm("n ~ x", data.weighted(data.counts()), family="poisson", **FLAT)
    for fit in (saturated(), counts):
        expected = fit.predict_interval(CELLS)[NUMBERS].to_numpy()
        assert_close(fit.average(CELLS, by="x")[NUMBERS].to_numpy(), expected, 1e-10)


def test_a_yes_no_outcome_has_both_categories():
    fit = lt.bayesglm("y ~ x", data.toy(), family="binomial", **FLAT)
    table = fit.average(categories=[0, 1], scores=[10, 20])
    share = data.toy().y.mean()
    assert_close(table.estimate.to_numpy(), [1 - share, share, 10 + 10 * share], 1e-6)
    assert_close(table.std_error.to_numpy() / table.std_error[0], [1, 1, 10], 1e-9)
    assert_close(
        fit.average(categories={"all": [0, 1]})[NUMBERS].to_numpy()[0], [1, 0, 1, 1], 1e-12
    )


def test_versus_takes_a_cell_part_of_one_or_pairs():
    fit = lt.bayesglm("z ~ x + g * y", data.toy(), **FLAT)
    by = ["g", "y"]
    cells = fit.average(by=by).set_index(by).estimate
    whole = fit.average(by=by, versus=("q", 1)).set_index(by)
    assert_close(whole.estimate, (cells - cells["q", 1]).drop(("q", 1)), 1e-12)
    within = fit.average(by=by, versus={"y": 0})
    assert list(within.versus) == ["p, 0", "q, 0", "r, 0"]
    assert_close(within.estimate.to_numpy(), cells.unstack().diff(axis=1)[1].to_numpy(), 1e-12)
    pairs = fit.average(by="g", versus="pairs")
    assert list(pairs.g + pairs.versus) == ["qp", "rp", "rq"]
    assert pairs.estimate[2] == pytest.approx(pairs.estimate[1] - pairs.estimate[0])


def test_many_dummies_give_each_cell_its_mean_and_error():
    fit = lt.bayesglm("z ~ town", towns(), **FLAT)
    cells = towns().groupby("town").z
    table = fit.average(by="town")
    assert_close(table.estimate.to_numpy(), cells.mean().to_numpy(), 1e-8)
    assert_close(
        table.std_error.to_numpy(), np.sqrt(fit.dispersion / cells.size().to_numpy()), 1e-8
    )


def test_a_new_groups_cells_share_one_effect():
    fit = multilevel()
    variance = fit.scales.estimate[0] ** 2
    fixed = fit.se.iloc[0] ** 2
    one = pd.DataFrame({"x": np.zeros(40), "town": "new"})
    table = fit.average(one)
    assert table.std_error[0] == pytest.approx(np.sqrt(fixed + variance), rel=1e-9)
    assert table.conf_high[0] - table.estimate[0] == pytest.approx(
        1.96 * table.std_error[0], rel=0.02
    )
    drawn = fit.predict_draws(one, 4000, seed=0).to_numpy()
    assert np.ptp(drawn, axis=1).max() == 0
    assert drawn.std() == pytest.approx(table.std_error[0], rel=0.05)

    # Different groups are independent, up to the error of a variance from 512 shuffled points.
    several = pd.concat(
        [towns().drop_duplicates("town").assign(people=0), one.assign(town=range(40), people=1)]
    )
    several["town"] = several.town.astype(str)
    with pytest.warns(lt.LogitreeWarning, match="taken as new groups"):
        apart = fit.average(several, weights="people")
    assert apart.std_error[0] == pytest.approx(np.sqrt(fixed + variance / 40), rel=0.08)
    with pytest.warns(lt.LogitreeWarning, match="no fitted group of 'town'"):
        contrast = fit.effects({"town": ("new", "newer")})
    assert contrast.std_error[0] == pytest.approx(np.sqrt(2 * variance), rel=0.08)


def test_a_new_groups_middle_category_is_not_linearised():
    """At its peak the probability has no slope, yet it falls in groups on either side."""
    fit = multilevel("o")
    low, high = fit.coef.iloc[1:]
    effects = fit.scales.estimate[0] * stats.norm.ppf(np.arange(0.5, 4000) / 4000)
    middle = special.expit(high - effects) - special.expit(low - effects)
    line = fit.average({"x": 0, "town": "new"}, categories="b").iloc[0]
    assert line.conf_low == pytest.approx(np.quantile(middle, 0.025), abs=0.015)
    assert middle.max() < line.conf_high < middle.max() + 0.04


def test_order_and_the_scale_of_the_weights_change_nothing():
    fit = multilevel("o")
    rows = pd.concat([towns(), towns().head(30).assign(town="new")]).assign(
        people=lambda d: d.x.abs()
    )
    other = rows.sample(frac=1, random_state=0).assign(people=lambda d: d.people * 1e307)
    first, second = (fit.average(each, by="town", weights="people") for each in (rows, other))
    assert_close(first[NUMBERS].to_numpy(), second[NUMBERS].to_numpy(), 1e-10)


def test_a_grouping_factor_has_contrasts():
    fit = multilevel()
    effects = fit.group_effects.set_index("level").estimate
    table = fit.effects("town", at=towns().drop_duplicates("town"))
    assert list(table.contrast[:2]) == ["t1 - t0", "t10 - t0"]
    assert_close(table.estimate.to_numpy(), (effects - effects["t0"]).to_numpy()[1:], 1e-10)


def test_draws_are_spread_as_the_intervals_say():
    fit = multilevel("o")
    for groups in ("fitted", "average", "zero"):
        options = {"by": towns().x.head(200) > 0, "groups": groups}
        table = fit.average(towns().head(200), **options)
        drawn = fit.predict_draws(towns().head(200), 1000, seed=0, **options)
        assert_close(drawn.mean().to_numpy(), table.estimate.to_numpy(), 0.02)
        assert_close(drawn.std().to_numpy() / table.std_error.to_numpy(), 1, 0.12)


def test_a_saved_fit_needs_no_rows_to_poststratify(tmp_path):
    saturated().save(tmp_path / "a.fit")
    found = lt.load(tmp_path / "a.fit").average(CELLS, weights="people")
    pd.testing.assert_frame_equal(found, saturated().average(CELLS, weights="people"))


CENSUS = pd.DataFrame(
    {"x": [0.0, 1.0, 2.0], "g": list("pqr"), "people": [1.0, 2.0, 3.0], "area": list("nns")}
)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"g": list("pqZ")}, "'g' has values that the model was not fitted on: 'Z'"),
        ({"people": [1, -2, 3]}, "not negative, but 'people' is -2 in row 1"),
        ({"people": [1, np.inf, 3]}, "finite and not negative"),
        ({"people": [1, 2, None]}, "'people', are missing in row 2"),
        ({"people": 0}, "No row has a positive weight in 'people'"),
        ({"people": list("abc")}, "'people' is not a column of numbers"),
        ({"x": [0, None, 2]}, "'x' is missing in row 1"),
        ({"area": ["n", "s", None]}, "'area' is missing in row 2"),
        ("x", "no column 'x'"),
        ("people", "no column 'people'"),
        ("area", "no column 'area'"),
    ],
)
@pytest.mark.parametrize("question", ["average", "predict_draws", "effects"])
def test_a_bad_census_is_refused_by_name(question, changes, words):
    fit = lt.nested("o ~ x + g", data.toy(), engine="numpy")
    census = CENSUS.drop(columns=changes) if isinstance(changes, str) else CENSUS.assign(**changes)
    rows = {"at" if question == "effects" else "new": census}
    with pytest.raises(lt.DataError, match=words):
        getattr(fit, question)(**rows, by="area", weights="people")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"by": "g", "versus": "s"}, "names no cell: 'g' is never 's'"),
        ({"versus": "p"}, "needs by= too"),
        ({"by": "g", "versus": {"area": "n"}}, "'area', which is not in by="),
        ({"by": ["g", "area"], "versus": "p"}, "a value for each of 'g', 'area'"),
        ({"by": ["g", "area"], "versus": ("p", "s")}, "needs the cell g = p, area = s"),
        ({"by": "g", "versus": {}}, "nothing to compare"),
        ({"categories": ["hihg"]}, "no category 'hihg'. Did you mean 'high'"),
        ({"categories": {"a": ["low", "low"]}}, "each category of 'a' once"),
        ({"categories": []}, "categories= is empty"),
        ({"scores": [1, 2]}, "a number for each of"),
        ({"scores": [1, 2, np.nan]}, "must be finite"),
        ({"level": 95}, "level must be between"),
    ],
)
def test_bad_arguments_are_refused(options, words):
    with pytest.raises(lt.SpecError, match=words):
        lt.nested("o ~ x + g", data.toy(), engine="numpy").average(CENSUS, **options)


def test_mistakes_about_groups_are_refused():
    fit = multilevel()
    with pytest.raises(lt.DataError, match=r"'T1 ' in the new data, but 't1' in the fit"):
        fit.average({"x": 0, "town": "T1 "})
    with pytest.raises(lt.DataError, match="no column 'town'"):
        fit.average({"x": 0})
    with pytest.raises(lt.SpecError, match="ignores which 'town'"):
        fit.effects("town", groups="average")
    with pytest.raises(lt.SpecError, match="this one predicts a mean"):
        fit.average(scores=[1, 2])
    with pytest.raises(lt.LimitError, match="at most 200 cells"):
        fit.average(by="x", versus="pairs")
    with pytest.raises(lt.LimitError, match="fewer draws"):
        fit.predict_draws(n=10**6)


def test_the_figure_is_labelled_and_sorted():
    fit = multilevel("o")
    ax = fit.plot.average(by="town", categories="c", ax=Figure().subplots())
    expected = fit.average(by="town", categories="c").sort_values("estimate", ascending=False)
    assert [label.get_text() for label in ax.get_yticklabels()] == list(expected.town)
    assert_close(
        np.asarray(ax.containers[0][0].get_xdata(), float), expected.estimate.to_numpy(), 1e-12
    )


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("--by area", {"by": "area"}),
        ("--category up=mid,high --category low", {"categories": {"up": ["mid", "high"], "low": "low"}}),
        ("--score low=0 --score mid=1 --score high=3 --by g --versus q", {"scores": [0, 1, 3], "by": "g", "versus": "q"}),
        ("--by x --versus x=1", {"by": "x", "versus": 1}),
        ("--by g --versus pairs --level 0.5", {"by": "g", "versus": "pairs", "level": 0.5}),
    ],
)  # fmt: skip
def test_the_command_gives_what_python_does(line, options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit = lt.nested("o ~ x + g", data.toy(), engine="numpy")
    fit.save("a.fit")
    CENSUS.to_csv("census.csv", index=False)
    result = CliRunner().invoke(
        main, f"average a.fit census.csv --weights people {line} --format json"
    )
    printed = pd.DataFrame(json.loads(result.output))
    expected = fit.average(CENSUS, weights="people", **options)
    assert list(printed) == list(expected)
    assert_close(printed[NUMBERS].to_numpy(), expected[NUMBERS].to_numpy(), 1e-12)
