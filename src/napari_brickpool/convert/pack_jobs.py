"""Follow a recipe into a sidecar."""

import math
from collections.abc import Generator, Mapping
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from google_crc32c import value as crc32c

from napari_brickpool.cluster import Cluster, connected
from napari_brickpool.convert.parallel import in_order
from napari_brickpool.convert.recipe import Recipe
from napari_brickpool.convert.spreading import slab_packer, slabs_of
from napari_brickpool.errors import BrickpoolError, blaming_a_change
from napari_brickpool.formats.replacing import replacing
from napari_brickpool.formats.sidecar_meta import EXTRAS, FETCHED
from napari_brickpool.formats.sidecar_writer import Batch, open_journal, write_sidecar
from napari_brickpool.progress import Pace, Progress
from napari_brickpool.region import Region, format_shape
from napari_brickpool.sizes import format_size
from napari_brickpool.sources.constants import Constants, Name
from napari_brickpool.sources.discovery import find_one_field
from napari_brickpool.sources.footprint import pool_bytes
from napari_brickpool.sources.occupancy import count_bricks


@dataclass(frozen=True)
class PackJob:
    recipe: Recipe
    out: Path
    constants: Constants
    is_rescaled: bool
    identity: str | None = None
    is_for_fitter: bool = False
    fetched: str | None = None
    """What a fetch copies. A job that has it can be resumed."""
    more_meta: Mapping[str, Any] = field(default_factory=dict)


def run_jobs(
    jobs: list[PackJob], force: bool, progress: Progress, scheduler: str | None = None
) -> None:
    """One after another. Progress counts the bricks looked at, over all of them."""
    plans = [job.recipe.blocks(job.recipe.tiles_with_chunks()) for job in jobs]
    with connected(scheduler) if scheduler is not None else nullcontext() as cluster:
        tally = _Tally(jobs, plans, progress)
        for job, blocks in zip(jobs, plans, strict=True):
            _run_job(job, blocks, force, tally, cluster)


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
    return _count(blocks) * len(job.recipe.channels) * math.prod(job.recipe.brick)


def _run_job(
    job: PackJob, blocks: list[Region], force: bool, tally: _Tally, cluster: Cluster | None
) -> None:
    recipe, names = job.recipe, [channel.name for channel in job.recipe.channels]
    tally.say("starting")
    waiting = partial(tally.say, f"waiting for another packer of {job.out.name}")
    with replacing(job.out, force, waiting, resumes=job.fetched is not None) as draft:
        journal, stored = None, 0
        if job.fetched is not None:
            tally.say("checking what an earlier run left")
            layout = crc32c(repr(blocks).encode())
            journal = open_journal(draft, len(names), recipe.brick, f"{job.fetched} {layout}")
            kept = journal.entries[1:]
            tally.skip(job, blocks[: len(kept)])
            blocks, stored = blocks[len(kept) :], sum(len(cells) for cells, _ in kept)
        with closing(_batches(job, blocks, stored, tally, cluster)) as batches:
            write_sidecar(draft, recipe.shape, recipe.brick, names, batches, _meta(job), journal)


def _batches(
    job: PackJob, blocks: list[Region], stored: int, tally: _Tally, cluster: Cluster | None
) -> Generator[Batch, None, None]:
    recipe = job.recipe
    if cluster is None:
        steps, is_remote = [[block] for block in blocks], recipe.is_remote
        results = in_order(recipe.stored_bricks, blocks, recipe.block_bytes, is_remote=is_remote)
    else:
        steps = slabs_of(recipe, blocks)
        results = cluster.in_order(slab_packer(recipe), steps, tally.say)
    with blaming_a_change(*(volume.confirm for volume in recipe.volumes)), closing(results):
        for step, batch in zip(steps, results, strict=True):
            yield batch
            stored += len(batch[0])
            tally.add(job, step)
    for volume in recipe.volumes:  # a worker that came late may have opened its successor
        volume.confirm()
    if not stored and (recipe.mask or recipe.is_remote or recipe.region.shape != recipe.shape):
        raise BrickpoolError(
            f"{recipe.channels[0].volume.label} has no data in {recipe.region}"
            f"{' under that mask' if recipe.mask else ''}. Check the region and its frame."
        )
    tally.say(f"finishing {job.out.name}")


def describe(job: PackJob, *, briefly: bool = False) -> str:
    """Of a finished job. It is opened, so that what is said is what a reader gets."""
    found = find_one_field(job.out)
    sidecar, size = found.sidecar, found.constants.known(Name.VOXEL)
    whole = Region.whole(sidecar.shape)
    sources = dict.fromkeys(channel.volume.label for channel in job.recipe.channels)
    facts = (
        f"{found.kind.label}, {format_shape(sidecar.shape)} voxels"
        f"{f' of {size} µm' if size else ''}, {count_bricks(sidecar, whole):,} bricks, "
        f"{format_size(pool_bytes(sidecar, whole))}"
    )
    if mask := job.recipe.mask:
        facts += f", masked by {mask.volume.label} at the ratio {format_shape(mask.ratio)}"
    if job.recipe.region != whole:
        facts += f", {job.recipe.region} only"
    return (
        f"Wrote {facts}." if briefly else f"Wrote {job.out}: {facts}, from {' and '.join(sources)}"
    )


def _meta(job: PackJob) -> dict[str, Any]:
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
    if region != Region.whole(recipe.shape):
        extras["roi"] = region.ends
    if job.is_rescaled:
        extras["is_rescaled"] = True
    if job.fetched:
        extras[FETCHED] = job.fetched
    if recipe.window:
        extras["window"] = recipe.window.low, recipe.window.high
    return {
        # The format has bricks divide it.
        "source_chunk_shape": recipe.brick if np.mod(chunk, recipe.brick).any() else chunk,
        "channels": [str(c.volume.path or c.name) for c in recipe.channels],
        "ct_mask": recipe.mask and recipe.mask.describe(),
        **({"lasagna_identity": job.identity} if job.identity else {}),
        **job.more_meta,
        EXTRAS: extras,
    }
