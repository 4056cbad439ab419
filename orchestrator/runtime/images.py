"""What `container.image` names, and where a node has it."""

import fcntl
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from orchestrator.errors import Unavailable

Format = Literal["name", "archive", "squashfs", "sif"]
"""`sif` is also any other file or folder, which only Apptainer may know."""

FORMATS: dict[Format, str] = {
    "name": "an OCI image's name",
    "archive": "an OCI archive",
    "squashfs": "a squashfs file",
    "sif": "a SIF file or a folder",
}
_SUFFIXES: dict[Format, tuple[str, ...]] = {
    "archive": (".tar", ".tar.gz", ".tgz"),
    "squashfs": (".sqsh", ".sqfs", ".squashfs"),
    "sif": (".sif",),
}
_SAMPLE = 1 << 20


def format_of(image: str) -> Format:
    """By its spelling alone, since the controller need not have the file."""
    is_path = image.startswith(("/", ".", "~"))
    if not is_path and re.fullmatch(r"[\w.:/-]+:[\w.-]+", image):  # A tag may end in anything.
        return "name"
    by_suffix = (format for format, ends in _SUFFIXES.items() if image.lower().endswith(ends))
    return next(by_suffix, "sif" if is_path else "name")


def sent_to(workspace: Path) -> Path:
    """Where a node keeps the controller's copy. For an image's name that is an archive."""
    return workspace / "sent-image"


def file_of(image: str, workspace: Path) -> Path:
    """The node's own, or else the one that it was sent."""
    named = format_of(image) == "name"
    if not named and os.access(image, os.R_OK):
        return Path(image)
    if sent_to(workspace).exists():
        return sent_to(workspace)
    advice = "Build it with `orchestrate image build`, or pull it."
    if not named:
        advice = "Put it where the controller or the node can read it."
    raise Unavailable("image-missing", f"there is no image {image}. {advice}")


def described(image: str, file: Path) -> str:
    """With a digest of the file's size and two ends, where each format keeps its id or its date."""
    import hashlib

    if file.is_dir():
        return image
    with file.open("rb") as content:
        size = file.stat().st_size
        digest = hashlib.sha256(b"%d" % size + content.read(_SAMPLE))
        content.seek(max(size - _SAMPLE, 0))
        digest.update(content.read())
    return f"{image} ({digest.hexdigest()[:12]})"


def once(record: Path, make: Callable[[], str]) -> str:
    """Unpacks or loads an image once for all of a node's actors, and keeps what `make` returns."""
    with record.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with suppress(FileNotFoundError):
            return record.read_text()
        record.write_text(made := make())
        return made
