"""Describe what a folder holds, for `brickpool info`."""

import json
from typing import Any

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region, format_shape
from napari_brickpool.core.sizes import format_size
from napari_brickpool.model.queries.finding import Described
from napari_brickpool.model.units import Name
from napari_brickpool.sources.budgets import pool_bytes
from napari_brickpool.sources.discovery import find_fields
from napari_brickpool.sources.found_field import FoundField
from napari_brickpool.sources.occupancy import count_bricks, data_bounds, z_ranges
from napari_brickpool.sources.selection import own_regions, place_first_choice

_RANGES_SHOWN = 8


def describe(path: str, *, roi: str | None, fit_z: str | None, as_json: bool) -> Described:
    findings = find_fields(path)
    fields, problems = findings.fields, list(findings.problems)
    problems += dict.fromkeys(problem for field in fields for problem in field.constants.problems)
    regions: list[Region | None] = [None] * len(fields)
    if roi is not None or fit_z is not None:
        regions = list(own_regions(fields, fields, roi, fit_z))
    for field in fields:
        try:
            _ = field.source.checksums  # which show whether meta.json is as it was packed
        except BrickpoolError as error:
            problems.append(str(error))
    try:
        place_first_choice(fields)
    except BrickpoolError as error:
        problems.append(str(error))
    if as_json:
        facts = list(map(_facts, fields, regions))
        text = json.dumps({"fields": facts, "problems": problems}, indent=2)
    else:
        text = "\n\n".join(map(_describe, fields, regions))
    return Described(text, tuple(field.snapshot_note for field in fields), tuple(problems))


def _facts(field: FoundField, region: Region | None) -> dict[str, Any]:
    source = field.source
    meta = source.meta
    whole, bounds = Region.whole(source.shape), data_bounds(source)
    is_known = source.is_listed
    return {
        "name": field.name,
        "path": str(source.path),
        "format": "sidecar" if meta else "zarr" if source.zarr_array else "file",
        "kind": field.kind.value,
        "dtype": source.own_dtype.name,
        "no_data": field.voxel_format.no_data,
        "axes": source.axis_names,
        "time_points": source.times,
        "shape": source.shape,
        "brick_shape": source.brick_shape,
        "channels": source.channels,
        "stored_bricks": count_bricks(source, whole) if is_known else None,
        "grid_cells": source.table.size,
        "data_bounds": bounds.ends if bounds and is_known else None,
        "z_ranges": z_ranges(source) if is_known else None,
        "packed_roi": source.packed_region.ends,
        "window": source.value_range,
        "nbytes": pool_bytes(source, whole),
        "roi": (region or whole).ends,
        "roi_nbytes": pool_bytes(source, region or whole),
        "constants": {
            name: {"values": each.values, "origin": each.origin}
            for name in Name
            if (each := field.constants.known(name))
        },
    }


def _describe(field: FoundField, region: Region | None) -> str:
    source, facts, known = field.source, _facts(field, region), field.constants.known
    stored, cells, bands = facts["stored_bricks"], facts["grid_cells"], facts["z_ranges"] or []
    if source.is_listed:
        bricks = f"{stored:,} of {cells:,} stored ({stored / cells:.1%})"
    else:
        why = "the chunks cannot be listed" if source.zarr_array else "a load leaves out empty ones"
        bricks = f"up to {cells:,} ({why})"
    packed, window, scale = source.packed_region, facts["window"], known(Name.FIT_SCALE)
    size, calibration = known(Name.VOXEL), field.constants.calibration(field.kind)
    is_converted = source.own_dtype.name != field.voxel_format.dtype
    mask = (meta := source.meta) and meta.ct_mask
    lines = [
        ("path", facts["path"]),
        ("zarr" if source.zarr_array else "names", not meta and ", ".join(source.channel_names)),
        ("kind", f"{field.kind.label}, {facts['channels']} channel(s)"),
        ("type", f"{source.own_dtype.name}, held as " * is_converted + str(field.voxel_format)),
        ("shape", f"{format_shape(facts['shape'])} ({', '.join(source.axis_names)})"),
        ("time", source.times > 1 and f"{source.times:,} time points"),
        ("bricks", f"{bricks}, {format_shape(facts['brick_shape'])} each"),
        ("data", source.is_listed and (data_bounds(source) or "none")),
        ("in z", _ranges(bands, 1)),
        ("fit z", scale and _ranges(bands, scale.value)),
        ("packed", packed.shape != source.shape and f"{packed} only"),
        ("mask", mask and (mask.place or "an array")),
        ("window", window and f"{window[0]:g} to {window[1]:g} as the bytes 1 to 255"),
        ("", meta and meta.extras.clipping),
        ("voxel", f"{size} µm ({size.origin})" if size else "size not known"),
        ("values", calibration and f"{calibration.scale:g} {calibration.unit} to a step"),
        ("memory", format_size(facts["nbytes"])),
        ("region", region and f"{region} needs {format_size(facts['roi_nbytes'])}"),
        *(
            ("using", f"{name.label}: {each} ({each.origin})")
            for name in Name
            if name is not Name.VOXEL and (each := known(name))
        ),
    ]
    return "\n".join([field.name, *(f"  {key:<7} {value}" for key, value in lines if value)])


def _ranges(bands: list[tuple[int, int]], scale: float) -> str:
    shown = [f"{round(low * scale)}:{round(high * scale)}" for low, high in bands[:_RANGES_SHOWN]]
    more = len(bands) - len(shown)
    return ", ".join(shown) + (f" and {more} more" if more else "")
