"""Faults that meet in one part are named apart, and one fault is not named as several."""

import re
from dataclasses import replace

import pytest

from tests.analysis.test_blame_network import UNDESCRIBED, named, port
from tests.trials.clusters import SMALL
from tests.trials.faults import Fault
from tests.trials.nights import faulty, night_on

RING = replace(SMALL, pattern="rail", per_leaf=8)


def nvlink(*gpus):
    return Fault("nvlink", "fails", nodes=(6,), rails=gpus)


def test_a_dead_port_is_not_put_down_to_a_gpu_for_its_bad_nvlink():
    night = night_on(RING, (port(6), nvlink(1, 2)))
    assert named(night) == [
        ("suspect-link", "n0006/1<->n0006/2"),
        ("suspect-nic", "n0006/mlx5_1:1"),
    ]


def test_a_gpu_with_one_symptom_in_its_node_and_another_beyond_is_one_fault():
    gpu = Fault("gpu", "corrupts", nodes=(6,), rails=(1,), workload="cuda-ipc")
    night = night_on(SMALL, (gpu, replace(gpu, effect="fails", workload="rdma")))
    assert named(night) == [("suspect-gpu", "n0006/1")]


def test_dead_ports_of_a_node_that_corrupts_are_not_its_gpus():
    node = Fault("node", "corrupts", nodes=(6,), workload="cuda-ipc")
    night = night_on(replace(SMALL, bisection=True), (node, port(6, 1), port(6, 2)))
    assert named(night) == [
        ("suspect-nic", "n0006/mlx5_1:1"),
        ("suspect-nic", "n0006/mlx5_2:1"),
        ("suspect-node", "n0006"),
    ]


def test_two_bad_nvlinks_of_a_gpu_whose_third_passes_are_named():
    night = night_on(SMALL, (nvlink(1, 2), nvlink(2, 3)))
    assert named(night) == [
        ("suspect-link", "n0006/1<->n0006/2"),
        ("suspect-link", "n0006/2<->n0006/3"),
    ]
    assert night.drained == {"n0006"}


def test_a_dead_port_beside_one_of_a_dead_run_is_not_their_pcie_switch():
    run = Fault("run", "fails", nodes=(5, 6, 7), rails=(3,), workload="rdma")
    night = night_on(UNDESCRIBED, (run, port(6, 2)))
    assert named(night) == [
        ("shared-cause", *(f"n000{node}/mlx5_3:1" for node in run.nodes)),
        ("suspect-nic", "n0006/mlx5_2:1"),
    ]


def test_a_dead_leaf_leaves_partners_for_a_port_in_doubt_and_lists_none_of_them():
    cluster = replace(UNDESCRIBED, per_leaf=8)
    night = night_on(cluster, (Fault("leaf", "fails", leaf="leaf2-rail1"), port(3, 1, "corrupts")))
    [(_, *shared), single] = named(night)
    assert sorted(shared) == [f"n{node:04}/mlx5_1:1" for node in range(8, 16)]
    assert single == ("suspect-nic", "n0003/mlx5_1:1")


def test_a_slow_leaf_is_not_named_as_its_uplink_for_other_failures_around_it():
    night = faulty(1626)
    [leaf] = [fault for fault in night.faults if fault.kind == "leaf"]
    assert night.is_named(leaf)


@pytest.mark.parametrize("seed", range(3))
def test_a_bad_spine_that_a_ring_crosses_on_few_rails_is_named(seed):
    spine = Fault("spine", "fails", spine=2)
    night = night_on(replace(RING, spines=4), (spine,), seed * 8)
    assert [found.code for found in night.alarms] == ["suspect-spine"]


def test_two_bad_uplinks_are_not_named_as_their_spine():
    uplinks = [Fault("uplink", "fails", leaf=f"leaf1-rail{rail}", spine=0) for rail in (0, 1)]
    night = night_on(replace(RING, routing="adaptive"), tuple(uplinks))
    assert all(map(night.is_named, uplinks))
    assert {part.kind for found in night.alarms for part in found.parts} == {"uplink"}


def test_a_slow_node_is_proven_on_other_rails_than_a_slow_one():
    node = Fault("node", "slows", 0.3, nodes=(15,), workload="rdma")
    run = Fault("run", "slows", 0.7, nodes=tuple(range(16)), rails=(0,), workload="rdma")
    night = night_on(replace(SMALL, pattern="rail"), (node, run))
    assert night.is_named(node)
    assert night.drained == {"n0015"}


def test_a_port_that_passes_with_its_neighbours_leads_to_its_uplink():
    night = faulty(1544, 24)
    [uplink] = [fault for fault in night.faults if fault.kind == "uplink"]
    assert night.is_named(uplink)


def test_ports_that_never_pass_behind_a_leaf_that_mostly_fails_are_not_named():
    night = faulty(892, 33)
    [leaf] = [fault for fault in night.faults if fault.kind == "leaf"]
    assert night.is_named(leaf)
    assert night.wrongly_named == set()


def test_a_slow_port_is_named_though_its_neighbour_is_slow_with_other_slow_ports():
    night = faulty(665, 33)
    [run] = [fault for fault in night.faults if fault.kind == "run"]
    assert night.is_named(run)


def test_a_dead_uplink_is_not_put_down_to_a_spine_that_corrupts():
    cluster = replace(SMALL, routing="adaptive", bisection=True)
    spine = Fault("spine", "corrupts", spine=0)
    uplink = Fault("uplink", "fails", leaf="leaf2-rail1", spine=1)
    night = night_on(cluster, (spine, uplink))
    found = {each.code: set(each.cases) for each in night.alarms}
    assert set(found) == {"suspect-spine", "suspect-uplink"}
    assert found["suspect-uplink"] == night.hardware.spoilt[uplink]


def test_a_slow_spine_shows_against_the_design_though_some_leaves_lose_more():
    cluster = replace(SMALL, routing="adaptive", bisection=True, per_leaf=8, spines=4)
    spine = Fault("spine", "slows", 0.7, spine=1)
    uplinks = [Fault("uplink", "slows", 0.8, leaf=f"leaf2-rail{r}", spine=2) for r in (1, 3)]
    assert night_on(cluster, (spine, *uplinks)).is_named(spine)


def test_pairs_that_stay_within_a_slow_leaf_do_not_hide_it_without_a_topology():
    cluster = replace(UNDESCRIBED, size=33, per_leaf=11, routing="adaptive", bisection=True)
    uplink = Fault("uplink", "slows", 0.7, leaf="leaf2-rail2", spine=1)
    night = night_on(replace(cluster, oversubscribed=2), (uplink, port(3, 2)))
    leaves = [
        {cluster.leaf(int(n[1:]), 2) for n in c.nodes} for c in night.results.cases if c.load_shape
    ]
    assert {"leaf2-rail2"} in leaves
    assert night.is_named(uplink)


def names_all(night):
    lasting = [fault for fault in night.faults if fault.lasting]
    return all(map(night.is_named, lasting)) and not (night.wrongly_named or night.wrongly_drained)


def run_of(nodes, rail):
    return Fault("run", "fails", nodes=tuple(nodes), rails=(rail,), workload="rdma")


def test_a_slow_port_is_told_from_its_leaf_though_no_path_to_a_good_partner_works():
    assert names_all(faulty(10078))


def test_a_retest_that_another_fault_spoils_is_made_up_for():
    assert names_all(faulty(10314))


def test_a_corrupting_pcie_switch_does_not_take_the_failures_of_a_dead_spine():
    switch = Fault("pcie-switch", "corrupts", nodes=(6,), rails=(0, 1), workload="rdma")
    faults = Fault("spine", "fails", spine=1), switch
    night = night_on(replace(UNDESCRIBED, routing="adaptive"), faults)
    [found] = [each for each in night.alarms if each.code == "suspect-pcie-switch"]
    assert {case.code for case in night.results.cases if case.id in found.cases} == {"wrong-bytes"}


def test_a_slow_nvlink_and_a_port_that_fails_now_and_then_are_not_their_gpu():
    assert names_all(faulty(10878))


def test_a_mildly_slow_port_is_not_cleared_by_a_slower_fault_elsewhere():
    assert names_all(faulty(12028))


def test_dead_runs_on_two_rails_that_overlap_are_not_pcie_switches():
    faults = run_of(range(8, 11), 2), run_of(range(9, 12), 3)
    night = night_on(replace(SMALL, per_leaf=8), faults)
    assert names_all(night)
    assert "pcie-switch" not in {part.kind for found in night.alarms for part in found.parts}


def test_a_dead_run_that_overlaps_a_dead_leaf_is_named_without_a_topology():
    assert names_all(faulty(12818))


def test_the_first_nodes_dead_port_is_named_though_a_run_further_on_is_dead_too():
    night = night_on(UNDESCRIBED, (port(0), run_of(range(6, 9), 1)))
    assert names_all(night)
    assert night.drained == set()


def test_a_corrupting_spine_is_named_though_one_of_its_uplinks_is_also_slow():
    assert names_all(faulty(11242))


def test_a_spine_that_is_slow_on_some_routes_is_named_beside_a_slow_leaf():
    assert names_all(faulty(10165))


@pytest.mark.parametrize("seed", [12318, 12599])
def test_corrupting_ports_are_named_on_a_rail_that_is_half_dead(seed):
    assert names_all(faulty(seed))


def test_three_failed_paths_on_a_rail_share_a_cause_without_a_topology():
    night = faulty(6127)
    assert [found.code for found in night.alarms] == ["shared-cause"]
    assert night.drained == set()


def test_a_port_that_is_far_slower_than_its_slow_leaf_is_named_too_and_not_drained():
    leaf = Fault("leaf", "slows", 0.25, leaf="leaf1-rail1")
    night = night_on(replace(SMALL, per_leaf=8), (leaf, port(6, 1, "slows", loss=0.6)))
    assert named(night) == [
        ("suspect-nic", "n0006/mlx5_1:1"),
        ("suspect-switch", "switch:leaf1-rail1"),
    ]
    assert night.drained == set()


@pytest.mark.parametrize(("loss", "links"), [(0.6, ["n0006/1<->n0006/2"]), (0.32, [])])
def test_an_nvlink_in_a_slow_domain_is_named_only_if_it_is_far_slower(loss, links):
    domain = Fault("nvlink-domain", "slows", 0.3, domain="domain3")
    link = replace(nvlink(1, 2), effect="slows", loss=loss)
    night = night_on(replace(SMALL, per_domain=2), (domain, link))
    assert [name for _, name in named(night)] == [*links, "nvlink:domain3"]


@pytest.mark.parametrize(("loss", "kinds"), [(0.6, ["nic", "nic"]), (0.3, ["pcie-switch"])])
def test_slow_ports_are_their_pcie_switch_only_if_they_lose_alike(loss, kinds):
    night = night_on(SMALL, (port(6, 0, "slows", loss=0.3), port(6, 1, "slows", loss=loss)))
    assert [part.kind for found in night.alarms for part in found.parts] == kinds
    assert night.drained == {"n0006"}


def test_the_last_nodes_pcie_switch_is_told_from_a_dead_spine_by_the_nodes_other_ports():
    switch = Fault("pcie-switch", "fails", nodes=(15,), rails=(0, 1), workload="rdma")
    cluster = replace(UNDESCRIBED, per_leaf=8, routing="ecmp")
    night = night_on(cluster, (switch, Fault("spine", "fails", spine=1)))
    assert names_all(night)
    assert night.drained == set()


def test_a_port_alone_on_its_leaf_is_retested_beyond_the_suspect_leaf_next_to_it():
    run = Fault("run", "slows", 0.35, nodes=tuple(range(12, 17)), rails=(1,), workload="rdma")
    assert names_all(night_on(replace(RING, size=17), (run,)))


def test_a_mildly_slow_port_is_not_cleared_by_a_slower_spine_on_one_of_its_paths():
    assert names_all(faulty(20123))


def test_a_slow_port_whose_planned_cases_all_met_a_dead_spine_is_found_by_its_retests():
    assert names_all(faulty(13239))


def test_an_uplink_that_only_one_path_of_a_load_takes_is_among_that_paths_suspects():
    assert names_all(faulty(13065))


def test_a_slow_spine_with_no_topology_is_stated_as_a_share_that_only_a_design_can_judge():
    cluster = replace(UNDESCRIBED, per_leaf=8, routing="adaptive", bisection=True)
    slow = tuple(Fault("spine", "slows", 0.5, spine=spine) for spine in (0, 1))
    sick, built_so = night_on(cluster, slow), night_on(replace(cluster, oversubscribed=2), ())
    assert sick.results.bisections == built_so.results.bisections
    [stated] = [found for found in sick.results.findings if found.code == "bisection-bandwidth"]
    assert 48 <= int(re.search(r"(\d+)%", stated.evidence[0])[1]) <= 52


def test_slow_uplinks_on_several_rails_are_not_taken_for_the_noise_between_leaves():
    cluster = replace(SMALL, per_leaf=6, routing="adaptive", bisection=True)
    leaves = "leaf1-rail1", "leaf2-rail3"
    assert names_all(
        night_on(cluster, [Fault("uplink", "slows", 0.8, leaf=a, spine=1) for a in leaves])
    )


def test_one_lucky_pass_on_a_rail_that_is_slow_throughout_leaves_no_node_healthy():
    night = faulty(25432)
    [run] = [fault for fault in night.faults if fault.kind == "run"]
    assert night.is_named(run)
    assert "healthy" not in night.states(run)


IN_PAIRS = replace(SMALL, per_domain=2)


def slow(kind, loss, **where):
    return Fault(kind, "slows", loss, **where)


def test_a_node_is_not_drained_for_its_slow_domain_when_the_other_node_cannot_show_that():
    domain = slow("nvlink-domain", 0.6, domain="domain1")
    night = night_on(IN_PAIRS, (domain, Fault("node", "fails", nodes=(2,), workload="cuda-ipc")))
    assert ("suspects-tied", "nvlink:domain1", "n0003") in named(night)
    assert night.drained == set()


def test_a_node_whose_nvlinks_are_all_slow_is_drained_if_its_domain_passes_elsewhere():
    night = night_on(IN_PAIRS, (slow("node", 0.6, nodes=(3,), workload="cuda-ipc"),))
    assert (named(night), night.drained) == ([("suspect-node", "n0003")], {"n0003"})


def test_a_slow_domain_and_a_dead_spine_are_not_the_nodes_that_they_both_touch():
    cluster = replace(IN_PAIRS, rails=8, skipped=1, routing="ecmp", described=False, bisection=True)
    domain = slow("nvlink-domain", 0.46, domain="domain1")
    for seed in range(6):
        night = night_on(cluster, (Fault("spine", "fails", spine=0), domain), seed)
        assert night.is_named(domain), seed
        assert night.drained == set(), seed


def test_without_a_topology_a_port_may_share_its_leaf_only_with_a_sick_node():
    leaf = slow("leaf", 0.43, leaf="leaf1-rail0")
    night = night_on(replace(UNDESCRIBED, skipped=2), (leaf, slow("node", 0.5, nodes=(0,))))
    assert night.drained == {"n0000"}


def test_a_mildly_slow_port_does_not_pass_beside_a_much_slower_leaf():
    cluster = replace(UNDESCRIBED, size=64, per_leaf=12, routing="ecmp")
    run = slow("run", 0.32, nodes=tuple(range(33, 40)), rails=(1,), workload="rdma")
    for seed in (112177, 112178):
        night = night_on(cluster, (slow("leaf", 0.67, leaf="leaf3-rail1"), run), seed)
        assert night.is_named(run), seed
        assert "healthy" not in night.states(run), seed


def test_an_uplink_that_is_far_slower_than_its_slow_spine_is_named_too():
    uplink = slow("uplink", 0.7, leaf="leaf2-rail1", spine=1)
    night = night_on(replace(SMALL, per_leaf=8, size=32), (slow("spine", 0.5, spine=1), uplink))
    assert [code for code, *_ in named(night)] == ["suspect-spine", "suspect-uplink"]
    assert night.is_named(uplink)


def test_two_slow_uplinks_that_retests_come_upon_are_not_their_spines():
    night = faulty(121197)
    uplinks = [fault for fault in night.faults if fault.kind == "uplink"]
    assert [night.is_named(each) for each in uplinks] == [True, True]
    assert "suspect-spine" not in [code for code, *_ in named(night)]


def test_a_lone_port_of_a_dead_run_is_told_from_the_last_good_leaf_of_its_rail():
    run = Fault("run", "fails", nodes=tuple(range(5, 16)), rails=(1,), workload="rdma")
    night = night_on(replace(SMALL, per_leaf=5), (run,))
    assert night.is_named(run)
    assert not any("leaf1-" in name for _, *names in named(night) for name in names)


def test_a_dead_port_among_ports_that_corrupt_is_named():
    run = Fault("run", "corrupts", nodes=tuple(range(16)), rails=(1,), workload="rdma")
    assert ("suspect-nic", "n0006/mlx5_1:1") in named(night_on(UNDESCRIBED, (run, port(6))))


def test_a_slow_gpu_is_tied_with_its_pcie_switch_if_the_other_gpu_there_is_dead():
    switch = slow("pcie-switch", 0.8, nodes=(6,), rails=(0, 1), workload="rdma")
    for seed in range(4):
        night = night_on(SMALL, (switch, Fault("gpu", "fails", nodes=(6,), rails=(1,))), seed)
        assert night.is_named(switch), seed
        assert night.drained == {"n0006"}, seed


def test_in_a_shared_domain_two_bad_nvlinks_are_listed_with_their_gpu_and_drain_nothing():
    night = night_on(IN_PAIRS, (nvlink(1, 2), nvlink(2, 3)))
    links = "n0006/1<->n0006/2", "n0006/2<->n0006/3"
    assert (named(night), night.drained) == ([("suspects-tied", "n0006/2", *links)], set())


def test_a_dead_port_of_the_last_node_is_named_though_a_spine_fails_too():
    cluster = replace(UNDESCRIBED, per_leaf=8, spines=4)
    night = night_on(cluster, (Fault("spine", "fails", spine=1), port(15)))
    assert ("suspect-nic", "n0015/mlx5_1:1") in named(night)
    assert night.drained == set()


def test_paths_that_were_slow_once_do_not_make_a_common_cause_of_a_slow_pcie_switch():
    run = slow("run", 0.28, nodes=tuple(range(16)), rails=(3,), chance=0.46, bursts=True)
    switch = slow("pcie-switch", 0.64, nodes=(9,), rails=(4, 5), workload="rdma")
    cluster = replace(SMALL, rails=8, routing="adaptive", noise="correlated")
    for seed in (11, 12):
        night = night_on(cluster, (replace(run, workload="rdma"), switch), seed)
        assert night.is_named(switch), seed
