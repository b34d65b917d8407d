"""Follow a recipe into a sidecar."""

import math
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_brickpool.convert.parallel import in_order
from napari_brickpool.convert.recipe import Recipe
from napari_brickpool.errors import BrickpoolError
from napari_brickpool.formats.replacing import replacing
from napari_brickpool.formats.sidecar_meta import EXTRAS
from napari_brickpool.formats.sidecar_writer import Batch, write_sidecar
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


def run_jobs(jobs: list[PackJob], force: bool, progress: Progress) -> None:
    """One after another. Progress counts the bricks looked at, over all of them."""
    plans = [job.recipe.blocks(job.recipe.tiles_with_chunks()) for job in jobs]
    counts = [sum(math.prod(block.shape) for block in blocks) for blocks in plans]
    sizes = [len(job.recipe.channels) * math.prod(job.recipe.brick) for job in jobs]
    pace, total = Pace(int(np.dot(counts, sizes))), sum(counts)
    done = done_bytes = 0

    def batches(
        job: PackJob, blocks: list[Region], brick_bytes: int
    ) -> Generator[Batch, None, None]:
        nonlocal done, done_bytes
        recipe, stored = job.recipe, 0
        work = partial(_stored_bricks, recipe)
        with closing(in_order(work, blocks, recipe.block_bytes)) as results:
            for block, batch in zip(blocks, results, strict=True):
                yield batch
                stored += len(batch[0])
                done += math.prod(block.shape)
                done_bytes += math.prod(block.shape) * brick_bytes
                progress(done, total, pace.describe(done_bytes))
        if not stored and (recipe.mask or recipe.region != Region.whole(recipe.shape)):
            raise BrickpoolError(
                f"{recipe.channels[0].volume.label} has no data in {recipe.region}"
                f"{' under that mask' if recipe.mask else ''}. Check the region and its frame."
            )
        progress(done, total, f"finishing {job.out.name}")

    for job, blocks, size in zip(jobs, plans, sizes, strict=True):
        recipe, names = job.recipe, [channel.name for channel in job.recipe.channels]
        progress(done, total, "starting")
        waiting = partial(progress, done, total, f"waiting for another packer of {job.out.name}")
        with (
            replacing(job.out, force, waiting) as draft,
            closing(batches(job, blocks, size)) as stream,
        ):
            write_sidecar(draft, recipe.shape, recipe.brick, names, stream, _meta(job))


def describe(job: PackJob, *, briefly: bool = False) -> str:
    """Of a finished job. It is opened, so that what is said is what a reader gets."""
    field = find_one_field(job.out)
    sidecar, size = field.sidecar, field.constants.known(Name.VOXEL)
    whole = Region.whole(sidecar.shape)
    sources = dict.fromkeys(channel.volume.label for channel in job.recipe.channels)
    facts = (
        f"{field.kind.label}, {format_shape(sidecar.shape)} voxels"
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


def _stored_bricks(recipe: Recipe, block: Region) -> Batch:
    bricks = recipe.bricks(block)
    is_stored = bricks.max(axis=2).any(axis=0)
    cells = np.argwhere(is_stored.reshape(block.shape)) + block.start
    return cells, bricks if is_stored.all() else bricks.compress(is_stored, axis=1)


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
    if recipe.window:
        extras["window"] = recipe.window.low, recipe.window.high
    return {
        # The format has bricks divide it.
        "source_chunk_shape": recipe.brick if np.mod(chunk, recipe.brick).any() else chunk,
        "channels": [str(c.volume.path or c.name) for c in recipe.channels],
        "ct_mask": recipe.mask and recipe.mask.describe(),
        **({"lasagna_identity": job.identity} if job.identity else {}),
        EXTRAS: extras,
    }
