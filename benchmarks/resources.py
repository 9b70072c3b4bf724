"""Cold starts, Ctrl-C, growth with the rows, and peak memory with the workers counted."""

import compileall
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

import logitree as lt
from benchmarks.measure import duration, header, ratio, row, seconds
from benchmarks.shapes import numeric
from tests.support.stock_r import reference_runtime

PRELUDE = "import logitree as lt, gc\nfrom benchmarks.shapes import numeric\n"


def start(code):
    command = [sys.executable, "-W", "ignore", "-c", PRELUDE + code]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def resident(process):
    return sum(each.memory_info().rss for each in [process, *process.children(recursive=True)])


def peak_memory(setup, call):
    """Bytes resident in a new process and its workers: just before `call`, and at the peak."""
    code = f"{setup}\ngc.collect(); print(flush=True); input()\n{call}\nprint(flush=True)"
    with start(code) as child:
        child.stdout.readline()
        process = psutil.Process(child.pid)
        before = peak = resident(process)
        print(file=child.stdin, flush=True)
        while child.poll() is None:
            with suppress(psutil.Error):  # A process may end while it is being measured.
                peak = max(peak, resident(process))
            time.sleep(0.002)
    return before, peak


def interrupt_delay(engine):
    code = f"""
big = numeric(30_000, 600, categories=30)
lt.nested("y ~ x0 + x1", big); print(flush=True)
try:
    lt.nested("y ~ .", big, engine={engine!r})
except KeyboardInterrupt:
    print(flush=True)
"""
    with start(code) as child:
        child.stdout.readline()
        time.sleep(3)
        child.send_signal(signal.SIGINT)
        sent = time.perf_counter()
        child.stdout.readline()
        delay = time.perf_counter() - sent
        child.communicate()
    return delay


def cold_starts():
    """Runs take turns, so that a change in the machine's load favours none of them."""
    compileall.compile_dir(Path(lt.__file__).parent, quiet=1)  # As installing it does.
    runtime = reference_runtime()
    script = "invisible(arm::bayesglm(am ~ wt, binomial, mtcars))"
    commands = {
        engine: [
            sys.executable,
            "-c",
            f"{PRELUDE}lt.nested('y ~ .', numeric(500, 5), engine={engine!r})",
        ]
        for engine in ("numpy", "r")
    }
    commands["imports"] = [sys.executable, "-c", "import pandas, scipy.linalg"]
    commands["Rscript"] = [runtime.rscript, "-e", script]
    best = dict.fromkeys(commands, float("inf"))
    for name, command in [*commands.items()] * 12:
        began = time.perf_counter()
        subprocess.run(command, env=runtime.environment if name == "Rscript" else None, check=True)
        best[name] = min(best[name], time.perf_counter() - began)
    columns = (
        "Engine",
        "Time",
        "Rscript with arm, over it",
        "Beyond pandas and scipy.linalg",
    )
    header("A new process and one small fit", *columns)
    for engine in ("numpy", "r"):
        ours = best[engine]
        row(engine, duration(ours), ratio(best["Rscript"], ours), duration(ours - best["imports"]))


def run(wanted):
    if wanted("cold start"):
        cold_starts()
    if wanted("interrupt"):
        header("From Ctrl-C to the prompt, in a long fit", "Engine", "Time")
        for engine in ("numpy", "r"):
            row(engine, duration(interrupt_delay(engine)))
    if wanted("growth"):
        header("Ten times the rows, NumPy engine, 20 columns", "Rows", "Time", "Over the last")
        last = None
        for rows in (20_000, 200_000, 2_000_000):
            frame = numeric(rows, 20)
            own = seconds(lambda frame=frame: lt.nested("y ~ .", frame, engine="numpy").se)
            row(f"{rows:,}", duration(own), ratio(own, last))
            last = own
    if wanted("memory"):
        header("Peak memory beyond the DataFrame", "Shape", "Engine", "MB", "Dense design matrices")
        cases = [
            (2_000_000, 20, (), "numpy"),
            (200_000, 20, (), "r"),
            (200_000, 5, (500,), "numpy"),
        ]
        for rows, columns, levels, engine in cases:
            setup = f"frame = numeric({rows}, {columns}, levels={levels})"
            before, peak = peak_memory(setup, f"lt.nested('y ~ .', frame, engine={engine!r}).se")
            growth = peak - before
            width = 1 + columns + sum(levels)
            row(
                f"{rows:,} x {width - 1}",
                engine,
                f"{growth / 1e6:,.0f}",
                f"{growth / (8 * rows * width):.2f}",
            )
