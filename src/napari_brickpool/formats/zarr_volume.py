"""A Zarr 2 or 3 array, read through tensorstore. Only chunks that exist are asked for."""

import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.errors import BrickpoolError
from napari_brickpool.formats import ome
from napari_brickpool.formats.places import FETCH_AGAIN, Place, changed, file_stamp
from napari_brickpool.formats.sidecar_meta import MAX_GRID_CELLS
from napari_brickpool.formats.volume import Volume
from napari_brickpool.formats.zarr_chunks import list_files
from napari_brickpool.formats.zarr_codecs import UnknownCodec
from napari_brickpool.formats.zarr_header import Header, cause_of
from napari_brickpool.region import AXES, Region, Shape, runs, triple
from napari_brickpool.sizes import GIB, format_size

MAX_CHUNK_BYTES = 2 * GIB


class ZarrVolume(Volume):
    chunk: Shape

    def __init__(self, folder: Place) -> None:
        self._folder, self._opened_at = folder, time.time_ns()
        header = Header.read(folder)
        self._header, self.header_stamp = header.path, file_stamp(header.path)
        with _understanding(header):
            stated = header.open(header.keys, fills_missing=True)
        super().__init__(str(folder), folder, stated.shape, stated.dtype.numpy_dtype)
        level = ome.level_of(folder)
        names = (
            [axis.name for axis in level.axes] if level else header.content.get("dimension_names")
        )
        self._check_axes([str(name).lower() for name in names or ()])
        if level and len(level.labels) == self.channels:
            self.names = level.labels

        chunk, shard = stated.chunk_layout.read_chunk.shape, stated.chunk_layout.write_chunk.shape
        self._check_limits(stated.shape, chunk)
        self.chunk, self._chunks_per_file = triple(chunk[-3:]), _grid(shard, chunk)
        self._channel_chunk = math.prod(
            n for n, side in zip(chunk, self._leading, strict=False) if side != 1
        )
        self._fill = (
            self.dtype.type(header.content["fill_value"] or 0)
            if stated.fill_value is None
            else stated.fill_value.item()
        )
        present = self._find_chunks(header, _grid(stated.shape, shard))
        present = present[tuple(map(slice, _grid(stated.shape, chunk)))]
        if not present.any():
            remedy = ome.other_levels(folder.parent)
            raise BrickpoolError(f"{folder} has a header but no chunks. {remedy}")
        self._present = present.reshape(-1, *present.shape[-3:])

    def stored(self, channel: int) -> NDArray[np.bool_] | None:
        return None if self._fill else self._present[channel // self._channel_chunk]

    def confirm(self) -> None:
        if file_stamp(self._header) != self.header_stamp:
            raise changed(self._header)

    def confirm_chunks(self, region: Region, channel: int) -> None:
        """Chunks can be rewritten under a header that stays. It costs a look at each file."""
        cells = region.in_bricks(self.chunk)
        present = np.argwhere(self._present[channel // self._channel_chunk, *cells.slices])
        for file in {self._locate(channel, triple(cell))[0] for cell in present + cells.start}:
            # A time that is still to come says only that some clock is wrong.
            if self._opened_at < file_stamp(file).modified <= time.time_ns():
                raise changed(file)

    def chunk_name(self, channel: int, cell: Shape) -> str:
        file, inner = self._locate(channel, cell)
        return f"{file} (inner chunk {inner})" if max(self._chunks_per_file) > 1 else str(file)

    def read(self, region: Region, channels: slice) -> NDArray[Any]:
        values = self._read(region, channels)
        for channel in range(self.channels)[channels] if self._fills_missing else ():
            self.confirm_chunks(region, channel)
        return values

    def _locate(self, channel: int, cell: Shape) -> tuple[Place, Shape]:
        """A chunk's file, and its place in that."""
        front = [0 if side == 1 else channel // self._channel_chunk for side in self._leading]
        shard, inner = np.divmod((*front, *cell), self._chunks_per_file)
        return self._folder / self._keys.name(tuple(shard)), triple(inner[-3:])

    def _read(self, region: Region, channels: slice) -> NDArray[Any]:
        first, end, _ = channels.indices(self.channels)
        cells, step = region.in_bricks(self.chunk), self._channel_chunk
        present = self._present[first // step : -(-end // step), *cells.slices]
        try:
            if present.all():
                return np.asarray(self._store[first:end, *region.slices].read().result())
            values = np.full((end - first, *region.shape), self._fill, self.dtype)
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
        except Exception as error:  # each codec raises its own
            raise self._name_the_chunk(cells, range(first, end), error) from None
        return values

    def _find_chunks(self, header: Header, file_grid: tuple[int, ...]) -> NDArray[np.bool_]:
        """Those that may exist. Prepares to read them."""
        assert isinstance(self._folder, Path)
        self._keys, files = list_files(self._folder, header.keys, file_grid)
        is_sharded = max(self._chunks_per_file) > 1
        is_listed = not is_sharded or header.has_plain_shards
        # A chunk that was listed and then cannot be found must fail, not read as the fill value.
        self._fills_missing = not is_listed
        store = header.open(self._keys, fills_missing=not is_listed)[self._front(slice(None))]
        self._store = store if store.rank == 4 else store[None]
        return self._chunks_in(files, header if is_sharded and is_listed else None)

    def _chunks_in(self, files: NDArray[np.bool_], indexed: Header | None) -> NDArray[np.bool_]:
        """Without the shards' indices, all that a file has room for count."""
        per_file = self._chunks_per_file
        if indexed is None:
            return np.kron(files, np.ones(per_file, bool))
        present = np.zeros(np.multiply(files.shape, per_file), bool)
        for cell in np.argwhere(files):
            key = self._keys.name(tuple(cell))
            try:
                present[*(cell * per_file + indexed.chunks_in_shard(key, per_file)).T] = True
            except (OSError, ValueError) as error:
                raise corrupt(str(self._folder / key), error) from None
        return present

    def _check_limits(self, shape: tuple[int, ...], chunk: tuple[int, ...]) -> None:
        if (nbytes := math.prod(chunk) * self.dtype.itemsize) > MAX_CHUNK_BYTES:
            cause = (
                f"chunks of {format_size(nbytes)}, and the limit is {format_size(MAX_CHUNK_BYTES)}"
            )
        elif (count := math.prod(_grid(shape, chunk))) > MAX_GRID_CELLS:
            cause = f"room for {count:,} chunks, and the limit is {MAX_GRID_CELLS:,}"
        else:
            return
        raise BrickpoolError(f"{self._folder} has {cause}. Use another level, or rechunk it.")

    def _check_axes(self, names: list[str]) -> None:
        is_turned = set(AXES) <= set(names) and names[-3:] != list(AXES)
        series = [name for name, side in zip(names, self._leading, strict=False) if side > 1]
        if is_turned or {"c", "t"} & set(names[-3:]) or "t" in series:
            raise BrickpoolError(
                f"{self._folder} has the axes {', '.join(names)}. Give one time point, with z, y "
                "and x last and in that order."
            )

    def _name_the_chunk(self, cells: Region, channels: range, error: Exception) -> BrickpoolError:
        for channel in channels:
            present = self._present[channel // self._channel_chunk, *cells.slices]
            for cell in np.argwhere(present) + cells.start:
                try:
                    self._store[channel, *(cell * self.chunk)].read().result()
                except Exception as own:
                    return corrupt(self.chunk_name(channel, triple(cell)), own)
        return BrickpoolError(f"Cannot read {self._folder}: {cause_of(error)}. Try again.")


def _grid(shape: tuple[int, ...], chunk: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(-(-side // size) for side, size in zip(shape, chunk, strict=True))


def corrupt(chunk: str, error: Exception) -> BrickpoolError:
    return BrickpoolError(
        f"The chunk {chunk} is corrupt or unreadable: {cause_of(error)}. {FETCH_AGAIN}"
    )


@contextmanager
def _understanding(header: Header) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        if codec := re.search(r'"([^"]*)" is not registered', cause_of(error)):
            raise UnknownCodec.of(header.path.parent, codec[1]) from None
        raise BrickpoolError(
            f"{header.path} describes no array that can be read: {cause_of(error)}. {FETCH_AGAIN}"
        ) from None
