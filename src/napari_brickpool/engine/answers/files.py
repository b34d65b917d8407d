"""Read imports, check where exports go, and pack and verify sidecars."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from napari_brickpool.analysis.computation import inputs_for
from napari_brickpool.analysis.targets import CSV, IMAGE_SUFFIXES, Target, inputs_of
from napari_brickpool.convert.pack.jobs import describe, run_jobs
from napari_brickpool.convert.pack.planning import PackRequest, plan, problems_of
from napari_brickpool.convert.verify.outcome import Verdict
from napari_brickpool.convert.verify.report import verify
from napari_brickpool.convert.verify.source import Comparison
from napari_brickpool.core.progress import Progress
from napari_brickpool.engine.local import LocalEngine, answer
from napari_brickpool.io.annotations import read_collections, read_umbilicus_file
from napari_brickpool.io.export_records import read_named_map
from napari_brickpool.io.maps import local_file
from napari_brickpool.io.paths import afresh, user_path
from napari_brickpool.model.queries import Destination
from napari_brickpool.model.queries import files as q
from napari_brickpool.model.results import NamedMap
from napari_brickpool.sheets.frames import some_of
from napari_brickpool.sheets.importing import open_surfaces
from napari_brickpool.sources.discovery import search_fields
from napari_brickpool.sources.open_volume import stored_channels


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
        features = {"collection": found.names, "winding": found.windings, "colour": found.colours}
        return q.FileContent(query.kind, str(path), summary, found.zyx, features)
    file = read_umbilicus_file(path)
    summary, scale = f"{len(file.zyx):,} point(s)", file.coordinate_scale
    summary += f" times the dataset's coordinate_scale of {scale:g}" * (scale != 1)
    return q.FileContent(query.kind, str(path), summary, file.zyx, metadata=file.metadata)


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
        each.check([CSV] if query.is_table else IMAGE_SUFFIXES)
        replaced |= {str(each.path): False} if os.path.lexists(each.path) else {}
        replaced |= dict.fromkeys(map(str, each.other_files()), True)
    return replaced


@answer.register
def _pack(query: q.Pack, engine: LocalEngine, progress: Progress) -> q.Packed:
    sources, options = query.source, query.options
    if isinstance(sources, str):
        return pack(PackRequest(sources=sources, **options), progress)
    held = engine.held(sources)
    roi = held.pool.storage.select(options.get("roi")).slices
    own: dict[str, Any] = {"sources": stored_channels(held.placement.source), "roi": roi}
    return pack(PackRequest(**options | own, constants=query.constants), progress)


@answer.register
def _verify(query: q.Verify, engine: LocalEngine, progress: Progress) -> q.Verified:
    if isinstance(query.subject, str):
        findings = search_fields(query.subject, is_for_verify=True)
        fields, first = list(findings.fields), None
    else:
        first, *others = engine.chosen(query.subject)
        beside = [each for each in others if each.source.meta is not None]
        kinds = {each.sidecar.path: each.kind for each in (first, *beside)}
        findings = search_fields(*map(afresh, kinds))
        fields = [
            each.of_kind(kind)
            if (kind := kinds[each.source.path]).suits(each.source.channels)
            else each
            for each in findings.fields
        ]
    comparison = Comparison(query.full, query.sources, query.mask)
    report = verify(fields, findings.problems, comparison, progress)
    faults = [
        each
        for each in report.outcomes
        if each.verdict is Verdict.FAULT and first and each.sidecar.path == first.source.path
    ]
    bricks = np.concatenate([np.empty((0, 3), int), *(each.bricks for each in faults)])
    counts = report.count(Verdict.FAULT), report.count(Verdict.WARNING)
    words = [*report.problems, *(f"{each.check}: {each.message}" for each in faults)]
    as_json = json.dumps(report.as_json())
    return q.Verified(
        report.text(), report.summary, as_json, *counts, np.unique(bricks, axis=0), words
    )


def pack(request: PackRequest, progress: Progress) -> q.Packed:
    place, jobs = plan(request, progress)
    run_jobs(jobs, request.force, progress)
    summary = "\n".join(describe(job, briefly=True) for job in jobs)
    return q.Packed([str(place)], problems_of(jobs), summary)


def target_of(destination: Destination, engine: LocalEngine) -> Target:
    sources = [engine.found(field).source for field in destination.fields]
    inputs = *inputs_of(sources), *map(Path, destination.folders)
    return Target(user_path(destination.path), destination.force, inputs)
