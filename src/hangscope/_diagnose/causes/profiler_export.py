"""Stuck while starting, stopping or writing a profile."""

from hangscope._diagnose.job import Node
from hangscope._diagnose.wait import Setting, Wait

ACTIVITIES = {
    "cupti": "inside CUPTI, the GPU's tracing library",
    "kineto": "inside Kineto, the profiler's native library",
    "profiler-start": "starting the profiler",
    "profiler-stop": "stopping the profiler",
    "profiler-export": "exporting the profiler's trace",
    "profiler-summary": "summarising the profiler's events",
    "profiler-callback": "inside the profiler's on_trace_ready callback",
}
_ADVICE = (
    "Write traces to a local disk and move them afterwards, and profile fewer steps at a time."
)
_CUPTI_ADVICE = (
    "Profile the CPU alone to confirm it. Then check that CUPTI matches the driver, that no other "
    "tool traces this GPU, and that every rank starts and stops its profiler at the same step."
)


def activity_of(node: Node) -> str:
    """Python's frames say what was asked of Kineto. CUPTI is below both, and says more."""
    native = {frame.role for frame in node.thread.native_frames}
    frame = node.thread.frame_with(*ACTIVITIES)
    if "cupti" in native:
        return "cupti"
    return frame.role if frame else "kineto" if "kineto" in native else ""


def locate(node: Node, wait: Wait) -> Setting | None:
    activity = activity_of(node)
    # A callback that waits on storage is writing the profile. Any other wait is the user's own.
    if not activity or (activity == "profiler-callback" and wait.kind != "io"):
        return None
    return Setting("profiler-export", "", _CUPTI_ADVICE if activity == "cupti" else _ADVICE)
