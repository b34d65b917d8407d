"""`brickpool preview`: one statistic of one sidecar, to a file."""

import warnings

from napari_brickpool.analysis.export import (
    PICTURE_SUFFIXES,
    check_destination,
    save_array,
    save_png,
)
from napari_brickpool.cli.terminal import progress_bar, warn
from napari_brickpool.errors import BrickpoolError
from napari_brickpool.fields.colouring import Colouring
from napari_brickpool.formats.files import user_path
from napari_brickpool.region import AXES, axis_index, format_shape
from napari_brickpool.sources.discovery import find_one_field
from napari_brickpool.sources.kinds import Kind, parse_kind
from napari_brickpool.sources.occupancy import why_empty, why_unpacked
from napari_brickpool.sources.selection import region_of


def write_preview(
    path: str,
    out: str,
    *,
    statistic: str,
    axis: str,
    roi: str | None,
    fit_z: str | None,
    raw: bool,
    kind: str | None,
    device: str,
    memory: str | None,
) -> None:
    destination = user_path(out)
    check_destination(destination)
    along = axis_index(int(axis) if axis in ("0", "1", "2") else axis)
    found = find_one_field(path)
    sidecar = found.sidecar
    chosen_kind = found.kind if kind is None else parse_kind(kind, sidecar.channels)
    found = found.of_kind(chosen_kind)
    region = region_of([found], [found], roi, fit_z)
    if emptiness := why_empty(sidecar, region):
        raise BrickpoolError(emptiness)
    warn(why_unpacked(sidecar, region), *found.constants.problems)

    with progress_bar("Loading bricks") as progress:
        # Imported late, so that most mistakes are reported without waiting for torch.
        from napari_brickpool.analysis.rendering import preview_pictures, raw_pictures
        from napari_brickpool.fields.field import Field
        from napari_brickpool.pool.devices import to_host
        from napari_brickpool.pool.loading import load_region
        from napari_brickpool.pool.statistics import check_statistic

        check_statistic(statistic)
        pool = load_region(found, region, device, memory, progress)
    warn(pool._damage)
    with pool, progress_bar(f"Computing the {statistic}"):
        with warnings.catch_warnings(action="ignore"):  # they were printed above
            field = Field(pool)
        if destination.suffix.lower() in PICTURE_SUFFIXES:
            pictures = (
                raw_pictures(field, statistic, along, None)
                if raw
                else preview_pictures(field, statistic, along, None, Colouring.DIRECTION)
            )
            save_png(destination, pictures)
            content = ", ".join(picture.title for picture in pictures)
        else:
            values = to_host((pool if raw else field).preview(statistic, axis=along))
            save_array(destination, values)
            meaning = "stored bytes" if raw else _meaning(chosen_kind, statistic, field.unit)
            content = f"{format_shape(values.shape)} {values.dtype}, {meaning}"
    print(
        f"Wrote {destination}: {statistic} of {chosen_kind.label} along {AXES[along]} over "
        f"{region} ({content}; {pool.backend} kernels on {pool.device})"
    )


def _meaning(kind: Kind, statistic: str, unit: str) -> str:
    if statistic == "count":
        return "valid voxels"
    if kind is not Kind.NORMALS:
        return unit
    return {"mean": "unit z, y, x", "stdev": "degrees"}.get(statistic, "stored bytes")
