"""When much of the fleet fails alike, what the nodes share is at fault, and none is drained."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from orchestrator.analysis import wording
from orchestrator.analysis.blame.evidence import Evidence, nodes_of, repeated, spans_nodes
from orchestrator.analysis.blame.parts import BETWEEN_TWO, OF_THE_NETWORK, Fleet, link_ends
from orchestrator.analysis.blame.settings import with_settings
from orchestrator.analysis.blame.suspect import Suspect
from orchestrator.inventory.records import Node
from orchestrator.results.records import CaseResult, Finding

_MANY = 4


class CommonCause(NamedTuple):
    cases: list[CaseResult]
    nodes: set[str]
    tested: set[str]
    suspects: Sequence[Suspect] = ()


def _tested(evidence_sets: Iterable[Evidence]) -> set[str]:
    return nodes_of(c for each in evidence_sets for c in each.cases if c.status in ("pass", "fail"))


def _symptom(cases: Iterable[CaseResult]) -> tuple[str, str]:
    kinds = Counter((c.workload, "slow" if c.slow else str(c.code)) for c in cases)
    return kinds.most_common(1)[0][0]


def everywhere(evidence: Evidence) -> CommonCause | None:
    """Next to nothing passed, so there is no pattern to look for."""
    if len(evidence.bad) < 9 * len(evidence.good) or not spans_nodes(evidence.bad):
        return None
    nodes, tested = nodes_of(evidence.bad), _tested([evidence])
    return CommonCause(evidence.bad, nodes, tested) if 2 * len(nodes) > len(tested) else None


def _place(suspect: Suspect, fleet: Fleet) -> object:
    """Where the part is in its node, by the numbers that its GPUs have on like nodes."""
    ends = {end.place: end for case in suspect.cases for end in case.ends}
    place = [
        str(fleet.peers.usual_index(ends[name])) if name in ends else name.partition("/")[2]
        for name in link_ends(suspect.cause.name)
    ]
    return suspect.cause.kind, *(sorted(place) if suspect.cause.kind == "link" else place)


def _in_one_place(group: list[Suspect], tested: set[str], fleet: Fleet) -> Iterator[CommonCause]:
    """What all like nodes show in the same place accuses no part, however few they are."""
    places: dict[object, list[Suspect]] = defaultdict(list)
    for suspect in group if group[1:] else ():
        if "/" in suspect.cause.name and len(fleet.nodes(suspect.cause)) == 1:
            places[_place(suspect, fleet), fleet.like(*fleet.nodes(suspect.cause))].append(suspect)
    for there in places.values():
        nodes = {node for suspect in there for node in fleet.nodes(suspect.cause)}
        if len(nodes) > 1 and nodes >= tested & fleet.like(min(nodes)):
            yield CommonCause([c for each in there for c in each.cases], nodes, tested, there)


def _is_stray(suspect: Suspect) -> bool:
    """One path between nodes that failed once says nothing of what its nodes have in common."""
    path = suspect.cause.kind in BETWEEN_TWO and suspect.only_between_nodes
    return path and not any(map(repeated, suspect.cases))


def among(suspects: Iterable[Suspect], fleet: Fleet) -> Iterator[CommonCause]:
    alike = defaultdict(list)
    for suspect in suspects:
        if not (suspect.cause.kind in OF_THE_NETWORK or suspect.ports or _is_stray(suspect)):
            alike[_symptom(suspect.cases), suspect.only_between_nodes].append(suspect)
    for group in alike.values():
        tested = _tested({tally.evidence for suspect in group for tally in suspect.tallies})
        touched: set[str] = set()
        wholly: set[str] = set()
        for suspect in group:
            nodes = fleet.nodes(suspect.cause)
            # A bad link, or a rack's bad uplink, is one fault however many nodes it joins.
            whole = suspect.cause.kind in ("node", "label") and suspect.cause.when != "crossing"
            touched.update(tested.intersection(nodes) if whole else nodes[:1])
            wholly.update(tested.intersection(nodes) if whole else ())
        most = len(wholly) > max(1, len(tested) / 2)
        many = len(group) >= _MANY and len(touched) >= _MANY and 4 * len(touched) > len(tested)
        if most or many:
            yield CommonCause([c for each in group for c in each.cases], touched, tested, group)
        else:
            yield from _in_one_place(group, tested, fleet)


def _traits(node: Node) -> set[str]:
    system = {f"{name} {value}" for name, value in node.system.items() if value}
    models = {device.model for device in node.devices if device.kind != "cpu"}
    return {f"{key}={value}" for key, value in node.labels.items()} | system | models


def _finding(common_causes: Sequence[CommonCause], known: Mapping[str, Node]) -> Finding:
    cases = [case for common in common_causes for case in common.cases]
    nodes = {node for common in common_causes for node in common.nodes}
    tested = {node for common in common_causes for node in common.tested}
    evidence = [
        f"{wording.count(len(cases), 'case')} on {wording.hosts(nodes)}.",
        f"For example {wording.example(min(cases, key=lambda case: case.status != 'fail'))}",
    ]
    traits = {name: _traits(known[name]) if name in known else set() for name in tested}
    shared = set.intersection(*(traits[name] for name in nodes))
    shared = shared.difference(*(traits[name] for name in tested - nodes))
    if shared:
        only = ", and no other node," if tested - nodes else ""
        evidence.append(f"All of them{only} have: {wording.some(sorted(shared))}.")
    if parts := [suspect.cause.name for common in common_causes for suspect in common.suspects]:
        evidence.append(f"Taken one by one, the parts would be {wording.some(parts)}.")
    found = wording.finding(
        "common-cause",
        "fail" if any(case.status == "fail" for case in cases) else "warn",
        "suspect",
        f"A common cause: {wording.some((case.test for case in cases), 3)} fails alike on "
        f"{len(nodes):,} of {len(tested):,} nodes, as {_symptom(cases)[1]}.",
        evidence=(*evidence, "No node is drained: so many are not likely to break at once."),
        cases=wording.ids(cases),
    )
    return with_settings(found, cases, tested - nodes, known)


def findings(common_causes: Iterable[CommonCause], nodes: Mapping[str, Node]) -> list[Finding]:
    alike = defaultdict(list)
    for common in common_causes:
        alike[_symptom(common.cases)].append(common)
    return [_finding(each, nodes) for each in alike.values()]
