"""Compare a sidecar with the arrays that it was packed from."""

import math
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.convert.pack.missing_chunks import describe_holes, find_holes
from napari_brickpool.convert.pack.recipe import Recipe
from napari_brickpool.convert.parallel import in_order
from napari_brickpool.convert.verify.outcome import Outcome, Verdict, bricks_text
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress
from napari_brickpool.core.region import Region, format_shape, triple
from napari_brickpool.core.sizes import MIB
from napari_brickpool.io.encoding import Encoding
from napari_brickpool.io.paths import Place
from napari_brickpool.io.remote.address import is_address
from napari_brickpool.io.sidecar.reader import Sidecar
from napari_brickpool.io.sidecar.volume import clear_padding, read_bricks
from napari_brickpool.io.volume import Channel, Volume, channels_of
from napari_brickpool.io.zarr import ome
from napari_brickpool.sources.mask import Mask
from napari_brickpool.sources.occupancy import overlapping
from napari_brickpool.sources.open_volume import open_volume, source_path
from napari_brickpool.sources.provenance import locate, recorded_source

SAMPLE_BYTES = 128 * MIB
"""The bytes sampled where both sides have data, and again where only one side has."""
_LACKS_MASK = ". The CT mask is out of reach, so lost data cannot show. Give it with --mask"


@dataclass(frozen=True)
class Comparison:
    full: bool = False
    sources: tuple[str, ...] = ()
    """Paths to compare with, in place of the recorded ones."""
    mask: str | None = None


def check_mask(sidecar: Sidecar, comparison: Comparison) -> Iterator[Outcome]:
    """Look for chunks that the mask has lost.

    Comparing with the source cannot show them, because the comparison applies the same mask.
    """
    if (mask := _mask(sidecar, comparison)) is None:
        return
    try:
        if holes := find_holes(mask, sidecar.packed_region):
            with suppress(BrickpoolError):  # without the source, any of them may have dropped data
                given = _given_channels(sidecar, comparison.sources)
                recipe = _recipe(sidecar, given or _recorded_channels(sidecar), mask)
                holes = recipe.over_data(holes)
    except BrickpoolError as error:
        yield Outcome(sidecar, "mask", Verdict.FAULT, str(error))
        return
    if not holes:
        yield Outcome(sidecar, "mask", Verdict.OK, "no chunk is missing from inside it")
        return
    boxes = [hole.voxels.in_bricks(sidecar.brick_shape) for hole in holes]
    cells = np.concatenate([np.argwhere(np.ones(box.shape)) + box.start for box in boxes])
    yield Outcome(sidecar, "mask", Verdict.FAULT, describe_holes(holes), np.unique(cells, axis=0))


def check_source(sidecar: Sidecar, comparison: Comparison, progress: Progress) -> Outcome:
    outcome = partial(Outcome, sidecar, "source")
    progress(0, 0, "listing the source's chunks")
    # What was typed wrongly is no fault of the sidecar, so these raise.
    given = _given_channels(sidecar, comparison.sources)
    mask = _mask(sidecar, comparison)
    try:
        channels = given or _recorded_channels(sidecar)
    except BrickpoolError as error:
        return outcome(Verdict.SKIPPED, str(error))
    try:
        recipe = _recipe(sidecar, channels, mask)
        lacks_mask = sidecar.meta.ct_mask is not None and recipe.mask is None
        blocks, is_all = _blocks(sidecar, recipe, comparison.full)
        work, parts = partial(_differing, sidecar, recipe, lacks_mask), [np.empty((0, 3), int)]
        with closing(in_order(work, blocks, 2 * recipe.block_bytes)) as results:
            for done, cells in enumerate(results, 1):
                parts.append(cells)
                progress(done, len(blocks), f"blocks of {channels[0].volume.label}")
    except BrickpoolError as error:
        return outcome(Verdict.FAULT, str(error))
    looked_at = bricks_text(sum(math.prod(block.shape) for block in blocks))
    scope = "in full" if is_all else f"in a sample of {looked_at}"
    source = " and ".join(dict.fromkeys(channel.volume.label for channel in channels))
    caveat = _LACKS_MASK if lacks_mask else ""
    if len(differing := np.concatenate(parts)):
        return outcome(
            Verdict.FAULT,
            f"compared {scope} with {source}, and differs in {bricks_text(len(differing))}{caveat}",
            differing,
        )
    return outcome(
        Verdict.WARNING if lacks_mask else Verdict.OK, f"equal {scope} to {source}{caveat}"
    )


def _given_channels(sidecar: Sidecar, paths: tuple[str, ...]) -> list[Channel]:
    volumes = (
        open_volume(path, path, _level_like(path, sidecar), t=sidecar.meta.extras.t)
        for path in paths
    )
    channels = [channel for volume in volumes for channel in channels_of(volume)]
    if len(channels) in (0, sidecar.channels):
        return channels
    # One array with extra channels was given, so pick those that the sidecar records.
    recorded = (recorded_source(sidecar, index) for index in range(sidecar.channels))
    places = [source[1] if source else 0 for source in recorded]
    if len(paths) > 1 or len(set(places)) < len(places) or max(places) >= len(channels):
        raise BrickpoolError(f"{len(channels)} channel(s) were given. Give {sidecar.channels}.")
    return [channels[place] for place in places]


def _level_like(path: str, sidecar: Sidecar) -> str | None:
    store = source_path(path)
    levels = ome.present_levels(store) if ome.is_node(store) and not ome.is_array(store) else []
    return next((each for each in levels if ome.array_shape(store / each) == sidecar.shape), None)


def _mask(sidecar: Sidecar, comparison: Comparison) -> Mask | None:
    if comparison.mask is not None:
        return Mask.open(comparison.mask, sidecar.shape)
    recorded = sidecar.meta.ct_mask
    if recorded and (path := locate(recorded.place, sidecar)):
        with suppress(BrickpoolError):  # the report says that it was out of reach
            return Mask.open(path, sidecar.shape)
    return None


def _recorded_channels(sidecar: Sidecar) -> list[Channel]:
    channels: list[Channel] = []
    volumes: dict[Place, Volume] = {}
    for index in range(sidecar.channels):
        if (source := recorded_source(sidecar, index)) is None:
            raise BrickpoolError("none is recorded. Give it with --source")
        if (path := locate(source[0], sidecar)) is None and is_address(source[0]):
            raise BrickpoolError(f"{source[0]} is contacted only if you give it with --source")
        if path is None:
            raise BrickpoolError(f"{source[0]} is out of reach. Give its place with --source")
        volume = volumes[path] = volumes.get(path) or open_volume(
            path, str(path), t=sidecar.meta.extras.t
        )
        if source[1] >= volume.channels:
            raise BrickpoolError(f"{path} has no channel {source[1]}, so it is not the source")
        channels.append(Channel(volume, source[1], ""))
    return channels


def _recipe(sidecar: Sidecar, channels: list[Channel], mask: Mask | None) -> Recipe:
    meta = sidecar.meta
    if (first := channels[0].volume).shape != sidecar.shape:
        raise BrickpoolError(
            f"{first.label} is {format_shape(first.shape)}, and the sidecar is "
            f"{format_shape(sidecar.shape)}. It is another array, or another level."
        )
    encoding = Encoding.of_sidecar(meta)
    return Recipe(tuple(channels), sidecar.brick_shape, meta.packed_region, mask, encoding)


def _blocks(sidecar: Sidecar, recipe: Recipe, full: bool) -> tuple[list[Region], bool]:
    """Choose the blocks to compare, and say whether that is all of them."""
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
                len(blocks)
                * SAMPLE_BYTES
                / max(voxels * sidecar.brick_bytes // sidecar.brick_voxels, SAMPLE_BYTES)
            )
        )
        picks = np.random.default_rng(0).permutation(len(blocks))[:count]
        chosen += [blocks[index] for index in picks]
    return sorted(chosen, key=lambda block: block.start), len(chosen) == sum(map(len, groups))


def _differing(
    sidecar: Sidecar, recipe: Recipe, lacks_mask: bool, block: Region
) -> NDArray[np.intp]:
    expected, _ = recipe.bricks(block)
    cells = np.argwhere(np.ones(block.shape)) + block.start
    actual = read_bricks(sidecar, sidecar.table[block.slices].ravel(), range(sidecar.channels))
    clear_padding(sidecar, actual, cells)
    bits = sidecar.voxel_format.fill_bits.dtype  # NaN then equals itself
    differs = (actual.view(bits) != expected.view(bits)).any(axis=0)
    if lacks_mask:
        differs &= ~sidecar.voxel_format.are_fill(actual).all(axis=0)
    return np.asarray(cells[differs.any(axis=1)])
