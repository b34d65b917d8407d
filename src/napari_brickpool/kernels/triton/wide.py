"""The CUDA reduction of wide formats. Its axes are depth k, row h and column w."""

import triton
import triton.language as tl

from napari_brickpool.kernels.triton.deferral import Kernel


@Kernel
def reduce(
    slots: tl.tensor,
    table: tl.tensor,
    slot_count: tl.int64,
    table_k: tl.int32,
    table_h: tl.int32,
    table_w: tl.int32,
    where_slots: tl.tensor,
    where_table: tl.tensor,
    k0: tl.int32,
    h0: tl.int32,
    w0: tl.int32,
    k1: tl.int32,
    h1: tl.int32,
    w1: tl.int32,
    maximum: tl.tensor,
    inverted_min: tl.tensor,
    total: tl.tensor,
    squares: tl.tensor,
    count: tl.tensor,
    picks: tl.tensor,
    no_data: tl.float32,
    BRICK: tl.constexpr,
    STRIDES: tl.constexpr,
    SKIPS_NUMBER: tl.constexpr,
    FILL_IS_DATA: tl.constexpr,
    MASKED: tl.constexpr,
    PICKS: tl.constexpr,
    MAXIMUM: tl.constexpr,
    INVERTED_MIN: tl.constexpr,
    TOTAL: tl.constexpr,
    SQUARES: tl.constexpr,
    RUN: tl.constexpr,
    LANES: tl.constexpr,
    PIXELS: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    """Walk one column of one channel's bricks, with a tile of RUN x PIXELS voxels.

    LANES neighbours along the depth share their sums, since one thread loads them at once.
    The other sums of a pixel are joined at the end.
    """
    PLANE: tl.constexpr = BRICK[1] * BRICK[2]
    VOXELS: tl.constexpr = BRICK[0] * PLANE
    TILES: tl.constexpr = (PLANE + PIXELS - 1) // PIXELS
    TILE: tl.constexpr = (RUN // LANES, PIXELS)
    STEP: tl.constexpr = RUN * UNROLL
    EVEN: tl.constexpr = PLANE % PIXELS == 0 and BRICK[0] % STEP == 0
    FLOAT: tl.constexpr = slots.dtype.element_ty.is_floating()
    VALUE: tl.constexpr = tl.float32 if FLOAT else tl.int32

    across = (w1 - 1) // BRICK[2] - w0 // BRICK[2] + 1
    brick_h = h0 // BRICK[1] + tl.program_id(0) // TILES // across
    brick_w = w0 // BRICK[2] + tl.program_id(0) // TILES % across
    pixel = tl.program_id(0) % TILES * PIXELS + tl.arange(0, PIXELS)
    run = tl.arange(0, RUN // LANES)[:, None, None] * LANES + tl.arange(0, LANES)[None, None, :]
    pixels = pixel[None, :, None]
    if STRIDES[1] == BRICK[2] * STRIDES[2]:  # spelt out, so that the compiler sees long runs
        offsets = run * STRIDES[0] + pixels * STRIDES[2]
    else:
        offsets = run * STRIDES[0] + (pixels // BRICK[2] * STRIDES[1] + pixels % BRICK[2])
    column = brick_h * table_h + brick_w * table_w
    slots += tl.program_id(1) * slot_count * VOXELS

    # The compiler drops the sums that are never stored.
    FAR: tl.constexpr = float("inf") if FLOAT else 2**17
    sums = (
        tl.zeros(TILE, tl.int32),
        tl.full(TILE, -FAR, VALUE),
        tl.full(TILE, FAR, VALUE),
        tl.zeros(TILE, tl.float64 if FLOAT else tl.int32),
        tl.zeros(TILE, tl.float64 if FLOAT else tl.int64),
        tl.zeros(TILE, VALUE),
    )
    # Where every voxel of a brick counts, one number does for all pixels.
    ALL_COUNT: tl.constexpr = not (FLOAT or SKIPS_NUMBER or MASKED or PICKS)
    absent, stored = 0, 0
    for layer in range(k0 // BRICK[0], (k1 - 1) // BRICK[0] + 1):
        slot = tl.load(table + column + layer * table_k)
        where_slot = tl.load(where_table + column + layer * table_k) if MASKED else slot
        near = tl.maximum(k0 - layer * BRICK[0], 0)
        far = tl.minimum(k1 - layer * BRICK[0], BRICK[0])
        # Absent bricks that hold data are counted, unless each voxel must be asked about.
        READS_FILL: tl.constexpr = FILL_IS_DATA and (MASKED or PICKS)
        if FILL_IS_DATA and not READS_FILL:
            absent += tl.where(slot == 0, far - near, 0)
        if (slot + READS_FILL > 0) & (where_slot + (not MASKED) > 0):
            stored += far - near
            for step in range(near // STEP, (far - 1) // STEP + 1):
                for part in tl.static_range(UNROLL):
                    first = step * STEP + part * RUN
                    depth, at = first + run, first * STRIDES[0] + offsets
                    inside = (pixels < PLANE) & (depth < BRICK[0]) | EVEN
                    voxels = tl.load(slots + slot.to(tl.int64) * VOXELS + at, inside, 0).to(VALUE)
                    # One unsigned comparison tests both ends.
                    kept = (depth - near).to(tl.uint32) < (far - near).to(tl.uint32)
                    if PICKS:
                        kept &= tl.load(picks + layer * BRICK[0] + depth - k0, kept, 0) != 0
                    is_valid = kept & (voxels == voxels)
                    if SKIPS_NUMBER:
                        is_valid &= voxels != tl.cast(no_data, VALUE)
                    if MASKED:
                        flags = where_slots + where_slot.to(tl.int64) * VOXELS + at
                        is_valid &= tl.load(flags, inside, 0) != 0
                    sums = _add(sums, voxels, is_valid, FAR, SQUARES)

    counts, highest, lowest, totals, own_squares, shift = sums
    fill = tl.load(slots).to(VALUE)
    voxel_count = absent + (
        tl.full((PIXELS,), stored, tl.int32) if ALL_COUNT else tl.sum(counts, 0)
    )
    h = brick_h * BRICK[1] + pixel // BRICK[2]
    w = brick_w * BRICK[2] + pixel % BRICK[2]
    in_region = (pixel < PLANE) & (h >= h0) & (h < h1) & (w >= w0) & (w < w1)
    place = (tl.program_id(1) * (h1 - h0) + h - h0).to(tl.int64) * (w1 - w0) + (w - w0)
    tl.store(count + place, voxel_count, in_region)
    if MAXIMUM:
        high = tl.maximum(tl.max(highest, 0), tl.where(absent > 0, fill, -FAR)).to(tl.float32)
        tl.store(maximum + place, tl.where(voxel_count > 0, high, -float("inf")), in_region)
    if INVERTED_MIN:
        low = tl.minimum(tl.min(lowest, 0), tl.where(absent > 0, fill, FAR)).to(tl.float32)
        tl.store(inverted_min + place, tl.where(voxel_count > 0, -low, -float("inf")), in_region)
    if TOTAL:
        fill = tl.where(absent > 0, fill, 0)
        voxel_count = tl.maximum(voxel_count, 1)
        if FLOAT:
            weights, fill64 = counts.to(tl.float64), fill.to(tl.float64)
            whole = tl.sum(totals + weights * shift.to(tl.float64), 0) + absent * fill64
            mean, own_mean = whole / voxel_count, totals / tl.maximum(weights, 1.0)
            gap = shift.to(tl.float64) - mean[None, :] + own_mean
            scatter = tl.sum(own_squares - totals * own_mean + weights * gap * gap, 0)
            scatter += absent * (fill64 - mean) * (fill64 - mean)
            scatter = tl.where(scatter < 0, 0.0, scatter)
        else:  # count x scatter is exact in int64
            whole = tl.sum(totals, 0).to(tl.int64) + absent * fill
            powers = tl.sum(own_squares, 0) + fill.to(tl.int64) * fill * absent
            scatter = (powers * voxel_count - whole * whole).to(tl.float64) / voxel_count
        tl.store(total + place, whole, in_region)
        if SQUARES:
            tl.store(squares + place, scatter, in_region)


@triton.jit
def _add(
    sums: tl.tuple, voxels: tl.tensor, is_valid: tl.tensor, FAR: tl.constexpr, SQUARES: tl.constexpr
) -> tl.tuple:
    """Add a tile. For a stdev, floats are summed as their distances from the first valid one."""
    counts, highest, lowest, totals, squares, shift = sums
    highest = tl.maximum(highest, tl.max(tl.where(is_valid, voxels, -FAR), 2))
    lowest = tl.minimum(lowest, tl.min(tl.where(is_valid, voxels, FAR), 2))
    if voxels.dtype.is_floating():
        if SQUARES:
            first = tl.max(voxels, 2)  # floats have one lane
            shift = tl.where((counts == 0) & (tl.abs(first) < FAR), first, shift)
        origin = shift[:, :, None]
        terms = tl.where(is_valid, voxels, origin).to(tl.float64) - origin.to(tl.float64)
    else:
        terms = tl.where(is_valid, voxels, 0)
    widened = terms.to(squares.dtype)
    totals, squares = totals + tl.sum(terms, 2), squares + tl.sum(widened * widened, 2)
    return counts + tl.sum(is_valid.to(tl.int32), 2), highest, lowest, totals, squares, shift
