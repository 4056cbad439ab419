"""The control for one node: the protocol of the GPU workloads, over a memfd."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from orchestrator.drivers import libc
from orchestrator.role import host_memory, life_cycle, room
from orchestrator.role.host_memory import HostBuffer, HostCopier, host_buffer
from orchestrator.role.methods import method_id
from orchestrator.role.role import Role
from orchestrator.role.sharing import METRICS, OPERATION, Operation, Sharing, reads, timed_close
from orchestrator.role.workload import Needs, Workload

NAME = "orchestrate-shm"


@dataclass(frozen=True)
class Options:
    operation: Operation = OPERATION


@contextmanager
def export(role: Role[Options], length: int) -> Iterator[HostBuffer]:
    with ExitStack() as held:
        with role.meter.timed("export"):
            descriptor = libc.memfd_create(NAME)
            held.callback(os.close, descriptor)
            os.ftruncate(descriptor, length)
        memory = held.enter_context(host_buffer(length, descriptor))
        role.peer.send("descriptor", [descriptor])
        yield memory


@contextmanager
def attach(role: Role[Options], length: int) -> Iterator[HostBuffer]:
    (descriptor,) = role.peer.expect("descriptor").descriptors
    with timed_close(role) as mapping:
        try:
            with role.meter.timed("import"):
                memory = mapping.enter_context(host_buffer(length, descriptor))
        finally:
            os.close(descriptor)
        yield memory


def mapped_bytes(role: Role[Options]) -> int:
    lines = Path("/proc/self/maps").read_bytes().splitlines()
    spans = (line.split()[0].split(b"-") for line in lines if NAME.encode() in line)
    return sum(int(end, 16) - int(start, 16) for start, end in spans)


SHARING: Sharing[Options] = Sharing(
    export,
    attach,
    local=lambda role, length: host_buffer(length),
    copier=lambda role: HostCopier(),
    memory_in_use=mapped_bytes,
    outlives_owner=True,
    pulls=reads,
    warm_ups=1,
    unpooled=16 << 10,
    method_id=lambda role, figure, size: method_id(f"host {figure}", size=size),
    room=room.on_host,
)

WORKLOAD = Workload(
    name="host-shm",
    summary="Host memory shared by a memfd: the control that needs no GPU",
    options=Options,
    needs=lambda options, side: Needs("cpu"),
    checks=life_cycle.checks(SHARING),
    prepare=lambda role: host_memory.load(),
    control=True,
    metrics=METRICS,
)
