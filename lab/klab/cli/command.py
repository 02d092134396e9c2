"""What the three command lines share."""

import signal
import traceback
from typing import Any

import click

from klab.cli.verbose import verbose_option
from klab.core.interruption import interrupted_by
from klab.errors import Error, InputError, StepError, VerdictError

INTERRUPTED = 130
GIT_SKIP, GIT_ABORT = 125, 128


class CommandGroup(click.Group):
    """Gives each command --verbose, and turns failures into a message and the documented exit status."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.params.append(verbose_option())

    def add_command(self, cmd: click.Command, name: str | None = None) -> None:
        if not isinstance(cmd, click.Group):
            cmd.params.append(verbose_option())
        super().add_command(cmd, name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with interrupted_by(signal.SIGINT):
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click exits quietly on a broken pipe
        except OSError as error:
            ctx.exit(_report(InputError(str(error))))
        except Error as error:
            ctx.exit(_report(error))
        except KeyboardInterrupt:
            click.echo("interrupted", err=True)
            ctx.exit(INTERRUPTED)


class BisectableCommand(click.Command):
    """With --bisect, only a verdict may exit with a status that `git bisect run` takes for a bad commit."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        bisecting = "--bisect" in args
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if not bisecting:
                raise
            error.show()
            ctx.exit(GIT_ABORT)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            if not ctx.params["bisect"] or isinstance(error, VerdictError | click.exceptions.Exit):
                raise
            if isinstance(error, Error):
                _report(error)
            else:
                traceback.print_exc()
            ctx.exit(GIT_SKIP if isinstance(error, StepError) else GIT_ABORT)


def _report(error: Error) -> int:
    click.echo(f"error: {error}", err=True)
    if error.hint:
        click.echo(f"hint: {error.hint}", err=True)
    return error.exit_status
