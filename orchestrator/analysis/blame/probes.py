"""The further cases that would tell suspects apart: each doubtful end against a known-good one.

Between nodes they are one round, in which each GPU and each port has at most one case.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from orchestrator.analysis.blame.evidence import CaseSets, Evidence
from orchestrator.analysis.blame.network import Port, port_of
from orchestrator.analysis.blame.parts import BETWEEN_TWO, OF_THE_NETWORK, Cause, Fleet
from orchestrator.analysis.blame.proof import Proof, Proofs
from orchestrator.analysis.blame.rails import OTHER, Rails, end_of
from orchestrator.analysis.blame.suspect import Suspect, Tally
from orchestrator.analysis.retest import Retest
from orchestrator.inventory.records import CPU
from orchestrator.plan.endpoints import answers_to
from orchestrator.results.records import CaseResult, End
from orchestrator.role.workload import Side

_MOST_FOR_AN_END = 2
"""Retests that were not judged do not go on for ever."""
_MOST_SPOILT = 4
_NEIGHBOURS = 4
"""So many ports may share a port's leaf, where no topology says."""
_MOST_FOR_A_PROOF = 12
_MOST_CONTROLS = 4
_PLAIN = 12
"""A switch with so many failed cases and no rival needs no more."""
_SURVEYED = 16
_SURVEYED_WITH_NO_LEAF = 7
_ENOUGH_OF_A_LEAF = 128
"""So many ports around a failure get a case in a round, until they have had so many."""
_ENOUGH_OF_A_SPINE = 48
"""One bad spine among eight fails some of so many paths, 998 times in 1,000."""

Pair = tuple[End, End]


def _pair(end: End, side: Side, other: End) -> Pair:
    return (end, other) if side == "producer" else (other, end)


def _can_retest(case: CaseResult) -> bool:
    """A pass without the load would clear nobody, and an injected fault goes with its test. Only a
    pair can be given another partner."""
    alone = case.load == "alone" and case.code != "slow-under-load"
    return alone and not case.inject and not case.ranks


class _Ends:
    """What one set of evidence knows about each end."""

    def __init__(self, evidence: Evidence, sets: CaseSets) -> None:
        cases, good = evidence.near(evidence.cases), evidence.near(evidence.good)
        self.tried = {(case.producer, case.consumer) for case in cases}
        self.passed = {side: {end_of(case, side) for case in good} for side in OTHER}
        self.accused = {end for case in evidence.bad for end in case.ends}
        retests = [case for case in cases if case.retest]
        self.retests = Counter((end_of(case, side), side) for case in retests for side in OTHER)
        told = {case.id for case in chain(evidence.bad, good)}
        failed = (case for case in retests if case.status == "fail" and sets.may_accuse(case))
        spoilt = (case for case in failed if case.id not in told)
        self.spoilt = Counter((end_of(case, side), side) for case in spoilt for side in OTHER)
        """The retests that another fault made fail, so that they say nothing of this one."""


class Probes:
    def __init__(self, fleet: Fleet, sets: CaseSets, proofs: Proofs) -> None:
        self._fleet, self._peers, self._sets, self._proofs = fleet, fleet.peers, sets, proofs
        self._known: dict[Evidence, _Ends] = {}
        self._busy: set[tuple[str, str | None]] = set()
        self._sick: set[Port] = set()
        self._suspects: set[Cause] = set()
        self._spread: set[Evidence] = set()
        self._retests: list[Retest] = []

    def _ends(self, evidence: Evidence) -> _Ends:
        if evidence not in self._known:
            self._known[evidence] = _Ends(evidence, self._sets)
        return self._known[evidence]

    def _allows(self, like: CaseResult, end: End) -> bool:
        """A GPU that the test's `gpus` leaves out may be someone else's."""
        test, device = self._sets.tests.get(like.test), self._peers.device(end)
        if not (test and test.gpus and device) or device.kind == "cpu":
            return True
        own = end.place in (like.producer.place, like.consumer.place)
        return own or any(answers_to(device, gpu) for gpu in test.gpus)

    def _held(self, end: End) -> list[tuple[str, str | None]]:
        names = [end.nic] if end.nic and end.device == CPU else [end.device, end.nic or end.device]
        return [(end.node, name) for name in names + ["uplinks"] * self._sets.is_far(end)]

    def _ask(self, evidence: Evidence, like: CaseResult, pairs: Iterable[Pair]) -> bool:
        """Asks for the first of these that is new, and whose ends are free in this round."""
        known = self._ends(evidence)
        for pair in pairs:
            if pair in known.tried or not all(self._allows(like, end) for end in pair):
                continue
            held = [*self._held(pair[0]), *self._held(pair[1])] * (pair[0].node != pair[1].node)
            if self._busy.isdisjoint(held):
                self._busy.update(held)
                known.tried.add(pair)
                self._retests.append(Retest(like, *pair))
                return True
        return False

    def _spare_devices(self, evidence: Evidence, end: End, like: CaseResult) -> list[End]:
        """The node's other GPUs of the same model, each with its own NIC. The best come first."""
        device, node = self._peers.device(end), self._peers.nodes.get(end.node)
        if device is None or node is None or end.device == CPU:
            return []
        up = {nic.name for nic in node.nics if nic.active and nic.usable}
        others = [d for d in node.devices if d.id != device.id and d.model == device.model]
        others.sort(key=lambda d: d.pcie_switch != device.pcie_switch)
        spares = [
            End.on(node, d, end.nic and (d.nearest_nic or end.nic))
            for d in others
            if d.state == "ready" and not (end.nic and d.port_missing)
        ]
        spares = [s for s in spares if (not s.nic or s.nic in up) and self._allows(like, s)]
        return sorted(spares, key=lambda spare: spare in self._ends(evidence).accused)

    def _spare_nic(self, rails: Rails, end: End) -> str | None:
        nic, node = self._peers.nic(end), self._peers.nodes.get(end.node)
        if nic is None or node is None:
            return None
        compute = node.compute_ports
        sort = nic.model, nic.link_layer, nic.name in compute
        ports = [n for n in node.nics if n != nic and n.active and n.usable]
        names = [n.name for n in ports if (n.model, n.link_layer, n.name in compute) == sort]
        return min(names, key=lambda name: (end.node, name) not in rails.at, default=None)

    def _suspect_leaves_last(self, rails: Rails, end: End, ports: Iterable[Port]) -> Iterator[Port]:
        """A failure with a port on another suspect leaf would be put down to that leaf, and may be
        put down to its suspect uplinks. If only such ports have passed, another rail is better."""
        leaf_of = self._fleet.network.leaf
        own, behind_uplinks, on_leaves, good = leaf_of(port_of(end)), [], [], False
        for port in ports:
            leaf = leaf_of(port)
            if leaf and leaf != own and Cause("switch", leaf) in self._suspects:
                on_leaves.append(port)
            elif leaf and leaf != own and Cause("uplink", leaf) in self._suspects:
                behind_uplinks.append(port)
            else:
                good = good or rails.has_passed(port)
                yield port
        yield from () if good else rails.on_other_rails(port_of(end))
        yield from (*behind_uplinks, *on_leaves)

    def _with_one_of(
        self, evidence: Evidence, end: End, side: Side, like: CaseResult, ports: Iterable[Port]
    ) -> bool:
        """Pairs the end with the first of these ports that is known to be good."""
        if not self._busy.isdisjoint(self._held(end)):
            return False
        good = self._proofs.rails(evidence).passed[OTHER[side]]
        others = (good[port] for port in ports if port in good and port not in self._sick)
        return self._ask(evidence, like, (_pair(end, side, other) for other in others))

    def _with_any_of(
        self, evidence: Evidence, end: End, side: Side, like: CaseResult, ports: Iterable[Port]
    ) -> bool:
        """Behind a bad uplink or spine, no good partner may be in reach. So one that is no suspect
        must do, and a pass clears both."""
        ends = self._proofs.rails(evidence).ends
        others = (ends[port] for port in ports if port not in self._sick)
        return self._ask(evidence, like, (_pair(end, side, other) for other in others))

    def _on_another_rail(
        self, evidence: Evidence, end: End, side: Side, like: CaseResult
    ) -> Iterator[Pair]:
        """For a rail that the test does not use, good partners change their port too."""
        rails, network = self._proofs.rails(evidence), self._fleet.network
        good, rail = rails.passed[OTHER[side]], network.rail(port_of(end))
        for port in rails.nearest(port_of(end_of(like, side))):
            if port in good and port not in self._sick:
                nics = (nic.name for nic in self._peers.nodes[port[0]].nics if nic.active)
                if nic := next((n for n in nics if network.rail((port[0], n)) == rail), None):
                    spares = self._spare_devices(evidence, good[port], like)
                    spare = next((each for each in spares if each.nic == nic), good[port])
                    yield _pair(end, side, spare.model_copy(update={"nic": nic}))

    def _against_a_good_one(
        self, evidence: Evidence, end: End, side: Side, like: CaseResult, most: int
    ) -> None:
        known = self._ends(evidence)
        spoilt = known.spoilt[end, side]
        if end in known.passed[side] or known.retests[end, side] >= most + min(
            spoilt, _MOST_SPOILT
        ):
            return
        if evidence.within_nodes:
            spares = self._spare_devices(evidence, end, like)
            good = [spare for spare in spares if spare in known.passed[OTHER[side]]]
            good += (spare for spare in spares if spare not in known.accused)
            asked = self._ask(evidence, like, (_pair(end, side, other) for other in good))
        else:
            rails, network, port = self._proofs.rails(evidence), self._fleet.network, port_of(end)
            mine, theirs = (port_of(end_of(like, each)) for each in (side, OTHER[side]))
            # A listed pair may join two rails, of which each reaches only the other.
            across = network.rail(mine) != network.rail(theirs) and not network.leaf(port)
            ports = chain([theirs], rails.nearest(theirs)) if across else rails.nearest(port)
            others = self._suspect_leaves_last(rails, end, (p for p in ports if p[0] != end.node))
            near = len(rails.on_its_leaf(port)) if network.leaf(port) else _NEIGHBOURS
            beside = islice(rails.nearest(port), near if spoilt else 0)
            asked = self._with_any_of(evidence, end, side, like, beside)
            asked = asked or self._with_one_of(evidence, end, side, like, others)
            if not asked and not across and network.rail(port) != network.rail(mine):
                pairs = self._on_another_rail(evidence, end, side, like)
                asked = self._ask(evidence, like, pairs)
        known.retests[end, side] += _MOST_FOR_A_PROOF * asked

    def _doubtful_ends(self, suspect: Suspect, tally: Tally, *, own: bool) -> None:
        """An end that has not passed is in doubt until it fails with a partner that has. Among
        failures by chance, that takes more than once."""
        whole_nodes = suspect.cause.kind in ("node", "label")
        passed = self._ends(tally.evidence).passed

        def key(case: CaseResult, side: Side) -> object:
            return end_of(case, side).node if whole_nodes else end_of(case, side), side

        def shown(case: CaseResult, side: Side) -> bool:
            partner_passes = end_of(case, OTHER[side]) in passed[OTHER[side]]
            return case.id in suspect.own and (partner_passes or case.retest)

        ends = [(c, side) for c in tally.bad if c.producer != c.consumer for side in OTHER]
        ends = [e for e in ends if self._fleet.holds(suspect.cause, end_of(*e)) == own]
        ends = [each for each in ends if own or port_of(end_of(*each)) not in self._sick]
        done = {key(*each) for each in ends if own and shown(*each) and not tally.by_chance}
        most = _MOST_FOR_A_PROOF if tally.by_chance else _MOST_FOR_AN_END
        # A retest may come upon a fault that no planned case showed.
        new = all(case.retest for case in suspect.cases)
        for case, side in ends:
            if key(case, side) not in done and (new or not case.retest):
                done.add(key(case, side))
                self._against_a_good_one(tally.evidence, end_of(case, side), side, case, most)

    def _within_a_node(self, evidence: Evidence, case: CaseResult) -> Iterator[Pair]:
        a, b = case.producer, case.consumer
        spares = [s for s in self._spare_devices(evidence, a, case) if s.device != b.device]
        if a == b:
            yield from ((spare, spare) for spare in spares[:1])
        elif len(spares) >= 2:
            yield spares[0], spares[1]
        elif not evidence.slow:
            yield from ((a, a), (b, b))

    def _swaps(self, evidence: Evidence, case: CaseResult, side: Side) -> Iterator[End]:
        """Its GPU with another NIC, its NIC with another GPU, and its node with neither."""
        end = end_of(case, side)
        spare = next(iter(self._spare_devices(evidence, end, case)), None)
        nic = spare and spare.nic != end.nic and spare.nic
        if nic := nic or self._spare_nic(self._proofs.rails(evidence), end):
            yield end.model_copy(update={"nic": nic})
        if spare:
            yield from (spare.model_copy(update={"nic": each}) for each in (end.nic, nic) if each)

    def _other_members(self, evidence: Evidence, labels: list[str], case: CaseResult) -> None:
        """The failed case again, on a node that has some of the tied labels but not all."""
        members = [set(self._fleet.members[label]) for label in labels]
        shared = set.intersection(*members)
        for node in (self._peers.nodes[min(names - shared)] for names in members if names - shared):
            twins = [
                End.on(node, device, end.nic)
                for end, like in ((end, self._peers.device(end)) for end in case.ends)
                for device in node.devices
                if like and (device.kind, device.index) == (like.kind, like.index)
            ]
            if len(twins) == 2 and evidence.within_nodes:
                self._ask(evidence, case, [(twins[0], twins[1])])
            elif twins:
                self._against_a_good_one(evidence, twins[0], "producer", case, _MOST_FOR_AN_END)

    def _ties(self, suspect: Suspect, tally: Tally) -> None:
        evidence, tied = tally.evidence, [suspect.cause, *suspect.tied]
        case = min(suspect.own_in(tally), key=lambda case: case.retest)
        if any(cause.kind == "link" for cause in tied):
            self._ask(evidence, case, [(case.consumer, case.producer)])
        if labels := [cause.name for cause in tied if cause.kind == "label"]:
            self._other_members(evidence, labels, case)
        devices = [cause for cause in tied if cause.kind in ("gpu", "nic", "pcie-switch", "node")]
        nodes = {node for cause in devices for node in self._fleet.nodes(cause)}
        if evidence.within_nodes:
            for pair in self._within_a_node(evidence, case) if devices else ():
                self._ask(evidence, case, [pair])
        elif all(cause.kind != "direction" for cause in tied):  # Which end it is comes first.
            for side in (side for side in OTHER if end_of(case, side).node in nodes):
                for end in self._swaps(evidence, case, side):
                    self._against_a_good_one(evidence, end, side, case, 1)

    def _witness(self, proof: Proof) -> None:
        """The part again, with the nearest partner that it has not failed with."""
        evidence, like = proof.evidence, proof.like
        end, rails = end_of(like, proof.side), self._proofs.rails(evidence)
        if sum(case.retest for case in rails.cases[port_of(end)]) < _MOST_FOR_A_PROOF:
            ports = list(islice(rails.nearest(port_of(end)), 4 * _MOST_FOR_A_PROOF))
            new = (port for port in ports if port[0] not in proof.partners)
            unknown = (port for port in ports[:2] if not rails.has_passed(port))
            if not self._with_any_of(evidence, end, proof.side, like, unknown):
                others = self._suspect_leaves_last(rails, end, chain(new, ports))
                self._with_one_of(evidence, end, proof.side, like, others)

    def _control(self, evidence: Evidence, like: CaseResult, port: Port, *, far: bool) -> bool:
        """A good port with another. It sends and receives in turn."""
        rails = self._proofs.rails(evidence)
        turn = len(rails.cases[port])
        sides: list[Side] = ["producer", "consumer"]
        return any(
            self._with_one_of(
                evidence,
                end,
                side,
                like,
                rails.farthest(port, turn) if far else rails.nearest(port),
            )
            for side in sides[:: 1 if (turn + rails.at[port]) % 2 else -1]
            if (end := rails.passed[side].get(port)) and port not in self._sick
        )

    def _survey(self, cause: Cause, evidence: Evidence, cases: Sequence[CaseResult]) -> None:
        """More cases like the failed ones on the same leaves, to see whether others fail there."""
        rails, leaf_of = self._proofs.rails(evidence), self._fleet.network.leaf
        for case in cases[:_PLAIN]:
            ports = list(map(port_of, case.ends))
            far = leaf_of(ports[0]) is None or leaf_of(ports[0]) != leaf_of(ports[1])
            for port in [port for port in ports if leaf_of(port) == cause.name] or ports:
                most = _SURVEYED if leaf_of(port) else _SURVEYED_WITH_NO_LEAF
                around = rails.on_its_leaf(port) if leaf_of(port) else rails.nearest(port)
                around = [port, *islice(around, most - 1)]
                if sum(c.retest for each in around for c in rails.cases[each]) < _ENOUGH_OF_A_LEAF:
                    for each in around:
                        self._control(evidence, case, each, far=far)

    def _other_uplinks(
        self, evidence: Evidence, like: CaseResult, suspects: Sequence[Suspect]
    ) -> None:
        """A bad spine and bad uplinks look alike until enough paths have crossed it elsewhere."""
        if evidence in self._spread:
            return
        self._spread.add(evidence)
        fleet, rails = self._fleet, self._proofs.rails(evidence)
        accused = {each.cause for each in suspects if each.cause.kind == "uplink"}
        spines = (case for each in suspects if each.cause.kind == "spine" for case in each.cases)
        accused.update(uplink for case in spines for uplink in fleet.uplinks(case))
        crossing = filter(fleet.crosses_leaves, evidence.cases)
        elsewhere = sum(accused.isdisjoint(fleet.shared_causes(case)) for case in crossing)
        ports = [p for p in rails.at if Cause("uplink", fleet.network.leaf(p) or "") not in accused]
        ports.sort(key=lambda port: len(rails.cases[port]))
        asked = (self._control(evidence, like, port, far=True) for port in ports)
        list(islice(filter(None, asked), max(0, _ENOUGH_OF_A_SPINE - elsewhere)))

    def _surveys(self, suspects: Sequence[Suspect], open: Sequence[tuple[Suspect, Tally]]) -> None:
        for suspect, tally in open:
            own, between = suspect.own_in(tally), (*BETWEEN_TWO, *OF_THE_NETWORK)
            thin = suspect.tied or len(own) < _PLAIN
            # A port that passes with its neighbours may have failed for an uplink.
            proof = self._proofs.of(suspect)
            cleared = proof and not proof.likely and tally.passes > len(own)
            doubted = suspect.cause.kind in between or cleared
            if thin and doubted and not tally.evidence.within_nodes:
                self._survey(suspect.cause, tally.evidence, own)
        for cause, tally in (each for suspect in suspects for each in suspect.worse):
            if cause.kind == "uplink" and _can_retest(tally.bad[0]):
                self._survey(cause, tally.evidence, tally.bad)
        for suspect, tally in open:
            few = suspect.cause.kind == "spine" and len(suspect.own) < 2 * _PLAIN
            if few or suspect.cause.kind == "uplink":
                self._other_uplinks(tally.evidence, suspect.own_in(tally)[0], suspects)

    def round(self, suspects: Sequence[Suspect], grouped: Iterable[Suspect]) -> list[Retest]:
        """What is most in doubt gets the ports first. The `grouped` suspects need no proof."""
        open = [
            (suspect, tally)
            for suspect in suspects
            for tally in suspect.tallies
            if (own := suspect.own_in(tally)) and _can_retest(own[0])
        ]
        self._sick = {
            port_of(end)
            for suspect, tally in open
            for case in tally.bad
            for end in case.ends
            if not tally.passes and self._fleet.holds(suspect.cause, end)
        }
        self._suspects = {suspect.cause for suspect in suspects}
        single = set(suspects).difference(grouped)
        proofs = [proof for s in suspects if s in single and (proof := self._proofs.of(s))]
        proofs = [proof for proof in proofs if not proof.proven and _can_retest(proof.like)]
        # A large fault of the network has more doubtful ends than there are good partners.
        large = {s for s in suspects if s.cause.kind in OF_THE_NETWORK and len(s.own) >= _PLAIN}
        open.sort(key=lambda each: each[0] in large)
        for proof in (proof for proof in proofs if large and not proof.likely):
            self._witness(proof)
        for suspect, tally in open:
            self._doubtful_ends(suspect, tally, own=False)
        for suspect, tally in open:
            if suspect.tied and suspect in single:
                self._ties(suspect, tally)
        for suspect, tally in open:
            if suspect.cause.kind != "switch" or tally.passes:
                self._doubtful_ends(suspect, tally, own=True)
        for proof in proofs:
            self._witness(proof)
        for proof in proofs:
            asked = (
                self._control(proof.evidence, proof.like, p, far=False) for p in proof.controls
            )
            list(islice(filter(None, asked), _MOST_CONTROLS))
        self._surveys(suspects, open)
        return self._retests
