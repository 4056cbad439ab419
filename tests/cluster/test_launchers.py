"""Launchers by name, and the example of docs/cluster.md, installed by pip."""

import subprocess
import sys

import pytest

from orchestrator.cluster.bring_up import discover_nodes, hosts_of
from orchestrator.cluster.launchers import launcher_for
from orchestrator.errors import BadInput
from orchestrator.scenario.load import parse_scenario
from tests.support.command import environment, orchestrate, run, write_scenario
from tests.support.tools import ROOT, require_programs


def scenario(more=""):
    return parse_scenario(f"name: n\ntests: [{{workload: tcp}}]\n{more}")


@pytest.fixture
def slurm_job(tmp_path, monkeypatch):
    (tmp_path / "srun").symlink_to(sys.executable)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SLURM_JOB_NODELIST", "gpu[1-2]")


def test_auto_takes_an_existing_ray_then_a_slurm_job_then_ssh(slurm_job, monkeypatch):
    assert launcher_for(scenario(), "127.0.0.1:1").name == "ray"
    assert launcher_for(scenario(), None).name == "slurm"
    monkeypatch.delenv("SLURM_JOB_ID")
    assert launcher_for(scenario(), None).name == "ssh"


def test_a_named_launcher_holds_even_in_a_slurm_job(slurm_job):
    assert launcher_for(scenario("launcher: ssh"), None).name == "ssh"
    assert hosts_of(scenario("launcher: local")) == ("localhost",)
    [node] = discover_nodes(scenario("launcher: local"), ["gpu1"], say=print)
    assert node.problem.code == "not-in-cluster"


@pytest.mark.parametrize(
    ("name", "address", "complaint"),
    [
        ("pbs", None, "there is no launcher 'pbs'; there are ray, slurm, ssh, kubernetes, local"),
        ("ray", None, "needs --ray-address"),
        ("ssh", "127.0.0.1:1", "takes no --ray-address"),
        ("slurm", None, "needs a job"),
    ],
)
def test_a_launcher_that_cannot_serve_is_bad_input(name, address, complaint, monkeypatch):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    with pytest.raises(BadInput, match=complaint):
        hosts_of(scenario(f"launcher: {name}\nnodes: gpu1"), address)


def test_the_launcher_type_loads_no_library():
    code = "import sys, orchestrator.cluster.launchers.launcher; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], env=environment(), text=True)
    assert not {"ray", "fabric", "paramiko", "pydantic", "numpy"} & set(loaded.split())


def test_an_outside_launcher_takes_its_node_from_nothing_to_a_report(tmp_path):
    require_programs("unshare", "hostname")
    install = [sys.executable, "-m", "pip", "install", "--no-index", "--no-build-isolation"]
    site, example = tmp_path / "site", ROOT / "docs/example/launcher"
    subprocess.run([*install, "--target", site, example], check=True)
    settings = {
        "name": "outside",
        "launcher": "unshare",
        "ssh": {"python": sys.executable, "cache": str(tmp_path / "cache")},
        "container": {"runtime": "process"},
        "tests": [{"workload": "host-shm", "sizes": 4103}],
    }
    before = orchestrate("validate", write_scenario(tmp_path, settings))
    assert (before.returncode, "no launcher 'unshare'" in before.stderr) == (2, True)

    env = {"PYTHONPATH": f"{ROOT}:{site}", "XDG_CACHE_HOME": tmp_path / "cache"}
    done = run(tmp_path, settings, env=env)
    assert done.exit == 0, done.output
    assert [node["name"] for node in done.results["nodes"]] == ["sandbox"]
    assert [(case["status"], case["verified_bytes"]) for case in done.cases()] == [("pass", 4103)]
