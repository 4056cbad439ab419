"""From failed and slow cases to findings, asking for more cases where the evidence is thin."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from orchestrator.analysis import wording
from orchestrator.analysis.blame import common_cause
from orchestrator.analysis.blame.acknowledged import Cases, KnownFaults
from orchestrator.analysis.blame.common_cause import CommonCause
from orchestrator.analysis.blame.cover import blame
from orchestrator.analysis.blame.evidence import CaseSets, Evidence
from orchestrator.analysis.blame.findings import Findings, gravity
from orchestrator.analysis.blame.groups import Groups
from orchestrator.analysis.blame.memory import Memory, corrupting
from orchestrator.analysis.blame.network import Network
from orchestrator.analysis.blame.parts import OF_THE_NETWORK, Fleet, link_ends, nic_name
from orchestrator.analysis.blame.probes import Probes
from orchestrator.analysis.blame.proof import Proofs
from orchestrator.analysis.blame.recurrence import Recurrence
from orchestrator.analysis.blame.settings import with_settings
from orchestrator.analysis.blame.shared_cause import grouped
from orchestrator.analysis.blame.suspect import Suspect, Tally
from orchestrator.analysis.peer_groups import PeerGroups, is_control
from orchestrator.analysis.retest import MEMORY, Measured, Retest
from orchestrator.analysis.routes.evidence import RouteEvidence
from orchestrator.analysis.routes.figures import Figures
from orchestrator.analysis.routes.retests import RouteRetests
from orchestrator.analysis.speed.findings import slow_controls
from orchestrator.analysis.speed.judgement import Speeds
from orchestrator.inventory.records import gpu_name
from orchestrator.results.causes import Causes
from orchestrator.results.parts import VANISHED
from orchestrator.results.past import Past
from orchestrator.results.records import CaseResult, End, Finding, Part, Results
from orchestrator.scenario.model import Scenario

ROUNDS = 7
"""Of retests across nodes, those that confirm slowness included."""
_FEWEST_ROUNDS = 4
_PLAINLY_COMMON = 12
"""So many suspects of one common cause are not examined one by one."""


def _joined(
    found: Finding, cases: Iterable[str], drain: Iterable[str] = (), *lines: str
) -> Finding:
    more = {"cases": cases, "drain": drain, "evidence": lines}
    update = {name: tuple(dict.fromkeys((*getattr(found, name), *more[name]))) for name in more}
    return found.model_copy(update=update)


def _also(home: Finding, found: Finding) -> Finding:
    """The last line of a suspect's evidence says whether its node is drained."""
    joined = _joined(home, found.cases, found.drain, found.summary)
    if home.topic != "suspect":
        return joined
    last = (home if home.drain or not found.drain else found).evidence[-1]
    lines = (*home.evidence[:-1], found.summary, *found.evidence[:-1], last)
    more = len(joined.cases) - len(home.cases)
    also = f" It also explains {wording.count(more, 'case')} of groups." if more else ""
    return joined.model_copy(update={"evidence": lines, "summary": home.summary + also})


def _place(like: CaseResult, producer: End, consumer: End) -> object:
    return like.test, like.check, like.size, like.isolation, producer, consumer


def _everywhere(evidence: Evidence) -> CommonCause | None:
    """Memory is retested only on suspects, so it says nothing of the fleet if all of those fail."""
    chosen = all(case.retest and case.workload == MEMORY for case in evidence.bad)
    return None if chosen else common_cause.everywhere(evidence)


class Blamed(NamedTuple):
    suspects: list[Suspect]
    """Each by itself."""
    grouped: list[Suspect]
    """The same, with one for all that are likely to share a cause."""
    common_causes: list[CommonCause]
    proofs: Proofs
    groups: Groups
    memory: Memory
    of_memory: list[Suspect]
    """Those of `suspects` whose memory is bad, which no other partner could add to."""
    routes: RouteEvidence


class Localisation:
    def __init__(
        self,
        scenario: Scenario,
        peers: PeerGroups,
        results: Results,
        past: Past | None,
        losses: Sequence[Finding],
    ) -> None:
        self.peers, self.sets, self._time = peers, CaseSets(scenario, peers), scenario.retest_time
        known = bool(scenario.topology and scenario.topology.states_its_spines)
        network = Network(
            results.nodes, results.topology, scenario.switch_labels, spines_are_known=known
        )
        self.fleet = Fleet(peers, network)
        day = results.run.started.date()
        self.known = KnownFaults(scenario.acknowledged, day, self.fleet, losses)
        self._recurrence = Recurrence(past, self.fleet)

    def _weigh(self, speeds: Speeds, groups: Groups, *, controls: bool) -> list[Evidence]:
        cases = speeds.cases
        slow = {
            id: q for id, q in speeds.slow.items() if is_control(cases[id].workload) == controls
        }
        if groups.taken:
            cases = {id: case for id, case in cases.items() if id not in groups.taken}
        if not slow and (controls or all(case.status != "fail" for case in cases.values())):
            return []
        return self.sets.weigh(cases, slow, speeds.fast)

    def _taken_by_a_switch(self, evidence: Evidence, suspects: Sequence[Suspect]) -> bool:
        """A test whose every case crosses a dead uplink or spine needs no further cause."""
        uplinks = [each for each in suspects if each.cause.kind == "uplink"]
        spines = [each for each in suspects if each.cause.kind == "spine"]
        for suspect in uplinks + spines:
            if all(suspect.cause in self.fleet.shared_causes(case) for case in evidence.bad):
                suspect.add(Tally(evidence, suspect.cause.kind, evidence.bad, len(evidence.good)))
                suspect.own.update(wording.ids(evidence.bad))
                return True
        return False

    def blame(self, speeds: Speeds) -> Blamed:
        groups = Groups(speeds.cases, self.sets.tests, self.fleet)
        memory = Memory(speeds.cases.values(), self.fleet)
        common = {e: _everywhere(e) for e in self._weigh(speeds, groups, controls=False)}
        of_memory, rest = memory.take([evidence for evidence in common if not common[evidence]])
        suspects = [*of_memory, *blame(rest, self.fleet)]
        left = [c for e, c in common.items() if c and not self._taken_by_a_switch(e, suspects)]
        for suspect in suspects:
            self._recurrence.follow(suspect)
        proofs = Proofs(suspects, self.fleet)
        together = [*of_memory, *grouped(suspects[len(of_memory) :], proofs, self.fleet)]
        routes = RouteEvidence(Figures(speeds.cases.values(), suspects, proofs, self.fleet))
        return Blamed(suspects, together, left, proofs, groups, memory, of_memory, routes)

    def _may_go_on(self, measured: Measured) -> bool:
        """With pairs. Not after a round that brought nothing new."""
        _, *rounds = measured.rounds
        turns = sum(any(len(case.nodes) > 1 for case in turn) for turn in measured.turns)
        most = max(_FEWEST_ROUNDS, ROUNDS - turns)
        return all(rounds) and len(rounds) < most

    def retests(self, blamed: Blamed, measured: Measured) -> list[Retest]:
        """The next round: of pairs, or else of subgroups, or else of memory.

        Results that came with retests get none.
        """
        if measured.rounds[0] or measured.seconds >= self._time:
            return []
        plain = {
            suspect
            for common in common_cause.among(blamed.grouped, self.fleet)
            if len(common.suspects) >= _PLAINLY_COMMON
            for suspect in common.suspects
        }
        plain.update(blamed.of_memory)
        doubtful = [suspect for suspect in blamed.suspects if suspect not in plain]
        retests = self._probes(doubtful, blamed, measured)
        if self._may_go_on(measured):
            done = max((each.route_round for each in measured.asked), default=0)
            retests = RouteRetests(blamed.routes, retests, done).round()
        if retests := retests or blamed.groups.retests(measured):
            return retests
        single = corrupting((each for each in blamed.grouped if each not in plain), self.fleet)
        return blamed.memory.retests([*single, *blamed.groups.corrupting()], measured)

    def _probes(self, doubtful: list[Suspect], blamed: Blamed, measured: Measured) -> list[Retest]:
        if not blamed.suspects or not self._may_go_on(measured):
            return []
        pairs = (r for r in measured.asked if not (r.ends or r.route_round))
        asked = {_place(r.like, r.producer, r.consumer) for r in pairs}
        in_groups = set(blamed.suspects).difference(blamed.grouped)
        wanted = Probes(self.fleet, self.sets, blamed.proofs).round(doubtful, in_groups)
        new = {_place(r.like, r.producer, r.consumer): r for r in wanted}
        return [retest for place, retest in new.items() if place not in asked]

    def _may_take(self, found: Finding, case: CaseResult) -> bool:
        """A known fault takes only what it explains. A retest accuses nothing by itself."""
        if case.retest or not all(self.known.on([part], found) for part in found.parts):
            return True
        if found.code == VANISHED:  # Its name is another device's now.
            return False
        names = {case.blocked_on or case.producer.node}
        for end in (end for end in case.ends if case.blocked_on in (None, end.node)):
            names |= {f"{end.node}/{gpu_name(end.index, end.vendor)}", nic_name(end)}
        return any(part.name in names for part in found.parts)

    def _with_the_rest(self, findings: list[Finding], speeds: Speeds) -> list[Finding]:
        """Gives a finding to the failures that are no evidence: those that were never placed, and
        retests that could only have cleared a part."""
        explained = {id for found in findings for id in found.cases}
        about: dict[str, list[int]] = defaultdict(list)
        of_test: dict[str, list[int]] = defaultdict(list)
        for at, found in ((at, f) for at, f in enumerate(findings) if f.severity == "fail"):
            for node in (node for part in found.parts for node in part.nodes):
                about[node].append(at)
            for test in {speeds.cases[id].test for id in found.cases if id in speeds.cases}:
                of_test[test].append(at)
        homes: dict[int | str, list[CaseResult]] = defaultdict(list)
        for case in speeds.cases.values():
            if case.status == "fail" and case.id not in explained:
                near = [at for node in case.nodes for at in about[node]]
                near = [at for at in near if self._may_take(findings[at], case)]
                if not near and case.collective and case.retest and case.slow:
                    near = of_test.get(case.test, near)  # It says nothing of its first node.
                homes[min(near) if near else case.blocked_on or case.producer.node].append(case)
        for home, cases in homes.items():
            if isinstance(home, int):
                findings[home] = _joined(findings[home], wording.ids(cases))
                continue
            summary = f"Suspect: node {home}, in {wording.count(len(cases), 'failed case')}."
            fields = {"evidence": (wording.example(cases[0]),), "cases": wording.ids(cases)}
            part = Part(kind="node", name=home, nodes=(home,))
            findings.append(
                wording.finding("suspect-node", "fail", "suspect", summary, parts=(part,), **fields)
            )
        return findings

    def _add(self, findings: list[Finding], found: Finding, cases: Cases) -> None:
        """What splitting a group has found joins a finding that names the same part already."""
        names = {part.name for part in found.parts}
        # A GPU that other tests have convicted settles a tie of it, a link of it, or its node.
        around = {end for name in names for end in link_ends(name)} if len(names) <= 2 else set()
        excused = self.known.covering(found, cases)
        for at, home in enumerate(findings):
            own = {part.name for part in home.parts}
            within = bool(home.drain and not found.drain) and around.issuperset(home.drain)
            same = own and (own == names or (len(own) == 1 and (own <= around or within)))
            same = same and home.severity == "fail" and home.code not in (VANISHED, "in-doubt")
            if same and (excused or not self.known.covering(home, cases)):
                findings[at] = _also(home, found)
                return
        findings.append(found)

    def findings(
        self, hardware: Sequence[Finding], blamed: Blamed, speeds: Speeds
    ) -> list[Finding]:
        """`hardware`, with the cases that it explains, and then the suspects for the others."""
        findings = list(hardware)
        faulty = {
            part.name: at
            for at, found in enumerate(hardware)
            # A GPU's index passes to the next one when it vanishes.
            if found.severity == "fail" and found.code != VANISHED
            for part in found.parts
        }
        cases = Cases(speeds.cases)
        common_causes, unexplained, named = list(blamed.common_causes), [], {}
        shared = [s for s in blamed.grouped if s.cause.kind in (*OF_THE_NETWORK, "nvlink-domain")]
        causes = Causes(speeds.cases.values())
        writer = Findings(self.fleet, blamed.proofs, causes, self._recurrence, shared)
        for suspect in sorted(blamed.grouped, key=gravity):
            found = writer.of(suspect)
            ends = (end for part in found.parts for end in link_ends(part.name) if "/" in end)
            names = [*(part.name for part in found.parts), *ends]
            if suspect.cause.kind in OF_THE_NETWORK:  # One port's own fault does not explain it.
                names = []
            excused = self.known.covering(found, cases)
            homes = (faulty[name] for name in names if name in faulty)
            # A known fault would excuse all that joins it.
            homes = (at for at in homes if excused or not self.known.covering(hardware[at], cases))
            if (at := next(homes, None)) is not None:
                findings[at] = _joined(findings[at], found.cases, found.drain, found.summary)
                continue
            named[suspect] = found
            if not excused:
                unexplained.append(suspect)
        for common in common_cause.among(unexplained, self.fleet):
            common_causes.append(common)
            for suspect in common.suspects:
                del named[suspect]
        of_groups = blamed.groups.findings(causes)
        common_causes += of_groups.common_causes
        findings += common_cause.findings(common_causes, self.peers.nodes)
        evidence_sets = {tally.evidence for suspect in named for tally in suspect.tallies}
        accused = {name for found in named.values() for part in found.parts for name in part.nodes}
        well = {each: each.nodes_that_passed - accused for each in evidence_sets}
        for suspect, found in named.items():
            if suspect.cause.kind not in OF_THE_NETWORK:
                passed = (name for tally in suspect.tallies for name in well[tally.evidence])
                found = with_settings(found, suspect.own_cases, passed, self.peers.nodes)
            findings.append(found)
        for found in of_groups.findings:
            self._add(findings, found, cases)
        findings = [blamed.memory.explained(found, cases.of(found)) for found in findings]
        of_controls = self._weigh(speeds, blamed.groups, controls=True)
        controls = blame([evidence for evidence in of_controls if evidence.slow], self.fleet)
        return [*self._with_the_rest(findings, speeds), *slow_controls(controls)]
