"""Prints what two roles really have, as /proc tells it: `python -m ... RUNTIME SETTINGS TEST...`"""

import json
import os
import sys
from dataclasses import replace
from pathlib import Path

import psutil

from orchestrator.engine import device_worker
from orchestrator.engine.local import local_dispatcher
from orchestrator.inventory.records import Engine
from orchestrator.runtime.launch import launch_for
from orchestrator.scenario.model import Container
from tests.support.bench import Bench, survey

KINDS = ("pid", "ipc", "net", "mnt")
DEVICE = "/dev/kmsg"
"""Stands in for a GPU's node: no runtime gives it unasked."""


def _facts(pid):
    proc = Path(f"/proc/{pid}")
    status = dict(line.split(":", 1) for line in (proc / "status").read_text().splitlines())
    mounts = [line.split() for line in (proc / "mounts").read_text().splitlines()]
    shm = (proc / "root/dev/shm").stat()
    return {
        **{kind: str((proc / "ns" / kind).readlink()) for kind in KINDS},
        "shm": [shm.st_dev, shm.st_ino],
        "shm_kind": [mount[2] for mount in mounts if mount[1] == "/dev/shm"][-1],
        "read_only": {mount[1]: "ro" in mount[3].split(",") for mount in mounts},
        "no_devices": [mount[1] for mount in mounts if "nodev" in mount[3].split(",")],
        "inner_pid": int(status["NSpid"].split()[-1]),
        "uid": int(status["Uid"].split()[0]),
        "capabilities": int(status["CapEff"], 16),
        "environment": psutil.Process(pid).environ(),
        "devices": [str(path.relative_to(proc / "root")) for path in _devices(proc / "root/dev")],
        "marks": [str(path.relative_to(proc / "root")) for path in proc.glob("root/mnt/*/mark")],
    }


def _devices(folder):
    found = (Path(top, name) for top, _, names in os.walk(folder) for name in names)
    return [path for path in found if not path.is_symlink() and path.is_char_device()]


def _roles():
    listed = psutil.process_iter(["cmdline", "ppid", "uids"])
    ours = (p for p in listed if p.info["uids"].real == os.getuid() and p.info["cmdline"])
    roles = {p.pid: p for p in ours if p.info["cmdline"][2:4] == ["-m", "orchestrator.role"]}
    return {pid for pid, each in roles.items() if each.info["ppid"] in roles}


def _with_device(*arguments, **keywords):
    return replace(launch_for(*arguments, **keywords), gpu_files=(DEVICE,))


def main(runtime, settings, *tests):
    node = survey().model_copy(update={"runtimes": {runtime: Engine()}})
    container, found = Container(runtime=runtime, **json.loads(settings)), []
    device_worker.launch_for = _with_device
    with local_dispatcher(node, container) as dispatcher:
        opened = Bench(dispatcher, node, container)
        for test in map(json.loads, tests):
            before = _roles()
            case = opened.one(workload="host-shm", sizes=4103, **test)
            roles = [_facts(pid) for pid in _roles() - before]
            found.append({"case": case.model_dump(mode="json"), "roles": roles})
    print(json.dumps({"host": _facts(os.getpid()), "tests": found}))


if __name__ == "__main__":
    main(*sys.argv[1:])
