"""The public Python names. Importing them must stay cheap, so all else is imported on use."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Literal

    from hangscope import _probe as probe
    from hangscope._api.blocks import Section, Watch
else:
    # Under `hangscope run` the probe is there already, loaded by file name.
    probe = sys.modules.get("_hangscope_probe")
    if probe is None:
        from hangscope import _probe as probe


__all__ = ["HangError", "beat", "probe", "section", "watch"]


class HangError(BaseException):
    """The watched block hung, or passed its deadline. `report` is the content of report.json.

    It is no `Exception`, so that a retry loop does not swallow it.
    """

    __module__ = "hangscope"

    def __init__(self, message: str = "the job hangs", report: dict[str, Any] | None = None):
        super().__init__(message)
        self.report: dict[str, Any] = report or {}


def beat() -> None:
    """Say that progress was made. Does nothing when nothing watches."""
    agent = probe.agent
    if (agent is not None and agent.running) or (
        probe.settings is not None and (agent := probe.wake()) is not None
    ):
        agent.beats += 1


def section(name: str, timeout: float | str) -> Section:
    """A block or function that may go `timeout` without progress, busy or not. 0 exempts it."""
    from hangscope._api.blocks import Section

    return Section(name, timeout)


def watch(
    timeout: float | str | None = None,
    *,
    busy_timeout: float | str | None = None,
    deadline: float | str | None = None,
    on_hang: Literal["kill", "report"] | None = None,
    kill_after: float | str | None = None,
    profile: bool | None = None,
    profile_schedule: str | None = None,
    out: str | os.PathLike[str] | None = None,
    junit: str | os.PathLike[str] | None = None,
    notify: str | None = None,
) -> Watch:
    """Watch a block or function, and raise HangError in it when it hangs.

    The options are those of `hangscope run`. A duration is seconds, or text such as "1h30m".
    What is not given comes from the enclosing watch or run, or else from HANGSCOPE_<NAME>.
    """
    given = dict(locals())
    from hangscope._api.arguments import check_arguments
    from hangscope._api.blocks import Watch

    return Watch(check_arguments(given))
