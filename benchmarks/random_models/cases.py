"""One seed gives one table and one call. Every model has proper priors, and so has a mode."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

import logitree as lt
from benchmarks.random_models.tables import (
    choose,
    disguise,
    draw_categories,
    draw_predictors,
    draw_scores,
    essential_rows,
)

LINKS = ("probit", "probit", "cloglog", "cloglog", "cauchit", lt.Robit(5), lt.Robust(0.03))
GROUP_TERMS = (
    *["(1 | g)"] * 5,
    *["(1 + x0 | g)"] * 2,
    "(x0 || g)",
    "(1 | g) + (1 | h)",
    "(1 | g/h)",
)


@dataclass(frozen=True)
class Case:
    """A call. With `imputation`, the arguments of `lt.impute`, the data are imputed first."""

    function: Callable
    formula: str
    data: pd.DataFrame
    options: dict
    imputation: dict | None = None

    def fit(self, data=None, **changes):
        data = self.data if data is None else data
        options = {"engine": "numpy"} | self.options | changes
        if self.imputation is None:
            return self.function(self.formula, data, **options)
        return lt.impute(data, **self.imputation).fit(self.formula, self.function, **options)

    def __str__(self):
        options = "".join(f", {name}={value!r}" for name, value in self.options.items())
        rows = f"<{len(self.data)} rows{', imputed' if self.imputation else ''}>"
        return f"{self.function.__name__}({self.formula!r}, {rows}{options})"


class Draft:
    """A case in the making. Each method adds one feature, to the table and to the call."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.table = draw_predictors(self.rng)
        self.frame = self.table.frame
        self.options = {}
        self.imputation = None

    def chance(self, probability):
        return self.rng.random() < probability

    def choose(self, *options):
        return choose(self.rng, *options)

    @property
    def labels(self):
        return self.frame["y"].cat.categories.tolist()

    def categories(self, *, ordered=False, count=None, group_sd=0.0):
        count = count or self.choose(3, 3, 3, 4, 4, 5, 6)
        self.frame["y"] = draw_categories(
            self.rng, self.table, count, ordered=ordered, group_sd=group_sd
        )

    def tree(self):
        parts = [self.labels[i] for i in self.rng.permutation(len(self.labels))]
        while len(parts) > 1:
            first = self.rng.integers(len(parts) - 1)
            parts[first : first + 2] = [parts[first : first + 2]]
        self.options["tree"] = parts[0]

    def tree_or_pooling(self):
        if self.frame["y"].cat.ordered:
            self.options["pooling"] = self.choose(*["partial"] * 3, "common", "complete", 0.3)
        elif self.chance(0.6):
            self.tree()

    def link(self):
        if self.chance(0.4):
            self.options["link"] = self.choose(*LINKS)

    def group_term(self):
        term = self.choose(*GROUP_TERMS)
        self.table.terms.append(term)
        self.frame["g"] = [f"group {code}" for code in self.table.group]
        if "h" in term:
            self.frame["h"] = self.rng.permutation(len(self.frame)) % 5

    def belief(self):
        rows = self.frame.drop(columns="y")
        at = rows.head(12) if self.chance(0.25) else rows.iloc[0].to_dict()
        stated = {self.choose(*self.labels): self.rng.uniform(0.05, 0.6)}
        strength = self.choose({"n": 25}, {"sd": 0.05}, {"logit_sd": 0.25})
        self.options["beliefs"] = [lt.Belief(at, stated, **strength)]

    def weights(self, *, survey=False):
        rows = len(self.frame)
        if self.chance(0.3):
            few = self.rng.integers(0, 4, rows)
            uneven = np.ceil(self.rng.lognormal(0, 2.5, rows))
            census = self.rng.integers(500, 20_000, rows)
            self.frame["w"] = self.choose(few, few, few, uneven, census) + essential_rows(
                self.frame
            )
            self.options["weights"] = "w"
        elif survey and self.chance(0.3):
            self.frame["sw"] = self.rng.lognormal(7, self.choose(0.3, 2), rows)
            self.frame["psu"] = self.table.group
            weighted, clustered = {"sampling_weights": "sw"}, {"cluster": "psu"}
            self.options |= self.choose(weighted, clustered, weighted | clustered)

    def availability(self):
        if self.chance(0.15):
            last = self.labels[-1]
            self.frame["open"] = (self.frame["y"] == last) | (
                self.rng.random(len(self.frame)) < 0.6
            )
            self.frame["open"] |= essential_rows(self.frame)
            self.options["available"] = {last: "open"}

    def baseline(self):
        if self.chance(0.12):
            names = {label: f"p{k}" for k, label in enumerate(self.labels)}
            shares = self.rng.dirichlet(np.full(len(names), 3), len(self.frame))
            self.frame[list(names.values())] = shares
            self.options["baseline"] = names
            if "pooling" not in self.options and self.chance(0.4):
                self.options["baseline_slope"] = True

    def gaps(self, columns, share):
        spare = ~essential_rows(self.frame)
        for name in columns:
            self.frame[name] = self.frame[name].mask(spare & (self.rng.random(len(spare)) < share))


# Each kind of case completes a draft, and returns its fitting function.


def _tree(draft, ordered=False):
    draft.categories(ordered=ordered)
    draft.tree_or_pooling()
    draft.link()
    draft.weights(survey=True)
    draft.availability()
    draft.baseline()
    if draft.table.terms[0] == "x0" and draft.chance(0.2):
        draft.gaps(["x0"], 0.05)
    return lt.nested


def _groups(draft):
    draft.categories(ordered=draft.chance(0.2), group_sd=draft.choose(0, 0.7, 0.7, 0.7, 3))
    draft.group_term()
    draft.tree_or_pooling()
    draft.link()
    draft.weights()
    draft.availability()
    draft.baseline()
    return lt.nested


def _beliefs(draft):
    function = draft.choose(*[lt.nested] * 4, lt.bayespolr, lt.multinom)
    draft.categories(ordered=function is lt.bayespolr or draft.chance(0.2))
    draft.belief()
    if function is lt.nested:
        draft.tree_or_pooling()
        draft.link()
    elif function is lt.multinom:
        draft.options["prior"] = lt.Prior()
    draft.weights()
    return function


def _ordered(draft, survey=True):
    draft.categories(ordered=True, group_sd=0.0 if survey else draft.choose(0, 0.7, 3))
    draft.weights(survey=survey)
    if draft.chance(0.5):
        draft.options["method"] = draft.choose("logistic", "logistic", "probit", "loglog")
        return lt.bayespolr
    first, *rest = draft.labels
    whole = len(rest) < 3 or draft.chance(0.4)
    draft.options["tree"] = lt.Ordered(first, *rest) if whole else [first, lt.Ordered(*rest)]
    draft.options["link"] = draft.choose("logit", "logit", "probit")
    return lt.nested


def _multinom(draft, survey=True):
    draft.categories(group_sd=0.0 if survey else draft.choose(0, 0.7, 3))
    draft.options["prior"] = lt.Prior()
    draft.weights(survey=survey)
    draft.availability()
    return lt.multinom


def _joint_groups(draft):
    function = draft.choose(_ordered, _multinom, _inclusive)(draft, survey=False)
    draft.group_term()
    if function is not lt.bayespolr and draft.chance(0.3):
        draft.options["across_stages"] = draft.choose("shared", "independent")
    if draft.chance(0.1):
        draft.options["quadrature"] = 1
    return function


def _inclusive(draft, survey=True):
    draft.categories(group_sd=0.0 if survey else draft.choose(0, 0.7, 3))
    draft.tree()
    draft.options["inclusive"] = draft.choose("estimate", "estimate", 1, 0.5)
    draft.weights(survey=survey)
    draft.availability()
    return lt.nested


def _nominal(draft):
    function = _ordered(draft)
    draft.options["nominal"] = f"~ {draft.choose(*draft.table.terms)}"
    return function


def _glm(draft):
    family = draft.options["family"] = draft.choose("binomial", "binomial", "poisson", "gaussian")
    group_sd = draft.choose(0, 0, 0.7)
    score = np.clip(draw_scores(draft.rng, draft.table, 1, group_sd)[:, 0], -4, 4)
    if family == "binomial":
        draft.categories(count=2, group_sd=group_sd)
        draft.link()
    elif family == "poisson":
        draft.frame["y"] = draft.rng.poisson(np.exp(score + draft.choose(-2, 0, 4)))
    else:
        noise = draft.rng.standard_t(3, len(score))
        draft.frame["y"] = draft.choose(1e-4, 1, 1e5) * (score + noise)
    if group_sd:
        draft.group_term()
    draft.weights(survey=not group_sd)
    return lt.bayesglm


def _splits(draft):
    function = draft.choose(*[lt.ensemble] * 4, lt.one_vs_rest, lt.pairwise, lt.output_codes)
    draft.categories()
    draft.weights()
    if function is lt.ensemble:
        draft.options["trees"] = draft.choose(5, 20)
    if function in (lt.ensemble, lt.output_codes):
        draft.options["seed"] = 0
    if function is not lt.output_codes:
        draft.availability()
    return function


def _imputation(draft):
    draft.categories(group_sd=draft.choose(0, 0.7, 3))
    draft.tree_or_pooling()
    draft.link()
    draft.gaps(list(draft.frame), 0.12)
    draft.imputation = {"m": 2, "iterations": 3, "seed": 0}
    if draft.chance(0.3):
        draft.frame["g"] = [f"group {code}" for code in draft.table.group]
        draft.imputation["groups"] = "g"
    return lt.nested


KINDS = {
    "tree": _tree,
    "pooling": lambda draft: _tree(draft, ordered=True),
    "groups": _groups,
    "beliefs": _beliefs,
    "ordered": _ordered,
    "multinom": _multinom,
    "bayesglm": _glm,
    "splits": _splits,
    "imputation": _imputation,
}
# Seeds take these in turn, so that any run of them has every kind.
_ROTA = (*KINDS, "tree", "groups", "tree", "bayesglm")
KINDS |= {"joint groups": _joint_groups, "inclusive": _inclusive, "nominal": _nominal}
# From this seed, the rota has those kinds too.
_WIDER_FROM = 2000
_WIDER_ROTA = (*KINDS, "joint groups", "groups", "joint groups")


def kind_of(seed):
    rota = _ROTA if seed < _WIDER_FROM else _WIDER_ROTA
    return rota[seed % len(rota)]


def draw(seed):
    draft = Draft(seed)
    function = KINDS[kind_of(seed)](draft)
    formula = f"y ~ {' + '.join(draft.table.terms)}"
    return Case(
        function, formula, disguise(draft.rng, draft.frame), draft.options, draft.imputation
    )
