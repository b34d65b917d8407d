"""`Backend`, the interface of every back end, and the types that it takes and gives."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from enum import Flag, auto
from typing import NamedTuple, Protocol, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_brickpool.core.region import Region, Shape, other_axes

Flags = NDArray[np.bool_]

ABSENT, NOT_LOADED = 0, -1
"""Page table entries other than slots. Slot 0 is all zeros, so ABSENT needs no special case."""

MAX_DEPTH = 2**15
"""The deepest single reduction: int32 holds the squares of 33,025 full-scale bytes."""

NO_WEIGHT = -(2**63)
"""Marks a pixel that `weigh` leaves out."""

PRODUCT_SCALE = 2**24
"""Sums of n nᵀ are fixed-point, so they neither drift on long axes nor need float64."""

LEAST_WEIGHT = 0.5 - 2**-21
"""The least weight that a sample's valid corners need: a half, less float32's rounding."""

GREY = 145
HUES = tuple((110 * math.cos(n * math.tau / 3), 110 * math.sin(n * math.tau / 3)) for n in range(3))
"""The weights of x² - y² and 2xy in red, green and blue. The hue is twice a normal's angle."""


@dataclass(frozen=True, eq=False)
class Bricks:
    """A pool's device memory."""

    slots: Tensor
    """uint8 `(channels, slots, brick voxels)`."""
    table: Tensor
    """int32, one entry for each cell of the whole array's brick grid."""
    brick: Shape
    region: Region
    """The loaded region."""
    working_bytes: int
    """The memory that kernels may use for temporaries."""
    is_whole: bool = True
    """False while some stored bricks of the region are not loaded."""

    @property
    def channels(self) -> int:
        return self.slots.shape[0]


class Accumulators(Flag):
    """The parts of `Totals` to compute."""

    MAXIMUM = auto()
    TOTAL = auto()
    SQUARES = auto()
    COUNT = auto()
    PRODUCTS = auto()
    INVERTED_MIN = auto()


@dataclass(frozen=True)
class Totals:
    """A mergeable partial result over valid voxels. Parts not asked for have no rows."""

    maximum: Tensor
    """uint8 `(C, H, W)`."""
    total: Tensor
    """int64 `(C, H, W)`."""
    squares: Tensor
    """int64 `(C, H, W)`."""
    count: Tensor
    """int32 `(1, H, W)`."""
    products: Tensor
    """int64 `(5, H, W)`: sums of xx, yy, xy, xz and yz of unit normals, times PRODUCT_SCALE."""
    inverted_min: Tensor
    """uint8 `(C, H, W)`: the maximum of 255 - byte, a form of minimum that ignores zeros."""

    @classmethod
    def blank(
        cls, bricks: Bricks, size: tuple[int, ...], want: Accumulators, fill: int | None = None
    ) -> Self:
        """Allocate totals for a picture of `size`. Kernels write every pixel, so need no `fill`."""

        def part(flag: Accumulators, rows: int, dtype: torch.dtype) -> Tensor:
            return allocate((rows if flag in want else 0, *size), dtype, bricks.slots.device, fill)

        return cls(
            part(Accumulators.MAXIMUM, bricks.channels, torch.uint8),
            part(Accumulators.TOTAL, bricks.channels, torch.int64),
            part(Accumulators.SQUARES, bricks.channels, torch.int64),
            part(Accumulators.COUNT, 1, torch.int32),
            part(Accumulators.PRODUCTS, 5, torch.int64),
            part(Accumulators.INVERTED_MIN, bricks.channels, torch.uint8),
        )

    @property
    def parts(self) -> tuple[Tensor, ...]:
        return tuple(getattr(self, part.name) for part in fields(self))

    @property
    def minimum(self) -> Tensor:
        """The uint8 minimum, which is 0 where no voxel is valid."""
        return (255 - self.inverted_min).mul_(self.count > 0)

    def at(self, place: tuple[slice, ...]) -> "Totals":
        """Give a view of part of the picture."""
        return Totals(*(part[place] for part in self.parts))

    def absorb(self, other: "Totals") -> Self:
        """Merge `other` into this one, in place."""
        for own, more in zip(self.parts, other.parts, strict=True):
            (torch.maximum if own.dtype == torch.uint8 else torch.add)(own, more, out=own)
        return self


class Decoding(NamedTuple):
    """A value is `scale * (byte - zero)`."""

    zero: int = 0
    scale: float = 1.0


class SampleBounds(NamedTuple):
    """The inclusive box in which samples do not depend on which part of the array is loaded."""

    low: tuple[float, ...]
    high: tuple[float, ...]

    @classmethod
    def of(cls, loaded: Region, shape: Shape) -> Self:
        """Give the bounds for `loaded`. At the array's edges they reach half a voxel outside."""
        ends = zip(loaded.stop, shape, strict=True)
        return cls(
            tuple(float(start or -0.5) for start in loaded.start),
            tuple(stop - (0.5 if stop == side else 1.0) for stop, side in ends),
        )

    def holds(self, points: Tensor) -> Tensor:
        """Mark the `(..., 3)` points inside the bounds. A point with NaN is outside."""
        z, y, x = ((p >= a) & (p <= b) for p, a, b in zip(points.unbind(-1), *self, strict=True))
        return z & y & x


class Backend(Protocol):
    """A module of kernels. Callers have checked the arguments; results are new tensors."""

    @property
    def checksums(self) -> Callable[[Tensor, NDArray[np.int32]], NDArray[np.uint32]] | None:
        """A kernel for the `(C, N)` CRC-32C of N chosen slots. If None, reader threads sum them."""

    def gather(self, bricks: Bricks, points: Tensor, origin: Shape) -> Tensor:
        """Look up int32 or int64 `(N, 3)` plus `origin` as uint8 `(N, C)`; 0 outside the region."""

    def sample(
        self, bricks: Bricks, points: Tensor, bounds: SampleBounds, decoding: Decoding | None
    ) -> Tensor:
        """Interpolate valid corners trilinearly at float32 or float64 `(N, 3)`: float32 `(N, C)`.

        The result is NaN out of `bounds`, and under LEAST_WEIGHT. With no `decoding` the bytes are
        normals, and it is `(N, 3)`: the leading axis of their n nᵀ, on the side of their sum.
        """

    def read(self, bricks: Bricks, start: Shape, step: Shape, shape: Shape) -> Tensor:
        """Read every `step`-th voxel from `start`, as uint8 `(C, *shape)`."""

    def reduce(
        self,
        bricks: Bricks,
        region: Region,
        axis: int,
        want: Accumulators,
        where: Bricks | None,
        picks: Flags | None,
    ) -> Totals:
        """Sum along at most MAX_DEPTH voxels, skipping those at which `where` has no data.

        `picks` says for each of the region's slices whether it counts.
        """

    def histogram(
        self, bricks: Bricks, region: Region, where: Bricks | None, channel: int
    ) -> Tensor:
        """Count valid voxels as int64, binned by `channel`'s byte + 256 x any next channel's."""

    def weigh(
        self,
        bricks: Bricks,
        region: Region,
        axis: int,
        where: Bricks | None,
        weights: Tensor,
        unit: int,
    ) -> Tensor:
        """Sum `unit` x byte - weight over each slice, and count its voxels: int64 `(2, slices)`.

        `weights` is contiguous int64 `(H, W)`. Integers add up the same in any order.
        """

    def decode(self, statistic: str, totals: Totals, decoding: Decoding) -> Tensor:
        """Turn totals into a float32 `(C, H, W)` "max", "sum", "mean" or "stdev"; NaN if empty.

        stdev starts from count² x variance, which is exact in int64, so a constant gives 0.
        """

    def look_up(self, stored: Tensor, palette: Tensor) -> Tensor:
        """Map `(1 or 2, ...)` bytes to `(...)` 32-bit entries, at first byte + 256 x second."""

    def principal_axes(self, products: Tensor, count: Tensor) -> Tensor:
        """Give float32 `(4, H, W)`: the mean axis z, y, x and spread in degrees; NaN if empty."""

    def colour_directions(self, vectors: Tensor) -> Tensor:
        """Colour float32 `(3, ...)` z, y, x as uint8 `(..., 4)` by HUES. NaN gives zeros."""


def allocate(
    shape: tuple[int, ...], dtype: torch.dtype, device: torch.device, fill: int | None = None
) -> Tensor:
    """Make a tensor. On the CPU NumPy does, since it uses huge pages and leaves no threads busy."""
    if device.type == "cpu" and all(shape):
        name = str(dtype).removeprefix("torch.")
        return torch.from_numpy(
            np.empty(shape, name) if fill is None else np.full(shape, fill, name)
        )
    tensor = torch.empty(shape, dtype=dtype, device=device)
    return tensor if fill is None else tensor.fill_(fill)


def preview_size(region: Region, axis: int) -> tuple[int, int]:
    rows, columns = other_axes(axis)
    return region.shape[rows], region.shape[columns]


def histogram_bins(bricks: Bricks, channel: int) -> int:
    return 2**16 if channel + 1 < bricks.channels else 2**8


def depth_first(values: tuple[int, ...], axis: int) -> Shape:
    """Reorder z, y, x values as reductions along `axis` use them: depth, rows, columns."""
    rows, columns = other_axes(axis)
    return values[axis], values[rows], values[columns]


def voxel_strides(brick: Shape) -> Shape:
    return brick[1] * brick[2], brick[2], 1
