"""The process boundary: threads, forks, signals, crashes and the user's own R settings."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import logitree as lt
from logitree.r.bridge.host import WINDOWS
from logitree.r.bridge.pool import call_r, pool
from tests.support import data
from tests.support.processes import run_python, start_python

unix_only = pytest.mark.skipif(WINDOWS, reason="Windows has no fork, and cannot send SIGINT.")

# Deadlines only keep a broken run from hanging; speed is measured in benchmarks/.
LONG_FIT = """
import numpy as np, pandas as pd
rng = np.random.default_rng(0)
big = pd.DataFrame(rng.normal(size=(20_000, 600))).add_prefix("x").assign(y=rng.integers(0, 40, 20_000))
lt.nested("y ~ x0 + x1", big)
print("fitting", flush=True)
"""


def coefficients(seed=0, engine="r"):
    fit = lt.nested("o ~ poly(x, 2) + g", data.toy(80, seed), engine=engine)
    return np.concatenate([fit.coef, fit.se])


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_200_fits_from_8_threads_equal_the_serial_ones(engine):
    serial = [coefficients(seed, engine) for seed in range(200)]
    with ThreadPoolExecutor(8) as threads:
        threaded = list(threads.map(coefficients, range(200), [engine] * 200))
    np.testing.assert_array_equal(threaded, serial)


def test_importing_starts_and_writes_nothing(tmp_path):
    code = """
    import psutil, sys, threading
    assert not psutil.Process().children() and threading.active_count() == 1
    assert not {"rpy2", "rattler"} & set(sys.modules)
    """
    run_python(code, LOGITREE_HOME=str(tmp_path))
    assert not list(tmp_path.iterdir())


@pytest.mark.r
def test_a_killed_worker_fails_that_call_alone():
    expected = coefficients()
    busy = pool.idle[-1].process
    threading.Timer(0.2, busy.kill).start()
    with pytest.raises(
        lt.WorkerError, match=r"(killed by signal 9|exited with code 1).*next call starts a new one"
    ):
        call_r("Sys.sleep", time=60)
    np.testing.assert_array_equal(coefficients(), expected)
    idle = pool.idle[-1].process
    idle.kill()
    idle.wait()
    np.testing.assert_array_equal(coefficients(), expected)


@unix_only
def test_ctrl_c_ends_a_long_fit_and_the_next_one_works(engine):
    code = f"""
try:
    lt.nested("y ~ .", big, engine={engine!r})
except KeyboardInterrupt:
    import threading
    print("interrupted", sum(not t.daemon for t in threading.enumerate()), lt.nested("y ~ x", data.table_t()).nobs)
"""
    with start_python(LONG_FIT + code) as child:
        assert child.stdout.readline() == "fitting\n"
        time.sleep(0.7)
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=60)[0] == "interrupted 1 40\n"


@pytest.mark.r
def test_no_worker_outlives_a_killed_parent():
    with start_python(LONG_FIT + "lt.nested('y ~ .', big)") as child:
        assert child.stdout.readline() == "fitting\n"
        time.sleep(1)
        workers = psutil.Process(child.pid).children(recursive=True)
        child.kill()
    assert workers
    wait_until(lambda: all(map(is_gone, workers)))


@pytest.mark.r
@unix_only
def test_a_forked_child_gets_workers_of_its_own():
    code = """
    import multiprocessing, warnings
    warnings.simplefilter("ignore", DeprecationWarning)
    def slope(seed):
        return lt.nested("o ~ x", data.toy(seed=seed)).coef.iloc[1]
    before = list(map(slope, range(4)))
    with multiprocessing.get_context("fork").Pool(2) as forks:
        assert forks.map(slope, range(4)) == before
    assert list(map(slope, range(4))) == before
    """
    assert run_python(code) == ""


@pytest.mark.r
def test_the_users_r_settings_and_locale_do_not_leak_in_or_out(tmp_path):
    profile = tmp_path / ".Rprofile"
    profile.write_text(
        'options(contrasts = c("contr.sum", "contr.poly"), warn = 2, OutDec = ","); quit()'
    )
    code = """
    import locale, os, signal
    def state():
        return dict(os.environ), locale.setlocale(locale.LC_ALL), signal.getsignal(signal.SIGINT)
    before = state()
    rows = data.toy().rename(columns={"x": "gr\\xf6\\xdfe"}).replace({"g": {"r": "\\xe9"}})
    fit = lt.nested("o ~ I(gr\\xf6\\xdfe * 0.5) + factor(g)", rows)
    assert state() == before
    print(ascii(fit.coef["mid vs high"].index.tolist()))
    """
    settings = {"R_PROFILE_USER": str(profile), "R_HOME": str(tmp_path), "R_LIBS": str(tmp_path),
                "R_DEFAULT_PACKAGES": "NULL", "LC_ALL": "C", "LANG": "xx_YY"}  # fmt: skip
    names = ["(Intercept)", "I(größe * 0.5)", "factor(g)q", "factor(g)é"]
    assert run_python(code, **settings) == ascii(names) + "\n"


@pytest.mark.r
def test_r_starts_whatever_is_wrong_with_the_temporary_folder(tmp_path):
    (tmp_path / "with space").mkdir()
    for folder in ("with space", "absent"):
        code = "print(lt.verify(lt.nested('o ~ x', data.toy(), engine='r')).ok)"
        assert run_python(code, TMPDIR=str(tmp_path / folder)) == "True\n"


@pytest.mark.r
def test_arrays_cross_unchanged():
    matrix = np.arange(12.0).reshape(3, 4) / 7
    np.testing.assert_array_equal(call_r("t", x=matrix).value, matrix.T)
    assert call_r("identity", x=np.empty((0, 2))).value.shape == (0, 2)
    assert call_r("Sys.getpid").value[0] != os.getpid()
