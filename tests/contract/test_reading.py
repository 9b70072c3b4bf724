"""Every way of reading a fit works for every kind of fit, or refuses in so many words."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import logitree as lt
from tests.support import fits
from tests.support.compare import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::logitree.IdentificationWarning")


def test_effects_are_differences_of_average_predictions(fit):
    observed, effects = fit.observed(), fit.effects({"x": (0, 1)})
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
    from logitree.inference.cells import Cells
    from logitree.inference.effects import Averager

    rows = fit._rows(new.head(1), "average" if fit.record.encoding.groupings else "fitted")
    _, gradient = Averager(rows, np.ones(1), Cells.of(rows.table, None, rows.complete))({})
    expected = fit.predict_interval(new.head(1), groups=rows.groups_mode).std_error.to_numpy()
    assert_close(np.sqrt(fit.record.variances(gradient)), expected, 1e-10)


READINGS = {
    "anova": lambda fit: fit.anova().p_value,
    "wald": lambda fit: fit.wald(fit.record.labels[1][1]).p_value,
    "equal slopes": lambda fit: fit.equal_slopes().statistic,
    "proportions": lambda fit: fit.proportions("g").model,
    "grid": lambda fit: pd.DataFrame(fit.predict(fit.grid("x"))),
    "decompose": lambda fit: (
        fit.decompose("x", scores=range(len(fit.record.rule.categories))).contribution
    ),
    "check": lambda fit: fit.check("town", draws=50, seed=0).calibration.observed,
    "latent": lambda fit: fit.simulate(latent=True, seed=0).score,
    "sensitivity": lambda fit: fit.sensitivity(1).estimate,
    "prior influence": lambda fit: (
        fit.prior_influence(fits.rows().head(1)).query("source != 'data'").estimate
    ),
}


@pytest.mark.parametrize("reading", READINGS)
def test_finite_numbers_or_a_clear_refusal(kind, fit, reading):
    try:
        numbers = READINGS[reading](fit)
    except lt.SpecError:
        # A plain tree has every reading.
        assert (
            kind not in ("nested by stage", "pooled", "nested counts", "beliefs")
            or reading == "equal slopes"
        )
    else:
        assert len(numbers)
        assert np.isfinite(numbers).all(axis=None)


def test_plots_draw_on_the_axes_that_they_are_given(fit):
    drawn = 0
    for name, arguments in [("tree", ()), ("curves", ("x",)), ("stacked", ("x",)), ("coefficients", ()), ("effects", ()),
                            ("group_effects", ()), ("calibration", ()), ("decomposition", ("x",))]:  # fmt: skip
        ax = Figure().subplots()
        with suppress(lt.SpecError):
            assert getattr(fit.plot, name)(*arguments, ax=ax) is ax
            drawn += ax.has_data()
    assert drawn >= 3


def test_the_report_is_self_contained_and_labels_stay_text(tmp_path):
    labels = {"low": "<script>alert(1)</script>", "mid": r"$\frac$ _x", "high": "é&"}
    rows = fits.rows().assign(o=lambda d: d.o.cat.rename_categories(labels))
    lt.nested("o ~ x + g + (1 | town)", rows).report(tmp_path / "page.html", by="town")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<script>" not in page
    assert page.count("<img") == page.count('src="data:') == 7
    assert all(word in page for word in ("Average effects", "Model check", "sha256:"))
