"""The profiler traces that the probes have finished, by their names in the run's folder."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from hangscope._observe.probes import Probes
from hangscope._probe.windows import KEPT_WINDOWS, TRACE_SUFFIX


def collect_traces(probes: Probes) -> dict[str, Path]:
    """Each rank's last trace has a folder of its own, as trace analysers want it."""
    statuses = probes.departed | probes.live
    by_owner: dict[str, list[tuple[float, Path]]] = {}
    # The job may go on, and roll its windows away while we copy them. A link holds them.
    held = probes.folder / "held"
    shutil.rmtree(held, ignore_errors=True)
    with suppress(OSError):
        held.mkdir()
    for path in probes.folder.glob(f"*{TRACE_SUFFIX}"):
        pid = int(path.name.partition(".")[0])
        rank = statuses[pid].rank if pid in statuses else None
        owner = f"process{pid}" if rank is None else f"rank{rank}"
        with suppress(OSError):
            os.link(path, held / path.name)
        kept = held / path.name if (held / path.name).exists() else path
        with suppress(OSError):
            by_owner.setdefault(owner, []).append((kept.stat().st_mtime, kept))
    traces = {}
    for owner, found in by_owner.items():
        for age, (_, path) in enumerate(sorted(found, reverse=True)[:KEPT_WINDOWS]):
            traces[f"older/{owner}.{age}.json" if age else f"ranks/{owner}.json"] = path
    return traces
