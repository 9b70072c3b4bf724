"""The first part of a `Fit`: its estimates and its predictions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import pandas as pd

from logitree.data.table import Snapshot, Table
from logitree.document import Document
from logitree.errors import SpecError
from logitree.inference import coefficients, groups, members, predict, residuals, simulate
from logitree.inference.fitted import FittedModel
from logitree.inference.observed import Observed
from logitree.inference.predictors import grid
from logitree.model.rows import NewRows
from logitree.refitting import refit
from logitree.results.printing import ResultFrame
from logitree.results.summary import summarise
from logitree.spec.aliases import (
    ColumnLike,
    DataLike,
    Groups,
    Seed,
)
from logitree.spec.arguments import DEFAULT_LEVEL, flag, generator, positive_count
from logitree.spec.tree import Tree


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Estimates(FittedModel):
    """What a fit says without being asked a question about its data."""

    @property
    def data(self) -> pd.DataFrame | None:
        """A copy of the columns that the fit used; None if it was saved without them."""
        return self.training.to_frame() if isinstance(self.training, Snapshot) else None

    @property
    def provenance(self) -> dict[str, Any]:
        """The call, a fingerprint of the data, and the versions of the software that ran."""
        return {
            "call": self.account.call,
            "data_fingerprint": self.data_fingerprint,
            "versions": dict(self.account.versions),
        }

    # Estimates

    @property
    def coef(self) -> pd.Series[float]:
        """By (stage, term) for `nested` and (category, term) for `multinom`; otherwise by term."""
        values = self.coefficients.value
        if self.sampled:
            values = self.sampled.summarise(self.coefficients).estimate
        return pd.Series(values, index=self._index, name="estimate")

    @property
    def se(self) -> pd.Series[float]:
        return pd.Series(self.standard_errors, index=self._index, name="std_error", copy=True)

    @property
    def vcov(self) -> pd.DataFrame:
        """The joint covariance of all the coefficients."""
        index = self._index
        return pd.DataFrame(self.uncertainty.covariance(len(index)), index=index, columns=index)

    @property
    def loglik(self) -> float:
        """The log-likelihood at the estimate; under REML, the restricted one. It has no prior."""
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
    def deviance(self) -> float:
        """The sum of the squared deviance residuals. It needs the training rows."""
        return residuals.deviance(self.observed())

    @property
    def null_deviance(self) -> float:
        """The deviance of maximum likelihood with only the intercepts and any offsets."""
        return refit.null_deviance(self.observed())

    @property
    def dispersion(self) -> float:
        """Estimated for the families that have one, such as the Gaussian; otherwise 1."""
        return self.rule.dispersion

    @property
    def engine(self) -> str:
        """What ran: "r", "numpy", or "r+numpy" when stages differ."""
        return self.account.engine

    @property
    def tree(self) -> Tree | None:
        """The tree of a `nested` fit, which `tree=` accepts; None for other fits."""
        return self.spec.tree if isinstance(self.spec.tree, Tree) else None

    @property
    def trees(self) -> pd.DataFrame:
        """An ensemble's trees and their weights, the weightiest first."""
        return members.members(self)

    @property
    def notes(self) -> tuple[str, ...]:
        """Where the data alone do not determine the estimates, or contradict a belief."""
        return self.account.notes

    @property
    def scales(self) -> pd.DataFrame:
        """Standard deviations and correlations of group effects, and the scales of pooling."""
        return ResultFrame(groups.scales(self))

    @property
    def group_effects(self) -> pd.DataFrame:
        """Each group's departure from the coefficients, in every stage that it reached."""
        return ResultFrame(groups.group_effects(self))

    def tidy(self, level: float = DEFAULT_LEVEL, *, exponentiate: bool = False) -> pd.DataFrame:
        """One row for each coefficient, with its Wald interval and test.

        The test is against 0 or, for the slope on a baseline, against 1.

        `exponentiate` gives odds ratios under the logit link, rate ratios under the log and
        hazard ratios under the cloglog. Their errors are by the delta method, and the tests
        are unchanged.
        """
        return ResultFrame(coefficients.tidy(self, level, flag("exponentiate", exponentiate)))

    def glance(self) -> pd.DataFrame:
        """One row for the whole fit. Its `loglik`, `aic` and `bic` ignore any survey design."""
        names = ("nobs", "parameters", "loglik", "aic", "bic", "missing_rows", "engine")
        return pd.DataFrame({name: [getattr(self.account, name)] for name in names})

    def summary(self, level: float = DEFAULT_LEVEL) -> Document:
        """The tree with its counts, and each stage's coefficients and priors."""
        has_sums = self.spec.model == "one_vs_rest" and self.has_rows
        return summarise(self, level, self.predict_stages() if has_sums else None)

    def draws(self, n: int = 1000, *, seed: Seed = None) -> pd.DataFrame:
        """Draws of the coefficients from their posterior, one to a row.

        Unless the fit was sampled, that is the normal approximation.
        """
        params = self.draw_params(positive_count("n", n), generator(seed), groups=False)
        return pd.DataFrame(params.T, columns=self._index).rename_axis(index="draw")

    # Predictions

    def predict(
        self, new: DataLike | None = None, *, average: bool = False, groups: Groups = "fitted"
    ) -> Any:
        """A DataFrame with a column for each category; for `bayesglm`, a Series of means.

        Estimates are plugged in, as in R, unless `average` asks for the mean over their normal
        approximation. That is near the posterior mean only where the data are not sparse.
        A row with a missing value gives a missing row.

        `groups` is "fitted" for each row's own group, "zero" for a typical group, or
        "average" for the population of groups. A group that a stage has not seen is
        averaged over.
        """
        return predict.predict(self, self._rows(new, groups), average=average)

    def predict_link(self, new: DataLike | None = None, *, groups: Groups = "fitted") -> Any:
        """The linear predictors, offsets included: a column for each stage or category.

        For `bayesglm` and the ordered models it is one Series. Where `predict` would average
        over groups, their effects are zero here.
        """
        return predict.predict_link(self, self._rows(new, groups))

    def predict_stages(
        self, new: DataLike | None = None, *, groups: Groups = "fitted"
    ) -> pd.DataFrame:
        """Each stage's probability of its first branch, given that a row reaches it.

        A stage with more than two branches has a column for each.
        """
        return predict.predict_stages(self, self._rows(new, groups))

    def predict_class(
        self, new: DataLike | None = None, *, groups: Groups = "fitted"
    ) -> pd.Series[Any]:
        """The likeliest category; of two that tie, the earlier."""
        return predict.predict_class(self, self._rows(new, groups))

    def predict_interval(
        self,
        new: DataLike | None = None,
        level: float = DEFAULT_LEVEL,
        *,
        groups: Groups = "fitted",
    ) -> pd.DataFrame:
        """A long table of predictions, with delta-method errors and limits.

        For a group that a stage has not seen, they include how much groups vary.
        """
        return ResultFrame(predict.predict_interval(self, self._rows(new, groups), level))

    def tree_sensitivity(self, new: DataLike | None = None) -> pd.DataFrame:
        """How far an ensemble's trees disagree about each row's probabilities."""
        return ResultFrame(members.tree_sensitivity(self, self._rows(new, "fitted")))

    def simulate(
        self,
        new: DataLike | None = None,
        draws: int = 1,
        *,
        seed: Seed = None,
        trials: ColumnLike | int | None = None,
        latent: bool = False,
        groups: Groups = "fitted",
    ) -> pd.DataFrame:
        """One new outcome for each row, in a column for each draw of the coefficients.

        `trials` (a number, a column or an array) asks instead for counts in so many trials: of each
        category, in columns by draw and category, or of a binomial `bayesglm`'s successes.
        `latent` asks for a long table of each stage's score, noise and decision.
        """
        if not latent:
            return simulate.simulate(self, self._rows(new, groups), draws, seed, trials)
        if trials is not None:
            raise SpecError("latent=True tells the story of one trial, so it takes no trials=.")
        return simulate.simulate_latent(self, self._rows(new, groups), draws, seed)

    def grid(self, *spanned: str, **values: Any) -> pd.DataFrame:
        """Typical rows to predict at: means, and commonest levels.

        The columns `spanned` run over their levels or range, and those in `values`
        over what is given; a dict may be passed with `**`.
        """
        return grid(self.observed(), dict.fromkeys(spanned) | values)

    def observed(self, data: DataLike | None = None, groups: str = "fitted") -> Observed:
        return Observed.of(self, self.training_table(data), groups)

    @property
    def _index(self) -> pd.Index[Any]:
        return coefficients.coefficient_index(self)

    def _rows(self, new: DataLike | None, groups: str) -> NewRows:
        if new is not None:
            rows = NewRows.read(self.structure, Table(new, "the new data"), groups)
            predict.warn_of_crossing(self, rows)
            return rows
        # Rows that were left out of the fit may hold levels that it never saw.
        return NewRows.read(self.structure, self.training_table(), groups, refuse_new_levels=False)
