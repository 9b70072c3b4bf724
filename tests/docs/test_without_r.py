"""With no R on the machine, the pages' examples run, and saved fits can be used."""

import re

import pytest

import logitree as lt
from tests.docs.test_examples import PAGES, ROOT, blocks
from tests.support.processes import run_python

ASKS_FOR_R = re.compile(r"^.*(lt\.verify|\.to_r\(|report\.ok|print\(report\)).*$", re.MULTILINE)


def run_without_r(code, folder):
    empty = folder / "no R"
    empty.mkdir()
    variables = {"LOGITREE_R": "system", "R_HOME": str(empty), "LOGITREE_ENGINE": "numpy"}
    return run_python(code, LOGITREE_HOME=str(empty), MPLBACKEND="agg", **variables)


@pytest.mark.r  # Only to fetch the data.
def test_every_page(tmp_path):
    pages = {page.stem: ASKS_FOR_R.sub("", "".join(blocks(page))) for page in PAGES if blocks(page)}
    for name, package in set(re.findall(r'r_dataset\("(\w+)", "(\w+)"\)', "".join(pages.values()))):
        lt.r_dataset(name, package).to_pickle(tmp_path / name)
    for name, code in pages.items():
        (tmp_path / f"{name}.example").write_text(code, "utf-8")
    printed = run_without_r(
        f"""
        import os, pathlib, pandas, pytest
        os.chdir({str(tmp_path)!r})
        pytest.raises(lt.RuntimeSetupError, lt.r_dataset, "housing", "MASS")
        lt.r_dataset = lambda name, package: pandas.read_pickle(name)
        for page in pathlib.Path().glob("*.example"):
            exec(compile(page.read_text("utf-8"), page.name, "exec"), {{}})
            print("Ran", page.name)
        """,
        tmp_path,
    )
    assert len(re.findall(r"^Ran \S+\.example", printed, re.MULTILINE)) == len(pages)


def test_every_saved_fit_predicts_gives_effects_and_reports(tmp_path):
    paths = sorted(map(str, ROOT.glob("tests/contract/saved/*/*.fit")))
    printed = run_without_r(
        f"""
        import numpy as np
        from tests.support import fits
        # Drawing takes most of a report's time, so each figure is drawn but never rendered.
        import matplotlib.figure
        matplotlib.figure.Figure.savefig = lambda *_, **__: None
        for path in {paths!r}:
            fit = lt.load(path)
            assert np.isfinite(fit.predict(fits.rows().assign(buyer=0, seller=0))).all(axis=None), path
            if fit.has_rows or fit.uncertainty.imputations == 1:
                fit = fit if fit.has_rows else fit.with_data(fits.saved_rows())
                assert np.isfinite(fit.effects().std_error).all(), path
                fit.report({str(tmp_path / "report.html")!r})
            print("done")
        """,
        tmp_path,
    )
    assert printed.count("done") == len(paths)
