"""What each column is, and so how it is imputed and whether it predicts the others."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from logitree.arrays import Bools, Floats, Ints
from logitree.data.columns import Column
from logitree.data.design import looks_like_identifier
from logitree.data.grouping import group_labels
from logitree.data.table import Table
from logitree.data.variables import complete_rows
from logitree.errors import DataError, LimitError, SpecError, listing, suggestion
from logitree.limits import MAX_CATEGORIES, MAX_DESIGN_COLUMNS
from logitree.spec.labels import spell
from logitree.spec.tree import Tree

NOT_USED = "not used"
MATCHING = "predictive mean matching"


@dataclass(frozen=True)
class Feature:
    """One column. A modelled one has design `columns`: with a `tree`, its levels' dummies."""

    name: str
    method: str
    missing: Bools
    column: Column | None = None
    tree: Tree | None = None
    note: str = ""
    columns: slice | None = None
    centre: float = 0.0
    unit: float = 1.0

    @property
    def width(self) -> int:
        if self.column is None or self.method == "constant":
            return 0
        return 1 if self.column.is_number else len(self.column.labels) - 1

    def encode(self, values: Any) -> Floats:
        """Design columns by rows."""
        assert self.column is not None
        if self.column.is_number:
            return np.asarray((values[None] - self.centre) / self.unit)
        return np.asarray(
            values == np.arange(1, len(self.column.labels))[:, None], dtype=np.float64
        )


@dataclass(frozen=True)
class Plan:
    """`predictors` are design columns by feature, the intercept first; `groups`, codes by row."""

    features: list[Feature]
    predictors: dict[str, Ints]
    names: list[str]
    groups: dict[str, Ints]

    @classmethod
    def of(cls, table: Table, groups: Any, predictors: Any, trees: Any) -> Plan:
        grouping = _names(groups, "groups", table)
        if trees is not None and not isinstance(trees, Mapping):
            raise SpecError("trees must be a dict by column.")
        given = dict(
            zip(_names(list(trees or ()), "trees", table), (trees or {}).values(), strict=True)
        )
        features = []
        names = ["(Intercept)"]
        for name in table.names:
            feature = (
                _group_feature(table, name)
                if name in grouping
                else _feature(table, name, given.get(name))
            )
            if name in given and feature.tree is None:
                raise SpecError(f"trees names {name!r}, which cannot have one: {feature.note}.")
            if feature.width:
                feature = replace(feature, columns=slice(len(names), len(names) + feature.width))
                assert feature.column is not None
                names += (
                    [name]
                    if feature.column.is_number
                    else [name + level for level in feature.column.levels[1:]]
                )
            features.append(feature)
        if len(names) > MAX_DESIGN_COLUMNS:
            raise LimitError(
                f"The columns make {len(names):,} predictors; the limit is {MAX_DESIGN_COLUMNS:,}."
            )
        codes = {name: _group_codes(table, name) for name in grouping}
        return cls(features, _predictors(features, predictors, table), names, codes)

    def design(self, values: Mapping[str, Any], rows: int) -> Floats:
        """Design columns by rows, from each modelled feature's complete `values`."""
        x = np.ones((len(self.names), rows))
        for feature in self.features:
            if feature.columns:
                x[feature.columns] = feature.encode(values[feature.name])
        return x


def _names(given: Any, argument: str, table: Table) -> list[str]:
    names = (
        []
        if given is None
        else [str(name) for name in given]
        if isinstance(given, list | tuple | pd.Index)
        else [str(given)]
    )
    for name in names:
        if name not in table:
            raise SpecError(
                f"{argument} names {name!r}, which is not a column. {suggestion(name, table.names)}"
            )
    return names


def read_values(table: Table, name: str) -> Column:
    """As any column is read, except that dates count as seconds."""
    series = table.series(name)
    if series.isna().all():
        return Column("number", np.full(len(series), np.nan))
    content = pd.api.types.infer_dtype(series.dropna())
    if content not in ("date", "datetime", "datetime64", "period"):
        return table.column(name)
    codes, moments = pd.factorize(series)
    seconds = [pd.Timestamp(getattr(each, "start_time", each)).timestamp() for each in moments]
    return Column("number", np.array([*seconds, np.nan])[codes])


def _group_feature(table: Table, name: str) -> Feature:
    missing = group_labels(table, name).missing()
    note = (
        "gives the groups"
        + "; a row with no label is a group of its own, and stays unlabelled" * bool(missing.any())
    )
    return Feature(name, NOT_USED, missing, note=note)


def _group_codes(table: Table, name: str) -> Ints:
    codes = group_labels(table, name).values.copy()
    codes[codes < 0] = codes.max() + 1 + np.arange((codes < 0).sum())
    return np.unique(codes, return_inverse=True)[1]


def _feature(table: Table, name: str, tree: Any) -> Feature:
    column = read_values(table, name)
    complete_rows([(name, column)], table)  # Refuses infinite values.
    missing = column.missing()
    is_date = table.series(name).dtype.kind not in "fiuO" and column.is_number
    seen = column.values[~missing]
    distinct = len(pd.unique(seen))
    if distinct < 2:
        return (
            Feature(name, "constant", missing, column, note="it has one value")
            if distinct
            else Feature(name, NOT_USED, missing, note="it is missing in every row")
        )
    if column.is_number and tree is None and distinct > 2:
        if not missing.any() and len(seen) >= 20 and (np.diff(seen) == 1).all():
            return Feature(name, NOT_USED, missing, note="it numbers the rows")
        note = "times are matched as numbers" * is_date
        return Feature(
            name, MATCHING, missing, column, note=note, centre=seen.mean(), unit=2 * seen.std()
        )
    if looks_like_identifier(distinct, len(seen)) or distinct > MAX_CATEGORIES:
        return Feature(
            name,
            NOT_USED,
            missing,
            note=f"with {distinct:,} different values, it is an identifier or free text",
        )
    column = column.as_categories()
    column = column.recode(
        [label for label, used in zip(column.labels, column.used(), strict=True) if used]
    )
    totals = np.bincount(column.values[~missing])
    chosen = _tree(name, tree, column, totals)
    leaves = [column.labels.index(label) for label in chosen.categories]
    pooled = column.ordered and leaves in (sorted(leaves), sorted(leaves, reverse=True))
    method = (
        "one logit"
        if distinct == 2
        else "tree of logits, pooled slopes"
        if pooled
        else "tree of logits"
    )
    once = [label for label, total in zip(column.labels, totals, strict=True) if total == 1]
    return Feature(
        name, method, missing, column, chosen, f"{listing(once)} seen once" if once else ""
    )


def _tree(name: str, given: Any, column: Column, totals: Ints) -> Tree:
    labels = column.labels
    if given is None or (isinstance(given, str) and given == "frequency"):
        return (
            Tree.parse(labels, labels)
            if column.ordered and given is None
            else Tree.by_frequency(labels, totals)
        )
    try:
        tree = Tree.parse(given, labels)
    except SpecError as error:
        raise SpecError(f"In the tree for {name!r}: {error}") from None
    if left_out := [label for label in labels if spell(label) not in map(spell, tree.categories)]:
        raise SpecError(f"The tree for {name!r} leaves out {listing(left_out)}.")
    if any(stage.ordered for stage in tree.stages):
        raise SpecError(
            f"The tree for {name!r} has an lt.Ordered stage, which needs R. Write it as a chain."
        )
    return tree


def _predictors(features: Sequence[Feature], given: Any, table: Table) -> dict[str, Ints]:
    """`given` is None for all the others, a list for every column, or a dict of lists by column."""
    usable = {feature.name: feature.columns for feature in features if feature.columns}
    if isinstance(given, Mapping):
        by_target = dict(zip(_names(list(given), "predictors", table), given.values(), strict=True))
    else:
        by_target = dict.fromkeys(usable, given)
    notes = {feature.name: feature.note for feature in features}
    chosen = {}
    for target in usable:
        names = (
            list(usable)
            if by_target.get(target) is None
            else _names(by_target[target], "predictors", table)
        )
        for name in set(names) - usable.keys():
            raise DataError(f"{name!r} cannot be a predictor: {notes[name]}.")
        spans = (usable[name] for name in dict.fromkeys(names) if name != target)
        chosen[target] = np.concatenate(
            [[0], *(np.arange(span.start, span.stop) for span in spans)]
        ).astype(np.intp)
    return chosen
