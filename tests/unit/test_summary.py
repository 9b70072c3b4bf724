import pandas as pd
import pytest

import logitree as lt
from tests.support import data


@pytest.mark.r
def test_the_summary_shows_the_tree_its_counts_and_the_priors():
    fit = lt.nested(
        "partic ~ hincome + children", data.women(), tree=["not.work", ["parttime", "fulltime"]]
    )
    text = str(fit.summary())
    assert (
        "partic (263)  [stage 1]\n"
        "|-- not.work (155)\n"
        "`-- parttime+fulltime (108)  [stage 2]\n"
        "    |-- parttime (42)\n"
        "    `-- fulltime (66)\n"
    ) in text
    assert "Stage 2: parttime vs fulltime" in text
    assert f"Cauchy(0, {2.5 / (2 * data.women().hincome.std()):.3g})" in text


def test_labels_stay_text_in_html():
    rows = pd.DataFrame({"y": ["<script>", "&b"] * 6, "g": ["<i>", "<u>", "<u>"] * 4})
    html = lt.nested("y ~ g", rows).summary().to_html()
    assert "<script>" not in html
    assert "<u>" not in html
    assert "&lt;script&gt;" in html


@pytest.mark.r
def test_stage_probabilities_multiply_to_the_categories():
    fit = lt.nested(
        "Smoke ~ Age",
        data.dataset("survey", "MASS"),
        tree=["Never", lt.Ordered("Occas", "Regul", "Heavy", name="how")],
    )
    stages = fit.predict_stages()
    assert stages.columns.tolist() == [
        "Never vs Occas+Regul+Heavy",
        "how: Occas",
        "how: Regul",
        "how: Heavy",
    ]
    pd.testing.assert_series_equal(
        (1 - stages.iloc[:, 0]) * stages["how: Heavy"], fit.predict()["Heavy"], check_names=False
    )
