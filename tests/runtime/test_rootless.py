"""The real Apptainer and Podman, used by someone who is not root and may not use Docker."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from uuid import uuid4

import pytest

from orchestrator.runtime import export
from orchestrator.runtime.docker import engine
from tests.support.bench import bench
from tests.support.command import COMMAND, orchestrate, run, wait_until, write_scenario
from tests.support.fake_cuda import fake_cuda
from tests.support.ordinary_user import ENROOT, apptainer_folder, ordinary_user
from tests.support.role_facts import DEVICE, KINDS
from tests.support.tools import ROOT, require_docker, require_programs

pytestmark = pytest.mark.slow

RUNTIMES = ["apptainer", "podman", *["enroot"] * bool(ENROOT)]
SMALL = {"workload": "host-shm", "sizes": 4103}
TEXT = "$(touch /tmp/ran) `id` ${HOME} \"a\",b=c:d 'e' \\n\nsecond line "
AWKWARD = 'a,b:c "d" $(e) ${HOME}\\f'


@pytest.fixture(scope="module")
def account():
    with ordinary_user() as made:
        yield made


@pytest.fixture
def user(account):
    yield account
    account.end_processes()
    for left in account.tmp.iterdir():
        shutil.rmtree(left)


@pytest.fixture
def folder(user):
    return user.folder(uuid4().hex[:8])


def left_by(user):
    wait_until(lambda: not user.processes(), 60)
    return [each.info["cmdline"] for each in user.processes()] + list(user.tmp.iterdir())


def with_gpus(folder, devices):
    fake = fake_cuda(folder, devices)
    return fake, f"container: {{mounts: ['{fake.folder}:{fake.folder}:rw']}}\n"


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_p2p_passes_over_the_test_gpus_in_the_runtime_that_auto_finds(user, folder, runtime):
    fake, container = with_gpus(folder, 2)
    # The test driver takes about 15 s of CPU for each case of the largest size.
    scenario = (ROOT / "scenarios/p2p.yaml").read_text().replace("512MiB", "2MiB") + container
    done = run(folder, scenario, prefix=user.prefix(runtime, env=fake.env))
    assert done.exit == 0, done.output
    ran = [case for case in done.cases() if case["test"] != "intel-pairs"]
    assert len(ran) == 3 + 4 * 2 * 3
    for case in ran:
        assert (case["status"], case["runtime"], case["isolation"]) == ("pass", runtime, "pod")
        assert case["verified_bytes"] == case["size"]
    assert {(use.source, use.target) for use in fake.uses("copy")} >= {(0, 1), (1, 0)}
    assert done.results["nodes"][0]["runtimes"][runtime]["version"][0].isdigit()
    assert not left_by(user)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_kill_in_the_middle_of_a_transfer_leaves_nothing(user, folder, runtime):
    fake, container = with_gpus(folder, 1)
    test = "{workload: cuda-ipc, pairs: self, sizes: 1MiB, duration: 10m}"
    scenario = write_scenario(folder, f"name: long\ntests: {test}\n{container}")
    command = [*user.prefix(runtime, env=fake.env), *COMMAND, "run", scenario]
    with subprocess.Popen([*command, "--out", folder / "run"]) as controller:
        copying = wait_until(lambda: controller.poll() is not None or fake.uses("import"))
        inside = [p for p in user.processes() if "/run/orchestrate/control" in p.info["cmdline"]]
        controller.kill()
    assert copying
    assert len(inside) == 4  # Each role is two processes.
    assert not left_by(user)
    assert str(user.tmp) not in Path("/proc/self/mounts").read_text()


def test_roots_podman_leaves_no_mount(user, folder):
    scenario = {"name": "root", "container": {"runtime": "podman"}, "tests": SMALL}
    where = {"ORCHESTRATE_TMPDIR": user.tmp}
    done = orchestrate("doctor", write_scenario(folder, scenario), env=where)
    assert "which started a role" in done.stdout
    assert wait_until(lambda: not list(user.tmp.iterdir()), 30)


def facts(user, runtime, settings, *tests, **how):
    program = [sys.executable, "-m", "tests.support.role_facts", runtime]
    command = [*user.prefix(runtime, **how), *program, *map(json.dumps, (settings, *tests))]
    found = json.loads(subprocess.check_output(command))
    for test in found["tests"]:
        assert (test["case"]["status"], test["case"]["runtime"]) == ("pass", runtime), test["case"]
    return found["host"], found["tests"]


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_roles_have_just_what_the_scenario_says_and_its_text_stays_text(user, folder, runtime):
    (source := folder / AWKWARD).mkdir()
    (folder / "outer/inner").mkdir(parents=True)
    (source / "mark").touch()
    # As a driver's folder may be, this is a mount within one that the role is given.
    nested = [("mount", "--bind", source, folder / "outer/inner")]
    mounts = [{"source": str(source), "target": f"/mnt/{AWKWARD}"}, f"{folder}/outer:/mnt2"]
    common = {"pod": {"pid", "ipc", "shm"}, "shared-ipc": {"ipc", "shm"}, "private": set()}
    tests = [{"isolation": each} for each in common] + [{"isolation": "private", "same_pid": True}]
    host, found = facts(
        user, runtime, {"env": {"TEXT": TEXT}, "mounts": mounts}, *tests, first=nested
    )
    for test, seen in zip(tests, found, strict=True):
        one, other = seen["roles"]
        kinds = (*KINDS, "shm")
        assert {kind for kind in kinds if one[kind] == other[kind]} == common[test["isolation"]]
        assert (one["inner_pid"] == other["inner_pid"]) == ("same_pid" in test)
        for role in one, other:
            assert not [kind for kind in kinds if role[kind] == host[kind]]
            assert (role["uid"], role["capabilities"], role["shm_kind"]) == (user.uid, 0, "tmpfs")
            assert role["environment"]["TEXT"] == TEXT
            assert role["marks"] == [f"mnt/{AWKWARD}/mark"]
            assert [role["read_only"][place] for place in ("/", "/usr", "/mnt2")] == [True] * 3
            assert "/mnt2/inner" in role["read_only"]
            assert str(user.home) not in role["read_only"]
            assert (DEVICE[1:] in role["devices"], DEVICE in role["no_devices"]) == (True, False)
            assert len(role["devices"]) < 10 < len(host["devices"])


def test_apptainer_shares_dev_shm_also_when_the_workspace_is_in_it(user):
    _, (seen,) = facts(
        user, "apptainer", {}, {"isolation": "pod"}, env={"ORCHESTRATE_TMPDIR": "/dev/shm"}
    )
    one, other = seen["roles"]
    assert one["shm"] == other["shm"]


@pytest.fixture(scope="module")
def image(account):
    """It has only links and variables. Python comes by mounts, and only its PATH leads there."""
    require_docker()
    require_programs("mksquashfs")
    layer, name = io.BytesIO(), f"orchestrate-test-{uuid4().hex[:8]}:1"
    with tarfile.open(fileobj=layer, mode="w") as archive:
        for link in ("bin", "lib", "lib64"):
            member = tarfile.TarInfo(link)
            member.type, member.linkname = tarfile.SYMTYPE, f"usr/{link}"
            archive.addfile(member)
    changes = [f"ENV PATH={sys.prefix}/bin:/usr/bin", "ENV PYTHONPATH=/own", 'ENTRYPOINT ["false"]']
    engine.client().api.import_image_from_data(layer.getvalue(), repository=name, changes=changes)
    files = account.folder("images, v1:a")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"/usr/bin:{apptainer_folder()}")
        for format, suffix in export.SUFFIXES.items():
            export.write("docker", name, format, files / f"role{suffix}")
    yield name, files, sorted({"/usr", sys.prefix, sys.base_prefix})
    engine.client().api.remove_image(name)


@pytest.mark.parametrize(
    ("runtime", "file"),
    [
        *(("apptainer", f"role{suffix}") for suffix in export.SUFFIXES.values()),
        ("podman", "role.tar"),
        *[("enroot", "role.sqsh")] * bool(ENROOT),
    ],
)
def test_each_format_that_is_written_runs_with_its_own_variables(user, image, runtime, file):
    _, files, mounts = image
    settings = {"image": str(files / file), "mounts": mounts}
    _, (seen,) = facts(user, runtime, settings, {"isolation": "pod"})
    assert seen["case"]["image"].startswith(f"{files / file} (")
    paths = [role["environment"]["PYTHONPATH"] for role in seen["roles"]]
    assert paths == ["/opt/orchestrate/code:/own"] * 2
    assert not list(user.tmp.iterdir())


def test_docker_loads_an_archive(image):
    _, files, mounts = image
    with bench(image=str(files / "role.tar"), mounts=mounts) as opened:
        case = opened.one(**SMALL)
    assert (case.status, case.runtime) == ("pass", "docker"), case.reason


def test_a_node_with_apptainer_is_sent_the_image_that_the_controllers_docker_has(tmp_path, image):
    name, _, mounts = image
    container = {"runtime": "singularity", "image": name, "mounts": mounts}
    scenario = write_scenario(tmp_path, {"name": "sent", "container": container, "tests": SMALL})
    (tmp_path / "singularity").symlink_to(apptainer_folder() / "apptainer")
    path = f"{tmp_path}:{os.environ['PATH']}"
    done = orchestrate("doctor", scenario, env={"PATH": path})
    assert done.returncode == 0, done.stdout
    assert f"sending the image {name}" in done.stderr
    assert "apptainer 1.4.5, which started a role (pod)" in done.stdout


def test_where_user_namespaces_are_off_auto_gives_processes_and_a_named_runtime_fails(user, folder):
    # The limit is that of the command's own user namespace, and not the machine's.
    limit = 'echo 0 >/proc/sys/user/max_user_namespaces; exec setpriv --ambient-caps=-all "$@"'
    no_docker = [("mount", "-t", "tmpfs", "run", "/run")]
    prefix = [*user.prefix("apptainer", "podman", first=no_docker), "unshare", "-c", "--keep-caps"]
    prefix += ["sh", "-ec", limit, "sh"]
    tests = [SMALL | {"name": "any"}, SMALL | {"name": "pod", "isolation": "pod"}]
    scenario = write_scenario(folder, {"name": "off", "tests": tests})
    done = orchestrate("doctor", scenario, prefix=prefix)
    said = " ".join(done.stdout.split())
    assert done.returncode == 3
    assert "warn containers: apptainer does not work" in said
    assert "warn containers: podman does not work" in said
    assert "so roles run as processes" in said
    assert "ok any: ready" in said
    assert "NEEDED pod: apptainer does not work" in said


def test_image_build_uses_podman_where_docker_is_closed_and_writes_each_format(user, folder):
    """The base's shell does nothing, so each step is quick. `test_images` builds in earnest."""
    require_programs("gcc", "mksquashfs")
    (folder / "base/bin").mkdir(parents=True)
    shell = ["gcc", "-static", "-xc", "-", "-o", folder / "base/bin/sh"]
    subprocess.run(shell, input=b"int main(void) { return 0; }", check=True)
    base = shutil.make_archive(folder / "base", "tar", folder / "base")
    prefix = user.prefix("podman", "apptainer")
    subprocess.run([*prefix, "podman", "import", "--quiet", base, "base"], check=True)
    options = ["--base", "localhost/base", "--tag", "t", "--network", "host", "--out", folder]
    formats = [f"--format={each}" for each in export.SUFFIXES]
    done = orchestrate("image", "build", "rdma", *options, *formats, prefix=prefix)
    assert done.returncode == 0, done.stderr
    built, sif, squashfs, archive = done.stdout.splitlines()
    assert (built.split()[0], sif) == ("orchestrate-rdma:t", f"{folder}/orchestrate-rdma-t.sif")
    assert b"SIF_MAGIC" in Path(sif).read_bytes()[:64]
    variables = subprocess.check_output(["unsquashfs", "-cat", squashfs, "etc/environment"])
    assert b"PATH=/opt/" in variables
    with tarfile.open(archive) as saved:
        (manifest,) = json.load(saved.extractfile("manifest.json"))
    assert manifest["RepoTags"] == ["localhost/orchestrate-rdma:t"]
