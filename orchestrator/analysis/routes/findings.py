"""Says where slow routes lie: over one leaf's uplinks, on one rail, or over a spine."""

from collections.abc import Iterator, Sequence
from statistics import median

from orchestrator.analysis import wording
from orchestrator.analysis.blame.concentration import Figure
from orchestrator.analysis.blame.evidence import bandwidth_of, common_nodes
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


def _loss(slow: Sequence[Figure]) -> str:
    return f"{1 - median(each.share for each in slow):.0%}"


def _finding(
    figures: Figures, places: list[Cause], slow: Sequence[Figure], why: str, *, sure: bool
) -> Finding:
    paths = {each.case.ends for each in slow}
    cases = [each.case for each in figures.all if each.slow and each.case.ends in paths]
    nodes = wording.hosts(node for case in cases for node in case.nodes)
    return wording.finding(
        "uplinks-short",
        "fail" if sure else "warn",
        "speed",
        f"Some routes over {' or '.join(map(title, places))} are "
        f"{_loss(slow)} slower than like ones.",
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
    cases = [each.case for each in evidence.confirmed(evidence.elsewhere)]
    own = sorted({place for case in cases for place in figures.places(case)})
    causes = {cause for case in cases for cause in figures.fleet.shared_causes(case)}
    spines = sorted(cause for cause in causes if cause.kind == "spine")
    return (spines or [Cause("rail", "")]) if apart >= _ALL_OVER else own + spines


def _of_one_node(figures: Figures, slow: Sequence[Figure]) -> Finding | None:
    """The rails of a node have other routes, so what is slow on several is the node's own."""
    nodes = common_nodes(each.case for each in slow)
    if not nodes or len({figures.rail(each.case) for each in slow}) < 2:
        return None
    return wording.finding(
        "slow-in-retests",
        "warn",
        "speed",
        f"Retests through {' and '.join(sorted(nodes))} are {_loss(slow)} slower than like ones, "
        "on several rails.",
        evidence=wording.capped([*map(_line, slow)], 3),
        cases=wording.ids(each.case for each in slow),
    )


def _findings(evidence: RouteEvidence) -> Iterator[Finding]:
    figures = evidence.figures
    for places, slow, count in evidence.concentrations:
        why = (
            f"{wording.count(len(slow), 'pair')} had such a figure, among {count:,} figures there. "
            "That is too many, beside the rest of the network, for flows that share cables."
        )
        yield _finding(figures, places, slow, why, sure=evidence.is_sure(slow))
    if slow := evidence.like_the_confirmed:
        why = (
            f"{wording.count(len(evidence.confirmed(slow)), 'pair')} stayed slow with no other "
            "retest on the same uplinks, and each end was fast in another case."
        )
        yield _of_one_node(figures, slow) or _finding(
            figures, _places(evidence), slow, why, sure=evidence.is_sure(slow)
        )


def _also(of_a_load: Finding, found: Finding) -> Finding:
    grave = "fail" in (of_a_load.severity, found.severity)
    return of_a_load.model_copy(
        update={
            "severity": "fail" if grave else "warn",
            "evidence": (*of_a_load.evidence, found.summary, *found.evidence),
            "cases": tuple(dict.fromkeys((*of_a_load.cases, *found.cases))),
        }
    )


def with_slow_routes(of_loads: Sequence[Finding], evidence: RouteEvidence) -> list[Finding]:
    """Slow routes join the finding of a bisection load that has their ports, if there is one."""
    paths, findings = {case.id: case.ends for case in evidence.figures.cases}, list(of_loads)
    ends = {
        at: {end for id in found.cases for end in paths.get(id, ())}
        for at, found in enumerate(of_loads)
        if found.code in _OF_A_LOAD
    }
    for found in _findings(evidence):
        homes = (at for at in ends if not any(ends[at].isdisjoint(paths[id]) for id in found.cases))
        if found.code in _OF_A_LOAD and (at := next(homes, None)) is not None:
            findings[at] = _also(findings[at], found)
        else:
            findings.append(found)
    return findings
