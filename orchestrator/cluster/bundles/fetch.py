"""Gets a platform's Python and wheels. Where from is up to the configuration of conda and pip."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from orchestrator.cluster.bundles.platforms import MACHINES, Platform
from orchestrator.cluster.fit import PYTHON
from orchestrator.cluster.protocol import last_lines
from orchestrator.errors import Unavailable

CONDAS = ("micromamba", "mamba", "conda")


def _run(command: Sequence[str | Path], env: Mapping[str, str], what: str, advice: str) -> None:
    done = subprocess.run(
        command,
        env={**os.environ, **env},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    if done.returncode:
        said = last_lines(done.stdout, 6) or f"status {done.returncode}"
        raise Unavailable("bundle-not-made", f"{what}: {said}\n{advice}")


def find_conda() -> str:
    """Their shell hooks define a function, and leave the program's path in a variable."""
    hooked = filter(None, map(os.environ.get, ("MAMBA_EXE", "CONDA_EXE")))
    if found := next(filter(None, map(shutil.which, (*CONDAS, *hooked))), None):
        return found
    raise Unavailable(
        "bundle-not-made",
        "a bundle's Python comes from conda-forge, so making one takes micromamba, mamba or conda, "
        "and none is on the PATH. micromamba is one file, and needs no root.",
    )


def fetch_python(conda: str, platform: Platform, prefix: Path) -> None:
    """With pip, which is plain Python, so the controller needs none of its own."""
    settings = {
        "CONDA_SUBDIR": MACHINES[platform.machine],
        "CONDA_OVERRIDE_GLIBC": "{}.{}".format(*platform.glibc),
        "CONDA_REGISTER_ENVS": "false",
        "MAMBA_COMPILE_PYC": "false",  # That would run the platform's Python.
    }
    options = ("--yes", "--quiet", "--override-channels", "--channel", "conda-forge")
    abi = f"python_abi=*=*_cp{PYTHON.replace('.', '')}"
    packages = (f"python={PYTHON.rstrip('t')}", abi, "libstdcxx", "pip")
    _run(
        [conda, "create", *options, "--prefix", prefix, *packages],
        settings,
        f"{Path(conda).name} could not get Python {PYTHON} for {platform}",
        "A mirror of conda-forge, a proxy and certificates are set in ~/.condarc.",
    )


def fetch_wheels(
    prefix: Path, platform: Platform, wanted: Sequence[str], target: Path, *, index: bool = True
) -> None:
    """Unpacks them in `target`. Nothing of them is built or run."""
    pip = next(prefix.glob("lib/python*/site-packages/pip"))
    options = ["--quiet", "--no-input", "--disable-pip-version-check", "--no-user", "--no-deps"]
    options += ["--no-compile", "--only-binary=:all:", "--root-user-action=ignore"]
    options += [f"--platform={tag}" for tag in platform.wheel_tags()]
    advice = "If there is none for so old a glibc, name the nodes' own with --glibc. pip's "
    advice += "configuration says where it looks: PIP_INDEX_URL, or PIP_FIND_LINKS for a folder."
    if not index:
        options.append("--no-index")
        advice = "It was not installed from an index, so none is asked for it. Build its wheel on "
        advice += "such a machine, and name the wheel's folder in PIP_FIND_LINKS."
    _run(
        [sys.executable, pip, "install", *options, "--target", target, *wanted],
        {},
        f"pip could not get a wheel for {platform}",
        advice,
    )
