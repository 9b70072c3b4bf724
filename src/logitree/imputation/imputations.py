"""`lt.impute`, and the completed data sets that it returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import pandas as pd

from logitree.api import FITTING_FUNCTIONS, nested
from logitree.data.table import Table
from logitree.document import Document, Heading
from logitree.errors import DataError, SpecError, listing, warn
from logitree.estimate.driver import fit_model
from logitree.frames import as_pandas
from logitree.imputation import plots
from logitree.imputation.chain import Chain, advance
from logitree.imputation.inclusive import INCLUSIVE
from logitree.imputation.plan import NOT_USED, Plan
from logitree.inference.fitted import FittedModel
from logitree.inference.rubin import pool_models
from logitree.parallel import process_map
from logitree.results.fit import Fit
from logitree.spec.aliases import DataLike, Seed, TreeLike
from logitree.spec.arguments import generator, positive_count

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def impute(
    data: DataLike,
    *,
    m: int = 5,
    iterations: int = 10,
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
        m: The number of completed data sets, each from a chain of its own.
        iterations: Sweeps through the columns in each chain.
        groups: A column, or a list of them, by which every model's intercept varies.
        predictors: The columns to predict from, as a list or as a dict of lists by
            column. By default, all the others.
        trees: A dict of trees by column, in place of the default chains.
        seed: One seed gives one result, whatever `n_jobs` is.
        n_jobs: How many chains to run at once, as in joblib.
    """
    data = as_pandas(data)
    table = Table(data)
    if not len(table) or not table.names:
        raise DataError("The data have no rows, or no columns.")
    plan = Plan.of(table, groups, predictors, trees)
    if unfilled := [
        feature.name
        for feature in plan.features
        if feature.method == NOT_USED and feature.missing.any()
    ]:
        warn(f"The gaps in {listing(unfilled)} stay unfilled; the result's .methods says why.")
    seeds = np.random.SeedSequence(int(generator(seed).integers(2**63))).spawn(
        positive_count("m", m)
    )
    frame = (
        data if isinstance(data, pd.DataFrame) else table.snapshot(table.names).to_frame()
    ).copy()
    return Imputations(frame, plan, [Chain.start(plan, seed) for seed in seeds]).more(
        iterations, n_jobs=n_jobs
    )


@dataclass(frozen=True, eq=False, repr=False)
class Imputations(Sequence[pd.DataFrame]):
    """A sequence of completed DataFrames, with the dtypes, index and observed cells of `data`."""

    data: pd.DataFrame
    plan: Plan
    chains: list[Chain]

    def __len__(self) -> int:
        return len(self.chains)

    @overload
    def __getitem__(self, position: int) -> pd.DataFrame: ...
    @overload
    def __getitem__(self, position: slice) -> list[pd.DataFrame]: ...
    def __getitem__(self, position: int | slice) -> pd.DataFrame | list[pd.DataFrame]:
        if isinstance(position, slice):
            return [self[i] for i in range(len(self))[position]]
        chain = self.chains[position]
        completed = self.data.copy()
        for place, feature in enumerate(self.plan.features):
            if feature.missing.any():
                values: Any = self.data.iloc[chain.sources(feature), place]
                completed.isetitem(place, values.set_axis(self.data.index))
        return completed

    def more(self, iterations: int, *, n_jobs: int | None = None) -> Imputations:
        """The same chains after further sweeps."""
        step = partial(advance, self.plan, positive_count("iterations", iterations))
        return replace(self, chains=process_map(step, self.chains, n_jobs, "Imputing"))

    @property
    def methods(self) -> pd.DataFrame:
        """For each column: its number of gaps, its method, and anything unusual about it."""
        lines = []
        for feature in self.plan.features:
            notes = [
                note
                for estimate in self.chains[0].warm.get(feature.name, [])
                for note in estimate.account.notes
                if INCLUSIVE not in note
            ]
            method = feature.method if feature.missing.any() or not feature.columns else "complete"
            lines.append(
                (
                    feature.name,
                    int(feature.missing.sum()),
                    method,
                    "; ".join(filter(None, [feature.note, *notes[:1]])),
                )
            )
        return pd.DataFrame(lines, columns=["column", "missing", "method", "note"])

    def _traces(self) -> dict[tuple[str, str], Any]:
        """By column and statistic, an array of chains by sweeps."""
        traces: dict[tuple[str, str], Any] = {}
        for feature in self.plan.features:
            if feature.column is not None and feature.name in self.chains[0].traces:
                names = (
                    ["mean", "sd"]
                    if feature.column.is_number
                    else [f"share of {level}" for level in feature.column.levels]
                )
                values = np.array([chain.traces[feature.name] for chain in self.chains])
                traces |= {(feature.name, name): values[..., i] for i, name in enumerate(names)}
        return traces

    @property
    def traces(self) -> pd.DataFrame:
        """The imputed values' mean and spread, or shares, after every sweep of every chain."""
        lines = [
            (*key, c + 1, s + 1, v)
            for key, trace in self._traces().items()
            for (c, s), v in np.ndenumerate(trace)
        ]
        return pd.DataFrame(lines, columns=["column", "statistic", "chain", "iteration", "value"])

    @property
    def rhat(self) -> pd.DataFrame:
        """Gelman and Rubin's R-hat for each trace's later half. Near 1 is good."""
        lines = []
        for key, trace in self._traces().items():
            later = trace[:, trace.shape[1] // 2 :]
            value = np.nan
            if min(later.shape) > 1 and (within := later.var(axis=1, ddof=1).mean()) > 0:
                value = np.sqrt(1 - 1 / later.shape[1] + later.mean(axis=1).var(ddof=1) / within)
            lines.append((*key, value))
        return pd.DataFrame(lines, columns=["column", "statistic", "rhat"])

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

        `model` is `lt.nested` unless another fitting function is given, and gets `arguments`.
        """
        function = model or nested
        if not callable(function):
            raise SpecError(
                f"fit takes a formula, and then a function such as lt.polr; got {model!r}."
            )

        def fitted_to(completed: pd.DataFrame) -> Fit:
            fit = function(formula, completed, **arguments)
            if not isinstance(fit, Fit) or not fit.is_one_model:
                raise SpecError(
                    "model must be lt.nested, lt.bayesglm, lt.polr, lt.bayespolr or lt.multinom."
                )
            return fit

        first = fitted_to(self[0])
        fits: list[FittedModel] = [first]
        for position in range(1, len(self)):
            if function in FITTING_FUNCTIONS.values():
                spec = first.spec
                table = Table(self[position])
                table.adopt_attached(first.training_table(), spec.columns)
            else:  # A function of the user's may change the data or the arguments.
                alone = fitted_to(self[position])
                spec = replace(alone.spec, tree=first.spec.tree)
                table = alone.training_table()
            fits.append(fit_model(spec, table, first.structure.encoding))
        return Fit.of(pool_models(fits))

    def plot_traces(self, column: str, *, ax: Axes | None = None) -> Axes:
        """Each chain's course for one column."""
        return plots.traces(self.traces, column, ax)

    def plot_values(self, column: str, *, ax: Axes | None = None) -> Axes:
        """One column's observed values against each chain's imputed ones."""
        plots.require_imputed(column, self.chains[0].traces)
        feature = next(feature for feature in self.plan.features if feature.name == column)
        return plots.values(feature, [chain.donors[column] for chain in self.chains], ax)

    def summary(self) -> Document:
        sweeps = max(map(len, self.chains[0].traces.values()), default=0)
        table = self.methods.join(self.rhat.groupby("column")["rhat"].max(), on="column")
        heading = Heading(
            f"Imputations of {len(self.data):,} rows: m = {len(self)}, sweeps = {sweeps}"
        )
        return Document((heading, table[["column", "missing", "method", "rhat", "note"]]))

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().to_html()
