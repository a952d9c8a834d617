"""A DataLoader's worker that does not deliver."""

from hangscope._diagnose.job import Job, Node
from hangscope._diagnose.meetings import Meetings
from hangscope._diagnose.wait import Setting, Wait

_ADVICE = (
    "Run with num_workers=0 to see the fault in the main process. If it only shows with workers, "
    "try multiprocessing_context='spawn', and open files and connections inside the worker."
)


def recognise(node: Node, job: Job, meetings: Meetings) -> Wait | None:
    if not node.thread.frame_with("loader-wait"):
        return None
    children = job.children(node)
    workers = [child for child in children if child.thread.frame_with("loader-worker")]
    # The rest have delivered, and wait for the next indices.
    at_work = [w for w in workers if w.primitive_role != "queue-get" or _in_dataset(w)]
    at_work += [w for w in workers if w.process.state != "alive" and w not in at_work]
    return Wait(
        "dataloader",
        "waits for a batch from its DataLoader",
        "" if any(worker.thread.frames for worker in at_work) else _ADVICE,
        on=at_work or [child for child in children if not child.thread.frames],
        helpers=[
            *job.threads_below(node),
            *(n for n in node.others if n.thread.frame_with("servant")),
        ],
    )


def _in_dataset(worker: Node) -> bool:
    return worker.caller is not None and worker.caller.role != "loader-worker"


def locate(node: Node, wait: Wait) -> Setting | None:
    if node.thread.frame_with("loader-worker"):
        return Setting("dataloader", "", "" if wait.kind == "lock" else _ADVICE)
    return None
