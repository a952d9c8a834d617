"""A script that has ended, in an interpreter that cannot."""

from hangscope._diagnose.job import Node
from hangscope._diagnose.wait import Setting, Wait


def locate(node: Node, wait: Wait) -> Setting | None:
    heartbeat = node.process.heartbeat
    if node is not node.main or node.process.role not in ("rank", "top"):
        return None
    # An atexit handler is called from no Python frame, where a script starts with a <module>.
    in_handler = not node.process.forked and any(
        frame.origin != "python" and frame.function != "<module>"
        for frame in node.thread.frames[-1:]
    )
    if not (node.thread.frame_with("exit") or in_handler or (heartbeat and heartbeat.exiting)):
        return None
    if wait.kind == "blocked" and wait.on:
        advice = "Tell that thread to stop before the script ends, or start it with daemon=True."
    else:
        advice = "Finish or cancel that before the script ends, not in an exit handler."
    return Setting("exit", "has finished its script and cannot exit", advice)
