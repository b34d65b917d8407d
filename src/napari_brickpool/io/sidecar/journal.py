"""What an unfinished sidecar holds so far, so that a later run can go on from there."""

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
"""From an entry's number to the version of the source's files that it is made from."""

_NAME = "journal"
_HEAD = struct.Struct("<II")
"""Bricks in the batch, and a checksum of its entry."""


class Journal:
    """Nothing in it is believed until the bricks on disk have been checked against it."""

    def __init__(self, files: Sequence[Path], brick_voxels: int, version: Version) -> None:
        """Cuts `files` back to the whole batches whose source still has the same `version`."""
        self._path, self._version = files[0].parent / _NAME, version
        self._channels, self._brick_voxels = len(files), brick_voxels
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
        data = b"".join(file.read(count * self._brick_voxels) for file in channels)
        if len(data) < self._channels * count * self._brick_voxels:
            return None
        bricks = np.frombuffer(data, np.uint8).reshape(self._channels, count, self._brick_voxels)
        return (cells, checksums) if np.array_equal(brick_checksums(bricks), checksums) else None
