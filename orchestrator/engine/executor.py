"""Runs batches on device workers, judges each attempt, and repeats those that need it.

Each node has an executor for its own cases, and the controller has one for those that cross nodes.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from orchestrator.analysis.group_result import worth_a_log
from orchestrator.analysis.verdict import judge
from orchestrator.engine.device_worker import GRACE
from orchestrator.engine.lending import first_problem, with_held
from orchestrator.engine.scheduler import Scheduler
from orchestrator.engine.task import Contact, Task, tasks_for
from orchestrator.errors import Unavailable
from orchestrator.plan.records import Batch
from orchestrator.results.attempt import ROLE_HUNG, Attempt, RankResult, unjudged
from orchestrator.results.records import CaseResult, End
from orchestrator.role.channel import TIMED_OUT
from orchestrator.scenario.model import Container

SLACK = 120.0
"""Beyond what a device worker allows itself: a wait for another run, the engine, and clean-up."""
LATE = 1.0
"""How long a node that is ready waits for another, while other cases need its devices."""
PREPARE_EACH = "prepare-each"
"""Asks a node to prepare all its ranks of a collective. Each task lists every rank of the case,
and in one call that list travels once."""

log = logging.getLogger(__name__)

Call = Callable[[str, str, float, tuple[Any, ...]], Awaitable[Any]]
"""Takes a node, a device, a timeout, and a method of `DeviceWorker` followed by its arguments.
It raises Unavailable if the worker does not answer."""


@dataclass(frozen=True)
class Work:
    batches: Sequence[Batch]
    retries: int | None
    """How often an error is tried again. With None nothing is, not even a failure."""
    fresh: bool = False
    earlier: dict[str, list[Attempt | CaseResult]] = field(default_factory=dict)
    """The attempts so far of the cases that are not final."""


class Update(NamedTuple):
    """A case as it stands after an attempt."""

    id: str
    passed: bool
    line: str
    """Its result in JSON, which is how it travels and how the journal takes it."""
    logs: dict[int, str]
    """What each rank printed in that attempt."""
    final: bool

    @classmethod
    def of(cls, result: CaseResult, logs: dict[int, str], final: bool) -> "Update":
        return cls(result.id, result.status == "pass", result.model_dump_json(), logs, final)

    @property
    def result(self) -> CaseResult:
        return CaseResult.model_validate_json(self.line)


def conclude(work: Work, batch: Batch, attempts: Sequence[Attempt]) -> list[Update]:
    """Judges a batch's cases, each with one more attempt. They go again together or not at all."""
    cases, retries = batch.cases, work.retries
    each = [[*work.earlier.pop(c.id, ()), new] for c, new in zip(cases, attempts, strict=True)]
    verdicts = [judge(case, all, retries or 0) for case, all in zip(cases, each, strict=True)]
    again = any(verdict.retry for verdict in verdicts)
    again &= retries is not None and max(map(len, each)) < retries + 2
    if again:
        work.earlier.update((case.id, all) for case, all in zip(cases, each, strict=True))
    return [
        Update.of(result, _logs(result, new), not again)
        for (result, _), new in zip(verdicts, attempts, strict=True)
    ]


def _logs(result: CaseResult, attempt: Attempt) -> dict[int, str]:
    logs = {n: rank.log for n, rank in attempt.ranks.items() if rank.log}
    return {n: logs[n] for n in worth_a_log(result, logs)} if result.collective else logs


class Executor:
    def __init__(
        self, settings: Container, call: Call, contact: Callable[[str], Contact], overtaking: bool
    ) -> None:
        self._settings, self._call, self._contact = settings, call, contact
        self._overtaking = overtaking
        self.now: Callable[[], datetime] = lambda: datetime.now(UTC)
        self.tainted: set[tuple[str, str | None]] = set()
        """The nodes and devices whose last case did not pass. Their next one gets new roles."""

    async def run(
        self,
        work: Work,
        report: Callable[[list[Update]], None],
        first: Iterable[tuple[Coroutine[None, None, None], Collection[str]]] = (),
    ) -> None:
        """Each of `first` starts at once, and holds its resources until it ends."""
        self._work, self._report, self._scheduler = work, report, Scheduler(self._overtaking)
        self._gave_way: set[int] = set()
        for number, batch in enumerate(work.batches):
            self._scheduler.add(number, batch.resources)
        async with asyncio.TaskGroup() as self._group:
            for job, resources in first:
                self._scheduler.hold(resources)
                self._group.create_task(self._holding(job, resources))
            self._release(())

    async def _holding(self, job: Awaitable[None], resources: Collection[str]) -> None:
        await job
        self._release(resources)

    def _release(self, resources: Collection[str]) -> None:
        self._scheduler.release(resources)
        for number in self._scheduler.take():
            self._group.create_task(self._run_batch(number))

    async def _run_batch(self, number: int) -> None:
        batch, started = self._work.batches[number], self.now()
        devices = {(end.node, end.device) for case in batch.cases for end in case.ends}
        fresh = devices if self._work.fresh else self.tainted
        cases = tasks_for(batch.cases, self._contact, fresh)
        self.tainted -= devices
        held = set(batch.resources)
        gpus = list({gpu: None for case in batch.cases for gpu in case.held})
        refusals = await self._ask_gpus(gpus, "lend")
        failures = [first_problem(case, refusals) for case in batch.cases]
        if not any(failures):
            failures = await self._prepare(number, cases, held)
        if len(held) < len(batch.resources) and not any(failures):
            again = True
        else:
            runs = (self._run(*each, started) for each in zip(cases, failures, strict=True))
            attempts = await asyncio.gather(*runs)
            if gpus:
                answers = await self._ask_gpus(gpus, "take_back")
                both = zip(batch.cases, attempts, strict=True)
                attempts = [with_held(case, attempt, answers) for case, attempt in both]
            updates = conclude(self._work, batch, attempts)
            if not all(update.passed for update in updates):
                self.tainted |= devices
            else:
                self._scheduler.recovered(batch.resources)
            codes = {rank.outcome.code for each in attempts for rank in each.ranks.values()}
            if codes & {ROLE_HUNG, TIMED_OUT}:
                self._scheduler.stalled(batch.resources)
            self._report(updates)
            again = not updates[0].final
        if again:
            self._scheduler.add(number, batch.resources)
        self._release(held)

    async def _prepare(
        self, number: int, cases: list[list[Task]], held: set[str]
    ) -> list[dict[int, RankResult]]:
        """For each case, the ranks that did not get ready. A load's cases all wait, to overlap.

        If a node is late, the others give back their roles and their part of `held` meanwhile.
        """
        failures: dict[str, dict[int, RankResult]] = {tasks[0].key: {} for tasks in cases}
        by_node = defaultdict(list)
        for task in (task for tasks in cases for task in tasks):
            by_node[task.node].append(task)

        held_on = defaultdict(list)
        for resource in held:
            held_on[resource.partition("/")[0]].append(resource)

        async def prepare(tasks: list[Task]) -> None:
            at_once = tasks[0].brief.collective and len(by_node) > 1
            for task, failure in zip(tasks, await self._get_ready(tasks, at_once), strict=True):
                if failure:
                    failures[task.key][task.rank] = failure

        async def give_way(node: str) -> None:
            await nodes[node]
            await self._cancel(t for t in by_node[node] if t.rank not in failures[t.key])
            held.difference_update(held_on[node])
            self._release(held_on[node])

        nodes = {node: asyncio.gather(prepare(tasks)) for node, tasks in by_node.items()}
        if len(nodes) > 1 and number not in self._gave_way:
            await asyncio.wait(nodes.values(), return_when=asyncio.FIRST_COMPLETED)
            await asyncio.wait(nodes.values(), timeout=LATE)
            late = [node for node in nodes if not nodes[node].done()]
            ready = (resource for name in held_on if name not in late for resource in held_on[name])
            if late and self._scheduler.is_wanted(ready):
                log.info("%s: its roles are late, so other cases go first", ", ".join(late))
                self._gave_way.add(number)
                of_switches = [r for name in held_on.keys() - nodes for r in held_on[name]]
                held.difference_update(of_switches)
                self._release(of_switches)
                held_by_late = [resource for node in late for resource in held_on[node]]
                await asyncio.gather(*map(give_way, nodes))
                if any(failures.values()):
                    self._scheduler.stalled(held_by_late)
                    rest = {0: unjudged("role-not-started", "a case of its load did not start")}
                    return [each or rest for each in failures.values()]
        for preparing in nodes.values():
            await preparing
        return list(failures.values())

    async def _get_ready(self, tasks: list[Task], at_once: bool) -> list[RankResult | None]:
        """The failure, if any, of each of one node's tasks."""
        allowed = self._settings.startup_timeout
        if not at_once:
            return [*await asyncio.gather(*(self._ask(t, allowed, "prepare", t) for t in tasks))]
        found = await self._ask(tasks[0], allowed, PREPARE_EACH, tasks)
        return found if isinstance(found, list) else [found] * len(tasks)

    async def _run(
        self, tasks: list[Task], failures: dict[int, RankResult], started: datetime
    ) -> Attempt:
        if failures:
            await self._cancel(task for task in tasks if task.rank not in failures)
            return Attempt(failures, started)
        ended: dict[int, RankResult] = {}
        cancelling: list[asyncio.Task[None]] = []
        began = time.monotonic()

        async def cancel_the_rest() -> None:
            await asyncio.sleep(GRACE)
            # The ranks of a collective that began later run out of time later, by themselves.
            # If they were stopped, they would look as stuck as the one that they wait for.
            codes = {result.outcome.code for result in ended.values()}
            if not (tasks[0].brief.collective and codes & {TIMED_OUT, ROLE_HUNG}):
                await self._cancel(task for task in tasks if task.rank not in ended)

        async def run(task: Task) -> None:
            allowed = task.brief.timeout + task.brief.duration
            ended[task.rank] = await self._ask(task, allowed, "run", task.key, task.rank)
            if ended[task.rank].outcome.status != "pass" and not cancelling:
                cancelling.append(asyncio.create_task(cancel_the_rest()))

        await asyncio.gather(*map(run, tasks))
        for waiting in cancelling:
            waiting.cancel()
        return Attempt(ended, started, time.monotonic() - began)

    async def _cancel(self, tasks: Iterable[Task]) -> None:
        await asyncio.gather(*(self._ask(task, 0, "cancel", task.key, task.rank) for task in tasks))

    async def _ask_gpus(self, gpus: Sequence[End], method: str) -> dict[End, Any]:
        if not gpus:
            return {}
        asked = (self._ask_device(gpu.node, str(gpu.device), 0, (method,)) for gpu in gpus)
        return dict(zip(gpus, await asyncio.gather(*asked), strict=True))

    async def _ask(self, task: Task, allowed: float, *request: object) -> Any:
        return await self._ask_device(task.node, task.brief.device, allowed, request)

    async def _ask_device(
        self, node: str, device: str, allowed: float, request: tuple[Any, ...]
    ) -> Any:
        try:
            return await self._call(node, device, allowed + SLACK, request)
        except Unavailable as error:
            return unjudged(error.code, error.reason)
