"""A slow cable that only some routes take is found, and flows that share a cable are not one."""

from collections import Counter
from dataclasses import replace
from datetime import timedelta
from itertools import count
from types import SimpleNamespace

import pytest

from orchestrator.analysis.blame.concentration import Figure, concentrations
from orchestrator.analysis.blame.parts import Cause
from orchestrator.analysis.examine import examine
from orchestrator.analysis.retest import Measured
from orchestrator.results.records import Results
from orchestrator.results.verdict import verdict
from tests.analysis.test_blame_network import named, port
from tests.trials.clusters import SMALL
from tests.trials.collisions import Colliding, slowed
from tests.trials.faults import Fault
from tests.trials.hardware import Hardware
from tests.trials.nights import night_on, with_topology

ADAPTIVE = replace(SMALL, routing="adaptive", bisection=True, per_leaf=8, spines=4)
UNKNOWN = replace(ADAPTIVE, described=False)
HASHED_RING = replace(SMALL, size=32, per_leaf=8, routing="ecmp", pattern="rail")
SPINE = Fault("spine", "slows", 0.5, spine=1)
UPLINK = Fault("uplink", "slows", 0.7, leaf="leaf2-rail1", spine=1)


def of_routes(night):
    return [found for found in night.alarms if found.summary.startswith("Some routes")]


@pytest.mark.parametrize("oversubscribed", [1, 2])
def test_sends_tell_a_slow_spine_from_oversubscription_with_no_topology(oversubscribed):
    cluster = replace(UNKNOWN, oversubscribed=oversubscribed)
    healthy, sick = night_on(cluster, ()), night_on(cluster, (SPINE,))
    assert (healthy.alarms, verdict(healthy.results).exit) == ([], 0)
    [found] = sick.alarms
    assert (found.code, found.severity, found.parts) == ("uplinks-short", "fail", ())
    assert found.summary.startswith("Some routes over the network are 5")
    assert set(found.cases) <= sick.hardware.spoilt[SPINE]
    assert sick.is_named_only_by_sends(SPINE)
    assert sick.drained == set()
    assert sick.hardware.rounds <= 12


def test_where_sends_are_spread_too_that_spine_is_not_found():
    night = night_on(replace(UNKNOWN, spreads_sends=True), (SPINE,))
    assert night.shows(SPINE)
    assert night.alarms == []


def test_with_a_topology_that_has_no_rates_the_spines_are_named():
    night = night_on(ADAPTIVE, (SPINE,), scenario=with_topology(ADAPTIVE, rate=None))
    assert named(night) == [("uplinks-short", *(f"switch:spine{n}" for n in (1, 2, 3, 4)))]


def test_slow_routes_join_the_finding_of_the_load_and_make_it_fail_the_run():
    spine = replace(SPINE, loss=0.8)
    night = night_on(ADAPTIVE, (spine,))
    assert any(c.route_round and c.id in night.hardware.spoilt[spine] for c in night.results.cases)
    assert [(found.code, found.severity) for found in night.alarms] == [("bisection-short", "fail")]
    assert verdict(night.results).exit == 1


def test_many_slow_routes_over_one_leafs_uplinks_fail_the_run_as_two_do():
    cluster = replace(ADAPTIVE, size=32, per_leaf=16, spines=8, rails=8)
    uplink = replace(UPLINK, loss=0.8)
    night = night_on(cluster, (uplink,), scenario=with_topology(cluster, rate=None))
    assert night.is_named(uplink)
    assert verdict(night.results).exit == 1


class SlowToReceiveSends(Hardware):
    def _attempt(self, case, *how):
        result, sends = super()._attempt(case, *how), case.test.options.get("operation") == "send"
        return slowed(result, 1.6) if sends and case.consumer.node == "n0005" else result


@pytest.mark.parametrize("cluster", [ADAPTIVE, UNKNOWN])
def test_a_node_that_is_slow_only_at_sends_is_no_fault_of_the_switches(cluster):
    for seed in (0, 8, 16):
        night = night_on(cluster, (), seed, hardware=SlowToReceiveSends)
        assert named(night) == [("slow-in-retests",)], seed
        assert "n0005" in night.alarms[0].summary
        assert verdict(night.results).exit == 0


def test_no_other_retest_crosses_the_fabric_beside_a_pair_that_runs_by_itself():
    rounds = []

    class Watched(Hardware):
        def run(self, work, should_stop=None):
            rounds.append([case for batch in work.batches for case in batch.cases])
            return super().run(work, should_stop)

    night = night_on(
        UNKNOWN, (SPINE, Fault("spine", "fails", chance=0.1, spine=2)), hardware=Watched
    )
    counts = Counter(case.route_round for case in night.results.cases)
    alone = {case.id for case in night.results.cases if counts[case.route_round] == 1}
    assert alone
    for cases in (cases for cases in rounds if alone & {case.id for case in cases}):
        apart = [abs(int(c.producer.node[1:]) - int(c.consumer.node[1:])) for c in cases]
        assert sum(distance > 3 for distance in apart) <= 1


def test_a_figure_that_crosses_two_named_places_is_left_out_once():
    numbers = count()

    def figure(a, b, stage, share):
        places = {Cause("uplink", a), Cause("uplink", b)}
        return Figure(SimpleNamespace(nodes=[next(numbers)], places=places), stage, share)

    figures = [figure(leaf, f"{leaf}{n}", 0, 0.3) for leaf in "AB" for n in range(12)]
    figures += [figure(f"p{n % 20}", f"q{n % 20}", 0, 1) for n in range(400)]
    figures += [figure("A", "B", 1, 1), figure("C", "D", 1, 0.5)]
    found = concentrations(figures, [f for f in figures if f.slow], lambda c: c.places, 0.005)
    assert sorted(each.places[0].name for each in found) == ["A", "B"]


def test_retests_that_wait_for_each_other_are_counted_against_the_time():
    night = night_on(SMALL, ())
    start, cases = night.results.run.started, {c.nodes: c for c in night.results.cases}.values()
    in_a_row = {
        case.id: case.model_copy(update={"started": start + timedelta(seconds=10 * number)})
        for number, case in enumerate(list(cases)[:5])
    }
    assert Measured(in_a_row, (), (tuple(in_a_row),)).seconds == 40


@pytest.mark.parametrize("described", [True, False])
def test_one_slow_figure_over_a_hashed_route_leads_to_its_uplinks(described):
    cluster, shown = replace(HASHED_RING, described=described), 0
    for seed in range(8):
        night = night_on(cluster, (UPLINK,), seed)
        shown += night.shows(UPLINK)
        assert night.is_named(UPLINK) == night.shows(UPLINK), seed
        assert (night.drained, night.wrongly_named) == (set(), set())
    assert shown >= 4


@pytest.mark.parametrize("side", [None, "producer", "consumer"])
def test_a_slow_port_is_not_taken_for_a_slow_route(side):
    night = night_on(UNKNOWN, (port(6, effect="slows", loss=0.5, side=side),))
    assert named(night) == [("suspect-nic", "n0006/mlx5_1:1")]


@pytest.mark.parametrize("described", [True, False])
@pytest.mark.parametrize("routing", ["adaptive", "static", "ecmp"])
def test_retests_that_share_cables_raise_no_alarm(routing, described):
    cluster = replace(ADAPTIVE, routing=routing, described=described, pattern="rail")
    for seed in range(0, 24, 8):
        night = night_on(cluster, (), seed, hardware=Colliding)
        rates = [c.metrics["bandwidth"].value for c in night.results.cases if c.route_round]
        assert min(rates) < 0.6 * max(rates), "none of them collided"
        assert of_routes(night) == []
        assert verdict(night.results).exit == 0


@pytest.mark.parametrize("routing", ["static", "ecmp"])
def test_exclusive_uplinks_keep_pairs_from_colliding_and_a_slow_spine_is_still_named(routing):
    cluster = replace(ADAPTIVE, routing=routing, bisection=False)
    assert night_on(cluster, (), hardware=Colliding).alarms != []
    how = {"scenario": with_topology(cluster, exclusive_uplinks=True), "hardware": Colliding}
    assert night_on(cluster, (), **how).alarms == []
    night = night_on(cluster, (SPINE, port(6)), **how)
    assert [code for code, *_ in named(night) if code.startswith("suspect")] == [
        "suspect-nic",
        "suspect-spine",
    ]
    assert night.drained == {"n0006"}


def test_no_port_has_two_retests_in_a_round_and_none_is_run_once_the_time_is_spent():
    night = night_on(UNKNOWN, (SPINE, port(6)))
    uses = Counter((c.route_round, e) for c in night.results.cases if c.route_round for e in c.ends)
    assert set(uses.values()) == {1}
    short = UNKNOWN.scenario.model_copy(update={"retest_time": 0.1})
    late = night_on(UNKNOWN, (SPINE,), scenario=short)
    assert {case.route_round for case in late.results.cases} == {0, 1}


def test_stored_results_give_the_same_findings_again():
    results = night_on(UNKNOWN, (SPINE,)).results
    stored = Results.model_validate_json(results.model_dump_json())
    again = examine(stored, UNKNOWN.scenario, None, None, lambda _: pytest.fail("it was retested"))
    assert again.findings == results.findings
