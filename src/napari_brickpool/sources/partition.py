"""Cut a region into pieces that each meet a limited number of bricks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.region import Region, Shape, other_axes
from napari_brickpool.sources.brick_source import BrickSource
from napari_brickpool.sources.occupancy import bricks_per_layer

Cells = NDArray[np.intp]
"""Flat indices into the brick grid."""


def pieces(source: BrickSource, region: Region, most: int, axes: Sequence[int]) -> Iterator[Region]:
    """Yield boxes of at most `most` stored bricks, cutting along later `axes` only if needed."""
    axis, *later = axes
    counts, side = bricks_per_layer(source, region, axis), source.brick_shape[axis]
    before, top, first = np.append(0, counts.cumsum()), region.start[axis] // side, 0
    # Aim for pieces of equal size, so that the last one is not a sliver.
    even = math.ceil(before[-1] / max(math.ceil(before[-1] / most), 1))
    while first < len(counts):
        size = min(most, even + int(counts.max()))
        end = max(int(np.searchsorted(before, before[first] + size, "right")) - 1, first + 1)
        piece = region.along(axis, (top + first) * side, (top + end) * side).clip(region)
        yield from pieces(source, piece, most, later) if counts[first] > most else [piece]
        first = end


def preview_axes(axis: int) -> Shape:
    """Order the axes for cutting a preview: across the picture first, so no parts need merging."""
    return (*other_axes(axis), axis)


@dataclass(frozen=True)
class View:
    """Every `step`-th voxel of a region, from its start."""

    region: Region
    step: Shape = (1, 1, 1)

    @property
    def shape(self) -> Shape:
        z, y, x = map(len, self.indices)
        return z, y, x

    @property
    def indices(self) -> list[range]:
        return list(map(range, self.region.start, self.region.stop, self.step))

    def part_in(self, box: Region) -> "tuple[View, tuple[slice, ...]] | None":
        """Give the part of the view inside `box`, and that part's slices in the whole view."""
        places = tuple(
            slice(len(range(own.start, low, own.step)), len(range(own.start, high, own.step)))
            for own, (low, high) in zip(self.indices, box.ends, strict=True)
        )
        z, y, x = (own[place] for own, place in zip(self.indices, places, strict=True))
        if not (z and y and x):
            return None
        return View(
            Region((z[0], y[0], x[0]), (z[-1] + 1, y[-1] + 1, x[-1] + 1)), self.step
        ), places

    def layers(self, brick: Shape) -> list[NDArray[np.intp]]:
        """List, for each axis, the layers of the brick grid that the view touches."""
        return [
            np.arange(own[0] // side, own[-1] // side + 1)
            if own.step <= side
            else np.arange(own.start, own.stop, own.step) // side
            for own, side in zip(self.indices, brick, strict=True)
        ]

    def stored_cells(self, source: BrickSource) -> Cells:
        """List the stored bricks that the view touches."""
        layers, (_, height, width) = self.layers(source.brick_shape), source.table.shape
        z, y, x = np.ix_(*layers)
        cells = ((z * height + y) * width + x).ravel()
        return np.asarray(cells[source.table.take(cells) != 0])

    def in_cells(self, source: BrickSource, cells: Cells) -> NDArray[np.bool_]:
        """Mark the view's voxels that lie in `cells`. The view must touch each of those bricks."""
        layers, brick = self.layers(source.brick_shape), source.brick_shape
        flags = np.zeros(list(map(len, layers)), bool)
        flags[*map(np.searchsorted, layers, np.unravel_index(cells, source.table.shape))] = True
        for axis in (2, 1, 0):
            own = np.array(self.indices[axis]) // brick[axis]
            flags = flags.take(np.searchsorted(layers[axis], own), axis)
        return flags
