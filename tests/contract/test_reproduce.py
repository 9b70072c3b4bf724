"""Every kind of fit passes `verify`, and is saved and loaded without loss."""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import logitree as lt
from tests.support import fits
from tests.support.compare import assert_close
from tests.support.processes import run_python

SAVED = Path(__file__).with_name("saved")
every_saved_file = pytest.mark.parametrize(
    "path", sorted(SAVED.glob("*/*.fit")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)


def with_rows(path):
    fit = lt.load(path)
    return fit if fit.has_rows else fit.with_data(fits.saved_rows())


@pytest.mark.r
def test_verify_passes(kind, fit):
    report = lt.verify(fit)
    assert report.ok, report
    checked = report.table.dropna(subset="difference")
    assert "predictions" in set(checked.quantity)
    assert report.table.note[report.table.difference.isna()].str.startswith("not checked: ").all()
    if not (
        fit.spec.model == "ensemble"
        or fit.account.joint
        or (fit.spec.model == "multinom" and fit.spec.prior)
        or fit.spec.has_survey_design
        or fit.structure.encoding.groupings
    ):
        assert len(checked) == len(report.table)
        # A coefficient moved by 1e-4 must fail.
        assert (checked.difference + checked.tolerance).max() < 1e-4
    assert report.versions["fitted"].get("R") == (
        None if fit.engine == "numpy" else report.versions["checked"]["R"]
    )


def test_a_loaded_fit_is_whole(fit, new, tmp_path):
    fit.save(tmp_path / "fit", data=True)
    loaded = lt.load(tmp_path / "fit")
    assert str(loaded.summary()) == str(fit.summary())
    assert loaded.provenance == fit.provenance
    assert loaded.vcov.equals(fit.vcov)
    assert loaded.predict().equals(fit.predict())
    assert loaded.predict_interval(new).equals(fit.predict_interval(new))
    assert loaded.simulate(new, 3, seed=1).equals(fit.simulate(new, 3, seed=1))


def test_loaded_fits_predict_bit_for_bit_in_a_new_process(tmp_path):
    for kind in fits.KINDS:
        fits.fitted(kind).save(tmp_path / kind)
    run_python(f"""
    import pathlib, pickle
    from tests.support import fits
    folder = pathlib.Path({str(tmp_path)!r})
    found = {{kind: lt.load(folder / kind).predict(fits.rows()[::-1]) for kind in fits.KINDS}}
    (folder / "found").write_bytes(pickle.dumps(found))
    """)
    for kind, found in pickle.loads((tmp_path / "found").read_bytes()).items():
        assert found.equals(fits.fitted(kind).predict(fits.rows()[::-1])), kind


def test_every_kind_has_a_committed_file(kind):
    assert list(SAVED.glob(f"format-*/{kind.replace(' ', '-')}.fit")), (
        "run python -m tools.save_fits"
    )


@every_saved_file
def test_files_saved_by_earlier_versions_open(path):
    expected = json.loads(path.with_suffix(".json").read_text())
    fit, new = lt.load(path), pd.DataFrame(expected["new"])
    assert_close(fit.coef.to_numpy(), expected["coef"], 1e-12)
    assert_close(fit.predict_interval(new).iloc[:, 2:].to_numpy(), expected["interval"], 1e-10)
    assert_close(fit.se.to_numpy(), expected.get("se", fit.se.to_numpy()), 1e-12)
    if "average" in expected:
        quadrature = 1e-4 if fit.structure.cutpoints else 1e-10  # Many dimensions get fewer nodes.
        assert_close(
            np.ravel(fit.predict(new, average=True)), np.ravel(expected["average"]), quadrature
        )
    assert fit.provenance["call"] == expected["call"]
    assert fit.account.outcome in str(fit.summary())


@every_saved_file
@pytest.mark.r
def test_a_saved_fit_is_refitted_and_verified_with_the_options_that_it_was_made_with(path):
    if (fit := lt.load(path)).uncertainty.imputations > 1:
        with pytest.raises(lt.SpecError, match="A pool of imputations cannot be updated"):
            fit.update()
        return
    fit = with_rows(path)
    if any(belief.at is None for belief in fit.spec.beliefs or ()):
        with pytest.raises(lt.SpecError, match="its rows were left out"):
            fit.update()
        return
    again = fit.update()
    assert_close((again.coef - fit.coef) / fit.se, 0, 1e-3)
    # Format 1's fits integrated over two learned scales at once, and not over each in turn.
    tolerance = 0.01 if fit.account.pooling else 1e-3
    # And an ensemble's errors had no part for its learned scales.
    errors = again.coefficients.variance(again.uncertainty.factors[: len(fit.uncertainty.factors)])
    assert_close(np.sqrt(errors) / fit.se, 1, tolerance)
    if lt.load(path).has_rows:
        assert (report := lt.verify(fit)).ok, report


@every_saved_file
def test_a_saved_fit_gives_effects_and_is_saved_again_whole(path, tmp_path):
    fit = lt.load(path)
    fit.save(tmp_path / "again", data=fit.has_rows)
    again = lt.load(tmp_path / "again")
    assert str(again.summary()) == str(fit.summary())
    assert again.provenance == fit.provenance
    if fit.has_rows or fit.uncertainty.imputations == 1:
        assert with_rows(tmp_path / "again").effects().equals(with_rows(path).effects())


@pytest.mark.r
@pytest.mark.parametrize("kind", ["nested", "nested ordered", "multinom", "pooled flat"])
def test_verify_fails_when_a_coefficient_moves(kind):
    fit = fits.fitted(kind)
    params = fit.params.copy()
    params[-4] += 1e-4
    report = lt.verify(replace(fit, params=params))
    assert not report
    failed = report.table[~report.table.ok]
    assert failed[failed.quantity == "coefficients"].stage.tolist() == [fit.account.stages[-1].name]
