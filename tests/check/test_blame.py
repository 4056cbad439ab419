"""The steps and their verdict, with a model in the place of the role's process."""

import random
from collections import Counter
from itertools import combinations, permutations

import pytest

from orchestrator.inventory import vendors
from orchestrator.inventory.records import Device, Health, Link, Node, PeerLink
from orchestrator.role.check.copier import Failure
from orchestrator.runner.check import copies
from orchestrator.runner.check.blame import Blame, hang_of_node
from orchestrator.runner.check.child import Hung
from orchestrator.runner.check.job import node_name
from orchestrator.runner.check.pairs import ring

WRONG = Failure("wrong-bytes", "1 byte is wrong", judged=True)
HANG = Hung(5.0, None)


def node_of(count, reaches=lambda a, b: True, linked=()):
    gpus = [
        Device(
            id=str(n),
            index=n,
            kind="nvidia",
            model="GPU",
            no_peer_access=tuple(str(m) for m in range(count) if not reaches(n, m)),
        )
        for n in range(count)
    ]
    links = [PeerLink(devices=tuple(map(str, ids)), link=Link(kind="nvlink")) for ids in linked]
    return Node(name="n", devices=tuple(gpus), links=tuple(links))


@pytest.fixture
def named(monkeypatch):
    """Gives the parts that drain the node, where `answer` takes a step's kind and its GPUs."""

    def named(node, answer, health=()):
        clock = [0.0]

        class Role:
            def __init__(self, serve):
                pass

            def receive(self, deadline):
                clock[0] += 0.2

            def ask(self, step, deadline):
                problem = step.gpus and answer(step.kind, tuple(map(int, step.gpus)))
                if isinstance(problem, Hung):
                    problem = problem._replace(seconds=deadline - clock[0])
                clock[0] += problem.seconds if isinstance(problem, Hung) else 0.01
                return problem or None

            def stop(self, deadline):
                pass

        with monkeypatch.context() as patch:
            patch.setattr(copies, "Child", Role)
            patch.setattr(copies.time, "monotonic", lambda: clock[0])
            attempts = copies.Copies(node, vendors.load("nvidia"), node.devices, 30, 28.25).run()
        found = Blame(node, attempts, dict(health)).findings()
        return sorted(each.parts[0].name for each in found if each.drain)

    return named


@pytest.mark.parametrize("seed", range(150))
def test_one_or_two_corrupting_gpus_are_named_and_no_other(named, monkeypatch, seed):
    draw = random.Random(seed)
    monkeypatch.setenv("SLURM_JOB_ID", str(seed))
    count = draw.randint(3, 16)
    sick = draw.sample(range(count), draw.randint(1, 2 if count > 3 else 1))
    ways = [
        ("alone", slice(None)),
        ("peer", slice(None)),
        ("peer", slice(1)),
        ("peer", slice(1, 2)),
    ]
    when, ends = draw.choice(ways)

    def answer(kind, gpus):
        return kind == when and set(gpus[ends]) & set(sick) and WRONG

    assert named(node_of(count), answer) == sorted(f"n/{gpu}" for gpu in sick)


@pytest.mark.parametrize("when", ["alone", "peer"])
def test_what_all_gpus_or_all_pairs_show_names_none_of_them(named, when):
    assert named(node_of(8), lambda kind, _: kind == when and WRONG) == ["n"]


@pytest.mark.parametrize("count", [1, 2, 8])
@pytest.mark.parametrize("when", ["open", "alone"])
def test_a_gpu_that_hangs_drains_within_the_default_limit_if_the_host_had_time(named, count, when):
    def hangs(how):
        return lambda kind, gpus: (kind, gpus) == (when, (0,)) and how

    assert named(node_of(count), hangs(HANG)) == ["n/0"]
    assert named(node_of(count), hangs(Hung(5.0, "no CPU"))) == []
    assert named(node_of(count), hangs(HANG), {"0": Health(strangers=("python",))}) == []


def test_a_gpu_that_hangs_only_with_its_peers_is_named(named):
    assert named(node_of(8), lambda kind, gpus: kind == "peer" and 3 in gpus and HANG) == ["n/3"]


@pytest.mark.parametrize(("count", "stalls"), [(1, 1), (1, 3), (8, 1), (8, 3)])
def test_a_driver_that_stalls_for_a_while_drains_nothing(named, count, stalls):
    left = iter([HANG] * stalls)
    assert named(node_of(count), lambda kind, _: next(left, None)) == []


@pytest.mark.parametrize(
    ("refusal", "sick", "parts"),
    [
        ("CUDA_ERROR_LAUNCH_FAILED", {1}, ["n/1"]),
        ("CUDA_ERROR_LAUNCH_FAILED", {0, 1}, []),
        ("CUDA_ERROR_INVALID_VALUE", {1}, []),
    ],
)
def test_a_drivers_error_counts_as_in_a_run(named, refusal, sick, parts):
    error = Failure("driver-refused", "refused", True, refusal)
    assert (
        named(node_of(2), lambda kind, gpus: kind == "alone" and gpus[0] in sick and error) == parts
    )


def test_a_short_wait_for_the_list_of_devices_is_no_hang():
    assert hang_of_node("n", Hung(20.0, None), "listing").drain == ("n",)
    assert "a hang only from 20 s on" in hang_of_node("n", Hung(19.0, None), "listing")
    assert "short of time" in hang_of_node("n", Hung(60.0, "no CPU"), "listing")


@pytest.mark.parametrize("count", range(2, 17))
@pytest.mark.parametrize("group", [2, 4, 16])
def test_each_gpu_has_few_partners_and_always_the_one_on_its_bridge(count, group):
    bridges = [(n, n + 1) for n in range(0, count - 1, 2)]
    node = node_of(count, lambda a, b: a // group == b // group, bridges)
    pairs = [tuple(map(int, pair)) for pair in ring(node, node.devices, f"{count}{group}")]
    assert all(a // group == b // group and (b, a) in pairs for a, b in pairs)
    assert set(bridges) <= set(pairs)
    assert max(Counter(a for a, _ in pairs).values()) <= 3


def test_a_nodes_jobs_together_try_every_pair():
    node = node_of(8, linked=combinations(range(8), 2))
    tried = {pair for job in range(1000, 1040) for pair in ring(node, node.devices, str(job))}
    assert tried == set(permutations("01234567", 2))


def test_a_pod_goes_by_its_nodes_name(monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "host.example.org")
    assert node_name({"NODE_NAME": "gpu07", "KUBERNETES_SERVICE_HOST": "api"}) == "gpu07"
    assert node_name({"NODE_NAME": "a build server's"}) == "host"
