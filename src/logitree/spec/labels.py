"""Category labels, and the one spelling by which they are matched and shown."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

# Text, a number, a boolean or a pandas Interval.
Label: TypeAlias = Any
_NUMPY_SCALARS = (np.number, np.bool_, np.str_)


def plain(label: Label) -> Label:
    """The Python value of a NumPy scalar, so that messages show 1 and not np.int64(1)."""
    return label.item() if isinstance(label, _NUMPY_SCALARS) else label


def spell(label: Label) -> str:
    """A label as R prints it. 1, 1.0 and "1" are one label, as files do not tell them apart."""
    if type(label) is str:
        return label
    label = plain(label)
    if isinstance(label, bool):
        return "TRUE" if label else "FALSE"
    if isinstance(label, float):
        return str(int(label)) if label.is_integer() and abs(label) < 2**63 else f"{label:.15g}"
    return str(label)
