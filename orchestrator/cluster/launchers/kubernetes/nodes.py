"""Reads Kubernetes' nodes: their GPUs, their labels, and who cordoned them."""

from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import datetime
from itertools import groupby

from orchestrator.cluster.launchers.kubernetes.api import FIELD_MANAGER, Api, ApiError, Object
from orchestrator.errors import BadInput
from orchestrator.scenario.hosts import compress
from orchestrator.scenario.kubernetes import Pods, Toleration
from orchestrator.scenario.model import Kubernetes, NodeGroup, Scenario

REASON = "orchestrate/drain-reason"
SINCE = "orchestrate/drained-at"
CORDON_TAINT = "node.kubernetes.io/unschedulable"


def offered(node: Object, kind: str, resource: str) -> str | None:
    """`kind` is `capacity`, or `allocatable`, which leaves out the devices that are unhealthy."""
    amount: str | None = node.get("status", {}).get(kind, {}).get(resource)
    return amount


def gpu_resources_of(node: Object, settings: Pods) -> list[str]:
    """Also those of which none is left, as when the device plug-in has died."""
    return [name for name in settings.gpu_resources if offered(node, "capacity", name)]


def gpus_of(node: Object, settings: Pods) -> int:
    amounts = (offered(node, "capacity", name) or "" for name in settings.gpu_resources)
    return sum(int(amount) for amount in amounts if amount.isdigit())


def holds_gpus(pod: Object, settings: Pods) -> bool:
    containers = (*pod["spec"]["containers"], *pod["spec"].get("initContainers", ()))
    limits = (each.get("resources", {}).get("limits", {}) for each in containers)
    return any(each.get(name, "0") != "0" for each in limits for name in settings.gpu_resources)


def _tolerates(toleration: Toleration, taint: Object) -> bool:
    any_value = toleration.operator == "Exists" or not (toleration.operator or toleration.value)
    return (
        toleration.key in (None, taint["key"])
        and toleration.effect in (None, taint["effect"])
        and (any_value or toleration.value == taint.get("value", ""))
    )


def why_closed(node: Object, tolerations: Collection[Toleration]) -> str | None:
    """In a few words, why a pod would not be scheduled there however free the node is."""
    conditions = node.get("status", {}).get("conditions", ())
    if not any((each["type"], each["status"]) == ("Ready", "True") for each in conditions):
        return "down"
    if is_cordoned(node):
        return "cordoned"
    for taint in node["spec"].get("taints", ()):
        binding = taint["effect"] != "PreferNoSchedule"
        if binding and not any(_tolerates(each, taint) for each in tolerations):
            return f"tainted with {taint['key']}"
    return None


def is_cordoned(node: Object) -> bool:
    return bool(node["spec"].get("unschedulable"))


def our_cordon(node: Object) -> tuple[str, datetime | None] | None:
    """Its reason and time, if the node is cordoned and `drain` did it.

    The annotations do not show that: they stay when someone uncordons the node, and cordons it
    again. But the API server knows who set the field last.
    """
    managed = node["metadata"].get("managedFields") or ()
    setters = {
        entry["manager"]
        for entry in managed
        if "f:unschedulable" in entry.get("fieldsV1", {}).get("f:spec", {})
    }
    notes = node["metadata"].get("annotations", {})
    if not is_cordoned(node) or setters != {FIELD_MANAGER} or REASON not in notes:
        return None
    try:
        since = datetime.fromisoformat(notes.get(SINCE, ""))
    except ValueError:
        return notes[REASON], None
    return notes[REASON], since if since.tzinfo else None


def _mentioned_labels(scenario: Scenario) -> Iterator[str]:
    yield from scenario.switch_labels
    if scenario.topology and scenario.topology.label:
        yield scenario.topology.label
    for test in scenario.tests:
        yield from test.nodes if isinstance(test.nodes, dict) else ()


def _labelled_with_gpus(node: Object) -> bool:
    """By NVIDIA's operator or its feature discovery, which need no device plug-in."""
    labels = node["metadata"].get("labels", {})
    return labels.get("nvidia.com/gpu.present") == "true" or "nvidia.com/gpu.product" in labels


def _chosen(api: Api, settings: Pods, say: Callable[[str], None]) -> dict[str, Object]:
    try:
        nodes = api.nodes(settings.selector)
    except ApiError as error:
        if error.status == 400:
            raise BadInput(f"kubernetes.selector: {error.said}") from None
        raise
    if not settings.selector:
        bare = {name for name, node in nodes.items() if not gpu_resources_of(node, settings)}
        if unoffered := [n for n, node in nodes.items() if n in bare and _labelled_with_gpus(node)]:
            say(f"Left out, since no device plug-in offers their GPUs: {compress(unoffered)}")
        nodes = {name: node for name, node in nodes.items() if name not in bare}
    if not nodes:
        wanted = settings.selector or " or ".join(settings.gpu_resources)
        raise BadInput(
            f"no Kubernetes node has {wanted}. Name the nodes, or set kubernetes.selector."
        )
    if any(each.key in (None, CORDON_TAINT) for each in settings.tolerations):
        return nodes
    others = [name for name, node in nodes.items() if is_cordoned(node) and not our_cordon(node)]
    if len(others) == len(nodes):
        return nodes  # Each then has its error, and the run its report.
    if others:
        say(f"Left out, since someone else has cordoned them: {compress(others)}")
    return {name: node for name, node in nodes.items() if name not in others}


def with_nodes(
    scenario: Scenario, settings: Kubernetes, api: Api, say: Callable[[str], None]
) -> Scenario:
    """The scenario with its nodes named, and in groups that have their Kubernetes labels."""
    nodes: Mapping[str, Object]
    if "nodes" in scenario.model_fields_set:
        nodes, groups = api.nodes(), scenario.nodes
    else:
        nodes = _chosen(api, settings, say)
        groups = (NodeGroup.model_construct(hosts=tuple(nodes)),)
    wanted = dict.fromkeys((*settings.labels, *_mentioned_labels(scenario)))

    def labels_of(host: str) -> dict[str, str]:
        has = nodes[host.lower()]["metadata"].get("labels", {}) if host.lower() in nodes else {}
        return {key: has[key] for key in wanted if has.get(key)}

    labelled = tuple(
        NodeGroup.model_construct(
            hosts=tuple(hosts),
            labels=labels | group.labels,
            expect=group.expect if "expect" in group.model_fields_set else settings.expect,
        )
        for group in groups
        for labels, hosts in groupby(group.hosts, labels_of)
    )
    rest = settings.model_dump(exclude={"selector"}, exclude_unset=True)
    return scenario.model_copy(update={"nodes": labelled, "kubernetes": Kubernetes(**rest)})
