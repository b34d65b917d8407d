"""Read surfaces, points and umbilici from their files into a field's voxels."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress, silent
from napari_brickpool.io.annotations import read_collections, read_umbilicus_file
from napari_brickpool.io.maps import local_file
from napari_brickpool.io.paths import PathLike
from napari_brickpool.io.tifxyz import find_surfaces, read_tifxyz
from napari_brickpool.model.positions import Frame
from napari_brickpool.model.sections import Grid, Points
from napari_brickpool.sheets.checks import as_grid
from napari_brickpool.sheets.frames import Setting, stated_frame
from napari_brickpool.sheets.originals import Original, origins, remembering
from napari_brickpool.sources.alignment import Placement

if TYPE_CHECKING:
    from napari_brickpool.fields.field import Field

MAX_TOTAL_VERTICES = 2**27


@dataclass(frozen=True)
class SurfaceFiles:
    """Surfaces by their names, in their files' own coordinates."""

    folders: dict[str, Path]
    grids: dict[str, Grid]
    problems: dict[str, str]
    """Why each unreadable surface could not be read."""

    @property
    def vertices(self) -> NDArray[np.float32]:
        """All vertices, invalid ones included, shaped `(N, 3)`."""
        return np.concatenate([grid.reshape(-1, 3) for grid in self.grids.values()])


def in_voxels(grids: dict[str, Grid], frame: Frame) -> dict[str, Grid]:
    with np.errstate(over="ignore"):
        return {name: as_grid(frame.to_voxels(grid)) for name, grid in grids.items()}


def open_surfaces(paths: Sequence[PathLike], progress: Progress = silent) -> SurfaceFiles:
    """Read surfaces, and raise only if none can be. Those that share a name go by their paths."""
    named = {folder: name for path in paths for name, folder in find_surfaces(path).items()}
    is_clear = len(set(named.values())) == len(named)
    files = SurfaceFiles({n if is_clear else str(f): f for f, n in named.items()}, {}, {})
    vertices = 0
    for done, (name, folder) in enumerate(files.folders.items()):
        progress(done, len(named), "")
        try:
            files.grids[name] = read_tifxyz(folder)
        except BrickpoolError as error:
            files.problems[name] = str(error)
        else:
            vertices += files.grids[name].size // 3
        if vertices > MAX_TOTAL_VERTICES:
            raise BrickpoolError(
                f"The first {done + 1:,} of {len(named):,} surfaces pass the limit of "
                f"{MAX_TOTAL_VERTICES:,} vertices in all. Open fewer at a time."
            )
    if not files.grids:
        raise BrickpoolError(next(iter(files.problems.values())))
    return files


def read_surfaces(path: PathLike, field: "Field", *, frame: str | float = "fit") -> dict[str, Grid]:
    """Read a tifxyz, or a folder of them, as `(rows, columns, 3)` z, y, x voxels by name.

    Invalid vertices are NaN. It warns if most points miss the data, and names a better frame.

    Args:
        frame: What the file counts in: "fit", "base" or "pool" voxels, "um", or so many units
            to a voxel of `field`.

    >>> field = bp.Field(bp.load(bp.demo_folder(), field="grad_mag"))
    >>> surfaces = bp.read_surfaces(bp.demo_folder() / "traces/patches", field)
    """
    files = open_surfaces([path])
    if files.problems:
        raise BrickpoolError(next(iter(files.problems.values())))
    return in_voxels(files.grids, _checked_frame(path, setting_of(field), frame, files.vertices))


def read_points(
    path: PathLike, field: "Field", *, frame: str | float | None = None
) -> dict[str, NDArray[Any]]:
    """Read VC3D's point collections, or a CSV of points, as arrays with an entry for each point.

    They are `zyx`, `collection`, `winding` (or NaN), `note`, and `origin`, by which
    `write_points` keeps all else that the file holds.

    Args:
        frame: As for `read_surfaces`. By default it is the one that a CSV states, and fit voxels
            if there is none.

    >>> field = bp.Field(bp.load(bp.demo_folder(), field="grad_mag"))
    >>> points = bp.read_points(bp.demo_folder() / "traces/points.json", field)
    """
    found = read_collections(file := local_file(path))
    given = (found.frame or "fit") if frame is None else frame
    taken = _checked_frame(path, setting_of(field), given, found.zyx)
    return {
        "zyx": taken.to_voxels(found.zyx),
        "collection": found.names,
        "winding": found.windings,
        "note": found.notes,
        "origin": origins(Original(file, found.text, taken), found.keys),
    }


def read_umbilicus(path: PathLike, field: "Field", *, frame: str | float | None = None) -> Points:
    """Read an umbilicus from JSON or lines of z, y, x, as `(N, 3)` voxels in the order of z.

    The array remembers its file, so that `write_umbilicus` keeps all else that the file holds.

    Args:
        frame: As for `read_surfaces`. By default it is the one that the file's `metadata`
            states, and fit voxels if there is none.

    >>> field = bp.Field(bp.load(bp.demo_folder(), field="grad_mag"))
    >>> zyx = bp.read_umbilicus(bp.demo_folder() / "traces/umbilicus.json", field)
    """
    file, setting = read_umbilicus_file(local_file(path)), setting_of(field)
    given = (stated_frame(file, setting) or "fit") if frame is None else frame
    taken = _checked_frame(path, setting, given, file.zyx, is_axis=True)
    original = Original(file.path, file.text, taken, file.coordinate_scale)
    return remembering(taken.to_voxels(file.zyx), original)


def setting_of(field: "Field") -> Setting:
    from napari_brickpool.fields.field import check_field

    pool = check_field(field).pool
    return Setting(
        Placement.alone(pool.storage.source).footprint(pool.storage.region), field.constants
    )


def _checked_frame(
    path: PathLike,
    setting: Setting,
    given: Frame | str | float,
    zyx: NDArray[Any],
    *,
    is_axis: bool = False,
) -> Frame:
    if not isinstance(given, Frame):
        try:
            given = setting.frame_for(given, zyx, is_axis=is_axis)
        except BrickpoolError as error:
            raise BrickpoolError(f"{path}: {error}") from None
    if misfit := setting.fit(zyx, given, is_axis=is_axis).text:
        warnings.warn(f"{path}: {misfit}", stacklevel=3)
    return given
