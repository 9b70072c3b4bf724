"""How time, memory and file size grow with the number of categories, or of groups or levels."""

import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd

import logitree as lt
from benchmarks.measure import BUDGET_SECONDS, duration, header, ratio, row

QUESTIONS = {
    "intervals for 500 rows": lambda fit, data: fit.predict_interval(data.head(500)),
    "effects": lambda fit, data: fit.effects(),
    "average=True for 10 rows": lambda fit, data: fit.predict(data.head(10), average=True),
}
INTERVALS, EFFECTS, AVERAGE = QUESTIONS


def choices(categories, rows=3000):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 5))
    utilities = x @ rng.normal(0, 0.4, (5, categories)) + rng.gumbel(size=(rows, categories))
    y = pd.Categorical(utilities.argmax(axis=1), ordered=True)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def grouped(levels, rows=None):
    """Two crossed factors; by default with twenty rows for each level."""
    rng = np.random.default_rng(0)
    a, b = rng.integers(levels, size=(2, rows or 20 * levels))
    x = rng.normal(size=len(a))
    eta = x + rng.normal(0, 0.7, levels)[a] + rng.normal(0, 0.5, levels)[b]
    return pd.DataFrame({"a": a, "b": b, "x": x, "y": 1 * (rng.logistic(size=len(a)) < eta)})


def model(function, formula="y ~ .", **options):
    return lambda data: function(formula, data, **options)


NUMPY = {"engine": "numpy"}
SEEDED = {"seed": 0, "n_jobs": 1}
LOGIT = {"family": "binomial"}
# Each model, with its data, a usual size and a large one, and what it is asked.
MODELS = {
    "nested": (model(lt.nested, **NUMPY), choices, 10, 100, [INTERVALS, EFFECTS]),
    "pooling": (model(lt.nested, pooling="partial"), choices, 10, 100, [INTERVALS, EFFECTS]),
    "bayespolr": (model(lt.bayespolr, **NUMPY), choices, 10, 100, [INTERVALS, EFFECTS]),
    "ensemble": (model(lt.ensemble, **SEEDED), choices, 5, 50, [INTERVALS]),
    "output_codes": (model(lt.output_codes, **SEEDED, **NUMPY), choices, 5, 30, [INTERVALS]),
    "pairwise": (model(lt.pairwise, n_jobs=1, **NUMPY), choices, 5, 30, [INTERVALS, AVERAGE]),
    "crossed groups": (
        model(lt.bayesglm, "y ~ x + (1 | a) + (1 | b)", **LOGIT, **NUMPY),
        grouped,
        100,
        1000,
        [INTERVALS],
    ),
    "a factor, NumPy": (
        model(lt.bayesglm, "y ~ x + factor(a)", **LOGIT, **NUMPY),
        lambda levels: grouped(levels, 5000),
        50,
        500,
        [],
    ),
    "a factor, R": (
        model(lt.bayesglm, "y ~ x + factor(a)", **LOGIT, engine="r"),
        lambda levels: grouped(levels, 5000),
        50,
        500,
        [],
    ),
}


def cost(call, clock):
    """The least time that it takes, and the most memory that it holds in this process."""
    times = []
    while sum(times) < BUDGET_SECONDS / 2:
        start = clock()
        call()
        times.append(clock() - start)
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(times), peak


def measure(name, size, path):
    """The number of parameters, the file's size, and each piece of work's cost."""
    fitting, make_data, _, _, asked = MODELS[name]
    # R works in another process, so its CPU time is not this one's.
    clock = time.perf_counter if name.endswith(", R") else time.process_time
    data = make_data(size)
    fit = fitting(data)
    fit.save(path)
    costs = {"fit": cost(lambda: fitting(data), clock)}
    if name in ("pooling", "crossed groups"):
        # Their dense covariance is made once, when it is first needed.
        costs["fit and first interval"] = cost(
            lambda: fitting(data).predict_interval(data.head(1)), clock
        )
    for question in asked:
        costs[question] = cost(lambda ask=QUESTIONS[question]: ask(fit, data), clock)
    return len(fit.params), path.stat().st_size, costs


def megabytes(count):
    return f"{count / 1e6:.3g} MB"


def growth(few, many, spell):
    return f"{spell(few)}, {spell(many)}: {ratio(many, few)}"


def run(wanted):
    columns = "Model", "Sizes", "Parameters", "File", "Work", "CPU time", "Peak memory"
    header("A usual size and a large one; for categories, 3,000 rows and 5 predictors", *columns)
    for name, (_, _, *sizes, _) in MODELS.items():
        if not wanted(name):
            continue
        with tempfile.TemporaryDirectory() as folder:
            found = [measure(name, size, Path(folder) / "fit") for size in sizes]
        parameters, files, (small, large) = zip(*found, strict=True)
        about = name, "{}, {}".format(*sizes), growth(*parameters, str), growth(*files, megabytes)
        for work in small:
            times, peaks = zip(small[work], large[work], strict=True)
            row(*about, work, growth(*times, duration), growth(*peaks, megabytes))
            about = [""] * len(about)
