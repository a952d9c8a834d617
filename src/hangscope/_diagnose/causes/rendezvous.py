"""Waiting for the other ranks to join a process group."""

from hangscope._diagnose.job import Job, Node
from hangscope._diagnose.meetings import Meetings
from hangscope._diagnose.wait import Wait


def recognise(node: Node, job: Job, meetings: Meetings) -> Wait | None:
    frame = node.thread.frame_with("rendezvous")
    if frame is None or node.process.role != "rank":
        return None
    meeting = meetings.rendezvous(node.process.world, node.thread.joins_group)
    user_frame = node.thread.user_frame
    return Wait(
        "blocked",
        f"waits in {meeting.what if node.thread.joins_group is not None else frame.function}",
        meetings=[meeting],
        certain=not (user_frame and user_frame.has_timeout) and not job.is_recent(node.idle_s),
    )
