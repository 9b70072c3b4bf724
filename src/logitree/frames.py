"""Other libraries' frames and series, accepted wherever pandas' are."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pandas as pd

_NEVER_FOREIGN = (pd.DataFrame, pd.Series, pd.Index, pd.api.extensions.ExtensionArray, Mapping)


def as_pandas(given: Any, argument: str = "data") -> Any:
    """A frame or series of polars, pyarrow or any library that narwhals takes, as pandas.

    Enums and dictionaries become Categoricals in the same order. Anything else, pandas
    objects included, comes back as it is. `argument` is what messages call it.
    """
    library = type(given).__module__.partition(".")[0]
    if isinstance(given, _NEVER_FOREIGN) or library in ("builtins", "logitree", "numpy", "scipy"):
        return given
    from logitree.foreign_frames import convert

    return convert(given, argument)
