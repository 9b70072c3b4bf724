"""Copies of frozen records, for the places that every small fit passes through."""

from __future__ import annotations

from typing import Any, TypeVar

Record = TypeVar("Record")


def amended(record: Record, **changes: Any) -> Record:
    """`dataclasses.replace` in a tenth of the time.

    It runs no checks and keeps cached properties, so the changes must concern neither.
    """
    other = object.__new__(type(record))
    vars(other).update(vars(record), **changes)
    return other
