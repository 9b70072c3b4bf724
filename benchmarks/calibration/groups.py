"""The rows of the table for group effects that span stages, cutpoints or categories."""

from dataclasses import dataclass, fields, replace
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import logitree as lt
from benchmarks.calibration import outcomes
from benchmarks.calibration.designs import fitting
from benchmarks.calibration.simulation import Setting
from benchmarks.calibration.worlds import INTERCEPT, World, usual_predictors

BY_GROUP = "y ~ x + z + t + (1 | g)"
WITH_ITEMS = "y ~ x + z + t + (1 | item) + (1 | g)"
PREDICTIONS = ("predict", "new group", "average group", "top share")
ESTIMATES = ("tidy", *PREDICTIONS, "effects", "scales", "group_effects")
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(15)


@dataclass(frozen=True, kw_only=True, eq=False)
class JointWorld(World):
    """Groups with an intercept in each linear predictor, any two of which have `across` as their
    correlation. Averages are over them all at once."""

    across: float = 0.0

    @classmethod
    def of(cls, world, rows_each, sd, across=0.0):
        own = {field.name: getattr(world, field.name) for field in fields(World)}
        grouping = {"groups": lambda rows: rows // rows_each, "group_sd": {INTERCEPT: sd}}
        return cls(**own | grouping, across=across)

    @property
    def root(self):
        correlations = np.where(np.eye(self.stages), 1.0, self.across)
        return self.group_sd[INTERCEPT] * np.linalg.cholesky(correlations)

    def draw_effects(self, rng, groups):
        return {INTERCEPT: rng.normal(size=(groups, self.stages)) @ self.root.T}

    def average(self, rows):
        places = np.array(list(product(range(len(_NODES)), repeat=self.stages)))
        weights = _WEIGHTS[places].prod(axis=1)
        eta = self.linear_predictors(rows) + (_NODES[places] @ self.root.T)[:, None]
        means = self.outcome.mean(self.outcome.inverse_link(eta.reshape(-1, self.stages)), {})
        return np.tensordot(weights / weights.sum(), means.reshape(len(weights), len(rows), -1), 1)


def with_items(world, intercept, *, is_nested=False):
    """Twenty large groups with an sd of 0.6, which cross the pairs or hold them."""

    def predictors(rng, rows):
        item = np.arange(rows) // 2 % 20 if is_nested else rng.integers(0, 20, rows)
        return usual_predictors(rng, rows) | {"item": item, "by_item": rng.normal(0, 0.6, 20)[item]}

    coef = world.coef | {INTERCEPT: (intercept,)}
    return replace(
        world, coef=coef, predictors=predictors, offset=lambda rows: rows[["by_item"]].to_numpy()
    )


def believing_of_a_group(formula, sample):
    """A fit with an honest belief about "a" in the first group."""
    row = {"x": 0.5, "z": 0.0, "t": 1, "g": 0}
    truth = sample.world.mean(pd.DataFrame([row]), sample.effects)[0, 0]
    stated = float(expit(sample.rng.normal(logit(truth), 0.4)))
    return lt.nested(formula, sample.data, beliefs=[lt.Belief(row, {"a": stated}, logit_sd=0.4)])


def settings(chain, ordered, softmax, binomial):
    nested = fitting(lt.nested)
    polr = fitting(lt.polr)
    inclusive = fitting(lt.nested, inclusive="estimate")
    rating = JointWorld.of(
        replace(ordered, outcome=outcomes.Cumulative((-2.2, -0.7, 0.9, 2.5))), 8, 2.0
    )
    strong = {"x": (1.5, -1.5)}
    options = {"formula": BY_GROUP, "sizes": (800,)}
    return (
        Setting(
            "nested, a five-point rating, 100 people, sd 2",
            rating,
            nested,
            ("top share",),
            **options,
        ),
        Setting(
            "polr, a five-point rating, 100 people, sd 2",
            rating,
            polr,
            (*ESTIMATES, "p_value", "equal_slopes"),
            **options,
        ),
        Setting(
            "bayespolr, 15 groups of 10",
            JointWorld.of(ordered, 10, 1.0),
            fitting(lt.bayespolr),
            (*ESTIMATES, "p_value", "anova", "check"),
            formula=BY_GROUP,
            sizes=(150,),
        ),
        Setting(
            "multinom, 100 groups of 8",
            JointWorld.of(softmax, 8, 1.5, 0.5),
            fitting(lt.multinom),
            (*ESTIMATES, "correlations", "p_value"),
            **options,
        ),
        Setting(
            "nested, groups of 8, a multinomial truth",
            JointWorld.of(softmax, 8, 1.5, 0.5),
            nested,
            ("top share",),
            **options,
        ),
        Setting(
            "nested, groups of 8, independent stages",
            JointWorld.of(chain, 8, 2.0),
            nested,
            (*ESTIMATES, "correlations", "p_value"),
            **options,
        ),
        Setting(
            "nested, groups of 8, correlated stages",
            JointWorld.of(chain, 8, 1.5, 0.7),
            nested,
            (*ESTIMATES, "correlations", "check"),
            formula=BY_GROUP,
            sizes=(160, 800),
        ),
        Setting(
            "nested, groups of 8, opposed stages",
            JointWorld.of(chain, 8, 1.5, -0.6),
            nested,
            ("tidy", "top share", "scales", "correlations"),
            **options,
        ),
        Setting(
            "nested, groups of 8, a shared effect",
            JointWorld.of(chain, 8, 1.5, 1 - 1e-9),
            fitting(lt.nested, across_stages="shared"),
            ("tidy", *PREDICTIONS, "scales"),
            **options,
        ),
        Setting(
            "binomial, 3,000 pairs, sd 2",
            JointWorld.of(binomial, 2, 2.0),
            fitting(lt.bayesglm, family="binomial"),
            ("tidy", "top share", "scales"),
            formula=BY_GROUP,
            sizes=(6000,),
        ),
        *(
            Setting(
                f"binomial, a rare outcome in 1,000 pairs {where} 20 items",
                JointWorld.of(with_items(binomial, -3.0, is_nested=where == "within"), 2, 2.0),
                fitting(lt.bayesglm, family="binomial"),
                ("tidy", "scales", "item effects", "p_value"),
                formula=WITH_ITEMS,
                sizes=(2000,),
            )
            for where in ("crossed with", "within")
        ),
        Setting(
            "binomial, a rare outcome, crossed pairs that do not vary",
            JointWorld.of(with_items(binomial, -3.0), 2, 0.0),
            fitting(lt.bayesglm, family="binomial"),
            ("group term",),
            formula=WITH_ITEMS,
            sizes=(1000,),
            alternative=JointWorld.of(with_items(binomial, -3.0), 2, 1.5),
        ),
        Setting(
            "nested, a belief about one group",
            JointWorld.of(chain, 15, 0.8),
            believing_of_a_group,
            ("tidy", "believed group"),
            formula=BY_GROUP,
            sizes=(450,),
        ),
        Setting(
            "nested, inclusive, a multinomial truth",
            replace(softmax, coef=softmax.coef | strong),
            inclusive,
            ("predict", "effects", "inclusive"),
            sizes=(150, 2000),
        ),
        Setting(
            "nested, inclusive, a chain",
            replace(chain, coef=chain.coef | strong),
            inclusive,
            ("predict", "effects", "inclusive", "anova", "check"),
            sizes=(150, 2000),
        ),
        Setting(
            "polr, proportional odds",
            ordered,
            polr,
            ("equal_slopes", "all slopes equal"),
            alternative=replace(chain, departure=0.5),
        ),
        Setting(
            "polr, nominal terms",
            ordered,
            fitting(lt.polr, nominal="~ x + t"),
            ("predict", "effects", "p_value"),
        ),
    )
