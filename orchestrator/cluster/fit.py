"""Whether a node can run the controller's libraries, or those that it has installed."""

import platform
import re
import sys
from collections.abc import Iterable, Mapping
from importlib import metadata

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from orchestrator.cluster.packages import Package, name_of, wheel_platforms
from orchestrator.cluster.protocol import Message
from orchestrator.errors import Unavailable

PYTHON = "{}.{}{}".format(*sys.version_info[:2], sys.abiflags.strip("d"))
"""The controller's version, as far as it decides which wheels load and which Ray can join."""

OLD_TAGS = {"manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}
"""The glibc that each stands for (PEP 600)."""

Glibc = tuple[int, int]


def glibc_version(text: str) -> Glibc | None:
    found = re.match(r"(\d{1,3})\.(\d{1,3})", text)
    return (int(found[1]), int(found[2])) if found else None


def least_glibc(package: metadata.Distribution) -> Glibc | None:
    """What its wheel's tags promise. One that was built on the controller promises nothing."""
    promised = []
    for tag in wheel_platforms(package):
        if found := re.match(r"manylinux_(\d+)_(\d+)_", tag):
            promised.append((int(found[1]), int(found[2])))
        elif old := OLD_TAGS.get(tag.partition("_")[0]):
            promised.append(old)
    return min(promised, default=None)


def glibc_needs(packages: Mapping[str, Package]) -> dict[str, Glibc]:
    return {
        f"{name} {package.version}": least
        for name, package in packages.items()
        if isinstance(package, metadata.Distribution) and (least := least_glibc(package))
    }


def check_machine(machine: str) -> None:
    if machine != platform.machine():
        raise Unavailable(
            "architecture-mismatch", f"it is {machine} and the controller is {platform.machine()}"
        )


def check_glibc(theirs: str, needs: Mapping[str, Glibc]) -> None:
    has = glibc_version(theirs)
    if newer := [f"{name} needs {v[0]}.{v[1]}" for name, v in needs.items() if has and v > has]:
        reason = f"it has glibc {theirs}, and the controller's {', '.join(sorted(newer))}"
        raise Unavailable("environment-unusable", reason)


def check_python(theirs: Message, wanted: str) -> None:
    if theirs.get("broken"):
        raise Unavailable("python-missing", f"its {wanted} does not start: {theirs['broken']}")
    if theirs["python"] is None:
        raise Unavailable("python-missing", f"it has no {wanted}")
    if (theirs["kind"], theirs["version"]) != (platform.python_implementation(), PYTHON):
        raise Unavailable(
            "python-mismatch",
            f"its {theirs['python']} is {theirs['kind']} {theirs['version']} and the controller "
            f"has {PYTHON}",
        )
    if theirs["lacks"]:
        reason = f"its {theirs['python']} lacks what the libraries need: {theirs['lacks']}"
        raise Unavailable("environment-unusable", reason)


def unmet(needs: Iterable[Requirement], versions: Mapping[str, str]) -> list[str]:
    """Each of the requirements that those versions do not meet, in words."""
    found = []
    for need in needs:
        name = name_of(need)
        if name not in versions:
            found.append(f"lacks {name}{need.specifier}")
        elif not _meets(versions[name], need):
            found.append(f"has {name} {versions[name]} and needs {need.specifier}")
    return list(dict.fromkeys(found))


def _meets(version: str, need: Requirement) -> bool:
    try:
        return need.specifier.contains(Version(version), prereleases=True)
    except InvalidVersion:
        return not need.specifier
