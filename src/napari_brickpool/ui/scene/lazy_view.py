"""Layer data that reads from a pool only when napari asks for pixels."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, NoReturn, Protocol, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import (
    Region,
    Shape,
    format_shape,
    one_key_per_axis,
    other_axes,
    triple,
)
from napari_brickpool.core.sizes import MIB, format_size
from napari_brickpool.model.queries.viewing import Purpose
from napari_brickpool.ui.napari_internals import MultiScaleData, is_slicing

MAX_READ_BYTES = 512 * MIB
_CHUNK_SIDE = 256
"""napari widens its reads to whole chunks, so small pans cost none."""
_OVERVIEW_SHAPE = (512, 208, 208)
"""The overview's largest shape. napari shows it in 2-D if it is larger than the canvas or cell."""
_OVERVIEW_LEAST_SIDE = 16
_PROJECTIONS = {
    getattr(np, name): name.replace("std", "stdev")
    for name in ("max", "min", "mean", "sum", "std", "median")
}


class Wanted(NamedTuple):
    """The pixels that are read from a source. The first five are those of a `TileRequest`."""

    region: Region
    steps: Shape
    purpose: Purpose
    level: int
    t: int | None
    is_drawn: bool
    """Pixels that are only drawn may be coarse for a moment, and no finer than the screen."""


class PixelSource(Protocol):
    @property
    def is_rgba(self) -> bool: ...

    def pixels(self, wanted: Wanted) -> NDArray[Any]:
        """Give `(dz, dy, dx)` float32 values, or `(dz, dy, dx, 4)` uint8 colours."""

    def projection(self, statistic: str, axis: int, region: Region, *, again: bool) -> NDArray[Any]:
        """Project the valid voxels. `again` allows the array that an equal call gave."""

    def plane_on_screen(self, axis: int) -> float | None:
        """Say where the viewer's slider stands, in voxels from the start of the loaded region."""


@dataclass(frozen=True, eq=False)
class LazyView:
    """Indexing gives another view. napari indexes in steps, and only its last one is small."""

    source: PixelSource
    picks: tuple[range | int, ...]
    """What is taken on each axis of the whole array, and of RGBA if there is such an axis."""
    overview_of: Region | None = None
    is_on_screen: bool = False
    """Whether this part of an overview is the plane at which the slider stands."""
    level: int = 0
    """How many levels finer than the field's own it is. `picks` count that level's voxels."""
    times: range | int | None = None
    """What is taken on a first axis of time, if the field is one of a series."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(pick) for pick in (self.times, *self.picks) if isinstance(pick, range))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.uint8 if self.source.is_rgba else np.float32)

    @property
    def chunks(self) -> tuple[int, ...]:
        return tuple(max(min(side, _CHUNK_SIDE), 1) for side in self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<lazy view of a brick pool: {format_shape(self.shape)} {self.dtype}>"

    def __getitem__(self, key: Any) -> Self:
        keys = one_key_per_axis(list(key) if isinstance(key, tuple) else [key], self.ndim)
        if len(keys) > self.ndim:
            raise IndexError(f"too many indices for a view of {self.ndim} dimensions")
        picks, is_on_screen = list(self.picks), self.is_on_screen
        times = self.times[keys.pop(0)] if isinstance(self.times, range) else self.times
        for axis, span in enumerate(self.picks):
            if not isinstance(span, range):
                continue
            if isinstance(own := keys.pop(0), slice):
                picks[axis] = span[own]
                continue
            picks[axis] = plane = span[operator.index(own)]
            if (exact := self._sliders_plane(axis, span, plane)) is not None:
                picks[axis], is_on_screen = exact, True
        return replace(self, picks=tuple(picks), is_on_screen=is_on_screen, times=times)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        spans = [range(pick, pick + 1) if isinstance(pick, int) else pick for pick in self.picks]
        if (nbytes := 4 * math.prod(map(len, spans[:3]))) > MAX_READ_BYTES:
            raise BrickpoolError(
                f"This would copy {format_size(nbytes)} out of the pool, and a layer gives at most "
                f"{format_size(MAX_READ_BYTES)} at once. Leave the layer's resolution on auto, "
                "and use the Brick pool dock for previews."
            )
        if not self.size:
            return np.empty(self.shape, dtype or self.dtype)
        if isinstance(self.times, range) and len(self.times) > 1:
            raise BrickpoolError("A layer of a series gives one time point at a time. Choose one.")
        t = self.times[0] if isinstance(self.times, range) else self.times
        ends = np.sort([(span[0], span[-1]) for span in spans[:3]])
        region = Region(triple(ends[:, 0]), triple(ends[:, 1] + 1))
        steps = triple(abs(span.step) for span in spans[:3])
        flips = tuple(slice(None, None, 1 if span.step > 0 else -1) for span in spans[:3])
        if self.overview_of is not None and not self.is_on_screen:
            purpose = Purpose.OVERVIEW
        else:
            purpose = Purpose.PLANE if 1 in map(len, spans[:3]) else Purpose.VALUES
        wanted = Wanted(region, steps, purpose, self.level, t, is_slicing())
        pixels = self.source.pixels(wanted)[flips]
        if self.source.is_rgba and spans[3] != range(4):
            pixels = pixels[..., list(spans[3])]
        return np.asarray(pixels.reshape(self.shape), dtype)

    def __array_function__(
        self, function: Any, types: Any, arguments: tuple[Any, ...], options: dict[str, Any]
    ) -> Any:
        """The projections of napari's context menu run on the device, and skip no data."""
        axis, spans = options.get("axis", -1), [s for s in self.picks[:3] if isinstance(s, range)]
        is_plain = len(arguments) == 1 and options.keys() <= {"axis", "keepdims"}
        is_box = len(spans) == 3 and self.size and all(span.step > 0 for span in spans)
        is_box = is_box and self.picks[3:] in ((), (range(4),))
        is_box = is_box and self.times is None
        if self.level and function in _PROJECTIONS:
            raise BrickpoolError(
                "A multiscale CT is too large to project at its finest level. Load one level "
                "of it, and preview that."
            )
        is_projection = function in _PROJECTIONS and is_plain and is_box and axis in range(3)
        if not is_projection or (self.overview_of is None and spans[axis].step > 1):
            return function._implementation(*arguments, **options)  # noqa: SLF001 (NumPy's own)
        # The overview's is over every plane too, so that both levels show the same.
        box = Region(triple(s.start for s in spans), triple(s[-1] + 1 for s in spans))
        region, again = self.overview_of or box, self.overview_of is not None
        values = self.source.projection(_PROJECTIONS[function], axis, region, again=again)
        parts = box.inside(region)
        kept = (slice(parts[n].start, parts[n].stop, spans[n].step) for n in other_axes(axis))
        return np.expand_dims(values[*kept], axis) if options.get("keepdims") else values[*kept]

    def _sliders_plane(self, axis: int, span: range, plane: int) -> int | None:
        if self.overview_of is None or axis == 3:
            return None
        # In a small window napari draws the overview, whose nearest plane is not the slider's.
        # When it asks for that one, give it the slider's own.
        if (exact := self.source.plane_on_screen(axis)) is None:
            return None
        start, side = self.overview_of.start[axis], self.overview_of.shape[axis]
        samples = len(range(0, side, abs(span.step)))
        nearest = round(min(max(exact / (side / samples), 0), samples - 1))
        is_asked_for = plane == start + nearest * abs(span.step) and 0 <= round(exact) < side
        return start + round(exact) if is_asked_for else None


class Levels(MultiScaleData):
    """A layer's levels, which refuse to be saved. napari's own would hand a writer the overview."""

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NoReturn:
        raise BrickpoolError(
            "This layer reads from a brick pool, and cannot be saved as an image. Save it as a "
            "Brick pool Sidecar, or several layers as a Brick pool Folder. The Inspect dock "
            "exports a slice."
        )

    @property
    def nbytes(self) -> NoReturn:
        """Refuse already here: tifffile asks for this, then empties the file, and then reads."""
        self.__array__()


def levels(
    source: PixelSource, region: Region, finer: Sequence[Region] = (), times: int = 1
) -> Levels:
    """Make the level of the whole region, and a strided overview for thumbnails and 3-D.

    Ahead of them come any `finer` levels of a scan, which are given coarsest first.
    """
    step = math.ceil(max(np.divide(region.shape, _OVERVIEW_SHAPE)))
    steps = (min(step, max(side // _OVERVIEW_LEAST_SIDE, 1)) for side in region.shape)
    colours = (range(4),) if source.is_rgba else ()
    view = partial(LazyView, source, times=range(times) if times > 1 else None)
    whole = [
        view((*map(range, each.start, each.stop), *colours), level=level)
        for level, each in enumerate((region, *finer))
    ]
    strided = view((*map(range, region.start, region.stop, steps), *colours), region)
    return Levels([*reversed(whole), strided])


def finest_data(layer: Any) -> Any:
    return layer.data[0] if getattr(layer, "multiscale", False) else layer.data


def source_of(layer: Any) -> Any:
    """Give what a lazy layer, or a duplicate of it, reads from, or None for any other layer."""
    return data.source if isinstance(data := finest_data(layer), LazyView) else None


def field_of(layer: Any) -> Any:
    return getattr(source_of(layer), "loaded", None)
