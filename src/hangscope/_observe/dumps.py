"""A folder of flight-recorder dumps, one file a rank, as Evidence."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from msgspec.structs import replace

from hangscope._model.errors import HangscopeError, UnreadableError
from hangscope._model.evidence import Evidence, Process
from hangscope._model.words import listing, printable, show_ranks
from hangscope._observe.frames import Frames
from hangscope._observe.recorder import (
    LARGEST_DUMP_BYTES,
    Dump,
    GroupTable,
    Recording,
    kept_history,
    parse_dump,
)

LARGEST_WORLD = 1 << 20

_RANK = re.compile(r"rank[_-]?([0-9]{1,7})(?![0-9])", re.IGNORECASE)
_LAST_NUMBER = re.compile(r"(?<![0-9])([0-9]{1,7})[^0-9]*$")


@dataclass
class _Files:
    dumps: dict[int, Dump] = field(default_factory=dict)
    paths: dict[int, Path] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)


def read_dumps(paths: Iterable[Path]) -> Evidence:
    files = _read_files(paths)
    if not files.dumps:
        reasons = f" {' '.join(files.skipped[:3])}" if files.skipped else ""
        raise HangscopeError(f"Found no saved run and no flight-recorder dump.{reasons}")
    table = GroupTable()
    processes = _processes(files.dumps, table)
    missing = {rank for group in table.groups for rank in group.members} - files.dumps.keys()
    blind_spots = [*files.skipped, "Dumps do not show what a rank does outside its collectives."]
    if missing:
        blind_spots.insert(0, f"There is no dump of {show_ranks(missing)}.")
    return Evidence(
        source="dumps",
        processes=tuple(_unretire_mismatches(processes)),
        groups=tuple(table.groups),
        blind_spots=tuple(blind_spots),
    )


def read_limited(path: Path, limit_bytes: int) -> bytes:
    try:
        if not path.is_file():
            raise UnreadableError("it is not a regular file")
        if path.stat().st_size > limit_bytes:
            raise UnreadableError(f"it is larger than {limit_bytes >> 20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise UnreadableError(str(error.strerror).lower()) from None


def _read_files(paths: Iterable[Path]) -> _Files:
    files = _Files()
    for path in paths:
        try:
            dump = parse_dump(read_limited(path, LARGEST_DUMP_BYTES))
            rank = _rank_of(path)
        except UnreadableError as error:
            files.skipped.append(printable(f"Skipped {path.name}: {error}."))
            continue
        if rank in files.dumps and files.dumps[rank] != dump:
            names = listing([str(files.paths[rank]), str(path)])
            raise HangscopeError(
                f"{names} are different dumps of rank {rank}. Name the files of one job only."
            )
        files.dumps[rank], files.paths[rank] = dump, path
    return files


def _rank_of(path: Path) -> int:
    """A dump does not say whose it is. torch puts the rank at the end of the file's name."""
    name = re.sub(r"\.[a-z][a-z0-9]*$", "", path.name) if path.suffix[1:].isalpha() else path.name
    match = _RANK.search(name) or _LAST_NUMBER.search(name)
    # After a prefix such as "rank0_trace_", what torch has appended still counts.
    match = re.search(r"_([0-9]{1,7})$", name) or match
    if match is None or int(match[1]) >= LARGEST_WORLD:
        raise UnreadableError("its name does not end in its rank, as in trace_3")
    return int(match[1])


@lru_cache(maxsize=4096)
def _parse_members(text: str) -> tuple[int, ...]:
    members = tuple(map(int, re.findall(r"[0-9]{1,7}", text[: 9 * LARGEST_WORLD])))
    return members if max(members, default=0) < LARGEST_WORLD else ()


def _configured_members(ranks: object) -> tuple[int, ...]:
    if isinstance(ranks, list) and all(type(r) is int and 0 <= r < LARGEST_WORLD for r in ranks):
        return tuple(ranks)
    return _parse_members(ranks) if isinstance(ranks, str) else ()


def _processes(dumps: dict[int, Dump], table: GroupTable) -> list[Process]:
    # gloo files a wrong configuration under the name ''. Its groups are known only by their use.
    users: dict[str, set[int]] = {}
    labels: dict[str, str] = {}
    for rank, dump in dumps.items():
        for entry in dump.entries or ():
            users.setdefault(entry.process_group[0], set()).add(rank)
            labels[entry.process_group[0]] = entry.process_group[-1]
    guessed: dict[str, int] = {}
    frames = Frames()
    processes = []
    for rank, dump in sorted(dumps.items()):
        groups = {
            name: table.add(name, config.desc, members)
            for name, config in dump.pg_config.items()
            if name and rank in (members := _configured_members(config.ranks))
        }
        names = _status_names(dump, list(groups))
        for name in {entry.process_group[0] for entry in dump.entries or ()} - groups.keys():
            if name not in guessed:
                members_seen = (
                    range(max(dumps) + 1) if labels[name] == "default_pg" else users[name]
                )
                guessed[name] = table.add(name, labels[name], tuple(sorted(members_seen)))
            groups[name] = guessed[name]
        recording = Recording(dump, table, groups, names)
        operations = recording.operations(frames.site, {}, kept_history(len(dumps)))
        processes.append(
            Process(
                role="rank",
                rank=rank,
                operations=tuple(operations),
                positions=tuple(recording.positions(operations)),
            )
        )
    return processes


def _status_names(dump: Dump, names: list[str]) -> dict[str, str]:
    """`pg_status` goes by a local id and `pg_config` by name. Both count up as groups are made."""
    keys = list(dump.pg_status)
    if len(keys) != len(names) or not all(re.fullmatch("[0-9]{1,9}", t) for t in keys + names):
        return {}
    paired = dict(zip(sorted(keys, key=int), sorted(names, key=int), strict=True))
    agrees = all(paired.get(str(e.pg_id)) == e.process_group[0] for e in dump.entries or ())
    return paired if agrees else {}


def _unretire_mismatches(processes: list[Process]) -> list[Process]:
    """gloo also retires an operation that timed out. Ranks whose last operations stand at one
    position and differ did not finish them."""
    last_names: dict[tuple[int, int], set[str]] = {}
    for process in processes:
        for last in (process.operations or ())[-1:]:
            last_names.setdefault((last.group, last.position), set()).add(last.name)
    found = []
    for process in processes:
        *earlier, last_one = process.operations or (None,)
        if (
            last_one
            and last_one.position
            and len(last_names[last_one.group, last_one.position]) > 1
        ):
            process = replace(process, operations=(*earlier, replace(last_one, finished=False)))
        found.append(process)
    return found
