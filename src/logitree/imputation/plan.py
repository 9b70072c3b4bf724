"""All that is decided about a table before any value is drawn."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from logitree.arrays import Ints
from logitree.data.grouping import group_labels
from logitree.data.table import Table
from logitree.errors import DataError, LimitError, SpecError, suggestion
from logitree.imputation.features import MATCHING, NOT_USED, TWO_PARTS, Feature, read_feature
from logitree.imputation.impossible import Rule, find_rules
from logitree.imputation.selection import Predictors, Selector
from logitree.imputation.thresholds import Threshold, find_thresholds
from logitree.limits import MAX_DESIGN_COLUMNS

# A column belongs to its groups if chance would have had this many rows differ from their group.
_EXPECTED_TO_DIFFER = 5


@dataclass(frozen=True)
class Choices:
    """The user's arguments, by column. A column that `predictors` leaves out has the default."""

    groups: tuple[str, ...]
    predictors: Mapping[str, list[str]]
    trees: Mapping[str, Any]

    @classmethod
    def of(cls, table: Table, groups: Any, predictors: Any, trees: Any) -> Choices:
        if trees is not None and not isinstance(trees, Mapping):
            raise SpecError("trees must be a dict by column.")
        if not isinstance(predictors, Mapping):
            predictors = dict.fromkeys(table.names, predictors)
        lists = {
            target: _names(given, "predictors", table)
            for target, given in _by_name(predictors, "predictors", table).items()
            if given is not None
        }
        grouping = tuple(dict.fromkeys(_names(groups, "groups", table)))
        return cls(grouping, lists, _by_name(trees or {}, "trees", table))


@dataclass(frozen=True, eq=False)
class Plan:
    """How each column is imputed.

    Attributes:
        features: By name, in the table's order.
        modelled: Those that have models and predict, in the order in which a sweep visits them.
        width: The number of rows of the design, whose first is the intercept.
        groups: Each grouping's code in every row.
        rules: By column, the combinations that it must avoid.
        thresholds: The numbers at which some columns' states stop.
        predictors: By column, for those that will get a model.
    """

    choices: Choices
    rows: int
    features: dict[str, Feature]
    modelled: list[Feature]
    width: int
    groups: dict[str, Ints]
    rules: dict[str, list[Rule]]
    thresholds: list[Threshold]
    predictors: dict[str, Predictors]

    @classmethod
    def of(cls, table: Table, choices: Choices, *, for_new_rows: bool = False) -> Plan:
        """`for_new_rows`, columns without gaps get predictors too."""
        groups = {name: _group_codes(table, name) for name in sorted(choices.groups)}
        features = {name: _feature(table, name, choices, groups) for name in table.names}
        # Neither the columns' order in the table nor their names' case changes the result.
        modelled = sorted(
            (feature for feature in features.values() if feature.is_modelled),
            key=lambda feature: (not feature.grouping, len(feature.gaps), feature.name.casefold()),
        )
        size = 1 + sum(feature.state_count - 1 for feature in modelled)
        if size > MAX_DESIGN_COLUMNS:
            raise LimitError(
                f"The columns make {size:,} predictors; the limit is {MAX_DESIGN_COLUMNS:,}."
            )
        rules = find_rules(modelled, groups)
        thresholds = find_thresholds(modelled, rules)
        modelled = _in_design(modelled, {*rules, *(each.column for each in thresholds)})
        features |= {feature.name: feature for feature in modelled}
        width = 1 + sum(feature.width for feature in modelled)
        for name in sorted({name for names in choices.predictors.values() for name in names}):
            if not (features[name].is_modelled or name in groups):
                raise DataError(f"{name!r} cannot be a predictor: {features[name].note}.")
        selector = Selector(modelled, width)
        predictors = {}
        for target in modelled:
            if (names := choices.predictors.get(target.name)) is not None:
                spans = [f.columns for f in modelled if f.name in names and f is not target]
                predictors[target.name] = Predictors.of(spans)
            elif for_new_rows or len(target.gaps):
                seen = target.observed
                units = np.unique(groups[target.grouping][seen]) if target.grouping else seen
                predictors[target.name] = selector.choose(target, len(units))
        return cls(
            choices, len(table), features, modelled, width, groups, rules, thresholds, predictors
        )

    @cached_property
    def incomplete(self) -> list[Feature]:
        return [feature for feature in self.modelled if len(feature.gaps)]

    @cached_property
    def _owners(self) -> list[str]:
        return ["", *(feature.name for feature in self.modelled for _ in range(feature.width))]

    def is_ruled(self, name: str) -> bool:
        """Whether some of a column's states are barred in some rows."""
        return name in self.rules or any(each.column == name for each in self.thresholds)

    def names_of(self, columns: Ints) -> list[str]:
        """The table's columns that some rows of the design are made from."""
        used = {self._owners[column] for column in columns}
        return [name for name in self.features if name in used]

    def without(self, columns: Ints, names: Sequence[str]) -> Ints:
        """Some rows of the design, less those made from these columns of the table."""
        kept = [column for column in columns if not column or self._owners[column] not in names]
        return np.array(kept, dtype=np.intp)


def _names(given: Any, argument: str, table: Table) -> list[str]:
    if given is None:
        return []
    names = list(map(str, given if isinstance(given, list | tuple | pd.Index) else [given]))
    for name in names:
        if name not in table:
            raise SpecError(
                f"{argument} names {name!r}, which is not a column. {suggestion(name, table.names)}"
            )
    return names


def _by_name(given: Mapping[Any, Any], argument: str, table: Table) -> dict[str, Any]:
    return dict(zip(_names(list(given), argument, table), given.values(), strict=True))


def _group_codes(table: Table, name: str) -> Ints:
    """Groups in the order in which they appear, with a new one for each row that has no label."""
    codes = group_labels(table, name).values.copy()
    codes[codes < 0] = codes.max() + 1 + np.arange((codes < 0).sum())
    return pd.factorize(codes)[0]


def _feature(table: Table, name: str, choices: Choices, groups: Mapping[str, Ints]) -> Feature:
    if name in groups:
        missing = group_labels(table, name).missing()
        unlabelled = "; a row with no label is a group of its own, and stays unlabelled"
        note = "gives the groups" + unlabelled * bool(missing.any())
        feature = Feature(name, NOT_USED, missing, note=note)
    else:
        feature = read_feature(table, name, choices.trees.get(name))
    if choices.trees.get(name) is not None and not feature.splits:
        raise SpecError(f"trees names {name!r}, which cannot have one: {feature.note}.")
    if not feature.is_modelled:
        return feature
    owners = [owner for owner, codes in groups.items() if _is_constant_within(feature, codes)]
    return replace(feature, grouping=min(owners, key=lambda g: groups[g].max(), default=None))


def _is_constant_within(feature: Feature, groups: Ints) -> bool:
    codes = pd.factorize(feature.values[feature.observed])[0]
    seen = groups[feature.observed]
    of_group = np.full(groups.max() + 1, -1)
    of_group[seen] = codes
    repeats = len(seen) - np.count_nonzero(of_group >= 0)
    chance_to_differ = 1 - ((np.bincount(codes) / len(codes)) ** 2).sum()
    return (
        bool((of_group[seen] == codes).all()) and repeats * chance_to_differ >= _EXPECTED_TO_DIFFER
    )


def _in_design(features: Sequence[Feature], ruled: set[str]) -> list[Feature]:
    """The features with their rows of the design. A number under a rule gets a model for zero."""
    placed = []
    start = 1
    for feature in features:
        if feature.method == MATCHING and feature.name in ruled:
            feature = replace(feature, method=TWO_PARTS)
        rows = start + np.arange(feature.width)
        columns, compact = (rows[:-1], rows[-1:]) if feature.has_score else (rows, rows)
        placed.append(replace(feature, columns=columns, compact=compact))
        start += len(rows)
    return placed
