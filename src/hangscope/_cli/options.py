"""The options that several commands share. Each is also HANGSCOPE_<NAME>."""

from collections.abc import Callable
from typing import Any

import click

from hangscope._model.durations import parse_duration

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class _Option(click.Option):
    """Names the environment variable in an error only if the value came from there."""

    def get_error_hint(self, ctx: click.Context | None) -> str:
        source = ctx.get_parameter_source(self.name or "") if ctx else None
        from_environment = source is click.core.ParameterSource.ENVIRONMENT
        return str(self.envvar) if from_environment else self.opts[-1]


def option(*declarations: str, **settings: Any) -> Decorator:
    flag = next(name for name in declarations if name.startswith("--")).partition("/")[0]
    variable = f"HANGSCOPE_{flag[2:].replace('-', '_').upper()}"
    return click.option(*declarations, cls=_Option, envvar=variable, show_default=True, **settings)


def duration(flag: str, default: str, help: str) -> Decorator:
    name = f"{flag[2:].replace('-', '_')}_s"
    return option(flag, name, type=parse_duration, metavar="DURATION", default=default, help=help)


out = option("--out", metavar="DIR", help="The run's folder.  [default: hangscope-out/<time>/]")
check = option("--check", is_flag=True, help="Exit with 124 on a hang.")


def watching(profile: bool) -> Decorator:
    """The options that make an `Options`."""
    decorators = (
        duration(
            "--timeout", "5m", "An idle stall this long is a hang. 0 leaves only proved deadlocks."
        ),
        duration("--busy-timeout", "1h", "How long ranks may wait for one that is still working."),
        duration("--deadline", "0", "End the job after this long, whatever it does. 0 is off."),
        option(
            "--on-hang",
            type=click.Choice(["kill", "report", "restart"]),
            default="kill",
            help="End the job; keep watching; or end only the ranks, to have them restarted.",
        ),
        duration("--kill-after", "5s", "From TERM to KILL."),
        option("--profile/--no-profile", default=profile, help="Profile every rank."),
        out,
        option("--junit", metavar="FILE", help="Write the result as a JUnit test case."),
        option(
            "--notify", metavar="COMMAND", help="Run this on a hang, with $HANGSCOPE_REPORT set."
        ),
    )

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate
