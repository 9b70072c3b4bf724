"""The estimators, by scikit-learn's own checks and in its tools; and joblib on a cluster."""

import joblib
import numpy as np
import pytest
from distributed import Client
from pandas.testing import assert_frame_equal
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import logitree as lt
from logitree.sklearn import (
    BayesGLMClassifier,
    BayesGLMRegressor,
    ChainedImputer,
    NestedLogitClassifier,
)
from tests.support import data
from tests.support.compare import assert_close
from tests.support.processes import run_python

ROWS = data.toy(150)
X = ROWS[["x", "z", "g"]]


@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize(
    "estimator",
    [
        NestedLogitClassifier(),
        NestedLogitClassifier(trees=3),
        BayesGLMClassifier(),
        BayesGLMRegressor(),
        ChainedImputer(iterations=2),
    ],
    ids=repr,
)
def test_check_estimator(estimator):
    results = check_estimator(estimator, on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert len(results) > 30
    if isinstance(estimator, BayesGLMRegressor):
        # This check has more columns than rows, which leaves no residuals for a dispersion.
        refusal = failed.pop("check_sample_weight_equivalence_on_dense_data")
        assert "leave no residuals" in str(refusal)
    assert not failed


def test_estimators_give_the_functions_numbers():
    formula, weights = "~ x + z + g", 1 + np.arange(150) % 3
    estimator = NestedLogitClassifier(pooling="partial").fit(X, ROWS.o, sample_weight=weights)
    expected = lt.nested("o" + formula, ROWS, pooling="partial", weights=weights).predict(X)
    assert_close(estimator.predict_proba(X), expected[estimator.classes_])
    expected = lt.bayesglm("y" + formula, ROWS, family="binomial").predict(X)
    assert_close(BayesGLMClassifier().fit(X, ROWS.y).predict_proba(X)[:, 1], expected)
    expected = lt.bayesglm("y" + formula, ROWS).predict(X)
    assert_close(BayesGLMRegressor().fit(X, ROWS.y).predict(X), expected)


def test_a_pipeline_with_gaps_searches_in_parallel():
    gaps = X.assign(g=X.g.mask(X.z > 1), z=X.z.mask(X.x > 1))
    pipeline = make_pipeline(ChainedImputer(iterations=2, random_state=0), NestedLogitClassifier())
    grid = {"nestedlogitclassifier__prior": [lt.Prior(scale=0.001), lt.Prior()]}
    scores = [
        GridSearchCV(pipeline, grid, cv=3, scoring="neg_log_loss", n_jobs=jobs, error_score="raise")
        .fit(gaps, ROWS.o)
        .cv_results_["mean_test_score"]
        for jobs in (1, 2)
    ]
    assert_close(*scores)
    assert scores[0][1] > scores[0][0]


@pytest.mark.r
def test_the_r_engine_cross_validates_in_parallel():
    scores = [
        cross_val_score(NestedLogitClassifier(engine=e), X, ROWS.o, cv=2, scoring="neg_log_loss", n_jobs=j)
        for e, j in (("numpy", 1), ("r", 2))
    ]  # fmt: skip
    assert_close(*scores)


def test_a_declared_level_that_training_lacks_is_the_baseline():
    typed = X.astype({"g": "category"})
    estimator = NestedLogitClassifier().fit(typed[X.g != "r"], ROWS.o[X.g != "r"])
    rare = typed[X.g == "r"]
    assert_close(estimator.predict_proba(rare), estimator.predict_proba(rare.assign(g="p")))
    with pytest.raises(lt.DataError, match="'new'"):
        estimator.predict(rare.assign(g="new"))


def test_the_imputer_uses_what_it_learned():
    rows = ROWS[["x"]].assign(side=np.where(ROWS.x > 0, "right", "left"))
    new = rows[rows.x.abs() > 0.7]
    filled = ChainedImputer(random_state=0).fit(rows).transform(new.assign(side=None))
    assert (filled.side == new.side).mean() > 0.95


def test_estimators_need_no_r(tmp_path):
    code = """
        from logitree.sklearn import NestedLogitClassifier
        rows = data.toy()
        print(*NestedLogitClassifier(trees=3).fit(rows[["x", "g"]], rows.o).classes_)
    """
    assert run_python(code, LOGITREE_HOME=str(tmp_path)).split() == ["high", "low", "mid"]
    assert not any(tmp_path.iterdir())


@pytest.mark.r
@pytest.mark.filterwarnings("default")
def test_a_dask_cluster_gives_the_serial_results():
    def results(n_jobs):
        fits = {
            engine: lt.ensemble("o ~ x + g", ROWS, prior=lt.Prior(), engine=engine, n_jobs=n_jobs)
            for engine in ("r", "numpy")
        }
        imputed = lt.impute(ROWS.assign(o=ROWS.o.mask(ROWS.z > 1)), m=2, seed=0, n_jobs=n_jobs)
        scores = lt.compare(fits, folds=2, seed=0, n_jobs=n_jobs)
        return [fit.tidy() for fit in fits.values()] + [imputed.to_long(), scores]

    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        with joblib.parallel_config(backend="dask"):
            clustered = results(-1)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 3
    for one, other in zip(clustered, results(None), strict=True):
        assert_frame_equal(one, other, rtol=0, atol=1e-12)
