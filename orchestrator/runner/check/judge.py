"""A run's rules, applied to one node that has no history and no like nodes."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from orchestrator import __version__
from orchestrator.analysis.blame.acknowledged import KnownFaults
from orchestrator.analysis.blame.network import Network
from orchestrator.analysis.blame.parts import Fleet, link_ends
from orchestrator.analysis.case_warnings import case_warnings
from orchestrator.analysis.device_faults import device_faults
from orchestrator.analysis.hardware import hardware_findings
from orchestrator.analysis.health import judge_health
from orchestrator.analysis.peer_groups import PeerGroups
from orchestrator.inventory.records import Health, Node
from orchestrator.results.node_verdicts import verdict_of_findings
from orchestrator.results.records import CaseResult, End, Finding, NodeVerdict, Results, Run
from orchestrator.scenario.hosts import LOCALHOST
from orchestrator.scenario.model import Acknowledgement, NodeGroup, Scenario

_NO_FAULT = ("gpus-not-ours", "expect-unverified")
"""A job has only some GPUs, and a check puts no load on a link."""


def _short(host: str) -> str:
    return host.partition(".")[0].casefold()


def _renamed(note: Acknowledgement, host: str, name: str) -> Acknowledgement:
    ends = (end.partition("/") for end in link_ends(note.part))
    own = ((name if at.casefold() == host.casefold() else at) + "".join(rest) for at, *rest in ends)
    return note.model_copy(update={"part": ("<->" if "<->" in note.part else "->").join(own)})


class Judge:
    """Of a scenario it takes only the node's `expect` and labels, and the acknowledgements."""

    def __init__(self, name: str, scenario: Scenario | None) -> None:
        self.unchecked: list[str] = []
        """What the scenario asks for that was not checked."""
        self._name = name
        group, notes = NodeGroup.model_construct(), tuple[Acknowledgement, ...]()
        if scenario:
            group, notes = self._own_part(scenario)
        group = group.model_copy(update={"hosts": (name,)})
        self._scenario = Scenario.model_construct(
            name="check", tests=(), nodes=(group,), acknowledged=notes
        )

    @classmethod
    def from_file(cls, name: str, path: Path | None) -> "Judge":
        if path is None:
            return cls(name, None)
        from orchestrator.scenario.load import load_scenario

        return cls(name, load_scenario(path))

    def _own_part(self, scenario: Scenario) -> tuple[NodeGroup, tuple[Acknowledgement, ...]]:
        """As in a Slurm job, a lone group stands for any node."""
        groups = {host: group for group in scenario.nodes for host in group.hosts}
        alike = (host for host in groups if _short(host) == _short(self._name))
        host = self._name if self._name in groups else next(alike, LOCALHOST)
        notes = tuple(_renamed(note, host, self._name) for note in scenario.acknowledged)
        if host in groups or len(scenario.nodes) == 1:
            return groups.get(host, scenario.nodes[0]), notes
        self.unchecked.append("`expect` (no group of the scenario has this node)")
        return NodeGroup.model_construct(), notes

    def verdict(
        self,
        node: Node,
        health: Mapping[str, Health] | None = None,
        cases: Sequence[CaseResult] = (),
        blamed: Sequence[Finding] = (),
    ) -> tuple[NodeVerdict | None, list[str]]:
        """None if nothing speaks against the node. Then comes what of `expect` was not checked."""
        node = node.model_copy(update={"labels": self._scenario.nodes[0].labels})
        read = [_read_around(node, id, own) for id, own in (health or {}).items()]
        found = [*hardware_findings(self._scenario, [node], read), *device_faults([*read, *cases])]
        found += [*blamed, *case_warnings(read, ())]
        unproven = any(each.code == "expect-unverified" for each in found)
        found = [each for each in found if each.code not in _NO_FAULT]
        now = datetime.now(UTC)
        if notes := self._scenario.acknowledged:
            fleet = Fleet(PeerGroups([node], ()), Network([node], None, ()))
            found = KnownFaults(notes, now.date(), fleet, ()).applied(found, {})
        run = Run.model_construct(id="check", name="check", version=__version__, started=now)
        results = Results.model_construct(run=run, nodes=(node,), cases=(), findings=tuple(found))
        unchecked = ["part of `expect` (it cannot be read, or only under load)"] * unproven
        return verdict_of_findings(results), self.unchecked + unchecked


def _read_around(node: Node, id: str, health: Health) -> CaseResult:
    """The readings before and after all of a GPU's copies, as those of one case."""
    end = End.on(node, next(gpu for gpu in node.devices if gpu.id == id))
    case = CaseResult(
        id=id,
        test="check",
        workload="check",
        producer=end,
        consumer=end,
        status="pass",
        health={"producer": health},
    )
    return judge_health(case)
