"""A prompt or a forgotten breakpoint. At a real terminal, a person may be about to answer."""

from hangscope._diagnose.job import Job, Node, least
from hangscope._diagnose.meetings import Meetings
from hangscope._diagnose.wait import Wait


def recognise(node: Node, job: Job, meetings: Meetings) -> Wait | None:
    thread = node.thread
    if thread.frame_with("remote-debugger"):
        return Wait("blocked", "waits for a debugger", "Let the debugger go on.", excuse="person")
    channels = thread.syscall.channels if thread.syscall else ()
    read = [c for c in channels if not c.writing and (c.is_stdin or c.kind == "terminal")]
    in_debugger = thread.frame_with("debugger") is not None
    # Without ptrace, and in a notebook, only the source tells.
    by_source = not channels and node.may_be_in("transfer", "poll") and _reads_input(node)
    if not (read or by_source or in_debugger):
        return None
    at_terminal = (
        any(c.kind == "terminal" for c in read) if read else node.process.stdin_is_terminal
    )
    writers = job.on_host_of(node, (pid for channel in read for pid in channel.peers))
    if in_debugger:
        does, advice = "sits at a debugger's prompt", "Remove the breakpoint."
    else:
        does = "waits for input from the terminal" if at_terminal else "waits for input on stdin"
        advice = "Answer the prompt with an option instead, or run the job with </dev/null."
    return Wait(
        "stdin",
        does,
        advice,
        helpers=[
            thread for writer in writers if writer is not node.main for thread in writer.threads
        ],
        idle_s=least(node.idle_s, None if by_source else thread.asleep_s),
        excuse="person" if at_terminal else None,
    )


def _reads_input(node: Node) -> bool:
    calls = node.top.calls if node.top else ()
    return node.thread.frame_with("prompt") is not None or any(
        call == "input" or call.startswith("sys.stdin.") for call in calls
    )
