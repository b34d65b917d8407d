"""What a section may be asked for, and an oblique plane's tilt and turn in degrees."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.errors import BrickpoolError

Grid = NDArray[np.float32]
"""`(rows, columns, 3)` z, y, x; NaN for an invalid vertex."""
Points = NDArray[np.float64]
"""`(N, 3)` z, y, x."""


MARK_RADIUS = 1 / 150
"""The circle that marks an umbilicus, as a share of the region's width."""


class Axis(NamedTuple):
    label: str
    first: float
    step: float
    pixels: int


def plane_axes(tilt: float, turn: float) -> NDArray[np.float64]:
    """Down, across and the normal, each z, y, x. With no tilt or turn they are y, x and z.

    The turn takes "across" from x towards y, and the tilt then lifts "down" towards z.
    """
    (lift, level), (sine, cosine) = ((np.sin(a), np.cos(a)) for a in np.radians((tilt, turn)))
    down, across = (lift, level * cosine, -level * sine), (0, sine, cosine)
    # Rounded, so that a right angle keeps to its plane of voxels.
    return np.array([down, across, np.cross(down, across)]).round(15)


STATISTICS = ("mean", "max", "sum", "stdev")
MAX_THICKNESS = 1024
MAX_SIDE, MAX_PIXELS = 2**17, 2**28


def tilt_and_turn(normal: NDArray[np.float64]) -> tuple[float, float]:
    """From 0 to 180, and from -90 to 90. n and -n give the same."""
    if not normal.any():
        raise BrickpoolError("The normal is 0, 0, 0. Give a direction as z, y, x.")
    z, y, x = normal if (-normal[1], normal[2], normal[0]) > (0, 0, 0) else -normal
    return float(np.degrees(np.arctan2(np.hypot(y, x), z))), float(
        np.degrees(np.arctan2(x, abs(y)))
    )
