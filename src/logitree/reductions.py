"""Other ways to build a model for many categories from yes/no ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from logitree.results.fit import Fit, fit_call
from logitree.spec.prior import Prior


def ensemble(
    formula: str,
    data: Any,
    *,
    trees: Any = 20,
    weighting: str = "stacked",
    prior: Prior | None = None,
    link: Any = "logit",
    weights: Any = None,
    available: Mapping[Any, Any] | None = None,
    engine: str = "auto",
    seed: Any = None,
    n_jobs: int | None = None,
) -> Fit:
    """Average over trees, so that no one tree decides. A split that trees share is fitted once.

    Args:
        formula: As in `nested`, without group terms.
        data: A DataFrame.
        trees: A list of trees; "all"; or a number to sample, which gives all if they are fewer.
        weighting: "stacked" weights the trees by how well they predict left-out
            observations, and "equal" does not.
        prior: For every split. By default its scale is learned from the data.
        link: As in `nested`, except that it must be symmetric.
        weights: Frequency weights.
        available: As in `nested`.
        engine: As in `nested`. R cannot learn the scale.
        seed: For sampling the trees.
        n_jobs: How many splits to fit at once, as in joblib.
    """
    return fit_call(ensemble, locals())


def one_vs_rest(
    formula: str,
    data: Any,
    *,
    prior: Prior | None = None,
    link: Any = "logit",
    weights: Any = None,
    available: Mapping[Any, Any] | None = None,
    engine: str = "auto",
    n_jobs: int | None = None,
) -> Fit:
    """Fit each category against all the others, and rescale the probabilities to sum to one.

    `predict_stages` gives the raw probabilities, and the summary how far their sums were from one.
    """
    return fit_call(one_vs_rest, locals())


def pairwise(
    formula: str,
    data: Any,
    *,
    pairs: Sequence[Sequence[Any]] | None = None,
    prior: Prior | None = None,
    link: Any = "logit",
    weights: Any = None,
    available: Mapping[Any, Any] | None = None,
    engine: str = "auto",
    n_jobs: int | None = None,
) -> Fit:
    """Fit each pair of categories, and couple them by the Bradley-Terry model.

    `pairs` may leave some out, as long as the rest connect all the categories. With
    `available`, each row's probabilities come from the pairs in its own choice set.
    """
    return fit_call(pairwise, locals())


def output_codes(
    formula: str,
    data: Any,
    *,
    code: Any = None,
    prior: Prior | None = None,
    link: Any = "logit",
    weights: Any = None,
    engine: str = "auto",
    seed: Any = None,
    n_jobs: int | None = None,
) -> Fit:
    """Fit an error-correcting code of splits, and couple them as `pairwise` does.

    `code` is a number of splits to choose with `seed`, or a dict that gives each
    category its word of 1, -1 and 0 (left out). Up to five categories get every split.
    """
    return fit_call(output_codes, locals())
