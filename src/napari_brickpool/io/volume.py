"""`Volume`: an array of channels, z, y and x that is read a region at a time, for packing."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.ma import MaskedArray  # import now, since NumPy's lazy import is not thread-safe
from numpy.typing import NDArray

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region, Shape, triple
from napari_brickpool.io.paths import Place
from napari_brickpool.io.sidecar.meta import MAX_CHANNELS
from napari_brickpool.io.sidecar.reader import Sidecar


class Volume(ABC):
    """The base of all formats that can be packed. Any thread may read from it."""

    chunk: Shape | None = None
    """The shape of the boxes in which it is cheapest to read, if there are any."""
    origin: Shape = (0, 0, 0)
    """The position of its first voxel in the scan that it is a part of."""
    sidecar: Sidecar | None = None
    """The sidecar that is read, for work on what it records. None for all other formats."""
    zarr_array: Place | None = None
    """The Zarr array that is read, whose store may state units. None for all other formats."""
    omits_zero_chunks = False
    """Whether a missing chunk reads as zeros, so that a lost file looks like background."""

    def __init__(self, label: str, path: Place | None, shape: Sequence[int], dtype: Any) -> None:
        """`shape` may have leading axes, of which one may be longer than 1: the channels."""
        self.label, self.path = label, path
        leading = [side for side in shape[:-3] if side != 1]
        if len(shape) < 3 or len(leading) > 1 or 0 in shape or math.prod(leading) > MAX_CHANNELS:
            raise BrickpoolError(
                f"{label} has the shape {tuple(shape)}. Give z, y and x, none of them empty, "
                f"with at most one axis of up to {MAX_CHANNELS} channels in front."
            )
        self.shape = triple(shape[-3:])
        self.channels = math.prod(leading)
        self._leading = tuple(shape[:-3])
        try:
            self.dtype: np.dtype[Any] = np.dtype(dtype)
        except TypeError:
            self.dtype = np.dtype(object)
        if self.dtype.kind not in "buif":
            raise BrickpoolError(f"{label} holds {dtype} values. Give integers or real numbers.")
        self.names: list[str | None] = [None] * self.channels

    @property
    def short_name(self) -> str | None:
        """The end of the path, as a name for a lone channel. None for an array in memory."""
        return self.path.name if self.path else None

    @abstractmethod
    def read(self, region: Region, channels: slice) -> NDArray[Any]:
        """Read `(channels, dz, dy, dx)` values. The caller must not write to the result."""

    def stored(self, channel: int) -> NDArray[np.bool_] | None:
        """Mark the chunks that exist, where all others read as 0. None if that is not known."""
        return None

    def absent_chunks(self, channel: int, chunks: Region) -> NDArray[np.bool_]:
        """Mark the missing chunks in a box of the chunk grid, asking a server where needed."""
        return np.zeros(chunks.shape, bool)

    def packed_part(self, region: Region) -> Region | None:
        """Clip `region` to what was packed. Formats other than sidecars hold all of it."""
        return region

    def lacks(self, channel: int, region: Region) -> NDArray[np.bool_]:
        """Mark the voxels of `region` for which nothing is stored, and whose data may be lost."""
        return np.zeros(region.shape, bool)

    def confirm(self) -> None:  # noqa: B027 (most volumes have nothing to confirm)
        """Raise if a quick check shows that the files have changed. Call it after reading."""

    def confirm_chunks(self, region: Region, channels: slice) -> None:  # noqa: B027
        """Raise if a chunk file of `region` has changed, in a way that `read` would not notice."""

    def recheck(self, region: Region) -> None:
        """Raise if any file of `region` has changed. This is slow, so call it once at the end."""
        self.confirm()

    def version(self, region: Region) -> str | None:
        """Digest the stamps of the files that hold `region`. None if a change would not show."""
        return None

    def fingerprint(self) -> object:
        """Give a value that identifies the content, and is the same in every copy."""
        return None

    def chunk_name(self, channel: int, cell: Shape) -> str:
        return f"{self.label}, chunk {cell}"

    def _front(self, channels: slice) -> tuple[int | slice, ...]:
        """Give indices for the leading axes that drop all but the channel axis."""
        return tuple(0 if side == 1 else channels for side in self._leading)


@dataclass(frozen=True)
class Channel:
    volume: Volume
    index: int
    name: str


class ArrayVolume(Volume):
    """A volume over anything that slices as NumPy does. Each read calls `fetch` for the array."""

    def __init__(self, label: str, path: Place | None, fetch: Callable[[], Any]) -> None:
        array = fetch()
        dtype = getattr(array.dtype, "numpy_dtype", array.dtype)  # tensorstore's own type
        is_torch = str(dtype).startswith("torch.")
        super().__init__(label, path, array.shape, str(dtype)[6:] if is_torch else dtype)
        self._fetch = fetch
        chunks = getattr(array, "chunksize", getattr(array, "chunks", None))  # Dask, Zarr, HDF5
        if isinstance(chunks, tuple) and all(isinstance(side, int) for side in chunks):
            self.chunk = triple(chunks[-3:])

    def read(self, region: Region, channels: slice) -> NDArray[Any]:
        try:
            part = self._fetch()[(*self._front(channels), *region.slices)]
            if hasattr(part, "detach"):
                part = part.detach().cpu()
            values = np.asarray(part.filled(0) if isinstance(part, MaskedArray) else part)
        except BrickpoolError:
            raise
        except Exception as error:  # a lazy array's reader may raise anything
            raise BrickpoolError(
                f"{self.label} cannot be read at {region}: {error}. Check the data behind it."
            ) from error
        return values.reshape(-1, *region.shape)


def channels_of(volume: Volume, first: int = 0) -> list[Channel]:
    """List and name a volume's channels. `first` channels come before them in the sidecar."""
    own = volume.short_name if volume.channels == 1 else None
    # A store's own name often says more than its label, as in scroll_nx.ome.zarr.
    is_telling = own is not None and re.search(r"n[xyz]|grad|sdt", own, re.IGNORECASE)
    return [
        Channel(volume, index, (own if is_telling else name or own) or f"channel_{first + index}")
        for index, name in enumerate(volume.names)
    ]
