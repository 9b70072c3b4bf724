"""Sample with nutpie, and write each quantity's summary and the CPU time as CSV.

The arguments are the data's file, the result's file, and a formula for bambi or the name of a
model below, which has logitree's priors. It runs in the peers' own environment.
"""

import sys
import time

import arviz
import bambi
import numpy as np
import nutpie
import pandas as pd
import pymc


def rayleigh(name, **shape):
    return pymc.Weibull(name, 2, 2.5 * np.sqrt(2), **shape)


def linear_predictor(x, unit=1.0):
    spread = np.where(x.nunique() == 2, x.max() - x.min(), 2 * x.std())
    slopes = pymc.Cauchy("slopes", 0, 2.5 * unit / spread, shape=len(spread))
    at_means = pymc.Cauchy("at_means", 0, 10 * unit)
    intercept = pymc.Deterministic("intercept", at_means - x.mean().to_numpy() @ slopes)
    return intercept + x.to_numpy() @ slopes


def toenail(data):
    codes, patients = pd.factorize(data.patient)
    effects = rayleigh("sd") * pymc.Normal("_normals", shape=len(patients))
    eta = linear_predictor(data[["treated", "time", "both"]]) + effects[codes]
    pymc.Bernoulli("_y", logit_p=eta, observed=data.y)


def sleepstudy(data):
    codes, subjects = pd.factorize(data.Subject)
    sds = rayleigh("_sds", shape=2) * data.Reaction.std(ddof=0)
    correlation = 2 * pymc.Beta("_half", 1.5, 1.5) - 1
    normals = pymc.Normal("_normals", shape=(2, len(subjects)))
    second = correlation * normals[0] + (1 - correlation**2) ** 0.5 * normals[1]
    days = ((data.Days - data.Days.mean()) / (2 * data.Days.std())).to_numpy()
    eta = linear_predictor(data[["Days"]], 2 * data.Reaction.std())
    eta += sds[0] * normals[0][codes] + sds[1] * second[codes] * days
    noise = pymc.math.exp(pymc.Flat("_log_sd", initval=3.0))
    pymc.Normal("_y", eta, noise, observed=data.Reaction)
    # In the columns' own units, the slope's effect is b and the intercept's is a.
    b = sds[1] / (2 * data.Days.std())
    shift = -data.Days.mean() * b
    a = (sds[0] ** 2 + shift**2 + 2 * correlation * sds[0] * shift) ** 0.5
    pymc.Deterministic("sd", pymc.math.stack([a, b]))
    pymc.Deterministic("correlation", (correlation * sds[0] + shift) / a)


def main(source, target, formula):
    data = pd.read_csv(source)
    start = time.process_time()
    if "~" in formula:
        built = bambi.Model(formula, data, family="bernoulli")
        built.build()
        model = built.backend.model
    else:
        with pymc.Model() as model:
            {"toenail": toenail, "sleepstudy": sleepstudy}[formula](data)
    compiled = nutpie.compile_pymc_model(model)
    compiling = time.process_time() - start
    draws = 1000 if "~" in formula else 5000
    trace = nutpie.sample(compiled, draws=draws, chains=2, cores=1, seed=1, progress_bar=False)
    seconds = time.process_time() - start - compiling
    lines = []
    for name, values in trace.posterior.items():
        if name.startswith("_") or name.endswith(("_", "_offset")) or name == "at_means":
            continue
        for each in values.to_numpy().reshape(2, draws, -1).transpose(2, 0, 1):
            lines.append((name, arviz.ess(each), *np.quantile(each, [0.025, 0.5, 0.975])))
    table = pd.DataFrame(lines, columns=["variable", "ess", "low", "median", "high"])
    table.assign(seconds=seconds, compiling=compiling).to_csv(target, index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
