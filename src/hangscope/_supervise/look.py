"""Evidence together with its diagnosis."""

from dataclasses import dataclass

from msgspec.structs import replace

from hangscope._diagnose import Diagnosis, diagnose
from hangscope._model.evidence import Evidence
from hangscope._model.words import printable


@dataclass(frozen=True)
class Look:
    evidence: Evidence
    diagnosis: Diagnosis
    # The diagnosis came from another node, which had more than this evidence.
    is_given: bool = False

    @classmethod
    def at(cls, evidence: Evidence) -> "Look":
        """A bug in the diagnosis must neither lose the stacks nor end the job."""
        try:
            return cls(evidence, diagnose(evidence))
        except Exception as error:
            spot = printable(f"The diagnosis failed, which is a bug in hangscope: {error!r}.")
            evidence = replace(evidence, blind_spots=(*evidence.blind_spots, spot))
            return cls(evidence, Diagnosis.of_failure(evidence))

    def deepened(self, evidence: Evidence) -> "Look":
        if evidence is self.evidence:
            return self
        return Look(evidence, self.diagnosis, True) if self.is_given else Look.at(evidence)

    @property
    def live_ranks(self) -> int:
        return sum(p.role == "rank" and p.state != "exited" for p in self.evidence.processes)

    @property
    def is_lost(self) -> bool:
        return any(finding.kind == "node-lost" for finding in self.diagnosis.findings)
