"""`PoolVolume`: a pool as a `Volume`, so that what was computed on a device can be packed."""

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region
from napari_brickpool.io.axes import Arrangement
from napari_brickpool.io.sidecar.meta import grid_shape
from napari_brickpool.io.volume import Volume
from napari_brickpool.model.voxel_format import VoxelFormat
from napari_brickpool.pool.devices import to_host
from napari_brickpool.pool.storage import Storage
from napari_brickpool.sources.brick_source import BrickSource
from napari_brickpool.sources.occupancy import overlapping

_CHUNK = (128, 128, 128)
"""Bricks that are computed on demand cost less in large cubes."""


class PoolVolume(Volume):
    """It can describe a pool that is still to be made, and reads once `storage` is set."""

    chunk = _CHUNK

    def __init__(
        self, label: str, like: BrickSource, names: Sequence[str], voxels: VoxelFormat
    ) -> None:
        axes = Arrangement((0, 1, 2, 3), channel=0, names=like.axis_names)
        super().__init__(label, None, (len(names), *like.shape), voxels.dtype, axes)
        self.names, self.no_data, self.fill_value = list(names), voxels.no_data, voxels.fill
        self._storage: weakref.ref[Storage] | None = None

    @property
    def storage(self) -> Storage:
        """It is held weakly, because the pool may own this volume, and must be freed at once."""
        if (storage := self._storage() if self._storage else None) is None:
            raise BrickpoolError(f"The pool of {self.label} is closed. Compute it again.")
        return storage

    @storage.setter
    def storage(self, storage: Storage) -> None:
        self._storage = weakref.ref(storage)

    def read(self, region: Region, channels: slice) -> NDArray[Any]:
        return to_host(self.storage.read(region.slices)[channels])

    def packed_part(self, region: Region) -> Region | None:
        return region.meet(self.storage.region.clip(self.storage.source.packed_region))

    def present(self, channel: int) -> NDArray[np.bool_] | None:
        if self._storage is None:
            return None
        source, grid = self.storage.source, grid_shape(self.shape, _CHUNK)
        return overlapping(source.table != 0, source.brick_shape, _CHUNK, grid)
