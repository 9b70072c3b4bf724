"""The third part of a `Fit`: what only a sampled one can say."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from logitree.errors import SpecError
from logitree.results.questions import Questions
from logitree.spec.aliases import DataLike
from logitree.spec.arguments import flag

if TYPE_CHECKING:
    from logitree.inference.loo import Loo


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sampled(Questions):
    """These need the draws that `sample` gives a fit."""

    @cached_property
    def _diagnostics(self) -> pd.DataFrame:
        from logitree.inference.diagnostics import diagnostics

        return diagnostics(self, self.require_draws("diagnostics"))

    @property
    def diagnostics(self) -> pd.DataFrame:
        """Each parameter's effective draws, in the bulk and in the tails, and its R-hat."""
        return self._diagnostics.copy()

    def loo(self, *, data: DataLike | None = None) -> Loo:
        """Leave-one-out cross-validation, by Pareto-smoothed importance sampling.

        One observation is left out at a time, even where a row counts several.
        """
        from logitree.inference.loo import loo

        self.require_draws("loo()")
        return loo(self.observed(data))

    def to_arviz(self, *, log_likelihood: bool = False, data: DataLike | None = None) -> Any:
        """The draws as ArviZ's `DataTree`, with each observation's `log_likelihood` if asked."""
        from logitree.inference.diagnostics import quantities
        from logitree.inference.loo import Lines

        draws = self.require_draws("to_arviz()")
        try:
            from arviz_base import from_dict
        except ImportError:
            raise SpecError(
                "to_arviz() needs xarray: install logitree with its 'arviz' extra."
            ) from None

        def by_chain(values: Any) -> Any:
            return np.stack(values, axis=1).reshape(draws.count * draws.chains, -1, len(values))

        found = quantities(self, draws)
        groups = {"posterior": {kind: by_chain(values) for kind, (_, values) in found.items()}}
        if flag("log_likelihood", log_likelihood):
            lines = Lines.of(self.observed(data), "log_likelihood=True")
            if (lines.counts % 1).any():
                raise SpecError("ArviZ needs whole observations, but some weights are fractions.")
            logs = np.vstack([lines.densities(some)[0] for some in lines.blocks()])
            groups["log_likelihood"] = {
                "outcome": by_chain(logs.repeat(lines.counts.astype(int), 0))
            }
        elif data is not None:
            raise SpecError("data= is for log_likelihood=True.")
        return from_dict(
            groups,
            coords={f"{kind}_name": names for kind, (names, _) in found.items()},
            dims={kind: [f"{kind}_name"] for kind in found} | {"outcome": ["observation"]},
        )
