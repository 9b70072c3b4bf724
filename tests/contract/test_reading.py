"""What is read from a fit agrees with its predictions, for every kind of fit."""

import numpy as np
import pandas as pd
import pytest

import logitree as lt
from tests.support import fits
from tests.support.compare import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::logitree.IdentificationWarning")


def test_effects_are_differences_of_average_predictions(fit):
    observed, effects = fit.observed(), fit.effects({"x": (0, 1)}, groups="fitted")
    low, high = (
        np.average(pd.DataFrame(fit.predict(fits.rows().assign(x=x))), 0, observed.weights)
        for x in (0, 1)
    )
    assert_close(effects.estimate.to_numpy(), high - low, 1e-12)
    everything = fit.effects()
    assert (everything.query("term == 'x'").std_error > 0).all()
    if isinstance(fit.predict(), pd.DataFrame):
        assert_close(everything.groupby(["term", "contrast"]).estimate.sum(), 0, 1e-9)


def test_the_effect_in_one_row_has_the_error_of_its_prediction(fit, new):
    from logitree.inference.averager import Averager
    from logitree.inference.cells import Cells

    rows = fit._rows(new.head(1), "average" if fit.structure.encoding.groupings else "fitted")
    average = Averager(fit, rows, np.ones(1), Cells.of(rows.table, None, rows.complete))({})
    expected = fit.predict_interval(new.head(1), groups=rows.groups_mode).std_error.to_numpy()
    assert_close(np.sqrt(fit.uncertainty.variance(average)), expected, 1e-10)


def test_the_report_is_self_contained_and_labels_stay_text(tmp_path):
    labels = {"low": "<script>alert(1)</script>", "mid": r"$\frac$ _x", "high": "é&"}
    rows = fits.rows().assign(o=lambda d: d.o.cat.rename_categories(labels))
    lt.nested("o ~ x + g + (1 | town)", rows).report(tmp_path / "page.html", by="town")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<script>" not in page
    assert page.count("<img") == page.count('src="data:') == 7
    assert all(word in page for word in ("Average effects", "Model check", "sha256:"))
