import random
from collections import Counter, defaultdict

import pytest

from orchestrator.engine.task import Contact, tasks_for
from orchestrator.errors import BadInput
from orchestrator.plan.build import build_plan
from orchestrator.results.topology import BISECTION, Leaves
from tests.support.planning import batches_of, cases_of, dead, node, nodes, outcomes, scenario_for

RDMA = "workload: rdma, options: {memory: gpu}"


def plan(cluster, topology=None, pairs="fabric", test=RDMA, seed=0):
    rest = f"topology: {{{topology}}}" if topology else ""
    return build_plan(scenario_for(cluster, f"{test}, pairs: {pairs}", rest), cluster, seed=seed)


def port(end):
    return end.node, end.nic


def ids(planned):
    return {case.id for case in cases_of(planned)}


def what_each_port_does(planned):
    leaves, did, met = Leaves(planned.topology), defaultdict(set), defaultdict(set)
    for case in cases_of(planned):
        a, b = map(port, case.ends)
        assert a[0] != b[0]
        where = "within" if leaves.of(*a) == leaves.of(*b) else "across"
        did[a] |= {"sends", where}
        did[b] |= {"receives", where}
        met[a].add(b)
        met[b].add(a)
    return did, met


def groups(sizes):
    starts = [1 + sum(sizes[:n]) for n in range(len(sizes))]
    listed = (f"'n[{at}-{at + size - 1}]'" for at, size in zip(starts, sizes, strict=True))
    return f"groups: [{', '.join(listed)}]"


def test_a_rule_gives_each_rail_of_each_group_a_leaf_under_every_spine():
    rule = "nodes_per_leaf: 2, spines: 2, cables: 4, rate: 400"
    topology = plan(nodes(3, 2, ports=2), rule).topology
    assert {switch.name: (switch.level, switch.ports) for switch in topology.switches} == {
        "leaf1-rail0": (0, ("n1/mlx5_0:1", "n2/mlx5_0:1")),
        "leaf1-rail1": (0, ("n1/mlx5_1:1", "n2/mlx5_1:1")),
        "leaf2-rail0": (0, ("n3/mlx5_0:1",)),
        "leaf2-rail1": (0, ("n3/mlx5_1:1",)),
        "spine1": (1, ()),
        "spine2": (1, ()),
    }
    assert len(topology.uplinks) == 8
    assert {(uplink.cables, uplink.rate) for uplink in topology.uplinks} == {(4, 400)}


@pytest.mark.parametrize(
    ("racks", "names"),
    [
        (("Row 1", "a->b"), ["Row_1", "a-_b", "spine1"]),
        (("spine1", "Spine2"), ["spine1", "Spine2", "top-spine1"]),
    ],
)
def test_a_labels_value_gives_a_name_that_is_one_word_and_no_other_switchs(racks, names):
    listed = ", ".join(f"{{hosts: n{n}, labels: {{r: '{r}'}}}}" for n, r in enumerate(racks, 1))
    scenario = scenario_for([], "workload: tcp", f"nodes: [{listed}]\ntopology: {{label: r}}")
    assert [switch.name for switch in build_plan(scenario, nodes(2)).topology.switches] == names


def test_a_node_that_has_lost_a_gpu_and_its_card_keeps_its_other_ports_on_their_leaves():
    cluster = nodes(4, 4, ports=4)
    gpus = [d.model_copy(update={"index": n}) for n, d in enumerate(cluster[0].devices[1:4])]
    cluster[0] = cluster[0].model_copy(update={"devices": gpus, "nics": cluster[0].nics[1:]})
    assert Leaves(plan(cluster, "nodes_per_leaf: 2").topology).of("n1", "mlx5_3:1") == "leaf1-rail3"


def test_leaving_nodes_out_moves_no_other_node_to_another_leaf():
    cluster = nodes(4)
    scenario = scenario_for(cluster, "workload: tcp", "topology: {nodes_per_leaf: 2}")
    assert Leaves(build_plan(scenario, cluster[1:]).topology).of("n3") == "leaf2"


@pytest.mark.parametrize("seed", range(40))
def test_every_port_sends_and_receives_within_its_leaf_and_across_in_four_rounds(seed):
    rng = random.Random(seed)
    sizes = [rng.randint(5, 9) for _ in range(rng.randint(2, 5))]
    planned = plan(nodes(sum(sizes), 2, ports=2), groups(sizes), seed=seed)
    did, met = what_each_port_does(planned)
    assert len(planned.rounds) <= 4
    assert len(did) == 2 * sum(sizes)
    assert all(each == {"sends", "receives", "within", "across"} for each in did.values())
    assert min(map(len, met.values())) >= 3
    assert len(ids(planned)) == len(cases_of(planned))
    assert all(case.producer.nic == case.consumer.nic for case in cases_of(planned))


@pytest.mark.parametrize("count", range(2, 20))
@pytest.mark.parametrize(
    "rule", [None, "nodes_per_leaf: 1", "nodes_per_leaf: 2", "nodes_per_leaf: 16"]
)
def test_any_number_of_hosts_is_covered_in_four_rounds(count, rule):
    for seed in range(30 if count < 5 else 2):
        planned = plan(nodes(count), rule, test="workload: tcp", seed=seed)
        did, met = what_each_port_does(planned)
        assert len(planned.rounds) <= 4
        assert len(did) == count
        assert all(each >= {"sends", "receives"} for each in did.values())
        assert min(map(len, met.values())) >= min(2, count - 1)
        assert len(ids(planned)) == len(cases_of(planned))


def test_a_leaf_is_paired_with_several_others_so_that_its_uplinks_can_be_told_from_theirs():
    planned = plan(nodes(64, 1, ports=1), "nodes_per_leaf: 16")
    leaves = Leaves(planned.topology)
    joined = {frozenset(leaves.of(*port(end)) for end in case.ends) for case in cases_of(planned)}
    assert Counter(map(len, joined)) == {1: 4, 2: 6}


@pytest.mark.parametrize(
    ("more", "crosses"),
    [("", False), (", spines: 2", True), (", spines: 2, separate_rails: y", False)],
)
def test_rails_of_one_leaf_are_joined_only_where_spines_are_said_to_join_them(more, crosses):
    planned = plan(nodes(8, 4, ports=4), f"nodes_per_leaf: 8{more}")
    did, _ = what_each_port_does(planned)
    assert {"across" in each for each in did.values()} == {crosses}
    assert len(planned.rounds) == 4


def test_partners_change_with_the_seed_and_with_nothing_else():
    cluster = nodes(32, 2, ports=2)
    first = ids(plan(cluster, "nodes_per_leaf: 8", seed=1))
    scenario = scenario_for(cluster, f"{RDMA}, pairs: fabric", "topology: {nodes_per_leaf: 8}")
    assert ids(build_plan(scenario.with_seed(1), cluster[::-1])) == first
    assert len(ids(plan(cluster, "nodes_per_leaf: 8", seed=2)) & first) < len(first) / 3


@pytest.mark.parametrize("rule", [None, "nodes_per_leaf: 8"])
@pytest.mark.parametrize("test", [RDMA, "workload: rdma, options: {memory: host}"])
def test_a_node_that_goes_down_changes_no_pair_but_its_own(rule, test):
    cluster = nodes(32, 2, ports=2)
    before = plan(cluster, rule, test=test)
    after = plan([dead("n1"), *cluster[1:]], rule, test=test)
    assert ids(after) == {c.id for c in cases_of(before) if "n1" not in (e.node for e in c.ends)}
    assert outcomes(after) == [("error", "unreachable")] * 8


@pytest.mark.parametrize("seed", range(10))
def test_ports_whose_partners_are_down_get_others(seed):
    down = set(random.Random(seed).sample(range(1, 33), 20))
    cluster = [dead(f"n{n}") if n in down else node(f"n{n}", 1, ports=1) for n in range(1, 33)]
    did, _ = what_each_port_does(plan(cluster, "nodes_per_leaf: 8", seed=seed))
    assert len(did) == 12
    assert all(each >= {"sends", "receives"} for each in did.values())


def test_host_memory_goes_through_every_compute_port():
    planned = plan(nodes(4, 4, ports=4), test="workload: rdma, options: {memory: host}")
    assert len(what_each_port_does(planned)[0]) == 16


def test_a_lone_node_has_no_peer():
    assert outcomes(plan(nodes(1), test="workload: tcp")) == [("error", "no-peer")]


def test_bisection_is_one_load_in_which_every_port_sends_and_receives_across_the_spine():
    planned = plan(nodes(24, 2, ports=2), "nodes_per_leaf: 8", "bisection")
    (batch,) = batches_of(planned)
    did, _ = what_each_port_does(planned)
    assert len(batch.cases) == len(did) == 48
    assert all(each == {"sends", "receives", "across"} for each in did.values())
    assert {(case.load, case.load_shape) for case in batch.cases} == {("concurrent", BISECTION)}


@pytest.mark.parametrize("memory", ["gpu", "host"])
@pytest.mark.parametrize(("sizes", "idle"), [((3,), 1), ((2, 3), 1), ((7, 1), 6), ((1, 2, 3), 0)])
def test_a_port_that_a_bisection_leaves_idle_is_a_skipped_case(sizes, idle, memory):
    cluster, test = nodes(sum(sizes), 2, ports=2), f"workload: rdma, options: {{memory: {memory}}}"
    planned = plan(cluster, groups(sizes), "bisection", test)
    assert outcomes(planned) == [("skip", "left-idle")] * 2 * idle
    ends = (case.producer for case in (*cases_of(planned), *planned.unplaced))
    assert sorted(map(port, ends)) == [(n.name, nic.name) for n in cluster for nic in n.nics]


def test_a_node_that_is_down_is_not_judged_though_a_bisection_would_leave_it_idle():
    for seed in range(8):
        cluster = [dead("n1"), *nodes(3)[1:]]
        planned = plan(cluster, groups((2, 1)), "bisection", "workload: tcp", seed)
        assert set(outcomes(planned)) == {("error", "unreachable")}


def test_bisection_without_a_topology_joins_the_two_halves_of_the_nodes():
    cases = cases_of(plan(nodes(8), pairs="bisection", test="workload: tcp"))
    assert [sum(end.node <= "n4" for end in case.ends) for case in cases] == [1] * 8


def test_bisection_without_a_topology_pairs_the_same_nodes_on_every_rail():
    cases = cases_of(plan(nodes(12, 4, ports=4), pairs="bisection"))
    pairs = [(case.producer.node, case.consumer.node) for case in cases]
    assert (len(pairs), len(set(pairs))) == (48, 12)


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        ("spines: 2", "expected one of nodes_per_leaf"),
        ("nodes_per_leaf: 2, label: rack", "found nodes_per_leaf and label"),
        ("groups: ['n[1-3]', 'n[3-4]']", "'n3' is in an earlier group too"),
        ("groups: ['x[1-3]']", "none of these hosts"),
        ("label: rack", "no node has the label 'rack'"),
        ("nodes_per_leaf: 2, rails_per_leaf: some", "from 1 to 64, or all"),
    ],
)
def test_a_rule_that_cannot_hold_is_refused(rule, said):
    with pytest.raises(BadInput, match=said):
        plan(nodes(4), rule, test="workload: tcp")


@pytest.mark.parametrize(("pairs", "each"), [("cross-node", 30), ("ring", 6), ("{sample: 3}", 3)])
def test_each_gpu_applies_a_pattern_to_every_rail_and_not_only_the_first(pairs, each):
    cluster = nodes(6, 4, ports=4)
    first, every = (plan(cluster, None, pairs, RDMA + more) for more in ("", ", each_gpu: true"))
    assert Counter(end.index for case in cases_of(first) for end in case.ends) == {0: 2 * each}
    rails = Counter((case.producer.index, case.consumer.index) for case in cases_of(every))
    assert rails == {(n, n): each for n in range(4)}
    assert len(what_each_port_does(every)[0]) == 24
    assert ids(first) < ids(every) or "sample" in pairs


@pytest.mark.parametrize(
    ("test", "pairs", "said"),
    [(RDMA, "fabric", "goes with cross-node"), ("workload: tcp", "cross-node", "uses no GPU")],
)
def test_each_gpu_is_refused_where_it_would_change_nothing(test, pairs, said):
    with pytest.raises(BadInput, match=f"each_gpu: .*{said}"):
        plan(nodes(2), None, pairs, f"{test}, each_gpu: true")


def test_a_bisection_load_goes_on_for_longer_the_more_cases_must_be_started():
    def seconds(count, more=""):
        cases = cases_of(plan(nodes(count), None, "bisection", f"workload: tcp{more}"))
        tasks = tasks_for(cases, lambda name: Contact(name, name), ())
        (same,) = {task.brief.duration for its in tasks for task in its}
        return same

    assert [seconds(2), seconds(1000), seconds(1000, ", duration: 1")] == [3.008, 7, 1]
