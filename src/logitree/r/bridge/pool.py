"""Calls into R, through worker processes that start on demand and stay alive."""

from __future__ import annotations

import atexit
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from io import BufferedIOBase
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from logitree.arrays import Floats
from logitree.errors import RError, WorkerError
from logitree.parallel import check_cancelled, result_of, stoppable
from logitree.r.bridge import wire
from logitree.r.bridge.host import NEW_PROCESS_GROUP, WINDOWS, is_dead_pipe
from logitree.r.bridge.runtime import current_runtime, start_failure

# Each worker holds about 250 MB once arm is loaded.
_MOST_WORKERS = min(os.cpu_count() or 1, 8)
_WORKER_SETTINGS = {
    # R would otherwise spend about half of a large fit collecting garbage and
    # handing memory back to the system, only to ask for it again.
    "R_GC_MEM_GROW": "3",
    "R_VSIZE": "128M",
    "R_NSIZE": "3M",
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    # The default packages that nothing here uses are left out; rpy2 needs at least one.
    "R_DEFAULT_PACKAGES": "methods,utils,stats",
}


class Reply(NamedTuple):
    """R's numbers arrive as arrays of doubles, and its text as lists of strings."""

    value: Any
    warnings: list[str]


def scripts_folder() -> Path:
    package = Path(__file__).parents[2]
    # A wheel carries the scripts inside the package; a checkout keeps them at its top.
    return (
        package / "r_scripts"
        if (package / "r_scripts").is_dir()
        else package.parents[1] / "r_scripts"
    )


def _export(array: Any) -> tuple[list[int], memoryview]:
    values = np.asarray(array, dtype=np.float64)
    return list(values.shape), values.ravel(order="F").data


def _allocate(shape: list[int]) -> tuple[Floats, memoryview]:
    array = np.empty(shape, order="F")
    return array, array.ravel(order="F").view(np.uint8).data


class Worker:
    """One process that runs R, and the pipes to it."""

    def __init__(self) -> None:
        runtime = current_runtime()
        script = Path(__file__).with_name("worker.py")
        arguments = [str(os.getpid()), str(scripts_folder()), *map(str, runtime.dll_folders)]
        self.log = tempfile.TemporaryFile(dir=runtime.environment["TMPDIR"])  # noqa: SIM115 (closed with the worker)
        self.ready = False
        try:
            self.process = subprocess.Popen(
                [runtime.python, "-P", script, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self.log,
                env=runtime.environment | _WORKER_SETTINGS,
                # Windows could not remove or rename the user's folder with a worker in it.
                cwd=runtime.rscript.parent,
                # Ctrl-C at a prompt must not reach an idle worker.
                start_new_session=True,
                creationflags=NEW_PROCESS_GROUP,
            )
        except OSError as error:
            self.log.close()
            raise start_failure(str(error)) from error
        self.requests = cast(BufferedIOBase, self.process.stdin)
        self.replies = cast(BufferedIOBase, self.process.stdout)
        if sys.platform == "linux":
            import fcntl

            with suppress(OSError):  # A wider pipe only makes large calls faster.
                fcntl.fcntl(self.requests, fcntl.F_SETPIPE_SZ, 2**20)

    def ask(self, request: dict[str, Any]) -> Any:
        with stoppable(self.process.kill):
            if not WINDOWS:
                return self._exchange(request)
            # There Ctrl-C cannot end a read from a pipe, so another thread does the reading.
            with ThreadPoolExecutor(1) as reader:
                try:
                    return result_of(reader.submit(self._exchange, request))
                except BaseException:
                    self.process.kill()
                    raise

    def _exchange(self, request: dict[str, Any]) -> Any:
        try:
            self.ready = self.ready or wire.receive(self.replies, _allocate) == "ready"
            wire.send(self.requests, request, _export)
            return wire.receive(self.replies, _allocate)
        except (EOFError, OSError) as error:
            if isinstance(error, OSError) and not is_dead_pipe(error):
                raise
            raise self._death() from None

    def _death(self) -> Exception:
        code = self.process.wait()
        self.log.seek(0)
        said = self.log.read()[-1500:].decode(errors="replace").strip()
        how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
        if not self.ready:
            return start_failure(f"its process {how}.\n{said}".strip())
        return WorkerError(
            f"The R worker {how} during this call, perhaps for lack of memory. "
            f"Nothing was changed, and the next call starts a new one.\n{said}".strip()
        )

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        for stream in (self.requests, self.replies, self.log):
            with suppress(OSError):  # Closing sends what is left of a request, to a dead pipe.
                stream.close()


class _Pool:
    """The idle workers, and the limit on how many may be busy."""

    def __init__(self) -> None:
        self.idle: list[Worker] = []
        self.inherited: list[Worker] = []
        self.slots = threading.Semaphore(_MOST_WORKERS)

    def after_fork(self) -> None:
        """The parent's workers are not ours to use, nor to close."""
        self.inherited += self.idle
        self.idle = []
        self.slots = threading.Semaphore(_MOST_WORKERS)

    @contextmanager
    def lease(self) -> Iterator[Worker]:
        while not self.slots.acquire(timeout=0.1):
            check_cancelled()
        try:
            worker = self._living_worker()
            try:
                yield worker
            except BaseException:
                # After Ctrl-C or a crash, half a message may be left on the wire.
                worker.close()
                raise
            self.idle.append(worker)
        finally:
            self.slots.release()

    def _living_worker(self) -> Worker:
        with suppress(IndexError):
            while (worker := self.idle.pop()).process.poll() is not None:
                worker.close()
            return worker
        return Worker()

    def shutdown(self) -> None:
        while self.idle:
            self.idle.pop().close()


pool = _Pool()
atexit.register(pool.shutdown)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.after_fork)


def call_r(function: str, /, **arguments: Any) -> Reply:
    """Call a function of `r_scripts`. Arguments are JSON values and NumPy arrays."""
    with pool.lease() as worker:
        reply = worker.ask({"function": function, "arguments": arguments})
    if reply["error"]:
        raise RError(reply["error"][0])
    return Reply(reply["value"], reply["warnings"])
