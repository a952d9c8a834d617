"""The supervisor of `run` and `launch`: start a command, watch it, and end it if it hangs."""

import os
import time
from collections.abc import Sequence
from contextlib import ExitStack

from hangscope._model.errors import HANG_STATUS
from hangscope._model.options import Options
from hangscope._model.report import Outcome
from hangscope._model.words import listing
from hangscope._observe import tree
from hangscope._observe.observer import Observer
from hangscope._observe.probes import Probes
from hangscope._observe.traces import collect_traces
from hangscope._render.text import headline
from hangscope._supervise import console
from hangscope._supervise.command import Command, check_command
from hangscope._supervise.ending import end_processes
from hangscope._supervise.hang import save_hang
from hangscope._supervise.monitor import TICK_S, Look, Monitor
from hangscope._supervise.reporter import Reporter, Result
from hangscope._supervise.signals import ENDING, Signals
from hangscope._supervise.workspace import Workspace

# A CI runner that cancels a step allows it about 10 s.
_CANCELLED_LOOK_WITHIN_S = 3.0
# Ctrl-C in a shorter pause is just Ctrl-C.
_CANCELLED_STALL_S = 2.0


def run(arguments: Sequence[str], options: Options) -> int:
    check_command(arguments[0])
    reporter = Reporter(options)
    with ExitStack() as cleanup:
        signals = Signals()
        cleanup.callback(signals.close)
        workspace = Workspace.create()
        cleanup.callback(workspace.remove)
        environment = workspace.inject(options, os.environ)
        reporter.folder.shelve_earlier_run()
        cleanup.callback(reporter.close)
        job = Command(arguments, environment)
        return _Supervisor(job, options, signals, reporter, Probes(workspace.folder)).watch()


class _Supervisor:
    def __init__(
        self, job: Command, options: Options, signals: Signals, reporter: Reporter, probes: Probes
    ) -> None:
        self._job = job
        self._options = options
        self._signals = signals
        self._reporter = reporter
        self._probes = probes
        self._observer = Observer(self._pids, lambda: [job.pid], probes)
        self._monitor = Monitor(self._observer, options, reporter.slow, reporter.moving)
        self._deadline = time.monotonic() + (options.deadline_s or float("inf"))
        self._hangs = 0
        # The hang for which we ended the ranks, until others take their place.
        self._restarting: Look | None = None
        self._restarted_at = 0.0
        self._is_interrupted = False
        self._interrupted_stall: Look | None = None
        self._has_failed = False

    def watch(self) -> int:
        while (status := self._job.exit_status()) is None:
            self._signals.wait(max(0.0, min(TICK_S, self._deadline - time.monotonic())))
            self._reporter.poll_notifiers()
            self._job.reap_orphans(self._own_pids())
            self._relay_signals()
            if self._job.exit_status() is not None:
                continue
            if time.monotonic() >= self._deadline:
                return self._end_job(self._look_now(), "deadline")
            if hang := self._find_hang():
                ranks = [p.pid for p in hang.evidence.processes if p.role == "rank" and p.pid]
                if self._options.on_hang == "report":
                    self._announce(self._keep_hang(hang, is_doomed=False))
                elif self._options.on_hang == "restart" and ranks:
                    self._end_ranks(hang, ranks)
                else:
                    return self._end_job(hang, "hang")
        self._relay_signals()
        return self._conclude(status)

    def _own_pids(self) -> set[int]:
        return {self._signals.witness_pid, *self._reporter.own_pids}

    def _pids(self) -> list[int]:
        """Ranks register themselves, because a launcher may start them outside our tree."""
        pids = self._job.pids(self._own_pids())
        strays = [
            pid for pid in self._probes.live.keys() - set(pids) if self._probes.is_genuine(pid)
        ]
        return list(dict.fromkeys(pids + tree.descendants(strays))) if strays else pids

    def _find_hang(self) -> Look | None:
        if self._signals.was_suspended():
            self._monitor.restart_clock()
        try:
            hang = self._monitor.step()
        except Exception as error:  # A fault of ours must not reach the job.
            self._note_fault(error)
            return None
        if hang and self._signals.was_suspended():
            self._monitor.forget()
            return None
        return hang

    def _look_now(self, within_s: float = _CANCELLED_LOOK_WITHIN_S) -> Look | None:
        try:
            return self._monitor.look_now(within_s)
        except Exception as error:
            self._note_fault(error)
            return None

    def _note_fault(self, error: Exception) -> None:
        if not self._has_failed:
            console.note(f"could not look at the job, which is a bug in hangscope: {error!r}")
        self._has_failed = True

    def _relay_signals(self) -> None:
        for number, group_got_it in self._signals.take().items():
            if number in ENDING and not self._is_interrupted:
                self._is_interrupted = True
                self._save_interrupted_stall(job_is_dying=group_got_it)
            self._job.relay(number, group_got_it)

    def _save_interrupted_stall(self, job_is_dying: bool) -> None:
        """KILL may follow soon, so the evidence is saved before the signal is passed on."""
        look = self._monitor.last_stall
        if not job_is_dying and self._monitor.stall_s >= _CANCELLED_STALL_S:
            look = self._look_now() or look
        if look and look.diagnosis.is_stalled:
            self._interrupted_stall = look
            save_hang(look, self._observer, self._reporter, "interrupted", None, is_doomed=False)

    def _keep_hang(self, hang: Look, is_doomed: bool) -> Result:
        self._hangs += 1
        folder = f"hang-{self._hangs}"
        return save_hang(hang, self._observer, self._reporter, "hang", None, is_doomed, folder)

    def _announce(self, result: Result) -> None:
        self._reporter.show(result)
        self._reporter.notify(result)

    def _end_ranks(self, hang: Look, ranks: list[int]) -> None:
        result = self._keep_hang(hang, is_doomed=True)
        console.note(f"{headline(result.report)}; ending the ranks, for their launcher to restart")
        doomed = iter([tree.descendants(ranks)])
        end_processes(lambda: next(doomed, []), self._options.kill_after_s)
        self._announce(result)
        self._monitor.forget()
        self._restarting, self._restarted_at = (
            Look.at(result.evidence or hang.evidence),
            time.monotonic(),
        )

    def _end_job(self, look: Look | None, outcome: Outcome) -> int:
        if look is None:
            result = self._reporter.save(Result.of(None, outcome, HANG_STATUS))
        else:
            result = save_hang(look, self._observer, self._reporter, outcome, HANG_STATUS, True)
        console.note(f"{headline(result.report)}; ending the job")
        self._end_all()
        # Last, so that the launcher's own complaints do not bury it.
        self._announce(result)
        return HANG_STATUS

    def _end_all(self) -> None:
        left = end_processes(self._pids, self._options.kill_after_s)
        self._job.exit_status()
        self._job.reap_orphans(self._own_pids())
        self._job.restore_terminal()
        if left:
            console.note(f"KILL has not ended {listing([f'process {pid}' for pid in left])}")

    def _conclude(self, status: int) -> int:
        """The job has ended by itself."""
        self._probes.poll()
        traces = collect_traces(self._probes)
        if self._restarting and self._probes.progress_at <= self._restarted_at:
            self._end_all()  # The launcher has given up, so it was we who ended the job.
            self._reporter.show(
                self._reporter.save(Result.of(self._restarting, "hang", HANG_STATUS), traces)
            )
            return HANG_STATUS
        outcome, look = self._how_it_ended(status)
        result = Result.of(look, outcome, status)
        if look or traces or self._reporter.folder.is_wanted:
            result = self._reporter.save(result, traces)
        if look:
            self._reporter.show(result)
            if outcome == "failed":
                self._reporter.notify(result)
        elif traces and result.folder:
            console.note(f"the profiler's traces are in {result.folder / 'traces'}")
        return status

    def _how_it_ended(self, status: int) -> tuple[Outcome, Look | None]:
        if self._is_interrupted and (status or self._interrupted_stall):
            return "interrupted", self._interrupted_stall
        if status == 0:
            return "finished", None
        # If ranks were waiting, the framework's own timeout has probably ended it.
        stall = self._monitor.last_stall
        return "failed", stall if stall and stall.diagnosis.has_waiters else None
