"""Chunks lost from inside a mask, which would drop the data under them as if it were air."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from napari_brickpool.core.cancellation import check_stop
from napari_brickpool.core.region import Region, Shape, triple
from napari_brickpool.sources.mask import Mask

_NAMED = 5


@dataclass(frozen=True)
class Hole:
    """A missing chunk of a mask."""

    name: str
    voxels: Region
    """In the field's voxels."""


def find_holes(mask: Mask, region: Region) -> list[Hole]:
    """Those over `region` that data touches on all six faces, or a group of them on all its own.

    Writers leave out chunks of zeros, but a real cavity does not end exactly at every face.
    """
    volume, chunk, part = mask.volume, mask.volume.chunk, mask.part_over(region)
    if not volume.omits_zero_chunks or chunk is None or part is None:
        return []
    from scipy import ndimage

    grid, cells = Region.whole(volume.shape).in_bricks(chunk), part.in_bricks(chunk)
    if volume.stored(0) is None:  # each chunk costs a request, so look only just past the region
        grid = Region(triple(np.subtract(cells.start, 2)), triple(np.add(cells.stop, 2))).clip(grid)
    absent = volume.absent_chunks(0, grid)
    groups, _ = ndimage.label(ndimage.binary_fill_holes(~absent) & absent)
    holes = []
    for label, box in enumerate(ndimage.find_objects(groups), 1):
        check_stop()
        members = np.argwhere(groups[box] == label) + [each.start for each in box] + grid.start
        group = set(map(triple, members))
        inside = sorted(cell for cell in group if cells.covers(Region.cell(cell)))
        if inside and all(volume.read(face, slice(0, 1)).any() for face in _faces(group, chunk)):
            for cell in inside:
                voxels = Region.cell(cell).in_voxels(chunk).in_voxels(mask.ratio)
                holes.append(Hole(volume.chunk_name(0, cell), voxels.clip(region)))
    return holes


def describe_holes(holes: list[Hole]) -> str:
    names = list(dict.fromkeys(hole.name for hole in holes))
    more = f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else ""
    return (
        f"The mask lacks {', '.join(names[:_NAMED])}{more}, although it has data all around. The "
        "field's data there would be dropped. Download or copy what is missing, or if the mask "
        "really is empty there, store it as zeros."
    )


def _faces(group: set[Shape], chunk: Shape) -> Iterator[Region]:
    """The planes of voxels that touch the group from outside."""
    for cell, axis, step in product(group, range(3), (-1, 1)):
        beside = Region.cell(cell).along(axis, cell[axis] + step, cell[axis] + step + 1)
        if beside.start not in group:
            voxels = beside.in_voxels(chunk)
            plane = voxels.start[axis] if step > 0 else voxels.stop[axis] - 1
            yield voxels.along(axis, plane, plane + 1)
