"""Names the pods of a Ray cluster in Kubernetes after their nodes."""

from collections import Counter
from collections.abc import Iterable, Mapping

from orchestrator.cluster.launchers.kubernetes.api import Object


def node_names(addresses: Mapping[str, str], pods: Iterable[Object]) -> dict[str, str]:
    """From the addresses of Ray's nodes, by any key, to their names by the same key.

    Pods that share a node are each `NODE_POD`, since none of them can speak for the whole node.
    """
    live = (pod for pod in pods if pod["status"].get("phase") == "Running")
    at = {each["ip"]: pod for pod in live for each in pod["status"].get("podIPs", ())}
    found = {key: at[address] for key, address in addresses.items() if address in at}
    sharing = Counter(pod["spec"]["nodeName"] for pod in found.values())

    def name(pod: Object) -> str:
        node = pod["spec"]["nodeName"]
        return f"{node}_{pod['metadata']['name']}" if sharing[node] > 1 else str(node)

    return {key: name(pod) for key, pod in found.items()}
