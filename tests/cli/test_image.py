import io
import re
import tarfile
from uuid import uuid4

import pytest

from orchestrator.runtime.docker import engine
from tests.support.command import orchestrate
from tests.support.tools import require_docker


@pytest.fixture
def no_engine(tmp_path):
    return {"DOCKER_HOST": f"unix://{tmp_path}/absent.sock"}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["rocm"], "there are cuda, level-zero, rdma, orchestrator"),
        (["--tag", "a b"], "cannot be a tag"),
        (["--prefix", "Upper"], "lower-case"),
        (["--prefix", "name:1"], "tag apart"),
        (["--build-arg", "NAME"], "NAME=VALUE"),
        (["--format", "iso"], "squashfs"),
        (["--out", "images"], "needs that too"),
        (["--format", "SIF", "--out", "README.md"], "cannot be the folder"),
        (["--ca-bundle", "absent.pem"], "absent.pem cannot be read"),
    ],
)
def test_a_wrong_command_line_exits_2_before_the_engine_is_asked(no_engine, arguments, words):
    done = orchestrate("image", "build", *arguments, env=no_engine)
    assert done.returncode == 2
    assert words in " ".join(done.stderr.split())
    assert "Traceback" not in done.stderr


def test_an_engine_that_does_not_answer_exits_3(no_engine):
    done = orchestrate("image", "build", "rdma", env=no_engine)
    assert done.returncode == 3
    assert "does not answer" in done.stderr


def test_a_step_that_fails_exits_3_with_the_engines_words_and_leaves_no_image():
    require_docker()
    api, name, nothing = engine.client().api, f"orchestrate-test-{uuid4().hex}", io.BytesIO()
    tarfile.open(fileobj=nothing, mode="w").close()
    api.import_image_from_data(nothing.getvalue(), repository=f"{name}-empty")
    options = ("--base", f"{name}-empty", "--prefix", name, "--network", "none")
    done = orchestrate("image", "build", "rdma", *options)
    api.remove_image(f"{name}-empty")
    for last_layer in re.findall(r"---> (\w{12})$", done.stderr, re.MULTILINE)[-1:]:
        api.remove_image(last_layer)
    assert (done.returncode, done.stdout) == (3, "")
    assert f"{name}-rdma:" in done.stderr
    assert "/bin/sh" in done.stderr
    assert not api.images(f"{name}-rdma")


def test_a_format_whose_program_is_missing_is_said_before_the_build(no_engine, tmp_path):
    arguments = ("--format", "sif", "--out", tmp_path)
    done = orchestrate("image", "build", *arguments, env=no_engine | {"PATH": tmp_path})
    assert (done.returncode, done.stderr) == (3, "apptainer is not on the PATH\n")
