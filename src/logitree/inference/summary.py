"""The printed summary of a fit."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from logitree.document import Block, Document, Heading, Listing, Paragraph
from logitree.inference.group_tables import scales
from logitree.inference.members import members
from logitree.inference.tables import tidy
from logitree.model.account import Account, CoefPrior, PoolingAccount, StageAccount
from logitree.model.record import Record
from logitree.model.rules import CategoryRule, MeanRule, TreeRule
from logitree.model.stages import AnyStage, BinaryStage, SoftmaxStage
from logitree.spec.labels import spell

_MOST_TREES_SHOWN = 20
_TITLES = {
    "nested": "Nested dichotomies",
    "bayesglm": "Generalised linear model",
    "polr": "Ordered regression",
    "bayespolr": "Ordered regression",
    "multinom": "Multinomial logit",
    "ensemble": "Ensemble of trees",
    "one_vs_rest": "One against the rest",
    "pairwise": "Coupled pairs",
    "output_codes": "Output codes",
}


def summarise(
    record: Record, account: Account, level: float, raw: pd.DataFrame | None = None
) -> Document:
    blocks: list[Block] = [
        Heading(f"{_TITLES[account.kind]}: {account.formula}"),
        Paragraph(_rows_line(account) + "\n" + _likelihood_line(account)),
    ]
    rule = record.rule
    if isinstance(rule, TreeRule):
        blocks.append(Listing("\n".join(_tree_lines(rule, account))))
    table = tidy(record, account, level).drop(
        columns=["stage", "statistic", "p_value"], errors="ignore"
    )
    columns = account.pooling.columns if account.pooling else ()
    pooled = {record.encoding.names[column]: place for place, column in enumerate(columns)}
    parts = np.array([part for part, _ in record.labels])
    by_stage = account.has_stages
    if account.kind == "ensemble":
        blocks += _ensemble_blocks(record, account)
    if raw is not None:
        blocks.append(Paragraph(_raw_sums_line(raw)))
    for position, stage in enumerate(account.stages if account.kind != "ensemble" else ()):
        own = table[parts == stage.name] if by_stage else table
        if by_stage:
            blocks.append(Heading(f"Stage {position + 1}: {stage.name}", level=2))
        model = _family_line(rule) if isinstance(rule, MeanRule) else _stage_line(rule, position)
        formula = account.stage_formulas.get(stage.name)
        lines = [f"{model}, by {stage.method}.", *([f"Formula: {formula}"] if formula else [])]
        blocks += [
            Paragraph("\n".join([*lines, _prior_line(stage)])),
            _with_priors(own, stage.prior, account.pooling, pooled),
        ]
    if len(spreads := scales(record, account)):
        blocks += [
            Heading("Scales", level=2),
            Paragraph("\n".join(_scale_lines(record, account))),
            spreads,
        ]
    if account.beliefs:
        blocks += [Heading("Beliefs", level=2), pd.DataFrame(map(vars, account.beliefs))]
    notes = [f"Note: {note}" for note in account.notes]
    if account.has_sandwich:
        cluster = account.call.arguments.get("cluster")
        notes.insert(
            0, "Errors are sandwich errors" + (f", clustered by {cluster}." if cluster else ".")
        )
    blocks.append(Paragraph("\n".join([f"Intervals are {100 * level:g}% Wald intervals.", *notes])))
    return Document(tuple(blocks))


def _ensemble_blocks(record: Record, account: Account) -> list[Block]:
    table, weighting = members(record, account), account.call.arguments.get("weighting", "stacked")
    lines = [
        f"{len(table):,} trees with {weighting} weights, from {len(account.stages):,} different "
        "splits."
    ]
    scales = [own.stated_prior.scale[-1] for own in account.stages if own.stated_prior]
    if "prior" not in account.call.arguments and np.ptp(scales) > 0:
        lines.append(
            f"The slopes have normal priors, with learned scales from {min(scales):.3g} to "
            f"{max(scales):.3g}."
        )
    if len(table) > _MOST_TREES_SHOWN:
        lines.append(f"These are the {_MOST_TREES_SHOWN} weightiest; .trees has them all.")
    return [Paragraph("\n".join(lines)), table.head(_MOST_TREES_SHOWN)]


def _raw_sums_line(raw: pd.DataFrame) -> str:
    """From each row's one-against-the-rest probabilities."""
    sums = raw.dropna().sum(axis=1)
    return (
        f"Before rescaling, the probabilities' sums ran from {sums.min():.3f} to "
        f"{sums.max():.3f}, and {(sums - 1).abs().mean():.3f} from one on average."
    )


def _count(value: float) -> str:
    return f"{value:,.0f}" if float(value).is_integer() else f"{value:,.2f}"


def _rows_line(account: Account) -> str:
    reasons = {
        "with missing values": account.missing_rows,
        "of zero weight": account.weightless_rows,
    }
    dropped = [f"{n:,} row{'s' * (n > 1)} {reason}" for reason, n in reasons.items() if n]
    left_out = f" ({' and '.join(dropped)} dropped)" if dropped else ""
    return f"{_count(account.nobs)} observations{left_out}; engine: {account.engine}."


def _likelihood_line(account: Account) -> str:
    if account.imputations > 1:
        return (
            f"Pooled over {account.imputations} imputations by Rubin's rules; priors are the first "
            "fit's."
        )
    if account.combined_loglik is not None:
        return f"Log-likelihood {account.loglik:,.3f}."
    if math.isnan(account.loglik):
        return "A quasi family has no likelihood."
    return f"Log-likelihood {account.loglik:,.3f}, AIC {account.aic:,.2f}, BIC {account.bic:,.2f}."


def _branch_name(rule: CategoryRule, branch: tuple[int, ...]) -> str:
    return "+".join(spell(rule.categories[category]) for category in branch)


def _tree_lines(rule: TreeRule, account: Account) -> Iterator[str]:
    splitting = {sum(stage.branches, ()): position for position, stage in enumerate(rule.stages)}

    def below(position: int, indent: str) -> Iterator[str]:
        branches, counts = rule.stages[position].branches, account.stages[position].counts
        for branch, count in zip(branches, counts, strict=True):
            last = branch == branches[-1]
            inner = splitting.get(branch)
            suffix = "" if inner is None else f"  [stage {inner + 1}]"
            stem = indent + ("`-- " if last else "|-- ")
            yield f"{stem}{_branch_name(rule, branch)} ({_count(count)}){suffix}"
            if inner is not None:
                yield from below(inner, indent + ("    " if last else "|   "))

    yield f"{account.outcome} ({_count(account.nobs)})" + "  [stage 1]" * (account.kind == "nested")
    yield from below(0, "")


def _stage_line(rule: CategoryRule, position: int) -> str:
    stage: AnyStage = rule.stages[position]
    first = _branch_name(rule, stage.branches[0])
    if isinstance(stage, SoftmaxStage):
        return f"Log-odds of each category against {first}"
    if isinstance(stage, BinaryStage):
        second = _branch_name(rule, stage.branches[1])
        return f"Probability of {first} rather than {second}, {stage.link} link"
    return f"Cumulative {stage.link} link (a positive slope goes with later categories)"


def _family_line(rule: MeanRule) -> str:
    line = f"Family {rule.family.name}, {rule.family.link} link"
    if rule.categories:
        line += f", for the probability of {spell(rule.categories[1])}"
    return line + (f", dispersion {rule.dispersion:.4g}" if rule.family.has_dispersion else "")


def _prior_line(stage: StageAccount) -> str:
    if stage.prior is None:
        return "No prior: maximum likelihood."
    line = "Priors are in each column's own units"
    if stage.prior.bin_counts is not None and stage.prior.bin_counts.any():
        total = stage.prior.bin_counts.sum()
        added = f"{total:g} added observation{'s' * bool(total != 1)}"
        return f"{line}; the cutpoints' is {added} at the means."
    where = (
        "the means"
        if stage.prior.at_means
        else None
        if stage.prior.centres is None
        else "its centre"
    )
    return line + (f"; the intercept's applies at {where}." if where else ".")


def _scale_lines(record: Record, account: Account) -> Iterator[str]:
    if record.encoding.groupings:
        counts = ", ".join(f"{len(own):,} of {own.name}" for own in record.encoding.groupings)
        yield f"Standard deviations and correlations among groups ({counts})."
        if any(stage.prior is not None for stage in account.stages):
            yield "Where a stage has priors, a weak Wishart prior keeps these off the boundary."
    if account.pooling and account.pooling.scales:
        yield "Pooling's scales are those of the standardised slopes, among stages and among terms."


def _with_priors(
    table: pd.DataFrame,
    prior: CoefPrior | None,
    pooling: PoolingAccount | None,
    pooled: dict[str, int],
) -> pd.DataFrame:
    described = [] if prior is None else list(map(_distribution, prior.mean, prior.scale, prior.df))
    described += [""] * (len(table) - len(described))
    for row, term in enumerate(table["term"]):
        if pooling is not None and (place := pooled.get(term)) is not None:
            shared, scale = pooling.shared, pooling.scale[place] / pooling.spread[place]
            own = _distribution(shared.mean[place], shared.scale[place], shared.df[place])
            described[row] = f"shared {own}" + (f" + normal(0, {scale:.3g})" if scale else "")
    return table.assign(prior=described) if any(described) else table


def _distribution(mean: float, scale: float, df: float) -> str:
    if math.isinf(scale):
        return "flat"
    name = {1.0: "Cauchy", math.inf: "normal"}.get(df, f"t{df:g}")
    return f"{name}({mean:.3g}, {scale:.3g})"
