"""scikit-learn estimators for arrays and for DataFrames of any dtypes. They need no R."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import compress
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    OneToOneFeatureMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from logitree.api import FITTING_FUNCTIONS
from logitree.arrays import Floats
from logitree.data.columns import Column
from logitree.data.table import Table
from logitree.errors import DataError, IdentificationWarning, SpecError
from logitree.frames import as_pandas
from logitree.imputation.transfer import FittedImputer
from logitree.inference.features import log_probabilities, predictions_at, spreads_by_column
from logitree.results.fit import Fit
from logitree.sklearn.inputs import (
    as_frame,
    column_names,
    formula_and_data,
    new_features,
    read_classes,
    read_features,
    read_sample_weights,
    read_target,
    training_features,
)
from logitree.spec.aliases import DataLike, Engine, LinkLike, PoolingLike, PriorLike, TreeLike
from logitree.spec.arguments import DEFAULT_FAMILY, DEFAULT_ITERATIONS, DEFAULT_LINK
from logitree.spec.labels import plain, spell
from logitree.spec.prior import Prior
from logitree.spec.tree import leaves_of

Features: TypeAlias = DataLike | ArrayLike
RandomState: TypeAlias = int | np.random.RandomState | None


def _importances(estimator: Any) -> Floats:
    """For each column of X, the standard deviation of its part in the linear predictors."""
    check_is_fitted(estimator)
    spreads = spreads_by_column(estimator.fit_)
    return np.array([spreads.get(name, 0.0) for name in column_names(estimator)])


def _keep_slopes(estimator: Any, slopes: Floats) -> None:
    """Selectors match `coef_` to the columns of X by place. Without it, they use importances."""
    terms = estimator.fit_.structure.encoding.terms[1:]
    vars(estimator).pop("coef_", None)
    if len(terms) == slopes.shape[-1] == estimator.n_features_in_:
        estimator.coef_ = slopes


def _no_slopes(estimator: Any) -> Floats:
    check_is_fitted(estimator)
    raise AttributeError(
        "There is no coef_, since some text or Categorical in X does not have exactly one "
        "coefficient. See fit_.coef for the dummies, or feature_importances_ for the columns of X."
    )


def _fit(
    estimator: Any, model: str, features: Any, outcome: Column, arguments: dict[str, Any]
) -> Fit:
    given = {name: value for name, value in arguments.items() if value is not None}
    with warnings.catch_warnings(action="ignore", category=IdentificationWarning):
        return FITTING_FUNCTIONS[model](*formula_and_data(estimator, features, outcome), **given)


def _by_predictor(fit: Fit) -> tuple[Floats, Floats]:
    """The intercepts, and the slopes as linear predictors by the design's columns."""
    weights = fit.structure.weights_on_columns(fit.params).T
    return weights[:, 0], weights[:, 1:]


def _labels(classes: list[Any], tree: Any) -> list[Any]:
    """What `tree` calls the classes. Classes 0, 1, 2 and so on may be its labels' ranks."""
    leaves = [] if tree is None or isinstance(tree, str) else list(leaves_of(tree))
    are_ranks = classes == list(range(len(leaves))) and len(set(map(type, leaves))) == 1
    return (
        sorted(leaves)
        if are_ranks and set(map(spell, leaves)) != set(map(spell, classes))
        else classes
    )


class _Classifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Tools such as `cross_val_predict` replace the labels by their ranks when sorted. So that
    this changes no model, nothing but pooling looks at a Categorical's own order."""

    def _read(
        self, X: Any, y: Any, sample_weight: Any, tree: Any = None, *, in_order: bool = False
    ) -> tuple[pd.DataFrame | Floats, Column, Any]:
        """The features, a factor of the classes that have weight, and the weights."""
        y = as_pandas(y, "y")
        features = training_features(self, X)
        dtype = getattr(y, "dtype", None)
        self.classes_, codes = read_classes(y)
        weights = read_sample_weights(sample_weight, len(codes))
        self.labels_ = _labels(self.classes_.tolist(), tree)
        present = list(compress(self.labels_, np.bincount(codes, weights) > 0))
        if len(present) < 2:
            raise DataError("There is only one class to fit; at least two are needed.")
        ordered = in_order and isinstance(dtype, pd.CategoricalDtype) and bool(dtype.ordered)
        if ordered and dtype is not None and self.labels_ == self.classes_.tolist():
            present = [plain(label) for label in dtype.categories if label in present]
        place = {label: code for code, label in enumerate(present)}
        places = np.array([place.get(label, -1) for label in self.labels_])
        return features, Column("factor", places[codes], tuple(present), ordered), weights

    def predict_proba(self, X: Features) -> Floats:
        return np.exp(self.predict_log_proba(X))

    def _keep_coefficients(self) -> None:
        """The public ones are copies, so that editing them changes no prediction."""
        self._coefficients = _by_predictor(self.fit_)
        self.intercept_, slopes = (each.copy() for each in self._coefficients)
        _keep_slopes(self, slopes)

    def predict_log_proba(self, X: Features) -> Floats:
        """Minus infinity for a class that had no weight."""
        features = new_features(self, X)
        rule: Any = self.fit_.rule
        if isinstance(features, pd.DataFrame):
            fitted = log_probabilities(self.fit_, Table(features, "X"))
        else:
            fitted = predictions_at(
                self.fit_, features, *self._coefficients, rule.log_probabilities
            )
        categories = list(rule.categories)
        if categories == self.labels_:
            return fitted.T
        logs = np.full((len(features), len(self.labels_)), -np.inf)
        logs[:, [self.labels_.index(category) for category in categories]] = fitted.T
        return logs

    def decision_function(self, X: Features) -> Floats:
        """For two classes, the log-odds of the second; for more, their log-probabilities."""
        logs = self.predict_log_proba(X)
        return logs[:, 1] - logs[:, 0] if logs.shape[1] == 2 else logs

    coef_ = cached_property(_no_slopes)
    feature_importances_ = property(_importances)

    def predict(self, X: Features) -> NDArray[Any]:
        best = self.predict_log_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])


class NestedLogitClassifier(_Classifier):
    """`lt.nested`, or with `trees` `lt.ensemble`. After fitting, `fit_` is the full `Fit`.

    `tree`, `pooling` and `inclusive` are for one tree; `trees`, `weighting`, `random_state`
    and `n_jobs` for an ensemble. `sample_weight` is a frequency weight.
    """

    def __init__(
        self,
        *,
        tree: TreeLike | None = None,
        prior: PriorLike | None = None,
        pooling: PoolingLike | None = None,
        inclusive: float | Literal["estimate"] | None = None,
        link: LinkLike = DEFAULT_LINK,
        trees: int | Literal["all"] | Sequence[TreeLike] | None = None,
        weighting: str | None = None,
        engine: Engine = "numpy",
        random_state: RandomState = None,
        n_jobs: int | None = None,
    ) -> None:
        self.tree = tree
        self.prior = prior
        self.pooling = pooling
        self.inclusive = inclusive
        self.link = link
        self.trees = trees
        self.weighting = weighting
        self.engine = engine
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Features, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        tree = self.trees[0] if isinstance(self.trees, list | tuple) and self.trees else self.tree
        is_pooled = self.pooling not in (None, "none")
        features, outcome, weights = self._read(X, y, sample_weight, tree, in_order=is_pooled)
        arguments = {
            "prior": self.prior,
            "link": self.link,
            "engine": self.engine,
            "weights": weights,
        }
        single = {"tree": self.tree, "pooling": self.pooling, "inclusive": self.inclusive}
        several = {"trees": self.trees, "weighting": self.weighting}
        if any(value is not None for value in (several if self.trees is None else single).values()):
            raise SpecError(
                "inclusive, tree and pooling are for one tree, and trees and weighting for an "
                "ensemble."
            )
        if self.trees is None:
            self.fit_ = _fit(self, "nested", features, outcome, arguments | single)
        else:
            seed = check_random_state(self.random_state).randint(2**31)
            self.fit_ = _fit(
                self,
                "ensemble",
                features,
                outcome,
                arguments | several | {"seed": seed, "n_jobs": self.n_jobs},
            )
        self._keep_coefficients()
        return self


class BayesGLMClassifier(_Classifier):
    """Binomial `bayesglm` for two classes. `sample_weight` is a frequency weight."""

    def __init__(
        self, *, prior: Prior | None = None, link: LinkLike = DEFAULT_LINK, engine: Engine = "numpy"
    ) -> None:
        self.prior = prior
        self.link = link
        self.engine = engine

    def fit(self, X: Features, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        features, outcome, weights = self._read(X, y, sample_weight)
        if len(self.classes_) > 2:
            raise DataError("Only binary classification is supported. Use NestedLogitClassifier.")
        arguments = {"tree": self.classes_[::-1].tolist(), "prior": self.prior, "link": self.link}
        self.fit_ = _fit(
            self,
            "nested",
            features,
            outcome,
            arguments | {"engine": self.engine, "weights": weights},
        )
        self._keep_coefficients()
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


class BayesGLMRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """`lt.bayesglm` for a numeric outcome. After fitting, `fit_` is the full `Fit`.

    `sample_weight` is its `weights`, so that priors are scaled on the rows as given.
    """

    def __init__(
        self,
        *,
        family: str = DEFAULT_FAMILY,
        link: LinkLike | None = None,
        prior: Prior | None = None,
        engine: Engine = "numpy",
    ) -> None:
        self.family = family
        self.link = link
        self.prior = prior
        self.engine = engine

    def fit(self, X: Features, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        features = training_features(self, X)
        weights = read_sample_weights(sample_weight, len(features))
        arguments = self.get_params() | {"weights": weights}
        outcome = Column("number", read_target(y).astype(np.float64))
        self.fit_ = _fit(self, "bayesglm", features, outcome, arguments)
        coefficients = self.fit_.coefficients.value
        self.intercept_ = coefficients[0]
        _keep_slopes(self, coefficients[1:])
        return self

    def predict(self, X: Features) -> NDArray[Any]:
        features = new_features(self, X)
        if isinstance(features, pd.DataFrame):
            return np.array(self.fit_.predict(features))
        fit = self.fit_
        return np.ravel(predictions_at(fit, features, *_by_predictor(fit), fit.rule.predict))

    coef_ = cached_property(_no_slopes)
    feature_importances_ = property(_importances)


class ChainedImputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """One chain of `lt.impute`, whose models, learned in `fit`, fill the gaps in any later rows.

    A DataFrame with text or Categoricals comes back as one, with its dtypes.
    """

    def __init__(
        self,
        *,
        iterations: int = DEFAULT_ITERATIONS,
        trees: Mapping[str, TreeLike] | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.iterations = iterations
        self.trees = trees
        self.random_state = random_state

    def fit(self, X: Features, y: object = None) -> Self:
        table = Table(as_frame(self, read_features(self, X, reset=True, allow_nan=True)))
        seed = check_random_state(self.random_state).randint(2**31)
        self.imputer_ = FittedImputer.of(table, self.trees, self.iterations, seed)
        return self

    def transform(self, X: Features) -> pd.DataFrame | Floats:
        check_is_fitted(self)
        features = read_features(self, X, reset=False, allow_nan=True)
        filled = self.imputer_.fill(as_frame(self, features))
        return (
            filled
            if any(dtype.kind != "f" for dtype in filled.dtypes)
            else filled.to_numpy(copy=True)
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
