"""Nodes and pods as the API server gives them, with the fields that the product reads."""

import json

from orchestrator.scenario.load import parse_scenario


def scenario(**keys):
    return parse_scenario(json.dumps({"name": "n", "tests": "cuda-ipc"} | keys))


def node(name="gpu1", gpus=8, healthy=None, labels=None, cordoned_by=None, notes=None, **spec):
    def has(count):
        return {"cpu": "64", "rdma/ib": "4"} | (
            {} if gpus is None else {"nvidia.com/gpu": str(count)}
        )

    managed = [{"manager": "kubelet", "fieldsV1": {"f:status": {}}}]
    if cordoned_by:
        spec["unschedulable"] = True
        managed.append({"manager": cordoned_by, "fieldsV1": {"f:spec": {"f:unschedulable": {}}}})
    about = {"name": name, "labels": labels or {}, "annotations": notes or {}}
    status = {"capacity": has(gpus), "allocatable": has(gpus if healthy is None else healthy)}
    status["conditions"] = [{"type": "Ready", "status": "True"}]
    status["nodeInfo"] = {"architecture": "amd64"}
    return {"metadata": about | {"managedFields": managed}, "spec": spec, "status": status}


def pod(state=None, conditions=(), **status):
    containers = [{"name": "orchestrate", "state": state}] if state else []
    status |= {"conditions": conditions, "containerStatuses": containers}
    return {"metadata": {"name": "p", "uid": "1"}, "status": status}


def unschedulable(message):
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    return pod(conditions=[condition | {"message": message}])


CONTROLLER = {
    "metadata": {"name": "job-abcde", "uid": "7", "labels": {"job-name": "job"}},
    "spec": {
        "imagePullSecrets": [{"name": "site"}],
        "containers": [
            {"name": "sidecar"},
            {"name": "orchestrate", "image": "o:1", "imagePullPolicy": "Always", "env": []},
        ],
    },
}
