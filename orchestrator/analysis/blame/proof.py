"""Whether a fault between nodes follows a part of one node, and is not the network's.

Routes are not known, and a switch may fail now and then. So the part must fail with known-good
partners on its own leaf, where no uplink or spine is on the way. And it must fail so much more
often than the ports around it that chance is no explanation, by Fisher's exact test.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, islice
from typing import NamedTuple

from orchestrator.analysis.blame.evidence import Evidence
from orchestrator.analysis.blame.network import Port, port_of
from orchestrator.analysis.blame.parts import BETWEEN_TWO, OF_A_NODE, Fleet
from orchestrator.analysis.blame.rails import OTHER, Rails, end_of
from orchestrator.analysis.blame.suspect import Suspect, Tally
from orchestrator.results.records import CaseResult
from orchestrator.role.workload import Side

_CHANCE_TO_NAME = 0.02
_CHANCE_TO_DRAIN = 0.001
_FEWEST_FAILURES = 4
_PARTNERS_TO_NAME = 3
"""For a part that never passed."""
_CHANCE_IF_IT_NEVER_PASSED = 0.1
"""Behind a switch that fails more often than not, some healthy ports never pass."""
_NEIGHBOURS = 2
"""On each side, where no topology says which ports share a leaf."""


class Proof(NamedTuple):
    likely: bool
    """Enough to name the part."""
    proven: bool
    """Enough to drain its node."""
    words: str
    """What was shown, or what is lacking."""
    like: CaseResult
    side: Side
    """A failed case and the part's side in it, for more retests."""
    evidence: Evidence
    partners: set[str]
    controls: list[Port]
    """The ports around it, whose passes would add to the proof."""
    alone: bool
    """Whether it may be the only port in use on its leaf."""
    unlike_its_routes: bool
    """Whether it is alone, and fails far more often than other paths over the same spines."""
    lasting: bool
    """Whether no like case through it passed."""


def _chance(failures: int, passes: int, other_failures: int, other_passes: int) -> float:
    """That so many of all the failures fall on the part's cases, if every case is as likely."""
    own, bad = failures + passes, failures + other_failures
    total = own + other_failures + other_passes
    ways = (math.comb(bad, n) * math.comb(total - bad, own - n) for n in range(failures, own + 1))
    return sum(ways) / math.comb(total, own)


class Proofs:
    """Weighs each suspect against the failures that the others leave unexplained."""

    def __init__(self, suspects: Sequence[Suspect], fleet: Fleet) -> None:
        self._fleet = fleet
        self._rails: dict[Evidence, Rails] = {}
        self._proofs: dict[Suspect, Proof | None] = {}
        lasting = [
            (suspect, tally)
            for suspect in suspects
            for tally in suspect.tallies
            if not tally.passes and suspect.cause.kind not in BETWEEN_TWO and suspect.cases[2:]
        ]
        self._explained = {case.id for _, tally in lasting for case in tally.bad}
        self._sick = {
            port_of(end)
            for suspect, tally in lasting
            for case in tally.bad
            for end in case.ends
            if fleet.holds(suspect.cause, end)
        }

    def rails(self, evidence: Evidence) -> Rails:
        if evidence not in self._rails:
            self._rails[evidence] = Rails(evidence, self._fleet.network)
        return self._rails[evidence]

    def of(self, suspect: Suspect) -> Proof | None:
        """None unless it is a part of one node that only pairs between nodes accuse."""
        if suspect not in self._proofs:
            applies = suspect.cause.kind in OF_A_NODE and suspect.only_between_nodes
            tallies = (t for t in suspect.tallies if suspect.own_in(t) and not t.bad[0].ranks)
            proofs = [self._proof(suspect, tally) for tally in tallies] if applies else []
            self._proofs[suspect] = max(
                proofs,
                key=lambda p: (
                    p.proven,
                    p.like.load == "alone",
                    p.likely,
                    p.lasting,
                    len(p.partners),
                ),
                default=None,
            )
        return self._proofs[suspect]

    def _counts(
        self, rails: Rails, ports: Iterable[Port], node: str, *, within_leaves: bool = False
    ) -> tuple[int, int]:
        """The failures and passes of these ports with other partners than the node."""
        cases = {c.id: c for port in ports for c in rails.cases[port] if node not in c.nodes}
        ids = [id for id, c in cases.items() if not within_leaves or self._within_a_leaf(c)]
        failed = [id in rails.bad for id in ids if id not in self._explained or id not in rails.bad]
        return sum(failed), len(failed) - sum(failed)

    def _within_a_leaf(self, case: CaseResult) -> bool:
        return len({self._fleet.network.leaf(port_of(end)) for end in case.ends}) == 1

    def _beside(self, rails: Rails, port: Port, most: int) -> list[list[Port]]:
        sides = ((other for other in side if other not in self._sick) for side in rails.sides(port))
        return [list(islice(side, most)) for side in sides]

    def _around(self, rails: Rails, ports: Collection[Port]) -> list[list[Port]]:
        """Sets of ports, of which one at least shares the part's leaves."""
        on_leaves = (other for port in ports for other in rails.on_its_leaf(port))
        if mates := [other for other in on_leaves if other not in self._sick]:
            return [mates]
        before, after = [], []
        for port in ports:
            left, right = self._beside(rails, port, _NEIGHBOURS)
            before += (left + right)[:_NEIGHBOURS]
            after += (right + left)[:_NEIGHBOURS]
        return [before, after]

    def _may_be_alone(self, rails: Rails, port: Port) -> bool:
        """Whether no port that has passed need be on its leaf, where no topology says. It may share
        its leaf with only one of its two neighbours."""
        beside = (next(side, None) for side in rails.sides(port))
        between_good_ones = all(other and rails.has_passed(other) for other in beside)
        return not (between_good_ones or self._fleet.network.is_on_one_leaf)

    def _unlike_other_nodes(self, rails: Rails, node: str, tally: Tally) -> bool:
        """It never passed, while paths between distant nodes do. A static route goes by the
        destination, so each of those counts once."""
        if tally.passes:
            return False
        cases = chain(tally.evidence.good, tally.evidence.bad)
        failed = [c.id in rails.bad for c in cases if node not in c.nodes and rails.is_distant(c)]
        routes = len({case.consumer.node for case in tally.bad})
        return _chance(routes, 0, sum(failed), len(failed) - sum(failed)) <= _CHANCE_TO_NAME

    def _unlike_its_node(self, rails: Rails, ports: Collection[Port], tally: Tally) -> bool:
        """A PCIe switch fails on several rails, far more often than its node's other ports. Those
        cross the same spines, and each rail has another leaf."""
        [node] = {name for name, _ in ports}
        if len(set(map(self._fleet.network.rail, ports))) < 2:
            return False
        nics = self._fleet.peers.nodes[node].nics
        others = {(node, nic.name) for nic in nics}.difference(ports)
        failed = [case.id in rails.bad for port in others for case in rails.cases.get(port, ())]
        chance = _chance(len(tally.bad), tally.passes, sum(failed), len(failed) - sum(failed))
        return chance <= _CHANCE_TO_NAME

    def _proof(self, suspect: Suspect, tally: Tally) -> Proof:
        rails, network = self.rails(tally.evidence), self._fleet.network
        [node] = self._fleet.nodes(suspect.cause)
        own: list[tuple[CaseResult, Side]] = [
            (case, "producer" if case.producer.node == node else "consumer")
            for case in suspect.own_in(tally)
        ]
        failed = [c for c, at in own if port_of(end_of(c, OTHER[at])) in rails.passed[OTHER[at]]]
        # On a rail where nothing passes there is no partner for a retest.
        with_a_good_one = {case.id for case in failed}
        like, side = min(own, key=lambda each: (each[0].retest, each[0].id not in with_a_good_one))
        port = port_of(end_of(like, side))
        ports = Counter(port_of(end_of(*each)) for each in own)
        partners = {name for case in failed for name in case.nodes} - {node}

        pools = self._around(rails, ports)
        counts = [self._counts(rails, pool, node) for pool in pools]
        chance = max(_chance(len(failed), tally.passes, *each) for each in counts)
        # Each failure that nothing explains is one more try at a coincidence.
        strays = len(rails.bad - self._explained - suspect.own)
        if leaf := network.leaf(port):
            mates = {name for name, _ in rails.on_its_leaf(port)}
            inside = [case for case in failed if self._within_a_leaf(case)]
            well = {name for name, _ in pools[0]} & mates
            near = len({name for case in inside for name in case.nodes} & mates) >= min(
                2, len(well)
            )
            where, alone = f"on its own leaf, {leaf}", not inside
            if strays:
                passed = {c.id: c for p in ports for c in rails.cases[p] if c.id not in rails.bad}
                passes = sum(map(self._within_a_leaf, passed.values())) if tally.passes else 0
                others = self._counts(rails, pools[0], node, within_leaves=True)
                within = _chance(len(inside), passes, *others) * (1 + others[0])
                chance, strays = (within, 0) if within < chance * (1 + strays) else (chance, strays)
        else:
            near = all(name in partners for s in self._beside(rails, port, 1) for name, _ in s)
            where, alone = "on the nodes next to it", self._may_be_alone(rails, port)
            strays = strays if any(bad for bad, _ in counts) else min(strays, _FEWEST_FAILURES)

        everyone = {other[0] for other in rails.line(port) if other not in self._sick} - {node}
        with_all = bool(partners) and everyone <= partners and not tally.passes and not strays
        clear = len(failed) >= _FEWEST_FAILURES and chance * (1 + strays) <= _CHANCE_TO_DRAIN
        proven = near and not alone and (with_all or clear)
        if proven:
            words = f"It failed with known-good partners on {len(partners)} nodes, some {where}."
        elif not near:
            words = f"it has not failed with enough known-good partners {where}"
        elif alone:
            words = "it may be the only port in use on its leaf, so the switch may be at fault"
        else:
            words = "too few cases set it apart from the ports around it"
        never = not tally.passes and len(partners) >= _PARTNERS_TO_NAME
        controls = list(dict.fromkeys(other for pool in pools for other in pool))
        if never and chance > _CHANCE_IF_IT_NEVER_PASSED:
            never = not any(rails.fails_now_and_then(other, node) for other in controls)
        likely = clear or never or (near and (with_all or chance <= _CHANCE_TO_NAME))
        unlike = suspect.cause.kind == "pcie-switch" and self._unlike_its_node(rails, ports, tally)
        unlike = alone and (unlike or self._unlike_other_nodes(rails, node, tally))
        about = like, side, tally.evidence, partners, controls
        return Proof(likely, proven, words, *about, alone, unlike, not tally.passes)
