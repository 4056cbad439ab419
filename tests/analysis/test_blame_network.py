"""Blame among switches, and what it takes to drain a node for a fault between nodes."""

from dataclasses import replace
from itertools import islice

import pytest

from orchestrator.results.history import History
from tests.trials.clusters import SMALL
from tests.trials.faults import Fault
from tests.trials.nights import night_on

UNDESCRIBED = replace(SMALL, described=False)


def port(node, rail=1, effect="fails", **how):
    return Fault("port", effect, nodes=(node,), rails=(rail,), workload="rdma", **how)


def named(night):
    return sorted((f.code, *(part.name for part in f.parts)) for f in night.alarms)


def finding_on(night, name):
    [found] = [f for f in night.alarms if any(part.name == name for part in f.parts)]
    return found


@pytest.mark.parametrize("cluster", [SMALL, UNDESCRIBED])
def test_a_bad_port_is_proven_with_several_good_partners_and_drained(cluster):
    night = night_on(cluster, (port(6),))
    assert (named(night), night.drained) == ([("suspect-nic", "n0006/mlx5_1:1")], {"n0006"})


def test_retests_spread_over_partners():
    night = night_on(replace(UNDESCRIBED, pattern="rail"), tuple(map(port, (3, 9))))
    for node in ("n0003", "n0009"):
        retests = [c for c in night.results.cases if c.retest and node in c.nodes]
        assert len({name for case in retests for name in case.nodes} - {node}) > 1


def test_what_is_in_doubt_when_the_time_ends_is_said_and_not_drained():
    cluster = replace(SMALL, pattern="rail")
    assert night_on(cluster, (port(6),)).drained == {"n0006"}
    short = cluster.scenario.model_copy(update={"retest_time": 0.1})
    night = night_on(cluster, (port(6),), scenario=short)
    assert night.drained == set()
    assert night.results.verdicts["n0006"].state != "healthy"
    assert finding_on(night, "n0006/mlx5_1:1").evidence[-1].startswith("No node is drained")


def test_a_pcie_switch_is_named_for_both_of_its_ports():
    fault = Fault("pcie-switch", "corrupts", nodes=(6,), rails=(2, 3), workload="rdma")
    night = night_on(SMALL, (fault,))
    assert named(night) == [("suspect-pcie-switch", f"n0006/pcie:{SMALL.pcie_switch(2)}")]
    assert night.drained == {"n0006"}


@pytest.mark.parametrize(("domain", "nodes"), [("domain1", 3), ("domain5", 1)])
def test_an_nvlink_domain_is_named_and_none_of_its_nodes_drained(domain, nodes):
    fault = Fault("nvlink-domain", "corrupts", domain=domain)
    night = night_on(replace(SMALL, per_domain=3), (fault,))
    # The last domain has one node of the run, whose own NVLinks could be the cause as well.
    tied = ("suspects-tied", "nvlink:domain5", "n0015")
    alone = ("suspect-nvlink-domain", f"nvlink:{domain}")
    assert named(night) == [tied if domain == "domain5" else alone]
    assert (len(night.alarms[0].parts[0].nodes), night.drained) == (nodes, set())


@pytest.mark.parametrize("seed", range(3))
def test_an_nvlink_domain_that_fails_now_and_then_drains_nothing(seed):
    fault = Fault("nvlink-domain", "corrupts", chance=0.25, domain="domain1")
    night = night_on(replace(SMALL, per_domain=2), (fault,), seed)
    assert night.shows(fault)
    assert night.drained == set()


def test_a_gpu_that_always_fails_is_drained_in_a_shared_domain_too():
    gpu = Fault("gpu", "corrupts", nodes=(6,), rails=(1,), workload="cuda-ipc")
    assert night_on(replace(SMALL, per_domain=2), (gpu,)).drained == {"n0006"}


def test_a_slow_uplink_is_found_behind_a_leaf_of_any_size_with_no_topology():
    cluster = replace(UNDESCRIBED, size=30, per_leaf=7, routing="adaptive", bisection=True)
    fault = Fault("uplink", "slows", 0.6, leaf="leaf2-rail1", spine=1)
    night = night_on(replace(cluster, skipped=3), (fault,))
    [found] = night.alarms
    assert found.code == "uplinks-short"
    assert "mlx5_1:1 of n[0004-0010]" in found.summary


def test_like_faults_on_one_rail_are_grouped_even_if_they_are_not_adjacent():
    night = night_on(UNDESCRIBED, tuple(map(port, (2, 5, 8, 11))))
    assert named(night) == [("shared-cause", *(f"n{n:04}/mlx5_1:1" for n in (2, 5, 8, 11)))]
    assert night.drained == set()


@pytest.mark.parametrize("rails", [2, 4])
def test_a_leaf_that_has_both_ports_of_its_nodes_pcie_switches_drains_none(rails):
    leaves = tuple(Fault("leaf", "fails", leaf=f"leaf2-rail{rail}") for rail in (0, 1))
    night = night_on(replace(UNDESCRIBED, rails=rails), leaves)
    assert night.drained == set()
    assert all(map(night.is_named, leaves))


def test_a_rail_on_which_nothing_passes_is_one_finding_with_all_its_leaves():
    run = Fault("run", "fails", nodes=tuple(range(16)), rails=(1,), workload="rdma")
    night = night_on(replace(SMALL, per_leaf=5), (run,))
    assert named(night) == [("shared-cause", *(f"switch:leaf{n}-rail1" for n in (1, 2, 3, 4)))]


@pytest.mark.parametrize("seed", [0, 8, 16])
def test_a_static_route_through_a_bad_uplink_accuses_no_port(seed):
    fault = Fault("uplink", "corrupts", leaf="leaf2-rail1", spine=1)
    night = night_on(replace(SMALL, per_leaf=8, spines=4), (fault,), seed)
    assert night.is_named(fault)
    assert {part.kind for found in night.alarms for part in found.parts} <= {"uplink", "switch"}


def test_a_port_that_the_topology_puts_on_the_wrong_leaf_is_not_drained_for_its_real_one():
    real, stated = (replace(SMALL, per_leaf=count) for count in (7, 8))
    leaf = Fault("leaf", "fails", leaf="leaf2-rail1")
    night = night_on(real, (leaf,), scenario=stated.scenario)
    assert night.drained == set()
    assert "fail alike" in finding_on(night, "n0007/mlx5_1:1").evidence[-1]


def test_a_sick_leaf_does_not_shield_a_port_on_another_rail():
    night = night_on(SMALL, (Fault("leaf", "fails", leaf="leaf1-rail0"), port(9)))
    assert night.drained == {"n0009"}


@pytest.mark.parametrize(("skipped", "leaf"), [(4, "leaf1-rail1"), (0, "leaf4-rail1")])
def test_without_a_topology_the_first_and_last_node_may_be_alone_on_their_leaves(skipped, leaf):
    cluster = replace(UNDESCRIBED, per_leaf=5, skipped=skipped)
    night = night_on(cluster, (Fault("leaf", "fails", leaf=leaf),))
    assert night.drained == set()
    assert "only port in use on its leaf" in night.alarms[0].evidence[-1]


def test_a_node_that_is_alone_on_its_leaves_is_not_named_for_a_dead_spine():
    cluster = replace(UNDESCRIBED, size=17, routing="adaptive")
    night = night_on(cluster, (Fault("spine", "fails", spine=0),))
    assert night.wrongly_named == set()
    assert finding_on(night, "n0016").code == "in-doubt"


def test_a_slow_gpu_is_not_shown_with_its_neighbours_flipped_bit():
    slow = Fault("gpu", "slows", 0.4, nodes=(6,), rails=(0,))
    night = night_on(SMALL, (slow, Fault("gpu", "corrupts", nodes=(6,), rails=(1,))))
    first, second = night.alarms
    assert (first.parts[0].name, second.parts[0].name) == ("n0006/1", "n0006/0")
    assert "bit" in " ".join(first.evidence)
    assert "bit" not in " ".join(second.evidence)
    assert "GPU 1" in night.results.verdicts["n0006"].reason


def test_a_port_that_seldom_fails_is_followed_across_nights(tmp_path):
    history, flaky = History(tmp_path / "history.sqlite"), port(6, chance=0.2)
    nights = (night_on(SMALL, (flaky,), seed, history) for seed in range(12))
    first, _, third = islice((night for night in nights if night.shows(flaky)), 3)
    assert not first.is_named(flaky)
    found = finding_on(third, "n0006/mlx5_1:1")
    assert found.code == "suspect-nic"
    assert any("earlier runs" in line for line in found.evidence)
