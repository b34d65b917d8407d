"""Find fields, and plan their load."""

import posixpath
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from napari_brickpool.convert.sample.dataset import demo_folder, demo_scan
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress
from napari_brickpool.core.region import Region, format_shape
from napari_brickpool.core.sizes import format_size
from napari_brickpool.engine.local import LocalEngine, answer
from napari_brickpool.io.paths import Place, user_place
from napari_brickpool.model.kinds import Kind, parse_kind
from napari_brickpool.model.queries import Selection
from napari_brickpool.model.queries import finding as q
from napari_brickpool.model.units import OF_VALUES
from napari_brickpool.model.voxel_format import may_round
from napari_brickpool.sources.alignment import Placement
from napari_brickpool.sources.budgets import plan_pools, total_bytes
from napari_brickpool.sources.description import describe
from napari_brickpool.sources.discovery import (
    field_of_array,
    find_fields,
    find_one_field,
    starting_place,
)
from napari_brickpool.sources.found_field import FoundField
from napari_brickpool.sources.occupancy import why_unpacked
from napari_brickpool.sources.selection import (
    find_ct,
    first_choice,
    frame_constants,
    place_fields,
    place_first_choice,
    region_of,
)


@answer.register
def _discover(query: q.Discover, engine: LocalEngine, progress: Progress) -> q.Listing:
    if query.attached is not None:
        found = field_of_array(query.attached.array, query.attached.about)
        own = _listed(engine, found, {query.paths[0]: found.source.path}, is_first=True)
        return q.Listing((own,))
    places = dict(_located(path, progress) for path in query.paths)
    findings = find_fields(*places.values())
    if query.earlier and all(each.is_named for each in findings.fields):
        with suppress(BrickpoolError):
            together = dict(_located(path, progress) for path in query.earlier) | places
            if len({place.parent for place in together.values()}) == 1:
                place_first_choice((joined := find_fields(*together.values())).fields)
                findings, places = joined, together
    fields, first = list(findings.fields), first_choice(findings.fields)
    cts = (
        [find_ct(query.ct, query.frame or place_first_choice(fields)[0].frame)] if query.ct else []
    )
    for each in fields + cts:
        _read_constants(each)
    listed = [_listed(engine, each, places, is_first=each in first) for each in fields]
    return q.Listing((*listed, *(_listed_ct(engine, ct) for ct in cts)), findings.problems)


@answer.register
def _find_ct(query: q.FindCt, engine: LocalEngine, progress: Progress) -> q.Found:
    _read_constants(ct := find_ct(query.path, query.shape))
    return _listed_ct(engine, ct)


@answer.register
def _find_one(query: q.FindOne, engine: LocalEngine, progress: Progress) -> q.OneField:
    found = find_one_field(query.path, query.name, query.options)
    if query.kind is not None:
        found = found.of_kind(parse_kind(query.kind, found.source.channels))
    source, region = found.source, region_of([found], [found], query.roi, query.fit_z)
    notes = why_unpacked(source, region), found.snapshot_note, *found.constants.problems
    facts = found.kind, source.shape, region, found.constants, tuple(filter(None, notes))
    return q.OneField(engine.keep(found), *facts, found.why_empty(region) or "", source.axis_names)


@answer.register
def _describe(query: q.Describe, engine: LocalEngine, progress: Progress) -> q.Described:
    return describe(query.path, roi=query.roi, fit_z=query.fit_z, as_json=query.as_json)


@answer.register
def _check_view(
    query: q.CheckView, engine: LocalEngine, progress: Progress
) -> tuple[Region, tuple[str, ...]]:
    findings, options = find_fields(query.path), query.options
    fields, chosen = findings.fields, first_choice(findings.fields)
    region = region_of(chosen, fields, query.roi, query.fit_z)
    for found, placement in zip(chosen, placements := place_first_choice(fields), strict=True):
        found.with_options(
            replace(options, t=0) if options.t is None and found.source.times > 1 else options
        )
        if emptiness := found.why_empty(placement.own_region(region)):
            raise BrickpoolError(emptiness)
    if query.ct is not None:  # a coarser scan changes those voxels
        ct = find_ct(query.ct, placements[0].frame)
        region = region_of([*chosen, ct], fields, query.roi, query.fit_z)
    return region, findings.problems


@answer.register
def _plan(query: q.Plan, engine: LocalEngine, progress: Progress) -> q.Estimate:
    chosen, placements = placed(query.selection, engine)
    of_values = {
        name: each.constants.found[name]
        for each in reversed(chosen)
        for name in OF_VALUES.get(each.kind, ())
        if name in each.constants.found
    }
    constants = frame_constants(chosen, placements).edited(of_values).edited(query.typed)
    shape = placements[0].frame
    estimate = q.Estimate(shape, placements[0].ratio, constants)
    try:
        roi = [slice(*ends) for ends in query.ranges or ()] if query.shape == shape else None
        whole = chosen[0].whole if placements[0].ratio == (1, 1, 1) else Region.whole(shape)
        region = (Region.whole(shape) if roi else whole).select(
            roi, f"the volume ({format_shape(shape)} voxels)"
        )
        summary = f"Needs {format_size(total_bytes(placements, region))}"
        estimate = replace(estimate, region=region, summary=summary)
        sources = [each.source for each in placements]
        regions = [each.own_region(region) for each in placements]
        for found, placement, own in zip(chosen, placements, regions, strict=True):
            found.check_kind()
            if emptiness := found.why_empty(own):
                finer = f" Its voxels are {placement.ratio} to one of the ranges'."
                raise BrickpoolError(emptiness + finer * (max(placement.ratio) > 1))
        notes = *map(why_unpacked, sources, regions), *(each.snapshot_note for each in chosen)
        estimate = replace(estimate, cautions=(*constants.problems, *filter(None, notes)))
        if (budget := query.budget) is not None:
            summary += f" of {format_size(budget.nbytes)} ({budget.origin})"
            if any(plan.is_paged for plan in plan_pools(sources, regions, budget)):
                summary += ", so it is paged"
    except BrickpoolError as error:
        return replace(estimate, problem=str(error))
    return replace(estimate, summary=summary)


@answer.register
def _list_bricks(query: q.ListBricks, engine: LocalEngine, progress: Progress) -> q.Bricks:
    return engine.footprint(query.field).bricks


def placed(
    selection: Selection, engine: LocalEngine
) -> tuple[list[FoundField], Sequence[Placement]]:
    """Give the chosen fields, and where each lies in their common frame."""
    chosen = engine.chosen(selection)
    return chosen, place_fields(chosen, list(map(engine.found, selection.among)))


def _located(path: str, progress: Progress) -> tuple[str, Place]:
    """Give the text that opens a source again, with any login, and its place."""
    if path == q.SCAN_ADDRESS:
        return path, demo_scan(progress=progress)
    if path in q.SAMPLE_RUNS:
        return path, demo_folder(run=q.SAMPLE_RUNS[path], progress=progress)
    place = starting_place(path)
    return str(user_place(path)) if isinstance(place, Path) else path.strip(), place


def _read_constants(field: FoundField) -> None:
    """Read them now, because a plan must not wait for a server."""
    for kind in (field.kind,) if isinstance(field.source.path, Path) else Kind:
        if kind.suits(field.source.channels):
            _ = field.of_kind(kind).constants


def _listed_ct(engine: LocalEngine, ct: FoundField) -> q.Found:
    level = ct.levels_in or ct.opened_as[0]
    return _listed(engine, ct, {str(level): level}, is_first=True)


def _listed(
    engine: LocalEngine, field: FoundField, places: dict[str, Place], *, is_first: bool
) -> q.Found:
    own = field.source
    holders = field.found_in, own.path, *own.path.parents
    source = next((s for held in holders for s in places if places[s] == held), next(iter(places)))
    key = "."
    if field.beside is not None and own.path != places[source]:
        # By its sidecar's name, so that the key still holds once a store has been packed.
        ends = own.path.parent / field.sidecar_name, places[source]
        key = posixpath.relpath(*("/" + str(end).replace("\\", "/") for end in ends))
    facts = own.shape, own.channels, own.meta is not None, field.is_named, field.is_ct, is_first
    voxels = field.voxel_format.no_data, may_round(own.own_dtype), own.axis_names
    return q.Found(
        engine.keep(field), source, key, str(own.path), field.name, field.kind, *facts, *voxels
    )
