"""The object that every fitting function returns.

What draws or writes files is imported when it is first used, which keeps start-up short.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from logitree.errors import SpecError
from logitree.inference.fitted import FittedModel
from logitree.inference.frequencies import refuse_imputed_frequencies
from logitree.inference.rubin import pool_models
from logitree.refitting import refit
from logitree.results.sampled import Sampled
from logitree.spec.aliases import (
    ColumnsLike,
    DataLike,
    Seed,
)

if TYPE_CHECKING:
    from logitree.results.plotting import Plots


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(Sampled):
    """A fitted model: arrays and labels, with no R object.

    Wherever a method takes `new`, None means the rows that the model was fitted on. Wherever
    one takes `data`, that gives those rows back to a fit that was saved without them.
    """

    @classmethod
    def of(cls, model: FittedModel) -> Fit:
        return cls(**{field.name: getattr(model, field.name) for field in fields(model)})

    @property
    def plot(self) -> Plots:
        """Methods that draw this fit, such as `fit.plot.curves("x")`."""
        from logitree.results.plotting import Plots

        return Plots(self)

    # Other fits, and files

    def update(
        self, formula: str | None = None, *, data: DataLike | None = None, **changes: Any
    ) -> Fit:
        """The same call with some changes, as R's `update`.

        In `formula`, such as ". ~ . + z", a dot stands for that side of this fit's. `data` are
        other rows to fit, and `changes` are arguments of the fitting function.
        """
        return Fit.of(refit.updated(self, formula, data, changes))

    def sample(self, draws: int = 4000, *, seed: Seed = None, data: DataLike | None = None) -> Fit:
        """This fit with its exact posterior in place of the normal approximation.

        Estimates, intervals, predictions and effects then come from at least so many `draws`.
        The sampler tunes itself, and warns if its chains do not mix.
        """
        from logitree.refitting.sampling import sample

        return Fit.of(sample(self, draws, seed, data))

    def report(
        self,
        path: str | PathLike[str],
        *,
        by: ColumnsLike | None = None,
        data: DataLike | None = None,
    ) -> None:
        """Write one self-contained HTML page. `by` goes to `check`."""
        from logitree.results.report import write_report

        write_report(self if data is None else self.with_data(data), path, by)

    def save(self, path: str | PathLike[str], *, data: bool = False) -> None:
        """Write one file for `lt.load`. It holds the training rows only if `data` is true."""
        from logitree.io.saved.archive import write_fit

        if not isinstance(data, bool):
            raise SpecError("data must be True or False: whether to save the training rows too.")
        write_fit(path, self, with_rows=data)

    def to_r(
        self, folder: str | PathLike[str], *, data: DataLike | None = None, overwrite: bool = False
    ) -> Path:
        """Write the data, and a script that refits this model in stock R and checks the match.

        Returns the script's path.
        """
        from logitree.r.export.folder import export

        self.require_mode("to_r()")
        return export(self, self.training_table(data), Path(folder), overwrite)

    def with_data(self, data: DataLike) -> Fit:
        """This fit, holding its training rows again."""
        return replace(self, training=self.training_table(data).snapshot(self.account.columns))

    def __repr__(self) -> str:
        return (
            f"<logitree {self.spec.model} fit: {self.spec.formula}, {self.nobs:,.10g} observations>"
        )


def load(path: str | PathLike[str], *, data: DataLike | None = None) -> Fit:
    """Read a file that `Fit.save` wrote. No code in it is run.

    `data` gives back the training rows to a fit that was saved without them.
    """
    from logitree.io.saved.archive import read_fit

    fit = Fit.of(read_fit(path))
    return fit if data is None else fit.with_data(data)


def pool(fits: Iterable[Fit]) -> Fit:
    """Combine fits of one model to completed data sets, by Rubin's rules.

    Intervals use Barnard and Rubin's degrees of freedom, and `tidy()` gives each
    coefficient's fraction of missing information. The result predicts and gives
    effects like any fit; its rows are those of all the data sets together.
    """
    models = list(fits)
    pooled = pool_models(models)
    refuse_imputed_frequencies(models)
    return Fit.of(pooled)
