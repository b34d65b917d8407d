"""The two ways to a server: straight to one that runs, or through ssh to one that it starts."""

import json
import os
import random
import shlex
import socket
import subprocess
import threading
from collections.abc import Iterable
from contextlib import suppress
from tempfile import TemporaryFile

from napari_brickpool.core.cancellation import pause
from napari_brickpool.engine.client.address import ServerAddress
from napari_brickpool.engine.client.link import LinkLost
from napari_brickpool.engine.wire.handshake import LOOPBACK, PORT_IS_TAKEN

TOKEN_VARIABLE, COMMAND_VARIABLE = "BRICKPOOL_TOKEN", "BRICKPOOL_REMOTE_COMMAND"
_PORTS, _TRIES = range(20_000, 32_768), 3
_NOT_FOUND, _POLL_SECONDS = 127, 0.005


class Route:
    """The way to a server that someone has started."""

    longest_pause = 1.0
    """The most seconds between two tries to reconnect."""

    def __init__(self, address: ServerAddress) -> None:
        self.address, self._token = address, os.environ.get(TOKEN_VARIABLE, "").strip()

    def note(self, address: ServerAddress) -> None:
        """Learn from an address that the user gave. Later ones may then leave the token out."""
        self._token = address.token or self._token

    def open(self) -> tuple[str, int, str]:
        """Give the host, the port and the token for a new connection."""
        if not self._token:
            raise LinkLost(
                f"{self.address.server} needs its token. Give the whole address that `brickpool "
                "serve` printed, with its ?token=."
            )
        return self.address.host, self.address.port or 0, self._token

    def allow(self, paths: Iterable[str]) -> None:
        """Have the server serve these paths too, if it is ours to say."""

    def close(self) -> None:
        """End whatever `open` has started."""


class SshRoute(Route):
    """Its server reads the paths to serve from its input, and ends when that input does."""

    longest_pause = 30.0

    def __init__(self, address: ServerAddress) -> None:
        super().__init__(address)
        self._paths: set[str] = set()
        self._sent: set[str] = set()
        self._answers: list[str] = []
        self._ssh: subprocess.Popen[bytes] | None = None

    def open(self) -> tuple[str, int, str]:
        for _ in range(_TRIES):
            with socket.create_server((LOOPBACK, 0)) as free:
                port = free.getsockname()[1]
            self._start(port)
            if served := self._answer():
                self.allow(())
                return LOOPBACK, port, served.token
            if PORT_IS_TAKEN not in (complaint := self._complaint()):
                break
        raise LinkLost(complaint)

    def allow(self, paths: Iterable[str]) -> None:
        self._paths.update(paths)
        if (ssh := self._ssh) is not None and ssh.stdin is not None:
            with suppress(OSError, ValueError):  # the link shows that ssh has ended
                for path in self._paths - self._sent:
                    self._sent.add(path)
                    ssh.stdin.write(json.dumps(path).encode() + b"\n")
            self._answer()

    def close(self) -> None:
        ssh, self._ssh = self._ssh, None
        if ssh is not None and ssh.stdin is not None:
            with self._errors, ssh:
                ssh.stdin.close()
                with suppress(subprocess.TimeoutExpired):
                    ssh.wait(1)
                ssh.terminate()

    def _start(self, port: int) -> None:
        """The far port must be named before the server runs, so it is a guess."""
        self.close()
        far, address = random.SystemRandom().choice(_PORTS), self.address
        program = os.environ.get(COMMAND_VARIABLE) or "brickpool"
        command = [
            *("ssh", "-T", "-a", "-x", "-o", "ExitOnForwardFailure=yes"),
            *(("-p", str(address.port)) if address.port else ()),
            *("-L", f"{LOOPBACK}:{port}:{LOOPBACK}:{far}", "--"),
            address.host.replace("[", "").replace("]", ""),
            f"{program} {shlex.join(('serve', '--over-ssh', '--port', str(far)))}",
        ]
        self._errors = TemporaryFile()  # noqa: SIM115 (it lasts as long as ssh)
        pipe = subprocess.PIPE
        try:
            self._ssh = subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, stderr=self._errors)
        except OSError as error:
            self._errors.close()
            raise LinkLost(f"Cannot run ssh: {error.strerror}. Install OpenSSH.") from None
        self._sent, self._answers = set(), []
        self._reader = threading.Thread(
            None, _note_addresses, args=(self._ssh.stdout, self._answers), daemon=True
        )
        self._reader.start()

    def _answer(self) -> ServerAddress | None:
        """Wait until the server has answered its start and each path. None means that it ended."""
        while len(self._answers) <= len(self._sent) and self._reader.is_alive():
            pause(_POLL_SECONDS)
        return ServerAddress.parse(self._answers[0]) if self._answers else None

    def _complaint(self) -> str:
        assert self._ssh is not None
        is_missing = self._ssh.wait() == _NOT_FOUND
        self._errors.seek(0)
        said = self._errors.read().decode(errors="replace").strip(" .\r\n")[-1000:]
        self.close()
        remedy = (
            f" Install napari-brickpool there, or set {COMMAND_VARIABLE} on this machine to the "
            "whole path of its `brickpool`."
        )
        return f"Cannot start a server on {self.address.host}: {said}.{remedy * is_missing}"


def _note_addresses(output: Iterable[bytes], answers: list[str]) -> None:
    """A login script may print other text first."""
    with suppress(ValueError):  # the pipe was closed
        for line in output:
            _, start, rest = line.decode(errors="replace").partition(f"ws://{LOOPBACK}:")
            answers.extend([start + rest] * bool(start))
