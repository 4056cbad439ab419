"""Why a case cannot run, and what that counts as."""

from collections.abc import Iterable
from typing import NamedTuple

from orchestrator import runtime
from orchestrator.inventory import vendors
from orchestrator.inventory.records import Device, Nic, Node
from orchestrator.results.coverage import NO_PEER_PATH
from orchestrator.results.records import End, Status
from orchestrator.role.workload import IMEX, DeviceKind, Needs
from orchestrator.scenario.model import Container, Isolation, Test

_SEVERITY: dict[Status, int] = {"fail": 2, "error": 1, "skip": 0}


class Blocker(NamedTuple):
    status: Status
    code: str
    reason: str

    @property
    def severity(self) -> int:
        return _SEVERITY[self.status]


def worst(blockers: Iterable[Blocker | None]) -> Blocker | None:
    return max(filter(None, blockers), key=lambda blocker: blocker.severity, default=None)


def absence(test: Test, code: str, reason: str) -> Blocker:
    """Something is not there, which is all that `optional` excuses."""
    return Blocker("skip" if test.optional else "error", code, reason)


def of_node(node: Node) -> Blocker | None:
    return Blocker("error", node.problem.code, node.problem.reason) if node.problem else None


def no_device(test: Test, node: Node, kind: DeviceKind, gpu: int | str | None = None) -> Blocker:
    noun = vendors.find(kind).noun
    if gpu is not None:
        return absence(test, "no-device", f"{node.name} has no {noun} {gpu}")
    present = [device for device in node.devices if device.kind == kind]
    if present and all(device.state == "not-ours" for device in present):
        why = _because(present[0])
        return absence(test, "device-not-ours", f"no {noun} of {node.name} is ours{why}")
    picked = " among the test's gpus" if present else ""
    return absence(test, "no-device", f"{node.name} has no {noun}{picked}")


def _because(device: Device) -> str:
    return f": {device.state_reason}" if device.state_reason else ""


def of_device(test: Test, node: Node, device: Device) -> Blocker | None:
    halted = next((each for each in device.symptoms if each.blocks), None)
    prohibited = device.compute_mode == "prohibited"
    if device.state == "ready" and not (device.in_mig_mode or halted or prohibited):
        return None
    place = node.place(device)
    if device.state == "broken":
        reason = f"{place} cannot be used{_because(device)}"
        return Blocker("fail", "device-broken", reason)
    if device.in_mig_mode:
        return Blocker("error", "device-in-mig", f"{place} is in MIG mode, and cannot be tested")
    if device.state == "not-ours":
        return absence(test, "device-not-ours", f"{place} is not ours{_because(device)}")
    if device.state == "busy":
        return Blocker("error", "device-busy", f"{place} is {device.state_reason or 'in use'}")
    if halted:
        return Blocker("error", halted.code or "device-broken", f"{place} {halted.words}")
    return Blocker("error", "gpu-exclusive", f"{place} is in prohibited compute mode")


def of_sharing(test: Test, node: Node, device: Device) -> Blocker | None:
    """Why two roles cannot be on it at once. An MPS server may let them."""
    if device.compute_mode != "exclusive" or device.mps:
        return None
    reason = f"{node.place(device)} is in exclusive-process mode, and two roles would share it"
    return absence(test, "gpu-exclusive", reason)


def _no_imex_channel(test: Test, node: Node, reason: str) -> Blocker | None:
    """A node of an NVLink domain must not pass without its paths to the others."""
    if any(gpu.nvlink_domain for gpu in node.devices):
        return Blocker("error", "imex-no-channel", reason)
    # A channel would not help a test of domains: it is told that the node is in none.
    return None if test.pairs == "nvlink-domain" else absence(test, "imex-no-channel", reason)


def of_software(
    test: Test, node: Node, needs: Needs, brought: tuple[str, ...] = ()
) -> Blocker | None:
    """`brought` is the software that the roles' containers may have of their own."""
    vendor = None if needs.device == "cpu" else vendors.find(needs.device)
    has = f" has {vendor.article} {vendor.noun} but" if vendor else ""
    found = []
    for software in (each for each in needs.software if each in node.lacks and each not in brought):
        reason = f"{node.name}{has} lacks {software}: {node.lacks[software]}"
        if software == IMEX:
            found.append(_no_imex_channel(test, node, reason))
        elif vendor and software == vendor.software:
            # A GPU that nothing can drive would pass for a node that never had one.
            found.append(Blocker("error", "software-missing", reason))
        else:
            found.append(absence(test, "software-missing", reason))
    return worst(found)


def port_down(node: Node, nic: Nic, nearest_to: Device | None = None) -> Blocker:
    """An error, since nothing here says whether it was ever cabled. `expect` and the history do."""
    reason = f"{node.name}/{nic.name} is down"
    if nearest_to:
        reason += ", and is the port nearest "
        reason += "its GPUs" if nearest_to.kind == "cpu" else f"GPU {node.name_of(nearest_to)}"
        reason += ". If it is unused, name another with the option nic"
    return Blocker("error", "port-down", reason)


def port_missing(test: Test, node: Node, gpu: Device) -> Blocker:
    """Whether it was ever there is for `nics-missing` to say."""
    reason = f"{node.place(gpu)} has no RDMA port under its PCIe switch, unlike the other GPUs"
    return absence(test, "port-missing", reason)


def no_reliable_connection(test: Test, node: Node) -> Blocker:
    reason = f"{node.name} has EFA ports, and EFA has no reliable connections"
    return absence(test, "rdma-no-reliable-connection", reason)


def no_port(test: Test, node: Node, wanted: str) -> Blocker:
    name = "" if wanted == "auto" else f" {wanted}"
    ports = ", ".join(f"{nic.name} is {nic.state}" for nic in node.nics)
    reason = f"{node.name} has no active RDMA port{name}"
    return absence(test, "no-active-port", f"{reason} ({ports})" if ports else reason)


def no_peer_path(*ends: End) -> Blocker:
    gpus = " and ".join(end.place.rpartition("/")[2] for end in ends)
    reason = f"{ends[0].node} has neither peer access nor a link between GPUs {gpus}"
    return Blocker("skip", NO_PEER_PATH, reason)


def of_engine(container: Container, node: Node, asked: Isolation | None) -> Blocker | None:
    """Why the runtime that the case would get cannot start its roles on this node."""
    found = runtime.why_not(container, asked, node)
    return Blocker("error", *found) if found else None
