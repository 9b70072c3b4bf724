"""Rows that are not what they seem: stacked imputations, and rows that moved under an array."""

import io
from functools import partial

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import logitree as lt
from logitree.cli import main
from tests.support.compare import assert_close

rng = np.random.default_rng(0)
ROWS = pd.DataFrame({"x": rng.normal(size=80), "g": rng.choice([*"ab"], 80)})
ROWS["y"] = ROWS.x + rng.normal(size=80)
GAPS = ROWS.assign(x=ROWS.x.mask(rng.random(80) < 0.4))
ARRAYS = {
    "weights": rng.integers(1, 9, 80),
    "offset": rng.normal(size=80),
    "cluster": rng.integers(0, 20, 80),
}


def glm(formula, rows, **options):
    return lt.bayesglm(formula, rows, prior=lt.Prior.flat(), engine="numpy", **options)


@pytest.fixture(scope="module")
def long():
    return lt.impute(GAPS, m=3, seed=0).to_long()


@pytest.fixture
def fit_file(tmp_path):
    def run(rows, formula="y ~ x + g", options="--model bayesglm --flat"):
        rows.to_csv(tmp_path / "long.csv", index=False)
        command = ["fit", str(tmp_path / "long.csv"), formula, *options.split()]
        return CliRunner().invoke(main, [*command, "--engine", "numpy", "--format", "csv"])

    return run


@pytest.mark.parametrize(
    ("column", "formula"),
    [
        (".imp", "y ~ ."),
        *((name, "y ~ x + g") for name in (".imp", "Imputation_", "_mi_m", "X_Imputation_")),
    ],
)
def test_a_stacked_file_is_pooled_by_rubins_rules(long, fit_file, column, formula):
    fits = [glm("y ~ x + g", long[long[".imp"] == number]) for number in (1, 2, 3)]
    estimates = np.array([fit.coef for fit in fits])
    within = np.mean([fit.se**2 for fit in fits], axis=0)
    found = pd.read_csv(
        io.StringIO(fit_file(long.rename(columns={".imp": column}), formula).stdout)
    )
    assert_close(found.estimate, estimates.mean(axis=0), 1e-9)
    assert_close(found.std_error**2, within + estimates.var(axis=0, ddof=1) * 4 / 3, 1e-9)


def test_one_copy_by_itself_is_one_sample(long, fit_file):
    copy = long[long[".imp"] == 2]
    found = pd.read_csv(io.StringIO(fit_file(copy).stdout))
    assert_close(found.std_error, glm("y ~ x + g", copy).se.to_numpy(), 1e-9)


def test_stacks_that_cannot_be_pooled_are_refused(long, fit_file):
    partial_copies = long.rename(columns={".imp": "_mi_m"}).drop(index=[100, 180, 260])
    refusals = {
        "there is only one": fit_file(long[long[".imp"] < 2]),
        "mi convert flong": fit_file(partial_copies),
        "has no number": fit_file(long.assign(**{".imp": long[".imp"].mask(long.index == 5)})),
        "cannot be pooled for --model ensemble": fit_file(long, "g ~ x", "--model ensemble"),
    }
    for words, result in refusals.items():
        assert result.exit_code == 2
        assert words in result.stderr


@pytest.mark.parametrize("index", [".imp", [".imp", ".id"]])
def test_copies_numbered_in_the_index_are_not_one_sample(long, index):
    stacked = long.set_index(index)
    for call in (lambda: glm("y ~ x", stacked), lambda: lt.impute(stacked)):
        with pytest.raises(lt.DataError, match="numbers several imputations"):
            call()
    assert glm("y ~ x", stacked[(long[".imp"] == 2).to_numpy()]).nobs == 80


def test_frequencies_of_imputed_rows_are_refused_by_every_route(long, fit_file):
    rows = long.assign(n=np.tile(ARRAYS["weights"], 4))
    copies = [rows[rows[".imp"] == number] for number in (1, 2, 3)]
    words = "it was imputed as one"
    assert words in fit_file(rows, "g ~ x", "--weights n").stderr
    with pytest.raises(lt.DataError, match=words):
        lt.pool(lt.nested("g ~ x", copy, weights="n", engine="numpy") for copy in copies)
    # Nothing imputed is used; the weights are precisions; the rows were counted afterwards.
    assert fit_file(rows, "g ~ y", "--weights n").exit_code == 0
    assert fit_file(rows, "y ~ x", "--weights n --model bayesglm").exit_code == 0
    signs = [copy.assign(x=copy.x > 0)[["g", "x"]] for copy in copies]
    counted = [each.value_counts().reset_index() for each in signs]
    fit = partial(lt.nested, "g ~ x", tree=["a", "b"], engine="numpy")
    by_count = lt.pool(fit(each, weights="count") for each in counted)
    assert_close(by_count.se, lt.pool(map(fit, signs)).se, 1e-6)


@pytest.mark.parametrize("command", ["effects {fit}", "report {fit} {fit}.html"])
def test_a_pooled_fit_points_to_keep_data(long, fit_file, tmp_path, command):
    fit_file(long, options=f"--model bayesglm --out {tmp_path / 'm.fit'}")
    words = command.format(fit=tmp_path / "m.fit").split()
    for data in ([], ["--data", str(tmp_path / "long.csv")]):
        result = CliRunner().invoke(main, [*words, *data])
        assert result.exit_code == 2
        assert "with --keep-data" in result.stderr
        assert "Pass --data" not in result.stderr


@pytest.mark.parametrize("argument", ARRAYS)
def test_an_array_does_not_follow_rows_that_moved(argument):
    values = ARRAYS[argument]
    fit = glm("y ~ x", ROWS, **{argument: values})
    order = np.argsort(ROWS.x.to_numpy())
    moved = ROWS.iloc[order].reset_index(drop=True)
    with pytest.raises(lt.DataError, match=f"same order. Pass {argument}= again"):
        fit.update(data=moved)
    assert_close(fit.update(data=moved, **{argument: values[order]}).se, fit.se, 1e-9)


def test_rows_that_moved_among_their_likes_are_noticed():
    rows = ROWS.sort_values("g", ignore_index=True)
    fit = glm("y ~ g", rows, weights=ARRAYS["weights"])
    with pytest.raises(lt.DataError, match="Pass weights= again"):
        fit.update(data=rows.sort_values(["g", "y"], ignore_index=True))


def test_an_array_follows_rows_that_stayed():
    fit = glm("y ~ x", ROWS, weights=ARRAYS["weights"])
    assert_close(fit.update(data=ROWS.assign(z=1)).coef, fit.coef, 1e-9)
    assert_close(fit.update(data=ROWS.assign(y=2 * ROWS.y)).coef, 2 * fit.coef, 1e-9)


def test_imputed_fits_keep_arrays_with_their_rows():
    imputed = lt.impute(GAPS, m=2, seed=0)
    weights = ARRAYS["weights"]

    def after_sorting(formula, rows):
        moved = rows.assign(w=weights).sort_values("x", ignore_index=True)
        return glm(formula, moved, weights=moved.w.to_numpy())

    expected = lt.pool([glm("y ~ x", rows, weights=weights) for rows in imputed])
    assert_close(imputed.fit("y ~ x", after_sorting).se, expected.se, 1e-9)
