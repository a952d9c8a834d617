"""A lock on a file, held by another process."""

from hangscope._diagnose.job import Job, Node
from hangscope._diagnose.meetings import Meetings
from hangscope._diagnose.wait import Meeting, Wait
from hangscope._model.names import show_processes
from hangscope._model.words import sentence

ADVICE = (
    "Release the file lock before waiting for anything else, above all for other ranks; or give "
    "each rank a file of its own."
)


def recognise(node: Node, job: Job, meetings: Meetings) -> Wait | None:
    syscall = node.thread.syscall
    if syscall and syscall.kind == "file-lock" and syscall.channels:
        name, pids = syscall.channels[0].name, syscall.channels[0].peers
        holders = job.on_host_of(node, pids)
    elif _polls_for_lock(node):
        # The kernel does not know what a poll is after. With one locked file, it is that one.
        holders = [p for p in job.processes if p.process.locked_files and p is not node.main]
        names = {name for holder in holders for name in holder.process.locked_files}
        name, pids, holders = (names.pop(), (), holders) if len(names) == 1 else ("a file", (), [])
    else:
        return None
    what = f"the lock on {name}"
    if not holders:
        holder = (
            f"process {pids[0]}, outside the job, holds it" if pids else "who holds it is not seen"
        )
        return Wait(
            "lock",
            f"waits for {what}",
            "End the process that holds the lock. If none does, delete the stale lock file.",
            remark=sentence(holder),
            helpers=job.bystanders(node),
        )
    does = f"waits for {what}, held by {show_processes(holder.process for holder in holders)}"
    own_unit = job.unit_of(node)
    units = [unit for h in holders if (unit := job.unit_of(h)) and unit is not own_unit]
    helpers = [thread for holder in holders for thread in holder.threads]
    if units:
        meeting = Meeting("file-lock", what, units)
        return Wait("lock", does, ADVICE, meetings=[meeting], helpers=helpers)
    return Wait("lock", does, ADVICE, on=holders, helpers=helpers)


def _polls_for_lock(node: Node) -> bool:
    if node.thread.frame_with("file-lock"):
        return True
    caller = node.caller
    tried = (*caller.calls, *caller.loop_calls) if caller and node.may_be_in("sleep") else ()
    return any(call.rpartition(".")[2] in ("flock", "lockf") for call in tried)
