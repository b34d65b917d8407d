"""`fetch`: local sidecars of a region of remote fields. It is a pack that can be resumed."""

import hashlib
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from napari_brickpool.convert.pack_jobs import PackJob
from napari_brickpool.convert.planning import PackRequest, job_for
from napari_brickpool.errors import BrickpoolError
from napari_brickpool.formats.sidecar import Sidecar, open_sidecar
from napari_brickpool.formats.sidecar_meta import EXTRAS, FETCHED
from napari_brickpool.formats.sidecar_volume import SidecarVolume
from napari_brickpool.formats.volume import Channel
from napari_brickpool.progress import Progress
from napari_brickpool.region import Region
from napari_brickpool.sources.alignment import Placement
from napari_brickpool.sources.discovery import FoundField
from napari_brickpool.sources.editions import version_of
from napari_brickpool.sources.kinds import CHANNEL_NAMES, Kind, named_kind
from napari_brickpool.sources.occupancy import why_empty
from napari_brickpool.sources.zarr_source import ZarrSource

_CARRIED_OVER = ("ct_mask", "lasagna_identity")


def plan_fetch(
    fields: Sequence[FoundField],
    placements: Sequence[Placement],
    region: Region,
    out: Path,
    force: bool,
    progress: Progress,
) -> tuple[list[PackJob], list[Path]]:
    """The jobs, and the sidecars that an earlier run of the same fetch has finished.

    `out` is the sidecar if one was asked for by its own address, and else their folder.
    """
    jobs, finished = [], []
    is_single = len(fields) == 1 and fields[0].is_named
    for field, placement in zip(fields, placements, strict=True):
        own = placement.own_region(region)
        if emptiness := why_empty(field.source, own):
            raise BrickpoolError(emptiness)
        target = out if is_single else out / _usual_name(field, fields)
        identity = _identity(field, own)
        if not force and _was_fetched(target, identity):
            finished.append(target)
            continue
        source, carried = field.source, _carried_over(field)
        brick = source.brick_shape if isinstance(source, Sidecar) else None
        request = PackRequest(sources=None, brick=brick, force=force, constants=field.constants)
        job = job_for(request, _channels(field), own, target, progress)
        jobs.append(replace(job, fetched=identity, more_meta=carried, is_for_fitter=not is_single))
    return jobs, finished


def _channels(field: FoundField) -> list[Channel]:
    """Named so that the copy is of the same kind, whatever its folder is called."""
    source = field.source
    names = [name or f"channel_{index}" for index, name in enumerate(source.channel_names)]
    if field.kind is not Kind.SCALAR and named_kind(names, []) is not field.kind:
        names = list(CHANNEL_NAMES[field.kind][: len(names)])
    if isinstance(source, ZarrSource):
        return [replace(each, name=name) for each, name in zip(source.members, names, strict=True)]
    volume = SidecarVolume(field.sidecar)
    return [Channel(volume, index, name) for index, name in enumerate(names)]


def _carried_over(field: FoundField) -> dict[str, Any]:
    meta = field.source.raw_meta if isinstance(field.source, Sidecar) else {}
    return {key: meta[key] for key in _CARRIED_OVER if meta.get(key)}


def _usual_name(field: FoundField, among: Sequence[FoundField]) -> str:
    source, name = field.source, field.source.path.name
    if isinstance(source, Sidecar):
        is_shared = sum(other.source.path.name == name for other in among) > 1
        return f"{source.path.parent.name}_{name}" if is_shared else name
    assert isinstance(source, ZarrSource)
    if field.kind is not Kind.NORMALS and sum(f.source.path == source.path for f in among) > 1:
        stem, dot, suffixes = name.partition(".")
        name = f"{stem}_{source.channel_names[0].replace('/', '_')}{dot}{suffixes}"
    level = source.array.name if source.array.name.isdecimal() else "0"
    return f"{name}.respool_g{level}{'_pair' * (field.kind is Kind.NORMALS)}"


def _identity(field: FoundField, region: Region) -> str:
    """A source whose versions cannot be told apart gets a new one each time."""
    source = field.source
    facts = str(source.path), source.channel_names, region.ends, version_of(source) or uuid.uuid4()
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _was_fetched(target: Path, identity: str) -> bool:
    with suppress(BrickpoolError):
        return bool(open_sidecar(target).raw_meta.get(EXTRAS, {}).get(FETCHED) == identity)
    return False
