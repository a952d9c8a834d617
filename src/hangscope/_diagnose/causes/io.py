"""A file, a pipe or a socket that does not deliver."""

from hangscope._diagnose.causes.queues import could_wake
from hangscope._diagnose.job import Job, Node, least
from hangscope._diagnose.meetings import Meetings
from hangscope._diagnose.wait import Wait
from hangscope._model.evidence import Channel

_SENDING = {"send", "sendall", "sendto", "sendmsg", "send_bytes", "call_soon_threadsafe"}
_CALLS = ("open", "read", "readline", "write", "flush", "fsync", "recv", "recv_into", "sendall")
_ADVICE = {
    "socket": "Set a timeout on the socket, and check the service at its other end.",
    "pipe": "See that something reads and writes the other end, and that unused ends are closed.",
    "file": "Check the storage behind that path, and whether it is a FIFO that nobody opens.",
}


def recognise(node: Node, job: Job, meetings: Meetings) -> Wait | None:
    thread, syscall = node.thread, node.thread.syscall
    in_kernel = thread.state == "D"
    by_source = node.primitive_role == "socket" or node.calls(*_CALLS, "accept", "connect")
    if not (in_kernel or (node.may_be_in("transfer", "poll", "open") and (syscall or by_source))):
        return None
    channels = syscall.channels if syscall else ()
    channel = next((c for c in channels if c.name and c.kind != "other"), None)
    channel = channel or next(iter(channels), None)
    peers = job.on_host_of(node, (pid for each in channels for pid in each.peers))
    helpers = [thread for peer in peers if peer is not node.main for thread in peer.threads]
    helpers += [other for other in node.others if _serves(other, node, channel)]
    # A call that has no timeout returns only when data has moved. So does an unseen one, for all
    # that we know. A poll also returns when it expires.
    returns_with_data = in_kernel or not syscall or syscall.kind == "transfer"
    does = _does(channel, opening=bool(syscall and syscall.kind == "open"))
    return Wait(
        "io",
        f"{does}, uninterruptibly (state D)" if in_kernel else does,
        _ADVICE.get(channel.kind if channel else _guess_kind(node), _ADVICE["file"]),
        helpers=[*helpers, *job.bystanders(node)],
        idle_s=least(
            node.idle_s,
            thread.asleep_s if returns_with_data else None,
            node.process.network_idle_s,
            None if syscall and syscall.kind != "poll" else node.process.native_idle_s,
        ),
    )


def _guess_kind(node: Node) -> str:
    on_socket = node.calls("recv", "recv_into", "sendall", "accept", "connect")
    return "socket" if on_socket or node.primitive_role == "socket" else "file"


def _serves(other: Node, waiter: Node, channel: Channel | None) -> bool:
    is_own_pipe = (
        channel is not None and channel.kind == "pipe" and waiter.process.pid in channel.peers
    )
    return is_own_pipe or could_wake(other, waiter, _SENDING)


def _does(channel: Channel | None, opening: bool) -> str:
    if channel is None or channel.kind == "other":
        return "waits on a file, a pipe or a socket"
    if opening:
        return f"waits to open {channel.name or 'a file'}"
    verb = "waits to write to" if channel.writing else "waits to read from"
    if channel.kind == "socket":
        return f"{verb} {f'the socket to {channel.name}' if channel.name else 'a socket'}"
    return f"{verb} {channel.name or 'a pipe'}"
