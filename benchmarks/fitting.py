"""From a DataFrame to a fit with standard errors: both engines, and every peer in turn."""

import subprocess
import tempfile

import pandas as pd
import statsmodels.api as sm
from sklearn.linear_model import LogisticRegression

import logitree as lt
from benchmarks.measure import ALL_CORES, duration, header, r_seconds, ratio, row, seconds
from benchmarks.shapes import SHAPES
from tests.support.stock_r import StockR, reference_runtime

R_LOOP = """
order <- names(sort(-table(d$y)))
for (k in seq_len(length(order) - 1)) {
  rows <- d[d$y %in% order[k:length(order)], ]
  rows$y <- rows$y == order[k]
  vcov(arm::bayesglm(y ~ ., binomial, rows))
}
"""
# Left out where one run would take many minutes, or more memory than there is.
TOO_SLOW = {
    "rpy2 loop": ("tall",),
    "multinom": ("medium", "tall", "wide", "30 categories", "500 levels"),
    "VGAM": ("tall", "wide", "30 categories", "500 levels"),
    "MNLogit": ("tall", "500 levels"),
}


def rpy2_loop(frame):
    runtime = reference_runtime()
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        frame.to_csv(file.name, index=False)
        command = [runtime.python, "-m", "benchmarks.rpy2_loop", file.name]
        done = subprocess.run(
            command, env=runtime.environment | ALL_CORES, capture_output=True, check=True
        )
    return float(done.stdout.split()[-1])


def dummies(frame):
    return pd.get_dummies(frame.drop(columns="y"), drop_first=True, dtype=float)


def mnlogit(frame):
    return sm.MNLogit(frame.y.cat.codes, sm.add_constant(dummies(frame))).fit(disp=False).bse


def in_r(code):
    def peer(frame):
        with StockR(ALL_CORES) as r:
            r("for (package in c('arm', 'nnet', 'VGAM')) loadNamespace(package)")
            return r_seconds(r, code, d=frame)

    return peer


PEERS = {
    "R loop": in_r(R_LOOP),
    "rpy2 loop": rpy2_loop,
    "multinom": in_r("vcov(nnet::multinom(y ~ ., d, Hess = TRUE, trace = FALSE, maxit = 1000))"),
    "VGAM": in_r("VGAM::vcovvlm(VGAM::vglm(ordered(y) ~ ., VGAM::sratio(), d))"),
    "MNLogit": lambda frame: seconds(lambda: mnlogit(frame)),
    "scikit-learn": lambda frame: seconds(
        lambda: LogisticRegression().fit(dummies(frame), frame.y)
    ),
}


def ours(frame, engine):
    return seconds(lambda: lt.nested("y ~ .", frame, engine=engine).se)


def run(wanted):
    lt.nested("y ~ .", SHAPES["small: 10,000 x 10"]())  # Starts the workers.
    results = {}
    for name in filter(wanted, SHAPES):
        frame = SHAPES[name]()
        times = {engine: ours(frame, engine) for engine in ("numpy", "r")}
        for peer, measure in PEERS.items():
            times[peer] = None if name.startswith(TOO_SLOW.get(peer, ())) else measure(frame)
        results[name] = times
    for engine, title in (("numpy", "NumPy"), ("r", "R")):
        header(f"The {title} engine: its time, and each peer's over it", "Shape", "Time", *PEERS)
        for name, times in results.items():
            row(name, duration(times[engine]), *(ratio(times[p], times[engine]) for p in PEERS))
