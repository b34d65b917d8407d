"""Make a pack's bricks on a cluster. The workers only read, and the calling process writes."""

import math
import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import groupby

import numpy as np
from google_crc32c import value as crc32c

from napari_brickpool.convert.pack.recipe import Losses, Packed, Recipe
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region, Shape
from napari_brickpool.core.sizes import MIB
from napari_brickpool.io.encoding import Encoding
from napari_brickpool.io.paths import Place, afresh
from napari_brickpool.io.remote import disk_cache
from napari_brickpool.io.volume import Channel, Volume
from napari_brickpool.model.kinds import Kind
from napari_brickpool.sources.mask import Mask
from napari_brickpool.sources.open_volume import open_volume

SLAB_BYTES = 128 * MIB
"""The size of one task. A larger layer of tiles is cut into several."""

_opening = threading.Lock()


@dataclass(frozen=True)
class _Original:
    """The path and the fingerprint by which a worker opens a volume and checks it."""

    place: Place
    t: int | None
    fingerprint: object


@dataclass(frozen=True)
class _WorkerSpec:
    run: uuid.UUID
    channels: tuple[tuple[_Original, int, str], ...]
    brick: Shape
    region: Region
    mask: tuple[_Original, Shape] | None
    encoding: Encoding
    kind: Kind


def slabs_of(recipe: Recipe, blocks: list[Region]) -> list[list[Region]]:
    brick_bytes = len(recipe.channels) * math.prod(recipe.brick) * recipe.encoding.voxels.itemsize
    slabs: list[list[Region]] = []
    for _, layer in groupby(blocks, lambda block: block.start[0]):
        size = SLAB_BYTES
        for block in layer:
            if (size := size + (own := math.prod(block.shape) * brick_bytes)) > SLAB_BYTES:
                slabs.append([])
                size = own
            slabs[-1].append(block)
    return slabs


def slab_packer(recipe: Recipe) -> Callable[[list[Region]], Packed]:
    """Make a function that packs a slab, and that can be pickled and sent to a worker."""
    channels = tuple((_original(c.volume), c.index, c.name) for c in recipe.channels)
    mask = (_original(recipe.mask.volume), recipe.mask.ratio) if recipe.mask else None
    rest = recipe.brick, recipe.region, mask, recipe.encoding, recipe.kind
    return partial(_pack_slab, _WorkerSpec(uuid.uuid4(), channels, *rest))


def _original(volume: Volume) -> _Original:
    if volume.path is None:
        raise BrickpoolError(
            f"{volume.label} is an array in this process, which workers cannot read. Give a path "
            "or an address that they share, or leave the scheduler out."
        )
    return _Original(afresh(volume.path), volume.t, _fingerprint(volume))


def _fingerprint(volume: Volume) -> object:
    """Identify a volume with its chunks, since a worker that lacks some would pack zeros."""
    maps = (volume.present(channel) for channel in range(volume.channels))
    sums = tuple(None if each is None else crc32c(each.tobytes()) for each in maps)
    return volume.shape, volume.dtype.str, volume.chunk, sums, volume.fingerprint()


def _pack_slab(spec: _WorkerSpec, blocks: list[Region]) -> Packed:
    with _opening:
        recipe = _recipe(spec)
    work = partial(disk_cache.bypassed, recipe.stored_bricks)
    cells, bricks, losses = zip(*map(work, blocks), strict=True)
    for block in blocks:
        recipe.recheck_unlisted(block)
    return Packed(
        np.concatenate(cells),
        np.concatenate(bricks, axis=1),
        Losses(*np.sum(losses, axis=0).tolist()),
    )


@lru_cache(maxsize=1)
def _recipe(spec: _WorkerSpec) -> Recipe:
    volumes = {each: _opened(each) for each in {original for original, _, _ in spec.channels}}
    channels = tuple(Channel(volumes[each], index, name) for each, index, name in spec.channels)
    mask = spec.mask and Mask(_opened(spec.mask[0]), spec.mask[1])
    return Recipe(channels, spec.brick, spec.region, mask, spec.encoding, spec.kind)


def _opened(original: _Original) -> Volume:
    volume = open_volume(original.place, str(original.place), t=original.t)
    if _fingerprint(volume) != original.fingerprint:
        raise BrickpoolError(
            f"{original.place} holds other chunks here than where the command runs. Give all "
            "machines the same data at that path, or use an address."
        )
    return volume
