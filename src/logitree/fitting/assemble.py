"""From the engines' estimates to a `Fit`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

import numpy as np

from logitree.bridge.versions import python_versions, r_versions
from logitree.design.formula import Formula
from logitree.design.table import Table
from logitree.design.training import Training
from logitree.engines.problem import Estimate
from logitree.errors import IdentificationWarning, RWarning, warn
from logitree.fit import Fit
from logitree.fitting.layout import Layout, filled
from logitree.model.account import Account, Call, FitKind, PoolingAccount
from logitree.model.rules import MeanRule, Rule
from logitree.spec.labels import plain


def dot_columns(table: Table, arguments: Iterable[str | None]) -> tuple[str, ...]:
    """What a dot in a formula stands for: every column but the weights and their like."""
    taken = set(arguments)
    return tuple(name for name in table.names if name not in taken)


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
    joint: bool = False,
    pooling: PoolingAccount | None = None,
) -> Fit:
    """`estimates` come with the words that name them in messages.

    `arguments` are the columns, beyond the formula's, that the fit keeps a copy of.
    """
    for where, estimate in estimates:
        for message in estimate.r_warnings:
            warn(f"R, fitting {where}: {message}", RWarning)
        for note in estimate.account.notes:
            warn(note, IdentificationWarning)
    record = filled(layout.record(training, rule), [own for _, own in estimates], joint=joint)
    if parameters is None:
        scales = sum(size * (size + 1) // 2 for _, own in record.varying() for size in own.blocks)
        dispersion = isinstance(rule, MeanRule) and rule.family.has_dispersion
        parameters = len(record.labels) + scales + dispersion
    response = [name for part in parsed.response for name in part.inputs]
    kept = dict.fromkeys(
        [
            *response,
            *training.encoding.source_columns,
            *training.encoding.group_columns,
            *filter(None, arguments),
        ]
    )
    account = Account(
        call=call,
        outcome=parsed.response_label,
        stages=tuple(estimate.account for _, estimate in estimates),
        nobs=nobs,
        parameters=parameters,
        pooling=pooling,
        missing_rows=training.missing_rows,
        weightless_rows=training.weightless_rows,
        columns=tuple(kept),
        versions=python_versions() | r_versions(),
    )
    return Fit(record, account, table.snapshot(kept))
