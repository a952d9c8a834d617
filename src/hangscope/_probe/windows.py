"""When `--profile` profiles: short windows, at the same step numbers on every rank."""

from __future__ import annotations

import os
from _thread import get_ident
from time import monotonic
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from .agent import Agent

TRACE_SUFFIX = ".trace.json"

# What can stand for a step, worst first. A job is stepped by the best that it has shown so far.
COLLECTIVE, BATCH, BACKWARD, OPTIMIZER = range(4)

ACTIVE_STEPS = 2
LONGEST_WAIT_STEPS = 1000
KEPT_WINDOWS = 3
# Bounds a window's memory when the steps stop coming, as they do in an evaluation.
LONGEST_WINDOW_S = 5.0
LONGEST_WINDOW_TICKS = 2000


def trace_path(agent: Agent, label: object) -> str:
    owner = f"process{os.getpid()}" if agent.rank is None else f"rank{agent.rank}"
    return agent.path(f".{owner}.{label}{TRACE_SUFFIX}")


class Recorder(Protocol):
    """A framework's profiler."""

    def can_start(self) -> bool: ...
    def can_stop(self) -> bool: ...
    def start(self) -> None: ...
    def pause(self) -> None: ...
    def stop(self, path: str) -> None: ...


class Windows:
    """Opens and closes windows, on the training thread only: any other crashes the profiler.

    The first windows follow each other closely, so that a job that hangs early has a trace. Then
    the wait between them doubles, so that a long job pays little.
    """

    def __init__(self, agent: Agent, recorder: Recorder, thread: int) -> None:
        self.enabled = True
        self.is_open = False
        self.thread = thread
        self._agent = agent
        self._recorder = recorder
        self._source = COLLECTIVE
        self._step = self._ticks = self._number = 0
        self._due = 1
        self._wait = 1
        self._opened_at = 0.0
        self._kept: list[str] = []

    def tick(self, source: int) -> None:
        if get_ident() != self.thread:
            return
        if source > self._source:
            self._source, self._step, self._due, self._wait = source, 0, 1 + self.is_open, 1
        if source == self._source:
            self._step += 1
        try:
            if self.is_open:
                self._ticks += 1
                self._close_if_over()
            elif self.enabled and source == self._source and self._step >= self._due:
                self._open()
        except Exception as error:
            self._give_up(error)

    def _close_if_over(self) -> None:
        too_long = (
            self._ticks > LONGEST_WINDOW_TICKS or monotonic() - self._opened_at > LONGEST_WINDOW_S
        )
        if too_long or self._step >= self._due or not self.enabled:
            if self._recorder.can_stop():
                self.close()
            elif too_long:
                self._recorder.pause()

    def _open(self) -> None:
        if not self._recorder.can_start():
            return
        self._recorder.start()
        self.is_open, self._ticks, self._opened_at = True, 0, monotonic()
        self._due = self._step + (1 if self._wait == 1 else ACTIVE_STEPS)

    def close(self) -> None:
        """End the open window, if there is one and this is its thread."""
        if not self.is_open or get_ident() != self.thread:
            return
        self.is_open = False
        # Counted from the planned end, so that a window cut short keeps its rank in step.
        self._due = max(self._due, self._step) + self._wait
        self._wait = min(2 * self._wait, LONGEST_WAIT_STEPS)
        try:
            self._save()
        except Exception as error:
            self._give_up(error)

    def _save(self) -> None:
        unfinished = self._agent.path(".window.json")
        self._recorder.stop(unfinished)
        self._number += 1
        self._kept.append(trace_path(self._agent, self._number))
        os.replace(unfinished, self._kept[-1])
        if len(self._kept) > KEPT_WINDOWS:
            os.unlink(self._kept.pop(0))

    def _give_up(self, error: Exception) -> None:
        self.enabled = False
        self._agent.note_blind_spot(f"Profiling stopped after an error: {error!r}.")
