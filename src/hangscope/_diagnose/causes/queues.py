"""A queue, an event, a condition or a future that nobody serves."""

from hangscope._diagnose.job import Job, Node, least
from hangscope._diagnose.meetings import Meetings
from hangscope._diagnose.wait import Wait
from hangscope._model.words import sentence

# For each kind of wait: what it is called, and the calls by which another thread ends it.
_WAITS = {
    "queue-get": ("waits for an item from an empty queue", {"put", "put_nowait"}),
    "queue-put": ("waits for a queue to be emptied", {"get", "get_nowait", "task_done"}),
    "condition": ("waits for an event or a condition", {"set", "notify", "notify_all", "release"}),
    "future": ("waits for the result of a task", {"set_result", "set_exception"}),
    "join": ("waits for a thread to end", set()),
}
_ADVICE = (
    "If a thread was to end this wait, look for its exception in the output. Have it pass errors "
    "on to the waiting thread, and give the wait a timeout."
)


def recognise(node: Node, job: Job, meetings: Meetings) -> Wait | None:
    if node.primitive is None or node.primitive.role not in _WAITS:
        return None
    does, waking_calls = _WAITS[node.primitive.role]
    if node.primitive.role == "condition" and node.caller and node.caller.in_while:
        syscall = node.thread.syscall
        if syscall.timed if syscall else node.caller.has_timeout:
            return None  # `while not event.wait(1)` is a poll.
    wakers = [other for other in node.others if could_wake(other, node, waking_calls)]
    at_work = [waker for waker in wakers if not waker.is_servant]
    shared = node.primitive.short_file.startswith("multiprocessing")
    if at_work:
        frame = at_work[0].thread.user_frame
        place = f", is at {frame.place}" if frame else ", runs none of the job's code"
        remark = sentence(f"{at_work[0].name}, which could end that wait{place}")
    else:
        remark = "" if shared else "No live thread is seen that could end that wait."
    # A library's wait, or any future, may be served by threads that run no Python.
    may_be_native = not _by_user(node) or node.primitive.role == "future"
    return Wait(
        "blocked",
        does,
        _ADVICE,
        remark=remark,
        helpers=[*wakers, *(job.bystanders(node) if shared else job.threads_below(node))],
        idle_s=least(node.idle_s, node.process.native_idle_s if may_be_native else None),
    )


def _by_user(node: Node) -> bool:
    return node.caller is not None and node.caller.origin == "user"


def could_wake(other: Node, waiter: Node, waking_calls: set[str]) -> bool:
    """A thread that only logs, however busily, cannot. One whose code we cannot read might."""
    thread = other.thread
    if other is other.main or not thread.user_frame or thread.frame_with("pool-worker"):
        return True
    if not _by_user(waiter) and any(frame.origin == "library" for frame in thread.frames):
        return True
    return "*" in thread.may_call or not waking_calls.isdisjoint(thread.may_call)
