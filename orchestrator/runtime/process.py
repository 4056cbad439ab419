"""The runtime `process`, which starts a role as a plain process."""

import os
import subprocess
import sys
import threading
from pathlib import Path

from orchestrator.runtime import Runtime
from orchestrator.runtime.launch import Launch


class RoleProcess:
    image: str | None = None

    def __init__(self, launch: Launch, socket: Path, pid: int, log: Path) -> None:
        # Ray's variables hold its token.
        inherited = {name: value for name, value in os.environ.items() if name[:4] != "RAY_"}
        environment = inherited | launch.environment()
        path = [*sys.path, *dict(launch.env).get("PYTHONPATH", "").split(os.pathsep)]
        environment["PYTHONPATH"] = os.pathsep.join(os.path.abspath(p) for p in path if p)  # noqa: PTH100
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                [sys.executable, *launch.arguments(str(socket), pid=0)],
                cwd=launch.workspace,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        threading.Thread(target=self._process.wait, daemon=True).start()

    def ended(self) -> bool:
        return self._process.returncode is not None

    def remove(self) -> None:
        self._process.kill()


RUNTIME = Runtime("process", ("none",), RoleProcess, probe=None, images=())
