"""Decides which nodes a run's verdicts drain, and which they resume."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.cluster.scontrol import SchedulerNode
from orchestrator.errors import BadInput, OrchestrateError
from orchestrator.report.wording import clip, one_line
from orchestrator.results.folder import load_stored
from orchestrator.results.node_verdicts import scheduler_names, verdicts_of
from orchestrator.results.records import NodeState, Results
from orchestrator.runner.run_folder import REQUEST, Request
from orchestrator.scenario.hosts import LOCALHOST

OURS = "orchestrate ("
"""How the reason of each node that this command drains begins. Nothing else records that it did."""
LONGEST_REASON = 300


@dataclass
class Changes:
    """By the names that the scheduler knows."""

    drain: dict[str, str] = field(default_factory=dict)
    """With each node's reason."""
    resume: list[str] = field(default_factory=list)
    left: dict[str, str] = field(default_factory=dict)
    """The nodes that stay as they are though their verdict says otherwise, and why."""
    unknown: list[str] = field(default_factory=list)
    """The nodes to drain that the scheduler does not have."""


def _prefix(results: Results) -> str:
    return f"{OURS}{one_line(results.run.name)}): "


def _in_state(results: Results, state: NodeState) -> dict[str, str]:
    return {name: v.reason for name, v in verdicts_of(results).items() if v.state == state}


def _names_in(nodes: Mapping[str, SchedulerNode], results: Results) -> dict[str, str]:
    """A scenario may give a node in another letter case, or by an address that Slurm has."""
    known = defaultdict(set)
    for name, node in nodes.items():
        for other in (name.lower(), *node.addresses):
            known[other].add(name)
    names = scheduler_names(results)
    for ours, name in names.items():
        found = known[name.lower()] | (set() if ours == LOCALHOST else known[ours.lower()])
        if name not in nodes and len(found) == 1:
            names[ours] = found.pop()
    return names


def to_drain(results: Results, names: Mapping[str, str] | None = None) -> dict[str, str]:
    names, sick = names or scheduler_names(results), _in_state(results, "drain")
    if unnamed := next((name for name in sick if name not in names), None):
        raise BadInput(
            f"that run knows its sick node only as {unnamed}. Drain it by hand: {sick[unnamed]}"
        )
    return {
        names[name]: _prefix(results) + clip(one_line(reason), LONGEST_REASON)
        for name, reason in sick.items()
    }


def partly_tested(results: Results, folder: Path) -> set[str]:
    """The nodes that had less than the whole scenario, so that what failed may not have run."""
    if results.run.partly_tested is not None:
        return set(results.run.partly_tested)
    nodes = {node.name for node in results.nodes}
    if results.run.ending != "complete":
        return nodes
    if not results.run.narrowed:
        return set()
    if not (folder / REQUEST).exists():
        return nodes
    asked = load_stored(folder / REQUEST, Request, "a run's request").selection
    if asked.tests or asked.cases:
        return nodes
    alone = (case for case in results.cases if case.code in ("no-peer", "no-node"))
    return {node for case in alone for node in case.nodes}


def _why_not_resume(results: Results, node: SchedulerNode, *, partly: bool) -> str | None:
    if not node.reason.startswith(_prefix(results)):
        return f"another scenario drained it, and must pass: {node.reason}"
    if node.since is None or node.since >= results.run.started:
        return "it was drained after this run began"
    return "this run gave it only a part of the scenario" if partly else None


def _hold_to_limit(
    changes: Changes, nodes: Mapping[str, SchedulerNode], tested: Collection[str], share: float
) -> None:
    fleet = {name for name, node in nodes.items() if node.has_gpus or name in tested}
    before = {name for name, node in nodes.items() if node.reason.startswith(OURS)}
    after = before.difference(changes.resume).union(changes.drain)
    most = max(int(share * len(fleet) + 1e-9), share > 0)
    if after - before and len(after) > most:
        raise OrchestrateError(
            f"Nothing was changed: {len(after)} of the fleet's {len(fleet)} nodes would be "
            f"drained, with those drained earlier, and the limit is {most}. So many often have "
            "one cause: read the report, and raise --max-share if they are all sick."
        )


def _add_changes(
    changes: Changes, results: Results, nodes: Mapping[str, SchedulerNode], partly: Collection[str]
) -> None:
    if results.run.injected:
        raise BadInput("that run had faults injected, so it says nothing about its nodes")
    names = _names_in(nodes, results)
    for name, reason in to_drain(results, names).items():
        if name not in nodes:
            changes.unknown.append(name)
        elif nodes[name].out_of_service and not nodes[name].reason.startswith(_prefix(results)):
            # With our reason on it, a later pass would undo what someone else has done.
            changes.left[name] = f"it is out of service already: {nodes[name].reason}"
        else:
            changes.drain[name] = reason
    for ours in _in_state(results, "healthy"):
        node = nodes.get(name := names.get(ours, ""))
        if node and node.out_of_service and node.reason.startswith(OURS):
            if why := _why_not_resume(results, node, partly=ours in partly):
                changes.left[name] = why
            elif name not in changes.drain:
                changes.resume.append(name)


def changes_for(
    runs: Mapping[Path, Results], nodes: Mapping[str, SchedulerNode], share: float
) -> Changes:
    """`runs` are by their folders, and have no node in common, as a sweep's jobs have none.

    `nodes` are the scheduler's, and `share` is the most of them that may be drained by us.
    """
    changes, tested = Changes(), set[str]()
    for folder, results in runs.items():
        _add_changes(changes, results, nodes, partly_tested(results, folder))
        tested.update(_names_in(nodes, results).values())
    _hold_to_limit(changes, nodes, tested, share)
    return changes
