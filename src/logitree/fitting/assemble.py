"""From the engines' estimates to a `Fit`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

import numpy as np

from logitree.arrays import Floats, Ints
from logitree.bridge.versions import python_versions, r_versions
from logitree.design.formula import Formula
from logitree.design.matrix import Matrix
from logitree.design.table import Table
from logitree.design.training import RightSide, Training
from logitree.engines.problem import Estimate
from logitree.errors import IdentificationWarning, RWarning, warn
from logitree.fit import Fit
from logitree.model.account import Account, Call, FitKind
from logitree.model.record import Predictor, Record, Source
from logitree.model.rules import Rule
from logitree.spec.labels import plain


def dot_columns(table: Table, arguments: Iterable[str | None]) -> tuple[str, ...]:
    """What a dot in a formula stands for: every column but the weights and their like."""
    taken = set(arguments)
    return tuple(name for name in table.names if name not in taken)


def total_offset(x: Matrix, side: RightSide) -> Floats | None:
    return x.columns(side.offsets).times(np.ones(len(side.offsets))) if len(side.offsets) else None


class Layout:
    """Collects linear predictors, numbering their parameters in order."""

    def __init__(self) -> None:
        self.predictors: list[Predictor] = []
        self.labels: list[tuple[str, str]] = []

    def add(self, part: str, terms: Sequence[str], columns: Ints, offsets: Ints) -> None:
        params = len(self.labels) + np.arange(len(columns))
        self.predictors.append(Predictor(columns, params, offsets))
        self.labels += [(part, term) for term in terms]


def record_call(
    function: Callable[..., Fit], formula: str, parsed: Formula, **arguments: Any
) -> Call:
    defaults = function.__kwdefaults__ or {}
    copies = {name: _plain_argument(value) for name, value in arguments.items()}
    explicit = f"{parsed.response_code} ~ {parsed.right_side()}" if "." in formula else formula
    given = {name: value for name, value in copies.items() if value not in (defaults[name], {})}
    return Call(cast(FitKind, function.__name__), formula, explicit, given)


def _plain_argument(value: Any) -> Any:
    """A copy that later changes to the argument cannot reach, and that can be saved."""
    if hasattr(value, "items"):
        return {plain(key): _plain_argument(item) for key, item in value.items()}
    return list(map(plain, value)) if isinstance(value, np.ndarray | list | tuple) else plain(value)


def assemble(
    call: Call,
    table: Table,
    parsed: Formula,
    training: Training,
    rule: Rule,
    layout: Layout,
    estimates: Sequence[tuple[str, Estimate]],
    arguments: Iterable[str | None],
    *,
    nobs: float,
    parameters: float | None = None,
) -> Fit:
    """`estimates` come with the words that name them in messages.

    `arguments` are the columns, beyond the formula's, that the fit keeps a copy of.
    """
    sources, start = [], 0
    for where, estimate in estimates:
        sources.append(Source(start + np.arange(len(estimate.params)), estimate.factor))
        start += len(estimate.params)
        for message in estimate.r_warnings:
            warn(f"R, fitting {where}: {message}", RWarning)
        for note in estimate.account.notes:
            warn(note, IdentificationWarning)
    record = Record(
        encoding=training.encoding,
        rule=rule,
        predictors=tuple(layout.predictors),
        params=np.concatenate([estimate.params for _, estimate in estimates]),
        labels=tuple(layout.labels),
        sources=tuple(sources),
        df=min(estimate.df for _, estimate in estimates),
    )
    response = [name for part in parsed.response for name in part.inputs]
    kept = dict.fromkeys([*response, *training.encoding.source_columns, *filter(None, arguments)])
    account = Account(
        call=call,
        outcome=parsed.response_label,
        stages=tuple(estimate.account for _, estimate in estimates),
        nobs=nobs,
        parameters=len(record.params) if parameters is None else parameters,
        missing_rows=training.missing_rows,
        weightless_rows=training.weightless_rows,
        columns=tuple(kept),
        versions=python_versions() | r_versions(),
    )
    return Fit(record, account, table.snapshot(kept))
