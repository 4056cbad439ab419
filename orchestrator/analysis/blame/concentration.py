"""Finds the uplinks or the rail where more figures are far too slow than chance would put there.

Flows that share a cable are slow too, but that happens all over the network.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import NamedTuple

from orchestrator.analysis.blame.evidence import spans_nodes
from orchestrator.analysis.blame.parts import Cause
from orchestrator.analysis.speed.robust import FAR
from orchestrator.results.records import CaseResult

_COLLIDED = 0.45
"""Two flows on one cable each keep more than this share, and are one event and not two."""
_MOST_PLACES = 8

_Places = Callable[[CaseResult], Collection[Cause]]


class Figure(NamedTuple):
    case: CaseResult
    stage: Hashable
    """The same for figures that were measured among as many other flows."""
    share: float
    """Of what was expected of it."""

    @property
    def slow(self) -> bool:
        return self.share < 1 - FAR


class Concentration(NamedTuple):
    places: list[Cause]
    """Several if the slow figures all cross each of them."""
    slow: list[Figure]
    figures: int
    """How many figures cross the first of them."""


def _odds(inside: float, total: float, by_chance: float) -> float:
    """The logarithm of the odds against so many falling in one place, by Chernoff's bound."""
    if inside <= by_chance:
        return 0.0
    terms = (inside, by_chance), (total - inside, total - by_chance)
    return sum(seen * math.log(seen / expected) for seen, expected in terms if seen > 1e-9)


def _likeliest(
    figures: Sequence[Figure], slow: Sequence[Figure], places_of: _Places, chance: float
) -> Cause | None:
    stages = Counter(each.stage for each in figures)
    through: dict[Cause, Counter[Hashable]] = defaultdict(Counter)
    for each in figures:
        for place in places_of(each.case):
            through[place][each.stage] += 1
    weighed = [(each, 1 if each.share < _COLLIDED else 0.5) for each in slow]

    def odds(place: Cause) -> float:
        inside = sum(weight for each, weight in weighed if place in places_of(each.case))
        by_chance = sum(w * through[place][each.stage] / stages[each.stage] for each, w in weighed)
        return _odds(inside, sum(weight for _, weight in weighed), by_chance)

    counts = Counter(place for each in slow for place in sorted(places_of(each.case)))
    best = max((place for place, _ in counts.most_common(_MOST_PLACES)), key=odds, default=None)
    return best if best and odds(best) >= math.log(len(through) / chance) else None


def concentrations(
    figures: Sequence[Figure], slow: Sequence[Figure], places_of: _Places, chance: float
) -> Iterator[Concentration]:
    """The places with too many of the `slow` figures. Each is held to the others of its stage.

    `chance` is how often it may happen that a healthy place is among them.
    """
    for _ in range(_MOST_PLACES):
        if len(slow) < 2 or not (best := _likeliest(figures, slow, places_of, chance)):
            return
        own = [each for each in slow if best in places_of(each.case)]
        slow = [each for each in slow if best not in places_of(each.case)]
        count, figures = len(figures), [f for f in figures if best not in places_of(f.case)]
        if spans_nodes(each.case for each in own):
            tied = set.intersection(*(set(places_of(each.case)) for each in own)) - {best}
            yield Concentration([best, *sorted(tied)], own, count - len(figures))
