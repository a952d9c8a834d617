"""Is the profiler to blame? A verdict that is no stronger than the counts of runs allow."""

from collections.abc import Sequence
from math import comb
from statistics import median

from hangscope._model.report import Comparison, Side, Trial, Verdict

_CONVINCING = 0.05
# Above this, the profiler's side does not even look worse.
_UNREMARKABLE = 0.25


def weigh(trials: Sequence[Trial], profiler: str) -> Comparison:
    off, on = (_side([t for t in trials if t.profiled == side]) for side in (False, True))
    chance = _chance(off, on)
    verdict, summary = _judge(off, on, chance, [trial for trial in trials if trial.profiled])
    return Comparison(
        verdict=verdict, summary=summary, profiler=profiler, off=off, on=on, trials=tuple(trials)
    )


def _side(trials: Sequence[Trial]) -> Side:
    results = [trial.result for trial in trials]
    paces = [trial.step_s for trial in trials if trial.result == "finished" and trial.step_s]
    return Side(
        runs=len(trials),
        hung=results.count("hung"),
        finished=results.count("finished"),
        step_s=median(paces) if paces else None,
    )


def _chance(off: Side, on: Side) -> float:
    """That so many of the hangs would fall on the profiler's side by luck (Fisher's exact test)."""
    hangs, runs_on, runs_off = off.hung + on.hung, on.hung + on.finished, off.hung + off.finished
    ways = sum(comb(runs_on, k) * comb(runs_off, hangs - k) for k in range(on.hung, hangs + 1))
    return ways / comb(runs_on + runs_off, hangs)


def _judge(off: Side, on: Side, chance: float, profiled: Sequence[Trial]) -> tuple[Verdict, str]:
    odds = f"Luck alone would give such counts about 1 time in {1 / chance:.0f}."
    if on.hung and not off.hung:
        if chance <= _CONVINCING:
            return "profiler", f"The job hangs only with the profiler on. {odds}"
        is_named = all(trial.result == "hung" and trial.profiler_involved for trial in profiled)
        if is_named and min(on.hung, off.finished) >= 2:
            return "profiler", "The job hangs only with the profiler on, and each time inside it."
    if off.hung and chance > _UNREMARKABLE:
        return "not-profiler", "The job hangs with the profiler off as well."
    if off.hung + off.finished < off.runs or on.hung + on.finished < on.runs:
        return "undecided", "Some runs neither finished nor hung. Their logs say why."
    if not (off.runs and on.runs):
        return "undecided", "There are too few runs."
    if off.hung:
        more = "The job hangs with the profiler off too, but more often with it on."
        return "undecided", f"{more} There may be two causes."
    if on.hung:
        return "undecided", f"It hung only with the profiler on. {odds} Try more --runs."
    return "no-hang", "Every run finished. A hang that is rare may need more --runs."
