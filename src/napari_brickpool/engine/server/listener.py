"""`Listener`: it takes connections on loopback, and lets in the clients that know the token."""

import logging
import secrets
import socket
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

from websockets.frames import CloseCode
from websockets.http11 import Request, Response
from websockets.sync.server import ServerConnection, serve

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.engine.wire import handshake as h
from napari_brickpool.engine.wire.channel import SOCKET_OPTIONS
from napari_brickpool.engine.wire.messages import MOST_CLIENTS

_OPEN_CHALLENGES, _OPEN_SECONDS = 1024, 5


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server((h.LOOPBACK, port))
    except (OSError, OverflowError) as error:
        cause = getattr(error, "strerror", None) or error
        raise BrickpoolError(f"Cannot listen on port {port}: {cause}. {h.PORT_IS_TAKEN}") from None


class Listener:
    def __init__(
        self,
        listening: socket.socket,
        token: str,
        on_client: Callable[[ServerConnection], None],
        on_count: Callable[[int, bool], None],
    ) -> None:
        """`on_client` serves one client to its end, and `on_count` hears how many there are.

        It also hears whether the change is that one has vanished without saying goodbye.
        """
        self._token, self._on_client, self._on_count = token, on_client, on_count
        self._challenges: deque[str] = deque(maxlen=_OPEN_CHALLENGES)
        self._clients, self._lock = 0, threading.Lock()
        self._server = serve(
            self._serve,
            sock=listening,
            process_request=self._admit,
            process_response=self._sign,
            server_header=None,
            open_timeout=_OPEN_SECONDS,
            **SOCKET_OPTIONS,
        )
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self) -> None:
        """End all connections, and wait until what they held is freed."""
        self._on_count = lambda count, has_vanished: None  # a goodbye of ours is none of theirs
        self._server.shutdown()

    def _admit(self, connection: ServerConnection, request: Request) -> Response | None:
        """A browser always names the page's origin, and cannot send headers of ours."""
        if "Origin" in request.headers:
            return connection.respond(HTTPStatus.FORBIDDEN, "A web page cannot connect.\n")
        challenge, nonce, proof = _credentials(request)
        with suppress(ValueError):
            self._challenges.remove(challenge)  # each is good for one try
            if not h.is_proof(proof, self._token, "client", challenge, nonce):
                return connection.respond(HTTPStatus.FORBIDDEN, "The token is wrong.\n")
            if self._clients >= MOST_CLIENTS:
                return connection.respond(HTTPStatus.TOO_MANY_REQUESTS, "The server is full.\n")
            return None
        response = connection.respond(HTTPStatus.UNAUTHORIZED, "Connect with napari-brickpool.\n")
        self._challenges.append(challenge := secrets.token_hex(16))
        response.headers.update({h.CHALLENGE_HEADER: challenge, h.VERSION_HEADER: h.own_version()})
        return response

    def _sign(self, connection: ServerConnection, request: Request, response: Response) -> None:
        if response.status_code == HTTPStatus.SWITCHING_PROTOCOLS:
            challenge, nonce, _ = _credentials(request)
            response.headers[h.PROOF_HEADER] = h.proof(self._token, "server", challenge, nonce)

    def _serve(self, connection: ServerConnection) -> None:
        try:
            if self._count(1) <= MOST_CLIENTS:  # several may have been let in at one moment
                self._on_client(connection)
        except Exception:
            logging.getLogger(__name__).exception("A connection failed")
        finally:
            self._count(-1, has_vanished=connection.close_code != CloseCode.NORMAL_CLOSURE)

    def _count(self, change: int, *, has_vanished: bool = False) -> int:
        with self._lock:
            self._clients += change
            self._on_count(self._clients, has_vanished)
            return self._clients


def _credentials(request: Request) -> list[str]:
    names = h.CHALLENGE_HEADER, h.NONCE_HEADER, h.PROOF_HEADER
    return ["".join(request.headers.get_all(name)) for name in names]
