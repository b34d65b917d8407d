"""Validate the points that callers give, and convert them to tensors on a device."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region, triple


class OutsideRegion(BrickpoolError, IndexError):
    """A checked gather was given a point that is not loaded."""


def check_inside(points: Tensor, region: Region) -> None:
    start, stop = torch.tensor((region.start, region.stop), device=points.device)
    outside = (points < start) | (points >= stop)
    if outside.any():
        strays = points[outside.any(dim=1)]
        raise OutsideRegion(
            f"{len(strays):,} of {len(points):,} points lie outside the loaded region "
            f"({region}); the first is z, y, x = {triple(strays[0].tolist())}. "
            "Check their order and scale, or load a larger region."
        )


def as_points(zyx: ArrayLike | Tensor, device: torch.device) -> Tensor:
    if isinstance(zyx, Tensor):
        points = zyx
        is_integer = not (zyx.is_floating_point() or zyx.is_complex() or zyx.dtype == torch.bool)
    else:
        array = _as_array(zyx)
        is_integer = array.dtype.kind in "iu" or not array.size
        dtype = np.int32 if array.dtype == np.int32 else np.int64
        points = _as_tensor(array if is_integer else np.empty(0), dtype)
    if not is_integer:
        raise BrickpoolError("Points must be integers. Round them first, or use `sample`.")
    if points.dtype not in (torch.int32, torch.int64):
        points = points.long()
    return _on(device, points)


def as_positions(zyx: ArrayLike | Tensor, device: torch.device) -> Tensor:
    """Convert points to floats: float32 stays, and the rest become float64 except on MPS."""
    if isinstance(zyx, Tensor):
        points = zyx
    elif (array := _as_array(zyx)).dtype.kind in "iuf":
        dtype = np.float32 if array.dtype == np.float32 else np.float64
        points = _as_tensor(array, dtype)
    else:
        raise BrickpoolError(f"The points are {array.dtype}. Give z, y and x as real numbers.")
    if points.is_complex() or points.dtype == torch.bool:
        raise BrickpoolError(f"The points are {points.dtype}. Give z, y and x as real numbers.")
    if points.dtype != torch.float32:
        points = points.float() if "mps" in (device.type, points.device.type) else points.double()
    return _on(device, points)


def _as_array(zyx: ArrayLike) -> NDArray[Any]:
    try:
        return np.asarray(zyx)
    except ValueError:
        raise BrickpoolError("The points are ragged. Give z, y and x for each.") from None


def _as_tensor(array: NDArray[Any], dtype: type[np.generic]) -> Tensor:
    native = np.require(array, dtype, ["C", "W"])
    # NumPy calls an axis of one entry contiguous whatever its stride, and torch refuses that.
    is_odd = any(stride < 0 or stride % native.itemsize for stride in native.strides)
    return torch.from_numpy(native.copy() if is_odd else native)


def _on(device: torch.device, points: Tensor) -> Tensor:
    if points.shape[-1:] != (3,):
        raise BrickpoolError(
            f"Points have the shape {tuple(points.shape)}. Give (..., 3): z, y, x."
        )
    if points.device == device:
        return points
    # Pageable memory is staged before the copy returns, so the caller may reuse it at once.
    return points.to(device, non_blocking=device.type == "cuda" and not points.is_pinned())
