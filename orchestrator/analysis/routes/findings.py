"""Says where slow routes lie: over one leaf's uplinks, on one rail, or over a spine."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import median

from orchestrator.analysis import wording
from orchestrator.analysis.blame.concentration import Figure
from orchestrator.analysis.blame.evidence import bandwidth_of
from orchestrator.analysis.blame.findings import title
from orchestrator.analysis.blame.parts import Cause
from orchestrator.analysis.routes.evidence import RouteEvidence
from orchestrator.analysis.routes.figures import Figures
from orchestrator.results.records import Finding

_ALL_OVER = 3
"""So many slow routes, of which no two cross the same uplinks, are put down to the spines."""
_OF_A_LOAD = ("uplinks-short", "bisection-short")


def _line(figure: Figure) -> str:
    case = figure.case
    rates = (f"{rate:.4g}" for rate in map(bandwidth_of, (*case.attempts, case)) if rate)
    how = ", as sends" * (case.options.get("operation") == "send")
    return f"{case.path}, {wording.test_of(case)}{how}: {', '.join(rates)} GB/s"


def _finding(
    figures: Figures, places: list[Cause], slow: Sequence[Figure], why: str, *, sure: bool = False
) -> Finding:
    paths = {each.case.ends for each in slow}
    cases = [each.case for each in figures.all if each.slow and each.case.ends in paths]
    nodes = wording.hosts(node for case in cases for node in case.nodes)
    return wording.finding(
        "uplinks-short",
        "fail" if sure else "warn",
        "speed",
        f"Some routes over {' or '.join(map(title, places))} are "
        f"{1 - median(each.share for each in slow):.0%} slower than like ones.",
        parts=tuple(dict.fromkeys(part for at in places for part in figures.fleet.parts(at))),
        evidence=(why, f"The slow pairs are on {nodes}.", *wording.capped([*map(_line, slow)], 3)),
        cases=wording.ids(cases),
    )


def _places(evidence: RouteEvidence) -> list[Cause]:
    """Of the confirmed routes. Those like them say whether the cause is one leaf's."""
    figures = evidence.figures
    crossed = [figures.places(each.case) for each in evidence.like_the_confirmed]
    if crossed[1:] and (common := set.intersection(*crossed)):
        return sorted(common)
    seen: set[Cause] = set()
    apart = 0
    for places in crossed:
        apart += seen.isdisjoint(places)
        seen |= places
    cases = [each.case for each in evidence.confirmed]
    own = sorted({place for case in cases for place in figures.places(case)})
    causes = {cause for case in cases for cause in figures.fleet.shared_causes(case)}
    spines = sorted(cause for cause in causes if cause.kind == "spine")
    return (spines or [Cause("rail", "")]) if apart >= _ALL_OVER else own + spines


def _findings(evidence: RouteEvidence) -> Iterator[Finding]:
    figures = evidence.figures
    for places, slow, count in evidence.concentrations:
        why = (
            f"{wording.count(len(slow), 'pair')} had such a figure, among {count:,} figures there. "
            "That is too many, beside the rest of the network, for flows that share cables."
        )
        yield _finding(figures, places, slow, why)
    if confirmed := evidence.confirmed:
        why = (
            f"{wording.count(len(confirmed), 'pair')} stayed slow with no other such flow in the "
            "network, and both ends are fast on other routes."
        )
        slow = evidence.like_the_confirmed
        yield _finding(figures, _places(evidence), slow, why, sure=bool(confirmed[1:]))


def slow_routes(evidence: RouteEvidence, others: Iterable[Finding]) -> Iterator[Finding]:
    """What the findings of a load, among `others`, have named already is not named again."""
    paths = {case.id: case.ends for case in evidence.figures.cases}
    of_loads = [found for found in others if found.code in _OF_A_LOAD]
    ends = {end for found in of_loads for id in found.cases for end in paths.get(id, ())}
    for found in _findings(evidence):
        if any(ends.isdisjoint(paths[id]) for id in found.cases):
            yield found
