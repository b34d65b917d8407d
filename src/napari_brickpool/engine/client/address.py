"""`ServerAddress`: a path on a server's machine, and the way to that server."""

import os
import re
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import parse_qs, quote, unquote

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.io.paths import SERVER_SCHEMES, unwrapped
from napari_brickpool.io.remote.address import is_address

_PARTS = re.compile(
    r"(?P<scheme>ws|ssh)://(?P<host>(\w[\w.@-]*@)?(\w[\w.-]*|\[[0-9a-f:]+\]))"
    r"(:(?P<port>\d{1,5})?)?(?P<rest>[/?].*)?",
    re.IGNORECASE,
)
_TOKEN = re.compile(r"(\?|&|%3F)token=.*", re.IGNORECASE | re.DOTALL)


def without_secrets(text: str) -> str:
    """Take any password, query or token out of an address that could not be read."""
    return re.sub(r"(?<=//)[^/]*:[^/]*@|\?.*", "", _TOKEN.sub("", text), flags=re.DOTALL)


@dataclass(frozen=True)
class ServerAddress:
    """Its text never holds the token."""

    scheme: str
    host: str
    """For ssh it may begin with a user's name and an @."""
    port: int | None
    path: str
    token: str = field(default="", repr=False, compare=False)

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Read ws://HOST:PORT/PATH?token=TOKEN or ssh://HOST/PATH. Any other text gives None."""
        text = unwrapped(text)
        has_token = _TOKEN.search(text) and not (is_address(text) or os.path.lexists(text))
        if not (has_token or text.lower().startswith(SERVER_SCHEMES)):
            return None
        if (parts := _PARTS.fullmatch(text)) and int(parts["port"] or 1) in range(1, 2**16):
            scheme, rest = parts["scheme"].lower(), parts["rest"] or ""
            port = int(parts["port"]) if parts["port"] else None
            if scheme == "ssh" and rest.startswith("/"):  # a path is taken as it is written
                return cls(scheme, parts["host"], port, re.sub(r"^/+(?=[/~])", "", rest))
            path, _, query = rest.partition("?")
            if (
                scheme == "ws"
                and port
                and path
                and not ("@" in parts["host"] or _TOKEN.search(path))
            ):
                token = parse_qs(query).get("token", [""])[-1]
                return cls(scheme, parts["host"].lower(), port, unquote(path), token)
        raise BrickpoolError(
            f"{without_secrets(text)!r:.200} is not a whole address. Give the first line that "
            "`brickpool serve` prints, as in ws://127.0.0.1:PORT/PATH?token=TOKEN, or ssh://HOST/PATH."
        )

    @property
    def server(self) -> str:
        """The part that names the server, such as ws://127.0.0.1:8765."""
        return f"{self.scheme}://{self.host}" + f":{self.port}" * (self.port is not None)

    @property
    def with_token(self) -> str:
        return str(self) + f"?token={self.token}" * bool(self.token)

    def __str__(self) -> str:
        path = self.path if self.scheme == "ssh" else quote(self.path, errors="surrogateescape")
        return self.server + "/" * (not path.startswith("/")) + path
