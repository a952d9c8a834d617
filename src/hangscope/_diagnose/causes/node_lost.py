"""A rank whose node no longer answers."""

from hangscope._diagnose.job import Job, Node
from hangscope._diagnose.meetings import Meetings
from hangscope._diagnose.wait import Wait


def recognise(node: Node, job: Job, meetings: Meetings) -> Wait | None:
    if node.process.state != "lost":
        return None
    return Wait(
        "node-lost",
        f"is on {node.process.host}, which has fallen silent",
        "Look at that node: it has crashed or frozen, or the network to it is down.",
    )
