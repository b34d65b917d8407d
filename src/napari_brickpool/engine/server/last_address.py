"""Hand a server's port and token on to its next run, so that its windows find it again.

The file is there from a client's arrival until the last one says goodbye. It counts for a day
after its server has ended. Without it, a server makes a new token.
"""

import json
import os
import platform
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from platformdirs import user_state_path

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.engine.server.listener import listen
from napari_brickpool.io.atomic_write import published
from napari_brickpool.io.files import read_json_object
from napari_brickpool.io.paths import digest

_LASTING_SECONDS = 24 * 3600


class LastAddress:
    def __init__(self, served: Sequence[Path]) -> None:
        # Several machines may share one home folder.
        name = digest(platform.node(), sorted(map(str, served)))
        self._path = user_state_path("napari-brickpool") / "servers" / f"{name}.json"

    def take_over(self, asked: int) -> tuple[socket.socket, str] | None:
        """Listen on the last run's port, if that is free and `asked` allows it. Give its token."""
        with suppress(BrickpoolError, OSError):
            if time.time() - self._path.stat().st_mtime > _LASTING_SECONDS:
                self.remove()
            match read_json_object(self._path):
                case {"port": int(port), "token": str(token)} if token and asked in (0, port):
                    listening = listen(port)
                    self.remove()
                    return listening, token
        return None

    def write(self, port: int, token: str) -> None:
        """Only the user can read the file. If it cannot be written, a restart gets a new token."""
        with suppress(BrickpoolError), published(self._path) as draft:
            draft.touch(0o600)
            draft.write_text(json.dumps({"port": port, "token": token}))

    def renew(self) -> None:
        with suppress(OSError):
            os.utime(self._path)

    def remove(self) -> None:
        with suppress(OSError):
            self._path.unlink()
