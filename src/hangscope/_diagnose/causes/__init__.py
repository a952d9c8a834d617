"""One module for each cause of a hang: how to recognise it, what to say, what to advise.

A module has `recognise(node, job, meetings)`, which gives the thread's Wait or None; or
`locate(node, wait)`, which gives a Setting or None; or both. To add a cause, list it here.
"""

from hangscope._diagnose.causes import (
    blocked,
    child_process,
    collective,
    dataloader,
    device,
    file_lock,
    gil,
    gone,
    interpreter_exit,
    io,
    lock,
    node_lost,
    out_of_sight,
    profiler_export,
    queues,
    rendezvous,
    spin,
    stdin,
    stopped,
    synchronize,
    thread_join,
)
from hangscope._diagnose.job import Job, Node
from hangscope._diagnose.meetings import Meetings
from hangscope._diagnose.wait import Setting, Wait

# The first that recognises a thread has it. A cause comes before those that its symptoms would
# also fit: a DataLoader's wait is a queue's, and a queue's is a pipe's.
_WAITS = (
    node_lost.recognise,
    gone.recognise,
    stopped.recognise,
    stdin.recognise,
    gil.recognise,
    out_of_sight.recognise,
    device.recognise,
    synchronize.recognise,
    rendezvous.recognise,
    dataloader.recognise,
    file_lock.recognise,
    lock.recognise,
    thread_join.recognise,
    child_process.recognise,
    queues.recognise,
    collective.recognise,
    io.recognise,
    spin.recognise,
)
_SETTINGS = (interpreter_exit.locate, profiler_export.locate, dataloader.locate)


def wait_of(node: Node, job: Job, meetings: Meetings) -> Wait:
    found = (recognise(node, job, meetings) for recognise in _WAITS)
    return next(filter(None, found), None) or blocked.describe(node, job)


def settings_of(node: Node, wait: Wait) -> list[Setting]:
    return [setting for locate in _SETTINGS if (setting := locate(node, wait))]
