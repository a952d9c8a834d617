"""A loop that makes no progress, whether it polls or computes."""

from hangscope._diagnose.job import Job, Node, least
from hangscope._diagnose.meetings import Meetings
from hangscope._diagnose.wait import Wait

_POLL_ADVICE = "Give the loop a deadline, and see why its condition never comes true."


def recognise(node: Node, job: Job, meetings: Meetings) -> Wait | None:
    caller, syscall = node.caller, node.thread.syscall
    if job.is_recent(node.thread.idle_s):
        return Wait(
            "spin",
            "is computing or moving data",
            "If it is a loop that waits for something, give it a deadline. If the work is real, "
            "raise --busy-timeout, or put it in a hangscope.section.",
            helpers=job.bystanders(node),
        )
    sleeps = syscall.kind == "sleep" if syscall else node.calls("sleep")
    in_loop = caller is not None and caller.in_while
    # Caught awake, in a loop that is asleep nearly all the time.
    awake = node.thread.state == "R" and in_loop
    if not (sleeps or awake or node.primitive_role == "condition"):
        return None
    return Wait(
        "spin" if in_loop else "blocked",
        "polls in a loop" if in_loop else "sleeps",
        _POLL_ADVICE if in_loop else "If it is meant to sleep this long, raise --timeout.",
        # What a poll is waiting for cannot be seen, so any work nearby may be it.
        helpers=[*(node.others if in_loop else ()), *job.bystanders(node)],
        idle_s=least(
            node.idle_s,
            node.process.network_idle_s,
            node.process.native_idle_s if in_loop else None,
        ),
    )
