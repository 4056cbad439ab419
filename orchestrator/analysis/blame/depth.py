"""Tells slow faults apart by how much they lose.

The cover knows only whether a case is slow. But a slow switch slows its ports alike, so a port
that is far slower than the rest of its slow leaf has a fault of its own. So have the uplinks whose
routes are far slower than the other routes over a slow spine.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median

from orchestrator.analysis.blame.concentration import Figure, concentrations
from orchestrator.analysis.blame.evidence import bandwidth_of
from orchestrator.analysis.blame.parts import SMALLEST_FIRST, Cause, Fleet
from orchestrator.analysis.blame.suspect import Suspect, Tally
from orchestrator.results.records import CaseResult

_FAR_SLOWER = 0.85
"""The share of another fault's speed under which a part does not have that same fault."""
_FEWEST_OTHERS = 6
_FEWEST_CASES = {"link": 2, "gpu": 3, "nic": 3}
_FEWEST_FIGURES = 4
_CHANCE = 0.02


def _shares(case: CaseResult) -> list[float]:
    """Of its link's rate, in each attempt. Empty unless it is its bandwidth that is slow."""
    if not (case.link and case.link.nominal) or case.slow not in (None, "bandwidth"):
        return []
    speeds = filter(None, map(bandwidth_of, (case, *case.attempts)))
    return [speed / case.link.nominal for speed in speeds]


def far_slower(cases: Sequence[CaseResult], others: Sequence[CaseResult]) -> bool:
    """Whether each attempt of these is far slower than the others usually are at their worst."""
    own = [share for case in cases for share in _shares(case)]
    theirs = sorted(min(shares) for shares in map(_shares, others) if shares)
    if len(own) < _FEWEST_FIGURES or not theirs:
        return False
    # Where paths collide, many of the others are that slow too.
    return max(own) < min(_FAR_SLOWER * median(theirs), theirs[len(theirs) // 4])


def _parts(tally: Tally, fleet: Fleet) -> Iterator[tuple[Cause, list[CaseResult]]]:
    """The parts of nodes through which nothing passed, each with its slow cases. Largest first."""
    evidence = tally.evidence
    kinds = ("link", "gpu") if evidence.within_nodes else ("nic",)
    through = defaultdict(list)
    for case in evidence.bad:
        for cause in (cause for cause in fleet.own_causes(case) if cause.kind in kinds):
            through[cause].append(case)
    passed = {cause for case in evidence.near(evidence.good) for cause in fleet.own_causes(case)}
    order = sorted(through, key=lambda c: (-len(through[c]), SMALLEST_FIRST.index(c.kind), c))
    yield from ((cause, through[cause]) for cause in order if cause not in passed)


def _slower_within(suspect: Suspect, tally: Tally, fleet: Fleet) -> Iterator[Suspect]:
    left = {case.id: case for case in suspect.own_in(tally)}
    best = {id: max(shares) for id, case in left.items() if (shares := _shares(case))}
    if len(best) < _FEWEST_OTHERS:
        return
    limit = _FAR_SLOWER * median(min(_shares(left[id])) for id in best)
    if not (low := {id for id in best if best[id] < limit}):
        return
    for cause, cases in _parts(tally, fleet):
        own = [case for case in cases if case.id in left and case.id in low]
        if len(own) < _FEWEST_CASES[cause.kind] or all(map(fleet.crosses_leaves, own)):
            continue
        ids = {case.id for case in own}
        others = [case for id, case in left.items() if id not in ids]
        if len(others) >= _FEWEST_OTHERS and far_slower(cases, others):
            left = {case.id: case for case in others}
            yield Suspect(
                cause, [Tally(tally.evidence, cause.kind, own)], ids, within=suspect.cause
            )


def _slower_uplinks(spine: Suspect, tally: Tally, fleet: Fleet) -> Iterator[Suspect]:
    """A case's worst attempt counts, since with hashed routes only some cross the spine."""
    worst = [(case, min(shares)) for case in spine.own_in(tally) if (shares := _shares(case))]
    if len(worst) < _FEWEST_OTHERS:
        return
    usual = median(share for _, share in worst)
    figures = [Figure(case, case.retest, share / usual) for case, share in worst]
    slower = [figure for figure in figures if figure.slow]
    for (first, *tied), slow, _ in concentrations(figures, slower, fleet.uplinks, _CHANCE):
        own = Tally(tally.evidence, "uplink", [figure.case for figure in slow])
        yield Suspect(first, [own], own.ids, tied, within=spine.cause)


def with_slower_parts(suspects: Sequence[Suspect], fleet: Fleet) -> list[Suspect]:
    """The same suspects, and the parts that are far slower than a switch or domain among them."""
    finders = {"switch": _slower_within, "nvlink-domain": _slower_within, "spine": _slower_uplinks}
    found = []
    for suspect in suspects:
        find = finders.get(suspect.cause.kind)
        slow = (tally for tally in suspect.tallies if tally.evidence.slow)
        if not (parts := [part for t in slow if find for part in find(suspect, t, fleet)]):
            found.append(suspect)
            continue
        taken = {id for part in parts for id in part.own}
        rest = [replace(t, bad=[c for c in t.bad if c.id not in taken]) for t in suspect.tallies]
        found += [replace(suspect, tallies=rest, own=suspect.own - taken), *parts]
    return found
