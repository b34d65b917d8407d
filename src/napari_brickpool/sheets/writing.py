"""Write points, umbilici and surfaces from a field's voxels, for VC3D and the fitter."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from napari_brickpool.analysis.targets import Target
from napari_brickpool.io.paths import PathLike, user_path
from napari_brickpool.sheets.checks import coordinates
from napari_brickpool.sheets.importing import setting_of
from napari_brickpool.sheets.marks import Written, as_marks, save_points
from napari_brickpool.sheets.originals import traced
from napari_brickpool.sheets.surface_writing import save_surfaces
from napari_brickpool.sheets.umbilicus_writing import marks_by_height, save_umbilicus
from napari_brickpool.sources.inputs import inputs_of

if TYPE_CHECKING:
    from napari_brickpool.fields.field import Field


def write_points(
    path: PathLike,
    points: Mapping[str, Any] | ArrayLike,
    field: "Field",
    *,
    frame: str | float = "fit",
    force: bool = False,
) -> Path:
    """Write point collections for VC3D and the fitter, or a CSV, and return the path.

    It warns where the fitter would drop or misread points.

    Args:
        path: A name that ends in `.json` or `.csv`.
        points: `(N, 3)` z, y, x voxels of `field`, or a dictionary with them as `zyx`. That may
            also hold `collection`, `winding`, `note`, `colour` and the `origin` from
            `read_points`, which keeps all else that the file held.
        frame: What the file is to count in: "fit", "base" or "pool" voxels, "um", or so many
            units to a voxel of `field`.
        force: Whether an existing file is replaced.

    >>> field = bp.Field(bp.load(bp.demo_folder(), field="grad_mag"))
    >>> points = {"zyx": [(96, 224, 300)], "collection": "faults", "note": "two sheets merge"}
    >>> path = bp.write_points("faults.json", points, field)
    """
    setting = setting_of(field)
    columns = dict(points) if isinstance(points, Mapping) else {"zyx": points}
    original, keys = None, None
    if columns.get("origin") is not None:
        original, keys = traced(np.atleast_1d(columns["origin"]))
    target = _target(path, force, field)
    marks = as_marks(columns | {"origin": keys}, key="origin")
    return _reported(target, save_points(target, marks, setting, frame, original))


def write_umbilicus(
    path: PathLike,
    zyx: ArrayLike,
    field: "Field",
    *,
    frame: str | float = "fit",
    force: bool = False,
) -> Path:
    """Write an umbilicus for VC3D and the fitter, and return the path.

    Args:
        path: A name that ends in `.json`.
        zyx: `(N, 3)` voxels of `field`, at two or more z. An array that comes from
            `read_umbilicus` keeps all else that its file held.
        frame: As for `write_points`.
        force: Whether an existing file is replaced.

    >>> field = bp.Field(bp.load(bp.demo_folder(), field="grad_mag"))
    >>> path = bp.write_umbilicus("axis.json", [(10, 224, 290), (180, 226, 295)], field)
    """
    setting, original = setting_of(field), getattr(zyx, "original", None)
    marks = marks_by_height(coordinates("an umbilicus", zyx, "N, 3"), original)
    target = _target(path, force, field)
    return _reported(target, save_umbilicus(target, marks, setting, frame, original))


def write_surface(
    folder: PathLike,
    vertices: Mapping[str, ArrayLike] | ArrayLike,
    field: "Field",
    *,
    frame: str | float = "fit",
    force: bool = False,
) -> Path:
    """Write tifxyz surfaces for VC3D and the fitter, and return the folder.

    Args:
        folder: The folder of the surface. Several surfaces get a folder each inside it.
        vertices: `(rows, columns, 3)` z, y, x voxels of `field` with NaN for holes, or such grids
            by name, as `read_surfaces` gives them.
        frame: As for `write_points`.
        force: Whether an existing surface is replaced. No other folder ever is.

    >>> field = bp.Field(bp.load(bp.demo_folder(), field="grad_mag"))
    >>> surfaces = bp.read_surfaces(bp.demo_folder() / "traces/patches", field)
    >>> folder = bp.write_surface("patches", surfaces, field)
    """
    setting, target = setting_of(field), _target(folder, force, field)
    return _reported(target, save_surfaces(target, vertices, setting, frame))


def _target(path: PathLike, force: bool, field: "Field") -> Target:
    return Target(user_path(path), force, tuple(inputs_of([field.pool.storage.source])))


def _reported(target: Target, written: Written) -> Path:
    for caution in written.cautions:
        warnings.warn(f"{target.path}: {caution}", stacklevel=3)
    return target.path
