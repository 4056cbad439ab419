"""Takes one step at a time, and answers each with None or a `Failure`.

It decides nothing, so that whoever asks can kill it in any step and knows which that was.
"""

import itertools
import os
import sys
from multiprocessing.connection import Connection
from pkgutil import resolve_name

from orchestrator.errors import CaseEnded, PathFailed
from orchestrator.role import host_memory
from orchestrator.role.buffer import Buffer
from orchestrator.role.check.copier import Copier, Failure, Step
from orchestrator.role.damage import Corrupt, find_damage
from orchestrator.role.pattern import GUARD, Pattern, guarded

SIZE = 8 << 20


class Steps:
    def __init__(self, vendor: type[Copier], first_gpu: str) -> None:
        self._vendor, self._first_gpu = vendor, first_gpu
        self._open: dict[str, Copier] = {}
        # Memory may still hold what an earlier check left there.
        seed = int.from_bytes(os.urandom(8))
        self._patterns = (Pattern(seed, iteration) for iteration in itertools.count())

    def take(self, step: Step) -> None:
        if step.kind == "start":
            self._vendor.start(self._first_gpu)
        elif step.kind == "open":
            self._open[step.gpus[0]] = self._vendor(step.gpus[0], guarded(SIZE))
        elif step.kind == "alone":
            self._alone(self._open[step.gpus[0]])
        else:
            self._to_peer(*(self._open[gpu] for gpu in step.gpus))

    def _alone(self, gpu: Copier) -> None:
        gpu.enter()
        for source, target, way in (
            (gpu.host, gpu.source, "from the host"),
            (gpu.source, gpu.target, "within the GPU"),
            (gpu.target, gpu.host, "to the host"),
        ):
            pattern = next(self._patterns)
            source.fill(pattern.key)
            target.fill(pattern.key, poison=True)
            gpu.copy(target.payload, source.payload, SIZE)
            _verify(target, pattern, f"in a copy {way}, ")

    def _to_peer(self, writer: Copier, owner: Copier) -> None:
        pattern = next(self._patterns)
        owner.enter()
        owner.target.fill(pattern.key, poison=True)
        writer.enter()
        writer.source.fill(pattern.key)
        with writer.reach(owner) as address:
            writer.copy(address + GUARD, writer.source.payload, SIZE)
        owner.enter()
        _verify(owner.target, pattern, "in a copy between GPUs, ")


def _verify(buffer: Buffer, pattern: Pattern, where: str) -> None:
    if damage := find_damage(buffer, pattern, GUARD, GUARD + SIZE):
        raise Corrupt(damage, where)


def _failure(error: Exception) -> Failure:
    if not isinstance(error, CaseEnded):
        return Failure("role-crashed", repr(error))
    judged, refusal = isinstance(error, PathFailed), getattr(error, "refusal", None)
    return Failure(error.code, error.reason, judged, refusal)


def main(descriptor: str, reference: str, first_gpu: str) -> None:
    caller = Connection(int(descriptor))
    try:
        vendor: type[Copier] = resolve_name(reference)
        host_memory.load()
        vendor.load()
    except Exception as error:
        caller.send(_failure(error))
        return
    steps, answer = Steps(vendor, first_gpu), None
    while True:
        caller.send(answer)
        step = caller.recv()
        try:
            steps.take(step)
            answer = None
        except Exception as error:
            answer = _failure(error)


if __name__ == "__main__":
    main(*sys.argv[1:])
