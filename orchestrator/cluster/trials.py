"""Discovers the nodes, and starts a role on each as a run would, for `orchestrate doctor`."""

from collections.abc import Sequence

from orchestrator.cluster.agents import Say, agents_on
from orchestrator.cluster.launchers import launcher_for
from orchestrator.cluster.runtimes import Trials, try_roles
from orchestrator.inventory.records import Node
from orchestrator.scenario.model import Scenario


def try_nodes(
    scenario: Scenario, hosts: Sequence[str], *, ray_address: str | None = None, say: Say
) -> tuple[tuple[Node, ...], dict[str, Trials]]:
    with agents_on(launcher_for(scenario, ray_address), hosts, say) as agents:

        def tried(host: str) -> Trials:
            return try_roles(agents.prepare(host, ray=False), scenario)

        trials = agents.finish(agents.begin(agents.hosts, tried))
        return agents.nodes(), trials
