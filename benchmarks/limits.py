"""Each limit, tried at its value and just past it, in a process with capped memory and time.

A case takes a limit's value and a small `excess`, 0 or 1, and returns the call to time. Whatever
it does before that, such as making the data, is not timed.
"""

import math
import os
import subprocess
import sys
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd

import logitree as lt
from benchmarks.measure import duration, header, row
from logitree import limits

MEMORY_BYTES = 8 * 2**30
CPU_SECONDS = 300
glm = partial(lt.bayesglm, family="binomial", engine="numpy")
nested = partial(lt.nested, engine="numpy")


def table(rows, columns=1, categories=2):
    """Every category occurs, and the outcome depends a little on the columns."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, columns))
    slopes = rng.normal(0, columns**-0.5, (columns, categories))
    y = (x @ slopes + rng.gumbel(size=(rows, categories))).argmax(axis=1)
    y[:categories] = np.arange(categories)
    outcome = y if categories == 2 else pd.Categorical(y, ordered=True)
    return pd.DataFrame(x).add_prefix("x").assign(y=outcome)


def with_groups(data, **counts):
    """Each level of each grouping has an equal share of the rows, at random."""
    rng = np.random.default_rng(1)
    return data.assign(**{name: rng.permutation(len(data)) % n for name, n in counts.items()})


def terms(count, between=" + "):
    return between.join(f"x{column}" for column in range(count))


def formula(text, data=None):
    return partial(glm, f"y ~ {text}", table(400) if data is None else data)


def joint(fitting, *, categories, stages=None, **options):
    """A case of so many coefficients, with three rows for each."""

    def case(limit, excess):
        columns = limit // (stages or categories - 1) - 1 + excess
        data = table(3 * limit if stages is None else limit, columns, categories)
        extra = {name: make(data) if callable(make) else make for name, make in options.items()}
        return lambda: fitting("y ~ .", data, **extra).se

    return case


def a_belief(data):
    return [lt.Belief(dict.fromkeys(data.columns[:-1], 0.0), {0: 0.02}, sd=0.01)]


def dense_columns(limit, excess):
    """With fewer rows for each, the outcome would be separated."""
    return formula(".", table(3 * limit, limit - 1 + excess))


def dummies(limit, excess):
    data = with_groups(table(4 * limit), g=limit + excess)
    return formula("factor(g)", data)


def imputed_columns(limit, excess):
    data = table(100, limit - 2 + excess)
    data.loc[:9, "x0"] = np.nan
    return partial(lt.impute, data, seed=0, n_jobs=1)


def long_formula(limit, excess):
    return formula(" + ".join(["x0"] * (limit // 5 - 1)).rjust(limit - 4 + excess, " "))


def many_terms(limit, excess):
    """So many products, which are then taken away again."""
    count = limit // 100
    data = table(400, 101 + count)
    first = " + ".join(data.columns[: 100 + excess])
    products = f"({first}):({' + '.join(data.columns[-1 - count : -1])})"
    return formula(f"{products} - {products} + x0", data)


def terms_made(limit, excess):
    """Each dot makes the same hundred terms."""
    return formula("+".join(["."] * (limit // 100 + excess)), table(400, 100))


def varying(limit, excess):
    count = limit - 1 + excess
    data = with_groups(table(1200, count), g=40)
    return formula(f"{terms(count)} + ({terms(count)} | g)", data)


def joint_effects(limit, excess):
    data = with_groups(table(40 * limit, 1, limit + 1 + excess), g=40)
    return partial(nested, "y ~ x0 + (1 | g)", data)


def nodes(limit, excess):
    return partial(
        glm, "y ~ x0 + (1 | g)", with_groups(table(400), g=20), quadrature=limit + excess
    )


def group_nodes(limit, excess):
    count = int(limit ** (1 / 3)) + excess
    data = with_groups(table(200, 2), g=10)
    return partial(glm, "y ~ x0 + x1 + (x0 + x1 | g)", data, quadrature=count)


def node_values(limit, excess):
    """One large group, among small ones."""
    large = limit // 100**2 + excess
    data = table(large + 90).assign(g=np.maximum(np.arange(large + 90) - large, -1) // 10)
    return partial(glm, "y ~ x0 + (x0 | g)", data, quadrature=100)


def crossed(first, second):
    data = with_groups(table(5 * first), a=first, b=second)
    return formula("x0 + (1 | a) + (1 | b)", data)


def crossed_pairs(limit, excess):
    second = limits.MAX_CROSSED_EFFECTS // 2
    return crossed(limit // second + excess, second)


def paired_cells(limit, excess):
    data = with_groups(table(10 * limit, 1, 3), g=limit + excess)
    return partial(nested("y ~ x0", data).average, data, by="g", versus="pairs")


def predicted_draws(limit, excess):
    data = table(10_000, 1, 4)
    return partial(nested("y ~ x0", data).predict_draws, data, limit // 40_000 + excess, seed=0)


def sampled_draws(limit, excess):
    fit = glm("y ~ x0 + (1 | g)", with_groups(table(4000), g=2000))
    return partial(fit.sample, limit // len(fit.params) + 1000 * excess, seed=0)


def sampled_averages(limit, excess):
    fit = glm("y ~ x0", table(100)).sample(2000, seed=0)
    cells = limit // fit.uncertainty.total + excess
    return partial(fit.average, table(cells).assign(cell=range(cells)), by="cell")


def contrasted_rows(limit, excess):
    data = with_groups(table(limit // 1000 + excess), g=1000)
    return partial(glm("y ~ x0 + (1 | g)", data.head(10_000)).effects, "g", at=data)


def replicates(limit, excess):
    rng = np.random.default_rng(0)
    weights = pd.DataFrame(rng.exponential(size=(500, limit + excess))).add_prefix("w")
    data = table(500).assign(base=1.0).join(weights)
    return lambda: glm(
        "y ~ x0", data, sampling_weights="base", replicates=lt.Replicates("w*", "bootstrap")
    )


def checked_values(limit, excess):
    """The check's own bins are a few cells more."""
    data = with_groups(table(20_000, 1, 5), g=10_000)
    draws = limit // (5 * (10_000 if excess else 10_100)) + excess
    return partial(nested("y ~ x0", data).check, "g", draws=draws, seed=0)


def combinations(limit, excess):
    count = math.isqrt(limit) + excess
    data = with_groups(table(4 * count), a=count).eval("b = a")
    return formula("interaction(a, b, drop = TRUE)", data)


# By name: the limit, the case, and some words of the refusal.
CASES = {
    "categories": (
        limits.MAX_CATEGORIES,
        lambda limit, excess: partial(nested, "y ~ .", table(20 * limit, 5, limit + excess)),
        "Merge rare ones",
    ),
    "columns: numbers": (limits.MAX_DESIGN_COLUMNS, dense_columns, "drop some terms"),
    "columns: dummies": (limits.MAX_DESIGN_COLUMNS, dummies, "Merge rare levels"),
    "columns: to impute": (limits.MAX_DESIGN_COLUMNS, imputed_columns, "The columns make"),
    "characters": (limits.MAX_FORMULA_CHARACTERS, long_formula, "Use a dot"),
    "calls": (
        limits.MAX_FORMULA_DEPTH,
        lambda limit, excess: formula("abs(" * (limit + excess) + "x0" + ")" * (limit + excess)),
        "nested more than",
    ),
    "degree or df": (
        limits.MAX_BASIS_COLUMNS,
        lambda limit, excess: formula(f"ns(x0, df = {limit + excess})"),
        "a basis is limited",
    ),
    "terms": (limits.MAX_TERMS, many_terms, "expands to more than"),
    "terms made": (1_000_000, terms_made, "expands to more than"),
    "variables in a term": (
        100,
        lambda limit, excess: formula(terms(limit + excess, ":"), table(400, limit + excess)),
        "more than 100 variables",
    ),
    "levels of an ordered factor": (
        95,
        lambda limit, excess: formula("ordered(g)", with_groups(table(1000), g=limit + excess)),
        "merge some levels",
    ),
    "combinations of levels": (1_000_000, combinations, "combinations of levels"),
    "numbers in a range": (
        limits.MAX_TERMS,
        lambda limit, excess: formula(f"I(round(x0) %in% 1:{limit + excess})"),
        "the range is too long",
    ),
    "joint: multinom": (
        limits.MAX_JOINT_PARAMETERS,
        joint(lt.multinom, categories=51, engine="numpy", prior=lt.Prior()),
        "to estimate together",
    ),
    "joint: beliefs": (
        limits.MAX_JOINT_PARAMETERS,
        joint(nested, categories=51, beliefs=a_belief),
        "to estimate together",
    ),
    "joint: inclusive": (
        limits.MAX_JOINT_PARAMETERS,
        joint(nested, categories=51, inclusive=0.5),
        "to estimate together",
    ),
    "joint: pooled survey": (
        limits.MAX_JOINT_PARAMETERS,
        joint(nested, categories=51, pooling="partial", cluster=lambda data: data.index // 10),
        "to estimate together",
    ),
    "pooled: flat": (
        limits.MAX_JOINT_PARAMETERS,
        joint(nested, categories=51, pooling="partial", prior=lt.Prior.flat()),
        "to estimate together",
    ),
    "pooled: partial": (
        limits.MAX_JOINT_PARAMETERS,
        joint(nested, categories=101, pooling="partial"),
        "to estimate together",
    ),
    "pooled: common": (
        limits.MAX_JOINT_PARAMETERS,
        joint(nested, categories=101, pooling="common"),
        "to estimate together",
    ),
    "combined: pairwise": (
        limits.MAX_COMBINED_PARAMETERS,
        joint(lt.pairwise, categories=45, stages=990, engine="numpy"),
        "yes/no models of",
    ),
    "combined: ensemble": (
        limits.MAX_COMBINED_PARAMETERS,
        joint(lt.ensemble, categories=51, stages=1000, seed=0, n_jobs=1),
        "yes/no models of",
    ),
    "varying coefficients": (limits.MAX_VARYING_COLUMNS, varying, "vary by"),
    "joint effects": (limits.MAX_JOINT_EFFECTS, joint_effects, "effects to estimate together"),
    "nodes": (limits.MAX_NODES, nodes, "quadrature is at most"),
    "nodes of a group": (limits.MAX_GROUP_NODES, group_nodes, "nodes in each row"),
    "nodes times rows": (limits.MAX_NODE_VALUES, node_values, "nodes in each row"),
    "crossed effects": (
        limits.MAX_CROSSED_EFFECTS,
        lambda limit, excess: crossed(limit + 10, limit + excess),
        "are crossed with",
    ),
    "crossed pairs": (limits.MAX_CROSSED_PAIRS, crossed_pairs, "are crossed with"),
    "trees": (
        limits.MAX_TREES,
        lambda limit, excess: partial(
            lt.ensemble, "y ~ x0", table(500, 1, 7), trees=limit + excess, seed=0, n_jobs=1
        ),
        "An ensemble holds",
    ),
    "paired cells": (limits.MAX_PAIRED_CELLS, paired_cells, "takes at most"),
    "draws: predict_draws": (limits.MAX_DRAWN_VALUES, predicted_draws, "That would take"),
    "draws: sample": (limits.MAX_DRAWN_VALUES, sampled_draws, "Ask for fewer draws"),
    "draws: averages": (limits.MAX_DRAWN_VALUES, sampled_averages, "fewer cells at a time"),
    "contrasted rows": (limits.MAX_CONTRASTED_ROWS, contrasted_rows, "Compare two"),
    "replicates": (limits.MAX_REPLICATES, replicates, "replicates; the limit"),
    "checked values": (limits.MAX_CHECKED_VALUES, checked_values, "too many groups to simulate"),
}


def attempt(name, limit, excess):
    """In the child: make the call under the caps, and print how it ended."""
    import resource

    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    call = CASES[name][1](limit, excess)
    start = time.process_time()
    resource.setrlimit(resource.RLIMIT_CPU, (math.ceil(start + CPU_SECONDS),) * 2)
    try:
        call()
        outcome = "done"
    except lt.LimitError:
        outcome = "refused"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    print(f"{outcome} in {duration(time.process_time() - start)}, {peak:,.0f} MB")


def outcome(name, limit, excess):
    command = [sys.executable, "-m", "benchmarks.limits", name, str(limit), str(excess)]
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    child = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | threads, check=False
    )
    if child.returncode < 0:
        return f"FAILED: not done in {CPU_SECONDS} s"
    return f"FAILED: {child.stderr.splitlines()[-1]}" if child.returncode else child.stdout.strip()


def run(wanted):
    title = f"With {MEMORY_BYTES // 2**30} GB of address space and {CPU_SECONDS} s of CPU time"
    header(title, "Case", "Limit", "At the limit", "Just past it")
    for name, (limit, _, _) in CASES.items():
        if wanted(name):
            row(name, f"{limit:,}", outcome(name, limit, 0), outcome(name, limit, 1))


if __name__ == "__main__":
    attempt(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
