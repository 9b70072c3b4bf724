"""The `logitree` command."""

from __future__ import annotations

import gc
import warnings
from importlib import import_module
from typing import Any

import click

from logitree.cli.streams import dependable_output
from logitree.errors import FileError, LogitreeError, RuntimeSetupError, WorkerError
from logitree.version import __version__

EXIT_REFUSED = 2
EXIT_NO_R = 3
EXIT_INTERRUPTED = 130
# Each command's module and function. Only the one that is run is imported.
_COMMANDS = {
    "average": ("averages", "average_command"),
    "compare": ("workflows", "compare_command"),
    "demo": ("runtime", "demo"),
    "doctor": ("runtime", "doctor"),
    "effects": ("averages", "effects_command"),
    "export": ("use", "export_command"),
    "fit": ("fit", "fit_command"),
    "impute": ("workflows", "impute_command"),
    "predict": ("use", "predict_command"),
    "report": ("use", "report_command"),
    "setup": ("runtime", "setup"),
    "table": ("table", "table_command"),
    "verify": ("use", "verify_command"),
}


class _Commands(click.Group):
    """Turns refusals and warnings into plain lines on standard error."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # click suggests a mistyped name's neighbours from among all the commands.
        for name in [cmd_name] if cmd_name in _COMMANDS else _COMMANDS:
            module, function = _COMMANDS[name]
            self.add_command(getattr(import_module(f"logitree.cli.{module}"), function), name)
        return super().get_command(ctx, cmd_name)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """As a program. What is imported lasts until it ends, so is not searched for garbage."""
        gc.freeze()
        return self.main(*arguments, **options)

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
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit codes: 0 success, 1 a check failed, 2 bad input, 3 R is unavailable.",
)
@click.version_option(__version__, prog_name="logitree")
def main() -> None:
    """Regression for outcomes with several categories, as a tree of logits fitted by R."""
