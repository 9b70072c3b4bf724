"""The `logitree` command."""

from __future__ import annotations

import warnings
from typing import Any

import click

from logitree.cli.averages import average_command, effects_command
from logitree.cli.fit import fit_command
from logitree.cli.runtime import demo, doctor, setup
from logitree.cli.streams import dependable_output
from logitree.cli.table import table_command
from logitree.cli.use import export_command, predict_command, report_command, verify_command
from logitree.cli.workflows import compare_command, impute_command
from logitree.errors import FileError, LogitreeError, RuntimeSetupError, WorkerError
from logitree.version import __version__

EXIT_REFUSED = 2
EXIT_NO_R = 3
EXIT_INTERRUPTED = 130


class _Commands(click.Group):
    """Turns refusals and warnings into plain lines on standard error."""

    def main(self, *arguments: Any, **options: Any) -> Any:
        with dependable_output():
            try:
                return super().main(*arguments, **options)
            except FileError as error:  # From --help or --version, which come before `invoke`.
                click.echo(f"Error: {error}", err=True)
                raise SystemExit(EXIT_REFUSED) from None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: click.echo(
                    f"Warning: {message}", err=True
                )
                return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (LogitreeError, OSError) as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(
                EXIT_NO_R if isinstance(error, RuntimeSetupError | WorkerError) else EXIT_REFUSED
            )
        except KeyboardInterrupt:
            ctx.exit(EXIT_INTERRUPTED)


@click.group(
    cls=_Commands,
    commands=[
        fit_command,
        predict_command,
        average_command,
        effects_command,
        table_command,
        verify_command,
        export_command,
        report_command,
        impute_command,
        compare_command,
        demo,
        doctor,
        setup,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit codes: 0 success, 1 a check failed, 2 bad input, 3 R is unavailable.",
)
@click.version_option(__version__, prog_name="logitree")
def main() -> None:
    """Regression for outcomes with several categories, as a tree of logits fitted by R."""
