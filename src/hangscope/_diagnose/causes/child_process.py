"""A child process that its parent waits for, directly or through a pipe or a queue."""

from hangscope._diagnose.job import Job, Node
from hangscope._diagnose.meetings import Meetings
from hangscope._diagnose.wait import Wait
from hangscope._model.words import listing

_ADVICE = "Give the wait for the child a timeout, and see why the child does not end."
_FULL_PIPE = (
    "Read the child's output while it runs: communicate() instead of wait(), and empty a "
    "multiprocessing queue before join()."
)
_POLLING = ("poll", "is_alive", "ready", "done")


def recognise(node: Node, job: Job, meetings: Meetings) -> Wait | None:
    children = _awaited(node, job)
    if not children:
        return None
    full = any(_writes_to(thread, node) for child in children for thread in child.threads)
    return Wait(
        "child-process",
        f"waits for its child, {listing([child.name for child in children])}",
        _FULL_PIPE if full else _ADVICE,
        remark="The pipe between them is full, and nobody reads it." if full else "",
        on=children,
        helpers=job.threads_below(node),
    )


def _awaited(node: Node, job: Job) -> list[Node]:
    syscall, primitive = node.thread.syscall, node.primitive
    children = job.children(node)
    at_work = [child for child in children if not child.is_servant]
    if syscall and syscall.kind == "wait":
        return [c for c in children if c.process.pid == syscall.child] or at_work or children
    pipes = [channel for channel in (syscall.channels if syscall else ()) if channel.kind == "pipe"]
    peers = {pid for pipe in pipes for pid in pipe.peers}
    if piped := [child for child in at_work if child.process.pid in peers]:
        return piped
    if primitive and (
        primitive.role in ("child-wait", "future") or primitive.short_file.startswith("multiproc")
    ):
        return at_work
    if not syscall and node.thread.state == "S" and not node.thread.frames:
        return at_work  # A shell, where ptrace is refused.
    polled = node.caller.loop_calls if node.caller and node.may_be_in("sleep") else ()
    return at_work if any(call.rpartition(".")[2] in _POLLING for call in polled) else []


def _writes_to(writer: Node, reader: Node) -> bool:
    channels = writer.thread.syscall.channels if writer.thread.syscall else ()
    return any(c.kind == "pipe" and c.writing and reader.process.pid in c.peers for c in channels)
