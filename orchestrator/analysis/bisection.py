"""Judges the load of `pairs: bisection`: its total, and the uplinks that fall short."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from statistics import median

import numpy as np

from orchestrator.analysis import wording
from orchestrator.analysis.bisection_history import fall_of
from orchestrator.analysis.blame.network import Port, port_of
from orchestrator.analysis.peer_groups import is_control, large_enough
from orchestrator.analysis.slow_rails import short_of_other_rails
from orchestrator.analysis.uplinks import Level, Load, Shortfall, levels_of, likely_levels
from orchestrator.results.bisections import FELL, bisection_loads, rate_of, series_of_load
from orchestrator.results.past import Figures, Past
from orchestrator.results.paths import bandwidth, verified_transfer
from orchestrator.results.records import CaseResult, End, Finding, Part, Results
from orchestrator.results.topology import BISECTION, Bisection, Leaves, Uplink

_FAILING_LOSS = 0.15
_CONTROL_LOSS = 0.20
_LEAST_FALL = 0.07
# In standard errors of the nights before.
_CLEAR_FALL = 4.0
_SURE_FALL = 6.0
_LEAST_SHARE = 0.25
"""Of the design. Where routes are hashed, collisions cost a healthy fabric about half."""
_LEAST_EVEN_SHARE = 0.9
_BELOW_ITS_PORT = 0.8
_EVEN = 0.05
"""Cases that differ by less than this did not collide."""


def _sick_ends(cases: Iterable[CaseResult]) -> dict[Port, float]:
    """The ports that failed half of their other cases across nodes, each with its lowest figure."""
    votes: Counter[Port] = Counter()
    lowest: dict[Port, float] = {}
    for case in cases:
        judged = case.status in ("pass", "fail") and not case.retest
        if judged and case.load_shape != BISECTION and len(case.nodes) > 1:
            for port in map(port_of, case.ends):
                votes[port] += 1 if case.status == "fail" or case.slow else -1
                if rate := bandwidth(case):
                    lowest[port] = min(rate, lowest.get(port, rate))
    return {port: lowest.get(port, 0) for port, vote in votes.items() if vote >= 0}


def _is_sound(case: CaseResult, sick: dict[Port, float]) -> bool:
    """Whether its figure tells of uplinks: no end is so slow by itself that it may be the limit."""
    limits = (sick[port] for port in map(port_of, case.ends) if port in sick)
    return all(rate_of(case) < _BELOW_ITS_PORT * limit for limit in limits)


def _capacity(uplinks: Sequence[Uplink], rated: bool) -> float:
    """In GB/s, or else in cables."""
    return sum(each.cables * ((each.rate or 0) / 8 if rated else 1) for each in uplinks) or 1


def _part(uplink: Uplink, nodes: Iterable[str]) -> Part:
    name = f"switch:{uplink.lower}<->switch:{uplink.upper}"
    return Part(kind="uplink", name=name, nodes=tuple(dict.fromkeys(nodes)))


def _is_grave(short: Shortfall) -> bool:
    return short.beyond_doubt and short.loss >= _FAILING_LOSS


def _figure(total: float) -> str:
    return f"{total:,.4g}" if total < 1000 else f"{total:,.0f}"


class _Judge:
    def __init__(self, results: Results, cases: list[CaseResult]) -> None:
        self._results, self._cases, self._first = results, cases, cases[0]
        self._leaves, topology = Leaves(results.topology), results.topology
        above = [switch.name for switch in topology.switches if switch.level] if topology else []
        self._spines = tuple(Part(kind="switch", name=f"switch:{name}") for name in above)
        self._nominal = np.array([(c.link and c.link.nominal) or np.inf for c in cases])
        self.design: Figures | None = None
        """What each case could get, in GB/s, if all the uplinks' rates are known."""
        levels: list[Level] = list(levels_of(topology, cases)) if topology else []
        rated = all(u.rate for level in levels for group in level.uplinks for u in group)
        rows = [level.shares([_capacity(u, rated) for u in level.uplinks]) for level in levels]
        shares = np.array(rows).reshape(len(levels), len(cases))
        known = np.array([all(map(self._leaf, case.ends)) for case in cases])
        if rated and topology and topology.uplinks and np.isfinite(self._nominal).all():
            shares = np.where(np.isfinite(shares), np.minimum(shares, self._nominal), np.inf)
            self.design = np.minimum(np.where(known, shares.min(axis=0), np.inf), self._nominal)
        if not topology:
            levels, known[:] = list(likely_levels([n.name for n in results.nodes], cases)), True
        sick = _sick_ends(results.cases)
        if topology:  # It names their leaf anyway, and a sick node may lose more under a load.
            sick = dict.fromkeys(sick, 0)
        sound = [_is_sound(case, sick) for case in cases]
        self._load = Load(cases, levels, shares, known & sound)

    def _leaf(self, end: End) -> str | None:
        return self._leaves.of(end.node, end.nic)

    def total(self) -> Bisection:
        cases, seconds = self._cases, max(case.seconds or 0 for case in self._cases)
        moved = sum(case.moved_bytes for case in cases)
        return Bisection(
            test=self._first.test,
            size=self._first.size or 0,
            ports=len({(end.node, end.nic) for case in cases for end in case.ends}),
            bandwidth=self._load.rates.sum() / 2,
            sustained=moved / seconds / 2e9 if moved and seconds else None,
            design=None if self.design is None else self.design.sum() / 2,
        )

    def _unexplained(self) -> list[CaseResult]:
        return list(compress(self._cases, self._load.unexplained))

    def _shortfalls(self) -> list[Shortfall]:
        if self._results.topology:
            return self._load.shortfalls()
        hosts, load = [node.name for node in self._results.nodes], self._load
        found = list(short_of_other_rails(hosts, self._unexplained()))
        explained = {case.id for short in found for case in short.cases}
        load.unexplained &= [case.id not in explained for case in self._cases]
        # Where the leaves are guessed, so is their design.
        return [*found, *filter(_is_grave, load.shortfalls())]

    def _of_uplinks(self, short: Shortfall) -> Finding | None:
        loss, ends = short.loss, short.ends
        if is_control(self._first.workload) and loss < _CONTROL_LOSS:
            return None
        nodes = [end.node for end in ends]
        who = f"{wording.some(e.nic or 'the network' for e in ends)} of {wording.hosts(nodes)}"
        if short.uplinks:
            who = " or ".join(wording.some((u.lower for u in short.uplinks), 4).split(", "))
        return wording.finding(
            "uplinks-short",
            "fail" if short.uplinks and _is_grave(short) else "warn",
            "speed",
            f"When all pairs cross at once, the uplinks of {who} carry {loss:.0%} less than like "
            f"ones: {short.rate:.3g} GB/s for each port, against {short.expected:.3g}.",
            parts=tuple(_part(uplink, nodes) for uplink in short.uplinks),
            evidence=(f"{wording.of_tests(short.cases)} cross them.",),
            cases=wording.ids(short.cases),
        )

    def _unloaded(self) -> float | None:
        """The share of its link's rate that a like case gets without the load."""
        first = self._first
        shares = [
            rate_of(case) / case.link.nominal
            for case in self._results.cases
            if case.load == "alone" and len(case.nodes) > 1 and verified_transfer(case)
            if (case.workload, case.size, case.options)
            == (first.workload, first.size, first.options)
            if bandwidth(case) and case.link and case.link.nominal
        ]
        return median(shares) if shares else None

    def against_no_load(self) -> tuple[str, ...]:
        """With no design, a slow spine and an oversubscribed fabric look the same. Whoever knows
        how the fabric was built can tell them apart by this figure."""
        if self.design is not None or not np.isfinite(self._nominal).all():
            return ()
        if not (unloaded := self._unloaded()):
            return ()
        share = np.mean(self._load.rates / self._nominal) / unloaded
        return (
            f"Under the load, a pair gets {share:.0%} of what it gets without it. To have that "
            "compared with the fabric's design, give the topology's `cables` and `rate`.",
        )

    def _of_the_whole(self, design: Figures) -> Iterator[Finding]:
        """All leaves lose alike when a spine does, so only the design shows it."""
        rest, unloaded = self._load.unexplained, self._unloaded()
        if not rest.any():
            return
        shares = (self._load.rates / design)[rest] / (unloaded or 1)
        even = np.quantile(abs(shares / np.median(shares) - 1), 0.68) < _EVEN
        # Collisions leave some paths a cable to themselves, and those get their share or more.
        plain = unloaded and (even or np.quantile(shares, 0.95) < _LEAST_EVEN_SHARE)
        if (share := shares.mean()) < (_LEAST_EVEN_SHARE if plain else _LEAST_SHARE):
            yield wording.finding(
                "bisection-short",
                "fail" if share < _LEAST_SHARE else "warn",
                "speed",
                f"When all pairs cross at once, {wording.test_of(self._first)} gets {share:.0%} of "
                "what the ports and uplinks are built for, and no one leaf explains that.",
                parts=self._spines,
                cases=wording.ids(self._cases),
            )

    def _against_its_past(self, past: Past) -> Iterator[Finding]:
        rest, total = self._unexplained(), self.total().bandwidth
        series = series_of_load(self._results, self._first)
        fall = fall_of(past, series, total, rest) if rest else None
        control = is_control(self._first.workload)
        least = _CONTROL_LOSS if control else _LEAST_FALL
        if fall and fall.loss >= least and fall.errors >= _CLEAR_FALL:
            grave = fall.loss >= _FAILING_LOSS and fall.errors >= _SURE_FALL and not control
            yield wording.finding(
                FELL,
                "fail" if grave else "warn",
                "speed",
                f"The fabric's bisection bandwidth in {wording.test_of(self._first)} is "
                f"{_figure(total)} GB/s, {1 - total / fall.usual:.0%} below {fall.against} "
                f"({_figure(fall.usual)} GB/s).",
                parts=self._spines,
                cases=wording.ids(self._cases),
            )

    def findings(self, past: Past | None) -> Iterator[Finding]:
        if large_enough(self._first):
            yield from filter(None, map(self._of_uplinks, self._shortfalls()))
            if self.design is not None:
                yield from self._of_the_whole(self.design)
            if past:
                yield from self._against_its_past(past)


def _stated(total: Bisection, first: CaseResult, evidence: tuple[str, ...]) -> Finding:
    design = f", {total.bandwidth / total.design:.0%} of the design" if total.design else ""
    return wording.finding(
        "bisection-bandwidth",
        "info",
        "speed",
        f"{wording.test_of(first)}: {wording.count(total.ports, 'port')} have a bisection "
        f"bandwidth of {_figure(total.bandwidth)} GB/s in each direction{design}.",
        evidence=evidence,
    )


def judge_bisections(
    results: Results, others: Iterable[Finding], past: Past | None
) -> tuple[tuple[Bisection, ...], list[Finding]]:
    """Uplinks that one of `others` names already are not named again."""
    named = {part.name for found in others if found.severity == "fail" for part in found.parts}
    totals, findings = [], []
    for cases in bisection_loads(results.cases):
        judge = _Judge(results, cases)
        totals.append(judge.total())
        findings.append(_stated(totals[-1], cases[0], judge.against_no_load()))
        for found in judge.findings(past):
            # A fall is always said, since that keeps its figure out of the history.
            if found.code == FELL or not found.parts or {p.name for p in found.parts} - named:
                findings.append(found)
    return tuple(totals), findings
