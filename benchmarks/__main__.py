"""Speed, memory and simulation figures, beside the peers: `python -m benchmarks [SUITE ...]`."""

import importlib
import os
import platform
import warnings

import click

SUITES = (
    "fitting",
    "many",
    "categories",
    "limits",
    "twins",
    "prediction",
    "resources",
    "multilevel",
    "multilevel_accuracy",
    "calibration",
    "random_models",
    "sampling",
    "pooling",
    "beliefs",
    "effects",
    "averages",
    "surveys",
    "imputation",
    "imputation_bias",
    "ensembles",
    "interfaces",
    "features",
    "formulas",
)


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice(SUITES))
@click.option("--only", help="Run only the cases whose names contain this text.")
def main(suites, only):
    """Run some suites, or all of them. Each prints Markdown tables."""
    warnings.simplefilter("ignore")
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    for suite in suites or SUITES:
        importlib.import_module(f"benchmarks.{suite}").run(lambda name: not only or only in name)


if __name__ == "__main__":
    main()
