"""Add a saved fit of each new kind to the compatibility test: `python -m tools.save_fits`.

Files that exist are never rewritten, since they stand for what earlier versions saved.
"""

import json
from pathlib import Path

import logitree as lt
from logitree.io.saved.archive import FORMAT_VERSION
from tests.support import fits

# Some to test saved rows, and those whose columns the tests' own rows lack.
WITH_ROWS = ("nested", "imputed", "restricted", "replicates", "stratified")

if __name__ == "__main__":
    folder = Path(f"tests/contract/saved/format-{FORMAT_VERSION}")
    folder.mkdir(parents=True, exist_ok=True)
    new = fits.rows().head(3)
    for kind in fits.KINDS | fits.POOLS:
        path = folder / f"{kind.replace(' ', '-')}.fit"
        if not path.exists():
            fit = (fits.KINDS | fits.POOLS)[kind](fits.saved_rows())
            fit.save(path, data=kind in WITH_ROWS)
            expected = {
                "new": new.to_dict("list"),
                "coef": fit.coef.tolist(),
                "interval": fit.predict_interval(new).iloc[:, 2:].to_numpy().tolist(),
                "se": fit.se.tolist(),
                "call": lt.load(path).provenance["call"],
            }
            path.with_suffix(".json").write_text(json.dumps(expected) + "\n")
