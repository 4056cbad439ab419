"""From the copies' attempts to findings: which failures are the hardware's, and of which part."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from orchestrator.analysis.wording import finding
from orchestrator.inventory.links import peer_link
from orchestrator.inventory.records import Health, Node
from orchestrator.results.causes import Causes
from orchestrator.results.codes import catalogue
from orchestrator.results.coverage import NO_PEER_PATH
from orchestrator.results.records import CaseResult, End, Finding, HostTime, Part
from orchestrator.runner.check.child import Hung
from orchestrator.runner.check.copies import Attempt

LONG_HANG = 20.0
"""The seconds after which a driver is hung, where no like step has passed to compare it with.

Without persistence mode it needs some seconds for each GPU to start.
"""
HUNG = "role-hung"


def hang_of_node(node: str, hung: Hung, doing: str) -> Finding | str:
    """For a hang that no GPU can be named for: a finding, or else why it drains nothing."""
    words = f"the driver did not answer for {hung.seconds:.1f} s while {doing}"
    if hung.starved:
        return f"{words}, but the host was short of time ({hung.starved})"
    if hung.seconds < LONG_HANG:
        return f"{words}, which is a hang only from {LONG_HANG:g} s on"
    return _finding(HUNG, Part(kind="node", name=node, nodes=(node,)), words, proven=True)


def _finding(code: str, part: Part, summary: str, *, proven: bool) -> Finding:
    return finding(code, "fail", "hardware", summary, parts=(part,), drain=part.nodes * proven)


def _case(number: int, attempt: Attempt, node: Node) -> CaseResult:
    """As a run would have recorded it, so that a run's rules can judge it."""
    (kind, gpus), problem = attempt.step, attempt.problem
    fields: dict[str, object] = {"status": "pass"}
    if isinstance(problem, Hung):
        given = HostTime(timeout=problem.seconds, starved=problem.starved)
        reason = f"no answer for {problem.seconds:.1f} s"
        fields = {"status": "fail", "code": HUNG, "reason": reason, "host_time": given}
    elif problem:
        status, refusal = "fail" if problem.judged else "error", problem.refusal
        fields = {"status": status, "code": problem.code, "reason": problem.reason}
        fields |= {"refusal": refusal, "failed_end": "producer" if len(gpus) == 1 else None}
    devices = [next(each for each in node.devices if each.id == id) for id in gpus]
    if fields.get("code") == NO_PEER_PATH and (link := peer_link(node, *devices)):
        reason = f"the driver refuses it, although they are linked ({link.kind})"
        fields |= {"status": "fail", "code": "no-peer-access", "reason": reason}
    first, last = End.on(node, devices[0]), End.on(node, devices[-1])
    fields["link"] = peer_link(node, *devices) if first != last else None
    named = {"id": str(number), "test": kind, "workload": "check", "check": kind}
    return CaseResult.model_validate(
        named | fields | {"producer": first, "consumer": last, "seconds": attempt.seconds}
    )


class Blame:
    def __init__(
        self, node: Node, attempts: Sequence[Attempt], health: Mapping[str, Health]
    ) -> None:
        self._node, self._health = node, health
        self.cases = [_case(n, each, node) for n, each in enumerate(attempts) if each.step.gpus]
        self._causes = Causes(self.cases)
        self.excused: dict[str, str] = {}
        """By case: why its failure says nothing against the hardware."""
        self._failed: dict[frozenset[str], list[CaseResult]] = defaultdict(list)
        for case in (case for case in self.cases if case.status == "fail"):
            if why := self._not_hardware(case):
                self.excused[case.id] = why
            else:
                self._failed[_places(case)].append(case)

    def _not_hardware(self, case: CaseResult) -> str | None:
        if case.code != HUNG:
            return self._causes.not_hardware(case)
        if any((own := self._health.get(end.device or "")) and own.strangers for end in case.ends):
            return "someone else used the GPU meanwhile"
        like = [each for each in self.cases if _kind(each) == _kind(case)]
        if any(each.status == "pass" and each.ends == case.ends for each in like):
            return "the same step passed another time"
        if _had_time(case) and not any(each.status == "pass" for each in like):
            same = (each for each in like if _places(each) == _places(case) and _had_time(each))
            if sum(each.seconds or 0 for each in same) >= LONG_HANG:
                return None
            return f"with no like step to compare, it is a hang only from {LONG_HANG:g} s on"
        return self._causes.not_hardware(case)

    def _about(self, kind: str, name: str, cases: Sequence[CaseResult], title: str = "") -> Finding:
        """One failure is a fault, and the second proves it."""
        first = next((case for case in cases if case.code == "wrong-bytes"), cases[0])
        code = first.code if first.code in catalogue() else "driver-refused"
        once = "" if len(cases) > 1 else ", though only once"
        part = Part.model_validate({"kind": kind, "name": name, "nodes": (self._node.name,)})
        summary = f"{title or name} {catalogue()[code or ''].does}{once}: {first.reason}"
        return _finding(code or "", part, summary, proven=not once)

    def _of_single_gpus(self) -> Iterator[Finding]:
        own = {min(places): cases for places, cases in self._failed.items() if len(places) == 1}
        tried = {case.producer.place for case in self.cases}
        if len(own) == len(tried) > 1 and all(len(cases) > 1 for cases in own.values()):
            title = f"each of the {len(own)} GPUs that were tried"
            yield self._about(
                "node", self._node.name, [c for cs in own.values() for c in cs], title
            )
        else:
            yield from (self._about("gpu", place, cases) for place, cases in own.items())

    def _of_pairs(self) -> Iterator[Finding]:
        left = {places: cases for places, cases in self._failed.items() if len(places) == 2}
        passed = any(case.check == "peer" and case.status == "pass" for case in self.cases)
        if len(left) > 2 and not passed and not frozenset.intersection(*left):
            title = f"each of the {len(left)} pairs of GPUs that were tried"
            cases = [case for own in left.values() for case in own]
            yield self._about("node", self._node.name, cases, title)
            return
        while left:
            place, partners = Counter(p for pair in left for p in sorted(pair)).most_common(1)[0]
            if partners < 2:
                break
            cases = [case for pair in list(left) if place in pair for case in left.pop(pair)]
            yield self._about("gpu", place, cases)
        for pair, cases in left.items():
            link = "<->".join(sorted(pair))
            yield self._about("link", link, cases, f"the link {link}")

    def findings(self) -> list[Finding]:
        return [*self._of_single_gpus(), *self._of_pairs()]


def _places(case: CaseResult) -> frozenset[str]:
    return frozenset(end.place for end in case.ends)


def _kind(case: CaseResult) -> tuple[str, str | None]:
    return case.check, case.link.kind if case.link else None


def _had_time(case: CaseResult) -> bool:
    return bool(case.host_time and not case.host_time.starved)
