"""Find lost chunks in a mask or in one store of the normals, which a pack would take for zeros."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations, product

import numpy as np

from napari_brickpool.core.cancellation import check_stop
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress
from napari_brickpool.core.region import Region, Shape, triple
from napari_brickpool.io.volume import Channel
from napari_brickpool.sources.mask import Mask
from napari_brickpool.sources.occupancy import overlapping

_NAMED_HOLES, _NAMED_UNPAIRED = 5, 10


@dataclass(frozen=True)
class Hole:
    """A missing chunk of a mask."""

    name: str
    voxels: Region
    """The chunk's box, in the field's voxels."""


def find_holes(mask: Mask, region: Region) -> list[Hole]:
    """Find missing chunks over `region`, alone or in groups, that data touches on every face.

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
    more = f" and {len(names) - _NAMED_HOLES:,} more" if len(names) > _NAMED_HOLES else ""
    listing = ", ".join(names[:_NAMED_HOLES])
    return (
        f"The mask lacks {listing}{more}, although it has data all around. The "
        "field's data there would be dropped. Download or copy what is missing, or if the mask "
        "really is empty there, store it as zeros."
    )


def _faces(group: set[Shape], chunk: Shape) -> Iterator[Region]:
    """Yield the planes of voxels that touch the group from outside."""
    for cell, axis, step in product(group, range(3), (-1, 1)):
        beside = Region.cell(cell).along(axis, cell[axis] + step, cell[axis] + step + 1)
        if beside.start not in group:
            voxels = beside.in_voxels(chunk)
            plane = voxels.start[axis] if step > 0 else voxels.stop[axis] - 1
            yield voxels.along(axis, plane, plane + 1)


def check_pairing(
    channels: Sequence[Channel], region: Region, mask: Mask | None, progress: Progress
) -> None:
    """Raise if one channel of the normals lacks a chunk where another channel has data."""
    missing: dict[str, str] = {}
    for lacking, other in permutations(channels, 2):
        stored, chunk = lacking.volume.stored(lacking.index), lacking.volume.chunk
        if stored is None or chunk is None:
            continue
        suspects, theirs = ~stored, other.volume.stored(other.index)
        if theirs is not None and other.volume.chunk is not None:
            suspects &= overlapping(theirs, other.volume.chunk, chunk, triple(stored.shape))
        for cell in np.argwhere(suspects):
            if len(missing) > _NAMED_UNPAIRED:
                break
            if (part := Region.cell(cell).in_voxels(chunk).meet(region)) is None:
                continue
            progress(0, 0, "comparing the normals' chunks")
            values = other.volume.read(part, slice(other.index, other.index + 1))
            keeps = mask.keeps(part) if mask else True
            if keeps is not None and np.any(values != 0, where=keeps):
                name = lacking.volume.chunk_name(lacking.index, triple(cell))
                missing[name] = f"\n  {name} is missing, where {other.name} has data ({part})"
    if missing:
        more = "\n  and more" if len(missing) > _NAMED_UNPAIRED else ""
        listing = "".join(list(missing.values())[:_NAMED_UNPAIRED])
        raise BrickpoolError(
            "The stores of the normals do not hold the same chunks. Download or copy the missing "
            f"ones, or pack a region without them:{listing}{more}"
        )
