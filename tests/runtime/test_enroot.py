"""What Enroot is asked, against the rules of its source: `enroot.in` and `src/runtime.sh`.

Enroot has no package, so a script that records its call stands in for it here.
"""

import ctypes
import json
import os
import re
import sys

import pytest

from orchestrator.runtime import command, enroot
from orchestrator.runtime.launch import Launch
from orchestrator.scenario.model import Mount
from tests.support.command import wait_until

WITH_VALUE = {"--conf", "--mount", "--env", "--rc"}
AFTER_4_1_2 = {"--pid", "--net", "--ipc", "--uts"}
AWKWARD = "a b:c,${HOME}\\040$(id)"
RECORDER = """#!{python}
import json, os, subprocess, sys
if "--help" in sys.argv:
    sys.exit(print({usage!r}))
script = sys.argv[sys.argv.index("--conf") + 1]
fstab = subprocess.check_output(["bash", "-ec", 'source "$0"; declare -F rc >&2; mounts', script])
root = os.path.join(os.environ["ENROOT_DATA_PATH"], "root")
open("{folder}/fstab", "wb").write(fstab)
json.dump([sys.argv[1:], dict(os.environ), os.path.isdir(root)], open("{folder}/call", "w"))
"""


def entries(fstab):
    """As the C library reads them, whose escapes Enroot's own reader follows."""
    libc = ctypes.CDLL(None)
    libc.setmntent.restype = ctypes.c_void_p
    libc.getmntent.restype = ctypes.POINTER(ctypes.c_char_p * 4)
    file = ctypes.c_void_p(libc.setmntent(bytes(fstab), b"r"))
    while entry := libc.getmntent(file):
        yield [field.decode() for field in entry.contents]
    libc.endmntent(file)


@pytest.mark.parametrize("options", [set(), AFTER_4_1_2], ids=["4.1.2", "later"])
def test_a_private_role_is_asked_for_in_words_that_enroot_takes(tmp_path, monkeypatch, options):
    recorder = RECORDER.format(python=sys.executable, folder=tmp_path, usage=" ".join(options))
    (tmp_path / "enroot").write_text(recorder)
    (tmp_path / "enroot").chmod(0o755)
    (tmp_path / AWKWARD).mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    enroot._has_namespaces.cache_clear()
    made_by_us = []
    monkeypatch.setattr(command, "in_namespaces", lambda _, kinds: made_by_us.extend(kinds) or [])
    mount = Mount(source=str(tmp_path / AWKWARD), target=f"/{AWKWARD}")
    launch = Launch("private", tmp_path, mounts=(mount,), gpu_files=("/dev/nvidia0",))
    assert wait_until(enroot.start(launch, tmp_path / "socket", 41, tmp_path / "log").ended)
    (verb, *arguments), environment, has_root = json.loads((tmp_path / "call").read_text())

    flags = set()
    while arguments[0].startswith("-"):
        if (option := arguments.pop(0)) not in WITH_VALUE:
            flags.add(option)
        elif option == "--env":
            assert re.match(r"[A-Za-z_]\w*=", arguments.pop(0))
        else:
            arguments.pop(0)
    assert flags <= options
    assert sorted([*made_by_us, *(flag[2:] for flag in flags)]) == ["ipc", "net", "pid"]
    assert (verb, arguments[0], has_root) == ("start", "root", True)  # A name, with no slash.
    assert environment["ENROOT_ROOTFS_WRITABLE"] == "n"

    mounts = {target: (source, how) for source, target, _, how in entries(tmp_path / "fstab")}
    source, how = mounts[f"/{AWKWARD}"]
    assert (source, {"ro", "rbind", "x-create=auto"} <= {*how.split(",")}) == (mount.source, True)
    assert mounts["/dev/nvidia0"][0] == "/dev/nvidia0"
    assert ("/proc" in mounts) == ("--pid" not in flags)
