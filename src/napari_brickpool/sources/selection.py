"""Which of the fields found to load together, and in whose voxels."""

from collections.abc import Sequence

from napari_brickpool.errors import BrickpoolError
from napari_brickpool.sources.alignment import Placement, place
from napari_brickpool.sources.discovery import CACHE_FOLDER, FoundField
from napari_brickpool.sources.kinds import Kind


def first_choice(fields: Sequence[FoundField]) -> list[FoundField]:
    """Those asked for by name. Of the rest, no signed distance and only a cache's newest run."""
    cached = [field for field in fields if field.sidecar.path.parent.parent.name == CACHE_FOLDER]
    newest = max(cached, key=lambda field: field.sidecar.modified, default=None)
    current = [
        field
        for field in fields
        if newest is None
        or field.is_named
        or field not in cached
        or field.sidecar.path.parent == newest.sidecar.path.parent
    ]
    return [f for f in current if f.is_named or f.kind is not Kind.SIGNED_DISTANCE] or current


def place_fields(
    chosen: Sequence[FoundField], among: Sequence[FoundField]
) -> tuple[Placement, ...]:
    """Ranges stay in the voxels of the normals or gradient beside `chosen`, ticked or not."""
    if not chosen:
        raise BrickpoolError("No field is ticked. Tick one to load it.")
    folders = {field.sidecar.path.parent for field in chosen}
    lenders = [
        field.sidecar
        for field in among
        if field.kind in (Kind.NORMALS, Kind.GRADIENT_MAGNITUDE)
        and field.sidecar.path.parent in folders
    ]
    return tuple(place([field.sidecar for field in chosen], lenders))


def place_first_choice(fields: Sequence[FoundField]) -> tuple[Placement, ...]:
    return place_fields(first_choice(fields), fields)
