"""Averages agree with predictions, draws and numerical derivatives, for every kind of fit."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tests.support import fits
from tests.support.compare import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::logitree.IdentificationWarning")


@pytest.fixture(params=[*fits.KINDS, *fits.POOLS])
def kind(request):
    return request.param


@pytest.fixture
def census():
    return fits.rows().iloc[::5].assign(people=lambda d: d.amount.round(1) + 1)


def by_hand(fit, census, **options):
    predicted = pd.DataFrame(fit.predict(census, **options)).mul(census.people, axis=0)
    totals = predicted.groupby(census.g).sum().div(census.people.groupby(census.g).sum(), axis=0)
    return totals.to_numpy().ravel()


def test_an_average_and_its_error_follow_from_the_predictions(fit, census):
    for groups in ("fitted", "average") if fit.structure.groups else ("fitted",):
        rows = census
        if groups == "fitted" and fit.structure.groups:
            # A group that never reached a stage is new to it, which is tested elsewhere.
            read = fit._rows(census, groups)
            slots = [t.slots_in(read.groups[t.grouping]) for t in fit.structure.groups]
            rows = census[np.min(slots, axis=0) >= 0]
        table = fit.average(rows, by="g", weights="people", groups=groups)
        assert_close(table.estimate.to_numpy(), by_hand(fit, rows, groups=groups), 1e-12)
        assert ((table.conf_low < table.estimate) & (table.estimate < table.conf_high)).all()

        # With one random direction as the whole covariance, the error is a directional derivative.
        factor = fit.uncertainty.factors[0]
        direction = fit.uncertainty.draw(fit.structure.size, 0, 1, np.random.default_rng(0))
        only = replace(factor, params=np.arange(len(direction)), source=direction)
        plain = type(fits.fitted("nested").uncertainty)(factors=(only,))
        errors = replace(fit, uncertainty=plain).average(
            rows, by="g", weights="people", groups=groups
        )
        high, low = (
            by_hand(replace(fit, params=fit.params + step * direction[:, 0]), rows, groups=groups)
            for step in (1e-5, -1e-5)
        )
        # Averaging over groups uses nodes that turn with their covariance, which moves it a little.
        tolerance = 2e-3 if groups == "average" else 1e-6
        assert_close(errors.std_error.to_numpy(), abs(high - low) / 2e-5, tolerance)


def test_draws_of_averages_are_averages_of_draws(fit, census):
    rows = fit.predict_draws(census, 20, seed=1)
    whole = fit.predict_draws(census, 20, weights="people", seed=1)
    each = rows.to_numpy().reshape(20, len(census), -1)
    assert_close(whole.to_numpy(), np.average(each, 1, census.people), 1e-12)
    assert rows.columns.names == ["row", "category"]


def test_an_effect_is_a_difference_of_averages(fit, census):
    options = {"weights": "people", "groups": "fitted"}
    if len(fit.rule.categories) > 1:
        options["scores"] = np.arange(len(fit.rule.categories)) ** 2
    both = pd.concat([census.assign(x=0), census.assign(x=1)])
    expected = fit.average(both, by="x", versus=0, **options)
    found = fit.effects({"x": (0, 1)}, at=census, **options)
    columns = ["estimate", "std_error", "conf_low", "conf_high"]
    assert_close(found[columns].to_numpy(), expected[columns].to_numpy(), 1e-7)
