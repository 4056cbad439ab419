"""Runs a made-up night through the real planner, retests and analysis, and scores the answer.

Nothing in this folder reads a constant of the analysis, or knows how it decides.
"""

import random
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from types import SimpleNamespace

from orchestrator.analysis.examine import examine
from orchestrator.analysis.hardware import hardware_findings
from orchestrator.engine.executor import Work
from orchestrator.plan.build import build_plan
from orchestrator.results.records import Results, Run
from orchestrator.runner.retests import Retester
from tests.trials.clusters import Cluster
from tests.trials.collisions import Colliding
from tests.trials.faults import draw_faults, small_drop
from tests.trials.hardware import Hardware
from tests.trials.noise import Noise

NIGHTS = 8
"""So many seeds in a row are nights of one cluster."""
_IN_A_NODE = ("gpu", "nic", "pcie-switch", "node")
_RECORDER = SimpleNamespace(keep_logs=lambda updates: [update.result for update in updates])
_cluster = lru_cache(maxsize=1)(Cluster.draw)


def _rests_on(found, cases):
    """A finding of a load may only have taken them in."""
    return not found.summary.startswith("When all pairs") and not cases.isdisjoint(found.cases)


@dataclass
class Night:
    cluster: Cluster
    faults: tuple
    results: Results
    hardware: Hardware

    @property
    def drained(self):
        return {name for name, verdict in self.results.verdicts.items() if verdict.state == "drain"}

    @property
    def wrongly_drained(self):
        return self.drained - {Cluster.host(node) for fault in self.faults for node in fault.nodes}

    @property
    def alarms(self):
        return [found for found in self.results.findings if found.severity != "info"]

    @property
    def wrongly_named(self):
        """The suspects that are one part of one node, though nothing in that node is sick."""
        sick = {Cluster.host(node) for fault in self.faults for node in fault.nodes}
        single = (f.parts[0] for f in self.alarms if f.code.startswith("suspect-") and f.parts)
        return {p.name for p in single if p.kind in _IN_A_NODE and sick.isdisjoint(p.nodes)}

    def states(self, fault):
        """The verdicts on the nodes whose own hardware it is in."""
        return {self.results.verdicts[Cluster.host(node)].state for node in fault.nodes}

    def shows(self, fault):
        """A slow uplink changes nothing if no route takes it, or if the others have room."""
        return bool(self.hardware.spoilt[fault])

    def is_named(self, fault):
        """As its own part, or within a sick switch or node that it is part of."""
        claims = [found for found in self.alarms if found.code != "in-doubt"]
        if fault.domain:
            return any(p.name == f"nvlink:{fault.domain}" for found in claims for p in found.parts)
        if not fault.nodes:
            return any(self._names_switch(found, fault) for found in claims)
        return all(
            any(self._names_own(found, fault, node, rail) for found in claims)
            for node in fault.nodes
            for rail in fault.rails or [None]
        )

    def is_named_only_by_sends(self, fault):
        """It would be missed on a fabric that spreads RDMA sends over all routes too."""
        if self.cluster.routing != "adaptive" or fault.kind not in ("uplink", "spine"):
            return False
        sends = {case.id for case in self.results.cases if case.options.get("operation") == "send"}
        others = tuple(found for found in self.results.findings if not _rests_on(found, sends))
        without = replace(self, results=self.results.model_copy(update={"findings": others}))
        changed = self.hardware.spoilt[fault] - sends
        return bool(changed) and self.is_named(fault) and not without.is_named(fault)

    def is_within_a_named_switch(self, fault):
        """A wider reading than `is_named`: a finding that holds its cases names the PCIe switch or
        the leaf of a port, or the spine that an uplink leads to."""
        cluster, around = self.cluster, set()
        if fault.kind == "uplink":
            around = {f"switch:spine{fault.spine + 1}"}
        elif fault.kind == "port":
            [node], [rail] = fault.nodes, fault.rails
            pcie = f"{cluster.host(node)}/pcie:{cluster.pcie_switch(rail)}"
            around = {pcie, f"switch:{cluster.leaf(node, rail)}"}
        return any(
            around.intersection(part.name for part in found.parts)
            and self.hardware.spoilt[fault].intersection(found.cases)
            for found in self.alarms
            if found.code != "in-doubt"
        )

    def _names_switch(self, found, fault):
        """Routes are not known, so an uplink counts within its leaf, and a spine among its like.

        With no topology, a finding must hold its cases and say that their cause is shared. For a
        leaf it must also list half of the leaf's ports.
        """
        cluster, names = self.cluster, {part.name for part in found.parts}
        if not cluster.described:
            held = self.hardware.spoilt[fault].intersection(found.cases)
            if not held or found.drain:
                return False
            if fault.kind != "leaf":
                return found.code in ("shared-cause", "uplinks-short", "common-cause")
            ports = [f"{cluster.host(n)}/{cluster.port(r)}" for n, r in cluster.on_leaf(fault.leaf)]
            listed = [port for port in ports if names & {port, port.partition("/")[0]}]
            return found.code == "shared-cause" and 2 * len(listed) >= len(ports)
        if fault.kind == "spine":
            return f"switch:spine{fault.spine + 1}" in names
        own = {f"switch:{fault.leaf}"}
        if fault.kind == "uplink":
            own.add(f"switch:{fault.leaf}<->switch:spine{fault.spine + 1}")
        return bool(own & names)

    def _names_own(self, found, fault, node, rail):
        cluster, host = self.cluster, Cluster.host(node)
        names = {part.name for part in found.parts}
        if found.code != "shared-cause" and len({part.nodes for part in found.parts}) > 1:
            return False  # It cannot tell this node from another.
        whole = (other for other in self.faults if node in other.nodes and not other.rails)
        own = {host} if any(whole) else set()
        if fault.kind == "nvlink":
            a, b = (f"{host}/{each}" for each in fault.rails)
            own |= {f"{a}<->{b}", f"{b}<->{a}"}
            own |= {
                f"{host}/{g.rails[0]}" for g in self._gpus_on(node) if g.rails[0] in fault.rails
            }
        elif fault.kind == "gpu":
            own.add(f"{host}/{rail}")
        elif rail is not None:
            own.add(f"{host}/{cluster.port(rail)}")
            own |= {f"{host}/{rail}" for gpu in self._gpus_on(node) if gpu.rails == (rail,)}
            if any(f.kind == "pcie-switch" and node in f.nodes for f in self.faults):
                own.add(f"{host}/pcie:{cluster.pcie_switch(rail)}")
            leaf = cluster.leaf(node, rail)
            runs = (f for f in self.faults if f.kind == "run" and f.rails == (rail,))
            if any(node in f.nodes for f in runs) or any(f.leaf == leaf for f in self.faults):
                own.add(f"switch:{leaf}")
        return bool(own & names)

    def _gpus_on(self, node):
        return [fault for fault in self.faults if fault.kind == "gpu" and fault.nodes == (node,)]


def cluster_of(seed, size=None):
    return _cluster(seed // NIGHTS, size)


def run_night(seed, draw, size=None, history=None):
    """`draw` gives the faults. With a `history`, the night is judged by it and then added to it."""
    cluster = cluster_of(seed, size)
    return night_on(cluster, draw(random.Random(f"faults {seed}"), cluster), seed, history)


def night_on(cluster, faults, seed=0, history=None, scenario=None, hardware=Hardware):
    """A `scenario` of one's own may describe the cluster wrongly."""
    cluster_seed, scenario = seed // NIGHTS, scenario or cluster.scenario
    noise = Noise(cluster.noise, cluster_seed, seed)
    hardware = hardware(cluster, faults, noise, cluster_seed, seed)

    plan = build_plan(scenario, cluster.nodes, seed=seed)
    batches = [batch for round in plan.rounds for batch in round]
    done = [u.result for some in hardware.run(Work(batches, scenario.retries)) for u in some]
    cases = (*done, *plan.unplaced)
    started = datetime(2026, 1, 1, 1, tzinfo=UTC) + timedelta(days=seed)
    results = Results(
        run=Run(id=f"trial-{seed}", name="trial", version="0", started=started, seed=seed),
        nodes=cluster.nodes,
        cases=cases,
        findings=hardware_findings(scenario, cluster.nodes, cases),
        topology=plan.topology,
    )
    nodes = {node.name: node for node in cluster.nodes}
    how = _RECORDER, lambda: False, lambda _: None, plan.topology
    measure = Retester(hardware, scenario, nodes, batches, *how)
    results = examine(results, scenario, history and history.past(results), None, measure)
    if history:
        history.record(history.path.parent / results.run.id, results)
    return Night(cluster, faults, results, hardware)


def with_topology(cluster, **keys):
    """Its scenario, with other values in `topology`."""
    topology = cluster.scenario.topology.model_copy(update=keys)
    return cluster.scenario.model_copy(update={"topology": topology})


def faulty(seed, size=None):
    return run_night(seed, draw_faults, size)


def healthy(seed, size=None, history=None):
    return run_night(seed, lambda rng, cluster: (), size, history)


def with_collisions(seed, size=None, *, exclusive=False):
    """A healthy night on which the cases of a round share cables."""
    cluster = cluster_of(seed, size)
    scenario = with_topology(cluster, exclusive_uplinks=True) if exclusive else None
    return night_on(cluster, (), seed, scenario=scenario, hardware=Colliding)


def with_a_small_drop(seed, size=None):
    return run_night(seed, small_drop, size)
