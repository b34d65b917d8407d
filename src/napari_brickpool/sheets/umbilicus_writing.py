"""Write an umbilicus so that VC3D, the fitter and our own reader all find it in the same place."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_brickpool.analysis.targets import Target
from napari_brickpool.core.errors import BrickpoolError, unless_unreadable
from napari_brickpool.io.annotations import (
    UMBILICUS_LISTS,
    Marks,
    StatedGrid,
    UmbilicusFile,
    coordinate_scale,
    in_order,
    parse_umbilicus,
)
from napari_brickpool.io.collections_json import Json, as_given, with_note
from napari_brickpool.io.mark_files import write_text
from napari_brickpool.model.positions import FIT_VOXELS, Frame
from napari_brickpool.model.sections import Points
from napari_brickpool.model.units import Name
from napari_brickpool.sheets import marks as m
from napari_brickpool.sheets.frames import Setting, are_alike, stated_frame
from napari_brickpool.sheets.originals import Original


def marks_by_height(zyx: Points, original: Original | None) -> Marks:
    """Take each point for the one that the original has at its z, with that one's note."""
    marks = m.as_marks({"zyx": zyx})
    if original is None:
        return marks
    old = parse_umbilicus(original.text, original.path, original.coordinate_scale).marks
    heights = original.frame.to_voxels(old.zyx)[:, 0]
    rows = np.searchsorted((heights[:-1] + heights[1:]) / 2, marks.zyx[:, 0])
    is_old = m.is_near(marks.zyx[:, 0], heights[rows])
    keys, notes = (np.where(is_old, column[rows], "") for column in (old.keys, old.notes))
    return replace(marks, keys=keys, notes=notes)


def save_umbilicus(
    target: Target, marks: Marks, setting: Setting, given: str | float, original: Original | None
) -> m.Written:
    """Write marks in the setting's voxels as an umbilicus, counted in the frame `given`."""
    m.check_suffix(target, "an umbilicus", m.JSON)
    frame, path = m.frame_to_write(setting, given), target.path
    scale = coordinate_scale(path, {})
    nothing = UmbilicusFile(path, np.empty((0, 3)), 1, {})
    old = parse_umbilicus(original.text, original.path, 1) if original else nothing
    before = old.marks
    own = _coarser(original.frame, original.coordinate_scale, setting) if original else frame
    sources, is_unmoved = m.matched(marks, before, own)
    is_unedited = (
        old.content is not None
        and len(sources) == len(old.zyx)
        and is_unmoved.all()
        and np.array_equal(marks.notes, before.notes[np.array(sources)])
    )
    grid = _coarser(frame, scale, setting)  # the fitter multiplies by the dataset's scale
    read_as = _frame_when_read(path, old.metadata, setting)
    is_at_home = frame.name == FIT_VOXELS and read_as is not None and are_alike(own, read_as)
    is_stated = scale != coordinate_scale(path, old.metadata)
    if is_unedited and (is_at_home or (are_alike(own, grid) and not is_stated)):
        text, grid = old.text, own
    else:
        is_unmoved &= are_alike(own, grid)
        zyx = m.in_frame(marks.zyx, grid, old.zyx, sources, is_unmoved)
        if len(in_order(zyx, "The umbilicus")) < 2:
            raise BrickpoolError("An umbilicus needs points at two or more z. Add a point.")
        points: dict[float, Json] = {}
        for (z, y, x), row, note in zip(zyx.tolist(), sources, marks.notes, strict=True):
            point, noted = ({}, "") if row is None else (old.entries[row], before.notes[row])
            place = {"x": x, "y": y, "z": z}
            point = point | {axis: as_given(point.get(axis), at) for axis, at in place.items()}
            points[z] = points.get(z, {}) | with_note(point, note, noted)
        content = dict(old.content) if isinstance(old.content, dict) else {}
        content |= {key: [points[z] for z in sorted(points)] for key in UMBILICUS_LISTS}
        if (metadata := _stating(grid, path, old.metadata, setting)) or old.metadata:
            content["metadata"] = metadata
        text = json.dumps(content, indent=1)
    write_text(path, text + "\n", target.force, target.inputs)
    is_right = m.is_fit(_coarser(grid, 1 / scale, setting), setting)
    where = m.unit(grid)
    if scale != 1 and is_right:
        where = f"fit voxels divided by the dataset's coordinate_scale of {scale:g}"
    caution = (
        f"The fitter would misplace {path.name}, which is in {m.unit(grid)}, because it takes an "
        f"umbilicus as fit voxels{f' divided by {scale:g}' * (scale != 1)}."
    )
    summary = f"Wrote an umbilicus of {m.counted(len(marks.zyx), 'point')} to {path.name}"
    is_asked_for = frame.name != FIT_VOXELS and path.name != "umbilicus.json"
    return m.Written(f"{summary}, in {where}.", [] if is_right or is_asked_for else [caution])


def _coarser(frame: Frame, factor: float, setting: Setting) -> Frame:
    """Give the frame whose coordinates, times `factor`, are those of `frame`."""
    if factor == 1:
        return frame
    scaled = setting.frame_of_scale(np.divide(frame.world.size, factor))
    return replace(scaled, world=replace(scaled.world, offset=frame.world.offset))


def _frame_when_read(path: Path, metadata: Json, setting: Setting) -> Frame | None:
    """Give the frame in which our reader would take the numbers of such a file, if it can."""

    def find() -> Frame:
        stated = stated_frame(UmbilicusFile(path, np.empty((0, 3)), 1, metadata), setting)
        return stated or _coarser(setting.frame("fit"), coordinate_scale(path, {}), setting)

    return unless_unreadable(find)


def _stating(grid: Frame, path: Path, old: Json, setting: Setting) -> Json:
    """Give `old` with the first statement of a grid by which the file is read back in `grid`."""
    rest = {key: value for key, value in old.items() if key not in StatedGrid.model_fields}
    size: dict[str, Any] = {}
    if voxel := setting.constants.known(Name.VOXEL):
        size["voxelsize_um"] = float(f"{voxel.zyx[2] / grid.world.size[2]:.12g}")
    sides = np.multiply(setting.footprint.frame, grid.world.size).round().astype(int).tolist()
    shape = dict(zip(("volume_slices", "volume_height", "volume_width"), sides, strict=True))
    for metadata in (old | size | old, rest | size, rest, rest | shape):
        found = _frame_when_read(path, metadata, setting)
        if found is not None and are_alike(found, grid):
            return metadata
    return rest
