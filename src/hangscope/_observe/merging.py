"""The evidence of several nodes as that of one job."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from hangscope._model.evidence import Evidence, Operation, Position, Process, Transfer
from hangscope._observe.recorder import GroupTable

R = TypeVar("R", Operation, Position, Transfer)

_MOST_BLIND_SPOTS = 8


def has_a_rank_twice(parts: Iterable[Evidence]) -> bool:
    each = ({p.rank for p in part.processes if p.role == "rank"} - {None} for part in parts)
    return any(count > 1 for count in Counter(rank for ranks in each for rank in ranks).values())


def merge(parts: Sequence[Evidence], fallback: Evidence) -> Evidence:
    """The first part is this node's. `fallback` has stand-ins for ranks that no part may have."""
    table = GroupTable()
    processes: list[Process] = []
    ranks: set[int | None] = set()
    pids: set[tuple[str | None, int | None]] = set()
    spots = [spot for part in (*parts, fallback) for spot in part.blind_spots]
    for number, part in enumerate(parts):
        ranks |= {process.rank for process in part.processes if process.role == "rank"}
        groups = [table.add(g.name, g.label, g.members, g.world) for g in part.groups]
        own_pids = {(process.host, process.pid) for process in part.processes if process.pid}
        # Containers may have one host name, and pids of their own.
        suffix = f" ({number})" if own_pids & pids else ""
        pids |= own_pids
        processes += (renumbered(process, groups, suffix) for process in part.processes)
    for process in fallback.processes:
        if process.rank not in ranks:
            ranks.add(process.rank)
            processes.append(process)
    return replace(
        parts[0],
        stall_s=min(part.stall_s for part in parts),
        processes=tuple(processes),
        groups=tuple(table.groups),
        blind_spots=_few(list(dict.fromkeys(spots))),
    )


def renumbered(process: Process, groups: list[int], host_suffix: str = "") -> Process:
    """`groups` has the new index of each group."""

    def moved(records: tuple[R, ...] | None) -> tuple[R, ...] | None:
        return records and tuple(
            record
            if groups[record.group] == record.group
            else replace(record, group=groups[record.group])
            for record in records
        )

    threads = (
        thread
        if thread.joins_group is None
        else replace(thread, joins_group=groups[thread.joins_group])
        for thread in process.threads
    )
    return replace(
        process,
        host=f"{process.host}{host_suffix}" if host_suffix else process.host,
        threads=tuple(threads),
        positions=moved(process.positions),
        operations=moved(process.operations),
        transfers=moved(process.transfers),
    )


def _few(spots: list[str]) -> tuple[str, ...]:
    """A thousand nodes tend to have the same one, each of its own ranks."""
    if len(spots) <= _MOST_BLIND_SPOTS:
        return tuple(spots)
    rest = f"{len(spots) - _MOST_BLIND_SPOTS} more such remarks are in the nodes' own reports."
    return (*spots[: _MOST_BLIND_SPOTS - 1], spots[-1], rest)
