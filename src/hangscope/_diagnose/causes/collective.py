"""A thread that is blocked in a collective, a send or a receive on the CPU."""

from hangscope._diagnose.causes.device import has_short_timeout
from hangscope._diagnose.job import Job, Node, least
from hangscope._diagnose.meetings import Meetings
from hangscope._diagnose.wait import Meeting, Wait
from hangscope._model.evidence import Operation

_WAITING_CALLS = ("wait", "wait_all", "wait_tensor")
_POLLING_CALLS = ("is_completed", "done")


def recognise(node: Node, job: Job, meetings: Meetings) -> Wait | None:
    if node.process.role != "rank":
        return None
    top = node.top
    role = top.role if top else ""
    in_call = role in ("collective", "transfer")
    in_wait = in_call or role in ("backward", "may-wait") or node.calls(*_WAITING_CALLS)
    blocked = node.may_be_in("futex") and (node.thread.state != "R" or in_call)
    polls = top is not None and any(c.rpartition(".")[2] in _POLLING_CALLS for c in top.loop_calls)
    # Dumps have no stacks, and ranks with a dead probe no operations: either one has to do.
    if not ((blocked and (in_wait or not top or node.thread.syscall)) or polls or in_call):
        return None
    operations = _operations(node, meetings, in_call) if role != "transfer" else []
    waited_at = [meetings.of_operation(node.main, operation) for operation in operations]
    if role != "collective":
        waited_at += _transfers(node, meetings, in_call)
    # Data that is moving is work, though every rank is blocked meanwhile.
    flowing_s = least(node.process.peer_idle_s, node.process.native_idle_s)
    if job.hosts > 1:  # A connection to a rank on another node looks like any other.
        flowing_s = least(flowing_s, node.process.network_idle_s)
    if waited_at:
        timed = (top and top.has_timeout) or any(map(has_short_timeout, operations))
        underway = any(not meeting.needs for meeting in waited_at)
        own_idle_s = job.evidence.stall_s if polls else node.idle_s
        # A receive may be posted long ahead, while the thread waits for something else: for a
        # transfer that is under way, or for autograd's threads.
        may_be_ahead = not (in_call or operations)
        is_doubtful = may_be_ahead and (role == "backward" or job.is_recent(flowing_s))
        return Wait(
            "blocked",
            f"waits in {waited_at[0].what}",
            meetings=waited_at,
            certain=blocked and (in_wait or not top) and not (timed or polls or is_doubtful),
            idle_s=least(own_idle_s, flowing_s if underway or may_be_ahead else None),
        )
    if in_call or (blocked and in_wait and (role or node.process.operations is None)):
        assert top is not None
        return Wait(
            "blocked",
            f"waits in {top.function if in_call else 'a collective'}",
            meetings=[meetings.unknown(node.process.world)],
            # In backward it may also be waiting for autograd's threads.
            helpers=() if in_call else node.others,
            idle_s=least(node.idle_s, flowing_s),
        )
    return None


def _operations(node: Node, meetings: Meetings, in_call: bool) -> list[Operation]:
    """The operations of which the thread may be waiting for one: each group's oldest."""
    tids = {other.thread.tid for other in node.others}
    unfinished = meetings.ledger(node.main).unfinished
    # One from a thread that has no Python stack, as autograd's, is on the main thread's behalf.
    own = [
        operation
        for operation in unfinished
        if not operation.on_device
        and (operation.tid == node.thread.tid or (node is node.main and operation.tid not in tids))
    ]
    groups = {own[-1].group} if in_call and own else {operation.group for operation in own}
    oldest = {op.group: op for op in reversed(own) if op.group in groups}
    return list(oldest.values())[::-1]


def _transfers(node: Node, meetings: Meetings, in_call: bool) -> list[Meeting]:
    own = [t for t in node.process.transfers or () if t.tid == node.thread.tid]
    own.sort(key=lambda transfer: transfer.order)
    found = (meetings.of_transfer(node.main, t) for t in (own[-1:] if in_call else own))
    return [meeting for meeting in found if meeting]
