"""Compute previews, measurements and exports."""

import time
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from napari_brickpool.analysis import reading
from napari_brickpool.analysis.computation import Computation
from napari_brickpool.analysis.export import write
from napari_brickpool.analysis.measuring import Measurement
from napari_brickpool.analysis.preview import Answer, project
from napari_brickpool.analysis.rendering import SPACING_COLORMAP, preview_pictures, slice_pixels
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress
from napari_brickpool.core.region import Region
from napari_brickpool.engine.answers.files import target_of
from napari_brickpool.engine.held_field import HeldField
from napari_brickpool.engine.local import LocalEngine, answer
from napari_brickpool.fields.field import Field
from napari_brickpool.model.index_lists import Indices, pick_slices, within
from napari_brickpool.model.queries import FieldRef, Request
from napari_brickpool.model.queries import viewing as q
from napari_brickpool.model.results import Contrast, Picture
from napari_brickpool.model.statistics import OF_SCALARS, Options
from napari_brickpool.pool.brick_pool import BrickPool
from napari_brickpool.sources.cells import cells_of, read_cells

_PLANES_AT_ONCE = 32
_LOADED = "the loaded region"


def resolved(ref: FieldRef, engine: LocalEngine) -> tuple[Field, BrickPool | None]:
    """Give the field that `ref` names, and the pool that masks it."""
    return engine.held(ref.id).field(ref), None if ref.mask is None else engine.held(ref.mask).pool


def computation_of(request: Request, engine: LocalEngine) -> Computation:
    field, where = resolved(request.field, engine)
    region = field.pool.storage.select(request.region.slices)
    return Computation(field, region, request.options, where, request.is_raw)


@answer.register
def _preview(query: q.Preview, engine: LocalEngine, progress: Progress) -> q.Previewed:
    started, axis, loaded = time.perf_counter(), query.axis, engine.held(query.fields[0].id).region
    name = engine.held(query.fields[0].id).pool.storage.source.axis_names[axis]
    region = loaded.select((query.within or loaded).along(axis, *query.span).slices, _LOADED)
    named = pick_slices(query.slices, loaded, axis) if query.slices.strip() else None
    if (picks := within(named, region, axis)) is not None and not len(picks):
        raise BrickpoolError(
            f"None of the slices lies in {name} {query.span[0]}:{query.span[1]}. "
            "Widen the range, or name others."
        )
    previews, notes = [], []
    for ref in query.fields:
        request = _request(query, ref, held := engine.held(ref.id), region, named)
        if request.options.statistics:
            with held.running.borrowed() as running:
                result = Answer(computation_of(request, engine), progress, running)
                pictures = preview_pictures(result, query.colouring)
                previews.append(q.FieldPreview(request, pictures, result.record))
            notes.append(held.pool.storage.found.why_empty(request.region))
    if not previews:
        raise BrickpoolError(
            f'"{query.statistics[0]}" is for scalar fields, and only normals are loaded.'
        )
    count, seconds = None if picks is None else len(picks), time.perf_counter() - started
    return q.Previewed(previews, axis, query.span, count, seconds, "\n".join(filter(None, notes)))


def _request(
    query: q.Preview, ref: FieldRef, held: HeldField, region: Region, named: Indices | None
) -> Request:
    """Turn a preview's choices, which count the frame's voxels, into those of one field."""
    axis, own, loaded = query.axis, held.placement.own_region(region), held.pool.storage.region
    unsuited = OF_SCALARS if held.field(ref).codec.is_directional else ()
    names = tuple(name for name in query.statistics if name not in unsuited)
    if named is not None:  # a finer field has several planes to each of the frame's
        ratio = held.placement.ratio[axis]
        named = within((named[:, None] * ratio + np.arange(ratio)).ravel(), loaded, axis)
    picks, cells = within(named, own, axis), None
    if query.offset is not None and query.offset.values.ndim > 2 and query.cells.strip():
        # Cells are never counted by the span, because they would slide along with it.
        used = np.arange(*own.ends[axis]) if picks is None else picks
        given = read_cells(query.cells.strip())
        cells = cells_of(used, given, named, loaded.ends[axis], held.pool.shape[axis])
    mu = query.mu if "radiograph" in names else None
    return Request(ref, own, Options(names, axis, True, picks, query.offset, cells, mu))


@answer.register
def _project(query: q.Project, engine: LocalEngine, progress: Progress) -> NDArray[Any]:
    return project(computation_of(query.request, engine), query.channel, query.colouring, progress)


@answer.register
def _measure(query: q.Measure, engine: LocalEngine, progress: Progress) -> q.Measured:
    tables = Measurement.of(computation := computation_of(query.request, engine), progress)
    distribution = tables.rose() if computation.field.codec.is_directional else tables.histogram()
    return q.Measured(query.request, tables.summary(), distribution, tables.profile())


@answer.register
def _read_volume(query: q.ReadVolume, engine: LocalEngine, progress: Progress) -> q.Volume:
    field, where = resolved(query.field, engine)
    layers = range(1 if field.codec.is_directional else field.pool.channels)
    roi = reading.finest_fit(query.region, reading.VOLUME_BYTES // len(layers))
    planes, bands = range(roi[0].start, roi[0].stop, roi[0].step), []
    for first in range(0, len(planes), _PLANES_AT_ONCE):
        progress(first, len(planes), "")
        band = planes[first : first + _PLANES_AT_ONCE]
        stored = reading.masked_voxels(
            field, (slice(band[0], band[-1] + 1, band.step), *roi[1:]), where
        )
        # They are copied, so that one pinned buffer serves all bands.
        bands.append([slice_pixels(field, n, query.colouring, stored).copy() for n in layers])
    channels = [np.concatenate(parts) for parts in zip(*bands, strict=True)]
    return q.Volume(query.region, planes.step, channels)


@answer.register
def _glyphs(query: q.Glyphs, engine: LocalEngine, progress: Progress) -> NDArray[np.float32]:
    field, where = resolved(query.field, engine)
    return reading.glyphs(field, roi=query.region.strided(query.steps), where=where)


@answer.register
def _probe(query: q.Probe, engine: LocalEngine, progress: Progress) -> dict[str, Any]:
    return reading.probe_loaded(resolved(query.field, engine)[0], query.voxel)


@answer.register
def _spacing_style(
    query: q.SpacingStyle, engine: LocalEngine, progress: Progress
) -> tuple[str, Contrast]:
    field, (low, high) = resolved(query.field, engine)[0], query.limits
    step = field.codec.decoding.scale
    densities = torch.tensor([high, max(low, step), 255 * step, step], device="cpu")
    near, far, *ends = field.spacing_um(densities).tolist()
    return SPACING_COLORMAP, Contrast((near, far), (min(near, *ends), max(far, *ends)))


def restyled(styles: dict[str, tuple[Contrast, NDArray[np.uint8]]], picture: Picture) -> Picture:
    """Give a picture the contrast and the colours that `styles` has under its title."""
    contrast, colours = styles.get(picture.title, (picture.contrast, picture.colours))
    return replace(picture, contrast=contrast, colours=colours)


@answer.register
def _export(query: q.Export, engine: LocalEngine, progress: Progress) -> list[q.Written]:
    computation, held = computation_of(query.request, engine), engine.held(query.request.field.id)
    target = target_of(query.destination, engine)
    files = write(computation, target, progress, query.colouring, partial(restyled, query.styles))
    return [replace(each, means=held.means) for each in files]
