"""Operations in a GPU's queue. A rank that has one unfinished waits, wherever its CPU is."""

from hangscope._diagnose.job import Job, Node
from hangscope._diagnose.meetings import Meetings
from hangscope._diagnose.wait import Wait
from hangscope._model.evidence import Operation
from hangscope._model.names import show_processes

# In these one rank can finish before another has begun.
_ONE_SIDED = ("", "broadcast", "reduce", "gather", "scatter", "all_to_all")
_SYNCHRONIZING = ("item", "synchronize", "cpu", "tolist", "wait")
_SHORT_TIMEOUT_S = 30.0


def recognise(node: Node, job: Job, meetings: Meetings) -> Wait | None:
    if node is not node.main or node.process.role != "rank":
        return None
    ledger = meetings.ledger(node)
    queue = [ledger.head] if ledger.head else [op for op in ledger.unfinished if op.on_device]
    # A receive may be posted long ahead, and then says nothing of a thread that waits elsewhere.
    has_collective = any(operation.position for operation in ledger.unfinished)
    if not queue or (node.primitive and not has_collective):
        return None
    waited_at = [meetings.of_operation(node, operation) for operation in queue]
    # Its CPU spins while it waits. Only coming out of that is work.
    idle_s = max(node.idle_s, node.thread.still_s)
    for operation, meeting in zip(queue, waited_at, strict=True):
        held_up = operation.name in _ONE_SIDED and (meeting.needs or meeting.unseen)
        if meeting.finished_by and not held_up and not meeting.is_mismatch:
            peers = show_processes(peer.process for peer in meeting.finished_by)
            return Wait(
                "device",
                f"has not finished {meeting.what}, though {peers} did",
                "Check that rank's GPU: look for Xid errors in dmesg, and for a kernel that never "
                "ends. If the hardware is at fault, take the node out of the job.",
                idle_s=idle_s,
            )
    pinned = node.calls(*_SYNCHRONIZING) if has_collective else node.calls("wait")
    pinned = pinned or node.thread.frame_with("collective") is not None
    return Wait(
        "blocked",
        f"waits in {waited_at[0].what}",
        meetings=waited_at,
        helpers=() if pinned else job.threads_below(node),
        certain=(pinned or not node.thread.frames) and not any(map(has_short_timeout, queue)),
        idle_s=idle_s,
    )


def has_short_timeout(operation: Operation) -> bool:
    """The job may be counting on such a wait to expire."""
    return operation.timeout_s is not None and operation.timeout_s <= _SHORT_TIMEOUT_S
