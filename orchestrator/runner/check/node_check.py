"""One check from top to bottom: judge the standing state, move bytes, and judge again."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from orchestrator.engine.device_lock import DeviceLock
from orchestrator.errors import Unavailable
from orchestrator.inventory import vendors
from orchestrator.inventory.records import Device, Health, Node
from orchestrator.results.records import Finding, NodeVerdict
from orchestrator.runner.check.blame import Blame, hang_of_node
from orchestrator.runner.check.child import Child, Died, Hung
from orchestrator.runner.check.copies import Attempt, Copies
from orchestrator.runner.check.coverage import Coverage, why_left_alone
from orchestrator.runner.check.judge import Judge
from orchestrator.runner.check.records import Answer, Request, State
from orchestrator.runner.log import phase

_TO_READ_AGAIN = 1 / 30
"""The share of the time limit that the copies leave for the readings after them."""


class NodeCheck:
    def __init__(self, request: Request, reader: Child, deadline: float) -> None:
        self._request, self._reader, self._deadline = request, reader, deadline
        self._judge = Judge.from_file(request.name, request.scenario)
        self._hangs: list[Finding] = []
        self._gaps: list[str] = []

    def run(self, *, job_has_gpus: bool) -> Answer:
        with phase("wait for the list of devices"):
            node = self._listed()
        if node is None:
            verdict, _ = self._judge.verdict(Node(name=self._request.name), blamed=self._hangs)
            hung = self._hangs and verdict
            return Answer(hung.state, hung.reason) if hung else Answer("not-judged", self._gaps[0])
        with phase("judge the standing state"):
            verdict, unchecked = self._judge.verdict(node)
        coverage = Coverage(node)
        if self._request.passive or not job_has_gpus or (verdict and verdict.state == "drain"):
            coverage.move_nothing("--passive" if job_has_gpus else "the job has no GPU")
            return _answer(verdict, coverage, unchecked, "ok")
        if free := _take_free(node, coverage):
            verdict, unchecked = self._move_bytes(node, free, coverage)
        coverage.gaps += self._gaps
        return _answer(verdict, coverage, unchecked, "healthy")

    def _listed(self) -> Node | None:
        if (loaded := self._reader.receive(self._deadline)) is not None:
            why = loaded.reason if isinstance(loaded, Died) else "the time ran out"
            self._gaps.append(f"the devices could not be listed: {why}")
            return None
        node: Node | None = self._read(None, "the devices were listed")
        return node

    def _read(self, request: tuple[str, Sequence[Device]] | None, doing: str) -> Any:
        """The reader's answer. None if there is none, and the reason is then kept."""
        reader, deadline = self._reader, self._deadline
        answer = reader.ask(request, deadline) if request else reader.receive(deadline)
        if isinstance(answer, Hung):
            self._hung(answer, doing)
        elif isinstance(answer, Died):
            self._gaps.append(f"the check failed while {doing}: {answer.reason}")
        else:
            return answer
        return None

    def _hung(self, hung: Hung, doing: str) -> None:
        if isinstance(said := hang_of_node(self._request.name, hung, doing), str):
            self._gaps.append(said)
        else:
            self._hangs.append(said)

    def _move_bytes(
        self, node: Node, gpus: list[Device], coverage: Coverage
    ) -> tuple[NodeVerdict | None, list[str]]:
        attempts: list[Attempt] = []
        health: dict[str, Health] = {}
        why = "the time ran out"
        with phase("read the health before"):
            users = self._read(("before", gpus), "the GPUs' health was read")
        # A run's roles do not make a GPU busy, and its locks may be in a /tmp of its own.
        for gpu in (gpu for gpu in gpus if users and users[gpu.id]):
            coverage.leave(gpu, f"in use by {', '.join(users[gpu.id])}")
        gpus = [gpu for gpu in gpus if users and not users[gpu.id]]
        if gpus:
            attempts = self._copy(node, gpus)
            with phase("read the health after"):
                health = self._read(("after", gpus), "the GPUs' health was read again") or {}
        for problem in (each.problem for each in attempts if each.step.kind == "start"):
            if isinstance(problem, Hung):
                self._hung(problem, "it started")
            elif problem:
                why = problem.reason
                if health and len(attempts) == 1 and (drain := self._drains_by_a_full_survey()):
                    return drain, []
        with phase("judge the copies"):
            blame = Blame(node, attempts, health)
            coverage.add(gpus, blame.cases, blame.excused, why)
            return self._judge.verdict(node, health, blame.cases, blame.findings() + self._hangs)

    def _drains_by_a_full_survey(self) -> NodeVerdict | None:
        """The quick one may not have asked whether the driver starts, and why not."""
        node = self._read(("survey", ()), "the devices were listed again")
        verdict = self._judge.verdict(node)[0] if node else None
        return verdict if verdict and verdict.state == "drain" else None

    def _copy(self, node: Node, gpus: list[Device]) -> list[Attempt]:
        timeout, attempts = self._request.timeout, []
        deadline = self._deadline - timeout * _TO_READ_AGAIN
        for kind in dict.fromkeys(gpu.kind for gpu in gpus):
            own = [gpu for gpu in gpus if gpu.kind == kind]
            copies = Copies(node, vendors.load(kind), own, timeout, deadline)
            attempts += copies.run()
            if copies.cut_short:
                self._gaps.append("the copies were cut short")
        return attempts


def _take_free(node: Node, coverage: Coverage) -> list[Device]:
    """Their locks are held until this process ends."""
    free = []
    for gpu in coverage.ours:
        if not (why := why_left_alone(node, gpu)):
            try:
                with suppress(OSError):  # Where no lock can be made, no run has one either.
                    DeviceLock(gpu.id, timeout=0).acquire()
            except Unavailable:
                why = "in use by a run or another check"
        if why:
            coverage.leave(gpu, why)
        else:
            free.append(gpu)
    return free


def _answer(
    verdict: NodeVerdict | None, coverage: Coverage, unchecked: list[str], clear: State
) -> Answer:
    if verdict and verdict.state == "drain":
        return Answer("drain", verdict.reason)
    state = verdict.state if verdict else clear if coverage.whole else "not-judged"
    return Answer(state, coverage.words(verdict.reason if verdict else None, unchecked))
