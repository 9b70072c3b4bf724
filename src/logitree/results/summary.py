"""The printed summary of a fit."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from logitree.document import Block, Document, Heading, Listing, Paragraph, format_count
from logitree.inference.coefficients import tidy
from logitree.inference.fitted import FittedModel
from logitree.inference.groups import scales
from logitree.inference.members import members
from logitree.inference.uncertainty import critical_value
from logitree.model.account import Account, PoolingAccount, StageAccount
from logitree.model.priors import CoefPrior
from logitree.model.rules import TreeRule
from logitree.model.stages.base import CONSTANT_SCALE, Stage
from logitree.model.stages.inclusive import PRIOR_MEAN, PRIOR_SD

_MOST_TREES_SHOWN = 20


def summarise(model: FittedModel, level: float, raw: pd.DataFrame | None = None) -> Document:
    """`raw` holds a one-against-the-rest fit's probabilities before they are rescaled."""
    account = model.account
    spec = model.spec
    blocks: list[Block] = [
        Heading(f"{spec.kind.title}: {spec.formula}"),
        Paragraph(_rows_line(account) + "\n" + _likelihood_line(model)),
    ]
    if tree := model.rule.single_tree:
        blocks.append(
            Listing("\n".join(_tree_lines(tree, account, numbered=spec.model == "nested")))
        )
    if raw is not None:
        blocks.append(Paragraph(_raw_sums_line(raw)))
    blocks += _ensemble_blocks(model) if spec.model == "ensemble" else _stage_blocks(model, level)
    if model.spec.inclusive:
        blocks += [Heading("Inclusive value", level=2), Paragraph(_inclusive_line(model, level))]
    if len(spreads := scales(model)):
        blocks += [Heading("Scales", level=2), Paragraph("\n".join(_scale_lines(model))), spreads]
    if account.beliefs:
        blocks += [Heading("Beliefs", level=2), pd.DataFrame(map(vars, account.beliefs))]
    blocks.append(Paragraph("\n".join(_closing_lines(model, level))))
    return Document(tuple(blocks))


def _stage_blocks(model: FittedModel, level: float) -> Iterator[Block]:
    account = model.account
    structure = model.structure
    table = tidy(model, level).drop(columns=["stage", "statistic", "p_value"], errors="ignore")
    columns = account.pooling.columns if account.pooling else ()
    pooled = {structure.encoding.names[column]: place for place, column in enumerate(columns)}
    stages = zip(model.rule.stages, account.stages, structure.stage_coefficients, strict=True)
    for number, (stage, fitted, positions) in enumerate(stages, 1):
        if model.spec.kind.part == "stage":
            yield Heading(f"Stage {number}: {stage.name}", level=2)
        lines = [f"{stage.describe(model.rule.categories)}, by {fitted.method}."]
        if formula := account.stage_formulas.get(stage.name):
            lines.append(f"Formula: {formula}")
        yield Paragraph("\n".join([*lines, _prior_line(fitted, model)]))
        if len(positions):
            yield _with_priors(table.iloc[positions], stage, fitted.prior, account.pooling, pooled)


def _inclusive_line(model: FittedModel, level: float) -> str:
    scale = "0 is the plain tree, and 1 the multinomial logit."
    if model.spec.inclusive != "estimate":
        return f"Its coefficient is fixed at {model.spec.inclusive:g}: {scale}"
    row = tidy(model, level).iloc[-1]
    fits_tree, fits_multinomial = (row.conf_low <= value <= row.conf_high for value in (0, 1))
    nearer = "the multinomial logit" if row.estimate > 0.5 else "the plain tree"
    if fits_tree and fits_multinomial and row.std_error > 0.9 * PRIOR_SD:
        verdict = "The data can hardly tell them apart."
    elif fits_tree and fits_multinomial:
        verdict = f"The data lean to {nearer}, but allow either."
    elif fits_tree or fits_multinomial:
        verdict = f"The data lean to {nearer}."
    else:
        verdict = f"The data lean to {nearer}, but the interval includes neither."
    return (
        f"{row.term} is {row.estimate:.3g} (error {row.std_error:.2g}, interval "
        f"{row.conf_low:.3g} to {row.conf_high:.3g}; prior "
        f"{_distribution(PRIOR_MEAN, PRIOR_SD, math.inf)}).\n{scale} {verdict}"
    )


def _closing_lines(model: FittedModel, level: float) -> Iterator[str]:
    critical_value(level)
    if model.sampled:
        yield f"Estimates are posterior medians, with central {100 * level:g}% intervals."
        yield from (f"Note: {note}" for note in model.account.notes)
        return
    is_t = np.isfinite(model.uncertainty.summarise(model.coefficients).df).any()
    yield (
        f"Intervals are {100 * level:g}% Wald intervals"
        + ", from t distributions" * bool(is_t)
        + "."
    )
    if model.spec.has_survey_design:
        yield _design_line(model)
    if model.spec.model == "nested" and model.rule.ordered and "tree" not in model.spec.stated:
        yield (
            f"{model.account.outcome} is ordered, so it is chained in its order. If that order "
            "means nothing, pass tree='frequency'."
        )
    if model.spec.baseline_slope:
        yield "A slope of 1 takes the baseline at its word, so that slope is tested against 1."
    yield from (f"Note: {note}" for note in model.account.notes)


def _design_line(model: FittedModel) -> str:
    spec = model.spec
    parts = ["Errors are sandwich errors"]
    if replicates := spec.replicates:
        parts = [f"Errors are from {len(replicates.columns):,} replicates ({replicates.method})"]
    parts += [f"clustered by {spec.cluster}"] * bool(spec.cluster)
    parts += [f"stratified by {spec.strata}"] * bool(spec.strata)
    parts += ["with a finite population correction"] * bool(spec.fpc)
    line = ", ".join(parts) + "."
    if (df := model.uncertainty.design_df) is not None:
        fewer = "; slopes between clusters have fewer" * bool(model.uncertainty.estimated_variances)
        line += f"\nThe design has {format_count(df)} degree{'s' * (df != 1)} of freedom{fewer}."
    return line


def _ensemble_blocks(model: FittedModel) -> list[Block]:
    table = members(model)
    account = model.account
    lines = [
        f"{len(table):,} trees with {model.spec.weighting} weights, "
        f"from {len(account.stages):,} different splits."
    ]
    learned = [stage.stated_prior.scale[-1] for stage in account.stages if stage.stated_prior]
    if model.spec.prior is None and np.ptp(learned) > 0:
        lines.append(
            f"The slopes have normal priors, with learned scales from {min(learned):.3g} to "
            f"{max(learned):.3g}."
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


def _rows_line(account: Account) -> str:
    reasons = {
        "with missing values": account.missing_rows,
        "of zero weight": account.weightless_rows,
    }
    dropped = [f"{n:,} row{'s' * (n > 1)} {reason}" for reason, n in reasons.items() if n]
    left_out = f" ({' and '.join(dropped)} dropped)" if dropped else ""
    return f"{format_count(account.nobs)} observations{left_out}; engine: {account.engine}."


def _likelihood_line(model: FittedModel) -> str:
    account = model.account
    imputations = model.uncertainty.imputations
    if draws := model.sampled:
        each = f" for each of {imputations} imputations" * (imputations > 1)
        return f"{draws.total:,} draws from the posterior, in {draws.chains} chains{each}."
    if imputations > 1:
        return (
            f"Pooled over {imputations} imputations by Rubin's rules; priors are the first fit's."
        )
    if model.spec.kind.is_reduction:
        return f"Log-likelihood {account.loglik:,.3f}."
    if math.isnan(account.loglik):
        return "A quasi family has no likelihood."
    if model.spec.has_survey_design:
        return "Under a survey's design, the log-likelihood, AIC and BIC do not apply."
    name = "Restricted (REML) log-likelihood" if model.spec.reml else "Log-likelihood"
    return f"{name} {account.loglik:,.3f}, AIC {account.aic:,.2f}, BIC {account.bic:,.2f}."


def _tree_lines(rule: TreeRule, account: Account, *, numbered: bool) -> Iterator[str]:
    splitting = {stage.categories: position for position, stage in enumerate(rule.stages)}

    def below(position: int, indent: str) -> Iterator[str]:
        stage = rule.stages[position]
        counts = account.stages[position].counts
        names = stage.branch_names(rule.categories)
        for branch, name, count in zip(stage.branches, names, counts, strict=True):
            last = branch == stage.branches[-1]
            inner = splitting.get(branch)
            suffix = "" if inner is None else f"  [stage {inner + 1}]"
            yield indent + ("`-- " if last else "|-- ") + f"{name} ({format_count(count)}){suffix}"
            if inner is not None:
                yield from below(inner, indent + ("    " if last else "|   "))

    yield f"{account.outcome} ({format_count(account.nobs)})" + "  [stage 1]" * numbered
    yield from below(0, "")


def _prior_line(stage: StageAccount, model: FittedModel) -> str:
    if stage.prior is None:
        return "The priors are flat." if model.sampled else "No prior: maximum likelihood."
    line = "Priors are in each column's own units"
    if stage.prior.bin_counts is not None and stage.prior.bin_counts.any():
        total = stage.prior.bin_counts.sum()
        added = f"{total:g} added observation{'s' * bool(total != 1)}"
        return f"{line}; the cutpoints' is {added} at the means."
    if stage.prior.at_means:
        return f"{line}; the intercept's applies at the means."
    return line + (
        "." if stage.prior.centres is None else "; the intercept's applies at its centre."
    )


def _scale_lines(model: FittedModel) -> Iterator[str]:
    account = model.account
    if groupings := model.structure.encoding.groupings:
        counts = ", ".join(f"{len(grouping):,} of {grouping.name}" for grouping in groupings)
        yield f"Standard deviations and correlations among groups ({counts})."
        terms = model.structure.groups
        related = [
            term for term in terms if term.across != "independent" and np.ptp(term.predictors)
        ]
        if related:
            parts = "categories" if model.spec.kind.part == "category" else "stages"
            yield f"A group's effects are {related[0].across} across the {parts}."
        if any(term.root.shape[1] > len(term.root) for term in terms):
            yield "With so many effects, they are correlated through one common factor."
        if model.sampled:
            yield "Their priors are Rayleigh(2.5), once standardised, and LKJ(1.5)."
        elif any(stage.prior is not None for stage in account.stages):
            yield "Where a stage has priors, a weak Wishart prior keeps these off the boundary."
        elif related and related[0].across == "correlated" and model.spec.prior is None:
            yield "A weak Wishart prior keeps these off the boundary."
    if account.pooling and account.pooling.scales:
        yield "Pooling's scales are those of the standardised slopes, among stages and among terms."


def _with_priors(
    table: pd.DataFrame,
    stage: Stage,
    prior: CoefPrior | None,
    pooling: PoolingAccount | None,
    pooled: dict[str, int],
) -> pd.DataFrame:
    described = [] if prior is None else list(map(_distribution, prior.mean, prior.scale, prior.df))
    if prior is not None:
        described += [_distribution(0, CONSTANT_SCALE, math.inf)] * stage.roles.count("constant")
    described += [""] * (len(table) - len(described))
    for row, term in enumerate(table["term"]):
        if pooling is not None and (place := pooled.get(term)) is not None:
            shared = pooling.shared
            scale = pooling.scale[place] / pooling.spread[place]
            average = _distribution(shared.mean[place], shared.scale[place], shared.df[place])
            described[row] = f"shared {average}" + (f" + normal(0, {scale:.3g})" if scale else "")
    return table.assign(prior=described) if any(described) else table


def _distribution(mean: float, scale: float, df: float) -> str:
    if math.isinf(scale):
        return "flat"
    name = {1.0: "Cauchy", math.inf: "normal"}.get(df, f"t{df:g}")
    return f"{name}({mean:.3g}, {scale:.3g})"
