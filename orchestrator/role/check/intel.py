"""The copies of `orchestrate check` on Intel GPUs. A peer's memory is imported as in `l0-ipc`."""

from contextlib import AbstractContextManager, ExitStack
from functools import cached_property
from typing import Self

from orchestrator.drivers import level_zero, level_zero_memory
from orchestrator.errors import Unsupported
from orchestrator.role.check.copier import Copier
from orchestrator.role.host_memory import HostBuffer
from orchestrator.role.intel_gpu import intel_buffer, open_intel_gpu


class IntelCopier(Copier):
    def __init__(self, gpu: str, length: int) -> None:
        self._gpu, self._kept = open_intel_gpu(gpu, "copy"), ExitStack()
        keep = self._kept.enter_context
        self.source = keep(intel_buffer(self._gpu, length))
        self.target = keep(intel_buffer(self._gpu, length, exportable=True))
        pinned = keep(level_zero_memory.host_memory(self._gpu.context, length))
        self.host = HostBuffer(pinned, length)

    @classmethod
    def start(cls, gpu: str) -> None:
        level_zero.find(gpu)

    def copy(self, target: int, source: int, length: int) -> None:
        self._gpu.queue.copy(target, source, length)

    @cached_property
    def _descriptor(self) -> int:
        return level_zero_memory.export(self._gpu.context, self.target.address, "dmabuf")

    def reach(self, peer: Self) -> AbstractContextManager[int]:
        if not level_zero.can_access(self._gpu.device, peer._gpu.device):
            raise Unsupported("no-peer-path", "no peer access")
        context, length = self._gpu.context, peer.target.length
        return level_zero_memory.imported(context, peer._descriptor, length, "dmabuf")
