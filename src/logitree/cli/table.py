"""`logitree table`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from logitree.cli.options import EXISTING_FILE, NEW_FILE
from logitree.cli.output import protect_inputs, show
from logitree.results.fit import load
from logitree.results.tables.table import ModelTable, require_ratios, table
from logitree.spec.arguments import DEFAULT_LEVEL

_FORMATS = {
    ".txt": "table",
    ".html": "html",
    ".htm": "html",
    ".tex": "latex",
    ".md": "markdown",
    ".docx": "docx",
    ".csv": "csv",
    ".json": "json",
}
_WRITERS = {
    "table": repr,
    "html": lambda made: f'<meta charset="utf-8">\n{made.to_html()}',
    "latex": ModelTable.to_latex,
    "markdown": ModelTable.to_markdown,
}


@click.command("table")
@click.argument("models", type=EXISTING_FILE, nargs=-1, required=True)
@click.option("--name", "names", multiple=True, help="Each model's heading, in turn.")
@click.option("--exponentiate", is_flag=True, help="Show odds ratios, or rate ratios.")
@click.option(
    "--exponentiate-only", multiple=True, metavar="NAME", help="The same, for just these models."
)
@click.option(
    "--below",
    type=click.Choice(["std_error", "interval", "none"]),
    help="What goes under each estimate.",
)
@click.option("--level", type=float, help=f"Of the intervals.  [default: {DEFAULT_LEVEL}]")
@click.option("--term", "terms", multiple=True, metavar="TERM", help="Show only these, in turn.")
@click.option("--label", "labels", multiple=True, help="Each --term's label, in turn.")
@click.option("--digits", type=int, default=3, show_default=True, help="Decimals.")
@click.option("--stars", is_flag=True, help="Mark small p-values.")
@click.option("--caption", help="The table's title.")
@click.option("--out", type=NEW_FILE, help=f"Write to this file: {', '.join(_FORMATS)}.")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(list(dict.fromkeys(_FORMATS.values()))),
    help="If --out does not say. CSV and JSON hold the unrounded numbers.",
)
def table_command(
    models: tuple[Path, ...],
    names: tuple[str, ...],
    exponentiate: bool,
    exponentiate_only: tuple[str, ...],
    terms: tuple[str, ...],
    labels: tuple[str, ...],
    out: Path | None,
    output_format: str | None,
    **options: Any,
) -> None:
    """Show the coefficients of the saved fits MODELS side by side.

    \b
    logitree table small.fit large.fit --exponentiate --out table.docx
    """
    protect_inputs(out, *models)
    output_format = output_format or _format_of(out)
    if output_format == "docx" and out is None:
        raise click.UsageError("A Word document needs --out.")
    if labels and len(labels) != len(terms):
        raise click.UsageError(f"Give one --label for each --term: there are {len(terms)}.")
    names = names or tuple(path.stem for path in models)
    if len(names) != len(models) or len(set(names)) < len(names):
        raise click.UsageError(f"Give a different --name for each of the {len(models)} models.")
    if exponentiate and exponentiate_only:
        raise click.UsageError("Choose one of --exponentiate and --exponentiate-only.")
    fits = dict(zip(names, map(load, models), strict=True))
    ratios = names if exponentiate else exponentiate_only
    advice = "Leave out --exponentiate, and see `logitree effects` for differences in the outcome."
    advice += " Name each of the other models with --exponentiate-only." * (len(fits) > 1)
    require_ratios(fits, ratios, advice)
    made = table(
        fits,
        exponentiate=ratios,
        terms=dict(zip(terms, labels or terms, strict=True)) or None,
        **options,
    )
    if output_format == "docx" and out is not None:
        made.to_docx(out)
    elif output_format in _WRITERS:
        show(made.to_frame(), "table", text=_WRITERS[output_format](made).rstrip(), out=out)
    else:
        show(made.to_frame(), output_format, out=out)


def _format_of(out: Path | None) -> str:
    if out is None:
        return "table"
    if out.suffix.lower() not in _FORMATS:
        raise click.UsageError(
            f"Cannot tell the format of {out}. End it in {', '.join(_FORMATS)}, or pass --format."
        )
    return _FORMATS[out.suffix.lower()]
