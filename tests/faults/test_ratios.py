"""Only logs of ratios are exponentiated, and a table or figure says how to read the others."""

import numpy as np
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure
from scipy.special import expit

import logitree as lt
from logitree.cli import main
from tests.support.compare import assert_close
from tests.support.surveys import logit, stratified


@pytest.mark.parametrize("source", ["x", "z"])
def test_a_baselines_slope_is_not_exponentiated(source):
    rows = stratified()
    fit = logit(rows, "y ~ g", baseline=expit(rows[source]), baseline_slope=True)
    is_slope = fit.null_values == 1
    plain = fit.tidy()
    expected = np.where(is_slope, plain.estimate, np.exp(plain.estimate))
    ratios = fit.tidy(exponentiate=True)
    assert is_slope.sum() == 1
    assert ratios[is_slope].equals(plain[is_slope])
    assert_close(ratios.estimate, expected, 1e-12)
    table = lt.table(fit, exponentiate=True)
    assert_close(table.to_frame().estimate, expected, 1e-12)
    assert "baseline is not exponentiated" in " ".join(str(table).split())
    ax = fit.plot.coefficients(exponentiate=True, standardise=False, ax=Figure().add_subplot())
    assert_close(np.asarray(ax.containers[0][0].get_xdata(), float), expected[1:], 1e-12)
    assert "baseline is not exponentiated" in ax.get_xlabel()
    assert ax.get_xlim()[0] <= ratios.conf_low[1:].min()


@pytest.mark.parametrize("nominal", ["~ z", None])
def test_the_sign_of_a_nominal_term_is_explained(nominal):
    fit = lt.polr("o ~ x + z", stratified(), nominal=nominal, engine="numpy")
    for text in (fit.plot.coefficients(ax=Figure().add_subplot()).get_xlabel(), str(lt.table(fit))):
        assert ("is for the earlier categories" in " ".join(text.split())) == bool(nominal)


def test_the_command_lines_advice_can_be_followed(tmp_path):
    fits = {link: logit(stratified(), link=link) for link in ("logit", "probit")}
    for link, fit in fits.items():
        fit.save(tmp_path / link)
    command = ["table", *(str(tmp_path / link) for link in fits)]
    refusal = CliRunner().invoke(main, [*command, "--exponentiate"]).output
    assert "--exponentiate-only" in refusal
    assert "exponentiate=" not in refusal
    shown = CliRunner().invoke(main, [*command, "--exponentiate-only", "logit"]).output
    assert f"{np.exp(fits['logit'].coef['x']):.3f}" in shown
    assert f"{fits['probit'].coef['x']:.3f}" in shown
