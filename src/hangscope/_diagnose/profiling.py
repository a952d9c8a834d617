"""Whether a profiler has a part in a finding, and in what words to say so."""

from collections.abc import Sequence

from hangscope._diagnose.blame import they
from hangscope._diagnose.causes.profiler_export import ACTIVITIES
from hangscope._diagnose.job import Job, Node
from hangscope._model.words import sentence


def profiler_part(job: Job, suspects: Sequence[tuple[Node, Node]], culprits: Sequence[Node]) -> str:
    """A sentence, or "" if no profiler is involved. `suspects` are the threads whose place
    matters, each with its unit."""
    inside: dict[str, list[Node]] = {}
    for unit, node in suspects:
        if frame := node.thread.frame_with(*ACTIVITIES):
            inside.setdefault(ACTIVITIES[frame.role], []).append(unit)
    clauses = [they(list(dict.fromkeys(units)), f"is {what}") for what, units in inside.items()]
    world = job.world(culprits[0].process.world) if culprits else []
    known = [unit for unit in world if unit.process.heartbeat and unit.process.state != "exited"]
    having = [unit for unit in known if unit.process.profiler]
    recording = [unit for unit in having if _phase(unit) != "stopped"]
    if clauses and 0 < len(having) < len(known):
        clauses.append(f"only {they(having, 'runs a profiler')}")
    elif _divides(recording, known, culprits):
        clauses.append(f"only {they(recording, 'is being profiled')}, which may be what differs")
    return sentence(", and ".join(clauses)) if clauses else ""


def _phase(unit: Node) -> str:
    return unit.process.profiler.phase if unit.process.profiler else ""


def _divides(some: Sequence[Node], everyone: Sequence[Node], culprits: Sequence[Node]) -> bool:
    """Whether `some` are just the culprits, or just the others; or all are culprits, and differ."""
    chosen, blamed = set(some), set(culprits)
    differ = 0 < len(chosen) < len(everyone)
    return differ and (blamed in (chosen, set(everyone) - chosen) or blamed >= set(everyone))
