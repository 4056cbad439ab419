"""The retests that look for a slow route. They take the ports that a round's others leave free."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import islice
from statistics import median

from orchestrator.analysis.blame.evidence import nodes_of
from orchestrator.analysis.blame.network import port_of
from orchestrator.analysis.retest import Retest
from orchestrator.analysis.routes.evidence import RouteEvidence
from orchestrator.analysis.routes.figures import lowest_rate
from orchestrator.analysis.routes.surroundings import Surroundings
from orchestrator.results.records import CaseResult, End

_ROUNDS = 5
_FEWEST_OF_A_LOAD = 16
_SENDS_ON_A_RAIL = 8
_ENOUGH_SENDS = 96
_MOST_ALONE = 64
_FEWEST_IF_HASHED = 4
"""A pair that was also fast is seldom slow again, so it is worth a round only among several."""
_SURVEYED_RAILS = 4
"""The rail in doubt and three others, which show how often pairs collide."""
_FOR_EACH_SLOW_ONE = 24
"""A survey ends once a rail has had so many retests for each that was slow, and so many more."""


def _held(*ends: End) -> set[tuple[str, str | None]]:
    return {(end.node, name) for end in ends for name in (end.device, end.nic)}


def _slowest_first(loaded: Sequence[CaseResult]) -> list[CaseResult]:
    """Leaves may differ by design, so a pair is held to the same two nodes on their other rails."""
    rates, of_nodes = {case.id: lowest_rate(case) for case in loaded}, defaultdict(list)
    for case in loaded:
        of_nodes[case.nodes].append(rates[case.id])
    overall = median(rates.values())
    usual = {nodes: median(some) if some[2:] else overall for nodes, some in of_nodes.items()}
    return sorted(loaded, key=lambda case: rates[case.id] / usual[case.nodes])


class _Round:
    """Retests in which no GPU or port has two cases."""

    def __init__(self, number: int, others: Iterable[Retest]) -> None:
        self._number = number
        self._busy = {held for each in others for held in _held(each.producer, each.consumer)}
        self.retests: list[Retest] = []

    def take(self, like: CaseResult, producer: End, consumer: End) -> bool:
        if free := self._busy.isdisjoint(held := _held(producer, consumer)):
            self._busy |= held
            self.retests.append(Retest(like, producer, consumer, route_round=self._number))
        return free


class RouteRetests:
    def __init__(self, evidence: RouteEvidence, others: Sequence[Retest], done: int) -> None:
        """`others` are the round's other retests, and `done` is the last round that had these."""
        self._evidence, self._figures, self._number = evidence, evidence.figures, done + 1
        self._all_others = list(others)
        self._others = [each for each in others if each.producer.node != each.consumer.node]
        network = evidence.figures.fleet.network
        self._beside = Counter(network.rail(port_of(each.producer)) for each in self._others)

    def _sends(self) -> list[Retest]:
        """The slowest pairs that a load had on each rail."""
        loaded, retests = self._figures.of_loads, self._evidence.retests
        if len(loaded) < _FEWEST_OF_A_LOAD or len(retests) >= _ENOUGH_SENDS:
            return []
        tried, rails = {case.ends for case in retests}, defaultdict(list)
        for case in (case for case in _slowest_first(loaded) if case.ends not in tried):
            rails[self._figures.rail(case)].append(case)
        round = _Round(self._number, self._others)
        most = max(_SENDS_ON_A_RAIL, _FEWEST_OF_A_LOAD // max(1, len(rails)))
        for cases in rails.values():
            list(islice((case for case in cases if round.take(case, *case.ends)), most))
        return round.retests

    def _unconfirmed(self) -> list[CaseResult]:
        """The slow pairs that are worth running by themselves, the most telling first."""
        evidence, figures = self._evidence, self._figures
        sets = evidence.elsewhere, *(each.slow for each in evidence.concentrations)
        open = (each for slow in sets if not evidence.is_sure(slow) for each in slow)
        tried = {case.ends for case in evidence.alone}
        confirmed = [each.case for each in evidence.confirmed(figures.slow)]
        nodes, rails = nodes_of(confirmed), set(map(figures.rail, confirmed))
        return sorted(
            (each.case for each in open if each.case.ends not in tried),
            key=lambda c: (
                c.ends in self._were_fast,
                not nodes.isdisjoint(c.nodes),
                figures.rail(c) in rails,
            ),
        )

    @cached_property
    def _were_fast(self) -> set[tuple[End, ...]]:
        return {each.case.ends for each in self._figures.all if not each.slow}

    def _alone(self) -> list[Retest]:
        """Slow pairs again, so few that they share no cable. Without a topology, that is one.

        If none of the last such round was slow, routes may be hashed, and a survey tells more.
        """
        evidence, figures = self._evidence, self._figures
        last = [case for case in evidence.alone if case.route_round == self._number - 1]
        if last and not any(each.slow and each.case in last for each in figures.all):
            return []
        round, in_use = _Round(self._number, self._others), set[object]()
        for case in self._unconfirmed()[:_MOST_ALONE]:
            if in_use.isdisjoint(cables := figures.cables(*case.ends)) and round.take(
                case, *case.ends
            ):
                in_use |= cables
        never_fast = any(each.like.ends not in self._were_fast for each in round.retests)
        return round.retests if never_fast or len(round.retests) >= _FEWEST_IF_HASHED else []

    def _clear_of(self, alone: Sequence[Retest]) -> list[Retest]:
        """The round's other retests, without those that may cross the same uplinks. They wait."""
        figures = self._figures
        in_use = {cable for each in alone for cable in figures.cables(each.producer, each.consumer)}
        return [
            each
            for each in self._all_others
            if figures.stays_near(each.producer, each.consumer)
            or in_use.isdisjoint(figures.cables(each.producer, each.consumer))
        ]

    def _in_doubt(self) -> list[CaseResult]:
        """The slow cases of the rail that has most, unless the other rails have nearly as many."""
        figures, settled = self._figures, self._evidence.confirmed(self._evidence.elsewhere)
        on: dict[str, list[CaseResult]] = defaultdict(list)
        for each in self._evidence.elsewhere:
            on[figures.rail(each.case)].append(each.case)
        tried = Counter(map(figures.rail, self._evidence.retests))
        total, rails = sum(map(len, on.values())), set(map(figures.rail, figures.cases))
        for rail in sorted(on, key=lambda rail: -len(on[rail])):
            cases = on[rail]
            allowed = _FOR_EACH_SLOW_ONE * (1 + sum(bool(case.route_round) for case in cases))
            stands_out = len(cases) * (len(rails) - 1) > 2 * (total - len(cases))
            known = any(figures.rail(each.case) == rail for each in settled)
            if stands_out and tried[rail] < allowed and not known:
                return cases
        return []

    def _survey(self) -> list[Retest]:
        """New connections around a slow figure, and between the same nodes on other rails."""
        if not (cases := self._in_doubt()):
            return []
        like, round = cases[self._number % len(cases)], _Round(self._number, self._others)
        around = Surroundings(like, self._figures)
        own, *others = around.rails()
        others.sort(key=lambda rails: self._beside[rails[0]])
        counts = [
            sum(round.take(like, *pair) for pair in around.pairs(rails, self._number))
            for rails in (own, *others)[:_SURVEYED_RAILS]
        ]
        return round.retests if others and counts[0] > 1 else []

    def round(self) -> list[Retest]:
        """The whole of the next round, with the other retests."""
        if self._number > _ROUNDS:
            return self._all_others
        if self._number == 1 and (sends := self._sends()):
            return self._all_others + sends
        if alone := self._alone():
            return self._clear_of(alone) + alone
        found = self._evidence.confirmed(self._figures.slow)
        return self._all_others + (self._survey() or ([] if found else self._sends()))
