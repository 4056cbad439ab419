"""Where each port is in the network, and which switches a path between two ports may take."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Literal

from orchestrator.inventory.records import Node
from orchestrator.plan.topology import rail_numbers
from orchestrator.results.records import End, Part
from orchestrator.results.topology import Leaves, Topology

Port = tuple[str, str | None]
"""A node and its RDMA port, or None for the node's address."""
Hop = tuple[Literal["switch", "uplink", "spine"], str]
"""A leaf, the uplinks of some switches, or the spines of which a route takes one."""

_AMONG = "\n"
_ON_ONE_LEAF = 8
"""So few nodes are taken to share their leaves, where no topology says."""


def port_of(end: End) -> Port:
    return end.node, end.nic


def switches_of(name: str) -> list[str]:
    """Those that a hop's name stands for."""
    return name.split(_AMONG)


class Network:
    def __init__(
        self,
        nodes: Iterable[Node],
        topology: Topology | None,
        switch_labels: Sequence[str],
        *,
        spines_are_known: bool = False,
    ) -> None:
        """Unless `spines_are_known`, the topology's spines may not really join the rails."""
        self._spines_are_known = spines_are_known
        self._nodes, self._topology = list(nodes), topology or Topology()
        self._leaves = Leaves(topology)
        self._switches = {switch.name: switch for switch in self._topology.switches}
        self._above: dict[str, list[str]] = defaultdict(list)
        for uplink in self._topology.uplinks:
            self._above[uplink.lower].append(uplink.upper)
        self._routes: dict[tuple[str, str], tuple[Hop, ...]] = {}
        racks: dict[object, list[str]] = defaultdict(list)
        for node in self._nodes:
            racks[tuple(map(node.labels.get, switch_labels))].append(node.name)
        self.order = {name: at for at, name in enumerate(n for r in racks.values() for n in r)}
        """Nodes that are next to each other in this are likely to be so in their rack."""
        self.racks = {name: at for at, names in enumerate(racks.values()) for name in names}
        """Each node's rack by its `switch_labels`, as a number that rises with `order`."""

    @cached_property
    def _rails(self) -> dict[str, dict[str, int]]:
        return rail_numbers(self._nodes)

    def rail(self, port: Port) -> str:
        """By its place in the node, as names shift when a card goes. Empty for an address."""
        node, nic = port
        return str(self._rails.get(node, {}).get(nic, nic)) if nic else ""

    def leaf(self, port: Port) -> str | None:
        return self._leaves.of(*port)

    @property
    def is_on_one_leaf(self) -> bool:
        """Whether each rail is taken to be, where no topology says."""
        return len(self.order) <= _ON_ONE_LEAF

    def may_be_alone_on_its_leaf(self, node: str) -> bool:
        """For a node with no known leaf. The first and the last may be the only ones of theirs."""
        return not self.is_on_one_leaf and self.order.get(node) in (0, len(self.order) - 1)

    def joins(self, port: Port, other: Port) -> bool:
        """Whether spines are known to join their leaves, even if those are of different rails."""
        here, there = self.leaf(port), self.leaf(other)
        if not (self._spines_are_known and here and there):
            return False
        return any(kind == "spine" for kind, _ in self.route(here, there))

    def route(self, here: str, there: str) -> tuple[Hop, ...]:
        if (here, there) not in self._routes:
            self._routes[here, there] = tuple(dict.fromkeys(self._route(here, there)))
        return self._routes[here, there]

    def _route(self, here: str, there: str) -> Iterator[Hop]:
        """Up from both leaves, a level at a time, until the two ways meet."""
        yield from (("switch", here), ("switch", there))
        ways, seen = [{here}, {there}], {here, there}
        while ways[0].isdisjoint(ways[1]):
            ups = [{up for name in way for up in self._above[name]} for way in ways]
            levels = [min(self._switches[name].level for name in way) for way in ways]
            rising = [n for n in (0, 1) if ups[n] - (seen - ways[1 - n])]
            rising = [n for n in rising if levels[n] == min(levels[each] for each in rising)]
            if not rising:
                return
            for n in rising:
                yield "uplink", _AMONG.join(sorted(ways[n]))
                ways[n] = ups[n]
            seen |= ways[0] | ways[1]
            common = ways[0] & ways[1]
            for spines in [common] if common else (ways[n] for n in rising):
                if spines := spines - {here, there}:
                    yield "spine", _AMONG.join(sorted(spines))

    def _nodes_on(self, switch: str) -> tuple[str, ...]:
        names = (port.partition("/")[0] for port in self._switches[switch].ports)
        return tuple(name for name in dict.fromkeys(names) if name in self.order)

    def parts(self, kind: str, name: str) -> list[Part]:
        """Those that a hop stands for."""
        if kind != "uplink":
            return [
                Part(kind="switch", name=f"switch:{each}", nodes=self._nodes_on(each))
                for each in switches_of(name)
            ]
        return [
            Part(kind="uplink", name=f"switch:{low}<->switch:{up}", nodes=self._nodes_on(low))
            for low in switches_of(name)
            for up in self._above[low]
        ]
