"""Pictures around the scroll's axis. Their columns are angles, from x towards y."""

import math
import threading
from itertools import product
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
from napari_brickpool.sheets.rounding import Rounding
from napari_brickpool.sheets.sampler import Sampler, precise
from napari_brickpool.sheets.sections import Section, along, resample

_LEAST_ANGLES = 8
_TUBE_SIDES = 120


class Umbilicus:
    """With a `rounding`, radii and angles count in the scroll as it was before it was crushed."""

    def __init__(self, points: Any) -> None:
        self.points = in_order(checks.coordinates("an umbilicus", points, "N, 3"), "The umbilicus")
        self.rounding: Rounding | None = None

    def at(self, z: ArrayLike) -> NDArray[np.float64]:
        """Give its `(..., 3)` points at some z. It is straight between points, and then upright."""
        heights, (own, *across) = np.asarray(z, float), self.points.T
        return np.stack((heights, *(np.interp(heights, own, each) for each in across)), -1)

    def shape_at(self, z: ArrayLike) -> NDArray[np.float64]:
        """Give `(..., 3, 3)` symmetric matrices that turn offsets on circles into true ones."""
        shapes = np.tile(np.eye(3), (*np.shape(z), 1, 1))
        if self.rounding is not None:
            shapes[..., 1:, 1:] = self.rounding.at(np.asarray(z, float))
        return shapes

    def tube(self, radius: float, region: Region) -> Grid:
        """Make a surface around it, over the region's z."""
        low, high = region.start[0], max(region.stop[0] - 1, region.start[0] + 1)
        fitted = self.rounding.heights if self.rounding else ()
        heights = np.unique(np.clip([*self.points[:, 0], *fitted, low, high], low, high))
        angles = np.linspace(0, 2 * np.pi, _TUBE_SIDES + 1)
        ring = radius * np.stack((0 * angles, np.sin(angles), np.cos(angles)), -1)
        return (self.at(heights)[:, None] + ring @ self.shape_at(heights)).astype(np.float32)

    def radii(self, z: float, corners: NDArray[Any]) -> NDArray[np.float64]:
        """Give the radii at which some `(N, 2)` y, x lie."""
        offsets = (corners - self.at(z)[1:]) @ np.linalg.inv(self.shape_at(z)[1:, 1:])
        return np.asarray(np.hypot(*offsets.T))

    def farthest(self, z: float, region: Region) -> float:
        """Give the radius that takes in all of the region's plane."""
        ends = np.array(region.ends[1:]) - (0, 1)
        return float(self.radii(z, np.array(list(product(*ends)))).max())


class Disc(Section):
    """Angle against radius, at one z."""

    is_to_scale = False

    def __init__(self, umbilicus: Umbilicus, z: float, radius: float, step: float) -> None:
        self._centre, step = umbilicus.at(checks.number("z", z)), checks.voxels_per_pixel(step)
        radius, self._shape = checks.number("The radius", radius, 0), umbilicus.shape_at(z)
        radii = Axis("radius, voxels", 0, step, math.floor(radius / step + 1e-9) + 1)
        super().__init__(radii, _angles(radius, step), f"{_title(umbilicus)} at z = {float(z):g}")

    def locate(self, rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        outwards = _outwards(along(self.columns, columns)) @ precise(self._shape, rows.device)
        spokes = along(self.rows, rows)[..., None] * outwards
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
        super().__init__(
            heights, _angles(radius, step), f"{_title(umbilicus)} at a radius of {radius:g}"
        )

    def locate(self, rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        heights, outwards = (
            along(self.rows, rows.cpu()).numpy(),
            _outwards(along(self.columns, columns)),
        )
        centres, normals = precise(self._umbilicus.at(heights), rows.device), outwards
        if self._umbilicus.rounding is not None:
            shapes = self._umbilicus.shape_at(heights[:, 0])
            normals = outwards @ precise(np.linalg.inv(shapes), rows.device)
            normals /= normals.norm(dim=-1, keepdim=True)
            outwards = outwards @ precise(shapes, rows.device)
        return centres + self._radius * outwards, normals


def unroll(
    field: Field,
    umbilicus: ArrayLike | Tensor,
    *,
    z: float | None = None,
    radius: float | None = None,
    rounded: bool = False,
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

    `rounded` fits an ellipse to the field's sheets in each cross-section, and unrolls along it,
    so that the sheets of a crushed scroll run straighter. A radius is then that of the circle with
    the ellipse's area.

    >>> field = bp.Field(bp.load(bp.demo_folder(), field="grad_mag"))
    >>> picture = bp.unroll(field, [(0, 224, 288)], z=96)
    """
    sampler, axis = Sampler(field, where), Umbilicus(umbilicus)
    region = field.pool.storage.region
    axis.rounding = Rounding(sampler, axis.at, region) if rounded else None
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


def _title(umbilicus: Umbilicus) -> str:
    return "unrolled" if umbilicus.rounding is None else "rounded and unrolled"


def _angles(radius: float, step: float) -> Axis:
    """Make the axis of angles, whose pixels lie one step apart on the circle."""
    count = max(math.ceil(math.tau * radius / step), _LEAST_ANGLES)
    return Axis("angle, degrees", 0, 360 / count, count)


def _outwards(degrees: Tensor) -> Tensor:
    angle = degrees.deg2rad()
    return torch.stack((torch.zeros_like(angle), angle.sin(), angle.cos()), -1)
