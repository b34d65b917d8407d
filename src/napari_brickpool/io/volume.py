"""`Volume`: an array of channels, z, y and x that is read a region at a time."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.ma import MaskedArray  # import now, since NumPy's lazy import is not thread-safe
from numpy.typing import NDArray

from napari_brickpool.core.errors import BrickpoolError, option
from napari_brickpool.core.region import Region, Shape, triple
from napari_brickpool.io.axes import Arrangement, Axis, arrange
from napari_brickpool.io.paths import Place
from napari_brickpool.io.sidecar.meta import MAX_CHANNELS
from napari_brickpool.io.sidecar.reader import Sidecar
from napari_brickpool.model.units import Constants, Triple

RGB = {"red": "#ff0000", "green": "#00ff00", "blue": "#0000ff"}


class Volume(ABC):
    """The base of all formats that can be loaded or packed. Any thread may read from it."""

    chunk: Shape | None = None
    """The shape of the boxes in which it is cheapest to read, if there are any."""
    brick: Shape | None = None
    """The shape of the bricks to cut it into, if it asks for one."""
    inputs: tuple[Place, ...] = ()
    """The files and folders that it is computed from, which no export may replace."""
    origin: Shape = (0, 0, 0)
    """The position of its first voxel in the scan that it is a part of."""
    sidecar: Sidecar | None = None
    """The sidecar that is read, for work on what it records. None for all other formats."""
    zarr_array: Place | None = None
    """The Zarr array that is read, whose store may state units. None for all other formats."""
    omits_zero_chunks = False
    """Whether a missing chunk reads as zeros, so that a lost file looks like background."""
    fill_value: Any = 0
    """What a missing chunk reads as."""
    no_data: float | None = None
    """The number that means no data, if the source states one."""
    value_range: tuple[float, float] | None = None
    """The values for which the bytes 1 and 255 stand, if it was packed through a window."""
    constants: Constants | None = None
    """Its units, if they are known without looking at any file."""
    voxel_um: Triple | None = None
    """The voxel's z, y, x size, if a file that is no Zarr store states it."""

    def __init__(
        self, label: str, path: Place | None, shape: Sequence[int], dtype: Any, axes: Arrangement
    ) -> None:
        """`shape` is in the stored order of axes. Besides the stack, it may have time and channels.

        Of unnamed leading axes, a single one is the channels, and two are time and channels.
        """
        self.label, self.path, self._axes = label, path, axes
        self.axis_names, turned = axes.names, [shape[place] for place in axes.order]
        self._leading = tuple(turned[:-3])
        others = [n for n, side in enumerate(self._leading) if side != 1 and n != axes.time]
        self._time_axis = axes.time
        if axes.time is None and others[:1] not in ([], [axes.channel]):
            is_series = len(others) > 1 or self._leading[others[0]] > MAX_CHANNELS
            self._time_axis = others.pop(0) if is_series else None
        self._channel_axis = next(iter(others), None)
        if len(shape) < 3 or len(others) > 1 or 0 in shape or self.channels > MAX_CHANNELS:
            raise BrickpoolError(
                f"{label} has the shape {tuple(shape)}. Give z, y and x, none of them empty, "
                f"with at most an axis of time and one of up to {MAX_CHANNELS} channels in front."
            )
        self.shape = triple(turned[-3:])
        self.t: int | None = None
        """The time point that `at` chose."""
        try:
            self.dtype: np.dtype[Any] = np.dtype(dtype)
        except TypeError:
            self.dtype = np.dtype(object)
        if self.dtype.kind not in "buif":
            raise BrickpoolError(f"{label} holds {dtype} values. Give integers or real numbers.")
        self.names: list[str | None] = [None] * self.channels
        self.colours: list[str | None] = [None] * self.channels
        """Each channel's colour as "#rrggbb", where the source gives one."""

    @property
    def channels(self) -> int:
        return 1 if self._channel_axis is None else self._leading[self._channel_axis]

    @property
    def times(self) -> int:
        """The number of time points. All other members are about the one at `t`."""
        return 1 if self._time_axis is None else self._leading[self._time_axis]

    def at(self, t: int | None) -> Self:
        """Give one time point. None raises for a series, since any choice would be a guess."""
        if t is None and self.t is None and self.times > 1:
            raise BrickpoolError(
                f"{self.label} is a series of {self.times:,} time points. Choose one, as in "
                f"{option('t', 0)}."
            )
        if t is None:
            return self
        other = copy(self)
        if self._time_axis is None and self._channel_axis not in (None, self._axes.channel):
            vars(other).update(_time_axis=self._channel_axis, _channel_axis=None)
            other.names, other.colours = [None], [None]
        if not 0 <= t < other.times:
            raise BrickpoolError(
                f"{self.label} has no time point {t}. Give 0 to {other.times - 1:,}."
            )
        other.t = t
        other.select()
        return other

    def select(self) -> None:  # noqa: B027 (most volumes prepare nothing)
        """Prepare whatever depends on the time point."""

    @property
    def short_name(self) -> str | None:
        """The end of the path, as a name for a lone channel. None for an array in memory."""
        return self.path.name if self.path else None

    @abstractmethod
    def read(self, region: Region, channels: slice) -> NDArray[Any]:
        """Read `(channels, dz, dy, dx)` values. The caller must not write to the result."""

    def present(self, channel: int) -> NDArray[np.bool_] | None:
        """Mark the chunks that exist. All others read as `fill_value`. None if it is not known."""
        return None

    def stored(self, channel: int) -> NDArray[np.bool_] | None:
        """Give `present`, but only if the other chunks read as 0."""
        return None if self.fill_value else self.present(channel)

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
        own = {self._channel_axis: channels, self._time_axis: self.t or 0}
        return tuple(own.get(place, 0) for place in range(len(self._leading)))  # type: ignore[misc]


@dataclass(frozen=True)
class Channel:
    volume: Volume
    index: int
    name: str


class ArrayVolume(Volume):
    """A volume over anything that slices as NumPy does. Each read calls `fetch` for the array."""

    def __init__(
        self, label: str, path: Place | None, fetch: Callable[[], Any], axes: Sequence[str] = ()
    ) -> None:
        """`axes` names the array's axes, if it does not name them itself as xarray does."""
        array = fetch()
        dtype = getattr(array.dtype, "numpy_dtype", array.dtype)  # tensorstore's own type
        if str(dtype).startswith("torch."):
            dtype = str(dtype).removeprefix("torch.").replace("bfloat16", "float32")
        self._is_lazily_masked = isinstance(getattr(array, "_meta", None), MaskedArray)  # Dask
        if self._is_lazily_masked or (isinstance(array, MaskedArray) and np.ma.is_masked(array)):
            dtype = np.promote_types(dtype, np.float32)  # so that NaN can mark the masked voxels
        names = axes or getattr(array, "dims", ())
        arranged = arrange([Axis(name=str(name)) for name in names], array.shape, label)
        super().__init__(label, path, array.shape, dtype, arranged)
        self._fetch = fetch
        lazy = array.data if hasattr(array, "dims") else array
        chunks = getattr(lazy, "chunksize", getattr(lazy, "chunks", None))  # Dask, Zarr, HDF5
        if isinstance(chunks, tuple) and all(isinstance(side, int) for side in chunks):
            self.chunk = triple(chunks[place] for place in arranged.order[-3:])

    def read(self, region: Region, channels: slice) -> NDArray[Any]:
        order = self._axes.order
        keys = dict(zip(order, (*self._front(channels), *region.slices), strict=True))
        kept = [place for place in order if isinstance(keys[place], slice)]
        try:
            part = self._fetch()[tuple(keys[place] for place in sorted(keys))]
            if hasattr(part, "detach"):
                part = part.detach().cpu()
                part = part.float() if self.dtype == np.float32 else part
            part = part.compute() if self._is_lazily_masked else part
            if isinstance(part, MaskedArray):
                part = np.ma.filled(
                    part.astype(self.dtype), np.nan if self.dtype.kind == "f" else 0
                )
            values = np.asarray(part).transpose(np.argsort(np.argsort(kept)))
        except BrickpoolError:
            raise
        except Exception as error:  # a lazy array's reader may raise anything
            raise BrickpoolError(
                f"{self.label} cannot be read at {region}: {error}. Check the data behind it."
            ) from error
        return values.reshape(-1, *region.shape)


def hex_colour(text: object) -> str | None:
    """Turn "FF0000" or "#ff0000" into the latter, and anything else into None."""
    match = re.fullmatch(r"#?([0-9a-f]{6})", str(text).lower())
    return match and f"#{match[1]}"


def channels_of(volume: Volume, first: int = 0) -> list[Channel]:
    """List and name a volume's channels. `first` channels come before them in the sidecar."""
    own = volume.short_name if volume.channels == 1 else None
    # A store's own name often says more than its label, as in scroll_nx.ome.zarr.
    is_telling = own is not None and re.search(r"n[xyz]|grad|sdt", own, re.IGNORECASE)
    return [
        Channel(volume, index, (own if is_telling else name or own) or f"channel_{first + index}")
        for index, name in enumerate(volume.names)
    ]
