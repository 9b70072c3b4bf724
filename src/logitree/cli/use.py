"""Commands on a saved fit: predict, verify, export and report."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import pandas as pd

from logitree.cli.options import (
    EXISTING_FILE,
    NEW_FILE,
    format_option,
    read_for_model,
    reader_options,
)
from logitree.cli.output import protect_inputs, show
from logitree.r.verify.from_fit import are_training_rows
from logitree.r.verify.verify import verify
from logitree.results.fit import Fit, load
from logitree.spec.aliases import Groups
from logitree.spec.arguments import DEFAULT_LEVEL

data_option = click.option(
    "--data", type=EXISTING_FILE, help="The training rows, if MODEL lacks them."
)


@click.command("predict")
@click.argument("model", type=EXISTING_FILE)
@click.argument("data", type=EXISTING_FILE)
@click.option("--interval", is_flag=True, help="A long table, with errors and limits.")
@click.option("--level", type=float, help=f"Of the intervals.  [default: {DEFAULT_LEVEL}]")
@click.option("--class", "likeliest", is_flag=True, help="The likeliest category.")
@click.option("--stages", is_flag=True, help="Each stage's conditional probability.")
@click.option("--average", is_flag=True, help="Average over the estimates' uncertainty.")
@click.option(
    "--groups",
    type=click.Choice(["fitted", "zero", "average"]),
    default="fitted",
    help="Each row's own group (the default), a typical group, or the population.",
)
@click.option("--keep", multiple=True, metavar="COLUMN", help="Copy a column, such as an ID.")
@click.option("--out", type=NEW_FILE, help="Write to this file, as CSV unless it ends in .json.")
@format_option
@reader_options
def predict_command(
    model: Path,
    data: Path,
    level: float | None,
    groups: Groups,
    keep: tuple[str, ...],
    out: Path | None,
    output_format: str | None,
    reading: dict[str, Any],
    **kinds: bool,
) -> None:
    """Predict for each row of the file DATA, from the saved fit MODEL.

    Rows are numbered from 1, and one with a missing value gets a blank prediction.
    """
    if sum(kinds.values()) > 1:
        raise click.UsageError("Choose one of --interval, --class, --stages and --average.")
    if level is not None and not kinds["interval"]:
        raise click.UsageError("--level needs --interval.")
    protect_inputs(out, model, data)
    fit = load(model)
    wanted = fit.structure.source_columns + fit.structure.encoding.group_columns * (
        groups == "fitted"
    )
    new = read_for_model(fit, data, wanted, reading, keep)
    if kinds["interval"]:
        result = fit.predict_interval(
            new, DEFAULT_LEVEL if level is None else level, groups=groups
        ).set_index("row")
    elif kinds["likeliest"]:
        result = fit.predict_class(new, groups=groups).to_frame()
    elif kinds["stages"]:
        result = fit.predict_stages(new, groups=groups)
    else:
        result = pd.DataFrame(fit.predict(new, average=kinds["average"], groups=groups))
    lead = pd.DataFrame(
        {"row": range(1, len(new) + 1), **{name: new[name] for name in keep}}, new.index
    )
    # A category may share a name with a column, and must not replace it.
    lead = lead.rename(columns=lambda name: f"{name} (data)" if name in result else name)
    parts = [part.reset_index(drop=True) for part in (lead.loc[result.index], result)]
    show(pd.concat(parts, axis=1), output_format, out=out)


@click.command("verify")
@click.argument("model", type=EXISTING_FILE)
@data_option
@click.option("--against", type=EXISTING_FILE, help="Compare with a model saved in R, as .rds.")
@click.option("--rscript", help="Refit with this Rscript, in place of logitree's own.")
@format_option
@reader_options
def verify_command(
    model: Path,
    data: Path | None,
    against: Path | None,
    rscript: str | None,
    output_format: str | None,
    reading: dict[str, Any],
) -> None:
    """Check the saved fit MODEL against native R. Exits with 1 if they differ.

    The heading says what was checked, and what was not.
    """
    fit = load(model)
    rows = None if against and not data else training_rows(fit, model, data, reading)
    report = verify(fit, against=against, rscript=rscript, data=rows)
    verdict = {"ok": report.ok, "complete": report.complete, "heading": report.heading}
    show(report.table, output_format, text=report, document=verdict | vars(report))
    if not report.ok:
        raise SystemExit(1)


@click.command("export")
@click.argument("model", type=EXISTING_FILE)
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@data_option
@click.option("--overwrite", is_flag=True, help="Replace an earlier export in FOLDER.")
@reader_options
def export_command(
    model: Path, folder: Path, data: Path | None, overwrite: bool, reading: dict[str, Any]
) -> None:
    """Write the saved fit MODEL into FOLDER, as data and a script for stock R."""
    fit = load(model)
    script = fit.to_r(folder, data=training_rows(fit, model, data, reading), overwrite=overwrite)
    click.echo(f"Wrote {script}. Run it with Rscript.")


@click.command("report")
@click.argument("model", type=EXISTING_FILE)
@click.argument("out", type=NEW_FILE)
@data_option
@click.option(
    "--by", multiple=True, metavar="COLUMN", help="Also check the totals within these groups."
)
@reader_options
def report_command(
    model: Path, out: Path, data: Path | None, by: tuple[str, ...], reading: dict[str, Any]
) -> None:
    """Write one HTML page, OUT, of the saved fit MODEL: summary, plots and checks."""
    protect_inputs(out, model, *filter(None, [data]))
    fit = load(model)
    fit.report(out, by=list(by) or None, data=training_rows(fit, model, data, reading, by))
    click.echo(f"Wrote {out}.")


def training_rows(
    fit: Fit,
    model: Path,
    data: Path | None,
    reading: dict[str, Any],
    keep: Sequence[str] = (),
    extra: Sequence[str] = (),
) -> pd.DataFrame | None:
    """The rows of `--data`, with any `extra` columns; or None, if the fit's own are to be used."""
    is_pooled = fit.uncertainty.imputations > 1
    if data is None:
        if not fit.has_rows:
            advice = "Fit again with" if is_pooled else "Pass --data, or fit with"
            raise click.UsageError(f"{model} holds no training rows. {advice} --keep-data.")
        return None
    rows = read_for_model(fit, data, [*fit.account.columns, *extra], reading, keep)
    if is_pooled and not are_training_rows(fit, rows):
        raise click.UsageError(
            f"{model} pools several imputations, whose rows cannot be given back by {data}. "
            "Save the fit with --keep-data, and leave out --data."
        )
    return rows
