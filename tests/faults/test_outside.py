"""What scikit-learn or a disk does to a fit's inputs changes no model."""

import numpy as np
import pytest
from sklearn.model_selection import cross_val_predict

import logitree as lt
from logitree.sklearn import NestedLogitClassifier
from tests.faults.kinds import KINDS
from tests.support import data
from tests.support.compare import assert_close


@pytest.mark.parametrize(
    "options",
    [{}, {"tree": ["lo", "mid", "hi"], "pooling": "partial"}, {"tree": ["mid", ["hi", "lo"]]}],
    ids=["default", "pooled", "tree"],
)
def test_scikit_learns_recoding_of_the_outcome_changes_no_model(rows, options):
    # cross_val_predict recodes the labels in alphabetical order, which is not theirs.
    x, y = rows[["x", "z"]], rows.o.cat.rename_categories(["lo", "mid", "hi"])
    first, second = np.split(np.arange(len(rows)), 2)
    model = NestedLogitClassifier(**options)
    crossed = cross_val_predict(
        model, x, y, cv=[(first, second), (second, first)], method="predict_proba"
    )
    model.fit(x.iloc[first], y.iloc[first])
    assert_close(
        crossed[second], model.predict_proba(x.iloc[second])[:, np.argsort(model.classes_)]
    )


@pytest.mark.parametrize("kind", ["large", "groups", "polr", "ensemble"])
@pytest.mark.r
def test_a_damaged_file_never_loads_as_another_fit(rows, tmp_path, kind):
    if kind == "large":
        fit = lt.nested("poverty ~ ns(age, 12) * country", data.dataset("WVS", "carData"))
    else:
        fit = KINDS["nested"]("x + (1 | g)", rows) if kind == "groups" else KINDS[kind]("x", rows)
    path, new = tmp_path / "model.fit", fit.data.head()
    fit.save(path)
    saved = path.read_bytes()
    # The length of an array's header says where its numbers start.
    lengths = [at + 8 for at in range(len(saved)) if saved.startswith(b"\x93NUMPY", at)]
    refusals = []
    for at in [*lengths, *range(0, len(saved), len(saved) // 60)]:
        path.write_bytes(saved[:at] + bytes([saved[at] ^ 16]) + saved[at + 1 :])
        try:
            loaded = lt.load(path)
        except lt.FileError as error:
            refusals.append(str(error))
            continue
        # Some bytes of an archive, such as its dates, mean nothing.
        assert loaded.vcov.equals(fit.vcov)
        assert loaded.predict(new).equals(fit.predict(new))
    assert refusals
    assert all("model.fit" in message for message in refusals)
