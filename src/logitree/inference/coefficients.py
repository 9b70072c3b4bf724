"""A fit's coefficients, as labelled pandas objects."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, cast

import numpy as np
import pandas as pd

from logitree.arrays import Bools, Ints
from logitree.errors import SpecError
from logitree.inference.fitted import FittedModel
from logitree.model.stages.base import Stage

WITHOUT_RATIOS = "Leave out exponentiate=, and see effects() for differences in the outcome."
OPPOSITE_SIGNS = "A term of one cutpoint is for the earlier categories, and a slope for the later"


def coefficient_index(model: FittedModel) -> pd.Index[Any]:
    part = model.spec.kind.part
    index: Any = _index_of(model.structure.labels, part).copy()
    if part == "category":
        index = index.set_levels(list(model.rule.categories[1:]), level=0, verify_integrity=False)
    return cast("pd.Index[Any]", index)


@lru_cache(maxsize=8)
def _index_of(labels: tuple[tuple[str, str], ...], part: str | None) -> pd.Index[Any]:
    """pandas takes a tenth of a small fit's time to make one."""
    terms = [term for _, term in labels]
    if part is None:
        return pd.Index(terms, name="term")
    # Levels in the order of the fit keep pandas from warning about an unsorted index.
    parts = list(dict.fromkeys([name for name, _ in labels]))
    term_names = list(dict.fromkeys(terms))
    part_code = {name: code for code, name in enumerate(parts)}
    term_code = {name: code for code, name in enumerate(term_names)}
    codes = [[part_code[name] for name, _ in labels], [term_code[term] for term in terms]]
    return pd.MultiIndex(
        cast("Any", [pd.Index(parts), pd.Index(term_names)]),
        cast("list[Sequence[int]]", [np.array(each) for each in codes]),
        names=[part, "term"],
        verify_integrity=False,
    )


def tidy(model: FittedModel, level: float, exponentiate: bool = False) -> pd.DataFrame:
    summary = model.uncertainty.summarise(model.coefficients)
    table = summary.table(dict(coefficient_index(model).to_frame(index=False)), level)
    df = summary.df
    table = table.assign(**summary.tests(model.null_values))
    if exponentiate:
        ratio_names(model)
        exponentiate_lines(table, log_ratios(model))
    return table.assign(**model.uncertainty.more_columns(model.coefficients, df))


def exponentiate_lines(table: pd.DataFrame, lines: Bools) -> None:
    """In place, with errors by the delta method."""
    limits = ["estimate", "conf_low", "conf_high"]
    with np.errstate(over="ignore"):
        table.loc[lines, limits] = np.exp(table.loc[lines, limits])
    table.loc[lines, "std_error"] *= table.loc[lines, "estimate"]


def log_ratios(model: FittedModel) -> Bools:
    """Which coefficients to exponentiate.

    The inclusive value's, which belongs to no stage, and a baseline's are read against 1 already.
    """
    positions = np.arange(len(model.structure.labels))
    in_stages = np.isin(positions, np.concatenate(model.structure.stage_coefficients))
    return np.asarray(in_stages & (model.null_values == 0))


def cutpoints(model: FittedModel) -> Ints:
    """The positions of the cutpoints, and of any terms that move them."""
    pairs = zip(model.rule.roles, model.structure.predictors, strict=True)
    return np.concatenate([np.arange(0), *(p.params for role, p in pairs if role == "cutpoint")])


def has_nominal_terms(model: FittedModel) -> bool:
    return bool(model.structure.coefficient_columns[cutpoints(model)].any())


def ratio_names(model: FittedModel, advice: str = WITHOUT_RATIOS) -> list[str]:
    """What the stages' exponentiated slopes are. A stage whose are nothing is refused."""
    is_named = model.spec.kind.part == "stage"
    names = (
        ratio_name(stage, model.account.outcome, is_named, advice) for stage in model.rule.stages
    )
    return list(dict.fromkeys(names))


def ratio_name(
    stage: Stage, outcome: str = "", is_named: bool = False, advice: str = WITHOUT_RATIOS
) -> str:
    link = str(stage.link)
    if link == "logit":
        return "odds ratios"
    if link == "cloglog":
        # An ordered stage's score is subtracted from its cutpoints.
        return "inverse hazard ratios" if "cutpoint" in stage.roles else "hazard ratios"
    if link == "log":
        variance = stage.family and stage.family.variance_name
        return {"mu(1-mu)": "risk ratios", "mu": "rate ratios"}.get(str(variance), "mean ratios")
    if link == "identity" and _is_natural_log(outcome):
        return "geometric mean ratios"
    where = f" of the stage {stage.name!r}" if is_named else ""
    raise SpecError(
        f"Under the {link} link{where}, an exponentiated coefficient is not a ratio of anything. "
        + advice
    )


def _is_natural_log(outcome: str) -> bool:
    """Whether it is one call of log(), with one argument."""
    inside = outcome.removeprefix("log(")[:-1]
    depths = list(accumulate((c == "(") - (c == ")") for c in inside))
    has_base = any(c == "," and not depth for c, depth in zip(inside, depths, strict=True))
    return outcome.startswith("log(") and min(depths, default=-1) >= 0 and not has_base


def shared_slopes(model: FittedModel) -> Bools:
    """Which coefficients are completely pooled, and so the same in every stage."""
    pooling = model.account.pooling
    columns = pooling.columns[pooling.scale == 0] if pooling else []
    return np.isin(model.structure.coefficient_columns, columns)
