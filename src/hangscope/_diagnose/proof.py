"""Which waits can never end, whatever the rest of the job does."""

from hangscope._diagnose.graph import Graph, Vertex
from hangscope._diagnose.job import Node
from hangscope._diagnose.wait import Meeting


def deadlocked(graph: Graph) -> set[Vertex]:
    """Starts by taking every certain wait for dead, and frees what anything alive could end."""
    dead: set[Vertex] = {unit for unit in graph.job.units if _is_pinned(graph, unit)}
    # A unit with a spare thread holds nobody for certain, though its own wait may be hopeless.
    holding = {unit for unit in dead if isinstance(unit, Node) and not graph.breakers(unit)}
    needed_by: dict[Node, list[Meeting]] = {}
    # How many more of its ranks must come free before a meeting might take place.
    lacking: dict[Meeting, int] = {}
    freed: list[Vertex] = []
    for meeting in graph.waiters:
        holders = [unit for unit in meeting.surely_needs if unit in holding]
        if meeting.any_of and (meeting.unseen or len(holders) < len(meeting.needs)):
            holders = []
        if _is_hopeless(meeting):
            dead.add(meeting)
        elif holders:
            dead.add(meeting)
            lacking[meeting] = 1 if meeting.any_of else len(holders)
            for unit in holders:
                needed_by.setdefault(unit, []).append(meeting)
        else:
            freed.append(meeting)
    for vertex in freed:
        if isinstance(vertex, Meeting):
            newly: list[Vertex] = list(graph.waiters[vertex])
        else:
            for meeting in needed_by.get(vertex, ()):
                lacking[meeting] -= 1
            newly = [meeting for meeting in needed_by.get(vertex, ()) if lacking[meeting] <= 0]
        freed += [other for other in newly if other in dead]
        dead.difference_update(newly)
    return dead if any(isinstance(vertex, Node) for vertex in dead) else set()


def _is_pinned(graph: Graph, unit: Node) -> bool:
    waits = [graph.wait(node) for node in graph.reached[unit]]
    # On a GPU, what is queued behind a mismatch never runs, wherever the CPU is.
    in_mismatch = all(
        meeting.is_mismatch and next(iter(meeting.issued.values()))[0][1].on_device
        for meeting in graph.waits_at[unit]
    )
    return bool(graph.waits_at[unit]) and (in_mismatch or all(wait.certain for wait in waits))


def _is_hopeless(meeting: Meeting) -> bool:
    """Different operations that both stand unfinished. If one has finished, the backend has taken
    them for a pair, and the other may be waiting only for a third rank."""
    sides = [calls for calls in meeting.issued.values() if any(not op.finished for _, op in calls)]
    # Logged positions can drift apart in a healthy job, so there both sides must be blocked.
    is_exact = not any(calls[0][1].is_logged for calls in meeting.issued.values())
    is_whole = not meeting.needs and not meeting.unseen
    return len(sides) > 1 or (meeting.is_mismatch and is_exact and is_whole)
