"""A device on loopback: a real sshd, whose Python has numpy, OpenCV and ONNX Runtime, and nothing else.

To use the fixture `server`, import it together with `_server`.
"""

import contextlib
import importlib.util
import os
import shutil
import socket
import subprocess
import time
import venv
from pathlib import Path

import psutil
import pytest

from tests.support.stand_ins import JETSON, STAND_INS, write_script, write_sysfs


class Server:
    """`ssh` on the PATH reads this server's client configuration, in place of the user's."""

    def __init__(self, folder, sshd):
        self.folder = folder
        self.sshd = sshd
        self.process = None
        self.home = folder / "the device's home"
        self.cache = self.home / ".cache" / "edgeplant"
        venv.create(self.home / "env", symlinks=True)
        (self.packages,) = self.home.glob("env/lib/*/site-packages")
        for name in ("numpy", "cv2", "onnxruntime"):
            installed = Path(importlib.util.find_spec(name).origin).parent
            for each in (installed, *installed.parent.glob(f"{name.replace('cv2', 'opencv*')}.libs")):
                (self.packages / each.name).symlink_to(each)
        shutil.copy(STAND_INS / "tensorrt.py", self.packages)
        write_sysfs(folder / "sys", JETSON)
        (self.home / ".bashrc").write_text("printf 'Welcome! {'\n")
        for key in ("host", "user", "stranger"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.address = f"ssh://{psutil.Process().username()}@127.0.0.1:{self.port}"
        variables = f'"HOME={self.home}" "PATH={self.home}/env/bin:/usr/bin:/bin" EDGEPLANT_SYSFS={folder}/sys'
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
            f"PidFile none\nStrictModes no\nUsePAM no\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"
            f"PermitUserRC no\nKexAlgorithms curve25519-sha256\nSetEnv {variables}\n"
        )
        (folder / "known").write_text(f"[127.0.0.1]:{self.port} {(folder / 'host.pub').read_text()}")
        self.configure()
        write_script(folder / "bin" / "ssh", f'#!/bin/sh\nexec {shutil.which("ssh")} -F {folder}/ssh_config "$@"\n')

    def configure(self, key="user", known="known"):
        files = f"IdentityFile {self.folder}/{key}\nUserKnownHostsFile {self.folder}/{known}\n"
        (self.folder / "ssh_config").write_text(f"{files}IdentitiesOnly yes\nIdentityAgent none\n")

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen([self.sshd, "-D", "-e", "-f", self.folder / "sshd_config"], stderr=log)
        while self.process.poll() is None:
            with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.02)
        pytest.skip(f"sshd does not start: {(self.folder / 'log').read_text()}")

    def drop_connections(self):
        for child in psutil.Process(self.process.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()

    def stop(self):
        if self.process.poll() is None:
            self.drop_connections()
            self.process.kill()
            self.process.wait()

    def logins(self):
        return (self.folder / "log").read_text().count("Accepted publickey")


@pytest.fixture(scope="session")
def _server(tmp_path_factory):
    sshd = shutil.which("sshd", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    if sshd is None:
        pytest.skip("install openssh-server")
    return Server(tmp_path_factory.mktemp("ssh"), sshd)


@pytest.fixture
def server(_server, monkeypatch):
    monkeypatch.setenv("PATH", f"{_server.folder / 'bin'}{os.pathsep}{os.environ['PATH']}")
    _server.configure()
    _server.start()
    yield _server
    _server.stop()
