"""`unpack`: write a region of a sidecar as multiscale OME-Zarr."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.convert.averaging import (
    Sums,
    average,
    average_wide,
    halve,
    halve_bytes,
    halve_wide,
)
from napari_brickpool.convert.parallel import in_order
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress
from napari_brickpool.core.region import Region, Shape, triple
from napari_brickpool.core.sizes import MIB
from napari_brickpool.io.atomic_write import published
from napari_brickpool.io.destinations import check_outside_data
from napari_brickpool.io.sidecar.volume import SidecarVolume
from napari_brickpool.io.zarr.ome import NO_DATA_KEY, WINDOW_KEY
from napari_brickpool.io.zarr.ome_writer import CHUNK, Pyramid
from napari_brickpool.model.kinds import CHANNEL_NAMES, Kind
from napari_brickpool.model.units import OF_VALUES, Name
from napari_brickpool.model.voxel_format import BYTES
from napari_brickpool.sources.found_field import FoundField
from napari_brickpool.sources.occupancy import count_bricks

MOST_LEVELS = 16

_LEAST_LEVELS, _COARSEST_SIDE = 3, 64
_THREADED_LEVEL = 2
"""One thread makes a chunk of this level, and all the finer chunks inside it."""


def unpack(
    field: FoundField, region: Region, out: Path, levels: int | None, progress: Progress
) -> Pyramid:
    """Write a store of the region's shape, with a translation that records its position."""
    sidecar = field.sidecar
    if levels is None:
        levels = max(((max(region.shape) - 1) // _COARSEST_SIDE).bit_length() + 1, _LEAST_LEVELS)
    if not 1 <= levels <= MOST_LEVELS:
        raise BrickpoolError(f"There cannot be {levels} levels. Give 1 to {MOST_LEVELS}.")
    _check_new(out)
    check_outside_data(out)
    if emptiness := field.why_empty(region):
        raise BrickpoolError(emptiness)
    own_names = [name or f"channel_{index}" for index, name in enumerate(sidecar.channel_names)]
    names = CHANNEL_NAMES.get(field.kind, own_names)[: sidecar.channels]
    with published(
        out, lambda: progress(0, 1, f"waiting for another unpack of {out.name}")
    ) as draft:
        _check_new(out)
        draft.mkdir()
        pyramid = Pyramid(draft, region.shape, names, levels, field.voxel_format)
        _Octree(SidecarVolume(sidecar, field.kind), region, pyramid).write(progress)
        _describe(pyramid, field, region)
    return pyramid


def _check_new(out: Path) -> None:
    if os.path.lexists(out):
        raise BrickpoolError(f"{out} already exists. Choose another name, or remove it first.")


@dataclass(frozen=True)
class _Octree:
    """Builds each chunk from the eight finer ones, so memory grows only with the levels."""

    volume: SidecarVolume
    region: Region
    pyramid: Pyramid

    def write(self, progress: Progress) -> None:
        top = self.pyramid.levels - 1
        split = min(_THREADED_LEVEL, top)
        grid = Region.whole(self.region.shape).in_bricks((CHUNK << top,) * 3).shape
        roots = [triple(cell) for cell in np.ndindex(grid) if self._has_bricks(top, triple(cell))]
        tasks = [cell for root in roots for cell in self._descendants(top, root, split)]

        def subtree(cell: Shape) -> Sums:
            return self._build(split, cell, 0, self._finest)

        with closing(in_order(subtree, tasks, 4 * MIB * max(self.volume.channels, 6))) as results:
            counted = enumerate(results, 1)

            def collect(cell: Shape) -> Sums:
                done, sums = next(counted)
                progress(done, len(tasks), "blocks")
                return sums

            for root in roots:
                self._build(top, root, split, collect)

    def _build(self, level: int, cell: Shape, floor: int, make: Callable[[Shape], Sums]) -> Sums:
        """Write one chunk, and give its sums at half its resolution. `make` does level `floor`."""
        if level == floor:
            return make(cell)
        sums = None
        for child in self._children(level, cell):
            part = self._build(level - 1, child, floor, make)
            if sums is None:
                sums = np.zeros((CHUNK, CHUNK, CHUNK, part.shape[3]))
            sums[Region.cell(np.mod(child, 2)).in_voxels((CHUNK // 2,) * 3).slices] = part
        assert sums is not None  # a chunk with a brick has a child with that brick
        self.pyramid.write_chunk(level, cell, self._average(sums))
        return halve(sums)

    def _finest(self, cell: Shape) -> Sums:
        box = self._voxels(0, cell).clip(self.region)
        voxels = self.pyramid.voxels
        values = np.full((self.volume.channels, CHUNK, CHUNK, CHUNK), voxels.fill, voxels.dtype)
        values[:, *box.inside(box)] = self.volume.read(box, slice(None))
        self.pyramid.write_chunk(0, cell, values)
        if voxels == BYTES:
            return halve_bytes(values, self.volume.kind)
        return halve_wide(values, box.shape, voxels)

    def _average(self, sums: Sums) -> NDArray[Any]:
        if self.pyramid.voxels == BYTES:
            return average(sums, self.volume.channels, self.volume.kind)
        return average_wide(sums, self.pyramid.voxels)

    def _descendants(self, level: int, cell: Shape, floor: int) -> Iterator[Shape]:
        if level == floor:
            yield cell
        for child in self._children(level, cell) if level > floor else ():
            yield from self._descendants(level - 1, child, floor)

    def _children(self, level: int, cell: Shape) -> list[Shape]:
        cells = (triple(np.multiply(cell, 2) + corner) for corner in np.ndindex(2, 2, 2))
        return [child for child in cells if self._has_bricks(level - 1, child)]

    def _voxels(self, level: int, cell: Shape) -> Region:
        start = np.multiply(cell, CHUNK << level) + self.region.start
        return Region(triple(start), triple(start + (CHUNK << level)))

    def _has_bricks(self, level: int, cell: Shape) -> bool:
        box = self._voxels(level, cell).meet(self.region)
        counts_fill = self.pyramid.voxels.fill_is_data  # coarser levels then average it in
        return box is not None and (counts_fill or count_bricks(self.volume.sidecar, box) > 0)


def _describe(pyramid: Pyramid, field: FoundField, region: Region) -> None:
    known = field.constants.known
    size, offset = known(Name.VOXEL), known(Name.OFFSET)
    voxel = size or known(Name.BASE_SCALE)
    start = np.add(region.start, offset.zyx if offset else 0).tolist()
    values: dict[str, Any] = {
        name.value: c.value for name in OF_VALUES.get(field.kind, ()) if (c := known(name))
    }
    if field.kind is Kind.SCALAR and (no_data := pyramid.voxels.no_data) is not None:
        values[NO_DATA_KEY] = no_data
    if window := field.source.value_range:
        values[WINDOW_KEY] = window
    unit = "micrometer" if size else None
    pyramid.write_metadata(voxel.zyx if voxel else (1, 1, 1), start, unit, values)
