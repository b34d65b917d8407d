"""Read a sidecar on the host without a pool, and guess the kind of field that it holds."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.region import Region, Shape, triple
from napari_brickpool.core.sizes import KIB
from napari_brickpool.io.axes import Arrangement
from napari_brickpool.io.sidecar.checksums import brick_checksums
from napari_brickpool.io.sidecar.damage import Damaged, are_blank, are_wholly_blank, lacks_data
from napari_brickpool.io.sidecar.reader import Sidecar
from napari_brickpool.io.volume import Volume
from napari_brickpool.model.kinds import LONGEST_ROUNDED_NORMAL, NORMAL_ZERO, Kind, named_kind
from napari_brickpool.model.voxel_format import BYTES

_PROBE_BYTES = 256 * KIB


class SidecarVolume(Volume):
    chunk: Shape
    sidecar: Sidecar

    def __init__(self, sidecar: Sidecar, kind: Kind) -> None:
        shape = (sidecar.channels, *sidecar.shape)
        super().__init__(
            str(sidecar.path),
            sidecar.path,
            shape,
            sidecar.own_dtype,
            Arrangement((0, 1, 2, 3), None, 0, sidecar.axis_names),
        )
        self.fill_value, self.no_data = sidecar.voxel_format.fill, sidecar.voxel_format.no_data
        self.no_data = None if sidecar.meta.extras.zeros_are_values else self.no_data
        self.value_range = sidecar.value_range
        self.colours = list(sidecar.colours)
        self.sidecar, self.chunk = sidecar, sidecar.brick_shape
        self.kind, self._checksums = kind, sidecar.checksums
        self._stored: NDArray[np.bool_] = sidecar.table != 0
        self.names = [name or None for name in sidecar.channel_names]

    def present(self, channel: int) -> NDArray[np.bool_]:
        return self._stored

    def packed_part(self, region: Region) -> Region | None:
        return self.sidecar.packed_region.meet(region)

    def lacks(self, channel: int, region: Region) -> NDArray[np.bool_]:
        lacking = np.ones(region.shape, bool)
        if (held := self.packed_part(region)) is not None:
            lacking[held.inside(region)] = False
        return lacking

    def confirm(self) -> None:
        if isinstance(self.path, Path):  # a server's replies are each checked
            self.sidecar.confirm()

    def version(self, region: Region) -> str | None:
        return self.sidecar.version

    def fingerprint(self) -> object:
        return self.sidecar.fingerprint

    def read(self, region: Region, channels: slice) -> NDArray[Any]:
        cells = region.in_bricks(self.chunk)
        rows = self.sidecar.table[cells.slices]
        bricks = self.read_rows(rows[rows != 0], channels)
        voxels = cells.in_voxels(self.chunk)
        dense = np.full((len(bricks), *voxels.shape), self.fill_value, self.dtype)
        as_bricks(dense, self.chunk)[:, rows != 0] = bricks.reshape(*bricks.shape[:2], *self.chunk)
        return dense[:, *region.inside(voxels)]

    def read_rows(self, rows: NDArray[np.int32], channels: slice = slice(None)) -> NDArray[Any]:
        """Read rows as `read_bricks` does, but raise if a brick is damaged."""
        bricks = read_bricks(self.sidecar, rows, range(self.channels)[channels])
        if (is_damaged := self._damaged(rows, channels, bricks)).any():
            cells = tuple(self.sidecar.coords[rows[is_damaged]].T)
            raise Damaged.of(self.sidecar, np.ravel_multi_index(cells, self._stored.shape))
        return bricks

    def _damaged(
        self, rows: NDArray[np.int32], channels: slice, bricks: NDArray[np.uint8]
    ) -> NDArray[np.bool_]:
        """Mark the damaged bricks. Copying them would hide the damage behind new checksums."""
        if self._checksums is not None:
            noted = self._checksums[channels][:, rows]
            return np.asarray((brick_checksums(bricks) != noted).any(axis=0))
        blank = lacks_data(np.array(list(map(are_blank, bricks))), self.kind)
        if len(bricks) < self.channels and blank.any() and not self.kind.fills_every_channel:
            whole = read_bricks(self.sidecar, rows[blank], range(self.channels))
            blank[blank] = are_wholly_blank(whole)
        return blank


def read_bricks(sidecar: Sidecar, rows: NDArray[np.int32], channels: range) -> NDArray[Any]:
    """Read `rows` as `(channels, rows, brick voxels)`, with padding and without checks."""
    bricks = np.empty((len(channels), len(rows), sidecar.brick_voxels), sidecar.own_dtype)
    with sidecar.opened() as read_rows:
        for channel, out in zip(channels, bricks, strict=True):
            if len(rows):
                read_rows(channel, rows, out.view(np.uint8))
    return bricks


def as_bricks(dense: NDArray[Any], brick: Shape) -> NDArray[Any]:
    """View `(C, z, y, x)` as `(C, *grid, *brick)`."""
    gz, gy, gx = triple(np.floor_divide(dense.shape[1:], brick))
    split = dense.reshape(len(dense), gz, brick[0], gy, brick[1], gx, brick[2])
    return split.transpose(0, 1, 3, 5, 2, 4, 6)


def clear_padding(sidecar: Sidecar, bricks: NDArray[Any], cells: NDArray[np.intp]) -> None:
    """Put the fill value where `(channels, cells, brick voxels)` lies past the array's edge."""
    fill = sidecar.voxel_format.fill
    cubes = bricks.reshape(*bricks.shape[:2], *sidecar.brick_shape)
    for axis, (side, size) in enumerate(zip(sidecar.shape, sidecar.brick_shape, strict=True)):
        cubes[:, cells[:, axis] == side // size, *[slice(None)] * axis, side % size :] = fill


def cut_into_bricks(dense: NDArray[Any], brick: Shape, out: NDArray[Any]) -> None:
    """Copy `dense` into the bricks of `out`. Each row moves as one element, which is far faster."""
    row = f"V{brick[2] * dense.itemsize}"
    rows = as_bricks(np.ascontiguousarray(dense).view(row), (*brick[:2], 1))
    out.view(row).reshape(rows.shape)[...] = rows


def guess_kind(sidecar: Sidecar) -> Kind:
    """Guess the kind, which is not stored: by channel names, the folder's, or a pair's bytes."""
    if sidecar.voxel_format != BYTES:
        return Kind.SCALAR
    names = sidecar.channel_names
    if kind := named_kind(names, [sidecar.path.name, sidecar.path.resolve().name]):
        return kind
    is_unnamed = all(re.fullmatch(r"(channel_\d)?", name) for name in names)
    is_pair = sidecar.channels == 2 and is_unnamed and not sidecar.value_range
    return Kind.NORMALS if is_pair and _holds_normals(sidecar) else Kind.SCALAR


def _holds_normals(sidecar: Sidecar) -> bool:
    """Whether the pairs in the first few bricks all lie in the unit disc."""
    cells = np.flatnonzero(sidecar.table)[: max(1, _PROBE_BYTES // sidecar.brick_voxels)]
    if not len(cells):
        return False
    pairs = np.empty((2, len(cells), sidecar.brick_voxels), np.uint8)
    with sidecar.opened() as read_rows:
        for channel in range(2):
            read_rows(channel, sidecar.table.reshape(-1)[cells], pairs[channel])
    bricks = pairs.reshape(2, len(cells), *sidecar.brick_shape)
    corners = np.stack(np.unravel_index(cells, sidecar.table.shape), 1) * sidecar.brick_shape
    for index, (z, y, x) in enumerate(np.subtract(sidecar.shape, corners)):
        voxels = bricks[:, index, :z, :y, :x]  # without the padding, which may be dirty
        nx, ny = voxels[:, voxels.any(axis=0)].astype(np.float32) - NORMAL_ZERO
        if (np.hypot(nx, ny) > LONGEST_ROUNDED_NORMAL).any():
            return False
    return bool(pairs.any())
