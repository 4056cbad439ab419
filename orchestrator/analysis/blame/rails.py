"""One set of evidence between nodes, by port: what each has shown, and which are near it."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice, zip_longest

from orchestrator.analysis.blame.evidence import Evidence
from orchestrator.analysis.blame.network import Network, Port, port_of
from orchestrator.results.records import CaseResult, End
from orchestrator.role.workload import Side

OTHER: dict[Side, Side] = {"producer": "consumer", "consumer": "producer"}
_CHOICE = 16
_FARTHEST = 512
"""No more ports are looked through for a partner, which keeps the work linear."""


def end_of(case: CaseResult, side: Side) -> End:
    return case.producer if side == "producer" else case.consumer


class Rails:
    def __init__(self, evidence: Evidence, network: Network) -> None:
        self.network = network
        self.bad = {case.id for case in evidence.bad}
        self.cases: dict[Port, list[CaseResult]] = defaultdict(list)
        """Those that accuse or clear it."""
        self.passed: dict[Side, dict[Port, End]] = {side: {} for side in OTHER}
        """The ports that are known not to have the symptom on that side."""
        for case in chain(evidence.good, evidence.bad):
            for side in OTHER:
                port = port_of(end := end_of(case, side))
                self.cases[port].append(case)
                if case.id not in self.bad:
                    self.passed[side].setdefault(port, end)
        self._lines: dict[str, list[Port]] = defaultdict(list)
        self._leaves: dict[tuple[str | None, str], list[Port]] = defaultdict(list)
        self.at: dict[Port, int] = {}
        """Its place along its rail."""
        judged = (case for case in evidence.cases if case.status in ("pass", "fail"))
        self.ends: dict[Port, End] = {}
        """Each port with the device that it was first tested with."""
        for end in (end for case in judged for end in case.ends):
            self.ends.setdefault(port_of(end), end)
        for port in sorted(self.ends, key=lambda port: network.order.get(port[0], 0)):
            line = self._lines[rail := network.rail(port)]
            self.at[port] = len(line)
            line.append(port)
            self._leaves[network.leaf(port), rail].append(port)

    @property
    def names(self) -> set[str]:
        return set(self._lines)

    def has_passed(self, port: Port) -> bool:
        return any(port in ports for ports in self.passed.values())

    def fails_now_and_then(self, port: Port, but_with: str) -> bool:
        """Whether it failed with another node than that, though both ends have passed elsewhere."""
        failed = (c for c in self.cases[port] if c.id in self.bad and but_with not in c.nodes)
        return any(all(self.has_passed(port_of(end)) for end in case.ends) for case in failed)

    def failure_rate(self, port: Port) -> float:
        return sum(case.id in self.bad for case in self.cases[port]) / len(self.cases[port])

    def line(self, port: Port) -> list[Port]:
        """All the ports of its rail, in the order of their nodes."""
        return self._lines[self.network.rail(port)]

    def on_its_leaf(self, port: Port) -> list[Port]:
        """The others of its rail. Empty if its leaf is not known."""
        leaf = self.network.leaf(port)
        ports = self._leaves[leaf, self.network.rail(port)] if leaf else ()
        return [other for other in ports if other[0] != port[0]]

    def sides(self, port: Port) -> tuple[Iterator[Port], Iterator[Port]]:
        """The ports before it and those after it on its rail, the nearest first."""
        line, at = self.line(port), self.at.get(port, -1)
        before, after = range(at - 1, -1, -1), range(at + 1, len(line))
        return map(line.__getitem__, before), map(line.__getitem__, after)

    def nearest(self, port: Port) -> Iterator[Port]:
        """On its rail, for rails need not reach each other. Those on its leaf come first."""
        at = self.at.get(port, 0)
        yield from sorted(self.on_its_leaf(port), key=lambda other: abs(self.at[other] - at))
        around = filter(None, chain.from_iterable(zip_longest(*self.sides(port))))
        yield from (other for other in islice(around, _FARTHEST) if other[0] != port[0])

    def farthest(self, port: Port, turn: int) -> Iterator[Port]:
        """Those of its rail on other leaves, and first some that have had few cases. Static routes
        go by the destination, so only a new partner tries a new route."""
        ports = self._elsewhere(port, turn)
        yield from sorted(islice(ports, _CHOICE), key=lambda other: len(self.cases[other]))
        yield from ports
        if not any(map(self.has_passed, self._elsewhere(port, turn))):
            yield from self.on_other_rails(port)

    def on_other_rails(self, port: Port) -> Iterator[Port]:
        """Those that it is known to reach, for a rail that has no good partner left."""
        own = self.line(port)
        others = (other for line in self._lines.values() if line is not own for other in line)
        for other in islice(others, _FARTHEST):
            if other[0] != port[0] and self.network.joins(port, other):
                yield other

    def _elsewhere(self, port: Port, turn: int) -> Iterator[Port]:
        """They start at another place for each port and turn."""
        line = self.line(port)
        start = self.at[port] * 37 + turn * 11 + len(line) // 2
        ports = (line[(start + step) % len(line)] for step in range(min(len(line), _FARTHEST)))
        yield from (other for other in ports if other[0] != port[0] and self._apart(port, other))

    def _apart(self, port: Port, other: Port) -> bool:
        if leaf := self.network.leaf(port):
            return self.network.leaf(other) != leaf
        return 4 * abs(self.at[other] - self.at[port]) >= len(self.line(port))

    def is_distant(self, case: CaseResult) -> bool:
        """Whether its ends are on two leaves, or likely to be where no topology says."""
        return self._apart(port_of(case.producer), port_of(case.consumer))
