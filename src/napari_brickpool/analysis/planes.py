"""Reads of a field in which a second pool's gaps are gaps too."""

import math

from torch import Tensor

from napari_brickpool.core.region import Region, Roi, Slices
from napari_brickpool.core.sizes import MIB
from napari_brickpool.fields.field import Field, Mask, mask_storage

VOLUME_BYTES, VOLUME_SIDE = 512 * MIB, 2048
"""Of a volume that is to be drawn. OpenGL promises no longer side."""


def masked_bytes(field: Field, roi: Roi, where: Mask | None) -> Tensor:
    view = field.pool.storage.view(roi)
    slices = [slice(*ends, step) for ends, step in zip(view.region.ends, view.step, strict=True)]
    stored = field.pool.read(slices)
    if (mask := mask_storage(where)) is None:
        return stored
    field.pool.storage.check_mask(mask, view.region)
    return apply_mask(stored, mask.read(slices))


def apply_mask(stored: Tensor, mask: Tensor) -> Tensor:
    return stored.mul_(mask.amax(0) != 0)


def finest_fit(region: Region, most_bytes: int = VOLUME_BYTES) -> Slices:
    """`region` at the smallest step at which four bytes a voxel fit."""
    step = math.ceil(max(region.shape) / VOLUME_SIDE)
    while 4 * math.prod(math.ceil(side / step) for side in region.shape) > most_bytes:
        step += 1
    z, y, x = (slice(*ends, step) for ends in region.ends)
    return z, y, x
