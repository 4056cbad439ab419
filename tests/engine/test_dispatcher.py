"""The real dispatcher and node executors, over device workers that do as each test says."""

import asyncio
import json
import random
import threading
from collections import Counter
from contextlib import closing

import pytest

from orchestrator.engine import dispatcher, executor
from orchestrator.engine.dispatcher import Dispatcher
from orchestrator.engine.executor import Work
from orchestrator.engine.local import LocalClient
from orchestrator.engine.node_executor import NodeExecutor
from orchestrator.errors import Unavailable
from orchestrator.plan.build import build_plan
from orchestrator.results.attempt import RankResult, unjudged
from orchestrator.role.records import Outcome
from orchestrator.scenario.load import parse_scenario
from tests.support.planted import host, node

PAIRS = {"workload": "cuda-ipc", "sizes": 8}
RING = {"workload": "tcp", "pairs": "ring", "sizes": [8, 16, 32]}
PASSED = RankResult(Outcome(verified_bytes=32, verified_transfers=1))
STUCK = host(3)


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(executor, "LATE", 0.05)
    monkeypatch.setattr(executor, "GRACE", 0.05)


class Client(LocalClient):
    def __init__(self, cluster, name, settings):
        self._cluster, self._name, self._settings = cluster, name, settings
        self.restart()

    def restart(self):
        self._executor = NodeExecutor(self._settings, self._cluster.call_worker)

    async def call(self, timeout, method, *arguments):
        self._cluster.calls[method] += 1
        await self._cluster.before_call(self, self._name, method)
        return await super().call(timeout, method, *arguments)


class Cluster:
    """All passes at once. A test overrides `before_call`, `prepare` or `run`."""

    def __init__(self, nodes, *tests, gpus=4, **keys):
        self.nodes = [node(number, gpus=gpus) for number in range(nodes)]
        self.scenario = parse_scenario(json.dumps({"name": "t", "tests": tests, **keys}))
        self.batches = [b for round in build_plan(self.scenario, self.nodes).rounds for b in round]
        self.calls, self.tasks, self.prepared, self.running = Counter(), [], {}, {}
        self.cancelled, self.unstuck = set(), threading.Event()

    async def before_call(self, client, name, method):
        pass

    async def prepare(self, task):
        return None

    async def run(self, task):
        return PASSED

    async def stuck(self):
        while not self.unstuck.is_set():
            await asyncio.sleep(0.005)

    async def call_worker(self, device, timeout, request):
        match request:
            case "prepare", task:
                self.tasks.append(task)
                if not (failure := await self.prepare(task)):
                    self.prepared[task.key, task.rank] = task
                return failure
            case "cancel", key, rank:
                self.cancelled.add((key, rank))
                self.prepared.pop((key, rank), None)
                return None
            case "run", key, rank:
                task = self.prepared.pop((key, rank))
                assert self.running.setdefault((task.node, device), key) == key
                try:
                    return await self.run(task)
                finally:
                    self.running.pop((task.node, device), None)
        raise AssertionError(request)

    def updates(self, retries=1, should_stop=lambda: False):
        settings = self.scenario.container
        clients = {each.name: Client(self, each.name, settings) for each in self.nodes}
        with closing(Dispatcher(clients, settings)) as running:
            for some in running.run(Work(self.batches, retries), should_stop):
                yield from some

    def results(self, **how):
        final = [update.result for update in self.updates(**how) if update.final]
        assert Counter(case.id for case in final) == Counter(b.cases[0].id for b in self.batches)
        assert not self.prepared
        return final


def touches(case, name=STUCK):
    return any(end.node == name for end in case.ends)


def test_a_node_gets_its_cases_at_once_and_answers_for_many_in_one_reply():
    cluster = Cluster(2, PAIRS | {"repeat": 20})
    assert [case.status for case in cluster.results()] == ["pass"] * 480
    assert (cluster.calls["start"], cluster.calls["forward"]) == (2, 0)
    assert cluster.calls.total() < 480 / 10


@pytest.mark.parametrize("seed", range(5))
def test_whatever_the_roles_do_each_case_ends_once_and_no_failure_passes(seed):
    chance, failed = random.Random(seed), set()

    class Moody(Cluster):
        async def prepare(self, task):
            await asyncio.sleep(chance.choice([0] * 20 + [0.08]))
            return unjudged("role-not-started", "no") if chance.random() < 0.05 else None

        async def run(self, task):
            await asyncio.sleep(chance.random() / 500)
            if chance.random() < 0.1:
                failed.add(task.key)
                return RankResult(Outcome("fail", chance.choice(["wrong-bytes", "role-hung"]), "x"))
            return PASSED

    results = Moody(4, PAIRS, RING, RING | {"name": "all", "pairs": "cross-node"}).results()
    attempts = [[case, *case.attempts] for case in results]
    assert sum(each.status == "fail" for case in attempts for each in case) == len(failed) > 0
    for case in attempts:
        assert (case[0].status == "fail") == any(each.status == "fail" for each in case)
        assert len(case) <= 3


def test_a_failure_is_repeated_on_the_node_with_fresh_roles():
    class Once(Cluster):
        async def run(self, task):
            first = task.key == self.tasks[0].key
            return RankResult(Outcome("fail", "wrong-bytes", "x")) if first else PASSED

    cluster = Once(1, PAIRS | {"pairs": "self", "repeat": 2}, gpus=1)
    updates = [(update.result.code, update.final) for update in cluster.updates()]
    assert updates == [("wrong-bytes", False), ("intermittent", True), (None, True)]
    assert [task.fresh for task in cluster.tasks[:4]] == [False, False, True, True]
    assert len({task.brief.seed for task in cluster.tasks}) == 3
    assert cluster.calls["start"] == 1


def test_a_rank_that_outlasts_its_failed_peer_is_cancelled_and_is_not_the_cause():
    class Outlasting(Cluster):
        async def run(self, task):
            while task.rank and (task.key, 1) not in self.cancelled:
                await asyncio.sleep(0.005)
            return RankResult(Outcome("fail", "role-hung" if task.rank else "role-crashed", "x"))

    (case,) = Outlasting(1, PAIRS, gpus=1).results()
    assert (case.code, case.failed_end) == ("role-crashed", "producer")


@pytest.mark.parametrize(("losses", "rest"), [(1, "pass"), (9, "error")])
def test_a_lost_executor_costs_only_what_it_had_not_reported(losses, rest):
    class Losing(Cluster):
        lost = 0

        async def before_call(self, client, name, method):
            if method == "fetch" and self.calls["fetch"] > 1 and self.lost < losses:
                self.lost += 1
                await client._executor._running
                client.restart()
                raise Unavailable("node-lost", "it died")

    cluster = Losing(1, PAIRS | {"repeat": 5})
    results = cluster.results()
    assert [(case.status, len(case.attempts)) for case in results] == [
        *[("pass", 0)] * 32,
        *[(rest, 1)] * 28,
    ]


class BusyWithItsOwnCase(Cluster):
    async def run(self, task):
        if task.node == STUCK and not task.remote:
            await self.stuck()
        return PASSED


class BusyBesideAColdStart(BusyWithItsOwnCase):
    async def prepare(self, task):
        if task.node == host(1) and task.remote and not self.calls["cold"]:
            self.calls["cold"] += 1
            await asyncio.sleep(0.5)


class StartsNoRole(Cluster):
    async def prepare(self, task):
        if task.node == STUCK:
            await self.stuck()


class Frozen(Cluster):
    async def before_call(self, client, name, method):
        if name == STUCK:
            await self.stuck()


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    ("kind", "tests"),
    [
        (BusyWithItsOwnCase, [{"workload": "host-shm", "sizes": 8}, RING]),
        (BusyBesideAColdStart, [{"workload": "host-shm", "sizes": 8}, RING]),
        (StartsNoRole, [RING]),
        (Frozen, [RING]),
    ],
)
def test_in_a_ring_of_8_all_that_does_not_touch_a_stuck_node_finishes_while_it_is(kind, tests):
    cluster = kind(8, *tests)
    others = {batch.cases[0].id for batch in cluster.batches if not touches(batch.cases[0])}
    assert len(others) >= 18
    ended = []
    for update in cluster.updates():
        ended.append(update.result)
        if len(ended) == len(others):
            assert {case.id for case in ended} == others
            cluster.unstuck.set()
    assert [(c.status, c.attempts) for c in ended] == [("pass", ())] * len(cluster.batches)


@pytest.mark.timeout(60)
def test_a_node_that_starts_no_role_does_not_keep_its_leafs_uplinks():
    groups = [",".join(map(host, numbers)) for numbers in (range(4), range(4, 8))]
    topology = {"groups": groups, "rails_per_leaf": "all", "exclusive_uplinks": True}
    pairs = [{"producer": host(a), "consumer": host(b)} for a, b in ((3, 4), (0, 5), (1, 6))]
    cluster = StartsNoRole(8, RING | {"pairs": pairs, "sizes": 8}, topology=topology)
    assert len(set.intersection(*(set(batch.resources) for batch in cluster.batches))) == 2
    stuck = []
    for update in cluster.updates():
        stuck.append(touches(update.result))
        if len(stuck) == 2:
            cluster.unstuck.set()
    assert stuck == [False, False, True]


@pytest.mark.timeout(60)
def test_a_node_that_hangs_in_every_transfer_holds_one_neighbour_for_one_attempt():
    class Hanging(Cluster):
        async def run(self, task):
            if task.node == STUCK:
                await self.stuck()
                return RankResult(Outcome("fail", "role-hung", "x"))
            return PASSED

    cluster, order = Hanging(8, RING), []
    for update in cluster.updates():
        order.append(update.result)
        if len(order) == 15:  # All but those of the node and of the neighbour that it holds.
            cluster.unstuck.set()
    held = [touches(case) for case in order if touches(case, host(2))]
    assert held == [True, *[False] * 3, *[True] * 5]


@pytest.mark.timeout(60)
def test_a_call_that_blocks_its_thread_keeps_nobody_from_stopping(monkeypatch):
    monkeypatch.setattr(dispatcher, "_CLOSE_TIMEOUT", 0.1)
    blocked = threading.Event()

    class Blocking(Cluster):
        async def before_call(self, client, name, method):
            blocked.set()
            self.unstuck.wait()

    cluster = Blocking(1, PAIRS)
    assert list(cluster.updates(should_stop=blocked.is_set)) == []
    cluster.unstuck.set()


def test_a_stop_brings_in_the_passes_that_the_nodes_were_keeping():
    class Halting(Cluster):
        async def run(self, task):
            if task.brief.size == 16:
                self.calls["halted"] += 1
                await self.stuck()
            return PASSED

    cluster = Halting(40, PAIRS | {"sizes": [8, 16]}, gpus=1)
    updates = cluster.updates(should_stop=lambda: cluster.calls["halted"] == 80)
    assert [update.result.size for update in updates] == [8] * 40


def test_the_threads_do_not_grow_with_the_nodes():
    counts = set()
    for nodes in (2, 200):
        before = threading.active_count()
        counts |= {threading.active_count() - before for _ in Cluster(nodes, RING).updates()}
    assert max(counts) == 1
