"""Each option of each workload, as the driver beneath sees it. None can be ignored unnoticed."""

from contextlib import ExitStack
from dataclasses import fields

import pytest

from orchestrator.drivers.verbs_structs import Opcode
from orchestrator.workloads import registry
from tests.support.fake_verbs import rdma, verbs_bench
from tests.support.tap import tapped

HOST = 16
DRIVERS = {
    "cuda-ipc": "cuda",
    "cuda-vmm": "cuda",
    "cuda-pool": "cuda",
    "cuda-fabric": "cuda",
    "l0-ipc": "level-zero",
    "egl-stream": "egl",
    "rdma": "verbs",
    "host-shm": "host",
}
USUAL = {"egl-stream": {"width": 8, "height": 8, "frames": 8}, "rdma": {"messages": 20}}


def saw(name, side=None):
    return lambda roles: roles.seen(side)[name]


def queue_pairs(roles):
    return len(roles.seen()["queue_pair"])


def most(name, side=None):
    return lambda roles: max(roles.seen(side)[name], default=0)


def transfers(roles):
    return roles.counts.transfers


def kinds_of_memory(roles):
    seen = [roles.seen(side) for side in ("producer", "consumer")]
    return [("gpu" if 1 in s["on_gpu"] else "pinned" if 1 in s["pinned"] else "host") for s in seen]


def of_cuda(workload):
    return [
        (workload, "operation", "read", {}, saw("from", "consumer"), set(), {0}),
        (workload, "memory", "host", {}, saw("from"), {0}, {HOST}),
        (workload, "copy", "kernel", {}, saw("copy"), set(), {1}),
        (workload, "ordering", "event", {}, transfers, 84, 85),
    ]


GPU, DOORBELL = {"memory": "gpu"}, {"mode": "doorbell", "consumer_memory": "pinned"}
WRITE, ROCE = {Opcode.RDMA_WRITE}, {"on": "roce"}

# The workload, the option, a value, other options, what is looked at, and that without and with it.
OPTIONS = [
    *of_cuda("cuda-ipc"),
    *of_cuda("cuda-vmm"),
    *of_cuda("cuda-pool"),
    *of_cuda("cuda-fabric"),
    ("host-shm", "operation", "read", {}, saw("moves", "consumer"), set(), {1}),
    ("l0-ipc", "mode", "dmabuf", {}, saw("dmabuf"), {0}, {1}),
    ("l0-ipc", "operation", "read", {}, saw("dmabuf", "consumer"), set(), {0}),
    ("l0-ipc", "engine", "compute", {}, saw("group"), {2}, {0}),
    ("egl-stream", "width", 12, {}, saw("width"), {8}, {12}),
    ("egl-stream", "height", 3, {}, saw("height"), {8}, {3}),
    ("egl-stream", "frames", 11, {}, most("frame"), 8, 11),
    ("egl-stream", "fifo_length", 9, {}, saw("fifo"), {5}, {9}),
    ("egl-stream", "in_flight", 4, {}, lambda roles: len(roles.seen()["address"]), 2, 4),
    ("rdma", "operation", "read", {}, saw("opcode"), WRITE, {Opcode.RDMA_READ}),
    ("rdma", "operation", "send", {}, saw("opcode"), WRITE, {Opcode.SEND}),
    ("rdma", "mode", "doorbell", {"memory": "pinned"}, saw("doorbell"), set(), {1}),
    ("rdma", "memory", "pinned", {}, kinds_of_memory, ["host"] * 2, ["pinned"] * 2),
    ("rdma", "memory", "gpu", {}, kinds_of_memory, ["host"] * 2, ["gpu"] * 2),
    ("rdma", "producer_memory", "gpu", {}, kinds_of_memory, ["host"] * 2, ["gpu", "host"]),
    ("rdma", "consumer_memory", "gpu", {}, kinds_of_memory, ["host"] * 2, ["host", "gpu"]),
    ("rdma", "registration", "peermem", {"producer_memory": "gpu"}, saw("dmabuf"), {1}, set()),
    ("rdma", "ordering", "safe", DOORBELL, saw("immediate"), set(), {1}),
    ("rdma", "messages", 7, {}, transfers, 128 + 3 * 20 + 22, 128 + 3 * 7 + 22),
    ("rdma", "messages", 7, DOORBELL | {"tap": "doorbell"}, transfers, 20, 7),
    ("rdma", "queue_depth", 3, {}, most("in_flight"), 128, 3),
    ("rdma", "queue_pairs", 5, {}, queue_pairs, 1, 5),
    ("rdma", "queue_pairs", 5, {"messages": 2, "queue_depth": 1}, queue_pairs, 1, 5),
    ("rdma", "relaxed_ordering", False, {}, saw("relaxed"), {1}, {0}),
    ("rdma", "service_level", 3, {}, saw("sl"), {0}, {3}),
    ("rdma", "pkey", 0x12, {}, saw("pkey_index"), {0}, {1}),
    ("rdma", "ack_timeout", 9, {}, saw("ack_timeout"), {16}, {9}),
    ("rdma", "gid_index", 0, ROCE, saw("gid_index"), {3, 6}, {0}),
    ("rdma", "traffic_class", 106, ROCE, saw("traffic_class"), {0}, {106}),
]
PORTS = [
    ({"nic": "test_plain"}, ["test_plain:1", "test_plain:1"]),
    ({"nic": "test_plain", "producer_nic": "test_ib0"}, ["test_ib0:1", "test_plain:1"]),
    ({"nic": "test_plain", "consumer_nic": "test_ib1"}, ["test_plain:1", "test_ib1:1"]),
]


@pytest.fixture(scope="module")
def over(tmp_path_factory):
    started = {}
    with ExitStack() as stack:

        def roles(driver, on):
            if (driver, on) not in started:
                nics = [f"test_{on}{n}:1" for n in (0, 1)]
                opened = tapped(tmp_path_factory.mktemp("t"), driver, nics)
                started[driver, on] = stack.enter_context(opened)
            return started[driver, on]

        yield roles


@pytest.mark.parametrize("row", OPTIONS, ids=lambda row: "-".join(map(str, row[:3])))
def test_an_option_changes_what_the_driver_sees(over, row):
    workload, option, value, others, look, *expected = row
    others = USUAL.get(workload, {}) | others
    roles, found = over(others.pop("tap", DRIVERS[workload]), others.pop("on", "ib")), []
    for options in (others, others | {option: value}):
        size = min(registry.load(workload).sizes(registry.load(workload).options(**options)))
        outcomes = roles.run(workload, options, size=size)
        assert [outcome.reason for outcome in outcomes.values()] == [None, None]
        found.append(look(roles))
    assert found == expected


def test_the_options_that_name_ports_choose_those_that_are_opened(tmp_path):
    with verbs_bench(tmp_path) as node:
        for options, ports in PORTS:
            notes = rdma(node, (None, None), options).notes
            assert [
                notes[f"{side} port"].split(",")[0] for side in ("producer", "consumer")
            ] == ports


def test_no_option_is_left_out():
    in_their_own_tests = {"command", "gpu-memory", "nccl"}
    tested = {row[:2] for row in OPTIONS} | {("rdma", n) for options, _ in PORTS for n in options}
    assert tested == {
        (name, field.name)
        for name in registry.BUILT_IN.keys() - in_their_own_tests
        for field in fields(registry.load(name).options)
    }
