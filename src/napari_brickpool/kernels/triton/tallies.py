"""CUDA histograms and weighted sums of slices. The axes are depth k, row h and column w."""

import triton.language as tl

from napari_brickpool.kernels import constants
from napari_brickpool.kernels.triton.deferral import Kernel
from napari_brickpool.kernels.triton.voxelwise import locate

NO_WEIGHT = tl.constexpr(constants.NO_WEIGHT)


@Kernel
def tally(
    slots: tl.tensor,
    table: tl.tensor,
    slot_count: tl.int64,
    table_k: tl.int32,
    table_h: tl.int32,
    table_w: tl.int32,
    where_slots: tl.tensor,
    where_table: tl.tensor,
    where_slot_count: tl.int64,
    where_k: tl.int32,
    where_h: tl.int32,
    where_w: tl.int32,
    k0: tl.int32,
    h0: tl.int32,
    w0: tl.int32,
    k1: tl.int32,
    h1: tl.int32,
    w1: tl.int32,
    weights: tl.tensor,
    unit: tl.int64,
    out: tl.tensor,
    BRICK: tl.constexpr,
    STRIDES: tl.constexpr,
    CHANNELS: tl.constexpr,
    WHERE_BRICK: tl.constexpr,
    WHERE_STRIDES: tl.constexpr,
    WHERE_CHANNELS: tl.constexpr,
    CHANNEL: tl.constexpr,
    BINS: tl.constexpr,
    COPIES: tl.constexpr,
    PIXELS: tl.constexpr,
) -> None:
    """Add one brick to sums of slices or, given BINS, to some of COPIES histograms."""
    PLANE: tl.constexpr = BRICK[1] * BRICK[2]
    VOXELS: tl.constexpr = BRICK[0] * PLANE
    WHERE_VOXELS: tl.constexpr = WHERE_BRICK[0] * WHERE_BRICK[1] * WHERE_BRICK[2]
    rows = (h1 - 1) // BRICK[1] - h0 // BRICK[1] + 1
    columns = (w1 - 1) // BRICK[2] - w0 // BRICK[2] + 1
    layer = k0 // BRICK[0] + tl.program_id(0) // columns // rows
    brick_h = h0 // BRICK[1] + tl.program_id(0) // columns % rows
    brick_w = w0 // BRICK[2] + tl.program_id(0) % columns
    slot = tl.load(table + layer * table_k + brick_h * table_h + brick_w * table_w)
    front = layer * BRICK[0]

    for first_pixel in range(0, tl.where(slot > 0, PLANE, 0), PIXELS):
        pixel = first_pixel + tl.arange(0, PIXELS)
        h = brick_h * BRICK[1] + pixel // BRICK[2]
        w = brick_w * BRICK[2] + pixel % BRICK[2]
        inside = (pixel < PLANE) & (h >= h0) & (h < h1) & (w >= w0) & (w < w1)
        if BINS == 0:
            weight = tl.load(weights + (h - h0).to(tl.int64) * (w1 - w0) + (w - w0), mask=inside)
            inside &= weight != NO_WEIGHT
        voxels = slots + slot.to(tl.int64) * VOXELS
        voxels += pixel // BRICK[2] * STRIDES[1] + pixel % BRICK[2] * STRIDES[2]
        for k in range(tl.maximum(k0, front), tl.minimum(k1, front + BRICK[0])):
            total, code = (tl.zeros([PIXELS], tl.int32),) * 2
            for channel in tl.static_range(CHANNELS):
                at = channel * slot_count * VOXELS + (k - front) * STRIDES[0]
                byte = tl.load(voxels + at, mask=inside, other=0).to(tl.int32)
                total += byte
                if channel // 2 == CHANNEL // 2:
                    code += byte << 8 * (channel % 2)
            valid = total != 0
            if WHERE_CHANNELS > 0:
                strides = (where_k, where_h, where_w)
                masks = where_slots + locate(
                    where_table, strides, (k, h, w), valid, WHERE_BRICK, WHERE_STRIDES
                )
                seen = tl.zeros([PIXELS], tl.uint8)
                for channel in tl.static_range(WHERE_CHANNELS):
                    seen |= tl.load(masks + channel * where_slot_count * WHERE_VOXELS)
                valid &= seen != 0
            if BINS == 0:
                values = tl.where(valid, total * unit - CHANNELS * weight, 0)
                tl.atomic_add(out + k - k0, tl.sum(values), sem="relaxed")
                tl.atomic_add(out + k - k0 + k1 - k0, tl.sum(valid.to(tl.int64)), sem="relaxed")
            else:  # neighbours often hold one value, and would queue for its bin
                copy = (pixel + tl.program_id(0)) % COPIES
                tl.atomic_add(out + copy * BINS + code, 1, mask=valid, sem="relaxed")
