"""The result of `lt.bayesglm_many`."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from logitree.arrays import Floats
from logitree.errors import (
    DataError,
    IdentificationWarning,
    SpecError,
    listing,
    require_choice,
    suggestion,
    warn,
)
from logitree.estimate.driver import fit_model
from logitree.estimate.setup import BY_NUMPY
from logitree.formula.deparse import quoted
from logitree.inference.coefficients import exponentiate_lines, ratio_name
from logitree.inference.uncertainty import Summary, upper_tail
from logitree.many.model import OUTCOME, Chunk, ChunkFits, SharedModel
from logitree.many.outcomes import ByOutcome
from logitree.parallel import process_map, single_threaded_blas
from logitree.refitting.anova import RATIO, is_weak
from logitree.results.fit import Fit
from logitree.results.printing import ResultFrame
from logitree.spec.arguments import DEFAULT_LEVEL, flag

_NOT_NUMBERS = "It is not a column of numbers. Convert it; a yes/no outcome is 0 and 1, or boolean."


# The outcomes, and their weights and offsets if those differ by outcome.
Tables: TypeAlias = tuple[ByOutcome, ByOutcome | None, ByOutcome | None]


def fit_outcomes(
    model: SharedModel, tables: Tables, n_jobs: int | None, tested: tuple[frozenset[str], ...] = ()
) -> ChunkFits:
    chunks = [
        Chunk(*(table and table.chunks[position] for table in tables))
        for position in range(len(tables[0].chunks))
    ]
    task = partial(model.fit, tested=tested)
    return ChunkFits.joined(process_map(task, chunks, n_jobs, "Fitting"))


class ManyFits:
    """One `bayesglm` model, fitted to each of many outcomes.

    `fits[name]` is one outcome's full `Fit`. Iterating gives the names of those that were fitted.
    """

    def __init__(
        self, model: SharedModel, tables: Tables, found: ChunkFits, n_jobs: int | None
    ) -> None:
        outcomes = tables[0]
        self._model = model
        self._tables = tables
        self._names = outcomes.names
        self._terms = pd.Index(model.problem.names, name="term")
        self._n_jobs = n_jobs
        self._found = found
        self._found.errors.update(dict.fromkeys(outcomes.not_numbers, ("DataError", _NOT_NUMBERS)))
        shared_notes = model.columns.setup.notes
        for note in shared_notes:
            warn(note, IdentificationWarning)
        if notes := {
            at: note for at, note in self._found.notes.items() if note not in shared_notes
        }:
            names = listing(self._names[list(notes)].tolist(), most=3)
            first = next(iter(notes.values()))
            warn(f"Gaps leave columns redundant for {names}. {first}", IdentificationWarning)

    @property
    def coef(self) -> pd.DataFrame:
        """Outcomes by terms. NaN for an outcome in `problems`, and for a level that one lacks."""
        return pd.DataFrame(self._found.coef, self._names, self._terms, copy=True)

    @property
    def se(self) -> pd.DataFrame:
        """The standard errors of `coef`."""
        return pd.DataFrame(self._found.se, self._names, self._terms, copy=True)

    @property
    def nobs(self) -> pd.Series[Any]:
        """How many rows each outcome was fitted to."""
        return pd.Series(self._found.rows.astype(np.int64), self._names, name="nobs")

    @property
    def problems(self) -> pd.DataFrame:
        """The outcomes that could not be fitted, each with its `error`'s type and `message`."""
        places = sorted(self._found.errors)
        lines = [self._found.errors[place] for place in places]
        return pd.DataFrame(lines, self._names[places], ["error", "message"]).reset_index()

    def __len__(self) -> int:
        return len(self._names) - len(self._found.errors)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._names.delete(list(self._found.errors)).tolist())

    def __getitem__(self, name: Hashable) -> Fit:
        """Fit that outcome again, by itself. One in `problems` raises its error, if it has one."""
        if not isinstance(name, Hashable) or name not in self._names:
            raise SpecError(
                f"There is no outcome {name!r}. {suggestion(name, self._names.tolist())}"
            )
        position = int(self._names.get_indexer(pd.Index([name], tupleize_cols=False))[0])
        if position in self._tables[0].not_numbers:
            raise DataError(f"Cannot fit {name!r}. {_NOT_NUMBERS}")
        model = self._model
        spec = model.spec
        label = name if isinstance(name, str) and name and name not in model.table else OUTCOME
        formula, explicit = (
            quoted(label) + text.removeprefix(quoted(OUTCOME))
            for text in (spec.formula, spec.explicit_formula)
        )
        spec = replace(spec, formula=formula, explicit_formula=explicit, parsed=None)
        one = Chunk(*(table and table.column(position) for table in self._tables))
        return Fit.of(fit_model(*model.for_one(spec, label, one)))

    def __repr__(self) -> str:
        family = self._model.problem.family
        failures = len(self._found.errors)
        formula = self._model.spec.formula.removeprefix(quoted(OUTCOME)).strip()
        return (
            f"bayesglm fits of {len(self):,} outcomes {formula}\n"
            f"Family {family.name}, {family.link} link; up to {len(self._model.rows):,} rows"
            + f"\n{failures:,} more could not be fitted: see problems"
            * bool(failures)
        )

    @property
    def _residual_df(self) -> Floats:
        found = self._found
        if not self._model.problem.family.has_dispersion:
            return np.full(len(found.rows), np.inf)
        return np.asarray(found.rows - np.isfinite(found.coef).sum(axis=1))

    def tidy(
        self,
        level: float = DEFAULT_LEVEL,
        *,
        exponentiate: bool = False,
        fdr: Literal["bh", "by"] = "bh",
    ) -> pd.DataFrame:
        """A row for each outcome and coefficient, as in `Fit.tidy`, with a `q_value`.

        That is the p-value adjusted for the false discovery rate over the outcomes, term by term:
        by Benjamini and Hochberg ("bh"), or for any dependence by Benjamini and Yekutieli ("by").
        """
        found = self._found
        width = len(self._terms)
        summary = Summary(found.coef.ravel(), found.se.ravel(), self._residual_df.repeat(width))
        keys = {
            "outcome": self._names.repeat(width),
            "term": np.tile(self._terms, len(self._names)),
        }
        table = summary.table(keys, level).assign(**summary.tests(np.zeros(1)))
        p_values = table["p_value"].to_numpy().reshape(-1, width)
        table["q_value"] = np.column_stack([_q_values(each, fdr) for each in p_values.T]).ravel()
        if flag("exponentiate", exponentiate):
            ratio_name(self._model.problem.stage)
            exponentiate_lines(table, np.ones(len(table), dtype=bool))
        return ResultFrame(table)

    def anova(
        self,
        term: str,
        *,
        test: Literal["auto", "lr", "wald"] = "auto",
        fdr: Literal["bh", "by"] = "bh",
    ) -> pd.DataFrame:
        """For each outcome, the Type II test of `term` that `Fit.anova` gives, with a `q_value`.

        It is a likelihood-ratio test under flat or default priors if the family has no dispersion,
        and otherwise a Wald test, unless `test` insists. `fdr` is as in `tidy`.
        """
        require_choice("fdr", fdr, ("bh", "by"))
        model = self._model
        labels = [each.label for each in model.encoding.terms]
        places = {label: at for at, label in enumerate(labels) if at and label in model.terms}
        if not isinstance(term, str) or term not in places:
            raise SpecError(f"The model has no term {term!r}. {suggestion(term, places)}")
        wider = model.encoding.containing(places[term], places.values())
        containing = frozenset(labels[at] for at in wider)
        by_ratio = self._suits_ratios(test)
        if by_ratio:
            statistic = self._deviance(containing | {term}) - self._deviance(containing)
        else:
            tested = containing | {term}, containing
            wald = fit_outcomes(model, self._tables, self._n_jobs, tested).wald
            statistic = wald[:, 0] - wald[:, 1]
        df = np.isfinite(self._found.coef[:, [label == term for label in model.terms]]).sum(axis=1)
        statistic = np.where(df > 0, np.maximum(statistic, 0.0), np.nan)
        p_value = upper_tail(statistic, df, self._residual_df)
        columns = {
            "outcome": self._names,
            "statistic": statistic,
            "df": df,
            "p_value": p_value,
            "q_value": _q_values(p_value, fdr),
            "test": RATIO if by_ratio else "Wald",
        }
        return ResultFrame(columns)

    def _suits_ratios(self, test: str) -> bool:
        require_choice("test", test, ("auto", "lr", "wald"))
        setup = self._model.columns.setup
        account = setup.account(engine="numpy", method=BY_NUMPY, loglik=np.nan)
        obstacle = None
        if setup.problem.family.has_dispersion:
            obstacle = "their dispersion is estimated"
        elif not is_weak(setup.problem.stage, account, 0.0):
            obstacle = "they have informative priors"
        if obstacle and test == "lr":
            raise SpecError(
                f"Likelihood-ratio tests do not suit these fits, since {obstacle}. Use test='wald'."
            )
        return test != "wald" and not obstacle

    def _deviance(self, dropped: frozenset[str]) -> Floats:
        if not dropped:
            return self._found.deviance
        with single_threaded_blas:
            smaller = SharedModel.of(self._model.spec, self._model.table, dropped)
        return fit_outcomes(smaller, self._tables, self._n_jobs).deviance


def _q_values(p_values: Floats, fdr: Any) -> Floats:
    """An outcome with no p-value does not count among the tests."""
    from scipy.stats import false_discovery_control

    require_choice("fdr", fdr, ("bh", "by"))
    tested = ~np.isnan(p_values)
    adjusted = np.full(len(p_values), np.nan)
    adjusted[tested] = false_discovery_control(p_values[tested], method=fdr)
    return adjusted
