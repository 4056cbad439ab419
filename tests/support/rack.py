"""Nodes of one NVLink domain on the test driver, with the real engine and roles and without Ray."""

import json
import shutil
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from orchestrator.cluster import workspace
from orchestrator.engine.device_worker import DeviceWorker
from orchestrator.engine.dispatcher import Dispatcher
from orchestrator.engine.executor import Work
from orchestrator.engine.local import LocalClient
from orchestrator.engine.node_executor import NodeExecutor
from orchestrator.engine.task import Contact
from orchestrator.inventory.records import Node
from orchestrator.inventory.survey import survey
from orchestrator.plan.build import build_plan
from orchestrator.scenario.load import parse_scenario
from orchestrator.scenario.model import Container
from tests.support.apart import apart
from tests.support.fake_cuda import fake_cuda

IN_THE_RACK = {"fabric_cluster": 1, "fabric_clique": 2}


def tray(folder, name, devices=1, **machine):
    """It has channel 0 and a daemon. The trays of one folder are a rack."""
    fake = fake_cuda(folder, devices, name=name, every_gpu=IN_THE_RACK, **machine)
    fake.set_imex()
    return fake


def _survey(name, root):
    return survey(name, root).model_dump_json()


def discovered(name, fake):
    """It sees no processes, as in a pod, so only the driver can tell that a daemon is missing."""
    return Node.model_validate_json(apart(fake.environ(), _survey, name, fake.folder))


@dataclass
class Rack:
    dispatcher: Dispatcher
    nodes: list[Node]

    def run(self, **test):
        """Takes the keys of a `cuda-fabric` test. A failure is not tried again."""
        test = {"workload": "cuda-fabric", "sizes": 4103, "isolation": "none"} | test
        plan = build_plan(parse_scenario(json.dumps({"name": "r", "tests": [test]})), self.nodes)
        work = Work([batch for round in plan.rounds for batch in round], retries=None)
        updates = self.dispatcher.run(work, lambda: False)
        return [*plan.unplaced, *(update.result for some in updates for update in some)]


@contextmanager
def rack(trays, env=lambda fake: {}, **of_nodes):
    """Takes the machines by name, more variables for their roles, and more fields of each node."""
    nodes = [discovered(name, fake).model_copy(update=of_nodes) for name, fake in trays.items()]
    workers, clients = {}, {}

    def relay(task, rank, data):
        workers[task.remote[rank], task.brief.devices[rank]].deliver(
            task.key, rank, task.rank, data
        )

    def caller(name):
        return lambda device, _, request: workers[name, device].call(*request)

    with ExitStack() as stack:
        for node in nodes:
            settings = Container(
                runtime="process", env=trays[node.name].env | env(trays[node.name])
            )
            folder = str(workspace.create(workspace.new_name()))
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            for device in node.devices:
                worker = DeviceWorker(node, device.id, settings, folder, relay)
                workers[node.name, device.id] = stack.enter_context(closing(worker))
            client = clients[node.name] = LocalClient(NodeExecutor(settings, caller(node.name)))
            client.contact = Contact("127.0.0.1", node.name)
        settings = Container(runtime="process")
        yield Rack(stack.enter_context(closing(Dispatcher(clients, settings))), nodes)
