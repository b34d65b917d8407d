"""A Zarr array on a server. Chunks come through the disk cache, and are decoded here."""

import math
import re
import threading
import time
from typing import Any

import numpy as np
from google_crc32c import value as crc32c
from numpy.typing import NDArray

from napari_brickpool.formats import ome
from napari_brickpool.formats.zarr_chunks import Keys, cells_named
from napari_brickpool.formats.zarr_header import Header
from napari_brickpool.formats.zarr_volume import ZarrVolume, corrupt
from napari_brickpool.interruption import side_by_side
from napari_brickpool.region import Region
from napari_brickpool.remote import disk_cache
from napari_brickpool.remote.address import Address
from napari_brickpool.remote.ranges import RemoteFile, changed_on_server
from napari_brickpool.remote.web import Stamp
from napari_brickpool.sizes import MIB

MOST_LISTED_FILES = 2**21
"""A bucket lists a thousand to a request. Past this, chunks are asked for instead."""

_EMPTY = 2**64 - 1
"""In a shard's index."""

Cell = tuple[int, ...]


class RemoteZarrVolume(ZarrVolume):
    """Only a bucket's listing is trusted. Elsewhere a chunk is absent if the server says 404."""

    path: Address
    _header: Address
    _confirmed_at: float

    def stored(self, channel: int) -> NDArray[np.bool_] | None:
        return super().stored(channel) if self._is_listed else None

    def read(self, region: Region, channels: slice) -> NDArray[Any]:
        first, end, _ = channels.indices(self.channels)
        cells, step = region.in_bricks(self.chunk), self._channel_chunk
        present = self._present[first // step : -(-end // step), *cells.slices]
        wanted = (np.argwhere(present) + np.array((first // step, *cells.start))).tolist()
        values = np.full((end - first, *region.shape), self._fill, self.dtype)
        for (c, *cell), chunk in zip(wanted, side_by_side(self._chunk_at, wanted), strict=True):
            if chunk is not None:
                whole = Region.cell(cell).in_voxels(self.chunk)
                part, low, high = (
                    whole.clip(region),
                    max(c * step, first),
                    min(c * step + step, end),
                )
                own = chunk[low - c * step : high - c * step, *part.inside(whole)]
                values[low - first : high - first, *part.inside(region)] = own
        return values

    def confirm(self) -> None:
        """Threads that ask at the same time share one request."""
        asked = time.perf_counter()
        with self._confirming:
            if self._confirmed_at < asked:
                started, reply = time.perf_counter(), self._header.get()
                if reply is None or reply.stamp != self.header_stamp:
                    raise changed_on_server(self._header, is_gone=reply is None)
                self._confirmed_at = started

    def confirm_chunks(self, region: Region, channel: int) -> None:
        """Each was judged as it arrived."""

    def edition(self) -> object:
        return tuple(self.header_stamp)

    def _find_chunks(self, header: Header, file_grid: Cell) -> NDArray[np.bool_]:
        self._confirming, self._confirmed_at = threading.Lock(), 0.0
        self._opened_at = reply.sent if (reply := self._header.get()) else 0
        self._decode = header.chunk_decoder()
        self._index_layout = header.index_layout
        self._stamps: dict[Cell, Stamp] = {}
        self._indices: dict[Cell, NDArray[np.uint64]] = {}
        self._missing: set[Cell] = set()

        self._keys, listing = header.keys, self.path.listing()
        top = "\n".join(listing.is_folder) if listing else ""
        self._spellings = [self._keys, self._keys.other]  # old stores do not state theirs
        self._is_listed = bool(listing) and self.path.is_in_bucket
        self._is_listed &= math.prod(file_grid) <= MOST_LISTED_FILES
        if not self._is_listed:
            return np.full(np.multiply(file_grid, self._chunks_per_file), ome.has_chunks(self.path))
        is_flat = re.search(r"(?m)^(c|\d+)\.\d", top) is not None
        keys = Keys(self._keys.prefix, "." if is_flat else "/")
        starts = [keys.name((index,)) + keys.separator for index in range(file_grid[0])]
        names = "\n".join(
            name for part in side_by_side(self.path.keys_from, starts) for name in part
        )
        self._keys, files = cells_named(names, self.path, keys, file_grid)
        self._spellings = [self._keys]
        return self._chunks_in(files, None)

    def _chunk_at(self, cell: list[int]) -> NDArray[Any] | None:
        """`(channels, *chunk)`, or None where nothing is stored."""
        front = [0 if side == 1 else cell[0] for side in self._leading]
        file, inner = map(
            tuple, np.array(np.divmod(front + cell[1:], self._chunks_per_file)).tolist()
        )
        if file in self._missing:
            return None
        data = self._from_shard(file, inner) if self._index_layout else self._from_file(file)
        if data is None:
            return None
        try:
            chunk = self._decode(data)
        except Exception as error:  # each codec raises its own
            raise corrupt(str(self.path / self._keys.name(file)), error) from None
        return chunk[self._front(slice(None))].reshape(-1, *self.chunk)

    def _from_file(self, file: Cell) -> bytes | None:
        key = " ".join(map(str, file))
        noted, _, kept = disk_cache.recall(self.path, [key]).get(key, b"").partition(b"\n")
        if noted:
            if file not in self._stamps and self._ask(file, 0) is None:
                return None
            if noted == repr(tuple(self._stamps[file])).encode():
                return kept
        most = 2 * self._channel_chunk * math.prod(self.chunk) * self.dtype.itemsize + MIB
        if (data := self._ask(file, most)) is not None and self._stamps[file].is_telling:
            disk_cache.keep(self.path, {key: b"%r\n" % (tuple(self._stamps[file]),) + data})
        return data

    def _from_shard(self, file: Cell, inner: Cell) -> bytes | None:
        if file not in self._stamps and self._ask(file, 0) is None:
            return None
        shard = RemoteFile(self.path / self._keys.name(file), self._stamps[file], self.path)
        if file not in self._indices:
            self._indices[file] = self._read_index(shard)
        start, size = self._indices[file][inner].tolist()
        if (start, size) == (_EMPTY, _EMPTY):
            return None
        if start + size > shard.stamp.size:
            raise corrupt(str(shard.address), ValueError("its index points past its end"))
        return shard.read(range(start, start + size))

    def _read_index(self, shard: RemoteFile) -> NDArray[np.uint64]:
        assert self._index_layout is not None
        dtype, has_checksum, is_at_end = self._index_layout
        length = 16 * math.prod(self._chunks_per_file)
        if (spare := shard.stamp.size - length - 4 * has_checksum) < 0:
            raise corrupt(str(shard.address), ValueError("it is shorter than its index"))
        start = spare * is_at_end
        raw = shard.read(range(start, start + length + 4 * has_checksum))
        if has_checksum and crc32c(raw[:length]) != int.from_bytes(raw[length:], "little"):
            raise corrupt(str(shard.address), ValueError("its index fails its checksum"))
        return np.frombuffer(raw[:length], dtype).reshape(*self._chunks_per_file, 2)

    def _ask(self, file: Cell, limit: int) -> bytes | None:
        """Its content up to `limit`, which may be 0. Notes its stamp, which must not change."""
        for keys in self._spellings:
            address = self.path / keys.name(file)
            if (reply := address.get(limit=limit)) is not None:
                self._keys, self._spellings = keys, [keys]
                is_newer = 0 < self._opened_at < reply.stamp.modified <= reply.sent
                if is_newer or self._stamps.setdefault(file, reply.stamp) != reply.stamp:
                    raise changed_on_server(address)
                return reply.body
        if self._is_listed or file in self._stamps:
            raise changed_on_server(self.path / self._keys.name(file), is_gone=True)
        self.confirm()  # a server that has lost the whole store answers 404 for every chunk too
        self._missing.add(file)
        return None
