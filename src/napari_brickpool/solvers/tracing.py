"""`trace_sheet`: a patch of one sheet, from one click."""

import math
import threading
from collections.abc import Sized
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import binary_opening
from torch import Tensor

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress, cancellable
from napari_brickpool.core.region import format_shape
from napari_brickpool.fields.field import Field, Mask, check_field
from napari_brickpool.model.patch_report import Traced
from napari_brickpool.model.positions import format_xyz
from napari_brickpool.model.sections import Grid, Points, plane_axes, tilt_and_turn
from napari_brickpool.model.solving import MAX_CORRECTIONS, MAX_PATCH_SIDE
from napari_brickpool.sheets import checks
from napari_brickpool.sheets.plane import sheet_normal
from napari_brickpool.sheets.sampler import Sampler
from napari_brickpool.solvers.ambiguity import sure_reach
from napari_brickpool.solvers.normals import EstimatedNormals
from napari_brickpool.solvers.patch import Patch
from napari_brickpool.solvers.snapping import Ridge
from napari_brickpool.sources.alignment import whole_ratio

_LONGEST_STEP = 4
"""Longer steps would cut the corners of a sheet, so a coarser patch is taken from a finer one."""


class _Seed(NamedTuple):
    """The arguments of `Patch.seed`."""

    click: Points
    place: Points
    axes: Points
    reach: float = math.inf


def trace_sheet(
    normals: Field,
    point: ArrayLike | Tensor,
    *,
    size: float = 128,
    step: float = 4,
    scan: Field | Literal["auto"] | None = "auto",
    corrections: ArrayLike | Tensor = (),
    where: Mask | None = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> Grid:
    """Grow a patch along the sheet through `point`, which is z, y, x.

    The patch stops where the normals are missing or cannot be fitted, and where the scan is dark.
    If `point` lies between two sheets that touch, the patch stops where they part.

    Args:
        size: About how many voxels it spans along the sheet, each way.
        step: The voxels from one vertex to the next. Both count the voxel's shortest side.
        scan: A scan with bright sheets, or a signed distance. The patch then snaps to the middle
            of the sheet. It may be finer than the normals. "auto" takes the scan that the normals
            were estimated from, while that is open. None follows the normals alone.
        corrections: `(N, 3)` further points on the same sheet. The patch grows from these too.
            Where two parts disagree, a gap stays between them.
        where, progress, cancel: As for `Field.preview`.

    Returns:
        `(rows, columns, 3)` z, y, x in NumPy, with NaN where it is unsure. `point` is the middle
        vertex. `sample_surface` flattens the patch, and `write_surface` saves it.

    Example:
        >>> import napari_brickpool as bp
        >>> normals = bp.Field(bp.load(bp.demo_folder(), field="normals"))
        >>> bp.trace_sheet(normals, (96, 300, 384), size=64).shape
        (17, 17, 3)
    """
    sampler, clicks = Sampler(normals, where), [checks.coordinates("a point", point, "3")]
    if not isinstance(corrections, Sized) or len(corrections):
        clicks += list(checks.coordinates("corrections", corrections, "N, 3"))
    report = cancellable(progress, cancel, "Tracing")
    return trace(sampler, _scan_for(normals, scan), np.array(clicks), size, step, report).grid


def trace(
    normals: Sampler,
    scan: Sampler | None,
    clicks: Points,
    size: float,
    step: float,
    progress: Progress,
) -> Traced:
    """Trace from the first click. The others are corrections."""
    normals.check_normals("Tracing a sheet")
    step = checks.number("The step", step, 0.5, 1024)
    if (size := checks.number("The size", size, 0)) < 2 * step:
        raise BrickpoolError(
            f"The size is {size:g}, and must be at least twice the {step:g} voxels from one vertex "
            "to the next."
        )
    reach = round(size / step / 2)
    fine = math.ceil(step / _LONGEST_STEP)
    if (side := 2 * reach * fine + 1) > MAX_PATCH_SIDE:
        most = (MAX_PATCH_SIDE - 1) // (2 * fine) * 2 * step
        raise BrickpoolError(f"The size is {size:g}. At this step, give at most {most:g}.")
    if len(clicks) > MAX_CORRECTIONS + 1:
        raise BrickpoolError(f"A patch takes at most {MAX_CORRECTIONS} corrections. Give fewer.")
    loaded = normals.field.pool.storage.region
    if len(outside := clicks[~loaded.holds((clicks * normals.ratio).round())]):
        raise _no_normal(outside[0], ", which lies outside what is loaded")

    ridge = Ridge(scan, normals.sides_in_shortest) if scan else None
    seeds: list[_Seed] = []

    def grown() -> Patch:
        patch = Patch(normals, ridge, side, step / fine)
        for seed in seeds:
            if not patch.seed(*seed):
                raise _no_normal(seed.click)
        patch.grow(progress)
        return patch

    def with_click(seed: _Seed) -> Patch:
        # A click between two sheets gives way to the next, which says which sheet was meant.
        seeds[:] = *(each for each in seeds if math.isinf(each.reach)), seed
        if math.isinf(reach := sure_reach(patch := grown(), seed.click, seed.axes, progress)):
            return patch
        seeds[-1] = seed._replace(reach=reach)
        return grown()

    normal = sheet_normal(normals, clicks[0], _LONGEST_STEP if scan else 1) / normals.sides
    patch = with_click(_Seed(clicks[0], np.full(2, side // 2), plane_axes(*tilt_and_turn(normal))))
    for click in clicks[1:]:  # each is placed by the patch that the user saw when making it
        place, axes = patch.locate(click)
        if not (np.abs(place.round() - side // 2) <= side // 2).all():
            raise BrickpoolError(
                f"The correction at x, y, z = {format_xyz(click, 2)} lies beyond the edge of the "
                "patch. Raise the size, or start a new patch there."
            )
        patch = with_click(_Seed(click, place, axes))
    points = patch.grid
    # tifxyz takes a vertex that is not above z = 0 for a hole.
    is_kept = binary_opening(points[..., 0] > 0, np.ones((2, 2), bool))
    grid = np.where(is_kept[..., None], points, np.nan)[::fine, ::fine].astype(np.float32)
    sheets_touch = math.isfinite(seeds[-1].reach)
    if not checks.valid_quads(grid).any():
        cause = "two sheets touch there" if sheets_touch else "the normals around it do not agree"
        raise BrickpoolError(
            f"No sheet can be followed from x, y, z = {format_xyz(clicks[0], 2)}: {cause}. "
            "Choose a point on a clear sheet, or take a smaller step."
        )
    return Traced(grid, sheets_touch)


def _no_normal(point: Points, remark: str = "") -> BrickpoolError:
    return BrickpoolError(
        f"There is no normal at x, y, z = {format_xyz(point, 2)}{remark}. Choose a point where the "
        "normals have data."
    )


def _scan_for(normals: Field, scan: Field | Literal["auto"] | None) -> Sampler | None:
    if isinstance(scan, str) and scan == "auto":
        own = normals.scan if isinstance(normals, EstimatedNormals) else None
        is_open = own and not any(pool.closed for pool in own.pools)
        return Sampler(own.field, own.where) if own and is_open else None
    if scan is None:
        return None
    shapes = check_field(scan).pool.shape, normals.pool.shape
    if (ratio := whole_ratio(*shapes)) is None:
        raise BrickpoolError(
            f"The scan is {format_shape(shapes[0])} voxels, and the normals are "
            f"{format_shape(shapes[1])}. Give a scan of that shape, or of a whole multiple of it."
        )
    return Sampler(scan, None, ratio)
