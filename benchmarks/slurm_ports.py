"""Counts the ports that the Slurm launcher listens on, against the real Slurm.

    python -m benchmarks.slurm_ports 16 256 1024

One machine of the test cluster runs a slurmd for each node. A shell stands in for each agent.
"""

import argparse
import json
import secrets
import shlex
import subprocess
import time
from typing import Any

from tests.support.cluster import CONTROLLER, ROOT, Testbed

PROGRAMS = ROOT / "tests/cluster/testbed"


def start_slurm(testbed: Any, nodes: int) -> None:
    testbed.start()
    testbed.add("nodes")
    testbed.shell(CONTROLLER, "head -c 128 /dev/urandom >/shared/munge.key")
    hardware = f"CPUs=1 NodeHostname=nodes Port=[20001-{20000 + nodes}]"
    lines = ("SrunPortRange=61001-64000", "SlurmdSpoolDir=/run/slurm/%n", "MessageTimeout=100")
    settings = shlex.join((f"n[1-{nodes}]", hardware, *lines, "SlurmdPidFile=/run/slurm/%n.pid"))
    for host, daemon in ((CONTROLLER, "slurmctld"), ("nodes", "true")):
        testbed.shell(host, f"bash -s {daemon} {settings}", stdin=(PROGRAMS / "slurm").read_text())
    testbed.shell("nodes", f"for n in $(seq {nodes}); do slurmd -N n$n 2>/dev/null; done")


def measure(testbed: Any, nodes: int) -> str:
    program = ("python", PROGRAMS / "launch.py", '{"timeout": 300}')
    command = testbed.command("salloc", "--quiet", f"--nodes={nodes}", *program)
    began = time.monotonic()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as job:
        assert job.stdin
        assert job.stdout
        print("echo $SLURMD_NODENAME", file=job.stdin, flush=True)
        answered = sum(host == said for host, said in json.loads(job.stdout.readline()).items())
        seconds = time.monotonic() - began
        ports = testbed.shell(CONTROLLER, "ss -Hltn 'sport >= 61001' | wc -l").strip()
        steps = testbed.shell(CONTROLLER, "squeue --steps --noheader | wc -l").strip()
    return f"| {nodes} | {answered} | {steps} | {ports} | {seconds:.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", type=int, nargs="+")
    sizes = parser.parse_args().nodes
    testbed = Testbed(f"orchestrate-ports-{secrets.token_hex(4)}")
    try:
        start_slurm(testbed, max(sizes))
        print("| Nodes | Answered | Steps | Ports | Seconds |\n|---|---|---|---|---|")
        for nodes in sizes:
            print(measure(testbed, nodes), flush=True)
    finally:
        testbed.stop()


if __name__ == "__main__":
    main()
