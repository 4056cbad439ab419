"""`shell.sh` under each shell that nodes have as `sh`, with a script in the place of a Python."""

import io
import os
import platform
import random
import shutil
import socket
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.cluster import fit, shell
from orchestrator.cluster.connection import Connection
from orchestrator.errors import Unavailable
from tests.support.tools import require_programs

NAME = f"python-{'a' * 20}"
NOISE = random.Random(1).randbytes(100_000)


class WithHeartbeats(Connection):
    def _send(self, data):
        super()._send(b"\n\n" + data + b"\n")


@pytest.fixture(params=["dash", "bash", "busybox"])
def log_in(request, tmp_path):
    require_programs(request.param)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/sh").symlink_to(shutil.which(request.param))
    started = []

    def start(*pythons):
        ours, theirs = socket.socketpair()
        env = {"PATH": str(tmp_path / "bin"), "HOME": str(tmp_path)}
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        with theirs:
            process = subprocess.Popen(shell.command(pythons), env=env, cwd=tmp_path, **streams)
        started.append((connection := WithHeartbeats(ours), process))
        return shell.Shell(connection, 60, "ssh-hung")

    def hang_up():
        for connection, process in started:
            connection.close()
            process.wait(60)

    start.hang_up = hang_up
    yield start
    hang_up()


def parts():
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        script = f'#!/bin/sh\nexec {sys.executable} "$@"\n'.encode()
        for name, content in {"bin/python3": script, "noise": NOISE}.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    whole = packed.getvalue()
    return [whole[:1], whole[1:70_001], whole[70_001:]]


def test_the_command_is_safe_in_every_login_shell():
    assert not set("".join(shell.command(["python3"]))) & set("!\\\n")


def test_the_node_is_described_and_a_python_that_does_not_start_is_passed_over(log_in, tmp_path):
    (broken := tmp_path / "python3").write_text("#!/bin/sh\necho 'pyenv: no version' >&2; exit 1")
    broken.chmod(0o755)
    node = log_in("no-such-python", "~/python3", sys.executable)
    assert (node.machine, node.glibc) == (platform.machine(), platform.libc_ver()[1])
    found = node.find_python()
    assert found["python"] == sys.executable
    fit.check_python(found, "python3")
    for theirs, code, words in (
        (node.find_python(["~/python3"]), "python-missing", "does not start: pyenv: no version"),
        (node.find_python(["/none"]), "python-missing", "it has no python3"),
        (found | {"version": "3.6"}, "python-mismatch", f"3.6 and the controller has {fit.PYTHON}"),
        (found | {"lacks": "libstdc++.so.6"}, "environment-unusable", "libstdc++"),
    ):
        with pytest.raises(Unavailable) as caught:
            fit.check_python(theirs, "python3")
        assert (caught.value.code, words in caught.value.reason) == (code, True)


@pytest.mark.parametrize(
    ("cache", "folder"),
    [(None, ".cache/orchestrate"), ("~/it's $(a) `b` *", "it's $(a) `b` *"), ("-c", "-c")],
)
def test_an_interpreter_arrives_whole_and_is_sent_once(log_in, tmp_path, cache, folder):
    node = log_in()
    assert not node.has_interpreter(cache, NAME, 1)
    node.send_interpreter(parts())
    assert node.find_bundled_python()["version"] == fit.PYTHON
    layers = tmp_path / folder / "layers"
    assert list(layers.iterdir()) == [layers / NAME]
    assert (layers / NAME / "noise").read_bytes() == NOISE
    os.utime(layers / NAME, (0, 0))
    assert log_in().has_interpreter(cache, NAME, 1)
    assert (layers / NAME).stat().st_mtime > 0  # So it is not pruned.


def test_where_nodes_share_a_home_one_unpacks_for_all(log_in):
    require_programs("flock")
    first, second = log_in(), log_in()
    assert not first.has_interpreter(None, NAME, 1)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(second.has_interpreter, None, NAME, 1)
        first.send_interpreter(parts())
        assert waiting.result()


def test_without_locks_the_slower_node_leaves_the_quicker_ones_copy(log_in, tmp_path):
    first, second = log_in(), log_in()
    assert not first.has_interpreter("c", NAME, 1)
    (tmp_path / "c/interpreters.lock").unlink()
    assert not second.has_interpreter("c", NAME, 1)
    first.send_interpreter(parts())
    second.send_interpreter(parts())
    assert sorted(p.name for p in tmp_path.glob("c/layers/*/*")) == ["bin", "noise"]


def test_a_transfer_that_is_damaged_or_cut_short_leaves_nothing(log_in, tmp_path):
    node, damaged = log_in(), parts()
    damaged[1] = damaged[1][:50_000] + b"x" * 8 + damaged[1][50_008:]
    node.has_interpreter("c", NAME, 1)
    with pytest.raises(Unavailable, match=r"could not take the bundle's Python: .*(?i:crc)"):
        node.send_interpreter(damaged)
    assert not log_in().has_interpreter("c", NAME, 1)
    log_in.hang_up()
    assert not list((tmp_path / "c/layers").iterdir())


def test_a_cache_with_no_room_or_no_place_is_named(log_in, tmp_path):
    with pytest.raises(Unavailable, match=r"make room, or set ssh\.cache") as caught:
        log_in().has_interpreter("c", NAME, 1 << 60)
    assert caught.value.code == "disk-full"
    (tmp_path / "file").touch()
    with pytest.raises(Unavailable, match="Not a directory"):
        log_in().has_interpreter("file", NAME, 1)


def test_a_login_nodes_programs_for_another_architecture_are_passed_over(log_in, tmp_path):
    for name in ("timeout", "head", "tar", "gzip"):
        (tmp_path / "bin" / name).write_bytes(b"\x7fELF\x02\x01\x01" + bytes(57))
        (tmp_path / "bin" / name).chmod(0o755)
    node = log_in()
    assert not node.has_interpreter("c", NAME, 1)
    node.send_interpreter(parts())
    assert (tmp_path / "c/layers" / NAME / "noise").read_bytes() == NOISE
