"""`python -m benchmarks.random_models FIRST STOP`: the random models of a range of seeds."""

import click

from benchmarks.random_models import run


@click.command()
@click.argument("first", type=click.IntRange(0))
@click.argument("stop", type=click.IntRange(1))
def main(first, stop):
    """Examine the seeds from FIRST up to, but not including, STOP."""
    run(lambda kind: True, range(first, stop))


if __name__ == "__main__":
    main()
