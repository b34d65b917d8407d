"""`Session`: one client's connection to a server, and all that the server holds for it."""

import logging
import os
import threading
import time
from collections import ChainMap
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any

from napari_brickpool.core.cancellation import EXITING, check_stop, run_cancellable
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.sizes import MIB
from napari_brickpool.engine.pools import Pools
from napari_brickpool.engine.server.client_engine import ClientEngine
from napari_brickpool.engine.server.scratch import Scratch
from napari_brickpool.engine.wire import messages as m
from napari_brickpool.engine.wire.channel import Bytes, Channel, Socket
from napari_brickpool.engine.wire.codec import Array, Malformed, decode, encode, too_large
from napari_brickpool.engine.wire.drafts import draft_of
from napari_brickpool.engine.wire.ring import new_ring
from napari_brickpool.model.queries.viewing import Previewed

_POLL_SECONDS, _HEARTBEAT_SECONDS = 0.03, 1
_MOST_KEPT_BYTES = 256 * MIB
"""The large arrays of the last requests are kept, so that a surface need not be sent again."""


@dataclass(eq=False)
class _Request:
    number: int
    nbytes: int
    stop: threading.Event = field(default_factory=threading.Event)
    progress: tuple[int, int, str] | None = None
    arrays: dict[str, Array] = field(default_factory=dict)
    """Those of its arrays that have a name."""

    def report(self, done: int, total: int, detail: str) -> None:
        self.progress = int(done), int(total), detail
        check_stop()


class Session:
    def __init__(self, connection: Socket, pools: Pools, scratch: Path) -> None:
        self._channel = Channel(connection, m.MOST_REQUEST_BYTES)
        self._engine, self._scratch = ClientEngine(pools), Scratch(scratch)
        self._workers = ThreadPoolExecutor(m.MOST_REQUESTS, "brickpool-answer")
        self._running: dict[int, _Request] = {}
        self._arrays: dict[str, Array] = {}
        self._serials, self._lock = count(), threading.RLock()
        self._ring, self._offer = new_ring()

    def serve(self) -> None:
        """Answer until the client has gone, or has sent what no client of ours would."""
        self._channel.send(0, encode(self._offer, m.MOST_ANSWER_BYTES))
        threading.Thread(target=self._send_states, name="brickpool-state", daemon=True).start()
        try:
            with suppress(BrickpoolError):
                for number, data in self._channel.messages():
                    self._take(number, data)
        finally:
            self._channel.close()
            self._settle_ring(is_attached=False)
            for request in list(self._running.values()):
                request.stop.set()
            self._workers.shutdown()
            self._engine.close_all()
            self._scratch.clear()
            self._arrays.clear()

    def _take(self, number: int, data: Bytes | None) -> None:
        if data is None:
            self._drop(number)
        elif number:
            self._start(number, data)
        else:
            match decode(data, MIB, {}):
                case m.Close(fields):
                    self._engine.close(*fields)
                case m.RingAnswer(is_attached):
                    self._settle_ring(is_attached=is_attached)
                case _:
                    raise Malformed("A request has no number.")

    def _settle_ring(self, *, is_attached: bool) -> None:
        ring, self._ring = self._ring, None
        if ring is not None:
            os.close(self._offer.descriptor)
            self._channel.ring_out = ring if is_attached else None

    def _start(self, number: int, data: Bytes) -> None:
        request = _Request(number, len(data))
        with self._lock:
            if number in self._running:
                raise Malformed("Two requests have one number.")
            taken = sum(each.nbytes for each in self._running.values())
            if len(self._running) >= m.MOST_REQUESTS:
                text = f"A client may have {m.MOST_REQUESTS} requests under way. Wait for some."
                self._channel.send(number, self._failure(request, BrickpoolError(text)))
            elif taken + len(data) > m.MOST_REQUEST_BYTES:
                self._channel.send(number, self._failure(request, too_large(m.MOST_REQUEST_BYTES)))
            else:
                self._running[number] = request
                self._workers.submit(self._work, request, data)

    def _drop(self, number: int) -> None:
        """The client wants neither the answer, nor any field or file that came of the request."""
        with self._lock:
            self._channel.drop(number)
            if (request := self._running.get(number)) is not None:
                return request.stop.set()
        self._undo(number)

    def _undo(self, number: int) -> None:
        self._engine.close(*self._engine.made_by(number))
        self._scratch.clear(number)

    def _work(self, request: _Request, data: Bytes) -> None:
        has_failed = True
        try:
            reply = run_cancellable(
                EXITING, run_cancellable, request.stop, self._answer, request, data
            )
            has_failed = False
        except BrickpoolError as error:
            reply = self._failure(request, error)
        except Exception as error:
            logging.getLogger(__name__).exception("A request failed")
            text = f"Unexpected {type(error).__name__} on the server: {error}"
            reply = self._failure(request, BrickpoolError(text))
        with self._lock:
            if has_failed or request.stop.is_set():
                self._undo(request.number)
            del self._running[request.number]
            if not request.stop.is_set():
                self._channel.send(request.number, reply)

    def _answer(self, request: _Request, data: Bytes) -> bytes:
        number = request.number
        ask = decode(data, m.MOST_REQUEST_BYTES, ChainMap(request.arrays, self._arrays.copy()))
        self._keep(request.arrays)
        if not isinstance(ask, m.Ask):
            raise Malformed("A request asks for nothing.")
        if isinstance(ask.query, m.FetchFile):
            return self._reply(request, answer=self._scratch.fetch(ask.query))
        query = self._scratch.redirected(number, ask.query)
        answer = self._engine.answer(number, query, request.report)
        is_slow = self._channel.ring_out is None and isinstance(answer, Previewed)
        if ask.wants_draft and is_slow and (draft := draft_of(answer)) is not None:
            message = self._reply(request, answer=draft, is_draft=True)
            with self._lock:
                check_stop()
                self._channel.send(number, message)
        check_stop()
        made, files = self._engine.about(number), self._scratch.files(number)
        return self._reply(request, answer=answer, made=made, files=files)

    def _keep(self, arrays: dict[str, Array]) -> None:
        with self._lock:
            kept = {
                name: each for name, each in self._arrays.items() if name not in arrays
            } | arrays
            while (
                len(kept) > m.MOST_REQUESTS
                or sum(a.nbytes for a in kept.values()) > _MOST_KEPT_BYTES
            ):
                del kept[next(iter(kept))]
            self._arrays = kept

    def _reply(self, request: _Request, **parts: Any) -> bytes:
        """An array that came with the request goes back as its name."""
        names = {id(array): name for name, array in request.arrays.items()}
        message = encode(
            m.Reply(self._state(), **parts),
            m.MOST_ANSWER_BYTES,
            compresses=self._channel.ring_out is None,
            name_of=lambda array: names.get(id(array)),
            known=request.arrays,
        )
        if "error" not in parts and self._channel.backlog + len(message) > m.MOST_ANSWER_BYTES:
            raise too_large(m.MOST_ANSWER_BYTES)
        return message

    def _failure(self, request: _Request, error: BrickpoolError) -> bytes:
        kind = next(each.__name__ for each in type(error).__mro__ if each.__name__ in m.ERRORS)
        text = self._scratch.without_folder(request.number, f"{error!s:.20000}")
        return self._reply(request, error=(kind, text))

    def _state(self) -> m.State:
        with self._lock:
            progress = {n: each.progress for n, each in self._running.items() if each.progress}
            return m.State(next(self._serials), self._engine.statuses(), progress)

    def _send_states(self) -> None:
        last, sent = self._state(), time.monotonic()
        while self._channel.is_open:
            time.sleep(_POLL_SECONDS)
            state = self._state()
            is_due = time.monotonic() - sent > _HEARTBEAT_SECONDS
            if is_due or replace(last, serial=state.serial) != state:
                self._channel.send(0, encode(state, m.MOST_ANSWER_BYTES))
                last, sent = state, time.monotonic()
