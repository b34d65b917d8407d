"""A real `brickpool serve` in a process of its own, and ways to reach it."""

import dataclasses
import getpass
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import psutil
import pytest

from napari_brickpool.engine.client.address import ServerAddress
from napari_brickpool.engine.client.remote import RemoteEngine
from napari_brickpool.engine.client.routes import Route

SSHD = shutil.which("sshd", path=f"{os.defpath}:/usr/sbin")


class Host:
    def __init__(self, *arguments, first=""):
        """`first` is Python that runs in the server before it starts."""
        code = f"{first}\nfrom napari_brickpool.cli.app import main\nmain()"
        self._command = [sys.executable, "-c", code, "serve", *map(str, arguments)]
        self._errors, self._engines = TemporaryFile("a+"), []  # noqa: SIM115
        self.start()

    def start(self):
        self.process = subprocess.Popen(
            self._command, stdout=subprocess.PIPE, stderr=self._errors, text=True
        )
        self.lines = [self.process.stdout.readline().strip() for _ in range(2)]
        self.address = ServerAddress.parse(self.lines[0])
        assert self.address is not None, self.errors

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()

    def at(self, path, port=None):
        """The address of a path, with the token."""
        port = port or self.address.port
        return dataclasses.replace(self.address, path=str(path), port=port).with_token

    def engine(self, port=None, kind=RemoteEngine):
        """A client with a connection of its own."""
        route = Route(address := ServerAddress.parse(self.at("/", port)))
        route.note(address)
        self._engines.append(engine := kind(route))
        return engine

    @property
    def errors(self):
        self._errors.seek(0)
        return self._errors.read()

    @property
    def memory(self):
        return psutil.Process(self.process.pid).memory_info().rss

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for engine in self._engines:
            engine.connection.close()
        self.process.terminate()
        try:
            self.process.wait(60)
        finally:
            self.kill()
            self._errors.close()


def without_shared_memory(monkeypatch):
    """Have new links behave as if the server were on another machine."""
    monkeypatch.setattr("napari_brickpool.engine.client.link.attach", lambda offer: None)


def wait_until(is_done, seconds=60):
    end = time.monotonic() + seconds
    while not (result := is_done()):
        assert time.monotonic() < end, "It never happened."
        time.sleep(0.01)
    return result


def bits(value, without=()):
    """Turn plain data into something that is equal only for the same types and the same bits."""
    if dataclasses.is_dataclass(value):
        names = (each.name for each in dataclasses.fields(value) if each.name not in without)
        return type(value), {name: bits(getattr(value, name), without) for name in names}
    if isinstance(value, np.ndarray):
        content = value.tolist() if value.dtype.kind in "OU" else value.tobytes()
        return value.dtype.kind, value.shape, content
    if isinstance(value, dict):
        return [(key, bits(each, without)) for key, each in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [bits(each, without) for each in value]
    return repr(value.item() if isinstance(value, np.generic) else value)


@contextmanager
def running_sshd(tmp_path, monkeypatch):
    """A real sshd on loopback, which the `ssh` on the PATH knows as "gpu"."""
    if SSHD is None:
        pytest.skip("needs sshd, from the package openssh-server")
    (folder := tmp_path / "ssh").mkdir()
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-qN", "", "-t", "ed25519", "-f", folder / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    passed = ("PYTHONPATH", "XDG_CACHE_HOME", "XDG_STATE_HOME")
    settings = {
        "sshd_config": f"""ListenAddress 127.0.0.1:{port}
            HostKey {folder}/host
            AuthorizedKeysFile {folder}/user.pub
            PidFile none
            StrictModes no
            PasswordAuthentication no
            KbdInteractiveAuthentication no
            SetEnv HOME={tmp_path} {" ".join(f"{n}={os.environ.get(n, '')}" for n in passed)}""",
        "config": f"""Host gpu
            HostName 127.0.0.1
            Port {port}
            User {getpass.getuser()}
            IdentityFile {folder}/user
            UserKnownHostsFile {folder}/known_hosts
            BatchMode yes""",
        "known_hosts": f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}",
        "ssh": f'#!/bin/sh\nexec {shutil.which("ssh")} -F {folder}/config "$@"',
    }
    for name, text in settings.items():
        (folder / name).write_text(text + "\n")
    (folder / "ssh").chmod(0o700)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    program = shlex.join([sys.executable, "-m", "napari_brickpool"])
    monkeypatch.setenv("BRICKPOOL_REMOTE_COMMAND", f"printf Welcome; {program}")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # which a system that has never run sshd lacks
    with subprocess.Popen([SSHD, "-Df", folder / "sshd_config"]) as daemon:
        try:
            wait_until(lambda: psutil.Process(daemon.pid).net_connections())
            yield psutil.Process(daemon.pid)
        finally:
            daemon.terminate()


def servers_under(sshd):
    children = sshd.children(recursive=True)
    return [each for each in children if "--over-ssh" in each.cmdline()]
