"""Contrast limits that suit some values, found with only a sample leaving the device."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_brickpool.kernels.dispatch import choose_backend
from napari_brickpool.model.results import CONTRAST_TAIL, Contrast
from napari_brickpool.pool.devices import Download

_SAMPLE_SIZE, _LEAST_SAMPLE = 2**14, 2**11
_LEAST_STEPS, _MOST_STEPS = 8, 200
"""For a difference: the least contrast limit, and the least end of its slider."""
_SCATTER = 2_654_435_761
"""A large prime. A plain stride could fall in step with the rows."""


class ContrastProbe:
    """Asks the device for a sample and the extremes of some values, and does not wait for them."""

    def __init__(self, values: Tensor) -> None:
        self._values = values.flatten()
        self._sample = Download(_sample(self._values))
        self._extremes = Download(
            choose_backend("auto", values.device).kernels.extremes(self._values)
        )

    def contrast(self, *, centred: bool = False) -> Contrast:
        """Fit limits to the finite values. `centred` puts 0 in the middle."""
        if len(sample := _in_order(self._sample)) < _LEAST_SAMPLE:
            # Slower, but it finds sparse data.
            sample = _in_order(Download(_sample(self._values[self._values.isfinite()])))
        if not len(sample):
            return Contrast((0, 1), (0, 1))
        low, high = self._extremes.array().tolist()
        if not math.isfinite(high - low):
            low, high = float(sample[0]), float(sample[-1])
        return _fit(sample, low, high, centred)


def contrast_of_changes(values: Tensor, step: float, *, is_exact: bool, centred: bool) -> Contrast:
    """Fit limits about 0, or from 0, within which common changes are pale and rare ones strong.

    `step` is a small change, which must show even if the sample holds only zeros. If `is_exact`, no
    change is smaller, so one step alone counts as noise.
    """
    sizes = _in_order(Download(torch.cat((values.abs(), values.new_zeros(1)))))
    usual, largest = float(sizes[round((1 - CONTRAST_TAIL) * (len(sizes) - 1))]), float(sizes[-1])
    limit = max(2 * usual, _LEAST_STEPS * step * is_exact) or min(largest, step) or step
    end = max(largest, limit, _MOST_STEPS * step)
    return Contrast((-limit if centred else 0, limit), (-end if centred else 0, end))


def _fit(sample: NDArray[Any], low: float, high: float, centred: bool) -> Contrast:
    tail = round(CONTRAST_TAIL * (len(sample) - 1))
    dim, bright = float(sample[tail]), float(sample[-1 - tail])
    if dim == bright:
        dim, bright = low, high
    if dim == bright:
        margin = max(abs(dim) / 100, 1)
        dim, bright = dim - margin, bright + margin
    if centred:
        bright = max(-dim, bright)
        dim = -bright
    return Contrast((dim, bright), (min(low, dim), max(high, bright)))


def _sample(values: Tensor) -> Tensor:
    if len(values) <= _SAMPLE_SIZE:
        return values
    return values.index_select(0, _scattered(len(values), values.device))


def _in_order(download: Download) -> NDArray[Any]:
    """Sort the finite values."""
    sample = download.array()
    return np.sort(sample[np.isfinite(sample)])


@lru_cache(maxsize=8)
def _scattered(count: int, device: torch.device) -> Tensor:
    return (torch.arange(_SAMPLE_SIZE) * _SCATTER % count).to(device)
