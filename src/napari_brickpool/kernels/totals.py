"""`Totals`: the sums that a reduction gives, and how partial ones are merged."""

import math
from dataclasses import dataclass, fields, replace
from enum import Flag, auto
from typing import Self

import torch
from torch import Tensor

from napari_brickpool.kernels.bricks import Bricks
from napari_brickpool.kernels.tensors import allocate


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
        """Allocate totals for a picture of `size`. With no `fill` they hold any numbers."""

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


def decoded_type(statistic: str, totals: Totals) -> torch.dtype:
    """float32 would round the sum of 257 bright 16-bit planes."""
    return torch.float64 if statistic == "sum" and isinstance(totals, WideTotals) else torch.float32
