"""A wait of which nothing more exact is known."""

from hangscope._diagnose.job import Job, Node, least
from hangscope._diagnose.wait import Wait


def describe(node: Node, job: Job) -> Wait:
    if job.evidence.source == "dumps":
        return Wait(
            "blocked",
            "has no unfinished collective, so it is held up outside of them",
            "Dumps do not show where. Run the job under `hangscope run` to get that rank's stack.",
        )
    return Wait(
        "blocked",
        "is blocked in native code" if node.thread.frames else "is blocked",
        "See what that call waits for; report.txt has every thread's stack.",
        helpers=[*node.others, *job.bystanders(node)],
        idle_s=least(node.idle_s, node.process.native_idle_s, node.process.network_idle_s),
    )
