"""`Mask`: a CT scan that drops a field's voxels where the scan is 0 or does not reach."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region, Shape, format_shape, triple
from napari_brickpool.io.sidecar.meta import grid_shape
from napari_brickpool.io.volume import Volume
from napari_brickpool.io.zarr import ome
from napari_brickpool.sources.open_volume import is_path, open_volume, source_path

_MISPLACED = "it masks the wrong voxels."


@dataclass(frozen=True)
class Mask:
    volume: Volume
    ratio: Shape
    """Field voxels per mask voxel."""

    @classmethod
    def open(cls, source: Any, shape: Shape) -> Self:
        """Open a mask for a field of `shape`. A multiscale store gives its finest fitting level."""
        if (
            is_path(source)
            and ome.is_node(store := source_path(source))
            and not ome.is_array(store)
        ):
            shapes = ome.level_shapes(store)
            if not (suited := [level for level in shapes if _ratio(shape, shapes[level])]):
                found = "; ".join(f"level {k.name} is {format_shape(v)}" for k, v in shapes.items())
                raise _misfit(f"In the mask {store}, {found or 'no level holds chunks'}", shape)
            source = max(suited, key=lambda level: math.prod(shapes[level]))
        volume = open_volume(source, "The mask")
        if volume.channels != 1:
            raise BrickpoolError(f"{volume.label} has {volume.channels} channels. A mask has one.")
        if (ratio := _ratio(shape, volume.shape)) is None:
            raise _misfit(f"{volume.label} is {format_shape(volume.shape)}", shape)
        return cls(volume, ratio)

    @property
    def chunk(self) -> Shape | None:
        """The mask's chunk shape, counted in the field's voxels."""
        return self.volume.chunk and triple(np.multiply(self.volume.chunk, self.ratio))

    def part_over(self, region: Region) -> Region | None:
        """Convert a region of the field to the mask's voxels. None if the mask ends before it."""
        return region.in_bricks(self.ratio).meet(Region.whole(self.volume.shape))

    def check_holds(self, region: Region) -> None:
        """Raise if the mask was packed over less than `region`: the rest would pass for air."""
        if (needed := self.part_over(region)) and self.volume.packed_part(needed) != needed:
            held = self.volume.packed_part(Region.whole(self.volume.shape))
            raise BrickpoolError(
                f"The mask {self.volume.label} was packed over {held} only, and is needed over "
                f"{needed}. Give a whole mask, or a smaller region."
            )

    def doubt(self, shape: Shape) -> str | None:
        """Warn if the ratio may be wrong. It comes from the shapes, which a crop can mislead."""
        stretch = f"{self.volume.label} is stretched {format_shape(self.ratio)} times to fit."
        if len(set(self.ratio)) > 1:
            return f"{stretch} If it is a crop, and not coarser on some axes, {_MISPLACED}"
        level = 2 ** math.ceil(math.log2(self.ratio[0]))
        is_exact = np.array_equal(np.multiply(self.volume.shape, self.ratio), shape)
        if (
            level != self.ratio[0]
            and not is_exact
            and grid_shape(shape, (level,) * 3) == self.volume.shape
        ):
            return f"{stretch} If it is {level} times as coarse, {_MISPLACED} Give a finer one."
        return None

    def keeps(self, region: Region) -> NDArray[np.bool_] | None:
        """Mark the voxels of `region` that the mask keeps. None if it keeps none."""
        return self._stretched(self._is_scan, region)

    def lacks(self, region: Region) -> NDArray[np.bool_] | None:
        """Mark the field's voxels over which the mask stores nothing. None if there are none."""
        return self._stretched(partial(self.volume.lacks, 0), region)

    def describe(self) -> dict[str, Any]:
        """Give the `ct_mask` entry of a sidecar's `meta.json`."""
        path = self.volume.path
        is_level = path is not None and ome.is_node(path.parent)
        place = (path.parent, path.name) if path and is_level else (path or "", "")
        return {"path": str(place[0]), "group": place[1], "ratio": self.ratio}

    def _is_scan(self, part: Region) -> NDArray[np.bool_]:
        values = self.volume.read(part, slice(0, 1))[0]
        self.volume.confirm()
        return np.asarray(np.abs(values) > 0 if values.dtype.kind == "f" else values, bool)

    def _stretched(
        self, mark: Callable[[Region], NDArray[np.bool_]], region: Region
    ) -> NDArray[np.bool_] | None:
        """Apply `mark` to the mask's own voxels, and give the result in the field's."""
        cells = region.in_bricks(self.ratio)
        marked = np.zeros(cells.shape, bool)
        if (covered := self.part_over(region)) is not None:
            marked[covered.inside(cells)] = mark(covered)
        if not marked.any():
            return None
        for axis in (2, 1, 0):
            marked = marked.repeat(self.ratio[axis], axis) if self.ratio[axis] > 1 else marked
        return marked[region.inside(cells.in_voxels(self.ratio))]


def _ratio(field: Shape, mask: Shape) -> Shape | None:
    ratio = triple(round(many / few) for many, few in zip(field, mask, strict=True))
    sides = zip(field, mask, ratio, strict=True)
    return ratio if all(n and abs(-(-many // n) - few) <= 1 for many, few, n in sides) else None


def _misfit(finding: str, shape: Shape) -> BrickpoolError:
    return BrickpoolError(
        f"{finding}, and the field is {format_shape(shape)}. Give a mask of the field's shape, "
        "or a whole number of times coarser."
    )
