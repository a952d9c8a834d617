"""Native code that keeps the GIL, so that no other thread of the process can run Python."""

from hangscope._diagnose.job import Job, Node, least
from hangscope._diagnose.meetings import Meetings
from hangscope._diagnose.wait import Wait

_HELD_FOR_S = 1.5
_ADVICE = (
    "Release the GIL around that call: ctypes.CDLL instead of PyDLL, gil_scoped_release in "
    "pybind11, nogil in Cython."
)


def recognise(node: Node, job: Job, meetings: Meetings) -> Wait | None:
    holder = _holder(node)
    if holder is None:
        return None
    if holder is not node:
        return Wait("gil", f"waits for the GIL, which {holder.name} holds", _ADVICE, on=[holder])
    if node.thread.frame_with("collective", "transfer", "rendezvous"):
        return None  # It waits for other ranks, and happens to hold the GIL meanwhile.
    if node.thread.state == "D":
        return None  # The kernel holds it, and releasing the GIL would not end that.
    busy = job.is_recent(node.idle_s)
    return Wait(
        "gil",
        f"{'computes' if busy else 'is blocked'} in native code that holds the GIL",
        _ADVICE,
        helpers=job.bystanders(node),
        idle_s=least(node.idle_s, node.process.native_idle_s, node.process.network_idle_s),
    )


def _holder(node: Node) -> Node | None:
    process, heartbeat = node.process, node.process.heartbeat
    # The probe's thread is the witness: it runs four times a second unless the GIL is kept.
    starved = heartbeat is not None and not heartbeat.exiting and heartbeat.silent_s >= _HELD_FOR_S
    holder = next((other for other in node.threads if other.thread.holds_gil), None)
    if holder:
        return holder if starved or holder.thread.asleep_s >= _HELD_FOR_S else None
    if starved and process.stack_unavailable and node.thread.state != "D":
        return node.main  # Without ptrace, which thread it is cannot be seen.
    return None
