"""Pictures around the scroll's axis. Their columns are angles, from x towards y."""

import math
import threading
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress, cancellable
from napari_brickpool.core.region import Region
from napari_brickpool.fields.field import Field, Mask
from napari_brickpool.io.annotations import in_order
from napari_brickpool.model.sections import Axis, Grid
from napari_brickpool.sheets import checks
from napari_brickpool.sheets.sampler import Sampler, precise
from napari_brickpool.sheets.sections import Section, along, resample

_LEAST_ANGLES = 8


_TUBE_SIDES = 120


class Umbilicus:
    def __init__(self, points: Any) -> None:
        self.points = in_order(checks.coordinates("an umbilicus", points, "N, 3"), "The umbilicus")

    def at(self, z: ArrayLike) -> NDArray[np.float64]:
        """Give its `(..., 3)` points at some z. It is straight between points, and then upright."""
        heights, (own, *across) = np.asarray(z, float), self.points.T
        return np.stack((heights, *(np.interp(heights, own, each) for each in across)), -1)

    def tube(self, radius: float, region: Region) -> Grid:
        """Make a surface around it, over the region's z."""
        low, high = region.start[0], max(region.stop[0] - 1, region.start[0] + 1)
        heights = np.unique(np.append(self.points[:, 0], (low, high)).clip(low, high))
        angles = np.linspace(0, 2 * np.pi, _TUBE_SIDES + 1)
        ring = radius * np.stack((0 * angles, np.sin(angles), np.cos(angles)), -1)
        return (self.at(heights)[:, None] + ring).astype(np.float32)

    def farthest(self, z: float, region: Region) -> float:
        """Give the radius that takes in all of the region's plane."""
        ends = np.array(region.ends[1:]) - (0, 1)
        return float(np.hypot(*np.abs(ends - self.at(z)[1:, None]).max(1)))


class Disc(Section):
    """Angle against radius, at one z."""

    is_to_scale = False

    def __init__(self, umbilicus: Umbilicus, z: float, radius: float, step: float) -> None:
        self._centre, step = umbilicus.at(checks.number("z", z)), checks.voxels_per_pixel(step)
        radius = checks.number("The radius", radius, 0)
        radii = Axis("radius, voxels", 0, step, math.floor(radius / step + 1e-9) + 1)
        super().__init__(radii, _angles(radius, step), f"unrolled at z = {float(z):g}")

    def locate(self, rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        spokes = along(self.rows, rows)[..., None] * _outwards(along(self.columns, columns))
        return precise(self._centre, rows.device) + spokes, precise((1, 0, 0), rows.device)


class Cylinder(Section):
    """Angle against z, at one radius."""

    is_to_scale = False

    def __init__(
        self, umbilicus: Umbilicus, radius: float, ends: tuple[int, int], step: float
    ) -> None:
        self._umbilicus, step = umbilicus, checks.voxels_per_pixel(step)
        self._radius = radius = checks.number("The radius", radius, 0)
        heights = Axis("z", ends[0], step, math.floor((ends[1] - 1 - ends[0]) / step + 1e-9) + 1)
        super().__init__(heights, _angles(radius, step), f"unrolled at a radius of {radius:g}")

    def locate(self, rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        centres = self._umbilicus.at(along(self.rows, rows.cpu()).numpy())
        outwards = _outwards(along(self.columns, columns))
        return precise(centres, rows.device) + self._radius * outwards, outwards


def unroll(
    field: Field,
    umbilicus: ArrayLike | Tensor,
    *,
    z: float | None = None,
    radius: float | None = None,
    step: float = 1,
    thickness: int = 1,
    statistic: str = "mean",
    where: Mask | None = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> Tensor:
    """Unroll the field around `umbilicus`, `(N, 3)` z, y, x. Columns span 360° from x to y.

    With `z`, row i is at the radius i x `step`, up to `radius` or the loaded region's corners.
    With `radius` alone, the rows run along the loaded z. The rest is as for `sample_plane`.

    >>> field = bp.Field(bp.load(bp.demo_folder(), field="grad_mag"))
    >>> picture = bp.unroll(field, [(0, 224, 288)], z=96)
    """
    sampler, axis = Sampler(field, where), Umbilicus(umbilicus)
    region = field.pool.storage.region
    if z is not None:
        checks.warn_if_outside("z", z := checks.number("z", z), region)
        reach = axis.farthest(z, region) if radius is None else radius
        section: Section = Disc(axis, z, reach, step)
    elif radius is not None:
        section = Cylinder(axis, radius, region.ends[0], step)
    else:
        raise BrickpoolError("Give z for angle against radius, or a radius for angle against z.")
    report = cancellable(progress, cancel, "Unrolling")
    return resample(sampler, section, thickness, statistic, report)


def _angles(radius: float, step: float) -> Axis:
    """Make the axis of angles, whose pixels lie one step apart on the circle."""
    count = max(math.ceil(math.tau * radius / step), _LEAST_ANGLES)
    return Axis("angle, degrees", 0, 360 / count, count)


def _outwards(degrees: Tensor) -> Tensor:
    angle = degrees.deg2rad()
    return torch.stack((torch.zeros_like(angle), angle.sin(), angle.cos()), -1)
