"""Contrast limits that suit some values, found with only a sample leaving the device."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_brickpool.analysis.picture import Contrast
from napari_brickpool.pool.devices import to_host

_SAMPLE_SIZE, _LEAST_SAMPLE = 2**15, 2**11
_PERCENTILES = (0.5, 99.5)
_SCATTER = 2_654_435_761
"""A large prime. A plain stride could fall in step with the rows."""


def fit_contrast(values: Tensor, *, centred: bool = False) -> Contrast:
    """NaN is left out. `centred` puts 0 in the middle."""
    values = values.flatten()
    if len(sample := _sample(values)) < _LEAST_SAMPLE:
        sample = _sample(values[~values.isnan()])  # slower, but it finds sparse data
    if not len(sample):
        return Contrast((0, 1), (0, 1))
    low, high = torch.stack(values.nan_to_num(float(sample[0])).aminmax()).tolist()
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


def _sample(values: Tensor) -> NDArray[Any]:
    if len(values) > _SAMPLE_SIZE:
        values = values[torch.arange(_SAMPLE_SIZE, device=values.device) * _SCATTER % len(values)]
    sample = to_host(values)
    return np.asarray(sample[~np.isnan(sample)])
