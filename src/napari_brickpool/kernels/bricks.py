"""`Bricks`, a pool's memory as the kernels see it, and the geometry of its bricks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from torch import Tensor

from napari_brickpool.core.region import Region, Shape, other_axes
from napari_brickpool.model.voxel_format import BYTES, VoxelFormat

Item = TypeVar("Item")


@dataclass(frozen=True, eq=False)
class Bricks:
    """A pool's device memory."""

    slots: Tensor
    """`(channels, slots, brick voxels)`, made by `allocate_slots`."""
    table: Tensor
    """int32, one entry for each cell of the whole array's brick grid."""
    brick: Shape
    region: Region
    """The loaded region."""
    working_bytes: int
    """The memory that kernels may use for temporaries."""
    is_whole: bool = True
    """False while some stored bricks of the region are not loaded."""
    format: VoxelFormat = BYTES

    @property
    def channels(self) -> int:
        return self.slots.shape[0]


def preview_size(region: Region, axis: int) -> tuple[int, int]:
    rows, columns = other_axes(axis)
    return region.shape[rows], region.shape[columns]


def histogram_bins(bricks: Bricks, channel: int) -> int:
    return 2**16 if channel + 1 < bricks.channels else 2**8


def depth_first(values: Sequence[Item], axis: int) -> tuple[Item, Item, Item]:
    """Reorder z, y, x values as reductions along `axis` use them: depth, rows, columns."""
    rows, columns = other_axes(axis)
    return values[axis], values[rows], values[columns]


def voxel_strides(brick: Shape) -> Shape:
    return brick[1] * brick[2], brick[2], 1
