"""Previews, packs and checks for the docks: plain functions, which run on workers."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.progress import Progress, silent
from napari_brickpool.io.paths import afresh
from napari_brickpool.model.picture import Picture
from napari_brickpool.model.records import Record
from napari_brickpool.sources.discovery import FoundField, search_fields
from napari_brickpool.sources.occupancy import why_empty
from napari_brickpool.ui.controllers.preview_choice import PreviewRequest

if TYPE_CHECKING:
    from napari_brickpool.convert.verify.report import Report


@dataclass(frozen=True)
class PreviewResult:
    request: PreviewRequest
    pictures: list[list[Picture]]
    """For each field."""
    records: list[Record]
    seconds: float
    emptiness: str

    @property
    def brightest(self) -> float | None:
        """The first such slice, in the frame's voxels."""
        for loaded, record in zip(self.request.fields, self.records, strict=True):
            if "brightest_index" in record:
                return float(record["brightest_index"] / loaded.placement.ratio[self.request.axis])
        return None


@dataclass(frozen=True)
class PackResult:
    place: Path
    summary: str
    problems: list[str]


def pack_source(source: Any, options: dict[str, Any], progress: Progress) -> PackResult:
    """`source` is a path, or a layer's data and attributes."""
    from napari_brickpool.convert.pack.jobs import describe, run_jobs
    from napari_brickpool.convert.pack.planning import PackRequest, plan, problems_of
    from napari_brickpool.ui.plugin.writer import with_layer

    request = PackRequest(sources=source, **options)
    place, jobs = plan(
        request if isinstance(source, str) else with_layer(request, *source), progress
    )
    run_jobs(jobs, request.force, progress)
    return PackResult(
        place, "\n".join(describe(job, briefly=True) for job in jobs), problems_of(jobs)
    )


def verify_fields(fields: Sequence[FoundField], full: bool, progress: Progress) -> tuple[str, str]:
    """The report and its summary."""
    report = _verified(fields, full, progress)
    return report.text(), report.summary


def find_faults(
    field: FoundField, beside: Sequence[FoundField], progress: Progress
) -> tuple[NDArray[np.integer], list[str]]:
    """The cells of the bricks that `verify` faults, and its words."""
    from napari_brickpool.convert.verify.outcome import Verdict

    path, report = field.sidecar.path, _verified([field, *beside], False, progress)
    faults = [o for o in report.outcomes if o.verdict is Verdict.FAULT and o.sidecar.path == path]
    cells = np.concatenate([np.empty((0, 3), int), *(fault.bricks for fault in faults)])
    return np.unique(cells, axis=0), [
        *report.problems,
        *(f"{f.check}: {f.message}" for f in faults),
    ]


def _verified(fields: Sequence[FoundField], full: bool, progress: Progress) -> "Report":
    """The files are opened anew, and the kinds are the user's."""
    from napari_brickpool.convert.verify.report import verify
    from napari_brickpool.convert.verify.source import Comparison

    kinds = {field.source.path: field.kind for field in fields}
    findings = search_fields(*(afresh(path) for path in kinds))
    fresh = [
        f.of_kind(k) if (k := kinds[f.source.path]).suits(f.source.channels) else f
        for f in findings.fields
    ]
    return verify(fresh, findings.problems, Comparison(full), progress)


def compute_previews(request: PreviewRequest, progress: Progress = silent) -> PreviewResult:
    from napari_brickpool.analysis.preview import Answer
    from napari_brickpool.analysis.rendering import preview_pictures

    started = time.perf_counter()
    pictures, records, notes = [], [], []
    for loaded, query in zip(request.fields, request.queries, strict=True):
        answer = Answer(query, progress)
        pictures.append(preview_pictures(answer, request.colouring))
        records.append(answer.record)
        notes.append(why_empty(loaded.placement.source, query.region))
    emptiness = "\n".join(filter(None, notes))
    return PreviewResult(request, pictures, records, time.perf_counter() - started, emptiness)
