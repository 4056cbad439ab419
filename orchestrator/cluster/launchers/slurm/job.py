"""What the job has on each node, and which nodes share a step."""

import contextlib
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from orchestrator.cluster import scontrol
from orchestrator.errors import OrchestrateError
from orchestrator.scenario.hosts import compress, expand

MOST_STEPS = 64
PORTS_PER_STEP = 4
"""What an srun of up to 48 nodes listens on."""

ALL_GPUS = "--gpus-per-socket=1"
"""Gives a step every GPU that the job has on each of its nodes.

A step that names no GPUs gets a copy of the job's request, which may be too many for it or too few.
One that names a count per node is refused if the job asked for fewer, as an exclusive job may have.
But Slurm does not count a step's GPUs by socket, and gives all: see `_step_get_gres_needed` in its
source, from 22.05 to 26.05. Each task reports what it got, in case that changes.
"""

_NODES = re.compile(r"^\s+Nodes=(\S+) CPU_IDs=\S* Mem=\d+ GRES=(.*)$", re.MULTILINE)
_GPUS = re.compile(r"(?:^|,)gpu(?::[^:,(]+)??(?::(\d+)\(IDX:|\(CNT:)")


@dataclass(frozen=True)
class Job:
    id: str
    hosts: tuple[str, ...]
    gpus: dict[str, int]
    """For each node on which the job has GPUs, how many of them have a device file."""
    other_gres: tuple[str, ...]
    """What else it asked for on each node, such as `nic:8`."""
    ports: range
    """`SrunPortRange`. Empty if srun takes the kernel's choice."""

    def gres_options(self, host: str) -> list[str]:
        """A step that names GPUs inherits no other GRES, so those are named too."""
        if host not in self.gpus:
            return []
        return [ALL_GPUS, *([f"--gres={','.join(self.other_gres)}"] if self.other_gres else [])]

    def groups(self, hosts: Sequence[str]) -> Iterator[list[str]]:
        """The fewest hosts to a step with which the job takes about half the port range at most."""
        fitting = len(self.ports) // 2 // PORTS_PER_STEP if self.ports else MOST_STEPS
        size = math.ceil(len(self.hosts) / max(1, min(MOST_STEPS, fitting)))
        for has_gpus in (True, False):
            alike = [host for host in hosts if (host in self.gpus) == has_gpus]
            yield from (alike[first : first + size] for first in range(0, len(alike), size))


def parse_job(job_id: str, jobs: str, config: str) -> Job:
    """`jobs` may hold others too: the id of an array's last job is also the array's."""
    records = re.split(r"^(?=JobId=)", jobs, flags=re.MULTILINE)
    record = next((each for each in records if each.startswith(f"JobId={job_id} ")), "")
    gres = {host: text for hosts, text in _NODES.findall(record) for host in expand(hosts)}
    if not gres:
        raise OrchestrateError(f"scontrol shows no nodes of Slurm job {job_id}; has it ended?")
    counts = {host: _GPUS.findall(text) for host, text in gres.items()}
    asked = re.search(r"^\s+TresPerNode=(\S+)", record, re.MULTILINE)
    named = re.findall(r"gres[:/]([^,]+)", asked[1]) if asked else []
    ports = re.search(r"^SrunPortRange\s*= ([1-9]\d*)-(\d+)", config, re.MULTILINE)
    return Job(
        id=job_id,
        hosts=tuple(gres),
        gpus={host: sum(int(n or 0) for n in found) for host, found in counts.items() if found},
        other_gres=tuple(each for each in named if not re.match("(gpu|mps|shard)(:|=|$)", each)),
        ports=range(int(ports[1]), int(ports[2]) + 1) if ports else range(0),
    )


def read_job(job_id: str) -> Job:
    jobs = scontrol.call(["scontrol", "--details", "show", "job", job_id])
    return parse_job(job_id, jobs, scontrol.call(["scontrol", "show", "config"]))


def failed_prologs(job: Job) -> list[str]:
    """Slurm drains these nodes, and requeues or cancels the whole job."""
    listed, nodes = "", compress(job.hosts)
    with contextlib.suppress(OrchestrateError):
        listed = scontrol.call(["sinfo", "-ahN", "--format=%N %E", f"--nodes={nodes}"])
    return re.findall(r"^(\S+) Prolog error", listed, re.MULTILINE)
