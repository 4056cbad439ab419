"""The product's images, built by the installed wheel on a base that debootstrap makes.

The base and the four images stay in the engine as `orchestrate-test*`, so that only the first run
on a machine is slow.
"""

import fcntl
import os
import shutil
import ssl
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.tools import ROOT, require, require_docker, require_programs

PREFIX, TAG = "orchestrate-test", "latest"
BASE = f"{PREFIX}-base"
ORCHESTRATOR = f"{PREFIX}:{TAG}"

_CACHE = Path.home() / ".cache/orchestrate-tests"
_SUITE = "bookworm"
# The recipes ask for these too. They unpack much faster here than in a container.
_PREINSTALLED = "ca-certificates,python3-venv"
_NOT_NEEDED = ("var/cache/apt", "var/lib/apt/lists", "usr/share/doc", "usr/share/locale")


def role_image(name):
    return f"{PREFIX}-{name}:{TAG}"


def docker(*arguments, **how):
    done = subprocess.run(
        ["docker", *map(str, arguments)], capture_output=True, text=True, check=False, **how
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def _mirror():
    listed = subprocess.check_output(
        ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"], text=True
    )
    require(listed.split(), "Debian among apt's sources, after `apt-get update`")
    return listed.split()[0]


def _bootstrapped():
    archive = _CACHE / f"{_SUITE}.tar"
    if not archive.exists():
        require_programs("debootstrap")
        require(os.getuid() == 0, "root, for debootstrap")
        archive.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=archive.parent) as scratch:
            root, draft = Path(scratch, "root"), Path(scratch, "draft.tar")
            options = ("--variant=minbase", f"--include={_PREINSTALLED}")
            subprocess.run(["debootstrap", *options, _SUITE, root, _mirror()], check=True)
            left_out = [f"--exclude=./{folder}/*" for folder in _NOT_NEEDED]
            subprocess.run(["tar", "-C", root, *left_out, "-cf", draft, "."], check=True)
            draft.replace(archive)
    return archive


def install_wheel(folder):
    """Returns the folder that it is installed in."""
    quietly = {"check": True, "stdout": subprocess.DEVNULL}
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, **quietly)
    shutil.unpack_archive(next(folder.glob("*.whl")), folder / "site", "zip")
    return folder / "site"


def _start_build(site, *names):
    ca_bundle = ssl.get_default_verify_paths().cafile
    return subprocess.Popen(
        [
            *(sys.executable, "-m", "orchestrator", "image", "build", *names),
            *("--base", BASE, "--prefix", PREFIX, "--tag", TAG, "--network", "host"),
            *(("--ca-bundle", ca_bundle) if ca_bundle else ()),
        ],
        cwd=site,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def build_all(folder):
    """Test files that run side by side take turns, and the second finds all in the cache."""
    require_docker()
    _CACHE.mkdir(parents=True, exist_ok=True)
    with (_CACHE / "images.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _build_all(folder)


def _build_all(folder):
    if not docker("images", "-q", BASE):
        docker("import", _bootstrapped(), BASE)
    site = install_wheel(folder)
    with _start_build(site, "orchestrator") as longest:
        # The others can start once the layers that they share with it are there.
        said = ""
        for line in longest.stdout:
            said += line
            if "openssh-client" in line:
                break
        with _start_build(site, "level-zero", "cuda", "rdma") as others:
            said += others.stdout.read() + longest.stdout.read()
    assert (longest.returncode, others.returncode) == (0, 0), said


@contextmanager
def altered(image, folder, *changes):
    """The image with `folder` at /extra, and with Dockerfile instructions such as ENV."""
    container = docker("create", image, "true")
    try:
        docker("cp", folder, f"{container}:/extra")
        made = docker("commit", *(f"--change={change}" for change in changes), container)
    finally:
        docker("rm", container)
    try:
        yield made
    finally:
        docker("rmi", "--force", "--no-prune", made)
