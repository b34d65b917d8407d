"""The ways to cut up a CUDA reduction."""

from functools import cache
from typing import NamedTuple

from napari_brickpool.kernels.interface import Accumulators, depth_first


class Tiling(NamedTuple):
    run: int
    """Quads along the depth in one load."""
    pixels: int
    unroll: int
    """Loads in one step. A step is at most 32 voxels deep, which keeps float32 sums accurate."""
    warps: int


# For each axis. The first serves until they have been timed.
_FOR_BYTES = (
    (Tiling(4, 256, 2, 2), Tiling(1, 1024, 4, 4), Tiling(2, 256, 4, 4)),
    (Tiling(4, 32, 2, 1), Tiling(2, 64, 4, 1), Tiling(8, 32, 1, 2)),
    (Tiling(8, 32, 1, 1), Tiling(8, 128, 1, 4), Tiling(8, 128, 1, 2)),
)
_FOR_NORMALS = (
    (Tiling(1, 512, 4, 4), Tiling(1, 128, 2, 1)),
    (Tiling(1, 512, 4, 4), Tiling(1, 128, 2, 1)),
    (Tiling(4, 128, 2, 4), Tiling(8, 32, 1, 1)),
)


@cache
def candidates(brick: tuple[int, ...], axis: int, want: Accumulators) -> tuple[Tiling, ...]:
    """Cut down to the brick."""
    depth, height, width = depth_first(brick, axis)
    quads, pixels = (
        1 << (count - 1).bit_length() for count in (-(-depth // 4), max(height * width, 4))
    )
    fitted = []
    for each in (_FOR_NORMALS if Accumulators.PRODUCTS in want else _FOR_BYTES)[axis]:
        run = min(each.run, quads)
        unroll = min(each.unroll, quads // run)
        wide = min(each.pixels, pixels)
        fitted.append(Tiling(run, wide, unroll, max(each.warps * wide // each.pixels, 1)))
    return tuple(dict.fromkeys(fitted))
