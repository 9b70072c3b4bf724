"""How many threads a fit takes where threadpoolctl sees no BLAS, as with Apple's Accelerate."""

import _thread
import os
import threading

import joblib
import pytest
from threadpoolctl import ThreadpoolController

from logitree import parallel


@pytest.fixture
def unseen_blas(monkeypatch):
    monkeypatch.setattr(parallel, "_blas", lambda: ThreadpoolController().select(user_api="none"))
    monkeypatch.setattr(os, "cpu_count", lambda: 6)
    for name in parallel._THREAD_VARIABLES:
        monkeypatch.delenv(name, raising=False)


@pytest.mark.usefixtures("unseen_blas")
@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, 6),
        ({"OMP_NUM_THREADS": "1"}, 1),
        ({"OMP_NUM_THREADS": "3,1"}, 3),
        ({"OMP_NUM_THREADS": "4", "VECLIB_MAXIMUM_THREADS": "2"}, 2),
        ({"LOKY_MAX_CPU_COUNT": "2"}, 2),
        ({"OPENBLAS_NUM_THREADS": "64"}, 6),
        ({"OMP_NUM_THREADS": "many", "MKL_NUM_THREADS": "0"}, 6),
    ],
)
def test_the_thread_variables_are_honoured(variables, expected, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    # No task ends until that many run at once.
    together = threading.Barrier(expected, timeout=60)

    def task(_):
        together.wait()
        return threading.get_ident()

    assert len(set(parallel.thread_map(task, range(12), threaded=True))) == expected


def test_joblibs_limit_reaches_its_workers():
    def allowed(_):
        parallel._blas = lambda: ThreadpoolController().select(user_api="none")
        with parallel.single_threaded_blas:
            return parallel.single_threaded_blas.allowed

    with joblib.parallel_config("loky", inner_max_num_threads=1):
        assert parallel.process_map(allowed, range(2), 2, "Counting") == [1, 1]
    joblib.externals.loky.get_reusable_executor().shutdown()


@pytest.mark.usefixtures("unseen_blas")
def test_ctrl_c_stops_tasks_that_are_blocked():
    released = threading.Event()

    def task(_):
        with parallel.stoppable(released.set):
            assert released.wait(60)

    # Like Ctrl-C on Windows, this raises a flag and wakes no thread.
    threading.Timer(0.2, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        parallel.thread_map(task, range(2), threaded=True)
    assert released.is_set()
