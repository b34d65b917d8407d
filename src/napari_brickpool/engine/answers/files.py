"""Read and place imports, check where exports go, and save results. It imports no torch."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.analysis import saving
from napari_brickpool.analysis.computation import inputs_for
from napari_brickpool.analysis.targets import CSV, IMAGE_SUFFIXES, PNG, Target
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress
from napari_brickpool.engine.local import LocalEngine, answer
from napari_brickpool.io.annotations import (
    Marks,
    UmbilicusFile,
    read_collections,
    read_umbilicus_file,
)
from napari_brickpool.io.export_records import read_named_map
from napari_brickpool.io.maps import local_file
from napari_brickpool.io.paths import user_path
from napari_brickpool.model.positions import FIT_VOXELS, Frame
from napari_brickpool.model.queries import Destination
from napari_brickpool.model.queries import files as q
from napari_brickpool.model.queries.viewing import Written
from napari_brickpool.model.results import NamedMap, Table
from napari_brickpool.model.sections import Grid
from napari_brickpool.sheets.frames import Setting, UnknownFrame, some_of, stated_frame
from napari_brickpool.sheets.importing import in_voxels, open_surfaces


@answer.register
def _read_file(query: q.ReadFile, engine: LocalEngine, progress: Progress) -> q.FileContent:
    if query.kind == "surfaces":
        files = open_surfaces(query.paths, progress)
        unreadable = f" and {len(files.problems):,} unreadable" if files.problems else ""
        return q.FileContent(
            query.kind,
            query.paths[0],
            f"{len(files.grids):,} surface(s){unreadable}",
            some_of(files.vertices),
            folders={name: str(folder) for name, folder in files.folders.items()},
            grids=files.grids,
            problems=files.problems,
        )
    path = local_file(query.paths[0])
    if query.kind == "points":
        found = read_collections(path)
        summary = f"{len(found.zyx):,} point(s) in {len(set(found.names)):,} collection(s)"
        return replace(_content(query, path, summary, found, found.text), frame=found.frame)
    file = read_umbilicus_file(path)
    summary, scale = f"{len(file.zyx):,} point(s)", file.coordinate_scale
    summary += f" times the dataset's coordinate_scale of {scale:g}" * (scale != 1)
    content = _content(query, path, summary, file.marks, file.text)
    return replace(content, metadata=file.metadata, coordinate_scale=scale)


def _content(query: q.ReadFile, path: Path, summary: str, marks: Marks, text: str) -> q.FileContent:
    features: Table = {
        "key": marks.keys,
        "collection": marks.names,
        "winding": marks.windings,
        "note": marks.notes,
        "colour": marks.colours,
    }
    return q.FileContent(query.kind, str(path), summary, marks.zyx, features, document=text)


@answer.register
def _read_offset(query: q.ReadOffset, engine: LocalEngine, progress: Progress) -> NamedMap:
    return read_named_map(query.path)


@answer.register
def _check_destination(
    query: q.CheckDestination, engine: LocalEngine, progress: Progress
) -> dict[str, bool]:
    target = target_of(query.destination, engine).protecting(inputs_for([], query.options))
    replaced: dict[str, bool] = {}
    for each in target.split(query.options.statistics):
        each.check(query.suffixes or ([CSV] if query.is_table else IMAGE_SUFFIXES))
        replaced |= {str(each.path): False} if os.path.lexists(each.path) else {}
        replaced |= dict.fromkeys(map(str, each.other_files()), True)
    return replaced


@answer.register
def _place(query: q.Place, engine: LocalEngine, progress: Progress) -> q.Placed:
    setting, content = Setting(engine.footprint(query.field), query.constants), query.content
    if query.insists:
        frame, reason = setting.frame_for(query.frame or content.frame, content.points), ""
    else:
        try:
            frame, reason = _frame(query, setting)
        except BrickpoolError as error:
            return q.Placed(setting.known, reason=str(error))
    fit = setting.fit(content.points, frame, is_axis=content.kind == "umbilicus")
    grids, points = in_voxels(content.grids, frame), frame.to_voxels(content.points)
    if content.folders:
        points = np.array([_middle(grids.get(name)) for name in content.folders])
    return q.Placed(setting.known, frame, reason, fit, points, grids)


@answer.register
def _save(query: q.Save, engine: LocalEngine, progress: Progress) -> list[Written]:
    target = target_of(query.destination, engine)
    if isinstance(query.content, dict):
        saving.save_table(target, query.content, query.record)
    elif target.suffix == PNG:
        saving.save_png(target, query.pictures, query.record)
    else:
        return [saving.save_values(target, query.content, query.record)]
    return [Written(str(target.path), query.record.get("statistic", ""), "")]


def target_of(destination: Destination, engine: LocalEngine) -> Target:
    sources = (path for field in destination.fields for path in engine.inputs(field))
    inputs = tuple(map(Path, (*sources, *destination.folders)))
    return Target(user_path(destination.path), destination.force, inputs)


def _frame(query: q.Place, setting: Setting) -> tuple[Frame, str]:
    """Take the chosen one while the dataset knows it, else the file's own, else the usual one."""
    reason, content = "", query.content
    if query.frame:
        try:
            return setting.frame(query.frame), ""
        except UnknownFrame as error:
            reason = f" {error}"
    file = UmbilicusFile(Path(content.path), content.points, 1, content.metadata)
    stated = setting.frame(content.frame) if content.frame else stated_frame(file, setting)
    if stated is not None:
        return stated, reason + " The file states this frame."
    usual = setting.frame(setting.known[0])
    return usual, reason or " The dataset gives no fit scale." * (usual.name != FIT_VOXELS)


def _middle(grid: Grid | None) -> NDArray[np.float64]:
    if grid is None or not len(points := some_of(grid)):
        return np.full(3, np.nan)
    return np.asarray(points[np.square(points - points.mean(0)).sum(1).argmin()])
