"""Keeps one part from standing for two faults that meet in it.

The cover prefers the part with the most cases. So a GPU would take the cases of its dead port for
the sake of a stray failure over NVLink. Here a part gives up what a rival explains better. It may
still be tied with that rival, and retests then tell the two apart.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from orchestrator.analysis.blame.depth import far_slower
from orchestrator.analysis.blame.evidence import Evidence, repeated
from orchestrator.analysis.blame.network import Port, port_of
from orchestrator.analysis.blame.parts import Cause, Fleet, link_name, nic_name
from orchestrator.analysis.blame.rails import Rails
from orchestrator.analysis.blame.suspect import Suspect, Tallies, Tally

_FAILURES_TO_A_PASS = 4
"""A fault is taken to last in spite of so few passes, as a mild loss hides in the noise."""


class _Rivals:
    def __init__(self, tallies: Tallies, fleet: Fleet) -> None:
        self._tallies, self._fleet = tallies, fleet
        self._rails: Callable[[Evidence], Rails] = cache(lambda each: Rails(each, fleet.network))

    def _always_failed(self, cause: Cause, evidence: Evidence) -> set[str]:
        """Its failed cases, unless one through it passed."""
        tallies = (t for t in self._tallies.get(cause, ()) if t.evidence is evidence)
        return {id for tally in tallies if not tally.passes for id in tally.ids}

    def _is_its_ports(self, gpu: Cause, tally: Tally, most_passes: int = 0) -> bool:
        nics = (nic_name(end) for end in tally.bad[0].ends if end.place == gpu.name)
        theirs = (t for nic in nics for t in self._tallies.get(Cause("nic", nic, gpu.when), ()))
        alike = (t for t in theirs if t.evidence is tally.evidence and t.passes <= most_passes)
        return any(tally.ids <= each.ids for each in alike)

    def _to_its_port(self, gpu: Cause) -> list[Tally]:
        """What a GPU does between nodes may be its port's doing, unless it does the same within."""
        within = [t for t in self._tallies[gpu] if t.evidence.within_nodes]
        between = [t for t in self._tallies[gpu] if within and t not in within]
        # A GPU that fails now and then does so in the same way within its node.
        shown = {tally.evidence.symptom for tally in within}
        allowed = {t: 0 if t.evidence.symptom in shown else t.passes for t in between}
        ports = [tally for tally in between if self._is_its_ports(gpu, tally, allowed[tally])]
        if any(not tally.passes and tally not in ports for tally in between):
            return []
        lasting = (t for t in within if len(t.bad) >= _FAILURES_TO_A_PASS * t.passes)
        symptoms = {tally.evidence.symptom for tally in lasting}
        return [tally for tally in ports if tally.evidence.symptom not in symptoms]

    def _is_two_links(self, tally: Tally) -> bool:
        if not tally.evidence.within_nodes or not all(c.slow or repeated(c) for c in tally.bad):
            return False
        links = {link_name(case.producer.place, case.consumer.place) for case in tally.bad}
        ways = {(case.producer.place, case.consumer.place) for case in tally.bad}
        failed = (self._always_failed(Cause("link", name), tally.evidence) for name in links)
        return (len(links), len(ways)) == (2, 4) and all(failed)

    def are_two_links(self, tallies: Iterable[Tally]) -> bool:
        return all(tally.passes and self._is_two_links(tally) for tally in tallies)

    def _to_its_links(self, gpu: Cause) -> list[Tally]:
        """Two links always fail both ways, and all else through the GPU passes. The switches of a
        shared NVLink domain can do that too, and a link would drain the node for them."""
        tallies = self._tallies[gpu]
        return tallies if self.are_two_links(tallies) and not self._fleet.has_shared_domains else []

    def _is_beside_a_dead_port(self, port: Port, evidence: Evidence) -> bool:
        rails = self._rails(evidence)
        beside = filter(None, (next(side, None) for side in rails.sides(port)))
        dead = (other for other in beside if not rails.has_passed(other))
        return any(port[0] not in case.nodes for other in dead for case in rails.cases[other])

    def _lose_unequally(self, ports: set[Port], tally: Tally) -> bool:
        """Each is slow with all its partners, and one far more so than the others."""
        nics = (Cause("nic", f"{node}/{nic}") for node, nic in ports)
        slow = [self._always_failed(nic, tally.evidence) for nic in nics]
        return all(len(ids) > 1 for ids in slow) and any(
            far_slower(
                [case for case in tally.bad if case.id in ids],
                [case for case in tally.bad if case.id not in ids],
            )
            for ids in slow
        )

    def _to_its_ports(self, switch: Cause) -> Iterator[Tally]:
        """All of a PCIe switch's ports, or all but one, fail as their neighbours on the rail do.
        Or they are slow by different amounts, which one bottleneck does not explain."""
        for tally in self._tallies[switch]:
            ends = (end for case in tally.bad if not case.ranks for end in case.ends)
            ports = {port_of(end) for end in ends if self._fleet.holds(switch, end)}
            if len(ports) > 1 and not tally.evidence.within_nodes:
                beside = sum(self._is_beside_a_dead_port(port, tally.evidence) for port in ports)
                unequal = tally.evidence.slow and self._lose_unequally(ports, tally)
                if unequal or beside >= len(ports) - 1:
                    yield tally

    def _to_a_leaf(self, uplink: Cause) -> Iterator[Tally]:
        """Its cases all go through a leaf, at either end, on which more failed and none passed."""
        for tally in self._tallies[uplink]:
            leaves = (c for c in self._fleet.shared_causes(tally.bad[0]) if c.kind == "switch")
            if any(tally.ids < self._always_failed(leaf, tally.evidence) for leaf in leaves):
                yield tally

    def _to_its_domain(self, node: Cause) -> Iterator[Tally]:
        """Nothing like its cases over NVLink passed anywhere in a domain of several nodes. It keeps
        them only if no other node has such failures, and it has the same beyond the domain."""
        own = self._tallies[node]
        beyond = {t.evidence.symptom for t in own if not (t.evidence.within_nodes or t.passes)}
        for tally in (tally for tally in own if tally.evidence.within_nodes):
            for domain in self._fleet.shared_causes(tally.bad[0]):
                if domain.kind == "nvlink-domain" and self._fleet.nodes(domain)[1:]:
                    failed = self._always_failed(domain, tally.evidence)
                    if tally.ids < failed or (
                        tally.ids == failed and tally.evidence.symptom not in beyond
                    ):
                        yield tally

    def _to_one_port(self, whole: Cause) -> Iterator[Tally]:
        """A node or PCIe switch has a symptom only at one port, which always has it."""
        own = self._tallies[whole]
        symptoms = Counter(tally.evidence.symptom for tally in own)
        for tally in (t for t in own if t.passes and symptoms[t.evidence.symptom] == 1):
            ends = (end for end in tally.bad[0].ends if end.nic and self._fleet.holds(whole, end))
            nics = (Cause("nic", nic_name(end)) for end in ends)
            if own[1:] and any(tally.ids <= self._always_failed(n, tally.evidence) for n in nics):
                yield tally

    def given_up(self, cause: Cause) -> list[Tally]:
        if cause.kind == "gpu":
            return self._to_its_port(cause) or self._to_its_links(cause)
        if cause.kind == "node":
            return [*self._to_its_domain(cause), *self._to_one_port(cause)]
        if cause.kind == "pcie-switch":
            return [*self._to_its_ports(cause), *self._to_one_port(cause)]
        return list(self._to_a_leaf(cause)) if cause.kind == "uplink" else []


def two_links(suspect: Suspect, tallies: Tallies, fleet: Fleet) -> list[Cause]:
    """The links that a GPU in a shared NVLink domain is named in place of."""
    if suspect.cause.kind != "gpu" or not _Rivals(tallies, fleet).are_two_links(suspect.tallies):
        return []
    return sorted({c for case in suspect.cases for c in fleet.own_causes(case) if c.kind == "link"})


def contenders(tallies: Tallies, fleet: Fleet) -> Tallies:
    """The tallies by which each part may be chosen."""
    rivals, kept = _Rivals(tallies, fleet), dict(tallies)
    for cause, own in tallies.items():
        if given_up := rivals.given_up(cause):
            kept[cause] = [tally for tally in own if tally not in given_up]
    return kept
