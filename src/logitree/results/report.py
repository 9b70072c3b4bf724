"""One self-contained HTML page about a fit."""

from __future__ import annotations

import base64
import html
import io
from collections.abc import Callable
from functools import partial
from os import PathLike
from typing import Any

import pandas as pd

from logitree.document import Document, Heading, Paragraph
from logitree.errors import LimitError, SpecError
from logitree.io.atomic import replacing
from logitree.parallel import Progress
from logitree.results.plots import diagnostics
from logitree.results.plots.style import require_matplotlib
from logitree.results.plotting import Plots
from logitree.results.questions import Questions

_MOST_CURVES = 8
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1a1a1a;
       max-width: 58rem; margin: 2rem auto; padding: 0 1rem; }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ccc; }
h1, h3, h4, p { overflow-wrap: anywhere; }
table { border-collapse: collapse; display: block; overflow-x: auto; margin: 1rem 0;
        font-size: 0.9rem; font-variant-numeric: tabular-nums; }
th, td { padding: 0.2rem 0.7rem; text-align: right; white-space: nowrap; }
th:first-child, td:first-child { text-align: left; }
thead { border-bottom: 1px solid #888; }
tbody tr:nth-child(even) { background: #f4f4f4; }
pre { overflow-x: auto; }
img { max-width: 100%; }
"""


def write_report(fit: Questions, path: str | PathLike[str], by: Any) -> None:
    require_matplotlib()
    fit.observed()  # Refuses now if the training rows are missing.
    plot = Plots(fit)
    columns = fit.structure.estimated_columns
    checked = _attempt(lambda: fit.check(by, seed=0))
    sections: dict[str, list[Callable[[], str]]] = {
        "Summary": [
            partial(
                _figure,
                "The tree of stages",
                plot.tree,
                0.6 + 0.5 * len(fit.rule.categories),
            ),
            lambda: fit.summary().to_html(),
            partial(_figure, "Coefficients", plot.coefficients, _height(len(fit.structure.labels))),
            partial(_figure, "Group effects", plot.group_effects, 6),
        ],
        "Predictions": [
            partial(_figure, f"Predictions along {name}", partial(plot.curves, name), 3.8)
            for name in columns[:_MOST_CURVES]
        ],
        "Average effects": [
            lambda: _html(
                Paragraph("These describe associations in the data, and not causes."), fit.effects()
            ),
            partial(_figure, "Average effects", plot.effects, _height(len(fit.structure.labels))),
        ],
        "Checks": [lambda: _html(Paragraph(checked))]
        if isinstance(checked, str)
        else [
            lambda: checked.summary().to_html(),
            partial(
                _figure,
                "Calibration",
                lambda ax: diagnostics.calibration(checked.calibration, fit.account.outcome, ax),
                4.6,
            ),
        ],
        "Provenance": [lambda: _provenance(fit.provenance)],
    }
    title = html.escape(fit.spec.formula)
    body = []
    with Progress("Writing the report", None):
        for heading, parts in sections.items():
            # A part that does not apply to this kind of fit is left out.
            if made := [text for part in parts if (text := _attempt(part, otherwise=""))]:
                body += [f"<h2>{heading}</h2>", *made]
    page = (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{title}</title><style>{_STYLE}</style></head>\n<body><h1>{title}</h1>\n"
        + "\n".join(body)
        + "\n</body></html>\n"
    )
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def _attempt(part: Callable[[], Any], otherwise: str | None = None) -> Any:
    try:
        return part()
    except (SpecError, LimitError) as error:
        return str(error) if otherwise is None else otherwise


def _height(lines: int) -> float:
    return min(1.5 + 0.28 * lines, 20)


def _html(*blocks: Paragraph | Heading | pd.DataFrame) -> str:
    return Document(blocks).to_html()


def _figure(description: str, draw: Callable[..., Any], height: float) -> str:
    from matplotlib.figure import Figure

    figure = Figure((8, height), layout="constrained")
    buffer = io.BytesIO()
    draw(ax=figure.subplots())
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    source = base64.b64encode(buffer.getvalue()).decode()
    return f'<p><img alt="{html.escape(description)}" src="data:image/svg+xml;base64,{source}"></p>'


def _provenance(provenance: dict[str, Any]) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in provenance["versions"].items())
    return _html(
        Paragraph(f"{provenance['call']}\nData: {provenance['data_fingerprint']}\n{versions}")
    )
