"""`VolumeSource`: cut a Zarr array, a file or an array in memory into bricks as they are read."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from google_crc32c import value as crc32c
from numpy.typing import NDArray

from napari_brickpool.core.cancellation import side_by_side
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region, format_shape, triple
from napari_brickpool.io.paths import Place, digest
from napari_brickpool.io.remote.address import Address
from napari_brickpool.io.sidecar.damage import are_blank
from napari_brickpool.io.sidecar.meta import check_limits, grid_shape
from napari_brickpool.io.sidecar.reader import ReadRows
from napari_brickpool.io.sidecar.volume import cut_into_bricks
from napari_brickpool.io.volume import Channel, channels_of
from napari_brickpool.model.kinds import Kind, named_kind
from napari_brickpool.model.voxel_format import BYTES, LoadOptions, VoxelFormat, converted, held_as
from napari_brickpool.sources.occupancy import overlapping
from napari_brickpool.sources.tiles import TileCache, brick_for, tile_for


class VolumeSource:
    """A `BrickSource` of volumes. Where their chunks cannot be listed, all count as stored."""

    checksums = meta = sidecar = None
    modified, may_store_zeros = 0, True

    def __init__(self, store: Place, members: Sequence[Channel], *, rounds: bool = False) -> None:
        self.path, self.members, self._rounds = store, tuple(members), rounds
        volumes = [member.volume for member in members]
        first = volumes[0]
        for volume in volumes:
            if volume.shape != first.shape:
                raise BrickpoolError(
                    f"{volume.label} is {format_shape(volume.shape)}, and {first.label} is "
                    f"{format_shape(first.shape)}. Give stores of one shape."
                )
        self.zarr_array, self.axis_names, self.times = (
            first.zarr_array,
            first.axis_names,
            first.times,
        )
        self.shape, self.channels, self.brick_shape = first.shape, len(members), brick_for(first)
        check_limits(self.shape, self.brick_shape, self.channels, first.label)
        self.channel_names = tuple(member.name for member in members)
        self.colours = tuple(member.volume.colours[member.index] for member in members)
        self.value_range = first.value_range
        self.packed_region = Region.whole(self.shape)
        self.own_dtype = np.result_type(*(volume.dtype for volume in volumes))
        dtype = held_as(self.own_dtype)
        named = (
            dtype == "uint8" and first.zarr_array and named_kind(self.channel_names, [store.name])
        )
        self.kind = named or Kind.SCALAR
        self.voxel_format = VoxelFormat(dtype, first.no_data) if self.kind is Kind.SCALAR else BYTES
        with suppress(BrickpoolError):  # a fill value that would be rounded is reported when read
            fill = converted(np.array([first.fill_value], first.dtype), dtype, "", rounds=rounds)
            if self.kind is Kind.SCALAR:
                self.voxel_format = replace(self.voxel_format, fill=fill.item())
        self.brick_voxels = math.prod(self.brick_shape)
        self.row_bytes = self.brick_voxels * self.voxel_format.itemsize
        self.brick_bytes = self.channels * self.row_bytes
        self._tile = self.brick_shape
        if first.chunk and triple(map(min, first.chunk, self.shape)) != self.brick_shape:
            self._tile = tile_for(self.shape, self.brick_shape, [first.chunk], first.dtype.itemsize)

        stored = np.zeros(grid_shape(self.shape, self.brick_shape), bool)
        self.is_listed = True
        for member in members:
            own, chunk = member.volume.present(member.index), member.volume.chunk
            is_fill = self.voxel_format.are_fill(np.array(member.volume.fill_value))
            if own is None or chunk is None or not is_fill:
                stored[...], self.is_listed = True, False
            elif chunk == self.brick_shape:
                stored |= own
            else:
                stored |= overlapping(own, chunk, self.brick_shape, triple(stored.shape))
        self.number_rows(stored)

    def number_rows(self, stored: NDArray[np.bool_]) -> None:
        """Give the stored bricks rows, a tile at a time, since a load reads them in that order."""
        cells = np.flatnonzero(stored).astype(np.int32)
        if self._tile != self.brick_shape:
            cells = cells[np.argsort(self._tiles_of(cells, stored.shape), kind="stable")]
        self._cell_of_row = np.insert(cells, 0, -1)
        self.table: NDArray[np.int32] = np.zeros(stored.shape, np.int32)
        self.table.reshape(-1)[cells] = np.arange(1, len(cells) + 1, dtype=np.int32)

    def _tiles_of(self, cells: NDArray[np.int32], grid: tuple[int, ...]) -> NDArray[np.intp]:
        sides = np.floor_divide(self._tile, self.brick_shape)[:, None]
        return np.asarray(np.ravel_multi_index(np.unravel_index(cells, grid) // sides, grid))

    def read_with(self, options: LoadOptions) -> "VolumeSource":
        volume = self.members[0].volume
        if volume.at(options.t) is volume and options.rounds == self._rounds:
            return self
        is_whole = list(self.members) == channels_of(volume)
        members = channels_of(volume.at(options.t)) if is_whole else self.members
        return VolumeSource(self.path, members, rounds=options.rounds)

    def without(self, bricks: NDArray[np.bool_], fill: float) -> Self:
        other = copy(self)
        vars(other).pop("fingerprint", None)
        vars(other).update(voxel_format=replace(self.voxel_format, fill=fill), is_listed=True)
        other.number_rows(~bricks)
        return other

    @cached_property
    def fingerprint(self) -> str:
        volumes = [member.volume.fingerprint() for member in self.members]
        return digest(self.shape, self.brick_shape, crc32c(self.table.tobytes()), volumes)

    def forget(self, rows: NDArray[np.int32]) -> None:
        """Do nothing: a volume itself drops a chunk that it cannot decode."""

    def reopened(self) -> Self:
        """Return itself: listing again is slow, and a changed chunk fails when it is read."""
        return self

    @contextmanager
    def opened(self) -> Iterator[ReadRows]:
        yield partial(self._read_rows, TileCache(math.prod(self._tile) * self.own_dtype.itemsize))
        self.confirm()

    def confirm(self) -> None:
        for member in self.members:
            member.volume.confirm()

    def recheck(self, region: Region) -> None:
        for volume in {member.volume for member in self.members}:
            volume.recheck(region)

    def _read_rows(
        self, tiles: TileCache, channel: int, rows: NDArray[np.int32], out: NDArray[np.uint8]
    ) -> None:
        cells = self._cell_of_row[rows]
        self._read_cells(tiles, channel, cells, out)
        if self.kind.fills_every_channel and (blank := are_blank(out)).any():
            self._check_pairing(tiles, channel, cells[blank])

    def _read_cells(
        self, tiles: TileCache, channel: int, cells: NDArray[np.int32], out: NDArray[np.uint8]
    ) -> None:
        is_remote, width = isinstance(self.path, Address), self.table.shape[2]
        starts_run = (np.diff(cells, prepend=-2) != 1) | (cells % width == 0) | is_remote
        if self._tile != self.brick_shape:
            starts_run |= np.diff(self._tiles_of(cells, self.table.shape), prepend=-1) != 0
        firsts = np.flatnonzero(starts_run).tolist()
        runs = list(map(slice, firsts, [*firsts[1:], len(cells)]))
        read, parts = partial(self._read_run, tiles, channel), [cells[run] for run in runs]
        results = side_by_side(read, parts) if is_remote else map(read, parts)
        for run, dense in zip(runs, results, strict=True):
            cut_into_bricks(dense, self.brick_shape, out[None, run])

    def _read_run(self, tiles: TileCache, channel: int, cells: NDArray[np.int32]) -> NDArray[Any]:
        """Read bricks that are neighbours along x as one dense array, padded with the fill."""
        first = self._box(cells[0])
        voxels = first.along(2, first.start[2], self._box(cells[-1]).stop[2])
        part, member, held = (
            voxels.clip(self.packed_region),
            self.members[channel],
            self.voxel_format,
        )
        if self._tile == self.brick_shape:
            values = _read(member, part)
        else:
            tile = part.in_bricks(self._tile).in_voxels(self._tile).clip(self.packed_region)
            values = tiles.get((channel, tile), partial(_read, member, tile))[:, *part.inside(tile)]
        values = converted(values, held.dtype, member.volume.label, rounds=self._rounds)
        if part == voxels:
            return values
        dense = np.full((1, *voxels.shape), held.fill, held.dtype)
        dense[:, *part.inside(voxels)] = values
        return dense

    def _check_pairing(self, tiles: TileCache, channel: int, cells: NDArray[np.int32]) -> None:
        """Raise if another channel has data in these blank bricks, which means a lost chunk."""
        other = (channel + 1) % self.channels
        bricks = np.empty((len(cells), self.brick_voxels), np.uint8)
        self._read_cells(tiles, other, cells, bricks)
        if len(lone := cells[~are_blank(bricks)]):
            raise BrickpoolError(
                f"{self.members[channel].volume.label} has nothing at "
                f"{self._box(lone[0]).clip(self.packed_region)}, where {self.channel_names[other]} "
                "has data: a chunk is missing. Download or copy it, or load a region without it."
            )

    def _box(self, cell: int) -> Region:
        return Region.cell(np.unravel_index(cell, self.table.shape)).in_voxels(self.brick_shape)


def _read(member: Channel, part: Region) -> NDArray[Any]:
    values = member.volume.read(part, channel := slice(member.index, member.index + 1))
    member.volume.confirm_chunks(part, channel)
    return values
