"""Every kind of fit passes `verify`, and is saved and loaded without loss."""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import logitree as lt
from tests.support import fits
from tests.support.compare import assert_close
from tests.support.processes import run_python

SAVED = Path(__file__).with_name("saved")


def test_verify_passes(fit):
    report = lt.verify(fit)
    assert report.ok, report
    checked = report.table.dropna(subset="difference")
    assert "predictions" in set(checked.quantity)
    assert report.table.note[report.table.difference.isna()].str.startswith("not checked: ").all()
    if not (
        fit.account.kind == "ensemble"
        or fit.account.joint
        or fit.account.has_sandwich
        or fit.record.encoding.groupings
    ):
        assert len(checked) == len(report.table)
        # A coefficient moved by 1e-4 must fail.
        assert (checked.difference + checked.tolerance).max() < 1e-4
    assert report.versions["checked"]["R"] == report.versions["fitted"]["R"]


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


@pytest.mark.parametrize(
    "path", sorted(SAVED.glob("*/*.fit")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_files_saved_by_earlier_versions_open(path):
    expected = json.loads(path.with_suffix(".json").read_text())
    fit, new = lt.load(path), pd.DataFrame(expected["new"])
    assert_close(fit.coef.to_numpy(), expected["coef"], 1e-12)
    assert_close(fit.predict_interval(new).iloc[:, 2:].to_numpy(), expected["interval"], 1e-10)
    assert fit.provenance["call"] == expected["call"]
    assert fit.account.outcome in str(fit.summary())


@pytest.mark.parametrize("kind", ["nested", "nested ordered", "multinom", "pooled flat"])
def test_verify_fails_when_a_coefficient_moves(kind):
    fit = fits.fitted(kind)
    params = fit.record.params.copy()
    params[-4] += 1e-4
    report = lt.verify(replace(fit, record=replace(fit.record, params=params)))
    assert not report
    failed = report.table[~report.table.ok]
    assert failed[failed.quantity == "coefficients"].stage.tolist() == [fit.account.stages[-1].name]
