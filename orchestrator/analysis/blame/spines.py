"""Uplinks of several leaves that fail alike are their spines, if that costs less.

A greedy cover misses this, as each uplink by itself fails more often than all the spines do. It
also takes the spines for two or three bad uplinks, as they explain more cases at once.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from orchestrator.analysis.blame.evidence import Symptom
from orchestrator.analysis.blame.parts import Cause
from orchestrator.analysis.blame.suspect import Suspect, Tallies, Tally

_FEW = 3

_Uplinks = Mapping[Suspect, list[Tally]]
"""Each with its tallies of one symptom."""


def _costs_less(spine: Suspect, uplinks: _Uplinks, cost: Callable[[Tally, int], float]) -> bool:
    """An uplink that also has another symptom is named in any case."""
    spared = sum(len(some) == len(uplink.tallies) for uplink, some in uplinks.items())
    theirs = sum(cost(tally, len(tally.bad)) for some in uplinks.values() for tally in some)
    return 1 + sum(cost(tally, len(tally.bad)) for tally in spine.tallies) < spared + theirs


def _for_all(spine: Cause, own: Sequence[Tally], uplinks: _Uplinks) -> Suspect | None:
    """The spine with the cases of these uplinks, if it costs less."""
    cases = {id for some in uplinks.values() for tally in some for id in tally.ids}
    one = Suspect(spine, [])
    for tally in (tally for tally in own if tally.ids & cases):
        one.add(tally.taken(tally.ids - cases))
    # Passes cost less among intermittent failures, which may favour a part that has only those.
    costs = Tally.cost, Tally.cost_of_a_rate
    return one if any(_costs_less(one, uplinks, cost) for cost in costs) else None


def _below(through: set[str], suspects: Sequence[Suspect]) -> list[_Uplinks]:
    """For each symptom, the uplinks whose cases with it are all among these."""
    alike: dict[Symptom, dict[Suspect, list[Tally]]] = defaultdict(lambda: defaultdict(list))
    for uplink in (each for each in suspects if each.cause.kind == "uplink"):
        for tally in uplink.tallies:
            alike[tally.evidence.symptom][uplink].append(tally)
    return [
        {uplink: some for uplink, some in uplinks.items() if all(t.ids <= through for t in some)}
        for uplinks in alike.values()
    ]


def _few_uplinks(spine: Suspect, tallies: Tallies) -> _Uplinks | None:
    """Those that have all of its cases between them, if they are few."""
    left, found = {case.id for case in spine.cases}, dict[Suspect, list[Tally]]()
    theirs = {cause: some for cause, some in tallies.items() if cause.kind == "uplink"}
    while left and theirs and len(found) < _FEW:
        best = max(sorted(theirs), key=lambda c: sum(len(t.ids & left) for t in theirs[c]))
        some = [t.taken(t.ids - left) for t in theirs.pop(best) if t.ids & left]
        found[Suspect(best, some)] = some
        left.difference_update(id for tally in some for id in tally.ids)
    return None if left else found


def _instead(suspect: Suspect, tallies: Tallies) -> list[Suspect]:
    uplinks = _few_uplinks(suspect, tallies) if suspect.cause.kind == "spine" else None
    costs = Tally.cost, Tally.cost_of_a_rate
    if not uplinks or len(uplinks) < 2 or any(_costs_less(suspect, uplinks, c) for c in costs):
        return [suspect]
    return list(uplinks)


def _without_needless_spines(suspects: list[Suspect], tallies: Tallies) -> list[Suspect]:
    named: dict[Cause, Suspect] = {}
    for each in (each for suspect in suspects for each in _instead(suspect, tallies)):
        if (first := named.setdefault(each.cause, each)) is not each:
            for tally in each.tallies:
                first.add(tally)
    return list(named.values())


def with_spines(suspects: list[Suspect], tallies: Tallies) -> list[Suspect]:
    suspects = _without_needless_spines(suspects, tallies)
    for spine in sorted(cause for cause in tallies if cause.kind == "spine"):
        for below in _below({id for tally in tallies[spine] for id in tally.ids}, suspects):
            if len(below) < 2 or not (one := _for_all(spine, tallies[spine], below)):
                continue
            if named := next((each for each in suspects if each.cause == spine), None):
                if any(a.evidence is b.evidence for a in named.tallies for b in one.tallies):
                    continue  # These uplinks fail more often than their suspect spine does.
                named.tallies += one.tallies
            else:
                suspects.insert(min(map(suspects.index, below)), one)
            for uplink, some in below.items():
                uplink.tallies = [tally for tally in uplink.tallies if tally not in some]
            suspects = [each for each in suspects if each.tallies]
    return suspects
