"""Waiting for another thread to end, or for a task in a thread pool."""

from hangscope._diagnose.job import Job, Node
from hangscope._diagnose.meetings import Meetings
from hangscope._diagnose.wait import Wait
from hangscope._model.words import listing

_POLLING = ("is_alive", "done")


def recognise(node: Node, job: Job, meetings: Meetings) -> Wait | None:
    joined = [other for other in node.others if other.thread.tid == node.thread.joins_thread]
    at_work = [other for other in node.others if not other.is_servant]
    pooled = [other for other in at_work if other.thread.frame_with("pool-worker")]
    polled = node.caller.loop_calls if node.caller and node.may_be_in("sleep") else ()
    if node.primitive_role == "join":
        awaited = joined or at_work
    elif node.top and node.top.role == "exit":
        awaited = [other for other in at_work if not other.thread.daemon]
    elif node.primitive_role == "future":
        awaited = pooled
    else:
        is_poll = any(call.rpartition(".")[2] in _POLLING for call in polled)
        awaited = at_work if is_poll and not job.children(node) else []
    if not awaited:
        return None
    timed = node.thread.syscall is None or node.thread.syscall.timed
    return Wait(
        "blocked",
        f"waits for {listing([other.name for other in awaited])}",
        on=awaited,
        helpers=job.threads_below(node),
        certain=bool(joined) and not timed,
    )
