"""Full and read-only disks, pipes that close, and output that is not a terminal."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import logitree as lt
from logitree.io.atomic import replacing
from logitree.r.bridge.pool import call_r, pool
from tests.support import data

needs_size_limits = pytest.mark.skipif(
    sys.platform != "linux", reason="A limit on the size of files stands in for a full disk."
)
ROWS = data.toy(3000).replace({"g": {"r": "東京"}})


@pytest.fixture
def predict(tmp_path):
    """A command that prints 200 kB of CSV, which is more than a pipe holds."""
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    lt.nested("g ~ x", ROWS, engine="numpy").save(tmp_path / "model.fit")
    files = [tmp_path / "model.fit", tmp_path / "rows.csv"]
    return [sys.executable, "-m", "logitree", "predict", *files, "--format", "csv"]


@needs_size_limits
@pytest.mark.parametrize("unbuffered", ["1", ""])
def test_output_cut_by_a_full_disk_is_an_error(predict, unbuffered, tmp_path):
    with (tmp_path / "out.csv").open("wb") as out:
        done = subprocess.run(
            ["prlimit", "--fsize=1000", *predict],
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered, "PYTHONDONTWRITEBYTECODE": "1"},
            stdout=out,
            stderr=subprocess.PIPE,
        )
    assert done.stderr == b"Error: Cannot write the output: File too large.\n"
    assert done.returncode == 2


def test_redirected_output_is_utf_8_even_where_python_would_use_cp1252(predict):
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run(predict, env=environment, capture_output=True, check=True)
    assert done.stdout.startswith("row,p,q,東京\n1,".encode())
    refused = subprocess.run([*predict, "--keep", "京都"], env=environment, capture_output=True)
    assert "'京都'".encode() in refused.stderr


def test_a_reader_that_leaves_early_causes_no_message(predict):
    with subprocess.Popen(predict, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as command:
        assert command.stdout.read(3) == b"row"
        command.stdout.close()
        assert command.stderr.read() == b""
    assert command.returncode == 1


@pytest.mark.parametrize("method", ["save", "report"])
def test_a_read_only_disk_is_a_file_error(method, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    fit = lt.nested("o ~ x", data.toy(), engine="numpy")
    # Such a disk refuses even to remove a file that is not there.
    monkeypatch.setattr(Path, "touch", refuse)
    monkeypatch.setattr(Path, "unlink", refuse)
    with pytest.raises(lt.FileError, match=r"Cannot write .*result: Read-only file system"):
        getattr(fit, method)(tmp_path / "result")


@pytest.mark.parametrize("name", ["file/below", "missing/below", "x" * 300, "nul\0"], ids=range(4))
def test_a_path_that_cannot_be_written_is_a_file_error(name, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(lt.FileError, match="Cannot write"), replacing(tmp_path / name) as scratch:
        scratch.write_text("new")
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


@pytest.fixture
def limit_r_files():
    """Sets the largest file that the next call's worker may write."""
    call_r("Sys.getpid")
    worker = psutil.Process(pool.idle[-1].process.pid)
    _, most = worker.rlimit(psutil.RLIMIT_FSIZE)
    yield lambda size: worker.rlimit(psutil.RLIMIT_FSIZE, (size, most))
    worker.rlimit(psutil.RLIMIT_FSIZE, (most, most))


@pytest.mark.r
@needs_size_limits
@pytest.mark.parametrize("length", [5, 50_000])
def test_r_reports_a_file_that_is_cut_anywhere(length, limit_r_files, tmp_path, r):
    values = np.random.default_rng(0).normal(size=length)
    path = tmp_path / "values.rds"
    call_r("write_object", object=values, path=str(path))
    assert r("identical(readRDS(path), values)", path=str(path), values=values)
    size = path.stat().st_size
    for room in (0, 3, size // 2, *range(size - 10, size)):
        limit_r_files(room)
        with pytest.raises(lt.RError, match="the disk is probably full"):
            call_r("write_object", object=values, path=str(path))


@pytest.mark.r
@needs_size_limits
def test_an_export_to_a_full_disk_fails_and_leaves_nothing(limit_r_files, tmp_path):
    fit = lt.nested("o ~ x", data.toy(), engine="numpy")
    limit_r_files(200)
    with pytest.raises(lt.FileError, match=r"Cannot write into .*the disk is probably full"):
        fit.to_r(tmp_path)
    assert not list(tmp_path.iterdir())
