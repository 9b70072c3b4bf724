"""A model's columns and stages without its outcome, and what a prior alone predicts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from logitree.arrays import Floats
from logitree.data.table import Table
from logitree.data.training import prepare
from logitree.data.weights import row_weights
from logitree.errors import SpecError
from logitree.estimate.conditioning import Moments, condition
from logitree.fitting.layout import Layout
from logitree.fitting.priors import link_factor, require_known_terms, spell_out
from logitree.formula.terms import parse_formula
from logitree.inference.predict import outputs
from logitree.inference.rows import NewRows
from logitree.inference.simulate import generator, positive_count
from logitree.model.record import Record
from logitree.model.rules import Context, MeanRule, Rule, TreeRule
from logitree.model.stages import BinaryStage
from logitree.spec.family import Family
from logitree.spec.link import BINARY_LINKS, ProbabilityLink, read_link
from logitree.spec.prior import Prior
from logitree.spec.tree import Tree, leaves_of


@dataclass(frozen=True)
class PriorModel:
    """Which rows reach a stage depends on the outcome, so `moments` are those of all rows."""

    record: Record
    tree: Tree | None
    links: list[ProbabilityLink]
    moments: Moments

    @classmethod
    def of(cls, formula: str, data: Any, tree: Any, link: Any, weights: Any) -> PriorModel:
        table = Table(data)
        weights = table.attach("weights", weights)
        parsed = parse_formula(formula, tuple(name for name in table.names if name != weights))
        if parsed.groups or not parsed.intercept:
            raise SpecError(
                "Give the formula with its intercept and without group terms: these priors are "
                "for a typical group."
            )
        repeats = row_weights(table, {"weights": weights})
        training = prepare([parsed], table, repeats, as_repeats=True)
        (side,), encoding = training.sides, training.encoding
        name = parsed.response_label
        dtype = table.series(name).dtype if name in table else None
        if tree is None and isinstance(dtype, pd.CategoricalDtype) and len(dtype.categories) > 2:
            if not dtype.ordered:
                raise SpecError(
                    "Give tree=: the default one would depend on the outcome's frequencies."
                )
            tree = list(dtype.categories)
        checked = None if tree is None else Tree.parse(tree, leaves_of(tree))
        stages = [""] if checked is None else checked.names
        given = [link] if checked is None else checked.by_stage("link", link, "logit")
        links = [
            own
            for g in given
            if isinstance(own := read_link(g, BINARY_LINKS, "a stage"), ProbabilityLink)
        ]
        layout = Layout()
        for stage in stages:
            layout.add(
                stage,
                [encoding.names[column] for column in side.columns],
                side.columns,
                side.offsets,
            )
        x = encoding.matrix(training.variables, training.rows).columns(side.columns)
        moments, _ = condition(x, repeats[training.rows], intercept=True)
        return cls(layout.record(training, _rule(name, checked, links)), checked, links, moments)


def _rule(outcome: str, tree: Tree | None, links: list[ProbabilityLink]) -> Rule:
    if tree is None:
        return MeanRule(outcome, Family.binomial(links[0]))
    stages = []
    for stage, link in zip(tree.stages, links, strict=True):
        if stage.ordered:
            raise SpecError(
                f"This needs yes/no stages, which {stage.name!r} is not. Write it as a chain."
            )
        branches = tuple(tuple(map(tree.categories.index, branch)) for branch in stage.branches)
        stages.append(BinaryStage(stage.name, branches, link))
    return TreeRule(tree.categories, tuple(stages))


def prior_predict(
    formula: str,
    data: Any,
    new: Any = None,
    *,
    prior: Any = None,
    tree: Any = None,
    link: Any = "logit",
    weights: Any = None,
    draws: int = 1000,
    seed: Any = None,
) -> pd.DataFrame:
    """Draws of the probabilities that a prior implies for `new` rows, before any outcome is seen.

    `data` gives the predictors' levels and spreads, and need not hold the outcome.
    With no `tree`, an ordered Categorical is chained, and anything else is taken as
    the yes/no outcome of `bayesglm`. The result is indexed by (draw, row).
    """
    model, rng = PriorModel.of(formula, data, tree, link, weights), generator(seed)
    record, draws = model.record, positive_count("draws", draws)
    priors = (
        [prior or Prior()] if model.tree is None else model.tree.by_stage("prior", prior, Prior())
    )
    params = np.vstack(
        [_draw(model, own, link, draws, rng) for own, link in zip(priors, model.links, strict=True)]
    )
    rows = NewRows.read(record, Table(data if new is None else new, "the new data"))
    labels = outputs(record.rule)
    values = rows.fill(
        (len(labels), draws), lambda own: record.rule.predict(record.eta(own, params), Context())
    )
    index = pd.MultiIndex.from_product(
        [range(draws), rows.table.index.to_flat_index()], names=["draw", "row"]
    )
    return pd.DataFrame(values.reshape(len(labels), -1).T, index, labels)


def _draw(
    model: PriorModel, prior: Any, link: ProbabilityLink, draws: int, rng: np.random.Generator
) -> Floats:
    if not isinstance(prior, Prior):
        raise SpecError(
            f"A prior must be an lt.Prior or, with a tree, a dict of them by stage; got {prior!r}."
        )
    encoding, columns = model.record.encoding, model.record.predictors[0].columns
    require_known_terms("The prior", prior.terms, encoding, columns)
    spelt = spell_out(prior, encoding, columns, link_factor(link))
    if np.isinf(spelt.scale).any():
        raise SpecError("A flat prior is no distribution, so nothing can be drawn from it.")
    scale = spelt.scale / (model.moments.spread if prior.scaled else 1.0)
    noise = rng.standard_t(np.minimum(spelt.df, 1e12)[:, None], (len(columns), draws))
    coef: Floats = spelt.mean[:, None] + scale[:, None] * noise
    centres = model.moments.means if prior.scaled else spelt.centres
    if centres is not None:
        coef[0] -= centres[1:] @ coef[1:]
    return coef
