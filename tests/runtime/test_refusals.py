"""What is said when the site's set-up keeps a container from starting."""

import os
import tempfile
from pathlib import Path

import pytest

from orchestrator.errors import Unavailable
from orchestrator.runtime import command, refusals, trial
from orchestrator.runtime.launch import Launch
from tests.support.command import orchestrate, run, write_scenario
from tests.support.ordinary_user import apptainer_folder
from tests.support.tools import require, require_docker

SCENARIO = {"name": "s", "tests": {"workload": "host-shm", "sizes": 4103}}


@pytest.fixture
def short_folder():
    require(os.getuid() == 0, "root")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


def test_a_private_tmp_is_named_by_doctor_and_by_a_run(tmp_path, short_folder):
    require_docker()
    private = [
        "unshare",
        "--mount",
        "sh",
        "-ec",
        'mount -t tmpfs job "$0"; exec "$@"',
        short_folder,
    ]
    how = {"prefix": private, "env": {"ORCHESTRATE_TMPDIR": short_folder}}
    doctor = orchestrate("doctor", write_scenario(tmp_path, SCENARIO), **how)
    done = run(tmp_path, SCENARIO, **how)
    assert (doctor.returncode, done.exit, done.cases()[0]["code"]) == (3, 3, "mount-unreachable")
    for said in doctor.stdout, done.output:
        assert f"does not see {short_folder} as we do" in " ".join(said.split())
        assert "ORCHESTRATE_TMPDIR" in said
        assert "timeout" not in said
    assert "ready" not in doctor.stdout


@pytest.mark.parametrize(
    "said",
    [
        'invalid mount config for type "bind": stat {}: permission denied',
        'error mounting "{}" to rootfs at "/opt": Permission denied: unknown',
    ],
)
def test_a_home_that_the_daemon_may_not_enter_is_named_with_the_folder_to_open(short_folder, said):
    (source := short_folder / ".cache/site").mkdir(parents=True)
    sources = ["/usr", str(short_folder / ".cache/si"), str(source)]
    error = refusals.out_of_reach(said.format(source), sources, Path("/tmp/orchestrate-0"))
    assert error.code == "mount-unreachable"
    assert f"may not read {source}, as on NFS with root_squash" in error.reason
    assert f"`chmod o+x {short_folder}`" in error.reason


@pytest.mark.parametrize(
    "said",
    [
        "bind source path does not exist: /nowhere",
        'exec: "/usr/bin/python3": permission denied',
        "/usr is not a shared mount",
    ],
)
def test_other_trouble_is_not_laid_to_the_site(said):
    assert refusals.out_of_reach(said, ["/usr", "/nowhere"], Path("/tmp/orchestrate-0")) is None


@pytest.mark.slow
def test_an_apptainer_that_alone_may_make_namespaces_gives_only_private(short_folder, monkeypatch):
    """So it is with a setuid Apptainer where user namespaces are off."""
    monkeypatch.setenv("PATH", f"{apptainer_folder()}:{os.environ['PATH']}")
    powerless = ("setpriv", "--bounding-set=-sys_admin", *command._NAMESPACES)
    monkeypatch.setattr(command, "_NAMESPACES", powerless)
    launch = Launch("shared-ipc", short_folder, runtime="apptainer")
    found = trial.examine(launch, 120)
    assert (found.problem, set(found.lacks)) == (None, {"pod", "shared-ipc"})
    with pytest.raises(Unavailable, match="cannot give the isolation shared-ipc: it needs user"):
        trial.try_role(launch, 120)
