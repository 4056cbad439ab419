"""Runs the cases that the analysis asks for, with fresh roles."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import cast

from orchestrator.analysis.retest import MEMORY, Retest
from orchestrator.engine.dispatcher import Dispatcher
from orchestrator.engine.executor import Work
from orchestrator.inventory.records import Node
from orchestrator.plan.build import place, place_group
from orchestrator.plan.records import Batch
from orchestrator.plan.rounds import into_rounds
from orchestrator.plan.uplinks import ExclusiveUplinks
from orchestrator.results.records import CaseResult, End
from orchestrator.results.topology import Topology
from orchestrator.role.workload import TRANSFER
from orchestrator.runner.recorder import Recorder
from orchestrator.scenario.load import parse_scenario
from orchestrator.scenario.model import Bound, Expect, Isolation, Scenario, Test
from orchestrator.workloads.gpu_memory import BLOCK

_FEWEST_BLOCKS = 8
_ANY_SPEED = Expect().model_copy(update={"bandwidth": Bound(comparison=">=", value=0)})
"""It lifts the link's floor too. Retests of routes may share cables, and are judged together."""


@dataclass
class Retester:
    dispatcher: Dispatcher
    scenario: Scenario
    nodes: dict[str, Node]
    planned: Sequence[Batch]
    recorder: Recorder
    should_stop: Callable[[], bool]
    say: Callable[[str], None]
    topology: Topology | None = None

    @cached_property
    def _uplinks(self) -> ExclusiveUplinks:
        return ExclusiveUplinks(self.scenario, self.topology)

    @cached_property
    def _as_planned(self) -> dict[str, Batch]:
        return {case.id: batch for batch in self.planned for case in batch.cases}

    @cached_property
    def _of_memory(self) -> Test:
        """It has a name of its own, so that no test's bounds, history or coverage apply to it."""
        names = (f"memory-retest{f'-{n}' * (n > 1)}" for n in count(1))
        name = next(name for name in names if all(t.name != name for t in self.scenario.tests))
        test = {"name": name, "workload": MEMORY, "optional": True}
        return parse_scenario(json.dumps({"name": name, "tests": [test]})).tests[0]

    def _memory(self, end: End, isolation: Isolation) -> Batch | None:
        gpu = next(gpu for gpu in self.nodes[end.node].devices if gpu.id == end.device)
        size = min(BLOCK, (gpu.memory or 0) // _FEWEST_BLOCKS)
        test = self._of_memory
        return place_group(self.scenario, self.nodes, test, TRANSFER, [end], size, isolation)

    def _batch(self, retest: Retest) -> Batch | None:
        like = retest.like
        if like.size is None or like.isolation is None:
            return None
        isolation = cast(Isolation, like.isolation)
        if retest.memory:
            return self._memory(retest.ends[0], isolation)
        if _whole(retest):
            return self._as_planned.get(like.id) if _repeats(retest) else None
        test = next(test for test in self.scenario.tests if test.name == like.test)
        test = _for_routes(test, retest)
        if retest.ends:
            test = test if retest.bounded else test.model_copy(update={"expect": Expect()})
            how = retest.ends, like.size, isolation, retest.repeat
            return place_group(self.scenario, self.nodes, test, like.check, *how)
        ends = retest.producer, retest.consumer
        repeat = test.repeat + retest.route_round if retest.route_round else 1
        return place(
            self.scenario, self.nodes, test, like.check, *ends, like.size, isolation, repeat
        )

    def __call__(self, retests: Sequence[Retest]) -> list[CaseResult | None]:
        if self.should_stop() or not retests:
            return [None] * len(retests)
        self.say(f"Retests: {len(retests)}.")
        batches = [batch and self._uplinks.held_by(batch) for batch in map(self._batch, retests)]
        asked = {b.cases[0].id: (b, r.alone) for b, r in zip(batches, retests, strict=True) if b}
        rounds = into_rounds([batch for batch, alone in asked.values() if not alone])
        together = [batch for round in rounds for batch in round]
        found: dict[str, CaseResult] = {}
        apart = _on_their_own_nodes(batch for batch, alone in asked.values() if alone)
        for some in filter(None, (together, *apart)):
            work = Work(some, self.scenario.retries, fresh=True)
            for updates in self.dispatcher.run(work, self.should_stop):
                found |= {case.id: case for case in self.recorder.keep_logs(updates)}
        answers = (
            found.get(r.like.id if _whole(r) else batch.cases[0].id) if batch else None
            for r, batch in zip(retests, batches, strict=True)
        )
        return [
            answer.model_copy(update={"id": retest.like.id})
            if answer and _repeats(retest)
            else answer
            for retest, answer in zip(retests, answers, strict=True)
        ]


def _on_their_own_nodes(batches: Iterable[Batch]) -> list[list[Batch]]:
    """Rounds in which no two batches have a node in common. Those across nodes go first."""
    rounds: dict[int, list[Batch]] = defaultdict(list)
    taken: dict[str, set[int]] = defaultdict(set)
    placed = [({end.node for c in batch.cases for end in c.ends}, batch) for batch in batches]
    for nodes, batch in sorted(placed, key=lambda each: len(each[0]) == 1):
        at = next(n for n in count() if all(n not in taken[node] for node in nodes))
        rounds[at].append(batch)
        for node in nodes:
            taken[node].add(at)
    return list(rounds.values())


def _for_routes(test: Test, retest: Retest) -> Test:
    """Adaptive routing spreads writes and reads over all routes. A send must arrive in order, so it
    stays on one. A retest of such a retest is a send too."""
    like, options = retest.like, test.options
    sent = like.options.get("operation") == "send" and options.get("operation") != "send"
    if sent or (retest.route_round and like.load != "alone"):
        options = options | {"operation": "send", "queue_pairs": 1}
    elif not retest.route_round:
        return test
    return test.model_copy(update={"options": options, "expect": _ANY_SPEED, "duration": None})


def _is_new(retest: Retest) -> bool:
    return bool(retest.ends or retest.route_round)


def _whole(retest: Retest) -> bool:
    """A group is repeated with all of its ranks, and a case of a load under that load."""
    return not _is_new(retest) and (bool(retest.like.ranks) or retest.like.load != "alone")


def _repeats(retest: Retest) -> bool:
    like = retest.like
    same = (retest.producer, retest.consumer) == (like.producer, like.consumer)
    return same and not _is_new(retest)
