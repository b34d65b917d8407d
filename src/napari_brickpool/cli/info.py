"""`brickpool info`: what a folder holds. It imports no torch."""

import json
from typing import Any

from napari_brickpool.errors import BrickpoolError
from napari_brickpool.region import Region, format_shape
from napari_brickpool.sizes import format_size
from napari_brickpool.sources.discovery import FoundField, find_fields
from napari_brickpool.sources.footprint import pool_bytes
from napari_brickpool.sources.occupancy import count_bricks, data_bounds
from napari_brickpool.sources.selection import place_first_choice


def print_info(path: str, *, as_json: bool) -> None:
    findings = find_fields(path)
    problems = list(findings.problems)
    try:
        place_first_choice(findings.fields)
    except BrickpoolError as error:
        problems.append(str(error))
    if as_json:
        fields = [_facts(field) for field in findings.fields]
        print(json.dumps({"fields": fields, "problems": problems}, indent=2))
    else:
        print("\n\n".join(_describe(field) for field in findings.fields))
    if problems:
        raise BrickpoolError("\n".join(problems))


def _facts(field: FoundField) -> dict[str, Any]:
    sidecar = field.sidecar
    whole, bounds = Region.whole(sidecar.shape), data_bounds(sidecar)
    return {
        "name": field.name,
        "path": str(sidecar.path),
        "kind": field.kind.value,
        "shape": sidecar.shape,
        "brick_shape": sidecar.brick_shape,
        "channels": sidecar.channels,
        "stored_bricks": count_bricks(sidecar, whole),
        "grid_cells": sidecar.table.size,
        "data_bounds": bounds and list(zip(bounds.start, bounds.stop, strict=True)),
        "nbytes": pool_bytes(sidecar, whole),
    }


def _describe(field: FoundField) -> str:
    facts = _facts(field)
    stored, cells = facts["stored_bricks"], facts["grid_cells"]
    lines = {
        "path": facts["path"],
        "kind": f"{field.kind.label}, {facts['channels']} channel(s)",
        "shape": f"{format_shape(facts['shape'])} (z, y, x)",
        "bricks": f"{stored:,} of {cells:,} stored ({stored / cells:.1%}), "
        f"{format_shape(facts['brick_shape'])} each",
        "data": data_bounds(field.sidecar) or "none",
        "memory": format_size(facts["nbytes"]),
    }
    return "\n".join([field.name, *(f"  {key:<7} {value}" for key, value in lines.items())])
