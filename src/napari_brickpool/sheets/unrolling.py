"""Pictures around the scroll's axis. Their columns are angles, from x towards y."""

import math
import threading

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress, cancellable
from napari_brickpool.fields.field import Field, Mask
from napari_brickpool.sheets import checks
from napari_brickpool.sheets.sampler import Sampler, precise
from napari_brickpool.sheets.sections import Axis, Section, resample
from napari_brickpool.sheets.umbilicus import Umbilicus

_LEAST_ANGLES = 8


class Disc(Section):
    """Angle against radius, at one z."""

    is_to_scale = False

    def __init__(self, umbilicus: Umbilicus, z: float, radius: float, step: float) -> None:
        self._centre, step = umbilicus.at(checks.number("z", z)), checks.voxels_per_pixel(step)
        radius = checks.number("The radius", radius, 0)
        radii = Axis("radius, voxels", 0, step, math.floor(radius / step + 1e-9) + 1)
        super().__init__(radii, _angles(radius, step), f"unrolled at z = {float(z):g}")

    def locate(self, rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        spokes = self.rows.at(rows)[..., None] * _outwards(self.columns.at(columns))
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
        centres = self._umbilicus.at(self.rows.at(rows.cpu()).numpy())
        outwards = _outwards(self.columns.at(columns))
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
    """The field around `umbilicus`, `(N, 3)` z, y, x. The columns span 360° from x towards y.

    With `z`, row i is at the radius i x `step`, up to `radius` or the loaded region's corners.
    With `radius` alone, the rows run along the loaded z. The rest is as for `sample_plane`.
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
    """One step apart on the circle."""
    count = max(math.ceil(math.tau * radius / step), _LEAST_ANGLES)
    return Axis("angle, degrees", 0, 360 / count, count)


def _outwards(degrees: Tensor) -> Tensor:
    angle = degrees.deg2rad()
    return torch.stack((torch.zeros_like(angle), angle.sin(), angle.cos()), -1)
