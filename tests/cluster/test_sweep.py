"""`orchestrate sweep` against the real Slurm, on containers with test GPUs."""

import json
import secrets
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.cluster import CONTROLLER, ROOT, Testbed
from tests.support.command import wait_until, write_scenario
from tests.support.fake_cuda import fake_cuda
from tests.support.tools import require_docker, require_programs

pytestmark = pytest.mark.slow

UP = [f"node{number}" for number in range(1, 6)]
"""Slurm also has node6, which never answers."""
CONFIG = """ClusterName=test
SlurmctldHost=controller
SlurmUser=root
StateSaveLocation=/run/slurm
SlurmdSpoolDir=/run/slurm
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
TaskProlog=/run/task-prolog
GresTypes=gpu
NodeName=DEFAULT CPUs=2 RealMemory=1000 Gres=gpu:test:2
NodeName=node[1-5]
NodeName=node6 NodeAddr=127.0.0.6
PartitionName=gpu Nodes=node[1-5] Default=YES MaxTime=1-00:00:00
PartitionName=short Nodes=node[1-6] MaxTime=5 MaxNodes=1
"""
SETUP = """
cat >/etc/slurm/slurm.conf
mknod /dev/test-gpu0 c 240 0; mknod /dev/test-gpu1 c 240 1
echo 'Name=gpu Type=test File=/dev/test-gpu[0-1]' >/etc/slurm/gres.conf
printf '#!/bin/sh\\necho export LD_LIBRARY_PATH={gpus}\\n' >/run/task-prolog
chmod 755 /run/task-prolog
{daemon} -L /run/slurm/log
"""


class Site(Testbed):
    def __init__(self, folder):
        super().__init__(f"orchestrate-test-{secrets.token_hex(4)}")
        self.folder = folder

    def start_slurm(self, host):
        script = (ROOT / "tests/cluster/testbed/slurm").read_text()
        self.shell(host, "bash -s true node1", stdin=script)  # It starts only munged.
        daemon = "slurmctld" if host == CONTROLLER else "slurmd"
        gpus = self.folder / f"test-cuda-{host}"
        self.shell(host, SETUP.format(daemon=daemon, gpus=gpus), stdin=CONFIG)

    def admin(self, command):
        return self.shell(CONTROLLER, command).strip()

    def queue(self):
        return self.admin("squeue --noheader --format='%j %T'").splitlines()

    def idle(self):
        return self.admin("sinfo -hN -p gpu -o '%N %T' | grep ' idle$' | cut -d' ' -f1").split()

    def occupy(self, host):
        self.admin(f"sbatch -J theirs -w {host} --mem=1 -o /dev/null -D / --wrap 'sleep 999'")
        assert wait_until(lambda: host not in self.idle())

    def reset(self):
        self.admin("scancel --name=theirs; scontrol delete ReservationName=theirs || true")
        for host in UP:
            self.admin(f"scontrol update NodeName={host} State=RESUME || true")
        assert wait_until(lambda: self.idle() == UP and not self.queue())


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    require_docker()
    require_programs("sshd", "slurmctld", "slurmd", "munged", "sbatch")
    site = Site(tmp_path_factory.mktemp("sweep"))
    for host in UP:
        fake_cuda(site.folder, devices=2, name=host, corrupt=[1] * (host == "node3"))
    try:
        site.start(shared=[site.folder])
        # As on a real cluster, the nodes see the installation and the user's files.
        site.add_all({host: {"mounts": {site.folder, ROOT, Path(sys.prefix)}} for host in UP})
        site.shell(CONTROLLER, "head -c 128 /dev/urandom >/shared/munge.key")
        site.start_slurm(CONTROLLER)
        with ThreadPoolExecutor() as pool:
            list(pool.map(site.start_slurm, UP))
        site.admin("scontrol ping || { cat /run/slurm/log; false; }")
        yield site
    finally:
        site.stop()


class User:
    def __init__(self, site, name):
        self.site, self.folder = site, site.folder / name[-24:]
        (self.folder / "bin").mkdir(parents=True)
        self.env = {
            "ORCHESTRATE_HISTORY": self.folder / "history.sqlite",
            "PATH": f"{self.folder}/bin:{Path(sys.executable).parent}:/run/bin",
            "XDG_CACHE_HOME": "/shared/cache",
        }
        self.write({"tests": ["host-shm"]})

    def write(self, scenario):
        self.scenario = write_scenario(self.folder, {"name": "nightly", **scenario})

    def script(self, name, text):
        (path := self.folder / "bin" / name).write_text(f"#!/bin/sh\n{text}\n")
        path.chmod(0o755)
        return path

    def call(self, *arguments):
        command = self.site.command("orchestrate", *arguments, env=self.env)
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        print(done.stdout + done.stderr)
        return done

    def sweep(self, out, *options):
        return self.call("sweep", self.scenario, "--out", self.folder / out, *options)

    @contextmanager
    def sweeping(self, out, *options):
        """Gives a function that sends it a signal, and returns its exit code."""
        pid = self.folder / "pid"
        sweep = ("orchestrate", "sweep", self.scenario, "--out", self.folder / out, *options)
        command = self.site.command(
            "sh", "-c", f'echo $$ >{pid}; exec "$@"', "-", *sweep, env=self.env
        )
        with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:

            def end(signal):
                self.site.admin(f"kill -{signal} {pid.read_text()}")
                return process.wait()

            try:
                yield end
            finally:
                if process.poll() is None:
                    end("TERM")

    def jobs(self, out):
        stored = json.loads((self.folder / out / "sweep.json").read_text())
        return [(job["nodes"], job["ending"]) for job in stored["jobs"]]

    def results(self, out, job):
        return json.loads((self.folder / out / f"job-{job}" / "results.json").read_text())

    def fleet(self):
        nodes = json.loads(self.call("fleet", self.scenario, "--json").stdout)["nodes"]
        return {each["node"]: each for each in nodes}


@pytest.fixture
def user(cluster, request):
    cluster.reset()
    return User(cluster, request.node.name)


def test_sweeps_of_a_busy_and_partly_drained_cluster_add_up(cluster, user):
    groups = [("node[1-3]", "a"), ("node[4-6]", "b")]
    user.write(
        {
            "nodes": [
                {"hosts": h, "labels": {"rack": r}, "expect": {"gpus": 2}} for h, r in groups
            ],
            "topology": {"label": "rack"},
            "ray": {"head": "controller"},
            "tests": [
                {"workload": "cuda-ipc", "sizes": 4103},
                {"workload": "tcp", "pairs": "ring", "sizes": 4103, "optional": True},
                {"name": "one", "workload": "host-shm", "sizes": 4103, "nodes": "node1"},
            ],
        }
    )
    cluster.occupy("node1")
    cluster.admin("scontrol update NodeName=node2 State=DRAIN Reason='new fans'")

    first = user.sweep("first", "--nodes-per-job=2")

    assert first.returncode == 1
    for said in ("busy: node1", "drained: node2", "down: node6", "Drain: node3"):
        assert said in first.stdout
    assert user.jobs("first") == [(["node3", "node4"], "ran"), (["node5"], "ran")]
    assert cluster.queue() == ["theirs RUNNING"]
    results = user.results("first", 1)
    assert [node["labels"] for node in results["nodes"]] == [{"rack": "a"}, {"rack": "b"}]
    assert {switch["name"] for switch in results["topology"]["switches"]} >= {"a", "b"}
    assert [case["status"] for case in results["cases"] if case["test"] == "tcp"] == ["pass"] * 2
    before = user.fleet()
    assert {name: each["state"] for name, each in before.items()} == {
        **dict.fromkeys(("node1", "node2", "node6"), "never-tested"),
        "node3": "drain",
        "node4": "healthy",
        "node5": "healthy",
    }
    assert [before[name]["verdict"]["whole"] for name in ("node4", "node5")] == [True, False]

    program = f"PYTHONPATH={ROOT} {Path(sys.executable).parent}/orchestrate"
    cluster.admin(f"{program} drain {user.folder}/first --apply; scancel --name=theirs")
    assert "corrupts data" in cluster.admin("sinfo -h -n node3 -o %E")
    assert wait_until(lambda: "node1" in cluster.idle())

    second = user.sweep("second", "--max-nodes=2")

    assert second.returncode == 0
    [(nodes, _)] = user.jobs("second")
    assert nodes == ["node1", "node5"]  # By itself, node5 had only a part of the scenario.
    findings = user.results("second", 1)["findings"]
    said = [found["summary"] for found in findings if found["code"] != "state-not-read"]
    assert said == ["Tested for the first time: node1."]
    after = user.fleet()
    assert {name for name in after if after[name]["verdict"] != before[name]["verdict"]} == {*nodes}
    assert [after[name]["state"] for name in UP] == [
        *("healthy", "never-tested", "drain", "healthy", "healthy")
    ]
    assert not cluster.queue()
    assert not cluster.leftovers_after(UP, 10)


def test_a_node_that_is_taken_after_the_look_is_not_waited_for(cluster, user):
    take = "/usr/bin/sbatch -J theirs -w node1 --mem=1 -o /dev/null -D / --wrap 'sleep 999'"
    running = "until squeue -h -t R -n theirs | grep -q .; do sleep 0.1; done"
    once = f"if mkdir {user.folder}/taken; then {take}; {running}; fi >/dev/null 2>&1"
    user.script("sbatch", f'{once}\nexec /usr/bin/sbatch "$@"')
    shown = 'echo "$SLURM_JOB_NODELIST $CUDA_VISIBLE_DEVICES $SLURM_JOB_ACCOUNT $SLURM_NTASKS."'
    # As in scrontab, and in the profile of someone who has other jobs.
    user.env |= {"SLURM_NTASKS": 64, "SQUEUE_PARTITION": "short", "SBATCH_WAIT": 1}

    program = user.script("shown", shown)
    done = user.sweep("out", "--max-nodes=2", "--wait=10m", "-A", "ops", "--program", program)

    assert user.jobs("out") == [(["node1", "node2"], "withdrawn"), (["node2", "node3"], "missed")]
    assert "withdrawn, since node1 is busy now" in done.stdout
    assert done.returncode == 3  # The job's program exits 0, and that is no result.
    assert "its log ends: node[2-3] 0,1 ops ." in done.stdout
    assert cluster.queue() == ["theirs RUNNING"]
    assert user.fleet().keys() == {"node2", "node3"}


def test_a_job_that_cannot_start_is_cancelled_and_one_that_is_refused_is_named(cluster, user):
    soon = "ReservationName=theirs StartTime=now+10minutes Duration=60 Users=ops"
    cluster.admin(f"scontrol create reservation {soon} Nodes=node1")

    held = user.sweep("held", "--nodes=node1", "--wait=2s")
    refused = user.sweep("refused", "--nodes=node2", "--", "--constraint=none-such")

    assert (held.returncode, refused.returncode) == (3, 3)
    assert "NOT-JUDGED node1: its job did not start in 2 s (" in held.stdout
    assert "Invalid feature specification" in user.fleet()["node2"]["verdict"]["reason"]
    assert not cluster.queue()


def test_a_job_is_cancelled_even_if_sbatch_lost_its_id(cluster, user):
    user.script("sbatch", '/usr/bin/sbatch --hold "$@" >/dev/null; echo "Socket timed out"; exit 1')
    done = user.sweep("out", "--max-nodes=1")
    assert (done.returncode, "Socket timed out" in done.stdout, cluster.queue()) == (3, True, [])


def test_a_dry_run_heeds_reservations_and_the_partitions_limits(cluster, user):
    now = "ReservationName=theirs StartTime=now Duration=60 Users=ops"
    cluster.admin(f"scontrol create reservation {now} Nodes=node[1-3]")
    assert wait_until(lambda: "RESERVED" in cluster.admin("scontrol show node node1"))

    dry = user.sweep("dry", "-p", "short", "--time=5m", "--dry-run")
    nothing = user.sweep("nothing", "-p", "short")

    assert "reserved: node[1-3]" in dry.stdout
    commands = [line.split() for line in dry.stdout.splitlines() if line.startswith("sbatch")]
    assert [each[2:5] for each in commands] == [
        ["--partition=short", "--nodes=1", f"--nodelist=node{number}"] for number in (4, 5)
    ]
    assert not (user.folder / "dry").exists()
    assert "limit is below --time: node[4-5]" in nothing.stdout
    assert (nothing.returncode, user.jobs("nothing"), cluster.queue()) == (3, [], [])


def test_one_sweep_goes_at_a_time_and_a_stopped_one_leaves_no_job(cluster, user):
    started = user.folder / "started"
    stop = "sleep 0.5; kill $! && echo ended its own child; exit"
    program = user.script("endless", f"trap '{stop}' TERM; sleep 999 & touch {started}; wait")
    options = "--max-nodes=1", "--program", program
    with user.sweeping("stopped", *options) as end:
        assert wait_until(started.exists)
        second = user.sweep("second", *options)
        assert end("TERM") == 130
    assert (second.returncode, "a sweep of nightly is going" in second.stderr) == (3, True)
    assert not cluster.queue()
    assert "ended its own child" in (user.folder / "stopped/job-1.log").read_text()

    started.unlink()
    with user.sweeping("killed", "--nodes=node2", *options) as end:
        assert wait_until(started.exists)
        end("KILL")
    scancel = user.sweep("early", *options).stderr.rpartition(": ")[2]
    cluster.admin(scancel)
    assert wait_until(lambda: not cluster.queue())
    assert "did not end" in user.sweep("next", "--nodes=node6").stdout
    assert user.fleet()["node2"]["state"] == "not-judged"
