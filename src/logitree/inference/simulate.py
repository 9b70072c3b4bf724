"""Random outcomes from a fit: each draw takes its own parameters, and then the rows' outcomes."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from logitree.arrays import Floats, Ints
from logitree.errors import DataError, SpecError
from logitree.inference.predict import as_categories
from logitree.inference.rows import NewRows
from logitree.model.record import GroupEffects, Rows
from logitree.model.rules import Context, MeanRule


def generator(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise SpecError(
            f"seed must be a whole number that is not negative, or a NumPy Generator; got {seed!r}."
        ) from None


def positive_count(name: str, value: Any) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < 1:
        raise SpecError(f"{name} must be a positive whole number; got {value!r}.")
    return int(value)


def simulate(new: NewRows, draws: int, seed: Any, trials: Any) -> pd.DataFrame:
    record, rule, rng = new.record, new.record.rule, generator(seed)
    draws = positive_count("draws", draws)
    if isinstance(rule, MeanRule) and rule.family.name.startswith("quasi"):
        raise SpecError(f"The {rule.family.name} family has no distribution to draw outcomes from.")
    sizes = _read_trials(new, trials)
    params, entropy = record.draw(draws, rng), int(rng.integers(2**63))
    unknown = UnknownGroups(new, params, rng)
    result = np.full((draws, len(new.table)), np.nan)

    def draw_block(positions: Ints) -> None:
        # A stream for each block gives one result however the blocks are shared among threads.
        own = np.random.default_rng([entropy, positions[0]])
        rows = new.encode(positions)
        eta = record.eta(rows, params)
        unknown.add_to(eta, rows, own)
        expected = rule.predict(
            eta, Context(None if rows.available is None else rows.available[:, None])
        )
        if isinstance(rule, MeanRule):
            result[:, positions] = _from_family(rule, expected[0], sizes[positions], own)
        else:
            result[:, positions] = draw_categories(expected, own)

    new.map(draw_block, draws * (len(record.predictors) + 1))
    if not rule.categories or trials is not None:
        return pd.DataFrame(result.T, index=new.table.index).rename_axis(columns="draw")
    codes = np.nan_to_num(result, nan=-1).astype(np.int16)
    columns = {draw: as_categories(own, rule) for draw, own in enumerate(codes)}
    return pd.DataFrame(columns, index=new.table.index).rename_axis(columns="draw")


class UnknownGroups:
    """Fresh effects for groups that a stage has not seen. Rows of one group share theirs."""

    def __init__(self, new: NewRows, params: Floats, rng: np.random.Generator) -> None:
        self.parts: list[tuple[int, GroupEffects, Floats, Ints, Floats]] = []
        for position, varying in new.record.varying() if new.averaged else ():
            root, groups = params[varying.root], np.arange(0)
            effects: Floats = np.empty(0)
            if new.groups:
                groups = np.unique(new.groups[varying.grouping][new.complete])
                groups = groups[varying.slots_in(groups) < 0]
                effects = _draw_effects(root, len(groups) + 1, rng)
            self.parts.append((position, varying, root, groups, effects))

    def add_to(self, eta: Floats, rows: Rows, rng: np.random.Generator) -> None:
        for position, varying, root, groups, effects in self.parts:
            if rows.groups:
                own = effects[..., np.searchsorted(groups, rows.groups[varying.grouping])]
            else:
                own = _draw_effects(root, len(rows.x), rng)
            z = varying.design(rows) * (varying.slots_of(rows) < 0)
            eta[position] += (own * z[:, None]).sum(axis=0)


def _draw_effects(root: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Columns by draws by groups, from roots laid out as columns by columns by draws."""
    effects: Floats = np.einsum("jkd,kdg->jdg", root, rng.standard_normal((*root.shape[1:], count)))
    return effects


def draw_categories(probabilities: Floats, rng: np.random.Generator) -> Ints:
    """One category for each slice along the first axis; never one of probability zero."""
    cumulative = np.cumsum(probabilities, axis=0)
    drawn: Ints = (cumulative <= rng.random(cumulative.shape[1:]) * cumulative[-1]).sum(axis=0)
    return drawn


def _read_trials(new: NewRows, trials: Any) -> Ints:
    rule = new.record.rule
    name = new.table.attach("trials", trials)
    if name is None:
        return np.ones(len(new.table), dtype=np.int64)
    if not (isinstance(rule, MeanRule) and rule.family.name == "binomial"):
        raise SpecError("trials= is for a binomial lt.bayesglm fit; others draw one outcome a row.")
    sizes = new.table.amounts(name, "Trials")
    if (wrong := sizes != np.round(sizes)).any():
        raise DataError(
            f"Trials must be whole numbers, but are not in {new.table.describe_rows(wrong)}."
        )
    return sizes.astype(np.int64)


def _from_family(rule: MeanRule, mean: Floats, sizes: Ints, rng: np.random.Generator) -> Floats:
    family, dispersion = rule.family, rule.dispersion
    # A draw of the coefficients can stray outside the means that a link such as identity allows.
    mean = np.nan_to_num(mean).clip(family.variance.lowest, family.variance.highest)
    if family.name == "gaussian":
        return rng.normal(mean, np.sqrt(dispersion))
    if family.name == "binomial":
        return rng.binomial(sizes, mean).astype(np.float64)
    if family.name == "poisson":
        return rng.poisson(np.minimum(mean, 1e18)).astype(np.float64)
    if family.name == "Gamma":
        return rng.gamma(1 / dispersion, mean * dispersion)
    return rng.wald(np.maximum(mean, 1e-300), 1 / dispersion)
