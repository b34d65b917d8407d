"""What every back end takes and gives."""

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
"""Of a sample's valid corners. Exactly half counts, however float32 rounds their sum."""

GREY = 145
HUES = tuple((110 * math.cos(n * math.tau / 3), 110 * math.sin(n * math.tau / 3)) for n in range(3))
"""Red, green and blue add so much of x² - y² and of 2xy: twice the angle, fading towards z."""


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
    """As `total`."""
    count: Tensor
    """int32 `(1, H, W)`."""
    products: Tensor
    """int64 `(5, H, W)`: sums of xx, yy, xy, xz and yz of unit normals, times PRODUCT_SCALE."""
    inverted_min: Tensor
    """As `maximum`, of 255 less each byte: a minimum to which no data adds nothing."""

    @classmethod
    def blank(
        cls, bricks: Bricks, size: tuple[int, ...], want: Accumulators, fill: int | None = None
    ) -> Self:
        """A kernel needs no `fill`: it writes every pixel."""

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
        """uint8, and 0 with no valid voxel."""
        return (255 - self.inverted_min).mul_(self.count > 0)

    def at(self, place: tuple[slice, ...]) -> "Totals":
        """A view of part of the picture."""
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
    """Where samples are those of the whole array, whatever part of it is loaded. Ends count."""

    low: tuple[float, ...]
    high: tuple[float, ...]

    @classmethod
    def of(cls, loaded: Region, shape: Shape) -> Self:
        """Half a voxel outside the array, half of the weight is left."""
        ends = zip(loaded.stop, shape, strict=True)
        return cls(
            tuple(float(start or -0.5) for start in loaded.start),
            tuple(stop - (0.5 if stop == side else 1.0) for stop, side in ends),
        )

    def holds(self, points: Tensor) -> Tensor:
        """False for NaN."""
        z, y, x = ((p >= a) & (p <= b) for p, a, b in zip(points.unbind(-1), *self, strict=True))
        return z & y & x


class Backend(Protocol):
    """A module of kernels. Callers have checked the arguments; results are new tensors."""

    @property
    def checksums(self) -> Callable[[Tensor, NDArray[np.int32]], NDArray[np.uint32]] | None:
        """From all slots and N chosen ones to their CRC-32C, `(C, N)`. If None, the readers sum."""

    def gather(self, bricks: Bricks, points: Tensor, origin: Shape) -> Tensor:
        """int32 or int64 `(N, 3)`, plus `origin`, to uint8 `(N, C)`; zeros outside the region."""

    def sample(
        self, bricks: Bricks, points: Tensor, bounds: SampleBounds, decoding: Decoding | None
    ) -> Tensor:
        """float32 or float64 `(N, 3)` to float32 `(N, C)`: trilinear over the valid corners.

        NaN out of `bounds`, and under LEAST_WEIGHT. With no `decoding` the bytes are normals, and
        the result is `(N, 3)`: the leading axis of their n nᵀ, on the side of their sum.
        """

    def read(self, bricks: Bricks, start: Shape, step: Shape, shape: Shape) -> Tensor:
        """uint8 `(C, *shape)`."""

    def reduce(
        self,
        bricks: Bricks,
        region: Region,
        axis: int,
        want: Accumulators,
        where: Bricks | None,
        picks: Flags | None,
    ) -> Totals:
        """Totals along at most MAX_DEPTH voxels, skipping those at which `where` has no data.

        `picks` says for each of the region's slices whether it counts.
        """

    def histogram(
        self, bricks: Bricks, region: Region, where: Bricks | None, channel: int
    ) -> Tensor:
        """int64 counts of valid voxels, at the byte of `channel` + 256 x that of any next one."""

    def weigh(
        self,
        bricks: Bricks,
        region: Region,
        axis: int,
        where: Bricks | None,
        weights: Tensor,
        unit: int,
    ) -> Tensor:
        """int64 `(2, slices)`: each one's sum of `unit` x byte less weight, and its valid voxels.

        `weights` is contiguous int64 `(H, W)`. Integers add up the same in any order.
        """

    def decode(self, statistic: str, totals: Totals, decoding: Decoding) -> Tensor:
        """float32 `(C, H, W)`: "max", "sum", "mean" or "stdev" of values; NaN where count is 0.

        stdev starts from count² x variance, which is exact in int64, so a constant gives 0.
        """

    def look_up(self, stored: Tensor, palette: Tensor) -> Tensor:
        """`(1 or 2, ...)` bytes to `(...)` 32-bit entries, at the first byte + 256 x the second."""

    def principal_axes(self, products: Tensor, count: Tensor) -> Tensor:
        """float32 `(4, H, W)`: mean axis z, y, x and spread in degrees; NaN where count is 0."""

    def colour_directions(self, vectors: Tensor) -> Tensor:
        """float32 `(3, ...)` z, y, x to uint8 `(..., 4)` by HUES; zeros for NaN."""


def allocate(
    shape: tuple[int, ...], dtype: torch.dtype, device: torch.device, fill: int | None = None
) -> Tensor:
    """NumPy asks for huge pages, and leaves no threads spinning on the kernels' cores."""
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
    """z, y, x values in the order that reductions use: depth, rows, columns."""
    rows, columns = other_axes(axis)
    return values[axis], values[rows], values[columns]


def voxel_strides(brick: Shape) -> Shape:
    return brick[1] * brick[2], brick[2], 1
