"""Installing the real R, and using the user's own."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

import logitree as lt
from logitree.r.bridge import installer, runtime
from logitree.r.bridge.bundle import install_bundle, make_bundle
from logitree.r.bridge.host import WINDOWS
from logitree.r.bridge.packages import RUNTIME, PackageSet, downloads, python_of, sha256_of
from tests.support.mirror import unanswered_address
from tests.support.processes import start_python
from tests.support.reference_packages import REFERENCE
from tests.support.stock_r import reference_runtime

unix_only = pytest.mark.skipif(WINDOWS, reason="It uses signals, links or a shell script.")


def command(*arguments, folder, **variables):
    done = subprocess.run(
        [sys.executable, "-m", "logitree", *arguments],
        cwd=folder,
        env=os.environ | variables,
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.r
def test_r_installs_from_a_bundle_and_survives_a_move_with_no_network(tmp_path):
    command("setup", "--make-bundle", "r.zip", folder=tmp_path)
    with unanswered_address() as nowhere:
        offline = {"folder": tmp_path, "LOGITREE_CONDA_MIRROR": nowhere, "PIP_INDEX_URL": nowhere}
        assert "is ready" in command(
            "setup", "--from-bundle", "r.zip", LOGITREE_HOME="first", **offline
        )
        (tmp_path / "r.zip").unlink()
        moved = (tmp_path / "first").rename(tmp_path / "moved")
        report = command("doctor", LOGITREE_HOME="moved", **offline)
    assert "All is well" in report
    assert str(moved) in report
    shutil.rmtree(moved)


@pytest.mark.r
def test_a_wheel_is_checked_installed_and_bundled(tmp_path, monkeypatch):
    """This is how rpy2 gets into the installation on Windows."""
    wheel = tmp_path / "tiny-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("tiny.py", "")
        archive.writestr(
            "tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1"
        )
        archive.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        archive.writestr("tiny-1.dist-info/RECORD", "")
    packages = PackageSet(
        "wheels", ("python=3.12", "pip"), tmp_path, (("tiny==1", sha256_of(wheel)),)
    )
    settings = {"LOGITREE_HOME": tmp_path / "near", "PIP_FIND_LINKS": tmp_path, "PIP_NO_INDEX": 1,
                "PIP_TARGET": tmp_path / "astray"}  # fmt: skip
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    with pytest.raises(
        lt.RuntimeSetupError, match=r"(?s)pip could not add tiny==1.*DO NOT MATCH THE HASHES"
    ):
        installer.ensure_installed(replace(packages, wheels=(("tiny==1", "0" * 64),)))
    make_bundle(tmp_path / "bundle.zip", packages)
    wheel.unlink()
    monkeypatch.setenv("LOGITREE_HOME", str(tmp_path / "far"))
    install_bundle(tmp_path / "bundle.zip", packages)
    assert subprocess.run([python_of(packages.prefix), "-I", "-c", "import tiny"]).returncode == 0
    for folder in ("near", "far"):
        shutil.rmtree(tmp_path / folder)


@pytest.mark.r
@unix_only
def test_after_an_interrupted_install_three_first_runs_at_once_all_work(tmp_path):
    home = str(tmp_path)
    code = "print(lt.nested('y ~ x', data.table_t(), engine='r').nobs)"
    # Sharing the downloads keeps this test off the network.
    installer.ensure_installed()
    (tmp_path / "downloads").symlink_to(downloads())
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
    assert set(RUNTIME.pins) <= set(REFERENCE.pins)


def as_system_r(*arguments, folder, **variables):
    """The reference installation stands in for a user's: its own Python, rpy2 and R."""
    theirs = reference_runtime()
    (their_packages,) = {
        path.resolve() for path in theirs.python.parents[1].glob("lib/python3*/site-packages")
    }
    # Whatever else logitree imports is pure Python, and is borrowed from this environment.
    search = [Path(lt.__file__).parents[1], their_packages, sysconfig.get_path("purelib")]
    environment = {"LOGITREE_R": "system", "LOGITREE_HOME": str(folder / "unused"),
                   "PYTHONPATH": os.pathsep.join(map(str, search)),
                   "PATH": theirs.environment["PATH"], "PYTHONDONTWRITEBYTECODE": "1"}  # fmt: skip
    return subprocess.run(
        [theirs.python, *arguments],
        cwd=folder,
        env=environment | variables,
        capture_output=True,
        text=True,
    )


@pytest.mark.r
@unix_only
def test_system_r_runs_on_the_users_own_python_and_r(tmp_path):
    done = as_system_r("-m", "logitree", "doctor", folder=tmp_path)
    assert "All is well" in done.stdout, done.stderr
    assert str(reference_runtime().rscript) in done.stdout
    assert not list(tmp_path.iterdir())


@pytest.fixture
def project(tmp_path):
    """A working folder whose start-up files leave a trace, and stop R from working."""
    (tmp_path / ".Rprofile").write_text("file.create('ran'); quit(status = 1)\n")
    (tmp_path / ".Renviron").write_text("FROM_PROJECT=yes\nR_DEFAULT_PACKAGES=absent\n")
    return tmp_path


@pytest.mark.r
def test_the_working_folders_start_up_files_are_ignored(project, monkeypatch):
    assert "All is well" in command("doctor", folder=project)
    monkeypatch.chdir(project)
    script = project / "script.R"
    script.write_text("cat('value:', Sys.getenv('FROM_PROJECT'))")
    for rscript in (None, reference_runtime().rscript):
        done = runtime.run_script(script, rscript)
        assert (done.stdout, done.stderr) == ("value: ", "")
    assert not (project / "ran").exists()


@pytest.mark.r
@unix_only
def test_system_r_finds_libraries_through_the_homes_renviron_and_not_the_projects(project):
    home = project / "home"
    (home / "library").mkdir(parents=True)
    (home / ".Renviron").write_text(f"R_LIBS_USER={home / 'library'}\n")
    code = """if True:
        from logitree.r.bridge.pool import call_r
        print(call_r(".libPaths").value[0], call_r("Sys.getenv", x="FROM_PROJECT").value)
    """
    done = as_system_r("-c", code, folder=project, HOME=str(home))
    assert done.stdout == f"{home / 'library'} ['']\n", done.stderr
    assert not (project / "ran").exists()


@unix_only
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
