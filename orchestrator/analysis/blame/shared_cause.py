"""Ports that fail alike and side by side are one suspect: their switch, or a cause they share."""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from orchestrator.analysis.blame.depth import with_slower_parts
from orchestrator.analysis.blame.evidence import Evidence, Symptom, repeated, spans_nodes
from orchestrator.analysis.blame.network import port_of
from orchestrator.analysis.blame.parts import BETWEEN_TWO, OF_THE_NETWORK, Cause, Fleet, nic_name
from orchestrator.analysis.blame.proof import Proofs
from orchestrator.analysis.blame.rails import Rails, end_of
from orchestrator.analysis.blame.suspect import Suspect, Tally
from orchestrator.analysis.verdict import INTERMITTENT
from orchestrator.results.records import End

_MANY = 4
"""So many on one leaf or rail are grouped even if they are not adjacent."""
_MANY_PATHS = 3
_MOST_OF_A_RAIL = 0.75
_MORE_THAN_OTHER_RAILS = 3
_MORE_THAN_A_CABLE = 3
"""Two adjacent ports may share a splitter cable. So many are put down to their switch."""

_Placed = tuple[int, Suspect, End]
_Group = tuple[list[Suspect], Suspect]
"""Some suspects, and the one that stands for them."""


def _chief(suspect: Suspect) -> Tally:
    return max(suspect.tallies, key=lambda tally: len(suspect.own_in(tally)))


def _of_pairs_between_nodes(suspect: Suspect) -> bool:
    cases = suspect.own_cases
    return bool(cases) and all(len(case.nodes) > 1 and not case.ranks for case in cases)


def _as_a_port(end: End) -> Cause:
    return Cause("nic", nic_name(end)) if end.nic else Cause("node", end.node)


def _ports_in(suspect: Suspect, fleet: Fleet) -> Iterator[Cause]:
    ends = (end for case in suspect.cases for end in case.ends)
    return (_as_a_port(end) for end in ends if fleet.holds(suspect.cause, end))


def _merged(cause: Cause, members: Sequence[Suspect], ports: Iterable[Cause]) -> Suspect:
    tallies: dict[Evidence, Tally] = {}
    cases: dict[Evidence, dict[str, object]] = defaultdict(dict)
    for tally in (tally for member in members for tally in member.tallies):
        if (whole := tallies.get(tally.evidence)) is None:
            whole = tallies[tally.evidence] = replace(tally, bad=[], passes=0)
        whole.bad += (case for case in tally.bad if case.id not in cases[tally.evidence])
        whole.passes += tally.passes
        cases[tally.evidence].update(dict.fromkeys(case.id for case in tally.bad))
    own = {id for ids in cases.values() for id in ids}
    return Suspect(cause, list(tallies.values()), own, ports=list(dict.fromkeys(ports)))


def _worse_ends(suspect: Suspect, proofs: Proofs) -> Iterator[Cause]:
    """Of each case, the ends that never passed, or else those that fail half of their cases, or
    else the one that fails more. Where next to no port of a rail passed, one pass clears none."""
    for tally in suspect.tallies:
        rails = proofs.rails(tally.evidence)
        lines = (rails.line(port_of(case.producer)) for case in tally.bad)
        dead = {
            first
            for first, line in {line[0]: line for line in lines}.items()
            if sum(not rails.has_passed(port) for port in line) > _MOST_OF_A_RAIL * len(line)
        }
        for case in tally.bad:
            rates = {end: rails.failure_rate(port_of(end)) for end in case.ends}
            worst = max(rates.values())
            clears = rails.line(port_of(case.producer))[0] not in dead
            least = worst if worst == 1 and clears else min(0.5, worst)
            yield from (_as_a_port(end) for end in case.ends if rates[end] >= least)


def _without_gaps(placed: Sequence[_Placed], rails: Rails) -> list[_Placed]:
    """A port that never passed, for a fault of its own, does not part those on either side."""
    line, taken = rails.line(port_of(placed[0][2])), {at for at, _, _ in placed}
    gaps = [at for at, port in enumerate(line) if at not in taken and not rails.has_passed(port)]
    return [(at - bisect(gaps, at), suspect, end) for at, suspect, end in placed]


def _runs(placed: Sequence[_Placed], many: float) -> Iterator[list[_Placed]]:
    """The runs of adjacent ones, and then the rest if there are many in all."""
    runs: list[list[_Placed]] = []
    for each in sorted(placed, key=lambda each: each[0]):
        if runs and each[0] - runs[-1][-1][0] <= 1:
            runs[-1].append(each)
        else:
            runs.append([each])
    yield from (run for run in runs if run[0][0] != run[-1][0])
    rest = [each for run in runs if run[0][0] == run[-1][0] for each in run]
    if len(rest) > 1 and len(placed) >= many:
        yield rest


def _groups(suspects: Iterable[Suspect], proofs: Proofs, fleet: Fleet) -> Iterator[list[_Placed]]:
    network = fleet.network
    alike: dict[tuple[bool, str | None, str | None], list[_Placed]] = defaultdict(list)
    rails = set()
    for suspect in suspects:
        if proof := proofs.of(suspect):
            port = port_of(end := end_of(proof.like, proof.side))
            index = proofs.rails(proof.evidence)
            several = len({e.nic for c in suspect.cases for e in c.ends if e.node == end.node}) > 1
            rail = None if several and suspect.cause.kind == "node" else network.rail(port)
            at = index.at[port] if rail is not None else network.order[end.node]
            alike[proof.evidence.slow, network.leaf(port), rail].append((at, suspect, end))
            rails |= index.names
    counts = Counter(slow for (slow, _, _), placed in alike.items() for _ in placed)
    for (slow, leaf, rail), placed in alike.items():
        if rail is not None and placed[1:] and (proof := proofs.of(placed[0][1])):
            placed = _without_gaps(placed, proofs.rails(proof.evidence))
        if not leaf:  # Nodes in different racks are not side by side.
            placed = [(at + network.racks[end.node], each, end) for at, each, end in placed]
        usual = (counts[slow] - len(placed)) / max(1, len(rails) - 1)
        crowded = _MANY if leaf else max(_MANY, _MORE_THAN_OTHER_RAILS * usual)
        yield from _runs(placed, crowded if leaf or rail is not None else len(placed) + 1)


def _rails_of(suspect: Suspect, fleet: Fleet) -> set[str]:
    """Those of its planned cases. A retest may have tried another."""
    planned = ([c for c in some if not c.retest] for some in (suspect.own_cases, suspect.cases))
    cases = next(filter(None, planned), suspect.own_cases)
    return {fleet.network.rail(port_of(end)) for case in cases for end in case.ends}


def _dead_rails(suspects: Iterable[Suspect], proofs: Proofs, fleet: Fleet) -> Iterator[_Group]:
    """Where next to nothing on a rail passed, no leaf of it can be told from another."""
    on: dict[tuple[Evidence, str], list[Suspect]] = defaultdict(list)
    for suspect in (each for each in suspects if _of_pairs_between_nodes(each)):
        if len(rails := _rails_of(suspect, fleet)) == 1:
            on[_chief(suspect).evidence, rails.pop()].append(suspect)
    for (evidence, rail), members in on.items():
        if members[1:] and any(member.cause.kind == "switch" for member in members):
            index = proofs.rails(evidence)
            line = index.line(port_of(_chief(members[0]).bad[0].producer))
            dead = [port for port in line if not index.has_passed(port)]
            if len(dead) > _MOST_OF_A_RAIL * len(line):
                causes = [Cause("switch", name) for name in map(fleet.network.leaf, dead) if name]
                causes += (each.cause for each in members if each.cause.kind == "switch")
                yield members, _merged(Cause("rail", rail), members, causes)


def _is_stray(suspect: Suspect, proofs: Proofs, fleet: Fleet) -> bool:
    """Whether it is a path through switches that are not known, or an end that may be no more."""
    if not _of_pairs_between_nodes(suspect) or suspect.cause.kind in OF_THE_NETWORK:
        return False
    if not all(Cause("rail", "") in fleet.shared_causes(case) for case in suspect.own_cases):
        return False
    # What fails on more rails than share a PCIe switch is its node's own trouble.
    proof, rails = proofs.of(suspect), _rails_of(suspect, fleet)
    return suspect.cause.kind in BETWEEN_TWO or bool(proof and not proof.likely and len(rails) <= 2)


def _follows_routes(stray: Suspect, fleet: Fleet) -> bool:
    """Some paths of a port fail in every attempt while its others pass, as over a bad cable."""
    cases = stray.own_cases
    always = all(repeated(case) or (case.retest and case.slow) for case in cases)
    passes = (
        stray.cause.kind not in BETWEEN_TWO and sum(tally.passes for tally in stray.tallies) > 1
    )
    several = len(cases) > 1 and any(map(repeated, cases))
    return always and passes and several and not fleet.network.is_on_one_leaf


def _strays(suspects: Iterable[Suspect], proofs: Proofs, fleet: Fleet) -> Iterator[_Group]:
    """A bad uplink spoils a few paths here and there. With no topology, they go with the group on
    their rail that does the same, or make one if they are several or always fail."""
    alike: dict[tuple[Symptom, str], list[Suspect]] = defaultdict(list)
    for suspect in suspects:
        if suspect.cause.kind == "rail" or _is_stray(suspect, proofs, fleet):
            rails = _rails_of(suspect, fleet)
            if suspect.cause.kind != "rail" or len(rails) == 1:
                alike[_chief(suspect).evidence.symptom, min(rails)].append(suspect)
    for (_, rail), some in alike.items():
        groups = [each for each in some if each.cause.kind == "rail"][:1]
        strays = [each for each in some if each.cause.kind != "rail"]
        cases = sum(len(each.own) for each in strays)
        several = bool(strays[1:]) and cases >= _MANY_PATHS
        if strays and (groups or several or any(_follows_routes(s, fleet) for s in strays)):
            ports = [port for group in groups for port in group.ports]
            ports += (port for stray in strays for port in _worse_ends(stray, proofs))
            yield groups + strays, _merged(Cause("rail", rail), groups + strays, ports)


def domain_of(suspect: Suspect, fleet: Fleet) -> Cause | None:
    """The NVLink domain that all of its cases go through."""
    shared = [fleet.shared_causes(case) for case in suspect.own_cases] or [frozenset()]
    return next((c for c in frozenset.intersection(*shared) if c.kind == "nvlink-domain"), None)


def _in_one_domain(suspects: Iterable[Suspect], proofs: Proofs, fleet: Fleet) -> Iterator[_Group]:
    """NVLink switches that fail now and then spoil a few paths on each of their nodes."""
    alike: dict[tuple[Cause, Symptom], list[Suspect]] = defaultdict(list)
    for suspect in suspects:
        always = sum(case.code != INTERMITTENT for case in suspect.own_cases)
        lasting = always > 1 and not any(tally.passes for tally in suspect.tallies)
        if (domain := domain_of(suspect, fleet)) and (suspect.cause == domain or not lasting):
            alike[domain, _chief(suspect).evidence.symptom].append(suspect)
    for (domain, _), members in alike.items():
        if members[1:] and spans_nodes([case for each in members for case in each.own_cases]):
            yield members, _merged(domain, members, ())


def _side_by_side(suspects: Sequence[Suspect], proofs: Proofs, fleet: Fleet) -> list[Suspect]:
    stands_for: dict[Suspect, Suspect] = {}
    leaves = {suspect.cause: [suspect] for suspect in suspects if suspect.cause.kind == "switch"}
    on_leaves: dict[Cause, list[Cause]] = defaultdict(list)
    for group in _groups(suspects, proofs, fleet):
        port = port_of(group[0][2])
        # A PCIe switch has ports on other rails, so one is a suspect of its own as well. Several
        # side by side are more likely behind a leaf that has all those rails.
        wider = [suspect for _, suspect, _ in group if suspect.cause.kind == "pcie-switch"]
        members = [suspect for _, suspect, _ in group if wider[1:] or suspect not in wider]
        ports = [s.cause if s.cause.kind == "node" else _as_a_port(end) for _, s, end in group]
        ports += (port for suspect in wider if wider[1:] for port in _ports_in(suspect, fleet))
        leaf = Cause("switch", fleet.network.leaf(port) or "")
        if leaf.name and (leaf in leaves or len(group) >= _MORE_THAN_A_CABLE):
            leaves.setdefault(leaf, []).extend(members)
            on_leaves[leaf] += ports
        elif members:
            one = _merged(Cause("rail", fleet.network.rail(port)), members, ports)
            stands_for |= dict.fromkeys(members, one)
    for leaf, ports in on_leaves.items():
        stands_for |= dict.fromkeys(leaves[leaf], _merged(leaf, leaves[leaf], ports))
    for slow in (False, True):  # Rails may share their spines.
        rails = [s for s in suspects if s.cause.kind == "rail"]
        if rails := [s for s in rails if s.tallies[0].evidence.slow == slow]:
            ports = [port for suspect in rails for port in _worse_ends(suspect, proofs)]
            stands_for |= dict.fromkeys(rails, _merged(rails[0].cause, rails, ports))
    return list(dict.fromkeys(stands_for.get(suspect, suspect) for suspect in suspects))


def grouped(suspects: Sequence[Suspect], proofs: Proofs, fleet: Fleet) -> list[Suspect]:
    """The same suspects, with one in the place of each group. What is far slower stays apart."""
    suspects = _side_by_side(suspects, proofs, fleet)
    for find in (_dead_rails, _strays, _in_one_domain):
        stands_for = {s: one for members, one in find(suspects, proofs, fleet) for s in members}
        suspects = list(dict.fromkeys(stands_for.get(suspect, suspect) for suspect in suspects))
    return with_slower_parts(suspects, fleet)
