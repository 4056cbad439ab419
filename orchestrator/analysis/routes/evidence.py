"""What shows that slow figures come from a slow cable, and not from flows that share a cable.

Where routes are static, a pair stays slow when it runs by itself. Where they are hashed, each
connection takes another route, but the slow figures gather in one place. Collisions do not.
"""

from collections import Counter
from functools import cached_property

from orchestrator.analysis.blame.concentration import Concentration, Figure, concentrations
from orchestrator.analysis.routes.figures import Figures

_CHANCE = 0.005


class RouteEvidence:
    def __init__(self, figures: Figures) -> None:
        self.figures = figures
        self.retests = [case for case in figures.cases if case.route_round]
        flows = Counter((c.route_round, each) for c in self.retests for each in figures.cables(c))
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
    def confirmed(self) -> list[Figure]:
        """The figures of the pairs that were slow among others, and then by themselves too."""
        alone, left = {case.id for case in self.alone}, {each.case.ends for each in self.elsewhere}
        slow = [each for each in self.figures.all if each.slow and each.case.ends in left]
        before = {each.case.ends for each in slow if each.case.id not in alone}
        again = (each for each in slow if each.case.id in alone and each.case.ends in before)
        return list({each.case.ends: each for each in again}.values())

    @cached_property
    def like_the_confirmed(self) -> list[Figure]:
        """With the other slow retests, unless a pair was fast by itself, as after a collision."""
        alone, paths = {c.id for c in self.alone}, {each.case.ends for each in self.confirmed}
        if any(each.case.id in alone and not each.slow for each in self.figures.all):
            return self.confirmed
        slow = (each.case for each in self.figures.all if each.slow)
        others = {case.ends for case in slow if case.route_round} - paths
        return self.confirmed + [each for each in self.elsewhere if each.case.ends in others]
