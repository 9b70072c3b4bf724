"""The object that every fitting function returns."""

from __future__ import annotations

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from logitree.analysis import group_tables, predict, simulate, tables
from logitree.analysis.document import Document
from logitree.analysis.rows import NewRows
from logitree.analysis.summary import summarise
from logitree.design.table import Snapshot, Table, fingerprint
from logitree.errors import DataError, SpecError, listing
from logitree.export.folder import export
from logitree.model.account import Account
from logitree.model.record import Record
from logitree.refitting.influence import prior_influence
from logitree.spec.tree import Tree
from logitree.storage.archive import read_fit, write_fit


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model: arrays and labels, with no R object.

    Wherever a method takes `new`, that is a DataFrame (or a dict of columns or of
    single values), and None means the rows that the model was fitted on.
    """

    record: Record
    account: Account
    # The training rows or, for a fit that was saved without them, their fingerprint.
    training: Snapshot | str

    @property
    def data(self) -> pd.DataFrame | None:
        """A copy of the columns that the fit used; None if it was saved without them."""
        return None if isinstance(self.training, str) else self.training.to_frame()

    @property
    def provenance(self) -> dict[str, Any]:
        """The call, a fingerprint of the data, and the versions of the software that ran."""
        return {
            "call": str(self.account.call),
            "data_fingerprint": self._fingerprint,
            "versions": dict(self.account.versions),
        }

    @property
    def coef(self) -> pd.Series[float]:
        """By (stage, term) for `nested` and (category, term) for `multinom`; otherwise by term."""
        return pd.Series(self.record.coefficients(), index=self._index, name="estimate")

    @property
    def se(self) -> pd.Series[float]:
        return pd.Series(self.record.standard_errors(), index=self._index, name="std_error")

    @property
    def vcov(self) -> pd.DataFrame:
        """The joint covariance of all the coefficients."""
        return pd.DataFrame(self.record.covariance(), index=self._index, columns=self._index)

    @property
    def loglik(self) -> float:
        """The log-likelihood at the estimate. It never includes a prior."""
        return self.account.loglik

    @property
    def aic(self) -> float:
        return self.account.aic

    @property
    def bic(self) -> float:
        return self.account.bic

    @property
    def nobs(self) -> float:
        """The sum of the frequency weights or, for `bayesglm` as in R, the number of rows."""
        return self.account.nobs

    @property
    def engine(self) -> str:
        """What ran: "r", "numpy", or "r+numpy" when stages differ."""
        return self.account.engine

    @property
    def tree(self) -> Tree | None:
        """The tree of a `nested` fit, which `tree=` accepts; None for other fits."""
        return self.account.tree

    @property
    def notes(self) -> tuple[str, ...]:
        """Where the data alone do not determine the estimates, or contradict a belief."""
        return self.account.notes

    @property
    def scales(self) -> pd.DataFrame:
        """Standard deviations and correlations of group effects, and the scales of pooling."""
        return group_tables.scales(self.record, self.account)

    @property
    def group_effects(self) -> pd.DataFrame:
        """Each group's departure from the coefficients, in every stage that it reached."""
        return group_tables.group_effects(self.record, self.account)

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """One row for each coefficient, with its Wald interval and test."""
        return tables.tidy(self.record, self.account, level)

    def glance(self) -> pd.DataFrame:
        """One row for the whole fit."""
        return tables.glance(self.account)

    def summary(self, level: float = 0.95) -> Document:
        """The tree with its counts, and each stage's coefficients and priors."""
        return summarise(self.record, self.account, level)

    def predict(self, new: Any = None, *, average: bool = False, groups: str = "fitted") -> Any:
        """A DataFrame with a column for each category; for `bayesglm`, a Series of means.

        Estimates are plugged in, as in R, unless `average` asks for the posterior mean.
        A row with a missing value gives a missing row.

        `groups` is "fitted" for each row's own group, "zero" for a typical group, or
        "average" for the population of groups. A group that a stage has not seen is
        averaged over.
        """
        return predict.predict(self._rows(new, groups), average=average)

    def predict_stages(self, new: Any = None, *, groups: str = "fitted") -> pd.DataFrame:
        """Each stage's probability of its first branch, given that a row reaches it.

        A stage with more than two branches has a column for each.
        """
        return predict.predict_stages(self._rows(new, groups))

    def predict_class(self, new: Any = None, *, groups: str = "fitted") -> pd.Series[Any]:
        """The likeliest category; of two that tie, the earlier."""
        return predict.predict_class(self._rows(new, groups), self.account.outcome)

    def predict_interval(
        self, new: Any = None, level: float = 0.95, *, groups: str = "fitted"
    ) -> pd.DataFrame:
        """A long table of predictions, with delta-method errors and limits.

        For a group that a stage has not seen, they include how much groups vary.
        """
        return predict.predict_interval(self._rows(new, groups), level)

    def draws(self, n: int = 1000, *, seed: Any = None) -> pd.DataFrame:
        """Draws of the coefficients from their approximate posterior, one to a row."""
        params = self.record.draw(
            simulate.positive_count("n", n), simulate.generator(seed), with_groups=False
        )
        drawn = pd.DataFrame(self.record.coefficients(params).T, columns=self._index)
        return drawn.rename_axis(index="draw")

    def simulate(
        self,
        new: Any = None,
        draws: int = 1,
        *,
        seed: Any = None,
        trials: Any = None,
        groups: str = "fitted",
    ) -> pd.DataFrame:
        """One new outcome for each row, in a column for each draw of the coefficients.

        For a binomial `bayesglm`, `trials` (a column or an array) asks instead for
        the number of successes in so many trials.
        """
        return simulate.simulate(self._rows(new, groups), draws, seed, trials)

    def prior_influence(
        self, new: Any, level: float = 0.95, *, groups: str = "fitted", data: Any = None
    ) -> pd.DataFrame:
        """Predictions for `new` from the prior alone, from the data alone, and from both.

        The prior includes any beliefs and pooling. The data alone are maximum likelihood,
        which is what a meta-analysis should reuse.
        """
        table, rows = self.training_table(data), Table(new, "the new data")
        return prior_influence(self.record, self.account, table, rows, level, groups)

    def save(self, path: str | PathLike[str], *, data: bool = False) -> None:
        """Write one file for `lt.load`. It holds the training rows only if `data` is true."""
        if not isinstance(data, bool):
            raise SpecError("data must be True or False: whether to save the training rows too.")
        rows = self.training_table().snapshot(self.account.columns) if data else None
        write_fit(path, self.record, self.account, self._fingerprint, rows)

    def to_r(
        self, folder: str | PathLike[str], *, data: Any = None, overwrite: bool = False
    ) -> Path:
        """Write the data, and a script that refits this model in stock R and checks the match.

        Returns the script's path. `data` is for a fit that was saved without its rows.
        """
        return export(self.record, self.account, self.training_table(data), Path(folder), overwrite)

    def training_table(self, data: Any = None, *, check: bool = True) -> Table:
        """The training rows: the fit's own, or `data` once it is seen to be the same."""
        if data is None:
            if isinstance(self.training, str):
                raise DataError(
                    "This fit was saved without its training rows. Pass the rows to use "
                    "(as new= or data=), or save it with data=True."
                )
            return Table(self.training)
        table = Table(data)
        if check and fingerprint(table, self.account.columns) != self._fingerprint:
            raise DataError(
                "These are not the data that the model was fitted on: in one of the columns "
                f"{listing(self.account.columns)}, the values or the order of the rows differ."
            )
        return table

    @property
    def _fingerprint(self) -> str:
        return self.training if isinstance(self.training, str) else self.training.fingerprint

    @property
    def _index(self) -> pd.Index[Any]:
        return tables.coefficient_index(self.record, self.account)

    def _rows(self, new: Any, groups: str) -> NewRows:
        table = self.training_table() if new is None else Table(new, "the new data")
        return NewRows.read(self.record, table, groups)

    def __repr__(self) -> str:
        account = self.account
        return (
            f"<logitree {account.kind} fit: {account.formula}, {account.nobs:,.10g} observations>"
        )


def load(path: str | PathLike[str], *, data: Any = None) -> Fit:
    """Read a file that `Fit.save` wrote. No code in it is run.

    `data` gives back the training rows to a fit that was saved without them.
    """
    fit = Fit(*read_fit(path))
    if data is None:
        return fit
    return replace(fit, training=fit.training_table(data).snapshot(fit.account.columns))
