"""The commands that work something out: `normals`, `umbilicus`, `trace`, `label` and `unroll`."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from napari_brickpool.cli.fields import loaded_together
from napari_brickpool.cli.terminal import progress_bar, warn
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region, format_shape, triple
from napari_brickpool.core.sizes import parse_memory
from napari_brickpool.engine.local import LocalEngine
from napari_brickpool.io.destinations import check_outside_data
from napari_brickpool.io.paths import user_path
from napari_brickpool.io.sidecar.atomic_swap import check_replaceable
from napari_brickpool.model.marks import umbilicus_set
from napari_brickpool.model.patch_report import describe_patch
from napari_brickpool.model.positions import FIT_VOXELS, Frame, as_index, chosen_frame, parse_xyz
from napari_brickpool.model.queries import Destination, FieldId, FieldRef
from napari_brickpool.model.queries import solving as q
from napari_brickpool.model.queries.files import CheckDestination, Place, ReadFile, Save
from napari_brickpool.model.queries.finding import FindOne, OneField
from napari_brickpool.model.queries.marks import WriteMarks, WriteSurface
from napari_brickpool.model.queries.sheets import Sample, Unrolled
from napari_brickpool.model.queries.sidecars import Pack
from napari_brickpool.model.solving import RHOS, SIGMAS, Scales
from napari_brickpool.model.statistics import Options
from napari_brickpool.model.voxel_format import LoadOptions
from napari_brickpool.sheets.frames import Setting
from napari_brickpool.sources.alignment import place
from napari_brickpool.sources.inputs import inputs_of
from napari_brickpool.sources.open_volume import open_volume

_WIDEST_HALO = math.ceil(4 * (SIGMAS[1] + RHOS[1]))


@dataclass(frozen=True)
class Run:
    """What all of these commands are given."""

    out: str
    device: str
    memory: str | None
    force: bool

    def __post_init__(self) -> None:
        parse_memory(self.memory)


class Scan(NamedTuple):
    """How the scan is opened."""

    path: str
    field: str | None
    roi: str | None
    no_data: str
    t: int | None
    dtype: str | None


class _Inputs:
    """An engine, and the fields that a command has found in it."""

    def __init__(self, run: Run) -> None:
        self.run, self.engine = run, LocalEngine()
        self.found: list[OneField] = []

    def find(
        self,
        path: str,
        name: str | None,
        roi: str | None = None,
        no_data: str = "auto",
        t: int | None = None,
        dtype: str | None = None,
    ) -> OneField:
        options = LoadOptions.checked(no_data, t, dtype)
        self.found.append(found := self.engine.run(FindOne(path, name, None, roi, None, options)))
        if found.emptiness:
            raise BrickpoolError(found.emptiness)
        return found

    def loading(self, region: Region) -> AbstractContextManager[list[FieldId]]:
        """Bricks are loaded as the work needs them."""
        run = self.run
        return loaded_together(self.engine, self.found, region, run.device, run.memory, fills=False)

    def refs(self, ids: Sequence[FieldId]) -> list[FieldRef]:
        return [FieldRef(id_, own.constants) for id_, own in zip(ids, self.found, strict=True)]

    def destination(self, *also_protected: str) -> Destination:
        ids = tuple(each.id for each in self.found)
        return Destination(self.run.out, self.run.force, ids, also_protected)

    def frame(self, name: str) -> Frame:
        """Give what the command's positions and files count in."""
        first = self.found[0]
        if name == "auto":
            return chosen_frame(first.constants, FIT_VOXELS)
        return Setting(self.engine.footprint(first.id), first.constants).frame(name)


def normals(run: Run, scan: Scan, scales: Scales, coherence: str | None) -> None:
    inputs = _Inputs(run)
    found, engine = inputs.find(*scan), inputs.engine
    outs, whole = list(filter(None, (run.out, coherence))), engine.found(found.id).whole
    if len({user_path(each).resolve() for each in outs}) < len(outs):
        raise BrickpoolError("The normals and the coherence need a sidecar each. Give two names.")
    for out in map(user_path, outs):
        check_outside_data(out, inputs_of([engine.found(found.id).source]))
        check_replaceable(out, run.force)
    # The scan around the region is loaded too, since the filters reach beyond its edges.
    ends = np.add((found.region.start, found.region.stop), [[-_WIDEST_HALO], [_WIDEST_HALO]])
    with inputs.loading(Region(*map(triple, ends)).clip(whole)) as ids:
        room = q.Room(tuple(ids), run.memory)
        made = engine.run(q.EstimateNormals(inputs.refs(ids)[0], scales, room, found.region))
        ids += [each.id for each in made]
        with progress_bar("Estimating normals") as progress:
            engine.run(q.FillEstimate(*ids[1:]), progress)
        for loaded, name in zip(made, outs, strict=False):
            with progress_bar("Packing") as progress:
                options = {"out": name, "force": run.force}
                packed = engine.run(Pack(loaded.id, options, loaded.constants), progress)
            warn(*packed.problems)
            print(f"{name}: {packed.summary}")


def umbilicus(run: Run, path: str, field: str, roi: str | None, frame: str) -> None:
    inputs = _Inputs(run)
    found, written_in = inputs.find(path, field, roi), inputs.frame(frame)
    with inputs.loading(found.region) as ids, progress_bar("Finding the umbilicus") as progress:
        query = q.FindUmbilicus(inputs.refs(ids)[0], found.region)
        points, confidence = inputs.engine.run(query, progress)
        table = umbilicus_set("umbilicus", points, confidence).table(None)
        on = ids[0], found.constants, inputs.destination()
        written = inputs.engine.run(WriteMarks("umbilicus", table, *on, _name(frame, written_in)))
    print(f"{'x':>10} {'y':>10} {'z':>10} confidence")
    for point, own in zip(written_in.from_voxels(points), confidence, strict=True):
        print(*(f"{each:10.1f}" for each in point[::-1]), f"{own:10.2f}")
    print(written)


def trace(
    run: Run,
    path: str,
    field: str,
    scan: Scan | None,
    points: Sequence[str],
    size: float,
    step: float,
    frame: str,
) -> None:
    inputs, typed = _Inputs(run), list(map(parse_xyz, points))
    found, counted_in = inputs.find(path, field), inputs.frame(frame)
    if scan is not None:
        other = inputs.find(*scan)
        sources = [inputs.engine.found(each.id).source for each in (found, other)]
        if place(sources)[0].ratio != (1, 1, 1):
            raise BrickpoolError("The scan is coarser than the normals. Give a finer level of it.")
    clicks = np.array([as_index(each, counted_in.world) for each in typed])
    for text, is_inside in zip(points, found.region.holds(clicks.round()), strict=True):
        if not is_inside:
            raise BrickpoolError(
                f"x, y, z = {text} {counted_in.name} lies outside the normals "
                f"({counted_in.ranges(found.region, found.axis_names)}). Check --frame."
            )
    with inputs.loading(found.region) as ids, progress_bar("Tracing") as progress:
        own, *others = inputs.refs(ids)
        query = q.TraceSheet(own, next(iter(others), None), clicks, size, step)
        traced, on = inputs.engine.run(query, progress), (ids[0], found.constants)
        print(
            inputs.engine.run(
                WriteSurface(traced.grid, *on, inputs.destination(), _name(frame, counted_in))
            )
        )
    print(describe_patch(traced, clicks, step))
    if not others:
        print("It follows the normals alone. Give --scan to hold it in the middle of its sheet.")


def label(
    run: Run,
    scan: Scan,
    seeds: str,
    beta: float,
    normals: str | None,
    probabilities: str | None,
) -> None:
    inputs = _Inputs(run)
    found, engine = inputs.find(*scan), inputs.engine
    if normals is not None and inputs.find(normals, "normals").shape != found.shape:
        raise BrickpoolError(f"The normals in {normals} have another shape than {scan.path}.")
    volume, destination = open_volume(seeds, seeds), inputs.destination(seeds)
    outs = [replace(destination, path=each) for each in (run.out, probabilities) if each]
    if len({user_path(each.path).resolve() for each in outs}) < len(outs):
        raise BrickpoolError("The labels and the probabilities need a file each. Give two names.")
    for each in outs:
        if user_path(each.path).suffix.lower() not in (".tif", ".tiff", ".npy"):
            raise BrickpoolError(f"Cannot write a volume to {each.path}. End it in .tif or .npy.")
        engine.run(CheckDestination(each, Options(("labels",), 0)))
    if volume.shape not in (found.shape, found.region.shape) or volume.channels > 1:
        raise BrickpoolError(
            f"{seeds} is {format_shape(volume.shape)} voxels. Give one channel of seeds in the "
            f"shape of the region, {format_shape(found.region.shape)}, or of the whole scan."
        )
    part = found.region if volume.shape == found.shape else Region.whole(volume.shape)
    painted = volume.read(part, slice(0, 1))[0]
    with inputs.loading(found.region) as ids, progress_bar("Labelling") as progress:
        own, *others = inputs.refs(ids)
        room = q.Room(tuple(ids), run.memory)
        query = q.Walk(own, found.region, painted, beta, room, next(iter(others), None))
        walked = engine.run(query, progress)
        for each, values in zip(outs, (walked.labels, walked.probabilities), strict=False):
            print(f"Wrote {engine.run(Save(values, walked.record, each))[0].path}")


def unroll(
    run: Run,
    scan: Scan,
    axis: str,
    at: tuple[int | None, float | None],
    step: float,
    frame: str,
    is_rounded: bool,
) -> None:
    inputs, (z, radius) = _Inputs(run), at
    if (z is None) == (radius is None):
        raise BrickpoolError("Give --z for angle against radius, or --radius for angle against z.")
    found, engine = inputs.find(*scan), inputs.engine
    if z is not None:
        found.region.select(z, scan.path)
    engine.run(CheckDestination(destination := inputs.destination(axis), Options(("unroll",), 0)))
    content = engine.run(ReadFile("umbilicus", (axis,)))
    with inputs.loading(found.region) as ids, progress_bar("Unrolling") as progress:
        given = "" if frame == "auto" else frame
        placed = engine.run(Place(content, ids[0], found.constants, given, insists=bool(given)))
        if placed.frame is None:
            raise BrickpoolError(placed.reason)
        warn(placed.fit.text)
        section = Unrolled(placed.points, z, radius or 0, is_rounded)
        sampled = engine.run(Sample(inputs.refs(ids)[0], section, step), progress)
        (file,) = engine.run(Save(sampled.values, sampled.record, destination, sampled.pictures))
    print(f"Wrote {file.path}: {sampled.record['section']}, around an axis in {placed.frame.name}.")


def _name(typed: str, frame: Frame) -> str:
    return frame.name if typed == "auto" else typed
