"""The replicate weights of the fitted rows, and the variances that they give."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.data.table import Table
from logitree.errors import DataError
from logitree.spec.replicates import Replicates
from logitree.spec.spec import Spec

# Directions of the weights with less than this share of the largest sum of squares are rounding.
_RANK_TOLERANCE = 1e-10
# Under the right scale a row's own weight has a relative variance of one. Adjustments for
# non-response move it a little, and the wrong method by half or more.
_PLAUSIBLE_VARIANCE = (0.6, 1.4)
_ROWS_EXAMINED = 2_000


@dataclass(frozen=True)
class ReplicateWeights:
    """`ratios` are replicates by rows: what each multiplies the row's sampling weight by."""

    stated: Replicates
    ratios: Floats

    @classmethod
    def read(cls, spec: Spec, table: Table, rows: Ints) -> ReplicateWeights:
        stated = spec.replicates
        assert stated is not None
        assert spec.sampling_weights is not None
        full = table.amounts(spec.sampling_weights, "Sampling weights")[rows]
        weights = np.empty((len(stated.columns), len(rows)))
        for name, values in zip(stated.columns, weights, strict=True):
            table.amounts(name, "Replicate weights").take(rows, out=values)
            if np.isnan(values).any():
                gaps = np.isin(np.arange(len(table)), rows[np.isnan(values)])
                raise DataError(
                    f"The replicate weight {name!r} is missing in {table.describe_rows(gaps)}. "
                    "A row that a replicate leaves out needs a weight of zero there."
                )
        mean = weights.mean()
        if not mean:
            raise DataError("Every replicate weight is zero in the fitted rows.")
        if 0.5 < mean < 2 < full.mean() / mean:
            raise DataError(
                f"The replicate weights average {mean:.3g}, and {spec.sampling_weights!r} "
                f"{full.mean():.3g}, so they look like multipliers. Multiply each by "
                f"{spec.sampling_weights!r}."
            )
        weights *= full.mean() / mean / full
        return cls(stated, weights)

    @property
    def df(self) -> float:
        if self.stated.df is not None:
            return self.stated.df
        squares = np.linalg.eigvalsh(self.ratios @ self.ratios.T)
        rank = int((squares > _RANK_TOLERANCE * squares[-1]).sum())
        if rank < 2:
            raise DataError(
                "In the fitted rows the replicate weights are all in proportion, so they give no "
                "variance. The rows must come from at least two clusters."
            )
        return rank - 1

    def deviations(self, estimates: Floats, full_sample: Floats | float) -> Floats:
        """From replicates by quantities, the same shape whose cross-product is their covariance.

        A replicate with no estimate (NaN) is left out, and the others make up its share.
        """
        known = ~np.isnan(estimates)
        scales = self.stated.scales[:, None] * known
        estimates = np.where(known, estimates, 0.0)
        counted = scales > 0
        mean = (estimates * counted).sum(axis=0) / np.maximum(counted.sum(axis=0), 1)
        scales *= self.stated.scales.sum() / np.maximum(scales.sum(axis=0), 1e-300)
        return np.asarray((estimates - (full_sample if self.stated.mse else mean)) * scales**0.5)

    def doubts(self) -> tuple[str, ...]:
        """A note, if the weights vary more or less than their method says that they should."""
        if self.stated.scale is not None:
            return ()
        some = self.ratios[:, :: self.ratios.shape[1] // _ROWS_EXAMINED + 1]
        relative = some / np.maximum(some.mean(axis=0), 1e-300)
        variances = self.stated.scales @ (relative - 1) ** 2
        # Rows that were sampled with certainty keep their weight in every replicate.
        varied = variances[variances > 1e-3 * variances.max()]
        variance = float(np.median(varied)) if len(varied) else 0.0
        if _PLAUSIBLE_VARIANCE[0] < variance < _PLAUSIBLE_VARIANCE[1]:
            return ()
        return (
            f"The replicate weights have {variance:.2g} times the variance that the method "
            f"{self.stated.method!r} implies, so the errors may be {variance**0.5:.2g} times what "
            "they should be. Check the method and any rho= in the survey's documentation; a "
            "stratified jackknife needs scale=. Giving scale= turns this check off.",
        )
