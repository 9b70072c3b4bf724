"""Random outcomes from a fit: each draw takes its own parameters, and then the rows' outcomes."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from logitree.arrays import Floats, Ints
from logitree.errors import DataError, SpecError
from logitree.inference.fitted import FittedModel
from logitree.inference.predict import as_categories
from logitree.model.group_terms import GroupTerm
from logitree.model.rows import NewRows
from logitree.model.rules.base import Context
from logitree.model.structure import Rows
from logitree.spec.aliases import ColumnLike, Seed
from logitree.spec.arguments import generator, positive_count


def simulate(
    model: FittedModel, new: NewRows, draws: int, seed: Seed, trials: ColumnLike | int | None
) -> pd.DataFrame:
    rng = generator(seed)
    draws = positive_count("draws", draws)
    sizes = _read_trials(model, new, trials)
    params, rule = model.draw_with_rule(draws, rng)
    entropy = int(rng.integers(2**63))
    unknown = UnknownGroups(new, params, rng)
    as_counts = sizes is not None and len(rule.outputs) > 1
    result = np.full((*[len(rule.outputs)] * as_counts, draws, len(new.table)), np.nan)

    def draw_block(positions: Ints) -> None:
        # A stream for each block gives one result however the blocks are shared among threads.
        stream = np.random.default_rng([entropy, positions[0]])
        rows = new.encode(positions)
        eta = unknown.eta(rows, stream)
        context = Context(rows.available).for_draws()
        result[..., positions] = rule.simulate(
            eta, context, sizes if sizes is None else sizes[positions], stream
        )

    new.map(draw_block, draws * (len(model.structure.predictors) + 1))
    if as_counts:
        names = pd.MultiIndex.from_product([range(draws), rule.outputs], names=["draw", "category"])
        return pd.DataFrame(
            result.T.reshape(len(new.table), -1), index=new.table.index, columns=names
        )
    if not rule.categories or trials is not None:
        return pd.DataFrame(result.T, index=new.table.index).rename_axis(columns="draw")
    codes = np.nan_to_num(result, nan=-1).astype(np.int16)
    columns = {draw: as_categories(drawn, rule) for draw, drawn in enumerate(codes)}
    return pd.DataFrame(columns, index=new.table.index).rename_axis(columns="draw")


def simulate_latent(model: FittedModel, new: NewRows, draws: int, seed: Seed) -> pd.DataFrame:
    """The latent story: each stage's score, its noise, and the decision by their sum."""
    rule = model.rule.as_tree("latent=True")
    rng = generator(seed)
    draws = positive_count("draws", draws)
    params = model.draw_params(draws, rng)
    rows = new.encode(new.complete)
    eta = UnknownGroups(new, params, rng).eta(rows, rng)
    eta = rule.stage_predictors(eta, Context(rows.available).for_draws())
    offers = None if rows.available is None else rule.reached_offers(rows.available)
    reached = {rule.leaves: np.ones(eta.shape[1:], dtype=bool)}
    parts = []
    for position, (stage, span) in enumerate(zip(rule.stages, rule.spans, strict=True)):
        score, noise, taken = stage.decide(eta[span], rng.random(eta.shape[1:]))
        if offers is not None:
            is_decided = offers[position].all(axis=0)
            taken = np.where(is_decided, taken, offers[position].argmax(axis=0))
            noise = np.where(is_decided, noise, np.nan)
        here = reached[stage.categories]
        reached |= {branch: here & (taken == place) for place, branch in enumerate(stage.branches)}
        names = np.array(stage.branch_names(rule.categories), dtype=object)
        columns = {"reached": here, "score": score, "noise": noise, "decision": names[taken]}
        parts.append(
            pd.DataFrame({"stage": stage.name} | {n: v.ravel() for n, v in columns.items()})
        )
    chosen = np.argmax([reached[(k,)].ravel() for k in range(len(rule.categories))], axis=0)
    shared = {
        "draw": np.repeat(np.arange(draws), len(new.complete)),
        "row": new.table.index.to_flat_index()[np.tile(new.complete, draws)],
        "category": rule.outputs[chosen],
    }
    table = pd.concat(parts).join(pd.DataFrame(shared)).sort_index(kind="stable")
    return table.reset_index(drop=True)[["draw", "row", *parts[0].columns, "category"]]


@dataclass(frozen=True)
class _Fresh:
    """One term's `effects` (columns by draws by groups) for the unknown `groups`."""

    term: GroupTerm
    groups: Ints
    effects: Floats


class UnknownGroups:
    """Fresh effects for groups that a stage has not seen. Rows of one group share theirs."""

    def __init__(self, new: NewRows, params: Floats, rng: np.random.Generator) -> None:
        self.structure = new.structure
        self.params = params
        self.parts = list[_Fresh]()
        for term in new.structure.groups if new.averaged else ():
            groups = np.arange(0)
            effects = np.empty(0)
            if new.groups:
                groups = np.unique(new.groups[term.grouping][new.complete])
                groups = groups[term.slots_in(groups) < 0]
                effects = self._draw(term, len(groups) + 1, rng)
            self.parts.append(_Fresh(term, groups, effects))

    def _draw(self, term: GroupTerm, count: int, rng: np.random.Generator) -> Any:
        root = self.params[term.root]
        return np.einsum("jkd,kdg->jdg", root, rng.standard_normal((*root.shape[1:], count)))

    def eta(self, rows: Rows, rng: np.random.Generator) -> Floats:
        """Linear predictors by draws by rows. A row that names no group gets one of its own."""
        eta = self.structure.eta(rows, self.params)
        for part in self.parts:
            term = part.term
            if rows.groups:
                effects = part.effects[
                    ..., np.searchsorted(part.groups, rows.groups[term.grouping])
                ]
            else:
                effects = self._draw(term, len(rows.x), rng)
            z = rows.multipliers(term) * (rows.slots(term) < 0)
            for predictor, shift in zip(term.predictors, effects * z[:, None], strict=True):
                eta[predictor] += shift
        return eta


def _read_trials(model: FittedModel, new: NewRows, trials: ColumnLike | int | None) -> Ints | None:
    if isinstance(trials, Real):
        trials = np.full(len(new.table), trials)
    if (name := new.table.attach("trials", trials)) is None:
        return None
    if model.rule.count_distribution != "multinomial":
        raise SpecError(
            "trials= is for categories, or a binomial lt.bayesglm; others draw one outcome a row."
        )
    sizes = new.table.amounts(name, "Trials")
    if (wrong := sizes != np.round(sizes)).any():
        raise DataError(
            f"Trials must be whole numbers, but are not in {new.table.describe_rows(wrong)}."
        )
    return sizes.astype(np.int64)
