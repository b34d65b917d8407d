"""Reduce wide formats on the CPU. One set of loops serves all three axes.

A column of bricks is a list of steps, which `batches.py` sums in registers.
"""

from typing import Any

import numpy as np
from numpy import float32, float64, uint64
from numpy.typing import NDArray

from napari_brickpool.core.region import Shape
from napari_brickpool.kernels.constants import Flags
from napari_brickpool.kernels.numba import lanes
from napari_brickpool.kernels.numba.batches import (
    LONGEST_BATCH,
    Batch,
    Place,
    Steps,
    careful_sums,
    helper,
    plain_sums,
)
from napari_brickpool.kernels.numba.lanes import LANES, add, spread, where
from napari_brickpool.kernels.numba.voxelwise import (
    Floats,
    Int32s,
    Layout,
    allocating_kernel,
)

TILE_PIXELS = 1024
"""The pixels that one thread sums at a time, so that their sums stay in its cache."""

_LEAD = 128
"""How many voxels ahead each brick is prefetched along x."""
_HIGH, _LOW, _TOTAL, _SQUARES, _COUNT, _SHIFT = range(6)
"""The rows of a tile. Values are summed as their distances from the pixel's shift."""

Doubles = NDArray[np.float64]
Results = tuple[Floats, Floats, Doubles, Doubles, Int32s]


@allocating_kernel
def reduce(
    first: int,
    last: int,
    pool: Layout,
    mask: Layout,
    picks: Flags,
    start: Shape,
    stop: Shape,
    band: int,
    rule: tuple[float, float],
    out: Results,
) -> None:
    """Reduce tiles `first` to `last`. A tile is `band` rows of one column of one channel's bricks.

    `rule` is the number that is skipped and the value of absent bricks, each NaN for none.
    """
    width, is_along = pool.brick[2], pool.voxel_strides[2] != 1
    pitch = -(-width // LANES) * LANES
    tile = np.empty((6, band * pitch))
    most = stop[0] - start[0] + LONGEST_BATCH
    steps = Steps(
        np.zeros(most, np.int64),
        np.zeros(most, np.int64),
        np.zeros(most * LANES * is_along, np.int32),
        np.zeros(most, np.int64),
    )
    # Along x each brick is a stream of its own, and more of them would evict each other.
    longest = LONGEST_BATCH // 2 if is_along else LONGEST_BATCH
    bias = lanes.bias_of(pool.voxels)
    for index in range(first, last):
        channel, top, left, low, high = _tile_at(pool, start, stop, band, index)
        if low >= high:
            continue
        column = pool, mask, picks, start[0], stop[0], not np.isnan(rule[1])
        count, absent = _list_steps(column, channel, top, left, steps, 0, most)
        # The steps of the next tile follow, only to be prefetched.
        after = _tile_at(pool, start, stop, band, min(index + 1, last - 1))
        _list_steps(column, after[0], after[1], after[2], steps, count, count + LONGEST_BATCH)
        for part in range(6):
            blank = (
                -np.inf if part == _HIGH else np.inf if part == _LOW else bias * (part == _SHIFT)
            )
            for n in range(tile.shape[1]):
                tile[part, n] = blank
        near, far = max(start[2] - left, 0), min(stop[2] - left, width)
        end = 0
        while (step := end) < count:
            end += min(count - step & -2, longest) or 1  # plain sums take steps in pairs
            is_plain = np.isnan(rule[0]) and not len(mask.voxels) and end - step > 1
            for lane in range(step * LANES * is_along, end * LANES * is_along):
                is_plain &= steps.picked[uint64(lane)] != 0
            batch = Batch(pool.voxels, mask.voxels, steps, step, end, is_along, is_plain, rule[0])
            _add_batch(batch, pool.voxel_strides, (low, high), (near, far), tile, pitch, out)
        for row in range(low, high):
            target = (top + row - start[1]) * (stop[2] - start[2]) + left + near - start[2]
            source = (row - low) * pitch + near
            _finish(tile, source, far - near, absent, rule[1], out, channel, target)


@helper
def _tile_at(
    pool: Layout, start: Shape, stop: Shape, band: int, index: int
) -> tuple[int, int, int, int, int]:
    """Give a tile's channel, the top and left of its bricks, and its first and last row in them."""
    _, height, width = pool.brick
    rows = (stop[1] - 1) // height - start[1] // height + 1
    columns = (stop[2] - 1) // width - start[2] // width + 1
    index, part = divmod(index, -(-height // band))
    top = (start[1] // height + index // columns % rows) * height
    left = (start[2] // width + index % columns) * width
    low, high = max(part * band, start[1] - top), min(part * band + band, height, stop[1] - top)
    return index // columns // rows, top, left, low, high


@helper
def _list_steps(
    column: tuple[Layout, Layout, Flags, int, int, bool],
    channel: int,
    top: int,
    left: int,
    steps: Steps,
    count: int,
    most: int,
) -> tuple[int, int]:
    """Add a column's steps from `count` on. Give their end, and the planes that hold the fill."""
    pool, mask, picks, start, stop, fill_is_data = column
    depth, height, width = pool.brick
    size, is_masked, absent = depth * height * width, len(mask.voxels) > 0, 0
    cell = top // height * pool.table_strides[1] + left // width * pool.table_strides[2]
    leap = LANES if len(steps.picked) else 1
    for layer in range(start // depth, (stop - 1) // depth + 1):
        slot = pool.table[cell + layer * pool.table_strides[0]]
        mask_slot = mask.table[cell + layer * pool.table_strides[0]]
        if (slot <= 0 and not fill_is_data) or (is_masked and mask_slot <= 0):
            continue
        front = layer * depth
        near, far = max(start - front, 0), min(stop - front, depth)
        for plane in range(near, far, leap):
            if count == most:
                return count, absent
            picked = 0
            for lane in range(leap):
                is_picked = plane + lane < far and picks[front + plane + lane - start]
                picked += is_picked
                if leap > 1:
                    steps.picked[count * LANES + lane] = is_picked
            if slot <= 0 and not is_masked:
                absent += picked
            elif picked:
                offset = plane * pool.voxel_strides[0]
                steps.voxels[count] = channel * pool.per_channel + max(slot, 0) * size + offset
                steps.masks[count] = mask_slot * size + offset
                count += 1
    return count, absent


@helper
def _add_batch(
    batch: Batch,
    strides: Shape,
    rows: tuple[int, int],
    columns: tuple[int, int],
    tile: Doubles,
    pitch: int,
    out: Results,
) -> None:
    """Add a batch of steps to each pixel of a tile.

    Asking which voxels are valid takes longer than summing them. So where only NaN can be invalid
    they are first summed unasked, and again with care only if that gives NaN.
    """
    has_extremes, has_total, has_squares = len(out[0]) + len(out[1]), len(out[2]), len(out[3])
    is_along, length = batch.is_along, tile.shape[1]
    leap, steps = 1 if is_along else LANES, batch.steps
    # Along z the next batch is prefetched a plane at a time, since memory is slow across planes.
    is_flat = strides[0] > strides[1] and not is_along
    plane, coming, end = batch.last, rows[0] * strides[1], rows[1] * strides[1]
    for step in range(batch.first, batch.last):
        if is_flat:
            steps.ahead[step] = (step - batch.first) * LANES
        elif is_along:
            steps.ahead[step] = steps.voxels[step] + _LEAD
        else:
            steps.ahead[step] = steps.voxels[step + LONGEST_BATCH]
    for row in range(rows[0], rows[1]):
        for column in range(columns[0] - columns[0] % leap, columns[1], leap):
            first, pixel = row * strides[1] + column * strides[2], (row - rows[0]) * pitch + column
            at = first, steps.voxels[uint64(plane)] + coming if is_flat else first
            if is_flat and (coming := coming + (batch.last - batch.first) * LANES) >= end:
                plane, coming = min(plane + 1, batch.last + LONGEST_BATCH - 1), rows[0] * strides[1]
            shift = spread(float32(lanes.bias_of(batch.voxels)))
            if has_squares and lanes.holds_floats(batch.voxels):
                shift = _shift(batch, at, tile, pixel)
            high = low = count = spread(float32(batch.last - batch.first))
            total, squares, is_done = lanes.exact_zeros(batch.voxels), spread(0.0), False
            if batch.is_plain:
                wanted = has_extremes > 0, has_total > 0, has_squares > 0
                high, low, total, squares = plain_sums(batch, at, shift, wanted)
                is_done = not (lanes.holds_floats(batch.voxels) and lanes.any_nan(total))
            if not is_done:
                high, low, total, squares, count = careful_sums(batch, at, shift)
            if has_extremes and is_along:
                tile[_HIGH, pixel] = max(tile[_HIGH, pixel], lanes.largest_of(high))
                tile[_LOW, pixel] = min(tile[_LOW, pixel], lanes.smallest_of(low))
            elif has_extremes:
                to_high, to_low = _HIGH * length + pixel, _LOW * length + pixel
                lanes.store(tile, to_high, lanes.larger(lanes.load(tile, to_high, float64), high))
                lanes.store(tile, to_low, lanes.smaller(lanes.load(tile, to_low, float64), low))
            if has_total:
                _add_to(tile, _TOTAL, pixel, total, is_along)
            if has_squares:
                _add_to(tile, _SQUARES, pixel, squares, is_along)
            _add_to(tile, _COUNT, pixel, count, is_along)


@helper
def _add_to(tile: Doubles, part: int, pixel: int, sums: Any, is_along: bool) -> None:
    if is_along:
        tile[uint64(part), uint64(pixel)] += lanes.sum_of(sums)
    else:
        at = part * tile.shape[1] + pixel
        lanes.store(tile, at, add(lanes.load(tile, at, float64), sums))


@helper
def _shift(batch: Batch, at: Place, tile: Doubles, pixel: int) -> Any:
    """Give the pixels' shifts. A pixel that has no voxel yet takes the largest of this batch."""
    nothing, to_shift = spread(float32(0)), _SHIFT * tile.shape[1] + pixel
    if batch.is_along:
        counts = spread(float32(tile[_COUNT, uint64(pixel)]))
        shift = spread(float32(tile[_SHIFT, uint64(pixel)]))
    else:
        counts = lanes.load(tile, _COUNT * tile.shape[1] + pixel, float32)
        shift = lanes.load(tile, to_shift, float32)
    if lanes.smallest_of(counts) > 0:
        return shift
    high = careful_sums(batch, at, nothing)[0]
    high = spread(lanes.largest_of(high)) if batch.is_along else high
    is_finite = lanes.has_data(lanes.subtract(high, high), spread(float32(1)))
    shift = where(lanes.has_data(counts, nothing), shift, where(is_finite, high, nothing))
    if batch.is_along:
        tile[_SHIFT, uint64(pixel)] = lanes.largest_of(shift)
    else:
        lanes.store(tile, to_shift, shift)
    return shift


@helper
def _finish(
    tile: Doubles,
    source: int,
    length: int,
    absent: int,
    fill: float,
    out: Results,
    channel: int,
    target: int,
) -> None:
    """Add the `absent` planes to one row of a tile, and write it to the results."""
    high, low = tile[_HIGH, source:], tile[_LOW, source:]
    total, squares = tile[_TOTAL, source:], tile[_SQUARES, source:]
    count, shift = tile[_COUNT, source:], tile[_SHIFT, source:]
    for n in range(length if absent else 0):
        shift[n] = shift[n] if count[n] or not np.isfinite(fill) else fill
        high[n], low[n] = max(high[n], fill), min(low[n], fill)
        total[n] += absent * (fill - shift[n])
        squares[n] += absent * (fill - shift[n]) ** 2
        count[n] += absent
    for n in range(length if len(out[0]) else 0):
        out[0][channel, uint64(target + n)] = high[n]
    for n in range(length if len(out[1]) else 0):
        out[1][channel, uint64(target + n)] = -low[n]
    for n in range(length if len(out[2]) else 0):
        out[2][channel, uint64(target + n)] = total[n] + count[n] * shift[n]
    for n in range(length if len(out[3]) else 0):
        # Move to a whole number near the mean first, which is exact for sums of integers.
        share = 1 / max(count[n], 1.0)
        near = np.rint(total[n] * share)
        rest = total[n] - count[n] * near
        scatter = squares[n] - near * (total[n] + rest) - rest * rest * share
        out[3][channel, uint64(target + n)] = 0.0 if scatter < 0 else scatter
    for n in range(length):
        out[4][channel, uint64(target + n)] = count[n]
