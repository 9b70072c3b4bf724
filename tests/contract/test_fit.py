"""What every kind of fit promises."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import logitree as lt
from logitree.data.table import Table
from logitree.inference.uncertainty import Uncertainty
from logitree.model.rows import NewRows
from logitree.model.rules.base import Context
from tests.support import fits
from tests.support.compare import assert_close


def table(predicted):
    return pd.DataFrame(predicted).to_numpy()


def encoded_rows(fit, new, groups="fitted"):
    read = NewRows.read(fit.structure, Table(new), groups)
    return read.encode(read.complete)


def degrees_of_freedom(fit):
    return np.minimum(fit.uncertainty.summarise(fit.coefficients).df, 1e9)


def test_tables_agree(fit):
    tidy = fit.tidy(level=0.9)
    assert fit.vcov.index.equals(fit.coef.index)
    assert_close(np.sqrt(np.diag(fit.vcov)), fit.se.to_numpy(), 1e-12)
    assert_close(tidy.estimate.to_numpy(), fit.coef.to_numpy(), 0)
    assert_close(
        (tidy.conf_high - tidy.estimate) / tidy.std_error,
        stats.t.ppf(0.95, degrees_of_freedom(fit)),
        1e-6,
    )
    glance = fit.glance().iloc[0]
    assert (glance.loglik, glance.nobs, glance.engine) == (fit.loglik, fit.nobs, fit.engine)
    assert fit.bic - fit.aic == pytest.approx(
        glance.parameters * (np.log(fit.nobs) - 2), nan_ok=True
    )


def test_rows_out_are_rows_in(fit, new):
    predicted = fit.predict(new)
    assert predicted.index.equals(new.index)
    assert_close(table(predicted), table(fit.predict().loc[new.index]), 1e-12)
    assert_close(table(fit.predict(new.iloc[[3]])), table(predicted)[[3]], 1e-12)
    if isinstance(predicted, pd.DataFrame):
        assert_close(predicted.sum(axis=1), 1, 1e-12)
        assert fit.predict_class(new).tolist() == predicted.idxmax(axis=1).tolist()


@pytest.mark.parametrize("gaps", [[False, True, False, False, True], [True] * 5, []])
def test_a_missing_value_gives_a_missing_row_in_place(fit, new, gaps):
    new = new.iloc[: len(gaps)]
    holed = new.assign(x=new.x.mask(np.array(gaps, dtype=bool)))
    for result in (
        fit.predict(holed),
        fit.predict(holed, average=True),
        fit.simulate(holed, 2, seed=0),
    ):
        assert pd.DataFrame(result).isna().all(axis=1).tolist() == gaps
    width = table(fit.predict(new)).shape[1]
    assert fit.predict_interval(holed).conf_low.isna().tolist() == np.repeat(gaps, width).tolist()


def test_errors_are_the_delta_method(fit, new):
    for groups in (
        ("fitted", "zero", "average") if fit.structure.encoding.groupings else ("fitted",)
    ):
        check_delta_method(fit, known_rows(fit, new), groups)


def test_errors_of_an_average_over_more_effects_than_predictors(new):
    """Differences see the nodes turn as the covariance changes, which the exact mean does not."""
    fit = lt.nested("rating ~ x + (1 | g/town)", fits.rows(), link="probit", engine="numpy")
    check_delta_method(fit, new, "average", tolerance=1e-5)


def known_rows(fit, new):
    """Rows whose groups reached every stage."""
    if not fit.structure.encoding.groupings:
        return new
    everyone = fits.rows()
    rows = encoded_rows(fit, everyone)
    return everyone[np.all([rows.slots(term) >= 0 for term in fit.structure.groups], axis=0)].head(
        5
    )


def check_delta_method(fit, new, groups, tolerance=1e-7):
    rows = encoded_rows(fit, new, groups)
    variance = 0
    for source in fit.uncertainty.all_factors:
        step = np.zeros((len(fit.params), source.matrix.shape[1]))
        step[source.params] = 1e-5 * source.matrix @ np.eye(source.matrix.shape[1])
        centre = fit.params[:, None]
        moved = [
            np.stack([fit.structure.predict(rows, p) for p in (centre + s).T])
            for s in (step, -step)
        ]
        variance += (((moved[0] - moved[1]) / 2e-5) ** 2).sum(axis=0)
    interval = fit.predict_interval(new, groups=groups)
    assert interval.columns.tolist() == [
        "row",
        "category",
        "estimate",
        "std_error",
        "conf_low",
        "conf_high",
    ]
    assert_close(
        interval.estimate.to_numpy(), table(fit.predict(new, groups=groups)).ravel(), 1e-12
    )
    assert_close(interval.std_error.to_numpy(), np.sqrt(variance).T.ravel(), tolerance)


def test_limits_hold_the_estimate_even_far_from_the_data(fit, new):
    interval = fit.predict_interval(new.assign(x=[-300, -20, 0, 20, 300]))
    assert (
        (interval.conf_low <= interval.estimate * (1 + 1e-12) + 1e-300)
        .where(interval.estimate >= 0, True)
        .all()
    )
    assert (interval.estimate <= interval.conf_high + 1e-12).all()
    assert interval.notna().all(axis=None)
    if fit.rule.categories:
        assert interval[["conf_low", "conf_high"]].stack().between(0, 1).all()


def test_the_average_is_the_mean_over_draws(fit, new):
    new = known_rows(fit, new)
    rows = encoded_rows(fit, new)
    params = replace(fit, uncertainty=Uncertainty(factors=fit.uncertainty.all_factors)).draw_params(
        30_000, np.random.default_rng(0)
    )
    context = Context(None if rows.available is None else rows.available[:, None])
    drawn = fit.rule.predict(fit.structure.eta(rows, params), context)
    error = drawn.std(axis=1).T / np.sqrt(30_000)
    assert (
        np.abs(table(fit.predict(new, average=True)) - drawn.mean(axis=1).T) <= 4 * error + 1e-12
    ).all()


def test_draws_have_the_covariance(fit):
    draws = fit.draws(40_000, seed=1)
    assert draws.columns.equals(fit.coef.index)
    assert_close((draws.median() - fit.coef) / fit.se, 0, 0.1)  # Cutpoints are a little skewed.
    if not fit.uncertainty.estimated_variances:
        deflation = np.sqrt(1 - 2 / degrees_of_freedom(fit))
        assert_close(((draws * deflation).cov() - fit.vcov) / np.outer(fit.se, fit.se), 0, 0.06)
        return
    # With few groups, each coefficient is a t with degrees of freedom of its own.
    table = fit.tidy(0.9)
    inside = (draws > table.conf_low.to_numpy()) & (draws < table.conf_high.to_numpy())
    assert_close(inside.mean(), 0.9, 0.03)


def test_simulated_outcomes_have_the_predicted_means(fit, new):
    new = new.iloc[:2]
    simulated, expected = fit.simulate(new, 4_000, seed=2), fit.predict(new, average=True)
    assert simulated.shape == (2, 4_000)
    if isinstance(expected, pd.Series):
        assert_close(simulated.to_numpy(dtype=float).mean(axis=1), expected, 0.02, rtol=0.05)
    else:
        shares = pd.DataFrame(
            {label: (simulated.to_numpy() == label).mean(axis=1) for label in expected}
        )
        assert_close(shares, expected, 0.03)


def test_a_seed_decides_everything_and_touches_no_global_generator(fit, new):
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    assert fit.draws(3, seed=5).equals(fit.draws(3, seed=5))
    assert fit.simulate(new, 9, seed=5).equals(fit.simulate(new, 9, seed=5))
    assert not fit.simulate(new, 9, seed=5).equals(fit.simulate(new, 9, seed=6))
    assert (np.random.get_state()[1] == before).all()  # noqa: NPY002


def test_the_summary_shows_every_term_and_no_stars(fit):
    summary = fit.summary()
    text = str(summary).replace(fit.spec.formula, "").replace(fit.account.outcome, "")
    assert "*" not in text
    if fit.spec.model == "ensemble":
        assert all(str(tree) in str(summary) for tree in fit.trees.tree)
        return
    for _, term in fit.structure.labels:
        assert term in str(summary)
    assert summary._repr_html_().count("<table") >= len(fit.account.stages)


def test_fitting_neither_changes_nor_depends_on_the_data(kind):
    frame = fits.rows()
    fit = fits.KINDS[kind](frame)
    pd.testing.assert_frame_equal(frame, fits.rows())
    frame.loc[:, "x"] = 0.0
    assert_close(table(fit.predict()), table(fits.fitted(kind).predict()), 0)


def test_pickling(fit, new):
    assert pickle.loads(pickle.dumps(fit)).predict(new).equals(fit.predict(new))


def test_arguments_are_checked(fit):
    for call in (
        lambda: fit.tidy(95),
        lambda: fit.draws(0),
        lambda: fit.draws(seed="a"),
        lambda: fit.predict(groups="all"),
    ):
        with pytest.raises(lt.SpecError):
            call()
