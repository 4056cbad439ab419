"""A real Kubernetes cluster of two nodes with test GPUs, from tests/test-kubernetes."""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import yaml

from tests.support import images
from tests.support.command import COMMAND, Finished, write_scenario
from tests.support.fake_cuda import fake_cuda
from tests.support.tools import ROOT, require, require_docker, require_programs

SCRIPT = ROOT / "tests/test-kubernetes"
CHART = ROOT / "charts/orchestrate"
NODES = ("node1", "node2")
NAMESPACE = "checks"
GPUS = 2
PAUSE = "orchestrate-test-pause:1"


def install_tools():
    """Returns the folder with kubectl and helm."""
    tools = Path.home() / ".cache/orchestrate-tests/kubernetes"
    if not (tools / "pause.tar").exists():
        require_programs("micromamba", "busybox")
        require_docker()
        subprocess.run([SCRIPT, "install"], check=True)
    return tools / "bin"


class Kubernetes:
    def __init__(self, folder):
        self.folder, self.volume = folder, folder / "volume"
        self._env = os.environ | {"CLUSTER": str(folder / folder.name)}
        self.gpus = {}

    def script(self, *arguments, check=True, **how):
        command = [SCRIPT, *map(str, arguments)]
        done = subprocess.run(command, env=self._env, capture_output=True, text=True, **how)
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    def kubectl(self, *arguments, **how):
        return self.script("in", "kubectl", f"--namespace={NAMESPACE}", *arguments, **how).stdout

    def get(self, *what):
        found = json.loads(self.kubectl("get", *what, "--output=json", "--show-managed-fields"))
        return found.get("items", found)

    def create(self, *objects):
        listed = {"apiVersion": "v1", "kind": "List", "items": objects}
        self.kubectl("create", "--validate=false", "-f-", input=json.dumps(listed))

    def helm(self, *arguments, **values):
        command = "in", "helm", *arguments, f"--namespace={NAMESPACE}", "--values=-"
        self.script(*command, input=json.dumps(values))

    def node_pods(self):
        pods = self.get("pods", "--selector=app.kubernetes.io/component=node")
        return {pod["metadata"]["annotations"]["orchestrate/node"]: pod for pod in pods}

    def left(self):
        return self.kubectl("get", "pods,jobs", "--output=name").split()

    def processes(self, word):
        """Those in the cluster with the word among their arguments."""
        first = psutil.Process(int(Path(self._env["CLUSTER"], "pid").read_text()))
        found = []
        for process in first.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                found += [process] * (word in process.cmdline())
        return found

    def kubeconfig_of(self, account):
        config = yaml.safe_load(Path(self._env["CLUSTER"], "kubeconfig").read_text())
        config["users"][0]["user"]["token"] = self.kubectl("create", "token", account).strip()
        config["contexts"][0]["context"]["namespace"] = NAMESPACE
        (path := self.folder / f"{account}.kubeconfig").write_text(json.dumps(config))
        return path

    def start(self, *arguments, kubeconfig=None):
        """`orchestrate` on the control host, which stands for a laptop."""
        variables = [f"PYTHONPATH={ROOT}", *([f"KUBECONFIG={kubeconfig}"] if kubeconfig else [])]
        return subprocess.Popen(
            [SCRIPT, "in", *variables, *COMMAND, *map(str, arguments)],
            env=self._env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def begin(self, folder, scenario, *options, command="run", kubeconfig=None):
        arguments = write_scenario(folder, scenario), "--kubernetes", "--out", folder / "run"
        return self.start(command, *arguments, *options, kubeconfig=kubeconfig)


def eventually(condition, seconds=300):
    """Each look takes a process or more, so it looks seldom."""
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.3)
    return met


def finished(process, folder=None):
    output = process.communicate()[0]
    print(output)
    return Finished(process.returncode, output, folder and folder / "run")


def _device_plugin(cluster, node):
    gpus = cluster.gpus[node] = fake_cuda(cluster.folder, GPUS, name=node)
    sockets = cluster.folder / cluster.folder.name / node / "lib/kubelet/device-plugins"
    program = ROOT / "tests/kubernetes/device_plugin.py"
    command = [sys.executable, program, sockets, gpus.folder, *gpus.uuids]
    return subprocess.Popen(command, stdin=subprocess.PIPE)


def _prepare(cluster):
    """What a site has before it installs the chart."""
    cluster.volume.mkdir()
    cluster.volume.chmod(0o777)
    levels = {"enforce": "baseline", "warn": "restricted"}
    security = {f"pod-security.kubernetes.io/{mode}": level for mode, level in levels.items()}
    volume = {
        "capacity": {"storage": "20Gi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": str(cluster.volume)},
    }
    cluster.create(
        manifest("Namespace", NAMESPACE, labels=security),
        manifest("PersistentVolume", "runs", volume),
    )

    def offered():
        has = [node["status"]["allocatable"] for node in cluster.get("nodes")]
        return all(each.get("nvidia.com/gpu") == str(GPUS) and "rdma/test" in each for each in has)

    assert eventually(offered)


def manifest(kind, name, spec=None, **metadata):
    found = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, **metadata}}
    return found | ({"spec": spec} if spec else {})


@contextmanager
def two_nodes(wheel_folder):
    require(os.getuid() == 0, "root, for a Kubernetes cluster")
    require(Path("/sys/fs/cgroup/unified").is_dir(), "cgroup v1, for a Kubernetes cluster")
    require_programs("containerd", "ctr", "runc", "nft", "ip", "openssl")
    with ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        tools = pool.submit(install_tools)
        images.build_all(wheel_folder)
        tools.result()
        # Short, for the sockets in it.
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="k8s-", dir="/tmp"))
        cluster = Kubernetes(Path(folder))
        stack.callback(cluster.script, "down")
        cluster.script("up")
        loaded = pool.submit(cluster.script, "load", images.ORCHESTRATOR)
        for node in NODES:
            stack.enter_context(_device_plugin(cluster, node))
        _prepare(cluster)
        loaded.result()
        yield cluster
