"""Write grids of vertices as tifxyz surfaces."""

import re
from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any

import numpy as np

from napari_brickpool.analysis.targets import Target
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.io.mark_files import check_surface_folder, write_tifxyz
from napari_brickpool.model.positions import Frame
from napari_brickpool.model.sections import Grid
from napari_brickpool.sheets.checks import NO_QUAD, as_grid, coordinates, spacing, valid_quads
from napari_brickpool.sheets.frames import Setting
from napari_brickpool.sheets.marks import Written, counted, frame_to_write, unit

_UNSAFE = re.compile(r"[^\w .+()=,-]|^[. ]|[. ]$|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$))", re.I)
"""Matches what would leave the folder, hide a surface, or be refused by Windows."""
_LONGEST_NAME = 200


def save_surfaces(target: Target, vertices: Any, setting: Setting, given: str | float) -> Written:
    """Write one grid into the target, or several by name into a folder each. All are checked."""
    frame = frame_to_write(setting, given)
    named = dict(vertices) if isinstance(vertices, Mapping) else {target.path.name: vertices}
    if not named:
        raise BrickpoolError("There is no surface to write. Give at least one.")
    surfaces = [_in_frame(grid, frame, f"the surface {n!r:.60}") for n, grid in named.items()]
    folders = [target.path / name for name in _safe(named)] if len(named) > 1 else [target.path]
    for folder in folders:
        check_surface_folder(folder, target.force, target.inputs)
    for folder, (grid, steps) in zip(folders, surfaces, strict=True):
        write_tifxyz(folder, grid, steps, target.force, target.inputs)
    total = sum(np.count_nonzero(~np.isnan(grid[..., 0])) for grid, _ in surfaces)
    what = f"{counted(len(named), 'surface')} with {total:,} vertices"
    return Written(f"Wrote {what} to {target.path.name}, in {unit(frame)}.", [])


def _in_frame(vertices: Any, frame: Frame, name: str) -> tuple[Grid, tuple[float, float]]:
    """Give a grid as it is written, and its steps. Raise if a vertex would turn into a hole."""
    voxels = coordinates(name, vertices, "rows, columns, 3", may_lack=True)
    grid = as_grid(frame.from_voxels(voxels), name)
    if lost := np.count_nonzero(~(grid[..., 0] > 0) & ~np.isnan(voxels).any(-1)):
        raise BrickpoolError(
            f"Cannot write {name}: {lost:,} of its vertices are infinite, or have a z of 0 or "
            "less, and tifxyz would take them for holes. Move them, or set them to NaN."
        )
    if not (quads := valid_quads(grid)).any():
        raise BrickpoolError(f"Cannot write {name}. {NO_QUAD}")
    if not all(steps := spacing(grid, quads)):
        raise BrickpoolError(f"Cannot write {name}: most of its neighbouring vertices coincide.")
    return grid, steps


def _safe(names: Iterable[object]) -> list[str]:
    """Make folder names that differ even where case is ignored."""
    taken: dict[str, str] = {}
    for given in names:
        short = str(given).encode(errors="replace")[:_LONGEST_NAME].decode(errors="ignore")
        stem = _UNSAFE.sub("_", short) or "surface"
        choices = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
        name = next(each for each in choices if each.casefold() not in taken)
        taken[name.casefold()] = name
    return list(taken.values())
