"""Checks on the labels of groups: one that a fit has not seen is new, unless it is a mistake."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from itertools import compress
from typing import Any

from logitree.data.encoding import Encoding
from logitree.data.grouping import NEW_GROUP, group_labels
from logitree.errors import DataError, listing, suggestion, warn
from logitree.model.rows import NewRows
from logitree.spec.labels import Label, spell


def groups_in(new: NewRows, name: str) -> list[Label]:
    """The values that a grouping column takes in the complete rows."""
    column = group_labels(new.table, name).take(new.complete)
    return list(compress(column.labels, column.used()))


def check_rows(new: NewRows) -> None:
    """Warn of rows that have new groups and also lack fitted ones."""
    argument = new.table.argument
    for name, fitted in _fitted_labels(new.structure.encoding).items() if new.groups else ():
        found = set(map(spell, groups_in(new, name)))
        unseen = sorted(found - fitted)
        absent = sorted(fitted - found)
        _refuse_respelt(name, unseen, absent, argument)
        if unseen and absent and len(found) > 1:
            warn(
                f"In {argument}, {name!r} lacks the fitted groups {listing(absent, 4)}, "
                f"and has {listing(unseen, 4)}, which are taken as new groups. If they are the "
                "same groups under other labels, recode them."
            )


def check_typed(new: NewRows, name: str, values: Iterable[Any], argument: str) -> None:
    """Warn of groups that an argument names, but that neither the fit nor the rows have."""
    encoding = new.structure.encoding
    if name not in encoding.group_columns or name in encoding.source_columns:
        return
    fitted = _fitted_labels(encoding)[name]
    known = fitted | set(map(spell, groups_in(new, name) if new.groups else ()))
    unseen = sorted(set(map(spell, values)) - known - {NEW_GROUP})
    _refuse_respelt(name, unseen, fitted, argument)
    for label in unseen:
        warn(
            f"In {argument}, {label!r} is no fitted group of {name!r}, so it is taken as a new "
            f"one. {suggestion(label, sorted(known))} To ask for a new group, write {NEW_GROUP!r}."
        )


def _fitted_labels(encoding: Encoding) -> dict[str, set[str]]:
    """By grouping column."""
    labels: dict[str, set[str]] = {}
    for grouping in encoding.groupings:
        for name, keys in zip(grouping.columns, grouping.keys, strict=True):
            labels.setdefault(name, set()).update(keys)
    return labels


def _refuse_respelt(name: str, unseen: list[str], fitted: Collection[str], argument: str) -> None:
    by_spelling = {_loosely(label): label for label in sorted(fitted)} if unseen else {}
    for label in unseen:
        if match := by_spelling.get(_loosely(label)):
            raise DataError(
                f"{name!r} has the value {label!r} in {argument}, but {match!r} in "
                "the fit. Spell them alike, or it would be taken for a new group."
            )


def _loosely(label: str) -> str:
    """Without case, outer spaces or the zeros that pad a code."""
    bare = label.strip().casefold()
    return (bare.lstrip("0") or "0") if bare.isdigit() else bare
