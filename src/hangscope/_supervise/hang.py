"""What is done with a hang before anything is ended: complete the evidence, and save it."""

from collections.abc import Collection

from hangscope._model.report import Outcome
from hangscope._observe import closer_look
from hangscope._observe.observer import Observer
from hangscope._observe.traces import collect_traces
from hangscope._probe import slot
from hangscope._supervise.look import Look
from hangscope._supervise.reporter import Reporter
from hangscope._supervise.result import Result

_RESCUE_WITHIN_S = 3.0
# Where every rank waits in a collective, the native frames only say so again.
_PLAIN_KINDS = ("collective-mismatch", "wait-cycle", "rank-exited")


def with_native_frames(look: Look) -> Look:
    findings = [finding for finding in look.diagnosis.findings if finding.kind not in _PLAIN_KINDS]
    pids = {culprit.pid for finding in findings for culprit in finding.culprits if culprit.pid}
    return look.deepened(closer_look.add_native_frames(look.evidence, pids)) if pids else look


def save_hang(
    look: Look,
    observer: Observer,
    reporter: Reporter,
    outcome: Outcome,
    exit_status: int | None,
    is_doomed: bool,
    also_in: str = "",
    spared: Collection[int] = (),
) -> Result:
    """`is_doomed` allows what may crash the job, since all but `spared` is to be ended."""
    probes = observer.probes

    def save(look: Look) -> Result:
        return reporter.save(
            Result.of(look, outcome, exit_status), collect_traces(probes.folder), also_in
        )

    if not is_doomed:
        return save(look)
    look = with_native_frames(look)
    result = save(look)
    profiled = [pid for pid, status in probes.live.items() if status.profiler and pid not in spared]
    probes.collect(probes.ask(profiled, slot.RESCUE), _RESCUE_WITHIN_S)
    evidence = closer_look.add_signalled_stacks(
        look.evidence, probes.folder, observer.frames, spared
    )
    return save(look.deepened(evidence)) if profiled or evidence != look.evidence else result
