"""Read imports, and check where exports go."""

import os
from dataclasses import replace
from pathlib import Path

from napari_brickpool.analysis.computation import inputs_for
from napari_brickpool.analysis.targets import CSV, IMAGE_SUFFIXES, Target
from napari_brickpool.core.progress import Progress
from napari_brickpool.engine.local import LocalEngine, answer
from napari_brickpool.io.annotations import Marks, read_collections, read_umbilicus_file
from napari_brickpool.io.export_records import read_named_map
from napari_brickpool.io.maps import local_file
from napari_brickpool.io.paths import user_path
from napari_brickpool.model.queries import Destination
from napari_brickpool.model.queries import files as q
from napari_brickpool.model.results import NamedMap, Table
from napari_brickpool.sheets.frames import some_of
from napari_brickpool.sheets.importing import open_surfaces
from napari_brickpool.sources.inputs import inputs_of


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


def target_of(destination: Destination, engine: LocalEngine) -> Target:
    sources = [engine.found(field).source for field in destination.fields]
    inputs = *inputs_of(sources), *map(Path, destination.folders)
    return Target(user_path(destination.path), destination.force, inputs)
