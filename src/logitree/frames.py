"""Other libraries' frames and series, accepted wherever pandas' are."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pandas as pd

_NEVER_FOREIGN = (pd.DataFrame, pd.Series, pd.Index, pd.api.extensions.ExtensionArray, Mapping)
# The key, in a converted frame's attrs, of the Categoricals whose order nobody chose.
UNORDERED = "logitree: unordered"


def as_pandas(given: Any, argument: str = "data") -> Any:
    """A frame or series of polars, pyarrow or any library that narwhals takes, as pandas.

    Enums and dictionaries become Categoricals in the same order. Anything else, pandas
    objects included, comes back as it is. `argument` is what messages call it.
    """
    library = type(given).__module__.partition(".")[0]
    if isinstance(given, _NEVER_FOREIGN) or library in ("builtins", "logitree", "numpy", "scipy"):
        return given
    from logitree.foreign_frames import convert

    converted = convert(given, argument)
    if isinstance(converted, pd.DataFrame):
        coded = converted.select_dtypes("category")
        converted.attrs[UNORDERED] = [name for name in coded if not coded[name].cat.ordered]
    return converted
