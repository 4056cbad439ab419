"""What the commands do with Kubernetes before, or without, reaching a cluster."""

import json
import shlex
import subprocess
import sys
from contextlib import nullcontext

import pytest
import yaml
from typer.testing import CliRunner

from orchestrator import __version__
from orchestrator.cli.main import app
from orchestrator.cluster.launchers.existing_ray import RayLauncher
from orchestrator.cluster.launchers.kubernetes.settings import settings_of
from orchestrator.cluster.packages import CONTROLLER_ONLY
from orchestrator.errors import BadInput
from tests.support.command import environment, write_scenario
from tests.support.kubernetes_objects import scenario
from tests.support.tools import ROOT


@pytest.mark.parametrize(
    ("command", "keys", "said"),
    [
        ("run --kubernetes", {}, "there is no kubeconfig at"),
        ("run", {"launcher": "kubernetes"}, "there is no kubeconfig at"),
        ("run --namespace=a", {}, "go with --kubernetes"),
        ("run --kubernetes --history=h", {}, "--history does not go with Kubernetes"),
        ("run --kubernetes", {"launcher": "ssh"}, "takes no --kubernetes"),
        ("run --kubernetes", {"nodes": "localhost"}, "there is no localhost"),
        ("run --kubernetes", {"nodes": "a", "kubernetes": {"selector": "b"}}, "not by both"),
        ("run --kubernetes", {"container": {"image": "x"}}, "kubernetes.image"),
        ("run --kubernetes", {"tests": {"workload": "tcp", "isolation": "pod"}}, "one container"),
        ("run --kubernetes", {"kubernetes": {"wait": "1h"}}, "at most 14 minutes"),
        ("run --kubernetes", {"kubernetes": {"resources": {"cpu": "lots"}}}, "expected all, or"),
        ("run --kubernetes", {"kubernetes": {"tolerations": {"value": "v"}}}, "needs a key"),
        ("sweep --kubernetes --partition=a", {}, "are for Slurm"),
    ],
)
def test_bad_input_is_refused_and_leaves_no_folder(tmp_path, command, keys, said):
    file = write_scenario(tmp_path, {"name": "n", "tests": "tcp"} | keys)
    done = CliRunner().invoke(app, [*shlex.split(command), str(file), f"--out={tmp_path}/run"])
    assert isinstance(done.exception, BadInput)
    assert said in str(done.exception)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("text", ["", "a: [", "[1]", "current-context: gone\ncontexts: []"])
def test_a_broken_kubeconfig_is_named(tmp_path, monkeypatch, text):
    (tmp_path / "config").write_text(text)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    file = write_scenario(tmp_path, {"name": "n", "tests": "tcp"})
    done = CliRunner().invoke(app, ["run", "--kubernetes", str(file), f"--out={tmp_path}/run"])
    assert isinstance(done.exception, BadInput)
    assert f"the kubeconfig {tmp_path}/config cannot be used" in str(done.exception)


def test_a_scenarios_keys_replace_the_charts_and_a_wrong_one_of_the_charts_is_named():
    asked = scenario(kubernetes={"wait": "5s", "tolerations": []})
    found = settings_of(asked, json.dumps({"wait": 9, "tolerations": ["a"], "runtimeClass": "r"}))
    assert (found.wait, found.tolerations, found.runtime_class) == (5, (), "r")
    with pytest.raises(BadInput, match=r"the chart's values.*tolerations"):
        settings_of(asked, json.dumps({"toleration": []}))


def test_the_charts_default_image_is_this_version():
    chart = yaml.safe_load((ROOT / "charts/orchestrate/Chart.yaml").read_text())
    assert chart["appVersion"] == __version__


def test_validate_does_not_import_the_client_and_nodes_are_not_sent_it(tmp_path):
    keys = {"name": "n", "tests": "tcp", "launcher": "kubernetes", "kubernetes": {"selector": "a"}}
    command = [sys.executable, "-X", "importtime", "-m", "orchestrator", "validate"]
    done = subprocess.run(
        [*command, write_scenario(tmp_path, keys)],
        env=environment(),
        capture_output=True,
        text=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "orchestrator.cluster.launchers.kubernetes.api" in imported
    assert not imported & {"kubernetes", "urllib3"}
    assert "kubernetes" in CONTROLLER_ONLY


@pytest.mark.parametrize(
    ("tests", "gpus", "workers", "hosts"),
    [
        (["cuda-ipc", "tcp"], 0, ["w"], ("w",)),
        (["cuda-ipc"], 8, ["w"], ("head", "w")),
        (["tcp"], 0, ["w"], ("head", "w")),
        (["cuda-ipc"], 0, [], ("head",)),
    ],
)
def test_a_ray_head_without_a_gpu_gets_no_gpu_cases(monkeypatch, tests, gpus, workers, hosts):
    has = {"head": {"node:__internal_head__": 1.0} | ({"GPU": gpus} if gpus else {})}
    has |= {name: {} for name in workers}  # One that has lost its GPUs must still be tested.
    nodes = [{"NodeID": n, "NodeManagerHostname": n, "Resources": r} for n, r in has.items()]
    monkeypatch.setattr(RayLauncher, "_connected", lambda self: nullcontext(nodes))
    assert RayLauncher(scenario(tests=tests), "unused:1").hosts() == hosts
