"""`brickpool check-surfaces`: surfaces in the order of their disagreement with the normals."""

import math
import sys
import warnings
from collections.abc import Container
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING

from napari_brickpool.analysis.saving import save_table
from napari_brickpool.analysis.targets import CSV, Target, inputs_of
from napari_brickpool.cli.pools import find_masks, open_pools
from napari_brickpool.cli.terminal import progress_bar, warn
from napari_brickpool.core.region import Region
from napari_brickpool.core.sizes import parse_memory
from napari_brickpool.io.paths import user_path
from napari_brickpool.model.positions import Frame
from napari_brickpool.sheets.frames import Setting
from napari_brickpool.sheets.importing import SurfaceFiles, open_surfaces
from napari_brickpool.sources.alignment import Placement
from napari_brickpool.sources.discovery import FoundField, find_one_field

if TYPE_CHECKING:
    from napari_brickpool.model.records import Table

_PRINTED_ROWS = 20


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """As they were typed."""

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
    """Ends with 1 if a surface cannot be read, or if none meets a normal."""
    parse_memory(given.memory)
    found = find_one_field(given.path, given.field)
    fields = [found, *find_masks(found, given.path, given.where, given.where_field)]
    target = None
    if given.out is not None:
        inputs = inputs_of(each.source for each in fields)
        target = Target(user_path(given.out), given.force, tuple(inputs))
        target.check([CSV])
    with progress_bar("Reading surfaces") as progress:
        files = open_surfaces(given.surfaces, progress)
    if target is not None:
        (target := target.protecting(files.folders.values())).check([CSV])
    setting = Setting(
        Placement.alone(found.source), Region.whole(found.source.shape), found.constants
    )
    frame = setting.frame_for(given.frame, vertices := files.vertices)
    fit = setting.fit(vertices, frame)
    del vertices
    remedy = f" Try --frame {fit.better.split()[0]}." if fit.better else ""
    warn(
        found.snapshot_note, *found.constants.problems, *files.problems.values(), fit.text + remedy
    )

    table = _ranked(fields, files, frame, given)
    print(f"{len(files.folders):,} surface(s), taken as {frame}. Angles to the normals:")
    _print(table, _PRINTED_ROWS if target else len(files.folders), files.problems)
    if target is not None:
        sources = [{"source": str(each.opened_as[0])} for each in fields]
        save_table(target, table, sources[0] | ({"where": sources[1]} if sources[1:] else {}))
        print(f"Wrote {target.path}")
    if files.problems or not any(table["coverage"] > 0):
        sys.exit(1)


def _ranked(
    fields: list[FoundField], files: SurfaceFiles, frame: Frame, given: Arguments
) -> "Table":
    """Only the bricks that the surfaces touch are loaded."""
    with ExitStack() as stack, progress_bar("Checking surfaces") as progress:
        from napari_brickpool.fields.field import Field
        from napari_brickpool.sheets.ranking import rank_files
        from napari_brickpool.sheets.sampler import Sampler

        whole = Region.whole(fields[0].source.shape)
        pools = open_pools(fields, whole, given.device, given.memory, stack)
        with warnings.catch_warnings(action="ignore"):  # they were printed before
            normals = Sampler(Field(pools[0]), pools[1] if pools[1:] else None)
            table = rank_files(normals, files.in_voxels(frame), files.problems, frame, progress)
        warn(*(pool.storage.caution for pool in pools))
    return table


def _print(table: "Table", most: int, unreadable: Container[str]) -> None:
    """Why a surface is unreadable was printed before."""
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
