"""What differs on Windows and on clusters, as far as it can be shown without R."""

import _thread
import errno
import os
import re
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import psutil
import pytest

import logitree as lt
from logitree.r.bridge import environment, installer, pool, runtime, wire
from logitree.r.bridge.host import WINDOWS, has_space
from logitree.r.bridge.packages import PackageSet
from tests.support.processes import run_python, start_python


@pytest.fixture
def worker_whose_rpy2(tmp_path, monkeypatch):
    """Starts the real worker on this Python, with some code in the place of rpy2."""
    workers = []

    def start(code):
        (tmp_path / "rpy2.py").write_text(code)
        variables = environment.foreign_environment() | {"PYTHONPATH": str(tmp_path)}
        stand_in = runtime.Runtime(
            Path(sys.executable), tmp_path / "Rscript", variables, (tmp_path,)
        )
        monkeypatch.setattr(pool, "current_runtime", lambda: stand_in)
        workers.append(pool.Worker())
        return workers[-1]

    yield start
    for worker in workers:
        worker.close()


def test_a_worker_that_cannot_start_gives_the_cause_and_the_way_round(worker_whose_rpy2):
    worker = worker_whose_rpy2("raise OSError('no R.dll')")
    with pytest.raises(
        lt.RuntimeSetupError, match=r"(?s)R did not start.*LOGITREE_ENGINE=numpy.*no R\.dll"
    ):
        worker.ask({})


@pytest.mark.parametrize("size", [1, 10**6])
def test_a_request_to_a_dead_worker_is_a_worker_error(worker_whose_rpy2, size):
    worker = worker_whose_rpy2("raise SystemExit(7)")
    worker.process.wait()
    worker.ready = True
    with pytest.raises(lt.WorkerError, match="exited with code 7"):
        worker.ask({"x": np.zeros(size)})


def test_windows_name_for_a_dead_pipe_is_understood(worker_whose_rpy2, monkeypatch):
    def send(*_):
        raise OSError(errno.EINVAL, "Invalid argument")

    worker = worker_whose_rpy2("raise SystemExit(7)")
    worker.ready = True
    monkeypatch.setattr(wire, "send", send)
    with pytest.raises(lt.WorkerError, match="exited with code 7"):
        worker.ask({})


def test_ctrl_c_ends_a_call_even_where_it_cannot_end_a_read(worker_whose_rpy2, monkeypatch):
    monkeypatch.setattr(pool, "WINDOWS", True)
    worker = worker_whose_rpy2("import time; time.sleep(60)")
    threading.Timer(0.2, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        worker.ask({})
    assert "Traceback" not in str(worker._death())


def test_a_child_ends_with_its_parent():
    code = """
    import os, subprocess, sys
    child = f"from logitree.r.bridge.lifetime import *; exit_with_parent({os.getpid()}); print(os.getpid(), flush=True); time.sleep(120)"
    subprocess.run([sys.executable, "-c", child])
    """
    with start_python(code) as parent:
        assert psutil.pid_exists(int(parent.stdout.readline()))
        parent.kill()
        # The child shares the pipes, which close only when it has gone.
        assert parent.communicate(timeout=60) == ("", "")


@pytest.mark.parametrize("managed", [True, False])
def test_the_clean_environment_has_the_shell_and_the_systems_programs(managed, tmp_path):
    clean = (
        environment.managed_environment(tmp_path) if managed else environment.foreign_environment()
    )
    code = """if True:
        import os, shutil
        shell = os.environ["COMSPEC"] if os.name == "nt" else "sh"
        assert shutil.which(shell) and shutil.which("find")
    """
    done = subprocess.run([sys.executable, "-c", code], env=clean, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_user_name_with_a_space_works_on_windows_and_is_refused_by_name_elsewhere(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("LOGITREE_HOME", str(tmp_path / "user name"))
    packages = PackageSet("tiny", ("base",), tmp_path)
    if not WINDOWS:
        with pytest.raises(lt.RuntimeSetupError, match=r"contains a space.*LOGITREE_HOME"):
            installer.ensure_installed(packages)
        return
    packages.remember([f"noarch/base-1-0.conda {'0' * 64} 1"])
    monkeypatch.setattr(installer, "transfer", lambda task, pins, prefix: prefix.mkdir())
    found = runtime.managed_runtime(installer.ensure_installed(packages))
    assert packages.installed
    assert found.python.parent.samefile(packages.prefix)
    assert not has_space(found.rscript)


def test_r_is_given_a_temporary_folder_with_no_space(tmp_path, monkeypatch):
    (tmp_path / "user name").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "user name"))
    chosen = Path(environment.foreign_environment()["TMPDIR"])
    assert chosen.is_dir()
    assert not has_space(chosen)


@pytest.mark.skipif(WINDOWS, reason="A limit on the size of files stands in for full disks.")
def test_with_every_temporary_folder_full_r_is_not_blamed(tmp_path):
    code = f"""
    import pathlib, resource
    from logitree.r.bridge.runtime import managed_runtime
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
    try:
        managed_runtime(pathlib.Path({str(tmp_path)!r}))
    except lt.RuntimeSetupError as error:
        print(error)
    """
    message = run_python(code)
    assert "R needs a temporary folder that it can write to (/tmp: File too large)" in message
    assert "set TMPDIR" in message
    assert "--force" not in message


def command(*arguments, **variables):
    return subprocess.run(
        [sys.executable, "-m", "logitree", *arguments],
        env=os.environ | variables,
        capture_output=True,
        encoding="utf-8",
    )


@pytest.mark.parametrize(
    ("choice", "problem"), [("system", "there is no Rscript under R_HOME"), ("mine", "got 'mine'")]
)
def test_without_r_the_error_offers_the_numpy_engine(choice, problem, tmp_path):
    done = command("demo", "--engine", "r", LOGITREE_R=choice, R_HOME=str(tmp_path))
    assert done.returncode == 3
    assert problem in done.stderr
    assert (
        'engine="numpy", or LOGITREE_ENGINE=numpy in the environment, gives the same numbers'
        in done.stderr
    )


@pytest.mark.r
def test_the_demo_gives_the_same_numbers_in_both_engines():
    in_r, in_numpy = (command("demo", "--engine", engine).stdout for engine in ("r", "numpy"))
    numbers = re.findall(r"-?\d+\.\d\d+", in_r)
    assert len(numbers) > 30
    assert numbers == re.findall(r"-?\d+\.\d\d+", in_numpy)


def test_the_demo_needs_no_r_and_no_network_with_the_numpy_engine(tmp_path):
    done = command("demo", "--engine", "numpy", LOGITREE_R="managed", LOGITREE_HOME=str(tmp_path))
    assert (done.returncode, done.stderr) == (0, "")
    assert "Stage 2: parttime vs fulltime" in done.stdout
    assert not list(tmp_path.iterdir())


def test_setup_refuses_options_that_it_would_ignore(tmp_path):
    both = command(
        "setup", "--force", "--make-bundle", tmp_path / "r.zip", LOGITREE_HOME=str(tmp_path)
    )
    assert "Choose one of --force and --make-bundle" in both.stderr
    assert "unset LOGITREE_R first" in command("setup", "--force", LOGITREE_R="system").stderr


def test_importing_loads_nothing_that_only_installing_or_other_frames_need():
    code = """
    import sys
    print(sorted({"filelock", "joblib", "narwhals", "platformdirs", "rattler", "tqdm"} & set(sys.modules)))
    """
    assert run_python(code) == "[]\n"


def test_a_test_that_reaches_r_without_the_mark_is_found_out(tmp_path):
    (tmp_path / "test_some.py").write_text(
        "import contextlib, pytest, logitree as lt\n"
        "def test_plain(): pass\n"
        "def test_fixture(r): pass\n"
        "@pytest.mark.parametrize('engine', ['r', 'numpy'])\n"
        "def test_engine(engine): assert engine == 'numpy'\n"
        "def test_unmarked():\n"
        "    with contextlib.suppress(Exception): lt.r_dataset('cars')\n"
    )
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "tests.support.without_r", "--without-r", tmp_path],
        capture_output=True,
        text=True,
    )
    assert "1 failed, 2 passed, 2 deselected" in done.stdout
    assert "This test reaches R" in done.stdout
