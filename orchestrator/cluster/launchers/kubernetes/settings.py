"""The `kubernetes` keys that hold for a run: the scenario's, and else the chart's."""

import json

from orchestrator.errors import BadInput
from orchestrator.scenario.hosts import LOCALHOST
from orchestrator.scenario.load import parse_scenario
from orchestrator.scenario.model import Kubernetes, Scenario

CHART_VARIABLE = "ORCHESTRATE_KUBERNETES"
"""In the controller's pod: the chart's value `kubernetes`, as JSON."""


def chart_settings(text: str | None) -> Kubernetes:
    """Read as a scenario's are, for the same spellings and the same messages."""
    keys = {"name": "chart", "tests": "tcp", "kubernetes": json.loads(text or "{}")}
    return parse_scenario(json.dumps(keys), "the chart's values").kubernetes


def settings_of(scenario: Scenario, of_chart: str | None) -> Kubernetes:
    """Raises `BadInput` for a scenario that cannot run in pods."""
    named = "nodes" in scenario.model_fields_set
    if named and scenario.kubernetes.selector:
        raise BadInput("choose the nodes by `nodes` or by `kubernetes.selector`, and not by both")
    if named and LOCALHOST in scenario.hosts:
        raise BadInput("in Kubernetes there is no localhost. Name the nodes, or leave `nodes` out.")
    container = scenario.container
    if container.image or container.mounts or container.runtime not in ("auto", "process"):
        raise BadInput(
            "in Kubernetes the roles are processes in their node's pod, so `container` can have no "
            "image, mounts or runtime. The pods' image is `kubernetes.image`."
        )
    for test in scenario.tests:
        if others := [each for each in test.isolation if each != "none"]:
            raise BadInput(
                f"the test {test.name} asks for the isolation {others[0]}, but in Kubernetes a "
                "node's roles share one container. Leave `isolation` out."
            )
    chart, own = chart_settings(of_chart), scenario.kubernetes
    return chart.model_copy(update={key: getattr(own, key) for key in own.model_fields_set})
