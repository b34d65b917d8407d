"""The structure tensor on the CPU, in three passes over a block.

The 27 filters would each be a trip through memory. So the first pass does all that lies within the
planes of the gradient, the second all that runs along z, and the third the rest. Planes stay flat
and keep their width, so a filter along any axis is one loop with a stride. The columns that
straddle two rows mean nothing, and are dropped at the end.
"""

from typing import Any

import numpy as np
from numpy import float32, uint64

from napari_brickpool.core.region import Shape
from napari_brickpool.kernels.constants import PRODUCTS
from napari_brickpool.kernels.eigen import QUICK_SQUARINGS, squared_gap
from napari_brickpool.kernels.numba.lanes import LANES, add, load, multiply, spread, store
from napari_brickpool.kernels.numba.voxelwise import (
    Bytes,
    Floats,
    allocating_kernel,
    inlined,
    inlined_leading_axis,
    kernel,
)
from napari_brickpool.model.kinds import NORMAL_UNIT, NORMAL_ZERO

STRIP = 256
"""The pixels that go along z together. All arrays of planes have whole strips."""
_SPARE = 4 * LANES
"""A filter works on this many values at once, and so may run past its end."""
_BAND = 16
_ZERO, _HALF, _ONE = float32(0), float32(0.5), float32(1)

_inlined_squared_gap = inlined(squared_gap)

Taps = tuple[Floats, Floats, Floats]


@kernel
def _filter(
    source: Floats, start: int, stride: int, taps: Floats, target: Floats, at: int, count: int
) -> None:
    end = -(-count // _SPARE) * _SPARE
    if start + (len(taps) - 1) * stride + end > len(source) or at + end > len(target):
        raise IndexError("A filter would run past the end of its array.")  # lanes check nothing
    for n in range(0, count, _SPARE):
        a = b = c = d = spread(_ZERO)
        for tap in range(len(taps)):
            weight, place = spread(taps[uint64(tap)]), start + n + tap * stride
            a = add(a, multiply(load(source, place, float32), weight))
            b = add(b, multiply(load(source, place + LANES, float32), weight))
            c = add(c, multiply(load(source, place + 2 * LANES, float32), weight))
            d = add(d, multiply(load(source, place + 3 * LANES, float32), weight))
        store(target, at + n, a)
        store(target, at + n + LANES, b)
        store(target, at + n + 2 * LANES, c)
        store(target, at + n + 3 * LANES, d)


@allocating_kernel
def within_planes(
    first: int, last: int, values: Floats, taps: tuple[Taps, Taps, Taps], out: Floats
) -> None:
    """Filter each axis's differences along y and x, into `(3, planes, pixels)`."""
    (depth, height, width), flat, pixels = values.shape, values.ravel(), out.shape[2]
    size = height * width
    differences = np.zeros(pixels + len(taps[0][1]) * width + len(taps[0][2]), float32)
    down = np.zeros_like(differences)
    for z in range(first, last):
        for axis, step in enumerate((size, width, 1)):
            here, there = flat[z * size :], flat[z * size + step :]
            count = size - step if axis else size * (z < depth - 1)
            for n in range(uint64(count)):
                difference = there[n] - here[n]
                differences[n] = difference if abs(difference) < np.inf else _ZERO
            differences[count:size] = 0
            _, along_y, along_x = taps[axis]
            _filter(differences, 0, width, along_y, down, 0, pixels)
            _filter(down, 0, 1, along_x, out[axis, z], 0, pixels)


@allocating_kernel
def along_z(
    first: int,
    last: int,
    planes: Floats,
    taps: tuple[Taps, Taps, Taps],
    window: Floats,
    out: Floats,
) -> None:
    """Finish the gradient of strips `first` to `last`, and filter its products along z."""
    pixels, depth = planes.shape[2], out.shape[1] + len(window) - 1
    gradient, product = np.empty((3, depth * STRIP), float32), np.empty(depth * STRIP, float32)
    for start in range(first * STRIP, last * STRIP, STRIP):
        for axis in range(3):
            source, own = planes[axis].ravel(), gradient[axis]
            for z in range(depth):
                _filter(source, z * pixels + start, pixels, taps[axis][0], own, z * STRIP, STRIP)
        for entry, (a, b) in enumerate(PRODUCTS):
            one, other, target = gradient[a], gradient[b], out[entry].ravel()
            for n in range(uint64(len(product))):
                product[n] = one[n] * other[n]
            for z in range(out.shape[1]):
                _filter(product, z * STRIP, STRIP, window, target, z * pixels + start, STRIP)


@allocating_kernel
def finish(
    first: int,
    last: int,
    products: Floats,
    windows: Taps,
    least_traces: Floats,
    values: Floats,
    halo: Shape,
    out: Floats,
) -> None:
    """Filter bands `first` to `last` of the products along y and x, and find their directions."""
    (_, _, rows, columns), width = out.shape, values.shape[2]
    down = np.zeros(_BAND * width + 2 * _SPARE + len(windows[2]), float32)
    tensors = np.zeros((6, len(down)), float32)
    run = np.zeros(11 * STRIP, float32)
    for band in range(first, last):
        z, top = divmod(band, count_bands(rows))
        top, bottom = top * _BAND, min(top * _BAND + _BAND, rows)
        count = (bottom - top) * width
        for entry in range(6):
            _filter(products[entry, z], top * width, width, windows[1], down, 0, count)
            _filter(down, 0, 1, windows[2], tensors[entry], 0, count)
        for y in range(top, bottom):
            for x in range(0, columns, STRIP):
                length = uint64(min(STRIP, columns - x))
                for entry in range(6):
                    source, target = tensors[entry, (y - top) * width + x :], run[entry * STRIP :]
                    for n in range(length):
                        target[n] = source[n]
                source, target = least_traces[z, y, x:], run[10 * STRIP :]
                for n in range(length):
                    target[n] = source[n]
                _solve(run, length)
                centres = values[z + halo[0], y + halo[1], x + halo[2] :]
                for part in range(4):
                    source, target = run[(6 + part) * STRIP :], out[part, z, y, x:]
                    for n in range(length):
                        target[n] = centres[n] if np.isnan(centres[n]) else source[n]


@kernel
def count_bands(rows: int) -> int:
    return -(-rows // _BAND)


@kernel
def _solve(run: Floats, length: Any) -> None:
    """Turn rows 0 to 5, the entries, and row 10, the least traces, into results in rows 6 to 9.

    In one array, LLVM sees that no rows overlap.
    """
    for n in range(min(int(np.int64(length)) + LANES - 1 & -LANES, STRIP)):
        trace = run[n] + run[STRIP + n] + run[2 * STRIP + n]
        scale = _ONE / trace
        xx, yy, xy = run[n] * scale, run[STRIP + n] * scale, run[3 * STRIP + n] * scale
        xz, yz = run[4 * STRIP + n] * scale, run[5 * STRIP + n] * scale
        z, y, x, rest = inlined_leading_axis(xx, yy, xy, xz, yz, QUICK_SQUARINGS, _ONE)
        gap = _inlined_squared_gap(xx, yy, xy, xz, yz, rest, _ONE)
        second = (rest + np.sqrt(gap if gap > 0 else _ZERO)) * _HALF
        shrink = np.copysign(_ONE / np.sqrt(z * z + y * y + x * x), z)
        coherence = (_ONE - rest - second) / (_ONE - rest + second)
        run[6 * STRIP + n], run[7 * STRIP + n] = z * shrink, y * shrink
        is_clear = (coherence > 0) & (trace >= run[10 * STRIP + n])
        run[8 * STRIP + n], run[9 * STRIP + n] = x * shrink, coherence if is_clear else _ZERO


@kernel
def encode(first: int, last: int, directions: Floats, least: float, out: Bytes) -> None:
    coherence, pixels = directions[3], range(uint64(first), uint64(last))
    for channel in range(2):
        part, stored = directions[2 - channel], out[channel]
        for n in pixels:
            byte = part[n] * float32(NORMAL_UNIT) + float32(NORMAL_ZERO + 0.5)
            stored[n] = np.int32(byte if (coherence[n] >= float32(least)) & (byte > 0) else _ZERO)
    for n in pixels:
        byte = min(coherence[n], _ONE) * float32(254) + float32(1.5)
        out[2, n] = np.int32(byte if coherence[n] >= 0 else _ZERO)
