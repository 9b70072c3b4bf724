"""Timing, and tables of results."""

import os
import time

ALL_CORES = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(os.cpu_count()))
# Repeat a call for about this long, and at least twice unless one run is very slow.
BUDGET_SECONDS, VERY_SLOW_SECONDS = 2.0, 20.0
R_TIMER = f"""
timed <- function(run) {{
  times <- double()
  while (sum(times) < (if (length(times) < 2) {VERY_SLOW_SECONDS} else {BUDGET_SECONDS})) {{
    start <- Sys.time()
    run()
    times <- c(times, as.double(Sys.time() - start, units = "secs"))
  }}
  min(times)
}}
"""


def seconds(call):
    """The fastest run of `call`: the one least disturbed by whatever else the machine does."""
    times = []
    while sum(times) < (VERY_SLOW_SECONDS if len(times) < 2 else BUDGET_SECONDS):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def r_seconds(r, code, setup="", **inputs):
    """The same, for R code in a stock Rscript that already holds the data and its packages."""
    return r(f"{R_TIMER}\n{setup}\ntimed(function() {{ {code} }})", **inputs)


def duration(value):
    return f"{value * 1e3:.3g} ms" if value < 1 else f"{value:.3g} s"


def ratio(theirs, ours):
    value = None if theirs is None or ours is None else theirs / ours
    return "-" if value is None else f"{value:,.0f}x" if value >= 20 else f"{value:.1f}x"


def header(title, *columns):
    print(f"\n{title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
