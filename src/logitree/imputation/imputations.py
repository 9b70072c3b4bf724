"""`lt.impute`, and the completed data sets that it returns."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import pandas as pd

from logitree.api import FITTING_FUNCTIONS, nested
from logitree.arrays import Floats
from logitree.data.stacked import refuse_stacked
from logitree.data.table import Table, fingerprint
from logitree.document import Document, Heading, Paragraph
from logitree.errors import DataError, LogitreeWarning, SpecError, listing, warn
from logitree.estimate.driver import fit_model
from logitree.formula.terms import parse_formula
from logitree.frames import as_pandas
from logitree.imputation import plots, records
from logitree.imputation.analysis import (
    Analysis,
    beyond_columns,
    imputed_columns,
    left_unfilled,
    unreflected,
    with_gaps,
)
from logitree.imputation.chains import Chains, advance
from logitree.imputation.features import NOT_USED
from logitree.imputation.plan import Choices, Plan
from logitree.inference.fitted import FittedModel
from logitree.inference.frequencies import refuse_frequencies
from logitree.inference.rubin import pool_models
from logitree.parallel import process_map, single_threaded_blas
from logitree.refitting.refit import fit_alike
from logitree.results.fit import Fit
from logitree.spec.aliases import DataLike, Seed, TreeLike
from logitree.spec.arguments import DEFAULT_ITERATIONS, generator, positive_count

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Plain sweeps that give an analysis its start, and sweeps by which `fit` continues the chains.
_WARM_UP_SWEEPS = 3
_FURTHER_SWEEPS = 10


def impute(
    data: DataLike,
    *,
    formula: str | None = None,
    model: Callable[..., Fit] | None = None,
    m: int = 5,
    iterations: int = DEFAULT_ITERATIONS,
    groups: str | Sequence[str] | None = None,
    predictors: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    trees: Mapping[str, TreeLike] | None = None,
    seed: Seed = None,
    n_jobs: int | None = None,
) -> Imputations:
    """Fill a DataFrame's gaps `m` times, by chained equations. It needs no R.

    Categories get a tree of logits (with pooled slopes if they are ordered), and
    numbers predictive mean matching. Each sweep draws parameters, and then values.

    Args:
        data: Any mix of numbers, booleans, text, Categoricals and dates.
        formula: The analysis that the imputations must suit, with its interactions and curves.
        model: Its fitting function, `lt.nested` by default. Give it arguments with
            `functools.partial`.
        m: The number of completed data sets, each from a chain of its own.
        iterations: Sweeps through the columns in each chain.
        groups: A column, or a list of them, by which every model's intercept varies.
        predictors: The columns to predict from, as a list or as a dict of lists by
            column. By default all the others or, in wide data, the best of them.
        trees: A dict of trees by column, in place of the default chains.
        seed: One seed gives one result, whatever `n_jobs` is.
        n_jobs: How many processes to use, as in joblib.
    """
    data = as_pandas(data)
    table = Table(data)
    if not len(table) or not table.names:
        raise DataError("The data have no rows, or no columns.")
    refuse_stacked(table, "Give just copy 0, with its gaps, and drop that column and '.id'.")
    if model is not None and formula is None:
        raise SpecError("model= needs the formula= that it is to fit.")
    count = positive_count("m", m)
    positive_count("iterations", iterations)
    with single_threaded_blas:
        plan = Plan.of(table, Choices.of(table, groups, predictors, trees))
    if unfilled := [n for n, f in plan.features.items() if f.method == NOT_USED and len(f.gaps)]:
        warn(f"The gaps in {listing(unfilled)} stay unfilled; the result's .methods says why.")
    frame = data if isinstance(data, pd.DataFrame) else table.snapshot(table.names).to_frame()
    rng = np.random.default_rng(int(generator(seed).integers(2**63)))
    result = Imputations(frame.copy(), plan, Chains.start(plan, count, rng), model=model)
    if formula is not None:
        result = result.more(_WARM_UP_SWEEPS, n_jobs=n_jobs)._under_formula(formula, model)
    return result.more(iterations, n_jobs=n_jobs)


def _fit_one(
    function: Callable[..., Fit] | None, formula: str, data: pd.DataFrame, /, **arguments: Any
) -> Fit:
    if function is not None and not callable(function):
        raise SpecError(
            f"Give a formula, and as the model a function such as lt.polr; got {function!r}."
        )
    fit = (function or nested)(formula, data, **arguments)
    if not isinstance(fit, Fit) or not fit.is_one_model:
        raise SpecError(
            "model must be lt.nested, lt.bayesglm, lt.polr, lt.bayespolr or lt.multinom."
        )
    return fit


def _without_r(function: Callable[..., Fit]) -> dict[str, str]:
    """The argument that keeps one of our fitting functions from starting R."""
    inner = function.func if isinstance(function, partial) else function
    return {"engine": "numpy"} if inner in FITTING_FUNCTIONS.values() else {}


def _was_fitted_to(fit: Fit, data: pd.DataFrame) -> bool:
    """False if a function of the user's changed the data on their way to the fit."""
    table = Table(data)
    table.adopt_attached(fit.training_table(), fit.spec.columns)
    columns = fit.account.columns
    return all(n in table for n in columns) and fingerprint(table, columns) == fit.data_fingerprint


@dataclass(frozen=True, eq=False, repr=False)
class Imputations(Sequence[pd.DataFrame]):
    """A sequence of completed DataFrames, with the dtypes, index and observed cells of `data`."""

    data: pd.DataFrame
    plan: Plan
    batches: list[Chains]
    analysis: Analysis | None = None
    model: Callable[..., Fit] | None = None

    def __len__(self) -> int:
        return sum(batch.count for batch in self.batches)

    @overload
    def __getitem__(self, position: int) -> pd.DataFrame: ...
    @overload
    def __getitem__(self, position: slice) -> list[pd.DataFrame]: ...
    def __getitem__(self, position: int | slice) -> pd.DataFrame | list[pd.DataFrame]:
        if isinstance(position, slice):
            return [self[i] for i in range(len(self))[position]]
        batch, chain = [(b, chain) for b in self.batches for chain in range(b.count)][position]
        completed = self.data.copy()
        for place, feature in enumerate(self.plan.features.values()):
            if len(feature.gaps):
                values: Any = feature.take(self.data.iloc[:, place], batch.sources(feature)[chain])
                completed.isetitem(place, values.set_axis(self.data.index))
        return completed

    def more(self, iterations: int, *, n_jobs: int | None = None) -> Imputations:
        """The same chains after further sweeps."""
        step = partial(advance, self.plan, self.analysis, positive_count("iterations", iterations))
        result = replace(self, batches=process_map(step, self.batches, n_jobs, "Imputing"))
        if failed := list(result._failures - self._failures):
            warn(
                f"In some sweeps no model could be fitted for {listing(failed)}. The gaps are "
                "filled, but not from that model; the result's .methods says how often."
            )
        return result

    def _first_fit(self, formula: str, fit_to: Callable[..., Fit]) -> tuple[Fit, pd.DataFrame]:
        """A fit to the first data set, and that set.

        The model may refuse an imputed outcome, such as one that was not available to its row.
        Then the set has the outcome's gaps again.
        """
        completed = self[0]
        try:
            return fit_to(completed), completed
        except DataError:
            outcome = parse_formula(formula, tuple(self.plan.features)).response
            names = {name for part in outcome for name in part.inputs}
            if not any(feature.name in names for feature in self.plan.incomplete):
                raise
        completed = with_gaps(completed, [f for f in self.plan.incomplete if f.name in names])
        return fit_to(completed), completed

    def _under_formula(self, formula: str, model: Callable[..., Fit] | None) -> Imputations:
        fit_to = partial(_fit_one, model, formula, **_without_r(model or nested))
        # This fit only says what the model is. The user's own will raise any warnings.
        with warnings.catch_warnings(action="ignore", category=LogitreeWarning):
            fit, completed = self._first_fit(formula, fit_to)
        if not _was_fitted_to(fit, completed):
            raise SpecError(
                "model must fit the data as it gets them. Write any derived columns as terms of "
                "the formula, such as I(x^2), and select rows before imputing."
            )
        if imputed_columns(fit, self.plan):
            refuse_frequencies(fit)
        return self._under(fit, completed)

    def _under(self, fit: Fit, completed: pd.DataFrame) -> Imputations:
        """The same chains, set to go on under the model that was fitted to the first of them."""
        plan = self.plan
        varying = [g.name for g in fit.structure.encoding.groupings if len(g.columns) == 1]
        added = [n for n in varying if n not in plan.groups]
        if added:
            choices = plan.choices
            trees = {name: tree for name, tree in choices.trees.items() if name not in added}
            choices = replace(choices, groups=(*choices.groups, *added), trees=trees)
            plan = Plan.of(Table(self.data), choices)
        singles = [single for batch in self.batches for single in batch.one_by_one(plan)]
        return replace(self, plan=plan, batches=singles, analysis=Analysis.of(fit, completed, plan))

    @property
    def _failures(self) -> Counter[str]:
        return sum((batch.memory.failures for batch in self.batches), Counter())

    @property
    def _traces(self) -> dict[str, Floats]:
        """By column, an array of statistics by chains by sweeps."""
        names = [name for name in self.plan.features if name in self.batches[0].traces]
        return {
            name: np.concatenate([batch.traces[name] for batch in self.batches], axis=1).T
            for name in names
        }

    @property
    def methods(self) -> pd.DataFrame:
        """For each column: its number of gaps, method and predictors, and anything unusual."""
        return records.methods(self.plan, self.analysis, self._failures)

    @property
    def impossible(self) -> pd.DataFrame:
        """The pairs of values that the data show never to go together, and that were avoided."""
        return records.impossible(self.plan, Table(self.data))

    @property
    def traces(self) -> pd.DataFrame:
        """The imputed values' mean and spread, or shares, after every sweep of every chain."""
        return records.traces(self.plan, self._traces)

    @property
    def rhat(self) -> pd.DataFrame:
        """The rank-normalised split R-hat of each trace, less its first fifth. Near 1 is good."""
        return records.rhat(self.plan, self._traces)

    def to_long(self) -> pd.DataFrame:
        """The data and each completed copy, with the `.imp` and `.id` of `mice::as.mids`."""
        if taken := [name for name in (".imp", ".id") if name in self.data]:
            raise DataError(f"The data already have a column called {taken[0]!r}. Rename it.")
        long = pd.concat([self.data, *self], ignore_index=True)
        long.columns = long.columns.to_flat_index()
        long.insert(0, ".id", np.tile(np.arange(1, len(self.data) + 1), len(self) + 1))
        long.insert(0, ".imp", np.repeat(np.arange(len(self) + 1), len(self.data)))
        return long

    def fit(self, formula: str, model: Callable[..., Fit] | None = None, **arguments: Any) -> Fit:
        """Fit each completed data set, with one tree and one set of knots, and pool the fits.

        `model` gets `arguments`. By default it is the one given to `lt.impute`, or `lt.nested`.
        If the imputations do not reflect one of its terms, such as an interaction, copies of the
        chains are first continued under this model, and the fit's notes say so.
        """
        model = model or self.model
        fit_to: Callable[..., Fit] = partial(_fit_one, model, formula, **arguments)
        is_ours = (model or nested) in FITTING_FUNCTIONS.values()
        # If the chains have to go on, this fit's warnings are about data that nobody will see.
        with warnings.catch_warnings(record=True, action="always") as held:
            first, completed = self._first_fit(formula, fit_to)
        lacking = self._lacking(first, is_ours or _was_fitted_to(first, completed))
        if not completed.equals(self[0]):
            lacking.append("the outcomes that the model allows")
        if imputed_columns(first, self.plan):
            refuse_frequencies(first)
        sets = self._under(first, completed).more(_FURTHER_SWEEPS) if lacking else self
        unfilled = left_unfilled(first, sets.plan) if sets.analysis else []
        if lacking or unfilled:
            first = fit_to(with_gaps(sets[0], unfilled))
        else:
            for each in held:
                warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
        fits: list[FittedModel] = [first]
        for position in range(1, len(sets)):
            completed = with_gaps(sets[position], unfilled)
            if is_ours:
                fits.append(fit_alike(first, completed))
            else:  # A function of the user's may change the data or the arguments.
                alone = fit_to(completed)
                spec = replace(alone.spec, tree=first.spec.tree)
                fits.append(fit_model(spec, alone.training_table(), first.structure.encoding))
        pooled = pool_models(fits)
        if lacking:
            pooled = records.with_remark(
                pooled,
                f"The imputations did not reflect {listing(lacking)}, so their chains were "
                f"continued for {_FURTHER_SWEEPS} sweeps under this model. lt.impute(formula=) "
                "gives completed data that suit it.",
            )
        if unfilled:
            names = listing([feature.name for feature in unfilled])
            remark = f"This model cannot draw {names}, so rows with a gap there are left out."
            pooled = records.with_remark(pooled, remark)
        return Fit.of(pooled)

    def _lacking(self, fit: Fit, has_our_data: bool) -> list[str]:
        """The parts of a fit to the first data set that the chains must be continued for."""
        if not imputed_columns(fit, self.plan):
            return []
        if self.analysis is not None:
            lacking = self.analysis.lacks(fit)
        elif has_our_data:
            with single_threaded_blas:
                design = self.batches[0].one_by_one(self.plan)[0].filled(self.plan).design[0]
                lacking = unreflected(fit, self.plan, design)
        else:
            lacking = beyond_columns(fit, self.plan)
        if lacking and not has_our_data:
            warn(
                f"The imputations may not reflect {listing(lacking)}, which would bias the fit, "
                "and cannot be continued for a function that changes the data. Pass those terms "
                "in lt.impute(formula=)."
            )
        return lacking if has_our_data else []

    def plot_traces(self, column: str, *, ax: Axes | None = None) -> Axes:
        """Each chain's course for one column."""
        return plots.traces(self.traces, column, ax)

    def plot_values(self, column: str, *, ax: Axes | None = None) -> Axes:
        """One column's observed values against each chain's imputed ones."""
        plots.require_imputed(column, self.batches[0].traces)
        donors = [chain for batch in self.batches for chain in batch.donors[column]]
        return plots.values(self.plan.features[column], donors, ax)

    def summary(self) -> Document:
        sweeps = max(map(len, self.batches[0].traces.values()), default=0)
        table = self.methods.join(self.rhat.groupby("column")["rhat"].max(), on="column")
        heading = Heading(
            f"Imputations of {len(self.data):,} rows: m = {len(self)}, sweeps = {sweeps}"
        )
        formulas = [] if self.analysis is None else [self.analysis.model.spec.explicit_formula]
        lines = [Paragraph(f"Compatible with {formula}") for formula in formulas]
        return Document((heading, *lines, table[["column", "missing", "method", "rhat", "note"]]))

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().to_html()
