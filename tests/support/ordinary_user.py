"""Runs commands as a user who is not root and may not use Docker, with Apptainer or Podman.

The machine gets no account. Each command has a mount namespace with its own /etc/passwd, in which
the folders that hold Python and the checkout are open to that user.
"""

import fcntl
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil

from tests.support.tools import ROOT, require, require_programs

NAME = "orchestrate-test"
ENROOT = shutil.which("enroot")
"""It has no package, so it is tested only where someone has installed it."""
_APPTAINER = "apptainer=1.4.5"
_RUNTIMES = ("apptainer", "singularity", "podman", "enroot", "docker", "dockerd")


@cache
def apptainer_folder():
    """The folder with conda-forge's Apptainer, which is installed on first use."""
    prefix = Path.home() / ".cache/orchestrate-tests" / _APPTAINER.replace("=", "-")
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with prefix.with_name("apptainer.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "whole").exists():
            require_programs("micromamba")
            shutil.rmtree(prefix, ignore_errors=True)
            create = ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", _APPTAINER]
            subprocess.run(create, check=True)
            (prefix / "whole").touch()
    return prefix / "bin"


def _opened(needed, stage):
    """Shell lines that cover each closed folder with an open one, which has only what is needed."""
    closed = {}
    for path in sorted({each.resolve() for each in needed}):
        if shut := [folder for folder in path.parents if not folder.stat().st_mode & 0o001]:
            closed.setdefault(shut[-1], []).append(path)
    for folder, paths in closed.items():
        yield "mount", "-t", "tmpfs", "-o", "mode=755", "open", stage
        for path in paths:
            yield "mkdir", "-p", stage / path.relative_to(folder)
            yield "mount", "--rbind", path, stage / path.relative_to(folder)
        yield "mount", "--move", stage, folder


class User:
    def __init__(self, home, uid):
        self.home, self.uid = home, uid
        self.tmp = self.folder("t")
        """Where its runs have their workspaces."""
        accounts = {
            "passwd": f"{NAME}:x:{uid}:{uid}::{home}:/bin/sh",
            "group": f"{NAME}:x:{uid}:",
            **dict.fromkeys(("subuid", "subgid"), f"{NAME}:{(uid - 40000) << 16}:65536"),
        }
        needed = [ROOT, Path(sys.prefix), Path(sys.base_prefix), apptainer_folder().parent]
        self._set_up = list(_opened(needed, self.folder("stage")))
        # A mount over a single file would go if anyone replaced that file meanwhile.
        (own := home / "etc").mkdir(mode=0o755)
        for name, line in accounts.items():
            (own / name).write_text(f"{Path('/etc', name).read_text()}{line}\n")
        self._set_up.append(("mount", "-t", "overlay", "-o", f"lowerdir={own}:/etc", "etc", "/etc"))
        self._set_up.append(("mount", "-t", "tmpfs", "-o", "mode=1777", "shm", "/dev/shm"))

    def folder(self, name):
        (path := self.home / name).mkdir(exist_ok=True)
        os.chown(path, self.uid, self.uid)
        return path

    def path_with(self, *runtimes):
        """A PATH with the machine's programs, but of all runtimes only these."""
        folder = self.home / "-".join(["bin", *runtimes])
        if not folder.exists():
            folder.mkdir()
            tops = ["/usr/sbin", "/usr/bin", *([Path(ENROOT).parent] if ENROOT else [])]
            programs = {each.name: each for top in tops for each in Path(top).iterdir()}
            programs |= {name: apptainer_folder() / name for name in _RUNTIMES[:2]}
            for name, program in programs.items():
                if name in runtimes or name not in _RUNTIMES:
                    (folder / name).symlink_to(program)
        return str(folder)

    def prefix(self, *runtimes, env=None, first=()):
        """Goes before a command. `first` are commands for root to run in its mount namespace."""
        lines = [shlex.join(map(str, line)) for line in (*self._set_up, *first)]
        variables = {
            "PATH": self.path_with(*runtimes),
            "HOME": self.home,
            "PYTHONPATH": ROOT,
            "ORCHESTRATE_TMPDIR": self.tmp,
            "ORCHESTRATE_LOCKS": self.home / "locks",
            "XDG_RUNTIME_DIR": self.folder("run"),
        } | (env or {})
        return [
            *("unshare", "--mount", "sh", "-ec", "\n".join([*lines, 'cd "$0"; exec "$@"'])),
            str(self.home),
            *("setpriv", f"--reuid={self.uid}", f"--regid={self.uid}", "--clear-groups"),
            *("env", "-i", *(f"{name}={value}" for name, value in variables.items())),
        ]

    def processes(self):
        listed = psutil.process_iter(["uids", "status", "cmdline"])
        ours = (p for p in listed if p.info["uids"].real == self.uid)
        return [p for p in ours if p.info["status"] != "zombie"]

    def end_processes(self):
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()


@contextmanager
def ordinary_user():
    require(os.getuid() == 0, "root, to become another user")
    require_programs("podman", "newuidmap", "setpriv")
    home = Path(tempfile.mkdtemp(prefix="u", dir="/tmp"))
    # Tests in parallel each need a user whose processes are theirs alone.
    user = User(home, 50000 + os.getpid() % 10000)
    home.chmod(0o755)
    os.chown(home, user.uid, user.uid)
    try:
        yield user
    finally:
        user.end_processes()
        shutil.rmtree(home)
