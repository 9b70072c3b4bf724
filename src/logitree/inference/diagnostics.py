"""A sampled fit's quantities by name, and how well their chains have mixed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from logitree.arrays import Floats, Ints
from logitree.inference.convergence import r_hat
from logitree.inference.draws import DISPERSION, Draws
from logitree.inference.fitted import FittedModel
from logitree.inference.groups import effect_keys, scale_draws
from logitree.model.group_terms import GroupTerm

COLUMNS = ("ess_bulk", "ess_tail", "r_hat")


def coefficient_names(model: FittedModel) -> list[str]:
    has_parts = model.spec.kind.part is not None
    return [f"{part}: {term}" if has_parts else term for part, term in model.structure.labels]


def _within(model: FittedModel, stage: str) -> str:
    return "" if model.spec.kind.part is None else f"{stage}: "


def scale_quantities(
    model: FittedModel, terms: Sequence[GroupTerm], values: Floats
) -> Iterator[tuple[str, Floats]]:
    """The standard deviations and correlations of some group terms, at parameters by draws."""
    for term in terms:
        for stage, group, name, draws in scale_draws(model, term, values):
            label = name if name.startswith("cor(") else f"sd({name})"
            yield f"{_within(model, stage)}{label} by {group}", draws


def other_name(name: str) -> str:
    return "dispersion" if name == DISPERSION else f"pooling scale of {name}"


def effect_names(model: FittedModel, terms: Sequence[GroupTerm]) -> tuple[list[str], Ints]:
    """With their positions among the parameters."""
    names = []
    positions = [np.arange(0)]
    for term in terms:
        for keys, at in effect_keys(model, term):
            prefix = _within(model, keys["stage"])
            pairs = zip(keys["term"], keys["level"], strict=True)
            names += [f"{prefix}{name} for {keys['group']} {level}" for name, level in pairs]
            positions.append(at)
    return names, np.concatenate(positions)


def quantities(model: FittedModel, draws: Draws) -> dict[str, tuple[list[str], list[Floats]]]:
    """For each kind that the model has, names and their draws, which are not copied."""
    terms = model.structure.groups
    scales = [
        *scale_quantities(model, terms, draws.values),
        *((other_name(name), draws.other(name)) for name in draws.others),
    ]
    names, positions = effect_names(model, terms)
    found = {
        "coefficient": (
            coefficient_names(model),
            list(draws.values[: len(model.structure.labels)]),
        ),
        "scale": ([name for name, _ in scales], [values for _, values in scales]),
        "group_effect": (names, [draws.values[at] for at in positions]),
    }
    return {kind: pair for kind, pair in found.items() if pair[0]}


def mixing(values: Floats) -> Floats:
    """The `COLUMNS`, along a new first axis. The last two axes given are chains and their draws."""
    from arviz_stats.base.array import array_stats

    statistics: Any = array_stats
    bulk = statistics.ess(values, method="bulk")
    tail = statistics.ess(values, method="tail", prob=(0.05, 0.95))
    return np.stack([bulk, tail, r_hat(values)])


def diagnostics(model: FittedModel, draws: Draws) -> pd.DataFrame:
    """Imputed data sets have different posteriors, so chains are compared only within each."""
    parts = []
    for kind, (names, values) in quantities(model, draws).items():
        found = [mixing(each.reshape(draws.count, draws.chains, -1)) for each in values]
        bulk, tail, worst = np.stack(found, axis=1)
        numbers = (bulk.sum(axis=1), tail.sum(axis=1), worst.max(axis=1))
        keys = {"parameter": names, "kind": kind}
        parts.append(pd.DataFrame(keys | dict(zip(COLUMNS, numbers, strict=True))))
    return pd.concat(parts).set_index("parameter")
