"""What a node needs of the controller's Python environment, in layers that are named by content.

Each installed library is a layer. The product's code, and all else that is edited in place, makes
one small layer, so that a change to it does not send the libraries again.
"""

import contextlib
import csv
import hashlib
import re
import tarfile
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatch
from importlib import metadata
from importlib.util import cache_from_source, find_spec
from pathlib import Path

from orchestrator.cluster.bootstrap import is_inside
from orchestrator.cluster.packages import (
    PRODUCT,
    Package,
    is_editable,
    name_of,
    required,
    wheel_platforms,
)
from orchestrator.scenario.model import Scenario

UNUSED = ("ray/jars/*", "ray/rllib/*", "ray/dashboard/client/*", "nvidia/*.alt.so*")


@dataclass(frozen=True)
class Layer:
    name: str
    files: dict[str, Path]
    """By their place in site-packages."""
    size: int


@dataclass(frozen=True)
class Environment:
    libraries: tuple[Layer, ...]
    code: Layer


def environment_for(scenario: Scenario) -> Environment:
    return environment_of({name_of(need): package for _, need, package in required(scenario)})


def environment_of(packages: Mapping[str, Package]) -> Environment:
    """Of packages that the controller has installed."""
    libraries = []
    loose: dict[str, Path] = {}
    for name, package in sorted(packages.items()):
        assert isinstance(package, metadata.Distribution)
        if package.read_text("RECORD") and not is_code(name, package):
            libraries.append(library(name, package))
        else:
            loose |= dict(_loose_files(name, package))
    digest = hashlib.sha256()
    for place, path in sorted(loose.items()):
        digest.update(f"{place}\0".encode() + hashlib.sha256(path.read_bytes()).digest())
    size = sum(path.stat().st_size for path in loose.values())
    return Environment(tuple(libraries), Layer(f"code-{digest.hexdigest()[:20]}", loose, size))


def is_code(name: str, package: Package) -> bool:
    """It is the product, or is edited in place. Nodes always get it from the controller."""
    return name == PRODUCT or (isinstance(package, metadata.Distribution) and is_editable(package))


def is_portable(name: str, package: Package) -> bool:
    """The controller's copy serves a node of any platform. All else must come from a bundle."""
    if not isinstance(package, metadata.Distribution):
        return False
    if is_code(name, package):
        return True
    if platforms := wheel_platforms(package):
        return platforms == {"any"}
    return not any(re.search(r"\.so(\.|$)", place) for place, _ in _loose_files(name, package))


def pack(layer: Layer, path: Path) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder) / path.name
        with tarfile.open(draft, "w:gz", compresslevel=1) as archive:
            for place, source in layer.files.items():
                _add(archive, place, source)
                if place.endswith(".py"):  # Saves each node from compiling it.
                    _add(archive, cache_from_source(place), Path(cache_from_source(source)))
        draft.rename(path)


def _add(archive: tarfile.TarFile, place: str, source: Path) -> None:
    with contextlib.suppress(FileNotFoundError), source.open("rb") as file:
        status = source.stat()
        entry = tarfile.TarInfo(place)
        entry.size, entry.mtime = status.st_size, int(status.st_mtime)
        entry.mode = 0o755 if status.st_mode & 0o100 else 0o644
        archive.addfile(entry, file)


def library(name: str, package: metadata.Distribution) -> Layer:
    """RECORD has a hash of each file, so the files need not be read to name the layer."""
    rows = sorted(
        row
        for row in csv.reader((package.read_text("RECORD") or "").splitlines())
        if row and is_inside(row[0])
        if "__pycache__" not in row[0] and not any(fnmatch(row[0], p) for p in UNUSED)
    )
    content = [row for row in rows if ".dist-info/" not in row[0] or row[0].endswith("/METADATA")]
    digest = hashlib.sha256(repr(content).encode()).hexdigest()[:20]
    root = Path(str(package.locate_file("")))
    files = {row[0]: root / row[0] for row in rows}
    return Layer(f"{name}-{digest}", files, sum(int(row[2] or 0) for row in rows))


def _loose_files(name: str, package: metadata.Distribution) -> Iterator[tuple[str, Path]]:
    """Its modules from wherever Python finds them, and the metadata that holds its entry points."""
    modules = set((package.read_text("top_level.txt") or "").split())
    modules |= {point.module.partition(".")[0] for point in package.entry_points}
    modules |= {name.replace("-", "_")} if name != PRODUCT else set()
    modules |= set(_on_its_path(package)) if name != PRODUCT else set()
    for module in filter(str.isidentifier, modules):
        if (spec := find_spec(module)) and spec.submodule_search_locations:
            for folder in map(Path, spec.submodule_search_locations):
                yield from _tree(module, folder, folder.rglob("*"))
        elif spec and spec.has_location and spec.origin:
            yield Path(spec.origin).name, Path(spec.origin)
    own = Path(package._path)  # type: ignore[attr-defined]
    if own.is_dir():
        described = ("METADATA", "PKG-INFO", "entry_points.txt")
        yield from _tree(own.name, own, (own / file for file in described))


def _on_its_path(package: metadata.Distribution) -> Iterator[str]:
    """The packages in the folders that an editable install adds to the path."""
    for row in csv.reader((package.read_text("RECORD") or "").splitlines()):
        if row and row[0].endswith(".pth"):
            for line in Path(str(package.locate_file(row[0]))).read_text().splitlines():
                if line.startswith("/"):
                    yield from (file.parent.name for file in Path(line).glob("*/__init__.py"))


def _tree(top: str, folder: Path, paths: Iterable[Path]) -> Iterator[tuple[str, Path]]:
    for path in paths:
        place = path.relative_to(folder)
        hidden = any(part == "__pycache__" or part.startswith(".") for part in place.parts)
        if path.is_file() and not hidden:
            yield f"{top}/{place}", path
