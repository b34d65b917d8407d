"""Previews, packs and checks for the docks: plain functions, which run on workers."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from napari_brickpool.analysis.picture import Picture
from napari_brickpool.formats.places import afresh
from napari_brickpool.progress import Progress, silent
from napari_brickpool.sources.discovery import (
    FoundField,
    search_fields,
)
from napari_brickpool.sources.occupancy import why_empty
from napari_brickpool.ui.requests import PreviewRequest


@dataclass(frozen=True)
class PreviewResult:
    request: PreviewRequest
    pictures: list[list[Picture]]
    """For each field."""
    seconds: float
    emptiness: str


@dataclass(frozen=True)
class PackResult:
    place: Path
    summary: str
    problems: list[str]


def pack_source(source: Any, options: dict[str, Any], progress: Progress) -> PackResult:
    """`source` is a path, or a layer's data and attributes."""
    from napari_brickpool.convert.pack_jobs import describe, run_jobs
    from napari_brickpool.convert.planning import PackRequest, plan, problems_of
    from napari_brickpool.ui.writer import with_layer

    request = PackRequest(sources=source, **options)
    place, jobs = plan(
        request if isinstance(source, str) else with_layer(request, *source), progress
    )
    run_jobs(jobs, request.force, progress)
    return PackResult(
        place, "\n".join(describe(job, briefly=True) for job in jobs), problems_of(jobs)
    )


def verify_fields(fields: Sequence[FoundField], full: bool, progress: Progress) -> tuple[str, str]:
    """The report and its summary. The files are opened anew, and the kinds are the user's."""
    from napari_brickpool.convert.verify import verify
    from napari_brickpool.convert.verify_source import Comparison

    kinds = {field.source.path: field.kind for field in fields}
    findings = search_fields(*(afresh(path) for path in kinds))
    fresh = [
        f.of_kind(k) if (k := kinds[f.source.path]).suits(f.source.channels) else f
        for f in findings.fields
    ]
    report = verify(fresh, findings.problems, Comparison(full), progress)
    return report.text(), report.summary


def compute_previews(request: PreviewRequest, progress: Progress = silent) -> PreviewResult:
    from napari_brickpool.analysis.rendering import preview_pictures

    started = time.perf_counter()
    pictures, notes = [], []
    for loaded in request.fields:
        region = loaded.placement.own_region(request.region)
        arguments = request.statistic, request.axis, region.slices, request.colouring
        pictures.append(preview_pictures(loaded.field, *arguments, progress))
        notes.append(why_empty(loaded.placement.source, region))
    emptiness = "\n".join(filter(None, notes))
    return PreviewResult(request, pictures, time.perf_counter() - started, emptiness)
