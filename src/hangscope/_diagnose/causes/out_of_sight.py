"""Work that goes on where hangscope cannot see it."""

from hangscope._diagnose.job import Job, Node
from hangscope._diagnose.meetings import Meetings
from hangscope._diagnose.wait import Wait

# Commands that only stand in for a process somewhere else.
_PROXIES = frozenset(
    ("srun", "ssh", "pdsh", "docker", "docker-compose", "podman", "nerdctl", "kubectl", "sbatch")
)


def recognise(node: Node, job: Job, meetings: Meetings) -> Wait | None:
    name = node.process.name
    if name in _PROXIES:
        return Wait(
            "blocked",
            "runs its command out of hangscope's sight",
            f"To watch it, put hangscope inside: {name} ... hangscope run -- COMMAND.",
            excuse="out-of-sight",
        )
    if node.thread.frame_with("other-nodes"):
        return Wait(
            "blocked",
            "waits for the job's other nodes",
            "Check that they have started, and run hangscope on each of them.",
            excuse="out-of-sight",
        )
    return None
