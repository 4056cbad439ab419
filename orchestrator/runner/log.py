"""The controller's log: in a run's folder, and with `-v` on the terminal."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

LOGGER = logging.getLogger("orchestrator")


@contextmanager
def logging_to(handler: logging.Handler, level: int) -> Iterator[None]:
    """A log that cannot be written is lost, and ends nothing."""
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    handler.handleError = lambda record: None  # type: ignore[method-assign]
    before = LOGGER.level
    LOGGER.setLevel(min(level, LOGGER.getEffectiveLevel()))
    LOGGER.addHandler(handler)
    try:
        yield
    finally:
        LOGGER.removeHandler(handler)
        LOGGER.setLevel(before)
        with suppress(OSError):
            handler.close()


@contextmanager
def phase(name: str) -> Iterator[None]:
    """Logs how long the block took."""
    began = time.monotonic()
    yield
    LOGGER.debug("%.3f s: %s", time.monotonic() - began, name)
