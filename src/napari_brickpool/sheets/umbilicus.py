"""The scroll's axis. No torch."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from napari_brickpool.formats.annotations import in_order
from napari_brickpool.formats.tifxyz import Grid
from napari_brickpool.region import Region
from napari_brickpool.sheets import checks

_TUBE_SIDES = 120


class Umbilicus:
    def __init__(self, points: Any) -> None:
        self.points = in_order(checks.coordinates("an umbilicus", points, "N, 3"), "The umbilicus")

    def at(self, z: ArrayLike) -> NDArray[np.float64]:
        """`(..., 3)`. Straight between its points, and straight on past its ends."""
        points, heights = self.points, np.asarray(z, float)[..., None]
        if len(points) == 1:
            points = points + np.array([(0, 0, 0), (1, 0, 0)])
        after = np.searchsorted(points[:, 0], heights[..., 0]).clip(1, len(points) - 1)
        start, span = points[after - 1], points[after] - points[after - 1]
        centres = start + span / span[..., :1] * (heights - start[..., :1])
        return np.concatenate((heights, centres[..., 1:]), -1)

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
