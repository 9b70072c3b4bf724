"""Every kind of fit makes a table, which says the same in each format."""

import re

import docx
import pandas as pd
import pytest

import logitree as lt
from tests.support import fits
from tests.support.tables import html_rows, markdown_rows, word_rows

pytestmark = pytest.mark.filterwarnings("ignore::logitree.IdentificationWarning")


@pytest.mark.parametrize("kind", [*fits.KINDS, *fits.POOLS])
def test_each_format_holds_each_coefficient(kind, tmp_path):
    fit = fits.fitted(kind)
    table = lt.table({"model": fit})
    tidy = fit.tidy()
    columns = ["term", "estimate", "std_error", "conf_low", "conf_high", "p_value"]
    pd.testing.assert_frame_equal(table.to_frame()[columns], tidy[columns])

    table.to_docx(tmp_path / "table.docx")
    latex = re.sub(r"\\llap\{\$-\$\}", "-", table.to_latex())
    formats = {
        "text": [line.split() for line in str(table).splitlines()],
        "HTML": html_rows(table.to_html()),
        "Markdown": markdown_rows(table.to_markdown()),
        "Word": word_rows(docx.Document(tmp_path / "table.docx")),
        "LaTeX": [re.findall(r"\$(.*?)\$", line) for line in latex.splitlines()],
    }
    for name, rows in formats.items():
        cells = {cell for row in rows for cell in row}
        assert {f"{value:z.3f}" for value in tidy.estimate} <= cells, name
        assert {f"({value:.3f})" for value in tidy.std_error} <= cells, name
    assert max(map(len, str(table).splitlines())) <= 80


@pytest.mark.parametrize("kind", ["nested", "multinom", "multilevel pooled", "imputed"])
def test_printed_results_show_every_column_at_80(kind, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    fit = fits.fitted(kind)
    for table in (fit.effects(), fit.effects("x", by="g"), fit.tidy(), fit.proportions("g")):
        text = repr(table)
        assert max(map(len, text.splitlines())) <= 80
        assert all(name in text for name in table)
        printed = [float(word) for word in re.findall(r"-?\d+\.\d+(?:e[-+]\d+)?", text)]
        assert all(min(abs(value - p) for p in printed) < 6e-5 for value in table.estimate)
