import json

import pytest

from orchestrator.cluster.layers import environment_for
from orchestrator.scenario.load import parse_scenario
from orchestrator.workloads import registry


def environment(workload):
    return environment_for(parse_scenario(f"{{name: n, tests: [{{workload: {workload}}}]}}"))


def libraries(environment):
    return {layer.name.rpartition("-")[0] for layer in environment.libraries}


def test_nodes_get_what_actors_need_and_the_kernel_compiler_only_for_cuda():
    plain, cuda = libraries(environment("tcp")), libraries(environment("cuda-ipc"))
    assert {"ray", "numpy", "pydantic-core", "docker"} <= plain
    assert not {"fabric", "paramiko", "pytest", "orchestrate"} & plain
    assert cuda - plain == {"nvidia-cuda-nvrtc-cu12"}


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    """Laid out as `pip install --editable` leaves it."""
    source, site = tmp_path / "checkout", tmp_path / "site"
    for name, text in {
        "checkout/lab_copy/__init__.py": (
            "from dataclasses import replace\n"
            "from orchestrator.workloads.tcp import WORKLOAD as TCP\n"
            "WORKLOAD = replace(TCP, name='lab-copy')\n"
        ),
        "checkout/lab_tables/__init__.py": "",
        "checkout/secret-notes.txt": "",
        "site/_lab.pth": str(source),
        "site/lab-1.dist-info/METADATA": "Name: lab\nVersion: 1\nRequires-Dist: iniconfig\n",
        "site/lab-1.dist-info/RECORD": "_lab.pth,,\n",
        "site/lab-1.dist-info/direct_url.json": json.dumps({"dir_info": {"editable": True}}),
        "site/lab-1.dist-info/entry_points.txt": (
            "[orchestrate.workloads]\nlab-copy = lab_copy:WORKLOAD\n"
        ),
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(site)
    monkeypatch.syspath_prepend(source)
    vars(registry.WORKLOADS).pop("plug_ins", None)
    yield source
    vars(registry.WORKLOADS).pop("plug_ins", None)


def test_an_editable_plug_in_travels_and_an_edit_changes_only_the_code_layer(plug_in):
    before = environment("lab-copy")
    assert {"lab_copy/__init__.py", "lab_tables/__init__.py"} <= before.code.files.keys()
    assert "lab-1.dist-info/entry_points.txt" in before.code.files
    assert not [place for place in before.code.files if "secret" in place or ".pth" in place]
    assert "iniconfig" in libraries(before)
    assert "iniconfig" not in libraries(environment("tcp"))

    (plug_in / "lab_tables/__init__.py").write_text("SIZES = 1")
    after = environment("lab-copy")
    assert after.code.name != before.code.name
    assert after.libraries == before.libraries
