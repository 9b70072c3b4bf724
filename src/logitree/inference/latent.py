"""The story that a logit tells: a score, independent noise, and a decision by their sum's sign."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from logitree.arrays import Floats
from logitree.data.outcome import offered_branches
from logitree.errors import SpecError
from logitree.inference.rows import NewRows
from logitree.inference.simulate import UnknownGroups, generator, positive_count
from logitree.model.rules import MeanRule, Rule, TreeRule
from logitree.model.stages import BinaryStage, CumulativeStage
from logitree.spec.labels import spell
from logitree.spec.link import Logit, ProbabilityLink, Robust


def simulate_latent(new: NewRows, draws: int, seed: Any) -> pd.DataFrame:
    """A yes/no stage takes its first branch if score + noise > 0.

    In an ordered stage the score is measured from the first cutpoint, and the
    decision is the interval between cutpoints that the sum falls in.
    """
    record, rng, draws = new.record, generator(seed), positive_count("draws", draws)
    rule = _as_tree(record.rule)
    params, rows = record.draw(draws, rng), new.encode(new.complete)
    eta = record.eta(rows, params)
    UnknownGroups(new, params, rng).add_to(eta, rows, rng)
    reached, parts = {sum(rule.stages[0].branches, ()): np.ones(eta.shape[1:], dtype=bool)}, []
    for stage, span in zip(rule.stages, rule.spans, strict=True):
        assert isinstance(stage, BinaryStage | CumulativeStage)
        score, quantile = eta[span.start], _quantiles(stage.link, rng.random(eta.shape[1:]))
        if isinstance(stage, BinaryStage):
            noise, taken = -quantile, (score - quantile <= 0).astype(np.intp)
        else:
            cuts = np.cumsum(np.concatenate([0 * score[None], np.exp(eta[span][1:])]), axis=0)
            noise, taken = quantile, (score + quantile > cuts).sum(axis=0)
        if rows.available is not None:
            offered = offered_branches(stage.branches, rows.available)
            taken = np.where(offered.all(axis=0), taken, offered.argmax(axis=0))
            noise = np.where(offered.all(axis=0), noise, np.nan)
        here = reached[sum(stage.branches, ())]
        reached |= {branch: here & (taken == place) for place, branch in enumerate(stage.branches)}
        names = np.array(
            ["+".join(spell(rule.categories[k]) for k in own) for own in stage.branches],
            dtype=object,
        )
        columns = {"score": score, "noise": noise, "decision": names[taken], "reached": here}
        parts.append(
            pd.DataFrame(
                {"stage": stage.name} | {name: own.ravel() for name, own in columns.items()}
            )
        )
    chosen = np.argmax([reached[(k,)].ravel() for k in range(len(rule.categories))], axis=0)
    index = new.table.index.to_flat_index()[np.tile(new.complete, draws)]
    shared = {
        "draw": np.repeat(np.arange(draws), len(new.complete)),
        "row": index,
        "category": pd.Index(rule.categories)[chosen],
    }
    table = (
        pd.concat(parts).join(pd.DataFrame(shared)).sort_index(kind="stable").reset_index(drop=True)
    )
    return table[["draw", "row", "stage", "reached", "score", "noise", "decision", "category"]]


def _as_tree(rule: Rule) -> TreeRule:
    if (
        isinstance(rule, MeanRule)
        and rule.family.name == "binomial"
        and isinstance(rule.family.link, ProbabilityLink)
    ):
        return TreeRule(
            rule.categories or (0, 1), (BinaryStage(rule.name, ((1,), (0,)), rule.family.link),)
        )
    if isinstance(rule, TreeRule) and all(
        isinstance(s, BinaryStage | CumulativeStage) for s in rule.stages
    ):
        return rule
    raise SpecError(
        "latent=True needs one tree of yes/no or ordered stages, or a binomial bayesglm."
    )


def _quantiles(link: ProbabilityLink, uniform: Floats) -> Floats:
    """Under the robust link the noise is now and then infinite: the label is pure chance."""
    if isinstance(link, Robust):
        inner = ((uniform - link.eps) / (1 - 2 * link.eps)).clip(0, 1)
        with np.errstate(divide="ignore"):
            return Logit().predictor(inner)
    return link.predictor(uniform.ravel()).reshape(uniform.shape)
