"""The object that every fitting function returns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, cast

import pandas as pd

from logitree.data.table import Snapshot, Table, fingerprint
from logitree.document import Document
from logitree.errors import DataError, SpecError, listing
from logitree.fitting.jobs import make_job
from logitree.fitting.run import run
from logitree.inference import group_tables, predict, simulate, tables
from logitree.inference.check import Check, check
from logitree.inference.decompose import decompose
from logitree.inference.effects import effects
from logitree.inference.hypotheses import equal_slopes, wald
from logitree.inference.latent import simulate_latent
from logitree.inference.members import members, tree_sensitivity
from logitree.inference.observed import Observed
from logitree.inference.predictors import grid
from logitree.inference.proportions import proportions
from logitree.inference.rows import NewRows
from logitree.inference.summary import summarise
from logitree.io.saved.archive import read_fit, write_fit
from logitree.model.account import Account, FitKind
from logitree.model.record import Record
from logitree.r.export.folder import export
from logitree.refitting.anova import anova, compare_nested
from logitree.refitting.influence import prior_influence
from logitree.refitting.sensitivity import sensitivity
from logitree.results.plotting import Plots
from logitree.results.report import write_report
from logitree.spec.tree import Tree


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
    def trees(self) -> pd.DataFrame:
        """An ensemble's trees and their weights, the weightiest first."""
        return members(self.record, self.account)

    def tree_sensitivity(self, new: Any = None) -> pd.DataFrame:
        """How far an ensemble's trees disagree about each row's probabilities."""
        return tree_sensitivity(self._rows(new, "fitted"))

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
        has_sums = self.account.kind == "one_vs_rest" and not isinstance(self.training, str)
        raw = self.predict_stages() if has_sums else None
        return summarise(self.record, self.account, level, raw)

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
        latent: bool = False,
        groups: str = "fitted",
    ) -> pd.DataFrame:
        """One new outcome for each row, in a column for each draw of the coefficients.

        For a binomial `bayesglm`, `trials` (a column or an array) asks instead for
        the number of successes in so many trials. `latent` asks for a long table of
        each stage's score, noise and decision.
        """
        if not latent:
            return simulate.simulate(self._rows(new, groups), draws, seed, trials)
        if trials is not None:
            raise SpecError("latent=True tells the story of one trial, so it takes no trials=.")
        return simulate_latent(self._rows(new, groups), draws, seed)

    def effects(
        self,
        variables: Any = None,
        *,
        at: Any = None,
        by: Any = None,
        level: float = 0.95,
        groups: str = "fitted",
        data: Any = None,
    ) -> pd.DataFrame:
        """Average slopes, and contrasts between levels, of every category's probability.

        Args:
            variables: Columns of the data, by default all the predictors; or a dict
                that gives some of them two values to compare, as (from, to).
            at: A dict that sets some columns, in every row, to a value or to each of a
                list; or a DataFrame to average over in place of the fitted rows.
            by: Columns within whose groups to average.
            level: Of the delta-method intervals.
            groups: As in `predict`.
            data: The training rows, for a fit that was saved without them.
        """
        return effects(self.observed(data, groups), variables, at, by, level)

    def grid(self, *spanned: str, **values: Any) -> pd.DataFrame:
        """Typical rows to predict at: means, and commonest levels.

        The columns `spanned` run over their levels or range, and those in `values`
        over what is given; a dict may be passed with `**`.
        """
        return grid(self.observed(), dict.fromkeys(spanned) | values)

    def decompose(
        self,
        variable: str,
        *,
        scores: Any = None,
        at: Any = None,
        groups: str = "fitted",
        data: Any = None,
    ) -> pd.DataFrame:
        """The slope of the expected score, as a sum over stages (Buis's decomposition).

        A stage's `contribution` is at_risk x variance x gain x slope. `scores` are a
        dict by category, by default the categories themselves or their ranks. `at` is
        a DataFrame, or a dict of changes to a typical row.
        """
        return decompose(self.observed(data, groups), variable, scores, at)

    def anova(
        self, other: Fit | None = None, *, test: str = "auto", data: Any = None
    ) -> pd.DataFrame:
        """Type II tests of each term, by stage and in all; or a test against a nested `other`.

        They are likelihood-ratio tests for plain maximum likelihood and Wald tests
        otherwise, unless `test` is "lr" or "wald". The column `test` says which.
        """
        if other is None:
            return anova(self.record, self.account, lambda: self.training_table(data), test)
        if not isinstance(other, Fit):
            raise SpecError(f"anova compares with another fit; got {type(other).__name__}.")
        return compare_nested(
            [(own.record, own.account, own.observed(data).fingerprint()) for own in (self, other)],
            test,
        )

    def wald(self, hypotheses: Any, value: Any = 0.0) -> pd.DataFrame:
        """A joint Wald test that some coefficients, or sums of them, equal `value`.

        A hypothesis is a term (in every stage), a (stage, term) pair, or a dict of
        weights by pair; give one, a list of them, or a matrix of weights.
        """
        return wald(self.record, hypotheses, value)

    def equal_slopes(self) -> pd.DataFrame:
        """Wald tests that each term, and then every term, has one slope in all stages."""
        return equal_slopes(self.record)

    def proportions(self, by: Any = None, *, level: float = 0.95, data: Any = None) -> pd.DataFrame:
        """Raw counts and fractions in each cell of `by`, beside the `model`'s average there."""
        return proportions(self.observed(data), by, level)

    def check(
        self, by: Any = None, *, draws: int = 500, seed: Any = None, data: Any = None
    ) -> Check:
        """Compare the data with simulations from the model.

        It checks calibration, the fit along each numeric predictor and, given `by`,
        whether groups' totals vary more or less than independent decisions allow.
        """
        return check(self.observed(data), by, draws, seed)

    def sensitivity(
        self, sd: Any = (0, 0.5, 1, 2), *, level: float = 0.95, data: Any = None
    ) -> pd.DataFrame:
        """Coefficients and effects if a row's stages shared a hidden normal trait of each `sd`."""
        return sensitivity(self.observed(data), self.account, sd, level)

    @property
    def plot(self) -> Plots:
        return Plots(self)

    def report(self, path: str | PathLike[str], *, by: Any = None, data: Any = None) -> None:
        """Write one self-contained HTML page. `by` goes to `check`."""
        write_report(self if data is None else self.with_data(data), path, by)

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

    def with_data(self, data: Any) -> Fit:
        """This fit, holding its training rows again."""
        return replace(self, training=self.training_table(data).snapshot(self.account.columns))

    def observed(self, data: Any = None, groups: str = "fitted") -> Observed:
        return Observed.of(self.record, self.account, self.training_table(data), groups)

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
    return fit if data is None else fit.with_data(data)


def fit_call(function: Callable[..., Fit], arguments: dict[str, Any]) -> Fit:
    """Carry out a call to one of the public fitting functions, given all its arguments."""
    given = {
        name: arguments[name]
        for name, default in (function.__kwdefaults__ or {}).items()
        if not (type(arguments[name]) is type(default) and arguments[name] == default)
    }
    kind = cast(FitKind, function.__name__)
    return Fit(*run(make_job(kind, arguments["formula"], arguments["data"], given)))
