"""Stuck while starting, stopping or writing a profile."""

from hangscope._diagnose.job import Node
from hangscope._diagnose.wait import Setting, Wait

ACTIVITIES = {
    "profiler-start": "starting the profiler",
    "profiler-stop": "stopping the profiler",
    "profiler-export": "exporting the profiler's trace",
    "profiler-summary": "summarising the profiler's events",
    "profiler-callback": "inside the profiler's on_trace_ready callback",
}


def locate(node: Node, wait: Wait) -> Setting | None:
    frame = node.thread.frame_with(*ACTIVITIES)
    # A callback that waits on storage is writing the profile. Any other wait is the user's own.
    if frame is None or (frame.role == "profiler-callback" and wait.kind != "io"):
        return None
    return Setting(
        "profiler-export",
        "",
        "Write traces to a local disk and move them afterwards, and profile fewer steps at a time.",
    )
