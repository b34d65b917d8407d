"""Compare a sidecar with the arrays that it was packed from."""

import math
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.convert.findings import Finding, Verdict, bricks_text
from napari_brickpool.convert.mask import Mask
from napari_brickpool.convert.parallel import in_order
from napari_brickpool.convert.recipe import Recipe
from napari_brickpool.convert.window import Window
from napari_brickpool.errors import BrickpoolError, Cancelled
from napari_brickpool.formats.sidecar import Sidecar
from napari_brickpool.formats.sidecar_volume import clear_padding, read_bricks
from napari_brickpool.formats.volume import Channel, Volume
from napari_brickpool.progress import Progress
from napari_brickpool.region import Region, format_shape, triple
from napari_brickpool.sizes import MIB
from napari_brickpool.sources.occupancy import overlapping
from napari_brickpool.sources.opening import channels_of, open_volume
from napari_brickpool.sources.provenance import locate, recorded_source

SAMPLE_BYTES = 128 * MIB
"""Of stored places. As much again goes to places where only one of the two has anything."""


@dataclass(frozen=True)
class Comparison:
    full: bool = False
    sources: tuple[str, ...] = ()
    """In place of the recorded ones."""
    mask: str | None = None


def check_source(sidecar: Sidecar, comparison: Comparison, progress: Progress) -> Finding:
    finding = partial(Finding, sidecar, "source")
    progress(0, 0, "listing the source's chunks")
    try:
        channels = _channels(sidecar, comparison.sources)
        if isinstance(channels, str):
            return finding(Verdict.SKIPPED, channels)
        recipe = _recipe(sidecar, channels, comparison.mask)
        lacks_mask = sidecar.meta.ct_mask is not None and recipe.mask is None
        blocks, is_all = _blocks(sidecar, recipe, comparison.full)
        work, parts = partial(_differing, sidecar, recipe, lacks_mask), [np.empty((0, 3), int)]
        with closing(in_order(work, blocks, 2 * recipe.block_bytes)) as results:
            for done, cells in enumerate(results, 1):
                parts.append(cells)
                progress(done, len(blocks), f"blocks of {channels[0].volume.label}")
    except Cancelled:
        raise
    except BrickpoolError as error:
        return finding(Verdict.FAULT, str(error))
    looked_at = bricks_text(sum(math.prod(block.shape) for block in blocks))
    scope = "in full" if is_all else f"in a sample of {looked_at}"
    source = " and ".join(dict.fromkeys(channel.volume.label for channel in channels))
    caveat = ". The CT mask is out of reach, so voxels with no data were left out" * lacks_mask
    if len(differing := np.concatenate(parts)):
        return finding(
            Verdict.FAULT,
            f"compared {scope} with {source}, and differs in {bricks_text(len(differing))}{caveat}",
            differing,
        )
    return finding(Verdict.OK, f"equal {scope} to {source}{caveat}")


def _channels(sidecar: Sidecar, given: tuple[str, ...]) -> list[Channel] | str:
    """Or why they are out of reach."""
    channels = [channel for path in given for channel in channels_of(open_volume(path, path))]
    if len(channels) == sidecar.channels:
        return channels
    recorded = [recorded_source(sidecar, index) for index in range(sidecar.channels)]
    places = [source[1] if source else 0 for source in recorded]
    if given and (len(given) > 1 or len(set(places)) < len(places) or max(places) >= len(channels)):
        raise BrickpoolError(f"{len(channels)} channel(s) were given. Give {sidecar.channels}.")
    if given:
        return [channels[place] for place in places]
    volumes: dict[Path, Volume] = {}
    for source in recorded:
        if source is None:
            return "none is recorded. Give it with --source"
        if (path := locate(source[0], sidecar)) is None:
            return f"{source[0]} is out of reach. Give its place with --source"
        volume = volumes[path] = volumes.get(path) or open_volume(path, str(path))
        if source[1] >= volume.channels:
            raise BrickpoolError(f"{path} has no channel {source[1]}. It is not what was packed.")
        channels.append(Channel(volume, source[1], ""))
    return channels


def _recipe(sidecar: Sidecar, channels: list[Channel], given_mask: str | None) -> Recipe:
    meta = sidecar.meta
    if (first := channels[0].volume).shape != sidecar.shape:
        raise BrickpoolError(
            f"{first.label} is {format_shape(first.shape)}, and the sidecar is "
            f"{format_shape(sidecar.shape)}. It is another array, or another level."
        )
    place: str | Path | None = given_mask
    if place is None and meta.ct_mask and meta.ct_mask.path:
        place = locate(f"{meta.ct_mask.path}/{meta.ct_mask.group}".rstrip("/"), sidecar)
    mask = None if place is None else Mask.open(place, sidecar.shape)
    window = meta.extras.window and Window.parse(meta.extras.window)
    return Recipe(tuple(channels), sidecar.brick_shape, meta.packed_region, mask, window)


def _blocks(sidecar: Sidecar, recipe: Recipe, full: bool) -> tuple[list[Region], bool]:
    """Those to compare, and whether that is all of them."""
    theirs = recipe.tiles_with_chunks()
    ours = overlapping(sidecar.table != 0, sidecar.brick_shape, recipe.tile, triple(theirs.shape))
    groups = [recipe.blocks(ours & theirs), recipe.blocks(ours ^ theirs)]
    chosen = []
    for blocks in groups:
        voxels = sum(math.prod(block.shape) for block in blocks) * sidecar.brick_voxels
        count = (
            len(blocks)
            if full
            else math.ceil(
                len(blocks) * SAMPLE_BYTES / max(voxels * sidecar.channels, SAMPLE_BYTES)
            )
        )
        picks = np.random.default_rng(0).permutation(len(blocks))[:count]
        chosen += [blocks[index] for index in picks]
    return sorted(chosen, key=lambda block: block.start), len(chosen) == sum(map(len, groups))


def _differing(
    sidecar: Sidecar, recipe: Recipe, lacks_mask: bool, block: Region
) -> NDArray[np.intp]:
    expected = recipe.bricks(block)
    cells = np.argwhere(np.ones(block.shape)) + block.start
    actual = read_bricks(sidecar, sidecar.table[block.slices].ravel(), range(sidecar.channels))
    clear_padding(sidecar, actual, cells)
    differs = (actual != expected).any(axis=0)
    if lacks_mask:
        differs &= actual.any(axis=0)
    return np.asarray(cells[differs.any(axis=1)])
