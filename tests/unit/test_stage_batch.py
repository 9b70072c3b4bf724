"""A tree's stages give the same fit in a batch as one by one, whatever is odd about them."""

import warnings

import numpy as np
import pandas as pd
import pytest

import logitree as lt
from logitree.errors import DataError, FitError
from logitree.estimate import driver


def rows(seed, count):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=count)
    codes = (x[:, None] * rng.normal(size=4) + rng.gumbel(size=(count, 4))).argmax(axis=1)
    codes[:8] = np.arange(8) % 4
    is_late = codes > 1
    return pd.DataFrame(
        {
            "y": np.array(list("abcd"))[codes],
            "x": x,
            "z": rng.normal(size=count),
            "g": rng.choice(list("pqr"), count, p=[0.6, 0.3, 0.1]),
            "year": rng.integers(2000, 2020, count),
            "seconds": 1.7e9 + 60 * rng.normal(size=count),
            "rare": rng.poisson(0.15, count),
            "two_when_late": rng.integers(0, np.where(is_late, 2, 5)),
            "one_when_late": np.where(is_late, 3.0, rng.normal(size=count)),
            "far_when_late": rng.normal(size=count) + 1e7 * is_late,
            "early_dummy": ~is_late & (rng.random(count) < 0.5),
            "separating": (codes == 2) + rng.random(count) / 2,
            "tiny": x * 1e-150,
            "w": rng.integers(1, 200, count),
            "offered": (codes == 2) | (rng.random(count) < 0.7),
        }
    )


CASES = [
    *((f"x + {name}", {}) for name in rows(0, 8).columns[2:-2]),
    ("x + I(2 * x)", {}),
    ("x * g + offset(z)", {}),
    ("x + g", {"weights": "w"}),
    ("x + g", {"available": {"c": "offered"}}),
    ("x + z", {"link": "probit"}),
    ("x + z", {"link": {"a vs b+c+d": "cloglog"}}),
    ("x + z", {"stage_formulas": {"c vs d": "~ x"}}),
    ("x + z", {"prior": lt.Prior.flat()}),
    ("x + separating", {"prior": lt.Prior.flat()}),
    ("x + early_dummy", {"prior": lt.Prior.flat()}),
    ("x + z", {"prior": lt.Prior(scale={"x": np.inf}, mean={"z": 1.0}, df=7)}),
    ("x + year", {"prior": lt.Prior(scaled=False)}),
    ("x + year", {"prior": lt.Prior(scaled=False, centre={"year": 2010})}),
]


def outcome(formula, frame, options):
    with warnings.catch_warnings(record=True, action="always") as said:
        try:
            fit = lt.nested(f"y ~ {formula}", frame, tree=list("abcd"), **options)
        except (DataError, FitError) as error:
            return None, [type(error), str(error)]
    words = [
        (s.method, s.notes, s.remarks, s.restarted, s.centres is None) for s in fit.account.stages
    ]
    return fit, [*words, *(str(each.message) for each in said)]


@pytest.mark.parametrize("count", [40, 400])
@pytest.mark.parametrize(("formula", "options"), CASES)
@pytest.mark.parametrize("engine", ["numpy", pytest.param("auto", marks=pytest.mark.r)])
def test_a_batch_gives_the_numbers_and_the_words_of_single_fits(
    formula, options, count, engine, monkeypatch
):
    options = options | {"engine": engine}
    frame = rows(count, count)
    together, said_together = outcome(formula, frame, options)
    monkeypatch.setattr(driver, "fit_in_batches", lambda *_: {})
    alone, said_alone = outcome(formula, frame, options)
    assert said_together == said_alone
    if alone is not None:
        np.testing.assert_allclose((together.coef - alone.coef) / alone.se, 0, atol=1e-9)
        np.testing.assert_allclose(together.se, alone.se, rtol=1e-9)
        for ours, theirs in zip(together.account.stages, alone.account.stages, strict=True):
            assert ours.loglik == pytest.approx(theirs.loglik, rel=1e-9)
            if theirs.prior is not None:
                np.testing.assert_allclose(ours.prior.scale, theirs.prior.scale, rtol=1e-9)


@pytest.mark.filterwarnings("ignore::logitree.IdentificationWarning")
@pytest.mark.parametrize("formula", ["x + g + year", "x + early_dummy", "x + separating"])
@pytest.mark.parametrize("engine", ["numpy", pytest.param("r", marks=pytest.mark.r)])
def test_usual_stages_need_no_fit_of_their_own(formula, engine, monkeypatch):
    alone = []
    monkeypatch.setattr(driver, "fit_stage", lambda *arguments: alone.append(arguments))
    lt.nested(f"y ~ {formula}", rows(1, 300), engine=engine)
    assert not alone
