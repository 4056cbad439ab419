import os

import pytest

from orchestrator.inventory.links import link_for
from orchestrator.inventory.records import Pcie
from orchestrator.inventory.survey import survey
from tests.support.apart import apart
from tests.support.fake_cuda import fake_cuda
from tests.support.sysfs import GPU, NIC, Root, config_space


@pytest.fixture
def root(tmp_path):
    return Root(tmp_path / "root")


def surveyed(fake, root, **env):
    return apart(fake.environ(**env), survey, "gpu01", root.path)


def gpus(node):
    return [device for device in node.devices if device.kind == "nvidia"]


def states(node):
    return [gpu.state for gpu in gpus(node)]


def link(node, first, second):
    return link_for("peer", node, gpus(node)[first], node, gpus(node)[second])


def test_a_healthy_node_is_described_without_a_cuda_context(tmp_path, root):
    fake = fake_cuda(tmp_path)
    root.function(0x10, config=config_space(0x1D))
    first = root.function(0x10, 0xA0, kind=GPU, driver="nvidia", numa_node=1)
    (first / "iommu_group").symlink_to(root.write("sys/kernel/iommu_groups/7", type="identity"))
    root.port("mlx5_0", root.function(0x10, 0x11, kind=NIC, vendor=0x15B3))
    root.touch("dev/nvidia200", "dev/nvidia201", "dev/nvidiactl", "dev/nvidia-uvm")
    root.write("sys/module/nvidia_peermem")
    root.write("proc", cpuinfo="model name\t: Test CPU", meminfo="MemTotal:  1024 kB")
    node = surveyed(fake, root)

    assert [(gpu.index, gpu.id) for gpu in gpus(node)] == list(enumerate(fake.uuids))
    assert states(node) == ["ready"] * 8
    described = {
        "model": "Test GPU",
        "pci": "0000:a0:00.0",
        "serial": f"TEST{fake.uuids[0][4:12]}",
        "driver": "580.65.06",
        "memory": 16 << 30,
        "numa_node": 1,
        "card": None,
        "pcie": Pcie(generation=1, width=16, max_generation=5, max_width=16),
        "nvlinks": 18,
        "nearest_nic": "mlx5_0:1",
        "files": ("/dev/nvidia200", "/dev/nvidiactl", "/dev/nvidia-uvm"),
        "state_code": None,
        "position": "0000:10-00.0-00.0",
        "nvlinks_by_design": 18,
        "c2c": None,
        "no_peer_access": (),
    }
    assert {field: getattr(gpus(node)[0], field) for field in described} == described
    cpu = node.devices[-1]
    assert (cpu.id, cpu.model, cpu.memory) == ("cpu", "Test CPU", 1 << 20)
    assert (link(node, 7, 2).kind, link(node, 7, 2).nominal) == ("nvlink", 450)
    assert "cuda" not in node.lacks
    assert node.system == {
        "kernel": os.uname().release,
        "driver": "580.65.06",
        "iommu": "passthrough",
        "acs": "on",
        "peermem": "loaded",
    }
    assert fake.uses() == []


def test_what_a_virtual_machine_cannot_say_is_not_available(tmp_path, root):
    fake = fake_cuda(tmp_path, 1, unsupported=["nvlink", "pcie", "serial", "process_list"])
    node = surveyed(fake, root)
    (gpu,) = gpus(node)
    assert gpu.state == "ready"
    assert (gpu.nvlinks, gpu.pcie, gpu.serial, gpu.numa_node) == (None,) * 4
    assert [node.system[fact] for fact in ("iommu", "acs", "peermem")] == [None] * 3


def test_links_that_are_down_do_not_lower_the_nominal_rate(tmp_path, root):
    node = surveyed(fake_cuda(tmp_path, 3, nvlinks_down={0: 9, 1: 18}), root)
    assert [gpu.nvlinks for gpu in gpus(node)] == [9, None, 18]
    assert {link(node, a, b).nominal for a, b in ((0, 1), (1, 2), (2, 0))} == {450}


def test_bridges_join_only_their_own_pair(tmp_path, root):
    node = surveyed(fake_cuda(tmp_path, 4, nvlink="bridges"), root)
    assert [link(node, 2, other).kind for other in (0, 1, 3)] == ["pcie", "pcie", "nvlink"]


def test_an_old_driver_is_named_with_the_remedy(tmp_path, root):
    lacks = surveyed(fake_cuda(tmp_path, 1, driver="525.147.05"), root).lacks["cuda"]
    assert "525.147.05" in lacks
    assert "535 or newer" in lacks


@pytest.mark.parametrize("on_the_bus", [True, False])
def test_a_lost_gpu_is_broken_and_keeps_its_place(tmp_path, root, on_the_bus):
    fake = fake_cuda(tmp_path, 3, lost=[1])
    if on_the_bus:
        root.function(0xA4, kind=GPU, driver="nvidia")
        information = "Model: \t Unknown\nGPU UUID: \t GPU-????????\nDevice Minor: \t 1"
        root.write("proc/driver/nvidia/gpus/0000:a4:00.0", information=information)
        root.touch("dev/nvidia1")
    node = surveyed(fake, root)
    assert states(node) == ["ready", "broken", "ready"]
    assert gpus(node)[2].id == fake.uuids[2]
    assert gpus(node)[1].pci == ("0000:a4:00.0" if on_the_bus else None)


def test_each_gpu_that_cannot_be_used_says_why(tmp_path, root):
    fake = fake_cuda(tmp_path, 5, mig=[0], forbidden=[1], stranger=[2])
    root.pid_namespace()
    root.process(1, "trainer")
    root.function(0xA4, kind=GPU, driver="nvidia")
    root.function(0xC0, kind=GPU, driver="vfio-pci")
    root.function(0xC1, kind=GPU, driver="nouveau")
    root.function(0xC2, kind=GPU)
    root.function(0xC3, kind=0x068000)  # An NVSwitch.
    root.function(0xC4, kind=0x030000, vendor=0x1A03)  # The BMC's display.
    found = [(gpu.state, gpu.state_reason) for gpu in gpus(surveyed(fake, root))]
    assert found == [
        ("not-ours", "in MIG mode"),
        ("not-ours", "outside the devices that this job or container was given"),
        ("busy", "in use by trainer (PID 1)"),
        ("ready", None),
        ("ready", None),
        ("not-ours", "passed through to a guest (vfio-pci)"),
        ("broken", "it needs NVIDIA's driver, and nouveau has it instead"),
        ("broken", "it needs NVIDIA's driver, and none is bound to it"),
    ]


@pytest.mark.parametrize(
    ("setting", "expected"),
    [("0", ["ready", "not-ours", "not-ours"]), ("0,1", ["ready", "broken", "not-ours"])],
)
def test_gpus_outside_cuda_visible_devices_are_not_ours(tmp_path, root, setting, expected):
    node = surveyed(fake_cuda(tmp_path, 3, lost=[1]), root, CUDA_VISIBLE_DEVICES=setting)
    assert states(node) == expected


@pytest.mark.parametrize(
    ("sign", "dev", "state"),
    [(None, "devtmpfs", "broken"), (".dockerenv", "", "not-ours"), (None, "tmpfs", "not-ours")],
)
def test_without_nvml_a_gpu_is_broken_unless_a_container_was_given_none(
    tmp_path, root, sign, dev, state
):
    fake = fake_cuda(tmp_path, 1)
    (fake.folder / "machine").unlink()
    root.function(0xA0, kind=GPU, driver="nvidia")
    root.write("proc", mounts=f"none /dev {dev} rw 0 0")
    root.touch(*filter(None, [sign]))
    node = surveyed(fake, root)
    assert states(node) == [state]
    assert "kernel module" in node.lacks["cuda"]


def test_a_real_process_makes_its_gpu_busy_unless_it_is_a_role(tmp_path):
    fake = fake_cuda(tmp_path, 3)
    with fake.occupied(0) as stranger, fake.occupied(1, ORCHESTRATE_WORKSPACE="a-run"):
        node = apart(fake.environ(), survey, "gpu01")
    first, second, third = (gpu for gpu in gpus(node) if gpu.id in fake.uuids)
    assert (first.state, second.state, third.state) == ("busy", "ready", "ready")
    assert f"PID {stranger.pid}" in first.state_reason


def test_a_gpu_in_mig_mode_that_is_not_visible_is_simply_not_ours(tmp_path, root):
    node = surveyed(fake_cuda(tmp_path, 2, mig=[0, 1]), root, CUDA_VISIBLE_DEVICES="0")
    assert [gpu.in_mig_mode for gpu in gpus(node)] == [True, False]
