"""`Backend`, the interface of every back end, and the settings that its methods take."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from napari_brickpool.core.region import Region, Shape, Span, triple
from napari_brickpool.kernels.bricks import Bricks, depth_first
from napari_brickpool.kernels.constants import RAY_BITS, STEEPEST, Flags
from napari_brickpool.kernels.totals import Accumulators, Totals, WideTotals
from napari_brickpool.model.results import Limits

_LONGEST_RUN = 16
"""A ray's position moves by at most so many voxels at once, which 32 bits hold."""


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
    """The axis across whose planes they walk. Tick 0 lies at half a slope along it."""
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

    def planes_at_once(self, brick: Shape) -> int:
        """Give how many planes a ray can cross while it meets at most 2 x 2 bricks of one layer."""
        depth, rows, columns = depth_first(brick, self.axis)
        across = max(min(columns, _LONGEST_RUN) // (STEEPEST if self.ticks > 1 else 1), 1)
        return math.gcd(depth, 1 << min(rows, across).bit_length() - 1)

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
