"""What a vendor gives `orchestrate check`, and what the check asks of it."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import Literal, NamedTuple, Self

from orchestrator.role.buffer import Buffer


class Step(NamedTuple):
    kind: Literal["start", "open", "alone", "peer"]
    """Start the driver, open a GPU, copy through it, or copy from one GPU into another."""
    gpus: tuple[str, ...] = ()


class Failure(NamedTuple):
    code: str
    reason: str
    judged: bool = False
    """The step was tried and does not work. Otherwise something was not to be had."""
    refusal: str | None = None


class Copier(ABC):
    """One open GPU, with its memory. All of it lasts as long as the process."""

    source: Buffer
    target: Buffer
    """Two buffers on the GPU. Other GPUs write to this one."""
    host: Buffer
    """One in pinned memory, which the CPU fills and checks."""

    @abstractmethod
    def __init__(self, gpu: str, length: int) -> None:
        """Takes the GPU's id, and the length of each buffer."""

    @classmethod  # noqa: B027 (a vendor may have nothing to load)
    def load(cls) -> None:
        """Reads libraries from disk, so that a slow file system is not taken for a hung driver."""

    @classmethod
    @abstractmethod
    def start(cls, gpu: str) -> None:
        """Starts the driver. `gpu` is any of those that will be opened."""

    def enter(self) -> None:  # noqa: B027 (nor has every driver a current GPU)
        """Makes it the GPU that the calls which follow are for."""

    @abstractmethod
    def copy(self, target: int, source: int, length: int) -> None:
        """It has finished when it returns."""

    @abstractmethod
    def reach(self, peer: Self) -> AbstractContextManager[int]:
        """The address of the peer's `target` for this GPU. `Unsupported` without peer access."""
