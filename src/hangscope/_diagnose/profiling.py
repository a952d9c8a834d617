"""Whether a profiler has a part in a finding, and what differs between the ranks' profilers."""

from collections.abc import Callable, Iterable, Sequence

from hangscope._diagnose.blame import they, who
from hangscope._diagnose.causes.profiler_export import ACTIVITIES, activity_of
from hangscope._diagnose.job import Job, Node
from hangscope._model.evidence import Profiler
from hangscope._model.words import listing, sentence

_PHASES = {
    "waiting": "has yet to start",
    "warmup": "is warming up",
    "recording": "is recording",
    "stopped": "has stopped",
}


def profiler_part(job: Job, suspects: Sequence[tuple[Node, Node]], culprits: Sequence[Node]) -> str:
    """A few sentences, or "" if no profiler is involved. `suspects` are the threads whose place
    matters, each with its unit."""
    inside: dict[str, list[Node]] = {}
    for unit, node in suspects:
        if role := activity_of(node):
            inside.setdefault(ACTIVITIES[role], []).append(unit)
    clauses = [they(list(dict.fromkeys(units)), f"is {what}") for what, units in inside.items()]
    world = job.world(culprits[0].process.world) if culprits else []
    known = [unit for unit in world if unit.process.heartbeat and unit.process.state != "exited"]
    having = {u: p for u in known if (p := u.process.profiler) and p.phase in _PHASES}
    recording = [unit for unit, own in having.items() if own.phase in ("warmup", "recording")]
    schedules = {profiler.schedule for profiler in having.values()}
    # On one schedule, phases differ only because one rank is a step behind.
    is_shared = len(having) == len(known) and len(schedules) == 1 and all(schedules)
    if clauses and 0 < len(having) < len(known):
        clauses.append(f"only {they(list(having), 'runs a profiler')}")
    elif not is_shared and _divides(recording, known, culprits):
        clauses.append(f"only {they(recording, 'is being profiled')}, which may be what differs")
    if not clauses:
        return ""
    return " ".join([sentence(", and ".join(clauses)), *_differences(having)])


def _differences(having: dict[Node, Profiler]) -> Iterable[str]:
    def sides(describe: Callable[[Profiler], str]) -> dict[str, list[Node]]:
        found: dict[str, list[Node]] = {}
        for unit, profiler in having.items():
            found.setdefault(describe(profiler), []).append(unit)
        return found

    schedules = sides(lambda profiler: profiler.schedule)
    phases = sides(lambda profiler: _PHASES[profiler.phase] + _at_step(profiler))
    if len(schedules) > 1:
        each = [f"{f'({text})' if text else 'none'} on {who(on)}" for text, on in schedules.items()]
        yield f"The schedules differ: {listing(each, most=3)}."
    elif any(schedules):
        yield f"The schedule is {next(iter(schedules))}."
    if len(phases) > 1 or any(schedules):
        each = [f"{phase} on {who(units)}" for phase, units in phases.items()]
        yield f"The profiler {listing(each, most=3)}."


def _at_step(profiler: Profiler) -> str:
    return "" if profiler.step is None else f" (step {profiler.step})"


def _divides(some: Sequence[Node], everyone: Sequence[Node], culprits: Sequence[Node]) -> bool:
    """Whether `some` are just the culprits, or just the others; or all are culprits, and differ."""
    chosen, blamed = set(some), set(culprits)
    differ = 0 < len(chosen) < len(everyone)
    return differ and (blamed in (chosen, set(everyone) - chosen) or blamed >= set(everyone))
