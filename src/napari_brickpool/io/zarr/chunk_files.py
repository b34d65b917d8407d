"""Read the chunk files of one version of a Zarr array, from a folder or a server.

A file's stamp is noted when the file is first seen, and must stay the same from then on.
"""

import math
import os
import re
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from google_crc32c import value as crc32c
from numpy.typing import NDArray

from napari_brickpool.core.cancellation import side_by_side
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.io.confinement import check_served
from napari_brickpool.io.paths import FETCH_AGAIN, Place, changed, digest, file_stamp, stamp_of
from napari_brickpool.io.remote import disk_cache
from napari_brickpool.io.remote.address import Address
from napari_brickpool.io.remote.ranges import RemoteFile, changed_on_server
from napari_brickpool.io.remote.web import Reply, Stamp
from napari_brickpool.io.zarr.chunk_keys import Keys, cells_named, list_files
from napari_brickpool.io.zarr.header import Header, cause_of, grid_of

Cell = tuple[int, ...]
"""A file's index in the array's grid of files, in the stored order of the axes."""

MOST_LISTED_FILES = 2**21
"""Larger arrays in a bucket are not listed, since each request lists only 1,000 files."""
_ASKED_AT_ONCE = 1024


class ChunkFiles(ABC):
    """The files of one array. Any thread may call any method."""

    listed: NDArray[np.int64] | None = None
    """The `(n, axes)` cells of the files that exist. None if the files cannot be listed."""
    header_stamp: Stamp

    def __init__(self, header: Header) -> None:
        self._header, self.keys = header.path, header.keys
        self._grid = grid_of(header.shape, header.file_shape)
        self._spellings = [self.keys, self.keys.other]  # old stores omit their separator

    def place(self, file: Cell) -> Place:
        return self._header.parent / self.keys.name(file)

    def version(self, files: Sequence[Cell]) -> str | None:
        """Digest the stamps of `files`. None if a replacement of one could not be detected."""
        stamps = [self.header_stamp, *self.stamps(files)]
        return digest(stamps) if all(s is None or s.is_telling for s in stamps) else None

    def stamps(self, files: Sequence[Cell]) -> list[Stamp | None]:
        return list(map(self.stamp, files))

    @abstractmethod
    def stamp(self, file: Cell) -> Stamp | None:
        """Give a file's stamp, or None if the file is absent."""

    @abstractmethod
    def read(self, file: Cell, most_bytes: int) -> bytes | None:
        """Read a whole file, or return None if it is absent."""

    @abstractmethod
    def read_span(self, file: Cell, span: range) -> bytes:
        """Read part of a file that is known to exist."""

    @abstractmethod
    def confirm(self) -> None:
        """Raise if a quick look shows that the array has been replaced."""

    @abstractmethod
    def recheck(self, files: Sequence[Cell]) -> None:
        """Check those of `files` again that were seen before, and raise if one has changed."""

    def check_none_added(self, first: Cell, last: Cell) -> None:
        """List the files again, and raise if a new one lies between those two corners."""
        if self.listed is not None:
            now = self._list()[1]
            now = now[((now >= first) & (now <= last)).all(axis=1)]
            flat, known = (np.ravel_multi_index(each.T, self._grid) for each in (now, self.listed))
            if len(added := now[~np.isin(flat, known)]):
                raise changed(self.place(tuple(added[0].tolist())))

    def forget(self, file: Cell, span: range | None) -> None:  # noqa: B027 (only servers are cached)
        """Drop a corrupt file, or part of one, from the disk cache."""

    @abstractmethod
    def _list(self) -> tuple[Keys, NDArray[np.int64]]:
        """List the files that exist now, and give the naming scheme that they use."""

    def _settle(self, keys: Keys) -> None:
        self.keys, self._spellings = keys, [keys]


class LocalFiles(ChunkFiles):
    def __init__(self, header: Header, folder: Path, *, lists: bool) -> None:
        super().__init__(header)
        self._folder = f"{folder}/"
        self.header_stamp = file_stamp(self._header)
        self._marks: dict[Cell, int | None] = {}
        """A checksum of each stamp, which is smaller than the stamp. None marks a dead link."""
        if lists:
            keys, self.listed = self._list()
            self._settle(keys)
            for file in map(tuple, self.listed.tolist()):
                try:
                    self.stamp(file)
                except BrickpoolError:  # it fails again if it is ever read
                    self._marks[file] = None

    def stamp(self, file: Cell) -> Stamp | None:
        for keys in self._spellings:
            path = self._folder + keys.name(file)
            try:
                stamp = stamp_of(os.stat(path))  # noqa: PTH116 (a Path for each would take seconds)
            except OSError as error:
                if self.listed is not None or os.path.lexists(path):
                    raise corrupt(path, error) from None
                continue
            self._settle(keys)
            mark = crc32c(repr(tuple(stamp)).encode())
            if self._marks.setdefault(file, mark) != mark:
                raise changed(Path(path))
            return stamp
        return None

    def read(self, file: Cell, most_bytes: int) -> bytes | None:
        stamp = self.stamp(file)
        return None if stamp is None else self.read_span(file, range(min(stamp.size, most_bytes)))

    def read_span(self, file: Cell, span: range) -> bytes:
        check_served(path := Path(self._folder + self.keys.name(file)))
        try:
            with path.open("rb") as opened:
                opened.seek(span.start)
                data = opened.read(len(span))
        except OSError as error:
            raise corrupt(str(path), error) from None
        self.stamp(file)
        return data

    def confirm(self) -> None:
        if file_stamp(self._header) != self.header_stamp:
            raise changed(self._header)

    def recheck(self, files: Sequence[Cell]) -> None:
        self.stamps(files)

    def _list(self) -> tuple[Keys, NDArray[np.int64]]:
        return list_files(Path(self._folder), self.keys, self._grid)


class RemoteFiles(ChunkFiles):
    """Files on a server. Only buckets are listed; elsewhere a file is absent after two 404s."""

    def __init__(self, header: Header, folder: Address, *, lists: bool) -> None:
        super().__init__(header)
        self._folder = folder
        self.header_stamp = file_stamp(self._header)
        self._stamps: dict[Cell, Stamp | None] = {}
        self._witness: Cell | None = None
        """The first file seen. It reveals an upload that keeps the header and the old times."""
        self._confirming, self._confirmed_at = threading.Lock(), 0.0

        is_listable = lists and folder.is_in_bucket and math.prod(self._grid) <= MOST_LISTED_FILES
        if is_listable and (listing := folder.listing()):
            is_flat = any(re.match(r"(c|\d+)\.\d", name) for name in listing.is_folder)
            self._settle(Keys(self.keys.prefix, "." if is_flat else "/"))
            keys, self.listed = self._list()
            self._settle(keys)

    def stamps(self, files: Sequence[Cell]) -> list[Stamp | None]:
        _ask_about(self.stamp, [file for file in files if file not in self._stamps])
        return [self._stamps[file] for file in files]

    def stamp(self, file: Cell) -> Stamp | None:
        if file not in self._stamps:
            self._fetch(file, 0)
        return self._stamps[file]

    def read(self, file: Cell, most_bytes: int) -> bytes | None:
        if self._stamps.get(file, True) is None:
            return None
        key = str(file)
        noted, _, kept = disk_cache.recall(self._folder, [key]).get(key, b"").partition(b"\n")
        if noted and noted.decode() == self.version([file]):
            return kept
        data = self._fetch(file, most_bytes)
        if data is not None and (version := self.version([file])):
            disk_cache.keep(self._folder, {key: f"{version}\n".encode() + data})
        return data

    def read_span(self, file: Cell, span: range) -> bytes:
        return self._shard(file).read(span)

    def forget(self, file: Cell, span: range | None) -> None:
        if span is None:
            disk_cache.forget(self._folder, [str(file)])
        else:
            self._shard(file).forget([span])

    def confirm(self) -> None:
        """Check the header and one chunk. Threads that ask at the same time share the requests."""
        asked = time.perf_counter()
        with self._confirming:
            if self._confirmed_at < asked:
                started, header = time.perf_counter(), self._folder / self._header.name
                if (reply := header.get()) is None or reply.stamp != self.header_stamp:
                    raise changed_on_server(header, is_gone=reply is None)
                if self._witness is not None:
                    self._note(self._witness, self._ask(self._witness, 0))
                self._confirmed_at = started

    def recheck(self, files: Sequence[Cell]) -> None:
        seen = [file for file in files if file in self._stamps]
        _ask_about(lambda file: self._note(file, self._ask(file, 0)), seen)

    def _list(self) -> tuple[Keys, NDArray[np.int64]]:
        starts = [self.keys.name((index,)) + self.keys.separator for index in range(self._grid[0])]
        names = "\n".join(map("\n".join, side_by_side(self._folder.keys_from, starts)))
        return cells_named(names, self._folder, self.keys, self._grid)

    def _shard(self, file: Cell) -> RemoteFile:
        stamp, address = self.stamp(file), self._folder / self.keys.name(file)
        assert stamp is not None
        return RemoteFile(address, stamp, self._folder, self.version([file]))

    def _fetch(self, file: Cell, most_bytes: int) -> bytes | None:
        """Download a file and note its stamp. With `most_bytes` 0, only the stamp is fetched."""
        if (reply := self._ask(file, most_bytes)) is None:
            # A server that has lost the whole store answers 404 too, and so do some for a moment.
            self.confirm()
            reply = self._ask(file, most_bytes)
        # A server may compress whole files and not ranges, and then stamps them differently.
        is_compressed = reply is not None and reply.is_encoded and most_bytes
        self._note(file, self._ask(file, 0) if is_compressed else reply)
        return None if reply is None else reply.body

    def _ask(self, file: Cell, most_bytes: int) -> Reply | None:
        for keys in self._spellings:
            if (reply := (self._folder / keys.name(file)).get(limit=most_bytes)) is not None:
                self._settle(keys)
                return reply
        return None

    def _note(self, file: Cell, reply: Reply | None) -> None:
        address, stamp = self._folder / self.keys.name(file), None if reply is None else reply.stamp
        if reply is None and (self.listed is not None or self._stamps.get(file)):
            raise changed_on_server(address, is_gone=True)
        if reply is not None and 0 < self._folder.opened_at < reply.stamp.modified <= reply.sent:
            raise changed_on_server(address)
        if (noted := self._stamps.setdefault(file, stamp)) is None and stamp is not None:
            raise BrickpoolError(
                f"The server first said that {address} does not exist, and now it does. Try again."
            )
        if noted is not None and stamp is not None and noted != stamp:
            raise changed_on_server(address)
        if self._witness is None and stamp is not None:
            self._witness = file


def _ask_about(ask: Callable[[Cell], object], files: Sequence[Cell]) -> None:
    """Call `ask` for each file in batches, so that a million files are not queued at once."""
    for first in range(0, len(files), _ASKED_AT_ONCE):
        side_by_side(ask, files[first : first + _ASKED_AT_ONCE])


def corrupt(chunk: str, error: Exception) -> BrickpoolError:
    return BrickpoolError(
        f"The chunk {chunk} is corrupt or unreadable: {cause_of(error)}. {FETCH_AGAIN}"
    )
