"""Every output that states a rate, each with the way to score it against the truth."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from string import ascii_lowercase
from typing import Any

import numpy as np
import pandas as pd

import logitree as lt
from benchmarks.calibration import census
from benchmarks.calibration.outcomes import Softmax
from benchmarks.calibration.worlds import INTERCEPT, Sample
from logitree.inference.residuals import binned_residuals

LEVEL = 0.05
COVERAGE = (0.92, 0.98)
FALSE_ALARMS = (0.02, 0.08)
# Stands for the slope on a baseline, whose term the fit names.
BASELINE = "baseline"
_PREDICTED_ROWS = 12


@dataclass(frozen=True)
class Output:
    """Something that a fit states with a rate.

    Attributes:
        column: Its column in the table, which it may share with its relatives.
        score: Given a `Trial`, the share of intervals that cover, or of tests that reject.
        band: The acceptable rates.
        is_test: Whether it also has a power, in a world where its hypothesis is false.
        label: What tells it from the others in its column.
    """

    column: str
    score: Callable
    band: tuple[float, float] = COVERAGE
    is_test: bool = False
    label: str = ""


@dataclass(frozen=True)
class Trial:
    """One sample, its one fit, and the categories of the warnings that fitting gave."""

    setting: Any
    sample: Sample
    fit: lt.Fit
    warnings: frozenset[type]

    @property
    def world(self):
        return self.sample.world

    @cached_property
    def tidy(self):
        return self.fit.tidy()

    @cached_property
    def tested(self):
        """The term whose hypothesis is true, except where power is measured."""
        if self.setting.tested != BASELINE:
            return self.setting.tested
        return next(term for term in self.tidy["term"] if term not in self.world.coef)

    @cached_property
    def true_coef(self):
        """In the order of `tidy`."""
        if self.setting.overlapping:
            stages = zip(self.tidy["stage"], self.tidy["term"], strict=True)
            return np.array([_split_coefficient(self.world, *pair) for pair in stages])
        cutpoints = iter(getattr(self.world.outcome, "cutpoints", ()))
        slopes = {term: iter(values) for term, values in self.world.coef.items()}
        truth = []
        for term in self.tidy["term"]:
            if "|" in term:
                truth.append(next(cutpoints))
            elif term not in slopes and self.setting.tested == BASELINE:
                truth.append(1.0)
            else:
                truth.append(next(slopes[term]))
        return np.array(truth)

    @cached_property
    def new(self):
        """A few rows to predict for, spread over the groups."""
        rows = self.sample.rows
        return rows.iloc[np.linspace(0, len(rows) - 1, _PREDICTED_ROWS).astype(int)]

    def without(self, term):
        left, right = self.setting.formula.split(" ~ ")
        kept = [each for each in right.split(" + ") if each != term]
        return self.setting.fit(f"{left} ~ {' + '.join(kept) or 1}", self.sample)


def _split_coefficient(world, stage, term):
    """In a split such as "a+b vs c", where the true log odds are linear in the terms."""
    first, second = (
        [ascii_lowercase.index(label) for label in side.split("+")] for side in stage.split(" vs ")
    )
    rows = {name: [0.0, float(name == term)] for name in world.coef if name != INTERCEPT}
    shares = world.average(pd.DataFrame(rows))
    at_zero, at_one = np.log(shares[:, first].sum(axis=1) / shares[:, second].sum(axis=1))
    return at_zero if term == INTERCEPT else at_one - at_zero


def _covered(table, truth):
    truth = np.ravel(truth)
    if len(table) != len(truth):
        raise ValueError(f"There are {len(table)} intervals for {len(truth)} true values.")
    return (table["conf_low"].to_numpy() <= truth) & (truth <= table["conf_high"].to_numpy())


def _rejects(p_values):
    p_values = np.asarray(p_values, dtype=float)
    if not len(p_values) or np.isnan(p_values).any():
        raise ValueError("The test has no p-value.")
    return (p_values < LEVEL).mean()


def coefficients(trial):
    return _covered(trial.tidy, trial.true_coef).mean()


def one_coefficient(term, label):
    """The output for `term` alone, in the last stage that has it."""

    def score(trial):
        return _covered(trial.tidy, trial.true_coef)[trial.tidy["term"] == term][-1]

    return Output("tidy", score, label=label)


def draws(trial):
    drawn = trial.fit.draws(1000, seed=trial.sample.rng).to_numpy()
    low, high = np.quantile(drawn, [LEVEL / 2, 1 - LEVEL / 2], axis=0)
    return ((low <= trial.true_coef) & (trial.true_coef <= high)).mean()


def predictions(trial):
    truth = trial.world.mean(trial.new, trial.sample.effects)
    # A category that was not offered has no chance, and says nothing about coverage.
    return _covered(trial.fit.predict_interval(trial.new), truth)[truth.ravel() != 0].mean()


def predictions_for_new_groups(trial):
    rows = trial.new.assign(g=np.arange(len(trial.new)))
    truth = trial.world.mean(rows, trial.world.draw_effects(trial.sample.rng, len(rows)))
    return _covered(trial.fit.predict_interval(rows.assign(g=-1 - rows["g"])), truth).mean()


def predictions_for_the_average(trial):
    table = trial.fit.predict_interval(trial.new, groups="average")
    return _covered(table, trial.world.average(trial.new)).mean()


def effects(trial):
    """The average slope of `x` or, in a world without one, the contrast of `t`."""
    rows, average = trial.sample.rows, trial.world.average
    if "x" in trial.world.coef:
        name = "x"
        step = 1e-4 * rows["x"].std()
        change = (average(rows.assign(x=rows["x"] + step)) - average(rows)) / step
    else:
        name = "t"
        change = average(rows.assign(t=1)) - average(rows.assign(t=0))
    truth = np.average(change, axis=0, weights=rows.get("w"))
    return _covered(trial.fit.effects(name), truth).mean()


def proportions(trial):
    return _covered(trial.fit.proportions("t"), trial.world.shares_by_t).mean()


def top_share(trial):
    """The last category's average, over the sampled rows and the population of groups."""
    table = trial.fit.average(groups="average")
    return _covered(table, trial.world.average(trial.sample.rows).mean(axis=0))[-1]


def believed_group(trial):
    row = pd.DataFrame([trial.fit.spec.beliefs[0].at])
    return _covered(
        trial.fit.predict_interval(row), trial.world.mean(row, trial.sample.effects)
    ).mean()


def scales(trial):
    """The groups' standard deviations, and their correlations within a stage, which are zero."""
    table = trial.fit.scales
    table = table[(table["group"] == "g") & ~table["stage"].str.contains(" & ")]
    return _covered(table, [trial.world.group_sd.get(term, 0.0) for term in table["term"]]).mean()


def correlations(trial):
    table = trial.fit.scales
    table = table[table["stage"].str.contains(" & ")]
    return _covered(table, np.full(len(table), trial.world.across)).mean()


def inclusive_value(trial):
    return _covered(trial.tidy.tail(1), float(isinstance(trial.world.outcome, Softmax))).item()


def group_effects(trial):
    table = trial.fit.group_effects
    stages = pd.factorize(table["stage"])[0]
    keys = zip(table["term"], table["level"].astype(int), stages, strict=True)
    truth = [trial.sample.effects[term][level, stage] for term, level, stage in keys]
    return _covered(table, truth).mean()


def item_effects(trial):
    table = trial.fit.group_effects.query("group == 'item'")
    truth = trial.sample.rows.groupby("item")["by_item"].first()
    return _covered(table, truth[table["level"].astype(int)].to_numpy()).mean()


def p_value(trial):
    """In the first stage, which is where a departure is."""
    return _rejects(trial.tidy["p_value"][trial.tidy["term"] == trial.tested].iloc[:1])


def anova(trial):
    table = trial.fit.anova()
    return _rejects(table["p_value"][(table["stage"] == "all") & (table["term"] == trial.tested)])


def anova_of_two(trial):
    return _rejects(trial.fit.anova(trial.without(trial.tested))["p_value"])


def group_term(trial):
    """The test that the groups do not vary, whose hypothesis is on a boundary."""
    smaller = trial.setting.fit(trial.setting.formula.removesuffix(" + (1 | g)"), trial.sample)
    return _rejects(trial.fit.anova(smaller)["p_value"])


def residual_bands(trial):
    bins = binned_residuals(trial.fit.observed(), "x", None)
    return (bins["residual"].abs() <= bins["band"]).mean()


def wald(trial):
    return _rejects(trial.fit.wald(trial.tested)["p_value"])


def equal_slopes(trial, term=None):
    table = trial.fit.equal_slopes()
    return _rejects(table["p_value"][table["term"] == (term or trial.tested)])


def check(trial):
    return not trial.fit.check(draws=199, seed=trial.sample.rng).ok


def belief_warning(trial):
    return lt.BeliefWarning in trial.warnings


def compared_loss(trial):
    """What leaving out `x` costs in log loss. The truth is its cost on new rows."""
    fits = {"with": trial.fit, "without": trial.without("x")}
    table = lt.compare(fits, folds=5, seed=trial.sample.rng)
    loss = table[table["metric"] == "log_loss"].set_index("model")
    estimate = loss["estimate"]["without"] - loss["estimate"]["with"]
    new = trial.world.population.head(20_000)
    gain = np.log(fits["with"].predict(new) / fits["without"].predict(new)).to_numpy()
    truth = (trial.world.average(new) * gain).sum(axis=1).mean()
    return abs(estimate - truth) <= 1.96 * loss["difference_error"].max()


def _test(column, score, band=FALSE_ALARMS, label=""):
    return Output(column, score, band, is_test=True, label=label)


# In the order of the table's columns.
OUTPUTS = {
    "tidy": Output("tidy", coefficients),
    "slope of x": one_coefficient("x", "x"),
    "differing slope": one_coefficient("z", "differing"),
    "group-level slope": one_coefficient("v", "group-level"),
    "draws": Output("draws", draws),
    "predict": Output("predict_interval", predictions),
    "new group": Output("predict_interval", predictions_for_new_groups, label="new"),
    "average group": Output("predict_interval", predictions_for_the_average, label="average"),
    "believed group": Output("predict_interval", believed_group, label="believed"),
    "effects": Output("effects", effects),
    **{name: Output("average", score, label=name) for name, score in census.SCORES.items()},
    "proportions": Output("proportions", proportions),
    "scales": Output("other intervals", scales, label="scales"),
    "correlations": Output("other intervals", correlations, label="correlations"),
    "top share": Output("other intervals", top_share, label="top share"),
    "inclusive": Output("other intervals", inclusive_value, label="inclusive"),
    "group_effects": Output("other intervals", group_effects, label="groups"),
    "item effects": Output("other intervals", item_effects, label="items"),
    "compare": Output("other intervals", compared_loss, label="compare"),
    "binned": Output("other intervals", residual_bands, label="binned"),
    "p_value": _test("p_value", p_value),
    "anova": _test("anova", anova),
    "anova(other)": _test("anova(other)", anova_of_two),
    "group term": _test("anova(other)", group_term, label="groups"),
    "wald": _test("wald", wald),
    "equal_slopes": _test("equal_slopes", equal_slopes),
    "all slopes equal": _test("equal_slopes", lambda trial: equal_slopes(trial, "all")),
    "check": _test("alarms", check),
    "belief": _test("alarms", belief_warning, (0.0, 0.025), "belief"),
}
