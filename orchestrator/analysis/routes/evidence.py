"""What shows that slow figures come from a slow cable, and not from flows that share a cable.

Where routes are static, a pair stays slow when it runs by itself. Where they are hashed, each
connection takes another route, but the slow figures are concentrated in one place.
"""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from orchestrator.analysis.blame.concentration import Concentration, Figure, concentrations
from orchestrator.analysis.blame.evidence import spans_nodes
from orchestrator.analysis.routes.figures import Figures

_CHANCE = 0.005


class RouteEvidence:
    def __init__(self, figures: Figures) -> None:
        self.figures = figures
        self.retests = [case for case in figures.cases if case.route_round]
        flows = Counter(
            (c.route_round, each) for c in self.retests for each in figures.cables(*c.ends)
        )
        crowded = {number for (number, _), count in flows.items() if count > 1}
        self.alone = [case for case in self.retests if case.route_round not in crowded]
        """The retests of the rounds in which no two could share a cable."""

    @cached_property
    def concentrations(self) -> list[Concentration]:
        figures = self.figures
        return list(concentrations(figures.all, figures.slow, figures.places, _CHANCE))

    @cached_property
    def elsewhere(self) -> list[Figure]:
        """The slow figures that are in no concentration."""
        taken = {each.case.ends for found in self.concentrations for each in found.slow}
        return [each for each in self.figures.slow if each.case.ends not in taken]

    @cached_property
    def _confirmed(self) -> dict[object, Figure]:
        alone, slow = {case.id for case in self.alone}, [f for f in self.figures.all if f.slow]
        before = {each.case.ends for each in slow if each.case.id not in alone}
        again = (each for each in slow if each.case.id in alone and each.case.ends in before)
        return {each.case.ends: each for each in again}

    def confirmed(self, slow: Iterable[Figure]) -> list[Figure]:
        """Of these, the pairs that were slow by themselves too, each with that figure."""
        return [self._confirmed[f.case.ends] for f in slow if f.case.ends in self._confirmed]

    def is_sure(self, slow: Iterable[Figure]) -> bool:
        """Whether several are confirmed, and no one node can be the cause."""
        confirmed = self.confirmed(slow)
        return bool(confirmed) and spans_nodes(each.case for each in confirmed)

    @cached_property
    def like_the_confirmed(self) -> list[Figure]:
        """Those `elsewhere`, with the other slow retests there unless a pair was fast by itself.

        The others may then have collided.
        """
        confirmed, alone = self.confirmed(self.elsewhere), {case.id for case in self.alone}
        if not confirmed or any(f.case.id in alone and not f.slow for f in self.figures.all):
            return confirmed
        slow = (each.case for each in self.figures.all if each.slow)
        others = {case.ends for case in slow if case.route_round} - self._confirmed.keys()
        return confirmed + [each for each in self.elsewhere if each.case.ends in others]
