"""Timing, and tables of results."""

import statistics
import time

# Repeat a call for about this long, and take the median.
BUDGET_SECONDS = 2.0
R_TIMER = """
timed <- function(run) {
  times <- double()
  while (sum(times) < %f && length(times) < 200) {
    start <- Sys.time()
    run()
    times <- c(times, as.double(Sys.time() - start, units = "secs"))
  }
  median(if (length(times) > 1) times[-1] else times)
}
"""


def seconds(call):
    """The median time of `call`, leaving out the first run unless it is the only one."""
    times = []
    while sum(times) < BUDGET_SECONDS and len(times) < 200:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:] or times)


def r_seconds(r, code, setup="", **inputs):
    """The same, for R code in a stock Rscript that already holds the data and its packages."""
    return r(f"{R_TIMER % BUDGET_SECONDS}\n{setup}\ntimed(function() {{ {code} }})", **inputs)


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
