"""Each feature through the function, the estimator and the command line, on survey-like data.

The other suites compare a feature with its peers. This one looks for an interface, or a size, at
which it is out of line with itself.
"""

import shlex
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import logitree as lt
from benchmarks.measure import duration, header, row, seconds
from logitree.sklearn import (
    BayesGLMClassifier,
    BayesGLMRegressor,
    ChainedImputer,
    NestedLogitClassifier,
)

PREDICTORS = ["age", "income", "sex", "schooling", "region"]
RIGHT = " + ".join(PREDICTORS)
REPLICATES = [f"replicate{k}" for k in range(20)]


def survey(rows):
    rng = np.random.default_rng(rows)
    town = rng.integers(0, max(rows // 40, 30), rows)
    frame = pd.DataFrame(
        {
            "age": rng.integers(18, 90, rows),
            "income": rng.lognormal(10, 0.7, rows).round(),
            "sex": rng.choice(["female", "male"], rows),
            "schooling": rng.choice(list("abcde"), rows, p=[0.4, 0.3, 0.15, 0.1, 0.05]),
            "region": pd.Series(town % 9).map("region {}".format),
            "town": town,
            "weight": rng.gamma(4, 0.25, rows).round(3),
        }
    )
    score = (frame.age - 50) / 30 + np.log(frame.income / 22_000) - 0.4 * (frame.sex == "male")
    score += rng.normal(0, 0.6, town.max() + 1)[town] + rng.logistic(size=rows)
    frame["answer"] = pd.Categorical(np.digitize(score, [-1.8, -0.4, 0.5, 1.7]), ordered=True)
    frame["voted"] = (score + rng.logistic(size=rows) > 0).astype(int)
    frame["visits"] = rng.poisson(np.exp(0.15 * score.clip(-8, 8)))
    for name in REPLICATES:
        frame[name] = (frame.weight * rng.exponential(size=town.max() + 1)[town]).round(3)
    return frame


def fits(frame):
    """By name: a function's call, any estimator and its outcome, and the command's arguments."""
    plain = f"answer ~ {RIGHT}"
    grouped = f"{plain} + (1 | town)"
    curved = "answer ~ ns(age, 4) * sex + log(income) + schooling + region"
    nested = partial(lt.nested, plain, frame)
    design = {"sampling_weights": "weight", "strata": "region", "cluster": "town"}
    replicates = lt.Replicates(REPLICATES, "bootstrap")
    return {
        "nested": (nested, (NestedLogitClassifier(), "answer"), f"'{plain}'"),
        "splines": (partial(lt.nested, curved, frame), None, f"'{curved}'"),
        "logit": (
            partial(lt.bayesglm, f"voted ~ {RIGHT}", frame, family="binomial"),
            (BayesGLMClassifier(), "voted"),
            f"'voted ~ {RIGHT}' --model bayesglm --family binomial",
        ),
        "Poisson": (
            partial(lt.bayesglm, f"visits ~ {RIGHT}", frame, family="poisson"),
            (BayesGLMRegressor(family="poisson"), "visits"),
            f"'visits ~ {RIGHT}' --model bayesglm --family poisson",
        ),
        "polr": (partial(lt.polr, plain, frame), None, f"'{plain}' --model polr"),
        "polr, nominal": (
            partial(lt.polr, plain.replace(" + sex", ""), frame, nominal="~ sex"),
            None,
            f"'{plain.replace(' + sex', '')}' --model polr --nominal '~ sex'",
        ),
        "multinom": (partial(lt.multinom, plain, frame), None, f"'{plain}' --model multinom"),
        "pooling": (
            partial(nested, pooling="partial"),
            (NestedLogitClassifier(pooling="partial"), "answer"),
            f"'{plain}' --pooling partial",
        ),
        "inclusive value": (
            partial(nested, inclusive="estimate"),
            None,
            f"'{plain}' --inclusive estimate",
        ),
        "ensemble": (
            partial(lt.ensemble, plain, frame, seed=0),
            (NestedLogitClassifier(trees=20, random_state=0), "answer"),
            f"'{plain}' --model ensemble --seed 0",
        ),
        "groups": (partial(lt.nested, grouped, frame), None, f"'{grouped}'"),
        "polr, groups": (partial(lt.polr, grouped, frame), None, f"'{grouped}' --model polr"),
        "multinom, groups": (
            partial(lt.multinom, grouped, frame),
            None,
            f"'{grouped}' --model multinom",
        ),
        "survey design": (
            partial(nested, **design),
            None,
            f"'{plain}' --sampling-weights weight --strata region --cluster town",
        ),
        "replicate weights": (
            partial(nested, sampling_weights="weight", replicates=replicates),
            None,
            f"'{plain}' --sampling-weights weight --replicates 'replicate*' "
            "--replicate-method bootstrap",
        ),
        "sample": (lambda: nested().sample(seed=0), None, f"'{plain}' --sample --seed 0"),
    }


def cases(frame, folder):
    """By name: the function's call, the estimator's or None, and a command or None."""
    x = frame[PREDICTORS]
    frame.to_csv(folder / "rows.csv", index=False)
    levels = "--levels answer=0,1,2,3,4"
    for name, (call, estimator, arguments) in fits(frame).items():
        fit = estimator and partial(estimator[0].fit, x, frame[estimator[1]])
        yield (
            name,
            lambda call=call: str(call().summary()),
            fit,
            f"fit rows.csv {arguments} {levels}",
        )
    classifier = NestedLogitClassifier().fit(x, frame.answer)
    for name, bars in (("", ""), (", groups", " + (1 | town)")):
        fit = lt.nested(f"answer ~ {RIGHT}{bars}", frame)
        saved = "grouped.fit" if bars else "plain.fit"
        fit.save(folder / saved)
        by_estimator = None if bars else partial(classifier.predict_proba, x)
        rows = f"{saved} rows.csv --out out.csv"
        yield f"predict{name}", partial(fit.predict, frame), by_estimator, f"predict {rows}"
        intervals = partial(fit.predict_interval, frame)
        yield f"intervals{name}", intervals, None, f"predict {rows} --interval"
        average = partial(fit.average, frame, by="region", weights="weight")
        yield f"average{name}", average, None, f"average {rows} --by region --weights weight"
        yield f"effects{name}", fit.effects, None, f"effects {saved} --data rows.csv {levels}"
        yield f"table{name}", lambda fit=fit: lt.table({"": fit}).to_latex(), None, f"table {saved}"
    rng = np.random.default_rng(0)
    gaps = frame[[*PREDICTORS, "answer"]].mask(rng.random((len(frame), 6)) < 0.1)
    gaps.to_csv(folder / "gaps.csv", index=False)
    impute = partial(lt.impute, gaps, m=5, seed=0)
    command = f"impute gaps.csv -m 5 --seed 0 --out long.csv {levels}"
    imputer = partial(ChainedImputer(random_state=0).fit_transform, gaps)
    yield "impute", impute, imputer, command
    formula = "answer ~ age * sex + log(income)"
    suited = partial(impute, formula=formula, model=lt.nested)
    yield "impute, formula", suited, None, f"{command} --formula '{formula}' --model nested"
    counts = rng.poisson(2, (len(frame), 200))
    many = partial(lt.bayesglm_many, f"~ {RIGHT}", frame, counts, family="poisson")
    yield "200 outcomes", lambda: many().tidy(), None, None


def run(wanted):
    program = Path(sys.executable).with_name("logitree")
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        patch.setenv("LOGITREE_ENGINE", "numpy")

        def command(line):
            arguments = [program, *shlex.split(line)]
            subprocess.run(arguments, check=True, capture_output=True, cwd=folder)

        for rows in (800, 60_000):
            header(f"{rows:,} rows", "Feature", "Function", "Estimator", "Command line")
            for name, function, estimator, line in cases(survey(rows), Path(folder)):
                if wanted(f"{name}, {rows} rows"):
                    calls = function, estimator, line and partial(command, line)
                    row(name, *(duration(seconds(call)) if call else "-" for call in calls))
