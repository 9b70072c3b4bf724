"""What must hold of every fit, whatever its data."""

import tempfile
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import logitree as lt
from benchmarks.random_models.cases import draw

# Two runs of an iteration stop at slightly different places. In standard errors, or probabilities.
SAME_MODEL = 1e-3


@dataclass(frozen=True)
class Report:
    """One seed's call, its fit's CPU time, and by invariant (or "fit") what went wrong."""

    seed: int
    call: str
    seconds: float
    failures: dict[str, str]


def examine(seed):
    case, failures = draw(seed), {}

    def attempt(name, action, *arguments):
        with warnings.catch_warnings():
            # A warning from NumPy or pandas is a failure; ours speak of the data.
            warnings.simplefilter("error")
            warnings.simplefilter("ignore", lt.LogitreeWarning)
            try:
                return action(*arguments)
            except Exception as error:
                failures[name] = f"{type(error).__name__}: {' '.join(str(error).split())[:250]}"

    start = time.process_time()
    fit = attempt("fit", case.fit)
    seconds = time.process_time() - start
    if fit is not None:
        for invariant in INVARIANTS:
            attempt(invariant.__name__, invariant, case, fit)
    return Report(seed, str(case), seconds, failures)


def _numbers(table):
    return np.asarray(table, dtype=float)


def _rows(case):
    return case.data.dropna()


def _require_finite(what, table):
    assert np.isfinite(_numbers(table)).all(), f"{what} are not finite"


def _require_same_predictions(ours, theirs):
    ours, theirs = _numbers(ours), _numbers(theirs)
    gap = np.abs(ours - theirs).max() / np.abs(ours).max()
    assert gap < SAME_MODEL, f"predictions differ by {gap:.2g}"


def _require_same_fit(case, fit, other):
    gap = ((fit.coef - other.coef).abs() / fit.se).max(skipna=False)
    assert gap < SAME_MODEL, f"coefficients differ by {gap:.2g} standard errors"
    gap = (other.se / fit.se - 1).abs().max(skipna=False)
    assert gap < SAME_MODEL, f"standard errors differ by a share of {gap:.2g}"
    _require_same_predictions(fit.predict(_rows(case)), other.predict(_rows(case)))


def results_are_finite(case, fit):
    limits = ["estimate", "std_error", "conf_low", "conf_high"]
    _require_finite("coefficients", fit.tidy()[limits])
    _require_finite("predictions", fit.predict_interval(_rows(case))[limits[:2]])
    _require_finite("effects", fit.effects()[limits])
    assert case.imputation or np.isfinite(fit.loglik), f"the log-likelihood is {fit.loglik}"
    assert str(fit.summary()), "the summary is empty"


def probabilities_sum_to_one(case, fit):
    rows = _rows(case)
    for average in (False, True):
        predicted = fit.predict(rows, average=average)
        assert predicted.index.equals(rows.index), "the index is lost"
        if predicted.ndim == 2:
            gap = np.abs(_numbers(predicted).sum(axis=1) - 1).max()
            assert gap < 1e-8, f"probabilities miss one by {gap:.2g}"


def it_has_not_diverged(case, fit):
    """Where nothing pulls it from the data, a fit is not far worse than equal chances."""
    is_pulled = case.options.keys() & {"beliefs", "baseline", "sampling_weights"}
    if case.data["y"].dtype == "category" and not is_pulled and not case.imputation:
        observations = _numbers(_rows(case)["w"]).sum() if "w" in case.data else len(_rows(case))
        by_chance = -observations * np.log(case.data["y"].nunique())
        assert fit.loglik > 1.2 * by_chance - 2, (
            f"loglik {fit.loglik:.1f}, by chance {by_chance:.1f}"
        )


def row_order_is_irrelevant(case, fit):
    if not case.imputation:
        order = np.random.default_rng(0).permutation(len(case.data))
        _require_same_fit(case, fit, case.fit(case.data.iloc[order]))


def weights_are_repeats(case, fit):
    # bayesglm scales its priors on the rows as given, as arm does.
    # R's own models also learn their knots and bases from the rows as given.
    learns = case.function in (lt.bayespolr, lt.multinom) and "(x0, " in case.formula
    is_exempt = learns or case.function is lt.bayesglm
    if "w" in case.data and case.data["w"].max() < 5 and not is_exempt:
        places = np.repeat(np.arange(len(case.data)), _numbers(case.data["w"]).astype(int))
        _require_same_fit(case, fit, case.fit(case.data.iloc[places], weights=None))


def units_are_irrelevant(case, fit):
    if case.imputation:
        return

    def rescaled(rows):
        if isinstance(rows, pd.DataFrame):
            return rows.assign(x0=rows["x0"].astype(float) / 1024)
        return rows | {"x0": rows["x0"] / 1024}

    changes = {}
    if "beliefs" in case.options:
        (old,) = case.options["beliefs"]
        strength = {"n": old.n, "sd": old.sd, "logit_sd": old.logit_sd}
        changes["beliefs"] = [lt.Belief(rescaled(old.at), old.probability, **strength)]
    other = case.fit(rescaled(case.data), **changes)
    _require_same_predictions(fit.predict(_rows(case)), other.predict(rescaled(_rows(case))))


def engines_agree(case, fit):
    """ "auto" is R wherever R has the model."""
    if not case.imputation and "|" not in case.formula and "pooling" not in case.options:
        _require_same_fit(case, fit, case.fit(engine="auto"))


def saving_changes_nothing(case, fit):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.fit")
        fit.save(path)
        loaded = lt.load(path)
    assert loaded.vcov.equals(fit.vcov), "the covariance changed"
    assert loaded.predict(_rows(case)).equals(fit.predict(_rows(case))), "predictions changed"


def imputation_keeps_what_was_observed(case, fit):
    if case.imputation:
        observed = case.data.notna().to_numpy()
        for completed in lt.impute(case.data, **case.imputation):
            assert completed.index.equals(case.data.index), "the index changed"
            assert completed.dtypes.equals(case.data.dtypes), "the dtypes changed"
            assert completed.notna().all(axis=None), "gaps are left"
            before, after = (rows.to_numpy(object)[observed] for rows in (case.data, completed))
            assert (before == after).all(), "an observed value changed"


def tests_have_p_values(case, fit):
    """Not of overlapping splits, nor with clusters, which may be too few: both are refused."""
    is_one_model = case.function in (lt.nested, lt.bayesglm, lt.bayespolr, lt.multinom)
    if is_one_model and "cluster" not in case.options:
        assert fit.anova()["p_value"].between(0, 1).all(), "a p-value is missing"


INVARIANTS = (
    results_are_finite,
    probabilities_sum_to_one,
    it_has_not_diverged,
    row_order_is_irrelevant,
    weights_are_repeats,
    units_are_irrelevant,
    engines_agree,
    saving_changes_nothing,
    imputation_keeps_what_was_observed,
    tests_have_p_values,
)
