"""The scroll's axis. No torch."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from napari_brickpool.core.region import Region
from napari_brickpool.io.annotations import in_order
from napari_brickpool.model.sections import Grid
from napari_brickpool.sheets import checks

_TUBE_SIDES = 120


class Umbilicus:
    def __init__(self, points: Any) -> None:
        self.points = in_order(checks.coordinates("an umbilicus", points, "N, 3"), "The umbilicus")

    def at(self, z: ArrayLike) -> NDArray[np.float64]:
        """`(..., 3)`. It is straight between its points, and holds still past its ends."""
        heights, (own, *across) = np.asarray(z, float), self.points.T
        return np.stack((heights, *(np.interp(heights, own, each) for each in across)), -1)

    def tube(self, radius: float, region: Region) -> Grid:
        """A surface around it, over the region's z."""
        low, high = region.start[0], max(region.stop[0] - 1, region.start[0] + 1)
        heights = np.unique(np.append(self.points[:, 0], (low, high)).clip(low, high))
        angles = np.linspace(0, 2 * np.pi, _TUBE_SIDES + 1)
        ring = radius * np.stack((0 * angles, np.sin(angles), np.cos(angles)), -1)
        return (self.at(heights)[:, None] + ring).astype(np.float32)

    def farthest(self, z: float, region: Region) -> float:
        """The radius that takes in all of the region's plane."""
        ends = np.array(region.ends[1:]) - (0, 1)
        return float(np.hypot(*np.abs(ends - self.at(z)[1:, None]).max(1)))
