"""The main job on a machine with no GPU: through Ray, with Docker and without."""

import json
import os
import pty
import re
import shutil
import subprocess
import xml.etree.ElementTree as xml

import pytest

from tests.support.command import COMMAND, environment, orchestrate, run, write_scenario
from tests.support.tools import ROOT, require, require_docker

P2P = ROOT / "scenarios" / "p2p.yaml"
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
SMALL = {"workload": "host-shm", "sizes": 4103}


@pytest.fixture
def no_engine(tmp_path):
    """A view of this machine in which no container runtime is installed."""
    hide = 'mount -t tmpfs none /var/run/ && exec env -u DOCKER_HOST -u XDG_RUNTIME_DIR "$@"'
    prefix = [shutil.which("unshare"), "--map-root-user", "--mount", "/bin/sh", "-c", hide, "sh"]
    require(subprocess.run([*prefix, "true"]).returncode == 0, "the right to make namespaces")
    return [*prefix, f"PATH={tmp_path}"]


def assert_only_the_host_was_tested(done, runtime, isolation):
    assert done.exit == 0, done.output
    host = done.cases("host")
    assert [(c["status"], c["runtime"], c["isolation"]) for c in host] == [
        ("pass", runtime, isolation)
    ] * 3
    assert [case["verified_bytes"] for case in host] == [4103, 1 << 20, 64 << 20]
    others = [case for case in done.cases() if case["test"] != "host"]
    assert len(others) == 5
    assert all(c["status"] == "skip" and "GPU" in c["reason"] and c["code"] for c in others)
    assert "No GPU path was tested" in done.output
    assert "No GPU path was tested" in (done.folder / "report.html").read_text()


def test_p2p_runs_in_containers_and_leaves_a_whole_folder(tmp_path):
    require_docker()
    done = run(tmp_path, P2P, env=NO_GPU)
    assert_only_the_host_was_tested(done, "docker", "pod")
    assert "\x1b" not in done.output
    assert done.results.keys() >= {"format", "run", "nodes", "cases", "findings"}
    assert done.results["format"] == 1
    journal = (done.folder / "journal.jsonl").read_text().splitlines()
    assert sorted(json.loads(line)["id"] for line in journal) == sorted(
        c["id"] for c in done.cases()
    )
    assert len(xml.parse(done.folder / "junit.xml").findall(".//skipped")) == 5
    assert {log.name for log in (done.folder / "logs").iterdir()} == {
        "localhost-producer.log",
        "localhost-consumer.log",
    }
    assert orchestrate("validate", done.folder / "scenario.yaml").returncode == 0

    (done.folder / "report.html").unlink()
    assert orchestrate("report", done.folder).returncode == 0
    assert (done.folder / "report.html").exists()

    again = orchestrate("run", P2P, "--out", done.folder)
    assert (again.returncode, "already holds" in again.stderr) == (2, True)


def test_p2p_runs_as_processes_where_no_engine_is_installed(tmp_path, no_engine):
    assert_only_the_host_was_tested(
        run(tmp_path, P2P, env=NO_GPU, prefix=no_engine), "process", "none"
    )


def test_missing_hardware_that_is_not_optional_is_not_a_pass(tmp_path):
    done = run(tmp_path, P2P.read_text().replace("optional: true", ""), env=NO_GPU)
    assert done.exit == 3
    assert {c["status"] for c in done.cases("host")} == {"pass"}
    assert {c["status"] for c in done.cases("ipc-self")} == {"error"}


def test_an_engine_that_does_not_answer_is_an_error_and_no_fallback(tmp_path):
    env = {"DOCKER_HOST": f"unix://{tmp_path}/dead.sock"}
    done = run(tmp_path, {"name": "dead", "tests": [SMALL]}, env=env)
    assert done.exit == 3
    assert [(c["status"], c["code"]) for c in done.cases()] == [("error", "engine-unavailable")]


def test_faults_fail_their_own_cases_and_only_those_are_run_again(tmp_path):
    faults = ["flip-bit", "kill-producer", "hang"]
    tests = [SMALL | {"name": fault, "inject": fault} for fault in faults]
    tests[2]["timeout"] = "1s"
    done = run(tmp_path, {"name": "faults", "tests": [*tests, SMALL | {"name": "clean"}]})
    assert done.exit == 1, done.output
    assert [(c["status"], c["code"], c["failed_end"]) for c in done.cases()] == [
        ("fail", "wrong-bytes", "consumer"),
        ("fail", "role-crashed", "producer"),
        ("fail", "role-hung", "producer"),
        ("pass", None, None),
    ]
    assert [len(case["attempts"]) for case in done.cases()] == [1, 1, 1, 0]
    assert "at offset 2051" in done.output
    assert "offset 2051" in done.cases("flip-bit")[0]["logs"]["consumer"]
    assert done.results["run"]["injected"]
    assert not (done.folder / "drain.txt").read_text().strip()

    assert (
        orchestrate("run", "--rerun-failed", done.folder, "--out", tmp_path / "again").returncode
        == 1
    )
    again = json.loads((tmp_path / "again" / "results.json").read_text())["cases"]
    assert [case["id"] for case in again] == [case["id"] for case in done.cases()[:3]]

    clean = done.cases("clean")[0]["id"]
    one = run(tmp_path, done.folder / "scenario.yaml", "--case", clean, out="one")
    assert (one.exit, [case["id"] for case in one.cases()]) == (0, [clean])


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--only", "hots"], "Did you mean 'host'?"),
        (["--nodes", "gpu01"], "no node 'gpu01'"),
        (["--nodes", "gpu[1-"], "--nodes"),
        (["--exclude", "localhost"], "no node is left"),
        (["--deadline", "soon"], "--deadline"),
        (["--baseline", "absent.yaml"], "absent.yaml"),
        (["--resume", "elsewhere"], "give one of"),
    ],
)
def test_a_wrong_command_line_runs_nothing_and_leaves_nothing(tmp_path, arguments, said):
    done = run(tmp_path, P2P, *arguments)
    assert done.exit == 2
    assert said in done.output
    assert "Traceback" not in done.output
    assert not done.folder.exists()


def test_a_terminal_gets_live_progress_and_the_default_folder_is_dated(tmp_path):
    scenario = write_scenario(tmp_path, {"name": "a:b c", "tests": [SMALL | {"isolation": "none"}]})
    ours, theirs = pty.openpty()
    env = environment({"TERM": "xterm"})
    with subprocess.Popen([*COMMAND, "run", scenario], cwd=tmp_path, env=env, stdout=theirs) as job:
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError, match="Input/output"):  # noqa: PT012
            while True:
                shown += os.read(ours, 1 << 16)
    os.close(ours)
    assert job.returncode == 0
    assert b"Bringing up" in shown
    assert re.search(rb"\x1b\[[0-9;]*mPassed: 1 of 1", shown)
    (folder,) = (tmp_path / "runs").iterdir()
    assert re.fullmatch(r"\d{8}-\d{6}-a-b-c", folder.name)
