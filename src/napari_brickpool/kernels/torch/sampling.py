"""Interpolate trilinear samples in plain torch, and mask the samples of any back end."""

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from napari_brickpool.core.region import Region
from napari_brickpool.kernels.constants import LEAST_WEIGHT
from napari_brickpool.kernels.eigen import SQUARINGS, leading_axis
from napari_brickpool.kernels.interface import Decoding, SampleBounds
from napari_brickpool.model.kinds import NORMAL_UNIT, NORMAL_ZERO

Gather = Callable[[Tensor], Tensor]
"""Maps `(..., 3)` points to float32 `(C, ...)`: NaN for no data, and outside the loaded region."""

_POINTS_AT_ONCE = 2**18
_CORNERS = list(product((0, 1), repeat=3))


def in_region(zyx: Sequence[Tensor], region: Region) -> Tensor:
    z, y, x = ((at >= low) & (at < high) for at, (low, high) in zip(zyx, region.ends, strict=True))
    return z & y & x


def interpolate(
    values_at: Callable[[Sequence[Tensor]], Tensor],
    points: Tensor,
    bounds: SampleBounds,
    decoding: Decoding | None,
) -> Tensor:
    """Sample `(N, 3)` points as `(C or 3, N)`. `values_at` gives what a `Gather` does."""
    is_within = bounds.holds(points)
    positions = points.where(is_within[:, None], 0).T
    below, ends = positions.floor(), torch.arange(2, device=points.device)[:, None]
    past = (positions - below).float()
    shapes = (2, 1, 1, -1), (2, 1, -1), (2, -1)
    corners = [(low.long() + ends).view(shape) for low, shape in zip(below, shapes, strict=True)]
    z, y, x = (torch.stack((1 - p, p)).view(shape) for p, shape in zip(past, shapes, strict=True))
    voxels = values_at(corners).flatten(1, 3)
    weights = (z * y * x).flatten(0, 2) * ~voxels.isnan()
    voxels = voxels.where((weights > 0) | voxels.isfinite(), 0)  # infinity too may weigh nothing
    if decoding is None:
        values, total = _axes(voxels, weights[0])
    else:
        total = weights.sum(1)
        values = ((voxels - decoding.zero) * weights).sum(1) / total.clamp(min=LEAST_WEIGHT / 2)
        values = values * decoding.scale
    return values.where(is_within & (total >= LEAST_WEIGHT), math.nan)


def _axes(voxels: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Interpolate normals, and give the weight that counted. A normal of length 0 has none."""
    x, y, *signed = voxels - NORMAL_ZERO
    z = signed[0] if signed else (NORMAL_UNIT**2 - x * x - y * y).clamp_(min=0).sqrt_()
    squares = x * x + y * y + z * z
    weights = weights * (squares > 0)
    normals, total = torch.stack((z, y, x)) * squares.clamp_(min=1).rsqrt_(), weights.sum(0)
    z, y, x = normals
    xx, yy, xy, xz, yz = (
        (a * b * weights).sum(0) / total for a, b in ((x, x), (y, y), (x, y), (x, z), (y, z))
    )
    axes = torch.stack(leading_axis(xx, yy, xy, xz, yz, SQUARINGS)[:3])
    side = (axes * (normals * weights).sum(1)).sum(0)
    return axes * axes.square().sum(0).rsqrt().copysign(side.detach()), total


def masked(data: Gather, mask: Gather | None) -> Callable[[Sequence[Tensor]], Tensor]:
    """Give the `values_at` of `interpolate`, with no data wherever the mask has none."""

    def kept_voxels(corners: Sequence[Tensor]) -> Tensor:
        voxels = data(zyx := torch.stack([each.expand(2, 2, 2, -1) for each in corners], -1))
        return voxels if mask is None else voxels.masked_fill_(mask(zyx).isnan().all(0), math.nan)

    return kept_voxels


class _WithGradient(torch.autograd.Function):
    """Passes the gradient of samples on to their positions.

    The samples come from a fast kernel. The way back interpolates again in torch, so that only
    the positions are kept meanwhile.
    """

    @staticmethod
    def forward(
        context: Any, points: Tensor, values: Tensor, again: Callable[[Tensor], Tensor]
    ) -> Tensor:
        context.save_for_backward(points)
        context.again = again
        return values.clone()

    @staticmethod
    @once_differentiable
    def backward(context: Any, outer: Tensor) -> tuple[Tensor, None, None]:
        (points,), parts = context.saved_tensors, []
        flat = points.reshape(-1, 3), outer.reshape(-1, outer.shape[-1])
        for part, weights in zip(*(each.split(_POINTS_AT_ONCE) for each in flat), strict=True):
            with torch.enable_grad():
                values = context.again(part := part.detach().requires_grad_()).T
            has_data = ~values.isnan()
            (own,) = torch.autograd.grad(values, part, weights.where(has_data, 0))
            parts.append(own.where(has_data.any(1, keepdim=True), 0))
        return torch.cat(parts).view_as(points), None, None


with_gradient: Callable[[Tensor, Tensor, Callable[[Tensor], Tensor]], Tensor] = _WithGradient.apply


def apply_mask(
    values: Tensor,
    points: Tensor,
    data: Gather,
    mask: Gather,
    bounds: SampleBounds,
    decoding: Decoding | None,
) -> None:
    """Mask `values` in place. Only the samples at the mask's edge are interpolated again."""
    for first in range(0, len(points), _POINTS_AT_ONCE):
        part, out = (each[first : first + _POINTS_AT_ONCE] for each in (points, values))
        below = part.where(bounds.holds(part)[:, None], 0).floor_().int()
        is_kept = ~mask(below + below.new_tensor(_CORNERS)[:, None]).isnan().all(0)
        kept = is_kept.sum(0, dtype=torch.uint8)
        out.masked_fill_(kept[:, None] == 0, math.nan)
        if len(edge := ((kept > 0) & (kept < len(_CORNERS))).nonzero()[:, 0]):
            out[edge] = interpolate(masked(data, mask), part[edge], bounds, decoding).T
