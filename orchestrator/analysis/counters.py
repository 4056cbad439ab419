"""The error counters of GPUs and ports as they were listed, against those of the last run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, NamedTuple

from orchestrator.analysis import wording
from orchestrator.analysis.changes.devices import Unit, is_another, part_of, swaps
from orchestrator.analysis.link_faults import shared_cause
from orchestrator.inventory.records import Nic, Node
from orchestrator.results.records import Finding, Results

if TYPE_CHECKING:  # It loads NumPy, which would be a fifth of the time of `check --passive`.
    from orchestrator.results.past import Past, Seen


class _Rule(NamedTuple):
    what: str
    limit: int
    """A rise of this much warns."""
    daily: bool = True
    """Sound hardware counts a few, so the limit is for each day."""
    ceiling: int | None = None
    """InfiniBand's counters are of 8 or 16 bits, and stop at their highest value."""


_LINK_DOWNS = "nic_link_downs"
_FLAPS = 3
_RULES = {
    _LINK_DOWNS: _Rule("losses of its link", 1, daily=False, ceiling=0xFF),
    "nic_link_recoveries": _Rule("recoveries of its link", 3, ceiling=0xFF),
    "nic_symbol_errors": _Rule("symbol errors", 100, ceiling=0xFFFF),
    "nic_receive_errors": _Rule("receive errors", 100, ceiling=0xFFFF),
    "ecc_uncorrected_ever": _Rule("uncorrectable ECC errors", 1, daily=False),
    "rows_uncorrected": _Rule("rows remapped after uncorrectable errors", 1, daily=False),
    "ecc_corrected": _Rule("corrected ECC errors", 10_000),
    "pcie_replays": _Rule("PCIe replays", 10_000),
    "nvlink_errors": _Rule("NVLink errors", 1000),
    "nvlink_replays": _Rule("NVLink replays", 100),
    "nvlink_recoveries": _Rule("NVLink recoveries", 1, daily=False),
    "nvlink_symbol_errors": _Rule("NVLink symbol errors", 1, daily=False),
    "c2c_errors": _Rule("C2C errors", 100),
    "c2c_replays": _Rule("C2C replays", 1000),
}


def _is_ours(unit: Unit) -> bool:
    return unit.usable if isinstance(unit, Nic) else unit.state != "broken"


def _serves_gpu(node: Node, unit: Unit) -> bool:
    return isinstance(unit, Nic) and (not node.compute_ports or unit.name in node.compute_ports)


def at_ceilings(nodes: Iterable[Node]) -> Iterator[Finding]:
    ports = ((node, nic) for node in nodes for nic in node.nics if nic.active and nic.usable)
    for node, nic in ports:
        full = [
            f"{rule.what} ({rule.ceiling:,})"
            for name, rule in _RULES.items()
            if rule.ceiling and nic.counters.get(name) == rule.ceiling
        ]
        if full:
            part = part_of(node, nic)
            summary = f"{part.name} has counted all that it can of {' and '.join(full)}."
            yield wording.finding("counter-at-ceiling", "warn", "hardware", summary, parts=(part,))


class _Risen(NamedTuple):
    node: Node
    unit: Unit
    last: Seen
    rises: dict[str, int]
    days: int
    restarts: int
    """The losses of a link that all the node's ports share. Each restart may count as one."""

    @property
    def rail(self) -> str | None:
        """The same on like nodes, for a port that has lost its link."""
        if isinstance(self.unit, Nic) and _LINK_DOWNS in self.rises:
            return self.unit.position or self.unit.name
        return None


def _rises(old: Unit, new: Unit, days: int) -> dict[str, int]:
    """A counter that has fallen was cleared meanwhile, and a boot may count a link's training."""
    rises = {}
    for name, rule in _RULES.items():
        before, now = old.counters.get(name), new.counters.get(name)
        if isinstance(before, int) and isinstance(now, int):
            rise = now - before if now >= before else now * (now >= _FLAPS)
            if rise >= rule.limit * (days if rule.daily else 1):
                rises[name] = rise
    return rises


def _risen(results: Results, past: Past) -> Iterator[_Risen]:
    for node in results.nodes:
        if last := past.last_read.get(node.name):
            days = max(1, round((results.run.started - last.when) / timedelta(days=1)))
            units = [
                (new, _rises(old, new, days))
                for old, new in swaps(last.node, node)
                if old and new and _is_ours(new) and not is_another(old, new)
            ]
            losses = [rises.get(_LINK_DOWNS, 0) for unit, rises in units if _serves_gpu(node, unit)]
            restarts = min(losses) if losses[1:] else 0
            yield from (_Risen(node, unit, last, its, days, restarts) for unit, its in units if its)


def _finding(risen: _Risen, doubt: str | None) -> Finding:
    node, unit, last, rises, days, restarts = risen
    part, evidence = part_of(node, unit), [f"That run began at {last.when:%Y-%m-%d %H:%M} UTC."]
    counted = ", ".join(f"{_RULES[name].what}: {rise:,}" for name, rise in rises.items())
    flaps = rises.get(_LINK_DOWNS, 0) >= _FLAPS * days
    if not _serves_gpu(node, unit):
        doubt = "It serves no GPU."
    elif rises.get(_LINK_DOWNS, 0) - restarts < _FLAPS * days:
        doubt = f"All the node's compute ports lost theirs {restarts} times, as when it restarts."
    summary = f"{part.name} has had errors since the last run ({counted})."
    if flaps:
        summary = f"{part.name} has lost its link {rises[_LINK_DOWNS]} times since the last run."
        evidence += [f"It counted {counted}."] * (len(rises) > 1)
    drains = flaps and not doubt
    return wording.finding(
        "link-flapping" if flaps else "counter-rose",
        "fail" if drains else "warn",
        "hardware",
        summary,
        parts=(part,),
        evidence=(*evidence, doubt) if doubt and flaps else tuple(evidence),
        drain=part.nodes * drains,
    )


def risen_counters(results: Results, past: Past | None) -> Iterator[Finding]:
    """A switch that restarts takes a whole rail's links down, which is the fault of no node."""
    risen = list(_risen(results, past)) if past else []
    on_rail = Counter(each.rail for each in risen)
    for each in risen:
        doubt = shared_cause(on_rail[each.rail], len(results.nodes)) if each.rail else None
        if not (doubt and each.rises.keys() == {_LINK_DOWNS} and each.rises[_LINK_DOWNS] < _FLAPS):
            yield _finding(each, doubt)
