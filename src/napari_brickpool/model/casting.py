"""What a 3-D picture shows, and from where. Positions are z, y, x in a field's own voxels."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.region import Region, other_axes
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.results import Colouring, Limits
from napari_brickpool.model.units import Triple

Mode = Literal["lit", "max", "mean", "radiograph"]
MODES: tuple[Mode, ...] = get_args(Mode)
_GREYS = bytes(part for grey in range(256) for part in (grey, grey, grey, 255))


def as_triple(values: Any) -> Triple:
    z, y, x = map(float, values)
    return z, y, x


@dataclass(frozen=True)
class Camera:
    """It has no perspective, so all of its rays are parallel."""

    centre: Triple
    """What the pixel at half of `size`, rounded down, sees at a depth of 0."""
    down: Triple
    across: Triple
    """These two lead from one pixel to the next."""
    forward: Triple
    """The rays' direction. Depths count its length."""
    size: tuple[int, int]

    @property
    def axes(self) -> NDArray[np.float64]:
        """Down, across and forward as rows."""
        return np.array((self.down, self.across, self.forward))

    @property
    def corner(self) -> NDArray[np.float64]:
        """What the first pixel sees at a depth of 0."""
        return np.asarray(self.centre - np.floor_divide(self.size, 2) @ self.axes[:2])

    def locate(self, points: Any) -> NDArray[np.float64]:
        """Give the row, the column and the depth of `(..., 3)` points."""
        return np.asarray((points - self.corner) @ np.linalg.inv(self.axes))

    def coarser(self, times: int) -> Self:
        """Show at least as much with pixels that are so many times as large."""
        down, across = map(as_triple, self.axes[:2] * times)
        rows, columns = (side // times + 3 * (times > 1) for side in self.size)
        return replace(self, down=down, across=across, size=(rows, columns))

    def of_pixel(self, row: float, column: float) -> Self:
        """Give the camera of a single ray."""
        centre = as_triple(self.corner + (row, column) @ self.axes[:2])
        return replace(self, centre=centre, size=(1, 1))

    def turned(self, degrees: float, sides: Any = 1) -> Self:
        """Go round the centre, about the most upright of z, y and x. `sides` are a voxel's."""
        axes, angle = self.axes * sides, np.radians(degrees)
        level = list(other_axes(int(np.argmax(np.abs(axes[0]).round(9)))))
        sine, cosine = np.sin(angle), np.cos(angle)
        axes[:, level] = axes[:, level] @ ((cosine, sine), (-sine, cosine))
        down, across, forward = map(as_triple, axes / sides)
        return replace(self, down=down, across=across, forward=forward)


@dataclass(frozen=True)
class Cut:
    """A plane that takes away each position p for which (p - point) · normal is above 0."""

    point: Triple
    normal: Triple


@dataclass(frozen=True)
class Shot:
    camera: Camera
    region: Region
    mode: Mode
    cut: Cut | None = None
    threshold: float = 0
    """Where the lit mode finds a surface, in the field's unit. Normals need none."""
    mu: float | None = None
    """The attenuation of a radiograph. None fits it to the picture."""


@dataclass(frozen=True)
class Look:
    """How values and normals become colours."""

    limits: Limits
    table: bytes
    """256 RGBA colours, from the lower limit to the upper one."""
    colouring: Colouring = Colouring.DIRECTION

    @property
    def colours(self) -> NDArray[np.uint8]:
        return np.frombuffer(self.table, np.uint8).reshape(256, 4)

    def for_mode(self, mode: Mode) -> Self:
        """A radiograph is the share of light that passes, and so has its own limits and greys."""
        return replace(self, limits=(0, 1), table=_GREYS) if mode == "radiograph" else self


def usual_threshold(kind: Kind, limits: Limits) -> float:
    """Choose where sheets begin, from the limits within which nearly all values lie."""
    low, high = limits
    return 0 if kind is Kind.SIGNED_DISTANCE else ((0 if low == -high else low) + high) / 2
