"""Record the bricks that an unfinished sidecar holds, so that a later run can resume."""

import os
import struct
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import numpy as np
from google_crc32c import value as crc32c
from numpy.typing import NDArray

from napari_brickpool.io.sidecar.checksums import brick_checksums

Entry = tuple[NDArray[np.int32], NDArray[np.uint32]]
"""One batch's cells `(n, 3)` and checksums `(channels, n)`."""
Version = Callable[[int], str]
"""Maps an entry's number to the version of the source files that the entry was made from."""

_NAME = "journal"
_HEAD = struct.Struct("<II")
"""An entry's header: the number of bricks in the batch, and the entry's checksum."""


class Journal:
    """A log of written batches. An entry counts only if the bricks on disk match its checksums."""

    def __init__(self, files: Sequence[Path], row_bytes: int, version: Version) -> None:
        """Truncate `files` to the complete batches whose source still has the same `version`."""
        self._path, self._version = files[0].parent / _NAME, version
        self._channels, self._row_bytes = len(files), row_bytes
        self.entries: list[Entry] = []
        with ExitStack() as stack:
            own, *channels = (stack.enter_context(p.open("a+b")) for p in (self._path, *files))
            ends = [0] * (1 + len(files))
            for file in (own, *channels):
                file.seek(0)
            while (entry := self._next_entry(own, channels)) is not None:
                self.entries.append(entry)
                ends = [file.tell() for file in (own, *channels)]
            for file, end in zip((own, *channels), ends, strict=True):
                file.truncate(end)

    def add(self, entry: Entry) -> None:
        cells, checksums = entry
        body = cells.astype("<i4").tobytes() + checksums.astype("<u4").tobytes()
        with self._path.open("ab") as file:
            file.write(_HEAD.pack(len(cells), self._checksum(body)) + body)
        self.entries.append(entry)

    def remove(self) -> None:
        self._path.unlink()

    def _checksum(self, body: bytes) -> int:
        return int(
            crc32c(f"{self._version(len(self.entries))} {len(self.entries)}".encode() + body)
        )

    def _next_entry(self, own: BinaryIO, channels: Sequence[BinaryIO]) -> Entry | None:
        if len(head := own.read(_HEAD.size)) < _HEAD.size:
            return None
        count, noted = _HEAD.unpack(head)
        size = 4 * count * (3 + self._channels)
        if size > os.fstat(own.fileno()).st_size or self._checksum(body := own.read(size)) != noted:
            return None
        cells = np.frombuffer(body, "<i4", 3 * count).reshape(count, 3)
        checksums = np.frombuffer(body[12 * count :], "<u4").reshape(self._channels, count)
        data = b"".join(file.read(count * self._row_bytes) for file in channels)
        if len(data) < self._channels * count * self._row_bytes:
            return None
        bricks = np.frombuffer(data, np.uint8).reshape(self._channels, count, self._row_bytes)
        return (cells, checksums) if np.array_equal(brick_checksums(bricks), checksums) else None
