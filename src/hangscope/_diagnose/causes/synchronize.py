"""A rank that waits for the results of queued work, where no record says what has finished."""

from hangscope._diagnose.job import Job, Node, least
from hangscope._diagnose.meetings import Meetings
from hangscope._diagnose.wait import Wait

_FETCHING = ("numpy", "asnumpy", "item", "tolist", "synchronize")


def recognise(node: Node, job: Job, meetings: Meetings) -> Wait | None:
    """It waits if it has issued something that another rank has not. Otherwise its spin is taken
    for work: the result may simply take long."""
    if node is not node.main or node.process.role != "rank" or node.top is None:
        return None
    spins = node.top.role == "synchronize" or node.calls(*_FETCHING)
    spins = spins or (node.thread.state == "R" and node.top.role == "collective")
    if not (spins or node.top.role == "compiled-call"):
        return None
    logged = [op for op in node.process.operations or () if op.is_logged and op.position]
    # A collective says more than a step that stands in for one, in a group of the same name.
    logged.sort(key=lambda operation: job.groups[operation.group].name == operation.name)
    issued = [meetings.of_operation(node, operation) for operation in logged]
    held_up = [m for m in issued if m.is_mismatch] or [m for m in issued if m.needs]
    if not held_up:
        return None
    # Its runtime's threads sleep while it waits. Inside a compiled call, it may be compiling.
    own_idle_s = max(node.idle_s, node.thread.still_s) if spins else node.idle_s
    return Wait(
        "blocked",
        f"waits for {held_up[0].what}",
        meetings=held_up[:1],
        idle_s=least(own_idle_s, node.process.native_idle_s),
    )
