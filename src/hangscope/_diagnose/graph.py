"""Who waits for whom, followed from each rank's main thread to the roots of the stall."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache, cached_property
from typing import TypeVar

from hangscope._diagnose import causes
from hangscope._diagnose.job import Job, Node, least
from hangscope._diagnose.meetings import Meetings
from hangscope._diagnose.wait import Meeting, Wait

Vertex = Node | Meeting
T = TypeVar("T", bound=Hashable)


class Graph:
    """Two tiers. Within a unit, threads wait for threads and child processes. Between units,
    they wait at meetings."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.meetings = Meetings(job)
        self.wait: Callable[[Node], Wait] = cache(lambda n: causes.wait_of(n, job, self.meetings))
        self.reached = {unit: reach([unit], lambda node: self.wait(node).on) for unit in job.units}
        self.waits_at = {
            unit: [meeting for node in nodes for meeting in self.wait(node).meetings]
            for unit, nodes in self.reached.items()
        }
        self.waiters: dict[Meeting, list[Node]] = {}
        for unit, meetings in self.waits_at.items():
            for meeting in dict.fromkeys(meetings):
                self.waiters.setdefault(meeting, []).append(unit)
        for meeting, waiters in self.waiters.items():
            if meeting.kind == "unknown":
                self._guess_needs(meeting, waiters)

    def _guess_needs(self, meeting: Meeting, waiters: list[Node]) -> None:
        """Only the stacks show this wait. It is for those that do not wait; else for the rest."""
        world, there = waiters[0].process.world, set(waiters)
        others = [unit for unit in self.job.world(world) if unit not in there]
        free = [unit for unit in others if not self.waits_at[unit]]
        meeting.needs = [u for u in free if u.process.state != "exited"] or free or others
        meeting.unseen = self.job.unseen_ranks(world)

    def successors(self, vertex: Vertex) -> Sequence[Vertex]:
        if isinstance(vertex, Node):
            return self.waits_at[vertex]
        # A mismatch cannot be resolved by anyone, so it is a root.
        return () if vertex.is_mismatch else vertex.needs

    @cached_property
    def _predecessors(self) -> dict[Vertex, list[Vertex]]:
        found: dict[Vertex, list[Vertex]] = {}
        for vertex in list[Vertex]((*self.job.units, *self.waiters)):
            for successor in self.successors(vertex):
                found.setdefault(successor, []).append(vertex)
        return found

    def predecessors(self, vertex: Vertex) -> Sequence[Vertex]:
        return self._predecessors.get(vertex, ())

    def upstream(self, vertices: Iterable[Vertex]) -> list[Node]:
        """The units among `vertices`, and all that wait for them, however indirectly."""
        return [v for v in reach(vertices, self.predecessors) if isinstance(v, Node)]

    def waiting_node(self, unit: Node) -> Node:
        """The unit's thread that waits at a meeting."""
        return next((node for node in self.reached[unit] if self.wait(node).meetings), unit)

    def breakers(self, unit: Node) -> list[Node]:
        """The threads of a waiting unit that might yet issue what the others wait for."""
        reached = self.reached[unit]
        return [node for node in unit.others if node not in reached and not node.is_servant]

    def idle_s(self, units: Iterable[Node]) -> float:
        """Time since anything that these units wait for, or may be waiting for, last worked."""

        def depends_on(node: Node) -> Iterable[Node]:
            wait = self.wait(node)
            is_needed = node in self.reached and self.predecessors(node)
            return (*wait.on, *wait.helpers, *(self._stand_ins(node) if is_needed else ()))

        times_s = ((self.wait(node).idle_s, node) for node in reach(units, depends_on))
        return least(*(node.idle_s if idle_s is None else idle_s for idle_s, node in times_s))

    def _stand_ins(self, unit: Node) -> list[Node]:
        """Threads that may be working towards the collective that the unit owes. A thread that
        keeps issuing collectives of its own is a ping."""
        stall_s = self.job.evidence.stall_s
        return [
            node
            for node in self.breakers(unit)
            if (self.waits_at[unit] or not {"collective", "*"}.isdisjoint(node.thread.may_call))
            and least(node.thread.operated_s) >= stall_s / 2
        ]


def reach(starts: Iterable[T], successors: Callable[[T], Iterable[T]]) -> dict[T, T | None]:
    """All that can be reached, nearest first, each with the vertex that it was reached from."""
    found: dict[T, T | None] = dict.fromkeys(starts)
    pending = list(found)
    for vertex in pending:
        for successor in successors(vertex):
            if successor not in found:
                found[successor] = vertex
                pending.append(successor)
    return found


def sinks(vertices: Iterable[T], successors: Callable[[T], Iterable[T]]) -> list[list[T]]:
    """The strongly connected components that no edge leaves (Tarjan's, without recursion)."""
    index: dict[T, int] = {}
    low: dict[T, int] = {}
    open_vertices: list[T] = []
    closed: set[T] = set()
    found = []
    for start in vertices:
        path = [] if start in index else [(start, iter(successors(start)))]
        while path:
            vertex, pending = path[-1]
            if vertex not in index:
                index[vertex] = low[vertex] = len(index)
                open_vertices.append(vertex)
            for successor in pending:
                if successor not in index:
                    path.append((successor, iter(successors(successor))))
                    break
                if successor not in closed:
                    low[vertex] = min(low[vertex], index[successor])
            else:
                path.pop()
                if path:
                    low[path[-1][0]] = min(low[path[-1][0]], low[vertex])
                if low[vertex] == index[vertex]:
                    component = [open_vertices.pop()]
                    while component[-1] is not vertex:
                        component.append(open_vertices.pop())
                    if not any(s in closed for member in component for s in successors(member)):
                        found.append(component[::-1])
                    closed.update(component)
    return found
