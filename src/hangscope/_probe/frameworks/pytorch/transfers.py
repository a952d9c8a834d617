"""Sends and receives on the CPU, of which torch keeps no record."""

from __future__ import annotations

from _thread import get_ident
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from ...patches import Function, Patches

if TYPE_CHECKING:
    from ...agent import Agent

# A job that numbers its tags by step has no end of channels.
_MOST_CHANNELS = 4096


class Transfers:
    """Counts what was posted on each channel. gloo cannot say whether a send has finished without
    waiting for it, but a send is unmatched while the peer has posted fewer receives."""

    def __init__(self, agent: Agent, process_group: Any, patches: Patches) -> None:
        self._agent = agent
        self.reset(0)
        for method in ("send", "recv", "recv_anysource"):
            patches.wrap(process_group, method, partial(self._noting, method))

    def reset(self, main_thread: int) -> None:
        self._main_thread = main_thread
        self._order = 0
        self._overflowed = False
        # (group, sending, peer in the group or None for any, tag) -> (count, order, thread)
        self._channels: dict[tuple[str, bool, int | None, int], tuple[int, int, int]] = {}

    def forget(self, group: str) -> None:
        """A new group has taken this name."""
        self._channels = {key: n for key, n in self._channels.copy().items() if key[0] != group}

    def _noting(self, method: str, original: Function) -> Function:
        def post(group: Any, *args: Any, **kwargs: Any) -> Any:
            work = original(group, *args, **kwargs)
            with suppress(Exception):
                self._note(method, group, [*args, *kwargs.values()])
            return work

        return post

    def _note(self, method: str, group: Any, args: list[Any]) -> None:
        if get_ident() == self._main_thread:
            self._agent.events += 1
        if not args[0][0].is_cpu:
            return
        peer = None if method == "recv_anysource" else int(args[1])
        key = (group.group_name, method == "send", peer, int(args[-1]))
        if key not in self._channels and len(self._channels) >= _MOST_CHANNELS:
            self._overflowed = True
            return
        self._order += 1
        self._channels[key] = (self._channels.get(key, (0,))[0] + 1, self._order, get_ident())

    def describe(self) -> list[Any] | None:
        if self._overflowed:
            self._agent.note_blind_spot("Sends and receives use too many tags to be matched.")
            return None
        return [(*key, *value) for key, value in self._channels.copy().items()]
