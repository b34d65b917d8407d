"""Allocate tensors on any device, and view stored voxels as bits or as values."""

import math

import numpy as np
import torch
from torch import Tensor

from napari_brickpool.model.voxel_format import BYTES, VoxelFormat

SLOT_PADDING = 64
"""The spare voxels after the last slot. A vector load at the end of a brick may reach into them."""


def allocate(
    shape: tuple[int, ...], dtype: torch.dtype, device: torch.device, fill: float | None = None
) -> Tensor:
    """Make a tensor. On the CPU NumPy does, since it uses huge pages and leaves no threads busy."""
    if device.type == "cpu" and all(shape):
        name = str(dtype).removeprefix("torch.")
        if fill == 0:  # the system's new pages hold zeros already
            return torch.from_numpy(np.zeros(shape, name))
        return torch.from_numpy(
            np.empty(shape, name) if fill is None else np.full(shape, fill, name)
        )
    tensor = torch.empty(shape, dtype=dtype, device=device)
    return tensor if fill is None else tensor.fill_(fill)


def allocate_slots(shape: tuple[int, int, int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """The slots start on a cache line. Otherwise every other vector load would span two."""
    room = allocate(((size := math.prod(shape)) + 2 * SLOT_PADDING,), dtype, device)
    return room[-room.data_ptr() % SLOT_PADDING // dtype.itemsize :][:size].view(shape)


def as_bits(stored: Tensor) -> Tensor:
    """View uint16 as int16, because torch can neither index nor fill uint16 on every device."""
    return stored.view(torch.int16) if stored.dtype == torch.uint16 else stored


def as_values(stored: Tensor, voxels: VoxelFormat) -> Tensor:
    """Turn `(C, ...)` stored voxels into a new float32 tensor, with NaN for no data."""
    values = stored.to(torch.float32, copy=True)
    if voxels.no_data is None:
        return values
    return values.masked_fill_((values == voxels.no_data).all(0), math.nan)


def has_data(stored: Tensor, voxels: VoxelFormat) -> Tensor:
    """Mark the voxels of `(C, ...)` at which any channel has data."""
    if voxels == BYTES:
        return stored.amax(0) != 0
    return ~as_values(stored, voxels).isnan().all(0)
