"""Nodes of the test cluster whose logins land in another system: an older one, or aarch64."""

import secrets
import shutil
import subprocess
from pathlib import Path

from tests.support.cluster import ROOT, Testbed
from tests.support.command import Finished, write_scenario
from tests.support.images import _mirror
from tests.support.tools import require_programs

ENTER = ROOT / "tests/cluster/testbed/other-system"
NEEDED = ("sh", "uname", "timeout", "head")
"""The programs that docs/nodes.md asks of every node."""
NEEDED_FOR_A_BUNDLE = ("tar", "gzip", "mkdir", "mv", "rm", "touch")


def _mount_points(root):
    for name in ("proc", "dev", "sys", "tmp", "home", "shared", "etc", "mnt"):
        (root / name).mkdir(exist_ok=True)
    for name in ("hosts", "resolv.conf"):
        (root / "etc" / name).touch()


def old_system(folder):
    """glibc 2.28, as RHEL 8 has it, and BusyBox. It has no Python, no libstdc++ and no bash."""
    require_programs("micromamba", "busybox")
    fetched, root = folder / "sysroot", folder / "old"
    create = ("micromamba", "create", "-qy", "-p", fetched, "-c", "conda-forge", "--no-deps")
    subprocess.run([*create, "sysroot_linux-64=2.28"], check=True)
    [sysroot] = fetched.glob("*/sysroot")
    for name in ("lib64", "bin"):
        (root / name).mkdir(parents=True)
    for library in (sysroot / "lib64").glob("*.so.*"):
        shutil.copy(library, root / "lib64")
    shutil.copy(sysroot / "usr/bin/getconf", root / "bin")
    shutil.copy(shutil.which("busybox"), root / "bin")
    for name in NEEDED + NEEDED_FOR_A_BUNDLE:
        (root / "bin" / name).symlink_to("busybox")
    _mount_points(root)
    shutil.rmtree(fetched)
    return root


def arm_system(folder):
    """Debian's essential packages for aarch64, and the emulator, which is not installed here."""
    require_programs("debootstrap", "apt-get", "dpkg")
    root = folder / "arm"
    options = ("--arch=arm64", "--foreign", "--variant=minbase")
    subprocess.run(["debootstrap", *options, "bookworm", root, _mirror()], check=True)
    subprocess.run(["apt-get", "download", "qemu-user-static"], cwd=folder, check=True)
    subprocess.run(["dpkg", "-x", next(folder.glob("qemu*.deb")), folder / "qemu"], check=True)
    if (root / "proc").is_symlink():  # As debootstrap leaves it when it runs in a container.
        (root / "proc").unlink()
    _mount_points(root)
    return root, folder / "qemu/usr/bin/qemu-aarch64-static"


class MixedSite(Testbed):
    def __init__(self, folder):
        super().__init__(f"orchestrate-test-{secrets.token_hex(4)}")
        self.folder = folder
        self._other = set()

    def add_other(self, host, *system, env=()):
        """`system` is the root folder and, if it needs one, the emulator."""
        self._other.add(host)
        self.add(host, python="", env=env, mounts=[*system, ENTER])
        command = " ".join(map(str, (ENTER, *system)))
        self.shell(host, f"sed -i 's|^|command=\"{command}\" |' /home/ops/.ssh/authorized_keys")

    def _boot(self, host, options, *more, **others):
        # Docker's own profiles refuse user namespaces.
        allowed = ["--security-opt=seccomp=unconfined", "--security-opt=apparmor=unconfined"]
        super()._boot(host, [*options, *allowed * (host in self._other)], *more, **others)

    def on_controller(self, *command, env=()):
        return subprocess.run(
            self.command(*command, env=env),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, name, scenario, env=()):
        folder = Path(self.folder, name)
        folder.mkdir()
        path = write_scenario(folder, {"name": name, **scenario})
        done = self.on_controller("orchestrate", "run", path, "--out", folder / "run", env=env)
        print(done.stdout)
        return Finished(done.returncode, done.stdout, folder / "run")
