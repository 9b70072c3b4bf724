"""A reduction's yes/no models in batches, against the same models fitted one by one."""

import numpy as np
import pytest

import logitree as lt
from logitree.estimate import driver, learned_batch, learned_scale, stage_batch
from tests.unit.test_many_categories import table

FORMULA = "y ~ x0 + far + rare"
pytestmark = pytest.mark.filterwarnings("ignore::logitree.IdentificationWarning")


def rows():
    """The dummy is constant in some splits' rows, and those are left out of the batch."""
    data = table(4, rows=200)
    return data.assign(
        far=50 + data.x1,
        rare=(data.y < 2) & (data.half == 0),
        times=1 + data.index % 3,
        on=(data.y == 3) | (data.index % 5 > 0),
    )


def both_ways(fitting, monkeypatch, **options):
    alone = []
    mapped = driver.process_map

    def counting(task, stages, *rest, **named):
        alone.append(len(stages))
        return mapped(task, stages, *rest, **named)

    monkeypatch.setattr(driver, "process_map", counting)
    monkeypatch.setattr(stage_batch, "_MOST_VALUES", 2000)
    batched = fitting(FORMULA, rows(), weights="times", n_jobs=1, **options)
    assert sum(alone) < len(batched.account.stages)
    monkeypatch.setattr(stage_batch, "_MOST_WORK", 0)
    return batched, fitting(FORMULA, rows(), weights="times", n_jobs=1, **options)


def assert_same(batched, alone, tolerance):
    np.testing.assert_allclose((batched.coef - alone.coef) / alone.se, 0, atol=tolerance)
    np.testing.assert_allclose(batched.se, alone.se, rtol=tolerance)
    for found, expected in zip(batched.account.stages, alone.account.stages, strict=True):
        assert (found.name, found.notes, found.remarks) == (
            expected.name,
            expected.notes,
            expected.remarks,
        )
        np.testing.assert_allclose(found.loglik, expected.loglik, rtol=tolerance)
        for name in ("prior", "stated_prior"):
            ours, theirs = getattr(found, name), getattr(expected, name)
            np.testing.assert_allclose(ours.scale, theirs.scale, rtol=tolerance)
            np.testing.assert_array_equal(ours.df, theirs.df)


@pytest.mark.parametrize(
    ("fitting", "options"),
    [
        (lt.pairwise, {"available": {3: "on"}}),
        (lt.output_codes, {"seed": 0, "link": "probit"}),
        (lt.ensemble, {"prior": lt.Prior(), "trees": "all"}),
    ],
)
def test_batches_take_the_same_steps(fitting, options, monkeypatch):
    assert_same(*both_ways(fitting, monkeypatch, engine="numpy", **options), 1e-9)


@pytest.mark.parametrize("options", [{}, {"link": "probit", "available": {3: "on"}}])
def test_batches_learn_the_scales_that_lone_splits_converge_to(options, monkeypatch):
    jointly = learned_scale.fit_jointly
    monkeypatch.setattr(
        learned_scale, "fit_jointly", lambda *a, **k: jointly(*a, **k | {"tolerance": 1e-15})
    )
    # Ten times what a batch's last step may change.
    assert_same(*both_ways(lt.ensemble, monkeypatch, trees="all", **options), 1e-5)


def test_splits_that_do_not_settle_in_a_batch_are_fitted_alone(monkeypatch):
    monkeypatch.setattr(learned_batch, "_MOST_STEPS", 3)
    unsettled = lt.ensemble(FORMULA, rows(), trees=3, seed=0)
    monkeypatch.setattr(stage_batch, "_MOST_WORK", 0)
    assert unsettled.coef.equals(lt.ensemble(FORMULA, rows(), trees=3, seed=0).coef)


def test_splits_with_the_same_name_keep_their_own_estimates(monkeypatch):
    data = rows()
    data["y"] = data.y.cat.rename_categories(["a", "b", "a+b", "c"])
    code = [[1, 0, 1, 1], [1, 0, -1, 1], [0, 1, 0, -1], [-1, -1, 0, 0]]
    options = {"code": code, "engine": "numpy"}
    fit = lt.output_codes("y ~ x0", data, **options)
    assert [stage.name for stage in fit.account.stages[:2]] == ["a+b vs c"] * 2
    monkeypatch.setattr(stage_batch, "_MOST_WORK", 0)
    assert (fit.params == lt.output_codes("y ~ x0", data, **options).params).all()
