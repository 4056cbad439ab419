"""Making and choosing bundles, with files and wheels of the tests' own making and no index."""

import json
import platform
import random
import zipfile
from importlib import metadata
from pathlib import Path

import pip
import pytest

from orchestrator.cluster import fit
from orchestrator.cluster.bundles import bundle, make
from orchestrator.cluster.bundles.choice import NoBundle, choose
from orchestrator.cluster.bundles.platforms import Platform, parse_platform
from orchestrator.cluster.layers import is_portable
from orchestrator.cluster.packages import name_of, required
from orchestrator.errors import BadInput, Unavailable
from orchestrator.scenario.load import dump_scenario, parse_scenario
from orchestrator.workloads import registry
from tests.support.command import orchestrate

OTHER = "aarch64" if platform.machine() == "x86_64" else "x86_64"


def scenario(environment="{}", workload="tcp"):
    return parse_scenario(f"{{name: n, environment: {environment}, tests: {workload}}}")


def compiled(workload="tcp"):
    packages = {name_of(need): found for _, need, found in required(scenario(workload=workload))}
    return {name: each.version for name, each in packages.items() if not is_portable(name, each)}


def write_bundle(folder, machine="aarch64", glibc=(2, 28), python=fit.PYTHON, versions=None):
    def packed(name, version):
        made = bundle.Packed(layer=f"{name}-{'0' * 20}", size=1, version=version)
        (folder / made.member).write_bytes(name.encode() * 20)
        return made

    manifest = bundle.Manifest(
        machine=machine,
        glibc=glibc,
        python=python,
        interpreter=packed("python", python),
        libraries={name: packed(name, each) for name, each in (versions or compiled()).items()},
    )
    bundle.write(manifest, folder, folder / manifest.file_name)
    return folder / manifest.file_name


def chosen(place, machine="aarch64", glibc="2.34", workload="tcp"):
    return choose(scenario(f"{{bundles: {place}}}", workload), machine, glibc)


def refusal(*arguments, **options):
    with pytest.raises(Unavailable) as caught:
        chosen(*arguments, **options)
    return caught.value.code, caught.value.reason


def test_a_node_gets_the_newest_bundle_that_its_architecture_and_glibc_allow(tmp_path):
    for machine in ("x86_64", "aarch64"):
        for minor in (27, 28, 34):
            write_bundle(tmp_path, machine, (2, minor))
    for machine in ("x86_64", "aarch64"):
        for glibc, minor in {"2.27": 27, "2.31": 28, "2.34": 34, "2.100": 34, "": 27}.items():
            manifest = chosen(tmp_path, machine, glibc).bundle.manifest
            assert (manifest.machine, manifest.glibc) == (machine, (2, minor))


def test_only_what_is_compiled_comes_from_the_bundle_and_the_compiler_only_for_cuda(tmp_path):
    write_bundle(tmp_path, versions=compiled("cuda-ipc"))
    plain, cuda = chosen(tmp_path), chosen(tmp_path, workload="cuda-ipc")
    extra = {each.layer for each in cuda.libraries}
    extra -= {each.layer for each in plain.libraries}
    assert extra
    assert all(name.startswith("nvidia-cuda-nvrtc") for name in extra)
    files = [place for layer in cuda.portable.libraries for place in layer.files]
    assert "pydantic/main.py" in files
    assert not [place for place in files if ".so" in Path(place).suffixes]


@pytest.mark.parametrize(
    ("machine", "glibc", "words"),
    [
        ("x86_64", "2.34", r"is for aarch64 with glibc 2\.28 .*`orchestrate bundle x86_64`"),
        ("aarch64", "2.27", r"is for aarch64 with glibc 2\.28 .* aarch64 --glibc 2\.27`"),
        ("aarch64", "2.12", r"no bundle runs on a glibc before 2\.17"),
        ("ppc64le", "2.34", "only for x86_64 and aarch64"),
    ],
)
def test_a_bundle_for_another_platform_is_named_with_the_remedy(tmp_path, machine, glibc, words):
    write_bundle(tmp_path)
    with pytest.raises(NoBundle, match=words):
        chosen(tmp_path, machine, glibc)


def test_a_stale_bundle_is_refused_with_what_differs_and_hides_no_fresh_one(tmp_path):
    path = write_bundle(tmp_path, glibc=(2, 34), versions=compiled() | {"ray": "2.0.0"})
    code, reason = refusal(tmp_path)
    assert code == "bundle-stale"
    assert f"{path} is stale: it has ray 2.0.0 where the controller has 2." in reason
    assert reason.endswith("`orchestrate bundle aarch64`")
    assert "has Python 3.9 where" in refusal(write_bundle(tmp_path, python="3.9"))[1]
    fresh = write_bundle(tmp_path)
    assert chosen(tmp_path).bundle.path == fresh
    assert "lacks nvidia-cuda-nvrtc" in refusal(fresh, workload="cuda-ipc")[1]


def test_no_damage_to_a_bundle_is_sent_or_ends_in_a_traceback(tmp_path):
    path = write_bundle(tmp_path)
    whole, draw, refused = path.read_bytes(), random.Random(1), 0

    def content():
        opened = bundle.Bundle(path)
        layers = [opened.manifest.interpreter, *opened.manifest.libraries.values()]
        return opened.manifest, [opened.open(each).read() for each in layers]

    right = content()
    for _ in range(400):
        at = draw.randrange(len(whole))
        flipped = whole[:at] + bytes([whole[at] ^ 1 << draw.randrange(8)]) + whole[at + 1 :]
        path.write_bytes(draw.choice([flipped, flipped, whole[:at]]))
        try:
            assert content() == right  # As when only a date was hit.
        except Unavailable as error:
            refused += (error.code, str(path) in error.reason) == ("bundle-damaged", True)
            assert error.code == "bundle-damaged"  # noqa: PT017
    assert refused > 300


def test_a_file_that_is_missing_foreign_or_newer_is_named(tmp_path):
    path = tmp_path / "b.zip"
    assert "b.zip: No such file" in refusal(path)[1]
    good = json.loads(zipfile.ZipFile(write_bundle(tmp_path)).read(bundle.MANIFEST))
    escaping = good | {"interpreter": good["interpreter"] | {"layer": f"../x;y-{'0' * 20}"}}
    for manifest in ("[]", "[" * 100_000, json.dumps(escaping), '{"format": 2}'):
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(bundle.MANIFEST, manifest)
        assert refusal(path)[0] == ("bundle-stale" if manifest[-4:] == ": 2}" else "bundle-damaged")
    assert chosen(tmp_path).bundle.path != path


def describe(name, version, tag, *requires):
    needs = "".join(f"Requires-Dist: {need}\n" for need in requires)
    files = {
        f"{name}.py": f"TAG = {tag!r}\n",
        f"{name}-{version}.dist-info/METADATA": (
            f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}"
        ),
        f"{name}-{version}.dist-info/WHEEL": f"Wheel-Version: 1.0\nTag: py3-none-{tag}\n",
    }
    return files | {f"{name}-{version}.dist-info/RECORD": "".join(f"{f},,\n" for f in files)}


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """A compiled plug-in that needs one more library on the other architecture, and its wheels."""
    needs = [f'lab_extra>=2; platform_machine == "{OTHER}"']
    needs += [f'lab_absent; platform_machine == "{OTHER}" and sys_platform == "win32"']
    files = describe("lab", "1", f"manylinux_2_34_{platform.machine()}", *needs)
    files["lab-1.dist-info/entry_points.txt"] = "[orchestrate.workloads]\nlab = lab:WORKLOAD\n"
    for name, text in files.items():
        (tmp_path / "site" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "site" / name).write_text(text)
    for name, version, tag, *requires in (
        ("lab", "1", f"manylinux_2_27_{OTHER}", *needs),
        ("lab", "1", f"manylinux_2_34_{OTHER}", *needs),
        ("lab", "2", f"manylinux_2_27_{OTHER}", *needs),
        ("lab_extra", "2", f"manylinux2014_{OTHER}"),
    ):
        with zipfile.ZipFile(tmp_path / f"{name}-{version}-py3-none-{tag}.whl", "w") as wheel:
            for place, text in describe(name, version, tag, *requires).items():
                wheel.writestr(place, text)
    (packages := tmp_path / "conda/lib/python3/site-packages").mkdir(parents=True)
    (packages / "pip").symlink_to(Path(pip.__file__).parent)
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    monkeypatch.setattr("orchestrator.cluster.packages.PRODUCT", "packaging")  # It needs nothing.
    vars(registry.WORKLOADS).pop("plug_ins", None)
    yield lambda glibc: make._fetch_libraries(
        Platform(OTHER, glibc), None, tmp_path / "conda", tmp_path / "wheels"
    )
    vars(registry.WORKLOADS).pop("plug_ins", None)


def test_wheels_are_for_the_platform_and_follow_its_own_requirements(lab):
    fetched = lab((2, 28))
    assert {name: each.version for name, each in fetched.items()} == {"lab": "1", "lab-extra": "2"}
    assert fit.least_glibc(fetched["lab"]) == (2, 27)
    assert fit.least_glibc(fetched["lab-extra"]) == (2, 17)


def test_a_library_with_no_wheel_for_so_old_a_glibc_is_named(lab):
    with pytest.raises(Unavailable, match=r"(?s)glibc 2\.17: .*lab==1.*--glibc"):
        lab((2, 17))


def test_no_index_is_asked_for_a_library_that_came_from_none(lab, tmp_path, monkeypatch):
    (tmp_path / "site/lab-1.dist-info/direct_url.json").write_text('{"url": "file:///lab"}')
    (listing := tmp_path / "index/lab").mkdir(parents=True)
    wheel = next(tmp_path.glob("lab-1-*2_27*.whl"))
    wheel.rename(listing / wheel.name)
    (listing / "index.html").write_text(f'<a href="{wheel.name}">lab</a>')
    monkeypatch.delenv("PIP_NO_INDEX")
    monkeypatch.delenv("PIP_EXTRA_INDEX_URL", raising=False)
    monkeypatch.setenv("PIP_INDEX_URL", listing.parent.as_uri())
    with pytest.raises(Unavailable, match=r"(?s)lab==1.*PIP_FIND_LINKS"):
        lab((2, 28))


def test_a_wheel_that_needs_a_newer_glibc_than_the_node_has_is_named(lab):
    needs = fit.glibc_needs({name: metadata.distribution(name) for name in ("lab", "packaging")})
    for glibc in ("2.34", "2.100", ""):
        fit.check_glibc(glibc, needs)
    with pytest.raises(Unavailable, match=r"glibc 2\.28, and the controller's lab 1 needs 2\.34$"):
        fit.check_glibc("2.28", needs)


def test_a_platform_is_read_as_people_spell_it():
    for name in ("aarch64", "ARM64", "linux-aarch64", "linux/arm64"):
        assert parse_platform(name, None) == Platform("aarch64", (2, 28))
    for name in ("x86_64", "x86-64", "amd64", "linux-64"):
        assert parse_platform(name, "glibc 2.31") == Platform("x86_64", (2, 31))


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["sparc"], 2, "x86_64 or aarch64"),
        (["aarch64", "--glibc", "2.9"], 2, "from 2.17 on"),
        (["aarch64", "--out", "arm.zip"], 2, "takes a folder"),
        (["aarch64"], 3, "takes micromamba, mamba or conda"),
    ],
)
def test_the_command_says_what_is_wrong_and_leaves_nothing(tmp_path, arguments, status, words):
    env = {"PATH": tmp_path, "XDG_DATA_HOME": tmp_path, "MAMBA_EXE": "", "CONDA_EXE": ""}
    done = orchestrate("bundle", *arguments, env=env, cwd=tmp_path)
    assert (done.returncode, words in done.stderr) == (status, True), done.stderr
    assert not list(tmp_path.iterdir())


def test_an_installed_environment_is_one_path_or_one_for_each_architecture():
    both = scenario("{installed: ~/env}")
    assert [both.environment.installed.on(m) for m in ("x86_64", "aarch64")] == ["~/env"] * 2
    one = scenario("{Installed: {ARM64: /sw/arm}, bundles: /b}")
    assert [one.environment.installed.on(m) for m in ("x86_64", "aarch64")] == [None, "/sw/arm"]
    for each in (both, one):
        assert parse_scenario(dump_scenario(each)) == each
    for wrong in ("{installed: venv}", "{installed: {sparc: /a}}", "/opt/env"):
        with pytest.raises(BadInput, match=r"environment|installed|sparc"):
            scenario(wrong)
