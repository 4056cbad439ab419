"""What a node needs of the controller's Python environment, in layers that are named by content.

Each installed library is a layer. The product's code, and all else that is edited in place, makes
one small layer, so that a change to it does not send the libraries again.
"""

import csv
import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from orchestrator.errors import Unavailable
from orchestrator.inventory import vendors
from orchestrator.runtime import RUNTIMES
from orchestrator.scenario.model import Scenario
from orchestrator.workloads import registry

PRODUCT = "orchestrate"
CONTROLLER_ONLY = frozenset({"fabric", "jinja2", "markupsafe", "paramiko", "rich", "typer"})
KERNEL_COMPILER = "nvidia-cuda-nvrtc-cu12"
UNUSED = ("ray/jars/*", "ray/rllib/*", "ray/dashboard/client/*", "nvidia/*.alt.so*", "../*")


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
    libraries = []
    loose: dict[str, Path] = {}
    for name, package in sorted(_packages(scenario).items()):
        record = package.read_text("RECORD")
        if record and name != PRODUCT and not _is_editable(package, record):
            libraries.append(_library(name, package, record))
        else:
            loose |= dict(_loose_files(name, package, record or ""))
    digest = hashlib.sha256()
    for place, path in sorted(loose.items()):
        digest.update(f"{place}\0".encode() + hashlib.sha256(path.read_bytes()).digest())
    size = sum(path.stat().st_size for path in loose.values())
    return Environment(tuple(libraries), Layer(f"code-{digest.hexdigest()[:20]}", loose, size))


def _compiles_kernels(scenario: Scenario) -> bool:
    for test in scenario.tests:
        workload = registry.load(test.workload)
        options = workload.options(**test.options)
        ends = workload.needs(options, "producer"), workload.needs(options, "consumer")
        if any("cuda" in (*needs.software, vendors.find(needs.device).software) for needs in ends):
            return True
    return False


def _plug_ins(scenario: Scenario) -> Iterator[str]:
    """The packages of the scenario's workloads and runtime, and of every vendor."""
    wanted = (
        (registry.WORKLOADS, {test.workload for test in scenario.tests}),
        (RUNTIMES, {scenario.container.runtime}),
        (vendors.VENDORS, set(vendors.VENDORS.plug_ins)),
    )
    points = metadata.entry_points()
    for kind, names in wanted:
        for point in points.select(group=kind.group):
            if point.dist and point.name in names - set(kind.built_in):
                yield point.dist.name


def _packages(scenario: Scenario) -> dict[str, metadata.Distribution]:
    """The product, the plug-ins that the scenario uses, and all that those require."""
    left_out = CONTROLLER_ONLY | (set() if _compiles_kernels(scenario) else {KERNEL_COMPILER})
    packages: dict[str, metadata.Distribution] = {}
    wanted = [(str(canonicalize_name(name)), "") for name in (PRODUCT, *_plug_ins(scenario))]
    for name, extra in wanted:
        try:
            package = packages[name] = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            raise Unavailable(
                "environment-unusable",
                f"nodes need {name}, and the controller has not installed it",
            ) from None
        for need in map(Requirement, package.requires or ()):
            needed = str(canonicalize_name(need.name))
            applies = not need.marker or need.marker.evaluate({"extra": extra})
            if applies and not (name == PRODUCT and needed in left_out):
                wanted += [(needed, e) for e in ("", *need.extras) if (needed, e) not in wanted]
    return packages


def _is_editable(package: metadata.Distribution, record: str) -> bool:
    origin = (package.read_text("direct_url.json") or "").replace(" ", "")
    return '"editable":true' in origin or "__editable__" in record


def _library(name: str, package: metadata.Distribution, record: str) -> Layer:
    """RECORD has a hash of each file, so the files need not be read to name the layer."""
    rows = sorted(
        row
        for row in csv.reader(record.splitlines())
        if row and "__pycache__" not in row[0] and not any(fnmatch(row[0], p) for p in UNUSED)
    )
    content = [row for row in rows if ".dist-info/" not in row[0] or row[0].endswith("/METADATA")]
    digest = hashlib.sha256(repr(content).encode()).hexdigest()[:20]
    root = Path(str(package.locate_file("")))
    files = {row[0]: root / row[0] for row in rows}
    return Layer(f"{name}-{digest}", files, sum(int(row[2] or 0) for row in rows))


def _loose_files(
    name: str, package: metadata.Distribution, record: str
) -> Iterator[tuple[str, Path]]:
    """Its modules from wherever Python finds them, and the metadata that holds its entry points."""
    modules = set((package.read_text("top_level.txt") or "").split())
    modules |= {point.module.partition(".")[0] for point in package.entry_points}
    modules |= {name.replace("-", "_")} if name != PRODUCT else set()
    modules |= set(_on_its_path(package, record)) if name != PRODUCT else set()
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


def _on_its_path(package: metadata.Distribution, record: str) -> Iterator[str]:
    """The packages in the folders that an editable install adds to the path."""
    for row in csv.reader(record.splitlines()):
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
