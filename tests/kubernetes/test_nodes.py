"""Which nodes a run takes, with which labels, and which of them `drain` may change."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from orchestrator.cluster.launchers.kubernetes.cordon import scheduler_node
from orchestrator.cluster.launchers.kubernetes.kuberay import node_names
from orchestrator.cluster.launchers.kubernetes.nodes import REASON, SINCE, why_closed, with_nodes
from orchestrator.cluster.launchers.kubernetes.pod_spec import tolerations
from orchestrator.errors import BadInput
from orchestrator.scenario.load import dump_scenario, parse_scenario
from tests.support.kubernetes_objects import node, scenario

ZONE = "topology.kubernetes.io/zone"
NOTES = {REASON: "orchestrate (n): sick", SINCE: "2026-01-05T02:00:00+00:00"}


def resolve(asked, *nodes):
    said, api = [], SimpleNamespace(nodes=lambda *_: {n["metadata"]["name"]: n for n in nodes})
    return with_nodes(asked, asked.kubernetes, api, said.append), said


def test_a_run_takes_the_gpu_nodes_that_nobody_else_has_cordoned():
    found, said = resolve(
        scenario(),
        node("cpu1", gpus=None),
        node("gpu1"),
        node("gpu2", gpus=0),
        node("gpu3", cordoned_by="orchestrate", notes=NOTES),
        node("gpu4", cordoned_by="kubectl-cordon", notes=NOTES),
    )
    assert found.hosts == ("gpu1", "gpu2", "gpu3")
    assert said == ["Left out, since someone else has cordoned them: gpu4"]


def test_a_run_names_the_nodes_whose_gpus_no_plug_in_offers():
    found, said = resolve(
        scenario(),
        node("cpu1", gpus=None, labels={"nvidia.com/gpu.present": "false"}),
        node("gpu1", labels={"nvidia.com/gpu.present": "true"}),
        node("gpu2", gpus=None, labels={"nvidia.com/gpu.present": "true"}),
        node("gpu3", gpus=None, labels={"nvidia.com/gpu.product": "H100"}),
    )
    assert found.hosts == ("gpu1",)
    assert said == ["Left out, since no device plug-in offers their GPUs: gpu[2-3]"]


def test_a_cluster_without_gpus_is_refused():
    with pytest.raises(BadInput, match=r"no Kubernetes node has nvidia\.com/gpu"):
        resolve(scenario(), node(gpus=None))


def test_named_nodes_keep_their_order_labels_and_expect_and_gain_the_labels_that_matter():
    asked = scenario(
        launcher="kubernetes",
        nodes=[{"hosts": "GPU2,gpu9", "labels": {ZONE: "mine"}, "expect": {"gpus": 4}}, "gpu1"],
        kubernetes={"expect": {"gpus": 8}},
        tests=[{"workload": "tcp", "nodes": {"pool": "a"}}],
    )
    has = {ZONE: "z", "pool": "a", "rack": "", "kubernetes.io/os": "linux"}
    found, _ = resolve(asked, node("gpu1", labels=has), node("gpu2", labels=has))
    assert [(group.hosts, group.labels, group.expect.gpus) for group in found.nodes] == [
        (("GPU2",), {ZONE: "mine", "pool": "a"}, 4),
        (("gpu9",), {ZONE: "mine"}, 4),
        (("gpu1",), {ZONE: "z", "pool": "a"}, 8),
    ]


def test_a_sweeps_jobs_can_load_the_scenario_with_its_nodes():
    asked = scenario(kubernetes={"selector": "a=b", "tolerations": "t=v", "expect": {"gpus": 8}})
    found, _ = resolve(asked, node("gpu1", labels={ZONE: "z"}), node("gpu2"))
    again = parse_scenario(dump_scenario(found))
    assert (again.hosts, again.kubernetes.selector) == (("gpu1", "gpu2"), None)
    assert again.kubernetes.tolerations == asked.kubernetes.tolerations
    assert [group.expect.gpus for group in again.nodes] == [8, 8]


@pytest.mark.parametrize(
    ("cordoned_by", "notes", "seen"),
    [
        ("orchestrate", NOTES, (True, NOTES[REASON], datetime(2026, 1, 5, 2, tzinfo=UTC))),
        ("orchestrate", NOTES | {SINCE: "today"}, (True, NOTES[REASON], None)),
        ("kubectl-cordon", NOTES, (True, "someone else has cordoned it", None)),
        (None, NOTES, (False, "", None)),
    ],
)
def test_a_cordon_is_ours_only_if_we_set_it_last(cordoned_by, notes, seen):
    found = scheduler_node(node(cordoned_by=cordoned_by, notes=notes), scenario().kubernetes)
    assert found[:3] == seen


@pytest.mark.parametrize(
    ("taint", "tolerated", "closed"),
    [
        ("nvidia.com/gpu=present:NoSchedule", [], False),
        ("a=b:PreferNoSchedule", [], False),
        ("a=b:NoSchedule", [], True),
        ("a=b:NoSchedule", ["a"], False),
        ("a=b:NoSchedule", ["a=c"], True),
        ("a=b:NoExecute", ["a=b:NoSchedule"], True),
        ("a=b:NoSchedule", [{"key": "a", "operator": "Equal"}], True),
        ("a=b:NoExecute", [{"operator": "Exists"}], False),
    ],
)
def test_a_sweep_keeps_off_nodes_whose_taints_are_not_tolerated(taint, tolerated, closed):
    taint = dict(zip(("key", "value", "effect"), taint.replace("=", ":").split(":"), strict=True))
    settings = scenario(kubernetes={"tolerations": tolerated}).kubernetes
    why = why_closed(node(taints=[taint]), tolerations(settings))
    assert why == ("tainted with a" if closed else None)


def test_rays_pods_go_by_their_nodes_and_only_a_lone_one_speaks_for_its_node():
    def pod(name, host, address, phase="Running"):
        status = {"phase": phase, "podIPs": [{"ip": address}]}
        return {"metadata": {"name": name}, "spec": {"nodeName": host}, "status": status}

    pods = [pod("head", "gpu1", "h"), pod("a", "gpu1", "1"), pod("old", "gpu9", "1", "Failed")]
    pods += [pod("b", "gpu2", "2"), pod("c", "gpu2", "3")]
    names = node_names({"A": "1", "B": "2", "C": "3", "outside": "4"}, pods)
    assert names == {"A": "gpu1", "B": "gpu2_b", "C": "gpu2_c"}
