"""From Evidence to Findings. Pure: no clock, no files, no processes, no framework."""

from dataclasses import dataclass, field

from hangscope._diagnose.graph import Graph, Vertex, sinks
from hangscope._diagnose.job import Job, Node, least
from hangscope._diagnose.picture import draw
from hangscope._diagnose.proof import deadlocked
from hangscope._diagnose.roots import Trail, explain_roots, follow
from hangscope._diagnose.standoffs import explain_standoff
from hangscope._diagnose.wait import Excuse, Meeting
from hangscope._model.evidence import Evidence
from hangscope._model.picture import Picture
from hangscope._model.report import KINDS, Finding

_CERTAINTIES = ("proved", "likely", "undecided")


@dataclass(frozen=True)
class Diagnosis:
    # What is at the roots of the stall. Whether the stall is a hang depends on the rest.
    findings: tuple[Finding, ...]
    # Time since anything that the job waits for, or may be waiting for, last worked.
    idle_s: float
    is_working: bool
    # Some rank waits for another.
    has_waiters: bool
    excuse: Excuse | None
    # Time since the last progress that is no heartbeat.
    progress_s: float
    # How long ranks have waited at most, where that is less than the stall.
    waited_s: float = float("inf")
    graph: Graph | None = field(default=None, repr=False, compare=False)

    @classmethod
    def of_failure(cls, evidence: Evidence) -> "Diagnosis":
        """What stands in when `diagnose` raises: it blames nobody, and never ends a job."""
        finding = Finding(
            kind="blocked",
            certainty="undecided",
            summary="The job makes no progress, and hangscope could not tell why.",
            advice="Read the stacks in report.txt, and report this bug with evidence.json.gz.",
        )
        return cls((finding,), evidence.stall_s, False, False, "failure", float("inf"))

    @classmethod
    def given(cls, findings: tuple[Finding, ...]) -> "Diagnosis":
        """Of a hang that another node has judged."""
        return cls(findings, 0.0, False, True, None, float("inf"))

    def picture(self) -> Picture:
        return draw(self.graph, self.findings) if self.graph else Picture()

    @property
    def is_proved(self) -> bool:
        return any(finding.certainty == "proved" for finding in self.findings)

    @property
    def is_stalled(self) -> bool:
        """Whether the findings are worth telling: work that nobody waits for is no stall."""
        return bool(self.findings) and (self.has_waiters or not self.is_working)


def diagnose(evidence: Evidence) -> Diagnosis:
    job = Job(evidence)
    graph = Graph(job)
    findings = _deadlocks(graph) or _stalls(graph)
    findings.sort(key=lambda f: (_CERTAINTIES.index(f.certainty), KINDS.index(f.kind)))
    idle_s = least(graph.idle_s(job.units), evidence.stall_s)
    reached = [node for nodes in graph.reached.values() for node in nodes]
    return Diagnosis(
        findings=tuple(findings),
        idle_s=idle_s,
        is_working=job.is_recent(idle_s),
        has_waiters=bool(graph.waiters),
        excuse=_excuse(graph, reached),
        progress_s=_progress_s(graph, reached),
        waited_s=_waited_s(graph),
        graph=graph,
    )


def _deadlocks(graph: Graph) -> list[Finding]:
    dead = deadlocked(graph)

    def successors(vertex: Vertex) -> list[Vertex]:
        return [other for other in graph.successors(vertex) if other in dead]

    components = sinks(list[Vertex](unit for unit in graph.job.units if unit in dead), successors)
    return [explain_standoff(graph, component, proved=True) for component in components]


def _stalls(graph: Graph) -> list[Finding]:
    components = sinks(list[Vertex](graph.job.units), graph.successors)
    standoffs = [c for c in components if any(isinstance(vertex, Meeting) for vertex in c)]
    roots = [c[0] for c in components if len(c) == 1 and isinstance(c[0], Node)]
    findings = [explain_standoff(graph, component, proved=False) for component in standoffs]
    pollers: list[Node] = []
    if graph.waiters or graph.job.evidence.source == "dumps":
        trails = [follow(graph, root) for root in roots if graph.predecessors(root)]
    else:
        trails = [follow(graph, root) for root in roots if root.process.state != "exited"]
        # Ranks that poll beside one that is stuck or works are most likely waiting for it.
        if others := [trail for trail in trails if not _polls(graph, trail)]:
            pollers = [trail.nodes[0] for trail in trails if _polls(graph, trail)]
            trails = others
    findings += explain_roots(graph, trails, pollers)
    decided = [finding for finding in findings if finding.certainty != "undecided"]
    return decided or findings


def _progress_s(graph: Graph, reached: list[Node]) -> float:
    """A thread that a main thread waits for has issued a collective. Or, of waits that nothing
    counts, every one has been entered anew: each look at a healthy job would find some."""
    waiting = [graph.waiting_node(unit) for unit in graph.job.units if graph.waits_at[unit]]
    is_uncounted = waiting and all(_is_uncounted(graph, node) for node in waiting)
    return least(
        max(node.thread.asleep_s for node in waiting) if is_uncounted else None,
        *(node.thread.operated_s for node in reached if node is not node.main),
    )


def _waited_s(graph: Graph) -> float:
    """Coming to a collective is progress, and begins a new stall. Coming to join a group is not,
    since a rank that retries would then never stall; so the stall may be much the older."""
    if not graph.waiters or any(meeting.kind != "rendezvous" for meeting in graph.waiters):
        return float("inf")
    waiting = (graph.waiting_node(unit) for units in graph.waiters.values() for unit in units)
    return max(max(node.thread.still_s, node.thread.idle_s) for node in waiting)


def _is_uncounted(graph: Graph, node: Node) -> bool:
    if node.thread.syscall and node.thread.syscall.kind == "file-lock":
        return True
    return node.process.operations is None and graph.wait(node).meetings[0].kind == "unknown"


def _polls(graph: Graph, trail: Trail) -> bool:
    return trail.kind == "spin" and not graph.job.is_recent(trail.nodes[-1].idle_s)


def _excuse(graph: Graph, reached: list[Node]) -> Excuse | None:
    job = graph.job
    excuses = {graph.wait(node).excuse for node in reached}
    # A debugger may also hold a thread that a poll or a queue is waiting for.
    threads = (node for process in job.processes for node in process.threads)
    if any(node.thread.frame_with("debugger") and graph.wait(node).excuse for node in threads):
        return "person"
    # Or the process that feeds the ranks is at a prompt. A mere thread may only be listening.
    helpers = {helper for node in reached for helper in graph.wait(node).helpers}
    if "person" in excuses | {graph.wait(node).excuse for node in helpers if node is node.main}:
        return "person"
    # A rank on another node may be working, and be what the idle ranks here are waiting for.
    worlds = {unit.process.world for unit in job.units if not unit.process.world_is_local}
    is_partial = any(job.unseen_ranks(world) for world in worlds)
    # Without a node that ranks wait for, the job cannot go on, whatever the unseen ones do.
    if any(unit.process.state == "lost" and graph.predecessors(unit) for unit in job.units):
        is_partial = False
    return "out-of-sight" if is_partial or "out-of-sight" in excuses else None
