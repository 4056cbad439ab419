"""The rates come from a model of its own: each cable is shared out fairly among its flows."""

import random
import re
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from functools import cache, partial
from types import SimpleNamespace

import pytest

from orchestrator.analysis.examine import examine
from orchestrator.analysis.slow_rails import short_of_other_rails
from orchestrator.plan.build import build_plan
from orchestrator.plan.case_result import result_of
from orchestrator.results.history import History
from orchestrator.results.records import Metric, Results, Run
from orchestrator.results.topology import Leaves
from orchestrator.results.verdict import verdict
from orchestrator.runner.retests import Retester
from tests.support.planning import cases_of, nodes, scenario_for

PORT = 46.0
"""GB/s of a 400 Gb/s port."""
TEST = "workload: rdma, options: {memory: gpu}, sizes: 64MiB, pairs: bisection"


@cache
def planned(count, rails, topology, seed):
    card = {"rate": 400, "pci": "0000:18:00.0"}
    cluster = [
        n.model_copy(update={"nics": tuple(nic.model_copy(update=card) for nic in n.nics)})
        for n in nodes(count, rails, ports=rails)
    ]
    scenario = scenario_for(cluster, TEST, f"topology: {{{topology}}}" if topology else "")
    return cluster, scenario, build_plan(scenario, cluster, seed=seed)


def fair_rates(routes, capacity):
    """Fills all flows evenly, and stops those of each cable that becomes full."""
    rates, left, users = {}, {}, defaultdict(set)
    for flow, route in enumerate(routes):
        for cable in route:
            users[cable].add(flow)
            left[cable] = capacity(cable)
    while len(rates) < len(routes):
        share, full = min((left[c] / len(flows), c) for c, flows in users.items() if flows)
        for flow in list(users[full]):
            rates[flow] = share
            for cable in routes[flow]:
                users[cable].remove(flow)
                left[cable] -= share
    return [rates[flow] for flow in range(len(routes))]


def night(
    count, rails, wiring, *, said=None, hashed=False, left=None, seed=0, noise=0.015, history=None
):
    """`left` is the share that remains of a port, or of a leaf's cables, or of `all` leaves'.

    With a `history`, the seed is also the night's number.
    """
    cluster, scenario, plan = planned(count, rails, wiring if said is None else said, seed)
    real, cables = planned(count, rails, wiring, 0)[2].topology, defaultdict(int)
    for uplink in real.uplinks:
        cables[uplink.lower] += uplink.cables
    rng, leaves, left, cases = random.Random(seed), Leaves(real), left or {}, cases_of(plan)

    def working(leaf):
        return cables[leaf] * left.get(leaf, left.get("all", 1))

    def route(case):
        on = [leaves.of(end.node, end.nic) for end in case.ends]
        ways = [("port", f"{end.node}/{end.nic}", way, 0) for way, end in enumerate(case.ends)]
        for way, leaf in enumerate(on if on[0] != on[1] else ()):
            if hashed or case.test.options.get("operation") == "send":
                ways.append(("cable", leaf, way, rng.randrange(int(working(leaf)) or 1)))
            else:
                ways.append(("leaf", leaf, way, 0))
        return ways

    def capacity(cable):
        kind, name, *_ = cable
        return PORT * (
            working(name) if kind == "leaf" else left.get(name, 1) if kind == "port" else 1
        )

    def result(case, rate):
        metric = Metric(value=rate * rng.gauss(1, noise), unit="GB/s")
        done = {"verified_bytes": case.size, "moved_bytes": int(rate * 3e9), "seconds": 4}
        return result_of(case, "pass", metrics={"bandwidth": metric}, **done)

    def measured(cases):
        return list(map(result, cases, fair_rates([route(case) for case in cases], capacity)))

    def run(work, should_stop):
        yield measured([case for batch in work.batches for case in batch.cases])

    def retest(retests):
        assert all(each.route_round for each in retests), "a part was retested"
        recorder, by_name = SimpleNamespace(keep_logs=list), {node.name: node for node in cluster}
        dispatcher = SimpleNamespace(run=run)
        return Retester(dispatcher, scenario, by_name, (), recorder, bool, len)(retests)

    started = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=seed)
    results = Results(
        run=Run(id=f"r{seed}", name="t", version="0", started=started),
        nodes=cluster,
        cases=measured(cases),
        topology=plan.topology,
    )
    past = history and history.past(results)
    results = examine(results, scenario, past, None, retest)
    if history:
        history.record(history.path.parent / results.run.id, results)
    return results


def alarms(results):
    """Each with its severity and the lower switches of its parts."""
    return [
        (f.code, f.severity, {part.name.split("<->")[0].split(":")[1] for part in f.parts})
        for f in results.findings
        if f.severity != "info"
    ]


FULL = "nodes_per_leaf: 16, spines: 4, cables: 4, rate: 400"
THIN = "nodes_per_leaf: 16, spines: 2, cables: 2, rate: 400"


def test_the_bisection_bandwidth_is_what_one_half_sends_to_the_other():
    results = night(64, 2, FULL, noise=0)
    (total,) = results.bisections
    assert (total.ports, total.bandwidth, total.design) == (128, 64 * PORT, 64 * 50)
    assert total.sustained == pytest.approx(64 * PORT * 3 / 4)
    assert [found.summary for found in results.findings] == [
        "t at 64 MiB: 128 ports have a bisection bandwidth of 2,944 GB/s in each direction, "
        "92% of the design."
    ]


@pytest.mark.parametrize("hashed", [False, True])
@pytest.mark.parametrize("wiring", [FULL, THIN])
@pytest.mark.parametrize("said", [None, "nodes_per_leaf: 16", ""])
def test_collisions_oversubscription_and_a_part_filled_leaf_are_no_fault(hashed, wiring, said):
    for seed, count in enumerate((36, 48, 70)):
        assert alarms(night(count, 2, wiring, said=said, hashed=hashed, seed=seed)) == []


@pytest.mark.parametrize("count", [48, 70])
@pytest.mark.parametrize("said", [None, "nodes_per_leaf: 16"])
@pytest.mark.parametrize("wiring", [FULL, THIN])
def test_a_leaf_that_has_lost_cables_is_named_and_its_partners_are_not(wiring, said, count):
    results = night(count, 2, wiring, said=said, left={"leaf2-rail1": 0.75})
    assert alarms(results) == [("uplinks-short", "fail", {"leaf2-rail1"})]
    states = {name: verdict.state for name, verdict in results.verdicts.items()}
    assert states == {n: "degraded" if 17 <= int(n[1:]) <= 32 else "healthy" for n in states}


def test_several_leaves_are_each_named_and_a_small_loss_is_a_warning():
    left = {"leaf1-rail0": 0.5, "leaf3-rail0": 0.75, "leaf3-rail1": 0.9}
    assert sorted(alarms(night(128, 2, FULL, left=left, noise=0.005)), key=str) == [
        ("uplinks-short", "fail", {"leaf1-rail0"}),
        ("uplinks-short", "fail", {"leaf3-rail0"}),
        ("uplinks-short", "warn", {"leaf3-rail1"}),
    ]


def test_lost_cables_show_through_the_collisions_of_hashed_routes():
    results = night(128, 2, FULL, hashed=True, left={"leaf2-rail1": 0.25})
    assert [(code, leaves) for code, _, leaves in alarms(results)] == [
        ("uplinks-short", {"leaf2-rail1"})
    ]


def test_two_leaves_that_are_paired_only_with_each_other_are_both_named():
    results = night(32, 4, f"{FULL}, separate_rails: true", left={"leaf2-rail1": 0.5})
    assert alarms(results) == [("uplinks-short", "fail", {"leaf1-rail1", "leaf2-rail1"})]


def test_slow_ports_are_not_taken_for_their_leafs_uplinks():
    assert alarms(night(64, 2, FULL, left={f"n{n}/mlx5_0:1": 0.2 for n in (1, 2, 3)})) == []


def test_without_a_topology_the_ports_are_listed_and_no_part_is_named():
    results = night(128, 2, FULL, said="", left={"leaf2-rail1": 0.5})
    assert alarms(results) == [("uplinks-short", "warn", set())]
    assert "the uplinks of mlx5_1:1 of n[17-32] carry" in results.findings[0].summary


@pytest.mark.parametrize(("count", "leaf", "left"), [(32, 1, 0.87), (64, 2, 0.87)])
def test_without_a_topology_a_leaf_is_held_to_the_other_rails_of_its_nodes(count, leaf, left):
    assert alarms(night(count, 4, THIN, said="")) == []
    results = night(count, 4, THIN, said="", left={f"leaf{leaf}-rail1": left})
    assert alarms(results) == [("uplinks-short", "warn", set())]
    assert "the uplinks of mlx5_1:1 of" in results.findings[0].summary


def test_without_a_topology_a_slow_leaf_shows_though_some_pairs_stay_within_their_leaves():
    wiring = "nodes_per_leaf: 6, spines: 2, cables: 1, rate: 400"
    assert alarms(night(16, 4, wiring, said="")) == []
    results = night(16, 4, wiring, said="", left={"leaf1-rail1": 0.6})
    assert alarms(results) == [("uplinks-short", "warn", set())]


def test_without_a_topology_one_slow_uplink_of_eight_is_found_and_its_ports_are_listed():
    wiring = "nodes_per_leaf: 16, spines: 8, cables: 1, rate: 400"
    results = night(48, 4, wiring, said="", left={"leaf3-rail1": 0.92})
    assert alarms(results) == [("uplinks-short", "warn", set())]
    assert "the uplinks of mlx5_1:1 of n[33-48] carry" in results.findings[0].summary


@pytest.mark.parametrize("hashed", [False, True])
def test_without_a_topology_collisions_make_no_rail_short_of_the_others(hashed):
    wiring = "nodes_per_leaf: 8, spines: 2, cables: 4, rate: 400"
    for seed in range(6):
        assert alarms(night(24, 4, wiring, said="", hashed=hashed, seed=seed)) == []


def test_a_rail_that_carries_less_load_is_no_measure_for_a_full_one():
    results = night(32, 2, THIN, said="")
    gone = {"n1", "n2", "n3"}

    def without_three_ports(case):
        if case.producer.nic != "mlx5_0:1":
            return case
        faster = Metric(value=case.metrics["bandwidth"].value * 16 / 13, unit="GB/s")
        return gone.isdisjoint(case.nodes) and case.model_copy(
            update={"metrics": {"bandwidth": faster}}
        )

    cases = list(filter(None, map(without_three_ports, (c for c in results.cases if not c.retest))))
    assert len(cases) == 58
    assert list(short_of_other_rails([node.name for node in results.nodes], cases)) == []


def test_a_fabric_that_is_far_below_its_design_on_all_leaves_fails():
    results = night(64, 2, THIN, left={"all": 0.2})
    assert alarms(results) == [("bisection-short", "fail", {"spine1", "spine2"})]
    assert {verdict.state for verdict in results.verdicts.values()} == {"degraded"}


def after_good_nights(folder, count, **keys):
    history = History(folder / "history.sqlite")
    for seed in range(5):
        assert alarms(night(count, 2, THIN, seed=seed, history=history, **keys)) == []
    return partial(night, rails=2, wiring=THIN, history=history, **keys)


@pytest.mark.parametrize(("said", "spines"), [("", set()), ("nodes_per_leaf: 16", {"spine1"})])
@pytest.mark.parametrize("hashed", [False, True])
def test_a_fall_against_the_fabrics_own_history_fails_and_drains_nothing(
    tmp_path, said, spines, hashed
):
    assert alarms(night(32, 2, THIN, said=said, hashed=hashed, left={"all": 0.5})) == []
    later = after_good_nights(tmp_path, 32, said=said, hashed=hashed)
    results = later(32, seed=5, left={"all": 0.5})
    assert alarms(results) == [("bisection-fell", "fail", spines)]
    assert results.findings[0].summary.startswith("The fabric's bisection bandwidth in t at 64 MiB")
    assert "drain" not in {each.state for each in results.verdicts.values()}
    assert verdict(results).exit == 1
    assert alarms(later(32, seed=6)) == []


def test_a_fall_does_not_become_the_norm_and_a_small_one_only_warns(tmp_path):
    later = after_good_nights(tmp_path, 32, said="")
    for seed in range(5, 12):
        assert alarms(later(32, seed=seed, left={"all": 0.9})) == [
            ("bisection-fell", "warn", set())
        ]


def test_fewer_nodes_and_one_sick_leaf_are_no_fall_of_the_fabric(tmp_path):
    later = after_good_nights(tmp_path, 64, said="nodes_per_leaf: 16")
    found = alarms(later(64, seed=5, left={"leaf2-rail1": 0.25}))
    assert found == [("uplinks-short", "fail", {"leaf2-rail1"})]
    assert alarms(later(32, seed=6)) == []


def test_nodes_that_the_topology_leaves_out_are_said_and_not_compared():
    results = night(64, 2, THIN, said="groups: ['n[1-16]', 'n[17-32]', 'n[33-48]']")
    assert alarms(results) == [("not-in-topology", "warn", set())]
    assert results.findings[0].summary == "The topology has no switch for n[49-64]."


def test_leaves_that_the_topology_does_not_join_are_said_to_have_had_no_case_between_them():
    results = night(32, 2, FULL, said="nodes_per_leaf: 16, spines: 0")
    (warning,) = (found for found in results.findings if found.severity != "info")
    assert warning.code == "not-in-topology"
    assert re.search(r"joins leaf1-rail., leaf2-rail., and no case crossed", warning.summary)


def test_rails_that_are_networks_of_their_own_need_no_switch_that_joins_them():
    assert alarms(night(16, 2, FULL, said="nodes_per_leaf: 16")) == []
