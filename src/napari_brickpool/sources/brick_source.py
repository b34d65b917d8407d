"""`BrickSource`: the interface through which a pool reads its bricks."""

from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.region import Region, Shape
from napari_brickpool.io.paths import Place
from napari_brickpool.io.sidecar.meta import SidecarMeta
from napari_brickpool.io.sidecar.reader import ReadRows, Sidecar
from napari_brickpool.io.volume import Channel
from napari_brickpool.model.voxel_format import LoadOptions, VoxelFormat


class BrickSource(Protocol):
    """A sparse array whose stored bricks are numbered rows: `Sidecar` and `VolumeSource`."""

    @property
    def path(self) -> Place:
        """The sidecar, store or file. For an array in memory it is only a name."""

    @property
    def shape(self) -> Shape: ...

    @property
    def brick_shape(self) -> Shape: ...

    @property
    def brick_voxels(self) -> int: ...

    @property
    def channels(self) -> int: ...

    @property
    def voxel_format(self) -> VoxelFormat:
        """The type in which it is held, with its own rule for no data."""

    @property
    def own_dtype(self) -> np.dtype[Any]:
        """The type in which it is stored."""

    @property
    def value_range(self) -> tuple[float, float] | None:
        """The values for which the bytes 1 and 255 stand, if it was packed through a window."""

    @property
    def axis_names(self) -> str: ...

    @property
    def times(self) -> int:
        """The number of time points in its series, of which this source is one."""

    @property
    def colours(self) -> tuple[str | None, ...]:
        """Each channel's colour as "#rrggbb", where one is known."""

    @property
    def row_bytes(self) -> int:
        """The size of one brick of one channel."""

    @property
    def brick_bytes(self) -> int:
        """The size of one brick, summed over all channels."""

    @property
    def table(self) -> NDArray[np.int32]:
        """The row of each brick, 0 where absent."""

    @property
    def is_listed(self) -> bool:
        """Whether absent bricks are known. If not, all have rows, also the missing ones."""

    @property
    def channel_names(self) -> tuple[str, ...]: ...

    @property
    def packed_region(self) -> Region:
        """The region that was packed. The rest reads as no data, whatever the original holds."""

    @property
    def modified(self) -> int: ...

    @property
    def checksums(self) -> NDArray[np.uint32] | None:
        """The CRC-32C of each channel's rows, if there are any."""

    @property
    def fingerprint(self) -> str:
        """A digest that identifies the content, and is the same in every local copy."""

    @property
    def meta(self) -> SidecarMeta | None:
        """What a sidecar's `meta.json` says. None for all other sources."""

    @property
    def sidecar(self) -> Sidecar | None:
        """The source itself if it is a sidecar, for work that only a sidecar supports."""

    @property
    def zarr_array(self) -> Place | None:
        """The Zarr array of the first channel, whose store may state units. None if not Zarr."""

    @property
    def members(self) -> tuple[Channel, ...]:
        """The channels of volumes that bricks are cut from. Empty for a sidecar."""

    @property
    def may_store_zeros(self) -> bool:
        """Whether a stored brick of zeros is ordinary. No packer writes one to a sidecar."""

    def read_with(self, options: LoadOptions) -> "BrickSource":
        """Choose a time point, and whether to round. A series raises if none is chosen."""

    def forget(self, rows: NDArray[np.int32]) -> None:
        """Drop damaged rows from the disk cache, so that they are fetched again."""

    def reopened(self) -> "BrickSource": ...

    def confirm(self) -> None:
        """Raise if a quick check shows that the source has changed since it was opened."""

    def recheck(self, region: Region) -> None:
        """Raise if any file of `region` has changed. This is slow, so call it once at the end."""

    def opened(self) -> AbstractContextManager[ReadRows]:
        """Yield a function that reads rows. Trust its bytes only once the context exits cleanly."""
