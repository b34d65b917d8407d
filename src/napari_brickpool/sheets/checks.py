"""Numbers and points as callers give them. No torch."""

import warnings
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region

FARTHEST = 1e9


def number(name: str, value: Any, low: float = -FARTHEST, high: float = FARTHEST) -> float:
    value = value.item() if getattr(value, "ndim", None) == 0 else value
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not is_number or not low <= value <= high:
        raise BrickpoolError(f"{name} is {value!r:.40}. Give a number from {low:g} to {high:g}.")
    return float(value)


def count(name: str, value: Any, most: int) -> int:
    if (given := number(name, value, 1, most)) % 1:
        raise BrickpoolError(f"{name} is {given:g}. Give a whole number.")
    return int(given)


def voxels_per_pixel(step: Any) -> float:
    return number("The step", step, 1e-3, 1e5)


def warn_if_outside(name: str, place: Any, region: Region) -> None:
    """`place` is z, or z, y and x. A picture of NaN would not say that its frame is wrong."""
    ends = zip(np.ravel(place), region.ends, strict=False)
    if not all(start - 0.5 <= value <= stop - 0.5 for value, (start, stop) in ends):
        text = f"{name} lies outside the loaded region ({region}). Is it in the field's voxels?"
        warnings.warn(text, stacklevel=3)


def coordinates(name: str, given: Any, shape: str, *, may_lack: bool = False) -> NDArray[Any]:
    """`shape` is as the message shows it, such as "N, 3". With `may_lack`, NaN is allowed."""
    try:
        array = np.asarray(given.detach().cpu() if hasattr(given, "detach") else given)
    except (ValueError, TypeError):
        array = np.empty(0, object)
    is_shaped = shape.startswith("...") or array.ndim == shape.count(",") + 1
    if array.dtype.kind not in "iuf" or array.shape[-1:] != (3,) or not is_shaped:
        raise BrickpoolError(f"Cannot use that as {name}. Give z, y, x numbers, shaped ({shape}).")
    if not may_lack and not (array.size and (np.abs(array) <= FARTHEST).all()):
        raise BrickpoolError(f"Cannot use that as {name}: it is empty, or not finite.")
    return array if may_lack and array.dtype == np.float32 else array.astype(float)
