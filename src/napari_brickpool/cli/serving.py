"""`brickpool serve`: keep pools on this machine, and answer viewers and commands elsewhere."""

import getpass
import json
import math
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from napari_brickpool.cli.terminal import warn
from napari_brickpool.core.cancellation import EXITING, run_cancellable
from napari_brickpool.core.errors import BrickpoolError, Cancelled
from napari_brickpool.core.sizes import parse_memory
from napari_brickpool.engine.client.address import ServerAddress
from napari_brickpool.engine.server.imports import import_answers
from napari_brickpool.engine.server.last_address import LastAddress
from napari_brickpool.engine.server.listener import Listener, listen
from napari_brickpool.engine.wire.handshake import LOOPBACK, new_token
from napari_brickpool.io.confinement import serve_also
from napari_brickpool.io.paths import no_such_place, user_place
from napari_brickpool.sources.discovery import starting_place
from napari_brickpool.sources.surroundings import dataset_around

if TYPE_CHECKING:
    from napari_brickpool.engine.pools import Pools

_ALONE_SECONDS = 120
"""ssh may not notice for hours that a laptop has gone. A server that it started ends after this."""


def serve(paths: list[str], *, port: int, device: str, memory: str | None) -> None:
    """A mistake is reported before any address is printed."""
    if not (served := list(map(_local_place, paths))):
        raise BrickpoolError("Give the folder or file to serve, as in `brickpool serve /data/run`.")
    last = LastAddress(served)
    listening, token = last.take_over(port) or (listen(port), new_token())
    port = listening.getsockname()[1]

    def on_count(clients: int, has_vanished: bool) -> None:
        if clients or has_vanished:
            last.write(port, token)
        else:
            last.remove()

    with _running(listening, token, served, device, memory, on_count) as pools:
        _print_address(port, served[0], token)
        login = f"{getpass.getuser()}@{socket.gethostname()}"
        print(f"ssh -N -L {port}:{LOOPBACK}:{port} {login}", flush=True)
        for place in served[1:]:
            _print_address(port, place, token)
        threading.Thread(target=_preload, args=(served[0], pools)).start()
        while True:
            time.sleep(60)
            last.renew()


def serve_over_ssh(port: int) -> None:
    """Serve each path that comes on the input, and answer with an address, until that ends."""
    token, alone_since = new_token(), time.monotonic()

    def on_count(clients: int, has_vanished: bool) -> None:
        nonlocal alone_since
        alone_since = math.inf if clients else time.monotonic()

    def follow_the_input() -> None:
        for line in sys.stdin:
            with suppress(BrickpoolError):  # the client hears of it when it opens the path
                serve_also(path := Path(os.path.expanduser(json.loads(line))))  # noqa: PTH111
                for place in dataset_around(_local_place(str(path))):
                    serve_also(place)
            _print_address(port, Path("/"), token)

    with _running(listen(port), token, [], "auto", None, on_count):
        _print_address(port, Path("/"), token)
        (following := threading.Thread(target=follow_the_input, daemon=True)).start()
        while following.is_alive() and time.monotonic() - alone_since < _ALONE_SECONDS:
            following.join(1)


@contextmanager
def _running(
    listening: socket.socket,
    token: str,
    served: list[Path],
    device: str,
    memory: str | None,
    on_count: Callable[[int, bool], None],
) -> Iterator["Pools"]:
    """Answer clients until the block ends, or Ctrl+C or a signal ends it."""
    with listening:
        parse_memory(memory)
        os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # torch's idle threads would spin
        from napari_brickpool.engine.server.session import Session
        from napari_brickpool.engine.server.shared_pools import SharedPools

        (pools := SharedPools(device, memory)).device("auto")
        import_answers()
        for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
            if signal.getsignal(number) == signal.SIG_DFL:  # under nohup, SIGHUP stays ignored
                signal.signal(number, signal.default_int_handler)
        with TemporaryDirectory(prefix="brickpool-exports-") as folder, suppress(KeyboardInterrupt):
            for place in (*served, scratch := Path(folder)):
                serve_also(place)
            listener = Listener(
                listening, token, lambda client: Session(client, pools, scratch).serve(), on_count
            )
            try:
                yield pools
            finally:
                EXITING.set()
                listener.close()


def _print_address(port: int, place: Path, token: str) -> None:
    print(ServerAddress("ws", LOOPBACK, port, place.as_posix(), token).with_token, flush=True)


def _preload(place: Path, pools: "Pools") -> None:
    from napari_brickpool.engine.server.preload import preload

    try:
        print(run_cancellable(EXITING, preload, str(place), pools), file=sys.stderr)
    except Cancelled:
        pass
    except BrickpoolError as error:
        warn(f"The server runs, but will load only what a client asks for. {error}")


def _local_place(path: str) -> Path:
    if not isinstance(place := user_place(path), Path):
        raise BrickpoolError(f"{place} is remote, and a server reads only local files. Fetch it.")
    if not place.exists():
        raise no_such_place(place)
    return Path(os.path.normpath(starting_place(place)))  # type: ignore[arg-type]
