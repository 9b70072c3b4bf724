"""What scikit-learn's tools read from the estimators, beyond their predictions."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.base import clone
from sklearn.feature_selection import RFE, SelectFromModel

import logitree as lt
from logitree.sklearn import BayesGLMClassifier, BayesGLMRegressor, NestedLogitClassifier

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 4))
SCORE = 2 * X[:, 1] - 1.5 * X[:, 3] + RNG.logistic(size=400)
CLASSES = np.array(["low", "mid", "top"])[np.digitize(SCORE, [-1, 1])]
WEIGHTS = RNG.integers(0, 4, 400)
CASES = [
    (BayesGLMClassifier(), SCORE > 0),
    (BayesGLMRegressor(), SCORE),
    (NestedLogitClassifier(), CLASSES),
    (NestedLogitClassifier(inclusive="estimate"), CLASSES),
    (NestedLogitClassifier(tree=lt.Ordered("low", "mid", "top")), CLASSES),
    (NestedLogitClassifier(trees=3, random_state=0), CLASSES),
]


def test_the_decision_is_the_linear_predictor_even_where_probabilities_round_to_zero():
    model = BayesGLMClassifier().fit(X, SCORE > 0)
    far = 1000 * X
    eta = far @ model.coef_[0] + model.intercept_
    assert (model.predict_proba(far) == 0).any()
    np.testing.assert_allclose(model.decision_function(far), eta)
    np.testing.assert_allclose(model.predict_log_proba(far)[:, 0], -np.logaddexp(0, eta))


def test_under_any_link_the_decision_is_the_log_odds():
    model = BayesGLMClassifier(link="cloglog").fit(X, SCORE > 0)
    p = -np.expm1(-np.exp(X / 4 @ model.coef_[0] + model.intercept_))
    np.testing.assert_allclose(model.decision_function(X / 4), logit(p))


def test_a_tree_has_a_row_of_coefficients_for_each_stage():
    model = NestedLogitClassifier(tree=["top", "low", "mid"]).fit(X, CLASSES)
    top, low = expit(X @ model.coef_.T + model.intercept_).T
    expected = np.log([(1 - top) * low, (1 - top) * (1 - low), top]).T
    np.testing.assert_allclose(model.decision_function(X), expected)


@pytest.mark.parametrize(("model", "y"), CASES)
def test_selectors_find_the_columns_that_matter(model, y):
    for selector in (SelectFromModel(model), RFE(model, n_features_to_select=2)):
        assert selector.fit(X, y).get_support(indices=True).tolist() == [1, 3]
    mixed = pd.DataFrame(X * [1e-4, 1e4, 1, 1], columns=list("abcd")).assign(
        d=pd.cut(X[:, 3], 5).astype(str), same="text"
    )
    selector = SelectFromModel(model, importance_getter="feature_importances_").fit(mixed, y)
    assert selector.get_feature_names_out().tolist() == ["b", "d"]


@pytest.mark.parametrize(("model", "y"), CASES)
@pytest.mark.parametrize("levels", [3, 6])
def test_dummies_do_not_shift_the_columns_that_are_selected(model, y, levels):
    # With three levels and a constant, there are as many coefficients as columns.
    noise = np.resize([*"uvwxyz"][:levels], len(X))
    mixed = pd.DataFrame({"noise": noise, "b": X[:, 1], "d": X[:, 3], "same": "text"})
    selector = SelectFromModel(model, max_features=2, threshold=-np.inf).fit(mixed, y)
    assert selector.get_feature_names_out().tolist() == ["b", "d"]
    refitted = clone(model).fit(X, y).fit(mixed, y)
    with pytest.raises(AttributeError, match=r"See fit_\.coef"):
        refitted.coef_  # noqa: B018
    assert (
        refitted.fit(mixed[["b"]].assign(two=noise == "u").astype({"two": str}), y).coef_.shape[-1]
        == 2
    )


def test_the_regressor_takes_the_weights_of_bayesglm():
    model = BayesGLMRegressor().fit(X + 1e4, SCORE, sample_weight=WEIGHTS)
    frame = pd.DataFrame(X + 1e4).add_prefix("x").assign(y=SCORE)
    expected = lt.bayesglm("y ~ .", frame, weights=WEIGHTS, engine="numpy").coef
    np.testing.assert_allclose(model.coef_, expected.iloc[1:])
    sds = X.repeat(WEIGHTS, axis=0).std(axis=0)
    np.testing.assert_allclose(model.feature_importances_, np.abs(model.coef_) * sds)
    with pytest.raises(lt.DataError, match="one weight for each sample"):
        model.fit(X, SCORE, sample_weight=WEIGHTS[1:])


@pytest.mark.parametrize(("estimator", "y"), CASES)
def test_arrays_give_the_predictions_of_the_fit_itself(estimator, y, monkeypatch, tmp_path):
    changed = X.copy()
    fitted = clone(estimator).fit(changed, y)
    changed[:] = 0
    fitted.fit_.save(tmp_path / "fit", data=True)
    expected = lt.load(tmp_path / "fit").predict()
    if hasattr(fitted, "classes_"):
        expected = expected.reindex(columns=fitted.classes_)
    predict = getattr(fitted, "predict_proba", fitted.predict)
    np.testing.assert_allclose(predict(X), expected, atol=1e-12)
    monkeypatch.setattr("logitree.model.rows._BLOCK_VALUES", 500)
    np.testing.assert_allclose(predict(X), expected, atol=1e-12)
    assert pickle.loads(pickle.dumps(fitted)).fit_.update().nobs == len(X)


def test_editing_coef_changes_no_prediction():
    x = np.random.default_rng(0).normal(size=(80, 2))
    model = BayesGLMClassifier().fit(x, np.arange(80) % 2)
    before = model.predict_proba(x)
    model.coef_ *= 2
    assert (model.predict_proba(x) == before).all()
