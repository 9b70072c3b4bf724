"""Every kind of fit is sampled, or refused with the reason; and a sampled fit answers as any does."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import logitree as lt
from logitree.estimate.sampling.coordinates import Coordinates
from logitree.estimate.sampling.density import Density
from logitree.estimate.sampling.driver import independent_blocks
from logitree.model.plans import posterior_of
from tests.contract.readings import READINGS
from tests.contract.test_what_works import EVERY, NEED_DRAWS, POOLS, REDUCTIONS, REFUSED
from tests.support import fits

pytestmark = pytest.mark.filterwarnings("ignore::logitree.IdentificationWarning")

DESIGNS = {kind for kind in EVERY if "survey" in kind} | {"stratified", "replicates"} & EVERY
SAMPLED = sorted(EVERY - REDUCTIONS - DESIGNS)
# One of each shape, for the questions that are slow at every draw.
QUESTIONED = [
    *("nested available", "pooled", "group belief", "multilevel gaussian", "binomial counts"),
    *("Gamma", "poisson", "nominal", "multinom offers", "multilevel shared", "imputed"),
]
OF_THE_MODE = ("anova", "equal slopes", "sensitivity")


@pytest.mark.parametrize("kind", sorted(REDUCTIONS | DESIGNS))
def test_what_has_no_posterior_is_refused(kind):
    reason = "has no one posterior" if kind in REDUCTIONS else "errors come from the design"
    with pytest.raises(lt.SpecError, match=reason):
        fits.fitted(kind).sample()


@pytest.mark.parametrize("kind", sorted(set(SAMPLED) - POOLS))
def test_the_gradient_is_that_of_the_density(kind):
    fit = fits.fitted(kind)
    posterior = posterior_of(fit.spec, fit.training_table(), fit.structure.encoding)
    rng = np.random.default_rng(0)
    for stages in independent_blocks(posterior):
        density = Density(fit, posterior, stages)
        target = Coordinates(density, density.mode(fit))
        w, direction = target.widths[:, None] * rng.normal(size=(2, target.size, 3))
        w = target.centre + 0.2 * w
        above, below = np.zeros((2, 3))
        target.at(w + 1e-5 * direction, above)
        target.at(w - 1e-5 * direction, below)
        # The second is the logit's shortcut, in single precision.
        for precise, tolerance in ((True, 1e-5), (False, 1e-3)):
            slopes = (target.at(w, precise=precise)[1] * direction).sum(axis=0)
            np.testing.assert_allclose(slopes, (above - below) / 2e-5, atol=tolerance)


@pytest.mark.parametrize("kind", SAMPLED)
def test_the_chains_mix_near_the_mode_and_the_fit_is_saved_whole(kind, tmp_path, new):
    fit = fits.fitted(kind)
    sampled = fits.sampled(kind)
    diagnostics = sampled.diagnostics
    assert diagnostics.r_hat.max() < 1.01
    assert diagnostics[["ess_bulk", "ess_tail"]].min(axis=None) >= 200
    assert diagnostics.index.is_unique
    # With 300 rows the approximation is fair, so a wrong density would show.
    assert ((sampled.coef - fit.coef).abs() < 0.6 * fit.se).all()
    assert (sampled.se > 0.8 * fit.se).all()
    exact, near = (each.predict_interval(new) for each in (sampled, fit))
    assert ((exact.estimate - near.estimate).abs() <= near.std_error).all()

    sampled.save(tmp_path / "sampled.fit")
    loaded = lt.load(tmp_path / "sampled.fit")
    assert str(loaded.summary()) == str(sampled.summary())
    assert "draws from the posterior" in str(loaded.summary())
    pd.testing.assert_frame_equal(loaded.predict_interval(new), sampled.predict_interval(new))
    pd.testing.assert_frame_equal(loaded.group_effects, sampled.group_effects)


@pytest.mark.filterwarnings("ignore:.*Pareto k:logitree.SamplingWarning")
@pytest.mark.parametrize("reading", READINGS)
@pytest.mark.parametrize("kind", QUESTIONED)
def test_finite_numbers_or_the_listed_refusal(kind, reading):
    refusals = {} if reading in NEED_DRAWS else REFUSED.get(reading, {})
    messages = [message for message, kinds in refusals.items() if kind in kinds]
    if reading in OF_THE_MODE:
        messages = ["works from the posterior's mode"]
    if reading == "loo" and kind in POOLS:
        messages = ["for a fit to one data set"]
    if messages:
        with pytest.raises(lt.SpecError, match=messages[0]):
            READINGS[reading](fits.sampled(kind))
        return
    numbers = READINGS[reading](fits.sampled(kind))
    assert len(numbers)
    assert np.isfinite(numbers).all(axis=None)


@pytest.mark.parametrize("kind", QUESTIONED)
def test_no_answer_comes_from_a_point_estimate(kind, new):
    sampled = fits.sampled(kind)
    moved = replace(sampled, params=sampled.params + 0.3)
    questions = (
        lambda fit: fit.tidy(),
        lambda fit: fit.scales,
        lambda fit: fit.predict(new),
        lambda fit: fit.predict_link(new),
        lambda fit: fit.predict_interval(new),
        lambda fit: fit.average(new, by="g"),
        lambda fit: fit.effects("x", at=new),
        lambda fit: fit.predict_draws(new, 5, seed=0),
        lambda fit: fit.simulate(new, 5, seed=0),
        lambda fit: fit.residuals(),
    )
    for question in questions:
        assert question(moved).equals(question(sampled))
