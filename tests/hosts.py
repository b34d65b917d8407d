"""A real `brickpool serve` in a process of its own, and ways to reach it."""

import dataclasses
import subprocess
import sys
import time
from tempfile import TemporaryFile

import numpy as np
import psutil

from napari_brickpool.engine.client.address import ServerAddress
from napari_brickpool.engine.client.remote import RemoteEngine
from napari_brickpool.engine.client.routes import Route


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
