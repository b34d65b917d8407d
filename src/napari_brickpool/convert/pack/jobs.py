"""Run pack jobs: write each recipe's bricks and metadata as a sidecar."""

import math
import uuid
from collections.abc import Generator, Mapping
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_brickpool.convert.pack.distributed import slab_packer, slabs_of
from napari_brickpool.convert.pack.recipe import Recipe
from napari_brickpool.convert.parallel import in_order
from napari_brickpool.core.cluster import Cluster, connected
from napari_brickpool.core.errors import BrickpoolError, blaming_a_change, option
from napari_brickpool.core.progress import Pace, Progress
from napari_brickpool.core.region import AXES, Region, format_shape
from napari_brickpool.core.sizes import format_size
from napari_brickpool.io.paths import digest
from napari_brickpool.io.sidecar.atomic_swap import replacing
from napari_brickpool.io.sidecar.journal import Version
from napari_brickpool.io.sidecar.meta import EXTRAS, FETCHED, CtMask, Extras
from napari_brickpool.io.sidecar.writer import Batch, open_journal, write_bricks, write_index
from napari_brickpool.model.units import Constants, Name
from napari_brickpool.model.voxel_format import BYTES
from napari_brickpool.sources.budgets import pool_bytes
from napari_brickpool.sources.discovery import find_one_field
from napari_brickpool.sources.occupancy import count_bricks
from napari_brickpool.sources.provenance import route_to


@dataclass(frozen=True)
class PackJob:
    recipe: Recipe
    out: Path
    constants: Constants
    is_rescaled: bool
    identity: str | None = None
    is_for_fitter: bool = False
    fetch: str | None = None
    """For a fetch, a digest of the source and the region. Such a job can be resumed."""
    zeros_are_values: bool = False
    more_meta: Mapping[str, Any] = field(default_factory=dict)
    cautions: tuple[str, ...] = ()


def run_jobs(
    jobs: list[PackJob], force: bool, progress: Progress, scheduler: str | None = None
) -> list[Extras]:
    """Run the jobs in turn, and give what each noted. Progress counts the bricks of them all."""
    plans = [job.recipe.blocks(job.recipe.tiles_with_chunks()) for job in jobs]
    with connected(scheduler) if scheduler is not None else nullcontext() as cluster:
        tally = _Tally(jobs, plans, progress)
        pairs = zip(jobs, plans, strict=True)
        return [_run_job(job, blocks, force, tally, cluster) for job, blocks in pairs]


class _Tally:
    def __init__(self, jobs: list[PackJob], plans: list[list[Region]], progress: Progress) -> None:
        self._progress, self._done, self._done_bytes = progress, 0, 0
        self._total = sum(map(_count, plans))
        self._pace = Pace(sum(map(_bytes, jobs, plans)))

    def say(self, detail: str) -> None:
        self._progress(self._done, self._total, detail or self._pace.describe(self._done_bytes))

    def add(self, job: PackJob, blocks: list[Region]) -> None:
        self._done += _count(blocks)
        self._done_bytes += _bytes(job, blocks)
        self.say("")

    def skip(self, job: PackJob, blocks: list[Region]) -> None:
        self._done += _count(blocks)
        self._pace = replace(self._pace, total_bytes=self._pace.total_bytes - _bytes(job, blocks))


def _count(blocks: list[Region]) -> int:
    return sum(math.prod(block.shape) for block in blocks)


def _bytes(job: PackJob, blocks: list[Region]) -> int:
    return (
        _count(blocks)
        * len(job.recipe.channels)
        * math.prod(job.recipe.brick)
        * job.recipe.encoding.voxels.itemsize
    )


@dataclass
class _Counts:
    """What one job has written so far. Voxels are counted only if it has a window."""

    bricks: int = 0
    voxels: int = 0
    clipped: int = 0
    zeros: int = 0


def _run_job(
    job: PackJob, blocks: list[Region], force: bool, tally: _Tally, cluster: Cluster | None
) -> Extras:
    recipe, names = job.recipe, [channel.name for channel in job.recipe.channels]
    tally.say("starting")
    waiting = partial(tally.say, f"waiting for another packer of {job.out.name}")
    with replacing(job.out, force, waiting, resumes=job.fetch is not None) as draft:
        journal, voxels = None, recipe.encoding.voxels
        counts = _Counts(zeros=_unread_voxels(recipe, blocks))
        if job.fetch is not None:
            tally.say("checking what an earlier run left")
            journal = open_journal(
                draft, len(names), recipe.brick, voxels, _entry_versions(job, blocks)
            )
            kept = journal.entries[1:]
            tally.skip(job, blocks[: len(kept)])
            blocks, counts.bricks = blocks[len(kept) :], sum(len(cells) for cells, _ in kept)
        with closing(_batches(job, blocks, counts, tally, cluster)) as batches:
            entries = write_bricks(draft, recipe.brick, names, batches, journal, voxels)
        tally.say(f"finishing {job.out.name}")
        recipe.recheck()
        _check_has_data(recipe, counts)
        meta = _meta(job, counts)
        write_index(draft, recipe.shape, recipe.brick, names, entries, meta, voxels)
        if journal:
            journal.remove()
    return Extras.model_validate(meta[EXTRAS])


def _unread_voxels(recipe: Recipe, blocks: list[Region]) -> int:
    """Count the voxels in missing chunks, which are zeros that no block will count."""
    if recipe.mask or not recipe.encoding.counts_zeros:
        return 0
    read = filter(None, (block.in_voxels(recipe.brick).meet(recipe.region) for block in blocks))
    return math.prod(recipe.region.shape) - sum(math.prod(part.shape) for part in read)


def _entry_versions(job: PackJob, blocks: list[Region]) -> Version:
    """Give the source's version for each journal entry: the empty row, then one per block."""
    layout = digest(job.fetch, blocks)

    def version(entry: int) -> str:
        own = job.recipe.version(blocks[entry - 1]) if 0 < entry <= len(blocks) else "none"
        return f"{layout} {own or uuid.uuid4()}"

    return version


def _batches(
    job: PackJob, blocks: list[Region], counts: _Counts, tally: _Tally, cluster: Cluster | None
) -> Generator[Batch, None, None]:
    recipe = job.recipe
    if cluster is None:
        steps, is_remote = [[block] for block in blocks], recipe.is_remote
        results = in_order(recipe.stored_bricks, blocks, recipe.block_bytes, is_remote=is_remote)
    else:
        steps = slabs_of(recipe, blocks)
        results = cluster.in_order(slab_packer(recipe), steps, tally.say)
    with blaming_a_change(*(volume.confirm for volume in recipe.volumes)), closing(results):
        for step, (cells, bricks, losses) in zip(steps, results, strict=True):
            yield cells, bricks
            counts.bricks += len(cells)
            counts.voxels += int(np.count_nonzero(bricks)) if recipe.window else 0
            counts.clipped += losses.clipped
            counts.zeros += losses.zeros
            tally.add(job, step)


def _check_has_data(recipe: Recipe, counts: _Counts) -> None:
    label, is_part = recipe.channels[0].volume.label, recipe.region.shape != recipe.shape
    is_blank = not counts.bricks and not recipe.encoding.voxels.fill_is_data
    if is_blank and (recipe.mask or recipe.is_remote or is_part):
        raise BrickpoolError(
            f"{label} has no data in {recipe.region}"
            f"{' under that mask' if recipe.mask else ''}. Check the region and its frame."
        )
    if 0 < counts.voxels == counts.clipped:
        raise BrickpoolError(
            f"The window {recipe.window} clips every value of {label}: none lies within it. Give "
            "LO:HI in the source's own values, with nothing between thousands."
        )


def describe(job: PackJob, *, briefly: bool = False) -> str:
    """Describe a finished job. The sidecar is opened, so the text says what a reader will get."""
    found = find_one_field(job.out)
    sidecar, size = found.sidecar, found.constants.known(Name.VOXEL)
    whole = Region.whole(sidecar.shape)
    sources = dict.fromkeys(channel.volume.label for channel in job.recipe.channels)
    bricks = count_bricks(sidecar, whole)
    facts = (
        f"{found.kind.label}, {format_shape(sidecar.shape)} voxels"
        f"{f' of {size} µm' if size else ''}, {bricks:,} bricks, "
        f"{format_size(pool_bytes(sidecar, whole))}"
    )
    if sidecar.voxel_format != BYTES:
        facts += f", {sidecar.voxel_format}"
    if mask := job.recipe.mask:
        facts += f", masked by {mask.volume.label} at the ratio {format_shape(mask.ratio)}"
    if job.recipe.window:
        facts += f", {sidecar.meta.extras.clipping}"
    if job.recipe.region != whole:
        facts += f", {job.recipe.region} only"
    text = (
        f"Wrote {facts}." if briefly else f"Wrote {job.out}: {facts}, from {' and '.join(sources)}"
    )
    emptiness = "" if bricks else "It is empty: no voxel has any data."
    return "\n".join(filter(None, (text, emptiness, lost_zeros(sidecar.meta.extras))))


def lost_zeros(extras: Extras) -> str:
    """Say how many zeros a pack turned into no data unasked. It is empty if there were none."""
    if not extras.zeros:
        return ""
    keeping = option("no_data", flag="--no-data none").replace("=", "=None")
    return (
        f"{extras.zeros:,} voxel(s) were 0, and are now no data. To keep them as values, pack with "
        f"{keeping}. To say that they are no data, give {option('no_data', 0)}."
    )


def fetched_version(job: PackJob) -> str | None:
    """Give the version that a fetch notes in its sidecar, or None if the source has none."""
    return (version := job.recipe.version()) and digest(job.fetch, version)


def _meta(job: PackJob, counts: _Counts) -> dict[str, Any]:
    recipe, region = job.recipe, job.recipe.region
    paths = [channel.volume.path for channel in recipe.channels]
    chunk = recipe.channels[0].volume.chunk or recipe.brick
    extras: dict[str, Any] = {
        "sources": [
            path and {"path": str(path), "channel": channel.index}
            for path, channel in zip(paths, recipe.channels, strict=True)
        ],
        "constants": {
            name: {"values": each.values, "origin": each.origin}
            for name, each in job.constants.found.items()
            if not each.is_guess
        },
    }
    mask = recipe.mask and recipe.mask.describe()
    recorded = [*map(str, filter(None, paths)), *([CtMask(**mask).place] if mask else ())]
    routes = {each: route_to(Path(each), job.out) for each in recorded if Path(each).is_absolute()}
    extras["routes"] = {each: route.model_dump() for each, route in routes.items() if route}
    if region != Region.whole(recipe.shape):
        extras["roi"] = region.ends
    if job.is_rescaled:
        extras["is_rescaled"] = True
    if job.fetch:
        extras[FETCHED] = fetched_version(job) or "unknown"
    if recipe.window:
        extras["window"] = recipe.window.low, recipe.window.high
        extras["clipped"] = counts.clipped / max(counts.voxels, 1)
        if recipe.window.no_data != 0:
            extras["window_no_data"] = recipe.window.no_data
    first = recipe.channels[0].volume
    ranges = {channel.volume.value_range for channel in recipe.channels}
    colours = [channel.volume.colours[channel.index] for channel in recipe.channels]
    optional = {
        "earlier_window": ranges.pop() if len(ranges) == 1 and not recipe.window else None,
        "zeros": counts.zeros if recipe.encoding.counts_zeros and not job.fetch else None,
        "axes": None if first.axis_names == AXES else first.axis_names,
        "colours": colours if any(colours) else None,
        "zeros_are_values": job.zeros_are_values or None,
        "t": first.t,
        "is_rounded": recipe.encoding.rounds or None,
    }
    extras |= {key: value for key, value in optional.items() if value is not None}
    return {
        # The format requires the brick shape to divide the chunk shape.
        "source_chunk_shape": recipe.brick if np.mod(chunk, recipe.brick).any() else chunk,
        "channels": [str(c.volume.path or c.name) for c in recipe.channels],
        "ct_mask": mask,
        **({"lasagna_identity": job.identity} if job.identity else {}),
        **job.more_meta,
        EXTRAS: extras,
    }
