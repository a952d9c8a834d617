"""The profiler traces that the probes have finished, by their names in the run's folder."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from hangscope._probe.windows import KEPT_WINDOWS, TRACE_SUFFIX


def collect_traces(workspace: Path) -> dict[str, Path]:
    """Each rank's last trace has a folder of its own, as trace analysers want it."""
    by_owner: dict[str, list[tuple[float, Path]]] = {}
    # The job may go on, and roll its windows away while we copy them. A link holds them.
    held = workspace / "held"
    shutil.rmtree(held, ignore_errors=True)
    with suppress(OSError):
        held.mkdir()
    for path in workspace.glob(f"*{TRACE_SUFFIX}"):
        owner = path.name.split(".")[1]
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
