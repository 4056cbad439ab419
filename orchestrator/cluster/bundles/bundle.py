"""A bundle's file: a zip archive of a manifest and of layers, each packed as a node is sent it."""

import contextlib
import json
import os
import threading
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Annotated

from pydantic import Field, ValidationError

from orchestrator.errors import Unavailable
from orchestrator.inventory.records import Record

FORMAT = 1
MANIFEST = "manifest.json"
LARGEST_MANIFEST = 4 << 20
SUFFIX = ".zip"

_UNREADABLE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    ValueError,
    RuntimeError,
    OSError,
)


class Packed(Record):
    layer: Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9-]*-[0-9a-f]{20}$")]
    size: Annotated[int, Field(ge=0)]
    """Unpacked."""
    version: str
    requires: list[str] = []

    @property
    def member(self) -> str:
        return f"{self.layer}.tar.gz"


class Manifest(Record):
    format: int = FORMAT
    machine: str
    glibc: tuple[int, int]
    """The oldest that it runs on."""
    python: str
    """As `fit.PYTHON` has it."""
    interpreter: Packed
    libraries: dict[str, Packed]

    @property
    def platform(self) -> str:
        return "{} with glibc {}.{} or later".format(self.machine, *self.glibc)

    @property
    def file_name(self) -> str:
        return "{}-glibc{}.{}-python{}{}".format(self.machine, *self.glibc, self.python, SUFFIX)


def default_folder() -> Path:
    data = Path(os.environ.get("XDG_DATA_HOME", ""))
    return (data if data.is_absolute() else Path.home() / ".local/share") / "orchestrate/bundles"


def write(manifest: Manifest, layers: Path, path: Path) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(MANIFEST, manifest.model_dump_json(indent=2) + "\n")
        for packed in (manifest.interpreter, *manifest.libraries.values()):
            archive.write(layers / packed.member, packed.member)


class Bundle:
    """It stays open, so a run is not disturbed if the file is replaced."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._checked: set[str] = set()
        self._lock = threading.Lock()
        with self._reading():
            self._archive = zipfile.ZipFile(path)
            with self._archive.open(MANIFEST) as file:
                stored = json.loads(file.read(LARGEST_MANIFEST))
            if isinstance(stored, dict) and stored.get("format", FORMAT) != FORMAT:
                reason = f"{path} was made by another version of orchestrate"
                raise Unavailable("bundle-stale", reason)
            self.manifest = Manifest.model_validate(stored)

    def open(self, packed: Packed) -> IO[bytes]:
        """No byte of a layer is sent before all of it has met its checksum."""
        with self._lock, self._reading():
            if packed.member not in self._checked:
                with self._archive.open(packed.member) as file:
                    while file.read(1 << 20):
                        pass
                self._checked.add(packed.member)
            return self._archive.open(packed.member)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, PermissionError) as error:
            raise Unavailable("bundle-damaged", f"{self.path}: {error.strerror}") from error
        except _UNREADABLE as error:
            cause = f"its {MANIFEST} is wrong" if isinstance(error, ValidationError) else error
            reason = f"{self.path} is damaged, or is no bundle ({cause})"
            raise Unavailable("bundle-damaged", reason) from error
