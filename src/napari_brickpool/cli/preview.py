"""`brickpool preview`: one statistic of one field, to a file."""

import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from napari_brickpool.analysis.export import (
    PICTURE_SUFFIXES,
    check_destination,
    save_array,
    save_png,
)
from napari_brickpool.cli.terminal import progress_bar, warn
from napari_brickpool.cluster import connected
from napari_brickpool.errors import BrickpoolError
from napari_brickpool.fields.colouring import Colouring
from napari_brickpool.formats.places import user_path, user_place
from napari_brickpool.progress import Progress
from napari_brickpool.region import AXES, axis_index, format_shape
from napari_brickpool.sizes import format_size, parse_size
from napari_brickpool.sources.discovery import find_one_field
from napari_brickpool.sources.kinds import Kind, parse_kind
from napari_brickpool.sources.occupancy import why_empty, why_unpacked
from napari_brickpool.sources.selection import region_of

if TYPE_CHECKING:
    from napari_brickpool.pool.brick_pool import BrickPool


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
    name: str | None,
    scheduler: str | None,
) -> None:
    destination = user_path(out)
    check_destination(destination)
    along = axis_index(int(axis) if axis in ("0", "1", "2") else axis)
    found = find_one_field(place := user_place(path), name)
    sidecar = found.source
    chosen_kind = found.kind if kind is None else parse_kind(kind, sidecar.channels)
    found = found.of_kind(chosen_kind)
    region = region_of([found], [found], roi, fit_z)
    if emptiness := why_empty(sidecar, region):
        raise BrickpoolError(emptiness)
    warn(why_unpacked(sidecar, region), *found.constants.problems)

    if memory is not None:
        parse_size(memory)

    with ExitStack() as stack:
        cluster = None if scheduler is None else stack.enter_context(connected(scheduler))
        with progress_bar("Loading bricks") as progress:
            # Imported late, so that most mistakes are reported without waiting for torch.
            from napari_brickpool.pool.loading import load_region
            from napari_brickpool.pool.spreading import Spread
            from napari_brickpool.pool.statistics import check_statistics

            check_statistics([statistic])
            spread = cluster and Spread(cluster, (place, name), found, region, device, memory)
            pool = stack.enter_context(
                spread.pool
                if spread
                else load_region(found, region, device, memory, progress, paged=True)
            )
        with progress_bar(f"Computing the {statistic}") as progress:
            content = _write(pool, destination, statistic, along, raw, progress)
        warn(spread.damage if spread else pool._damage)
        if spread:
            means = f"on the cluster's {', '.join(sorted(spread.devices))}"
        else:
            mode = "" if pool.resident else f", paged through {format_size(pool.nbytes)}"
            means = f"{pool.backend} kernels on {pool.device}{mode}"
    print(
        f"Wrote {destination}: {statistic} of {chosen_kind.label} along {AXES[along]} over "
        f"{region} ({content}; {means})"
    )


def _write(
    pool: "BrickPool", destination: Path, statistic: str, axis: int, raw: bool, progress: Progress
) -> str:
    """Says what it wrote."""
    from napari_brickpool.analysis.rendering import preview_pictures, raw_pictures
    from napari_brickpool.fields.field import Field
    from napari_brickpool.pool.devices import to_host

    with warnings.catch_warnings(action="ignore"):  # they were printed before
        field = Field(pool)
    if destination.suffix.lower() in PICTURE_SUFFIXES:
        pictures = (
            raw_pictures(field, statistic, axis, None, progress)
            if raw
            else preview_pictures(field, statistic, axis, None, Colouring.DIRECTION, progress)
        )
        save_png(destination, pictures)
        return ", ".join(picture.title for picture in pictures)
    values = to_host((pool if raw else field).preview(statistic, axis=axis, progress=progress))
    save_array(destination, values)
    meaning = "stored bytes" if raw else _meaning(field.kind, statistic, field.unit)
    return f"{format_shape(values.shape)} {values.dtype}, {meaning}"


def _meaning(kind: Kind, statistic: str, unit: str) -> str:
    if statistic == "count":
        return "valid voxels"
    if kind is not Kind.NORMALS:
        return unit
    return {"mean": "unit z, y, x", "stdev": "degrees"}.get(statistic, "stored bytes")
