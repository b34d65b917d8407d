"""`hotspots`: the separate places at which a field is largest."""

import math
import threading
from collections.abc import Iterator
from numbers import Integral

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from napari_brickpool.analysis.masked_field import MaskedField
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress, cancellable
from napari_brickpool.core.region import Region, Roi, Shape, triple
from napari_brickpool.fields.field import Field, Mask, check_field, pool_of
from napari_brickpool.model.comparison import NAN_BITS, ONLY_A, ONLY_B
from napari_brickpool.model.results import Table
from napari_brickpool.pool.devices import to_host
from napari_brickpool.sources.derivation import stored_by_any

APART = 16
_LEAST_CELL, _MOST_CELLS = 8, 2**26
_BLOCK_ON_CPU, _BLOCK_ON_CARD = (32, 128, 256), (64, 256, 512)
"""About this many voxels are read at once."""

Cells = NDArray[np.intp]
"""`(N, 3)` indices into the grid of cells."""


def hotspots(
    field: Field,
    count: int = 20,
    *,
    roi: Roi = None,
    apart: int = APART,
    where: Mask | None = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> Table:
    """List the separate places at which a scalar field is largest, the largest |value| first.

    Args:
        field: Any scalar field, such as the result of `compare`.
        count: The most rows. Zeros and no data are never listed, so there may be fewer.
        roi: Up to three z, y, x slices. None is the loaded region.
        apart: No two rows lie within this many voxels on every axis.
        where: Voxels at which this has no data are skipped.
        progress, cancel: As for `load`.

    Returns:
        NumPy columns `z`, `y`, `x` and the signed `value` there, and `channel` if there are
        several. An even area is one row, near its middle.

    Example:
        >>> import napari_brickpool as bp
        >>> import numpy as np
        >>> volume = np.zeros((64, 64, 64), np.float32)
        >>> volume[10, 20, 30], volume[50, 50, 50] = 2, -3
        >>> table = bp.hotspots(bp.Field(bp.load(volume)))
        >>> table["z"].tolist(), table["value"].tolist()
        ([50, 10], [-3.0, 2.0])
    """
    masked = MaskedField(check_field(field), pool_of(where))
    report = cancellable(progress, cancel, "The search")
    return search(masked, field.pool.storage.select(roi), count, apart, report)[0]


def search(
    masked: MaskedField, region: Region, count: int, apart: int, progress: Progress
) -> tuple[Table, list[int]]:
    """Give the table, and count the voxels with a value, with data only in a, and only in b."""
    if masked.field.kind.is_directional:
        raise BrickpoolError("Hotspots need a scalar field, and these are normals. Compare two.")
    for name, number, least in ("count", count, 1), ("distance apart", apart, 0):
        if isinstance(number, bool) or not isinstance(number, Integral) or number < least:
            raise BrickpoolError(f"The {name} is {number!r:.80}. Give a whole number from {least}.")
    masked.check(region)
    grid = _Grid(masked, region, progress)
    voxels, channels = np.empty((0, 3), np.int64), []
    values: list[float] = []
    for height, cells in _plateaus(grid.heights):
        progress(0, 0, f"{len(values):,} places found")
        low, high = grid.ends(cells)
        if _is_near(voxels, low.min(0), high.max(0), apart):  # this saves reading it
            continue
        voxel, value, channel = grid.middle_voxel(low, high, height)
        if not _is_near(voxels, voxel, voxel, apart):
            voxels = np.vstack((voxels, voxel))
            values.append(value)
            channels.append(channel)
        if len(values) == count:
            break
    table: Table = dict(zip("zyx", voxels.T.copy(), strict=True))
    table["value"] = np.array(values, np.float32)
    if masked.field.pool.channels > 1:
        table["channel"] = np.array(channels, np.int64)
    return table, grid.counts.tolist()


class _Grid:
    """The largest |value| in each cubic cell of a region, from one sweep over its stored bricks."""

    def __init__(self, masked: MaskedField, region: Region, progress: Progress) -> None:
        self._masked, self._region, side = masked, region, _LEAST_CELL
        while math.prod(region.in_bricks((side, side, side)).shape) > _MOST_CELLS:
            side *= 2
        self._cell = side, side, side
        self._cells = region.in_bricks(self._cell)
        self.heights = np.zeros(self._cells.shape, np.float32)
        self.counts = np.zeros(3, np.int64)
        absent, unread = masked.values(None), math.prod(region.shape)
        shape = self._block_shape()
        stored = stored_by_any(masked.sources, region, shape) | bool(_sizes(absent).any())
        blocks = np.argwhere(stored) + region.in_bricks(shape).start
        for done, index in enumerate(blocks):
            progress(done, len(blocks), "blocks")
            self._add(block := Region.cell(index).in_voxels(shape).clip(region))
            unread -= math.prod(block.shape)
        self.counts += unread * _counts(absent)
        progress(len(blocks), len(blocks), "blocks")

    def ends(self, cells: Cells) -> tuple[Cells, Cells]:
        """Give the first and the last voxel of each cell."""
        low = (cells + self._cells.start) * self._cell
        high = np.minimum(low + self._cell, self._region.stop) - 1
        return np.maximum(low, self._region.start), high

    def middle_voxel(self, low: Cells, high: Cells, height: float) -> tuple[Cells, float, int]:
        """Find the voxel of that height nearest the cells' middle, with its value and channel."""
        middle, found = np.average((low + high) / 2, 0, (high - low + 1).prod(1)), []
        nearest = np.square(np.clip(middle, low, high) - middle).sum(1)
        best = math.inf
        for n in np.argsort(nearest, kind="stable"):
            if nearest[n] >= best:
                break
            values = to_host(self._masked.values(Region(triple(low[n]), triple(high[n] + 1))))
            tied = np.argwhere(np.abs(values) == height)
            distances = np.square(tied[:, 1:] + low[n] - middle).sum(1)
            if not len(tied):
                raise BrickpoolError("The field changed during the search. Load it again.")
            if distances.min() < best:
                best, at = distances.min(), tied[distances.argmin()]
                found.append((at[1:] + low[n], float(values[*at]), int(at[0])))
        return found[-1]

    def _block_shape(self) -> Shape:
        storage = self._masked.field.pool.storage
        wanted = _BLOCK_ON_CPU if storage.device.type == "cpu" else _BLOCK_ON_CARD
        brick = storage.source.brick_shape
        counts = np.maximum(np.floor_divide(wanted, brick), 1)
        while counts.max() > 1 and counts.prod() * math.prod(brick) > math.prod(wanted):
            counts[counts.argmax()] //= 2
        return triple(counts * brick)

    def _add(self, block: Region) -> None:
        values, cells = self._masked.values(block), block.in_bricks(self._cell)
        self.counts += _counts(values)
        sizes, padded = _sizes(values), cells.in_voxels(self._cell)
        for axis, side in enumerate(self._cell):
            ends = block.start[axis] - padded.start[axis], padded.stop[axis] - block.stop[axis]
            if any(ends):
                sizes = torch.nn.functional.pad(sizes, (0, 0) * (2 - axis) + ends)
            sizes = torch.unflatten(sizes, axis, (-1, side)).amax(axis + 1)
        own = self.heights[cells.inside(self._cells)]
        np.maximum(own, to_host(sizes), out=own)


def _sizes(values: Tensor) -> Tensor:
    """Give the largest |value| of each voxel's channels, or 0 for no data."""
    sizes = values.abs().nan_to_num_(0, math.inf)
    return sizes[0] if len(sizes) == 1 else sizes.amax(0)


def _counts(values: Tensor) -> NDArray[np.int64]:
    """Count the voxels with a value, and of the others those that are marked for a and for b."""
    bits, lacks = values.view(torch.int32), values.isnan()
    if len(values) > 1:  # a mark counts only where no channel has a value
        lacks = lacks.all(0)
        bits = bits.masked_fill(~lacks, 0).amax(0)
    flags = lacks, bits == NAN_BITS + ONLY_A, bits == NAN_BITS + ONLY_B
    lacking, only_a, only_b = torch.stack([each.count_nonzero() for each in flags]).tolist()
    return np.array([lacks.numel() - lacking, only_a, only_b], np.int64)


def _plateaus(heights: NDArray[np.float32]) -> Iterator[tuple[float, Cells]]:
    """Yield each connected set of equal cells that touches no higher one, the highest first."""
    is_top = (heights == ndimage.maximum_filter(heights, 3)) & (heights > 0)
    # An equal neighbour that is no top touches a higher cell, so this is only a shoulder.
    is_shoulder = is_top & (heights == ndimage.maximum_filter(np.where(is_top, 0, heights), 3))
    labels = ndimage.label(is_top, np.ones((3, 3, 3)))[0]
    cells = np.flatnonzero(is_top)
    cells = cells[~np.isin(labels.take(cells), labels[is_shoulder])]
    cells = cells[np.argsort(labels.take(cells), kind="stable")]
    starts = np.flatnonzero(np.diff(labels.take(cells), prepend=0))
    sizes, tops = np.diff(starts, append=len(cells)), heights.take(cells[starts])
    for n in np.lexsort((-sizes, -tops)):
        own = cells[starts[n] : starts[n] + sizes[n]]
        yield float(tops[n]), np.transpose(np.unravel_index(own, heights.shape))


def _is_near(voxels: Cells, low: Cells, high: Cells, apart: int) -> bool:
    """Say whether the whole box from `low` to `high` lies within `apart` of one of `voxels`."""
    return bool((np.maximum(voxels - low, high - voxels) <= apart).all(1).any())
