"""`brickpool preview`: statistics of one field, to files."""

import warnings
from contextlib import ExitStack
from dataclasses import dataclass

from napari_brickpool.analysis.computation import Computation, inputs_for
from napari_brickpool.analysis.targets import Target
from napari_brickpool.cli.pools import find_masks, open_pools
from napari_brickpool.cli.terminal import progress_bar, warn
from napari_brickpool.core.cluster import connected
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import AXES, axis_index
from napari_brickpool.core.sizes import format_size, parse_memory
from napari_brickpool.io.maps import local_file
from napari_brickpool.io.paths import user_path, user_place
from napari_brickpool.model.index_lists import pick_slices
from napari_brickpool.model.kinds import Kind, parse_kind
from napari_brickpool.model.statistics import Options, check_statistics, check_suits_normals
from napari_brickpool.model.units import Calibration
from napari_brickpool.sources.cells import read_cells
from napari_brickpool.sources.discovery import find_one_field
from napari_brickpool.sources.occupancy import why_empty, why_unpacked
from napari_brickpool.sources.selection import region_of


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """As they were typed."""

    path: str
    out: str
    stat: str
    axis: str
    roi: str | None
    fit_z: str | None
    slices: str | None
    offset: str | None
    cells: str | None
    mu: float | None
    where: str | None
    where_field: str | None
    raw: bool
    kind: str | None
    scale: float | None
    unit: str | None
    device: str
    memory: str | None
    field: str | None
    scheduler: str | None
    force: bool


def write_preview(given: Arguments) -> None:
    options, calibration = _options(given), _calibration(given)
    target = Target(user_path(given.out), given.force)
    found = find_one_field(place := user_place(given.path), given.field)
    if given.kind is not None:
        found = found.of_kind(parse_kind(given.kind, found.source.channels))
    if found.kind is Kind.NORMALS and not given.raw:
        check_suits_normals(options)
    region = region_of([found], [found], given.roi, given.fit_z)
    if emptiness := why_empty(found.source, region):
        raise BrickpoolError(emptiness)
    if given.slices is not None:
        pick_slices(given.slices, region, options.axis)
    if given.scheduler is not None and (given.where, given.where_field) != (None, None):
        raise BrickpoolError("--where does not run on a cluster. Leave it or the scheduler out.")
    masks = find_masks(found, given.path, given.where, given.where_field)
    inputs = inputs_for([each.source for each in (found, *masks)], options)
    for file in target.protecting(inputs).split(options.statistics):
        file.check()
    warn(why_unpacked(found.source, region), found.snapshot_note, *found.constants.problems)
    parse_memory(given.memory)

    with ExitStack() as stack:
        cluster = (
            None if given.scheduler is None else stack.enter_context(connected(given.scheduler))
        )
        with progress_bar("Loading bricks") as progress:
            # Imported late, so that most mistakes are reported without waiting for torch.
            from napari_brickpool.analysis.export import write
            from napari_brickpool.fields.field import Field
            from napari_brickpool.pool.distributed import ClusterPool

            if cluster:
                opened_as = place, given.field
                spread = ClusterPool(cluster, opened_as, found, region, given.device, given.memory)
                pool, where = stack.enter_context(spread.pool), []
            else:
                filling = progress if given.slices is None else None
                fields = [found, *masks]
                pool, *where = open_pools(
                    fields, region, given.device, given.memory, stack, filling
                )
        with warnings.catch_warnings(action="ignore"):  # they were printed before
            field = Field(pool, calibration=calibration)
            _ = field.voxel_size_um
        query = Computation(field, region, options, next(iter(where), None), given.raw)
        with progress_bar(f"Computing the {', '.join(options.statistics)}") as progress:
            files = write(query, target, progress)
        if cluster:
            warn(spread.caution)
            means = f"on the cluster's {', '.join(sorted(spread.devices))}"
        else:
            warn(*(each.storage.caution for each in (pool, *where)))
            mode = f", paged through {format_size(pool.nbytes)}" if pool.storage.is_paged else ""
            means = f"{pool.backend} kernels on {pool.device}{mode}"
    some = "" if given.slices is None else "the chosen slices of "
    for each in files:
        print(
            f"Wrote {each.path}: {each.statistic} of {found.kind.label} along "
            f"{AXES[options.axis]} over {some}{region} ({each.content}; {means})"
        )


def _options(given: Arguments) -> Options:
    names = check_statistics(given.stat.lower().replace(",", " ").split())
    axis = given.axis.strip()
    if given.cells is not None:
        read_cells(given.cells)
    if given.mu is not None and "radiograph" not in names:
        raise BrickpoolError("--mu belongs to --stat radiograph. Add that, or leave it out.")
    return Options(
        names,
        axis_index(int(axis) if axis in ("0", "1", "2") else axis),
        slices=given.slices,
        offset=None if given.offset is None else local_file(given.offset),
        cells=given.cells,
        mu=given.mu,
    )


def _calibration(given: Arguments) -> Calibration | None:
    if (given.scale is None) != (given.unit is None) or (given.raw and given.unit is not None):
        raise BrickpoolError("Give --scale and --unit together, and not with --raw.")
    return None if given.scale is None else Calibration(scale=given.scale, unit=given.unit or "")
