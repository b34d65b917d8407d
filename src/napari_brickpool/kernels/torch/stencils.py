"""Work on dense blocks in plain torch, for the solvers."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from napari_brickpool.kernels.constants import PRODUCTS
from napari_brickpool.kernels.eigen import QUICK_SQUARINGS, leading_axis, squared_gap
from napari_brickpool.kernels.interface import Filters
from napari_brickpool.model.kinds import NORMAL_UNIT, NORMAL_ZERO

_DIRECTIONS_AT_ONCE = 2**18


def _correlate(values: Tensor, axis: int, taps: Tensor) -> Tensor:
    length, (first, *others) = values.shape[axis] - len(taps) + 1, taps.tolist()
    out: Tensor = values.narrow(axis, 0, length) * first
    for start, tap in enumerate(others, 1):
        out += values.narrow(axis, start, length) * tap  # a fused add would round by position
    return out.contiguous()


def _leading_directions(products: Sequence[Tensor], least_traces: Tensor) -> Tensor:
    out = products[0].new_empty((4, *products[0].shape))
    for first in range(0, out[0].numel(), _DIRECTIONS_AT_ONCE):
        part = slice(first, first + _DIRECTIONS_AT_ONCE)
        xx, yy, zz, xy, xz, yz = (each.view(-1)[part] for each in products)
        trace = xx + yy + zz
        xx, yy, xy, xz, yz = (each / trace for each in (xx, yy, xy, xz, yz))
        z, y, x, rest = leading_axis(xx, yy, xy, xz, yz, QUICK_SQUARINGS)
        second = (rest + squared_gap(xx, yy, xy, xz, yz, rest).clamp_(min=0).sqrt_()) / 2
        length = (z * z + y * y + x * x).sqrt_().copysign_(z)
        coherence = (1 - rest - second) / (1 - rest + second)
        coherence *= trace >= least_traces.view(-1)[part]
        out.view(4, -1)[:, part] = torch.stack((z / length, y / length, x / length, coherence))
    return out


def directions(
    values: Tensor,
    filters: Filters,
    least_traces: Tensor,
    correlate: Callable[[Tensor, int, Tensor], Tensor] = _correlate,
    leading_directions: Callable[[Sequence[Tensor], Tensor], Tensor] = _leading_directions,
) -> Tensor:
    """Another back end may put kernels of its own in place of the two slow steps."""

    def filtered(block: Tensor, taps: Sequence[Tensor]) -> Tensor:
        for axis, own in enumerate(taps):
            block = correlate(block, axis, own)
        return block

    gradient = [
        filtered(values.diff(dim=n).nan_to_num_(0, 0, 0), filters.of_gradient(n)) for n in range(3)
    ]
    products = [filtered(gradient[a] * gradient[b], filters.windows) for a, b in PRODUCTS]
    del gradient
    out = leading_directions(products, least_traces)
    out[3].nan_to_num_(0)
    return out.masked_fill_(values[*(slice(n, -n) for n in filters.halo)].isnan(), math.nan)


def encode_directions(directions: Tensor, least_coherence: float) -> Tensor:
    _, y, x, coherence = directions
    is_unclear = coherence < least_coherence
    directions[1:3].mul_(NORMAL_UNIT).add_(NORMAL_ZERO + 0.5).masked_fill_(is_unclear, 0)
    coherence.clamp_(0, 1).mul_(254).add_(1.5)
    directions[1:].nan_to_num_(0)
    return torch.stack([each.byte() for each in (x, y, coherence)])


def laplacian(values: Tensor, weights: Tensor, offsets: Sequence[int]) -> Tensor:
    out = values * weights[-1]
    for own, offset in zip(weights, offsets, strict=False):
        flow = (values[:-offset] - values[offset:]).mul_(own[:-offset])
        out[:-offset] += flow
        out[offset:] -= flow
    return out


def listed_laplacian(
    values: Tensor, first: Tensor, second: Tensor, weights: Tensor, ground: Tensor
) -> Tensor:
    flow = values.index_select(0, first).sub_(values.index_select(0, second)).mul_(weights)
    return (values * ground).index_add_(0, first, flow).index_add_(0, second, flow, alpha=-1)
