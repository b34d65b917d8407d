"""`brickpool compare`: the places where two runs differ most."""

from dataclasses import dataclass, replace

from napari_brickpool.cli.fields import loaded_together
from napari_brickpool.cli.terminal import progress_bar, warn
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region, format_shape
from napari_brickpool.core.sizes import parse_memory
from napari_brickpool.engine.choosing import engine_for, without_token
from napari_brickpool.engine.local import LocalEngine
from napari_brickpool.model.queries import Destination, FieldRef
from napari_brickpool.model.queries.comparing import Compare, Hotspots, Hotspotted
from napari_brickpool.model.queries.files import CheckDestination, Save
from napari_brickpool.model.queries.finding import FindOne, OneField
from napari_brickpool.model.statistics import Options
from napari_brickpool.model.voxel_format import LoadOptions


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """The command's arguments, as they were typed."""

    a: str
    b: str
    out: str | None
    field: str | None
    count: int
    roi: str | None
    fit_z: str | None
    kind: str | None
    device: str
    memory: str | None
    no_data: str
    t: int | None
    dtype: str | None
    force: bool


def compare(given: Arguments) -> None:
    """All that can be checked is checked before the load, which has to wait for torch."""
    parse_memory(given.memory)
    engine = engine_for([given.a, given.b], LocalEngine())
    given = replace(given, a=without_token(given.a), b=without_token(given.b))
    reading = LoadOptions.checked(given.no_data, given.t, given.dtype)
    runs = [
        engine.run(FindOne(path, given.field, given.kind, given.roi, given.fit_z, reading))
        for path in (given.a, given.b)
    ]
    region = _common_region(given, *runs)
    destination = Destination(given.out or "", given.force, tuple(each.id for each in runs))
    if given.out is not None:
        engine.run(CheckDestination(destination, Options(("hotspots",), 0), is_table=True))
    with (
        loaded_together(engine, runs, region, given.device, given.memory, compares=True) as ids,
        progress_bar("Comparing") as progress,
    ):
        a, b = (FieldRef(id_, run.constants) for id_, run in zip(ids, runs, strict=True))
        difference = engine.run(Compare(a, b, tuple(ids), given.memory), progress)
        ids.append(difference.id)
        ref = FieldRef(difference.id, difference.constants)
        found = engine.run(Hotspots(ref, region, given.count), progress)
    if not (found.both or found.only_a or found.only_b):
        raise BrickpoolError(f"Neither run has data in {region}. {runs[0].emptiness}".strip())
    print(f"The {difference.name} of {runs[0].kind.label} over {region}, in {found.unit}:")
    _print(found)
    if not found.both:
        warn("No voxel has data in both runs, so nothing could be compared.")
    if given.out is not None:
        print(f"Wrote {engine.run(Save(found.table, found.record, destination))[0].path}")


def _common_region(given: Arguments, a: OneField, b: OneField) -> Region:
    if a.shape != b.shape:
        raise BrickpoolError(
            f"{given.a} is {format_shape(a.shape)} voxels, and {given.b} is "
            f"{format_shape(b.shape)}. Give two runs over one volume, at one level."
        )
    if (region := a.region.meet(b.region)) is None:
        raise BrickpoolError(
            f"{given.a} holds {a.region}, and {given.b} holds {b.region}. Give runs that overlap."
        )
    return region


def _print(found: Hotspotted) -> None:
    if len(found.table["value"]):
        print(*(f"{name:>11}" for name in found.table))
        for row in zip(*(column.tolist() for column in found.table.values()), strict=True):
            print(*(f"{cell:11.5g}" if isinstance(cell, float) else f"{cell:11}" for cell in row))
    elif found.both:
        print("The runs are equal wherever both have data.")
    print(
        f"Voxels with data: {found.both:,} in both runs, {found.only_a:,} only in a, "
        f"{found.only_b:,} only in b."
    )
