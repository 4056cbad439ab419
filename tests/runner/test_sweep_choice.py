import random
from datetime import timedelta

import pytest

from orchestrator.results.fleet import Tries
from orchestrator.runner.sweep.choice import Candidate, choose, needs_of
from orchestrator.scenario.load import parse_scenario
from tests.support.fleet import NIGHT

TOGETHER = frozenset([0])


def day(number):
    return NIGHT + timedelta(days=number)


def idle(name, verified=None, since=(), largest=4, **fields):
    tries = Tries(None if verified is None else day(verified), tuple(map(day, since)))
    return Candidate(name, largest_job=largest, tries=tries, **fields)


def test_the_longest_unverified_come_first_and_the_never_verified_before_them():
    nodes = [idle("a", 5), idle("b", 1), idle("c"), idle("d", 3)]
    assert choose(nodes, 3) == [("c", "b", "d")]


@pytest.mark.parametrize(
    ("count", "largest", "sizes"),
    [(5, 4, [3, 2]), (9, 4, [3, 3, 3]), (4, 3, [2, 2]), (3, 2, [2, 1]), (2, 1, [1, 1]), (0, 4, [])],
)
def test_jobs_are_of_even_size(count, largest, sizes):
    nodes = [idle(str(number), largest=largest) for number in range(20)]
    assert [len(job) for job in choose(nodes[:count], 99)] == sizes
    assert [len(job) for job in choose(nodes, count)] == sizes


def test_a_node_keeps_its_place_for_one_more_try_and_then_goes_last():
    assert choose([idle("a", 5), idle("b", since=[6])], 1) == [("b",)]
    assert choose([idle("a", 5), idle("b", since=[7, 6])], 1) == [("a",)]


def test_a_fresh_node_is_taken_only_as_a_partner():
    fresh = [idle(name, 9, needs=TOGETHER) for name in "bc"]
    assert choose(fresh, 4, day(8)) == []
    assert choose([*fresh, idle("a", 1)], 4, day(8)) == [("a",)]
    assert choose([*fresh, idle("a", 1, needs=TOGETHER)], 4, day(8)) == [("a", "b", "c")]
    assert choose([*fresh, idle("a", 1, needs=TOGETHER)], 1, day(8)) == [("a",)]


@pytest.mark.parametrize(
    "test",
    [
        "{workload: tcp, pairs: [N1 -> n4]}",
        "{workload: tcp, pairs: ring, nodes: 'n1,n4'}",
        "{workload: tcp, pairs: {sample: 2}, nodes: {rail: x}}",
    ],
)
def test_nodes_that_a_test_joins_share_a_job(test):
    groups = "[{hosts: 'n1,n4', labels: {rail: x}}, 'n[2-3]']"
    needs = needs_of(parse_scenario(f"name: a\nnodes: {groups}\ntests: [host-shm, {test}]"))
    nodes = [idle(name, largest=2, needs=needs[name]) for name in sorted(needs)]
    assert choose(nodes, 4) == [("n1", "n4"), ("n2", "n3")]


@pytest.mark.parametrize("seed", range(40))
def test_the_limits_hold_and_pools_do_not_mix(seed):
    rng = random.Random(seed)
    largest = {pool: rng.randint(1, 5) for pool in "xyz"}
    nodes = {}
    for name in map(str, range(rng.randrange(40))):
        pool, since = rng.choice("xyz"), rng.sample(range(5, 9), rng.randrange(3))
        fields = {"pool": pool, "needs": frozenset(rng.sample(range(3), rng.randrange(3)))}
        nodes[name] = idle(name, rng.randrange(5), sorted(since)[::-1], largest[pool], **fields)
    most = rng.randint(1, 30)
    jobs = choose(nodes.values(), most)
    chosen = [name for job in jobs for name in job]
    assert len(chosen) == len(set(chosen)) == min(most, len(nodes))
    for job in jobs:
        [pool] = {nodes[name].pool for name in job}
        assert len(job) <= largest[pool]


@pytest.mark.parametrize("seed", range(30))
def test_nodes_that_are_never_judged_and_spoil_their_jobs_starve_no_other(seed):
    rng = random.Random(seed)
    names = [str(number) for number in range(rng.randint(12, 24))]
    spoilers, size = set(rng.sample(names, 2)), rng.randint(2, 4)
    tries, verified = dict.fromkeys(names, Tries()), set()
    for hour in range(3 * len(names)):
        [job] = choose([Candidate(name, None, size, tries[name], TOGETHER) for name in names], size)
        for name in job:
            now = day(hour / 24)
            failed = tries[name]._replace(since=(now, *tries[name].since))
            tries[name] = failed if spoilers.intersection(job) else Tries(now)
        verified.update(job if spoilers.isdisjoint(job) else ())
    assert verified == set(names) - spoilers
    assert all(len(tries[name].since) > 2 for name in spoilers)
