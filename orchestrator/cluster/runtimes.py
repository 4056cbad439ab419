"""Tries a node's runtimes, since one that is installed may not work for this user."""

import logging
from typing import Any

from orchestrator import runtime
from orchestrator.cluster.client import MARGIN, AgentClient
from orchestrator.inventory.records import Engine, Node, Problem
from orchestrator.runtime import Runtime
from orchestrator.scenario.model import Isolation, Scenario

Trials = dict[Isolation, Problem | None]
"""For each isolation, what kept a role from starting."""

_SLOWEST_STEPS = 4
"""A trial asks for the version, and starts a holder and up to two roles."""

log = logging.getLogger(__name__)


def chosen(scenario: Scenario, node: Node) -> dict[Isolation, Runtime]:
    """The container runtime for each isolation that the scenario's tests get on this node."""
    asked = [each for test in scenario.tests for each in test.isolation or [None]] or [None]
    found = {}
    for isolation in dict.fromkeys(asked):
        each = runtime.choose(scenario.container, isolation, node)
        if each.name != "process" and not runtime.why_not(scenario.container, isolation, node):
            found[isolation or each.isolations[0]] = each
    return found


def _ask(agent: AgentClient, scenario: Scenario, step: str, **fields: Any) -> dict[str, Any]:
    devices = agent.node.devices if agent.node else ()
    files = list({file: 0 for each in devices if each.state == "ready" for file in each.files})
    timeout = _SLOWEST_STEPS * max(scenario.container.startup_timeout, 60) + MARGIN
    return agent.connection.ask("containers", timeout, step=step, files=files, **fields)


def try_runtimes(agent: AgentClient, scenario: Scenario) -> None:
    """Adds to the agent's node what it finds. It tries only those that a case would get."""
    settings, tried = scenario.container, set()
    while node := agent.node:
        names = (each.name for each in chosen(scenario, node).values() if each.version)
        if (name := next((name for name in names if name not in tried), None)) is None:
            return
        tried.add(name)
        # A site may allow only its own images, so the default one is tried only to choose by.
        rivals = runtime.candidates(settings.runtime, None, settings.image)
        with_role = not settings.image or sum(each.is_on(node) for each in rivals) > 1
        asked = {"runtime": name, "isolation": "pod", "limit": settings.startup_timeout}
        engine = Engine(**_ask(agent, scenario, "examine", with_role=with_role, **asked))
        log.info("%s: its %s is %s", node.name, name, engine)
        agent.node = node.model_copy(update={"runtimes": node.runtimes | {name: engine}})


def try_roles(agent: AgentClient, scenario: Scenario) -> Trials:
    """Starts a role under each isolation, with the scenario's image, mounts and variables."""
    settings = scenario.container.model_dump(mode="json", exclude={"runtime"})
    found: Trials = {}
    for isolation, each in chosen(scenario, agent.node).items() if agent.node else ():
        asked = {"runtime": each.name, "isolation": isolation, "settings": settings}
        failure = _ask(agent, scenario, "try-role", **asked)
        found[isolation] = Problem(**failure) if "code" in failure else None
    return found
