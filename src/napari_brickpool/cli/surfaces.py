"""`brickpool check-surfaces`: surfaces in the order of their disagreement with the normals."""

import math
import sys
from collections.abc import Container
from dataclasses import dataclass, replace

from napari_brickpool.cli.fields import find_masks, loaded
from napari_brickpool.cli.terminal import progress_bar, warn
from napari_brickpool.core.sizes import parse_memory
from napari_brickpool.engine.local import LocalEngine
from napari_brickpool.model.queries import Destination
from napari_brickpool.model.queries.files import CheckDestination, Place, ReadFile, Save
from napari_brickpool.model.queries.finding import FindOne
from napari_brickpool.model.queries.sheets import Rank
from napari_brickpool.model.results import Record, Table
from napari_brickpool.model.statistics import Options

_PRINTED_ROWS = 20


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """The command's arguments, as they were typed."""

    path: str
    surfaces: list[str]
    out: str | None
    frame: str
    field: str
    where: str | None
    where_field: str | None
    device: str
    memory: str | None
    force: bool


def check_surfaces(given: Arguments) -> None:
    """Print the ranking. Exit with 1 if a surface cannot be read, or if none meets a normal."""
    parse_memory(given.memory)
    found = (engine := LocalEngine()).run(FindOne(given.path, given.field))
    fields = [found, *find_masks(engine, found, given.path, given.where, given.where_field)]
    destination = Destination(given.out or "", given.force, tuple(each.id for each in fields))
    check = CheckDestination(destination, Options(("angle",), 0), is_table=True)
    if given.out is not None:
        engine.run(check)
    with progress_bar("Reading surfaces") as progress:
        files = engine.run(ReadFile("surfaces", tuple(given.surfaces)), progress)
    if given.out is not None:
        destination = replace(destination, folders=tuple(files.folders.values()))
        engine.run(replace(check, destination=destination))
    with loaded(engine, fields, given.device, given.memory, fills=False) as normals:
        placed = engine.run(Place(files, normals.id, found.constants, given.frame, insists=True))
        assert placed.frame is not None
        remedy = f" Try --frame {placed.fit.better.split()[0]}." if placed.fit.better else ""
        warn(*files.problems.values(), placed.fit.text + remedy)
        with progress_bar("Checking surfaces") as progress:
            table, record = engine.run(
                Rank(normals, placed.grids, files.problems, placed.frame), progress
            )
    print(f"{len(files.folders):,} surface(s), taken as {placed.frame}. Angles to the normals:")
    _print(table, len(files.folders) if given.out is None else _PRINTED_ROWS, files.problems)
    if given.out is not None:
        sources: Record = {key: record[key] for key in ("source", "where") if key in record}
        print(f"Wrote {engine.run(Save(table, sources, destination))[0].path}")
    if files.problems or not any(table["coverage"] > 0):
        sys.exit(1)


def _print(table: Table, most: int, unreadable: Container[str]) -> None:
    """Print the first rows. The reason why a surface is unreadable was printed before."""
    print(f"{'median':>7} {'90%':>7} {'coverage':>9}  surface")
    names = "median_degrees", "p90_degrees", "coverage", "surface", "problem"
    for median, p90, coverage, name, problem in zip(*(table[n][:most] for n in names), strict=True):
        scores = " " * 25 if math.isnan(median) else f"{median:7.1f} {p90:7.1f} {coverage:9.0%}"
        print(
            f"{scores}  {name if name.isprintable() else ascii(name)}",
            *filter(None, ["unreadable" if name in unreadable else problem]),
            sep=": ",
        )
    if (more := len(table["surface"]) - most) > 0:
        print(f"and {more:,} more")
