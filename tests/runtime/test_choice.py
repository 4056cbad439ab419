"""Which runtime a case gets, and what is said when it can get none."""

import os
import socket

import pytest

from orchestrator import runtime
from orchestrator.errors import BadInput
from orchestrator.inventory.records import Engine
from orchestrator.runtime.docker import engine
from orchestrator.scenario.load import load_scenario
from orchestrator.scenario.model import Container
from tests.support.planning import node

OK, BROKEN = Engine(version="1"), Engine(problem="it is broken")
DENIED = Engine(problem="permission denied", denied=True)
PRIVATE_ONLY = Engine(lacks=dict.fromkeys(("pod", "shared-ipc"), "it needs user namespaces"))
ALL = dict.fromkeys(("docker", "apptainer", "podman", "enroot"), OK)
NO_DOCKER = {name: OK for name in ALL if name != "docker"}
UNAVAILABLE = "engine-unavailable"


@pytest.mark.parametrize(
    ("has", "settings", "isolation", "gets"),
    [
        (ALL, {}, None, "docker"),
        (NO_DOCKER, {}, None, "apptainer"),
        ({"enroot": OK}, {}, None, "enroot"),
        (ALL, {}, "none", "process"),
        ({}, {}, None, "process"),
        ({}, {}, "pod", UNAVAILABLE),
        ({"docker": DENIED, "podman": OK}, {}, None, "podman"),
        ({"docker": DENIED}, {}, None, UNAVAILABLE),
        ({"docker": BROKEN, "podman": OK}, {}, None, UNAVAILABLE),
        ({"apptainer": BROKEN, "enroot": OK}, {}, None, "enroot"),
        ({"podman": BROKEN}, {}, None, "process"),
        ({"podman": BROKEN}, {}, "private", UNAVAILABLE),
        ({"podman": BROKEN}, {"image": "a:1"}, None, UNAVAILABLE),
        (ALL | {"podman": BROKEN}, {"runtime": "podman"}, None, UNAVAILABLE),
        ({"docker": OK}, {"runtime": "enroot"}, None, UNAVAILABLE),
        ({"apptainer": PRIVATE_ONLY}, {}, None, "process"),
        ({"apptainer": PRIVATE_ONLY}, {}, "private", "apptainer"),
        ({"apptainer": PRIVATE_ONLY}, {}, "pod", "isolation-unavailable"),
        ({"apptainer": PRIVATE_ONLY}, {"runtime": "apptainer"}, None, "isolation-unavailable"),
        (ALL, {"image": "a.sif"}, None, "apptainer"),
        ({"docker": BROKEN, "enroot": OK}, {"image": "a.sqsh"}, None, "enroot"),
        ({"docker": OK, "enroot": OK}, {"image": "a.sif"}, None, UNAVAILABLE),
        (NO_DOCKER, {"image": "a:1"}, None, "podman"),
    ],
)
def test_a_case_gets(has, settings, isolation, gets):
    asked = Container(**settings), isolation, node("n1").with_runtimes(has)
    refused = runtime.why_not(*asked)
    assert (refused[0] if refused else runtime.choose(*asked).name) == gets


def test_the_reason_names_what_is_needed_or_what_each_runtime_suffers_from():
    host = node("n1").with_runtimes({"docker": DENIED, "podman": BROKEN})
    assert runtime.why_not(Container(), None, host)[1] == "n1: permission denied; it is broken"
    _, reason = runtime.why_not(Container(image="/a.sqsh"), None, host)
    assert reason == "the image /a.sqsh needs Apptainer or Enroot, and n1 has none"


def test_roles_stay_processes_beside_an_mps_server_unless_containers_are_asked_for():
    host = node("n1", 1).with_runtimes({"apptainer": OK})
    served = tuple(each.model_copy(update={"mps": True}) for each in host.devices)
    host = host.model_copy(update={"devices": served})
    assert runtime.choose(Container(), None, host).name == "process"
    assert runtime.choose(Container(), "pod", host).name == "apptainer"


def test_the_link_that_podman_docker_leaves_is_no_docker(tmp_path, monkeypatch):
    there = os.path.lexists
    monkeypatch.setattr(os.path, "lexists", lambda p: str(p)[:4] != "/var" and there(p))
    monkeypatch.setattr(os, "environ", {"XDG_RUNTIME_DIR": str(tmp_path), "PATH": str(tmp_path)})
    (tmp_path / "docker.sock").symlink_to("podman.sock")
    assert engine.probe() is None
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as service:
        service.bind("podman.sock")
        assert engine.address() == f"unix://{tmp_path}/docker.sock"


def image_of(folder, container):
    (file := folder / "s.yaml").write_text(
        f"name: s\ncontainer: {container}\ntests: {{workload: tcp}}"
    )
    return load_scenario(file).container.image


@pytest.mark.parametrize("name", ["a", "host:5000/a/b:1.0", "a:1.tar", "a@sha256:0f"])
def test_an_images_name_stays_as_it_is(tmp_path, name):
    assert image_of(tmp_path, f"{{image: '{name}'}}") == name


@pytest.mark.parametrize("path", ["a.SIF", "i/a b,c.sqsh", "a.tar.gz", "./root", "./a:1.tar"])
def test_an_images_path_is_taken_from_the_scenarios_folder(tmp_path, path):
    assert image_of(tmp_path, f"{{image: '{path}'}}") == str(tmp_path / path)


@pytest.mark.parametrize(
    ("container", "words"),
    [
        (
            "{runtime: podman, image: a.sif}",
            "podman cannot use a SIF file or a folder, as apptainer",
        ),
        ("{runtime: enroot, image: 'a:1'}", "enroot cannot use an OCI image's name"),
        ("{image: 'docker://a:1'}", "a run pulls no image"),
        ("{image: '-a b'}", "expected an image's name or path"),
    ],
)
def test_an_image_that_cannot_be_used_is_bad_input(tmp_path, container, words):
    with pytest.raises(BadInput, match=words):
        image_of(tmp_path, container)
