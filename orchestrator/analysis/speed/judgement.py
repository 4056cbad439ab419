"""Judges the speed of a run's cases, from what has been measured so far."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress
from statistics import median
from typing import NamedTuple

from orchestrator.analysis import soak
from orchestrator.analysis.peer_groups import PeerGroup, PeerGroups, is_control, judgeable
from orchestrator.analysis.retest import Measured, Retest
from orchestrator.analysis.speed.confirmation import (
    WORST_FIRST,
    Judged,
    State,
    against_a_limit,
    lead_needed,
    sagged_for_long,
    with_repeats,
    with_verdict,
)
from orchestrator.analysis.speed.odds import Odds, Weighed
from orchestrator.analysis.speed.robust import FAR
from orchestrator.analysis.speed.screening import Limit, Screening
from orchestrator.analysis.speed.turns import SAMPLE, Doubt, next_turn
from orchestrator.results.causes import failed_as
from orchestrator.results.paths import BANDWIDTH, Kind, Quantity, quantities
from orchestrator.results.records import CaseResult

_SLOW: tuple[State, ...] = ("slow", "under load", "intermittent")

Repeats = Mapping[str, Sequence[CaseResult]]


class Speeds(NamedTuple):
    cases: dict[str, CaseResult]
    """All of the run's, with the status that their speed gives them."""
    slow: dict[str, Quantity]
    """Those whose slowness is confirmed, and those that such a sample stands for."""
    fast: dict[Quantity, set[str]]
    """Those that were judged, and are fast enough to clear their parts."""
    unconfirmed: list[CaseResult]
    sagged_once: list[CaseResult]
    scattered: list[CaseResult]
    """Those across nodes that were far too slow for noise, though no path or pool is confirmed."""
    unexplained: list[CaseResult]
    """Those of the unconfirmed and the scattered that were far too slow in a repeat."""
    retests: list[Retest]
    """The next turn. While there is one, the other fields are empty."""


def _comparable(first: CaseResult, again: CaseResult, of: Quantity, peers: PeerGroups) -> bool:
    passed = again.status == "pass" and of in quantities(again, again.metrics)
    if again.load_errors != first.load_errors:  # Its load is the same.
        again = again.model_copy(update={"load_errors": first.load_errors})
    return passed and peers.kind(again) == peers.kind(first)


def _worse(one: Judged | None, other: Judged) -> Judged:
    return (
        other if not one or WORST_FIRST.index(other.state) < WORST_FIRST.index(one.state) else one
    )


class _Planned:
    """What the repeats say of the planned cases that looked slow in one quantity."""

    def __init__(self, screening: Screening, measured: Measured, peers: PeerGroups) -> None:
        self.screening, self._first = screening, measured.first
        quantity, first = screening.quantity, measured.first
        self.repeats = {
            id: [each for each in some if _comparable(first[id], each, quantity, peers)]
            for id, some in measured.repeats.items()
        }
        self.odds = [
            Odds(of, suspicions, quantity, self.repeats, across=len(first[of.ids[0]].nodes) > 1)
            for of, suspicions in screening.suspicions.items()
            if suspicions
        ]
        self._weighed = [weighed for odds in self.odds for weighed in odds.weighed()]
        again = {id: self.repeats.get(id, ()) for id in screening.missed}
        limits = screening.missed.items()
        by_chance = sum(not to.missed_by(quantity, c) for id, to in limits for c in again[id][:1])
        lead = lead_needed(len(again) + sum(map(len, screening.fast.values())), by_chance)
        self._limited = {
            id: against_a_limit(first[id], again[id], quantity, to, lead) for id, to in limits
        }

    def _times(self, id: str) -> int:
        return len(self.repeats.get(id, ()))

    def doubts(self) -> Iterator[tuple[tuple[int, ...], Doubt]]:
        """Each with its rank. There is time for few soaks, so a long sag goes before a dip."""
        first = self._first
        for id, limit in self.screening.missed.items():
            if not self._limited[id][1]:
                warns = is_control(first[id].workload) and (limit.also or limit).against != "bound"
                yield (warns, not sagged_for_long(first[id], limit), self._times(id)), Doubt([id])

        fast = {id for ids in self.screening.fast.values() for id in ids}
        healthy = {
            of: [id for id in of.ids if id in fast and not first[id].inject]
            for of, suspicions in self.screening.suspicions.items()
            if suspicions
        }
        for suspicion, _, settled, _, _ in self._weighed:
            ids, like = suspicion.ids, first[suspicion.ids[0]]
            warns, others = is_control(like.workload), healthy[suspicion.of]
            if suspicion.scatter and not settled:
                low = set(suspicion.low)
                ids = sorted(ids, key=self._times)
                lowest = [id for id in ids if id in low]
                times = min(map(self._times, lowest), default=0)
                yield (warns, 2, -1, times), Doubt(lowest, others, pool=True)
                if len(like.nodes) > 1:  # Another route may take any of them through the fault.
                    yield (
                        (warns, 3, 0),
                        Doubt([id for id in ids if id not in low], others, pool=True),
                    )
            elif not settled and ids[0] not in self._spoken_for:
                yield (warns, 2, self._times(ids[0])), Doubt(ids, others)

    @cached_property
    def _spoken_for(self) -> set[str]:
        """The cases that are not measured one by one, since a pool's sample stands for them."""
        ids: set[str] = set()
        for suspicion, _, settled, cases, _ in self._weighed:
            ids.update(id for id in cases if settled and cases[id] in _SLOW)
            if len(low := suspicion.low) <= 2 * SAMPLE:
                continue
            if not settled:
                ids.update(low)
            elif len(self._first[low[0]].nodes) > 1:
                # To repeat them all at once would bring back the load that may have slowed them.
                usual = median(suspicion.lost[suspicion.lost > suspicion.least])
                ids.update(compress(suspicion.ids, suspicion.lost < 1.5 * usual))
        return ids

    def _of_its_cases(self, weighed: Weighed) -> Iterator[tuple[str, Judged]]:
        suspicion, verdict, _, cases, loss = weighed
        rows, lost = suspicion.rows.tolist(), suspicion.lost.tolist()
        id = suspicion.ids[0]
        if not (suspicion.scatter or self._times(id)) and id in self._spoken_for:
            return
        for id, row, its_loss in zip(suspicion.ids, rows, lost, strict=True):
            limit = Limit.of(suspicion.of, row)
            if loss:  # A pool's loss may be less than one path's limit allows.
                limit = replace(limit, least=max(limit.least, limit.expected * (1 - loss / 2)))
            state = cases.get(id, verdict if its_loss > suspicion.least else "unclear")
            yield id, Judged(state, self.screening.quantity, limit)

    def judged(self) -> dict[str, Judged]:
        judged = {id: each for id, (each, _) in self._limited.items()}
        for weighed in self._weighed:
            for id, each in self._of_its_cases(weighed):
                judged[id] = _worse(judged.get(id), each)
        return judged


def _slow(judged: Mapping[str, Judged], first: Mapping[str, CaseResult]) -> Iterator[str]:
    """A case that there was no time for is presumed to be like the sample from its nodes."""
    votes: dict[tuple[str, str], Counter[State]] = defaultdict(Counter)
    for id, (state, _, _) in judged.items():
        for node in ("", *first[id].nodes):
            once = state in ("sagged for long", "sagged once")
            votes[first[id].workload, node]["fine" if once else state] += 1
    for id, (state, _, _) in judged.items():
        if state in _SLOW:
            yield id
        elif state == "unmeasured":
            near = [votes[first[id].workload, node] for node in first[id].nodes]
            if not any(each["slow"] or each["fine"] for each in near):
                near = [votes[first[id].workload, ""]]
            if sum(each["slow"] - each["fine"] for each in near) > 0:
                yield id


def _parts(case: CaseResult) -> set[tuple[str, str | None]]:
    """Each by itself, since a retest may join a port with another GPU."""
    return {(end.node, name) for end in case.ends for name in (end.device, end.nic or end.device)}


def _of_the_mildest(kept: Sequence[float]) -> float:
    """A part's own loss is in all its slow cases. Some may lose more, to a fault on their way."""
    least = max(kept) * (1 - FAR / 2)
    return median(share for share in kept if share >= least)


class _Norms:
    """A retest has no history and no baseline, so it is held to those of the slow cases."""

    def __init__(
        self, screening: Screening, slow: Sequence[tuple[CaseResult, Judged]], peers: PeerGroups
    ) -> None:
        self._quantity, self._limits = screening.quantity, dict(screening.norms)
        samples, near = defaultdict(list), defaultdict(list)
        loaded: Counter[str] = Counter()
        for case, (state, quantity, limit) in slow:
            if not is_control(case.workload):
                group = peers.of(case, quantity)
                self._limits[group] = (
                    screening.norms.get(group, limit) if limit.against == "peers" else limit
                )
                kept = min(1, limit.score(quantity, case) / limit.expected)
                samples[group.kind].append((limit.expected, kept))
                for part in _parts(case):
                    near[group.kind, part].append(kept)
                loaded.update(case.nodes if state == "under load" else ())
        self.kinds: dict[Kind, tuple[float, ...]] = {
            kind: tuple(map(median, zip(*some, strict=True))) for kind, some in samples.items()
        }
        """For each kind with slow paths: a healthy score, and the share that a slow one keeps."""
        self._kept = {key: _of_the_mildest(some) for key, some in near.items()}
        self._slow_under_load = {node for node, count in loaded.items() if count > 2}

    def _is_nearer_to_health(self, group: PeerGroup, case: CaseResult) -> bool:
        """Than to the slow cases of its devices and ports, or else to all of its kind."""
        healthy, kept = self.kinds[group.kind]
        kept = max(self._kept.get((group.kind, part), 0) for part in _parts(case)) or kept
        # Where the paths over some switches are all as slow as faulty ones, all may have a fault.
        if group in self._limits and len(case.nodes) == 1:
            healthy = self._limits[group].expected
        least = healthy * math.sqrt(kept)
        # Beside a grave fault, a milder one would be nearer to health.
        if limit := self._limits.get(group):
            least = max(least, min(limit.least, limit.expected * (1 - FAR / 2)))
        return bool(soak.score(self._quantity, case) >= least)

    def clears(self, group: PeerGroup, case: CaseResult) -> bool:
        return group.kind not in self.kinds or self._is_nearer_to_health(group, case)

    def of_a_retest(self, group: PeerGroup, case: CaseResult) -> Judged | bool:
        """Its verdict if it is slow, and otherwise whether it clears its parts."""
        limit, healthy = self._limits.get(group), self._is_nearer_to_health(group, case)
        if limit and (missed := limit.missed_by(self._quantity, case)):
            return not healthy and Judged("slow", self._quantity, missed)
        return healthy and self._slow_under_load.isdisjoint(case.nodes)


def _first_figures(
    screening: Screening,
    retests: Sequence[CaseResult],
    first: Mapping[str, CaseResult],
    peers: PeerGroups,
) -> Iterator[tuple[str, Judged]]:
    """The retests that are far too slow, where the planned cases have no slow figure to show.

    Those of an end may all have failed at a dead switch, or some were below their link's floor.
    """
    quantity, far = screening.quantity, []
    for case in retests:
        limit = screening.norms.get(peers.of(case, quantity))
        if limit and limit.score(quantity, case) < min(limit.least, limit.expected * (1 - FAR)):
            far.append((case, Judged("slow", quantity, limit)))
    tests = {case.test for case, _ in far}
    planned = (c for c in first.values() if c.test in tests and not c.retest) if far else ()
    passed: dict[object, bool] = defaultdict(bool)
    below_a_floor = set()
    for case in planned:
        if case.status == "fail" and failed_as(case) == "likely-fallback":
            below_a_floor.add(case.test)
        for end in enumerate(case.ends):
            passed[case.test, end] |= case.status == "pass"
    for case, judged in far:
        hidden = not all(passed.get((case.test, end), True) for end in enumerate(case.ends))
        if hidden or case.test in below_a_floor:
            yield case.id, judged


def _by_chance(
    low: Mapping[str, Judged], fast: set[str], first: Mapping[str, CaseResult], peers: PeerGroups
) -> list[str]:
    """The retests that just missed their limit, while each end is fast with another partner.

    A retest has one figure, and among dozens noise puts one so low.
    """

    def ends(id: str) -> set[object]:
        return {(peers.kind(first[id]), *end) for end in enumerate(first[id].ends)}

    close = [
        id
        for id, (_, quantity, limit) in low.items()
        if limit.least - limit.score(quantity, first[id]) < (limit.expected - limit.least) / 2
    ]
    tests = {first[id].test for id in close}
    cleared = (
        {end for id in fast if first[id].test in tests for end in ends(id)} if close else set()
    )
    return [id for id in close if ends(id) <= cleared]


def _judge(
    planned: _Planned, measured: Measured, peers: PeerGroups
) -> tuple[dict[str, Judged], list[str], set[str]]:
    """For one quantity: what became of all that looked slow, and the slow and the fast cases."""
    screening, first, judged = planned.screening, measured.first, planned.judged()
    quantity, slow = screening.quantity, list(_slow(judged, first))
    retests = [first[id] for ids in measured.rounds for id in ids if not first[id].route_round]
    retests = [case for case in retests if quantity in judgeable(case, case.metrics)]
    known = {id: judged[id] for id in slow} | dict(_first_figures(screening, retests, first, peers))
    norms = _Norms(screening, [(first[id], each) for id, each in known.items()], peers)

    fast = set()
    for id in (id for id, each in judged.items() if each.state in ("fine", "unclear")):
        some = sorted((first[id], *planned.repeats.get(id, ())), key=quantity.score_of)
        if norms.clears(peers.of(first[id], quantity), some[len(some) // 2]):
            fast.add(id)
    for group, ids in screening.fast.items():
        doubtful = group.kind in norms.kinds
        fast.update([id for id in ids if norms.clears(group, first[id])] if doubtful else ids)

    low: dict[str, Judged] = {}
    for case in retests:
        group = peers.of(case, quantity)
        if group.kind in norms.kinds:
            if isinstance(found := norms.of_a_retest(group, case), Judged):
                low[case.id] = found
            elif found:
                fast.add(case.id)
    for id in _by_chance(low, fast, first, peers):
        del low[id]
    return judged | low, [*slow, *low], fast


def judge_speeds(
    screenings: Sequence[Screening], measured: Measured, peers: PeerGroups, seconds: float
) -> Speeds:
    """One repeat serves all of a case's quantities, and the worst of them counts.

    `seconds` is the budget of all of the run's retests.
    """
    planned = [_Planned(screening, measured, peers) for screening in screenings]
    ranked = sorted((each for some in planned for each in some.doubts()), key=lambda each: each[0])
    if retests := next_turn([doubt for _, doubt in ranked], measured, seconds, len(peers.nodes)):
        return Speeds({}, {}, {}, [], [], [], [], retests)

    first, worst, slow, fast = measured.first, dict[str, Judged](), dict[str, Quantity](), {}
    for some in planned:
        quantity = some.screening.quantity
        judged, ids, fast[quantity] = _judge(some, measured, peers)
        slow = dict.fromkeys(ids, quantity) | slow
        worst |= {id: _worse(worst.get(id), each) for id, each in judged.items()}

    cases, comparable = dict(first), {some.screening.quantity: some.repeats for some in planned}
    for id, repeats in measured.repeats.items():
        cases[id] = with_repeats(first[id], repeats, suspected=id in worst)
    for id, each in worst.items():
        if cases[id].status == "fail":  # It broke when it was measured again.
            slow.pop(id, None)
        else:
            cases[id] = with_verdict(first[id], comparable[each.quantity].get(id, ()), each)

    def having(*states: State) -> list[CaseResult]:
        found = (cases[id] for id, each in worst.items() if each.state in states and id not in slow)
        return [case for case in found if case.status == "pass"]

    odds = (each for some in planned if some.screening.quantity == BANDWIDTH for each in some.odds)
    far = {id: again for each in odds for id, again in each.scattered(slow).items()}
    scattered = [cases[id] for id in far if not is_control(cases[id].workload)]
    unconfirmed = having("unmeasured", "in doubt")

    def stayed_far_below(case: CaseResult) -> bool:
        _, quantity, limit = worst[case.id]
        again = (limit.score(quantity, each) for each in comparable[quantity].get(case.id, ()))
        return min(again, default=math.inf) < (1 - FAR) * limit.expected

    grave = [*filter(stayed_far_below, unconfirmed), *(case for case in scattered if far[case.id])]
    unexplained = [c for c in grave if not (c.inject or is_control(c.workload))]
    return Speeds(cases, slow, fast, unconfirmed, having("sagged once"), scattered, unexplained, [])
