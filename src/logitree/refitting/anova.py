"""Type II tests of terms, and the comparison of two nested fits."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pandas as pd

from logitree.data.table import Table
from logitree.errors import SpecError, require_choice
from logitree.estimate.dispatch import fit_alone
from logitree.estimate.problem import GlmProblem, Problem
from logitree.fitting.jobs import repeat_job
from logitree.inference.hypotheses import TEST_COLUMNS, Test, Wald, term_of_coefficients
from logitree.inference.predict import outputs
from logitree.model.account import Account, CoefPrior
from logitree.model.record import Record
from logitree.model.rules import MeanRule
from logitree.parallel import thread_map

_RATIO = "likelihood ratio"


def uses_likelihood_ratios(record: Record, account: Account, test: str, *, refits: bool) -> bool:
    """They need plain maximum likelihood; `refits` by stage also need the stages apart."""
    require_choice("test", test, ("auto", "lr", "wald"))
    pooled = account.pooling is not None and (refits or bool(account.pooling.scale.any()))
    obstacles = {
        "it has priors": any(stage.prior is not None for stage in account.stages)
        or bool(account.beliefs),
        "its stages are pooled": pooled,
        "its errors are sandwich errors": account.has_sandwich,
        "its dispersion is estimated": isinstance(record.rule, MeanRule)
        and record.rule.family.has_dispersion,
        "it combines several fits": not account.is_one_model,
    }
    found = [reason for reason, holds in obstacles.items() if holds]
    if found and test == "lr":
        raise SpecError(
            f"Likelihood-ratio tests do not suit this fit, since {found[0]}. Use test='wald'."
        )
    return not found and test != "wald"


def anova(record: Record, account: Account, table: Callable[[], Table], test: str) -> pd.DataFrame:
    """Each term is tested after all others, except those that contain it."""
    if account.combined_loglik is not None:
        raise SpecError(
            f"The stages of lt.{account.kind} overlap, so their tests do not add up. Use "
            "effects(), or lt.compare."
        )
    terms, encoding = term_of_coefficients(record), record.encoding
    members = [set(term.variables) for term in encoding.terms]
    containing = {
        t: {u for u in set(terms) if members[t] < members[u]} for t in sorted(set(terms) - {0})
    }
    stages = record.stage_coefficients()
    cases = [(s, t) for s, own in enumerate(stages) for t in containing if t in terms[own]]
    tester = Wald(record)

    def by_wald(own: np.ndarray, term: int) -> Test:
        both, rest = (
            tester.zero(own[np.isin(terms[own], list(named))])
            for named in ({term} | containing[term], containing[term])
        )
        return replace(both, statistic=both.statistic - rest.statistic, df=both.df - rest.df)

    if uses_likelihood_ratios(record, account, test, refits=True):
        job = repeat_job(account.call, table())
        problems = [stage.problem() for stage in job.stages]

        @cache
        def loglik(stage: int, dropped: frozenset[int]) -> float:
            columns = record.predictors[record.rule.spans[stage].start].columns
            columns = np.roll(
                columns, int(columns[-1] == 0)
            )  # A cutpoint comes last, but its column first.
            return _loglik(
                problems[stage],
                np.flatnonzero(~np.isin(encoding.term_of_column[columns], list(dropped))),
            )

        def by_ratio(case: tuple[int, int]) -> Test:
            stage, term = case
            rest = frozenset(containing[term])
            return Test(
                2 * (loglik(stage, rest) - loglik(stage, rest | {term})),
                int((terms[stages[stage]] == term).sum()),
                _RATIO,
            )

        tests = thread_map(by_ratio, cases, threaded=account.nobs > 20_000, label="Refitting")
        own = [
            [found for (_, t), found in zip(cases, tests, strict=True) if t == term]
            for term in containing
        ]
        combined = [
            Test(sum(t.statistic for t in each), sum(t.df for t in each), _RATIO) for each in own
        ]
    else:
        tests = [by_wald(stages[stage], term) for stage, term in cases]
        combined = list(map(partial(by_wald, np.arange(len(terms))), containing))
    lines = [
        (account.stages[s].name, encoding.terms[t].label, *found.line())
        for (s, t), found in zip(cases, tests, strict=True)
    ]
    totals = [
        ("all", encoding.terms[t].label, *found.line())
        for t, found in zip(containing, combined, strict=True)
    ]
    return pd.DataFrame(
        lines * (len(stages) > 1) + totals, columns=["stage", "term", *TEST_COLUMNS]
    )


def _loglik(problem: Problem, kept: np.ndarray) -> float:
    if not len(kept):
        raise SpecError(
            "A model with no intercept and one term has nothing to be compared with. Use "
            "test='wald'."
        )
    flat = CoefPrior(problem.prior.mean[kept], problem.prior.scale[kept], problem.prior.df[kept])
    smaller = replace(
        problem, x=problem.x.columns(kept), names=[problem.names[j] for j in kept], prior=flat
    )
    return fit_alone(smaller, "numpy" if isinstance(problem, GlmProblem) else "r").account.loglik


def compare_nested(fits: list[tuple[Record, Account, str]], test: str) -> pd.DataFrame:
    """Each fit comes with a fingerprint of its outcome, which must be the same."""
    (small, small_account, one), (large, large_account, other) = sorted(
        fits, key=lambda fit: fit[1].parameters
    )
    if one != other or small_account.nobs != large_account.nobs:
        raise SpecError(
            f"The fits are to different rows or outcomes ({small_account.nobs:,.10g} and "
            f"{large_account.nobs:,.10g} observations). Drop rows with missing values first, and "
            "fit both again."
        )
    if _shape(small) != _shape(large) or not set(small.labels) <= set(large.labels):
        raise SpecError(
            "Neither fit is nested in the other: they need one tree, link and family, and the "
            "larger must have every term of the smaller. lt.compare compares any fits."
        )
    if all(
        uses_likelihood_ratios(record, account, test, refits=False) for record, account, _ in fits
    ):
        found = Test(
            2 * (large_account.loglik - small_account.loglik),
            large_account.parameters - small_account.parameters,
            _RATIO,
        )
    else:
        found = Wald(large).zero(
            np.flatnonzero([label not in small.labels for label in large.labels])
        )
    if not found.df:
        raise SpecError(
            "The fits have the same coefficients, so this test has nothing to set to zero."
        )
    return pd.DataFrame(
        [(small_account.formula, large_account.formula, *found.line())],
        columns=["smaller", "larger", *TEST_COLUMNS],
    )


def _shape(record: Record) -> object:
    rule = record.rule
    return (rule.family if isinstance(rule, MeanRule) else rule.stages), outputs(rule).tolist()
