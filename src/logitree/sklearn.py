"""scikit-learn estimators for arrays and for DataFrames of any dtypes. They need no R."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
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
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from logitree.api import FITTING_FUNCTIONS
from logitree.arrays import Floats
from logitree.data.table import Table
from logitree.errors import DataError, IdentificationWarning, SpecError
from logitree.formula.terms import Formula
from logitree.frames import as_pandas
from logitree.imputation.transfer import FittedImputer
from logitree.inference.features import log_probabilities, spreads_by_column
from logitree.results.fit import Fit
from logitree.spec.aliases import DataLike, Engine, LinkLike, PoolingLike, PriorLike, TreeLike
from logitree.spec.labels import spell
from logitree.spec.prior import Prior
from logitree.spec.tree import leaves_of

Features: TypeAlias = DataLike | ArrayLike
RandomState: TypeAlias = int | np.random.RandomState | None

_OUTCOME = "(y)"


def _frame(
    estimator: Any, X: Any, *, reset: bool, allow_nan: bool = False, least: int = 1
) -> pd.DataFrame:
    """Columns are matched by position, once scikit-learn has checked their names and number."""
    X = as_pandas(X, "X")
    typed = isinstance(X, pd.DataFrame) and any(dtype.kind not in "fiub" for dtype in X.dtypes)
    if typed:
        validate_data(estimator, X, reset=reset, skip_check_array=True)
        if not allow_nan and X.isna().any(axis=None):
            raise DataError("X has missing values (NaN). Put a ChainedImputer before this step.")
    else:
        finite = "allow-nan" if allow_nan else True
        X = pd.DataFrame(
            validate_data(
                estimator,
                X,
                reset=reset,
                ensure_all_finite=finite,
                ensure_min_samples=least,
                dtype=np.float64,
            )
        )
    frame: pd.DataFrame = X.set_axis(_names(estimator), axis=1)
    return frame


def _names(estimator: Any) -> list[str]:
    numbered = (f"x{j}" for j in range(estimator.n_features_in_))
    return list(getattr(estimator, "feature_names_in_", numbered))


def _training_frame(estimator: Any, X: Any) -> pd.DataFrame:
    """A level that a Categorical declares but no row has would keep its prior's coefficient of
    zero. So it stands for the baseline, and a fold that lacks a rare level can still be scored."""
    frame = _frame(estimator, X, reset=True, least=2)
    estimator.stand_ins_ = {}
    for name, column in frame.select_dtypes("category").items():
        seen = column.cat.remove_unused_categories().cat.categories
        if len(unseen := column.cat.categories.difference(seen, sort=False)):
            estimator.stand_ins_[name] = unseen, seen[0]
    return frame


def _new_frame(estimator: Any, X: Any) -> pd.DataFrame:
    check_is_fitted(estimator)
    frame = _frame(estimator, X, reset=False)
    for name, (unseen, baseline) in estimator.stand_ins_.items():
        frame[name] = frame[name].astype(object).mask(frame[name].isin(unseen), baseline)
    return frame


def _importances(estimator: Any) -> Floats:
    """For each column of X, the standard deviation of its part in the linear predictors."""
    check_is_fitted(estimator)
    spreads = spreads_by_column(estimator.fit_)
    return np.array([spreads.get(name, 0.0) for name in _names(estimator)])


def _sample_weights(sample_weight: Any, count: int) -> Any:
    if sample_weight is None:
        return None
    weights = check_array(sample_weight, ensure_2d=False, input_name="sample_weight")
    if weights.shape != (count,) or not weights.any():
        raise DataError(
            "sample_weight needs one weight for each sample, and they cannot all be zero."
        )
    return weights


def _fit(model: str, frame: pd.DataFrame, y: Any, arguments: dict[str, Any]) -> Fit:
    check_consistent_length(frame, y)
    # Text with one value says nothing, and a fold of cross-validation can easily leave it so.
    names = [
        str(name) for name in frame if frame[name].dtype.kind in "fiub" or frame[name].nunique() > 1
    ]
    given = {name: value for name, value in arguments.items() if value is not None}
    with warnings.catch_warnings(action="ignore", category=IdentificationWarning):
        formula = Formula.additive(_OUTCOME, names)
        return FITTING_FUNCTIONS[model](formula, frame.assign(**{_OUTCOME: y}), **given)


def _by_predictor(fit: Fit) -> tuple[Floats, Floats]:
    """The intercepts, and the slopes as linear predictors by the design's columns."""
    weights = fit.structure.weights_on_columns(fit.params).T
    return weights[:, 0], weights[:, 1:]


def _target(y: Any) -> Any:
    if y is None:
        raise DataError("This estimator requires y to be passed, but the target y is None.")
    return check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")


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
    ) -> tuple[pd.DataFrame, Any, Any]:
        """The columns, a Categorical of the classes that have weight, and the weights."""
        y = as_pandas(y, "y")
        frame = _training_frame(self, X)
        dtype = getattr(y, "dtype", None)
        y = _target(y)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        weights = _sample_weights(sample_weight, len(codes))
        self.labels_ = _labels(self.classes_.tolist(), tree)
        present = list(compress(self.labels_, np.bincount(codes, weights) > 0))
        if len(present) < 2:
            raise DataError("There is only one class to fit; at least two are needed.")
        ordered = in_order and isinstance(dtype, pd.CategoricalDtype) and bool(dtype.ordered)
        if ordered and dtype is not None and self.labels_ == self.classes_.tolist():
            present = [label for label in dtype.categories if label in present]
        places = pd.Index(present).get_indexer(pd.Index(self.labels_))[codes]
        return frame, pd.Categorical.from_codes(places, pd.Index(present), ordered), weights

    def predict_proba(self, X: Features) -> Floats:
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: Features) -> Floats:
        """Minus infinity for a class that had no weight."""
        frame = _new_frame(self, X)
        logs = np.full((len(frame), len(self.labels_)), -np.inf)
        places = [self.labels_.index(category) for category in self.fit_.rule.categories]
        logs[:, places] = log_probabilities(self.fit_, Table(frame, "X")).T
        return logs

    def decision_function(self, X: Features) -> Floats:
        """For two classes, the log-odds of the second; for more, their log-probabilities."""
        logs = self.predict_log_proba(X)
        return logs[:, 1] - logs[:, 0] if logs.shape[1] == 2 else logs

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
        link: LinkLike = "logit",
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
        frame, outcome, weights = self._read(X, y, sample_weight, tree, in_order=is_pooled)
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
            self.fit_ = _fit("nested", frame, outcome, arguments | single)
        else:
            seed = check_random_state(self.random_state).randint(2**31)
            self.fit_ = _fit(
                "ensemble",
                frame,
                outcome,
                arguments | several | {"seed": seed, "n_jobs": self.n_jobs},
            )
        self.intercept_, self.coef_ = _by_predictor(self.fit_)
        return self


class BayesGLMClassifier(_Classifier):
    """Binomial `bayesglm` for two classes. `sample_weight` is a frequency weight."""

    def __init__(
        self, *, prior: Prior | None = None, link: LinkLike = "logit", engine: Engine = "numpy"
    ) -> None:
        self.prior = prior
        self.link = link
        self.engine = engine

    def fit(self, X: Features, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        frame, outcome, weights = self._read(X, y, sample_weight)
        if len(self.classes_) > 2:
            raise DataError("Only binary classification is supported. Use NestedLogitClassifier.")
        arguments = {"tree": self.classes_[::-1].tolist(), "prior": self.prior, "link": self.link}
        self.fit_ = _fit(
            "nested", frame, outcome, arguments | {"engine": self.engine, "weights": weights}
        )
        self.intercept_, self.coef_ = _by_predictor(self.fit_)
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
        family: str = "gaussian",
        link: LinkLike | None = None,
        prior: Prior | None = None,
        engine: Engine = "numpy",
    ) -> None:
        self.family = family
        self.link = link
        self.prior = prior
        self.engine = engine

    def fit(self, X: Features, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        frame = _training_frame(self, X)
        weights = _sample_weights(sample_weight, len(frame))
        arguments = self.get_params() | {"weights": weights}
        self.fit_ = _fit("bayesglm", frame, _target(y).astype(np.float64), arguments)
        self.intercept_, self.coef_ = self.fit_.coef.iloc[0], self.fit_.coef.to_numpy()[1:]
        return self

    def predict(self, X: Features) -> NDArray[Any]:
        frame = _new_frame(self, X)
        return np.array(self.fit_.predict(frame))

    feature_importances_ = property(_importances)


class ChainedImputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """One chain of `lt.impute`, whose models, learned in `fit`, fill the gaps in any later rows.

    A DataFrame with text or Categoricals comes back as one, with its dtypes.
    """

    def __init__(
        self,
        *,
        iterations: int = 10,
        trees: Mapping[str, TreeLike] | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.iterations = iterations
        self.trees = trees
        self.random_state = random_state

    def fit(self, X: Features, y: object = None) -> Self:
        table = Table(_frame(self, X, reset=True, allow_nan=True))
        seed = check_random_state(self.random_state).randint(2**31)
        self.imputer_ = FittedImputer.of(table, self.trees, self.iterations, seed)
        return self

    def transform(self, X: Features) -> pd.DataFrame | Floats:
        check_is_fitted(self)
        filled = self.imputer_.fill(_frame(self, X, reset=False, allow_nan=True))
        return (
            filled
            if any(dtype.kind != "f" for dtype in filled.dtypes)
            else filled.to_numpy(copy=True)
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
