"""The smallest set of parts that explains the failed and slow cases.

This is a set cover, solved greedily. Naming a part costs 1, and the passes through it cost more.
A few cost a fixed amount each. Many cost what it takes to say which of its cases failed, so a spine
that fails one case in ten is still preferred to a hundred links.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from orchestrator.analysis.blame.evidence import Evidence, nodes_of, spans_nodes
from orchestrator.analysis.blame.parts import (
    OF_A_NODE,
    OF_THE_NETWORK,
    SMALLEST_FIRST,
    Cause,
    Fleet,
)
from orchestrator.analysis.blame.rivals import contenders, two_links
from orchestrator.analysis.blame.spines import with_spines
from orchestrator.analysis.blame.suspect import Suspect, Tallies, Tally
from orchestrator.analysis.verdict import INTERMITTENT
from orchestrator.inventory.records import CPU
from orchestrator.results.records import CaseResult

_PASS_COST_IF_INTERMITTENT = 0.15
_PASS_COST_OF_A_LABEL = 2.0
_AS_GOOD = 0.51
"""Switches whose costs differ by less are not told apart. A leaf pays 0.5 more than its uplinks do
for the same cases, if only some of them fail."""
_WORTH_A_LOOK = -0.75
"""A part that falls short of being named by no more than this gets retests."""
_PLAINLY_SLOW = 6
_WITHIN = {"spine": ("uplink",), "rail": ("rail", "nic"), "switch": ("nic",)}


def _count_passes(evidence: Evidence, tallies: dict[Cause, Tally], fleet: Fleet) -> None:
    accused = nodes_of(evidence.bad)
    shared = Counter(map(fleet.shared_causes, evidence.good))
    passes = Counter(
        cause
        for case in evidence.good
        if not accused.isdisjoint(case.nodes)
        for cause in fleet.own_causes(case)
    )
    for causes, count in shared.items():
        for cause in causes:
            passes[cause] += count
    for cause, tally in tallies.items():
        tally.passes = passes[cause]


def _cleared_nodes(evidence: Evidence) -> set[str]:
    """Those where a like case passed on GPUs that no bad case touches."""
    if not evidence.within_nodes:
        return set()
    accused = {end.place for case in evidence.bad for end in case.ends if end.device != CPU}
    return {
        case.producer.node
        for case in evidence.near(evidence.good)
        if accused.isdisjoint(end.place for end in case.ends)
        and any(end.device != CPU for end in case.ends)
    }


def _fail_otherwise(switch: Cause, devices: list[Cause], evidence: Evidence, fleet: Fleet) -> bool:
    """Whether the switch's other devices were tried, and another fault kept them from passing."""
    [node] = fleet.nodes(switch)
    through = (c for c in evidence.on_node[node] if switch in fleet.own_causes(c))
    others = [case for case in through if fleet.own_causes(case).isdisjoint(devices)]
    return bool(others) and all(case.status == "fail" for case in others)


def _may_explain(
    cause: Cause, bad: list[CaseResult], evidence: Evidence, cleared: set[str], fleet: Fleet
) -> bool:
    """One node's trouble is not its rack's, and one device's is not its PCIe switch's.

    It is not its NVLink domain's either, unless nothing passed on the domain's other nodes.
    """
    if cause.kind == "pcie-switch":
        common = frozenset.intersection(*map(fleet.own_causes, bad))
        own = cause.name.partition("/")[0] + "/"
        one = [c for c in common if c.kind in ("gpu", "nic") and c.name.startswith(own)]
        return not one or _fail_otherwise(cause, one, evidence, fleet)
    if cause.kind == "nvlink-domain":
        others = set(fleet.nodes(cause)).difference(bad[0].nodes)
        if others and spans_nodes(bad):
            return True
        uncleared = evidence.within_nodes and others.isdisjoint(evidence.nodes_that_passed)
        return (uncleared or not fleet.nodes(cause)[1:]) and bad[0].producer.node not in cleared
    if cause.kind == "label":
        return spans_nodes(bad)
    return cause.kind != "node" or cause.name not in cleared


def _routed_badly(evidence: Evidence, tallies: dict[Cause, Tally], fleet: Fleet) -> set[Cause]:
    """The parts that fail only beyond their leaf. A static route to a port always takes the same
    uplink, so a bad uplink can spoil all that one healthy port receives from afar."""
    if evidence.within_nodes:
        return set()
    beyond = {
        cause
        for cause, tally in tallies.items()
        if cause.kind in OF_A_NODE and all(map(fleet.crosses_leaves, tally.bad))
        if 2 * sum(case.code == INTERMITTENT for case in tally.bad) < len(tally.bad)
    }
    accused = {node for cause in beyond for node in fleet.nodes(cause)}
    near = (c for c in evidence.good if not accused.isdisjoint(c.nodes) and fleet.on_one_leaf(c))
    passing = {cause for case in near for cause in fleet.own_causes(case)}
    return beyond & passing


def _tallies(evidence: Evidence, fleet: Fleet) -> dict[Cause, Tally]:
    through = defaultdict(list)
    for case in evidence.bad:
        for cause in fleet.causes(case):
            through[cause].append(case)
    cleared = _cleared_nodes(evidence)
    tallies = {
        cause: Tally(evidence, cause.kind, bad)
        for cause, bad in through.items()
        if _may_explain(cause, bad, evidence, cleared, fleet)
    }
    for cause in _routed_badly(evidence, tallies, fleet):
        del tallies[cause]
    _count_passes(evidence, tallies, fleet)
    for cause, tally in tallies.items():
        if cause.kind == "label":
            tally.pass_cost = _PASS_COST_OF_A_LABEL
        elif 2 * sum(case.code == INTERMITTENT for case in tally.bad) > len(tally.bad):
            tally.pass_cost = _PASS_COST_IF_INTERMITTENT
    return tallies


def _best(tallies: Sequence[Tally], explained: set[str]) -> tuple[float, list[Tally]]:
    """The most new cases that a part explains for its cost, and by which of its tallies."""
    counts = ((sum(case.id not in explained for case in tally.bad), tally) for tally in tallies)
    news = [(new, tally.cost(new), tally) for new, tally in counts if new or not tally.passes]
    news.sort(key=lambda each: each[1] / (each[0] or 1e-9))
    gain, cost, taken = 0, 1.0, []
    for new, more, tally in news:
        if not more or new / more > gain / cost:
            gain, cost = gain + new, cost + more
            taken.append(tally)
    return gain / cost, taken


def _cover(tallies: Tallies, cases: int) -> list[Suspect]:
    explained: set[str] = set()
    # A part's worth only falls as others are chosen, so it is worked out again only at the top.
    queue = [
        (-_best(each, explained)[0], SMALLEST_FIRST.index(cause.kind), cause)
        for cause, each in tallies.items()
    ]
    heapq.heapify(queue)
    chosen: dict[tuple[str, str], Suspect] = {}
    while len(explained) < cases:
        known, size, cause = queue[0]
        worth, taken = _best(tallies[cause], explained)
        if worth < -known:
            heapq.heapreplace(queue, (-worth, size, cause))
            continue
        suspect = chosen.setdefault(cause[:2], Suspect(cause, []))
        if suspect.cause != cause:
            suspect.cause = cause._replace(when="")
        for tally in taken:
            suspect.add(tally.taken(explained))
            explained.update(case.id for case in tally.bad)
    return list(chosen.values())


def _extend(suspect: Suspect, tallies: Tallies) -> None:
    """A mild loss hides in the noise of some cases. So a part that is slow in one test is taken to
    be slow in another, in spite of a pass or two, before a further part is named for that."""
    if sum(len(tally.bad) for tally in suspect.tallies if tally.evidence.slow) >= _PLAINLY_SLOW:
        for tally in tallies[suspect.cause]:
            if tally.evidence.slow and tally.passes * tally.pass_cost <= 1:
                suspect.add(tally)


def _without_the_needless(suspects: list[Suspect], tallies: Tallies) -> list[Suspect]:
    """Drops those whose cases the others explain, if only as failures at their rate."""
    sure = {c.id for s in suspects for tally in s.tallies if not tally.by_chance for c in tally.bad}
    takers: dict[str, list[Tally]] = defaultdict(list)
    for suspect in suspects:
        for tally in (tally for tally in suspect.tallies if tally.by_chance):
            tally.bad = [case for case in tally.bad if case.id not in sure]
            whole = (each for each in tallies[suspect.cause] if each.evidence is tally.evidence)
            for case in (case for each in whole for case in each.bad):
                takers[case.id].append(tally)
    explainers = Counter(case.id for suspect in suspects for case in suspect.cases)
    kept = []
    for suspect in sorted(suspects, key=lambda each: -len(each.cases))[::-1]:
        own = [case for case in suspect.cases if explainers[case.id] == 1]
        moves = _moves(suspect, own, takers)
        if moves is None:
            kept.append(suspect)
            continue
        explainers.subtract(case.id for case in suspect.cases)
        explainers.update(case.id for case in own)
        for taker, cases in moves.items():
            taker.bad += cases
        for tally in suspect.tallies:
            tally.bad = []
    still = set(kept)
    return [suspect for suspect in suspects if suspect in still]


def _moves(
    suspect: Suspect, own: list[CaseResult], takers: dict[str, list[Tally]]
) -> dict[Tally, list[CaseResult]] | None:
    """Which other tallies would take these cases for less than the suspect costs, if any would."""
    moves = defaultdict(list)
    for case in own:
        others = [t for t in takers.get(case.id, ()) if t.bad and t not in suspect.tallies]
        if not others:
            return None
        moves[max(others, key=lambda tally: len(tally.bad) / tally.passes)].append(case)
    more = sum(t.cost(len(t.bad) + len(cases)) - t.cost(len(t.bad)) for t, cases in moves.items())
    saved = 1 + sum(tally.cost(len(tally.bad)) for tally in suspect.tallies if tally.bad)
    return moves if more < saved else None


def _gain(whole: Tally, part: Tally) -> float:
    """By how much the cost falls if a part of the whole has a failure rate of its own."""
    failures, own = len(whole.bad), len(part.bad)
    if own * whole.passes <= failures * part.passes or own == failures:
        return -math.inf
    rest = replace(whole, passes=max(0, whole.passes - part.passes))
    return whole.cost(failures) - rest.cost(failures - own) - part.cost(own) - 1


def _split(suspects: list[Suspect], tallies: Tallies) -> None:
    """Adds the parts that fail far more often than a suspect around them explains."""
    named = {suspect.cause[:2]: suspect for suspect in suspects}
    wholes = {c.id: (s, t) for s in suspects for t in s.tallies if t.by_chance for c in t.bad}
    kinds = {kind for _, whole in wholes.values() for kind in _WITHIN.get(whole.kind, ())}
    parts = []
    for cause in (cause for cause in tallies if cause.kind in kinds):
        for tally in (tally for tally in tallies[cause] if tally.bad[1:]):
            within = Counter(wholes[case.id] for case in tally.bad if case.id in wholes)
            for (suspect, whole), _ in within.most_common(1):
                if cause.kind in _WITHIN.get(whole.kind, ()) and cause != suspect.cause:
                    bad = [c for c in tally.bad if wholes.get(c.id) == (suspect, whole)]
                    part = replace(tally, bad=bad, by_chance=bool(tally.passes))
                    parts.append((_gain(whole, part), cause, suspect, whole, part))
    for gain, cause, suspect, whole, part in sorted(parts, key=lambda each: (-each[0], each[1])):
        if gain <= _WORTH_A_LOOK:
            break
        part.bad = [case for case in part.bad if case.id in wholes]
        if _gain(whole, part) <= 0:
            suspect.worse += [(cause, part)] * bool(part.bad)
            continue
        for case in part.bad:
            del wholes[case.id]
        whole.bad = [case for case in whole.bad if case.id in wholes]
        whole.passes = max(1, whole.passes - part.passes)
        if cause[:2] not in named:
            suspects.append(named.setdefault(cause[:2], Suspect(cause, [])))
        if named[cause[:2]].cause != cause:
            named[cause[:2]].cause = cause._replace(when="")
        named[cause[:2]].add(part)


def _share_out(suspects: Sequence[Suspect]) -> None:
    """A case that several explain stays with those that show its symptom in other cases too."""
    explainers = Counter(case.id for suspect in suspects for case in suspect.cases)
    for suspect in suspects:
        suspect.own = {case.id for case in suspect.cases if explainers[case.id] == 1}
    showing = {
        case.id for s in suspects for tally in s.tallies if s.own_in(tally) for case in tally.bad
    }
    for suspect in suspects:
        for tally in (tally for tally in suspect.tallies if not suspect.own_in(tally)):
            tally.bad = [case for case in tally.bad if case.id not in showing]
        suspect.tallies = [tally for tally in suspect.tallies if tally.bad]


def _tied(suspect: Suspect, tallies: Tallies, fleet: Fleet) -> list[Cause]:
    own, kind = suspect.own_cases, suspect.cause.kind
    at_stake = {tally.evidence: tally for tally in suspect.tallies if suspect.own_in(tally)}
    counts = {evidence: len(suspect.own_in(tally)) for evidence, tally in at_stake.items()}
    passes = sum(tally.passes for tally in at_stake.values())
    cost = sum(tally.cost(counts[evidence]) for evidence, tally in at_stake.items())
    # A group has no links to name, so where all its parts also pass, the fault may be between any.
    inconclusive = passes and all(len(case.ranks) > 1 for case in own)
    same = {"rail", "label"} if kind in OF_THE_NETWORK else {"rail"}
    same |= {"node"} if kind == "nvlink-domain" and not fleet.has_shared_domains else set()
    tied = []
    for cause in fleet.causes(own[0]) & fleet.causes(own[-1]) if kind != "rail" else ():
        theirs = [tally for tally in tallies.get(cause, ()) if tally.evidence in at_stake]
        if kind in OF_THE_NETWORK:
            as_good = sum(t.cost(counts[t.evidence]) for t in theirs) < cost + _AS_GOOD
        else:
            as_good = sum(tally.passes for tally in theirs) <= passes
        if (
            cause[:2] != suspect.cause[:2]
            and cause.kind not in same
            and (inconclusive or as_good)
            and suspect.own <= {case.id for tally in theirs for case in tally.bad}
        ):
            tied.append(cause)
    return sorted(tied, key=lambda cause: (SMALLEST_FIRST.index(cause.kind), cause))


def blame(evidence_sets: Sequence[Evidence], fleet: Fleet) -> list[Suspect]:
    """The suspects, the one that explains most first."""
    tallies = defaultdict(list)
    for evidence in evidence_sets:
        for cause, tally in _tallies(evidence, fleet).items():
            tallies[cause].append(tally)
    suspects = _cover(contenders(tallies, fleet), sum(len(each.bad) for each in evidence_sets))
    for suspect in suspects:
        _extend(suspect, tallies)
    suspects = _without_the_needless(with_spines(suspects, tallies), tallies)
    _split(suspects, tallies)
    _share_out(suspects)
    for suspect in suspects:
        suspect.tied = _tied(suspect, tallies, fleet) or two_links(suspect, tallies, fleet)
    return suspects
