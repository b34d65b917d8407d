"""Sample sections and lines, and place and rank what was imported."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.analysis.computation import Computation
from napari_brickpool.analysis.rendering import section_pictures
from napari_brickpool.core.progress import Progress
from napari_brickpool.engine.answers.viewing import resolved
from napari_brickpool.engine.held_field import HeldField
from napari_brickpool.engine.local import LocalEngine, answer
from napari_brickpool.fields.field import pool_of
from napari_brickpool.model.queries import FieldRef, Message
from napari_brickpool.model.queries import sheets as q
from napari_brickpool.model.results import Record, Table
from napari_brickpool.model.sections import MARK_RADIUS, Grid, plane_axes, tilt_and_turn
from napari_brickpool.model.statistics import Options
from napari_brickpool.model.units import Triple
from napari_brickpool.pool.devices import to_host
from napari_brickpool.sheets import lines
from napari_brickpool.sheets.checks import spacing, valid_quads
from napari_brickpool.sheets.density import splat
from napari_brickpool.sheets.flattening import Flattened
from napari_brickpool.sheets.plane import Plane, sheet_normal
from napari_brickpool.sheets.ranking import rank_files
from napari_brickpool.sheets.rounding import Rounding
from napari_brickpool.sheets.sampler import Sampler
from napari_brickpool.sheets.sections import Section, angles, resample
from napari_brickpool.sheets.unrolling import Cylinder, Disc, Umbilicus
from napari_brickpool.sources.occupancy import rows_in

_USUAL_PIXELS, _FINEST_STEP = 2**20, 0.5


@answer.register
def _sample(query: q.Sample, engine: LocalEngine, progress: Progress) -> q.Sampled:
    sampler, statistic = sampler_of(query.field, engine), query.statistic
    section, guides = _section(query, engine)
    if statistic == "angle":
        values = angles(sampler, section, progress)
    else:
        values = resample(sampler, section, query.thickness, statistic, progress)
    size = np.multiply(sampler.field.voxel_size_um or math.nan, sampler.ratio)
    is_calibrated = section.is_to_scale and np.allclose(size, size[0])
    axes = {"rows": section.rows, "columns": section.columns}
    record = _record(
        sampler,
        statistic,
        unit=sampler.field.codec.unit_of(statistic),
        section=section.description,
        thickness=query.thickness,
        colouring=query.colouring.value if sampler.field.codec.is_directional else None,
        pixel_size_um=[float(size[0] * a.step) for a in axes.values()] if is_calibrated else None,
        **{name: axis._asdict() for name, axis in axes.items()},
    )
    pictures = section_pictures(sampler.field, statistic, values, query.colouring)
    pictures = [replace(picture, record=record) for picture in pictures]
    layout = section.rows, section.columns, section.is_to_scale
    return q.Sampled(to_host(values), pictures, record, *layout, guides)


@answer.register
def _locate(query: q.Locate, engine: LocalEngine, progress: Progress) -> Triple:
    held = engine.held(query.sample.field.id)
    return _section(query.sample, engine)[0].point(*query.pixel, held.pool.device)


@answer.register
def _align(query: q.AlignPlane, engine: LocalEngine, progress: Progress) -> tuple[float, float]:
    return tilt_and_turn(sheet_normal(sampler_of(query.normals, engine), query.point))


@answer.register
def _measure_line(query: q.MeasureLine, engine: LocalEngine, progress: Progress) -> q.LineProfile:
    shown, pieces, counted = sampler_of(query.field, engine), lines.Pieces.of(query.points), None
    pair = [sampler_of(each, engine) for each in (query.density, query.normals) if each]
    if len(pair) < 2:
        text = "Counting windings needs both the normals and the gradient magnitude."
    elif lack := lines.why_no_windings(pair[0].field):
        text = lack
    else:
        counted = lines.windings(pair[0], pair[1], pieces)
        text = (
            f"About {counted['windings']:.2f} windings crossed: an unsigned estimate.\n"
            f"{counted['gap_share']:.0%} of the line has no data, and is left out."
        )
        if math.isnan(counted["windings"]):
            text = "No estimate of windings: the whole line has no data."
    text += f"\nLength: {pieces.lengths.sum():,.1f} voxels."
    record = _record(shown, "line", unit=shown.field.unit)
    return q.LineProfile(lines.line_profile(shown, pieces), record, counted, text)


@answer.register
def _values_at(query: q.ValuesAt, engine: LocalEngine, progress: Progress) -> Table:
    return lines.values_at(sampler_of(query.field, engine), query.points)


@answer.register
def _rank(query: q.Rank, engine: LocalEngine, progress: Progress) -> tuple[Table, Record]:
    normals = sampler_of(query.normals, engine)
    table = rank_files(normals, query.grids, query.unreadable, query.frame, progress)
    return table, _record(normals, "angle")


@answer.register
def _density(query: q.Density, engine: LocalEngine, progress: Progress) -> NDArray[np.float32]:
    held = engine.held(query.field)
    points = np.concatenate([part.reshape(-1, 3) for part in query.points], dtype=np.float32)
    return to_host(splat(points, held.placement, held.region, query.cell, held.pool.device))


def sampler_of(ref: FieldRef, engine: LocalEngine) -> Sampler:
    return Sampler(*resolved(ref, engine), engine.held(ref.id).placement.ratio)


def _record(sampler: Sampler, statistic: str, **findings: Any) -> Record:
    field, options = sampler.field, Options((statistic,), 0)
    computation = Computation(field, field.pool.storage.region, options, pool_of(sampler.where))
    return computation.record(axis=None, **findings)


def _section(query: q.Sample, engine: LocalEngine) -> tuple[Section, list[Grid]]:
    """Give a query's section, and the surfaces that show where it lies."""
    held = engine.held(query.field.id)
    last, built = held.sections.get(type(query.section), (None, None))
    if not _is_same(last, query):
        held.sections[type(query.section)] = query, (built := _built(query, engine))
    section, guides = built
    return section, guides


def _is_same(first: Any, second: Any) -> bool:
    """Compare queries that hold arrays. Those that have come to a server are never one object."""
    if first is second or type(first) is not type(second):
        return first is second
    if isinstance(first, Message):
        return all(map(_is_same, vars(first).values(), vars(second).values()))
    if isinstance(first, np.ndarray):
        return np.array_equal(first, second, equal_nan=True)
    return bool(first == second)


def _built(query: q.Sample, engine: LocalEngine) -> tuple[Section, list[Grid]]:
    def step_for(area: float) -> float:
        fitting = max(math.sqrt(area / _USUAL_PIXELS), _FINEST_STEP)
        return query.step or float(2 ** math.ceil(math.log2(fitting)))

    held = engine.held(query.field.id)
    region = held.region
    match query.section:
        case q.Oblique(point, tilt, turn, size):
            step, signs = step_for(size * size), np.indices((2, 2)).transpose(1, 2, 0) - 0.5
            corners = point + signs @ plane_axes(tilt, turn)[:2] * size
            return Plane(point, tilt, turn, 2 * round(size / step / 2) + 1, step), [
                corners.astype(np.float32)
            ]
        case q.Flat(name, grid, offset):
            quads = valid_quads(grid)
            area = quads.size * math.prod(spacing(grid, quads)) if quads.any() else 0
            return Flattened(grid, offset, step_for(area), held.pool.device, f"surface {name}"), []
        case q.Unrolled(points, z, radius, is_rounded):
            axis = Umbilicus(points)
            mark = axis.tube(max(region.shape[1:]) * MARK_RADIUS, region)
            axis.rounding = (
                Rounding(sampler_of(query.field, engine), axis.at, region) if is_rounded else None
            )
            if z is None:
                step = step_for(math.tau * radius * region.shape[0])
                return Cylinder(axis, radius, region.ends[0], step), [
                    axis.tube(radius, region),
                    mark,
                ]
            reach = min(axis.farthest(z, region), _farthest_brick(held, axis, z))
            return Disc(axis, z, reach, step_for(math.tau * reach * reach)), [mark]


def _farthest_brick(held: HeldField, axis: Umbilicus, z: float) -> float:
    """Measure in y and x over all z, so that the picture keeps its size as the slider moves."""
    source, own = held.placement.source, held.pool.storage.region
    cells = np.argwhere(rows_in(source, own).any(0)) + own.in_bricks(source.brick_shape).start[1:]
    side = np.divide(source.brick_shape, held.placement.ratio)[1:]
    corners = (cells[:, None] + np.argwhere(np.ones((2, 2)))) * side
    return float(axis.radii(z, corners.reshape(-1, 2)).max(initial=1))
