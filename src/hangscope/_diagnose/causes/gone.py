"""A rank that has exited while others still need it."""

from hangscope._diagnose.job import Job, Node
from hangscope._diagnose.meetings import Meetings
from hangscope._diagnose.wait import Wait


def recognise(node: Node, job: Job, meetings: Meetings) -> Wait | None:
    if node.process.state != "exited":
        return None
    return Wait(
        "rank-exited",
        "has exited",
        "Keep every rank in the job to its end. Look for an early return or exit on that rank, "
        "and for an error in its output.",
        idle_s=job.evidence.stall_s,
    )
