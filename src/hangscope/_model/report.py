"""What hangscope concluded. This is the format of report.json: fields may only be added."""

from typing import Literal

from msgspec import Struct

SCHEMA = 1

Outcome = Literal["finished", "failed", "hang", "deadline", "interrupted", "running"]
Certainty = Literal["proved", "likely", "undecided"]

# When several fit, the first wins.
KINDS = (
    "node-lost",
    "rank-exited",
    "stopped",
    "exit",
    "profiler-export",
    "dataloader",
    "rendezvous",
    "gil",
    "lock",
    "child-process",
    "device",
    "network",
    "collective-mismatch",
    "wait-cycle",
    "stdin",
    "io",
    "spin",
    "blocked",
)


class Culprit(Struct, frozen=True, kw_only=True):
    rank: int | None = None
    host: str | None = None
    pid: int | None = None
    file: str | None = None
    line: int | None = None
    function: str | None = None


class Finding(Struct, frozen=True, kw_only=True):
    kind: str
    certainty: Certainty
    summary: str
    advice: str
    profiler_involved: bool = False
    culprits: tuple[Culprit, ...] = ()
    waiting: tuple[int, ...] = ()


class Report(Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    outcome: Outcome
    # None while the job goes on.
    exit_status: int | None = None
    stall_s: float | None = None
    blind_spots: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
