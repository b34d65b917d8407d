"""`Recipe`: the channels, mask, encoding and region that give a sidecar's bricks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.convert.pack.missing_chunks import Hole
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region, Shape, format_shape, runs, triple
from napari_brickpool.core.sizes import MIB
from napari_brickpool.io.encoding import Encoding
from napari_brickpool.io.paths import digest
from napari_brickpool.io.remote.address import Address
from napari_brickpool.io.sidecar.damage import are_blank
from napari_brickpool.io.sidecar.meta import check_limits, grid_shape
from napari_brickpool.io.sidecar.volume import cut_into_bricks
from napari_brickpool.io.volume import Channel, Volume
from napari_brickpool.io.window import Window
from napari_brickpool.model.kinds import Kind
from napari_brickpool.sources.mask import Mask
from napari_brickpool.sources.occupancy import overlapping
from napari_brickpool.sources.tiles import tile_for

BLOCK_BYTES = 4 * MIB
"""A block's size: large enough to hide Python's overhead, and small enough to stay in cache."""


class Losses(NamedTuple):
    clipped: int = 0
    """The number of values that lay beyond the window."""
    zeros: int = 0
    """The number of voxels that were 0, and became no data."""


class Packed(NamedTuple):
    """The bricks that some blocks give."""

    cells: NDArray[np.intp]
    bricks: NDArray[Any]
    losses: Losses


@dataclass(frozen=True)
class Recipe:
    channels: tuple[Channel, ...]
    brick: Shape
    region: Region
    mask: Mask | None
    encoding: Encoding
    kind: Kind = Kind.SCALAR

    def __post_init__(self) -> None:
        for volume in (channel.volume for channel in self.channels):
            if volume.shape != self.shape:
                raise BrickpoolError(
                    f"{volume.label} is {format_shape(volume.shape)}, and "
                    f"{self.channels[0].volume.label} is {format_shape(self.shape)}. Give "
                    "sources of one shape."
                )
        check_limits(self.shape, self.brick, len(self.channels), self.channels[0].volume.label)

    @property
    def shape(self) -> Shape:
        return self.channels[0].volume.shape

    @property
    def window(self) -> Window | None:
        return self.encoding.window

    @cached_property
    def volumes(self) -> set[Volume]:
        return {each.volume for each in (*self.channels, self.mask) if each}

    @cached_property
    def tile(self) -> Shape:
        """The unit of work: whole bricks, and if cheap whole chunks, so none is decoded twice."""
        chunks = [
            *(each.volume.chunk for each in self.channels),
            self.mask.chunk if self.mask else None,
        ]
        return tile_for(self.shape, self.brick, chunks, self._bytes([1]) // math.prod(self.brick))

    @property
    def block_bytes(self) -> int:
        """The most bytes that one block reads from the sources."""
        return max(BLOCK_BYTES, self._bytes(np.floor_divide(self.tile, self.brick).tolist()))

    def tiles_with_chunks(self) -> NDArray[np.bool_]:
        """Mark the tiles that may hold data. The sidecar is empty outside them."""
        grid = grid_shape(self.shape, self.tile)

        def tiles(stored: NDArray[np.bool_] | None, chunk: Shape | None) -> NDArray[np.bool_]:
            if stored is None or chunk is None:
                return np.ones(grid, bool)
            return overlapping(stored, chunk, self.tile, grid)

        wanted, inside = np.zeros(grid, bool), self.region.in_bricks(self.tile).slices
        needs_all = self.encoding.counts_zeros and self.mask  # to count the zeros that it keeps
        for channel in self.channels:
            volume = channel.volume
            skips = not needs_all and self.encoding.omits_fill(volume)
            present = volume.present(channel.index) if skips else None
            wanted[inside] |= tiles(present, volume.chunk)[inside]
        return wanted & tiles(self.mask.volume.stored(0), self.mask.chunk) if self.mask else wanted

    def blocks(self, tiles: NDArray[np.bool_]) -> list[Region]:
        """Join `tiles` along x into blocks, in z order. Each is a box of the brick grid."""
        per_tile = triple(np.floor_divide(self.tile, self.brick))
        at_once = max(BLOCK_BYTES // self._bytes(per_tile), 1)
        grid, blocks = Region.whole(grid_shape(self.shape, self.brick)), []
        for z, y in np.argwhere(tiles.any(axis=2)).tolist():
            for left, right in runs(tiles[z, y]).tolist():
                for x in range(left, right, at_once):
                    run = Region((z, y, x), (z + 1, y + 1, min(x + at_once, right)))
                    blocks.append(run.in_voxels(per_tile).clip(grid))
        return blocks

    def bricks(self, block: Region) -> tuple[NDArray[Any], Losses]:
        """Make a block's `(channels, cells, brick voxels)` bricks, and count what they lose."""
        voxels, (held, window) = block.in_voxels(self.brick), (self.encoding.voxels, self.window)
        shape = len(self.channels), math.prod(block.shape), math.prod(self.brick)
        part = voxels.meet(self.region)
        keeps = self.mask.keeps(part) if self.mask and part else None
        if part is None or (self.mask and keeps is None):
            return np.full(shape, held.fill, held.dtype), Losses()
        out, done, clipped, sources = np.empty(shape, held.dtype), 0, 0, []
        is_gap = is_valid = np.zeros((), bool)
        for volume, channels in self._reads:
            dense = volume.read(part, channels)
            if self.encoding.counts_zeros:
                sources.append(dense[0] if len(dense) == 1 else dense.any(0))
            if window and len(self.channels) > 1:
                is_gap = is_gap | _both(keeps, window.gaps(dense).any(0))
                is_valid = is_valid | window.are_data(dense).any(0)
                self._check_gaps(is_gap & is_valid, volume, part)
            if window:
                clipped += int(np.count_nonzero(_both(keeps, window.clips(dense))))
            dense = self.encoding.apply(dense, volume.label)
            if keeps is not None:
                dense = np.where(keeps, dense, held.fill) if held.fill else dense * keeps
            if part != voxels:
                dense, values = np.full((len(dense), *voxels.shape), held.fill, held.dtype), dense
                dense[:, *part.inside(voxels)] = values
            cut_into_bricks(dense, self.brick, out[done : done + len(dense)])
            done += len(dense)
        for volume in self.volumes:
            volume.confirm()
        return out, Losses(clipped, _count_zeros(sources, keeps))

    def stored_bricks(self, block: Region) -> Packed:
        """Make the bricks of `block`, and keep those that hold more than the fill value."""
        bricks, losses = self.bricks(block)
        fill = self.encoding.voxels.fill_bits
        has_data = ~np.array([are_blank(each.view(np.uint8), None, fill) for each in bricks])
        is_stored = has_data.any(axis=0)
        cells = np.argwhere(is_stored.reshape(block.shape)) + block.start
        bricks = bricks if is_stored.all() else bricks.compress(is_stored, axis=1)
        if self.kind.fills_every_channel:
            self._check_components(cells, bricks, has_data[:, is_stored])
        return Packed(cells, bricks, losses)

    def over_data(self, holes: list[Hole]) -> list[Hole]:
        """Keep those of the mask's lost chunks under which a source has data."""
        return [hole for hole in holes if any(map(self._has_data, self._layers(hole.voxels)))]

    def version(self, block: Region | None = None) -> str | None:
        """Digest the stamps of the files of `block`, or of the region. None if they have none."""
        part = self.region if block is None else block.in_voxels(self.brick).meet(self.region)
        versions = [volume.version(part) for volume, _ in self._reads] if part else []
        return digest(versions) if all(versions) else None

    def recheck(self) -> None:
        """Raise if any file has changed since it was read, or has turned up since it was absent."""
        for volume, part in self._parts(self.region):
            volume.recheck(part)

    def recheck_unlisted(self, block: Region) -> None:
        """Recheck the unlisted remote files of `block`, whose stamps only their reader knows."""
        for volume, part in self._parts(block.in_voxels(self.brick).meet(self.region)):
            if isinstance(volume.path, Address) and volume.stored(0) is None:
                volume.recheck(part)

    @cached_property
    def is_remote(self) -> bool:
        return any(isinstance(channel.volume.path, Address) for channel in self.channels)

    def _parts(self, region: Region | None) -> list[tuple[Volume, Region]]:
        """Pair each volume with the part of it that lies over `region`, in its own voxels."""
        parts = {(channel.volume, region) for channel in self.channels}
        if self.mask and region:
            parts.add((self.mask.volume, self.mask.part_over(region)))
        return [(volume, part) for volume, part in parts if part]

    def _layers(self, region: Region) -> Iterator[Region]:
        """Cut `region` into layers of bricks, since a coarse mask's chunk covers many voxels."""
        for z in range(region.start[0], region.stop[0], self.brick[0]):
            yield region.along(0, z, min(z + self.brick[0], region.stop[0]))

    def _has_data(self, region: Region) -> bool:
        return any(volume.read(region, channels).any() for volume, channels in self._reads)

    def _check_gaps(self, is_lone: NDArray[np.bool_], volume: Volume, part: Region) -> None:
        if is_lone.any():
            raise BrickpoolError(
                f"In {part}, {volume.label} has voxels with no data in only some channels. Bytes "
                "cannot say that. Leave the window out, or pack each channel by itself."
            )

    def _check_components(
        self, cells: NDArray[np.intp], bricks: NDArray[np.uint8], has_data: NDArray[np.bool_]
    ) -> None:
        """Raise if one component of the normals is blank where others are not: a lost chunk."""
        for channel, own, lacks in zip(self.channels, bricks, ~has_data, strict=True):
            if self.is_remote and channel.volume.stored(channel.index) is None:
                lacks = ((own == 0) & bricks.any(axis=0)).any(axis=1)
            if lacks.any():
                box = Region.cell(cells[lacks.argmax()]).in_voxels(self.brick).clip(self.region)
                raise BrickpoolError(
                    f"{channel.volume.label} has nothing in part of {box}, where the normals' "
                    "other components have data: a chunk is missing. Pack a region without it."
                )

    @cached_property
    def _reads(self) -> list[tuple[Volume, slice]]:
        """The reads for a block, joining adjacent channels of one array, which share chunks."""
        reads = []
        for (volume, _), run in groupby(
            enumerate(self.channels), lambda c: (c[1].volume, c[1].index - c[0])
        ):
            indices = [channel.index for _, channel in run]
            reads.append((volume, slice(indices[0], indices[-1] + 1)))
        return reads

    def _bytes(self, bricks: Any) -> int:
        per_voxel = sum(channel.volume.dtype.itemsize for channel in self.channels)
        return int(math.prod(bricks) * math.prod(self.brick) * per_voxel)


def _both(first: NDArray[np.bool_] | None, second: Any) -> Any:
    return second if first is None else first & second


def _count_zeros(sources: list[Any], keeps: NDArray[np.bool_] | None) -> int:
    """Count the kept voxels that are 0 in all of `sources`. A single one needs no temporary."""
    if not sources:
        return 0
    others = reduce(np.logical_or, sources if keeps is None else [*sources, ~keeps])
    return int(others.size - np.count_nonzero(others))
