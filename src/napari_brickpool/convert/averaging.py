"""Coarser levels. Sums and counts are halved, so each level is the mean of the finest's voxels."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.kernels.eigen import leading_axis
from napari_brickpool.sources.kinds import NORMAL_UNIT, NORMAL_ZERO

Sums = NDArray[Any]
"""`(parts, z, y, x)`. The last part counts valid voxels."""

_EIGEN_BATCH = 2**14


def sums_of(values: NDArray[np.uint8], is_normals: bool) -> Sums:
    if not is_normals:
        return np.concatenate((values, values.any(axis=0, keepdims=True)), dtype=np.uint16)
    if len(values) == 2:
        pairs = values[0] + (values[1].astype(np.intp) << 8)
        return np.asarray(_pair_sums().take(pairs, axis=1))
    vectors = values.astype(np.float32) - NORMAL_ZERO
    return _products(vectors, values.max(axis=0) > 0, is_signed=True)


def halve(sums: Sums) -> Sums:
    sums = sums[:, ::2] + sums[:, 1::2]
    sums = sums[:, :, ::2] + sums[:, :, 1::2]
    sums = sums[..., ::2] + sums[..., 1::2]
    return sums if sums.dtype.kind == "f" else sums.astype(np.int64, copy=False)


def average(sums: Sums, channels: int, is_normals: bool) -> NDArray[np.uint8]:
    """`(channels, z, y, x)` bytes, 0 where nothing was valid."""
    valid = sums[-1] > 0
    out = np.zeros((channels, *valid.shape), np.uint8)
    parts = sums[:, valid]
    if is_normals:
        batches = np.array_split(parts, parts.shape[1] // _EIGEN_BATCH + 1, axis=1)
        out[:, valid] = np.hstack([_mean_axes(batch, channels) for batch in batches])
    else:
        totals, count = parts[:-1], parts[-1]
        means = (2 * totals + count) // (2 * count)
        vanished = np.flatnonzero(~means.any(axis=0))  # data must not round to no data
        means[totals[:, vanished].argmax(axis=0), vanished] = 1
        out[:, valid] = means
    return out


def _mean_axes(parts: Sums, channels: int) -> NDArray[Any]:
    z, y, x, _ = leading_axis(*(parts[:5] / parts[-1]))
    axes = np.stack((x, y, z))
    # A pair stores nz >= 0. Signed normals point as their plain sum does.
    side = z if channels == 2 else (axes * parts[5:8]).sum(axis=0)
    axes *= np.where(side < 0, -NORMAL_UNIT, NORMAL_UNIT) / np.linalg.norm(axes, axis=0)
    return np.asarray(axes[:channels].round() + NORMAL_ZERO)


def _products(vectors: Sums, valid: NDArray[Any], *, is_signed: bool) -> Sums:
    x, y, z = units = vectors * (valid / np.sqrt(np.square(vectors).sum(axis=0).clip(min=1)))
    parts = x * x, y * y, x * y, x * z, y * z, *(units if is_signed else ()), valid
    return np.stack(parts, dtype=np.float32)


@cache
def _pair_sums() -> Sums:
    y, x = np.indices((256, 256), np.float32).reshape(2, -1) - NORMAL_ZERO
    z = np.sqrt((NORMAL_UNIT**2 - x * x - y * y).clip(min=0))
    return _products(np.stack((x, y, z)), np.arange(2**16) > 0, is_signed=False)
