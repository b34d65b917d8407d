"""`Link`: one connection to a server, through which any thread can ask and wait for the reply."""

import hashlib
import secrets
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from itertools import count
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from napari_brickpool.core.cancellation import check_stop
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import DRAFTS, Progress, silent
from napari_brickpool.core.sizes import KIB
from napari_brickpool.engine.wire import handshake as h
from napari_brickpool.engine.wire import messages as m
from napari_brickpool.engine.wire.channel import SOCKET_OPTIONS, Bytes, Channel
from napari_brickpool.engine.wire.codec import Array, Malformed, decode, encode
from napari_brickpool.engine.wire.drafts import at_full_size
from napari_brickpool.engine.wire.ring import attach

SILENT_SECONDS = 3
"""A server sends something every second. After this long without, the user is told."""
_OPEN_SECONDS, _POLL_SECONDS = 10, 0.02
_NAMED_BYTES = 256 * KIB
"""An array of this size is sent once, and after that only its digest."""
NUMBERS = count(1)
"""Of requests. They never repeat in one process, and so neither do the ids of fields."""


class LinkLost(BrickpoolError):
    """The server cannot be reached just now."""


class Link:
    def __init__(
        self, name: str, host: str, port: int, token: str, on_end: Callable[[], object]
    ) -> None:
        """Connect to a server, which messages call `name`. `on_end` is called once it has gone."""
        self._name, self._on_end = name, on_end
        self._connection = connection = _admitted(name, host, port, token)
        started = time.monotonic()
        self._channel = Channel(connection, m.MOST_ANSWER_BYTES)
        self._replies: dict[int, SimpleQueue[Bytes]] = {}
        self._sent_arrays: set[str] = set()
        self.state, self._lock = m.State(-1, {}, {}), threading.Lock()
        threading.Thread(target=self._read, name="brickpool-link", daemon=True).start()
        with suppress(WebSocketException):
            connection.ping(ack_on_close=True).wait(SILENT_SECONDS)
        self.latency = max(time.monotonic() - started, 1e-6)

    @property
    def is_open(self) -> bool:
        return self._channel.is_open

    @property
    def is_silent(self) -> bool:
        return time.monotonic() - self._channel.heard > SILENT_SECONDS

    @property
    def is_local(self) -> bool:
        """Whether replies come through shared memory."""
        return self._channel.ring_in is not None

    def close(self) -> None:
        """Say goodbye, so that the server does not keep its address for our return."""
        self._connection.close()
        self._channel.close()

    def tell(self, message: object) -> None:
        self._channel.send(0, encode(message, m.MOST_REQUEST_BYTES))

    def drop(self, number: int) -> None:
        """Stop a request, and have the server free all that came of it."""
        self._channel.drop(number)

    def ask(
        self, number: int, query: Any, progress: Progress = silent, *, is_hurried: bool = False
    ) -> m.Reply:
        """Send a request, and raise its error if it fails. One that `is_hurried` heeds silence."""
        try:
            return self._ask(number, query, progress, is_hurried)
        except m.UnknownArray:
            self._sent_arrays.clear()
            return self._ask(number, query, progress, is_hurried)

    def _ask(self, number: int, query: Any, progress: Progress, is_hurried: bool) -> m.Reply:
        arrays: dict[str, Array] = {}

        def name_of(array: Array) -> str | None:
            if array.nbytes < _NAMED_BYTES:
                return None
            digest = hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()
            arrays[name := f"{array.dtype.str}{array.shape}{digest}"] = array
            return name

        check_stop()
        ask, known = m.Ask(query, DRAFTS.get() is not None), self._sent_arrays.copy()
        options = {"compresses": not self.is_local, "name_of": name_of, "known": known}
        message = encode(ask, m.MOST_REQUEST_BYTES, **options)  # type: ignore[arg-type]
        replies = self._replies[number] = SimpleQueue()
        try:
            self._channel.send(number, message)
            reply = self._await(number, replies, arrays, progress, is_hurried)
        except BaseException:
            self.drop(number)
            raise
        finally:
            del self._replies[number]
        if reply.error is not None:
            raise m.ERRORS.get(reply.error[0], BrickpoolError)(reply.error[1])
        self._sent_arrays = set(arrays) | (known if len(known) < m.MOST_REQUESTS else set())
        return reply

    def _await(
        self,
        number: int,
        replies: SimpleQueue[Bytes],
        arrays: dict[str, Array],
        progress: Progress,
        is_hurried: bool,
    ) -> m.Reply:
        reported = None
        while True:
            reply = None
            try:
                reply = decode(replies.get(timeout=_POLL_SECONDS), m.MOST_ANSWER_BYTES, arrays)
            except Empty:
                check_stop()
                if not self.is_open or (is_hurried and self.is_silent):
                    raise LinkLost(f"The link to {self._name} is lost.") from None
            if reply is not None and not isinstance(reply, m.Reply):
                raise Malformed("The server's reply is none.")
            state = self.state if reply is None else self._note(reply.state)
            if (report := state.progress.get(number, reported)) != reported and report:
                progress(*(reported := report))
            if reply is not None and not reply.is_draft:
                return reply
            if reply is not None and (show := DRAFTS.get()) is not None:
                show(at_full_size(reply.answer))

    def _note(self, state: m.State) -> m.State:
        with self._lock:
            self.state = max(self.state, state, key=lambda each: each.serial)
        return state

    def _read(self) -> None:
        try:
            with suppress(BrickpoolError):
                for number, data in self._channel.messages():
                    if data is not None and not number:
                        self._hear(decode(data, m.MOST_ANSWER_BYTES, {}))
                    elif data is not None and (replies := self._replies.get(number)) is not None:
                        replies.put(data)
        finally:
            self._channel.close()
            self._on_end()

    def _hear(self, message: object) -> None:
        if isinstance(message, m.State):
            self._note(message)
        elif isinstance(message, m.RingOffer):
            self._channel.ring_in = attach(message)
            self.tell(m.RingAnswer(self.is_local))


def _admitted(name: str, host: str, port: int, token: str) -> ClientConnection:
    def dial(headers: dict[str, str]) -> ClientConnection:
        # With a socket of our own, no proxy is asked and no redirect is followed.
        line = socket.create_connection((host.strip("[]"), port), _OPEN_SECONDS)
        line.settimeout(None)
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        options: Any = {"additional_headers": headers, "open_timeout": _OPEN_SECONDS}
        connection: ClientConnection = connect(
            f"ws://{host}:{port}/", sock=line, legacy=True, **options, **SOCKET_OPTIONS
        )
        return connection

    try:
        told = {}
        try:
            dial({}).close()
        except InvalidStatus as refusal:
            told = {key.lower(): value for key, value in refusal.response.headers.raw_items()}
        h.check_version(told.get(h.VERSION_HEADER.lower(), ""), name)
        challenge, nonce = told.get(h.CHALLENGE_HEADER.lower(), ""), secrets.token_hex(16)
        headers = {h.CHALLENGE_HEADER: challenge, h.NONCE_HEADER: nonce}
        connection = dial(headers | {h.PROOF_HEADER: h.proof(token, "client", challenge, nonce)})
    except InvalidStatus as refusal:
        if refusal.response.status_code == HTTPStatus.TOO_MANY_REQUESTS:
            raise LinkLost(f"{name} has its {m.MOST_CLIENTS} clients already.") from None
        raise LinkLost(
            f"{name} refuses the token. Give the whole address that `brickpool serve` printed last."
        ) from None
    except (OSError, ValueError, WebSocketException) as error:
        cause = getattr(error, "strerror", None) or error
        raise LinkLost(
            f"Cannot reach {name}: {cause}. Check that `brickpool serve` and any `ssh -L` run."
        ) from None
    assert connection.response is not None
    given = "".join(connection.response.headers.get_all(h.PROOF_HEADER))
    if not h.is_proof(given, token, "server", challenge, nonce):
        connection.close()
        raise LinkLost(
            f"What listens at {name} does not know the token, and so is not your server."
        )
    return connection
