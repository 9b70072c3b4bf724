"""X, y and sample weights, checked as scikit-learn checks them and read as a fit reads them.

scikit-learn's checks take longer than a small fit's predictions, so they are called only for input
that they might convert or refuse.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from logitree.arrays import Floats, Ints
from logitree.data.columns import Column
from logitree.data.table import Snapshot
from logitree.errors import DataError
from logitree.formula.terms import Formula
from logitree.frames import as_pandas

_OUTCOME = "(y)"


def column_names(estimator: Any) -> list[str]:
    numbered = (f"x{j}" for j in range(estimator.n_features_in_))
    return list(getattr(estimator, "feature_names_in_", numbered))


def read_features(
    estimator: Any, X: Any, *, reset: bool, allow_nan: bool = False, least: int = 1
) -> pd.DataFrame | Floats:
    """An array if every column is numbers.

    Columns are matched by position, once scikit-learn has checked their names and number.
    """
    if _is_finite_matrix(X) and len(X) >= least:
        has_names = hasattr(estimator, "feature_names_in_")
        if reset or has_names or X.shape[1] != estimator.n_features_in_:
            validate_data(estimator, X, reset=reset, skip_check_array=True)
        return np.asarray(X)
    X = as_pandas(X, "X")
    if isinstance(X, pd.DataFrame) and any(dtype.kind not in "fiub" for dtype in X.dtypes):
        validate_data(estimator, X, reset=reset, skip_check_array=True)
        if not allow_nan and X.isna().any(axis=None):
            raise DataError("X has missing values (NaN). Put a ChainedImputer before this step.")
        return X.set_axis(column_names(estimator), axis=1)
    numbers: Floats = validate_data(
        estimator,
        X,
        reset=reset,
        ensure_all_finite="allow-nan" if allow_nan else True,
        ensure_min_samples=least,
        dtype=np.float64,
    )
    return numbers


def _is_finite_matrix(X: Any) -> bool:
    if type(X) is not np.ndarray or X.dtype != np.float64 or X.ndim != 2 or not X.size:
        return False
    with np.errstate(all="ignore"):
        return math.isfinite(X.sum())


def as_frame(estimator: Any, features: pd.DataFrame | Floats) -> pd.DataFrame:
    if isinstance(features, pd.DataFrame):
        return features
    return pd.DataFrame(features, columns=column_names(estimator))


def training_features(estimator: Any, X: Any) -> pd.DataFrame | Floats:
    """A level that a Categorical declares but no row has would keep its prior's coefficient of
    zero. So it stands for the baseline, and a fold that lacks a rare level can still be scored."""
    features = read_features(estimator, X, reset=True, least=2)
    estimator.stand_ins_ = {}
    estimator._fitted_to_numbers = not isinstance(features, pd.DataFrame)
    if isinstance(features, pd.DataFrame):
        for name, column in features.select_dtypes("category").items():
            seen = column.cat.remove_unused_categories().cat.categories
            if len(unseen := column.cat.categories.difference(seen, sort=False)):
                estimator.stand_ins_[name] = unseen, seen[0]
    return features


def new_features(estimator: Any, X: Any) -> pd.DataFrame | Floats:
    """An array only if its columns are the design's own, after the intercept."""
    if not hasattr(estimator, "fit_"):
        check_is_fitted(estimator, "fit_")
    features = read_features(estimator, X, reset=False)
    if getattr(estimator, "_fitted_to_numbers", False) and not isinstance(features, pd.DataFrame):
        return features
    frame = as_frame(estimator, features)
    for name, (unseen, baseline) in estimator.stand_ins_.items():
        frame[name] = frame[name].astype(object).mask(frame[name].isin(unseen), baseline)
    return frame


def formula_and_data(
    estimator: Any, features: pd.DataFrame | Floats, outcome: Column
) -> tuple[Formula, Any]:
    """The regression of the outcome on every feature."""
    if len(features) != len(outcome.values):
        check_consistent_length(features, outcome.values)
    if isinstance(features, pd.DataFrame):
        # Text with one value says nothing, and a fold of cross-validation can easily leave it so.
        names = [
            str(name)
            for name, column in features.items()
            if column.dtype.kind in "fiub" or column.nunique() > 1
        ]
        data: Any = features.assign(**{_OUTCOME: outcome.to_pandas()})
    else:
        names = column_names(estimator)
        # The fit keeps its rows, so they must be safe from later changes to X.
        copies = (Column("number", values) for values in features.T.copy())
        data = Snapshot.of_columns(dict(zip(names, copies, strict=True)) | {_OUTCOME: outcome})
    return Formula.additive(_OUTCOME, tuple(names)), data


def read_target(y: Any) -> Any:
    if y is None:
        raise DataError("This estimator requires y to be passed, but the target y is None.")
    if type(y) is np.ndarray and y.ndim == 1 and len(y) and y.dtype.kind in "iubU":
        return y
    return check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")


def read_classes(y: Any) -> tuple[NDArray[Any], Ints]:
    """The sorted classes, and each row's position among them."""
    y = read_target(y)
    are_labels = y.dtype.kind in "iubU" or pd.api.types.infer_dtype(y, skipna=False) == "string"
    if not are_labels:
        check_classification_targets(y)
    codes, found = pd.factorize(y)
    if are_labels and len(found) > len(y) / 2:
        check_classification_targets(y)  # It warns that y may be a measurement.
    order = found.argsort()
    return found[order].astype(y.dtype), order.argsort()[codes]


def read_sample_weights(sample_weight: Any, count: int) -> Any:
    if sample_weight is None:
        return None
    weights = check_array(sample_weight, ensure_2d=False, input_name="sample_weight")
    if weights.shape != (count,) or not weights.any():
        raise DataError(
            "sample_weight needs one weight for each sample, and they cannot all be zero."
        )
    return weights
