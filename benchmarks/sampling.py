"""`sample()`: its speed beside rstanarm and nutpie, its agreement with them, and its calibration.

The peers are not among the project's dependencies. Set RSTANARM_RSCRIPT to an Rscript that has
rstanarm and lme4, and BAMBI_PYTHON to a Python that has bambi and nutpie. Times are CPU times.
"""

import os
import subprocess
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

import logitree as lt
from benchmarks.measure import duration, header, ratio, row
from benchmarks.resources import peak_memory
from tests.support import ranks

PEERS = Path(__file__).with_name("sampling_peers")
ONE_CORE = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")
REPLICATIONS = {"a tree": 300, "a cumulative model": 300, "pooling": 150}
CROSSED = {"age": 6, "education": 5, "ethnicity": 4, "state": 50}
FORMULAS = {
    "wells": "y ~ dist + arsenic + educ",
    "toenail": "y ~ treated + time + both + (1 | patient)",
    "four crossed intercepts": "y ~ male + " + " + ".join(f"(1 | {name})" for name in CROSSED),
}
# Rows and groups of a model with five categories, ten predictors and correlated intercepts.
LARGE = ((5_000, 100), (100_000, 5_000))


def peer(variable, *arguments):
    if variable not in os.environ:
        raise SystemExit(f"{variable} is not set.\n\n{__doc__}")
    command = [os.environ[variable], *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | ONE_CORE)


def from_r(name, package):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.csv")
        code = f"data({name}, package = '{package}'); write.csv({name}, commandArgs(TRUE))"
        peer("RSTANARM_RSCRIPT", "-e", code, path)
        return pd.read_csv(path)


@cache
def dataset(name):
    if name == "wells":
        return from_r("wells", "rstanarm").rename(columns={"switch": "y"})
    if name == "sleepstudy":
        return from_r("sleepstudy", "lme4")
    if name == "toenail":
        rows = from_r("toenail", "lme4")
        treated = (rows.treatment == "terbinafine").astype(int)
        y = (rows.outcome == "moderate or severe").astype(int)
        return rows.assign(y=y, treated=treated, both=treated * rows.time, patient=rows.patientID)
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({name: rng.integers(0, count, 5000) for name, count in CROSSED.items()})
    rows["male"] = rng.integers(0, 2, 5000)
    eta = 0.3 * rows.male + sum(rng.normal(0, 0.4, n)[rows[name]] for name, n in CROSSED.items())
    return rows.assign(y=(rng.random(5000) < expit(eta)).astype(int))


def sampled_by(script, name, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "data.csv"), Path(folder, "draws.csv")
        dataset(name).to_csv(source, index=False)
        variable = "RSTANARM_RSCRIPT" if script.endswith(".R") else "BAMBI_PYTHON"
        peer(variable, PEERS / script, source, target, *arguments)
        return pd.read_csv(target)


def ours(name, seed, draws=4000):
    fit = lt.bayesglm(FORMULAS[name], dataset(name), family="binomial", engine="numpy")
    return fit.sample(draws, seed=seed)


def speed(wanted):
    header(
        "Least effective draws (bulk) a CPU second, from the DataFrame",
        *("Model", "logitree", "Its time", "rstanarm", "Over it"),
        *("bambi with nutpie", "Without compiling", "Over that"),
    )
    for name, formula in FORMULAS.items():
        if not wanted(f"speed {name}"):
            continue
        ours(name, 0)
        runs = []
        for seed in range(1, 6):
            start = time.process_time()
            fit = ours(name, seed)
            seconds = time.process_time() - start
            runs.append((fit.diagnostics.ess_bulk.min() / seconds, seconds))
        rate, seconds = np.median(runs, axis=0)
        stan = sampled_by("stan.R", name, formula)
        nuts = sampled_by("nuts.py", name, formula)
        by_stan, by_nuts = (each.ess.min() / each.seconds[0] for each in (stan, nuts))
        compiled = nuts.ess.min() / (nuts.seconds[0] + nuts.compiling[0])
        cells = (f"{by_stan:,.1f}", ratio(rate, by_stan), f"{compiled:,.1f}", f"{by_nuts:,.1f}")
        row(name, f"{rate:,.0f}", duration(seconds), *cells, ratio(rate, by_nuts))


def agreement(wanted):
    header(
        "The 2.5%, 50% and 97.5% points of coefficients and scales, under the same priors",
        *("Data", "Peer", "Points", "Largest gap, in posterior sds", "In Monte Carlo errors"),
    )
    for name in ("wells", "toenail", "sleepstudy"):
        if not wanted(f"agreement {name}"):
            continue
        if name == "wells":
            fit = ours(name, 0, 20_000)
            scales = 2.5 / (2 * dataset(name)[fit.coef.index[1:]].std())
            theirs = sampled_by("stan.R", name, FORMULAS[name], *scales)
        else:
            formula = "Reaction ~ Days + (Days | Subject)"
            fit = (
                ours(name, 0, 20_000)
                if name == "toenail"
                else lt.bayesglm(formula, dataset(name)).sample(20_000, seed=0)
            )
            theirs = sampled_by("nuts.py", name, name).set_index("variable")
            theirs = theirs.loc[
                [n for n in ("intercept", "slopes", "sd", "correlation") if n in theirs.index]
            ]
        table = pd.concat([fit.tidy(), fit.scales] if len(fit.scales) else [fit.tidy()])
        points = table[["conf_low", "estimate", "conf_high"]].to_numpy()
        gaps = np.abs(points - theirs[["low", "median", "high"]].to_numpy())
        gaps /= table.std_error.to_numpy()[:, None]
        # A normal's, for each of those quantiles, from one effective draw.
        shares = np.array([0.025, 0.5, 0.975])
        unit = np.sqrt(shares * (1 - shares)) / stats.norm.pdf(stats.norm.ppf(shares))
        sizes = fit.diagnostics.ess_tail.to_numpy()[: len(table)], theirs.ess.to_numpy()
        errors = np.sqrt(1 / sizes[0] + 1 / sizes[1])[:, None] * unit
        sampler = "rstanarm" if name == "wells" else "PyMC with nutpie"
        row(name, sampler, gaps.size, f"{gaps.max():.3f}", f"{(gaps / errors).max():.1f}")


def calibration(wanted):
    header(
        "Simulation-based calibration",
        *("Model", "Replications", "Uniformity p", "90% intervals cover", "Runs that warned"),
    )
    for world in ranks.WORLDS:
        if wanted(f"calibration {world}"):
            shares, complaints = ranks.ranks(world, REPLICATIONS.get(world, 80), seed=1)
            covered = (np.abs(shares - 0.5) < 0.45).mean()
            row(world, len(shares), f"{ranks.uniformity(shares):.2f}", f"{covered:.1%}", complaints)


def large(wanted):
    header(
        "Five categories, ten predictors, and intercepts correlated across stages",
        *("Rows", "Groups", "Fit", "Sample", "Least effective draws", "Peak memory"),
    )
    for rows, groups in LARGE:
        if not wanted(f"large {rows}"):
            continue
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "result")
            _, peak = peak_memory(
                "import time\nfrom benchmarks.multilevel import RIGHT, grouped\n"
                f"rows = grouped({rows}, {groups}, stages=4)",
                "start = time.process_time()\n"
                "fit = lt.nested(f'y ~ {RIGHT} + (1 | g)', rows)\n"
                "middle = time.process_time()\n"
                "fit = fit.sample(seed=0)\n"
                "found = middle - start, time.process_time() - middle\n"
                "least = fit.diagnostics.ess_bulk.min()\n"
                f"open({str(path)!r}, 'w').write(' '.join(map(str, [*found, least])))",
            )
            fitting, sampling, least = map(float, path.read_text().split())
        times = map(duration, (fitting, sampling))
        row(f"{rows:,}", f"{groups:,}", *times, f"{least:,.0f}", f"{peak / 1e9:.2f} GB")


def run(wanted):
    for part in (speed, agreement, calibration, large):
        part(wanted)
