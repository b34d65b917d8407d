"""Results on the host: pictures and their colours, tables, maps, and the record of each."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Limits = tuple[float, float]

CONTRAST_TAIL = 0.005
"""The share of values that contrast limits leave out at each end."""


@dataclass(frozen=True)
class Contrast:
    limits: Limits
    """Where nearly all values lie."""
    extremes: Limits

    def __or__(self, other: "Contrast") -> "Contrast":
        """Give the contrast that spans both."""
        pairs = (self.limits, other.limits), (self.extremes, other.extremes)
        return Contrast(*((min(a[0], b[0]), max(a[1], b[1])) for a, b in pairs))

    def stretched(self, factor: float) -> "Contrast":
        ends = ((low * factor, high * factor) for low, high in (self.limits, self.extremes))
        return Contrast(*ends)


@dataclass(frozen=True)
class Picture:
    title: str
    """What it shows, such as "stdev (degrees)" or "max of stored nx"."""
    pixels: NDArray[Any]
    """float32 `(H, W)` with NaN for no data, or uint8 `(H, W, 4)`."""
    colormap: str | None
    """A colormap's name, or a colour such as "#ff0000" to rise to. None if the pixels are RGBA."""
    contrast: Contrast
    record: dict[str, Any] = field(default_factory=dict)
    """How it was made."""
    colours: NDArray[Any] | None = None
    """A uint8 `(256, 4)` table that is used in place of the colormap."""


RGBA_CONTRAST = Contrast((0, 255), (0, 255))


class Colouring(Enum):
    DIRECTION = "direction"
    COMPONENTS = "|nx|, |ny|, |nz|"
    RAW = "raw channels"

    @property
    def key(self) -> str:
        """How to read the colours."""
        return {
            Colouring.DIRECTION: "Hue: the normal's direction in the y, x plane. Grey: along z.",
            Colouring.COMPONENTS: "Red: |nx|. Green: |ny|. Blue: |nz|.",
            Colouring.RAW: "Stored nx, ny and any nz as red, green and blue. The sign shows.",
        }[self]


NO_DATA = np.array([(96, 104, 124, 255), (120, 128, 148, 255)], np.uint8)
"""The two colours of a chessboard. Transparency would pass for a colormap's white or black."""


def colours_of(picture: Picture) -> NDArray[np.uint8]:
    from cmap import Colormap

    if picture.colours is not None:
        return picture.colours
    name = str(picture.colormap)
    return np.asarray(
        np.round(Colormap(["black", name] if name[0] == "#" else name).lut(256) * 255), np.uint8
    )


RECORD = "brickpool"
"""The name under which an export says what it shows."""

Record = dict[str, Any]
"""Plain JSON. Exports store it, so its keys keep their meaning."""

Table = dict[str, NDArray[Any]]
"""Columns of one length, by their names."""
Summary = dict[str, Any]


@dataclass(frozen=True, eq=False)
class NamedMap:
    """The values of an offset as they were when it was chosen, and where they came from."""

    values: NDArray[Any]
    origin: Record
    """It has the key "file", or "layer" and, for a preview's layer, its record as "made_by"."""
    record: Record | None = None
    """What it shows, if it is an export or a preview."""

    @property
    def name(self) -> str:
        return str(self.origin.get("file") or self.origin["layer"])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.values, dtype)
