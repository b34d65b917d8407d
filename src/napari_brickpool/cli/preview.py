"""`brickpool preview`: statistics of one field, to files."""

from dataclasses import dataclass, replace

from napari_brickpool.cli.fields import find_masks, loaded
from napari_brickpool.cli.terminal import progress_bar
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import MOVIE_AXES, axis_index
from napari_brickpool.core.sizes import parse_memory
from napari_brickpool.engine.choosing import engine_for
from napari_brickpool.engine.local import LocalEngine
from napari_brickpool.io.maps import local_file
from napari_brickpool.model.index_lists import pick_slices
from napari_brickpool.model.queries import Destination, Request
from napari_brickpool.model.queries.files import CheckDestination
from napari_brickpool.model.queries.finding import FindOne
from napari_brickpool.model.queries.viewing import Export
from napari_brickpool.model.statistics import Options, check_statistics, check_suits_normals
from napari_brickpool.model.units import Calibration
from napari_brickpool.model.voxel_format import LoadOptions
from napari_brickpool.sources.cells import read_cells


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """The command's arguments, as they were typed."""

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
    no_data: str
    t: int | None
    dtype: str | None
    scheduler: str | None
    force: bool


def write_preview(given: Arguments) -> None:
    """All that can be checked is checked before the load, which has to wait for torch."""
    options, calibration = _options(given, MOVIE_AXES), _calibration(given)
    engine = engine_for([given.path, given.where], LocalEngine())
    reading = LoadOptions.checked(given.no_data, given.t, given.dtype)
    found = engine.run(
        FindOne(given.path, given.field, given.kind, given.roi, given.fit_z, reading)
    )
    _options(given, found.axis_names)
    if found.kind.is_directional and not given.raw:
        check_suits_normals(options)
    if found.emptiness:
        raise BrickpoolError(found.emptiness)
    if given.slices is not None:
        pick_slices(given.slices, found.region, options.axis)
    if given.scheduler is not None and (given.where, given.where_field) != (None, None):
        raise BrickpoolError("--where does not run on a cluster. Leave it or the scheduler out.")
    fields = [found, *find_masks(engine, found, given.path, given.where, given.where_field)]
    destination = Destination(given.out, given.force, tuple(each.id for each in fields))
    engine.run(CheckDestination(destination, options))
    parse_memory(given.memory)
    with (
        loaded(
            engine, fields, given.device, given.memory, given.scheduler, fills=given.slices is None
        ) as ref,
        progress_bar(f"Computing the {', '.join(options.statistics)}") as progress,
    ):
        request = Request(replace(ref, calibration=calibration), found.region, options, given.raw)
        files = engine.run(Export(request, destination), progress)
    some = "" if given.slices is None else "the chosen slices of "
    for each in files:
        print(
            f"Wrote {each.path}: {each.statistic} of {found.kind.label} along "
            f"{found.axis_names[options.axis]} over {some}{found.region} "
            f"({each.content}; {each.means})"
        )


def _options(given: Arguments, axis_names: str) -> Options:
    names = check_statistics(given.stat.lower().replace(",", " ").split())
    axis = given.axis.strip()
    if given.cells is not None:
        read_cells(given.cells)
    if given.mu is not None and "radiograph" not in names:
        raise BrickpoolError("--mu belongs to --stat radiograph. Add that, or leave it out.")
    return Options(
        names,
        axis_index(int(axis) if axis in ("0", "1", "2") else axis, axis_names),
        slices=given.slices,
        offset=None if given.offset is None else local_file(given.offset),
        cells=given.cells,
        mu=given.mu,
    )


def _calibration(given: Arguments) -> Calibration | None:
    if (given.scale is None) != (given.unit is None) or (given.raw and given.unit is not None):
        raise BrickpoolError("Give --scale and --unit together, and not with --raw.")
    return None if given.scale is None else Calibration(scale=given.scale, unit=given.unit or "")
