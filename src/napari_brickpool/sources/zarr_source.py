"""Open Zarr arrays as a brick source without packing them. Each chunk is a brick."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, partial
from typing import Self

import numpy as np
from google_crc32c import value as crc32c
from numpy.typing import NDArray

from napari_brickpool.core.cancellation import side_by_side
from napari_brickpool.core.errors import BrickpoolError, option
from napari_brickpool.core.region import Region, format_shape, triple
from napari_brickpool.io.paths import Place, digest
from napari_brickpool.io.remote.address import Address
from napari_brickpool.io.sidecar.damage import are_blank
from napari_brickpool.io.sidecar.meta import check_limits, grid_shape
from napari_brickpool.io.sidecar.reader import ReadRows
from napari_brickpool.io.sidecar.volume import cut_into_bricks
from napari_brickpool.io.volume import Channel, channels_of
from napari_brickpool.io.zarr import ome
from napari_brickpool.io.zarr.volume import ZarrVolume
from napari_brickpool.model.kinds import Kind, named_kind
from napari_brickpool.sources.datasets import NORMALS, Dataset, ZarrField, dataset_channels
from napari_brickpool.sources.occupancy import overlapping


class ZarrSource:
    """A `BrickSource` of uint8 volumes. Where chunks cannot be listed, all count as stored."""

    checksums = meta = sidecar = None
    modified, may_store_zeros = 0, True

    def __init__(self, store: Place, members: Sequence[Channel]) -> None:
        self.path, self.members = store, tuple(members)
        first = members[0].volume
        self.zarr_array = first.zarr_array
        for volume in (member.volume for member in members):
            if volume.dtype != np.uint8:
                raise BrickpoolError(
                    f"{volume.label} is {volume.dtype}, and only uint8 opens directly. Pack it "
                    f"through a window first, with {option('window', 'LO:HI')}."
                )
            if volume.shape != first.shape:
                raise BrickpoolError(
                    f"{volume.label} is {format_shape(volume.shape)}, and {first.label} is "
                    f"{format_shape(first.shape)}. Give stores of one shape."
                )
        self.shape, self.channels = first.shape, len(members)
        self.brick_shape = triple(map(min, first.chunk or first.shape, first.shape))
        self.brick_voxels = math.prod(self.brick_shape)
        self.brick_bytes = self.channels * self.brick_voxels
        check_limits(self.shape, self.brick_shape, self.channels, first.label)
        self.channel_names = tuple(member.name for member in members)
        self.packed_region = Region.whole(self.shape)
        self.kind = named_kind(self.channel_names, [store.name]) or Kind.SCALAR

        stored = np.zeros(grid_shape(self.shape, self.brick_shape), bool)
        self.is_listed = True
        for member in members:
            own, chunk = member.volume.stored(member.index), member.volume.chunk
            if own is None or chunk is None:
                stored[...], self.is_listed = True, False
            elif chunk == self.brick_shape:
                stored |= own
            else:
                stored |= overlapping(own, chunk, self.brick_shape, triple(stored.shape))
        self.table: NDArray[np.int32] = np.zeros(stored.shape, np.int32)
        self.table[stored] = np.arange(1, np.count_nonzero(stored) + 1, dtype=np.int32)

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
        yield self._read_rows
        self.confirm()

    def confirm(self) -> None:
        for member in self.members:
            member.volume.confirm()

    def recheck(self, region: Region) -> None:
        for volume in {member.volume for member in self.members}:
            volume.recheck(region)

    @cached_property
    def _cell_of_row(self) -> NDArray[np.int32]:
        return np.insert(np.flatnonzero(self.table).astype(np.int32), 0, -1)

    def _read_rows(self, channel: int, rows: NDArray[np.int32], out: NDArray[np.uint8]) -> None:
        cells = self._cell_of_row[rows]
        self._read_cells(channel, cells, out)
        if self.kind.fills_every_channel and (blank := are_blank(out)).any():
            self._check_pairing(channel, cells[blank])

    def _read_cells(self, channel: int, cells: NDArray[np.int32], out: NDArray[np.uint8]) -> None:
        is_remote, width = isinstance(self.path, Address), self.table.shape[2]
        starts_run = (np.diff(cells, prepend=-2) != 1) | (cells % width == 0) | is_remote
        firsts = np.flatnonzero(starts_run).tolist()
        runs = list(map(slice, firsts, [*firsts[1:], len(cells)]))
        read, parts = partial(self._read_run, self.members[channel]), [cells[run] for run in runs]
        results = side_by_side(read, parts) if is_remote else map(read, parts)
        for run, dense in zip(runs, results, strict=True):
            cut_into_bricks(dense, self.brick_shape, out[None, run])

    def _read_run(self, member: Channel, cells: NDArray[np.int32]) -> NDArray[np.uint8]:
        """Read bricks that are neighbours along x as one dense array, padded with zeros."""
        first = self._box(cells[0])
        voxels = first.along(2, first.start[2], self._box(cells[-1]).stop[2])
        part = voxels.clip(self.packed_region)
        values = member.volume.read(part, channel := slice(member.index, member.index + 1))
        member.volume.confirm_chunks(part, channel)
        if part == voxels:
            return values
        dense = np.zeros((1, *voxels.shape), np.uint8)
        dense[:, *part.inside(voxels)] = values
        return dense

    def _check_pairing(self, channel: int, cells: NDArray[np.int32]) -> None:
        """Raise if another channel has data in these blank bricks, which means a lost chunk."""
        other = (channel + 1) % self.channels
        bricks = np.empty((len(cells), self.brick_voxels), np.uint8)
        self._read_cells(other, cells, bricks)
        if len(lone := cells[~are_blank(bricks)]):
            raise BrickpoolError(
                f"{self.members[channel].volume.label} has nothing at "
                f"{self._box(lone[0]).clip(self.packed_region)}, where {self.channel_names[other]} "
                "has data: a chunk is missing. Download or copy it, or load a region without it."
            )

    def _box(self, cell: int) -> Region:
        return Region.cell(np.unravel_index(cell, self.table.shape)).in_voxels(self.brick_shape)


def source_of_store(place: Place) -> ZarrSource:
    """Open a Zarr array, or the finest level of a store."""
    array = ome.find_array(place, None)
    store = array.parent if ome.is_level(array) else array
    if store.name.isdecimal() and ome.is_node(store.parent):  # one image of a container
        store = store.parent
    return ZarrSource(store, channels_of(ZarrVolume(array)))


def field_opener() -> Callable[[Dataset, ZarrField], ZarrSource]:
    """Return a function that opens a dataset's fields, and opens each shared array only once."""
    opened = cache(lambda array: ZarrVolume(ome.find_array(array, None)))

    def open_field(dataset: Dataset, field: ZarrField) -> ZarrSource:
        if field.name == NORMALS and len(field.entries) < 2:
            raise BrickpoolError(
                f"{dataset.path} has {field.entries[0].name}, but not the other of nx and ny. "
                "Add that store."
            )
        volumes = {entry.array: opened(entry.array) for entry in field.entries}
        return ZarrSource(field.store, dataset_channels(field, volumes))

    return open_field
