"""`brickpool serve`: keep pools on this machine, and answer viewers and commands elsewhere."""

import getpass
import json
import os
import secrets
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from napari_brickpool.cli.terminal import warn
from napari_brickpool.core.cancellation import EXITING, run_cancellable
from napari_brickpool.core.errors import BrickpoolError, Cancelled
from napari_brickpool.core.sizes import parse_memory
from napari_brickpool.engine.client.address import ServerAddress
from napari_brickpool.engine.server.last_address import LastAddress
from napari_brickpool.engine.server.listener import Listener, listen
from napari_brickpool.engine.wire.handshake import LOOPBACK
from napari_brickpool.io.confinement import serve_also
from napari_brickpool.io.paths import no_such_place, user_place
from napari_brickpool.sources.discovery import starting_place

_ALONE_SECONDS = 120
"""ssh may not notice for hours that a laptop has gone. A server that it started ends after this."""


def serve(paths: list[str], *, port: int, device: str, memory: str | None, over_ssh: bool) -> None:
    """A mistake is reported before any address is printed."""
    parse_memory(memory)
    served = list(map(_local_place, paths))
    if not (served or over_ssh):
        raise BrickpoolError("Give the folder or file to serve, as in `brickpool serve /data/run`.")
    last = LastAddress(served)
    listening, token = _listen(port, None if over_ssh else last.read())
    port = listening.getsockname()[1]
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # torch's idle threads would hold the cores
    from napari_brickpool.engine.server.preload import preload
    from napari_brickpool.engine.server.session import Session
    from napari_brickpool.engine.server.shared_pools import SharedPools

    (pools := SharedPools(device, memory)).device("auto")
    ended, alone_since = threading.Event(), [time.monotonic()]

    def on_count(clients: int) -> None:
        alone_since[:] = [] if clients else [time.monotonic()]
        if not over_ssh:
            last.write(port, token) if clients else last.remove()

    def announce(path: Path | str) -> None:
        address = ServerAddress("ws", LOOPBACK, port, Path(path).as_posix(), token)
        print(address.with_token, flush=True)

    def serve_the_input() -> None:
        for line in sys.stdin:
            with suppress(BrickpoolError):  # the client hears of it when it opens the path
                serve_also(path := Path(json.loads(line)).expanduser())
                serve_also(_local_place(str(path)))
            announce("/")
        ended.set()

    def load() -> None:
        try:
            print(run_cancellable(EXITING, preload, str(served[0]), pools), file=sys.stderr)
        except Cancelled:
            pass
        except BrickpoolError as error:
            warn(f"Nothing is loaded until a client asks. {error}")

    with TemporaryDirectory(prefix="brickpool-exports-") as scratch, suppress(KeyboardInterrupt):
        for place in (*served, Path(scratch)):
            serve_also(place)
        for name in ("SIGTERM", "SIGHUP"):
            if signal.getsignal(number := getattr(signal, name, signal.SIGTERM)) == signal.SIG_DFL:
                signal.signal(number, lambda *_: ended.set())
        listener = Listener(
            listening, token, lambda client: Session(client, pools, Path(scratch)).serve(), on_count
        )
        try:
            announce(served[0] if served else "/")
            if not over_ssh:
                login = f"{getpass.getuser()}@{socket.gethostname()}"
                print(f"ssh -N -L {port}:{LOOPBACK}:{port} {login}", flush=True)
            for place in served[1:]:
                announce(place)
            threading.Thread(target=serve_the_input if over_ssh else load, daemon=over_ssh).start()
            while not ended.wait(0.2):
                if over_ssh and any(time.monotonic() - t > _ALONE_SECONDS for t in alone_since):
                    break
        finally:
            EXITING.set()
            listener.close()


def _local_place(path: str) -> Path:
    if not isinstance(place := user_place(path), Path):
        raise BrickpoolError(f"{place} is remote, and a server reads only local files. Fetch it.")
    if not place.exists():
        raise no_such_place(place)
    return Path(os.path.normpath(starting_place(place)))  # type: ignore[arg-type]


def _listen(port: int, last: tuple[int, str] | None) -> tuple[socket.socket, str]:
    """Take over the address of a run that left clients behind, or else make a new token."""
    if last is not None and port in (0, last[0]):
        with suppress(BrickpoolError):
            return listen(last[0]), last[1]
    return listen(port), secrets.token_urlsafe(24)
