"""Any two features of `lt.nested` work together, or say clearly that they do not."""

from itertools import combinations

import numpy as np
import pytest

import logitree as lt
from tests.support import fits
from tests.support.compare import assert_close

ROWS = fits.with_jackknife(fits.rows())
FEATURES = {
    "spline": {"terms": " + ns(z, 2)"},
    "offset": {"terms": " + offset(z / 4)"},
    "groups": {"terms": " + (1 | town)"},
    "weights": {"weights": "m"},
    "sampling": {"sampling_weights": "amount"},
    "cluster": {"cluster": "town"},
    "strata": {"strata": "y"},
    "replicates": {"sampling_weights": "amount", "replicates": fits.JACKKNIFE},
    "available": {"available": {"high": "offered"}},
    "pooling": {"pooling": "partial"},
    "probit": {"link": "probit"},
    "flat": {"prior": lt.Prior.flat()},
    "belief": {"beliefs": [lt.Belief(fits.rows().query("offered").head(1), {"low": 0.06}, n=10)]},
    "baseline": {"baseline": {"low": "p", "high": "q"}},
    "contrasts": {"terms": " + g", "contrasts": {"g": "helmert"}},
    "by stage": {"stage_formulas": {"mid vs high": "~ . + y"}},
    "ordered": {"tree": lt.Ordered("low", "mid", "high")},
    "inclusive": {"inclusive": "estimate"},
}


REFUSED = {
    ("groups", "sampling"): (lt.SpecError, "cannot be combined with group terms"),
    ("groups", "cluster"): (lt.SpecError, "cannot be combined with group terms"),
    ("groups", "strata"): (lt.SpecError, "cannot be combined with group terms"),
    ("groups", "replicates"): (lt.SpecError, "cannot be combined with group terms"),
    ("cluster", "replicates"): (lt.SpecError, "already hold the design. Leave out cluster="),
    ("strata", "replicates"): (lt.SpecError, "already hold the design. Leave out strata="),
    ("probit", "inclusive"): (lt.SpecError, "needs yes/no stages with the logit link"),
    ("ordered", "inclusive"): (lt.SpecError, "needs yes/no stages with the logit link"),
    ("baseline", "inclusive"): (lt.SpecError, "would change the odds that baseline= gives"),
    ("available", "ordered"): (lt.DataError, "Only some categories of the ordered stage"),
    ("pooling", "ordered"): (lt.SpecError, "an lt.Ordered stage has one slope"),
    ("baseline", "ordered"): (lt.SpecError, "A baseline is an offset for yes/no stages"),
    ("by stage", "ordered"): (lt.SpecError, "'mid vs high', which is not in the tree"),
}


def fit_with(*names):
    parts = [dict(FEATURES[name]) for name in names]
    formula = "o ~ x" + "".join(part.pop("terms", "") for part in parts)
    return lt.nested(formula, ROWS, **{k: v for part in parts for k, v in part.items()})


@pytest.mark.parametrize("pair", [*combinations(FEATURES, 2)], ids=" & ".join)
def test_every_pair(pair, tmp_path):
    if pair in REFUSED:
        error, message = REFUSED[pair]
        with pytest.raises(error, match=message):
            fit_with(*pair)
        return
    fit = fit_with(*pair)
    new = fits.rows().head(8)
    assert_close(fit.predict(new).sum(axis=1), 1)
    fit.save(tmp_path / "m.fit")
    assert_close(lt.load(tmp_path / "m.fit").predict(new), fit.predict(new))
    assert np.isfinite(fit.effects("x", at=new).std_error).all()
    assert "x" in str(fit.summary())
    # Neither feature is silently ignored.
    for name in pair if pair != ("sampling", "replicates") else pair[:1]:
        assert not fit.tidy().round(9).equals(fit_with(name).tidy().round(9))
