"""Covariances that are kept in blocks, against the dense ones that smaller fits have."""

import json
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import logitree as lt
from logitree.estimate import combine, joint, pooled_stages
from logitree.estimate.groups import crossed
from logitree.inference import predict, spread
from logitree.inference.compact import CompactMatrix
from tests.unit.test_many_categories import table

TREE = [[[0, 1], [2, [3, 4]]], [5, [6, 7], [8, 9]]]
STAGE_FORMULAS = {"6 vs 7+8+9": "~ x1", "7 vs 8+9": "~ . + x1", "8 vs 9": "~ 1"}


def rows():
    data = table(10, rows=500)
    return data.assign(
        far=1e5 + data.x1**2,
        site=[f"s{row % 3}" for row in range(500)],
        on=(data.y == 3) | (data.index % 3 > 0),
        times=1 + data.index % 2,
    )


def is_compact(fit):
    return any(isinstance(factor.source, CompactMatrix) for factor in fit.uncertainty.factors)


def assert_same(found, expected, new, tmp_path):
    """Also once it has been saved and loaded, which changes no bit."""
    found.save(tmp_path / "fit")
    loaded = lt.load(tmp_path / "fit")
    errors = expected.se.to_numpy()
    np.testing.assert_allclose((found.coef - expected.coef) / errors, 0, atol=1e-8)
    gaps = (found.vcov - expected.vcov) / np.outer(errors, errors)
    np.testing.assert_allclose(gaps, 0, atol=1e-8)
    intervals = found.predict_interval(new)
    pd.testing.assert_frame_equal(intervals, expected.predict_interval(new), rtol=1e-7, atol=0)
    pd.testing.assert_frame_equal(loaded.predict_interval(new), intervals, check_exact=True)
    np.testing.assert_allclose(found.account.loglik, expected.account.loglik, rtol=1e-10)
    np.testing.assert_allclose(found.account.parameters, expected.account.parameters, rtol=1e-9)


@pytest.mark.parametrize(
    "options",
    [
        {"pooling": "partial"},
        {"pooling": "common", "tree": TREE, "weights": "times", "available": {3: "on"}},
        {"pooling": "complete", "link": "probit"},
        {"pooling": 1e4},
        {"pooling": "partial", "prior": lt.Prior.flat()},
        {"pooling": {"x0": "complete", "site": 10}, "prior": lt.Prior.flat(), "tree": TREE},
        {"pooling": "complete", "prior": lt.Prior(scale=np.inf)},
        {"pooling": {"x0": "complete", "far": 0.2, "site": "partial"}, "prior": lt.Prior(mean=0.1)},
        {"pooling": "partial", "stage_formulas": STAGE_FORMULAS},
    ],
)
def test_pooling_by_blocks_is_the_dense_fit(options, monkeypatch, tmp_path):
    data = rows()
    dense = lt.nested("y ~ x0 + far + site", data, **options)
    monkeypatch.setattr(pooled_stages, "_FEWEST_COEFFICIENTS", 0)

    blocks = lt.nested("y ~ x0 + far + site", data, **options)

    assert is_compact(blocks)
    assert not is_compact(dense)
    assert_same(blocks, dense, data.head(5), tmp_path)
    for found, expected in zip(*(f.account.pooling.scales for f in (blocks, dense)), strict=True):
        np.testing.assert_allclose(
            [found.estimate, found.error], [expected.estimate, expected.error]
        )


@pytest.mark.parametrize("pooling", ["partial", "complete"])
def test_pooling_by_blocks_gives_a_survey_the_dense_fits_errors(pooling, monkeypatch, tmp_path):
    data = rows().assign(unit=lambda d: d.index % 60)
    options = {"pooling": pooling, "cluster": "unit", "sampling_weights": "times"}
    dense = lt.nested("y ~ x0 + far", data, **options)
    monkeypatch.setattr(pooled_stages, "_FEWEST_COEFFICIENTS", 0)
    monkeypatch.setattr(joint, "Block", None)
    assert_same(lt.nested("y ~ x0 + far", data, **options), dense, data.head(5), tmp_path)


def test_pooling_by_blocks_refuses_what_no_prior_determines(monkeypatch):
    monkeypatch.setattr(pooled_stages, "_FEWEST_COEFFICIENTS", 0)
    monkeypatch.setattr(joint, "Block", None)
    data = rows().assign(twice=lambda d: 2 * d.x0)
    with pytest.raises(lt.CollinearityError, match="'x0', 'twice' are collinear"):
        lt.nested("y ~ x0 + twice", data, pooling="partial", prior=lt.Prior.flat())


def test_pooled_steps_that_do_not_settle_go_on_to_the_dense_fit(monkeypatch):
    dense = lt.nested("y ~ x0", rows(), pooling="partial")
    monkeypatch.setattr(pooled_stages, "_FEWEST_COEFFICIENTS", 0)
    monkeypatch.setattr(pooled_stages, "QUICK_STEPS", 2)
    assert lt.nested("y ~ x0", rows(), pooling="partial").vcov.equals(dense.vcov)


@pytest.mark.parametrize(
    ("fitting", "count", "options"),
    [
        (lt.ensemble, 60, {"seed": 0, "trees": 8}),
        (lt.pairwise, 25, {"engine": "numpy"}),
        (lt.pairwise, 500, {"engine": "numpy"}),
    ],
)
@pytest.mark.filterwarnings("ignore::logitree.IdentificationWarning")
def test_factors_by_category_are_the_one_dense_factor(
    fitting, count, options, monkeypatch, tmp_path
):
    """A pair with fewer rows than coefficients has some errors from its faint factor alone."""
    data = rows().head(count)
    arguments = {"weights": "times", "available": {3: "on"}, **options}
    dense = fitting("y ~ x0 + far + site", data, **arguments)
    monkeypatch.setattr(combine, "_BY_CATEGORY_FROM", 0)
    monkeypatch.setattr(combine, "_BLOCK_VALUES", 1000)

    apart = fitting("y ~ x0 + far + site", data, **arguments)

    assert len(dense.uncertainty.factors) <= 2 < len(apart.uncertainty.factors)
    assert_same(apart, dense, data.head(5), tmp_path)


@pytest.mark.parametrize(
    "fitting", [partial(lt.ensemble, seed=0), partial(lt.pairwise, engine="numpy")]
)
def test_a_shortened_covariance_keeps_each_models_own_and_three_digits_of_any_error(
    fitting, monkeypatch
):
    data = table(10, rows=1500).assign(far=lambda d: 1e5 + d.x1)
    whole = fitting("y ~ x0 + far", data)
    monkeypatch.setattr(combine, "_MOST_EXACT_VALUES", 0)

    short = fitting("y ~ x0 + far", data)

    factors = short.uncertainty.factors
    assert max(factor.matrix.shape[1] for factor in factors) < 20
    errors = whole.se.to_numpy()
    gaps = (short.vcov - whole.vcov).to_numpy() / np.outer(errors, errors)
    np.testing.assert_allclose(
        gaps * np.kron(np.eye(len(gaps) // 3), np.ones((3, 3))), 0, atol=1e-9
    )
    for ask in (lambda fit: fit.predict_interval(data.head(50)), lambda fit: fit.average(data)):
        np.testing.assert_allclose(ask(short).std_error, ask(whole).std_error, rtol=2e-3)


def test_sums_in_single_precision_keep_six_digits(monkeypatch):
    data = table(10).assign(far=lambda d: 1e5 + d.x1)
    monkeypatch.setattr(combine, "_MOST_EXACT_VALUES", 0)
    fit = lt.ensemble("y ~ x0 + far", data, seed=0)
    near, distant = data.head(50), data.head(2).assign(x0=1e40)
    double = [fit.predict_interval(rows) for rows in (near, distant)]
    monkeypatch.setattr(spread, "_SINGLE_FROM", 0)
    assert not fit.predict_interval(near).equals(double[0])
    pd.testing.assert_frame_equal(fit.predict_interval(near), double[0], rtol=1e-6, atol=0)
    pd.testing.assert_frame_equal(fit.predict_interval(distant), double[1], check_exact=True)


def test_a_compact_factor_of_crossed_groups_is_the_dense_one(monkeypatch, tmp_path):
    rng = np.random.default_rng(0)
    a, b, c = rng.integers([[90], [60], [4]], size=(3, 400))
    data = table(2, rows=400).assign(a=a, b=b, c=c)
    data["y"] = data.x0 + rng.normal(size=90)[a] + rng.normal(size=60)[b] + c + data.x1
    formula = "y ~ x0 + (x0 | a) + (1 | b) + (1 | c)"
    dense = lt.bayesglm(formula, data, engine="numpy")
    monkeypatch.setattr(crossed, "_DENSE_BELOW", 0)

    compact = lt.bayesglm(formula, data, engine="numpy")

    assert is_compact(compact)
    assert not is_compact(dense)
    compact.save(tmp_path / "fit")
    # The errors come from differences of a gradient, which magnify rounding.
    pd.testing.assert_frame_equal(
        lt.load(tmp_path / "fit").predict_interval(data), dense.predict_interval(data), rtol=1e-6
    )


@pytest.mark.parametrize(
    "fitting",
    [
        lambda d: lt.nested("y ~ x0 + far", d, tree=TREE, available={3: "on"}, engine="numpy"),
        lambda d: lt.nested("y ~ x0 + site", d, tree=TREE, pooling="partial", link="cloglog"),
        lambda d: lt.nested("y ~ x0", d.assign(g=d.index % 20), cluster="g", engine="numpy"),
        lambda d: lt.pool(
            [lt.nested("y ~ x0", d.assign(x0=d.x0 + k * d.x1), pooling=1) for k in (0, 0.2)]
        ),
        lambda d: lt.bayespolr("y ~ far + site", d, method="probit", engine="numpy"),
        lambda d: lt.polr("y ~ 1", d, engine="numpy"),
        lambda d: lt.nested(
            "y ~ x0", d, tree=lt.Ordered(3, 1, 2, 0, *range(4, 10)), engine="numpy"
        ),
    ],
)
def test_intervals_along_paths_are_those_from_every_derivative(fitting, monkeypatch):
    data = rows()
    fit = fitting(data)
    new = data.head(6).assign(x0=[0, 1, np.nan, -30, 5, 2])
    assert predict.has_tree_sums(fit.structure)
    found = fit.predict_interval(new)
    monkeypatch.setattr(predict, "has_tree_sums", lambda structure: False)
    pd.testing.assert_frame_equal(found, fit.predict_interval(new), rtol=1e-8, atol=1e-300)


def test_a_pooled_fit_makes_no_dense_factor_to_predict_or_to_be_saved(tmp_path):
    data = table(60, width=5)
    fit = lt.nested("y ~ . - half", data, pooling="partial")
    fit.predict(data)
    fit.save(tmp_path / "fit")
    assert "dense" not in vars(fit.uncertainty.factors[0].source)
    assert (tmp_path / "fit").stat().st_size < 8 * len(fit.coef) ** 2 / 2


def test_a_file_in_format_3_is_saved_again_in_todays(tmp_path):
    old = lt.load(Path(__file__).parents[1] / "contract/saved/format-3/ensemble.fit")
    old.save(tmp_path / "fit")
    with zipfile.ZipFile(tmp_path / "fit") as archive:
        assert json.loads(archive.read("fit.json"))["version"] == 5
    assert lt.load(tmp_path / "fit").vcov.equals(old.vcov)
