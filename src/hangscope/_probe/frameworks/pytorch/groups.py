"""Process groups: their counters as heartbeats, and their operations on request."""

from __future__ import annotations

import sys
from _thread import get_ident
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ...patches import Function, Patches
from .authors import Authors
from .recorder import DEVICE, HOST, FlightRecorder
from .transfers import Transfers

if TYPE_CHECKING:
    from ...agent import Agent


class Groups:
    """No group is kept between sweeps. It would keep its store alive after
    destroy_process_group, and the next init_process_group would find the port taken."""

    def __init__(
        self, agent: Agent, patches: Patches, recorder: FlightRecorder, main_thread: int
    ) -> None:
        self._agent = agent
        self._c10d: Any = sys.modules.get("torch.distributed.distributed_c10d")
        self._recorder = recorder
        self._transfers = Transfers(agent, getattr(self._c10d, "ProcessGroup", None), patches)
        self.reset(main_thread)
        patches.wrap(self._c10d, "rendezvous", self._claiming)
        patches.around(
            self._c10d, "_new_process_group_helper", self._note_joining, self._note_joined
        )
        for name in ("_unregister_all_process_groups", "_unregister_process_group"):
            patches.before(self._c10d, name, self._wait_for_sweep)

    def reset(self, main_thread: int) -> None:
        self._counts: dict[str, int] = {}
        self._completed = 0
        self._joining: dict[int, dict[str, Any]] = {}
        self._authors = Authors(self._recorder, main_thread)
        self._transfers.reset(main_thread)

    def _wait_for_sweep(self) -> None:
        with self._agent.between_sweeps():
            pass

    def _claiming(self, original: Function) -> Function:
        """A rank can wait at the store for ever, so it must say who it is before that."""

        def rendezvous(*args: Any, **kwargs: Any) -> Any:
            with suppress(Exception):
                self._agent.start()
                if args[1] >= 0:
                    self._agent.claim(args[1], args[2])
            return original(*args, **kwargs)

        return rendezvous

    def _note_joining(self, size: int, rank: int, members: Any, *args: Any, **kwargs: Any) -> None:
        name = str(kwargs["group_name"] if "group_name" in kwargs else args[2])
        if not members:
            self._agent.claim(rank, size)
        self._transfers.forget(name)
        self._joining[get_ident()] = {
            "name": name,
            "members": [int(member) for member in members or range(size)],
            "label": "" if members else "default_pg",
        }

    def _note_joined(self) -> None:
        self._joining.pop(get_ident(), None)
        self._agent.events += 1

    def _live(self) -> list[Any]:
        world = getattr(self._c10d, "_world", None)
        return [group for group in list(world.pg_map) if hasattr(group, "size")] if world else []

    def sample(self, stepping: bool, exact: bool) -> int:
        counts = {}
        on_device = False
        for group in self._live():
            try:
                backends = _backends(group)
                on_device = on_device or any(map(_is_nccl, backends))
                counts[group.group_name] = sum(b._get_sequence_number_for_group() for b in backends)
            except Exception:
                self._agent.note_blind_spot(
                    "Some collectives are no heartbeats: their backend does not count them."
                )
        if counts and self._agent.rank is None:  # The job joined its groups before we came.
            self._agent.claim(self._c10d.get_rank(), self._c10d.get_world_size())
        before, self._counts = self._counts, counts
        moved = {name for name, count in counts.items() if count != before.get(name, 0)}
        if not stepping and (moved or exact):
            moved = self._authors.in_foreground(moved, exact)
        total = sum(max(1, counts.get(name, 0) - before.get(name, 0)) for name in moved)
        return total + (on_device and not total and self._device_moved())

    def _device_moved(self) -> bool:
        """NCCL's counter misses send and recv, and a GPU that works through its queue."""
        if not self._recorder.has(DEVICE):
            return False
        before = self._completed
        status = self._recorder.status(DEVICE).values()
        self._completed = sum(int(group["last_completed_collective"]) for group in status)
        return self._completed != before

    def describe(self, history: bool) -> dict[str, Any]:
        groups = [self._describe_group(group) for group in self._live()]
        needed = {HOST for group in groups if group["on_host"]}
        needed |= {DEVICE for group in groups if group["device_id"] is not None}
        return {
            "groups": groups,
            "joining": {str(thread): group for thread, group in self._joining.copy().items()},
            "transfers": self._transfers.describe(),
            "dumps": [buffer for buffer in sorted(needed) if self._dump(buffer, history)],
        }

    def _describe_group(self, group: Any) -> dict[str, Any]:
        backends = _backends(group)
        return {
            "name": group.group_name,
            "label": getattr(group, "group_desc", ""),
            "members": self._c10d.get_process_group_ranks(group),
            "on_host": not all(map(_is_nccl, backends)),
            "device_id": next((getattr(b, "uid", -1) for b in backends if _is_nccl(b)), None),
            "unused": self._counts.get(group.group_name) == 0,
        }

    def _dump(self, buffer: str, history: bool) -> bool:
        if not self._recorder.has(buffer):
            self._agent.note_blind_spot(
                f"Collectives are judged from stacks alone: this torch has no {buffer}."
            )
            return False
        wanted = self._recorder.has_unfinished(buffer) or (history and buffer == HOST)
        entries = wanted and self._recorder.may_dump_entries(buffer)
        self._agent.write(f".{buffer}", self._recorder.dump(buffer, entries, entries and history))
        return True


def _backends(group: Any) -> list[Any]:
    """A group such as "cpu:gloo" cannot be asked itself, and one backend may serve two devices."""
    found = (group._get_backend(device) for device in group._device_types)
    return list({id(backend): backend for backend in found}.values())


def _is_nccl(backend: Any) -> bool:
    return type(backend).__name__ == "ProcessGroupNCCL" or backend.name() == "nccl"
