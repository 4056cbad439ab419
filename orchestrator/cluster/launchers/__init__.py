"""Finds a launcher by name: a built-in one, or one that another package adds."""

from typing import TYPE_CHECKING

from orchestrator.cluster.launchers.launcher import Launcher
from orchestrator.errors import BadInput
from orchestrator.registry import Registry

if TYPE_CHECKING:
    from orchestrator.scenario.model import Scenario

BUILT_IN = {  # `auto` takes the first that is a default.
    "ray": f"{__name__}.existing_ray:RayLauncher",
    "slurm": f"{__name__}.slurm:SlurmLauncher",
    "ssh": f"{__name__}.ssh:SshLauncher",
    "kubernetes": f"{__name__}.kubernetes:KubernetesLauncher",
    "local": f"{__name__}.local:LocalLauncher",
}
LAUNCHERS: Registry[type] = Registry("launcher", type, BUILT_IN)


def find_launcher(name: str, ray_address: str | None = None) -> type[Launcher]:
    if name == "auto":
        return next(kind for kind in map(find_launcher, BUILT_IN) if kind.is_default(ray_address))
    if not issubclass(kind := LAUNCHERS.load(name), Launcher):
        raise BadInput(f"launcher {name!r}: {LAUNCHERS.reference(name)} is not a Launcher")
    return kind


def launcher_for(scenario: "Scenario", ray_address: str | None) -> Launcher:
    kind = find_launcher(scenario.launcher, ray_address)
    if kind.uses_ray_address != bool(ray_address):
        verb = "takes no" if ray_address else "needs"
        raise BadInput(f"the scenario's launcher, {kind.name}, {verb} --ray-address")
    return kind(scenario, ray_address)
