"""Makes a bundle, at the versions that this machine has installed."""

import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from orchestrator.cluster.bundles import bundle
from orchestrator.cluster.bundles.bundle import Manifest, Packed
from orchestrator.cluster.bundles.fetch import fetch_python, fetch_wheels, find_conda
from orchestrator.cluster.bundles.interpreter import compile_for_nodes, pack_interpreter
from orchestrator.cluster.bundles.platforms import Platform
from orchestrator.cluster.fit import PYTHON
from orchestrator.cluster.layers import is_portable, library, pack
from orchestrator.cluster.packages import Package, name_of, required
from orchestrator.scenario.model import Scenario


def make_bundle(
    platform: Platform, scenario: Scenario | None, folder: Path, say: Callable[[str], None]
) -> Path:
    """With a scenario it holds what that needs, and otherwise what any could."""
    conda = find_conda()
    folder.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix="orchestrate-bundle-") as scratch,
        tempfile.TemporaryDirectory(prefix=".draft-", dir=folder) as drafts,
    ):
        prefix, layers = Path(scratch).resolve() / "python", Path(drafts)
        say(f"{platform}: getting Python {PYTHON} with {Path(conda).name}")
        fetch_python(conda, platform, prefix)
        say(f"{platform}: getting the libraries with pip")
        fetched = _fetch_libraries(platform, scenario, prefix, Path(scratch) / "wheels")
        say(f"{platform}: packing")
        with ThreadPoolExecutor(4) as pool:
            interpreter = pool.submit(pack_interpreter, prefix, layers)
            packed = pool.map(lambda name: _pack_library(name, fetched[name], layers), fetched)
            manifest = Manifest(
                machine=platform.machine,
                glibc=platform.glibc,
                python=PYTHON,
                libraries=dict(zip(fetched, packed, strict=True)),
                interpreter=interpreter.result(),
            )
        bundle.write(manifest, layers, layers / manifest.file_name)
        return (layers / manifest.file_name).replace(folder / manifest.file_name)


def _fetch_libraries(
    platform: Platform, scenario: Scenario | None, prefix: Path, folder: Path
) -> dict[str, metadata.Distribution]:
    fetched: dict[str, metadata.Distribution] = {}

    def fetch(wanted: dict[str, str], index: bool = True) -> None:
        if wanted:
            target = folder / str(len(fetched))
            needs = [name + versions for name, versions in wanted.items()]
            fetch_wheels(prefix, platform, needs, target, index=index)
            for name in wanted:
                [fetched[name]] = metadata.distributions(name=name, path=[str(target)])

    def foreign(need: Requirement) -> Package:
        if (name := name_of(need)) not in fetched:
            fetch({name: str(need.specifier)})
        return fetched[name]

    needed = required(scenario, platform.machine, foreign)
    packages = {name_of(need): package for _, need, package in needed}
    compiled = {n: p for n, p in packages.items() if n not in fetched and not is_portable(n, p)}
    for index in (False, True):
        fetch({n: f"=={p.version}" for n, p in compiled.items() if _from_index(p) == index}, index)
    return dict(sorted(fetched.items()))


def _from_index(package: Package) -> bool:
    """If it came from a file or a repository, an index may have a stranger's of the same name.

    conda's packages are built from files, and bear the names that they have in the index.
    """
    assert isinstance(package, metadata.Distribution)
    by_conda = (package.read_text("INSTALLER") or "").strip() == "conda"
    return by_conda or not package.read_text("direct_url.json")


def _pack_library(name: str, package: metadata.Distribution, folder: Path) -> Packed:
    layer = library(name, package)
    root = Path(str(package.locate_file("")))
    for source in layer.files.values():
        compile_for_nodes(source, root)
    requires = package.requires or []
    packed = Packed(layer=layer.name, size=layer.size, version=package.version, requires=requires)
    pack(layer, folder / packed.member)
    return packed
