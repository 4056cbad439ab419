"""The recipe of docs/check.md as the prolog and epilog of a real Slurm, on nodes with test GPUs."""

import secrets
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.check import recipe
from tests.support.cluster import CONTROLLER, ROOT, Testbed
from tests.support.command import wait_until
from tests.support.fake_cuda import fake_cuda
from tests.support.tools import require_docker, require_programs

pytestmark = pytest.mark.slow

NODES = ["sick", "sound"]
LOG = "/var/log/orchestrate-check.log"
CONFIGURE = f"""
sed -i '/^NodeName=/d; /^SchedulerParameters=/d; /^SelectTypeParameters=/d' /etc/slurm/slurm.conf
cat >>/etc/slurm/slurm.conf <<END
GresTypes=gpu
SelectTypeParameters=CR_CPU
NodeName={",".join(NODES)} CPUs=2 Gres=gpu:2
Prolog=/etc/slurm/orchestrate-check
Epilog=/etc/slurm/orchestrate-check
PrologFlags=Alloc
SchedulerParameters=batch_sched_delay=0,nohold_on_prolog_fail
END
sed -i '/^PartitionName=/d' /etc/slurm/slurm.conf
echo 'PartitionName=all Nodes=ALL Default=YES' >>/etc/slurm/slurm.conf
echo 'Name=gpu File=/dev/test-gpu[0-1]' >/etc/slurm/gres.conf
mknod /dev/test-gpu0 c 1 3; mknod /dev/test-gpu1 c 1 5
mkdir -p /var/log; touch {LOG}
cat >/etc/slurm/orchestrate-check; chmod +x /etc/slurm/orchestrate-check
"""
HOLD = """
import ctypes, pathlib, time
cuda = ctypes.CDLL("libcuda.so.1")
assert not cuda.cuInit(0) and not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)
pathlib.Path("/tmp/held").touch()
time.sleep(600)
"""


class Site(Testbed):
    def start_slurm(self, host):
        script = (ROOT / "tests/cluster/testbed/slurm").read_text()
        self.shell(host, f"bash -s true {','.join(NODES)}", stdin=script)
        patient = recipe("#!/bin/bash").replace(" check 2>", " check --timeout 5m 2>")
        self.shell(host, CONFIGURE, stdin=patient)
        if host == CONTROLLER:
            self.shell(host, "slurmctld -L /run/slurm/slurmctld.log")
        else:  # A prolog has no LD_LIBRARY_PATH, so the driver must be installed.
            installed = f"echo {self.gpus[host].folder} >>/etc/ld.so.conf; ldconfig"
            self.shell(host, f"{installed}; slurmd -L /run/slurm/slurmd.log")

    def submit(self, host, gpus, command="true"):
        asked = f"--gres=gpu:{gpus}" * bool(gpus)
        batch = f"sbatch --parsable -D /tmp -o /dev/null -w {host} {asked} --wrap '{command}'"
        return self.shell(CONTROLLER, batch).strip()

    def lines(self, host, job, count=2):
        """What the job's prolog and epilog have logged."""

        def logged():
            lines = self.shell(host, f"cat {LOG}").splitlines()
            own = [line.partition(f" job {job}: ")[2] for line in lines if f" job {job}: " in line]
            return len(own) >= count and own

        lines = wait_until(logged)
        assert lines, self.shell(host, f"cat {LOG} /run/slurm/slurmd.log")
        return lines

    def drained(self):
        listed = self.shell(CONTROLLER, "sinfo -hN --states=drain --format='%N %E'")
        return dict(line.split(" ", 1) for line in listed.splitlines())


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    require_docker()
    require_programs("sshd", "slurmctld", "slurmd", "munged", "sbatch")
    site, folder = Site(f"orchestrate-test-{secrets.token_hex(4)}"), tmp_path_factory.mktemp("gpus")
    site.gpus = {
        host: fake_cuda(folder, 2, name=host, corrupt=[1] * (host == "sick")) for host in NODES
    }
    try:
        site.start()
        site.add_all({host: {"mounts": {folder, str(ROOT), sys.prefix}} for host in NODES})
        site.shell(CONTROLLER, "head -c 128 /dev/urandom >/shared/munge.key")
        site.start_slurm(CONTROLLER)
        with ThreadPoolExecutor() as pool:
            list(pool.map(site.start_slurm, NODES))
        idle = "sinfo -hN -r -t idle -o %N"
        assert wait_until(lambda: site.shell(CONTROLLER, idle).split() == NODES)
        yield site
    finally:
        site.stop()


def test_a_prolog_drains_the_sick_node_and_no_healthy_or_busy_one(site):
    healthy = site.submit("sound", 2)
    beside_the_fault = site.submit("sick", 1, "sleep 600")
    whole = "no fault in the state of 2 GPUs; bytes checked through 2 GPUs and 1 of their 1 pair"
    assert all(line.startswith(f"HEALTHY sound: {whole}") for line in site.lines("sound", healthy))
    (line,) = site.lines("sick", beside_the_fault, 1)
    assert line.startswith("HEALTHY sick: no fault in the state of GPU 0; bytes checked")
    assert site.drained() == {}

    site.write("sound", "/tmp/hold.py", HOLD)
    hold = f"CUDA_VISIBLE_DEVICES={site.gpus['sound'].uuids[1]} /run/bin/python3 /tmp/hold.py"
    site.shell("sound", f"{hold} &>/dev/null &")
    assert wait_until(lambda: site.shell("sound", "ls /tmp/held", check=False))
    busy = site.submit("sound", 2)
    on_the_fault = site.submit("sick", 1, "touch /tmp/ran")
    for line in site.lines("sound", busy):
        assert line.startswith("NOT-JUDGED sound: ")
        assert "not checked: GPU 1 (in use by python3" in line
    assert site.lines("sick", on_the_fault, 1)[0].startswith("DRAIN sick: GPU 1 ")

    states = f"squeue -h -t all -j {healthy},{busy},{beside_the_fault},{on_the_fault} -S i -o %T"
    ended = ["COMPLETED", "RUNNING", "COMPLETED", "PENDING"]
    assert wait_until(lambda: site.shell(CONTROLLER, states).split() == ended)
    serial = site.gpus["sick"].gpus[1].serial.decode()
    assert list(drained := site.drained()) == ["sick"]
    assert drained["sick"].startswith(f"orchestrate check: GPU 1 (serial {serial}) corrupts data")
    assert not site.shell("sick", "ls /tmp/ran", check=False)
