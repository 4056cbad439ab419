"""A run's rules, applied to one node that has no history and no like nodes."""

from collections.abc import Iterator, Mapping, Sequence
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
from orchestrator.inventory.records import Device, Health, Node
from orchestrator.results.node_verdicts import verdict_of_findings
from orchestrator.results.records import CaseResult, End, Finding, NodeVerdict, Results, Run
from orchestrator.scenario.hosts import LOCALHOST
from orchestrator.scenario.model import Acknowledgement, NodeGroup, Scenario

_NO_FAULT = ("gpus-not-ours", "expect-unverified")
"""A job has only some GPUs, and a check puts no load on a link."""
_HELD_TO_TWINS = ("nvlinks-down", "pcie-narrow", "pcie-slow")
"""These also come from comparing a node's GPUs with each other."""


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
        """A prolog runs on all of a cluster's nodes, so only `localhost` stands for any."""
        groups = {host: group for group in scenario.nodes for host in group.hosts}
        alike = (host for host in groups if _short(host) == _short(self._name))
        host = self._name if self._name in groups else next(alike, LOCALHOST)
        notes = tuple(_renamed(note, host, self._name) for note in scenario.acknowledged)
        if host in groups:
            return groups[host], notes
        self.unchecked.append("`expect` (no group of the scenario has this node)")
        return NodeGroup.model_construct(), notes

    def _of_hardware(self, node: Node, read: Sequence[CaseResult]) -> Iterator[Finding]:
        """A job's few GPUs are no sample of the node: among them, a sound one may be the odd one.

        So a fault must show among all the GPUs too, or, where some are hidden, in that GPU alone.
        """
        others = [gpu for gpu in node.devices if gpu.withheld]
        all_known = all(gpu.driver for gpu in others)

        def is_confirmed(found: Finding) -> bool:
            ours = (gpu for gpu in node.devices if node.place(gpu) != found.parts[0].name)
            changed, state = (others, "ready") if all_known else (list(ours), "not-ours")
            again = hardware_findings(self._scenario, [_with_state(node, changed, state)], read)
            alike = (each for each in again if each.drain and each.code == found.code)
            return any(each.parts == found.parts or each.parts[0].kind == "node" for each in alike)

        for found in hardware_findings(self._scenario, [node], read):
            compared = found.drain and found.code in _HELD_TO_TWINS and found.parts[0].kind == "gpu"
            if not (others and compared) or is_confirmed(found):
                yield found
            elif not all_known:
                yield found.model_copy(update={"drain": ()})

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
        found = [*self._of_hardware(node, read), *device_faults([*read, *cases])]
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


def _with_state(node: Node, gpus: Sequence[Device], state: str) -> Node:
    changed = {gpu.id for gpu in gpus if gpu.discrete and gpu.state != "broken"}
    devices = (
        each.model_copy(update={"state": state}) if each.id in changed else each
        for each in node.devices
    )
    return node.model_copy(update={"devices": tuple(devices)})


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
