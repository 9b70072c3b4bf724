"""The R script that refits a model with stock packages and compares the results."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any

from logitree.errors import SpecError
from logitree.r.export import r_text as r
from logitree.r.export.cumulative_code import cumulative_code, multinom_twin_code, multinomial_code
from logitree.r.export.exported_fit import ExportedFit
from logitree.r.export.glm_code import bayesglm_code, binary_stage_code
from logitree.r.export.joint_code import has_pooled_twin, pooled_twin_code
from logitree.r.export.stage_code import MODEL_MATRIX, StageCode
from logitree.spec.labels import spell

_STAGE_CODE = {"glm": binary_stage_code, "polr": cumulative_code, "multinom": multinomial_code}
_FIND_FOLDER = """\
script <- sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE))
if (length(script)) setwd(dirname(gsub("~+~", " ", script[1], fixed = TRUE)))"""


def write_script(exported: ExportedFit) -> str:
    account = exported.account
    rule = exported.rule
    for stage in rule.stages:
        if stage.r_twin not in _STAGE_CODE:
            raise SpecError(f"logitree has no R script for the {stage.kind} model.")
    if not exported.is_for_categories:
        body = [bayesglm_code(exported), "predictions <- cbind(results1$p)"]
    else:
        body = [*_observations(exported, rule), *_stages(exported, rule), _probabilities(exported)]
    results = ", ".join(f"results{number + 1}" for number in range(len(account.stages)))
    arguments = [f"list({results})", "predictions", "python"]
    if exported.is_for_categories and exported.weighted:
        arguments.append("kept = match(seq_len(max(d$.row)), d$.row)")
    body.append(r.call("compare", arguments))
    code = "\n\n".join(body) + "\n"
    return "\n\n".join([_header(exported), _preamble(exported, code), code])


def _header(exported: ExportedFit) -> str:
    account = exported.account
    left_out = account.missing_rows + account.weightless_rows
    lines = [
        "Refits this model in R, and checks it against the results recorded in Python:",
        account.call,
        "Run `Rscript refit.R`, which fails if they differ; or source() it from this folder.",
    ]
    if left_out:
        lines.append(f"data.rds leaves out {left_out:,} rows with a missing value or no weight.")
    return "\n#\n".join(map(r.comment, lines))


def _preamble(exported: ExportedFit, code: str) -> str:
    uses = {
        "arm": "bayes(glm|polr)",
        "MASS": "polr",
        "nnet": "multinom",
        "splines": "[nb]s",
        "lme4": "g?lmer",
        "ordinal": "clmm?",
    }
    lines = [_FIND_FOLDER]
    if not code.isascii():
        lines.append('if (!l10n_info()[["UTF-8"]]) invisible(Sys.setlocale("LC_CTYPE", "C.UTF-8"))')
    lines += [
        f"suppressPackageStartupMessages(library({package}))"
        for package, pattern in uses.items()
        if re.search(rf"\b{pattern}(\.fit)?\(", code)
    ]
    lines += ['source("helpers.R")', 'options(contrasts = c("contr.treatment", "contr.treatment"))']
    if any(known.kind == "text" for known in exported.structure.encoding.inputs):
        lines.append('invisible(Sys.setlocale("LC_COLLATE", "C")) # Sort text as Python does.')
    return "\n".join([*lines, "", 'd <- readRDS("data.rds")', 'python <- readRDS("python.rds")'])


def _observations(exported: ExportedFit, rule: Any) -> Iterator[str]:
    """Code that leaves the outcome in `d$.y` and, if rows are weighted, the weights in `d$.w`."""
    main = exported.main
    labels = r.literal(map(spell, rule.categories))
    weights = r.column(exported.weights) if exported.weights else None
    lines = []
    if exported.weighted:
        lines.append("d$.row <- seq_len(nrow(d))")
    if main.count_names is not None:
        kept = r.literal(main.count_names.index(label) + 1 for label in rule.categories)
        lines += [
            f"counts <- with(d, {main.response_code})[, {kept}, drop = FALSE]"
            + (f" * {weights}" if weights else ""),
            "d <- d[row(counts)[counts > 0], , drop = FALSE]",
            f"d$.y <- {labels}[col(counts)[counts > 0]]",
            "d$.w <- counts[counts > 0]",
        ]
    else:
        lines += [f"d$.y <- as_label(with(d, {main.response_code}))"] + (
            [f"d$.w <- {weights}"] if weights else []
        )
    if exported.repeats_rows:
        lines += [
            r.comment("One row for each observation."),
            "d <- d[rep(seq_len(nrow(d)), round(d$.w)), ]",
        ]
    yield "\n".join(lines)


def _stages(exported: ExportedFit, rule: Any) -> Iterator[str]:
    design: list[str] = []
    skips = []
    for position, stage in enumerate(rule.stages):
        code = StageCode(exported, position)
        lines = _STAGE_CODE[stage.r_twin](code)
        if MODEL_MATRIX in lines:
            if code.design() == design:
                lines = [line for line in lines if line not in design]
            # A stage that centres its columns leaves them unfit for the next.
            design = code.design() if code.account.centres is None else []
        if code.offers() and not stage.takes_partial_offers:
            offers = ", ".join(code.offers(every=True))
            skips.append(f"{code.results}$p <- skip_stage({code.results}$p, cbind({offers}))")
        title = [r.comment(f"Stage {position + 1}: {stage.name}")] * (exported.has_stages)
        yield "\n".join(title + lines)
    if has_pooled_twin(exported):
        yield pooled_twin_code(exported, rule.stages[0].family)
    if exported.has_multinom_twin:
        yield multinom_twin_code(exported)
    if skips:
        yield "\n".join(
            [r.comment("A stage is skipped where one of its branches was not on offer."), *skips]
        )


def _probabilities(exported: ExportedFit) -> str:
    rule = exported.rule
    is_ensemble = exported.spec.model == "ensemble"
    if exported.spec.kind.is_reduction and not is_ensemble:
        firsts = [f"results{number + 1}$p[, 1]" for number in range(len(rule.stages))]
        offers = ", ".join(
            r.column(rule.available[k]) if k in rule.available else "TRUE"
            for k in range(len(rule.categories))
        )
        arguments = ["stated", *r.named(offered=f"cbind({offers})" if rule.available else None)]
        if rule.decoder == "couple":
            arguments += r.named(
                code=f"rbind({', '.join(map(r.literal, rule.code))})", sizes=r.literal(rule.sizes)
            )
        return "\n".join(
            [r.assign("stated", "cbind", firsts), r.assign("predictions", rule.decoder, arguments)]
        )
    note = r.comment("A category's probability is the product of its branches'.")
    if not is_ensemble:
        return f"{note}\npredictions <- {_products(rule, range(len(rule.stages)))}"
    parts = (
        f"{r.literal(weight)} * {_products(rule, tree)}"
        for weight, tree in zip(rule.weights, rule.trees, strict=True)
    )
    taken = r.comment("The trees' weights, like any learned prior scales, are taken from Python.")
    return f"{note}\n{taken}\npredictions <- " + " + ".join(parts)


def _products(rule: Any, stages: Iterable[int]) -> str:
    factors: list[list[str]] = [[] for _ in rule.categories]
    for position in stages:
        for place, branch in enumerate(rule.stages[position].branches, 1):
            for category in branch:
                factors[category].append(f"results{position + 1}$p[, {place}]")
    rows = (
        f"  {r.string(spell(label) or ' ')} = {' * '.join(path)}"
        for label, path in zip(rule.categories, factors, strict=True)
    )
    return "cbind(\n" + ",\n".join(rows) + "\n)"
