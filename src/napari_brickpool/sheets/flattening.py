"""One surface as a flat picture."""

import math
import threading
from itertools import product

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress, cancellable
from napari_brickpool.fields.field import Field, Mask
from napari_brickpool.model.sections import Axis, Grid
from napari_brickpool.sheets import checks
from napari_brickpool.sheets.checks import NO_QUAD, as_grid, spacing, valid_quads
from napari_brickpool.sheets.mesh import Mesh
from napari_brickpool.sheets.sampler import Sampler, precise
from napari_brickpool.sheets.sections import Section, angles, resample


class Flattened(Section):
    """A surface laid flat. Its first and last pixels lie on its first and last vertices."""

    def __init__(
        self, grid: Grid, offset: float, step: float, device: torch.device, name: str = "surface"
    ) -> None:
        self._offset, step = checks.number("The offset", offset), checks.voxels_per_pixel(step)
        if not (quads := valid_quads(grid)).any():
            raise BrickpoolError(f"Cannot flatten the {name}. {NO_QUAD}")
        axes = []
        for label, count, apart in zip(
            ("down", "across"), quads.shape, spacing(grid, quads), strict=True
        ):
            steps = max(round(count * apart / step), 1)
            axes.append(Axis(f"{label}, voxels", 0, count * apart / steps or step, steps + 1))
        super().__init__(axes[0], axes[1], f"{name}, offset {self._offset:g}")
        self._mesh = Mesh([grid], [quads], device)
        numbers = np.where(quads, quads.cumsum(dtype=np.int32).reshape(quads.shape) - 1, -1)
        self._numbers = torch.from_numpy(numbers).to(device)

    def locate(self, rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        height, width = self._numbers.shape
        downs = _neighbours(rows, self.rows.pixels - 1, height)
        acrosses = _neighbours(columns, self.columns.pixels - 1, width)
        quad, down, across = rows.new_tensor(-1), downs[0][1], acrosses[0][1]
        for (row, own_down), (column, own_across) in product(downs, acrosses):
            is_open = quad < 0
            quad = self._numbers[row, column].where(is_open, quad)
            down, across = own_down.where(is_open, down), own_across.where(is_open, across)
        points, normals = self._mesh.at(quad.clamp(min=0), down, across)
        if self._offset:
            points += self._offset * normals
        return points.masked_fill_(quad[..., None] < 0, math.nan), normals


def sample_surface(
    field: Field,
    vertices: ArrayLike | Tensor,
    *,
    offset: float = 0,
    step: float = 1,
    thickness: int = 1,
    statistic: str = "mean",
    where: Mask | None = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> Tensor:
    """Sample the field on a flattened surface. Pixels outside its valid quads are NaN.

    Args:
        vertices: `(rows, columns, 3)` z, y, x, with NaN for an invalid one.
        offset: Voxels along the surface's normal.
        statistic: As for `sample_plane`, like the rest. Or, of normals, "angle": the degrees
            between the surface's normals and the stored ones.

    >>> field = bp.Field(bp.load(bp.demo_folder(), field="grad_mag"))
    >>> surfaces = bp.read_surfaces(bp.demo_folder() / "traces/patches", field)
    >>> picture = bp.sample_surface(field, surfaces["cuts-across"])
    """
    sampler, report = Sampler(field, where), cancellable(progress, cancel, "Flattening")
    section = Flattened(as_grid(vertices), offset, step, sampler.device)
    if statistic != "angle":
        return resample(sampler, section, thickness, statistic, report)
    if thickness != 1:
        raise BrickpoolError("The angle is taken on the surface itself. Leave the thickness out.")
    return angles(sampler, section, report)


def _neighbours(pixels: Tensor, steps: int, quads: int) -> list[tuple[Tensor, Tensor]]:
    """Give the quads to both sides of each pixel, which differ if it lies on a line of the grid."""
    place = pixels * quads
    sides = (
        (place - nudge).div(steps, rounding_mode="floor").clamp(0, quads - 1) for nudge in (0, 1)
    )
    return [(quad, precise(place - quad * steps, pixels.device) / steps) for quad in sides]
