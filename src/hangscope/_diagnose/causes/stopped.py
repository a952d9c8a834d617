"""A process that a signal has stopped, or that a debugger holds."""

from hangscope._diagnose.job import Job, Node
from hangscope._diagnose.meetings import Meetings
from hangscope._diagnose.wait import Wait


def recognise(node: Node, job: Job, meetings: Meetings) -> Wait | None:
    if node.process.state == "traced":
        return Wait("stopped", "is held by a debugger", "Let the debugger go on.", excuse="person")
    if node.process.state == "stopped":
        return Wait(
            "stopped",
            "is stopped by a signal",
            "Find what sends it SIGSTOP, SIGTSTP or SIGTTIN, and have that send SIGCONT as well.",
        )
    return None
