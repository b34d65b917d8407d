"""Samples whose corners drop out where a second pool has no data."""

import math
from collections.abc import Callable, Sequence
from itertools import product

import torch
from torch import Tensor

from napari_brickpool.kernels.interface import Decoding, SampleBounds
from napari_brickpool.kernels.torch.sampling import interpolate

Gather = Callable[[Tensor], Tensor]
"""`(..., 3)` to `(..., C)`, with zeros outside the loaded region."""

_POINTS_AT_ONCE = 2**18
_CORNERS = list(product((0, 1), repeat=3))


def apply_mask(
    values: Tensor,
    points: Tensor,
    data: Gather,
    mask: Gather,
    bounds: SampleBounds,
    decoding: Decoding | None,
) -> None:
    """Corrects unmasked `values` in place. Only those at the mask's edge are interpolated anew."""

    def kept_voxels(corners: Sequence[Tensor]) -> Tensor:
        zyx = torch.stack([each.expand(2, 2, 2, -1) for each in corners], -1)
        return (data(zyx) * (mask(zyx).amax(-1, keepdim=True) != 0)).movedim(-1, 0)

    for first in range(0, len(points), _POINTS_AT_ONCE):
        part, out = (each[first : first + _POINTS_AT_ONCE] for each in (points, values))
        below = part.where(bounds.holds(part)[:, None], 0).floor_().int()
        is_kept = mask(below + below.new_tensor(_CORNERS)[:, None]).amax(-1) != 0
        kept = is_kept.sum(0, dtype=torch.uint8)
        out.masked_fill_(kept[:, None] == 0, math.nan)
        if len(edge := ((kept > 0) & (kept < len(_CORNERS))).nonzero()[:, 0]):
            out[edge] = interpolate(kept_voxels, part[edge], bounds, decoding).T
