"""A model's columns and stages without its outcome, and what a prior alone predicts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from logitree.arrays import Floats
from logitree.data.conditioning import Moments, condition
from logitree.data.design import prepare
from logitree.data.table import Table
from logitree.errors import SpecError
from logitree.formula.terms import parse_formula
from logitree.model.layout import lay_out
from logitree.model.plans.tree import stages_of
from logitree.model.priors import require_usable, scale_divisors, spell_out
from logitree.model.rows import NewRows
from logitree.model.rules import MeanRule, Rule, TreeRule
from logitree.model.rules.base import Context
from logitree.model.stages import stage_for_family
from logitree.model.stages.base import Stage
from logitree.model.structure import Rows, Structure
from logitree.spec.aliases import ColumnLike, DataLike, LinkLike, PriorLike, Seed, TreeLike
from logitree.spec.arguments import DEFAULT_LINK, generator, positive_count
from logitree.spec.link import BINARY_LINKS, read_link
from logitree.spec.prior import Prior
from logitree.spec.tree import Tree, leaves_of


@dataclass(frozen=True)
class PriorModel:
    """A structure with no data behind it.

    Which rows reach a stage depends on the outcome, so `moments` are those of all rows.
    """

    structure: Structure
    tree: Tree | None
    moments: Moments

    @classmethod
    def of(cls, formula: str, data: DataLike, tree: Any, link: Any, weights: Any) -> PriorModel:
        table = Table(data)
        weights = table.attach("weights", weights)
        parsed = parse_formula(formula, tuple(name for name in table.names if name != weights))
        if parsed.groups or not parsed.intercept:
            raise SpecError(
                "Give the formula with its intercept and without group terms: these priors are "
                "for a typical group."
            )
        repeats = table.amounts(weights, "Weights") if weights else np.ones(len(table))
        design = prepare([parsed], table, repeats)
        (side,) = design.sides
        name = parsed.response_label
        dtype = table.series(name).dtype if name in table else None
        if tree is None and isinstance(dtype, pd.CategoricalDtype) and len(dtype.categories) > 2:
            if not dtype.ordered:
                raise SpecError(
                    "Give tree=: the default one would depend on the outcome's frequencies."
                )
            tree = list(dtype.categories)
        checked = None if tree is None else Tree.parse(tree, leaves_of(tree))
        rule = _rule(name, checked, link)
        structure = lay_out(design, rule, [side] * len(rule.stages), lambda _: design.rows)
        x = design.matrix(design.rows).columns(side.columns)
        # As in arm, `bayesglm` measures its columns without the weights.
        counted = None if checked is None else repeats[design.rows]
        return cls(structure, checked, condition(x, counted, intercept=True)[0])


def _rule(outcome: str, tree: Tree | None, link: Any) -> Rule:
    if tree is None:
        stage = stage_for_family("binomial", read_link(link, BINARY_LINKS, "a stage"), None)
        return MeanRule(stages=(stage,), outcome=outcome)
    for node in tree.stages:
        if node.ordered:
            raise SpecError(
                f"This needs yes/no stages, which {node.name!r} is not. Write it as a chain."
            )
    return TreeRule(stages=stages_of(tree, link, tree.categories), categories=tree.categories)


def prior_predict(
    formula: str,
    data: DataLike,
    new: DataLike | None = None,
    *,
    prior: PriorLike | None = None,
    tree: TreeLike | None = None,
    link: LinkLike | Mapping[str, LinkLike] = DEFAULT_LINK,
    weights: ColumnLike | None = None,
    draws: int = 1000,
    seed: Seed = None,
) -> pd.DataFrame:
    """Draws of the probabilities that a prior implies for `new` rows, before any outcome is seen.

    `data` gives the predictors' levels and spreads, and need not hold the outcome.
    With no `tree`, an ordered Categorical is chained, and anything else is taken as
    the yes/no outcome of `bayesglm`. The result is indexed by (draw, row).
    """
    model = PriorModel.of(formula, data, tree, link, weights)
    rng = generator(seed)
    structure = model.structure
    rule = model.structure.rule
    draws = positive_count("draws", draws)
    priors = (
        [prior or Prior()] if model.tree is None else model.tree.by_stage("prior", prior, Prior())
    )
    params = np.vstack(
        [_draw(model, *pair, draws, rng) for pair in zip(priors, rule.stages, strict=True)]
    )

    def predicted(rows: Rows) -> Floats:
        return rule.predict(structure.eta(rows, params), Context())

    rows = NewRows.read(structure, Table(data if new is None else new, "the new data"))
    values = rows.fill((len(rule.outputs), draws), predicted)
    index = pd.MultiIndex.from_product(
        [range(draws), rows.table.index.to_flat_index()], names=["draw", "row"]
    )
    return pd.DataFrame(values.reshape(len(rule.outputs), -1).T, index, rule.outputs)


def _draw(
    model: PriorModel, given: Any, stage: Stage, draws: int, rng: np.random.Generator
) -> Floats:
    encoding = model.structure.encoding
    columns = model.structure.predictors[0].columns
    prior = require_usable(given, "each stage", encoding, columns)
    spelt = spell_out(prior, encoding, columns, stage.prior_factor)
    if np.isinf(spelt.scale).any():
        raise SpecError("A flat prior is no distribution, so nothing can be drawn from it.")
    scale = spelt.scale / scale_divisors(prior.scaled, model.moments.spread)
    noise = rng.standard_t(np.minimum(spelt.df, 1e12)[:, None], (len(columns), draws))
    coef: Floats = spelt.mean[:, None] + scale[:, None] * noise
    centres = model.moments.means if prior.scaled else spelt.centres
    if centres is not None:
        coef[0] -= centres[1:] @ coef[1:]
    return coef
