"""Logins to real OpenSSH servers on loopback, by both clients."""

import contextlib
import getpass
import os
import random
import socket
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

from orchestrator.cluster.launchers.ssh import SshLauncher
from orchestrator.errors import Unavailable
from orchestrator.scenario.model import Scenario, Ssh
from tests.support.command import environment
from tests.support.sshd import Server, wait_for, write_key
from tests.support.tools import require_programs


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    require_programs("sshd", "ssh", "ssh-keygen", "ssh-agent")
    folder = tmp_path_factory.mktemp("sshd")
    write_key(folder / "user")
    write_key(folder / "authority")
    node, jump = Server(folder, "node"), Server(folder, "jump")
    yield folder, node, jump
    for server in (node, jump):
        server.close()


class Client:
    def __init__(self, kind, home, folder, node, jump):
        self.kind = kind
        self.home, self.folder, self.node, self.jump = home, folder, node, jump
        self.known_hosts = home / "known_hosts"
        self.known_hosts.write_text(node.known() + jump.known())
        self.key = folder / "user"

    def settings(self, config="", **ssh):
        """The hosts stand in an included file, under a `Match`: Fabric by itself reads neither."""
        (self.home / "hosts").write_text(
            f"Match originalhost gpu*\n Port {self.node.port}\n"
            f"Host bastion\n Port {self.jump.port}\n"
        )
        (self.home / "config").write_text(
            f"{config}\nHost *\n Include {self.home}/hosts\n HostName 127.0.0.1\n"
            f" IdentityFile {self.key}\n UserKnownHostsFile {self.known_hosts}\n"
            " GlobalKnownHostsFile none\n IdentityAgent none\n"
        )
        return Ssh(client=self.kind, config=str(self.home / "config"), **ssh)

    def run(self, *command, hosts=("gpu01",), **settings):
        launcher = SshLauncher(Scenario(name="n", tests=(), ssh=self.settings(**settings)))
        output = b""
        try:
            for host in hosts:
                pipe = launcher.start(host, command or ["echo", "hello"])
                output += b"".join(iter(lambda pipe=pipe: pipe.recv(1 << 16), b""))
                pipe.close()
        finally:
            launcher.close()
        return output.decode()

    def problem(self, **options):
        with pytest.raises(Unavailable) as raised:
            self.run(**options)
        return raised.value


@pytest.fixture(params=["built-in", "openssh"])
def client(request, servers, tmp_path):
    return Client(request.param, tmp_path, *servers)


@pytest.fixture
def openssh(servers, tmp_path):
    return Client("openssh", tmp_path, *servers)


def test_any_text_reaches_the_command_as_it_is(client):
    chance = random.Random(4)
    texts = ["".join(chance.choices("a '\"$`;|&*~#()<>\\!é-", k=12)) for _ in range(200)]
    assert client.run("printf", "%s\\n", *texts).splitlines()[-200:] == texts


def test_the_scenario_comes_before_the_configuration(client):
    config = "Host gpu01\n User nobody-at-all\n Port 1"
    assert "hello" in client.run(config=config, user=getpass.getuser(), port=client.node.port)


def test_a_changed_key_is_refused_before_any_login_even_when_new_ones_are_welcome(client):
    client.known_hosts.write_text(client.node.known(client.jump.key))
    logins = client.node.logins()
    problem = client.problem(accept_new_host_keys=True, config="StrictHostKeyChecking no")
    assert problem.code == "host-key-changed"
    assert str(client.known_hosts) in problem.reason
    assert client.node.logins() == logins


def test_a_new_key_is_taken_only_by_choice_and_is_then_on_file_for_ssh_too(client):
    client.known_hosts.write_text(client.jump.known().strip())
    assert client.problem().code == "host-key-unknown"
    assert "hello" in client.run(accept_new_host_keys=True, config="HashKnownHosts yes")
    assert "hello" in client.run()
    assert client.known_hosts.read_text().splitlines()[1].startswith("|1|")
    ssh = ["ssh", "-F", client.home / "config", "-oStrictHostKeyChecking=yes", "gpu01", "true"]
    assert subprocess.run(ssh, stdin=subprocess.DEVNULL).returncode == 0


def test_a_revoked_key_is_refused(client):
    client.known_hosts.write_text(f"{client.node.known()}@revoked * {client.node.key}\n")
    problem = client.problem()
    assert (problem.code, "revoked" in problem.reason) == ("host-key-changed", True)


def test_a_host_is_known_by_alias_wildcard_and_any_kind_of_its_keys(client):
    authority = f"@cert-authority * {client.jump.key}\r\n"
    client.known_hosts.write_text(f"# ours\r\n{authority}rack-* {client.node.rsa_key}")
    assert "hello" in client.run(config="HostKeyAlias rack-7")


def test_nodes_behind_a_jump_host_share_one_login_to_it(client):
    logins = client.jump.logins()
    output = client.run(config="Host gpu*\n ProxyJump bastion", hosts=("gpu01", "gpu02", "gpu03"))
    assert output.count("hello") == 3
    assert client.jump.logins() == logins + 1


def test_every_hop_of_a_chain_has_its_key_checked(client):
    config = f"Host gpu01\n ProxyJump gpu02,{getpass.getuser()}@127.0.0.1:{client.jump.port}"
    assert "hello" in client.run(config=config)
    client.known_hosts.write_text(client.node.known() + client.jump.known(client.node.key))
    problem = client.problem(config=config)
    assert problem.code == "host-key-changed"
    assert problem.reason.startswith("jump host 127.0.0.1")


def test_proxy_jump_none_and_proxy_command_are_honoured(client):
    assert "hello" in client.run(
        config="Host gpu01\n ProxyJump none\nHost gpu*\n ProxyJump bastion"
    )
    logins = client.jump.logins()
    proxy = f"Host gpu01\n ProxyCommand ssh -F {client.home}/config -W %h:%p bastion"
    assert "hello" in client.run(config=proxy)
    assert client.jump.logins() == logins + 1


def test_a_loop_of_jump_hosts_and_a_bad_configuration_are_named(client):
    loop = "Host gpu01\n ProxyJump bastion\nHost bastion\n ProxyJump gpu01"
    assert client.problem(config=loop).code == "ssh-config"
    assert "nonsense" in client.problem(config="Nonsense yes").reason.lower()


def test_a_key_with_a_passphrase_works_from_the_agent_and_not_without(client):
    locked, agent = client.home / "locked", client.home / "agent"
    locked.touch(mode=0o600)
    locked.write_text(client.key.read_text())
    subprocess.run(["ssh-keygen", "-qp", "-N", "a passphrase", "-f", locked], check=True)
    unlocked, client.key = client.key, locked
    problem = client.problem()
    assert problem.code == "ssh-refused"
    hint = f"{locked} (unusable" if client.kind == "built-in" else "must be in the agent"
    assert hint in problem.reason
    with subprocess.Popen(["ssh-agent", "-Da", agent], stdout=subprocess.DEVNULL) as process:
        try:
            wait_for(agent.exists)
            env = os.environ | {"SSH_AUTH_SOCK": str(agent)}
            subprocess.run(["ssh-add", "-q", unlocked], env=env, check=True)
            assert "hello" in client.run(config=f"IdentityAgent {agent}")
            only = f"IdentityAgent {agent}\nIdentitiesOnly yes"
            if client.kind == "openssh":  # It finds the public half in the locked file.
                client.key = client.home / "none"
            assert client.problem(config=only).code == "ssh-refused"
        finally:
            process.terminate()


def test_a_user_certificate_lets_in_a_key_that_the_node_does_not_list(client):
    client.key = client.home / "certified"
    write_key(client.key)
    assert client.problem().code == "ssh-refused"
    signing = ["-s", client.folder / "authority", "-I", "test", "-n", getpass.getuser()]
    subprocess.run(["ssh-keygen", "-q", *signing, f"{client.key}.pub"], check=True)
    assert "hello" in client.run()


def test_a_silent_server_is_hung_and_a_closed_port_is_unreachable(client):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        assert client.problem(port=port, timeout=1).code == "ssh-hung"
    assert client.problem(port=port).code == "node-unreachable"


def test_behind_a_jump_host_a_closed_or_deaf_port_is_unreachable_and_a_silent_one_hung(client):
    def code(port):
        return client.problem(config="Host gpu01\n ProxyJump bastion", port=port, timeout=2).code

    with socket.create_server(("127.0.0.1", 0), backlog=0) as silent:
        port = silent.getsockname()[1]
        assert code(port) == "ssh-hung"
        assert code(port) == "node-unreachable"  # The first connection has filled its queue.
    assert code(port) == "node-unreachable"


def test_a_connection_that_a_busy_server_drops_is_tried_again(client):
    tried = client.home / "tried"
    again = f"ssh -F {client.home}/config -W %h:%p bastion"
    proxy = f"sh -c 'mkdir {tried} 2>/dev/null || exec {again}'"
    assert "hello" in client.run(config=f"Host gpu01\n ProxyCommand {proxy}")


def test_the_scenarios_files_count_for_jump_hosts_too_whatever_their_names(client):
    folder = client.home / 'a "b" 100%d'
    key, known = folder / "key", folder / "new/known"
    folder.mkdir()
    key.touch(mode=0o600)
    key.write_text(client.key.read_text())
    client.key = client.home / "none"
    client.known_hosts.write_text("")
    settings = {"config": "Host gpu01\n ProxyJump bastion", "key": str(key)}
    problem = client.problem(**settings)
    assert (problem.code, problem.reason[:17]) == ("host-key-unknown", "jump host bastion")
    assert "hello" in client.run(**settings, known_hosts=str(known), accept_new_host_keys=True)
    assert len(known.read_text().splitlines()) >= 2
    assert not client.known_hosts.read_text()


def test_every_byte_passes_whatever_the_configuration_does_for_people(client):
    config = (
        "RequestTTY force\nRemoteCommand tmux\nStdinNull yes\nSessionType none\nLogLevel QUIET\n"
        "ForkAfterAuthentication yes\nPermitLocalCommand yes\nLocalCommand echo noise\n"
        f"ControlMaster auto\nControlPersist yes\nControlPath {client.home}/%n\n"
        "Host gpu01\n ProxyJump bastion"
    )
    data = b"\n~.\r\n\x03\x04" + random.Random(1).randbytes(3 << 20)
    launcher = SshLauncher(Scenario(name="n", tests=(), ssh=client.settings(config)))
    with contextlib.closing(launcher):
        pipe = launcher.start("gpu01", ["head", "-c", str(len(data))])
        threading.Thread(target=pipe.sendall, args=(data,)).start()
        assert b"".join(iter(lambda: pipe.recv(1 << 16), b"")) == data
        pipe.close()
    assert not [path for path in client.home.iterdir() if path.is_socket()]


def test_openssh_takes_a_host_certificate_only_for_the_name_in_it(openssh):
    folder = openssh.folder
    certificate = folder / "certified-cert.pub"
    with contextlib.closing(Server(folder, "certified", f"HostCertificate={certificate}")) as node:
        signing = ["-s", folder / "authority", "-h", "-I", "test", "-n", "gpu01"]
        subprocess.run(["ssh-keygen", "-q", *signing, folder / "certified.pub"], check=True)
        node.reload()
        openssh.known_hosts.write_text(
            f"@cert-authority * {(folder / 'authority.pub').read_text()}"
        )
        assert "hello" in openssh.run(config="HostKeyAlias gpu01", port=node.port)
        problem = openssh.problem(config="HostKeyAlias gpu02", port=node.port)
        assert (problem.code, "principal" in problem.reason) == ("host-key-unknown", True)
        openssh.kind = "built-in"
        problem = openssh.problem(config="HostKeyAlias gpu01", port=node.port)
        assert (problem.code, "openssh" in problem.reason) == ("host-key-unknown", True)


def test_openssh_asks_the_known_hosts_command(openssh):
    directory = openssh.known_hosts.rename(openssh.home / "directory")
    config = f"KnownHostsCommand /bin/cat {directory}\nHost gpu01\n ProxyJump bastion"
    assert "hello" in openssh.run(config=config)
    directory.write_text(openssh.jump.known() + openssh.node.known(openssh.jump.key))
    assert openssh.problem(config=config).code == "host-key-changed"
    directory.unlink()
    assert openssh.problem(config=config).code == "ssh-config"


def test_openssh_prompts_for_nothing_even_in_a_proxy_command(openssh, monkeypatch):
    asked, askpass = openssh.home / "asked", openssh.home / "askpass"
    askpass.write_text(f"#!/bin/sh\ntouch {asked}; echo no\n")
    askpass.chmod(0o700)
    monkeypatch.setenv("SSH_ASKPASS", str(askpass))
    monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "force")
    openssh.known_hosts.write_text("")
    proxy = f"ProxyCommand setsid -w ssh -F {openssh.home}/config -W %h:%p bastion"
    for way in ("", "ProxyJump bastion", proxy):
        problem = openssh.problem(config=f"StrictHostKeyChecking ask\nHost gpu01\n {way}")
        assert problem.code == "host-key-unknown"
    assert not asked.exists()


def test_openssh_goes_through_the_users_own_master_and_leaves_it(openssh, tmp_path_factory):
    master = tmp_path_factory.mktemp("m") / "s"
    config = f"Host bastion\n ControlPath {master}\nHost gpu01\n ProxyJump bastion"
    with subprocess.Popen(["ssh", "-F", openssh.settings(config).config, "-MN", "bastion"]) as own:
        try:
            wait_for(master.exists)
            logins = openssh.jump.logins()
            assert "hello" in openssh.run(config=config)
            assert (openssh.jump.logins(), own.poll()) == (logins, None)
        finally:
            own.terminate()


HOLDER = """
import sys
from orchestrator.cluster.launchers.ssh import SshLauncher
from orchestrator.scenario.model import Scenario, Ssh
launcher = SshLauncher(Scenario(name="n", tests=(), ssh=Ssh(client="openssh", config=sys.argv[1])))
pipes = [launcher.start(host, ["cat"]) for host in ("gpu01", "gpu02")]
print(flush=True)
sys.stdin.read()
launcher.close()
"""


@pytest.mark.parametrize("killed", [False, True])
def test_openssh_leaves_no_process_or_file_even_if_they_are_stuck(openssh, killed):
    proxy = f"ProxyCommand ssh -F {openssh.home}/config -W %h:%p bastion"
    settings = openssh.settings(f"Host gpu01\n ProxyJump bastion\nHost gpu02\n {proxy}")
    command = [sys.executable, "-c", HOLDER, settings.config]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with psutil.Popen(command, env=environment(), start_new_session=True, **pipes) as holder:
        holder.stdout.readline()
        started = holder.children(recursive=True)
        [folder] = [Path(each.cmdline()[-1]) for each in started if each.name() == "sh"]
        clients = [each for each in started if each.name() == "ssh"]
        assert len(clients) == 5
        assert folder.is_dir()
        for each in clients:
            each.suspend()
        if killed:
            holder.kill()

    def is_gone(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    wait_for(lambda: all(map(is_gone, started)))
    assert not folder.exists()
