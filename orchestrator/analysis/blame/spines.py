"""Uplinks of several leaves that fail alike are their spines, if that costs less.

A greedy cover misses this, as each uplink by itself fails more often than all the spines do.
"""

from collections import defaultdict
from collections.abc import Sequence

from orchestrator.analysis.blame.evidence import Symptom
from orchestrator.analysis.blame.parts import Cause
from orchestrator.analysis.blame.suspect import Suspect, Tallies, Tally


def _symptom(suspect: Suspect) -> Symptom:
    return max(suspect.tallies, key=lambda tally: len(tally.bad)).evidence.symptom


def _cost(suspect: Suspect) -> float:
    return 1 + sum(tally.cost(len(tally.bad)) for tally in suspect.tallies)


def _cost_at_a_rate(suspect: Suspect) -> float:
    """Passes cost less among intermittent failures. That must not favour one of two that share
    those failures."""
    return 1 + sum(tally.cost_of_a_rate(len(tally.bad)) for tally in suspect.tallies)


def _for_all(spine: Cause, own: Sequence[Tally], uplinks: Sequence[Suspect]) -> Suspect | None:
    """The spine with the cases of these uplinks, if it has them all and costs less."""
    cases = {case.id for uplink in uplinks for case in uplink.cases}
    one = Suspect(spine, [])
    for tally in (tally for tally in own if tally.ids & cases):
        one.add(tally.taken(tally.ids - cases))
    whole = len(one.cases) == len(cases)
    less = any(cost(one) < sum(map(cost, uplinks)) for cost in (_cost, _cost_at_a_rate))
    return one if whole and less else None


def with_spines(suspects: list[Suspect], tallies: Tallies) -> list[Suspect]:
    alike = defaultdict(list)
    for suspect in (each for each in suspects if each.cause.kind == "uplink"):
        alike[_symptom(suspect)].append(suspect)
    for spine in sorted(cause for cause in tallies if cause.kind == "spine"):
        through = {id for tally in tallies[spine] for id in tally.ids}
        for some in alike.values():
            below = [s for s in some if s in suspects and all(c.id in through for c in s.cases)]
            if below[1:] and (one := _for_all(spine, tallies[spine], below)):
                if named := next((each for each in suspects if each.cause == spine), None):
                    if any(a.evidence is b.evidence for a in named.tallies for b in one.tallies):
                        continue  # These uplinks fail more often than their suspect spine does.
                    named.tallies += one.tallies
                suspects = [(named or one) if each in below else each for each in suspects]
                suspects = list(dict.fromkeys(suspects))
    return suspects
