"""Sorts cases into those that accuse their parts, those that clear them, and those that do neither.

A pass clears a part only for what it really did, so only cases that move bytes alike, a case set,
are weighed against each other. Wrong bytes, other failures and slowness are each weighed apart.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import median
from typing import Literal

from orchestrator.analysis.peer_groups import PeerGroups
from orchestrator.analysis.verdict import INTERMITTENT
from orchestrator.results.causes import failed_as
from orchestrator.results.codes import hardware
from orchestrator.results.paths import BANDWIDTH, Quantity
from orchestrator.results.records import CaseResult, End
from orchestrator.scenario.model import Expect, Scenario

Symptom = Literal["corrupts", "fails", "slow"]
_NO_BOUNDS = Expect().model_dump_json()


@dataclass(eq=False)
class Evidence:
    """What the cases of one set say about one symptom."""

    slow: bool
    cases: list[CaseResult]
    """All of the set, whatever they say."""
    bad: list[CaseResult]
    good: list[CaseResult]
    """Those without the symptom. Bytes that arrive wrong have still crossed the network."""

    @property
    def symptom(self) -> Symptom:
        return "slow" if self.slow else "corrupts" if corrupts(self.bad[0]) else "fails"

    @cached_property
    def within_nodes(self) -> bool:
        return len(self.bad[0].nodes) == 1

    def near(self, cases: list[CaseResult]) -> list[CaseResult]:
        """Those that can bear on the bad ones. Within nodes, other nodes' cases do not."""
        if not self.within_nodes:
            return cases
        accused = nodes_of(self.bad)
        return [case for case in cases if case.producer.node in accused]

    @cached_property
    def on_node(self) -> dict[str, list[CaseResult]]:
        found = defaultdict(list)
        for case in self.cases:
            for node in case.nodes:
                found[node].append(case)
        return found

    @cached_property
    def nodes_that_passed(self) -> set[str]:
        return nodes_of(self.good)

    @cached_property
    def passed(self) -> set[End]:
        return {end for case in self.near(self.good) if not corrupts(case) for end in case.ends}


def nodes_of(cases: Iterable[CaseResult]) -> set[str]:
    return {node for case in cases for node in case.nodes}


def common_nodes(cases: Iterable[CaseResult]) -> set[str]:
    return set.intersection(*(set(case.nodes) for case in cases))


def spans_nodes(cases: Iterable[CaseResult]) -> bool:
    """Whether there is no one node that all of them touch."""
    return not common_nodes(cases)


def repeated(case: CaseResult) -> bool:
    """Whether it failed, and failed or was slow in another attempt with fresh roles."""
    failed = (attempt for attempt in case.attempts if attempt.status == "fail")
    # A crash in the second attempt does not confirm the wrong bytes of the first.
    alike = (a for a in failed if a.code == case.code or hardware(failed_as(a)) != "no")
    again = case.slow is not None or any(alike)
    return case.status == "fail" and case.code != INTERMITTENT and again


def corrupts(case: CaseResult) -> bool:
    return failed_as(case) == "wrong-bytes"


def _below_its_link(case: CaseResult) -> bool:
    return case.status == "fail" and failed_as(case) == "likely-fallback"


def bandwidth_of(case: CaseResult) -> float:
    return case.metrics["bandwidth"].value if "bandwidth" in case.metrics else 0.0


class CaseSets:
    """Sorts a run's cases into the sets that move bytes alike."""

    def __init__(self, scenario: Scenario, peers: PeerGroups) -> None:
        self.tests = {test.name: test for test in scenario.tests}
        # A pass under no bound says nothing about a case that missed one.
        self._expects = {test.name: test.expect.model_dump_json() for test in scenario.tests}
        self._peers = peers
        self._keys: dict[str, object] = {}

    def _key(self, c: CaseResult) -> object:
        """None for a case that was never placed."""
        if any(end.device is None for end in c.ends):
            return None
        expect = _NO_BOUNDS if c.route_round else self._expects.get(c.test)
        what = c.workload, self._peers.options(c), c.check, c.size, expect
        where = c.link and c.link.kind, len(c.nodes) == 1, len(c.ends)
        return what, where, c.isolation, c.same_pid, c.load, c.inject

    def may_accuse(self, case: CaseResult) -> bool:
        # A retest of a GPU through a far NIC can fail on healthy hardware, so it can only clear.
        return not (case.retest and any(self.is_far(end) for end in case.ends))

    def is_far(self, end: End) -> bool:
        """Whether its port is neither its GPU's own, nor under the same PCIe switch."""
        gpu, nic = self._peers.device(end), self._peers.nic(end)
        if not (gpu and nic and self._peers.far_from_its_nic(end)) or nic.serves == gpu.id:
            return False
        return gpu.pcie_switch is None or gpu.pcie_switch != nic.pcie_switch

    def weigh(
        self,
        cases: Mapping[str, CaseResult],
        slow: Mapping[str, Quantity],
        fast: Mapping[Quantity, set[str]],
    ) -> list[Evidence]:
        sets = defaultdict(list)
        for id, case in cases.items():
            if id not in self._keys:
                self._keys[id] = self._key(case)
            sets[self._keys[id]].append(case)
        sets.pop(None, None)

        return [each for members in sets.values() for each in self._weigh(members, slow, fast)]

    def _weigh(
        self,
        members: list[CaseResult],
        slow: Mapping[str, Quantity],
        fast: Mapping[Quantity, set[str]],
    ) -> Iterator[Evidence]:
        failed: dict[bool, list[CaseResult]] = defaultdict(list)
        slower: dict[Quantity, list[CaseResult]] = defaultdict(list)
        arrived, passed = [], []
        for case in members:
            quantity = slow.get(case.id, BANDWIDTH if _below_its_link(case) else None)
            if quantity or (case.status == "pass" and not case.refusal):
                arrived.append(case)
                passed += [case] * (not quantity)
            if (quantity or case.status == "fail") and self.may_accuse(case):
                (slower[quantity] if quantity else failed[corrupts(case)]).append(case)
        crossed = [case for case in failed.get(True, ()) if len(case.nodes) > 1]
        for wrong, bad in failed.items():
            yield Evidence(False, members, bad, arrived if wrong else arrived + crossed)
        for quantity, bad in slower.items():
            if any(case.id in slow for case in bad):
                good = [case for case in passed if case.id in fast[quantity]]
            else:  # Nothing was judged against these, and a pass may be barely above the floor.
                least = math.sqrt(median(map(bandwidth_of, bad)) * max(map(bandwidth_of, arrived)))
                good = [case for case in passed if bandwidth_of(case) >= least]
            yield Evidence(True, members, bad, good)
