"""Threads inside one fit and processes across many, with progress and with Ctrl-C."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from logitree.errors import SpecError

Item = TypeVar("Item")
Result = TypeVar("Result")

_SECONDS_BEFORE_PROGRESS = 2.0
# Users and schedulers set these, and joblib sets them in its workers.
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
)


class _Batch:
    """The tasks of one `thread_map`, and the ways to stop those that are running."""

    def __init__(self) -> None:
        self.cancelled = False
        self.stoppers: set[Callable[[], None]] = set()

    def cancel(self) -> None:
        self.cancelled = True
        for stop in list(self.stoppers):
            stop()


class _ThreadState(threading.local):
    """What each thread knows about the work that it is part of."""

    batch: _Batch | None = None
    # Only the outermost piece of work shows a bar.
    showing = False


_state = _ThreadState()


def check_cancelled() -> None:
    """In a helper thread, give up if the caller has been interrupted."""
    if _state.batch and _state.batch.cancelled:
        raise KeyboardInterrupt


@contextmanager
def stoppable(stop: Callable[[], None]) -> Iterator[None]:
    """Have `stop` called if the caller is interrupted while this thread is blocked."""
    stoppers = _state.batch.stoppers if _state.batch else set()
    stoppers.add(stop)
    try:
        check_cancelled()
        yield
    finally:
        stoppers.discard(stop)


def result_of(future: Future[Result]) -> Result:
    """Wait for another thread in short spells: on Windows, Ctrl-C cannot end an endless wait."""
    while not future.done():
        wait([future], timeout=0.1)
    return future.result()


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def _allowed_threads(limits: list[int]) -> int:
    """BLAS's `limits` or, as threadpoolctl cannot see Accelerate, the environment's."""
    if limits:
        return min(limits)
    for name in _THREAD_VARIABLES:
        # OpenMP allows a list, whose first entry is for the outermost level.
        value = os.environ.get(name, "").partition(",")[0].strip()
        if value.isdecimal() and int(value) > 0:
            limits.append(int(value))
    return min([*limits, os.cpu_count() or 1])


class _BlasLimit:
    """Holds BLAS to one thread for as long as any fit is running.

    Our products are too small for BLAS's own threads to pay, and a fixed
    thread count keeps results identical however many fits run at once.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock = threading.Lock()
        self.users = 0

    def __enter__(self) -> None:
        with self.lock:
            if not self.users:
                counts = [(library, library.num_threads) for library in _blas().lib_controllers]
                self.allowed = _allowed_threads([count for _, count in counts])
                self.lowered = [(library, count) for library, count in counts if count != 1]
                for library, _ in self.lowered:
                    library.set_num_threads(1)
            self.users += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                for library, count in self.lowered:
                    library.set_num_threads(count)


single_threaded_blas = _BlasLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=single_threaded_blas.reset)


def _has_audience() -> bool:
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


class Progress:
    """A bar that appears only when work is slow, and only on a terminal or in a notebook."""

    def __init__(self, label: str | None, total: int | None) -> None:
        self.label = label
        self.total = total
        self.done = 0
        self.finished = threading.Event()
        self.painter: threading.Thread | None = None

    def __enter__(self) -> Progress:
        if self.label and _state.batch is None and not _state.showing and _has_audience():
            _state.showing = True
            self.painter = threading.Thread(target=self._paint, daemon=True)
            self.painter.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.finished.set()
        if self.painter:
            _state.showing = False
            self.painter.join()

    def _paint(self) -> None:
        if self.finished.wait(_SECONDS_BEFORE_PROGRESS):
            return
        from tqdm.auto import tqdm

        with tqdm(desc=self.label, total=self.total, leave=False) as bar:
            while not self.finished.wait(0.2):
                bar.n = self.done
                bar.refresh()


def thread_map(
    task: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    threaded: bool,
    label: str | None = None,
) -> list[Result]:
    """Apply `task` to each item, in order, on as many threads as BLAS was allowed.

    Following BLAS's limit means that `OMP_NUM_THREADS`, threadpoolctl and joblib
    all limit us too. A map inside another map's thread runs in that thread.
    """
    with single_threaded_blas, Progress(label, len(items)) as progress:

        def run(item: Item) -> Result:
            check_cancelled()
            result = task(item)
            progress.done += 1
            return result

        threads = min(len(items), single_threaded_blas.allowed)
        if not threaded or threads < 2 or _state.batch is not None:
            return [run(item) for item in items]
        batch = _Batch()
        with ThreadPoolExecutor(
            threads, initializer=setattr, initargs=(_state, "batch", batch)
        ) as pool:
            try:
                return [result_of(future) for future in [pool.submit(run, item) for item in items]]
            except BaseException:
                batch.cancel()
                raise


def process_map(
    task: Callable[[Item], Result],
    items: Sequence[Item],
    n_jobs: int | None,
    label: str,
    *,
    threaded: bool = False,
) -> list[Result]:
    """Apply `task` to each item through joblib, whose backend may be a whole cluster.

    With one job, the work stays in this process, on its own threads if `threaded`.
    """
    import joblib

    if n_jobs is not None and (not isinstance(n_jobs, int) or n_jobs == 0):
        raise SpecError(
            f"n_jobs must be a whole number other than 0, such as 2 or -1; got {n_jobs!r}."
        )
    with Progress(label, None) as waiting:
        runner = joblib.Parallel(n_jobs)
        if joblib.effective_n_jobs(runner.n_jobs) > 1:
            return list(runner(joblib.delayed(task)(item) for item in items))
        waiting.finished.set()
    return thread_map(task, items, threaded=threaded, label=label)
