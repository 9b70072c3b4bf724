"""Installing R: clear failures, a next try that works, and the user's own R."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

import logitree as lt
from logitree.r.bridge import installer, runtime
from tests.support.processes import start_python
from tests.support.reference_packages import REFERENCE
from tests.support.stock_r import reference_runtime


@pytest.fixture
def small(tmp_path, monkeypatch):
    """A real, pinned set of one small package, in an empty cache."""
    (pin,) = (line for line in installer.RUNTIME.pins if "/r-abind-" in line)
    packages = installer.PackageSet("small", ("r-abind",), tmp_path)
    packages.pins_file.write_text(pin)
    monkeypatch.setenv("LOGITREE_HOME", str(tmp_path / "home"))
    return packages


def is_complete(packages):
    return (installer.ensure_installed(packages) / "lib/R/library/abind/DESCRIPTION").exists()


def test_with_no_network_the_message_says_so_and_the_next_try_works(small, monkeypatch):
    with socket.socket() as unanswered, monkeypatch.context() as offline:
        unanswered.bind(("127.0.0.1", 0))
        for name in ("https_proxy", "HTTPS_PROXY"):
            offline.setenv(name, f"http://127.0.0.1:{unanswered.getsockname()[1]}")
        with pytest.raises(lt.RuntimeSetupError, match="could not be reached: check the network"):
            installer.ensure_installed(small)
    assert not small.installed
    assert is_complete(small)


def test_a_full_disk_is_named_and_the_next_try_works(small, monkeypatch):
    with monkeypatch.context() as full:
        full.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
        with pytest.raises(lt.RuntimeSetupError, match=r"disk is full.*LOGITREE_HOME"):
            installer.ensure_installed(small)
    assert is_complete(small)


def test_a_download_with_the_wrong_hash_is_not_installed(small):
    name, _, size = small.pins_file.read_text().split()
    small.pins_file.write_text(f"{name} {'0' * 64} {size}")
    with pytest.raises(lt.RuntimeSetupError, match="Could not install R"):
        installer.ensure_installed(small)
    assert not small.installed


def test_a_home_with_a_space_is_refused_by_name(small, monkeypatch, tmp_path):
    monkeypatch.setenv("LOGITREE_HOME", str(tmp_path / "my home"))
    with pytest.raises(lt.RuntimeSetupError, match=r"contains a space.*LOGITREE_HOME"):
        installer.ensure_installed(small)


def test_after_an_interrupted_install_three_first_runs_at_once_all_work(tmp_path):
    home = str(tmp_path)
    code = "print(lt.nested('y ~ x', data.table_t()).nobs)"
    # Sharing the downloads keeps this test off the network.
    installer.ensure_installed()
    (tmp_path / "downloads").symlink_to(installer.home() / "downloads")
    with start_python(code, LOGITREE_HOME=home) as first:
        assert "installing R" in first.stderr.readline()
        while not list(tmp_path.glob("runtime-*/*")):
            time.sleep(0.01)
        first.send_signal(signal.SIGINT)
        assert "install interrupted" in first.communicate()[1]
    runs = [start_python(code, LOGITREE_HOME=home) for _ in range(3)]
    results = [run.communicate() for run in runs]
    assert [out for out, _ in results] == ["40\n"] * 3
    assert sum("installing R" in error for _, error in results) == 1
    shutil.rmtree(next(tmp_path.glob("runtime-*")))


def test_the_pins_name_no_address_and_the_reference_has_the_runtimes_builds():
    assert not any("://" in line for line in REFERENCE.pins)
    assert set(installer.RUNTIME.pins) <= set(REFERENCE.pins)


def test_system_r_runs_on_the_users_own_python_and_r(tmp_path):
    """The reference installation stands in for a user's: its own Python, rpy2 and R."""
    theirs = reference_runtime()
    source = os.path.dirname(os.path.dirname(lt.__file__))  # noqa: PTH120
    environment = {"LOGITREE_R": "system", "LOGITREE_HOME": str(tmp_path), "PYTHONPATH": source,
                   "PATH": theirs.environment["PATH"], "PYTHONDONTWRITEBYTECODE": "1"}  # fmt: skip
    done = subprocess.run(
        [theirs.python, "-m", "logitree", "doctor"], env=environment, capture_output=True, text=True
    )
    assert "All is well" in done.stdout, done.stderr
    assert str(theirs.rscript) in done.stdout
    assert not list(tmp_path.iterdir())


def test_system_r_names_what_is_missing(tmp_path):
    def failure(path):
        environment = {"LOGITREE_R": "system", "PATH": path}
        done = subprocess.run(
            [sys.executable, "-m", "logitree", "setup"],
            env=environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 3
        return done.stderr

    assert "no Rscript on the PATH" in failure(str(tmp_path))
    old = tmp_path / "Rscript"
    old.write_text("#!/bin/sh\nprintf '/r\\n4.1.0\\n/lib\\n\\narm lme4\\nend\\n'")
    old.chmod(0o755)
    assert (
        'R 4.1.0 is too old (4.2 or later is needed); and R lacks packages (in R, run install.packages(c("arm", "lme4")))'
        in failure(str(tmp_path))
    )


def test_an_rpy2_too_new_for_the_r_is_named(monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", lambda _: "3.6.6")
    assert "rpy2-rinterface<3.6.6" in runtime._version_problems("4.3.1")[0]
    assert not runtime._version_problems("4.5.0")
