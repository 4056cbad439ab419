"""The pairs that may take the same uplinks as one case, and their like on other rails."""

from collections import defaultdict
from collections.abc import Iterator

from orchestrator.analysis.blame.network import port_of
from orchestrator.analysis.routes.figures import Figures
from orchestrator.results.records import CaseResult, End

_MOST_PAIRS = 12

RailPair = tuple[str, str]
"""The producer's rail and the consumer's."""


class Surroundings:
    """It uses only ends that have passed in the case's own test, and rails that the test joins."""

    def __init__(self, like: CaseResult, figures: Figures) -> None:
        self._like, self._network = like, figures.fleet.network
        self._ends: dict[str, dict[str, End]] = defaultdict(dict)
        self._joined = {self._rails_of(like): None}
        for case in figures.cases:
            if case.test == like.test and case.status == "pass" and not case.retest:
                self._joined[rails := self._rails_of(case)] = None
                for rail, end in zip(rails, case.ends, strict=True):
                    if figures.is_sound(port_of(end)):
                        self._ends[rail][end.node] = end

    def _rails_of(self, case: CaseResult) -> RailPair:
        return self._network.rail(port_of(case.producer)), self._network.rail(
            port_of(case.consumer)
        )

    def rails(self) -> list[RailPair]:
        """The case's own, and then others. No two have a rail in common."""
        found: list[RailPair] = []
        for rails in self._joined:
            if all(set(rails).isdisjoint(other) for other in found):
                found.append(rails)
        return found

    def _nodes_near(self, end: End, other: End) -> list[str]:
        """Those on its leaf, or else those nearer to it than to the other. The nearest first."""
        network, order = self._network, self._network.order
        ends, here, there = (
            self._ends[network.rail(port_of(end))],
            order[end.node],
            order[other.node],
        )
        if leaf := network.leaf(port_of(end)):
            nodes = [node for node in ends if network.leaf(port_of(ends[node])) == leaf]
        else:
            nodes = [node for node in ends if (2 * order[node] < here + there) == (here < there)]
        return sorted(nodes, key=lambda node: abs(order[node] - here))[:_MOST_PAIRS]

    def pairs(self, rails: RailPair, turn: int) -> Iterator[tuple[End, End]]:
        """Each turn has other partners."""
        ends = self._like.ends
        here, there = self._nodes_near(*ends), self._nodes_near(*ends[::-1])
        senders, receivers = (self._ends[rail] for rail in rails)
        for at in range(count := min(len(here), len(there))):
            a, b = here[at], there[(at + turn) % count]
            if a != b and a in senders and b in receivers:
                yield senders[a], receivers[b]
