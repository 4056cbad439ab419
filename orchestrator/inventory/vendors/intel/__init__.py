"""The vendor `intel`. Of its GPUs' health, only the PCIe link at the slot is read."""

from pathlib import Path

from orchestrator.inventory import pci
from orchestrator.inventory.records import Device, Node, Pcie, Readings
from orchestrator.inventory.vendors import LinkCount, Sensor, Vendor
from orchestrator.registry import on_first_use


def slot_of(card: pci.Function) -> pci.Function | None:
    """A GPU sits behind a switch on its own card, and itself claims PCIe 1 x1."""
    own = card.pcie()
    if own is None or (own.max_generation, own.max_width) != (1, 1):
        return card
    return card.bridges[1] if len(card.bridges) > 1 else None


class SlotSensor(Sensor):
    def __init__(self, device: Device, root: Path) -> None:
        super().__init__(device, root)
        self.slot = slot_of(pci.Function.at(root, device.pci)) if device.pci else None
        self._loaded_generation = 0

    def _read(self) -> Readings:
        link = (self.slot and self.slot.pcie()) or Pcie()
        return {"pcie_generation": link.generation, "pcie_width": link.width}

    def before(self) -> Readings:
        self._loaded_generation = 0
        return self._read()

    def under_load(self) -> None:
        generation = int(self._read()["pcie_generation"] or 0)
        self._loaded_generation = max(self._loaded_generation, generation)

    def after(self) -> Readings:
        return self._read() | {"pcie_generation_under_load": self._loaded_generation or None}


def _count_links(node: Node, gpu: Device) -> LinkCount:
    count = sum(gpu.id in peers.devices and peers.link.detail == "XeLink" for peers in node.links)
    # Level Zero shows no link to a GPU that it does not list, so the count then says nothing.
    cards = (device for device in node.devices if device.kind == gpu.kind and device.discrete)
    unlisted = any(card.state in ("not-ours", "broken") and not card.driver for card in cards)
    return LinkCount("xe-links-down", "Xe Link count", None if unlisted else count)


VENDOR = Vendor(
    name="intel",
    noun="Intel GPU",
    article="an",
    discover=on_first_use(f"{__name__}.discovery:discover"),
    sensor=SlotSensor,
    count_links=_count_links,
    software="level-zero",
    error_marker="ERROR_",
    opening_calls=("Open",),
    copier="orchestrator.role.check.intel:IntelCopier",
)
