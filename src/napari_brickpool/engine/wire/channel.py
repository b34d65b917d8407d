"""`Channel`: many messages at once over one WebSocket, so that a long one holds up no short one.

A long message is cut into parts, and only a few parts are ever on their way unconfirmed. The rest
waits here, where it can still be overtaken or dropped. With a ring, each of those few parts lies
in a slot, and its confirmation says that the slot has been read.
"""

import logging
import socket
import struct
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from websockets.exceptions import ConnectionClosed

from napari_brickpool.core.sizes import KIB, MIB
from napari_brickpool.engine.wire.codec import Malformed, too_large
from napari_brickpool.engine.wire.ring import SLOT_BYTES, SLOTS, Ring

Bytes = NDArray[np.uint8]

PART_BYTES = 64 * KIB
"""Eight of these keep a link of 100 Mbit/s and 40 ms busy."""
FRAME = struct.Struct("<BIII")
"""A frame's kind, its request's number, the length of its message, and where its part begins."""
SOCKET_OPTIONS: dict[str, Any] = {
    "compression": None,
    "max_size": FRAME.size + PART_BYTES,
    "close_timeout": 1,
    "logger": logging.getLogger(f"{__name__}.websockets"),
}
# A port scan, a killed client or a dead link would each fill the terminal with a traceback.
SOCKET_OPTIONS["logger"].setLevel(logging.CRITICAL)
_MOST_WAITING, _MOST_BEGUN = 1024, 128


class Kind(IntEnum):
    WHOLE, PART, SLOT, CONFIRM, DROP = range(5)


class Socket(Protocol):
    """As much of a connection of `websockets` as a channel uses."""

    socket: socket.socket

    def send(self, message: bytes, /) -> None: ...

    def recv(self) -> str | bytes: ...

    def close(self) -> None: ...


@dataclass(eq=False)
class _Long:
    number: int
    data: Bytes
    done: int = 0

    @property
    def left(self) -> int:
        return len(self.data) - self.done


class Channel:
    """Any thread may send, and no call waits for the other side. One thread reads `messages`."""

    def __init__(self, connection: Socket, most_in: int) -> None:
        self._connection, self._most_in = connection, most_in
        # With room for all parts on their way, neither side ever stops reading in order to write.
        connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, MIB)
        self.ring_out: Ring | None = None
        self.ring_in: Ring | None = None
        self._change = threading.Condition()
        self._frames: deque[bytes] = deque()
        self._outgoing: list[_Long] = []
        self._incoming: dict[int, _Long] = {}
        self._sent = self._unconfirmed = self._received = 0
        self.is_open, self.heard = True, time.monotonic()
        threading.Thread(target=self._write, name="brickpool-sender", daemon=True).start()

    @property
    def backlog(self) -> int:
        """The bytes that wait to be sent."""
        with self._change:
            return sum(len(each.data) for each in self._outgoing) + sum(map(len, self._frames))

    def send(self, number: int, message: bytes) -> None:
        """Queue a message. Short ones keep their order, and so do long ones of one number."""
        if len(message) <= PART_BYTES:
            return self._queue(FRAME.pack(Kind.WHOLE, number, len(message), 0) + message)
        with self._change:
            self._outgoing.append(_Long(number, np.frombuffer(message, np.uint8)))
            self._change.notify()

    def drop(self, number: int) -> None:
        """Send no more of that number's messages, and tell the other side so."""
        with self._change:
            self._outgoing = [each for each in self._outgoing if each.number != number]
            self._queue(FRAME.pack(Kind.DROP, number, 0, 0))

    def close(self) -> None:
        with self._change:
            self.is_open = False
            self._outgoing.clear()
            self._change.notify()
        with suppress(OSError):  # this also frees a sender that the other side has left waiting
            self._connection.socket.shutdown(socket.SHUT_RDWR)

    def messages(self) -> Iterator[tuple[int, Bytes | None]]:
        """Yield each message with its number until the link ends. None means that it was dropped.

        Frames that no channel would send raise a `BrickpoolError`, and end the link.
        """
        try:
            while True:
                if (message := self._read(self._connection.recv())) is not None:
                    yield message
        except ConnectionClosed:
            pass
        finally:
            self._incoming.clear()
            self.close()

    def _read(self, frame: str | bytes) -> tuple[int, Bytes | None] | None:
        self.heard = time.monotonic()
        if isinstance(frame, str) or len(frame) < FRAME.size:
            raise Malformed("A frame has no header.")
        kind, number, length, start = FRAME.unpack_from(frame)
        part = np.frombuffer(frame, np.uint8, offset=FRAME.size)
        if kind == Kind.WHOLE:
            return number, part.copy()
        if kind == Kind.DROP:
            self._incoming.pop(number, None)
            return number, None
        if kind == Kind.CONFIRM and self._unconfirmed:
            with self._change:
                self._unconfirmed -= 1
                self._change.notify()
            return None
        if kind == Kind.SLOT and self.ring_in is not None:
            part = self.ring_in[self._received % SLOTS, : max(length - start, 0)]
        elif kind != Kind.PART:
            raise Malformed("A frame is of no known kind.")
        whole = self._assemble(number, length, start, part)
        self._received += 1
        self._queue(FRAME.pack(Kind.CONFIRM, 0, 0, 0))  # only now is the part copied
        return None if whole is None else (number, whole)

    def _assemble(self, number: int, length: int, start: int, part: Bytes) -> Bytes | None:
        if start == 0:
            begun = sum(len(each.data) for each in self._incoming.values())
            if begun + length > self._most_in or len(self._incoming) >= _MOST_BEGUN:
                raise too_large(self._most_in)
            self._incoming[number] = _Long(number, np.empty(length, np.uint8))
        message = self._incoming.get(number)
        if message is None or start != message.done or len(part) > message.left:
            raise Malformed("A part belongs to no message.")
        message.data[start : start + len(part)] = part
        message.done += len(part)
        return None if message.left else self._incoming.pop(number).data

    def _queue(self, frame: bytes) -> None:
        with self._change:
            self._frames.append(frame)
            self._change.notify()
        if len(self._frames) > _MOST_WAITING:  # the other side has stopped reading
            self.close()

    def _write(self) -> None:
        with suppress(ConnectionClosed):
            while (frame := self._next_frame()) is not None:
                self._connection.send(frame)

    def _next_frame(self) -> bytes | None:
        with self._change:
            self._change.wait_for(
                lambda: (
                    not self.is_open
                    or self._frames
                    or (self._outgoing and self._unconfirmed < SLOTS)
                )
            )
            if not self.is_open:
                return None
            if self._frames:
                return self._frames.popleft()
            message, ring = self._next_message(), self.ring_out
            start, slot = message.done, self._sent % SLOTS
            part = message.data[start : start + (PART_BYTES if ring is None else SLOT_BYTES)]
            message.done += len(part)
            if not message.left:
                self._outgoing.remove(message)
            self._sent, self._unconfirmed = self._sent + 1, self._unconfirmed + 1
        about = message.number, len(message.data), start
        if ring is None:
            return FRAME.pack(Kind.PART, *about) + part.tobytes()
        ring[slot, : len(part)] = part
        return FRAME.pack(Kind.SLOT, *about)

    def _next_message(self) -> _Long:
        """Choose the one that has least left to send, among the first of each number."""
        firsts = {each.number: each for each in reversed(self._outgoing)}
        return min(firsts.values(), key=lambda each: each.left)
