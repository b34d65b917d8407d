"""Read a local or remote Zarr 2 or 3 array. If chunks can be listed, only those are requested."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.cancellation import side_by_side
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region, Shape, runs, triple
from napari_brickpool.core.sizes import GIB, MIB, format_size
from napari_brickpool.io.confinement import check_served, is_confined
from napari_brickpool.io.paths import Place, digest
from napari_brickpool.io.remote.address import Address
from napari_brickpool.io.sidecar.meta import MAX_GRID_CELLS
from napari_brickpool.io.volume import Volume, hex_colour
from napari_brickpool.io.zarr import ome
from napari_brickpool.io.zarr.chunk_files import Cell, ChunkFiles, LocalFiles, RemoteFiles, corrupt
from napari_brickpool.io.zarr.header import Header, grid_of

MAX_CHUNK_BYTES = 2 * GIB
FREE_GRID_CELLS = 2**26
"""An array may have room for this many chunks, however few it stores. Each place takes memory."""
GRID_CELLS_PER_CHUNK = 2**13
"""A larger array may have this many places for each chunk that it does store."""

_EMPTY = 2**64 - 1
"""Marks an absent chunk in a shard's index."""


class ZarrVolume(Volume):
    """A Zarr array, transposed to z, y, x according to its declared axes.

    A *cell* is a chunk's index as (channel chunk, z, y, x).
    """

    chunk: Shape

    def __init__(self, folder: Place, *, lists: bool = True) -> None:
        """Open the array. With `lists=False` it skips the listing, and asks for each chunk."""
        self._folder, self._header = folder, (header := Header(folder))
        super().__init__(
            str(folder), folder, header.shape, header.dtype, ome.arrangement_of(folder)
        )
        self._order = self._axes.order
        self._sides = tuple(header.chunk[place] for place in self._order)
        """The chunk's shape, with the axes in the volume's order."""
        if (level := ome.level_of(folder)) and len(level.channels) == self.channels:
            self.names = [each.label for each in level.channels]
            self.colours = [hex_colour(each.color) for each in level.channels]
        self.no_data, self.value_range = (level.no_data, level.window) if level else (None, None)
        self.chunk, self.fill_value = triple(self._sides[-3:]), header.fill_value
        self.zarr_array, self.omits_zero_chunks = folder, not header.fill_value
        self._grid = grid_of(header.shape, header.chunk)
        self._check_limits()

        self._decode = header.chunk_decoder()
        self._decode_index = header.index_decoder() if header.is_sharded else None
        self._indices: dict[Cell, NDArray[np.uint64]] = {}
        self._files: ChunkFiles
        self._whole_store = None
        if isinstance(folder, Address):
            self._files = RemoteFiles(header, folder, lists=lists)
        else:
            self._files = LocalFiles(header, folder, lists=lists)
            if lists:
                self._whole_store = header.open_tensorstore(folder, self._files.keys)
        self._all_present = self._find_chunks(checks_room=lists)
        self.select()

    def select(self) -> None:
        front, channel = self._front(slice(None)), self._channel_axis
        self._channel_chunk = 1 if channel is None else self._sides[channel]
        places = [
            (n, n) if isinstance(n, slice) else divmod(n, side)
            for n, side in zip(front, self._sides, strict=False)
        ]
        self._front_cell, self._in_chunk = ([each[k] for each in places] for k in (0, 1))
        """For each leading axis, which chunk is read, and what of it."""
        present = self._all_present[*self._front_cell]
        self._present = present[None] if channel is None else present
        self._store = None
        if self._whole_store is not None:
            store = self._whole_store.transpose(self._order)[front]
            self._store = store[None] if channel is None else store

    @property
    def short_name(self) -> str:
        folder = self._folder
        return f"{folder.parent.name}/{folder.name}" if ome.is_level(folder) else folder.name

    def present(self, channel: int) -> NDArray[np.bool_] | None:
        is_known = self._files.listed is not None
        return self._present[channel // self._channel_chunk] if is_known else None

    def absent_chunks(self, channel: int, chunks: Region) -> NDArray[np.bool_]:
        absent = ~self._present[channel // self._channel_chunk, *chunks.slices]
        if self._files.listed is None or self._decode_index is not None:
            cells = np.argwhere(~absent) + chunks.start
            places = self._places(np.insert(cells, 0, channel // self._channel_chunk, axis=1))
            self._files.stamps(list({file for file, _ in places}))
            absent[~absent] = [not self._exists(*place) for place in places]
        return absent

    def lacks(self, channel: int, region: Region) -> NDArray[np.bool_]:
        lacking, chunks = np.zeros(region.shape, bool), region.in_bricks(self.chunk)
        for cell in np.argwhere(self.absent_chunks(channel, chunks)) + chunks.start:
            lacking[Region.cell(cell).in_voxels(self.chunk).clip(region).inside(region)] = True
        return lacking

    def confirm(self) -> None:
        self._files.confirm()

    def confirm_chunks(self, region: Region, channels: slice) -> None:
        """Check each file's stamp, because a bulk read of local chunks does not."""
        if self._store is not None:
            self._files.recheck(self._files_in(region, channels))

    def recheck(self, region: Region) -> None:
        self._files.confirm()
        self._files.recheck(self._files_in(region, slice(None)))
        cells = region.in_bricks(self.chunk)
        corners = np.array([(0, *cells.start), np.subtract((len(self._present), *cells.stop), 1)])
        self._files.check_none_added(*(file for file, _ in self._places(corners)))

    def version(self, region: Region) -> str | None:
        files = self._files_in(region, slice(None))
        return (version := self._files.version(files)) and digest(files, version)

    def fingerprint(self) -> object:
        return tuple(self._files.header_stamp) if isinstance(self._folder, Address) else None

    def chunk_name(self, channel: int, cell: Shape) -> str:
        ((file, inner),) = self._places(np.array([(channel // self._channel_chunk, *cell)]))
        place = self._files.place(file)
        return f"{place} (inner chunk {inner[-3:]})" if self._header.is_sharded else str(place)

    def read(self, region: Region, channels: slice) -> NDArray[Any]:
        first, end, _ = channels.indices(self.channels)
        if self._store is not None:
            # On failure, read chunk by chunk below, which decodes the odd chunk or names it.
            with suppress(ValueError):
                return self._read_in_bulk(region, first, end)
        cells, step = self._cells_in(region, channels), self._channel_chunk
        places = self._places(cells)
        is_remote = isinstance(self._folder, Address) and len(places)
        chunks = side_by_side(self._chunk, places) if is_remote else map(self._chunk, places)
        values = np.full((end - first, *region.shape), self.fill_value, self.dtype)
        for (c, *cell), chunk in zip(cells.tolist(), chunks, strict=True):
            if chunk is not None:
                whole = Region.cell(cell).in_voxels(self.chunk)
                low = max(c * step, first)
                high = min(c * step + step, end)
                part = whole.clip(region)
                own = chunk[low - c * step : high - c * step, *part.inside(whole)]
                values[low - first : high - first, *part.inside(region)] = own
        return values

    def _read_in_bulk(self, region: Region, first: int, end: int) -> NDArray[Any]:
        """Read through tensorstore, which fails if a listed chunk has vanished."""
        assert self._store is not None
        for file in self._files_in(region, slice(first, end)) if is_confined() else ():
            check_served(self._files.place(file))  # tensorstore would follow any link
        cells, step = region.in_bricks(self.chunk), self._channel_chunk
        present = self._present[first // step : -(-end // step), *cells.slices]
        if present.all():
            return np.asarray(self._store[first:end, *region.slices].read().result())
        values = np.full((end - first, *region.shape), self.fill_value, self.dtype)
        reads = []
        for c, z, y in np.argwhere(present.any(axis=3)).tolist():
            top = (first // step + c) * step
            low, high = max(top, first), min(top + step, end)
            row = Region.cell(np.add(cells.start, (z, y, 0)))
            for left, right in (runs(present[c, z, y]) + cells.start[2]).tolist():
                part = row.along(2, left, right).in_voxels(self.chunk).clip(region)
                target = values[low - first : high - first, *part.inside(region)]
                reads.append((target, self._store[low:high, *part.slices].read()))
        for target, read in reads:
            target[...] = read.result()
        return values

    def _chunk(self, place: tuple[Cell, Cell]) -> NDArray[Any] | None:
        """Decode one chunk as `(channels, *chunk)`, or return None if it is not stored."""
        (file, inner), span = place, None
        if self._decode_index is None:
            most = 2 * math.prod(self._header.chunk) * self.dtype.itemsize + MIB
            data = self._files.read(file, most)
        elif self._exists(file, inner):
            start, size = self._index(file)[inner].tolist()
            data = self._files.read_span(file, span := range(start, start + size))
        else:
            data = None
        if data is None:
            return None
        try:
            chunk = self._decode(data)
        except Exception as error:  # the codecs raise many types
            self._files.forget(file, span)
            raise corrupt(str(self._files.place(file)), error) from None
        return chunk.transpose(self._order)[*self._in_chunk].reshape(-1, *self.chunk)

    def _exists(self, file: Cell, inner: Cell) -> bool:
        if self._files.stamp(file) is None:
            return False
        return self._decode_index is None or bool(self._index(file)[inner][0] != _EMPTY)

    def _index(self, file: Cell) -> NDArray[np.uint64]:
        """Read the start and the length of each chunk in an existing shard."""
        if file not in self._indices:
            stamp = self._files.stamp(file)
            assert stamp is not None
            assert self._decode_index is not None
            span = self._header.index_span(stamp.size)
            try:
                if span.start < 0:
                    raise ValueError("it is shorter than its index")
                index = self._decode_index(self._files.read_span(file, span))
                if (index[index[..., 0] != _EMPTY].sum(-1, dtype=float) > stamp.size).any():
                    raise ValueError("its index points past its end")
            except ValueError as error:
                self._files.forget(file, span)
                raise corrupt(str(self._files.place(file)), error) from None
            self._indices[file] = index
        return self._indices[file]

    def _cells_in(self, region: Region, channels: slice) -> NDArray[np.intp]:
        """List the `(n, 4)` cells of `region` that may exist."""
        first, end, _ = channels.indices(self.channels)
        cells, step = region.in_bricks(self.chunk), self._channel_chunk
        present = self._present[first // step : -(-end // step), *cells.slices]
        return np.asarray(np.argwhere(present) + np.array((first // step, *cells.start)))

    def _stored_order(self, cells: NDArray[np.intp]) -> NDArray[np.intp]:
        """Convert `(n, 4)` cells to chunk indices in the array's stored order of axes."""
        front = [
            cells[:, 0] if isinstance(n, slice) else np.full(len(cells), n)
            for n in self._front_cell
        ]
        return np.stack((*front, *cells[:, 1:].T), axis=1)[:, np.argsort(self._order)]

    def _places(self, cells: NDArray[np.intp]) -> list[tuple[Cell, Cell]]:
        """Give each cell's file, and its index inside that file."""
        files, inners = np.divmod(self._stored_order(cells), self._header.chunks_per_file)
        return list(zip(map(tuple, files.tolist()), map(tuple, inners.tolist()), strict=True))

    def _files_in(self, region: Region, channels: slice) -> Sequence[Cell]:
        files = self._stored_order(self._cells_in(region, channels)) // self._header.chunks_per_file
        return list(dict.fromkeys(map(tuple, files.tolist())))

    def _find_chunks(self, *, checks_room: bool) -> NDArray[np.bool_]:
        """Mark the chunks that may exist, with the axes in the volume's order."""
        listed, per_file = self._files.listed, self._header.chunks_per_file
        if not (ome.has_chunks(self._folder) if listed is None else len(listed)):
            remedy = ome.other_levels(self._folder.parent)
            raise BrickpoolError(f"{self._folder} has a header but no chunks. {remedy}")
        if checks_room:
            self._check_room(0 if listed is None else len(listed) * math.prod(per_file))
        if listed is None:
            return np.broadcast_to(True, self._grid).transpose(self._order)
        present = np.zeros(self._grid, bool)
        if self._decode_index is None:
            present[*listed.T] = True
        for file in map(tuple, listed.tolist() if self._decode_index else ()):
            room = present[
                *(slice(n * k, (n + 1) * k) for n, k in zip(file, per_file, strict=True))
            ]
            if isinstance(self._folder, Address):  # each index would cost two requests
                room[...] = True
            else:
                room[...] = self._index(file)[..., 0][tuple(map(slice, room.shape))] != _EMPTY
        self._indices.clear()  # tensorstore caches the indices itself
        return present.transpose(self._order)

    def _check_limits(self) -> None:
        if (nbytes := math.prod(self._header.chunk) * self.dtype.itemsize) > MAX_CHUNK_BYTES:
            cause = (
                f"chunks of {format_size(nbytes)}, and the limit is {format_size(MAX_CHUNK_BYTES)}"
            )
        elif (count := math.prod(self._grid)) > MAX_GRID_CELLS:
            cause = f"room for {count:,} chunks, and the limit is {MAX_GRID_CELLS:,}"
        else:
            return
        raise BrickpoolError(f"{self._folder} has {cause}. Use another level, or rechunk it.")

    def _check_room(self, stored: int) -> None:
        room, most = math.prod(self._grid), max(FREE_GRID_CELLS, GRID_CELLS_PER_CHUNK * stored)
        if room > most:
            holds = f"holds only {stored:,}" if stored else "no listing shows how many it holds"
            raise BrickpoolError(
                f"{self._folder} has room for {room:,} chunks, but {holds}. The limit is then "
                f"{most:,}, because each place takes memory. Check the shape in its header, use "
                "another level, or rechunk it."
            )
