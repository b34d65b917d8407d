"""The CUDA kernels over dense blocks, for the solvers."""

import triton
import triton.language as tl

from napari_brickpool.kernels import eigen
from napari_brickpool.kernels.triton.deferral import Kernel
from napari_brickpool.kernels.triton.voxelwise import leading_axis, store_images

QUICK_SQUARINGS = tl.constexpr(eigen.QUICK_SQUARINGS)
squared_gap = triton.jit(eigen.squared_gap)


@Kernel
def correlate(
    values: tl.tensor,
    taps: tl.tensor,
    tap_count: tl.int32,
    stride: tl.int32,
    length: tl.int32,
    size: tl.int32,
    out: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Filter lines into `length` results each. `size` counts the lines' groups of four results.

    Loads set the pace, so the four share theirs.
    """
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    groups, inputs = (length + 3) // 4, length + tap_count - 1
    outer, first, inner = index // stride // groups, index // stride % groups * 4, index % stride
    left = tl.where(index < size, length - first, -tap_count)
    place = values + (outer * inputs + first) * stride + inner
    a = tl.zeros([BLOCK], tl.float32)
    b, c, d = a, a, a
    of_b, of_c, of_d = 0.0, 0.0, 0.0
    for n in tl.range(tap_count + 3, loop_unroll_factor=4):
        value = tl.load(place + n * stride, mask=n < left + tap_count - 1, other=0)
        of_a = tl.load(taps + n, mask=n < tap_count, other=0)
        a, b = tl.fma(value, of_a, a), tl.fma(value, of_b, b)
        c, d = tl.fma(value, of_c, c), tl.fma(value, of_d, d)
        of_b, of_c, of_d = of_a, of_b, of_c
    target = out + (outer * length + first) * stride + inner
    tl.store(target, a, mask=left > 0)
    tl.store(target + stride, b, mask=left > 1)
    tl.store(target + 2 * stride, c, mask=left > 2)
    tl.store(target + 3 * stride, d, mask=left > 3)


@Kernel
def leading_directions(
    all_xx: tl.tensor,
    all_yy: tl.tensor,
    all_zz: tl.tensor,
    all_xy: tl.tensor,
    all_xz: tl.tensor,
    all_yz: tl.tensor,
    least_traces: tl.tensor,
    size: tl.int64,
    out: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live = index < size
    xx, yy = tl.load(all_xx + index, mask=live), tl.load(all_yy + index, mask=live)
    trace = xx + yy + tl.load(all_zz + index, mask=live)
    scale = 1 / trace
    xx, yy, xy = xx * scale, yy * scale, tl.load(all_xy + index, mask=live) * scale
    xz, yz = tl.load(all_xz + index, mask=live) * scale, tl.load(all_yz + index, mask=live) * scale
    z, y, x, rest = leading_axis(xx, yy, xy, xz, yz, QUICK_SQUARINGS)
    second = (rest + tl.sqrt(tl.maximum(squared_gap(xx, yy, xy, xz, yz, rest), 0.0))) / 2
    shrink = tl.rsqrt(z * z + y * y + x * x) * tl.where(z < 0, -1.0, 1.0)
    is_faint = trace < tl.load(least_traces + index, mask=live)
    coherence = tl.where(is_faint, 0.0, (1 - rest - second) / (1 - rest + second))
    store_images(out + index, size, live, (z * shrink, y * shrink, x * shrink, coherence), 4)


@Kernel
def laplacian(
    points: tl.tensor,
    weights: tl.tensor,
    offsets: tl.tensor,
    offset_count: tl.int32,
    size: tl.int64,
    out: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live = index < size
    own = tl.load(points + index, mask=live, other=0)
    total = own * tl.load(weights + offset_count * size + index, mask=live, other=0)
    for row in range(offset_count):
        offset, edges = tl.load(offsets + row), weights + row * size + index
        has_next, has_last = index + offset < size, live & (index >= offset)
        after = tl.load(points + index + offset, mask=has_next, other=0)
        before = tl.load(points + index - offset, mask=has_last, other=0)
        total += tl.load(edges, mask=has_next, other=0) * (own - after)
        total += tl.load(edges - offset, mask=has_last, other=0) * (own - before)
    tl.store(out + index, total, mask=live)
