"""Survey designs that are misdescribed, or too small, are refused or noted by name."""

import numpy as np
import pandas as pd
import pytest

import logitree as lt
from tests.support.surveys import DESIGN, FAY, logit, sample

FLAT = lt.Prior.flat()


@pytest.fixture
def rows():
    return sample()


def test_few_clusters_are_noted_and_strata_suggested(rows):
    with pytest.warns(lt.DesignWarning, match=r"only 2 clusters of 'psu'.*give strata="):
        fit = logit(rows, cluster="psu")
    assert "give strata=" in fit.notes[0]
    with pytest.warns(lt.DesignWarning, match=r"only 6 clusters of 'psu', so they are rough\.$"):
        logit(rows[rows.stratum < 3], **DESIGN)
    assert not logit(rows[rows.stratum < 4], **DESIGN).notes


@pytest.mark.parametrize(("method", "times"), [("brr", "0.25"), ("jackknife", "3.8")])
def test_the_wrong_method_is_noted(rows, method, times):
    with pytest.warns(lt.DesignWarning, match=f"{times} times the variance that the method"):
        logit(rows, sampling_weights="w", replicates=lt.Replicates("rep*", method))


def replicates_changed(rows, change):
    return rows.assign(**{name: change(rows[name]) for name in rows.filter(like="rep")})


BAD_DATA = {
    "Stratum 3 of 'stratum' has only one cluster.*sampling weight of zero":
        (lambda d: d[(d.stratum != 3) | (d.psu == 1)], DESIGN),
    "The strata 0, 1 of 'stratum' have only one cluster": (lambda d: d[(d.stratum > 1) | (d.psu == 1)], DESIGN),
    "Stratum 0 of 'stratum' has only one observation": (lambda d: d[19:][d.index[19:] // 20 != 1], {"strata": "stratum"}),
    "'w' cannot say which group a row is in": (lambda d: d, {"strata": "w"}),
    "no column 'strat'.*Did you mean 'stratum'": (lambda d: d, {"strata": "strat"}),
    "fpc 'n' is missing in row 7": (lambda d: d.assign(n=np.where(d.index == 7, np.nan, 9)), DESIGN | {"fpc": "n"}),
    "in stratum 0 it is both 9 and 10": (lambda d: d.assign(n=8 + d.psu), DESIGN | {"fpc": "n"}),
    "it is both 1000 and 1011. Give the strata": (lambda d: d.assign(n=1000 + d.stratum), {"fpc": "n"}),
    "gives stratum 0 a population of 30, but 40 observations": (lambda d: d, {"strata": "stratum", "fpc": 30}),
    "gives stratum 1 a population of 0.5, but 2 clusters":
        (lambda d: d.assign(n=np.where(d.stratum == 1, 0.5, 9)), DESIGN | {"fpc": "n"}),
    "must be finite and not negative, but '.fpc.' is -1": (lambda d: d, DESIGN | {"fpc": -1}),
    "different rates, so the fit needs sampling_weights=":
        (lambda d: d.assign(n=100 + d.stratum), {"strata": "stratum", "fpc": "n"}),
    r"'rep5' is missing in row 2 \(and 1 more\)": (lambda d: d.assign(rep5=d.rep5.mask(d.index.isin([2, 9]))), FAY),
    "not negative, but 'rep2' is -9 in row 0": (lambda d: d.assign(rep2=-9), FAY),
    "'rep3' is not a column of numbers": (lambda d: d.assign(rep3="none"), FAY),
    "look like multipliers. Multiply each by 'w'": (lambda d: replicates_changed(d, lambda r: r / d.w), FAY),
    "all in proportion, so they give no variance": (lambda d: d[:20], FAY),
    "Every replicate weight is zero": (lambda d: replicates_changed(d, lambda r: 0), FAY),
    r"pattern 'rep\*' matches no column": (lambda d: d[["y", "x", "w"]], FAY),
    "no column 'rep17'": (lambda d: d, FAY | {"replicates": lt.Replicates(["rep1", "rep17"], "brr")}),
}  # fmt: skip


@pytest.mark.parametrize("words", BAD_DATA)
def test_bad_data_are_refused_by_name(rows, words):
    change, design = BAD_DATA[words]
    with pytest.raises(lt.DataError, match=words):
        logit(change(rows), **design)


@pytest.mark.parametrize(
    ("words", "design"),
    [
        ("must be lt.Replicates", FAY | {"replicates": ["rep1", "rep2"]}),
        ("needs sampling_weights=", FAY | {"sampling_weights": None}),
        ("Leave out cluster= and strata=", FAY | DESIGN),
        ("Leave out fpc=", FAY | {"fpc": 0.1}),
        ("'rep1' holds the full sample's weights", FAY | {"sampling_weights": "rep1"}),
        ("2 scales for 16", FAY | {"replicates": lt.Replicates("rep*", "brr", scale=[1, 1])}),
    ],
)
def test_a_design_that_contradicts_itself_is_refused(rows, words, design):
    with pytest.raises(lt.SpecError, match=words):
        logit(rows, **design)


@pytest.mark.parametrize(
    ("words", "arguments"),
    [
        ("method must be one of 'brr'", {"method": "JKn"}),
        ("Fay's method needs rho=", {"method": "fay"}),
        ("Fay's method needs rho=.*got 1", {"method": "fay", "rho": 1}),
        ("rho= is for the method 'fay'", {"rho": 0.5}),
        ("either rho= or scale=", {"method": "fay", "rho": 0.5, "scale": 1}),
        ("scale must be a positive number", {"scale": 0}),
        ("scale must be a positive number", {"scale": [1, np.nan]}),
        ("df must be 1 or more", {"df": 0}),
        ("df must be 1 or more", {"df": np.inf}),
        ("mse must be True or False", {"mse": "yes"}),
        ("two or more columns; got 'a'", {"columns": ["a"]}),
        ("column 'a' twice", {"columns": ["a", "b", "a"]}),
        ("list of the names.*got DataFrame", {"columns": pd.DataFrame(columns=["a", "b"])}),
    ],
)
def test_replicates_check_themselves(words, arguments):
    with pytest.raises(lt.SpecError, match=words):
        lt.Replicates(**{"columns": ["a", "b"], "method": "brr"} | arguments)


def test_too_many_replicates_are_refused():
    with pytest.raises(lt.LimitError, match="5,001 replicates; the limit is 5,000"):
        lt.Replicates([f"w{k}" for k in range(5001)], "bootstrap")


@pytest.mark.parametrize("fault", ["absent level", "separation"])
def test_a_replicate_with_no_estimate_is_named_and_a_prior_mends_it(fault):
    rows = sample(rho=0.0)
    rare = rows.index < 20
    if fault == "separation":
        rare |= rows.index.isin(rows[20:40].query("y == 1").index)
    rows = rows.assign(rare=rare)
    design = {"sampling_weights": "w", "replicates": lt.Replicates("rep*", "brr")}
    with pytest.raises(lt.FitError, match="no finite estimate under the replicate weights 'rep2'"):
        logit(rows, "y ~ x + rare", prior=FLAT, **design)
    assert (logit(rows, "y ~ x + rare", **design).se < 5).all()
