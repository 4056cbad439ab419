"""The figures of RDMA pairs that cross switches, and which of them only their route explains.

Such a figure is far below those of like pairs, while each of its ends has been much faster.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from orchestrator.analysis.blame.concentration import Figure
from orchestrator.analysis.blame.evidence import bandwidth_of
from orchestrator.analysis.blame.network import Port, port_of
from orchestrator.analysis.blame.parts import OF_A_NODE, Cause, Fleet
from orchestrator.analysis.blame.proof import Proofs
from orchestrator.analysis.blame.suspect import Suspect
from orchestrator.analysis.peer_groups import large_enough
from orchestrator.analysis.speed.robust import FAR
from orchestrator.results.records import CaseResult, End
from orchestrator.results.topology import BISECTION
from orchestrator.role.workload import TRANSFER

_FEWEST_PEERS = 8
_NEIGHBOURS = 3
_OF_A_ROUTE = ("uplink", "spine", "rail")
_ENOUGH_CASES = 3
"""A suspect of the network that has so many is taken to be named already."""


def _is_a_stream(case: CaseResult) -> bool:
    """Whether it is an RDMA transfer between two nodes that is long enough to fill a cable."""
    if case.workload != "rdma" or len(case.nodes) != 2 or case.check != TRANSFER:
        return False
    plain = not case.inject and case.options.get("mode") != "doorbell"
    return plain and large_enough(case) and case.load_shape in ("", BISECTION)


def _measured(case: CaseResult) -> list[CaseResult]:
    return [attempt for attempt in (*case.attempts, case) if bandwidth_of(attempt)]


def lowest_rate(case: CaseResult) -> float:
    return min(map(bandwidth_of, _measured(case)))


def _passes_too(suspect: Suspect, proofs: Proofs) -> bool:
    """A static route goes by the destination, so a bad uplink can put a healthy port in doubt."""
    proof = proofs.of(suspect)
    return bool(proof and not proof.likely and not proof.lasting)


class Figures:
    """It leaves out the ports and switches that are suspects already."""

    def __init__(
        self, cases: Iterable[CaseResult], suspects: Sequence[Suspect], proofs: Proofs, fleet: Fleet
    ) -> None:
        self.fleet = fleet
        self.cases = [case for case in cases if _is_a_stream(case)]
        self._sick = {
            port_of(end)
            for suspect in suspects
            if suspect.cause.kind in (*OF_A_NODE, "switch")
            if not _passes_too(suspect, proofs)
            for case in suspect.cases
            for end in case.ends
            if fleet.holds(suspect.cause, end)
        }
        named = [s for s in suspects if s.cause.kind in _OF_A_ROUTE and len(s.own) >= _ENOUGH_CASES]
        self._slow = {s.cause for s in named if any(tally.evidence.slow for tally in s.tallies)}

    def is_sound(self, port: Port) -> bool:
        return port not in self._sick

    def _is_open(self, case: CaseResult) -> bool:
        if not self._sick.isdisjoint(map(port_of, case.ends)) or self.fleet.on_one_leaf(case):
            return False
        return not self._slow or self._slow.isdisjoint(self.fleet.shared_causes(case))

    @cached_property
    def of_loads(self) -> list[CaseResult]:
        """The cases of bisection loads that passed, and that cross no suspect."""
        loaded = (c for c in self.cases if c.load_shape == BISECTION and c.status == "pass")
        return [case for case in loaded if _measured(case) and self._is_open(case)]

    @cached_property
    def _reach(self) -> list[dict[End, float]]:
        """The best figure of each end, as a producer and as a consumer."""
        best: list[dict[End, float]] = [{}, {}]
        for case in self.cases:
            rate = max(map(bandwidth_of, (case, *case.attempts)))
            for side, end in zip(best, case.ends, strict=True):
                side[end] = max(rate, side.get(end, 0))
        return best

    @cached_property
    def all(self) -> list[Figure]:
        groups = defaultdict(list)
        for case in self.cases:
            if case.load == "alone" and self._is_open(case):
                for attempt in _measured(case):
                    groups[self.fleet.peers.of(attempt)].append((case, attempt))
        found = []
        for members in (some for some in groups.values() if len(some) >= _FEWEST_PEERS):
            # One slow spine of two slows half of them.
            usual = sorted(bandwidth_of(each) for _, each in members)[len(members) * 7 // 8]
            for case, attempt in members:
                rate = bandwidth_of(attempt)
                reach = [usual] if rate >= usual * (1 - FAR) else [usual, *self._reaches(case)]
                stage = case.test, case.size, case.retest, case.route_round, attempt.turn
                found.append(Figure(case, stage, rate / min(reach)))
        return found

    def _reaches(self, case: CaseResult) -> list[float]:
        return [side[end] for side, end in zip(self._reach, case.ends, strict=True)]

    @cached_property
    def slow(self) -> list[Figure]:
        """The worst figure of each slow path, the slowest first."""
        ordered = sorted((each for each in self.all if each.slow), key=lambda each: each.share)
        worst: dict[object, Figure] = {}
        for figure in ordered:
            worst.setdefault(figure.case.ends, figure)
        return list(worst.values())

    def rail(self, case: CaseResult) -> str:
        return self.fleet.network.rail(port_of(case.producer))

    def cables(self, producer: End, consumer: End) -> set[object]:
        """Two pairs can share a cable between switches only if they have one of these in common."""
        network = self.fleet.network
        here, there = network.leaf(port_of(producer)), network.leaf(port_of(consumer))
        if not (here and there):
            return {"any"}
        hops = network.route(here, there)
        above = (name for kind, name in hops if kind == "uplink" and name not in (here, there))
        return {("up", here), ("down", there), *above}

    def stays_near(self, producer: End, consumer: End) -> bool:
        """Whether a pair is on one leaf, or likely to be where no topology says."""
        network = self.fleet.network
        here, there = network.leaf(port_of(producer)), network.leaf(port_of(consumer))
        apart = abs(network.order[producer.node] - network.order[consumer.node])
        return not apart or (here == there if here and there else apart <= _NEIGHBOURS)

    def places(self, case: CaseResult) -> set[Cause]:
        """The uplinks that it crosses, or its rail where no topology says."""
        causes = self.fleet.shared_causes(case)
        return {c for c in causes if c.kind == "uplink" or (c.kind == "rail" and c.name)}
