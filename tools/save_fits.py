"""Add a saved fit of each new kind to the compatibility test: `python -m tools.save_fits`.

Files that exist are never rewritten, since they stand for what earlier versions saved.
"""

import json
from pathlib import Path
from unittest import mock

import numpy as np

import logitree as lt
from logitree.estimate import combine, pooled_stages
from logitree.estimate.groups import crossed
from logitree.io.saved.archive import FORMAT_VERSION
from tests.support import fits

SAVED = Path("tests/contract/saved")
# The formats whose files would differ from today's only where a newer file shows how.
ALIKE = (3, 4, 5)
# Some to test saved rows, and those whose columns the tests' own rows lack.
WITH_ROWS = (
    "nested",
    "imputed",
    "restricted",
    "replicates",
    "stratified",
    "compact crossed",
    "crossed nodes",
)
# Small fits, in the forms that only large ones take.
COMPACT = {
    "compact pooled": lambda d: lt.nested("o ~ x + g", d, pooling="partial"),
    "compact crossed": lambda d: lt.bayesglm("amount ~ x + (1 | buyer) + (1 | seller)", d),
    "compact pairwise": lambda d: lt.pairwise("I(town%%9) ~ x", d, engine="numpy"),
}


def crossed_with_nodes(rows):
    return lt.nested("o ~ x + (1 | buyer) + (1 | seller)", rows)


def with_traders(rows):
    """Two crossed groupings, few of whose pairs meet."""
    rng = np.random.default_rng(0)
    buyer, seller = rng.integers([[70], [50]], size=(2, len(rows)))
    amount = rows.amount + rng.normal(0, 2, 70)[buyer] + rng.normal(0, 2, 50)[seller]
    return rows.assign(buyer=buyer, seller=seller, amount=amount)


def save(kind, fitting, rows, new):
    name = f"{kind.replace(' ', '-')}.fit"
    if any((SAVED / f"format-{version}" / name).exists() for version in ALIKE):
        return
    path = SAVED / f"format-{FORMAT_VERSION}" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    fit = fitting(rows)
    fit.save(path, data=kind in WITH_ROWS)
    expected = {
        "new": new.to_dict("list"),
        "coef": fit.coef.tolist(),
        "interval": fit.predict_interval(new).iloc[:, 2:].to_numpy().tolist(),
        "se": fit.se.tolist(),
        "call": lt.load(path).provenance["call"],
    }
    path.with_suffix(".json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    assert FORMAT_VERSION in ALIKE, "A new format needs files of its own: revise ALIKE."
    for kind, fitting in (fits.KINDS | fits.POOLS).items():
        save(kind, fitting, fits.saved_rows(), fits.rows().head(3))
    traders = with_traders(fits.saved_rows())
    save("crossed nodes", crossed_with_nodes, traders, traders.head(3))
    with (
        mock.patch.object(pooled_stages, "_FEWEST_COEFFICIENTS", 0),
        mock.patch.object(crossed, "_DENSE_BELOW", 0),
        mock.patch.object(combine, "_BY_CATEGORY_FROM", 0),
    ):
        for kind, fitting in COMPACT.items():
            save(kind, fitting, traders, traders.head(3))
