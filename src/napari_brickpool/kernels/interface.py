"""What every back end takes and gives."""

from dataclasses import dataclass, fields
from enum import Flag, auto
from typing import Protocol, Self

import torch
from torch import Tensor

from napari_brickpool.region import Region, Shape, other_axes

ABSENT, NOT_LOADED = 0, -1
"""Page table entries other than slots. Slot 0 is all zeros, so ABSENT needs no special case."""

MAX_DEPTH = 2**15
"""The deepest single reduction: int32 holds the squares of 33,025 full-scale bytes."""

PRODUCT_SCALE = 2**24
"""Sums of n nᵀ are fixed-point, so they neither drift on long axes nor need float64."""


@dataclass(frozen=True, eq=False)
class Bricks:
    """A pool's device memory."""

    slots: Tensor
    """uint8 `(channels, slots, brick voxels)`."""
    table: Tensor
    """int32, one entry for each cell of the whole array's brick grid."""
    brick: Shape
    region: Region
    """What is loaded."""
    working_bytes: int
    """Room for temporaries."""

    @property
    def channels(self) -> int:
        return self.slots.shape[0]


class Want(Flag):
    """The parts of `Totals` to compute."""

    MAXIMUM = auto()
    TOTAL = auto()
    SQUARES = auto()
    COUNT = auto()
    PRODUCTS = auto()


@dataclass(frozen=True)
class Totals:
    """A mergeable partial result over valid voxels. Parts not asked for have no rows."""

    maximum: Tensor
    """uint8 `(C, H, W)`."""
    total: Tensor
    """int32 `(C, H, W)`; int64 once merged."""
    squares: Tensor
    """As `total`."""
    count: Tensor
    """int32 `(1, H, W)`."""
    products: Tensor
    """int64 `(5, H, W)`: sums of xx, yy, xy, xz and yz of unit normals, times PRODUCT_SCALE."""

    @classmethod
    def blank(cls, bricks: Bricks, size: tuple[int, ...], want: Want) -> Self:
        """Uninitialised: the kernel writes every pixel."""

        def part(flag: Want, rows: int, dtype: torch.dtype) -> Tensor:
            return bricks.slots.new_empty((rows if flag in want else 0, *size), dtype=dtype)

        return cls(
            part(Want.MAXIMUM, bricks.channels, torch.uint8),
            part(Want.TOTAL, bricks.channels, torch.int32),
            part(Want.SQUARES, bricks.channels, torch.int32),
            part(Want.COUNT, 1, torch.int32),
            part(Want.PRODUCTS, 5, torch.int64),
        )

    @property
    def parts(self) -> tuple[Tensor, ...]:
        return tuple(getattr(self, part.name) for part in fields(self))

    def merged(self, other: "Totals") -> "Totals":
        return Totals(
            torch.maximum(self.maximum, other.maximum),
            self.total.long() + other.total,
            self.squares.long() + other.squares,
            self.count + other.count,
            self.products + other.products,
        )


class Backend(Protocol):
    """A module of kernels. Callers have checked the arguments; results are new tensors."""

    def gather(self, bricks: Bricks, points: Tensor) -> Tensor:
        """int32 or int64 `(N, 3)` to uint8 `(N, C)`; zeros outside the loaded region."""

    def read(self, bricks: Bricks, start: Shape, step: Shape, shape: Shape) -> Tensor:
        """uint8 `(C, *shape)`."""

    def reduce(
        self, bricks: Bricks, region: Region, axis: int, want: Want, where: Bricks | None
    ) -> Totals:
        """Totals along at most MAX_DEPTH voxels, skipping those at which `where` has no data."""

    def principal_axes(self, products: Tensor, count: Tensor) -> Tensor:
        """float32 `(4, H, W)`: mean axis z, y, x and spread in degrees; NaN where count is 0."""


def preview_size(region: Region, axis: int) -> tuple[int, int]:
    rows, columns = other_axes(axis)
    return region.shape[rows], region.shape[columns]


def depth_first(values: tuple[int, ...], axis: int) -> Shape:
    """z, y, x values in the order that reductions use: depth, rows, columns."""
    rows, columns = other_axes(axis)
    return values[axis], values[rows], values[columns]


def voxel_strides(brick: Shape) -> Shape:
    return brick[1] * brick[2], brick[2], 1
