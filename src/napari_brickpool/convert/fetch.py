"""`fetch`: copy a region of remote fields into local sidecars, as a pack that can be resumed."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_brickpool.convert.pack.jobs import PackJob, fetched_version
from napari_brickpool.convert.pack.planning import PackRequest, job_for
from napari_brickpool.convert.pack.recipe import BLOCK_BYTES
from napari_brickpool.convert.parallel import in_order
from napari_brickpool.core.errors import BrickpoolError, option
from napari_brickpool.core.progress import Progress
from napari_brickpool.core.region import Region
from napari_brickpool.io.files import read_json_object
from napari_brickpool.io.paths import digest
from napari_brickpool.io.sidecar.meta import EXTRAS, FETCHED
from napari_brickpool.io.sidecar.reader import META, Sidecar, open_sidecar
from napari_brickpool.io.sidecar.volume import SidecarVolume
from napari_brickpool.io.volume import Channel
from napari_brickpool.model.kinds import CHANNEL_NAMES, Kind, named_kind
from napari_brickpool.model.voxel_format import BYTES
from napari_brickpool.sources.found_field import FoundField

_CARRIED_OVER = ("ct_mask", "lasagna_identity")


def plan_fetch(
    fields: Sequence[FoundField],
    regions: Sequence[Region],
    out: Path,
    force: bool,
    progress: Progress,
) -> tuple[list[PackJob], list[Path]]:
    """Give the jobs to run, and the sidecars that an earlier run of this fetch has finished.

    `out` is the sidecar itself if one field was given by its own address, and else their folder.
    """
    jobs, finished = [], []
    fields = [field.with_options(field.options) for field in fields]  # a series raises
    is_single = len(fields) == 1 and fields[0].is_named
    for field, own in zip(fields, regions, strict=True):
        if emptiness := field.why_empty(own):
            raise BrickpoolError(emptiness)
        target = out if is_single else out / _usual_name(field, fields)
        source, carried = field.source, _carried_over(field)
        brick = source.brick_shape if source.sidecar else None
        earlier = None if force else _earlier_fetch(target)
        replaces = force or earlier is not None  # an earlier fetch is checked below
        # The bytes of a plain uint8 store stay in the format that every program reads.
        is_plain = field.voxel_format == replace(BYTES, no_data=None)
        request = PackRequest(
            sources=None,
            no_data=0 if is_plain else field.voxel_format.no_data,
            brick=brick,
            force=replaces,
            constants=field.constants,
        )
        job = replace(
            job_for(request, _channels(field), own, target, progress),
            fetch=digest(str(source.path), source.channel_names, own.ends),
            zeros_are_values=is_plain,
            more_meta=carried,
            is_for_fitter=not is_single,
        )
        if earlier is None:
            jobs.append(job)
        else:
            _check_is_same(earlier, job, progress)
            finished.append(target)
    return jobs, finished


def _channels(field: FoundField) -> list[Channel]:
    """List a field's channels, named so that the copy keeps its kind in a folder of any name."""
    source = field.source
    names = [name or f"channel_{index}" for index, name in enumerate(source.channel_names)]
    if field.kind is not Kind.SCALAR and named_kind(names, []) is not field.kind:
        names = list(CHANNEL_NAMES[field.kind][: len(names)])
    if source.members:
        return [replace(each, name=name) for each, name in zip(source.members, names, strict=True)]
    volume = SidecarVolume(field.sidecar, field.kind)
    return [Channel(volume, index, name) for index, name in enumerate(names)]


def _carried_over(field: FoundField) -> dict[str, Any]:
    meta = field.sidecar.raw_meta if field.source.sidecar else {}
    return {key: meta[key] for key in _CARRIED_OVER if meta.get(key)}


def _usual_name(field: FoundField, among: Sequence[FoundField]) -> str:
    name = field.sidecar_name
    is_shared = sum(other.sidecar_name == name for other in among) > 1
    return f"{field.source.path.parent.name}_{name}" if is_shared else name


def _earlier_fetch(target: Path) -> Path | None:
    with suppress(BrickpoolError):
        return target if FETCHED in read_json_object(target / META).get(EXTRAS, {}) else None
    return None


def _check_is_same(earlier: Path, job: PackJob, progress: Progress) -> None:
    """Raise unless `earlier` is a sound copy of what the source holds now."""
    remedy = f"Fetch it again with {option('force', True)}, or choose another name."
    progress(0, 0, "asking whether the source has changed")
    if (version := fetched_version(job)) is None:
        raise BrickpoolError(
            f"{earlier} already exists, and the server sends nothing that shows whether its source "
            f"has changed since. {remedy}"
        )
    if read_json_object(earlier / META)[EXTRAS][FETCHED] != version:
        raise BrickpoolError(
            f"{earlier} already exists, but is a copy of another region, or of another version of "
            f"the source. {remedy}"
        )
    try:
        _read_all(open_sidecar(earlier), progress)
    except BrickpoolError as error:
        raise BrickpoolError(
            f"{earlier} was fetched, but is not sound. {remedy}\n{error}"
        ) from None


def _read_all(sidecar: Sidecar, progress: Progress) -> None:
    """Read every brick, which raises if one fails its checksum."""
    volume = SidecarVolume(sidecar, Kind.SCALAR)  # with checksums, the kind does not matter
    rows = np.arange(1, len(sidecar.coords), dtype=np.int32)
    parts = np.array_split(rows, max(len(rows) * sidecar.brick_bytes // BLOCK_BYTES, 1))
    with closing(in_order(volume.read_rows, parts, 2 * BLOCK_BYTES)) as results:
        for done, _ in enumerate(results, 1):
            progress(done, len(parts), f"checking {sidecar.path.name}")
