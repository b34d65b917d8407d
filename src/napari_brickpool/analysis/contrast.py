"""Contrast limits that suit some values, found with only a sample leaving the device."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_brickpool.analysis.picture import Contrast
from napari_brickpool.pool.devices import to_host

_SAMPLE_SIZE, _LEAST_SAMPLE = 2**14, 2**11
_TAIL = 0.005
"""The share of values left out at each end."""
_SCATTER = 2_654_435_761
"""A large prime. A plain stride could fall in step with the rows."""


def fit_contrast(values: Tensor, *, centred: bool = False) -> Contrast:
    """NaN is left out. `centred` puts 0 in the middle."""
    values = values.flatten()
    if len(sample := _sample(values)) < _LEAST_SAMPLE:
        sample = _sample(values[~values.isnan()])  # slower, but it finds sparse data
    if not len(sample):
        return Contrast((0, 1), (0, 1))
    if values.is_cpu:  # torch's threads would spin on afterwards, and slow the next kernel
        low, high = float(np.nanmin(values.numpy())), float(np.nanmax(values.numpy()))
    else:
        low, high = torch.stack(values.nan_to_num(float(sample[0])).aminmax()).tolist()
    tail = round(_TAIL * (len(sample) - 1))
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


def _sample(values: Tensor) -> NDArray[Any]:
    """Sorted, and without NaN."""
    if len(values) > _SAMPLE_SIZE:
        values = values.index_select(0, _scattered(len(values), values.device))
    sample = np.sort(to_host(values))  # NaN comes last
    return sample[: np.searchsorted(sample, np.float32("nan"))]


@lru_cache(maxsize=8)
def _scattered(count: int, device: torch.device) -> Tensor:
    return (torch.arange(_SAMPLE_SIZE) * _SCATTER % count).to(device)
