"""Commands that install R, check it and show it at work."""

from __future__ import annotations

from pathlib import Path

import click
import pandas as pd

from logitree.api import nested
from logitree.datasets import r_dataset, simulated_work
from logitree.document import table_as_text
from logitree.r.bridge.bundle import install_bundle, make_bundle
from logitree.r.bridge.installer import reinstall
from logitree.r.bridge.runtime import current_runtime, uses_system_r
from logitree.r.bridge.versions import python_versions, r_versions
from logitree.spec.aliases import Engine


@click.command()
@click.option("--force", is_flag=True, help="Rebuild logitree's own R from its checked downloads.")
@click.option(
    "--make-bundle",
    "new_bundle",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write R's packages into this file, for a machine with no network.",
)
@click.option(
    "--from-bundle",
    "bundle",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Install from such a file.",
)
def setup(force: bool, new_bundle: Path | None, bundle: Path | None) -> None:
    """Install R now, rather than on first use.

    It goes into your cache folder, or into LOGITREE_HOME if that is set. It comes from
    conda-forge, or from LOGITREE_CONDA_MIRROR if that is set.
    """
    options = {"--force": force, "--make-bundle": new_bundle, "--from-bundle": bundle}
    given = [name for name, value in options.items() if value]
    if len(given) > 1:
        raise click.UsageError(f"Choose one of {' and '.join(given)}.")
    if given and uses_system_r():
        raise click.UsageError(f"{given[0]} is for logitree's own R; unset LOGITREE_R first.")
    if force:
        reinstall()
    if bundle:
        install_bundle(bundle)
    if new_bundle:
        make_bundle(new_bundle)
        click.echo(f"Wrote {new_bundle}.")
    click.echo(f"R {r_versions()['R']} is ready: {current_runtime().rscript}")


@click.command()
def doctor() -> None:
    """Show versions, and check a real fit in R against the NumPy engine."""
    for name, version in python_versions().items():
        click.echo(f"{name:<10} {version}")
    click.echo(f"{'Rscript':<10} {current_runtime().rscript}")
    for name, version in r_versions().items():
        click.echo(f"{name:<10} {version}")
    housing = r_dataset("housing", "MASS")
    in_r, in_numpy = (
        nested("Sat ~ Infl + Type + Cont", housing, weights="Freq", engine=engine)
        for engine in ("r", "numpy")
    )
    gap = max((in_r.coef - in_numpy.coef).abs().max(), (in_r.se - in_numpy.se).abs().max())
    click.echo(f"\nFitted MASS::housing in R and in NumPy; they differ by {gap:.0e}.")
    if not gap < 1e-8:
        raise click.ClickException("That is more than rounding: do not rely on this R.")
    click.echo("All is well.")


@click.command()
@click.option(
    "--engine",
    type=click.Choice(["auto", "r", "numpy"]),
    default="auto",
    help="numpy needs no R and no network, and gives the same numbers.",
)
def demo(engine: Engine) -> None:
    """Fit simulated choices between no work, part-time and full-time work, and predict them."""
    tree = ["not.work", ["parttime", "fulltime"]]
    fit = nested("work ~ income + children", simulated_work(), tree=tree, engine=engine)
    new = pd.DataFrame({"income": [10, 30, 10, 30], "children": ["absent"] * 2 + ["present"] * 2})
    click.echo(f"These data are simulated.\n\n{fit.summary()}\n")
    click.echo("Predicted probabilities, by partner's income ($1,000s) and children at home:\n")
    click.echo(table_as_text(new.join(fit.predict(new))))
