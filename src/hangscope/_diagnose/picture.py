"""The wait graph, folded until a person can take it in."""

import re
from collections.abc import Sequence

from hangscope._diagnose.blame import who
from hangscope._diagnose.graph import Graph
from hangscope._diagnose.job import Node
from hangscope._diagnose.wait import Meeting
from hangscope._model.picture import Box, Picture
from hangscope._model.report import Finding

DEEPEST = 3
MOST_BOXES_AT_A_DEPTH = 4

_PARTICULARS = re.compile(r" #\d+ of .*| (?:to|from) rank \d+")


def draw(graph: Graph, findings: Sequence[Finding]) -> Picture:
    culprits = [culprit for finding in findings for culprit in finding.culprits]
    named = {c.rank for c in culprits if c.rank is not None} | {(c.host, c.pid) for c in culprits}
    blamed = {
        unit
        for unit in graph.job.units
        if unit.process.rank in named or (unit.process.host, unit.process.pid) in named
    }
    needs = {meeting: _needs(meeting, blamed) for meeting in graph.waiters}
    depths = _depths(graph, blamed, needs)
    clusters = _cluster(graph, depths)
    box_of = {unit: index for index, units in enumerate(clusters) for unit in units}
    arrows = {
        (start, end)
        for meeting, waiters in graph.waiters.items()
        for ends in [{box_of[unit] for unit in needs[meeting]}]
        for start in {box_of[unit] for unit in waiters}
        for end in ends
        if start != end
    }
    boxes = (_box(graph, units, units[0] in blamed, depths[units[0]]) for units in clusters)
    return Picture(tuple(boxes), tuple(sorted(arrows)))


def _needs(meeting: Meeting, blamed: set[Node]) -> Sequence[Node]:
    """Each side of a mismatch waits for the others."""
    callers = [unit for calls in meeting.issued.values() for unit, _ in calls]
    if meeting.is_mismatch:
        return callers
    return meeting.needs or [unit for unit in callers if unit in blamed]


def _depths(
    graph: Graph, blamed: set[Node], needs: dict[Meeting, Sequence[Node]]
) -> dict[Node, int]:
    """Ranks that do not wait for a culprit at all stand with those that wait longest."""
    needed_at: dict[Node, list[Meeting]] = {}
    for meeting, units in needs.items():
        for unit in units:
            needed_at.setdefault(unit, []).append(meeting)
    depths = dict.fromkeys(blamed, 0)
    pending, met = list(blamed), set()
    for unit in pending:
        for meeting in (m for m in needed_at.get(unit, ()) if m not in met):
            met.add(meeting)
            fresh = [waiter for waiter in graph.waiters[meeting] if waiter not in depths]
            depths.update(dict.fromkeys(fresh, min(depths[unit] + 1, DEEPEST)))
            pending += fresh
    last = max(1, *depths.values()) if depths else 0
    return {unit: depths.get(unit, last) for unit in graph.job.units}


def _doing(graph: Graph, unit: Node) -> tuple[str, str]:
    node = graph.waiting_node(unit)
    wait = graph.wait(node)
    frame = node.thread.user_frame
    if wait.meetings and wait.meetings[0].is_mismatch:
        own = (op for op in graph.meetings.ledger(unit).unfinished if op.name)
        if operation := next(own, None):
            return f"calls {operation.name}", frame.place if frame else ""
    return wait.does, frame.place if frame else ""


def _cluster(graph: Graph, depths: dict[Node, int]) -> list[list[Node]]:
    by_depth: dict[int, dict[tuple[str, str], list[Node]]] = {}
    for unit, depth in depths.items():
        does, place = _doing(graph, unit)
        # Among a few ranks, each group and peer is worth a box.
        does = _PARTICULARS.sub("", does) if len(depths) > 2 * MOST_BOXES_AT_A_DEPTH else does
        by_depth.setdefault(depth, {}).setdefault((does, place), []).append(unit)
    clusters = []
    for _, alike in sorted(by_depth.items()):
        found = list(alike.values())
        if len(found) > MOST_BOXES_AT_A_DEPTH:
            found.sort(key=len, reverse=True)
            kept = MOST_BOXES_AT_A_DEPTH - 1
            found[kept:] = [[unit for units in found[kept:] for unit in units]]
        clusters += found
    return clusters


def _box(graph: Graph, units: list[Node], is_blamed: bool, depth: int) -> Box:
    doings, places = map(set, zip(*(_doing(graph, unit) for unit in units), strict=True))
    if len(doings) > 1:
        doings = {_PARTICULARS.sub("", does) for does in doings}
    does = doings.pop() if len(doings) == 1 else "various waits"
    place = places.pop() if len(places) == 1 else f"{len(places)} places"
    return Box(who(units), does, place, is_blamed, depth)
