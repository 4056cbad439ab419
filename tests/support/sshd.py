"""A private OpenSSH server on loopback, which lets in the key `user` of its folder."""

import os
import signal
import socket
import subprocess
import time
from pathlib import Path

from tests.support.cluster import key_pair


def write_key(path):
    private, public = key_pair()
    path.touch(mode=0o600)
    path.write_text(private)
    Path(f"{path}.pub").write_text(public)
    return public


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Server:
    def __init__(self, folder, name, *more_settings):
        if os.getuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.key = write_key(folder / name)
        self.log = folder / f"{name}.log"
        rsa = folder / f"{name}-rsa"
        subprocess.run(["ssh-keygen", "-qt", "rsa", "-b2048", "-N", "", "-f", rsa], check=True)
        self.rsa_key = Path(f"{rsa}.pub").read_text()
        settings = [
            f"ListenAddress=127.0.0.1:{self.port}",
            f"HostKey={folder / name}",
            f"HostKey={rsa}",
            f"AuthorizedKeysFile={folder}/user.pub",
            f"SetEnv=HOME={folder}",  # The user's own login scripts may take seconds.
            f"TrustedUserCAKeys={folder}/authority.pub",
            *("StrictModes=no", "PidFile=none", "PasswordAuthentication=no", "MaxStartups=100"),
        ]
        options = [f"-o{setting}" for setting in (*more_settings, *settings)]
        self.process = subprocess.Popen(
            ["/usr/sbin/sshd", "-D", "-f", os.devnull, "-E", self.log, *options]
        )
        wait_for(lambda: self.log.exists() and "listening" in self.log.read_text())

    def reload(self):
        self.process.send_signal(signal.SIGHUP)
        wait_for(lambda: self.log.read_text().count("listening") > 1)

    def known(self, key=None):
        return f"[127.0.0.1]:{self.port} {key or self.key}\n"

    def logins(self):
        return self.log.read_text().count("Accepted publickey")

    def close(self):
        self.process.terminate()
        self.process.wait()
