"""`Window`: map values of other data types to bytes."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.errors import BrickpoolError

_PIECE = 2**17


@dataclass(frozen=True)
class Window:
    """Maps `low` to 1 and `high` to 255, and clips values beyond them. No data becomes 0."""

    low: float
    high: float
    no_data: float | None = 0
    """The number that is no data, as NaN always is."""

    @classmethod
    def parse(cls, given: Any, no_data: float | None = 0) -> Self:
        try:
            low, high = map(float, given.split(":") if isinstance(given, str) else given)
        except (TypeError, ValueError):
            low = high = math.nan
        if not 0 < high - low < math.inf:
            raise BrickpoolError(
                f"{given!r} is no window. Give LO:HI with the lower number first, as in 0:65535 "
                "or -1.5:1.5"
            )
        return cls(low, high, no_data)

    def apply(self, values: NDArray[Any]) -> NDArray[np.uint8]:
        """Convert `values` to bytes, a piece at a time to keep the float64 temporaries small."""
        is_short = values.dtype.kind in "iu" and values.itemsize <= 2 and values.dtype.isnative
        flat, out = values.ravel(), np.empty(values.size, np.uint8)
        for piece in (slice(first, first + _PIECE) for first in range(0, len(flat), _PIECE)):
            if is_short:
                out[piece] = _table(self, flat.dtype).take(flat[piece].view(f"u{flat.itemsize}"))
            else:
                out[piece] = self.compute(flat[piece])
        return out.reshape(values.shape)

    def clips(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        """Mark the values beyond the window. No data is not clipped."""
        low, high = self.low, self.high
        if values.dtype.kind in "iu":  # float limits would convert every value
            low, high = math.ceil(low), math.floor(high)
        return np.asarray(((values < low) | (values > high)) & self.are_data(values))

    def __str__(self) -> str:
        return f"{self.low:g}:{self.high:g}"

    def are_data(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        is_number = ~np.isnan(values) if values.dtype.kind == "f" else np.True_
        return np.asarray(
            is_number & (values != (math.nan if self.no_data is None else self.no_data))
        )

    def gaps(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        """Mark no data other than 0. Beside a valid channel, a 0 is a value like any other."""
        return np.asarray(~self.are_data(values) & (values != 0))

    def compute(self, values: NDArray[Any]) -> NDArray[np.uint8]:
        steps = values.astype(np.float64).clip(self.low, self.high)
        steps -= self.low
        steps *= 254
        steps /= self.high - self.low
        return np.where(self.are_data(values), steps.round() + 1, 0).astype(np.uint8)


@cache
def _table(window: Window, dtype: np.dtype[Any]) -> NDArray[np.uint8]:
    return window.compute(np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype))
