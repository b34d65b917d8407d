"""Average coarser levels. Sums and counts are carried up, so each level is an exact mean."""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from napari_brickpool.core.region import Shape
from napari_brickpool.kernels.eigen import SQUARINGS, leading_axis
from napari_brickpool.model.kinds import NORMAL_UNIT, NORMAL_ZERO, Kind
from napari_brickpool.model.voxel_format import VoxelFormat

Bytes = NDArray[np.uint8]
"""`(channels, z, y, x)`."""
Sums = NDArray[np.float64]
"""`(z, y, x, parts)`: a count, then each channel's sum. For normals, a count, the sums of xx, yy,
xy, xz and yz, and of x, y and z. float64 holds the whole numbers among them exactly."""

_NORMAL_PARTS = 9
# The decorators of `kernels.numba` are not reused, because that package imports torch.
_kernel = njit(nogil=True, cache=True, error_model="numpy")
_leading_axis = njit(inline="always", error_model="numpy")(leading_axis)


def halve_bytes(values: Bytes, kind: Kind) -> Sums:
    parts = _NORMAL_PARTS if kind.is_directional else 1 + len(values)
    sums = np.zeros((*(side // 2 for side in values.shape[1:]), parts))
    (_add_normals if kind.is_directional else _add_bytes)(values, sums)
    return sums


def halve_wide(values: NDArray[Any], shape: Shape, voxels: VoxelFormat) -> Sums:
    """Give each channel's count, and then each one's sum. Only the first `shape` voxels count."""
    is_valid = np.zeros(values.shape, bool)
    inside = (slice(None), *map(slice, shape))
    is_valid[inside] = ~np.isnan(values[inside]) & (values[inside] != voxels.sentinel).any(0)
    parts = np.concatenate((is_valid, np.where(is_valid, values, 0)), dtype=float)
    return halve(np.moveaxis(parts, 0, -1))


def average_wide(sums: Sums, voxels: VoxelFormat) -> NDArray[Any]:
    counts, totals = np.split(np.moveaxis(sums, -1, 0), 2)
    means = totals / np.maximum(counts, 1)
    gap = np.nan if voxels.is_float and voxels.fill_is_data else voxels.fill
    return np.where(counts, means if voxels.is_float else means.round(), gap).astype(voxels.dtype)


def halve(sums: Sums) -> Sums:
    sums = sums[::2] + sums[1::2]
    sums = sums[:, ::2] + sums[:, 1::2]
    return np.asarray(sums[:, :, ::2] + sums[:, :, 1::2])


def average(sums: Sums, channels: int, kind: Kind) -> Bytes:
    """Turn sums into mean bytes, with 0 where no voxel was valid."""
    out = np.zeros((channels, *sums.shape[:3]), np.uint8)
    mean = _mean_axes if kind.is_directional else _means
    mean(sums.reshape(-1, sums.shape[3]), out.reshape(channels, -1))
    return out


@_kernel
def _add_bytes(values: Bytes, sums: Sums) -> None:
    for i, j, k in np.ndindex(values.shape[1:]):
        seen = 0
        for channel in range(len(values)):
            seen |= values[channel, i, j, k]
            sums[i >> 1, j >> 1, k >> 1, 1 + channel] += values[channel, i, j, k]
        sums[i >> 1, j >> 1, k >> 1, 0] += seen != 0


@_kernel
def _add_normals(values: Bytes, sums: Sums) -> None:
    is_signed = len(values) == 3
    for i, j, k in np.ndindex(values.shape[1:]):
        if values[0, i, j, k] | values[1, i, j, k] | values[-1, i, j, k]:
            x, y = float(values[0, i, j, k]) - NORMAL_ZERO, float(values[1, i, j, k]) - NORMAL_ZERO
            if is_signed:
                z = float(values[2, i, j, k]) - NORMAL_ZERO
            else:
                z = np.sqrt(max(NORMAL_UNIT**2 - x * x - y * y, 0))
            shrink = 1 / np.sqrt(max(x * x + y * y + z * z, 1))
            x, y, z = x * shrink, y * shrink, z * shrink
            parts = (1.0, x * x, y * y, x * y, x * z, y * z, x, y, z)
            for part in range(_NORMAL_PARTS):
                sums[i >> 1, j >> 1, k >> 1, part] += parts[part]


@_kernel
def _means(sums: Sums, out: Bytes) -> None:
    for n in np.flatnonzero(sums[:, 0]):
        largest = 0
        for channel in range(len(out)):
            out[channel, n] = int(sums[n, 1 + channel] / sums[n, 0] + 0.5)
            largest = channel if sums[n, 1 + channel] > sums[n, 1 + largest] else largest
        out[largest, n] = max(out[largest, n], 1)  # data must not round to no data


@_kernel
def _mean_axes(sums: Sums, out: Bytes) -> None:
    for n in np.flatnonzero(sums[:, 0]):
        share = 1 / sums[n, 0]
        xx, yy, xy = sums[n, 1] * share, sums[n, 2] * share, sums[n, 3] * share
        z, y, x, _ = _leading_axis(xx, yy, xy, sums[n, 4] * share, sums[n, 5] * share, SQUARINGS)
        # A pair stores nz >= 0. Signed normals point as their plain sum does.
        side = z if len(out) == 2 else x * sums[n, 6] + y * sums[n, 7] + z * sums[n, 8]
        scale = (-NORMAL_UNIT if side < 0 else NORMAL_UNIT) / np.sqrt(x * x + y * y + z * z)
        for channel in range(len(out)):
            out[channel, n] = round((x, y, z)[channel] * scale) + NORMAL_ZERO
