"""The copies of `orchestrate check` on NVIDIA GPUs, with the kernels that a run uses."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Self

from orchestrator.drivers import cuda, cuda_nvrtc
from orchestrator.errors import Unavailable, Unsupported
from orchestrator.role.check.copier import Copier
from orchestrator.role.gpu import gpu_buffer, open_gpu, pinned_buffer


class NvidiaCopier(Copier):
    def __init__(self, gpu: str, length: int) -> None:
        self._gpu, self._kept = open_gpu(gpu), ExitStack()
        self._context = cuda.call("cuCtxGetCurrent")
        self._peers: set[NvidiaCopier] = set()
        self.source = self._kept.enter_context(gpu_buffer(self._gpu, length))
        self.target = self._kept.enter_context(gpu_buffer(self._gpu, length))
        self.host = self._kept.enter_context(pinned_buffer(length))

    @classmethod
    def load(cls) -> None:
        cuda.api()
        with suppress(Unavailable):  # Opening a GPU says so again.
            cuda_nvrtc.compile_for("sm_80", "empty.cu", "")

    @classmethod
    def start(cls, gpu: str) -> None:
        cuda.device_of(gpu)

    def enter(self) -> None:
        cuda.call("cuCtxSetCurrent", self._context)

    def copy(self, target: int, source: int, length: int) -> None:
        self._gpu.queue_copy(target, source, length)
        self._gpu.synchronize()

    @contextmanager
    def reach(self, peer: Self) -> Iterator[int]:
        """Without peer access CUDA would copy through the host, and the copy would still pass."""
        if peer not in self._peers:
            if not cuda.can_access_peer(self._gpu.device, peer._gpu.device):
                raise Unsupported("no-peer-path", "no peer access")
            cuda.call("cuCtxEnablePeerAccess", peer._context, 0)
            self._peers.add(peer)
        yield peer.target.address
