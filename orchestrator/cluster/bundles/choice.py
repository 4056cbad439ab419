"""Chooses the bundle for a node, or says why there is none."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from orchestrator.cluster.bundles.bundle import SUFFIX, Bundle, Packed, default_folder
from orchestrator.cluster.bundles.platforms import DEFAULT_GLIBC, MACHINES, OLDEST_GLIBC
from orchestrator.cluster.fit import PYTHON, glibc_version, unmet
from orchestrator.cluster.layers import Environment, environment_of, is_portable
from orchestrator.cluster.packages import Package, name_of, required
from orchestrator.errors import Unavailable
from orchestrator.scenario.model import Scenario


@dataclass(frozen=True)
class Choice:
    bundle: Bundle
    libraries: tuple[Packed, ...]
    """Those of its libraries that the scenario needs."""
    portable: Environment
    """All else, which comes from the controller."""


class NoBundle(Exception):
    """None is for the node's platform. The text says what there is, and what to do."""


def _files(scenario: Scenario) -> Iterator[Path]:
    named = scenario.environment.bundles
    for place in [default_folder()] if named is None else map(Path, named):
        if place.is_dir():
            yield from sorted(place.glob(f"[!.]*{SUFFIX}"))
        elif named:
            yield place


def choose(scenario: Scenario, machine: str, glibc: str) -> Choice:
    """Of those that fit, the one for the newest glibc. If the node's is unknown, for the oldest."""
    has = glibc_version(glibc)
    bundles, unreadable, stale = [], [], []
    for path in _files(scenario):
        try:
            bundles.append(Bundle(path))
        except Unavailable as error:
            unreadable.append(error)
    for bundle in sorted(bundles, key=lambda each: each.manifest.glibc, reverse=bool(has)):
        if bundle.manifest.machine == machine and (not has or bundle.manifest.glibc <= has):
            try:
                return _for_scenario(bundle, scenario)
            except Unavailable as error:
                stale.append(error)
    if machine not in MACHINES:
        raise NoBundle(f"bundles are only for {' and '.join(MACHINES)}")
    if has and has < OLDEST_GLIBC:
        raise NoBundle("no bundle runs on a glibc before {}.{}".format(*OLDEST_GLIBC))
    option = " --glibc {}.{}".format(*has) if has and has < DEFAULT_GLIBC else ""
    make = f"`orchestrate bundle {machine}{option}`"
    if faults := stale + unreadable:
        raise Unavailable(faults[0].code, f"{faults[0].reason}; make it again with {make}")
    others = [f"{each.path.name} is for {each.manifest.platform}" for each in bundles]
    node = f"{machine} with glibc {glibc}" if has else machine
    there = f"no bundle is for {node} ({', '.join(others)}); " if others else ""
    raise NoBundle(f"{there}make a bundle for it with {make}")


def _for_scenario(bundle: Bundle, scenario: Scenario) -> Choice:
    manifest = bundle.manifest

    def stale(*reasons: str) -> Unavailable:
        return Unavailable("bundle-stale", f"{bundle.path} is stale: it {', and '.join(reasons)}")

    def foreign(need: Requirement) -> Package:
        if reasons := unmet([need], {name: p.version for name, p in manifest.libraries.items()}):
            raise stale(*reasons)
        return manifest.libraries[name_of(need)]

    if manifest.python != PYTHON:
        raise stale(f"has Python {manifest.python} where the controller has {PYTHON}")
    needed = required(scenario, manifest.machine, foreign)
    packages = {name_of(need): package for _, need, package in needed}
    portable = {name: package for name, package in packages.items() if is_portable(name, package)}
    compiled, reasons = sorted(packages.keys() - portable.keys()), []
    for name in compiled:
        ours, packed = packages[name].version, manifest.libraries.get(name)
        if not packed:
            reasons.append(f"lacks {name} {ours}")
        elif packed.version != ours:
            reasons.append(f"has {name} {packed.version} where the controller has {ours}")
    if reasons:
        raise stale(*reasons)
    libraries = tuple(manifest.libraries[name] for name in compiled)
    return Choice(bundle, libraries, environment_of(portable))
