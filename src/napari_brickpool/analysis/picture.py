"""A finished image on the host, and the contrast that suits it. No torch."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Limits = tuple[float, float]

_SAMPLE_SIZE = 100_000
_PERCENTILES = (0.5, 99.5)


@dataclass(frozen=True)
class Contrast:
    limits: Limits
    """Where nearly all values lie."""
    extremes: Limits


@dataclass(frozen=True)
class Picture:
    title: str
    """What it shows, such as "stdev (degrees)" or "max of stored nx"."""
    pixels: NDArray[Any]
    """float32 `(H, W)` with NaN for no data, or uint8 `(H, W, 4)`."""
    colormap: str | None
    """None for RGBA."""
    contrast: Contrast


RGBA_CONTRAST = Contrast((0, 255), (0, 255))


def fit_contrast(values: NDArray[np.float32], *, centred: bool = False) -> Contrast:
    """Limits from a sample of the values that are not NaN; `centred` puts 0 in the middle."""
    flat = values.reshape(-1)
    low, high = float(np.fmin.reduce(flat)), float(np.fmax.reduce(flat))
    if np.isnan(low):
        return Contrast((0, 1), (0, 1))
    # Random, because a stride could fall in step with the rows.
    sample = flat[np.random.default_rng(0).integers(flat.size, size=min(flat.size, _SAMPLE_SIZE))]
    sample = sample[~np.isnan(sample)]
    if flat.size <= _SAMPLE_SIZE or len(sample) < _SAMPLE_SIZE // 100:
        sample = flat[~np.isnan(flat)]
    dim, bright = map(float, np.percentile(sample, _PERCENTILES))
    if dim == bright:
        dim, bright = low, high
    if dim == bright:
        margin = max(abs(dim) / 100, 1)
        dim, bright = dim - margin, bright + margin
    if centred:
        bright = max(-dim, bright)
        dim = -bright
    return Contrast((dim, bright), (min(low, dim), max(high, bright)))
