"""Whether several chains agree, by ArviZ's diagnostics."""

from __future__ import annotations

import numpy as np

from logitree.arrays import Floats

# Each chain is split in two, and each half needs a variance.
_FEWEST_DRAWS = 4


def r_hat(draws: Floats) -> Floats:
    """The rank-normalised split R-hat of Vehtari et al. (2021), for each quantity.

    The last two axes of `draws` are chains and their draws. It is NaN for a quantity that
    never varies, and if there is one chain or there are fewer than four draws.
    """
    from arviz_stats.base.array import array_stats

    *quantities, chains, length = draws.shape
    if chains < 2 or length < _FEWEST_DRAWS or not draws.size:
        return np.full(quantities, np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(array_stats.rhat(draws, method="rank"))  # type: ignore[no-untyped-call]
