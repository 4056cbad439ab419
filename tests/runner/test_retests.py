"""Subgroups, sweeps of memory and sends over routes, run by real roles on test drivers."""

import json
from dataclasses import replace
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from orchestrator.analysis.examine import examine
from orchestrator.analysis.routes import retests as route_retests
from orchestrator.engine.executor import Work
from orchestrator.inventory.records import Nic
from orchestrator.plan.build import build_plan
from orchestrator.results.records import Results, Run
from orchestrator.runner.retests import Retester
from orchestrator.scenario.load import parse_scenario
from tests.support.bench import bench
from tests.support.fake_cuda import fake_cuda
from tests.support.fake_nccl import fake_nccl
from tests.support.fake_verbs import verbs_env
from tests.support.rack import rack

_RECORDER = SimpleNamespace(keep_logs=lambda some: [each.result for each in some if each.final])


def examined(fake, test, retries=0):
    """The results, and how many rounds of retests there were."""
    with bench(env=fake.env, runtime="process") as gpus:
        scenario = parse_scenario(json.dumps({"name": "gpus", "tests": [test]}))
        scenario, nodes = scenario.model_copy(update={"container": gpus.settings}), [gpus.node]
        batches = [batch for round in build_plan(scenario, nodes).rounds for batch in round]
        updates = gpus.dispatcher.run(Work(batches, retries), lambda: False)
        cases = [case for some in updates for case in _RECORDER.keep_logs(some)]
        run = Run(id="gpus", name="gpus", version="0", started=datetime.now(UTC))
        rounds, by_name = [], {gpus.node.name: gpus.node}
        how = scenario, by_name, batches, _RECORDER, lambda: False, rounds.append
        planned = Results(run=run, nodes=nodes, cases=cases)

        def with_warm_roles(work, should_stop):  # To start them takes most of the time.
            assert work.fresh
            return gpus.dispatcher.run(replace(work, fresh=False), should_stop)

        measure = Retester(SimpleNamespace(run=with_warm_roles), *how)
        return examine(planned, scenario, None, None, measure), len(rounds)


def suspects(results):
    return [found for found in results.findings if found.topic == "suspect"]


@pytest.mark.slow
def test_one_bad_gpu_among_eight_ranks_of_nccl_is_named_alone(tmp_path):
    fake = fake_nccl(tmp_path, 8, name="split", corrupt=[5], memory=32 << 20)
    test = {"workload": "nccl", "sizes": "64 KiB", "options": {"iterations": 2}}
    results, rounds = examined(fake, test, retries=None)  # The subgroups repeat the failure.
    [found] = suspects(results)
    assert (found.code, found.drain, rounds) == ("suspect-gpu", ("localhost",), 5)
    assert [part.name for part in found.parts] == ["localhost/5"]
    assert "The memory of localhost/5 is clean" in " ".join(found.evidence)
    for case in (case for case in results.cases if case.collective):
        assert (case.status == "fail") == any(end.index == 5 for end in case.ranks)


def test_a_stuck_bit_is_told_from_a_bad_copy(tmp_path):
    stuck = {0: {"stuck_byte": 5000, "stuck_at": 1}}
    fake = fake_cuda(tmp_path, 1, name="stuck", corrupt=[0], memory=32 << 20, settings=stuck)
    results, rounds = examined(fake, {"workload": "cuda-ipc", "sizes": 4103})
    [found] = suspects(results)
    assert found.summary.startswith("Suspect: the memory of GPU localhost/0")
    assert (found.drain, rounds) == (("localhost",), 1)


def test_the_pairs_of_a_load_run_again_as_sends_with_no_load(tmp_path, monkeypatch):
    monkeypatch.setattr(route_retests, "_FEWEST_OF_A_LOAD", 2)
    trays = {name: fake_cuda(tmp_path, 1, name=name) for name in ("a", "b")}
    port = Nic(name="test_ib0:1", link_layer="infiniband", active=True)
    test = {"workload": "rdma", "pairs": "bisection", "sizes": "64 KiB", "duration": "1s"}
    test |= {
        "isolation": "none",
        "options": {"nic": "test_ib0", "memory": "gpu", "messages": 40, "queue_pairs": 2},
    }
    scenario = parse_scenario(json.dumps({"name": "t", "tests": [test]}))
    with rack(trays, lambda fake: verbs_env(tmp_path, fake), nics=(port,)) as two:
        batches = [batch for round in build_plan(scenario, two.nodes).rounds for batch in round]
        updates = two.dispatcher.run(Work(batches, 0), lambda: False)
        load = [case for some in updates for case in _RECORDER.keep_logs(some)]
        run = Run(id="t", name="t", version="0", started=datetime.now(UTC))
        nodes = {node.name: node for node in two.nodes}
        measure = Retester(two.dispatcher, scenario, nodes, batches, _RECORDER, bool, len)
        planned = Results(run=run, nodes=two.nodes, cases=load)
        results = examine(planned, scenario, None, None, measure)
    assert [(case.status, bool(case.soak)) for case in load] == [("pass", True)] * 2, load[0].reason
    sends = [case for case in results.cases if case.retest]
    assert {case.ends for case in sends} == {case.ends for case in load}
    for case in sends:
        assert (case.status, case.load, case.soak) == ("pass", "alone", ())
        assert case.verified_bytes == 64 << 10
        assert "ib_send_bw" in case.metrics["bandwidth"].method
    assert [found.code for found in results.findings if found.severity == "fail"] == []
