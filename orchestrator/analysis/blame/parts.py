"""The parts that a case goes through, any of which could be why it failed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Literal, NamedTuple, get_args

from orchestrator.analysis.blame.network import Network, Port, port_of
from orchestrator.analysis.peer_groups import PeerGroups
from orchestrator.inventory.like_nodes import like_nodes
from orchestrator.inventory.records import CPU
from orchestrator.results.records import CaseResult, End, Part

PartKind = Literal[
    "direction",
    "link",
    "nic",
    "gpu",
    "pcie-switch",
    "nvlink-domain",
    "node",
    "uplink",
    "switch",
    "spine",
    "label",
    "rail",
]
"""A rail stands for the switches that no topology describes, and one with no name for all."""
SMALLEST_FIRST: tuple[PartKind, ...] = get_args(PartKind)
OF_THE_NETWORK = ("uplink", "switch", "spine", "rail")
OF_A_NODE = ("nic", "gpu", "pcie-switch", "node")
BETWEEN_TWO = ("direction", "link")


class Cause(NamedTuple):
    """A part that may be at fault: always, only at one end of a path, or only on the way out."""

    kind: PartKind
    name: str
    when: str = ""
    """Empty, `producer`, `consumer` or `crossing`."""


def nic_name(end: End) -> str:
    return f"{end.node}/{end.nic}"


def link_name(a: str, b: str) -> str:
    return f"{a}<->{b}" if a < b else f"{b}<->{a}"


def link_ends(name: str) -> list[str]:
    """The two ends of a link or a direction. Any other name is its own one end."""
    return [end.strip() for end in name.replace("<->", "->").split("->")]


def _device_causes(case: CaseResult) -> set[Cause]:
    """A pair also has sides and a link. Other cases do not say which ranks exchange bytes."""
    causes = set()
    for role, end in case.roles.items():
        for when in ("",) if case.ranks else ("", role):
            if end.device not in (None, CPU):
                causes.add(Cause("gpu", end.place, when))
            if end.nic:
                causes.add(Cause("nic", nic_name(end), when))
    a, b = case.producer, case.consumer
    here, there = a.place, b.place
    if a.nic and b.nic and nic_name(a) != nic_name(b):  # A network joins ports, not GPUs.
        here, there = nic_name(a), nic_name(b)
    if here != there and not case.ranks:
        causes |= {Cause("direction", f"{here}->{there}"), Cause("link", link_name(here, there))}
    return causes


class Fleet:
    """The nodes of a run, and what they share: labels, NVLink domains and the network."""

    def __init__(self, peers: PeerGroups, network: Network) -> None:
        self.peers, self.network, nodes = peers, network, peers.nodes
        members = defaultdict(list)
        for node in nodes.values():
            for key, value in node.labels.items():
                members[f"{key}={value}"].append(node.name)
        self.members: dict[str, list[str]] = dict(members)
        self.size = len(nodes)
        self._labels: dict[str, set[str]] = defaultdict(set)
        self._telling: dict[str, set[str]] = defaultdict(set)
        for label, names in members.items():
            for name in names:
                self._labels[name].add(label)
                if 1 < len(names) < len(nodes):
                    self._telling[name].add(label)
        self._own: dict[str, frozenset[Cause]] = {}
        self._shared: dict[object, frozenset[Cause]] = {}

    def labels(self, node: str) -> set[str]:
        return self._labels[node]

    @cached_property
    def _like(self) -> dict[str, frozenset[str]]:
        groups = (frozenset(n.name for n in like) for like in like_nodes(self.peers.nodes.values()))
        return {name: group for group in groups for name in group}

    def like(self, node: str) -> frozenset[str]:
        """The nodes that were built as it was."""
        return self._like.get(node, frozenset([node]))

    @cached_property
    def _domains(self) -> dict[str, tuple[str, ...]]:
        """The nodes of each NVLink domain."""
        found: dict[str, dict[str, None]] = defaultdict(dict)
        for node in self.peers.nodes.values():
            for gpu in (gpu for gpu in node.devices if gpu.nvlink_domain):
                found[f"nvlink:{gpu.nvlink_domain}"][node.name] = None
        return {name: tuple(nodes) for name, nodes in found.items()}

    @cached_property
    def has_shared_domains(self) -> bool:
        """If so, a node that is alone in its NVLink domain shares it with nodes outside the run."""
        return any(nodes[1:] for nodes in self._domains.values())

    def pcie_switches(self, end: End) -> set[str]:
        units = self.peers.device(end), self.peers.nic(end)
        return {f"{end.node}/pcie:{u.pcie_switch}" for u in units if u and u.pcie_switch}

    def own_causes(self, case: CaseResult) -> frozenset[Cause]:
        """The parts of its own nodes."""
        if case.id not in self._own:
            causes = _device_causes(case) | {Cause("node", node) for node in case.nodes}
            if len(case.nodes) == 2 and not case.ranks:
                causes |= {Cause("node", end.node, role) for role, end in case.roles.items()}
            if case.link and case.link.kind in ("pcie", "network"):
                names = (name for end in case.ends for name in self.pcie_switches(end))
                causes |= {Cause("pcie-switch", name) for name in names}
            self._own[case.id] = frozenset(causes)
        return self._own[case.id]

    def _leaves(self, case: CaseResult) -> set[str | None]:
        return {self.network.leaf(port_of(end)) for end in case.ends}

    def on_one_leaf(self, case: CaseResult) -> bool:
        return len(leaves := self._leaves(case)) == 1 and None not in leaves

    def uplinks(self, case: CaseResult) -> list[Cause]:
        """Those that it is known to go through."""
        return [cause for cause in self.shared_causes(case) if cause.kind == "uplink"]

    def crosses_leaves(self, case: CaseResult) -> bool:
        return not case.ranks and bool(self.uplinks(case))

    def _network_causes(self, ports: Sequence[Port]) -> Iterator[Cause]:
        leaves = [leaf for leaf in map(self.network.leaf, ports) if leaf]
        if len(leaves) == len(ports):
            for here, there in pairwise(leaves):
                yield from (Cause(*hop) for hop in self.network.route(here, there))
            return
        yield from (Cause("switch", leaf) for leaf in leaves)
        if len(ports) == 2:
            yield from (Cause("rail", self.network.rail(port)) for port in ports)
            yield Cause("rail", "")

    def _label_causes(self, nodes: Sequence[str]) -> Iterator[Cause]:
        labels = [self._telling[node] for node in nodes]
        touched = set.union(*labels)
        yield from (Cause("label", label) for label in touched)
        crossed = touched - set.intersection(*labels)
        yield from (Cause("label", label, "crossing") for label in crossed)

    def shared_causes(self, case: CaseResult) -> frozenset[Cause]:
        """The parts that its nodes share with others."""
        nodes = case.nodes
        domains: tuple[str | None, ...] = ()
        ports: tuple[Port, ...] = ()
        if case.link and case.link.kind == "nvlink":
            gpus = map(self.peers.device, case.ends) if self._domains else ()
            domains = tuple(gpu.nvlink_domain for gpu in gpus if gpu)
        elif len(nodes) > 1:
            ports = tuple(map(port_of, case.ends))
        if (key := (nodes, domains, ports)) not in self._shared:
            causes = [*self._label_causes(nodes), *self._network_causes(ports)]
            causes += (Cause("nvlink-domain", f"nvlink:{name}") for name in domains if name)
            self._shared[key] = frozenset(causes)
        return self._shared[key]

    def causes(self, case: CaseResult) -> frozenset[Cause]:
        return self.own_causes(case) | self.shared_causes(case)

    def parts(self, cause: Cause) -> list[Part]:
        """Several where routes are not known: a leaf's uplinks, or the spines. None for a rail."""
        kind, name, _ = cause
        if kind == "rail":
            return []
        if kind == "uplink" or kind == "switch" or kind == "spine":
            return self.network.parts(kind, name)
        nodes: Iterable[str] = dict.fromkeys(end.partition("/")[0] for end in link_ends(name))
        if kind in ("label", "nvlink-domain"):
            nodes = self.members[name] if kind == "label" else self._domains[name]
        return [Part(kind=kind, name=name, nodes=tuple(nodes))]

    def nodes(self, cause: Cause) -> tuple[str, ...]:
        return tuple(dict.fromkeys(node for part in self.parts(cause) for node in part.nodes))

    def holds(self, cause: Cause, end: End) -> bool:
        """Whether the end is the part, or lies in it."""
        if cause.kind == "label":
            return cause.name in self._labels[end.node]
        if cause.kind == "switch":
            return cause.name == self.network.leaf(port_of(end))
        if cause.kind == "pcie-switch":
            return cause.name in self.pcie_switches(end)
        if cause.kind == "nvlink-domain":
            return end.node in self._domains[cause.name]
        own = {"node": end.node, "gpu": end.place, "nic": nic_name(end)}
        return cause.name == own.get(cause.kind)
