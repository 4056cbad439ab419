"""Makes cases take turns on each leaf's uplinks, so that no two of them share a cable."""

from dataclasses import replace

from orchestrator.plan.records import Batch
from orchestrator.results.topology import Leaves, Topology
from orchestrator.scenario.model import Scenario


class ExclusiveUplinks:
    """It changes nothing unless the scenario has `exclusive_uplinks`."""

    def __init__(self, scenario: Scenario, topology: Topology | None) -> None:
        self._asked = bool(scenario.topology and scenario.topology.exclusive_uplinks)
        self._leaves = Leaves(topology if self._asked else None)

    def held_by(self, batch: Batch) -> Batch:
        """A pair holds one direction at each of its leaves. A group holds both, at all of its."""
        if not self._asked or batch.cases[0].test.pairs == "bisection":
            return batch
        names: dict[str, None] = {}
        for case in (case for case in batch.cases if case.link.kind == "network"):
            leaves = [self._leaves.of(end.node, end.nic) for end in case.ends]
            if len(set(leaves)) > 1:
                ways = [("up", "down")] * len(leaves) if case.ranks else [("up",), ("down",)]
                held = ((at, way) for at, some in zip(leaves, ways, strict=True) for way in some)
                names.update(dict.fromkeys(f"switch:{at}/{way}" for at, way in held if at))
        return replace(batch, resources=tuple(dict.fromkeys((*batch.resources, *names))))
