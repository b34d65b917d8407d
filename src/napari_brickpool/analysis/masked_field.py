"""`MaskedField`: a field and its mask, for work that skips what neither stores."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from napari_brickpool.analysis.reading import apply_mask
from napari_brickpool.core.region import Region
from napari_brickpool.fields.field import Field, mask_storage
from napari_brickpool.kernels.tensors import has_data
from napari_brickpool.model.comparison import only_in
from napari_brickpool.pool.brick_pool import BrickPool
from napari_brickpool.pool.storage import Storage
from napari_brickpool.sources.brick_source import BrickSource


@dataclass(frozen=True)
class MaskedField:
    field: Field
    where: BrickPool | None = None

    @property
    def pools(self) -> list[BrickPool]:
        return [self.field.pool, *([] if self.where is None else [self.where])]

    @property
    def sources(self) -> list[BrickSource]:
        """Outside the stored bricks of these, all its voxels are alike."""
        voxels = self.field.codec.format
        can_hide_fill = voxels.fill_is_data or only_in(np.array([voxels.fill])).any()
        return [pool.storage.source for pool in self.pools[: 2 if can_hide_fill else 1]]

    def check(self, region: Region) -> None:
        """Raise if a pool is closed, or if the mask does not suit `region`."""
        _ = self.field.pool.storage.bricks
        if (mask := mask_storage(self.where)) is not None:
            self.field.pool.storage.check_mask(mask, region)

    def stored(self, region: Region | None) -> Tensor:
        """Read voxels for the field's codec. None gives one voxel outside the stored bricks."""
        stored = _read(self.field.pool.storage, region)
        if (mask := mask_storage(self.where)) is None:
            return stored
        return apply_mask(self.field, stored, has_data(_read(mask, region), mask.format.as_mask))

    def values(self, region: Region | None) -> Tensor:
        """Decode those voxels as `(C, dz, dy, dx)`."""
        values = self.field.codec.decode(self.stored(region))
        return values.reshape(-1, *values.shape[-3:])


def _read(storage: Storage, region: Region | None) -> Tensor:
    if region is not None:
        return storage.read(region.slices)
    fill = np.full((storage.source.channels, 1, 1, 1), storage.format.fill, storage.format.dtype)
    return torch.from_numpy(fill).to(storage.device)
