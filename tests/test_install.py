"""The product outside its checkout."""

import os
import subprocess
import sys
import sysconfig
import venv

from tests.support.tools import ROOT


def test_a_built_wheel_writes_a_starter_and_runs_it_elsewhere(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    home = tmp_path / "venv"
    venv.create(home)
    pip = [sys.executable, "-m", "pip", "--python", home / "bin/python", "install", "--no-index"]
    subprocess.run([*pip, "--no-deps", wheel], check=True, capture_output=True)
    # The dependencies are ours. A folder named so is not searched for the editable install.
    (site,) = home.glob("lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    work = tmp_path / "work"
    work.mkdir()
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def call(program, *arguments):
        command = [home / "bin" / program, *arguments]
        return subprocess.run(command, cwd=work, env=env, capture_output=True, text=True)

    assert str(site) in call("python", "-c", "import orchestrator; print(orchestrator)").stdout
    assert call("orchestrate", "init").returncode == 0
    assert call("orchestrate", "validate", "nightly.yaml").returncode == 0
    assert {"acceptance.yaml", "nightly.sbatch"} <= {path.name for path in work.iterdir()}
    done = call("orchestrate", "run", "scenario.yaml")
    assert done.returncode == 0, done.stdout + done.stderr
    (report,) = work.glob("runs/*-starter/report.html")
    assert "Passed" in report.read_text()
