"""The runtime `enroot`.

A role gets none of the site's hooks and mounts, which would add the home and all of /dev. So it
has what it has under the other runtimes, and the node needs no libnvidia-container.
"""

import re
from functools import cache
from pathlib import Path

from orchestrator.inventory.records import Engine
from orchestrator.runtime import command, images
from orchestrator.runtime.launch import Launch
from orchestrator.runtime.stack import Stack, named, nodes_own

_IMAGE = "enroot.root"
_DEVICES = tuple(f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom"))
_TMPFS = "x-create=dir,rw,nosuid,mode=1777"
_OFF = (
    *("LOGIN_SHELL", "ROOTFS_WRITABLE", "REMAP_ROOT"),
    *("UNSHARE_PID", "UNSHARE_IPC", "UNSHARE_NET", "UNSHARE_UTS"),
)
# `--mount` cannot take a path with a colon or a space. `rc` replaces the image's entry point.
_CONFIGURATION = """\
mounts() {
    cat "$ORCHESTRATE_FSTAB"
}
rc() {
    exec "$@"
}
"""


def probe() -> Engine | None:
    return command.found("enroot")


def version() -> str:
    return command.version(command.program("enroot"), "version")


@cache
def _has_namespaces() -> bool:
    """Enroot has options for them only after 4.1.2."""
    usage = [command.program("enroot"), "start", "--help"]
    return "--pid" in command.ask("Enroot could not list its options", usage)


def environment(workspace: Path, containers: Path) -> dict[str, str]:
    own = workspace / "enroot"
    places = {name: own / name.lower() for name in ("RUNTIME", "CACHE", "CONFIG", "SYSCONF")}
    places |= {"DATA": containers, "TEMP": workspace}
    settings = {f"ENROOT_{name}_PATH": str(path) for name, path in places.items()}
    settings |= {f"ENROOT_{name}": "n" for name in _OFF}
    return command.environment_for(workspace) | settings


def _unpack(launch: Launch, file: Path) -> str:
    create = [command.program("enroot"), "create", "--force", "--name", _IMAGE, str(file)]
    settings = environment(launch.workspace, launch.workspace)
    command.ask(f"Enroot could not unpack {launch.image}", create, settings, command.UNPACK_TIME)
    return _IMAGE


def _stack(launch: Launch) -> Stack:
    if not launch.image:
        return nodes_own(launch, "root")
    file = images.file_of(launch.image, launch.workspace)
    root = images.once(launch.workspace / "enroot.image", lambda: _unpack(launch, file))
    return named(launch, root, images.described(launch.image, file))


def _bind(source: str, target: str, writable: bool = True) -> str:
    paths = (re.sub(r"[ \t\n\\]", lambda c: f"\\{ord(c[0]):03o}", p) for p in (source, target))
    return f"{' '.join(paths)} none x-create=auto,rbind,nosuid,{'rw' if writable else 'ro'},rslave"


def _fstab(launch: Launch, request: command.Request, own_namespaces: bool) -> list[str]:
    lines = [f"tmpfs {folder} tmpfs {_TMPFS}" for folder in ("/dev", "/tmp")]
    if launch.isolation == "private":
        lines.append(f"tmpfs /dev/shm tmpfs {_TMPFS}")
    else:
        lines.append(_bind(str(command.shared_memory(launch)), "/dev/shm"))
    if not own_namespaces:  # With `--pid` and `--net`, Enroot mounts new ones.
        lines.append(_bind("/proc", "/proc"))
    if launch.host_network or not own_namespaces:
        lines.append(_bind("/sys", "/sys", writable=False))
    lines += [_bind(file, file) for file in _DEVICES + request.devices]
    return lines + [_bind(source, target, rw) for target, (source, rw) in request.binds.items()]


def _make_mount_points(root: Path, request: command.Request) -> None:
    """Those that Enroot makes have no permissions, and could not be removed with the workspace."""
    folders = (target for target, (source, _) in request.binds.items() if Path(source).is_dir())
    root = root.resolve()
    for folder in ("/dev", "/proc", "/sys", "/tmp", *folders):
        if (place := (root / folder.lstrip("/")).resolve()).is_relative_to(root):
            place.mkdir(parents=True, exist_ok=True)


def start(launch: Launch, socket: Path, pid: int, log: Path) -> command.RoleCommand:
    program, stack = command.program("enroot"), _stack(launch)
    kinds = ["ipc", "pid"] + ["net"] * (not launch.host_network)
    # Its own options also work where AppArmor lets only Enroot make namespaces.
    own_namespaces = launch.isolation == "private" and _has_namespaces()
    prefix = [] if own_namespaces else command.in_namespaces(launch, kinds)
    request = command.request_for(launch, stack, socket, pid)
    fstab, configuration = request.folder / "fstab", request.folder / "enroot.sh"
    fstab.write_text("\n".join([*_fstab(launch, request, own_namespaces), ""]))
    configuration.write_text(_CONFIGURATION)
    containers = launch.workspace if launch.image else request.folder
    _make_mount_points(containers / stack.image, request)
    arguments = [
        *(*prefix, program, "start", "--conf", str(configuration)),
        *(f"--{kind}" for kind in kinds if own_namespaces),
        *(("--env", f"LD_LIBRARY_PATH={request.library_path}") if request.library_path else ()),
        *(stack.image, *request.command),
    ]
    settings = environment(launch.workspace, containers)
    settings["ORCHESTRATE_FSTAB"] = str(fstab)
    return command.RoleCommand(request, arguments, settings, log)
