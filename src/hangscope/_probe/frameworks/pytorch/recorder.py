"""torch's flight recorders, read without harm to the job."""

from __future__ import annotations

import os
import pickle
import sys
from _thread import get_ident
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ...patches import Function, Patches

if TYPE_CHECKING:
    from ...agent import Agent

# NCCL has a buffer of its own. gloo and the rest share the other.
HOST, DEVICE = "_dump_fr_trace", "_dump_nccl_trace"

_OLD_SIZE = "TORCH_NCCL_TRACE_BUFFER_SIZE"


class FlightRecorder:
    def __init__(self, agent: Agent, torch: Any, patches: Patches) -> None:
        self._agent = agent
        self._c10d = getattr(getattr(torch, "_C", None), "_distributed_c10d", None)
        self._kept_from_inductor: set[int] = set()
        self._captures = 0
        self._turn_on(patches)
        patches.wrap(torch, "__getattr__", self._hiding_inductor)
        graph = getattr(sys.modules.get("torch.cuda.graphs"), "CUDAGraph", None)
        began = patches.before(graph, "capture_begin", self._capture_begins)
        self._sees_captures = began and patches.wrap(graph, "capture_end", self._ending_capture)

    def _turn_on(self, patches: Patches) -> None:
        """Releases that have only NCCL's recorder keep it off. Newer ones would warn that the
        variable is deprecated."""
        is_chosen = _OLD_SIZE in os.environ or "TORCH_FR_BUFFER_SIZE" in os.environ
        if self.has(DEVICE) and not self.has(HOST) and not is_chosen:
            os.environ[_OLD_SIZE] = "2000"
            patches.on_undo(lambda: os.environ.pop(_OLD_SIZE, None))

    def has(self, buffer: str) -> bool:
        return hasattr(self._c10d, buffer)

    def status(self, buffer: str) -> dict[str, dict[str, int]]:
        """The last enqueued and completed operation of each group. It touches no CUDA event."""
        status: dict[str, dict[str, int]] = pickle.loads(self.dump(buffer, entries=False)).get(
            "pg_status", {}
        )
        return status

    def has_unfinished(self, buffer: str) -> bool:
        return any(
            int(group["last_enqueued_collective"]) != int(group["last_completed_collective"])
            for group in self.status(buffer).values()
        )

    def may_dump_entries(self, buffer: str) -> bool:
        """NCCL's entries are dumped by querying CUDA events, which breaks a graph capture."""
        return buffer == HOST or (self._sees_captures and not self._captures)

    def dump(self, buffer: str, entries: bool, stacks: bool = False) -> bytes:
        with self.without_inductor():
            content: bytes = getattr(self._c10d, buffer)(entries, stacks, False)
        return content

    @contextmanager
    def without_inductor(self) -> Iterator[None]:
        """A dump with stacks asks for torch._inductor, and so does a profiler's start. That import
        takes seconds, breaks the job's own imports and forks, and leaves the default group in a
        default argument, where it keeps its port after destroy_process_group."""
        self._kept_from_inductor.add(get_ident())
        try:
            yield
        finally:
            self._kept_from_inductor.discard(get_ident())

    def _hiding_inductor(self, original: Function) -> Function:
        def __getattr__(name: str) -> Any:
            if name == "_inductor" and get_ident() in self._kept_from_inductor:
                raise AttributeError(name)
            return original(name)

        return __getattr__

    def _capture_begins(self) -> None:
        with self._agent.between_sweeps():
            self._captures += 1

    def _ending_capture(self, original: Function) -> Function:
        def capture_end(*args: Any, **kwargs: Any) -> Any:
            try:
                return original(*args, **kwargs)
            finally:
                self._captures = max(0, self._captures - 1)

        return capture_end
