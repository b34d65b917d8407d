"""The CPU's inner loops. Each fills a range of the output, so that threads can share it.

They release the GIL and leave threading to the caller: numba's own `parallel=True` aborts the
process when two threads enter it. Inner loops index with unsigned offsets: checks for negative
ones keep LLVM from vectorising.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from napari_brickpool.core.region import Shape
from napari_brickpool.kernels.constants import PRODUCT_SCALE
from napari_brickpool.kernels.eigen import SQUARINGS, leading_axis
from napari_brickpool.kernels.numba import lanes
from napari_brickpool.kernels.numba.simd import LANES, copy_vector

Bytes = NDArray[np.uint8]
Int32s = NDArray[np.int32]
Int64s = NDArray[np.int64]
Floats = NDArray[np.float32]

allocating_kernel = njit(nogil=True, cache=True, error_model="numpy")
kernel = njit(nogil=True, cache=True, error_model="numpy", _nrt=False)
"""Compiles without reference counting, which the threads would contend for."""
inlined = njit(inline="always", error_model="numpy")
inlined_leading_axis = inlined(leading_axis)

_GATHER_BATCH = 512
_DECODED_RUN = 128
"""So many pixels in a row are skipped together if none of them has data."""
DECODED = ("max", "sum", "mean", "stdev")
_MAX, _SUM, _MEAN = range(3)


class Layout(NamedTuple):
    """A pool's arrays, flat, with the axes in the order that the kernel walks them."""

    voxels: NDArray[Any]
    channels: int
    per_channel: int
    table: Int32s
    table_strides: Shape
    brick: Shape
    voxel_strides: Shape


@inlined
def locate(pool: Layout, i: int, j: int, k: int) -> int:
    """Give a voxel's offset in a channel's slots. It divides in 32 bits, which is faster."""
    bi = np.int64(np.uint32(i) // np.uint32(pool.brick[0]))
    bj = np.int64(np.uint32(j) // np.uint32(pool.brick[1]))
    bk = np.int64(np.uint32(k) // np.uint32(pool.brick[2]))
    cell = bi * pool.table_strides[0] + bj * pool.table_strides[1] + bk * pool.table_strides[2]
    return int(
        max(pool.table[cell], 0) * pool.brick[0] * pool.brick[1] * pool.brick[2]
        + (i - bi * pool.brick[0]) * pool.voxel_strides[0]
        + (j - bj * pool.brick[1]) * pool.voxel_strides[1]
        + (k - bk * pool.brick[2]) * pool.voxel_strides[2]
    )


@inlined
def copy_run(source: Bytes, start: int, step: int, target: Bytes, at: int, count: int) -> None:
    in_vectors = count & -LANES if step == 1 else 0
    for n in range(0, in_vectors, LANES):
        copy_vector(source, start + n, target, at + n)
    for n in range(in_vectors, count):
        target[np.uint64(at + n)] = source[np.uint64(start + n * step)]


@inlined
def _steps_in_brick(position: int, step: int, side: int, most: int) -> int:
    return min((side - position % side + step - 1) // step, most)


@allocating_kernel
def gather(
    first: int,
    last: int,
    pool: Layout,
    start: Shape,
    stop: Shape,
    origin: Shape,
    points: Int64s,
    out: Bytes,
) -> None:
    """Gather points `first` to `last`. Locating a batch first lets its memory loads overlap."""
    voxels = np.empty(_GATHER_BATCH, np.int64)
    for batch in range(first, last, _GATHER_BATCH):
        count = min(_GATHER_BATCH, last - batch)
        for n in range(count):
            z, y, x = points[batch + n, 0], points[batch + n, 1], points[batch + n, 2]
            z, y, x = z + origin[0], y + origin[1], x + origin[2]
            voxels[n] = 0
            if start[0] <= z < stop[0] and start[1] <= y < stop[1] and start[2] <= x < stop[2]:
                voxels[n] = locate(pool, z, y, x)
        for channel in range(pool.channels):
            for n in range(count):
                source = np.uint64(channel * pool.per_channel + voxels[n])
                out[np.uint64(batch + n), channel] = pool.voxels[source]


@kernel
def read(
    first: int, last: int, pool: Layout, start: Shape, step: Shape, shape: Shape, out: Bytes
) -> None:
    """Read planes `first` to `last` into `out`, or rows if it has one, skipping absent bricks."""
    depth, height, width = shape
    front, back, top, bottom = (first, last, 0, height) if depth > 1 else (0, 1, first, last)
    i = front
    while i < back:
        z, j = start[0] + i * step[0], top
        planes = _steps_in_brick(z, step[0], pool.brick[0], back - i)
        while j < bottom:
            y, k = start[1] + j * step[1], 0
            rows = _steps_in_brick(y, step[1], pool.brick[1], bottom - j)
            while k < width:
                x = start[2] + k * step[2]
                columns = _steps_in_brick(x, step[2], pool.brick[2], width - k)
                voxel = locate(pool, z, y, x)
                if voxel >= pool.brick[0] * pool.voxel_strides[0]:
                    at = (i * height + j) * width + k
                    _copy_box(pool, voxel, step, (planes, rows, columns), shape, out, at)
                k += columns
            j += rows
        i += planes


@inlined
def _copy_box(
    pool: Layout, voxel: int, step: Shape, box: Shape, shape: Shape, out: Bytes, at: int
) -> None:
    voxels, (depth, height, width) = pool.voxels, shape
    per_plane, per_row = step[0] * pool.voxel_strides[0], step[1] * pool.voxel_strides[1]
    for channel in range(pool.channels):
        for plane in range(box[0]):
            source = channel * pool.per_channel + voxel + plane * per_plane
            target = at + (channel * depth + plane) * height * width
            if width == 1:
                copy_run(voxels, source, per_row, out, target, box[1])
                continue
            for row in range(box[1]):
                copy_run(voxels, source + row * per_row, step[2], out, target + row * width, box[2])


@kernel
def look_up(first: int, last: int, stored: Bytes, palette: Int32s, out: Int32s) -> None:
    low, high, entries = stored[0, first:last], stored[-1, first:last], out[first:last]
    if len(stored) == 1:
        for n in range(last - first):
            entries[n] = palette[low[n]]
    else:
        for n in range(last - first):
            entries[n] = palette[np.uint16(low[n] + 256 * high[n])]


@kernel
def decode(
    first: int,
    last: int,
    statistic: int,
    totals: tuple[Bytes, Int64s, Int64s, Int32s],
    is_wide: bool,
    zero: float,
    scale: float,
    out: Floats,
) -> None:
    """Each statistic has its own loop, or LLVM would not vectorise them."""
    maximum, total, squares, count = totals
    for start in range(first, last, _DECODED_RUN):
        pixels = range(np.uint64(start), np.uint64(min(start + _DECODED_RUN, last)))
        for channel in range(len(out)):
            counts, own = count[channel * is_wide], out[channel]
            if _is_empty(counts, pixels):
                for n in pixels:
                    own[n] = np.nan
            elif statistic == _MAX:
                for n in pixels:
                    own[n] = _if_seen((maximum[channel, n] - zero) * scale, counts[n])
            elif statistic == _SUM:
                for n in pixels:
                    own[n] = _if_seen((total[channel, n] - zero * counts[n]) * scale, counts[n])
            elif statistic == _MEAN:
                for n in pixels:
                    mean = (total[channel, n] - zero * counts[n]) / counts[n]
                    own[n] = _if_seen(mean * scale, counts[n])
            elif is_wide:
                for n in pixels:
                    own[n] = _if_seen(np.sqrt(squares[channel, n] / counts[n]) * scale, counts[n])
            else:
                for n in pixels:
                    spread = squares[channel, n] * counts[n] - total[channel, n] * total[channel, n]
                    own[n] = _if_seen(np.sqrt(spread) / counts[n] * scale, counts[n])


@inlined
def _if_seen(value: float, count: int) -> float:
    return value if count else np.nan


@inlined
def _is_empty(count: Int32s, pixels: range) -> bool:
    """Most of a sparse field's picture is empty, and its totals need not be read there."""
    seen = 0
    for n in pixels:
        seen |= count[n]
    return seen == 0


@kernel
def extremes(values: Floats) -> tuple[float, float]:
    """It spells out the vectors, since LLVM will not make them for floats that may be NaN."""
    lows, highs = lanes.spread(np.inf), lanes.spread(-np.inf)
    in_vectors = len(values) & -lanes.LANES
    for n in range(0, in_vectors, lanes.LANES):
        some = lanes.load(values, n, np.float64)
        lows, highs = lanes.smaller(some, lows), lanes.larger(some, highs)
    low, high = lanes.smallest_of(lows), lanes.largest_of(highs)
    for value in values[in_vectors:]:
        low, high = value if value < low else low, value if value > high else high
    return low, high


@allocating_kernel
def principal_axes(first: int, last: int, products: Int64s, count: Int32s, out: Floats) -> None:
    size, run = lanes.LANES, np.ones(5 * lanes.LANES)
    for start in range(first, last, size):
        at = np.uint64(start)
        pixels = range(at, np.uint64(min(start + size, last)))
        if _is_empty(count, pixels):
            for n in pixels:
                out[0, n] = out[1, n] = out[2, n] = out[3, n] = np.nan
            continue
        for n in pixels:
            scale = 1 / (float(count[n]) * PRODUCT_SCALE)  # an empty pixel gets NaN from this
            for part in range(5):
                run[np.uint64(part * size) + n - at] = products[part, n] * scale
        _find_axes(run)
        for n in pixels:
            k = np.int64(n - at)
            z, y, x, sine = run[k], run[size + k], run[2 * size + k], run[3 * size + k]
            out[0, n], out[1, n], out[2, n] = z, y, x
            out[3, n] = _if_seen(np.degrees(np.arcsin(np.float32(sine))), count[n])


@kernel
def _find_axes(run: NDArray[np.float64]) -> None:
    """Replace the first four of five vectors of means with the axis, and the spread's sine."""
    size, wide = lanes.LANES, np.float64
    xx, yy = lanes.load(run, 0, wide), lanes.load(run, size, wide)
    xy, xz = lanes.load(run, 2 * size, wide), lanes.load(run, 3 * size, wide)
    yz, one = lanes.load(run, 4 * size, wide), lanes.spread(1.0)
    z, y, x, rest = inlined_leading_axis(xx, yy, xy, xz, yz, SQUARINGS, one)
    shrink = one / lanes.root(z * z + y * y + x * x)
    sine = lanes.root(lanes.smaller(lanes.larger(rest, lanes.spread(0.0)), one))
    for part, values in enumerate((z * shrink, y * shrink, x * shrink, sine)):
        lanes.store(run, part * size, values)
