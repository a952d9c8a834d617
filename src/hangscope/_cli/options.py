"""The options that several commands share. Each is also HANGSCOPE_<NAME>."""

from collections.abc import Callable
from typing import Any

import click
from click.core import ParameterSource

from hangscope._model.durations import parse_duration
from hangscope._model.options import Options
from hangscope._model.schedule import parse_schedule

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

TORCHRUN_OPTIONS = (
    "nnodes",
    "node-rank",
    "master-addr",
    "master-port",
    "local-addr",
    "rdzv-backend",
    "rdzv-endpoint",
    "rdzv-id",
    "rdzv-conf",
    "max-restarts",
)


class _Option(click.Option):
    """Names the environment variable in an error only if the value came from there."""

    def get_error_hint(self, ctx: click.Context | None) -> str:
        source = ctx.get_parameter_source(self.name or "") if ctx else None
        flag = next(name for name in self.opts if name.startswith("--"))
        return str(self.envvar) if source is ParameterSource.ENVIRONMENT else flag


def option(*declarations: str, **settings: Any) -> Decorator:
    flag = next(name for name in declarations if name.startswith("--")).partition("/")[0]
    variable = f"HANGSCOPE_{flag[2:].replace('-', '_').upper()}"
    return click.option(*declarations, cls=_Option, envvar=variable, show_default=True, **settings)


def duration(flag: str, default: str, help: str) -> Decorator:
    name = f"{flag[2:].replace('-', '_')}_s"
    return option(flag, name, type=parse_duration, metavar="DURATION", default=default, help=help)


def count(*declarations: str, **settings: Any) -> Decorator:
    return option(*declarations, type=click.IntRange(1), metavar="N", **settings)


def _together(*decorators: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _checked_schedule(text: str) -> str:
    parse_schedule(text)
    return text


out = option("--out", metavar="DIR", help="The run's folder.  [default: hangscope-out/<time>/]")
check = option("--check", is_flag=True, help="Exit with 124 on a hang.")
schedule = option(
    "--profile-schedule",
    type=_checked_schedule,
    metavar="PLAN",
    help="The steps to profile, as in wait=100,active=3.",
)
limits = _together(
    duration(
        "--timeout", "5m", "An idle stall this long is a hang. 0 leaves only proved deadlocks."
    ),
    duration("--busy-timeout", "1h", "How long ranks may wait for one that is still working."),
    duration("--deadline", "0", "End the job after this long, whatever it does. 0 is off."),
    duration("--kill-after", "5s", "From TERM to KILL."),
)
# torchrun takes each with underscores too, and most scripts that are out there have those.
for_torchrun = _together(
    *(
        option(
            *dict.fromkeys((f"--{name}", f"--{name.replace('-', '_')}")),
            metavar="TEXT",
            help="Passed to torchrun.",
        )
        for name in TORCHRUN_OPTIONS
    )
)


def acting(profile: bool) -> Decorator:
    """With `limits`, the options that make an `Options`."""
    return _together(
        option(
            "--on-hang",
            type=click.Choice(["kill", "report", "restart"]),
            default="kill",
            help="End the job; keep watching; or end only the ranks, to have them restarted.",
        ),
        option("--profile/--no-profile", default=profile, help="Profile every rank."),
        schedule,
        out,
        option("--junit", metavar="FILE", help="Write the result as a JUnit test case."),
        option(
            "--notify", metavar="COMMAND", help="Run this on a hang, with $HANGSCOPE_REPORT set."
        ),
        option(
            "--store",
            metavar="HOST:PORT",
            help="Where nodes with no shared --out folder meet. Needs $HANGSCOPE_TOKEN.",
        ),
    )


def collect(chosen: dict[str, Any]) -> Options:
    """A schedule turns profiling on, unless that was turned off in so many words."""
    source = click.get_current_context().get_parameter_source("profile")
    is_implied = chosen["profile_schedule"] and source is ParameterSource.DEFAULT
    return Options(**(chosen | {"profile": True} if is_implied else chosen))
