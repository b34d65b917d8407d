"""Choose which fields load together, the voxels that they share, and a CT scan under them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from napari_brickpool.core.errors import BrickpoolError, option
from napari_brickpool.core.region import Region, Roi, Shape, format_shape, parse_range
from napari_brickpool.io.manifest import SCROLL_FILE
from napari_brickpool.io.paths import Place, PlaceLike
from napari_brickpool.io.zarr import ome
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.units import Constants, Name, from_fit_z
from napari_brickpool.sources.alignment import MAX_RATIO, Placement, place, rescaled, whole_ratio
from napari_brickpool.sources.discovery import find_one_field, starting_place
from napari_brickpool.sources.found_field import FoundField
from napari_brickpool.sources.sidecar_search import CACHE_FOLDER


def first_choice(fields: Sequence[FoundField]) -> list[FoundField]:
    """Choose what loads by default: named fields, a cache's newest run, and no signed distance."""
    cached = [field for field in fields if field.source.path.parent.parent.name == CACHE_FOLDER]
    newest = max(cached, key=lambda field: field.source.modified, default=None)
    current = [
        field
        for field in fields
        if newest is None
        or field.is_named
        or field not in cached
        or field.source.path.parent == newest.source.path.parent
    ]
    return [f for f in current if f.is_named or f.kind is not Kind.SIGNED_DISTANCE] or current


def place_fields(
    chosen: Sequence[FoundField], among: Sequence[FoundField]
) -> tuple[Placement, ...]:
    """Align `chosen` in the voxels of the normals or gradient beside them, chosen or not."""
    if not chosen:
        raise BrickpoolError("No field is ticked. Tick one to load it.")
    folders = {field.source.path.parent for field in chosen}
    lenders = [
        field.source
        for field in among
        if field.kind.defines_frame and field.source.path.parent in folders
    ]
    return tuple(place([field.source for field in chosen], lenders))


def frame_constants(chosen: Sequence[FoundField], placements: Sequence[Placement]) -> Constants:
    """Merge the fields' constants, converted to their common frame."""
    pairs = list(zip(chosen, placements, strict=True))
    fields = [pair for pair in pairs if not pair[0].is_ct] or pairs  # a CT follows the fields
    return reduce(Constants.backed_by, (f.constants.of_frame(p.ratio) for f, p in fields))


def region_of(
    chosen: Sequence[FoundField], among: Sequence[FoundField], roi: Roi, fit_z: str | None
) -> Region:
    """Convert a command's region to the voxels of the frame in which `chosen` are aligned."""
    first = place_fields(chosen, among)[0]
    if roi is None and fit_z is None:
        return chosen[0].whole if first.ratio == (1, 1, 1) else Region.whole(first.frame)
    return rescaled(*_as_typed(chosen, among, roi, fit_z), first.frame, first.source.path)


def own_regions(
    chosen: Sequence[FoundField], among: Sequence[FoundField], roi: Roi, fit_z: str | None
) -> list[Region]:
    """Convert a command's region to each field's own voxels."""
    if roi is None and fit_z is None:
        return [each.whole for each in chosen]
    region, frame = _as_typed(chosen, among, roi, fit_z)
    return [rescaled(region, frame, each.source.shape, each.source.path) for each in chosen]


def _as_typed(
    chosen: Sequence[FoundField], among: Sequence[FoundField], roi: Roi, fit_z: str | None
) -> tuple[Region, Shape]:
    """Parse a region, and give the shape whose voxels it counts. `fit_z` is z in fit voxels."""
    frame, name = chosen[0].roi_frame, str(chosen[0].source.path)
    is_own = frame == chosen[0].source.shape
    whole = chosen[0].whole if is_own else Region.whole(frame)
    region = whole.select(roi, name if is_own else "the dataset's normals or coarsest field")
    if fit_z is None:
        return region, frame
    if region.ends[0] != whole.ends[0]:
        raise BrickpoolError("The z range is given twice. Write ':' for z in the region.")
    placements = place_fields(chosen, among)
    constants = frame_constants(chosen, placements)
    if (scale := constants.known(Name.FIT_SCALE)) is None and constants.problems:
        raise BrickpoolError(
            "\n".join((f"The fit voxels of {name} are not known.", *constants.problems))
        )
    if scale is None:
        raise BrickpoolError(
            f"No {SCROLL_FILE} gives the lasagna_scale of {name}, so its fit voxels are not "
            f"known. Add that file to the dataset, or give the range in voxels ({option('roi')})."
        )
    finer = whole_ratio(placements[0].frame, frame)
    coarser = whole_ratio(frame, placements[0].frame)
    size = scale.value * finer[0] if finer else scale.value / (coarser or (1,))[0]
    asked = parse_range(fit_z)
    low, high = from_fit_z(asked.start or 0, asked.stop or 0, size)
    band = slice(low, None if asked.stop is None else high)
    ends = whole.select(band, f"{name}, at {size:g} fit voxels to a voxel").ends[0]
    return region.along(0, *ends), frame


def place_first_choice(fields: Sequence[FoundField]) -> tuple[Placement, ...]:
    return place_fields(first_choice(fields), fields)


def find_ct(path: PlaceLike, frame: Shape) -> FoundField:
    """Open a CT scan. A multiscale store gives the level whose voxels are nearest to `frame`'s."""
    place, store = starting_place(path), None
    if ome.is_node(place) and not ome.is_array(place):
        shapes = ome.level_shapes(place)
        suited = {level: far for level in shapes if (far := _distance(shapes[level], frame))}
        if not suited:
            found = "; ".join(f"level {k.name} is {format_shape(v)}" for k, v in shapes.items())
            raise _misfit(place, found or "no level holds chunks", frame)
        store, place = place, min(suited, key=suited.__getitem__)
    found_ct = find_one_field(place)
    if _distance(shape := found_ct.source.shape, frame) is None:
        raise _misfit(place, f"it is {format_shape(shape)}", frame)
    return replace(found_ct, kind=Kind.SCALAR, is_named=True, is_ct=True, levels_in=store)


def _distance(shape: Shape, frame: Shape) -> tuple[int, int] | None:
    """Rank a level's shape, finer before coarser. None if it does not span the frame's volume."""
    for is_coarser, ratio in enumerate((whole_ratio(shape, frame), whole_ratio(frame, shape))):
        if ratio is not None and len(set(ratio)) == 1:
            return is_coarser, math.prod(ratio)
    return None


def _misfit(place: Place, finding: str, frame: Shape) -> BrickpoolError:
    return BrickpoolError(
        f"The CT {place} cannot be aligned: {finding}, and the fields are {format_shape(frame)}. "
        f"Give the whole scan that they were made from, at a ratio of up to {MAX_RATIO}."
    )
