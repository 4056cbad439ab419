"""The quick form of benchmarks/blame.py, and four nights that are easy to get wrong."""

import random
from dataclasses import replace

import pytest

from tests.trials import nights
from tests.trials.clusters import SIZES, SMALL, Cluster
from tests.trials.faults import KINDS, Fault, draw_faults


@pytest.mark.parametrize(("size", "length", "described"), [(128, 32, False), (48, 12, True)])
def test_a_rail_that_is_bad_on_adjacent_nodes_is_one_shared_fault(size, length, described):
    cluster = replace(SMALL, size=size, rails=2, per_leaf=16, described=described)
    run = Fault("run", "fails", nodes=tuple(range(length)), rails=(1,), workload="rdma")
    night = nights.night_on(cluster, (run,))
    [found] = night.alarms
    assert found.code == ("suspect-switch" if described else "shared-cause")
    assert night.is_named(run)
    assert night.drained == set()


@pytest.mark.parametrize("routing", ["static", "ecmp", "adaptive"])
@pytest.mark.parametrize("described", [True, False])
def test_a_spine_that_fails_now_and_then_drains_nothing(routing, described):
    spine = Fault("spine", "fails", chance=0.4, spine=1)
    night = nights.night_on(replace(SMALL, routing=routing, described=described), (spine,))
    assert night.is_named(spine)
    assert night.drained == set()


def test_heavy_tailed_noise_drains_no_healthy_node():
    cluster = replace(SMALL, noise="heavy-tailed")
    for seed in range(12):
        assert nights.night_on(cluster, (), seed).drained == set(), seed


def test_a_node_that_is_slow_except_when_measured_alone_is_named():
    busy = Fault("busy-node", "slows", 0.5, nodes=(5,))
    night = nights.night_on(SMALL, (busy,))
    assert [part.name for found in night.alarms for part in found.parts] == ["n0005"]
    assert night.states(busy) == {"drain"}


def test_drawn_nights_drain_no_healthy_node_and_name_their_lasting_faults():
    named = []
    for seed in range(0, 96, 4):
        night = nights.faulty(seed, 16)
        assert night.wrongly_drained == set(), seed
        assert night.hardware.rounds <= 12, seed
        named += (night.is_named(f) for f in night.faults if f.lasting and night.shows(f))
    assert len(named) >= 30
    assert named.count(False) <= 1


def test_the_scoring_sees_a_wrong_answer():
    sick, well = (Fault("gpu", "corrupts", nodes=(node,), rails=(1,)) for node in (3, 4))
    night = replace(nights.night_on(SMALL, (sick,)), faults=(well,))
    assert (night.wrongly_drained, night.wrongly_named) == ({"n0003"}, {"n0003/1"})
    assert not night.is_named(well)


def test_every_kind_of_cluster_fault_and_noise_is_drawn():
    clusters = [Cluster.draw(seed) for seed in range(1000)]
    assert {c.size for c in clusters} == set(SIZES)
    assert {(c.noise, c.routing, c.described) for c in clusters} == {
        (noise, routing, described)
        for noise in ("gaussian", "heavy-tailed", "correlated")
        for routing in ("static", "ecmp", "adaptive")
        for described in (True, False)
    }
    assert any(c.per_leaf % 2 and c.skipped for c in clusters)

    drawn = [draw_faults(random.Random(seed), c) for seed, c in enumerate(clusters)]
    faults = [fault for some in drawn for fault in some]
    assert {(f.kind, f.lasting) for f in faults} == {(k, b) for k in KINDS for b in (True, False)}
    assert {(f.effect, f.bursts) for f in faults} == {
        (effect, bursts) for effect in ("fails", "corrupts", "slows") for bursts in (True, False)
    }
    lengths = {len(fault.nodes) for fault in faults if fault.kind == "run"}
    assert (min(lengths), max(lengths) > 48) == (2, True)
    assert any(some[1:] and some[0].nodes and some[0].nodes == some[1].nodes for some in drawn)


def test_a_small_drop_that_noise_keeps_from_being_proven_does_not_pass():
    night = nights.with_a_small_drop(40001)
    assert night.states(*night.faults) == {"not-judged"}
