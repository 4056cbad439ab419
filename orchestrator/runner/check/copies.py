"""Takes one vendor's GPUs through their steps, and tries again what fails."""

import os
import sys
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import orchestrator
from orchestrator.inventory.records import Device, Node
from orchestrator.inventory.vendors import Vendor
from orchestrator.role import WORKSPACE_VARIABLE
from orchestrator.role.check.copier import Failure, Step
from orchestrator.runner.check.child import Child, Died, Hung, workspace
from orchestrator.runner.check.pairs import may_reach, ring
from orchestrator.runner.log import LOGGER

SHORTEST_HANG = 2.0
"""A step that was given fewer seconds has only run out of time."""

_TRIES = 4
_STEPS_IN_THE_LIMIT = 6
_TO_EXIT = 3.0
_OUT_OF_TIME = Failure("deadline", "the time ran out")


@dataclass(frozen=True)
class Attempt:
    step: Step
    seconds: float
    problem: Failure | Hung | None = None

    @property
    def failed(self) -> bool:
        return isinstance(self.problem, Hung) or bool(self.problem and self.problem.judged)


def _become_role(caller: Connection, vendor: Vendor, gpus: Sequence[Device]) -> None:
    """A program of its own, by whose name and mark a run knows that it is no stranger's."""
    paths = [str(Path(orchestrator.__file__).parents[1]), os.environ.get("PYTHONPATH")]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "CUDA_MPS_PIPE_DIRECTORY": os.devnull,  # Or it would start an MPS server.
        WORKSPACE_VARIABLE: workspace(),
    }
    if vendor.visible_variable:
        environment[vendor.visible_variable] = ",".join(gpu.id for gpu in gpus)
    os.set_inheritable(caller.fileno(), True)
    program = [sys.executable, "-P", "-m", "orchestrator.role.check"]
    arguments = [str(caller.fileno()), vendor.copier or "", gpus[0].id]
    os.execve(sys.executable, program + arguments, environment)


class Copies:
    def __init__(
        self, node: Node, vendor: Vendor, gpus: Sequence[Device], timeout: float, deadline: float
    ) -> None:
        self._node, self._vendor, self._gpus, self._deadline = node, vendor, gpus, deadline
        self._step_time = max(timeout / _STEPS_IN_THE_LIMIT, SHORTEST_HANG)
        self._role: Child | None = None
        self._open: set[str] = set()
        self._ended = False
        self.cut_short = False
        """Some step was never taken, though a GPU had been opened."""
        self.attempts: list[Attempt] = []

    def run(self) -> list[Attempt]:
        try:
            alone = {gpu.id: self._try(Step("alone", (gpu.id,))) for gpu in self._gpus}
            sound = [gpu for gpu in self._gpus if self._settled(alone[gpu.id])]
            pairs = ring(self._node, sound, os.environ.get("SLURM_JOB_ID"))
            tried = [self._try(Step("peer", pair)) for pair in pairs]
            if failed := [each for each in tried if each.failed and each.step.kind == "peer"]:
                self._try_other_partners([each.step.gpus for each in failed], sound)
            for attempt in failed:
                self._settled(attempt)
        finally:
            self._stop(_TO_EXIT)
        return self.attempts

    def _settled(self, first: Attempt) -> bool:
        """Repeats a failed step until a failure has come twice. True if it passed all repeats.

        A hang is repeated further: where nothing like it passes, only its length speaks against it.
        """
        if not first.failed:
            return first.problem is None
        step = first.step if first.step.kind == "peer" else Step("alone", first.step.gpus)
        passes = 0
        for _ in range(_TRIES - 1 if step.gpus else 0):
            again = self._try(step)
            passes += again.problem is None
            like = (each for each in self.attempts if each.step.kind == again.step.kind)
            long_hang = isinstance(again.problem, Hung) and all(each.problem for each in like)
            if again.problem and not long_hang:
                break
        return passes == _TRIES - 1

    def _try_other_partners(self, pairs: Sequence[tuple[str, ...]], gpus: Sequence[Device]) -> None:
        """Each end of a failed pair once more in the same role, with the least suspect partner."""
        by_id, failures = {gpu.id: gpu for gpu in gpus}, Counter(id for p in pairs for id in p)
        partners = sorted(gpus, key=lambda gpu: failures[gpu.id])
        done = {attempt.step.gpus for attempt in self.attempts}
        for id, role in dict.fromkeys((id, pair.index(id)) for pair in pairs for id in pair):
            reachable = (gpu.id for gpu in partners if may_reach(by_id[id], gpu))
            choices = ((other, id) if role else (id, other) for other in reachable)
            if pair := next((pair for pair in choices if pair not in done), None):
                done.add(pair)
                self._try(Step("peer", pair))

    def _try(self, step: Step) -> Attempt:
        """Its attempt, or that of the step before it that did not pass."""
        if self._ended:
            self.cut_short |= len(self.attempts) > 1
            return Attempt(step, 0.0, _OUT_OF_TIME)
        if self._role is None and (started := self._start()).problem:
            self._ended = True
            return started
        for gpu in step.gpus:
            if gpu not in self._open:
                if (opened := self._take(Step("open", (gpu,)), self._step_time)).problem:
                    return opened
                self._open.add(gpu)
        return self._take(step, self._step_time)

    def _start(self) -> Attempt:
        began = time.monotonic()
        self._role = Child(lambda caller: _become_role(caller, self._vendor, self._gpus))
        problem = self._role.receive(self._deadline)
        LOGGER.debug("%.3f s: load the role", time.monotonic() - began)
        if problem is None:
            return self._take(Step("start"), float("inf"))
        return self._record(Step("start"), 0.0, _OUT_OF_TIME if type(problem) is Hung else problem)

    def _take(self, step: Step, seconds: float) -> Attempt:
        assert self._role
        began = time.monotonic()
        problem = self._role.ask(step, min(began + seconds, self._deadline))
        if isinstance(problem, Hung) and self._deadline - began < SHORTEST_HANG:
            problem = _OUT_OF_TIME
        return self._record(step, time.monotonic() - began, problem)

    def _record(self, step: Step, seconds: float, problem: Failure | Hung | Died | None) -> Attempt:
        # After most of its errors a driver refuses all else, for the other GPUs too.
        spoilt = problem and (not isinstance(problem, Failure) or problem.refusal)
        if isinstance(problem, Died):
            problem = Failure("role-crashed", problem.reason)
        self.attempts.append(attempt := Attempt(step, seconds, problem))
        what = " ".join((step.kind, *step.gpus))
        LOGGER.debug("%.3f s: %s%s", seconds, what, f": {problem}" if problem else "")
        self._ended |= problem is _OUT_OF_TIME or time.monotonic() >= self._deadline
        if spoilt:
            self._stop(_TO_EXIT / 10)
        return attempt

    def _stop(self, seconds: float) -> None:
        """The job must find no context of ours on a GPU that admits only one."""
        began = time.monotonic()
        if self._role:
            self._role.stop(min(began + seconds, self._deadline))
            LOGGER.debug("%.3f s: end the role", time.monotonic() - began)
        self._role, self._open = None, set()
