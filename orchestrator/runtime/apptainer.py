"""The runtime `apptainer`, which also goes by its former name, `singularity`."""

import os
import tarfile
from pathlib import Path

from orchestrator.errors import Unavailable
from orchestrator.inventory.records import Engine
from orchestrator.runtime import command, images
from orchestrator.runtime.launch import Launch
from orchestrator.runtime.stack import Stack, named, nodes_own

NAMES = ("apptainer", "singularity")
_PREFIXES = ("APPTAINER", "SINGULARITY")
_CONFINED = ("--contain", "--cleanenv", "--no-eval", "--no-init", "--no-privs", "--pwd=/")
_NOT_MOUNTED = "--no-mount=home,cwd,hostfs,bind-paths"
_MOUNT_POINTS = ("dev", "proc", "sys", "tmp", "var/tmp")
"""Those of its own mounts, which Apptainer does not always make."""
_OWN_NAMESPACES = {"private": ["--ipc", "--pid"], "shared-ipc": ["--pid"]}


def probe() -> Engine | None:
    return command.found(*NAMES)


def version() -> str:
    return command.version(command.program(*NAMES), "--version")


def environment(workspace: Path, library_path: str = "") -> dict[str, str]:
    """The user's own settings could add mounts and variables, and their home may be slow."""
    own = workspace / "apptainer"
    own.mkdir(exist_ok=True)
    settings = {f"_{name}DIR": str(own) for name in ("TMP", "CACHE", "CONFIG")}
    settings |= {"ENV_LD_LIBRARY_PATH": library_path} if library_path else {}
    ours = {prefix + name: value for prefix in _PREFIXES for name, value in settings.items()}
    # Go starts threads by the number of cores, and each takes a PID.
    return command.environment_for(workspace, *_PREFIXES) | ours | {"GOMAXPROCS": "2"}


def _transport(archive: Path) -> str:
    try:
        with tarfile.open(archive) as members:
            return "docker-archive" if "manifest.json" in members.getnames() else "oci-archive"
    except (tarfile.TarError, EOFError):
        raise Unavailable("role-not-started", f"{archive} is no whole tar archive") from None


def _unpack(launch: Launch, file: Path, is_archive: bool) -> str:
    root, link = launch.workspace / "apptainer.root", launch.workspace / "apptainer.source"
    link.unlink(missing_ok=True)
    link.symlink_to(file)  # Apptainer would take a colon in the path for the start of a tag.
    source = f"{_transport(file)}:{link}" if is_archive else str(link)
    build = [command.program(*NAMES), "build", "--force", "--sandbox", "--fix-perms"]
    what = f"Apptainer could not unpack {launch.image}"
    command.ask(what, [*build, root, source], environment(launch.workspace), command.UNPACK_TIME)
    return str(root)


def _stack(launch: Launch) -> Stack:
    if not launch.image:
        empty = launch.workspace / "apptainer.empty"
        for folder in _MOUNT_POINTS:
            (empty / folder).mkdir(parents=True, exist_ok=True)
        return nodes_own(launch, str(empty))
    file = images.file_of(launch.image, launch.workspace)
    root, is_archive = str(file), images.format_of(launch.image) in ("name", "archive")
    if is_archive or not (file.is_dir() or os.access("/dev/fuse", os.R_OK | os.W_OK)):
        record = launch.workspace / "apptainer.image"
        root = images.once(record, lambda: _unpack(launch, file, is_archive))
    return named(launch, root, images.described(launch.image, file))


def start(launch: Launch, socket: Path, pid: int, log: Path) -> command.RoleCommand:
    """Joining an Apptainer instance would share all its mounts, so the holder is our own."""
    program, stack = command.program(*NAMES), _stack(launch)
    joined = command.in_namespaces(launch)
    request = command.request_for(launch, stack, socket, pid)
    binds = {file: (file, True) for file in request.devices}
    if joined:
        shared = str(command.shared_memory(launch))
        # Apptainer would skip a bind from one place in /dev to another, such as a workspace there.
        binds["/dev/shm"] = ("/proc/self/root" * shared.startswith("/dev") + shared, True)
    arguments = [
        *(*joined, program, "--silent", "exec", *_CONFINED, _NOT_MOUNTED),
        *_OWN_NAMESPACES.get(launch.isolation, ()),
        *(() if launch.host_network else ("--net", "--network=none")),
        *(command.csv_mount(target, *bind) for target, bind in (binds | request.binds).items()),
        *(stack.image, *request.command),
    ]
    settings = environment(launch.workspace, request.library_path)
    return command.RoleCommand(request, arguments, settings, log)
