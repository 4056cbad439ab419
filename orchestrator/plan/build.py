"""Builds a plan from a scenario and its nodes' inventory. Nothing here touches a node."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from orchestrator.collector import collector_paused
from orchestrator.errors import BadInput
from orchestrator.inventory.records import CPU, Node
from orchestrator.plan import blockers, ids
from orchestrator.plan.blockers import Blocker
from orchestrator.plan.case_result import fields_of
from orchestrator.plan.endpoints import Endpoint, Placer
from orchestrator.plan.groups import Groups, groups_of
from orchestrator.plan.nodes import RunNodes
from orchestrator.plan.paths import Blocked, Path, PathBuilder, batches, variants
from orchestrator.plan.records import Batch, Plan
from orchestrator.plan.rounds import into_rounds
from orchestrator.plan.uplinks import ExclusiveUplinks
from orchestrator.results.records import CaseResult, End
from orchestrator.role.workload import MOST_COLLECTIVE_RANKS, Needs
from orchestrator.runtime.nccl import brought_by
from orchestrator.scenario import limits
from orchestrator.scenario.fields import split_end
from orchestrator.scenario.hosts import compress
from orchestrator.scenario.model import Isolation, Scenario, Test
from orchestrator.scenario.spelling import shown

NO_NODE = "none"
"""Where a case stands whose test picks nodes by label, and found none."""
_BOTH_WAYS = ("same-node", "cross-node", "nvlink-domain", "bisection")


def _cases_in(test: Test, by_isolation: Iterable[Groups], ports: int = 1) -> int:
    each = ports * len(test.checks) * len(test.sizes) * test.repeat
    if test.bidirectional and test.pairs not in _BOTH_WAYS:
        each *= 2
    return sum(groups.number * each + len(groups.unpaired) for groups in by_isolation)


def _brought(scenario: Scenario) -> tuple[str, ...]:
    return brought_by(scenario.container.image, scenario.container.env)


def _counted(run_nodes: RunNodes) -> Iterator[tuple[Placer, dict[Isolation | None, Groups]]]:
    """Each test with its groups, whose cases are held to the limit and not yet made."""
    cases = 0
    for test in run_nodes.scenario.tests:
        placer = Placer(test, _brought(run_nodes.scenario))
        groups = groups_of(run_nodes, placer)
        cases += _cases_in(test, groups.values(), run_nodes.ports_for_each_gpu(placer))
        if cases > limits.CASES:
            fewer = ", or pairs: ring or {sample: N}" if placer.ranks == 2 else ""
            raise BadInput(
                f"test {shown(test.name)} brings the plan to {cases:,} cases, and the limit is "
                f"{limits.CASES:,}. Use fewer sizes or repeats{fewer}."
            )
        yield placer, groups


def _pathless(placer: Placer, end: End, label: str | None, blocker: Blocker) -> CaseResult:
    return CaseResult(
        id=ids.unpaired_id(placer.test.name, label),
        check=placer.test.checks[0],
        producer=end,
        consumer=end,
        ranks=() if placer.ranks == 2 else (end,),
        collective=placer.collective,
        **blocker._asdict(),
        **fields_of(placer.test),
    )


def _unpaired(placer: Placer, by_isolation: Iterable[Groups]) -> Iterator[CaseResult]:
    found = [(at, at.blocker) for groups in by_isolation for at in groups.unpaired if at.blocker]
    worst = {pair[0].label: pair for pair in sorted(found, key=lambda pair: pair[1].severity)}
    return (_pathless(placer, at.end, at.label, blocker) for at, blocker in worst.values())


def _without_nodes(placer: Placer) -> CaseResult:
    test = placer.test
    hosts = test.nodes if isinstance(test.nodes, tuple) else ()
    if isinstance(test.pairs, tuple):
        ends = (end for pair in test.pairs for end in (pair.producer, pair.consumer))
        hosts = tuple(split_end(end)[0] for end in ends)
    reason = "this run has no node"
    if hosts:
        reason = f"the test is for {shown(compress(hosts))}, and this run leaves out what it needs"
    elif isinstance(test.nodes, dict):
        reason += " with " + ", ".join(f"{key}={value}" for key, value in test.nodes.items())
    end = End(node=hosts[0] if hosts else NO_NODE)
    return _pathless(placer, end, None, blockers.absence(test, "no-node", reason))


@collector_paused()
def build_plan(
    scenario: Scenario,
    nodes: Iterable[Node],
    left_out: Collection[str] = (),
    seed: int | None = None,
) -> Plan:
    """Plans for these nodes alone, and drops the listed pairs of the scenario's other nodes.

    A scenario with no `nodes` cannot tell a host that was left out from one that is misspelt.
    There, a host that a test names is an error unless it is among `nodes` or `left_out`.
    `seed` chooses the partners of `fabric` and `bisection`, in place of the scenario's.
    """
    run_nodes = RunNodes(scenario, nodes, left_out, (scenario.seed or 0) if seed is None else seed)
    placed: list[Batch] = []
    unplaced: list[CaseResult] = []
    for placer, by_isolation in list(_counted(run_nodes)):
        test = placer.test
        if not _cases_in(test, by_isolation.values()):
            unplaced.append(_without_nodes(placer))
        unplaced += _unpaired(placer, by_isolation.values())
        for asked, groups in by_isolation.items():
            paths = list(PathBuilder(run_nodes, placer, asked).paths(groups.groups))
            placed += batches(test, [path for path in paths if isinstance(path, Path)])
            for blocked in (path for path in paths if isinstance(path, Blocked)):
                unplaced += (blocked.result(test, *variant) for variant in variants(test))
    uplinks = ExclusiveUplinks(scenario, run_nodes.topology)
    return Plan(into_rounds(map(uplinks.held_by, placed)), tuple(unplaced), run_nodes.topology)


def _endpoint_at(placer: Placer, node: Node, needs: Needs, end: End) -> Endpoint | None:
    gpu = end.index if end.device is None else end.device
    if (end.device == CPU) != (needs.device == "cpu") and end.device is not None:
        return None
    return placer.named(node, needs, None if needs.device == "cpu" else gpu)


def place(
    scenario: Scenario,
    nodes_by_name: Mapping[str, Node],
    test: Test,
    check: str,
    producer: End,
    consumer: End,
    size: int,
    isolation: Isolation,
    repeat: int = 1,
) -> Batch | None:
    """One case by itself between these ends, or None if it cannot run there or is no pair.

    It has the id that the plan gives that place, unless an end names another port than the plan's.
    """
    if test.bidirectional or test.concurrent:
        test = test.model_copy(update={"bidirectional": False, "concurrent": False})
    if test.pairs == "bisection":
        test = test.model_copy(update={"pairs": "fabric"})
    placer = Placer(test, _brought(scenario))
    nodes = [nodes_by_name[end.node] for end in (producer, consumer) if end.node in nodes_by_name]
    apart = placer.workload.same_node and producer.node != consumer.node
    if len(nodes) < 2 or apart or placer.ranks != 2:
        return None
    first = _endpoint_at(placer, nodes[0], placer.producer, producer)
    second = _endpoint_at(placer, nodes[1], placer.consumer, consumer)
    if not (first and second):
        return None
    path = PathBuilder(RunNodes(scenario, nodes), placer, isolation).path(
        placer.on_port(first, placer.producer, producer.nic),
        placer.on_port(placer.on_other_port(first, [second])[0], placer.consumer, consumer.nic),
    )
    if isinstance(path, Blocked):
        return None
    return Batch((path.case(test, check, size, repeat),), path.resources)


def place_group(
    scenario: Scenario,
    nodes_by_name: Mapping[str, Node],
    test: Test,
    check: str,
    ends: Sequence[End],
    size: int,
    isolation: Isolation,
    repeat: int = 1,
) -> Batch | None:
    """One case by itself on these ends, or None if it cannot run on them all.

    A collective has the test's `ranks_per_gpu` on each device, however often that is listed, and
    the ranks of a node are kept together. Any other workload needs an end for each of its ranks.
    """
    if test.bidirectional or test.concurrent:
        test = test.model_copy(update={"bidirectional": False, "concurrent": False})
    placer = Placer(test, _brought(scenario))
    order = {name: at for at, name in enumerate(dict.fromkeys(end.node for end in ends))}
    if not order.keys() <= nodes_by_name.keys() or (placer.workload.same_node and len(order) > 1):
        return None
    if placer.collective:
        devices = sorted(dict.fromkeys(ends), key=lambda end: order[end.node])
        ends = [end for end in devices for _ in range(test.ranks_per_gpu)]
    if not (
        2 <= len(ends) <= MOST_COLLECTIVE_RANKS if placer.collective else len(ends) == placer.ranks
    ):
        return None
    endpoints = []
    for rank, end in enumerate(ends):
        needs = placer.consumer if rank else placer.producer
        if not (endpoint := _endpoint_at(placer, nodes_by_name[end.node], needs, end)):
            return None
        endpoints.append(placer.on_port(endpoint, needs, end.nic))
    run_nodes = RunNodes(scenario, (nodes_by_name[name] for name in order))
    path = PathBuilder(run_nodes, placer, isolation).path(*endpoints)
    if isinstance(path, Blocked):
        return None
    return Batch((path.case(test, check, size, repeat),), path.resources)
