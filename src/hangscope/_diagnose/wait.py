"""The edges of the wait graph."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from hangscope._diagnose.job import Node
from hangscope._model.evidence import Operation

Excuse = Literal["person", "out-of-sight", "failure"]


@dataclass(eq=False)
class Meeting:
    """Something that ranks wait at for other ranks. It is one vertex however many wait there,
    which keeps the graph linear in ranks."""

    kind: Literal["collective", "transfer", "rendezvous", "file-lock", "unknown"]
    what: str
    # The ranks that it waits for; and those of them that are known not to have come.
    needs: Sequence[Node] = ()
    surely_needs: Sequence[Node] = ()
    # Any one of `needs` would do, as for a receive from any rank.
    any_of: bool = False
    # Members of which there is no evidence.
    unseen: Sequence[int] = ()
    # What each rank issued here, by what must be the same on all.
    issued: dict[str, list[tuple[Node, Operation]]] = field(default_factory=dict)
    finished_by: Sequence[Node] = ()
    # A send or receive whose counterpart has been issued.
    matched: bool = False

    @property
    def is_mismatch(self) -> bool:
        return len(self.issued) > 1


@dataclass(frozen=True)
class Wait:
    """What one thread is doing, as one cause sees it."""

    kind: str
    # Completes "Rank 1 ...", and is followed by the thread's place in the source.
    does: str
    advice: str = ""
    # A further sentence for the summary.
    remark: str = ""
    # The threads that it waits for. The cause is looked for there.
    on: Sequence[Node] = ()
    # Threads that it may be waiting for. They are never blamed, but their work keeps it alive.
    helpers: Sequence[Node] = ()
    # It waits at one of these for other ranks.
    meetings: Sequence[Meeting] = ()
    # It cannot go on until `on` or `meetings` let it, and has no short timeout.
    certain: bool = False
    # Replaces the thread's own idle time.
    idle_s: float | None = None
    # A reason not to end the job, however long this takes.
    excuse: Excuse | None = None


@dataclass(frozen=True)
class Setting:
    """Where a thread is, whatever it waits for there. It can give the stall its kind."""

    kind: str
    # Completes "Rank 1 ...".
    does: str
    advice: str
