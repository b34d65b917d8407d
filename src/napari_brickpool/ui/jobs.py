"""The slow work behind the dock: plain functions, which run on worker threads and touch no Qt."""

import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_brickpool.analysis.picture import Picture
from napari_brickpool.convert.synthetic_scroll import sample_folder
from napari_brickpool.errors import BrickpoolError, Cancelled
from napari_brickpool.progress import Pace, Progress, cancellable
from napari_brickpool.sizes import format_size
from napari_brickpool.sources.discovery import (
    Findings,
    FoundField,
    find_fields,
    find_one_field,
    search_fields,
)
from napari_brickpool.sources.occupancy import count_bricks, why_empty
from napari_brickpool.sources.selection import place_first_choice
from napari_brickpool.ui.requests import SAMPLE_ADDRESS, LoadRequest, PreviewRequest

if TYPE_CHECKING:
    from napari_brickpool.fields.field import Field
    from napari_brickpool.pool.devices import Budget
    from napari_brickpool.ui.loaded_field import LoadedField


@dataclass(frozen=True)
class Survey:
    devices: list[str]
    budget: "Budget | None"
    problem: str


@dataclass(frozen=True)
class LoadResult:
    fields: list["LoadedField"]
    summary: str
    damage: str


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

    kinds = {field.sidecar.path: field.kind for field in fields}
    findings = search_fields(*kinds)
    fresh = [
        f.of_kind(k) if (k := kinds[f.sidecar.path]).suits(f.sidecar.channels) else f
        for f in findings.fields
    ]
    report = verify(fresh, findings.problems, Comparison(full), progress)
    return report.text(), report.summary


def open_paths(paths: tuple[str, ...], earlier: Sequence[Path], progress: Progress) -> Findings:
    """The fields at `paths`. Sidecars of one folder join the `earlier` ones, if they align."""
    located = [sample_folder(progress) if path == SAMPLE_ADDRESS else path for path in paths]
    findings = find_fields(*located)
    folders = {path.parent for path in (*earlier, *(f.sidecar.path for f in findings.fields))}
    if earlier and len(folders) == 1 and all(field.is_named for field in findings.fields):
        with suppress(BrickpoolError):
            joined = find_fields(*earlier, *located)
            place_first_choice(joined.fields)
            findings = joined
    for field in findings.fields:
        _ = field.constants  # reads files, which the main thread should not
    return findings


def survey(device: str, held: dict[str, int]) -> Survey:
    """The budget on `device`, counting as free the bytes that a new load would replace."""
    from napari_brickpool.pool.devices import available_devices, memory_budget, resolve_device

    try:
        target = resolve_device(device)
    except BrickpoolError as error:
        return Survey(available_devices(), None, str(error))
    return Survey(available_devices(), memory_budget(target, None, held.get(str(target), 0)), "")


def load_fields(request: LoadRequest, progress: Progress, cancel: threading.Event) -> LoadResult:
    """All of the fields or none. Their first reads are made here, so that no layer compiles."""
    from napari.layers import Image

    from napari_brickpool.analysis.rendering import slice_contrasts, slice_pixels
    from napari_brickpool.fields.colouring import Colouring
    from napari_brickpool.pool.loading import load_region
    from napari_brickpool.ui.loaded_field import LoadedField, calibrated

    regions = request.own_regions
    sidecars = [found.sidecar for found in request.fields]
    counts = list(map(count_bricks, sidecars, regions))
    brick_bytes = [sidecar.channels * sidecar.brick_voxels for sidecar in sidecars]
    done = [0] * len(counts)

    def nbytes(bricks: list[int]) -> int:
        return sum(count * size for count, size in zip(bricks, brick_bytes, strict=True))

    def report(bricks_done: int, total: int, detail: str) -> None:
        done[len(fields)] = bricks_done
        progress(sum(done), sum(counts), pace.describe(nbytes(done)))

    pace = Pace(nbytes(counts))
    fields: list[Field] = []
    with ExitStack() as pools:
        for found, region in zip(request.fields, regions, strict=True):
            now = find_one_field(path := found.sidecar.path)
            if (now.sidecar.shape, now.sidecar.channels) != (
                found.sidecar.shape,
                found.sidecar.channels,
            ):
                raise BrickpoolError(f"{path} has changed since it was opened. Open it again.")
            watched = cancellable(report, cancel, f"Loading {path}")
            pool = pools.enter_context(load_region(now, region, request.device, None, watched))
            fields.append(calibrated(pool, found.kind, found.constants.edited(request.typed)))
        seconds = time.perf_counter() - pace.started

        progress(sum(counts), sum(counts), "preparing kernels")
        loaded = []
        for found, placement, field in zip(request.fields, request.placements, fields, strict=True):
            z, y, x = field.pool.roi
            slice_pixels(field, 0, Colouring.DIRECTION, (slice(z.start, z.start + 1), y, x))
            contrasts = slice_contrasts(field)
            loaded.append(
                LoadedField(
                    found.name,
                    field,
                    placement,
                    request.region,
                    contrasts,
                    found.constants,
                    request.typed,
                    request.world,
                )
            )
        Image(np.zeros((2, 2)))  # napari's first layer spends half a second setting up units
        if cancel.is_set():
            raise Cancelled("Loading was cancelled.")
        pools.pop_all()
    size = format_size(sum(field.pool.nbytes for field in fields))
    damage = "\n".join(filter(None, (field.pool._damage for field in fields)))
    return LoadResult(loaded, f"{size} on {pool.device} in {seconds:.2f} s; {pool._choice}", damage)


def compute_previews(request: PreviewRequest) -> PreviewResult:
    from napari_brickpool.analysis.rendering import preview_pictures

    started = time.perf_counter()
    pictures, notes = [], []
    for loaded in request.fields:
        region = loaded.placement.own_region(request.region)
        arguments = request.statistic, request.axis, region.slices, request.colouring
        pictures.append(preview_pictures(loaded.field, *arguments))
        notes.append(why_empty(loaded.placement.source, region))
    emptiness = "\n".join(filter(None, notes))
    return PreviewResult(request, pictures, time.perf_counter() - started, emptiness)
