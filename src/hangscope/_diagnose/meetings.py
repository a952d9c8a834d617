"""For each collective, send, receive and rendezvous: who has come, and who is missing."""

from collections.abc import Iterable
from functools import cache

from hangscope._diagnose.job import Job, Node
from hangscope._diagnose.wait import Meeting
from hangscope._model.evidence import Operation, Position, Transfer
from hangscope._model.names import show_group


class Ledger:
    """One rank's operations, indexed."""

    def __init__(self, unit: Node) -> None:
        process = unit.process
        operations = process.operations or ()
        self.unfinished = [operation for operation in operations if not operation.finished]
        self.at = {(op.group, op.position): op for op in operations if op.position}
        self.positions: dict[int, Position] = {p.group: p for p in process.positions or ()}
        self.posted = {
            (t.group, t.sending, t.peer, t.tag): t.count for t in process.transfers or ()
        }
        queue = [operation for operation in self.unfinished if operation.on_device]
        # Without names the operations came from counters, and their order is not known.
        self.head = queue[0] if queue and queue[0].name else None


class Meetings:
    def __init__(self, job: Job) -> None:
        self._job = job
        self.ledger = cache(Ledger)
        self.collective = cache(self._collective)
        self.rendezvous = cache(self._rendezvous)
        self.unknown = cache(lambda world: Meeting("unknown", "a collective"))

    def _members(self, world: str, numbers: Iterable[int]) -> tuple[list[Node], list[int]]:
        found = {number: self._job.rank(world, number) for number in numbers}
        unseen = [number for number, unit in found.items() if unit is None]
        units = [unit for unit in found.values() if unit]
        unnumbered = [u for u in self._job.world(world) if u.process.rank is None] if unseen else []
        return units + unnumbered, [] if unnumbered else unseen

    def _collective(self, group_index: int, position: int) -> Meeting:
        group = self._job.groups[group_index]
        members, unseen = self._members(group.world, group.members)
        needs, surely_needs, finished_by = [], [], []
        issued: dict[str, list[tuple[Node, Operation]]] = {}
        for member in members:
            ledger = self.ledger(member)
            operation = ledger.at.get((group_index, position))
            reached = ledger.positions.get(group_index, Position(group=group_index))
            if operation and operation.name:
                signature = f"{operation.name} {operation.payload}"
                issued.setdefault(signature, []).append((member, operation))
            if operation.finished if operation else (reached.finished or 0) >= position:
                finished_by.append(member)
            elif operation is None and (reached.issued or 0) < position:
                needs.append(member)
                if reached.issued is not None:
                    surely_needs.append(member)
            elif operation and operation.on_device and ledger.head not in (None, operation):
                needs.append(member)  # It has issued it, but its GPU is stuck at an earlier one.
        name = next((calls[0][1].name for calls in issued.values()), "collective")
        return Meeting(
            kind="collective",
            what=f"{name} #{position} of {show_group(group)}",
            needs=needs,
            surely_needs=surely_needs,
            unseen=unseen,
            issued=_without_unknown_payloads(issued),
            finished_by=finished_by,
        )

    def of_operation(self, unit: Node, operation: Operation) -> Meeting:
        if operation.position:
            return self.collective(operation.group, operation.position)
        sending = operation.name == "send"
        meeting = self._transfer(unit, operation.group, sending, operation.peer)
        for peer in meeting.needs if operation.peer is not None else ():
            meeting.matched = any(
                other.group == operation.group
                and other.peer == unit.process.rank
                and other.name != operation.name
                for other in self.ledger(peer).unfinished
            )
            if not meeting.matched and peer.process.operations is not None:
                meeting.surely_needs = meeting.needs
        return meeting

    def of_transfer(self, unit: Node, transfer: Transfer) -> Meeting | None:
        """None if the peer has posted its counterpart."""
        meeting = self._transfer(unit, transfer.group, transfer.sending, transfer.peer)
        own, group, tag = unit.process.rank, transfer.group, transfer.tag
        ledgers = [self.ledger(peer) for peer in meeting.needs]
        answered = sum(x.posted.get((group, not transfer.sending, own, tag), 0) for x in ledgers)
        if transfer.peer is None:  # Less the sends that receives from named ranks have taken.
            posted = self.ledger(unit).posted
            answered -= sum(
                posted.get((group, False, p.process.rank, tag), 0) for p in meeting.needs
            )
        if answered >= transfer.count:
            return None
        # Which send a receive from any rank has taken cannot be told.
        ambiguous = transfer.sending and any((group, False, None, tag) in x.posted for x in ledgers)
        if not ambiguous and all(peer.process.transfers is not None for peer in meeting.needs):
            meeting.surely_needs = meeting.needs
        return meeting

    def _transfer(self, unit: Node, group_index: int, sending: bool, peer: int | None) -> Meeting:
        group = self._job.groups[group_index]
        others = [n for n in group.members if n != unit.process.rank] if peer is None else [peer]
        needs, unseen = self._members(group.world, others)
        whom = "any rank" if peer is None else f"rank {peer}"
        what = f"send to {whom}" if sending else f"recv from {whom}"
        return Meeting("transfer", what, needs, unseen=unseen, any_of=peer is None)

    def _rendezvous(self, world: str, group_index: int | None) -> Meeting:
        """Without a group, the ranks have not even found each other at the store."""
        group = None if group_index is None else self._job.groups[group_index]
        if group is None or group.label == "default":
            members, unseen = self._job.world(world), self._job.unseen_ranks(world)
            absent = [member for member in members if not _joining(member, None)]
            # Those that are through it have nothing more to add, unless nobody else is missing.
            absent = [member for member in absent if not member.process.positions] or absent
            return Meeting("rendezvous", "init_process_group", absent, unseen=unseen)
        members, unseen = self._members(world, group.members)
        absent = [
            member
            for member in members
            if not _joining(member, group_index)
            and group_index not in self.ledger(member).positions
        ]
        sure = [member for member in absent if member.process.positions is not None]
        what = f"new_group for {show_group(group)}"
        return Meeting("rendezvous", what, absent, sure, unseen=unseen)


def _joining(unit: Node, group_index: int | None) -> bool:
    threads = (node.thread for node in unit.threads)
    if group_index is None:
        return any(thread.frame_with("rendezvous") for thread in threads)
    return any(thread.joins_group == group_index for thread in threads)


def _without_unknown_payloads(
    issued: dict[str, list[tuple[Node, Operation]]],
) -> dict[str, list[tuple[Node, Operation]]]:
    """A payload that is not known differs from none."""
    unknown = {calls[0][1].name for calls in issued.values() if not calls[0][1].payload}
    merged: dict[str, list[tuple[Node, Operation]]] = {}
    for signature, calls in issued.items():
        name = calls[0][1].name
        merged.setdefault(name if name in unknown else signature, []).extend(calls)
    return merged
