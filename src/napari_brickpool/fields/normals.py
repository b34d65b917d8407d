"""Normals: from stored bytes to unit vectors."""

import math
from functools import cache

import torch
from torch import Tensor

from napari_brickpool.kernels.torch.backend import look_up
from napari_brickpool.model.kinds import NORMAL_UNIT, NORMAL_ZERO


@cache
def unit_vectors(device: torch.device) -> Tensor:
    """float32 `(3, 65536)`: z, y, x for each pair, at nx + 256 ny. NaN for no data."""
    pairs = torch.arange(2**16, device="cpu")
    x, y = ((byte - NORMAL_ZERO).double() / NORMAL_UNIT for byte in (pairs % 256, pairs // 256))
    vectors = torch.stack(((1 - x * x - y * y).clamp(min=0).sqrt(), y, x))
    vectors /= vectors.square().sum(0).sqrt()
    vectors[:, 0] = math.nan
    return vectors.float().to(device)


def decode_normals(stored: Tensor) -> Tensor:
    """`(2, ...)` or signed `(3, ...)` bytes to `(3, ...)` unit vectors."""
    if len(stored) == 2:
        return look_up(stored, unit_vectors(stored.device))
    vectors = stored.flip(0).float().sub_(NORMAL_ZERO)
    lengths = vectors.square().sum(0).sqrt_().masked_fill_(stored.amax(0) == 0, math.nan)
    return vectors.div_(lengths)
