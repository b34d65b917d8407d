"""Plain torch: the portable back end, for MPS and for CUDA without Triton."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial

import torch
from torch import Tensor

from napari_brickpool.core.region import Region, Shape, other_axes
from napari_brickpool.kernels.bricks import Bricks, depth_first, histogram_bins, preview_size
from napari_brickpool.kernels.compiling import checkpoint
from napari_brickpool.kernels.constants import GREY, HUES, NO_WEIGHT, PRODUCT_SCALE, Flags
from napari_brickpool.kernels.eigen import SQUARINGS, leading_axis
from napari_brickpool.kernels.interface import Decoding, Rays, SampleBounds
from napari_brickpool.kernels.tensors import as_bits, as_values
from napari_brickpool.kernels.torch import casting, stencils
from napari_brickpool.kernels.torch.sampling import in_region, interpolate
from napari_brickpool.kernels.totals import Accumulators, Totals, WideTotals, decoded_type
from napari_brickpool.model.kinds import NORMAL_UNIT, NORMAL_ZERO

_TEMPORARY_BYTES = 64
"""The most bytes of temporaries for each voxel and channel."""
_INT32_RUN = 64
_LEAST_BATCH, _LARGEST_CPU_BATCH = 2**12, 2**20
"""On the CPU, larger temporaries would each be fresh memory."""

checksums = slide = None
directions, encode_directions = stencils.directions, stencils.encode_directions
first_hits = casting.first_hits
laplacian, listed_laplacian = stencils.laplacian, stencils.listed_laplacian


def gather(bricks: Bricks, points: Tensor, origin: Shape) -> Tensor:
    out = bricks.slots.new_empty((len(points), bricks.channels))
    for batch in _batches(len(points), _voxels_at_once(bricks)):
        axes = zip(points[batch].long().unbind(1), origin, strict=True)
        zyx = [index + at if at else index for index, at in axes]
        as_bits(out)[batch] = _voxels_at(bricks, zyx).T
    return out


def sample(
    bricks: Bricks, points: Tensor, bounds: SampleBounds, decoding: Decoding | None
) -> Tensor:
    width = 3 if decoding is None else bricks.channels
    out = points.new_empty((len(points), width), dtype=torch.float32)
    for batch in _batches(len(points), _voxels_at_once(bricks) // 16):
        out[batch] = interpolate(partial(_values_at, bricks), points[batch], bounds, decoding).T
    return out


def read(bricks: Bricks, start: Shape, step: Shape, shape: Shape) -> Tensor:
    out = bricks.slots.new_empty((bricks.channels, shape[0] * shape[1], shape[2]))
    x = start[2] + step[2] * torch.arange(shape[2], device=out.device)
    for batch in _batches(out.shape[1], _voxels_at_once(bricks) // shape[2]):
        line = torch.arange(batch.start, batch.stop, device=out.device)[:, None]
        z, y = start[0] + step[0] * (line // shape[1]), start[1] + step[1] * (line % shape[1])
        as_bits(out)[:, batch] = _voxels_at(bricks, (z, y, x))
    return out.view(bricks.channels, *shape)


def reduce(
    bricks: Bricks,
    region: Region,
    axis: int,
    want: Accumulators,
    where: Bricks | None,
    picks: Flags | None,
) -> Totals:
    _, height, width = depth_first(bricks.brick, axis)
    tiles = Totals.blank(
        bricks, (*preview_size(region.in_bricks(bricks.brick), axis), height, width), want, 0
    )
    # Bricks of one layer never share a tile, so plain indexed updates need no atomics.
    thrift = 1 if where or bricks.channels > 2 else 4 if Accumulators.PRODUCTS in want else 8
    for batch in _stored_voxels(bricks, region, axis, where, picks, thrift):
        _add_to_tiles(tiles, batch.row, batch.column, batch.voxels, want)

    return Totals(*_pictures(tiles, region, axis))


def reduce_wide(
    bricks: Bricks,
    region: Region,
    axis: int,
    want: Accumulators,
    where: Bricks | None,
    picks: Flags | None,
) -> WideTotals:
    _, height, width = depth_first(bricks.brick, axis)
    tiles = WideTotals.blank(
        bricks, (*preview_size(region.in_bricks(bricks.brick), axis), height, width), want, 0
    )
    for batch in _stored_voxels(bricks, region, axis, None, picks):
        values = batch.voxels.view(bricks.slots.dtype).float()
        is_valid = ~values.isnan()
        if bricks.channels == 1:
            is_valid &= values != bricks.format.sentinel
        if where is not None:
            is_valid &= _voxels_at(where, batch.position) != 0
        at = slice(None), batch.row, batch.column
        merged = tiles.at(at).absorb(_wide_totals(values, is_valid, want))
        for tile, part in zip(tiles.parts, merged.parts, strict=True):
            tile[at] = part
    return WideTotals(*_pictures(tiles, region, axis))


def cast(
    bricks: Bricks, rays: Rays, channels: range, want: Accumulators, where: Bricks | None
) -> Totals:
    return casting.cast(bricks, rays, channels, want, where, _sum_products)


def histogram(bricks: Bricks, region: Region, where: Bricks | None, channel: int) -> Tensor:
    bins = histogram_bins(bricks, channel)
    counts = bricks.slots.new_zeros(bins, dtype=torch.int64)
    for batch in _stored_voxels(bricks, region, 0, where, None):
        is_valid = (batch.voxels.amax(0) != 0) & in_region(batch.position, region)
        codes = _codes(batch.voxels[channel : channel + 2])
        counts += torch.bincount(codes[is_valid], minlength=bins)
    return counts


def weigh(
    bricks: Bricks, region: Region, axis: int, where: Bricks | None, weights: Tensor, unit: int
) -> Tensor:
    sums = weights.new_zeros((2, region.shape[axis]))
    for batch in _stored_voxels(bricks, region, axis, where, None):
        plane, row, column = (
            (batch.position[each] - region.start[each]).clamp(0, region.shape[each] - 1)
            for each in (axis, *other_axes(axis))
        )
        weight = weights[row, column]
        is_valid = (batch.voxels.amax(0) != 0) & in_region(batch.position, region)
        is_valid &= weight != NO_WEIGHT
        values = (batch.voxels.sum(0) * unit - bricks.channels * weight) * is_valid
        sums[:, plane.flatten()] += torch.stack(
            [each.sum((0, 2, 3)) for each in (values, is_valid)]
        )
    return sums


def decode(statistic: str, totals: Totals, decoding: Decoding) -> Tensor:
    count = totals.count
    precise = torch.float32 if count.is_mps else torch.float64  # MPS has no float64
    if statistic == "max":
        values = totals.maximum.to(precise) - decoding.zero
    elif statistic == "stdev":
        values = (totals.scatter(precise) / count).sqrt_()
    else:
        values = totals.total.to(precise) - decoding.zero * count.to(precise)
        values = values.div_(count) if statistic == "mean" else values
    values = values.mul_(decoding.scale).to(decoded_type(statistic, totals))
    return values.masked_fill_(count == 0, math.nan)


def extremes(values: Tensor) -> Tensor:
    lowest = values.nan_to_num(math.inf, math.inf, -math.inf).amin()
    return torch.stack((lowest, values.nan_to_num(-math.inf, math.inf, -math.inf).amax()))


def look_up(stored: Tensor, palette: Tensor) -> Tensor:
    index = _codes(stored)
    return palette.index_select(-1, index.flatten()).view(*palette.shape[:-1], *index.shape)


def principal_axes(products: Tensor, count: Tensor) -> Tensor:
    means, counts = products.flatten(1), count.flatten()
    out = products.new_empty((4, len(counts)), dtype=torch.float32)
    for batch in _batches(len(counts), 2**18 if count.is_cpu else 2**21):
        xx, yy, xy, xz, yz = means[:, batch] / (counts[batch].float() * PRODUCT_SCALE)
        z, y, x, rest = leading_axis(xx, yy, xy, xz, yz, SQUARINGS)
        out[:3, batch] = torch.stack((z, y, x)) / (z * z + y * y + x * x).sqrt()
        out[3, batch] = rest.clamp(0, 1).sqrt().asin().rad2deg()
    return out.view(4, *products.shape[1:])


def colour_directions(vectors: Tensor) -> Tensor:
    _, y, x = vectors
    cosine, sine = x * x - y * y, 2 * x * y
    return as_rgba([GREY + a * cosine + b * sine for a, b in HUES], x)


def as_rgba(rgb: Sequence[Tensor], component: Tensor) -> Tensor:
    """Stack `rgb` as uint8 RGBA, transparent where `component` is NaN. This overwrites `rgb`."""
    planes = (
        plane.nan_to_num_(0).round_().to(torch.uint8) for plane in (*rgb, 255 + 0 * component)
    )
    return torch.stack(tuple(planes), dim=-1)


def _pictures(tiles: Totals, region: Region, axis: int) -> Iterator[Tensor]:
    """Join each part's `(rows, columns, height, width)` tiles, and crop them to the region."""
    _, top, left = depth_first(region.start, axis)
    _, rows, columns = depth_first(region.shape, axis)
    for part in tiles.parts:
        image, (height, width) = part.transpose(2, 3).flatten(3).flatten(1, 2), part.shape[3:]
        yield image.narrow(1, top % height, rows).narrow(2, left % width, columns).contiguous()


def _wide_totals(values: Tensor, is_valid: Tensor, want: Accumulators) -> WideTotals:
    """Reduce the depth of `(C, bricks, depth, height, width)` values."""
    count = is_valid.sum(2, dtype=torch.int32)
    maximum = total = scatter = inverted_min = count[:0]
    if Accumulators.MAXIMUM in want:
        maximum = values.where(is_valid, -math.inf).amax(2)
    if Accumulators.INVERTED_MIN in want:
        inverted_min = -values.where(is_valid, math.inf).amin(2)
    if Accumulators.TOTAL in want:
        total = values.where(is_valid, 0).sum(2, dtype=torch.float64)
    if Accumulators.SQUARES in want:
        scatter = (values - (total / count).unsqueeze(2)).square_().where(is_valid, 0).sum(2)
    return WideTotals(maximum, total, scatter, count, count[:0], inverted_min)


def _codes(stored: Tensor) -> Tensor:
    last = stored[-1].int()
    return last if len(stored) == 1 else torch.add(stored[0], last, alpha=256)


@dataclass
class _Batch:
    """Bricks of one layer, cut to the region's depth but not to its rows and columns."""

    row: Tensor
    column: Tensor
    """`row` and `column` count bricks from the region's first brick."""
    voxels: Tensor
    """`(C, bricks, depth, height, width)` as `as_bits` gives them, and 0 where they are masked."""
    planes: Tensor
    first: Shape
    """The voxel at which the region's first brick starts, depth first."""
    axis: int

    @cached_property
    def position(self) -> list[Tensor]:
        """z, y and x, which broadcast to one channel's voxels."""
        (height, width), device = self.voxels.shape[3:], self.row.device
        rows, columns = (
            (index * side + first).view(-1, 1, 1, 1) + torch.arange(side, device=device).view(shape)
            for index, side, first, shape in (
                (self.row, height, self.first[1], (-1, 1)),
                (self.column, width, self.first[2], (-1,)),
            )
        )
        position = [rows, columns]
        position.insert(self.axis, self.planes[:, None, None])
        return position


def _stored_voxels(
    bricks: Bricks,
    region: Region,
    axis: int,
    where: Bricks | None,
    picks: Flags | None,
    thrift: int = 1,
) -> Iterator[_Batch]:
    """`thrift` says how many times fewer temporaries than usual the caller needs for a voxel."""
    cells = region.in_bricks(bricks.brick)
    order = (axis, *other_axes(axis))
    table = bricks.table[cells.slices].permute(order)
    depth, first = bricks.brick[axis], depth_first(cells.in_voxels(bricks.brick).start, axis)
    slots = as_bits(bricks.slots).view(bricks.channels, -1, *bricks.brick)
    slots = slots.permute(0, 1, *(2 + index for index in order))
    at_once = _voxels_at_once(bricks, thrift) // math.prod(bricks.brick)
    is_read = (table > 0) | (bricks.format.is_wide and bricks.format.fill_is_data)

    for layer in is_read.flatten(1).any(1).nonzero().flatten().tolist():
        top = first[0] + layer * depth
        planes = slice(max(region.start[axis] - top, 0), min(region.stop[axis] - top, depth))
        picked: slice | list[int] = slice(None)
        if picks is not None:
            own = picks[top + planes.start - region.start[axis] :][: planes.stop - planes.start]
            if not (picked := own.nonzero()[0].tolist()):
                continue
        stored = is_read[layer].nonzero()
        indices = torch.arange(top + planes.start, top + planes.stop, device=slots.device)[picked]
        for part in _batches(len(stored), at_once):
            row, column = stored[part].unbind(1)
            voxels = slots[:, :, planes][:, table[layer, row, column]][:, :, picked]
            batch = _Batch(row, column, voxels, indices, first, axis)
            if where is not None:
                batch.voxels = voxels * (_voxels_at(where, batch.position).amax(0) != 0)
            yield batch


def _add_to_tiles(
    tiles: Totals, row: Tensor, column: Tensor, voxels: Tensor, want: Accumulators
) -> None:
    """Add `(C, bricks, depth, height, width)` voxels to the tiles at `row` and `column`."""
    at = (slice(None), row, column)
    if Accumulators.MAXIMUM in want:
        tiles.maximum[at] = torch.maximum(tiles.maximum[at], voxels.amax(2))
    if Accumulators.TOTAL in want:
        tiles.total[at] += voxels.sum(2, dtype=torch.int32)
    if Accumulators.SQUARES in want:
        tiles.squares[at] += voxels.int().square_().sum(2, dtype=torch.int32)
    if want & (Accumulators.COUNT | Accumulators.PRODUCTS | Accumulators.INVERTED_MIN):
        valid = voxels.amax(0, keepdim=True) != 0
        if Accumulators.INVERTED_MIN in want:
            tiles.inverted_min[at] = torch.maximum(
                tiles.inverted_min[at], (~voxels * valid).amax(2)
            )
        if Accumulators.COUNT in want:
            tiles.count[at] += valid.sum(2, dtype=torch.int32)
        if Accumulators.PRODUCTS in want:
            tiles.products[at] += _sum_products(voxels, valid[0])


def _sum_products(voxels: Tensor, valid: Tensor) -> Tensor:
    """Sum n nᵀ over the second axis of `valid`. Pairs of bytes find theirs in a table."""
    if len(voxels) == 2:
        products = look_up(voxels.byte(), _products_of_pairs(voxels.device))
    else:
        products = _products(voxels, valid)
    # Without the runs, torch would first copy all of them to int64.
    runs = torch.split(products, _INT32_RUN, 2)
    return torch.stack([each.sum(2, dtype=torch.int32) for each in runs]).sum(0)


@cache
def _products_of_pairs(device: torch.device) -> Tensor:
    pairs = torch.arange(2**16, device="cpu")
    return _products(torch.stack((pairs % 256, pairs // 256)), pairs > 0).to(device)


def _products(voxels: Tensor, valid: Tensor) -> Tensor:
    x, y, *signed = voxels.float() - NORMAL_ZERO
    in_plane = x * x + y * y
    z = signed[0] if signed else (NORMAL_UNIT**2 - in_plane).clamp_(min=0).sqrt_()
    length = (in_plane + z * z).clamp_(min=1) if signed else in_plane.clamp_(min=NORMAL_UNIT**2)
    weight = valid * (PRODUCT_SCALE / length)
    pairs = ((x, x), (y, y), (x, y), (x, z), (y, z))
    return torch.stack([(a * b * weight).round_().int() for a, b in pairs])


def _values_at(bricks: Bricks, zyx: Sequence[Tensor]) -> Tensor:
    values = as_values(_voxels_at(bricks, zyx).view(bricks.slots.dtype), bricks.format)
    return values.where(in_region(zyx, bricks.region), math.nan)


def _voxels_at(bricks: Bricks, zyx: Sequence[Tensor]) -> Tensor:
    """Read `(C, ...)` bits at coordinates that broadcast together, or the fill value outside."""
    inside = torch.ones((), dtype=torch.bool, device=bricks.slots.device)
    cell = offset = torch.zeros((), dtype=torch.int64, device=bricks.slots.device)
    for axis, index in enumerate(zyx):
        clamped = index.clamp(bricks.region.start[axis], bricks.region.stop[axis] - 1)
        inside = inside & (clamped == index)
        cell = cell * bricks.table.shape[axis] + clamped // bricks.brick[axis]
        offset = offset * bricks.brick[axis] + clamped % bricks.brick[axis]
    slot = bricks.table.view(-1)[cell] * inside
    return as_bits(bricks.slots).flatten(1)[:, slot.long() * bricks.slots.shape[2] + offset]


def _voxels_at_once(bricks: Bricks, thrift: int = 1) -> int:
    most = max(thrift * bricks.working_bytes // (_TEMPORARY_BYTES * bricks.channels), _LEAST_BATCH)
    return min(most, _LARGEST_CPU_BATCH) if bricks.slots.is_cpu else most


def _batches(count: int, size: int) -> Iterator[slice]:
    size = max(size, 1)
    for first in range(0, count, size):
        checkpoint()
        yield slice(first, min(first + size, count))
