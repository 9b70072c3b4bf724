"""The object that every fitting function returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import pandas as pd

from logitree.analysis import predict, simulate, tables
from logitree.analysis.document import Document
from logitree.analysis.rows import NewRows
from logitree.analysis.summary import summarise
from logitree.design.table import Snapshot, Table
from logitree.errors import require_choice
from logitree.model.account import Account
from logitree.model.record import Record
from logitree.spec.tree import Tree


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model: arrays and labels, with no R object.

    Wherever a method takes `new`, that is a DataFrame (or a dict of columns or of
    single values), and None means the rows that the model was fitted on.
    """

    record: Record
    account: Account
    training: Snapshot

    @property
    def data(self) -> pd.DataFrame:
        """A copy of the columns that the fit used, with every row that it was given."""
        return self.training.to_frame()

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
        """Where the data alone do not determine the estimates."""
        return tuple(note for stage in self.account.stages for note in stage.notes)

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
        """
        require_choice("groups, for a fit with no group terms,", groups, ("fitted",))
        return predict.predict(self._rows(new), average=average)

    def predict_stages(self, new: Any = None) -> pd.DataFrame:
        """Each stage's probability of its first branch, given that a row reaches it.

        A stage with more than two branches has a column for each.
        """
        return predict.predict_stages(self._rows(new))

    def predict_class(self, new: Any = None) -> pd.Series[Any]:
        """The likeliest category; of two that tie, the earlier."""
        return predict.predict_class(self._rows(new), self.account.outcome)

    def predict_interval(self, new: Any = None, level: float = 0.95) -> pd.DataFrame:
        """A long table of predictions, with delta-method errors and limits."""
        return predict.predict_interval(self._rows(new), level)

    def draws(self, n: int = 1000, *, seed: Any = None) -> pd.DataFrame:
        """Draws of the coefficients from their approximate posterior, one to a row."""
        params = self.record.draw(simulate.positive_count("n", n), simulate.generator(seed))
        drawn = pd.DataFrame(self.record.coefficients(params).T, columns=self._index)
        return drawn.rename_axis(index="draw")

    def simulate(
        self, new: Any = None, draws: int = 1, *, seed: Any = None, trials: Any = None
    ) -> pd.DataFrame:
        """One new outcome for each row, in a column for each draw of the coefficients.

        For a binomial `bayesglm`, `trials` (a column or an array) asks instead for
        the number of successes in so many trials.
        """
        return simulate.simulate(self._rows(new), draws, seed, trials)

    @property
    def _index(self) -> pd.Index[Any]:
        return tables.coefficient_index(self.record, self.account)

    def _rows(self, new: Any) -> NewRows:
        return NewRows.read(
            self.record, Table(self.training if new is None else new, "the new data")
        )

    def __repr__(self) -> str:
        account = self.account
        return (
            f"<logitree {account.kind} fit: {account.formula}, {account.nobs:,.10g} observations>"
        )
