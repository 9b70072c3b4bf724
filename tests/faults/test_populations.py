"""Averages over other rows use those rows' groups and weights, or refuse."""

import io

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats
from scipy.special import expit

import logitree as lt
from logitree.cli import main
from tests.support.compare import assert_close
from tests.support.surveys import logit, stratified


@pytest.fixture(scope="module")
def by_state():
    rng = np.random.default_rng(0)
    state = rng.integers(10, size=2000)
    male = rng.integers(2, size=2000)
    poll = pd.DataFrame({"state": [f"s{k}" for k in state], "sex": np.where(male, "m", "f")})
    poll["y"] = rng.random(2000) < expit(np.linspace(-1.5, 1.5, 10)[state] * male)
    return logit(poll, "y ~ sex + (1 + sex | state)")


@pytest.fixture
def census():
    cells = [(f"s{k}", sex, 1000 if k > 7 else 50) for k in range(10) for sex in "fm"]
    return pd.DataFrame(cells, columns=["state", "sex", "N"])


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def estimates(*arguments):
    result = run(*arguments, "--format", "csv")
    assert result.exit_code == 0, result.output
    return pd.read_csv(io.StringIO(result.stdout)).estimate.to_numpy()


def gap(fit, rows, **options):
    male, female = (fit.predict(rows.assign(sex=sex), **options) for sex in "mf")
    return [np.average(male - female, weights=rows.N)]


def test_effects_use_the_groups_that_a_frame_holds(by_state, census, tmp_path):
    by_state.save(tmp_path / "fit", data=True)
    for rows, groups in ((census, "fitted"), (census.drop(columns="state"), "average")):
        expected = gap(by_state, rows, groups=groups)
        assert_close(by_state.effects("sex", at=rows, weights="N").estimate, expected, 1e-9)
        rows.to_csv(tmp_path / "rows.csv", index=False)
        over = ("--over", tmp_path / "rows.csv", "--weights", "N")
        assert_close(estimates("effects", tmp_path / "fit", *over), expected, 1e-9)
    assert gap(by_state, census)[0] > 0.15


def test_a_grids_placeholder_names_no_group(by_state):
    grid = by_state.grid("sex")
    assert by_state.effects(at=grid).equals(by_state.effects(at=grid, groups="average"))


def test_a_frame_with_only_some_groupings_is_refused():
    rows = stratified()
    fit = logit(rows, "y ~ x + (1 | stratum) + (1 | g)")
    with pytest.raises(
        lt.DataError, match=r"no column 'g' in at\. Add it, or use groups='average'"
    ):
        fit.effects(at=rows.drop(columns="g"))


@pytest.mark.parametrize(
    "ask",
    [
        lambda fit, label: fit.effects({"state": ("s0", label)}),
        lambda fit, label: fit.effects("sex", at={"state": label}),
        lambda fit, label: fit.effects("sex", at={"state": ["s1", label]}),
        lambda fit, label: fit.grid(state=label),
    ],
)
def test_a_mistyped_group_is_not_quietly_new(by_state, ask):
    with pytest.warns(lt.LogitreeWarning, match="'s 9' is no fitted group of 'state'.*'s9'"):
        ask(by_state, "s 9")
    with pytest.raises(lt.DataError, match=r"value 'S9' in .* but 's9' in the fit"):
        ask(by_state, "S9")
    assert len(ask(by_state, "(new group)")) == len(ask(by_state, "s9"))


def test_a_censuss_unsampled_groups_get_contrasts(by_state, census):
    census = pd.concat([census, census[:2].assign(state="far")], ignore_index=True)
    found = by_state.effects("state", at=census, weights="N")
    assert list(found.contrast) == [f"{s} - s0" for s in census.state.unique()[1:]]
    far, first = (by_state.predict(census.assign(state=state)) for state in ("far", "s0"))
    assert_close(found.estimate.to_numpy()[-1:], [np.average(far - first, weights=census.N)], 1e-9)
    pair = by_state.effects({"state": ("s0", "far")}, at=census, weights="N")
    assert_close(pair.conf_low, found.conf_low.to_numpy()[-1:], 1e-12)


@pytest.mark.parametrize("argument", ["weights", "sampling_weights"])
def test_weights_given_as_an_array_follow_their_rows_or_are_refused(argument, tmp_path):
    rows = stratified()
    fit = logit(rows, "y ~ x + g", **{argument: rows.w.to_numpy()})
    named = logit(rows, "y ~ x + g", **{argument: "w"})
    fit.save(tmp_path / "whole", data=True)
    fit.save(tmp_path / "bare")
    bare = lt.load(tmp_path / "bare")
    for new in (rows.sort_values("x"), rows[rows.z > 0], rows[::-2].assign(g="q")):
        expected = [np.average(fit.predict(new), weights=new.w)]
        assert_close(fit.average(new).estimate, expected, 1e-12)
        assert_close(lt.load(tmp_path / "whole").average(new).estimate, expected, 1e-12)
        assert_close(bare.average(new, weights="w").estimate, expected, 1e-12)
        assert_close(fit.effects(at=new).estimate, named.effects(at=new).estimate, 1e-9)
    words = f"{argument} were given as an array.*Pass weights="
    for new in (rows.sort_values("x", ignore_index=True), rows[["x", "g"]][:9], fit.grid("g")):
        with pytest.raises(lt.DataError, match=words):
            fit.average(new)
        with pytest.raises(lt.DataError, match=words):
            fit.effects(at=new)
    with pytest.raises(lt.DataError, match=words):
        bare.average(rows)
    assert_close(bare.average(rows[:1]).estimate, fit.predict(rows[:1]), 1e-12)
    rows.to_csv(tmp_path / "rows.csv", index=False)
    assert "Give --weights" in run("average", tmp_path / "bare", tmp_path / "rows.csv").output


@pytest.mark.parametrize(
    ("formula", "options", "amount"),
    [
        ("y ~ x", {"weights": "w"}, "w"),
        ("y ~ x", {"sampling_weights": "w"}, "w"),
        ("cbind(y, psu) ~ x", {}, "y + psu"),
    ],
)
def test_the_command_line_uses_the_weights_that_a_file_holds(formula, options, amount, tmp_path):
    rows = stratified()
    fit = logit(rows, formula, **options)
    fit.save(tmp_path / "fit")
    for new, weights in ((rows, rows.eval(amount)), (rows[["x"]], None)):
        new.to_csv(tmp_path / "rows.csv", index=False)
        found = estimates("average", tmp_path / "fit", tmp_path / "rows.csv")
        assert_close(found, [np.average(fit.predict(rows), weights=weights)], 1e-9)
    assert "counts once" in run("average", tmp_path / "fit", tmp_path / "rows.csv").stderr


@pytest.mark.parametrize(("new", "df"), [("state", 39), ("age", 3)])
def test_a_new_group_has_its_own_groupings_degrees_of_freedom(new, df):
    """In a balanced design with next to no noise, the interval is a t of the groups less one."""
    rng = np.random.default_rng(0)
    rows = pd.MultiIndex.from_product([range(40), range(4)], names=["state", "age"]).to_frame(False)
    rows["y"] = rng.normal(size=40)[rows.state] + rng.normal(size=4)[rows.age]
    rows["y"] += rng.normal(0, 0.05, len(rows))
    fit = lt.bayesglm("y ~ (1 | state) + (1 | age)", rows, prior=lt.Prior.flat(), engine="numpy")
    unseen = rows.assign(**{new: 99})
    for table in (fit.average(unseen), fit.predict_interval(unseen[:1])):
        critical = (table.conf_high - table.conf_low) / 2 / table.std_error
        assert critical.item() == pytest.approx(stats.t.ppf(0.975, df), rel=0.03)
