"""Check what a pack was asked for, and turn it into jobs."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from numpy.ma import MaskedArray

from napari_brickpool.convert.pack.jobs import PackJob
from napari_brickpool.convert.pack.missing_chunks import check_pairing, describe_holes, find_holes
from napari_brickpool.convert.pack.recipe import Recipe
from napari_brickpool.core.errors import BrickpoolError, option
from napari_brickpool.core.progress import Progress
from napari_brickpool.core.region import Region, Roi, Shape, triple
from napari_brickpool.io.destinations import check_outside_data
from napari_brickpool.io.encoding import Encoding
from napari_brickpool.io.paths import PathLike, user_path
from napari_brickpool.io.sidecar.atomic_swap import check_replaceable
from napari_brickpool.io.sidecar.reader import META
from napari_brickpool.io.volume import Channel, Volume, channels_of
from napari_brickpool.io.zarr import ome
from napari_brickpool.model.kinds import Kind, named_kind
from napari_brickpool.model.names import which_are_called
from napari_brickpool.model.units import Constant, Constants, Name
from napari_brickpool.model.voxel_format import BYTES, LoadOptions
from napari_brickpool.sources.alignment import rescaled
from napari_brickpool.sources.constant_search import find_constants
from napari_brickpool.sources.contents import Contents, roi_frame, store_shapes
from napari_brickpool.sources.datasets import (
    NORMALS,
    Dataset,
    ZarrField,
    dataset_channels,
    find_dataset,
)
from napari_brickpool.sources.mask import Mask
from napari_brickpool.sources.open_volume import is_path, open_volume, source_path
from napari_brickpool.sources.provenance import has_usual_name
from napari_brickpool.sources.sidecar_search import CACHE_FOLDER, Outline, sidecars_in
from napari_brickpool.sources.staleness import check_is_current

DEFAULT_BRICK = (32, 32, 32)
LAYOUTS = ("usual", "cache")


@dataclass(frozen=True, kw_only=True)
class PackRequest:
    """The arguments of `pack`, as given."""

    sources: Any
    out: PathLike | None = None
    brick: Any = None
    roi: Roi = None
    mask: Any = None
    window: Any = None
    no_data: Any = "auto"
    t: int | None = None
    dtype: Any = None
    level: str | int | None = None
    names: Sequence[str] | None = None
    fields: Sequence[str] | None = None
    layout: str = "usual"
    force: bool = False
    constants: Constants = field(default_factory=Constants)
    """Constants that the caller knows, such as a layer's voxel size. They override found ones."""

    @property
    def options(self) -> LoadOptions:
        return LoadOptions.checked(self.no_data, self.t, self.dtype)


def plan(request: PackRequest, progress: Progress) -> tuple[Path, list[PackJob]]:
    """Check all that can be checked in advance, and give the result's path and the jobs."""
    given = request.sources
    is_listing = np.iterable(given) and not is_path(given) and not hasattr(given, "shape")
    if not (sources := list(given) if is_listing else [given]):
        raise BrickpoolError("There is nothing to pack. Give an array or a path for each channel.")
    if request.layout not in LAYOUTS:
        raise BrickpoolError(f"There is no layout {request.layout!r}. Use {' or '.join(LAYOUTS)}.")
    level = None if request.level is None else str(request.level).strip()
    progress(0, 0, "listing chunks")
    is_one_path = len(sources) == 1 and is_path(sources[0])
    if is_one_path and (dataset := find_dataset(source_path(sources[0]), level)):
        jobs = _dataset_jobs(request, dataset, progress)
        place = jobs[0].out.parent
    else:
        jobs = [_single_job(request, sources, level, progress)]
        place = jobs[0].out
    return place, jobs


def problems_of(jobs: list[PackJob]) -> list[str]:
    problems = [each for job in jobs for each in (*job.constants.problems, *job.cautions) if each]
    if any(job.is_for_fitter and job.recipe.region.shape != job.recipe.shape for job in jobs):
        problems.append(
            "These sidecars have the names of whole fields, but hold only a region. The fitter "
            "will read the rest as no data, and will not say so."
        )
    return list(dict.fromkeys(problems))


def _single_job(
    request: PackRequest, sources: list[Any], level: str | None, progress: Progress
) -> PackJob:
    if request.fields is not None or request.layout != "usual":
        raise BrickpoolError("Fields and layouts are for a dataset folder or a manifest. Give one.")
    channels: list[Channel] = []
    cautions = []
    for source in sources:
        if isinstance(source, Channel):
            channels.append(source)
        else:
            source = source.as_volume() if hasattr(source, "as_volume") else source  # a `Field`
            if isinstance(source, MaskedArray) and source.dtype == np.uint8:
                source = source.filled(0) if request.options.no_data in ("auto", 0) else source
            volume = open_volume(source, f"Channel {len(channels)}", level, t=request.options.t)
            channels += channels_of(volume, len(channels))
            cautions.append(_snapshot_note(volume) if is_path(source) else "")
    if request.out is None:
        raise BrickpoolError(
            f"Give a name for the sidecar ({option('out', flag='-o')}). Only a dataset has usual "
            "ones."
        )
    if (names := request.names) is not None:
        if isinstance(names, str) or len(names) != len(channels):
            raise BrickpoolError(
                f"{option('names', names, flag='--name')} does not suit. Give one name for each "
                f"of the {len(channels)} channel(s)."
            )
        if not all(str(name).strip() for name in names):
            raise BrickpoolError("A channel's name is empty. Give one, or leave the names out.")
        channels = [replace(c, name=str(name)) for c, name in zip(channels, names, strict=True)]
    first = channels[0].volume
    region = Region.whole(first.shape).select(request.roi, first.label)
    job = job_for(request, channels, region, user_path(request.out), progress)
    return replace(job, cautions=(*job.cautions, *cautions))


def _snapshot_note(volume: Volume) -> str:
    """Note if a sidecar is a snapshot. An outdated one raises, since a new pack would hide that."""
    return check_is_current(volume.sidecar, by_own_path=True) if volume.sidecar else ""


def _dataset_jobs(request: PackRequest, dataset: Dataset, progress: Progress) -> list[PackJob]:
    if request.names is not None:
        raise BrickpoolError(f"{dataset.path} names its own channels. Leave the names out.")
    identity, folder = None, None if request.out is None else user_path(request.out)
    if request.layout == "cache":
        if dataset.manifest is None:
            raise BrickpoolError(
                f"{dataset.path} has no *.lasagna.json, by which the fitter's cache knows a "
                "dataset. Give one, or use the usual layout."
            )
        identity = dataset.manifest.identity()
        folder = (folder or fitter_cache()) / CACHE_FOLDER / identity

    chosen, volumes = _chosen_fields(request, dataset), {}
    names = (f"{f.name}_g{f.group}" if identity else dataset.sidecar_name(f) for f in chosen)
    outs = [(folder or _home(each)) / name for each, name in zip(chosen, names, strict=True)]
    if request.roi is not None and request.out is None:
        raise _region_in_the_way(outs[0])
    done = [out for out in outs if (out / META).exists()]
    due = [f.name for f, out in zip(chosen, outs, strict=True) if out not in done]
    if due and done and not request.force:
        raise BrickpoolError(
            f"{done[0]} already exists. Pack only what is missing "
            f"({option('fields', due, flag='--field')}), or replace it ({option('force', True)})."
        )
    for array in dict.fromkeys(entry.array for each in chosen for entry in each.entries):
        progress(0, 0, f"listing the chunks of {array.parent.name}")
        volumes[array] = open_volume(array, str(array))
    jobs = []
    for each, out in zip(chosen, outs, strict=True):
        channels = dataset_channels(each, volumes)
        own = _own_region(request.roi, dataset, channels[0].volume)
        is_bytes = channels[0].volume.dtype == np.uint8
        own_request = replace(request, window=None) if is_bytes else request
        job = job_for(own_request, channels, own, out, progress)
        if job.recipe.encoding.voxels != BYTES:
            raise BrickpoolError(
                f"The fitter reads only bytes with 0 for no data, and {channels[0].volume.label} "
                f"would be packed as {job.recipe.encoding.voxels}. Give a window for data that is "
                f"not uint8 ({option('window', 'LO:HI')}), or pack that store on its own."
            )
        jobs.append(replace(job, identity=identity, is_for_fitter=True))
    if request.window is not None and not any(job.recipe.window for job in jobs):
        raise BrickpoolError(f"The fields of {dataset.path} are uint8. Leave the window out.")
    return jobs


def fitter_cache() -> Path:
    """Give the fitter's cache folder, which follows the same rule on every system."""
    return user_path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "vc3d" / "spiral"


def check_away_from_fitter(out: Path, channels: list[Channel]) -> None:
    """Raise if a packed region would lie where the fitter would take it for the whole field."""
    folder, paths = out.parent.resolve(), (channel.volume.path for channel in channels)
    namesake = folder / out.name.partition(".respool")[0]
    homes = {
        store.parent.resolve()
        for path in filter(None, paths)
        for store in (path, *path.parents[:2])
        if store.suffix == ".zarr"
    }
    is_beside = folder in homes or ome.is_node(namesake)
    if has_usual_name(out) and (is_beside or folder.is_relative_to(fitter_cache().resolve())):
        raise _region_in_the_way(out)


def _region_in_the_way(out: Path) -> BrickpoolError:
    return BrickpoolError(
        f"The fitter looks in {out.parent}, and would take a packed region for the whole field. "
        f"Give the region a folder of its own ({option('out', flag='-o')})."
    )


def _home(zarr_field: ZarrField) -> Path:
    if isinstance(store := zarr_field.store, Path):
        return store.parent
    raise BrickpoolError(
        f"{store} is remote. Give a folder for the sidecars ({option('out', flag='-o')})."
    )


def _chosen_fields(request: PackRequest, dataset: Dataset) -> list[ZarrField]:
    asked = [request.fields] if isinstance(request.fields, str) else request.fields
    namings, chosen = list(map(dataset.naming, dataset.fields)), set[ZarrField]()
    for name in asked or ():
        if not any(flags := which_are_called(name, namings)):
            known = ", ".join(each.name for each in dataset.fields)
            raise BrickpoolError(f"{dataset.path} has no field {name!r}. It has: {known}.")
        chosen.update(compress(dataset.fields, flags))
    fields = [each for each in dataset.fields if each in chosen or not asked]
    if fields[0].name == NORMALS and len(halves := fields[0].entries) < 2:
        raise BrickpoolError(
            f"{dataset.path} has {halves[0].name}, but not the other of nx and ny. Add that store, "
            f"or name the fields to pack ({option('fields', flag='--field')})."
        )
    return fields


def _own_region(roi: Roi, dataset: Dataset, volume: Volume) -> Region:
    if roi is None:
        return Region.whole(volume.shape)
    sidecars = Contents(list(map(Outline.of, sidecars_in(dataset.path))), [])
    frame = roi_frame(volume.shape, [*store_shapes(dataset.fields), *sidecars.shapes()])
    region = Region.whole(frame).select(roi, f"the normals or coarsest field of {dataset.path}")
    return rescaled(region, frame, volume.shape, volume.label)


def job_for(
    request: PackRequest, channels: list[Channel], region: Region, out: Path, progress: Progress
) -> PackJob:
    first = channels[0].volume
    volumes = [channel.volume for channel in channels]
    is_masked = request.mask is not None
    encoding = Encoding.choose(volumes, request.options, request.window, is_masked=is_masked)
    window = encoding.window
    mask = None if request.mask is None else Mask.open(request.mask, first.shape)
    sidecars = [c.volume.sidecar for c in channels if c.volume.sidecar]
    region = _held_part(channels, region)
    if mask:
        mask.check_holds(region)
    names = [channel.name for channel in channels]
    kind = (encoding.voxels == BYTES and named_kind(names, [out.name])) or Kind.SCALAR
    if kind is not Kind.SCALAR and not window:  # 0 was no data already
        encoding = replace(encoding, counts_zeros=False)
    brick = _brick_shape(request.brick)
    recipe = Recipe(tuple(channels), brick, region, mask, encoding, kind)
    volumes += [mask.volume] if mask else []
    if region.shape != first.shape:
        check_away_from_fitter(out, channels)
    check_replaceable(out, request.force)
    check_outside_data(
        out, filter(None, (p for each in volumes for p in (each.path, *each.inputs)))
    )

    if kind.is_directional and first.path and len({(c.volume.path, c.index) for c in channels}) < 2:
        raise BrickpoolError(f"{first.label} is given twice. Give nx, and then ny.")
    if named_kind(names[::-1], []) is Kind.NORMALS and kind is not Kind.NORMALS:
        raise BrickpoolError(f"The channels are {', '.join(names)}. Normals start with nx.")
    if kind.is_directional and window:
        raise BrickpoolError(
            f"A window would spoil the normals in {first.label}. Store each component c as the "
            "byte round(127 c + 128), and leave the window out."
        )
    if kind.fills_every_channel:
        check_pairing(channels, region, mask, progress)
    if recipe.mask and (holes := recipe.over_data(find_holes(recipe.mask, recipe.region))):
        raise BrickpoolError(describe_holes(holes))
    constants = find_constants(first, kind, (names[0], out.name))
    if any(origin := _origin(channels)):
        shift = Constant.of(origin, f"the numbers of the planes in {first.label}")
        constants = constants.backed_by(Constants({Name.OFFSET: shift}))
    is_rescaled = window is not None or any(each.meta.extras.is_rescaled for each in sidecars)
    cautions = (_snapshot_note(mask.volume), mask.doubt(first.shape) or "") if mask else ()
    return PackJob(
        recipe, out, request.constants.backed_by(constants), is_rescaled, cautions=cautions
    )


def _origin(channels: list[Channel]) -> Shape:
    labels = {channel.volume.origin: channel.volume.label for channel in channels}
    if len(labels) > 1:
        starts = " and ".join(f"{label} at z = {origin[0]}" for origin, label in labels.items())
        raise BrickpoolError(f"The channels start at different planes: {starts}. Give one band.")
    return next(iter(labels))


def _held_part(channels: list[Channel], region: Region) -> Region:
    """Clip `region` to what the sources hold, so that the rest stays marked as not packed."""
    parts = {channel.volume.packed_part(region): channel.volume for channel in channels}
    if len(parts) == 1 and (part := next(iter(parts))) is not None:
        return part
    held = "; ".join(f"{volume.label} holds {part or 'none'}" for part, volume in parts.items())
    raise BrickpoolError(f"Of {region}, {held}. Give a region that all sources were packed over.")


def _brick_shape(brick: Any) -> Shape:
    if brick is None:
        return DEFAULT_BRICK
    sides = list(brick) if np.iterable(brick) else [brick]
    if isinstance(brick, str):
        words = re.split(r"\s*[,x\u00d7\s]\s*", brick.strip(" ()[]"))
        sides = [int(word) if re.fullmatch("[0-9]{1,9}", word) else word for word in words]
    sides = sides * 3 if len(sides) == 1 else sides
    if len(sides) != 3 or not all(isinstance(side, Integral) and int(side) > 0 for side in sides):
        raise BrickpoolError(f"{brick!r} is no brick shape. Give one or three positive integers.")
    return triple(sides)
