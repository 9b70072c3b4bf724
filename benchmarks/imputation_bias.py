"""Bias and coverage after imputation, beside mice and complete cases, by simulation."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import expit

import logitree as lt
from benchmarks import imputation_auxiliaries
from benchmarks.measure import header, row
from tests.support.stock_r import StockR

REPLICATES, ROWS = 400, 500
MICE = "imputed <- mice::mice(d, m = {m}, maxit = 5, printFlag = FALSE, seed = seed)"
POOLED = """
    fits <- with(imputed, glm({formula}, family = {family}{in_r}))
    s <- summary(mice::pool(fits), conf.int = TRUE)
    data.frame(estimate = s$estimate, conf_low = s$conf.low, conf_high = s$conf.high)
"""


def lose(column, chance, rng):
    return column.mask(rng.random(len(column)) < chance)


def at_random(rng, rows):
    """A factor and a number that are more often missing where the outcome is high."""
    x = rng.normal(size=rows)
    g = (np.outer(x, [0, 0.5, 1]) + rng.gumbel(size=(rows, 3))).argmax(axis=1)
    y = 0.5 * x + 0.5 * g + rng.normal(size=rows)
    frame = pd.DataFrame({"y": y, "x": x, "g": pd.Categorical.from_codes(g, [*"abc"])})
    return frame.assign(
        g=lose(frame.g, expit(y - 1.3), rng), x=lose(frame.x, expit(0.7 * y - 2), rng)
    )


def product(rng, rows):
    """y has the product of x and z, and x is more often missing where y is high."""
    z = rng.normal(size=rows)
    x = 0.3 * z + rng.normal(size=rows)
    frame = pd.DataFrame({"y": x + z + x * z + rng.normal(size=rows), "x": x, "z": z})
    return frame.assign(x=lose(frame.x, expit(0.3 * frame.y - 0.8), rng))


def square(rng, rows):
    """y has the square of x, which is more often missing where y is high."""
    z = rng.normal(size=rows)
    x = 0.5 * z + 0.85 * rng.normal(size=rows)
    frame = pd.DataFrame({"y": x + z + 0.7 * x**2 + rng.normal(size=rows), "x": x, "z": z})
    return frame.assign(x=lose(frame.x, expit(0.3 * frame.y - 0.9), rng))


def logarithm(rng, rows):
    """x is skewed and complete, and y is more often missing where z is high."""
    x = rng.lognormal(size=rows)
    z = rng.normal(size=rows)
    frame = pd.DataFrame({"y": np.log(x) + 2 * z + rng.normal(size=rows), "x": x, "z": z})
    return frame.assign(y=lose(frame.y, expit(0.5 * z - 0.3), rng))


def auxiliary(rng, rows):
    """Gaps in y and x follow a column that the analysis leaves out, and that y depends on."""
    x, z, other = rng.normal(size=(3, rows))
    y = x + z + x * z + other + 0.5 * rng.normal(size=rows)
    frame = pd.DataFrame({"y": y, "x": x, "z": z, "other": other})
    chance = expit(1.5 * other - 1.2)
    return frame.assign(y=lose(frame.y, chance, rng), x=lose(frame.x, chance / 2, rng))


def yes_or_no(rng, rows):
    """A logit in which the slope of x differs by g, with gaps in both."""
    x = rng.normal(size=rows)
    g = rng.random(rows) < 0.5
    y = rng.logistic(size=rows) < 0.5 * g + x * (1.5 * g - 0.5)
    frame = pd.DataFrame({"y": y + 0, "x": x, "g": pd.Categorical.from_codes(g + 0, [*"ab"])})
    return frame.assign(x=lose(frame.x, 0.15 + 0.2 * y, rng), g=lose(frame.g, 0.2, rng))


def yes_or_no_by_auxiliary(rng, rows):
    """A logit whose outcome is missing by a column that the analysis leaves out: its own noise."""
    x, z = rng.normal(size=(2, rows))
    noise = rng.logistic(size=rows)
    other = noise / 1.8 + 0.5 * rng.normal(size=rows)
    y = x + z + 0.5 * x * z + noise > 0
    frame = pd.DataFrame({"y": y + 0, "x": x, "z": z, "other": other})
    return frame.assign(y=lose(frame.y, expit(2 * other), rng))


def log_link(rng, rows):
    """A Gamma outcome, and an x that is more often missing where that is high."""
    z = rng.normal(size=rows)
    x = 0.3 * z + rng.normal(size=rows)
    y = rng.gamma(4, np.exp(1 + x + 0.3 * z) / 4)
    frame = pd.DataFrame({"y": y, "x": x, "z": z})
    return frame.assign(x=lose(frame.x, expit(0.5 * np.log(y) - 1.2), rng))


def offset(rng, rows):
    """Counts whose exposures vary widely, with gaps in them and in x."""
    x, z, exposure = rng.normal(size=(3, rows))
    y = rng.poisson(np.exp(exposure + 0.5 * x + 0.3 * z))
    frame = pd.DataFrame({"y": y, "x": x, "z": z, "exposure": exposure})
    return frame.assign(x=lose(frame.x, expit(z - 1), rng), y=lose(frame.y, 0.2, rng))


def precisions(rng, rows):
    """Means of 1 to 29 measurements, with gaps in them and in x."""
    x, z = rng.normal(size=(2, rows))
    w = rng.integers(1, 30, rows)
    y = x + z + x * z + 4 * rng.normal(size=rows) / np.sqrt(w)
    frame = pd.DataFrame({"y": y, "x": x, "z": z, "w": w})
    return frame.assign(x=lose(frame.x, expit(z - 1), rng), y=lose(frame.y, 0.2, rng))


@dataclass(frozen=True)
class Study:
    """Data with gaps, their analysis, and its true coefficients.

    `arguments` are further ones for `lt.bayesglm`, and `in_r` is the end of the call to `glm`.
    """

    data: Callable
    formula: str
    truth: tuple[float, ...]
    family: str = "gaussian"
    arguments: dict = field(default_factory=dict)
    in_r: str = ""

    @property
    def options(self):
        return {"family": self.family, "prior": lt.Prior.flat(), "engine": "numpy"} | self.arguments

    def imputed(self, frame, seed):
        imputations = lt.impute(frame, iterations=5, seed=seed)
        return imputations.fit(self.formula, lt.bayesglm, **self.options).tidy()

    def complete_cases(self, frame, _):
        return lt.bayesglm(self.formula, frame, **self.options).tidy()

    def rates(self, method, replicates, rows=ROWS):
        """Each coefficient's mean estimate, that mean's error, and its intervals' coverage."""
        tables = (method(self.data(np.random.default_rng(s), rows), s) for s in range(replicates))
        estimate, low, high = np.stack(
            [table[["estimate", "conf_low", "conf_high"]].to_numpy().T for table in tables], axis=1
        )
        covered = ((low < self.truth) & (high > self.truth)).mean(axis=0)
        return estimate.mean(axis=0), estimate.std(axis=0) / np.sqrt(replicates), covered


STUDIES = {
    "linear": Study(at_random, "y ~ x + g", (0, 0.5, 0.5, 1)),
    "product": Study(product, "y ~ x * z", (0, 1, 1, 1)),
    "square": Study(square, "y ~ x + z + I(x^2)", (0, 1, 1, 0.7)),
    "logarithm": Study(logarithm, "y ~ z + log(x)", (0, 2, 1)),
    "auxiliary": Study(auxiliary, "y ~ x * z", (0, 1, 1, 1)),
    "yes or no": Study(yes_or_no, "y ~ x * g", (0, -0.5, 0.5, 1.5), "binomial"),
    "yes or no by an auxiliary": Study(
        yes_or_no_by_auxiliary, "y ~ x * z", (0, 1, 1, 0.5), "binomial"
    ),
    "log link": Study(log_link, "y ~ x + z", (1, 1, 0.3), "Gamma", {"link": "log"}, '("log")'),
    "offset": Study(
        offset, "y ~ x + z", (0, 0.5, 0.3), "poisson", {"offset": "exposure"}, ", offset = exposure"
    ),
    "precisions": Study(
        precisions, "y ~ x * z", (0, 1, 1, 1), "gaussian", {"weights": "w"}, ", weights = w"
    ),
}


def coverage(r, name, study):
    code = MICE.format(m=5) + POOLED.format(
        formula=study.formula, family=study.family, in_r=study.in_r
    )
    methods = {
        "logitree": study.imputed,
        "mice": lambda frame, seed: r(code, d=frame, seed=seed),
        "complete cases": study.complete_cases,
    }
    terms = study.complete_cases(study.data(np.random.default_rng(0), ROWS), 0).term
    title = f"{name}, {study.formula}: mean (and coverage of 95% intervals), {REPLICATES} data sets"
    header(title, "Method", *terms, "Largest simulation error")
    row("truth", *study.truth, "")
    for label, method in methods.items():
        means, errors, covered = study.rates(method, REPLICATES)
        cells = (f"{mean:.3f} ({share:.1%})" for mean, share in zip(means, covered, strict=True))
        row(label, *cells, f"{errors.max():.3f}")


def skip_pattern(rng, rows):
    """Only those who work have a sector and hours, and only those with children any childcare."""
    age, wealth = rng.normal(size=(2, rows))
    works = rng.logistic(size=rows) < 0.6 + age
    parent = rng.logistic(size=rows) < wealth
    sector = (np.outer(wealth, [0, 0.5, 1]) + rng.gumbel(size=(rows, 3))).argmax(axis=1)
    care = np.digitize(wealth + rng.logistic(size=rows), [-1, 1])
    return pd.DataFrame(
        {
            "age": age,
            "wealth": wealth,
            "works": pd.Categorical.from_codes(works + 0, ["no", "yes"]),
            "sector": pd.Categorical.from_codes(works * (1 + sector), ["none", *"abc"]),
            "hours": works * rng.lognormal(3 + 0.2 * wealth, 0.5).round(),
            "parent": pd.Categorical.from_codes(parent + 0, ["no", "yes"]),
            "care": pd.Categorical.from_codes(parent * (1 + care), ["none", *"123"], ordered=True),
        }
    )


def impossible_share(gaps, completed):
    """Of the imputed cells of `skip_pattern`, those in a set of answers that disagree."""
    works = completed.works == "yes"
    at_work = (works != (completed.sector != "none")) | (works != (completed.hours > 0))
    at_home = (completed.parent == "yes") != (completed.care != "none")
    work, home = gaps[["works", "sector", "hours"]].isna(), gaps[["parent", "care"]].isna()
    wrong = work[at_work].sum().sum() + home[at_home].sum().sum()
    return wrong / (work.sum().sum() + home.sum().sum())


def impossible(r):
    header("Impossible imputed cells, 20% missing, 20 data sets", "Rows", "logitree", "mice")
    for rows in (200, 1_000):
        shares = []
        for seed in range(20):
            rng = np.random.default_rng(seed)
            full = skip_pattern(rng, rows)
            gaps = full.assign(**{name: lose(full[name], 0.2, rng) for name in full.columns[2:]})
            code = "; lapply(mice::complete(imputed), as.vector)"
            by_mice = pd.DataFrame(r(MICE.format(m=1) + code, d=gaps, seed=seed))
            ours = lt.impute(gaps, m=1, seed=seed)[0]
            shares.append([impossible_share(gaps, each) for each in (ours, by_mice)])
        row(f"{rows:,}", *(f"{share:.2%}" for share in np.mean(shares, axis=0)))


def clustered(r):
    town, found = np.repeat(np.arange(50), 30), []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=len(town))
        scores = rng.normal(size=(50, 3))[town] + np.outer(x, [0, 0.5, 1])
        codes = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
        full = pd.DataFrame({"x": x, "y": pd.Categorical.from_codes(codes, [*"abc"]), "town": town})
        gaps = full.assign(y=full.y.mask(rng.random(len(town)) < 0.4))
        by_mice = r(
            MICE.format(m=1) + "; as.character(mice::complete(imputed)$y)", d=gaps, seed=seed
        )
        versions = (
            full.y,
            lt.impute(gaps, m=1, iterations=5, groups="town", seed=seed)[0].y,
            by_mice,
        )
        found.append([pd.get_dummies(list(y)).groupby(town).mean().var().mean() for y in versions])
    header("Variance of groups' shares, 40% missing", "Before deletion", "groups=", "mice")
    row(*(f"{value:.4f}" for value in np.mean(found, axis=0)))


def run(wanted):
    if wanted("auxiliaries"):
        imputation_auxiliaries.run()
    with StockR() as r:
        for part in (clustered, impossible):
            if wanted(part.__name__):
                part(r)
        for name, study in STUDIES.items():
            if wanted(name):
                coverage(r, name, study)
