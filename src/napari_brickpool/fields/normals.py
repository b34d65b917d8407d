"""Turn the stored bytes of normals into unit vectors and colours, on the device."""

import math
from functools import cache

import torch
from torch import Tensor

from napari_brickpool.kernels.interface import Backend
from napari_brickpool.kernels.torch import backend as torch_backend
from napari_brickpool.kernels.torch.backend import look_up
from napari_brickpool.model.kinds import NORMAL_UNIT, NORMAL_ZERO
from napari_brickpool.model.results import Colouring


@cache
def unit_vectors(device: torch.device) -> Tensor:
    """Tabulate float32 `(3, 65536)` z, y, x for each byte pair at nx + 256 ny. No data is NaN."""
    pairs = torch.arange(2**16, device="cpu")
    x, y = ((byte - NORMAL_ZERO).double() / NORMAL_UNIT for byte in (pairs % 256, pairs // 256))
    vectors = torch.stack(((1 - x * x - y * y).clamp(min=0).sqrt(), y, x))
    vectors /= vectors.square().sum(0).sqrt()
    vectors[:, 0] = math.nan
    return vectors.float().to(device)


def decode_normals(stored: Tensor) -> Tensor:
    """Decode `(2, ...)` or signed `(3, ...)` bytes to `(3, ...)` unit vectors."""
    if len(stored) == 2:
        return look_up(stored, unit_vectors(stored.device))
    vectors = stored.flip(0).float().sub_(NORMAL_ZERO)
    lengths = vectors.square().sum(0).sqrt_().masked_fill_(stored.amax(0) == 0, math.nan)
    return vectors.div_(lengths)


_CPU_BATCH = 2**17
"""Temporaries this small stay in the cache, and leave no holes in the heap."""


def colour_vectors(
    vectors: Tensor, colouring: Colouring, kernels: Backend = torch_backend
) -> Tensor:
    """Colour `(3, ...)` unit z, y, x as `(..., 4)` uint8. n and -n get the same colour."""
    if vectors.is_cpu and vectors[0].numel() > _CPU_BATCH:
        batches = torch.split(vectors.flatten(1), _CPU_BATCH, 1)
        rgba = torch.cat([colour_vectors(batch, colouring) for batch in batches])
        return rgba.view(*vectors.shape[1:], 4)
    if colouring is Colouring.DIRECTION:
        return kernels.colour_directions(vectors)
    z, y, x = vectors
    if colouring is Colouring.COMPONENTS:
        rgb = [255 * component.abs() for component in (x, y, z)]
    else:
        upwards = torch.where(z < 0, -NORMAL_UNIT, NORMAL_UNIT)
        rgb = [NORMAL_ZERO + upwards * x, NORMAL_ZERO + upwards * y, 0 * z]
    return torch_backend.as_rgba(rgb, z)


def colour_bytes(stored: Tensor, colouring: Colouring, kernels: Backend) -> Tensor:
    """Colour stored normals as `(dz, dy, dx, 4)` uint8. A pair takes one table look-up."""
    if len(stored) == 3 and colouring is Colouring.RAW:
        return torch.stack((*stored, (stored.amax(0) != 0).byte() * 255), dim=-1)
    if len(stored) == 3:
        return colour_vectors(decode_normals(stored), colouring, kernels)
    words = kernels.look_up(stored, _palette(colouring, stored.device))
    return words.view(-1).view(torch.uint8).view(*words.shape, 4)


def colour_key(colouring: Colouring) -> Tensor:
    """Make a `(256, 256, 4)` legend: each normal's colour at its ny (down) and nx (across)."""
    key = _palette(colouring, torch.device("cpu")).view(torch.uint8).view(256, 256, 4).clone()
    squares = (torch.arange(256) - NORMAL_ZERO).square()
    key[squares[:, None] + squares > NORMAL_UNIT**2] = 0
    return key


@cache
def _palette(colouring: Colouring, device: torch.device) -> Tensor:
    """Tabulate one RGBA word for each byte pair."""
    rgba = colour_vectors(unit_vectors(torch.device("cpu")), colouring)
    if colouring is Colouring.RAW:  # exactly as stored, overlong pairs included
        pairs = torch.arange(2**16)
        rgba[:, 0], rgba[:, 1] = pairs % 256, pairs // 256
    return rgba.view(torch.int32).view(-1).to(device)
