"""The second part of a `Fit`: effects, tests and checks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd
from numpy.typing import ArrayLike

from logitree.data.table import Table
from logitree.errors import SpecError
from logitree.inference import averages, residuals
from logitree.inference.check import Check, check
from logitree.inference.decompose import decompose
from logitree.inference.effects import effects, usual_groups
from logitree.inference.fitted import FittedModel
from logitree.inference.hypotheses import wald
from logitree.inference.population import Population
from logitree.inference.proportions import proportions
from logitree.inference.quantities import CategoriesLike, Quantities
from logitree.refitting import anova
from logitree.refitting.equal_slopes import equal_slopes
from logitree.refitting.influence import prior_influence
from logitree.refitting.sensitivity import sensitivity
from logitree.results.estimates import Estimates
from logitree.results.printing import ResultFrame
from logitree.spec.aliases import (
    ColumnLike,
    ColumnsLike,
    DataLike,
    Groups,
    Hypotheses,
    ScoresLike,
    Seed,
    Variables,
)
from logitree.spec.arguments import DEFAULT_LEVEL, generator, positive_count


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Questions(Estimates):
    """What can be asked of a fit together with its rows."""

    # Averages, effects and tests

    def average(
        self,
        new: DataLike | None = None,
        *,
        by: ColumnsLike | None = None,
        weights: ColumnLike | None = None,
        categories: CategoriesLike | None = None,
        scores: ScoresLike | None = None,
        versus: Any = None,
        groups: Groups = "fitted",
        level: float = DEFAULT_LEVEL,
    ) -> pd.DataFrame:
        """Predictions averaged over some rows, with intervals: a line for each cell and category.

        The intervals include the group effects. All the rows of a group that the fit has not
        seen share one unknown effect. The rows and their weights are taken as fixed.

        Args:
            new: The rows, such as a census's cells; by default those of the fit.
            by: Columns within whose cells to average.
            weights: How much each row counts, such as its number of people. By default,
                whichever of the fit's own weights the rows hold.
            categories: Those to show; or a dict of sums, such as {"agree": [4, 5]}.
            scores: A number for each category, to show the expected score.
            versus: For differences: the cell of `by` to subtract from the others, or "pairs".
                A dict that sets only some of the columns compares within the rest.
            groups: As in `predict`.
            level: Of the intervals.
        """
        quantities = Quantities.of(self.rule, categories, scores)
        population = self._population(new, groups, by, weights)
        return ResultFrame(averages.average(self, population, quantities, versus, level))

    def predict_draws(
        self,
        new: DataLike | None = None,
        n: int = 1000,
        *,
        by: ColumnsLike | None = None,
        weights: ColumnLike | None = None,
        groups: Groups = "fitted",
        seed: Seed = None,
    ) -> pd.DataFrame:
        """Draws of the predictions, one to a row, with a column for each (row, category).

        With `by` or `weights` they are draws of `average`, with a column for each cell and
        category. Group effects are drawn too, once for each group, whether fitted or new.
        """
        count = positive_count("n", n)
        rng = generator(seed)
        if by is None and weights is None:
            return averages.row_draws(self, self._rows(new, groups), count, rng)
        return averages.cell_draws(self, self._population(new, groups, by, weights), count, rng)

    def _population(self, new: DataLike | None, groups: str, by: Any, weights: Any) -> Population:
        if new is None:
            return Population.fitted(self.observed(None, groups), by, weights)
        return Population.of(self, Table(new, "the new data"), groups, by, weights)

    def effects(
        self,
        variables: Variables | None = None,
        *,
        at: DataLike | None = None,
        by: ColumnsLike | None = None,
        weights: ColumnLike | None = None,
        categories: CategoriesLike | None = None,
        scores: ScoresLike | None = None,
        level: float = DEFAULT_LEVEL,
        groups: Groups | None = None,
        data: DataLike | None = None,
    ) -> pd.DataFrame:
        """Average slopes, and contrasts between levels or steps, of every category's probability.

        Args:
            variables: Columns of the data, by default all the predictors; or a dict
                that gives some of them two values to compare, as (from, to). A grouping
                column may be named too.
            at: A dict that sets some columns, in every row, to a value or to each of a
                list; or a DataFrame to average over in place of the fitted rows, with
                whichever of the fit's weights it holds.
            by: Columns within whose groups to average.
            weights: As in `average`.
            categories: As in `average`.
            scores: As in `average`.
            level: Of the delta-method intervals.
            groups: As in `predict`. By default "average" or, if `variables`, `at` or `by` names
                a grouping column, or `at` is a DataFrame that holds one, "fitted".
            data: The training rows, for a fit that was saved without them.
        """
        quantities = Quantities.of(self.rule, categories, scores)
        mode = usual_groups(self, variables, at, by) if groups is None else groups
        observed = self.observed(data, mode)
        return ResultFrame(effects(observed, variables, at, by, level, weights, quantities))

    def decompose(
        self,
        variable: str,
        *,
        scores: ScoresLike | None = None,
        at: DataLike | None = None,
        groups: Groups = "fitted",
        data: DataLike | None = None,
    ) -> pd.DataFrame:
        """The slope of the expected score, as a sum over stages (Buis's decomposition).

        A stage's `contribution` is at_risk x variance x gain x slope. `scores` are a
        dict by category, by default the categories themselves or their ranks. `at` is
        a DataFrame, or a dict of changes to a typical row.
        """
        return ResultFrame(decompose(self.observed(data, groups), variable, scores, at))

    def anova(
        self,
        other: FittedModel | None = None,
        *,
        test: Literal["auto", "lr", "wald"] = "auto",
        data: DataLike | None = None,
    ) -> pd.DataFrame:
        """Type II tests of each term, by stage and in all; or a test against a nested `other`.

        They are likelihood-ratio tests under flat or default priors where those hold, and Wald
        tests otherwise, unless `test` insists. The column `test` says which. Partly pooled
        slopes are tested on a refit that does not pool them.
        """
        if other is None:
            return ResultFrame(anova.anova(self, data, test))
        if not isinstance(other, FittedModel):
            raise SpecError(f"anova compares with another fit; got {type(other).__name__}.")
        return ResultFrame(anova.compare_nested(self, other, data, test))

    def wald(self, hypotheses: Hypotheses, value: ArrayLike | None = None) -> pd.DataFrame:
        """A joint Wald test that some coefficients, or sums of them, equal `value`.

        A hypothesis is a term (in every stage), a (stage, term) pair, or a dict of
        weights by pair; give one, a list of them, or a matrix of weights. By default each
        coefficient is tested against 0 or, if it is the slope on a baseline, against 1.
        """
        return ResultFrame(wald(self, hypotheses, value))

    def equal_slopes(self, *, data: DataLike | None = None) -> pd.DataFrame:
        """Tests that each term, and then every term, has one slope in all stages.

        For a pooled fit, they are made on a refit without the pooling. For an ordered model, they
        are tests of proportional odds, against refits with those terms `nominal`.
        """
        return ResultFrame(equal_slopes(self, data))

    # Checks

    def residuals(
        self,
        kind: Literal["deviance", "pearson", "response", "working"] = "deviance",
        *,
        data: DataLike | None = None,
    ) -> Any:
        """A Series, as in R; for categories, "response" and "pearson" have a column for each.

        A row that was not fitted has NaN, as under R's `na.exclude`.
        """
        return residuals.residuals(self.observed(data), kind)

    def proportions(
        self,
        by: ColumnsLike | None = None,
        *,
        level: float = DEFAULT_LEVEL,
        data: DataLike | None = None,
    ) -> pd.DataFrame:
        """Raw counts and fractions in each cell of `by`, beside the `model`'s average there.

        Their errors allow for sampling weights, clusters, groups and imputation.
        """
        return ResultFrame(proportions(self.observed(data), by, level))

    def check(
        self,
        by: ColumnsLike | None = None,
        *,
        draws: int = 500,
        seed: Seed = None,
        data: DataLike | None = None,
    ) -> Check:
        """Compare the data with simulations from the model.

        It checks calibration, the fit along each numeric predictor and, given `by`,
        whether groups' totals vary more or less than independent decisions allow.
        """
        return check(self.observed(data), by, draws, seed)

    def sensitivity(
        self,
        sd: float | Sequence[float] = (0, 0.5, 1, 2),
        *,
        level: float = DEFAULT_LEVEL,
        data: DataLike | None = None,
    ) -> pd.DataFrame:
        """Coefficients and effects if a row's stages shared a hidden normal trait of each `sd`."""
        return ResultFrame(sensitivity(self.observed(data), sd, level))

    def prior_influence(
        self,
        new: DataLike,
        level: float = DEFAULT_LEVEL,
        *,
        groups: Groups = "fitted",
        data: DataLike | None = None,
    ) -> pd.DataFrame:
        """Predictions for `new` from the prior alone, from the data alone, and from both.

        The prior includes any beliefs and pooling. The data alone are maximum likelihood,
        which is what a meta-analysis should reuse.
        """
        table = self.training_table(data)
        rows = Table(new, "the new data")
        return ResultFrame(prior_influence(self, table, rows, level, groups))
