"""The platforms that a bundle can be for, and what conda and pip call them."""

import re
from dataclasses import dataclass

from orchestrator.cluster.fit import OLD_TAGS, Glibc
from orchestrator.errors import BadInput
from orchestrator.scenario.environment import OTHER_NAMES

MACHINES = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
"""Those for which Ray has wheels, each with its name in conda."""
DEFAULT_GLIBC = (2, 28)
OLDEST_GLIBC = (2, 17)
"""What conda-forge's Python and Ray's wheels need."""


@dataclass(frozen=True)
class Platform:
    machine: str
    glibc: Glibc

    def __str__(self) -> str:
        return "{} with glibc {}.{}".format(self.machine, *self.glibc)

    def wheel_tags(self) -> list[str]:
        """All that load there, newest first. pip does not work the older ones out."""
        old = {version: tag for tag, version in OLD_TAGS.items()}
        tags: list[str] = []
        for minor in range(self.glibc[1], 4, -1):
            tags += filter(None, [f"manylinux_2_{minor}", old.get((2, minor))])
        # No index has a plain `linux` wheel, but a site's own folder of wheels may.
        return [f"{tag}_{self.machine}" for tag in (*tags, "linux")]


def parse_platform(name: str, glibc: str | None) -> Platform:
    machine = re.sub(r"^linux[-/_]", "", name.strip().lower()).replace("-", "_")
    machine = (OTHER_NAMES | {"64": "x86_64"}).get(machine, machine)
    if machine not in MACHINES:
        raise BadInput(
            f"there is no platform {name!r}. Name what `uname -m` prints on the nodes: "
            + " or ".join(MACHINES)
        )
    if glibc is None:
        return Platform(machine, DEFAULT_GLIBC)
    found = re.fullmatch(r"(?:glibc ?)?2\.([0-9]{1,2})", glibc.strip().lower())
    if not found or (2, int(found[1])) < OLDEST_GLIBC:
        raise BadInput(
            "--glibc takes a version from {}.{} on, ".format(*OLDEST_GLIBC)
            + f"as `getconf GNU_LIBC_VERSION` prints it on the nodes, and not {glibc!r}"
        )
    return Platform(machine, (2, int(found[1])))
