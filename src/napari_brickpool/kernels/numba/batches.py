"""Sum a batch of steps of a wide format in the CPU's registers.

A *step* is one load of 16 voxels. They are 16 pixels of one plane or, along x, 16 planes of one
pixel. All sums are of the voxels' distances from a shift.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit, types
from numba.extending import overload
from numpy import float32, int16, int32, uint64
from numpy.typing import NDArray

from napari_brickpool.kernels.numba import lanes
from napari_brickpool.kernels.numba.lanes import LANES, add, like, spread, where
from napari_brickpool.kernels.numba.simd import prefetch
from napari_brickpool.kernels.numba.voxelwise import Bytes, Int32s, Int64s

LONGEST_BATCH = 32
"""float32 holds the sum of this many 16-bit integers exactly."""

_OPTIONS = {"error_model": "numpy", "_nrt": False, "forceinline": True}
helper = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)
"""Leaves inlining to LLVM, which compiles sooner than numba's own inlining."""

Place = tuple[int, int]
"""What is added to each step's start for one pixel, and what to the place that it prefetches."""
Wanted = tuple[bool, bool, bool]
"""Whether the extremes, the total and the squares are wanted."""


class Steps(NamedTuple):
    voxels: Int64s
    """Where each step starts in the slots, for the brick's first pixel."""
    masks: Int64s
    """The same in the mask's slots."""
    picked: Int32s
    """Along x, whether each lane of each step counts."""
    ahead: Int64s
    """What is prefetched as each step is read."""


class Batch(NamedTuple):
    voxels: NDArray[Any]
    mask: Bytes
    steps: Steps
    first: int
    last: int
    is_along: bool
    is_plain: bool
    """Whether all its voxels count, unless they are NaN."""
    no_data: float


@helper
def _start(batch: Batch, step: int, at: Place) -> int:
    """Give where a step starts, and prefetch a little of what is read later."""
    prefetch(batch.voxels, batch.steps.ahead[uint64(step)] + at[1])
    return int(batch.steps.voxels[uint64(step)] + at[0])


@helper
def _add_distances(values: Any, shift: Any, total: Any, squares: Any) -> tuple[Any, Any]:
    distances = lanes.subtract(like(total, values), shift)
    wide = like(squares, distances)
    return add(total, distances), add(squares, lanes.multiply(wide, wide))


@helper
def careful_sums(batch: Batch, at: Place, shift: Any) -> tuple[Any, Any, Any, Any, Any]:
    """Give the highest, the lowest, the total, the squares and the count of the valid voxels."""
    nothing, one, gap = spread(float32(0)), spread(float32(1)), spread(float32(np.nan))
    high, low, count = spread(float32(-np.inf)), spread(float32(np.inf)), nothing
    total, squares, steps = lanes.exact_zeros(batch.voxels), spread(0.0), batch.steps
    for step in range(batch.first, batch.last):
        values = lanes.load(batch.voxels, _start(batch, step, at), float32)
        if batch.is_along:
            values = where(lanes.load_flags(steps.picked, step * LANES), values, gap)
        if len(batch.mask):
            values = where(
                lanes.load_flags(batch.mask, steps.masks[uint64(step)] + at[0]), values, gap
            )
        is_valid = lanes.has_data(values, spread(float32(batch.no_data)))
        values, count = where(is_valid, values, gap), add(count, where(is_valid, one, nothing))
        high, low = lanes.larger(values, high), lanes.smaller(values, low)
        total, squares = _add_distances(where(is_valid, values, shift), shift, total, squares)
    return high, low, total, squares, count


def plain_sums(batch: Batch, at: Place, shift: Any, wanted: Wanted) -> Any:
    """Give what `careful_sums` does but the count, taking every voxel for valid.

    Any NaN shows in the total. Only compiled code can call this.
    """
    raise NotImplementedError


@overload(plain_sums, jit_options=_OPTIONS)
def _by_type(batch: Batch, at: Place, shift: Any, wanted: Wanted) -> Any:
    return _of_floats if isinstance(batch[0].dtype, types.Float) else _of_integers


def _of_floats(batch: Batch, at: Place, shift: Any, wanted: Wanted) -> Any:
    high, low = spread(float32(-np.inf)), spread(float32(np.inf))
    total, squares = spread(0.0), spread(0.0)
    if wanted[2]:
        for step in range(batch.first, batch.last):
            values = lanes.load(batch.voxels, _start(batch, step, at), float32)
            total, squares = _add_distances(values, shift, total, squares)
    elif wanted[1]:
        for step in range(batch.first, batch.last):
            total = add(total, lanes.load(batch.voxels, _start(batch, step, at), float32))
    if wanted[0] or not wanted[1]:
        rough = spread(float32(0))
        for step in range(batch.first, batch.last):
            values = lanes.load(batch.voxels, _start(batch, step, at), float32)
            high, low = lanes.larger(high, values), lanes.smaller(low, values)
            rough = add(rough, values)
        total = total if wanted[1] else like(total, rough)
    return high, low, total, squares


def _of_integers(batch: Batch, at: Place, shift: Any, wanted: Wanted) -> Any:
    """The shift is the bias that makes the voxels int16. Sums take two steps at once."""
    high, low, ones = spread(int16(-(2**15))), spread(int16(2**15 - 1)), spread(int16(1))
    total = wrapped = upper = spread(int32(0))
    if wanted[2]:
        for step in range(batch.first, batch.last, 2):
            one = lanes.load_biased(batch.voxels, _start(batch, step, at))
            other = lanes.load_biased(batch.voxels, _start(batch, step + 1, at))
            total, both = (
                add(total, lanes.dot(one, other, ones, ones)),
                lanes.dot(one, other, one, other),
            )
            # Squares overflow 32 bits, so their upper halves are summed apart too.
            wrapped, upper = add(wrapped, both), add(upper, lanes.upper_half(both))
    elif wanted[1]:
        for step in range(batch.first, batch.last, 2):
            one = lanes.load_biased(batch.voxels, _start(batch, step, at))
            other = lanes.load_biased(batch.voxels, _start(batch, step + 1, at))
            total = add(total, lanes.dot(one, other, ones, ones))
    for step in range(batch.first, batch.last if wanted[0] else 0):
        one = lanes.load_biased(batch.voxels, _start(batch, step, at))
        high, low = lanes.larger(high, one), lanes.smaller(low, one)
    squares = spread(0.0)
    if wanted[2]:
        lower = lanes.subtract(wrapped, lanes.multiply(upper, spread(int32(2**16))))
        squares = lanes.multiply(spread(2.0**16), lanes.in_order(upper))
        squares = add(squares, lanes.in_order(lower))
    return add(shift, high), add(shift, low), like(shift, lanes.in_order(total)), squares
