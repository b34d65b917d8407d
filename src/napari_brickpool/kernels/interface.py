"""`Backend`, the interface of every back end, and the types that it takes and gives."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from enum import Flag, auto
from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_brickpool.core.region import Region, Shape, Span, other_axes, triple
from napari_brickpool.kernels.constants import RAY_BITS, Flags
from napari_brickpool.kernels.tensors import allocate
from napari_brickpool.model.results import Limits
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
    """A mergeable partial result over valid bytes. Parts not asked for have no rows."""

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

    def scatter(self, dtype: torch.dtype) -> Tensor:
        """Give the sum of the squared distances from the mean. It is NaN with no valid voxel."""
        return (self.squares * self.count - self.total.square()).to(dtype).div_(self.count)

    def at(self, place: tuple[slice | Tensor, ...]) -> Self:
        """Give part of the picture, which for slices is a view."""
        return type(self)(*(part[place] for part in self.parts))

    def with_zeros(self, count: Tensor) -> Self:
        """Add as many zeros to each pixel as raise its count to `count`. It overwrites this one."""
        if len(self.inverted_min):
            self.inverted_min.masked_fill_(self.count < count, 255)
        return replace(self, count=count)

    def absorb(self, other: Self) -> Self:
        """Merge `other` into this one, in place."""
        for own, more in zip(self.parts, other.parts, strict=True):
            (torch.maximum if own.dtype == torch.uint8 else torch.add)(own, more, out=own)
        return self


class WideTotals(Totals):
    """The totals of a wide format. Every part is `(C, H, W)`, since NaN may hit one channel alone.

    `maximum` is float32, and `inverted_min` is the float32 maximum of the negated values. Both are
    -inf with no valid voxel. `total` is float64, which holds any sum of 16-bit integers exactly.
    `squares` is the float64 scatter, because plain squares of values near 1e6 would swamp it.
    """

    @classmethod
    def blank(
        cls, bricks: Bricks, size: tuple[int, ...], want: Accumulators, fill: int | None = None
    ) -> Self:
        def part(flag: Accumulators, dtype: torch.dtype, empty: float = 0) -> Tensor:
            shape = bricks.channels if flag in want else 0, *size
            return allocate(shape, dtype, bricks.slots.device, None if fill is None else empty)

        return cls(
            part(Accumulators.MAXIMUM, torch.float32, -math.inf),
            part(Accumulators.TOTAL, torch.float64),
            part(Accumulators.SQUARES, torch.float64),
            part(Accumulators.COUNT, torch.int32),
            part(Accumulators.PRODUCTS, torch.int64),
            part(Accumulators.INVERTED_MIN, torch.float32, -math.inf),
        )

    @property
    def minimum(self) -> Tensor:
        return -self.inverted_min

    def scatter(self, dtype: torch.dtype) -> Tensor:
        return self.squares.to(dtype)

    def with_zeros(self, count: Tensor) -> Self:
        zeros = type(self)(*map(torch.zeros_like, self.parts))
        zeros.count.add_(count).sub_(self.count)
        for extreme in filter(len, (zeros.maximum, zeros.inverted_min)):
            extreme.masked_fill_(zeros.count == 0, -math.inf)
        return self.absorb(zeros)

    def absorb(self, other: Self) -> Self:
        if len(self.squares):  # the scatters add up, with that between the two means
            ours, theirs = self.count.double(), other.count.double()
            gap = other.total / theirs.clamp(min=1) - self.total / ours.clamp(min=1)
            self.squares.add_(gap.square_().mul_(ours * theirs / (ours + theirs).clamp_(min=1)))
        for own, more in zip(self.parts, other.parts, strict=True):
            (torch.maximum if own.dtype == torch.float32 else torch.add)(own, more, out=own)
        return self


def totals_type(bricks: Bricks) -> type[Totals]:
    return WideTotals if bricks.format.is_wide else Totals


def ray_totals(
    bricks: Bricks,
    size: tuple[int, ...],
    channels: range,
    want: Accumulators,
    fill: int | None = None,
) -> Totals:
    """Allocate totals of some channels, with a count."""
    chosen = replace(bricks, slots=bricks.slots[: len(channels)])
    return totals_type(bricks).blank(chosen, size, want | Accumulators.COUNT, fill)


class Decoding(NamedTuple):
    """A value is `scale * (stored - zero)`."""

    zero: float = 0.0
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


class Filters(NamedTuple):
    """The float32 taps of a structure tensor along z, y and x, on the device."""

    blurs: tuple[Tensor, ...]
    slopes: tuple[Tensor, ...]
    """They filter the differences of neighbours, so they have one tap less than the blurs."""
    windows: tuple[Tensor, ...]

    @property
    def halo(self) -> Shape:
        pairs = zip(self.blurs, self.windows, strict=True)
        return triple(len(blur) // 2 + len(window) // 2 for blur, window in pairs)

    def of_gradient(self, axis: int) -> tuple[Tensor, ...]:
        return tuple((self.slopes if n == axis else self.blurs)[n] for n in range(3))


class Rays(NamedTuple):
    """Parallel rays. Each takes the voxels in which the ticks of its span lie.

    Positions are ordered depth first, and multiplied by 2 ** RAY_BITS. A voxel is their whole part.
    """

    axis: int
    """The axis along which they run most steeply. Tick 0 lies at half a slope along it."""
    starts: Tensor
    """int64 `(2, H, W)`: the position of tick 0 on the other two axes."""
    slopes: Shape
    """What each tick adds to the position."""
    spans: Tensor
    """int32 `(2, H, W)`: the first tick and the stop. All that lies between is in the region."""

    @property
    def size(self) -> tuple[int, ...]:
        return tuple(self.spans.shape[1:])

    @property
    def ticks(self) -> int:
        """The ticks on each plane of `axis`, which is 1 or TICKS."""
        return (1 << RAY_BITS) // abs(self.slopes[0])

    def crossings(self, ticks: int) -> Shape:
        """Give the most steps into a further voxel that so many ticks take along each axis.

        With one tick on each plane, the steps along `axis` already reach every voxel.
        """
        slopes = self.slopes if self.ticks > 1 else (self.slopes[0], 0, 0)
        return triple(-(-abs(slope) * (ticks - 1) >> RAY_BITS) for slope in slopes)


class Backend(Protocol):
    """A module of kernels. Callers have checked the arguments; results are new tensors."""

    @property
    def checksums(self) -> Callable[[Tensor, NDArray[np.int32]], NDArray[np.uint32]] | None:
        """A kernel for the `(C, N)` CRC-32C of N chosen slots. If None, reader threads sum them.

        Like `slide`, it may raise `NotCompiled`, since torch cannot stand in for it.
        """

    @property
    def slide(self) -> Callable[[Bricks, Region, int, Span, Totals, Bricks | None], None] | None:
        """A kernel that updates sums of integers in place. It is None where a fresh sum is quick.

        It takes the new region, its axis, the old range along that, which must overlap the new one,
        and the old totals. Only a sidecar's bytes may have a mask, or no data in several channels.
        """

    def gather(self, bricks: Bricks, points: Tensor, origin: Shape) -> Tensor:
        """Look up integer `(N, 3)` plus `origin` as `(N, C)`; the fill value outside the region."""

    def sample(
        self, bricks: Bricks, points: Tensor, bounds: SampleBounds, decoding: Decoding | None
    ) -> Tensor:
        """Interpolate valid corners trilinearly at float32 or float64 `(N, 3)`: float32 `(N, C)`.

        The result is NaN out of `bounds`, and under LEAST_WEIGHT. With no `decoding` the bytes are
        normals, and it is `(N, 3)`: the leading axis of their n nᵀ, on the side of their sum.
        """

    def read(self, bricks: Bricks, start: Shape, step: Shape, shape: Shape) -> Tensor:
        """Read every `step`-th voxel from `start`, as `(C, *shape)`."""

    def reduce(
        self,
        bricks: Bricks,
        region: Region,
        axis: int,
        want: Accumulators,
        where: Bricks | None,
        picks: Flags | None,
    ) -> Totals:
        """Sum along at most MAX_DEPTH bytes, skipping those that are 0 here or in `where`.

        `picks` says for each of the region's slices whether it counts.
        """

    def reduce_wide(
        self,
        bricks: Bricks,
        region: Region,
        axis: int,
        want: Accumulators,
        where: Bricks | None,
        picks: Flags | None,
    ) -> WideTotals:
        """Do as `reduce` for a wide format. `want` has COUNT, and has TOTAL if it has SQUARES.

        `where` is one channel of bytes, in bricks of the same shape. The no-data number is skipped
        only if there is one channel, and otherwise `where` must hide those voxels.
        """

    def cast(
        self, bricks: Bricks, rays: Rays, channels: range, want: Accumulators, where: Bricks | None
    ) -> Totals:
        """Sum some channels' valid voxels along rays. `want` is MAXIMUM, TOTAL or PRODUCTS.

        The result also has their count. Only a maximum may have several ticks on a plane, and it
        may then count a voxel twice. `where` holds bytes. A brick that is not loaded is skipped.
        """

    def first_hits(
        self, bricks: Bricks, rays: Rays, channel: int, opaque: Limits, where: Bricks | None
    ) -> Tensor:
        """Give each ray's first int32 tick in a valid and opaque voxel, or NO_HIT.

        A voxel is opaque up to the first limit, and from the second on. A limit of NaN is none.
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

        The sum of a wide format is float64. A constant always gives a stdev of exactly 0.
        """

    def extremes(self, values: Tensor) -> Tensor:
        """Give the lowest and the highest of flat floats, skipping NaN. With none they are ±inf."""

    def look_up(self, stored: Tensor, palette: Tensor) -> Tensor:
        """Map `(1 or 2, ...)` bytes to `(...)` 32-bit entries, at first byte + 256 x second."""

    def principal_axes(self, products: Tensor, count: Tensor) -> Tensor:
        """Give float32 `(4, H, W)`: the mean axis z, y, x and spread in degrees; NaN if empty."""

    def directions(self, values: Tensor, filters: Filters, least_traces: Tensor) -> Tensor:
        """Give `(4, ...)` float32 from the structure tensor of a block, without the block's halo.

        That is the leading eigenvector as z, y, x with z >= 0, and the coherence
        (λ1 - λ2) / (λ1 + λ2). A difference with a value that is not finite counts as 0. All four
        are NaN where `values` is. A tensor under its voxel's least trace has a coherence of 0, and
        so has a tensor of zeros, whose direction is NaN.
        Each sum is taken in one order, so it does not depend on where a block was cut.
        """

    def encode_directions(self, directions: Tensor, least_coherence: float) -> Tensor:
        """Turn `directions`, which it may overwrite, into bytes: nx, ny and 1 + 254 x coherence."""

    def laplacian(self, values: Tensor, weights: Tensor, offsets: Sequence[int]) -> Tensor:
        """Give what flows out of each node of a graph whose flat nodes hold `values`.

        `weights[k, n]` joins the nodes n and n + `offsets[k]`, and is 0 where there is no such
        node. The last row of `weights` joins each node to a value of 0.
        """

    def listed_laplacian(
        self, values: Tensor, first: Tensor, second: Tensor, weights: Tensor, ground: Tensor
    ) -> Tensor:
        """Do the same for any graph: `weights[k]` joins the nodes `first[k]` and `second[k]`.

        `ground` joins each node to a value of 0.
        """

    def colour_directions(self, vectors: Tensor) -> Tensor:
        """Colour float32 `(3, ...)` z, y, x as uint8 `(..., 4)` by HUES. NaN gives zeros."""


def decoded_type(statistic: str, totals: Totals) -> torch.dtype:
    """float32 would round the sum of 257 bright 16-bit planes."""
    return torch.float64 if statistic == "sum" and isinstance(totals, WideTotals) else torch.float32


def preview_size(region: Region, axis: int) -> tuple[int, int]:
    rows, columns = other_axes(axis)
    return region.shape[rows], region.shape[columns]


def histogram_bins(bricks: Bricks, channel: int) -> int:
    return 2**16 if channel + 1 < bricks.channels else 2**8


def depth_first(values: Sequence[Item], axis: int) -> tuple[Item, Item, Item]:
    """Reorder z, y, x values as reductions along `axis` use them: depth, rows, columns."""
    rows, columns = other_axes(axis)
    return values[axis], values[rows], values[columns]


def planes_at_once(brick: Shape, axis: int) -> int:
    """Give how many planes a ray can cross while it meets at most 2 x 2 bricks of one layer."""
    depth, *sides = depth_first(brick, axis)
    return math.gcd(depth, 1 << min(*sides, 16).bit_length() - 1)


def voxel_strides(brick: Shape) -> Shape:
    return brick[1] * brick[2], brick[2], 1
