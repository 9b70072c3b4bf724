"""Saved files: what they hold, and what is refused."""

import datetime
import io
import json
import zipfile

import numpy as np
import pandas as pd
import pytest

import logitree as lt
from tests.support import data, fits
from tests.support.processes import run_python


@pytest.fixture
def saved(tmp_path):
    fits.fitted("nested").save(tmp_path / "model.fit")
    return tmp_path / "model.fit"


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    change(entries)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, content)


def replace_text(path, old, new):
    def change(entries):
        assert old.encode() in entries["fit.json"]
        entries["fit.json"] = entries["fit.json"].replace(old.encode(), new.encode())

    rewrite(path, change)


def test_no_training_rows_are_saved_unless_asked(saved, tmp_path):
    content = saved.read_bytes()
    assert b"r17" not in content
    assert not any(np.float64(value).tobytes() in content for value in fits.rows().x)
    loaded = lt.load(saved)
    assert loaded.data is None
    for call in (loaded.predict, lambda: loaded.to_r(tmp_path), lambda: lt.verify(loaded)):
        with pytest.raises(lt.DataError, match="saved without its training rows"):
            call()
    assert lt.load(saved, data=fits.rows()).predict().equals(fits.fitted("nested").predict())
    with pytest.raises(lt.DataError, match="not the data that the model was fitted on"):
        loaded.to_r(tmp_path, data=fits.rows()[1:])


def test_the_fingerprint_sees_values_and_not_dtypes():
    def fingerprint(frame):
        return lt.nested("o ~ y + g", frame).provenance["data_fingerprint"]

    rows = data.toy()
    assert fingerprint(rows) == fingerprint(
        rows.astype({"y": "Float32", "g": "category", "o": str}).assign(z=0)
    )
    assert fingerprint(rows) != fingerprint(rows.assign(y=rows.y.mask(rows.index == 3, 7)))


@pytest.mark.r
def test_provenance_gives_a_call_that_can_be_run_again():
    fit = fits.fitted("nested by stage")
    names = {"lt": lt, "data": fits.rows(), "Prior": lt.Prior, "Robit": lt.Robit}
    assert eval(fit.provenance["call"], names).coef.equals(fit.coef)
    assert {"logitree", "Python", "pandas", "R", "arm", "MASS"} <= fit.provenance["versions"].keys()


def test_a_plain_formula_predicts_without_r(tmp_path):
    fits.fitted("nested numpy").save(tmp_path / "fit")
    code = f"print(lt.load({str(tmp_path / 'fit')!r}).predict(dict(x=0, g='p')).shape)"
    assert run_python(code, LOGITREE_R="system", PATH="") == "(1, 5)\n"


@pytest.mark.parametrize(
    "labels",
    [[1, 2, 10], [0.5, np.e, 3.0], pd.interval_range(0, 3), pd.date_range("2020", periods=3, tz="UTC"),
     [datetime.date(2020, 1, d) for d in (1, 2, 3)], ['"\n', "é`", "=1"]],
    ids=str,
)  # fmt: skip
def test_labels_and_indexes_keep_their_types(labels, tmp_path):
    rows = data.toy().assign(
        o=lambda d: d.o.cat.rename_categories(list(labels)),
        b=lambda d: pd.array(d.z > 0, "boolean"),
    )
    fit = lt.nested(
        "o ~ x + b + g", rows.set_index([rows.o.rename("key").astype(object), rows.index])
    )
    fit.save(tmp_path / "fit", data=True)
    found, expected = lt.load(tmp_path / "fit").predict(), fit.predict()
    assert found.index.tolist() == expected.index.tolist()
    pd.testing.assert_frame_equal(found.set_axis(expected.index), expected, check_exact=True)


def test_a_truncated_file_is_refused_by_name(saved):
    content = saved.read_bytes()
    for size in (100, len(content) // 2, len(content) - 5):
        saved.write_bytes(content[:size])
        with pytest.raises(lt.FileError, match=r"model\.fit is truncated or damaged"):
            lt.load(saved)


def test_a_changed_byte_is_noticed(saved):
    content = bytearray(saved.read_bytes())
    content[content.index(fits.fitted("nested").params.tobytes())] ^= 1
    saved.write_bytes(content)
    with pytest.raises(lt.FileError, match="truncated or damaged"):
        lt.load(saved)


def test_foreign_and_newer_files_are_refused_by_name(saved, tmp_path):
    np.savez(tmp_path / "other.npz", a=1)
    data.toy().to_pickle(tmp_path / "other.pkl")
    (tmp_path / "empty").touch()
    for name in ("other.npz", "other.pkl", "empty"):
        with pytest.raises(lt.FileError, match=f"{name} is not a fit that logitree saved"):
            lt.load(tmp_path / name)
    with pytest.raises(lt.FileError, match=r"Cannot read .*absent"):
        lt.load(tmp_path / "absent")
    replace_text(saved, '"version": 5', '"version": 99')
    with pytest.raises(lt.FileError, match=r"model\.fit was saved by a newer logitree"):
        lt.load(saved)


def test_a_pickled_array_is_not_loaded(saved):
    buffer = io.BytesIO()
    np.save(buffer, np.array([{}], dtype=object))
    rewrite(saved, lambda entries: entries.update({"0.npy": buffer.getvalue()}))
    with pytest.raises(lt.FileError, match="damaged"):
        lt.load(saved)


def test_code_in_a_file_is_never_run(saved, tmp_path):
    marker = json.dumps(f"file.create('{(tmp_path / 'ran').as_posix()}')")[1:-1]
    replace_text(saved, "poly(x, ", f"poly(x + {marker}, ")
    loaded = lt.load(saved)
    for call in (lambda: loaded.predict(fits.rows()), lambda: lt.verify(loaded, data=fits.rows())):
        with pytest.raises(lt.FormulaError, match="not allowed"):
            call()
    assert not (tmp_path / "ran").exists()


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    before = saved.read_bytes()

    def full_disk(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(zipfile.ZipFile, "writestr", full_disk)
    with pytest.raises(lt.FileError, match="No space left"):
        fits.fitted("polr").save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]
