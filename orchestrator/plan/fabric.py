"""Applies `pairs: fabric` and `pairs: bisection`: finds each port's leaf, and whom it can reach."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from orchestrator.plan import ids, partners
from orchestrator.plan.endpoints import Candidate, Endpoint, Placer
from orchestrator.plan.nodes import RunNodes
from orchestrator.plan.topology import rail_numbers
from orchestrator.results.topology import Leaves, networks
from orchestrator.role.workload import Needs

_NEIGHBOURS = 8
"""Where nothing tells the leaves, so many adjacent nodes are taken to share one."""
_ENOUGH_LEAVES = 3
"""Between only two leaves, a slow path could be due to the uplinks of either."""

_Rail = dict[Candidate, Hashable]
"""Its ports, each with its leaf."""


class Drawn(NamedTuple):
    pairs: list[tuple[Candidate, Candidate]]
    alone: list[Candidate]
    """These have no other node to be paired with."""
    idle: list[Candidate]
    """For these a bisection had no partner left on another leaf."""


def _on_the_network(candidate: Candidate) -> Endpoint:
    """Of a host and a GPU, the GPU: its port is the one that differs from rail to rail."""
    return candidate.consumer if candidate.producer.end.device == "cpu" else candidate.producer


class FabricPairs:
    def __init__(self, run_nodes: RunNodes, placer: Placer) -> None:
        self._run_nodes, self._placer = run_nodes, placer
        topology = run_nodes.topology
        self._leaves = Leaves(topology)
        self._networks = networks(topology) if topology else {}
        self._any_leaf = {
            port.partition("/")[0]: switch.name
            for switch in reversed(topology.switches if topology else ())
            for port in switch.ports
        }

    def _rails(self, nodes: Sequence[Sequence[Candidate]]) -> list[list[Candidate]]:
        placer, candidates = self._placer, list(chain(*nodes))
        rails: dict[Hashable, list[Candidate]] = defaultdict(list)
        if not (placer.host_only and placer.producer.nic == placer.consumer.nic == "auto"):
            for candidate in candidates:
                rails[self._run_nodes.rail(candidate)].append(candidate)
            return list(rails.values())
        # Host memory is one device, and goes through each compute port in turn.
        numbers = rail_numbers([candidate.producer.node for candidate in candidates])
        for candidate in candidates:
            for nic, rail in (numbers[candidate.producer.node.name] or {"": 0}).items():
                ends = map(self._on_port, candidate, (placer.producer, placer.consumer), (nic, nic))
                rails[rail].append(Candidate(*ends))
        return list(rails.values())

    def _on_port(self, at: Endpoint, needs: Needs, nic: str) -> Endpoint:
        """Its id always names the port, so that a node that is down has the same ids."""
        moved = self._placer.on_port(at, needs, nic)
        return replace(moved, label=ids.through(at.label, nic)) if nic else at

    def _with_leaves(self, rail: Sequence[Candidate]) -> _Rail:
        """By the topology, or else by the nodes' labels, or else by their order."""
        ends = [_on_the_network(candidate) for candidate in rail]
        usual = Counter(at.end.nic for at in ends if at.end.nic).most_common(1)
        leaves: list[Hashable] = [
            self._leaves.of(at.node.name, at.end.nic or usual[0][0])
            if usual
            else self._leaves.of(at.node.name) or self._any_leaf.get(at.node.name)
            for at in ends
        ]
        if not any(leaves):
            keys = self._run_nodes.scenario.switch_labels
            leaves = [tuple(map(self._run_nodes.labels(at.node).get, keys)) for at in ends]
            if len(set(leaves)) == 1:
                halves = self._placer.test.pairs == "bisection"
                size = (len(rail) + 1) // 2 if halves else _NEIGHBOURS
                leaves = [number // size for number in range(len(rail))]
        return dict(zip(rail, leaves, strict=True))

    def _by_network(self, rail: _Rail) -> Iterator[tuple[str | None, _Rail]]:
        """A port that is alone in its network, or in none, goes with the largest."""
        of = {port: self._networks.get(str(leaf)) for port, leaf in rail.items()}
        sizes = Counter(filter(None, of.values()))
        largest = max(sizes, key=sizes.__getitem__, default=None)
        parts: dict[str | None, _Rail] = defaultdict(dict)
        for port, network in of.items():
            parts[network if network and sizes[network] > 1 else largest][port] = rail[port]
        yield from parts.items()

    def _pools(self, nodes: Sequence[Sequence[Candidate]]) -> list[list[_Rail]]:
        """The rails whose ports may be paired with each other.

        Rails are often networks of their own. So they are joined only where one has too few
        leaves by itself, and the scenario says that switches join them.
        """
        spec = self._run_nodes.scenario.topology
        stated = spec is not None and spec.states_its_spines and bool(self._placer.producer.nic)
        pools, small = [], defaultdict(list)
        for rail in self._rails(nodes):
            for network, part in self._by_network(self._with_leaves(rail)):
                if stated and network and len(set(part.values())) < _ENOUGH_LEAVES:
                    small[network].append(part)
                else:
                    pools.append([part])
        for rails in small.values():
            differ = len({frozenset(rail.values()) for rail in rails}) > 1
            pools += [rails] if differ else ([rail] for rail in rails)
        return pools

    def of(
        self, nodes: Sequence[Sequence[Candidate]], blocked: Callable[[Candidate], object]
    ) -> Drawn:
        test = self._placer.test
        pattern = partners.bisection if test.pairs == "bisection" else partners.fabric
        # The pairs between two nodes are one load, so all rails must then draw the same nodes.
        # So must they for a bisection with no topology, whose rails are compared with each other.
        by_node = test.concurrent if test.pairs == "fabric" else not self._run_nodes.topology
        pairs, alone, idle = [], [], list[Candidate]()
        for pool in self._pools(nodes):
            candidates, ports = list(chain(*pool)), []
            for number, rail in enumerate(pool):
                for candidate, leaf in rail.items():
                    at = _on_the_network(candidate)
                    name = at.node.name if by_node else at.label
                    usable = not blocked(candidate)
                    ports.append(partners.Port(name, at.node.name, leaf, number, usable))
            if len({port.node for port in ports}) < 2:
                alone += candidates
            else:
                drawn = pattern(ports, self._run_nodes.seed)
                pairs += [(candidates[a], candidates[b]) for a, b in drawn]
                taken = set(chain(*drawn))
                idle += (each for at, each in enumerate(candidates) if at not in taken)
        return Drawn(pairs, alone, idle)
