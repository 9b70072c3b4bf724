"""Checking a sample of the fits of `lt.bayesglm_many` in R."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from os import PathLike

import numpy as np
import pandas as pd

from logitree.errors import SpecError, listing
from logitree.many.fits import ManyFits
from logitree.r.verify.refit import verify_by_refitting
from logitree.r.verify.report import Line, Verification, as_table
from logitree.results.fit import Fit
from logitree.spec.aliases import Seed
from logitree.spec.arguments import generator, positive_count

_SAMPLE = 5
# In standard errors. A batch takes the steps that one fit does, so only rounding differs.
_TOLERANCE = 1e-8


def verify_sample(
    fits: ManyFits,
    outcomes: int | Sequence[Hashable] | None,
    seed: Seed,
    rscript: str | PathLike[str] | None,
) -> Verification:
    """Each outcome's own fit is compared with R's, and with its line of the batch."""
    tables = []
    for name in _chosen(fits, outcomes, seed):
        fit = fits[name]
        checked = verify_by_refitting(fit, rscript, None)
        tables += [
            checked.table.assign(stage=str(name)),
            as_table([(str(name), _against_batch(fits, name, fit))]),
        ]
    return replace(checked, table=pd.concat(tables, ignore_index=True), other_models=None)


def _chosen(
    fits: ManyFits, outcomes: int | Sequence[Hashable] | None, seed: Seed
) -> list[Hashable]:
    fitted = list(fits)
    if not fitted:
        raise SpecError("No outcome could be fitted, so there is nothing to verify. See problems.")
    if not isinstance(outcomes, list | tuple | pd.Index | pd.Series | np.ndarray):
        count = _SAMPLE if outcomes is None else positive_count("outcomes", outcomes)
        return [fitted[place] for place in sorted(generator(seed).permutation(len(fitted))[:count])]
    if seed is not None:
        raise SpecError("seed= is for a sample, but outcomes= names those to verify.")
    known = set(fitted)
    if (others := [name for name in outcomes if name not in known]) or not len(outcomes):
        raise SpecError(f"outcomes= must name fitted outcomes; got {listing(others) or 'none'}.")
    return list(outcomes)


def _against_batch(fits: ManyFits, name: Hashable, fit: Fit) -> Line:
    coef, errors = (
        table.loc[[name]].dropna(axis=1).to_numpy()[0] for table in (fits.coef, fits.se)
    )
    alone = fit.standard_errors
    gaps = np.abs([coef - fit.coef.to_numpy(), errors - alone])
    # A fit with no residuals has errors that are themselves only rounding.
    gaps /= np.maximum(alone, 1e-6 * np.abs(coef).max() + 1e-300)
    return Line("the batch's estimates", float(gaps.max()), _TOLERANCE)
