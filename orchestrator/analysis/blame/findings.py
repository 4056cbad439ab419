"""A suspect as a finding: what speaks against it, who is cleared, and whether to drain its node."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median

from orchestrator.analysis import wording
from orchestrator.analysis.blame.evidence import Symptom, bandwidth_of, corrupts, nodes_of, repeated
from orchestrator.analysis.blame.network import port_of, switches_of
from orchestrator.analysis.blame.parts import BETWEEN_TWO, OF_A_NODE, OF_THE_NETWORK, Cause, Fleet
from orchestrator.analysis.blame.proof import Proofs
from orchestrator.analysis.blame.recurrence import ENOUGH_NIGHTS, Recurrence
from orchestrator.analysis.blame.shared_cause import domain_of
from orchestrator.analysis.blame.suspect import Suspect
from orchestrator.analysis.verdict import INTERMITTENT
from orchestrator.results.causes import Causes, failed_as
from orchestrator.results.codes import next_step
from orchestrator.results.records import CaseResult, End, Finding, Part

_NOUNS = {
    "direction": "the direction",
    "link": "the link",
    "nic": "NIC",
    "gpu": "GPU",
    "pcie-switch": "the PCIe switch",
    "nvlink-domain": "the NVLink domain",
    "node": "node",
    "uplink": "an uplink of",
    "switch": "switch",
    "spine": "a spine among",
    "label": "the nodes with",
}
_WHEN = {
    "producer": "It is at fault only at the producer's end.",
    "consumer": "It is at fault only at the consumer's end.",
    "crossing": "Only paths that enter or leave these nodes are at fault, not those among them.",
}
_LARGEST_DRAINED_LABEL = 0.25
_SLIGHT = 0.85
_FEWEST_SLOW_RETESTS = 3
"""Each is measured only once, so fewer may be noise."""

_Troubled = dict[tuple[Symptom, str | None], Cause]
"""A suspect of the network for each symptom and rail. A spine's rail is None, for any."""


def title(cause: Cause) -> str:
    if cause.kind == "rail":
        return f"the switches of rail {cause.name}" if cause.name else "the network"
    names = switches_of(cause.name)
    noun = "the spine" if cause.kind == "spine" and len(names) == 1 else _NOUNS[cause.kind]
    return f"{noun} {wording.some(names)}"


def _name(end: End) -> str:
    return f"{end.place} with {end.nic}" if end.nic else end.place


def gravity(suspect: Suspect) -> int:
    """Corruption comes first, and slowness last."""
    if any(map(corrupts, suspect.own_cases)):
        return 0
    return 2 if all(tally.evidence.slow for tally in suspect.tallies) else 1


def _may_be_noise(cases: Sequence[CaseResult]) -> bool:
    return len(cases) < _FEWEST_SLOW_RETESTS and all(case.retest and case.slow for case in cases)


def _is_slight(suspect: Suspect) -> bool:
    """Among millions of paths, heavy-tailed noise now and then slows one in all its turns."""
    case, *more = suspect.cases
    if more or case.code != "slow-path" or suspect.cause.kind != "direction":
        return False
    usual = [speed for good in suspect.tallies[0].evidence.good if (speed := bandwidth_of(good))]
    return case.slow == "bandwidth" and bandwidth_of(case) > median(usual or [math.inf]) * _SLIGHT


def _singles_out(case: CaseResult, suspect: Suspect, nodes: set[str]) -> bool:
    """A group across nodes tells against one of them only if the ranks on all the others have
    passed, and nothing through the suspect has."""
    if not case.ranks or len(case.nodes) == 1:
        return True
    tally = next(tally for tally in suspect.tallies if any(bad is case for bad in tally.bad))
    others = {end for end in case.ends if end.node not in nodes}
    return len(nodes) == 1 and not tally.passes and others <= tally.evidence.passed


@dataclass
class Findings:
    fleet: Fleet
    proofs: Proofs
    causes: Causes
    recurrence: Recurrence
    shared: Sequence[Suspect]
    """The suspects that lie between nodes: of the network, and NVLink domains."""

    @cached_property
    def _troubled_rails(self) -> _Troubled:
        return self._by_rail(each for each in self.shared if each.cause.kind in OF_THE_NETWORK)

    @cached_property
    def _troubled_routes(self) -> _Troubled:
        """Without the groups of ports that never pass, which are no trouble of the way to them."""
        return self._by_rail(
            each
            for each in self.shared
            if each.cause.kind in OF_THE_NETWORK
            if not each.ports or any(tally.passes for tally in each.tallies)
        )

    def _by_rail(self, suspects: Iterable[Suspect]) -> _Troubled:
        found: _Troubled = {}
        for suspect in suspects:
            for tally in suspect.tallies:
                ports = {port_of(end) for case in tally.bad for end in case.ends}
                rails: set[str | None] = set(map(self.fleet.network.rail, ports))
                for rail in [None] if suspect.cause.kind == "spine" else rails:
                    found.setdefault((tally.evidence.symptom, rail), suspect.cause)
        return found

    def _fails_alike(self, suspect: Suspect, troubled: _Troubled) -> Cause | None:
        """A suspect of the network that does the same on the same rails. The topology may be wrong
        or absent, so the part may well be behind it."""
        alike = [
            troubled.get((tally.evidence.symptom, self.fleet.network.rail(port)))
            or troubled.get((tally.evidence.symptom, None))
            for tally in suspect.tallies
            for case in suspect.own_in(tally)
            for port in (port_of(e) for e in case.ends if self.fleet.holds(suspect.cause, e))
        ]
        return alike[0] if alike and all(alike) and suspect.only_between_nodes else None

    def _repeated(self, suspect: Suspect) -> tuple[list[CaseResult], str]:
        """Its own cases that show a lasting fault of the hardware, or else why there are none."""
        cases = suspect.own_cases
        if not (real := [case for case in cases if not self.causes.not_hardware(case)]):
            return [], str(self.causes.not_hardware(cases[0]))
        returns = self._returns(suspect)
        again = [c for c in real if repeated(c) or (returns and c.code == INTERMITTENT)]
        if not again or _may_be_noise(again):
            flaky = any(case.code == INTERMITTENT for case in cases)
            return [], "its attempts differed" if flaky else "it was not repeated with fresh roles"
        if _is_slight(suspect) and not self.recurrence.nights(suspect.cause):
            return [], "one path lost a little speed, on one night"
        if all(case.refusal for case in cases) and not any(
            t.evidence.good for t in suspect.tallies
        ):
            return (
                [],
                "no such case passed anywhere, so the driver may be refusing the test's settings",
            )
        return again, ""

    def _within_its_node(self, suspect: Suspect) -> Suspect:
        """The suspect without its cases between nodes, unless they bear out those within: they have
        the same symptom, and no suspect of the network has it. No proof is asked of those cases."""
        inner = [t for t in suspect.tallies if t.evidence.within_nodes and suspect.own_in(t)]
        symptoms = {tally.evidence.symptom for tally in inner}
        rest = (t for t in suspect.tallies if t not in inner and suspect.own_in(t))
        alike = [tally for tally in rest if tally.evidence.symptom in symptoms]
        if not inner or any(
            not tally.passes
            or not self._fails_alike(replace(suspect, tallies=[tally]), self._troubled_rails)
            for tally in alike
        ):
            return suspect
        return replace(suspect, tallies=inner)

    def _may_be_its_domain(self, suspect: Suspect, again: Sequence[CaseResult]) -> bool:
        if not self.fleet.has_shared_domains:
            return False
        if not domain_of(suspect := self._within_its_node(suspect), self.fleet):
            return False
        if suspect.cause.kind == "gpu" and self._returns(suspect):
            return False
        own = {case.id for case in suspect.own_cases}
        again = [case for case in again if case.id in own]
        return len(again) < 2 or any(tally.passes for tally in suspect.tallies)

    def _returns(self, suspect: Suspect) -> bool:
        return len(self.recurrence.nights(suspect.cause)) >= ENOUGH_NIGHTS

    def _unproven(self, suspect: Suspect, again: Sequence[CaseResult]) -> str:
        """Why the fault may lie outside its node. Empty if it cannot."""
        rivals = frozenset.intersection(*map(self.fleet.shared_causes, again))
        rivals &= {s.cause for s in self.shared if s.cause.kind in ("switch", "nvlink-domain")}
        rivals |= {tied for tied in suspect.tied if tied.kind in OF_THE_NETWORK}
        rivals |= {suspect.within} if suspect.within else set()
        if rivals := rivals - {suspect.cause}:
            return f"{title(min(rivals))} may be at fault"
        if (proof := self.proofs.of(suspect)) and not proof.proven:
            return proof.words
        if proof and (excuse := self.causes.not_hardware(proof.like)):
            return excuse
        if self._may_be_its_domain(suspect, again):
            return "it failed only now and then, as the switches of its NVLink domain may"
        if other := self._fails_alike(suspect, self._troubled_rails):
            return f"paths through {title(other)} fail alike, and it may be one of them"
        return ""

    def _drain(self, suspect: Suspect, parts: Sequence[Part]) -> tuple[tuple[str, ...], str]:
        """The nodes, or else why there are none."""
        nodes, cause = {node for part in parts for node in part.nodes}, suspect.cause
        if cause.kind in OF_THE_NETWORK:
            return (), "the fault lies in the network"
        if cause.kind == "nvlink-domain" and self.fleet.has_shared_domains:
            return (), "the domain's switches lie between nodes, and not in one"
        again, why_not = self._repeated(suspect)
        if why_not:
            return (), why_not
        again = [case for case in again if _singles_out(case, suspect, nodes)]
        if not again or (len(nodes) > 1 and len(parts) > 1):
            return (), "it is not known which node is at fault"
        if why_not := self._unproven(suspect, again):
            return (), why_not
        if len(nodes) == 1:
            return tuple(nodes), ""
        within = [case for case in again if len(case.nodes) == 1]
        if cause.kind != "label" or cause.when or not within:
            return (), "the fault lies between nodes, and not in one"
        if len(nodes) > _LARGEST_DRAINED_LABEL * self.fleet.size:
            return (), "these are over a quarter of the fleet"
        return tuple(sorted(nodes & nodes_of(within))), ""

    def _cleared(self, suspect: Suspect) -> Iterator[str]:
        for tally in suspect.tallies:
            ends = {end for case in suspect.own_in(tally) for end in case.ends}
            for end in ends & tally.evidence.passed:
                if not self.fleet.holds(suspect.cause, end):
                    yield _name(end)

    def _evidence(self, suspect: Suspect) -> Iterator[str]:
        cases = sorted(suspect.own_cases, key=lambda c: (not corrupts(c), c.slow is not None))
        by_test: dict[tuple[str, str], list[CaseResult]] = defaultdict(list)
        for case in cases:
            by_test[wording.test_of(case), "slow" if case.slow else "failed"].append(case)
        yield from wording.capped(
            [
                f"{test}: {wording.count(len(some), 'case')} {how}, as {wording.symptoms(some)}."
                for (test, how), some in by_test.items()
            ],
            4,
        )
        example = min(cases, key=lambda c: (not corrupts(c), not repeated(c), c.retest))
        yield f"For example {wording.example(example)}"
        if suspect.ports:
            yield f"These fail alike: {wording.some(port.name for port in suspect.ports)}."
        else:
            passes = sum(tally.passes for tally in suspect.tallies)
            others = wording.count(passes, "like case") if passes else "No like case"
            wrong = passes and any(corrupts(c) for t in suspect.tallies for c in t.evidence.good)
            yield f"{others} through it passed{' or only had wrong bytes' if wrong else ''}."
        if suspect.cause.kind in ("switch", "uplink") and (on := self.fleet.nodes(suspect.cause)):
            yield f"Its nodes are {wording.hosts(on)}."
        if suspect.within:
            rest = title(suspect.within)
            yield (
                f"Its slow routes are far slower than the others over {rest}."
                if suspect.cause.kind == "uplink"
                else f"In every attempt it was far slower than the rest of {rest}."
            )
        if suspect.cause.when and not suspect.tied:
            yield _WHEN[suspect.cause.when]
        if not suspect.ports and (cleared := wording.some(sorted(self._cleared(suspect)))):
            yield f"These pass with other partners, which clears them: {cleared}."
        if retests := sum(case.retest and len(case.ends) > 1 for case in cases):
            yield f"It also failed {wording.count(retests, 'retest')} against other partners."
        if (proof := self.proofs.of(suspect)) and proof.proven:
            yield proof.words
        if nights := self.recurrence.nights(suspect.cause):
            runs = wording.count(len(nights), "earlier run")
            yield f"It was a suspect in {runs}, last on {nights[-1]:%Y-%m-%d}."

    def _summary(self, suspect: Suspect, causes: Sequence[Cause]) -> tuple[str, str]:
        cases = suspect.cases
        how = "slow" if all(case.slow for case in cases) else "failed"
        tests = wording.some((case.test for case in cases), 3)
        what = f"{wording.count(len(cases), f'{how} case')} of {tests}"
        if suspect.cause.kind == "rail":
            nodes = wording.hosts(node for port in causes for node in self.fleet.nodes(port))
            ports = wording.count(len(causes), "node" if causes[0].kind == "node" else "port")
            if causes[0].kind == "switch":
                ports = f"the leaves of rail {suspect.cause.name}"
            return "shared-cause", f"A shared cause is likely for {ports} on {nodes}, in {what}."
        proof, either = self.proofs.of(suspect), title(causes[-1])
        if len(causes) > 1:
            either = f"{wording.some(map(title, causes[:-1]), 12)} or {either}"
        returns = self._returns(suspect)
        doubted = (proof and not proof.likely and not returns) or _may_be_noise(suspect.own_cases)
        # All of a lone port's paths cross the spine, so there it fails more than other ports do.
        alone = proof and proof.alone and not proof.unlike_its_routes
        doubted = doubted or bool(alone and self._fails_alike(suspect, self._troubled_routes))
        doubted = doubted and not suspect.within
        # A tie of one node's parts would accuse that node, though some cases through them passed.
        passes = any(tally.passes for tally in suspect.tallies)
        in_a_node = all(cause.kind in OF_A_NODE for cause in causes) and (
            len(set(map(self.fleet.nodes, causes))) == 1
        )
        if doubted and ((in_a_node and passes) or len(causes) == 1):
            return "in-doubt", f"In doubt: {either}, in {what}."
        if len(causes) > 1:
            return "suspects-tied", f"Suspect: {either}. Nothing tells them apart in {what}."
        return f"suspect-{suspect.cause.kind}", f"Suspect: {title(causes[0])}, in {what}."

    def _on_its_route(self, suspect: Suspect) -> list[Cause]:
        """A path between leaves that keeps failing may be the only one to take a bad uplink. Other
        paths over that leaf's uplinks do not clear them, since they may take other cables."""
        cases = suspect.own_cases
        lasting = any(repeated(case) for case in cases) and not _may_be_noise(cases)
        if suspect.cause.kind not in BETWEEN_TWO or not lasting or _is_slight(suspect):
            return []
        crossed = frozenset.intersection(*map(self.fleet.shared_causes, cases))
        return sorted(cause for cause in crossed if cause.kind == "uplink")

    def of(self, suspect: Suspect) -> Finding:
        tied = suspect.cause, *suspect.tied, *self._on_its_route(suspect)
        causes = list({cause[:2]: cause for cause in tied}.values())
        causes = suspect.ports if suspect.cause.kind == "rail" else causes
        parts = tuple(dict.fromkeys(part for cause in causes for part in self.fleet.parts(cause)))
        code, summary = self._summary(suspect, causes)
        drain, why_not = self._drain(suspect, parts)
        again = any(map(repeated, suspect.own_cases))
        last = "It failed again with fresh roles." if again else "It keeps coming back."
        found = wording.finding(
            code,
            "fail" if any(case.status == "fail" for case in suspect.cases) else "warn",
            "suspect",
            summary,
            parts=parts,
            evidence=(
                *self._evidence(suspect),
                f"No node is drained: {why_not}." if why_not else last,
            ),
            cases=wording.ids(suspect.cases),
            drain=drain,
        )
        own = suspect.own_cases
        if all(map(self.causes.not_hardware, own)) and not own[0].inject:
            # Nobody should replace a GPU for an error in a plug-in.
            step = next_step(failed_as(own[0])) or "Read the cases' reasons and their roles' logs."
            return found.model_copy(update={"next_step": step})
        if all(failed_as(case) == "likely-fallback" and len(case.nodes) == 1 for case in own):
            return found.model_copy(update={"next_step": next_step("likely-fallback")})
        return found
