"""Plain torch: the portable back end, for MPS and for CUDA without Triton."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from napari_brickpool.kernels.eigen import leading_axis
from napari_brickpool.kernels.interface import (
    PRODUCT_SCALE,
    Bricks,
    Decoding,
    Totals,
    Want,
    depth_first,
)
from napari_brickpool.region import Region, Shape, other_axes
from napari_brickpool.sources.kinds import NORMAL_UNIT, NORMAL_ZERO

_TEMPORARY_BYTES = 64
"""Per voxel and channel, at most."""
_LEAST_BATCH = 2**12


def gather(bricks: Bricks, points: Tensor, origin: Shape) -> Tensor:
    out = bricks.slots.new_empty((len(points), bricks.channels))
    for batch in _batches(len(points), _voxels_at_once(bricks)):
        axes = zip(points[batch].long().unbind(1), origin, strict=True)
        out[batch] = _voxels_at(bricks, [index + at if at else index for index, at in axes]).T
    return out


def read(bricks: Bricks, start: Shape, step: Shape, shape: Shape) -> Tensor:
    out = bricks.slots.new_empty((bricks.channels, shape[0] * shape[1], shape[2]))
    x = start[2] + step[2] * torch.arange(shape[2], device=out.device)
    for batch in _batches(out.shape[1], _voxels_at_once(bricks) // shape[2]):
        line = torch.arange(batch.start, batch.stop, device=out.device)[:, None]
        z, y = start[0] + step[0] * (line // shape[1]), start[1] + step[1] * (line % shape[1])
        out[:, batch] = _voxels_at(bricks, (z, y, x))
    return out.view(bricks.channels, *shape)


def reduce(bricks: Bricks, region: Region, axis: int, want: Want, where: Bricks | None) -> Totals:
    cells = region.in_bricks(bricks.brick)
    order = (axis, *other_axes(axis))
    table = bricks.table[cells.slices].permute(order)
    depth, height, width = depth_first(bricks.brick, axis)
    first_layer, first_row, first_column = depth_first(cells.start, axis)
    slots = bricks.slots.view(bricks.channels, -1, *bricks.brick)
    slots = slots.permute(0, 1, *(2 + index for index in order))

    tiles = Totals.blank(bricks, (table.shape[1], table.shape[2], height, width), want)
    for part in tiles.parts:
        part.zero_()
    # Bricks of one layer never share a tile, so plain indexed updates need no atomics.
    for layer in table.flatten(1).any(1).nonzero().flatten().tolist():
        top = (first_layer + layer) * depth
        planes = slice(max(region.start[axis] - top, 0), min(region.stop[axis] - top, depth))
        stored = table[layer].nonzero()
        for batch in _batches(len(stored), _voxels_at_once(bricks) // math.prod(bricks.brick)):
            row, column = stored[batch].unbind(1)
            voxels = slots[:, :, planes][:, table[layer, row, column]]
            if where is not None:
                local = torch.arange(max(bricks.brick), device=voxels.device)
                position = {
                    order[0]: top + local[planes, None, None],
                    order[1]: (first_row + row).view(-1, 1, 1, 1) * height + local[:height, None],
                    order[2]: (first_column + column).view(-1, 1, 1, 1) * width + local[:width],
                }
                mask = _voxels_at(where, [position[index] for index in range(3)])
                voxels = voxels * (mask.amax(0) != 0)
            _add_to_tiles(tiles, row, column, voxels, want)

    _, top, left = depth_first(region.start, axis)
    _, rows, columns = depth_first(region.shape, axis)
    images = (part.transpose(2, 3).flatten(3).flatten(1, 2) for part in tiles.parts)
    crop = (
        image.narrow(1, top % height, rows).narrow(2, left % width, columns) for image in images
    )
    return Totals(*(image.contiguous() for image in crop))


def decode(statistic: str, totals: Totals, decoding: Decoding) -> Tensor:
    count = totals.count.long()
    if statistic == "max":
        exact = totals.maximum.long() - decoding.zero
    elif statistic == "stdev":
        exact = (totals.squares * count).addcmul_(totals.total, totals.total, value=-1)
    else:
        exact = totals.total - decoding.zero * count
    values = exact.to(torch.float32 if count.is_mps else torch.float64)  # MPS has no float64
    if statistic == "stdev":
        values.sqrt_()
    if statistic in ("mean", "stdev"):
        values.div_(count)
    return values.mul_(decoding.scale).float().masked_fill_(count == 0, math.nan)


def look_up(stored: Tensor, palette: Tensor) -> Tensor:
    index = stored[-1].int()
    if len(stored) == 2:
        index = torch.add(stored[0], index, alpha=256)
    return palette.index_select(-1, index.view(-1)).view(*palette.shape[:-1], *index.shape)


def principal_axes(products: Tensor, count: Tensor) -> Tensor:
    means, counts = products.flatten(1), count.flatten()
    out = products.new_empty((4, len(counts)), dtype=torch.float32)
    for batch in _batches(len(counts), 2**18):
        z, y, x, rest = leading_axis(*(means[:, batch] / (counts[batch].float() * PRODUCT_SCALE)))
        out[:3, batch] = torch.stack((z, y, x)) / (z * z + y * y + x * x).sqrt()
        out[3, batch] = rest.clamp(0, 1).sqrt().asin().rad2deg()
    return out.view(4, *products.shape[1:])


def _add_to_tiles(tiles: Totals, row: Tensor, column: Tensor, voxels: Tensor, want: Want) -> None:
    """`voxels` is `(C, bricks, depth, height, width)`."""
    at = (slice(None), row, column)
    if Want.MAXIMUM in want:
        tiles.maximum[at] = torch.maximum(tiles.maximum[at], voxels.amax(2))
    if Want.TOTAL in want:
        tiles.total[at] += voxels.sum(2, dtype=torch.int32)
    if Want.SQUARES in want:
        tiles.squares[at] += voxels.int().square_().sum(2, dtype=torch.int32)
    if want & (Want.COUNT | Want.PRODUCTS):
        valid = voxels.amax(0, keepdim=True) != 0
        if Want.COUNT in want:
            tiles.count[at] += valid.sum(2, dtype=torch.int32)
        if Want.PRODUCTS in want:
            tiles.products[at] += _sum_products(voxels, valid[0])


def _sum_products(voxels: Tensor, valid: Tensor) -> Tensor:
    x, y, *signed = voxels.float() - NORMAL_ZERO
    in_plane = x * x + y * y
    z = signed[0] if signed else (NORMAL_UNIT**2 - in_plane).clamp_(min=0).sqrt_()
    length = (in_plane + z * z).clamp_(min=1) if signed else in_plane.clamp_(min=NORMAL_UNIT**2)
    weight = valid * (PRODUCT_SCALE / length)
    pairs = ((x, x), (y, y), (x, y), (x, z), (y, z))
    return torch.stack([(a * b * weight).round_().long().sum(1) for a, b in pairs])


def _voxels_at(bricks: Bricks, zyx: Sequence[Tensor]) -> Tensor:
    """`(C, ...)` bytes at coordinates that broadcast together; zeros outside the loaded region."""
    inside = torch.ones((), dtype=torch.bool, device=bricks.slots.device)
    cell = offset = torch.zeros((), dtype=torch.int64, device=bricks.slots.device)
    for axis, index in enumerate(zyx):
        clamped = index.clamp(bricks.region.start[axis], bricks.region.stop[axis] - 1)
        inside = inside & (clamped == index)
        cell = cell * bricks.table.shape[axis] + clamped // bricks.brick[axis]
        offset = offset * bricks.brick[axis] + clamped % bricks.brick[axis]
    slot = bricks.table.view(-1)[cell] * inside
    return bricks.slots.flatten(1)[:, slot.long() * bricks.slots.shape[2] + offset]


def _voxels_at_once(bricks: Bricks) -> int:
    return max(bricks.working_bytes // (_TEMPORARY_BYTES * bricks.channels), _LEAST_BATCH)


def _batches(count: int, size: int) -> Iterator[slice]:
    size = max(size, 1)
    return (slice(first, min(first + size, count)) for first in range(0, count, size))
