"""Oblique planes."""

import threading

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress, cancellable
from napari_brickpool.fields.field import Field, Mask
from napari_brickpool.model.positions import format_xyz
from napari_brickpool.model.sections import MAX_SIDE, Axis, plane_axes, tilt_and_turn
from napari_brickpool.pool.devices import to_host
from napari_brickpool.sheets import checks
from napari_brickpool.sheets.sampler import Sampler, precise
from napari_brickpool.sheets.sections import Section, along, resample


class Plane(Section):
    def __init__(self, point: ArrayLike, tilt: float, turn: float, size: int, step: float) -> None:
        self.centre, self._axes = checks.coordinates("a point", point, "3"), plane_axes(tilt, turn)
        side, step = checks.count("The size", size, MAX_SIDE), checks.voxels_per_pixel(step)
        rows, columns = (
            Axis(f"{name}, voxels", -(side // 2) * step, step, side) for name in ("down", "across")
        )
        place = f"x, y, z = {format_xyz(self.centre, 2)}"
        super().__init__(rows, columns, f"plane at {place}, tilt {tilt:.4g}, turn {turn:.4g}")

    def locate(self, rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        centre, down, across, normal = precise(np.vstack((self.centre, self._axes)), rows.device)
        starts = centre + along(self.rows, rows)[..., None] * down
        return starts + along(self.columns, columns)[:, None] * across, normal


def sample_plane(
    field: Field,
    point: ArrayLike | Tensor,
    normal: ArrayLike | Tensor,
    *,
    size: int = 512,
    step: float = 1,
    thickness: int = 1,
    statistic: str = "mean",
    where: Mask | None = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> Tensor:
    """Sample a square of `size` pixels, shaped as a preview, with `point` at pixel `size // 2`.

    Args:
        point, normal: z, y, x. The picture's rows lie level, at one z each.
        step: Voxels from one pixel to the next.
        thickness: So many samples, one voxel apart along the normal and centred on the plane.
        statistic: "mean", "max", "sum" or "stdev" of those, each as in `Field.preview`.

    >>> field = bp.Field(bp.load(bp.demo_folder(), field="grad_mag"))
    >>> picture = bp.sample_plane(field, (96, 300, 384), (1, 1, 0), size=128)
    """
    sampler, direction = Sampler(field, where), checks.coordinates("a normal", normal, "3")
    plane = Plane(point, *tilt_and_turn(direction * sampler.sides), size, step)
    checks.warn_if_outside("The point", plane.centre, field.pool.storage.region)
    report = cancellable(progress, cancel, "Sampling")
    return resample(sampler, plane, thickness, statistic, report)


def sheet_normal(normals: Sampler, point: ArrayLike, apart: float = 1) -> NDArray[np.float64]:
    """Give the mean axis of the 27 normals around `point`, as the normal of a plane in voxels."""
    around = np.add(point, apart * (np.argwhere(np.ones((3, 3, 3))) - 1)).reshape(-1, 1, 1, 3)
    axis = to_host(normals.mean_axis(normals(precise(around, normals.device)))[:3].flatten())
    if np.isnan(axis).any():
        raise BrickpoolError(
            f"There is no normal at x, y, z = {format_xyz(np.asarray(point), 2)}. Choose a point "
            "where the normals have data."
        )
    return np.asarray(axis * normals.sides)
